//! Tables as immutable Parquet files, a numbered commit log, and the published folders.
//!
//! A batch reserves its id with [`Lake::begin`], writes files through a [`Staging`], and makes them part of the lake
//! with one log entry in [`Lake::commit`]. Sluicebox reads only through a [`Snapshot`] of the log. [`Lake::publish`]
//! then makes the plain folders equal to it, for everyone else.

mod ledger;
mod log;
pub(crate) mod parquet;
mod publish;
mod read;
mod snapshot;
mod staging;
mod table;
mod transaction;

pub(crate) use ledger::{BatchRecord, BatchStatus, DeliveryRecord};
pub use ledger::{Counts, Rows};
pub(crate) use read::{FileReader, batch_rows};
pub(crate) use snapshot::Snapshot;
pub(crate) use staging::{Staging, TableWriter};
pub(crate) use table::{Area, BATCH_ID, Changes, DELIVERY_ID, DataFile, ROW, Table, TableId, lineage_fields};
pub(crate) use transaction::{Commit, Committed, Lake};
