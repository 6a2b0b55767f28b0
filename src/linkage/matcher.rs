//! All that is learned from a set of records, and its use on pairs and clusters.

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::cluster::{self, Bars, Clustering, Constraints, Scored};
use super::column::{Column, EMPTY, Shape};
use super::compare::{Field, choose_fields};
use super::keys::{Key, split};
use super::learn::Population;
use super::level::Level;
use super::odds::{Compared, Judge, Verdict};
use super::sample::Sample;
use super::weights::{FieldWeights, Kinship, odds_of};
use super::{GROUP, Records, blocking};

/// Pairs with lower odds than this, in bits, cannot bring their clusters together.
const FAINTEST: f32 = -9.0;
/// The most values of a field that speak for a cluster.
const MOST_VALUES: usize = 6;
/// And the most records.
const SPEAKERS: usize = 24;
/// How much more a disagreement weighs for each doubling of the records that repeat it on both sides.
const REPEATED: f32 = 0.75;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Matcher {
    fields: Vec<Field>,
    judge: Judge,
    pub keys: Vec<Key>,
    pub were_keys_given: bool,
}

impl Matcher {
    /// Learns to compare the first `compared` columns. Chooses the blocking keys too, unless `keys` gives them.
    pub(crate) fn learn(records: &Records, compared: usize, keys: Option<Vec<Key>>) -> Self {
        let (fields, profiles) = choose_fields(&records.columns[..compared]);
        let sample = Sample::draw(records, &fields, &profiles);
        let population = Population {
            profiles: &profiles,
            records: records.len(),
            groups: records.group_sizes(),
            sources: records.source_sizes(),
        };
        let (judge, matches) = Judge::learn(&sample, &population);
        let were_keys_given = keys.is_some();
        let keys = keys.unwrap_or_else(|| blocking::choose(&sample, &matches, records.len()));
        Self { fields, judge, keys, were_keys_given }
    }

    /// The columns that tell records apart at all, and what each is like.
    pub(crate) fn shapes(&self) -> impl Iterator<Item = (usize, Shape)> {
        self.fields.iter().map(|field| (field.column, field.shape))
    }

    /// The columns that are compared as texts.
    pub(super) fn texts(&self) -> impl Iterator<Item = usize> {
        self.shapes().filter(|(_, shape)| *shape == Shape::Text).map(|(column, _)| column)
    }

    /// Scores the pairs that share a key and have a record that `is_changed`, and joins their clusters.
    pub(crate) fn link(
        &self,
        records: &Records,
        known: &Constraints,
        is_changed: &[bool],
        [review_above, merge_above]: [f64; 2],
    ) -> (Clustering, Effort) {
        let bars = Bars { merge: odds_of(merge_above), review: odds_of(review_above) };
        let wanted = |a: u32, b: u32| {
            let (a, b) = (a as usize, b as usize);
            (is_changed[a] || is_changed[b]) && known.clusters[a] != known.clusters[b]
        };
        let (pairs, capped_blocks) = blocking::pairs(records, &self.keys, self.were_keys_given, wanted);
        let score = |pairs: &[u64]| {
            self.score(records, pairs).filter(|pair| pair.odds >= FAINTEST.min(bars.review)).collect::<Vec<_>>()
        };
        let edges: Vec<Scored> = pairs.par_chunks(GROUP).flat_map_iter(score).collect();
        (cluster::cluster(self, records, known, &edges, bars), Effort { pairs: pairs.len(), capped_blocks })
    }

    fn score(&self, records: &Records, pairs: &[u64]) -> impl Iterator<Item = Scored> {
        let pairs = pairs.iter().map(|pair| <[u32; 2]>::from(split(*pair)));
        self.fields.iter().for_each(|field| records.columns[field.column].prefetch(pairs.clone().flatten()));
        let (mut levels, mut evidence) = (Vec::new(), Vec::new());
        pairs.map(move |[a, b]| {
            levels.clear();
            levels.extend(self.fields.iter().map(|field| field.compare(&records.columns, a, b)));
            let odds = self.judge.verdict(&levels[..], records.group(a, b), FAINTEST, &mut evidence).odds;
            Scored { records: [a, b], odds }
        })
    }

    /// How alike two records' texts are, more finely than their levels say.
    pub(super) fn closeness(&self, records: &Records, [a, b]: [u32; 2]) -> f32 {
        let cosine = |column: &Column| match [a, b].map(|record| column.cells[record as usize]) {
            [EMPTY, _] | [_, EMPTY] => 0.0,
            [a, b] if a == b => 1.0,
            [a, b] => column.vocabulary().cosine(column.text(a), column.text(b)),
        };
        self.texts().map(|column| cosine(&records.columns[column])).sum()
    }

    /// The odds that two clusters are one thing.
    pub(super) fn odds_between(&self, records: &Records, a: &[u32], b: &[u32]) -> f32 {
        let between = Between::new(self, records, a, b);
        self.judge.verdict(&between, between.group, FAINTEST, &mut Vec::new()).odds
    }

