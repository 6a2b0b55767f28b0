//! Tables as immutable Parquet files, a numbered commit log, and the published folders.
//!
//! In [`Lake::transact`] a batch reserves its id, writes files through a [`Staging`], and makes them part of the lake
//! with one log entry. The [`Ledger`] records every batch. Sluicebox reads only through a [`Snapshot`] of the log. [`Lake::publish`]
//! then makes the plain folders equal to it, for everyone else.

mod audit;
mod journal;
mod lease;
mod ledger;
mod log;
mod memo;
mod models;
mod notes;
mod packed;
pub(crate) mod parquet;
mod partition;
mod past;
mod publish;
mod read;
mod record;
mod row_groups;
mod snapshot;
mod staging;
mod table;
#[cfg(test)]
mod tests;
mod transaction;

pub(crate) use journal::{Applied, Closing, Imputed, Journal, Resolution, Revision, Turn};
pub(crate) use ledger::{Ledger, Topic};
pub(crate) use log::LOG;
pub(crate) use memo::{Memo, Outcome};
pub(crate) use models::CONSOLIDATED;
pub(crate) use partition::NO_DAY;
pub(crate) use publish::exchange;
pub(crate) use read::{FileReader, batch_rows, with_text_as_views};
pub(crate) use record::{ARCHIVE, BatchKind, BatchRecord, BatchStatus, CheckRecord, DeliveryRecord, Undo};
pub use record::{Counts, Rows};
pub(crate) use row_groups::{Position, RowGroup, row_groups, row_groups_of};
pub(crate) use snapshot::{HORIZON, MASK_KEY_COUNTER, Snapshot};
pub(crate) use staging::{FILES, Staging, TableWriter};
pub(crate) use table::columns as by_names;
pub(crate) use table::{
    Area, BATCH_ID, Changes, DELIVERY_ID, DataFile, ROW, RowPlace, Table, TableChange, TableId, lineage_fields,
    place_columns, places,
};
pub(crate) use transaction::{Ended, Follower, Lake};
