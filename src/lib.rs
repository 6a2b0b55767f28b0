//! A metadata-driven ETL engine and master-data hub.

pub mod lake;

pub mod rules;
