//! Some golden records, with their sources and their pasts.

use std::collections::{BTreeMap, BTreeSet};

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::Int64Type;
use hashbrown::HashMap;

use super::HubStore;
use super::files::{SEGMENT_NOTE, SegmentFiles, note};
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
        let survivors: HashMap<i64, i64> = self.merges()?.into_iter().collect();
        let survivor = |id: &i64| *survivors.get(id).unwrap_or(id);
        let wanted = self.in_order(ids.iter().map(survivor))?;
        let shown = self.in_lanes(self.by_segment(&wanted), 0, |(files, ids)| self.show_in(files, ids))?;
        let mut shown: HashMap<_, _> = shown.into_iter().flatten().map(|record| (record.golden_id, record)).collect();
        for (merged, survivor) in &survivors {
            shown.get_mut(survivor).into_iter().for_each(|record| record.merged_from.push(*merged));
        }
        for (id, other) in self.separated_pairs()?.into_iter().flat_map(|(a, b)| [(a, b), (b, a)]) {
            shown.get_mut(&id).into_iter().for_each(|record| record.separated_from.push(other));
        }
        shown.values_mut().for_each(|record| record.merged_from.sort_unstable());
        let asked =
            |id: &i64| GoldenRecord { asked_for: survivors.get(id).map(|_| *id), ..shown[&survivor(id)].clone() };
        Ok(ids.iter().map(asked).collect())
    }

    /// Some golden ids, ascending and each once. Fails unless all exist.
    fn in_order(&self, ids: impl Iterator<Item = i64>) -> Result<Vec<i64>> {
        BTreeSet::from_iter(ids).into_iter().map(|id| self.segment_of(id).map(|_| id)).collect()
    }

    /// What one segment knows of some of its records.
    fn show_in(&self, files: &SegmentFiles, ids: &[i64]) -> Result<Vec<GoldenRecord>> {
        let (table, sources) = (self.pending_table(), &self.plan.hub.sources);
        let pending = |name: &String| {
            table.rows_of(&self.staging, &self.pending_files(&table, files.first_id, source_key(name)), 0, ids)
        };
        let pending = sources.keys().map(pending).collect::<Result<Vec<_>>>()?;
        let show = |(at, record): (usize, &Segment)| {
            let mut links: Vec<_> = record.sources.iter().flat_map(shown_links).collect();
            links.retain(|link| link.source != STEWARD || link.values.iter().any(Option::is_some));
            links.sort_by_key(|link| sources.get_index_of(&link.source).unwrap_or(usize::MAX));
            let sent_to = sources.keys().zip(&pending).filter(|(_, rows)| !rows[at].is_empty()).map(|(name, _)| name);
            Ok(GoldenRecord {
                golden_id: ids[at],
                asked_for: None,
                live: record.live[0],
                batch_id: record.batch_ids[0],
                values: self.shown_values(record)?,
                pending_sources: sent_to
                    .filter(|name| links.iter().all(|link| link.source != **name))
                    .cloned()
                    .collect(),
                links,
                merged_from: Vec::new(),
                separated_from: Vec::new(),
                history: Vec::new(),
            })
        };
        self.read_records(files, ids)?.iter().enumerate().map(show).collect()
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

    /// Gives some records their latest versions.
    pub(crate) fn add_histories(&self, lake: &Lake, records: &mut [GoldenRecord]) -> Result<()> {
        let timeline = Timeline::read(lake, self.entity)?;
        let exchanges = [&self.tables.records, &self.tables.golden]
            .map(|table| timeline.exchanges(&table.id, lake.snapshot().horizon()));
        let ids = self.in_order(records.iter().map(|record| record.golden_id))?;
        let versions = self.in_lanes(self.by_segment(&ids), 0, |(files, ids)| self.versions(files, ids, &exchanges))?;
        let versions: HashMap<_, _> = versions.into_iter().flatten().collect();
        for record in records {
            record.history = self.history(lake, versions.get(&record.golden_id).map_or(&[], Vec::as_slice))?;
        }
        Ok(())
    }

    /// The latest versions of some of a segment's records, and the one before those. Each version names the batch that
    /// made it, and the files which that batch replaced hold the one before. `exchanges` are of `records` and `golden`.
    fn versions(
        &self,
        files: &SegmentFiles,
        ids: &[i64],
        exchanges: &[Vec<Exchange>; 2],
    ) -> Result<HashMap<i64, Vec<Version>>> {
        let replaced = |exchanges: &Vec<Exchange>, batch_id: i64| -> Vec<DataFile> {
            let removed = exchanges.iter().filter(|turn| turn.batch as i64 == batch_id).flat_map(|turn| &turn.removed);
            removed.filter(|file| note(file, SEGMENT_NOTE) == files.first_id).cloned().collect()
        };
        // By batch, the records whose earliest version so far it made.
        let (mut versions, mut made_by) = (HashMap::<i64, Vec<Version>>::new(), BTreeMap::<i64, BTreeSet<i64>>::new());
        let mut next = Some(([files.records.clone(), files.golden.clone()], ids.to_vec()));
        while let Some(([records, golden], ids)) = next {
            let (table, states) = (&self.tables.golden, self.states_in(&records, files.first_id, &ids)?);
            let rows = table.read_runs(&self.staging, &golden, &table.rows_of(&self.staging, &golden, 0, &ids)?)?;
            for ((id, state), row) in ids.into_iter().zip(states).zip(rows) {
                let Some((batch_id, live)) = state else { continue };
                let values = || self.plan.fields.iter().map(|field| printed(&row[field.name()], 0)).collect();
                let own = versions.entry(id).or_default();
                own.push(Version { batch_id, values: live.then(values) });
                if own.len() <= MOST_VERSIONS {
                    made_by.entry(batch_id).or_default().insert(id);
                }
            }
            next = made_by
                .pop_last()
                .map(|(batch, ids)| (exchanges.each_ref().map(|own| replaced(own, batch)), Vec::from_iter(ids)));
        }
        Ok(versions)
    }

    /// What each of a record's versions changed, the latest first.
    fn history(&self, lake: &Lake, versions: &[Version]) -> Result<Vec<GoldenVersion>> {
        let mut history = Vec::new();
        for (at, version) in versions.iter().enumerate().take(MOST_VERSIONS) {
            let Some(batch) = lake.ledger().batch(version.batch_id as u64)? else { break };
            let before = versions.get(at + 1).map(|before| before.values.as_ref());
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
                changes: version.values.iter().flatten().cloned().enumerate().filter_map(change).collect(),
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
