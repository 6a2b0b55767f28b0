//! A metadata-driven ETL engine and master-data hub.

pub mod error;

pub mod model;

pub mod lake;

pub mod rules;
