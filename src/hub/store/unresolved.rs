//! Keeping stored references right as the hubs that they refer to change.
//!
//! A reference to a record that is merged away moves to its survivor. One that is not enforced, and did not resolve,
//! is empty in its link: the private table `unresolved` keeps the source's id until that record arrives.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch, StringViewArray};
use arrow::compute::filter;
use arrow::datatypes::{DataType, Field, Int64Type};
use hashbrown::HashMap;

use super::decisions::{MERGED, SURVIVOR_ID, int64};
use super::files::{GOLDEN_ID, SOURCE_NOTE, SegmentFiles, link_column, note};
use super::segment::integers;
use super::{HubStore, Table, combined};
use crate::error::Result;
use crate::hub::column::Column;
use crate::hub::incoming::{Identities, Incoming};
use crate::hub::items;
use crate::hub::plan::{self, source_key};
use crate::hub::references::{Directory, table};
use crate::lake::{Area, Changes, DataFile};

/// By identity and field: the id that a reference now waits for and when it was sent, or `None` if it waits no more.
pub(crate) type Unresolved = std::collections::BTreeMap<(u32, usize), Option<(String, i64)>>;

/// A reference that is waiting when a sub-batch begins.
pub(crate) struct Awaiting {
    /// That of its link.
    pub identity: u32,
    pub field: usize,
    /// The identity that it waits for, if the sub-batch has that.
    pub target: Option<u32>,
    pub clock: i64,
}

/// A field that now resolves, with its golden id and its clock.
type Arrival = (usize, i64, i64);

/// What following would change.
#[derive(Default)]
pub(crate) struct Stale {
    /// By entity: the survivor of each record that was merged away.
    survivors: HashMap<String, HashMap<i64, i64>>,
    /// By source and then a link's id.
    found: HashMap<u64, HashMap<Vec<u8>, Vec<Arrival>>>,
    /// The files of `unresolved` that lose rows, each with those that it keeps.
    kept: Vec<(DataFile, RecordBatch, Vec<u32>)>,
    /// The first golden ids of the segments whose links change.
    segments: Vec<u64>,
}

impl Stale {
    pub(crate) fn is_empty(&self) -> bool {
        self.segments.is_empty() && self.kept.is_empty()
    }
}

