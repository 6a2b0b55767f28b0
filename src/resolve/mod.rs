//! The `resolve` step: learned matching of a hub's golden records.
//!
//! The hub's links are the records ([`linked`]), and [`crate::linkage`] decides which are one thing. This module keeps
//! what it [`learned`], merges what it joined, and leaves what it doubted in the [`review`] queue.

mod allowance;
mod explain;
mod learned;
mod linked;
mod review;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::hub::Desk;
use crate::interrupt;
use crate::lake::{Area, Changes, Snapshot};
use crate::linkage::{Clustering, Constraints, Doubt, Key, Matcher, Part, Records, joined, probability};
use crate::model::{Attribute, Hub, Model, Resolve};
use allowance::Allowance;
pub(crate) use explain::LearnedOdds;
pub(crate) use explain::{Party, explain};
use learned::Learned;
pub(crate) use linked::Linked;
pub(crate) use review::{Queue, REVIEW_ID};
pub(crate) use review::{ReviewPair, ReviewReason};

/// The `_rule` of a link that a resolve moved.
const RULE: &str = "resolve";
/// Among a batch's details, its [`ResolveReport`].
pub(crate) const REPORT: &str = "resolve";

/// What a `resolve` step did.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct ResolveReport {
    /// The sources' records in the hub.
    pub records: u64,
    /// Those that it scored against the rest: all of them if it learned, and otherwise the new and changed.
    pub scored: u64,
    /// The pairs of records that it compared.
    pub pairs: u64,
    /// The blocks that were too large to compare in full.
    pub capped_blocks: u64,
    /// The golden records that were merged into others.
    pub merged: u64,
    /// The pairs that now wait for review.
    pub review: u64,
    /// By source, the pairs that it found and that only the source's lack of `multiple_links` kept apart.
    pub multiple_links: BTreeMap<String, u64>,
    /// The batch that learned the weights.
    pub learned_by: u64,
    /// What each attribute was compared as. One that is empty or constant is not here.
    pub attributes: BTreeMap<String, String>,
    /// What records had to share to be compared.
    pub blocking: Vec<String>,
}

/// A model's `resolve` section, with its defaults filled in.
struct Settings<'a> {
    hub: &'a Hub,
    /// Those that are compared, and then any that are only blocked on.
    attributes: Vec<&'a Attribute>,
    compared: usize,
    keys: Option<Vec<Key>>,
    thresholds: [f64; 2],
}

impl<'a> Settings<'a> {
    fn of(model: &'a Model, hub: &'a Hub) -> Self {
        let resolve: Resolve = hub.resolve.clone().unwrap_or_default();
        let is_compared = |attribute: &&Attribute| match resolve.attributes.is_empty() {
            true => attribute.name != hub.id && !attribute.is_collection(),
            false => resolve.attributes.contains(&attribute.name),
        };
        let mut attributes: Vec<_> = model.attributes_in_use().filter(is_compared).collect();
        let compared = attributes.len();
        let is_blocked_on = |attribute: &&Attribute| resolve.blocking.iter().any(|key| key.contains(&attribute.name));
        attributes.extend(model.attributes_in_use().filter(|attribute| !is_compared(attribute)).filter(is_blocked_on));
        let part = |name: &String| attributes.iter().position(|attribute| attribute.name == *name).map(Part::Whole);
        let keys: Vec<Key> = resolve.blocking.iter().map(|key| key.iter().filter_map(part).collect()).collect();
        Self { hub, compared, keys: (!keys.is_empty()).then_some(keys), thresholds: resolve.thresholds(), attributes }
    }

    fn names(&self) -> Vec<String> {
        self.attributes.iter().map(|attribute| attribute.name.clone()).collect()
    }

    /// Changes with anything in the model that could change a result.
    fn fingerprint(&self) -> Result<String> {
        let exclusive: Vec<_> =
            self.hub.sources.iter().filter(|(_, own)| !own.multiple_links).map(|(name, _)| name).collect();
        let settings = (self.names(), self.compared, &self.keys, self.thresholds, &self.hub.ignore, exclusive);
        let json = serde_json::to_vec(&settings).map_err(|error| Error::io("describe the model", error))?;
        Ok(format!("{:032x}", twox_hash::XxHash3_128::oneshot(&json)))
    }
}

/// Stands for everything that a resolve reads. `None` if there is nothing to resolve.
pub(crate) fn fingerprint(model: &Model, snapshot: &Snapshot) -> Result<Option<String>> {
    let [links, golden] = [Area::Links, Area::Golden].map(|area| snapshot.files(&area.table(&model.entity)));
    let Some(hub) = model.hub.as_ref().filter(|_| !golden.is_empty()) else { return Ok(None) };
    let files = links.iter().chain(golden).fold(0u64, |sum, file| sum.wrapping_add(file.checksum));
    Ok(Some(format!("{}{files:016x}", Settings::of(model, hub).fingerprint()?)))
}