    /// The same odds, and what they are made of.
    pub(crate) fn explain(&self, records: &Records, a: &[u32], b: &[u32]) -> Explanation {
        let (between, weights, mut evidence) = (Between::new(self, records, a, b), &self.judge.weights, Vec::new());
        let Verdict { against_relatives, odds } = self.judge.verdict(&between, between.group, FAINTEST, &mut evidence);
        let explanation = |kinship: &Kinship| {
            Judge::weigh(kinship, &between, &mut evidence);
            let field = |(number, weight): (usize, f32)| {
                (self.fields[number].column, between.closest(number).describe(), weight)
            };
            let fields: Vec<_> = weights.counted(kinship, &evidence).enumerate().map(field).collect();
            let prior = kinship.priors[between.group] + self.judge.pull(&between);
            let related = against_relatives - prior - fields.iter().map(|(.., weight)| weight).sum::<f32>();
            Explanation { prior, fields, related, common: odds - against_relatives, odds }
        };
        // The likeliest way of being one thing leaves least to explain.
        let same = weights.kinships.iter().filter(|kinship| kinship.is_same).map(explanation);
        same.min_by(|a, b| a.related.total_cmp(&b.related)).unwrap_or_default()
    }
}

/// What linking took.
pub(crate) struct Effort {
    pub pairs: usize,
    /// The blocks that were too large to compare in full.
    pub capped_blocks: usize,
}

/// How the odds between two clusters come about, in bits.
#[derive(Default)]
pub(crate) struct Explanation {
    /// Before anything is compared.
    pub prior: f32,
    /// Each column, how alike its closest values are, and its weight.
    pub fields: Vec<(usize, String, f32)>,
    /// The allowances for their being only related, and for sharing too little to single one thing out.
    pub related: f32,
    pub common: f32,
    /// The sum of all those.
    pub odds: f32,
}

/// How two clusters compare.
struct Between {
    fields: Vec<Across>,
    group: usize,
    size: f32,
}

impl Between {
    fn new(matcher: &Matcher, records: &Records, a: &[u32], b: &[u32]) -> Self {
        let speakers = |cluster: &[u32]| -> Vec<u32> {
            cluster.iter().step_by(cluster.len().div_ceil(SPEAKERS).max(1)).copied().collect()
        };
        let (a, b, priors) = (speakers(a), speakers(b), &matcher.judge.weights.kinships[0].priors);
        // Joining them makes duplicates of every pair, the least likely included.
        let groups = a.iter().flat_map(|a| b.iter().map(|b| records.group(*a, *b)));
        let group = groups.min_by(|a, b| priors[*a].total_cmp(&priors[*b])).unwrap_or(0);
        let fields = matcher.fields.iter().zip(&matcher.judge.weights.kinships[0].fields);
        Self {
            fields: fields.map(|(field, weights)| Across::new(field, weights, records, [&a, &b])).collect(),
            group,
            size: a.len().max(b.len()) as f32,
        }
    }
}

impl Compared for Between {
    fn closest(&self, field: usize) -> Level {
        self.fields[field].closest
    }

    /// The likelihood ratio, averaged over the pairs.
    fn weight(&self, field: usize, of_level: impl Fn(Level) -> f32) -> f32 {
        let levels = &self.fields[field].levels;
        if levels.is_empty() {
            return 0.0;
        }
        let sum: f32 = levels.iter().map(|(level, pairs)| pairs * of_level(*level).exp2()).sum();
        (sum / levels.iter().map(|(_, pairs)| pairs).sum::<f32>()).log2()
    }

    fn size(&self) -> f32 {
        self.size
    }

    /// A slip explains one record's disagreeing, and hardly that of several.
    fn repeats(&self, field: usize) -> f32 {
        1.0 + REPEATED * self.fields[field].fewer.max(1.0).log2()
    }
}

/// How one field compares across two clusters.
struct Across {
    /// For each pair of values, its level and how many pairs of records hold it.
    levels: Vec<(Level, f32)>,
    closest: Level,
    /// How many records hold a value, in the cluster where fewer do.
    fewer: f32,
}

impl Across {
    fn new(field: &Field, weights: &FieldWeights, records: &Records, clusters: [&[u32]; 2]) -> Self {
        let cells = &records.columns[field.column].cells;
        // A record for each of the commonest values, and how many hold it.
        let [ours, theirs] = clusters.map(|cluster| {
            let mut holders: Vec<u32> =
                cluster.iter().copied().filter(|record| cells[*record as usize] != EMPTY).collect();
            holders.sort_by_key(|record| cells[*record as usize]);
            let values = holders.chunk_by(|a, b| cells[*a as usize] == cells[*b as usize]);
            let mut values: Vec<(u32, f32)> = values.map(|holders| (holders[0], holders.len() as f32)).collect();
            values.sort_by(|a, b| b.1.total_cmp(&a.1));
            values.truncate(MOST_VALUES);
            values
        });
        let pairs = ours.iter().flat_map(|a| theirs.iter().map(move |b| (a, b)));
        let levels: Vec<_> =
            pairs.map(|((a, ours), (b, theirs))| (field.compare(&records.columns, *a, *b), ours * theirs)).collect();
        let [ours, theirs] = [ours, theirs].map(|values| values.iter().map(|(_, holders)| holders).sum::<f32>());
        let weight = |level: &Level| weights.evidence(*level).weight;
        let closest = levels.iter().map(|(level, _)| *level).max_by(|a, b| weight(a).total_cmp(&weight(b)));
        Self { closest: closest.unwrap_or(Level::MISSING), levels, fewer: ours.min(theirs) }
    }
}
