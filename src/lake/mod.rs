//! The commit log, snapshots and Parquet files.

pub mod parquet;
