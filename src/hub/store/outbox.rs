//! What a source has not seen of the golden records.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StringViewArray, UInt32Array, new_empty_array};
use arrow::compute::{interleave, take};
use arrow::datatypes::{DataType, Field, Int64Type, Schema, SchemaRef};
use hashbrown::HashMap;
use serde::Serialize;

use super::decisions::int64;
use super::files::{GOLDEN_ID, SEGMENT_NOTE, SOURCE_NOTE, SegmentFiles, link_column, record_column};
use super::pending::FIRST_FIELD;
use super::segment::{Links, Segment, integers};
use super::{HubStore, Table, combined};
use crate::error::Result;
use crate::hub::column::Column;
use crate::hub::items;
use crate::hub::plan::{self, Plan};
use crate::hub::references::directories;
use crate::input::OPERATION;
use crate::lake::{Changes, DataFile};

/// How many golden records a source is told to create, to update and to delete.
#[derive(Clone, Copy, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Sent {
    /// Records that it has no link to. Each opens a pending link.
    pub created: u64,
    /// Its entities and pending links whose records have changed.
    pub updated: u64,
    /// Those whose records are end-dated, and pending links whose records were merged away.
    pub deleted: u64,
}

/// The rows for a source, in files that last as long as the batch.
pub(crate) struct Outbox {
    pub schema: SchemaRef,
    pub files: Vec<DataFile>,
    pub sent: Sent,
}

#[derive(Clone, Copy, PartialEq)]
enum Request {
    Create,
    Update,
    Delete,
}

/// One row for a source: what it should do, the record's position, and the row of the link that it is about.
type Message = (Request, usize, Option<u32>);

/// By hub and then golden id: the id by which one source refers to a record.
struct Spelling<'a>(HashMap<&'a str, HashMap<i64, &'a str>>);

impl Spelling<'_> {
    /// Golden values as the source would send them, each column with its name. The source may have no id for a record
    /// that is referred to, so a reference's golden id follows it.
    fn columns(&self, plan: &Plan, golden: impl Iterator<Item = ArrayRef>) -> Result<Vec<(String, ArrayRef)>> {
        let spelt = |field: &plan::Field, values: &ArrayRef| -> ArrayRef {
            let Some(ids) = field.attribute.entity.as_deref().and_then(|entity| self.0.get(entity)) else {
                return values.clone();
            };
            Arc::new(StringViewArray::from_iter(values.as_primitive::<Int64Type>().iter().map(|id| ids.get(&id?))))
        };
        let mut columns = Vec::new();
        for (field, values) in plan.fields.iter().zip(golden) {
            let own = match values.as_list_opt() {
                Some(lists) => {
                    let parts = field.items.iter().map(|item| spelt(item, &items::columns(lists)[item.position]));
                    items::with_columns(lists, parts.collect())?
                }
                None => spelt(field, &values),
            };
            columns.push((field.name().to_owned(), own));
            columns.extend(field.attribute.entity.as_ref().map(|_| (format!("_{}{GOLDEN_ID}", field.name()), values)));
        }
        Ok(columns)
    }
}