/// Stages a resolve, and commits nothing. If `anew`, it learns and scores as if it were the first.
pub(crate) fn resolve(desk: Desk<'_>, anew: bool) -> Result<(Changes, ResolveReport)> {
    let Desk { model, snapshot, staging, .. } = desk;
    let (entity, store) = (&model.entity, staging.store());
    let Some((hub, linked)) = model.hub.as_ref().zip(Linked::read(store, snapshot, entity)?) else {
        return Ok(Default::default());
    };
    let settings = Settings::of(model, hub);
    let allowance = Allowance::new(entity, linked.len(), settings.attributes.len(), desk.memory)?;
    let columns = linked.columns(hub, &settings.attributes, |bytes| allowance.take(bytes))?;
    let records = Records::new(columns, linked.sources.clone());
    interrupt::check()?;
    let earlier = Learned::read(store, snapshot, entity)?.filter(|_| !anew);
    let (learned, is_changed) = learn(earlier, &settings, &linked, &records, staging.batch_id())?;
    interrupt::check()?;

    let (clusters, separated) = (linked.clusters(), desk.read(|store| store.separated_pairs())?);
    let is_exclusive = |name: &String| hub.sources.get(name).is_none_or(|source| !source.multiple_links);
    let known = Constraints {
        clusters: &clusters,
        is_exclusive: &Vec::from_iter(linked.source_names.iter().map(is_exclusive)),
        apart: &linked.records_of(&separated),
    };
    let (Clustering { joins, doubts }, effort) =
        learned.matcher.link(&records, &known, &is_changed, settings.thresholds);
    let census = records.census(&learned.matcher);
    drop(records);
    interrupt::check()?;

    let survivors = oldest(&linked.golden_ids, &joined(&clusters, joins.iter().map(|join| join.records)));
    let is_moved =
        |record: &usize| clusters[*record] as usize == *record && linked.golden_ids[*record] != survivors[*record];
    let merges: Vec<_> =
        (0..linked.len()).filter(is_moved).map(|record| (linked.golden_ids[record], survivors[record])).collect();
    let reason = |doubt| match doubt {
        Doubt::Uncertain => ReviewReason::Uncertain,
        Doubt::SameSource(_) => ReviewReason::MultipleLinks,
    };
    let found = doubts.iter().map(|(pair, doubt)| (pair.records, probability(pair.odds), reason(*doubt)));
    let mut queue = Queue::read(store, snapshot, entity)?;
    queue.update(&linked, &hub.id, (&survivors, &is_changed), found.collect(), staging.batch_id())?;

    let (mut changes, separated) =
        desk.change(|store| store.merge(&merges, RULE).and_then(|()| store.separated_pairs()))?;
    queue.drop_settled(&separated);
    changes.extend(queue.write(staging)?);
    changes.extend(learned.write(&census, staging, snapshot, entity)?);

    let mut multiple_links = BTreeMap::new();
    for (_, doubt) in &doubts {
        if let Doubt::SameSource(source) = doubt {
            *multiple_links.entry(linked.source_names[usize::from(*source)].clone()).or_default() += 1;
        }
    }
    let report = ResolveReport {
        records: linked.len() as u64,
        scored: is_changed.iter().filter(|is_changed| **is_changed).count() as u64,
        pairs: effort.pairs as u64,
        capped_blocks: effort.capped_blocks as u64,
        merged: merges.len() as u64,
        review: queue.pairs.len() as u64,
        multiple_links,
        ..describe(&learned)
    };
    Ok((changes, report))
}

/// The weights to use, and the records to score with them.
fn learn(
    earlier: Option<Learned>,
    settings: &Settings,
    linked: &Linked,
    records: &Records,
    batch: u64,
) -> Result<(Learned, Vec<bool>)> {
    let fingerprint = settings.fingerprint()?;
    if let Some(earlier) = earlier.filter(|own| own.settings == fingerprint && own.sources == linked.source_names) {
        let is_changed = linked.changed_after(earlier.used_by)?;
        let changed = is_changed.iter().filter(|is_changed| **is_changed).count();
        if earlier.outlasts(changed) {
            return Ok((Learned { changed: earlier.changed + changed, used_by: batch, ..earlier }, is_changed));
        }
    }
    let learned = Learned {
        matcher: Matcher::learn(records, settings.compared, settings.keys.clone()),
        attributes: settings.names(),
        sources: linked.source_names.clone(),
        settings: fingerprint,
        batch,
        records: linked.len(),
        changed: 0,
        used_by: batch,
    };
    Ok((learned, vec![true; linked.len()]))
}

fn describe(Learned { matcher, attributes, batch, .. }: &Learned) -> ResolveReport {
    let key = |key: &Key| match &key[..] {
        [] => "a place in the order of their values".into(),
        parts => parts.iter().map(|part| part.describe(attributes)).collect::<Vec<_>>().join(" + "),
    };
    let shape = |(column, shape): (usize, _)| (attributes[column].clone(), format!("{shape:?}").to_lowercase());
    ResolveReport {
        learned_by: *batch,
        attributes: matcher.shapes().map(shape).collect(),
        blocking: matcher.keys.iter().map(key).collect(),
        ..ResolveReport::default()
    }
}

/// For each record, the least golden id in its cluster. `clusters` has the first record of each.
fn oldest(golden_ids: &[i64], clusters: &[u32]) -> Vec<i64> {
    let mut least = golden_ids.to_vec();
    clusters.iter().zip(golden_ids).for_each(|(first, id)| least[*first as usize] = least[*first as usize].min(*id));
    clusters.iter().map(|first| least[*first as usize]).collect()
}

/// Each golden record that joining some pairs would merge away, with the oldest that it is joined to.
pub(crate) fn merges_of(pairs: &[(i64, i64)]) -> Vec<(i64, i64)> {
    let mut ids: Vec<i64> = pairs.iter().flat_map(|(a, b)| [*a, *b]).collect();
    ids.sort_unstable();
    ids.dedup();
    let places = pairs.iter().map(|(a, b)| [a, b].map(|id| ids.partition_point(|other| other < id) as u32));
    let firsts = joined(&Vec::from_iter(0..ids.len() as u32), places);
    let merges = ids.iter().zip(firsts).map(|(id, first)| (*id, ids[first as usize]));
    merges.filter(|(id, survivor)| id != survivor).collect()
}
