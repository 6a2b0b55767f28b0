//! The Parquet writer.
