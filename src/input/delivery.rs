//! One file, from its survey to its runs of records.

use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use indexmap::IndexSet;
use tempfile::TempPath;

use super::csv::{Chunk, Csv};
use super::parquet::Parquet;
use super::pass::{fingerprint_of, survey_here};
use super::reader::{Reader, Runs, numbered};
pub(super) use super::source::Source;
use super::{DATE_CELLS, FAULT, RECORD, Wanted};
use crate::error::{Error, Problem, Result};
use crate::lake::{DELIVERY_ID, ROW};
use crate::task::Cluster;
use crate::text;

#[derive(Clone, Debug)]
pub(super) enum Format {
    Csv(Arc<Csv>),
    Parquet(Arc<Parquet>),
    Other(Arc<dyn Reader>),
}

impl Format {
    /// Where text can be cut, if it can.
    pub(super) fn chunks(&self) -> Option<&[Chunk]> {
        match self {
            Self::Csv(csv) => csv.chunks.as_deref(),
            Self::Parquet(_) => None,
            Self::Other(reader) => reader.chunks(),
        }
    }

    /// Whether the file has each wanted column.
    pub(super) fn present(&self, source: &Source) -> Result<Vec<bool>> {
        match self {
            Self::Csv(csv) => Ok(csv.mapping.present()),
            Self::Parquet(file) => Ok(file.mapping.present()),
            Self::Other(reader) => reader.clone().find_columns(&source.open()?),
        }
    }
}

/// What one pass over a file found. A file that cannot be loaded still has an identity, since it may not need to be.
#[derive(Debug)]
pub(crate) struct Survey {
    pub(super) source: Source,
    pub fingerprint: String,
    pub(super) format: Result<Format>,
}

impl Survey {
    pub(super) fn named(name: &str, path: &Path, copy: Option<TempPath>, wanted: &Wanted) -> Result<Self> {
        survey_here(Source::file(name, path, copy)?, wanted)
    }

    /// The path as the user would write it.
    pub(crate) fn name(&self) -> &str {
        &self.source.name
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.source.bytes
    }

    /// The error for a file that is not as it was a moment ago.
    pub(crate) fn changed(&self) -> Error {
        self.source.changed()
    }

    /// The source of a hub that the file says it comes from.
    pub(crate) fn stated_source(&self) -> Option<String> {
        let Ok(Format::Other(reader)) = &self.format else { return None };
        reader.stated_source().map(String::from)
    }

    /// The value of a field at the top of delimited text.
    pub(crate) fn header_field(&self, field: &str) -> Result<Option<String>> {
        match &self.format {
            Ok(Format::Csv(csv)) => csv.header_field(&self.source.open()?, field).map_err(self.source.unreadable()),
            Ok(_) => Err(self.source.refuse(Problem::new("only delimited text has header fields"))),
            Err(error) => Err(error.problems().remove(0).refused()),
        }
    }

    /// Takes the last line of delimited text out of its records, and returns it.
    pub(crate) fn take_trailer(&mut self) -> Result<Option<String>> {
        let csv = match &mut self.format {
            Ok(Format::Csv(csv)) => Arc::get_mut(csv),
            Ok(_) => None,
            Err(error) => return Err(error.problems().remove(0).refused()),
        };
        let csv = csv.ok_or_else(|| self.source.refuse(Problem::new("only delimited text has a trailer")))?;
        csv.take_trailer(&self.source.open()?).map_err(self.source.unreadable())
    }

    /// If the file starts with an earlier delivery's bytes: whether that delivery ended with a whole record.
    pub(crate) fn extends(&self, bytes: u64, earlier: &str) -> Result<Option<bool>> {
        let Ok(format @ (Format::Csv(_) | Format::Other(_))) = &self.format else { return Ok(None) };
        if bytes == 0 || bytes >= self.bytes() {
            return Ok(None);
        }
        let around = self.source.open()?.read(bytes - 1..bytes + 1).map_err(self.source.unreadable())?;
        let at_line_break = around.iter().any(|byte| b"\r\n".contains(byte));
        Ok((fingerprint_of(&self.source, bytes)? == earlier).then_some(at_line_break && format.chunks().is_some()))
    }

    /// The file as delivery `id`, without its first `skipped` records.
    pub(crate) fn into_delivery(self, id: u64, skipped: u64, wanted: &Wanted) -> Result<Arc<Delivery>> {
        let format = self.format?;
        let present = format.present(&self.source)?;
        Ok(Arc::new(Delivery::new(self.source, format, present, id, skipped, wanted)))
    }
}