impl HubStore<'_> {
    fn unresolved_table(&self) -> Table {
        let columns = [
            ("id", self.plan.id.data_type()),
            ("field", DataType::Utf8View),
            ("awaited", DataType::Utf8View),
            ("clock", DataType::Int64),
        ];
        self.private_table("unresolved", columns.map(|(name, data_type)| Field::new(name, data_type, true)))
    }

    fn unresolved_files(&self, source: u64) -> Vec<DataFile> {
        let files = self.snapshot.files(&self.unresolved_table().id).iter();
        files.filter(|file| note(file, SOURCE_NOTE) == source).cloned().collect()
    }

    fn field_named(&self, name: &str) -> Option<usize> {
        self.plan.fields.iter().position(|field| field.name() == name)
    }

    /// The waiting references that a sub-batch may change: its own entities', and those that wait for one of them. The
    /// links of those get identities too. `own` reads the ids of the hub itself.
    pub(in crate::hub) fn awaiting(
        &self,
        identities: &mut Identities,
        own: Option<&Directory>,
    ) -> Result<Vec<Awaiting>> {
        let rows = self.unresolved_table().read(&self.staging, &self.unresolved_files(self.source))?;
        let field = |row: usize| self.field_named(rows.column(1).as_string_view().value(row));
        let found = own.map(|own| own.resolve(rows.column(2), |id| identities.find(id).map(i64::from))).transpose()?;
        let target = |row: usize| {
            let found = found.as_ref().filter(|found| found.is_valid(row))?;
            self.plan.has_own_references(&self.plan.fields[field(row)?]).then(|| found.value(row) as u32)
        };
        let called = BooleanArray::from_iter((0..rows.num_rows()).map(|row| Some(target(row).is_some())));
        if called.true_count() > 0 {
            identities.include(filter(rows.column(0), &called)?);
        }
        let awaiting = |(row, identity)| {
            Some(Awaiting { identity, field: field(row)?, target: target(row), clock: integers(rows.column(3))[row] })
        };
        Ok(identities.find_all(&Column::from(rows.column(0).clone())).filter_map(awaiting).collect())
    }

    /// Stages what a sub-batch has changed about the references that wait.
    pub(in crate::hub) fn write_unresolved(&self, incoming: &Incoming, changed: &Unresolved) -> Result<Changes> {
        if changed.is_empty() {
            return Ok(Changes::default());
        }
        let (table, files) = (self.unresolved_table(), self.unresolved_files(self.source));
        let (old, mut writer) = (table.read(&self.staging, &files)?, self.staging.writer(table.schema.clone()));
        let (ids, names) = (Column::from(old.column(0).clone()), old.column(1).as_string_view());
        let key = |row: usize| incoming.identities.find(ids.bytes(row)?).zip(self.field_named(names.value(row)));
        let kept: Vec<u32> = (0..ids.len() as u32)
            .filter(|row| key(*row as usize).is_none_or(|key| !changed.contains_key(&key)))
            .collect();
        writer.write(old.columns(), Some(&kept))?;
        let new: Vec<_> = changed.iter().filter_map(|(key, awaited)| Some((key, awaited.as_ref()?))).collect();
        if !new.is_empty() {
            let ids = new.iter().map(|((identity, _), _)| Some((&incoming.identities.ids, *identity as usize)));
            let names =
                StringViewArray::from_iter_values(new.iter().map(|((_, field), _)| self.plan.fields[*field].name()));
            let awaited = StringViewArray::from_iter_values(new.iter().map(|(_, (id, _))| id));
            let clocks = int64(new.iter().map(|(_, (_, clock))| *clock));
            writer.write(
                &[Column::gather(&self.plan.id.data_type(), ids)?, Arc::new(names), Arc::new(awaited), clocks],
                None,
            )?;
        }
        Ok(table.change(&files, writer.finish()?, &[(SOURCE_NOTE, self.source)]))
    }

    /// Finds the references that are out of date. It reads only their own columns.
    pub(crate) fn stale_references(&self) -> Result<Stale> {
        let mut stale = Stale::default();
        for entity in self.plan.model.referenced() {
            let merged = table(
                Area::Private.table(format!("{entity}/{MERGED}")),
                [GOLDEN_ID, SURVIVOR_ID].map(|name| (name, DataType::Int64)),
            );
            let rows = merged.read(&self.staging, self.snapshot.files(&merged.id))?;
            let pairs = integers(rows.column(0)).iter().copied().zip(integers(rows.column(1)).iter().copied());
            stale.survivors.extend((rows.num_rows() > 0).then(|| (entity.clone(), pairs.collect())));
        }
        self.plan.hub.sources.keys().try_for_each(|source| self.find_arrivals(source, &mut stale))?;
        let changes = |files: &SegmentFiles| Ok(self.has_stale_links(files, &stale)?.then_some(files.first_id));
        stale.segments = self.in_lanes(self.segments.iter().collect(), 0, changes)?.into_iter().flatten().collect();
        Ok(stale)
    }

    /// Notes which of one source's waiting references now resolve.
    fn find_arrivals(&self, source: &str, stale: &mut Stale) -> Result<()> {
        for file in self.unresolved_files(source_key(source)) {
            let rows = self.unresolved_table().read(&self.staging, std::slice::from_ref(&file))?;
            let (ids, names, mut waits) =
                (Column::from(rows.column(0).clone()), rows.column(1).as_string_view(), vec![true; rows.num_rows()]);
            for (number, field) in self
                .plan
                .fields
                .iter()
                .enumerate()
                .filter(|(_, field)| names.iter().any(|name| name == Some(field.name())))
            {
                let Some(entity) = &field.attribute.entity else { continue };
                let wanted = Some(&rows.columns()[2..3]);
                let directory =
                    Directory::read(self.plan.model, entity, source, wanted, &self.snapshot, &self.staging)?;
                let golden_ids = directory.resolve(rows.column(2), |id| directory.find(id))?;
                for row in (0..waits.len()).filter(|row| golden_ids.is_valid(*row) && names.value(*row) == field.name())
                {
                    let link = stale
                        .found
                        .entry(source_key(source))
                        .or_default()
                        .entry(ids.bytes(row).unwrap_or_default().into());
                    link.or_default().push((number, golden_ids.value(row), integers(rows.column(3))[row]));
                    waits[row] = false;
                }
            }
            let kept: Vec<u32> = (0..).zip(&waits).filter(|(_, waits)| **waits).map(|(row, _)| row).collect();
            stale.kept.extend((kept.len() < waits.len()).then(|| (file, rows.clone(), kept)));
        }
        Ok(())
    }

    fn has_stale_links(&self, files: &SegmentFiles, stale: &Stale) -> Result<bool> {
        for (source, own) in &files.sources {
            let read = |column: usize| {
                Ok::<_, crate::Error>(
                    self.tables.links.project(&[column])?.read(&self.staging, &own.links)?.column(0).clone(),
                )
            };
            if let Some(found) = stale.found.get(source)
                && Column::from(read(link_column::ID)?).all_bytes().flatten().any(|id| found.contains_key(id))
            {
                return Ok(true);
            }
            for (number, field) in self.plan.fields.iter().enumerate() {
                let has_merges = field.attribute.referenced().any(|entity| stale.survivors.contains_key(entity));
                if has_merges && repointed(field, &read(link_column::FIRST_FIELD + number)?, stale)?.is_some() {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    /// Brings the references up to date, and returns how many links that changed. No link's values become more recent.
    pub(crate) fn follow(&mut self, stale: &Stale) -> Result<u64> {
        let due = self.segments.iter().filter(|files| stale.segments.contains(&files.first_id)).collect();
        let followed = self.in_lanes(due, 2 * self.largest_segment(), |files| self.follow_in(files, stale))?;
        let (mut changes, links): (Vec<_>, Vec<u64>) = followed.into_iter().unzip();
        for (file, rows, kept) in &stale.kept {
            let notes = [(SOURCE_NOTE, note(file, SOURCE_NOTE))];
            changes.push(self.unresolved_table().replace(
                &self.staging,
                std::slice::from_ref(file),
                (rows.columns(), Some(kept)),
                &notes,
            )?);
        }
        self.advance(combined(changes))?;
        Ok(links.iter().sum())
    }

    fn follow_in(&self, files: &SegmentFiles, stale: &Stale) -> Result<(Changes, u64)> {
        let mut segment = self.read_segment(files, |_| true)?;
        let (before, mut touched) = (segment.golden(self.plan)?, vec![false; segment.ids.len()]);
        let (mut changes, mut count) = (Vec::new(), 0);
        for links in &mut segment.sources {
            let old = links.values.clone();
            let ids = Column::new(links.details.iter().map(|details| details.ids.clone()));
            let found = |row: usize| stale.found.get(&links.source)?.get(ids.bytes(row)?);
            let found: Vec<_> = (0..ids.len()).filter_map(|row| Some((row, found(row)?))).collect();
            let mut is_changed = vec![false; ids.len()];
            for (number, field) in
                self.plan.fields.iter().enumerate().filter(|(_, field)| field.attribute.referenced().next().is_some())
            {
                links.values[number] = repointed(field, &old[number], stale)?.unwrap_or_else(|| old[number].clone());
                if let Some(values) = links.values[number].as_primitive_opt::<Int64Type>() {
                    let (mut values, mut clocks) =
                        (values.iter().collect::<Vec<_>>(), integers(&links.clocks[number]).to_vec());
                    for (row, fields) in &found {
                        for (_, id, clock) in fields.iter().filter(|(own, ..)| *own == number) {
                            (values[*row], clocks[*row]) = (Some(*id), *clock);
                        }
                    }
                    (links.values[number], links.clocks[number]) = (Arc::new(Int64Array::from(values)), int64(clocks));
                }
                let [old, new] = [&old, &links.values].map(|values| Column::from(values[number].clone()));
                (0..ids.len())
                    .for_each(|row| is_changed[row] |= new.has(row) && !(old.has(row) && old.equals(row, &new, row)));
            }
            let changed = integers(&links.golden_ids).iter().zip(&is_changed).filter(|(_, is_changed)| **is_changed);
            count += changed.map(|(id, _)| touched[(*id as u64 - files.first_id) as usize] = true).count() as u64;
            changes.extend(is_changed.contains(&true).then(|| self.write_links(files, links)).transpose()?);
        }
        changes.push(self.settle(files, segment, &before, &touched)?.0);
        Ok((combined(changes), count))
    }
}

/// A field's values with each merged record's survivor in its place, unless they have none.
fn repointed(field: &plan::Field, values: &ArrayRef, stale: &Stale) -> Result<Option<ArrayRef>> {
    if let Some(lists) = values.as_list_opt() {
        let old = items::columns(lists);
        let new = field
            .items
            .iter()
            .zip(old)
            .map(|(item, column)| repointed(item, column, stale))
            .collect::<Result<Vec<_>>>()?;
        let is_changed = new.iter().any(Option::is_some);
        let columns = new.into_iter().zip(old).map(|(new, old)| new.unwrap_or_else(|| old.clone()));
        return is_changed.then(|| items::with_columns(lists, columns.collect())).transpose();
    }
    let Some(survivors) = field.attribute.entity.as_ref().and_then(|entity| stale.survivors.get(entity)) else {
        return Ok(None);
    };
    let ids = values.as_primitive::<Int64Type>();
    let is_changed = ids.iter().flatten().any(|id| survivors.contains_key(&id));
    Ok(is_changed.then(|| Arc::new(ids.unary::<_, Int64Type>(|id| *survivors.get(&id).unwrap_or(&id))) as ArrayRef))
}
