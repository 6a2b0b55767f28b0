//! One golden record, with its sources and its past.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::Int64Type;

use super::HubStore;
use super::files::{SEGMENT_NOTE, note};
use super::segment::{Details, Links, Segment};
use crate::error::Result;
use crate::hub::plan::{STEWARD, source_key};
use crate::hub::view::{GoldenRecord, GoldenValue, GoldenVersion, SourceLink, ValueChange};
use crate::lake::{DataFile, Lake};
use crate::text;
use crate::timeline::{Exchange, Timeline};

/// The most versions that a record is shown with. `history.<entity>` has them all.
const MOST_VERSIONS: usize = 50;

/// A record as one batch left it. An end-dated one has no values.
struct Version {
    batch_id: i64,
    values: Option<Vec<Option<String>>>,
}

/// A value as text, unless it is null. A collection is JSON.
pub(crate) fn printed(column: &ArrayRef, row: usize) -> Option<String> {
    text::views(&column.slice(row, 1)).ok()?.iter().next()?.map(String::from)
}

impl HubStore<'_> {
    /// The record that has an id now: itself, or the one that it was merged into.
    pub(crate) fn survivor_of(&self, id: i64) -> Result<i64> {
        Ok(self.merges()?.into_iter().find(|(merged, _)| *merged == id).map_or(id, |(_, survivor)| survivor))
    }

    /// Some records, or their survivors, without their histories.
    pub(crate) fn show(&self, ids: &[i64]) -> Result<Vec<GoldenRecord>> {
        let (merges, separated) = (self.merges()?, self.separated_pairs()?);
        let show = |asked: &i64| {
            let id = merges.iter().find(|(merged, _)| merged == asked).map_or(*asked, |(_, survivor)| *survivor);
            let record = self.read_record(id)?;
            let mut links: Vec<_> = record.sources.iter().flat_map(shown_links).collect();
            links.retain(|link| link.source != STEWARD || link.values.iter().any(Option::is_some));
            links.sort_by_key(|link| self.plan.hub.sources.get_index_of(&link.source).unwrap_or(usize::MAX));
            let other = |(a, b): &(i64, i64)| if *a == id { Some(*b) } else { (*b == id).then_some(*a) };
            Ok(GoldenRecord {
                golden_id: id,
                asked_for: Some(*asked).filter(|asked| *asked != id),
                live: record.live[0],
                batch_id: record.batch_ids[0],
                values: self.shown_values(&record)?,
                pending_sources: self.pending_sources(id, &links)?,
                links,
                merged_from: merges.iter().filter(|(_, survivor)| *survivor == id).map(|(merged, _)| *merged).collect(),
                separated_from: separated.iter().filter_map(other).collect(),
                history: Vec::new(),
            })
        };
        self.in_lanes(ids.iter().collect(), 0, show)
    }

    fn shown_values(&self, record: &Segment) -> Result<Vec<GoldenValue>> {
        let (names, golden) = (record.source_names(), record.golden(self.plan)?);
        let shown = |(field, golden): (usize, &ArrayRef)| {
            let stances = record.stances(self.plan, field, golden)?;
            let named = |sources: &[bool]| -> Vec<String> {
                names.iter().zip(sources).filter(|(_, is_among)| **is_among).map(|(name, _)| name.clone()).collect()
            };
            Ok(GoldenValue {
                field: self.plan.fields[field].name().into(),
                value: printed(golden, 0),
                source: stances.origins[0].map(|source| names[source].clone()),
                agreeing: named(&stances.agrees),
                disagreeing: named(&stances.disagrees),
            })
        };
        golden.iter().enumerate().map(shown).collect()
    }

    fn pending_sources(&self, id: i64, links: &[SourceLink]) -> Result<Vec<String>> {
        let (table, first_id, mut pending) = (self.pending_table(), self.segment_of(id)?.first_id, Vec::new());
        for name in self.plan.hub.sources.keys().filter(|name| links.iter().all(|link| link.source != **name)) {
            let files = self.pending_files(&table, first_id, source_key(name));
            pending.extend((!table.rows_of(&self.staging, &files, 0, id)?.is_empty()).then(|| name.clone()));
        }
        Ok(pending)
    }

    /// Gives some records their latest versions.
    pub(crate) fn add_histories(&self, lake: &Lake, records: &mut [GoldenRecord]) -> Result<()> {
        let timeline = Timeline::read(lake, self.entity)?;
        let exchanges = [&self.tables.records, &self.tables.golden]
            .map(|table| timeline.exchanges(&table.id, lake.snapshot().horizon()));
        records.iter_mut().try_for_each(|record| {
            record.history = self.history(lake, &exchanges, record.golden_id)?;
            Ok(())
        })
    }

    /// Each version names the batch that made it, and the files which that batch replaced hold the version before.
    /// `exchanges` are those of `records` and of `golden`.
    fn history(&self, lake: &Lake, exchanges: &[Vec<Exchange>; 2], id: i64) -> Result<Vec<GoldenVersion>> {
        let files = self.segment_of(id)?;
        let replaced = |exchanges: &[Exchange], batch_id: i64| -> Vec<DataFile> {
            let removed = exchanges.iter().filter(|turn| turn.batch as i64 == batch_id).flat_map(|turn| &turn.removed);
            removed.filter(|file| note(file, SEGMENT_NOTE) == files.first_id).cloned().collect()
        };
        let position = (id as u64 - files.first_id) as usize;
        let version_in = |records: &[DataFile], golden: &[DataFile]| -> Result<Option<Version>> {
            let Some((batch_id, live)) = self.state_in(records, position)? else { return Ok(None) };
            let table = &self.tables.golden;
            let row = table.read_rows(&self.staging, golden, table.rows_of(&self.staging, golden, 0, id)?)?;
            let values = || self.plan.fields.iter().map(|field| printed(&row[field.name()], 0)).collect();
            Ok(Some(Version { batch_id, values: live.then(values) }))
        };

        let (mut history, mut next) = (Vec::new(), version_in(&files.records, &files.golden)?);
        while let Some(version) = next.take().filter(|_| history.len() < MOST_VERSIONS) {
            next = version_in(&replaced(&exchanges[0], version.batch_id), &replaced(&exchanges[1], version.batch_id))?;
            let Some(batch) = lake.ledger().batch(version.batch_id as u64)? else { break };
            let before = next.as_ref().map(|before| before.values.as_ref());
            let event = match (before, &version.values) {
                (_, None) => "end-dated",
                (None, _) if batch.ended_at <= lake.snapshot().horizon() => "earliest kept",
                (None, _) => "created",
                (Some(None), _) => "restored",
                (Some(Some(_)), _) => "updated",
            };
            let change = |(field, to): (usize, Option<String>)| {
                let from = before.flatten().and_then(|values| values[field].clone());
                (from != to).then(|| ValueChange { field: self.plan.fields[field].name().into(), from, to })
            };
            history.push(GoldenVersion {
                batch_id: version.batch_id,
                step: batch.step.clone(),
                actor: batch.actor.clone(),
                reason: batch.reason.clone(),
                time: batch.finished_at,
                event,
                changes: version.values.into_iter().flatten().enumerate().filter_map(change).collect(),
            });
        }
        Ok(history)
    }
}

fn shown_links(links: &Links) -> Vec<SourceLink> {
    let Some(Details { sources, ids, rules, lineage }) = &links.details else { return Vec::new() };
    let shown = |row: usize| {
        let [batch_id, delivery_id, number] =
            [0, 1, 2].map(|at| lineage[at].is_valid(row).then(|| lineage[at].as_primitive::<Int64Type>().value(row)));
        SourceLink {
            source: printed(sources, row).unwrap_or_default(),
            id: printed(ids, row),
            rule: printed(rules, row),
            values: links.values.iter().map(|values| printed(values, row)).collect(),
            batch_id,
            delivery_id,
            row: number,
        }
    };
    (0..ids.len()).map(shown).collect()
}