impl Delivery {
    pub(super) fn new(
        source: Source,
        format: Format,
        present: Vec<bool>,
        id: u64,
        skipped: u64,
        wanted: &Wanted,
    ) -> Self {
        let types = if let Format::Parquet(file) = &format { Some(&file.types) } else { None };
        let columns = wanted
            .columns()
            .enumerate()
            .map(|(at, name)| (name, types.map_or(DataType::Utf8View, |types| types[at].clone())));
        let mut schema = Delivery::schema_of(columns);
        if matches!(&format, Format::Other(reader) if reader.has_date_cells()) {
            let marked =
                |field: &Arc<Field>| Field::clone(field).with_metadata([(DATE_CELLS.into(), String::new())].into());
            let (own, rest) = schema.fields().split_at(present.len());
            schema = Arc::new(Schema::new(
                own.iter().map(marked).map(Arc::new).chain(rest.iter().cloned()).collect::<Vec<_>>(),
            ));
        }
        let absent = wanted.columns().zip(present).filter(|(_, is_present)| !is_present);
        Self {
            id,
            schema,
            absent: absent.map(|(name, _)| name.to_owned()).collect(),
            skipped,
            keeps_total_row: wanted.input.keep_total_row == Some(true),
            source,
            format,
            seen_elsewhere: Mutex::default(),
        }
    }
}

/// The folder is resolved, so that every way to write it gives one path. The name is kept, even if it is a link.
pub(super) fn identity(path: &Path) -> io::Result<PathBuf> {
    let path = std::path::absolute(path)?;
    Ok(path.parent().unwrap_or(&path).canonicalize()?.join(path.file_name().unwrap_or_default()))
}

/// A file that can be loaded.
#[derive(Debug)]
pub(crate) struct Delivery {
    pub id: u64,
    /// Of its runs of records.
    pub schema: SchemaRef,
    /// Wanted columns that it lacks.
    pub absent: Vec<String>,
    pub(super) skipped: u64,
    keeps_total_row: bool,
    pub(super) source: Source,
    pub(super) format: Format,
    /// The extra columns that executors have met.
    seen_elsewhere: Mutex<IndexSet<String>>,
}

/// Consecutive records, as a format hands them over.
pub(super) struct Records {
    pub columns: Vec<ArrayRef>,
    pub unsplit: Vec<Unsplit>,
    pub first: u64,
    pub len: usize,
}

/// A record that would not split into fields.
pub(super) struct Unsplit {
    pub row: usize,
    pub record: String,
    pub fault: String,
}

/// The work that is left to make one run of records. Any thread may do it.
pub(crate) type Piece = Box<dyn FnOnce() -> Result<RecordBatch> + Send>;
pub(crate) type Pieces = Box<dyn Iterator<Item = Result<Piece>> + Send>;

/// Consecutive records of a delivery that can be read without the others.
#[derive(Clone, Debug)]
pub(crate) struct Part {
    pub delivery: Arc<Delivery>,
    /// Their numbers. A stream's are not known beforehand.
    pub records: Range<u64>,
    /// Roughly, for sharing out the work.
    pub bytes: u64,
    /// Chunks or a row group, by the format.
    pub(super) units: Range<usize>,
}

