//! Moving links between golden records, and ending or restoring records: merges, unlinks and restores.
//!
//! The links that move are gathered from their segments first. Each segment that loses or gains any is then written once.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, StringViewArray};
use arrow::compute::interleave;
use hashbrown::HashMap;

use super::decisions::int64;
use super::files::SegmentFiles;
use super::lookup::LinkPlace;
use super::segment::{Details, Links, Segment, integers};
use super::{HubStore, combined};
use crate::error::{Problem, Result};
use crate::hub::column::{Column, with_own_text};
use crate::hub::plan::{STEWARD_RULE, steward_key};
use crate::hub::records::Counters;
use crate::lake::Changes;

/// One change to which links belong to which records.
struct Regrouping<'a> {
    /// The records that may lose links.
    origins: Vec<i64>,
    /// The record that a link moves to, given the link's place.
    destination: &'a (dyn Fn(LinkPlace) -> Option<i64> + Sync),
    /// The `_rule` of a link that has moved.
    rule: &'a str,
    /// Whether some records are to be live.
    states: HashMap<i64, bool>,
    /// The ids of new records.
    created: Range<i64>,
}

/// A row of one of a list of [`Links`].
type Pick = (usize, usize);

impl Links {
    /// Some rows of some links of one source, all of which have their details.
    pub(super) fn gather(pieces: &[&Links], picks: &[Pick]) -> Result<Self> {
        let column = |of: &dyn Fn(&Links, &Details) -> ArrayRef| -> Result<ArrayRef> {
            let arrays: Vec<_> = pieces.iter().filter_map(|links| Some(of(links, links.details.as_ref()?))).collect();
            Ok(interleave(&arrays.iter().map(AsRef::as_ref).collect::<Vec<&dyn Array>>(), picks)?)
        };
        let fields = || 0..pieces[0].values.len();
        let details = Details {
            sources: column(&|_, details| details.sources.clone())?,
            ids: column(&|_, details| details.ids.clone())?,
            rules: column(&|_, details| details.rules.clone())?,
            lineage: (0..3).map(|at| column(&|_, details| details.lineage[at].clone())).collect::<Result<_>>()?,
        };
        Ok(Self {
            source: pieces[0].source,
            golden_ids: column(&|links, _| links.golden_ids.clone())?,
            values: fields().map(|at| column(&|links, _| links.values[at].clone())).collect::<Result<_>>()?,
            clocks: fields().map(|at| column(&|links, _| links.clocks[at].clone())).collect::<Result<_>>()?,
            details: Some(details),
        })
    }

    /// Where each row's link is.
    pub(super) fn places(&self) -> impl Iterator<Item = LinkPlace> {
        let place = |(row, golden_id): (usize, &i64)| LinkPlace { golden_id: *golden_id, source: self.source, row };
        integers(&self.golden_ids).iter().enumerate().map(place)
    }
}

