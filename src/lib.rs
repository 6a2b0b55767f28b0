//! A metadata-driven ETL engine and master-data hub.

pub mod error;
pub mod model;

mod convert;
mod similarity;
mod storage;
mod text;

mod input;
pub mod lake;

pub mod rules;

mod exec;

mod quarantine;

mod hub;