impl Delivery {
    /// The schema of runs of records with these source columns.
    pub(crate) fn schema_of<'a>(columns: impl Iterator<Item = (&'a str, DataType)>) -> SchemaRef {
        let own = [
            (RECORD, text::data_type()),
            (FAULT, text::data_type()),
            (DELIVERY_ID, DataType::Int64),
            (ROW, DataType::Int64),
        ];
        Arc::new(Schema::new(columns.chain(own).map(|(name, kind)| Field::new(name, kind, true)).collect::<Vec<_>>()))
    }

    pub(crate) fn name(&self) -> &str {
        &self.source.name
    }

    /// Its columns that the model lacks. JSON, XML and sheets may show more once they have been read.
    pub(crate) fn extra_columns(&self) -> Vec<String> {
        match &self.format {
            Format::Csv(csv) => csv.mapping.extra.clone(),
            Format::Parquet(file) => file.mapping.extra.clone(),
            Format::Other(reader) => {
                let elsewhere = self.seen_elsewhere.lock().unwrap_or_else(PoisonError::into_inner).clone();
                Vec::from_iter(reader.extra_columns().into_iter().chain(elsewhere).collect::<IndexSet<_>>())
            }
        }
    }

    pub(super) fn note_extra_columns(&self, names: Vec<String>) {
        self.seen_elsewhere.lock().unwrap_or_else(PoisonError::into_inner).extend(names);
    }

    /// The executors that can read it, if it was surveyed on a cluster.
    pub(crate) fn cluster(&self) -> Option<&Cluster> {
        self.source.cluster.as_ref()
    }

    /// Whether its columns are named by a row, which could as well be a record.
    pub(crate) fn has_header_row(&self) -> bool {
        matches!(&self.format, Format::Csv(_)) || matches!(&self.format, Format::Other(file) if file.has_date_cells())
    }

    /// Fails if the file says that it comes from another source of a hub.
    pub(crate) fn check_source(&self, source: &str) -> Result<()> {
        let Format::Other(reader) = &self.format else { return Ok(()) };
        reader.stated_source().filter(|stated| !stated.eq_ignore_ascii_case(source)).map_or(Ok(()), |stated| {
            let problem = Problem::new(format!("the batch says that it is from `{stated}`, not from `{source}`"));
            Err(self.source.refuse(problem.hint("load it under that source, or correct its `src`")))
        })
    }

    /// Fails if the file is no longer the one that was surveyed.
    pub(crate) fn check_unchanged(&self) -> Result<()> {
        self.source.open().map(drop)
    }

    /// The parts, in order, each of about `bytes` where the format allows.
    pub(crate) fn parts(self: &Arc<Self>, bytes: u64) -> Vec<Part> {
        let (size, mut parts) = (self.source.bytes, Vec::<Part>::new());
        let part = |unit, records, bytes| Part { delivery: self.clone(), records, bytes, units: unit..unit + 1 };
        match (&self.format, self.format.chunks()) {
            (_, Some(chunks)) => {
                for (unit, chunk) in chunks.iter().enumerate().filter(|(_, c)| c.records.end > self.skipped + 1) {
                    let next = part(unit, chunk.records.clone(), chunk.bytes.end - chunk.bytes.start);
                    match parts.last_mut().filter(|last| last.bytes < bytes) {
                        Some(last) => {
                            (last.units.end, last.records.end, last.bytes) =
                                (next.units.end, next.records.end, last.bytes + next.bytes)
                        }
                        None => parts.push(next),
                    }
                }
            }
            (Format::Parquet(file), _) => {
                let each = size / file.row_groups().count().max(1) as u64;
                parts.extend(file.row_groups().enumerate().map(|(unit, records)| part(unit, records, each)));
            }
            _ => parts.push(part(0, 1..u64::MAX, size)),
        }
        parts
    }

    /// As [`Self::batch`], for records that may be the last of a table that people read.
    fn last_batch(&self, mut records: Records, is_last: bool) -> Result<RecordBatch> {
        if is_last && self.has_header_row() && !self.keeps_total_row {
            super::totals::set_aside(&mut records);
        }
        self.batch(records)
    }

    fn batch(&self, records: Records) -> Result<RecordBatch> {
        let Records { mut columns, unsplit, first, len } = records;
        columns.push(Arc::new(text::sparse(len, unsplit.iter().map(|unsplit| (unsplit.row, &unsplit.record)))));
        columns.push(Arc::new(text::sparse(len, unsplit.iter().map(|unsplit| (unsplit.row, &unsplit.fault)))));
        columns.push(Arc::new(Int64Array::from_value(self.id as i64, len)));
        columns.push(Arc::new(Int64Array::from_iter_values(first as i64..first as i64 + len as i64)));
        let batch = RecordBatch::try_new(self.schema.clone(), columns)?;
        let skipped = ((self.skipped + 1).saturating_sub(first) as usize).min(len);
        Ok(if skipped == 0 { batch } else { batch.slice(skipped, len - skipped) })
    }
}

impl Part {
    /// Opens the part. Advancing the iterator does only the work that must be done in order.
    pub(crate) fn pieces(&self) -> Result<Pieces> {
        let delivery = self.delivery.clone();
        let (source, blob) = (&self.delivery.source, delivery.source.open()?);
        let stream = |runs: Runs, delivery: Arc<Delivery>| -> Pieces {
            Box::new(numbered(source, runs).map(move |read| {
                let ((read, is_last), delivery) = (read?, delivery.clone());
                Ok(Box::new(move || delivery.last_batch(read()?, is_last)) as Piece)
            }))
        };
        Ok(match self.delivery.format.clone() {
            Format::Csv(csv) if csv.chunks.is_none() => stream(Box::new(csv.stream(source, blob)?), delivery),
            Format::Other(reader) if reader.chunks().is_none() => stream(reader.runs(blob)?, delivery),
            Format::Other(reader) => Box::new(self.units.clone().map(move |unit| {
                let (reader, delivery, blob) = (reader.clone(), delivery.clone(), blob.clone());
                let read =
                    move || delivery.batch(reader.read_chunk(&blob, &reader.chunks().unwrap_or_default()[unit])?);
                Ok(Box::new(read) as Piece)
            })),
            Format::Csv(csv) => Box::new(self.units.clone().map(move |unit| {
                let (csv, delivery, blob) = (csv.clone(), delivery.clone(), blob.clone());
                let read = move || {
                    let chunks = csv.chunks.as_deref().unwrap_or_default();
                    delivery
                        .last_batch(csv.read_chunk(&delivery.source, &blob, &chunks[unit])?, unit + 1 == chunks.len())
                };
                Ok(Box::new(read) as Piece)
            })),
            Format::Parquet(file) => {
                Box::new(file.read(source, blob, self.units.start, self.records.start)?.map(move |records| {
                    let batch = delivery.batch(records?);
                    Ok(Box::new(move || batch) as Piece)
                }))
            }
        })
    }
}