impl HubStore<'_> {
    /// The changes since a batch, for the batch's source. Opens a pending link for each record that it is to create.
    pub(crate) fn send_changes(&mut self, since: i64) -> Result<Outbox> {
        let own = [(OPERATION, DataType::Utf8View), (self.plan.id.name(), self.plan.id.data_type())];
        let Plan { model, source_name, .. } = *self.plan;
        let directories = directories(model, model.referenced(), source_name, &self.snapshot, &self.staging)?;
        let spelling = Spelling(directories.iter().map(|(entity, ids)| (*entity, ids.by_golden_id())).collect());
        let none = self.plan.fields.iter().map(|field| new_empty_array(&field.data_type()));
        let fields = spelling.columns(self.plan, none)?;
        let fields = fields.iter().map(|(name, values)| (name.as_str(), values.data_type().clone()));
        let columns = own.into_iter().chain([(GOLDEN_ID, DataType::Int64)]).chain(fields);
        let schema = Arc::new(Schema::new(Vec::from_iter(columns.map(|(name, kind)| Field::new(name, kind, true)))));
        let pending = self.pending_table();
        let send = |files| self.send_segment(files, since, (&schema, &spelling), &pending);
        let parts = self.in_lanes(self.segments.iter().collect(), 3 * self.largest_segment(), send)?;

        let (mut outbox, mut changes) = (Outbox { schema, files: Vec::new(), sent: Sent::default() }, Vec::new());
        for (requests, files, opened) in parts {
            let count = |wanted| requests.iter().filter(|request| **request == wanted).count() as u64;
            outbox.sent.created += count(Request::Create);
            outbox.sent.updated += count(Request::Update);
            outbox.sent.deleted += count(Request::Delete);
            outbox.files.extend(files);
            changes.push(opened);
        }
        self.advance(combined(changes))?;
        Ok(outbox)
    }

    fn send_segment(
        &self,
        files: &SegmentFiles,
        since: i64,
        (schema, spelling): (&SchemaRef, &Spelling),
        pending: &Table,
    ) -> Result<(Vec<Request>, Vec<DataFile>, Changes)> {
        if !self.has_changed(files, since)? {
            return Ok(Default::default());
        }
        let segment = self.read_segment(files, |source| source == self.source)?;
        let none = self.read_links(self.source, &Default::default(), true)?;
        let links = segment.sources.iter().find(|links| links.source == self.source).unwrap_or(&none);
        let pending_files = self.pending_files(pending, files.first_id, self.source);
        let (bases, golden) = (pending.read(&self.staging, &pending_files)?, segment.golden(self.plan)?);
        let messages = segment.messages(links, integers(bases.column(0)), &golden, since);

        let positions = UInt32Array::from_iter_values(messages.iter().map(|(_, position, _)| *position as u32));
        let with_values = |(request, position, _): &Message| (*request != Request::Delete).then_some(*position as u32);
        let with_values = UInt32Array::from_iter(messages.iter().map(with_values));
        let words = messages.iter().map(|(request, ..)| ["CREATE", "UPDATE", "DELETE"][*request as usize]);
        let mut columns: Vec<ArrayRef> = vec![Arc::new(StringViewArray::from_iter_values(words))];
        if let Some(details) = &links.details {
            columns.push(take(&details.ids, &UInt32Array::from_iter(messages.iter().map(|(.., link)| *link)), None)?);
        }
        columns.push(int64(positions.values().iter().map(|position| segment.ids[*position as usize])));
        let values = golden.iter().map(|values| take(values, &with_values, None)).collect::<Result<Vec<_>, _>>()?;
        columns.extend(spelling.columns(self.plan, values.into_iter())?.into_iter().map(|(_, values)| values));
        let mut writer = self.staging.writer(schema.clone());
        writer.write(&columns, None)?;

        let mut changes = Changes::default();
        if let Some(now) = self.pending_after(&segment, links, &bases, &golden, &messages)? {
            let notes = [(SEGMENT_NOTE, files.first_id), (SOURCE_NOTE, self.source)];
            changes = pending.replace(&self.staging, &pending_files, (&now, None), &notes)?;
        }
        Ok((messages.into_iter().map(|(request, ..)| request).collect(), writer.finish()?, changes))
    }

    /// Whether a batch after `since` has changed one of a segment's records, or a link of the source there.
    fn has_changed(&self, files: &SegmentFiles, since: i64) -> Result<bool> {
        let has_later = |table: &Table, column: usize, files: &[DataFile]| -> Result<bool> {
            let batch_ids = table.project(&[column])?.read(&self.staging, files)?;
            Ok(integers(batch_ids.column(0)).iter().any(|batch_id| *batch_id > since))
        };
        let own = files.sources.get(&self.source).map_or(&[][..], |own| &own.links);
        Ok(has_later(&self.tables.records, record_column::BATCH_ID, &files.records)?
            || has_later(&self.tables.links, link_column::FIRST_FIELD + self.plan.fields.len(), own)?)
    }

    /// A segment's pending links once `messages` are sent, unless they stay as they are.
    fn pending_after(
        &self,
        segment: &Segment,
        links: &Links,
        bases: &RecordBatch,
        golden: &[ArrayRef],
        messages: &[Message],
    ) -> Result<Option<Vec<ArrayRef>>> {
        let (old_ids, first_id) = (integers(bases.column(0)), segment.ids[0]);
        let stays = |(_, id): &(usize, &i64)| {
            segment.live[(**id - first_id) as usize] && integers(&links.golden_ids).binary_search(id).is_err()
        };
        let mut picks: Vec<_> = old_ids.iter().enumerate().filter(stays).map(|(row, _)| (0, row)).collect();
        let kept = picks.len();
        picks.extend(messages.iter().filter(|message| message.0 == Request::Create).map(|message| (1, message.1)));
        if kept == old_ids.len() && picks.len() == kept {
            return Ok(None);
        }
        picks.sort_by_key(|(side, row)| [old_ids, &segment.ids][*side][*row]);
        let batch_ids = int64(segment.ids.iter().map(|_| self.staging.batch_id() as i64));
        let own: [ArrayRef; FIRST_FIELD] = [int64(segment.ids.iter().copied()), batch_ids];
        let both = bases.columns().iter().zip(own.iter().chain(golden));
        let gather =
            |(old, new): (&ArrayRef, &ArrayRef)| interleave(&[old.as_ref(), new.as_ref() as &dyn Array], &picks);
        Ok(Some(both.map(gather).collect::<Result<_, _>>()?))
    }
}

impl Segment {
    /// What the source that has these `links` and `pending` golden ids is to be told, in order of golden id.
    fn messages(&self, links: &Links, pending: &[i64], golden: &[ArrayRef], since: i64) -> Vec<Message> {
        let columns = |arrays: &[ArrayRef]| Vec::from_iter(arrays.iter().cloned().map(Column::from));
        let (golden, held) = (columns(golden), columns(&links.values));
        let link_batches = links.details.as_ref().map_or(&[][..], |details| integers(&details.lineage[0]));
        let (mut messages, mut places) = (Vec::new(), links.places().peekable());
        for (position, id) in self.ids.iter().enumerate() {
            let (is_live, is_new, mut is_linked) = (self.live[position], self.batch_ids[position] > since, false);
            while let Some(link) = places.next_if(|link| link.golden_id == *id) {
                is_linked = true;
                let differs =
                    || golden.iter().zip(&held).any(|(ours, own)| ours.bytes(position) != own.bytes(link.row));
                // A source that has spoken since knows what its link holds. Any other may hold what it was last sent.
                let is_behind = if is_live && link_batches[link.row] > since { differs() } else { is_new };
                let request = if is_live { Request::Update } else { Request::Delete };
                messages.extend(is_behind.then_some((request, position, Some(link.row as u32))));
            }
            let request = match (is_live, pending.binary_search(id).is_ok()) {
                _ if is_linked || !is_new => continue,
                (true, false) => Request::Create,
                (true, true) => Request::Update,
                (false, true) => Request::Delete,
                (false, false) => continue,
            };
            messages.push((request, position, None));
        }
        messages
    }
}
