//! Spark SQL expressions and queries.