impl HubStore<'_> {
    /// Merges live records into others, in about the time of rewriting their segments once. Each pair is a record and
    /// its survivor, which is not merged away itself. The links that move get `rule` as their `_rule`.
    pub(crate) fn merge(&mut self, pairs: &[(i64, i64)], rule: &str) -> Result<()> {
        let survivors: HashMap<i64, i64> = pairs.iter().copied().collect();
        if let Some((id, _)) = pairs.iter().find(|(id, into)| survivors[id] != *into || survivors.contains_key(into)) {
            return Err(Problem::new(format!("golden record {id} has no single survivor")).refused());
        }
        self.check_live(&pairs.iter().flat_map(|(id, survivor)| [*id, *survivor]).collect::<Vec<_>>(), true)?;
        let mut ids: Vec<i64> = survivors.keys().copied().collect();
        ids.sort_unstable();
        // The links that move are all in memory at once.
        let record_bytes = self.segments.iter().map(|files| files.memory_size(self.plan) / files.len().max(1)).max();
        let at_once = (self.plan.budget.records / record_bytes.unwrap_or(1).max(1)).max(1024);
        for ids in ids.chunks(at_once) {
            let states: HashMap<_, _> = ids.iter().map(|id| (*id, false)).collect();
            let within = ids[0]..=ids[ids.len() - 1];
            let destination =
                |link: LinkPlace| survivors.get(&link.golden_id).copied().filter(|_| within.contains(&link.golden_id));
            self.regroup(&Regrouping {
                origins: ids.to_vec(),
                destination: &destination,
                rule,
                states,
                created: 0..0,
            })?;
        }
        if ids.is_empty() { Ok(()) } else { self.advance(self.record_merges(&survivors)?) }
    }

    /// Gives each of some links a golden record of its own, and keeps it apart from the one that it leaves. Returns
    /// each new golden id with the old one.
    pub(crate) fn unlink(&mut self, links: &[LinkPlace]) -> Result<Vec<(i64, i64)>> {
        let links: BTreeSet<LinkPlace> = links.iter().copied().collect();
        let origins: Vec<i64> = links.iter().map(|link| link.golden_id).collect();
        self.check_live(&origins, true)?;
        let counters = self.counters();
        let created = counters.last_golden_id + 1..counters.last_golden_id + 1 + links.len() as i64;
        let new_ids: HashMap<LinkPlace, i64> = links.iter().copied().zip(created.clone()).collect();
        let destination = |link| new_ids.get(&link).copied();
        let pairs: Vec<_> = created.clone().zip(origins.iter().copied()).collect();
        let regrouping =
            Regrouping { origins, destination: &destination, rule: STEWARD_RULE, states: HashMap::new(), created };
        for moved in self.regroup(&regrouping)? {
            let left = |id: &i64| pairs[(id - regrouping.created.start) as usize];
            let link = moved.details.as_ref().map(|details| [details.sources.clone(), details.ids.clone()]);
            self.separate(&Vec::from_iter(integers(&moved.golden_ids).iter().map(left)), link)?;
        }
        let mut changes = Changes::default();
        self.record_counters(Counters { last_golden_id: regrouping.created.end - 1, ..counters }, &mut changes);
        self.advance(changes)?;
        Ok(pairs)
    }

    /// Makes end-dated records live again, with the links that they kept.
    pub(crate) fn restore(&mut self, ids: &[i64]) -> Result<()> {
        self.check_live(ids, false)?;
        let states = ids.iter().map(|id| (*id, true)).collect();
        self.regroup(&Regrouping { origins: Vec::new(), destination: &|_| None, rule: "", states, created: 0..0 })?;
        Ok(())
    }

    /// Returns the links that moved, as they are now.
    fn regroup(&mut self, regrouping: &Regrouping) -> Result<Vec<Links>> {
        self.make_room(&regrouping.created);
        let origins: BTreeSet<usize> = regrouping.origins.iter().map(|id| self.segment_number(*id)).collect();
        let size: usize = origins.iter().map(|number| self.segments[*number].memory_size(self.plan)).sum();
        let gathered = self.in_lanes(Vec::from_iter(origins), self.largest_segment(), |number| {
            let segment = self.read_segment(&self.segments[number], |_| true)?;
            let leaving = segment.sources.iter().filter_map(|links| self.leaving(links, regrouping).transpose());
            let leaving = leaving.collect::<Result<Vec<_>>>()?;
            Ok((number, (size <= self.plan.budget.records).then_some(segment), leaving))
        })?;

        // By segment: itself if it is still in memory, and by source the links that arrive.
        let mut tasks = BTreeMap::<usize, (Option<Segment>, BTreeMap<u64, Vec<Pick>>)>::new();
        let mut moved = Vec::<Links>::new();
        for (number, segment, leaving) in gathered {
            tasks.entry(number).or_default().0 = segment;
            for links in leaving {
                for link in links.places() {
                    let (_, arrivals) = tasks.entry(self.segment_number(link.golden_id)).or_default();
                    arrivals.entry(link.source).or_default().push((moved.len(), link.row));
                }
                moved.push(links);
            }
        }
        regrouping.states.keys().for_each(|id| _ = tasks.entry(self.segment_number(*id)).or_default());
        let written =
            self.in_lanes(Vec::from_iter(tasks), 3 * self.largest_segment(), |(number, (read, arrivals))| {
                let segment = read.map_or_else(|| self.read_segment(&self.segments[number], |_| true), Ok)?;
                self.regroup_segment(number, segment, regrouping, &moved, &arrivals)
            })?;
        self.advance(combined(written))?;
        Ok(moved)
    }

    /// Starts the segments that new records need, once they have filled the last.
    fn make_room(&mut self, created: &Range<i64>) {
        let size = self.plan.tuning.segment_records;
        // A rollback leaves a gap in the ids, and a segment has none.
        let last = self.segments.last().filter(|last| last.first_id + last.len() as u64 == created.start as u64);
        let first = created.start + last.map_or(0, |last| size.saturating_sub(last.len())) as i64;
        let new = |first_id: i64| SegmentFiles { first_id: first_id as u64, ..SegmentFiles::default() };
        self.segments.extend((first..created.end).step_by(size).map(new));
    }

    /// The links that leave their records, as they will be.
    fn leaving(&self, links: &Links, regrouping: &Regrouping) -> Result<Option<Links>> {
        let moves = links.places().filter_map(|link| Some(((0, link.row), (regrouping.destination)(link)?)));
        let (picks, golden_ids): (Vec<Pick>, Vec<i64>) = moves.unzip();
        if picks.is_empty() {
            return Ok(None);
        }
        let mut moved = Links { golden_ids: int64(golden_ids), ..Links::gather(&[links], &picks)? };
        moved.values = moved.values.iter().map(with_own_text).collect();
        if let Some(details) = &mut moved.details {
            details.ids = with_own_text(&details.ids);
            details.rules = Arc::new(StringViewArray::from_iter_values(picks.iter().map(|_| regrouping.rule)));
            details.lineage[0] = int64(picks.iter().map(|_| self.staging.batch_id() as i64));
        }
        Ok(Some(moved))
    }

    fn regroup_segment(
        &self,
        number: usize,
        mut segment: Segment,
        regrouping: &Regrouping,
        moved: &[Links],
        arrivals: &BTreeMap<u64, Vec<Pick>>,
    ) -> Result<Changes> {
        let (files, batch_id) = (&self.segments[number], self.staging.batch_id() as i64);
        for id in regrouping.created.clone().filter(|id| self.segment_number(*id) == number) {
            segment.ids.push(id);
            segment.live.push(true);
            segment.batch_ids.push(batch_id);
        }
        let before = segment.golden(self.plan)?;
        for source in arrivals.keys().filter(|source| !files.sources.contains_key(*source)) {
            segment.sources.push(self.read_links(*source, &Default::default(), true)?);
        }
        let (mut changes, mut touched) = (Changes::default(), vec![false; segment.ids.len()]);
        for links in &mut segment.sources {
            let (leaving, staying): (Vec<_>, Vec<_>) =
                links.places().partition(|link| (regrouping.destination)(*link).is_some());
            let arriving = arrivals.get(&links.source).map_or(&[][..], Vec::as_slice);
            if leaving.is_empty() && arriving.is_empty() {
                continue;
            }
            // Only the pieces that are used, so that the new links do not hold on to the text of all.
            let (mut pieces, mut picks) = (vec![&*links], Vec::from_iter(staying.iter().map(|link| (0, link.row))));
            for of_piece in arriving.chunk_by(|a, b| a.0 == b.0) {
                picks.extend(of_piece.iter().map(|(_, row)| (pieces.len(), *row)));
                pieces.push(&moved[of_piece[0].0]);
            }
            let golden_ids: Vec<_> = pieces.iter().map(|piece| integers(&piece.golden_ids)).collect();
            let golden_id = |(piece, row): &Pick| golden_ids[*piece][*row];
            let ids = leaving.iter().map(|link| link.golden_id).chain(picks[staying.len()..].iter().map(golden_id));
            ids.for_each(|id| touched[(id - files.first_id as i64) as usize] = true);
            picks.sort_by_key(golden_id);
            *links = Links::gather(&pieces, &picks)?;
            changes.extend(self.write_links(files, links)?);
        }
        for (position, id) in segment.ids.iter().enumerate() {
            if let Some(live) = regrouping.states.get(id) {
                (segment.live[position], segment.batch_ids[position]) = (*live, batch_id);
            }
        }
        segment.check_linked(&touched)?;
        changes.extend(self.settle(files, segment, &before, &touched)?.0);
        Ok(changes)
    }

    /// Stages the records of a segment whose links have changed, and returns their golden values. Of the `touched`
    /// records, those whose values are no longer what they were `before` get the batch's id.
    pub(super) fn settle(
        &self,
        files: &SegmentFiles,
        mut segment: Segment,
        before: &[ArrayRef],
        touched: &[bool],
    ) -> Result<(Changes, Vec<ArrayRef>)> {
        let golden = segment.golden(self.plan)?;
        let touched: Vec<usize> = (0..touched.len()).filter(|position| touched[*position]).collect();
        for (now, before) in golden.iter().zip(before) {
            let (now, before) = (Column::from(now.clone()), Column::from(before.clone()));
            for position in touched.iter().filter(|position| now.bytes(**position) != before.bytes(**position)) {
                segment.batch_ids[*position] = self.staging.batch_id() as i64;
            }
        }
        Ok((self.write_records(files, segment, golden.clone())?, golden))
    }
}

impl Segment {
    /// Fails if one of the `touched` records is live, and has no link of any source left.
    fn check_linked(&self, touched: &[bool]) -> Result<()> {
        let mut is_bare: Vec<bool> = touched.iter().zip(&self.live).map(|(touched, live)| *touched && *live).collect();
        for links in self.sources.iter().filter(|links| links.source != steward_key()) {
            self.positions(links)?.into_iter().for_each(|position| is_bare[position] = false);
        }
        let Some(position) = is_bare.iter().position(|bare| *bare) else { return Ok(()) };
        let problem = Problem::new(format!("golden record {} would be left with no link", self.ids[position]));
        Err(problem.hint("leave it one: unlinking all the others separates them just as well").refused())
    }
}
