//! A model as a sheet, with a row for each attribute.
//!
//! The columns come from the model's schema, so a new key has a column as soon as it exists: `entity_<key>` for a key
//! of the model, `entity_attribute_<key>` for one of an attribute, and `<key>_<inner key>` inside a map. Anything
//! deeper is YAML in its cell. Keys, parents and the calendar's date are YES or NO on their attributes' rows.

mod cell;
mod columns;
mod file;
mod read;
mod write;

#[cfg(test)]
mod tests;

pub(super) use file::is_sheet;
pub(crate) use file::{to_csv, to_xlsx};
pub(super) use read::read;
pub(super) use write::rows;

/// A row of a sheet, with its number from 1.
type Row = (usize, Vec<String>);
