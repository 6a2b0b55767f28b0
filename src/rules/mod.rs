//! Spark SQL expressions ("rules") and queries, with Spark 4's ANSI semantics.
//!
//! A rule goes through three steps:
//!
//! 1. `syntax` reads the text and reduces every operator and special form to a call by name.
//! 2. `functions` binds each call: it checks and coerces the arguments, prepares what is constant (a regular
//!    expression, a date pattern) and returns a typed `node` that holds a kernel. Constant calls are folded.
//! 3. `evaluate` runs the tree over Arrow arrays. Kernels report faults by row and never fail a batch.
//!
//! `query` lets DataFusion plan joins, aggregates and windows, and hands it these same trees for everything scalar.

mod batch;
mod call;
mod cast;
mod decimal;
mod error;
mod evaluate;
mod functions;
mod java_regex;
mod node;
mod prepared;
mod query;
mod quote;
mod rule;
mod scope;
mod syntax;
mod time;
mod types;

pub use error::{RowError, RuleError};
pub use functions::function_reference;
pub(crate) use functions::normalized;
pub(crate) use java_regex::compile_regex;
pub use java_regex::java_regex;
pub use query::{check_syntax, describe_function, plan_query, rebuild_function, session, tables_read};
pub(crate) use quote::{quoted_name, string_literal};
pub use rule::{Evaluated, Rule};
pub use scope::Scope;
pub(crate) use time::clock;
pub use time::{DatePattern, ParsedDateTime};
