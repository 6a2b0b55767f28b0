//! Joining records into clusters, strongest first, on the evidence between whole clusters.
//!
//! One record that resembles two people cannot chain them together: once it has joined one of them, everything that
//! cluster holds is weighed against everything that the other does.

use hashbrown::HashMap;
use petgraph::unionfind::UnionFind;
use rayon::prelude::*;

use super::{Matcher, Records, component};

/// Two records, and the odds in bits that they, or their clusters, are one thing.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Scored {
    pub records: [u32; 2],
    pub odds: f32,
}

/// Why two clusters that may be one thing were left apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Doubt {
    Uncertain,
    /// Both have a record of this source, which has one record for each thing.
    SameSource(u16),
}

/// What is known before any score.
pub(crate) struct Constraints<'a> {
    /// For each record, the first record of the cluster that it is already in.
    pub clusters: &'a [u32],
    /// For each source, whether a cluster may hold only one of its records.
    pub is_exclusive: &'a [bool],
    /// Records whose clusters must stay apart.
    pub apart: &'a [[u32; 2]],
}

#[derive(Default)]
pub(crate) struct Clustering {
    /// Each join of two clusters, by a record of each.
    pub joins: Vec<Scored>,
    /// At most one for two clusters.
    pub doubts: Vec<(Scored, Doubt)>,
}

/// Odds in bits.
#[derive(Clone, Copy)]
pub(super) struct Bars {
    pub merge: f32,
    pub review: f32,
}

/// For each record, the first of its cluster once some pairs are added to `clusters`, which has the same of each.
pub(crate) fn joined(clusters: &[u32], pairs: impl Iterator<Item = [u32; 2]>) -> Vec<u32> {
    let mut sets = UnionFind::new(clusters.len());
    let known = clusters.iter().copied().zip(0..).filter(|(first, record)| first != record).map(Into::into);
    known.chain(pairs).for_each(|[a, b]| _ = sets.union(a, b));
    let mut firsts = vec![None; clusters.len()];
    sets.into_labeling().into_iter().zip(0..).map(|(set, record)| *firsts[set as usize].get_or_insert(record)).collect()
}

/// Items by their key, in a counting sort: where each key's items start, and the items.
fn grouped<T: Copy>(keys: usize, items: impl Iterator<Item = (u32, T)> + Clone) -> (Vec<usize>, Vec<T>) {
    let mut starts = vec![0; keys + 2];
    items.clone().for_each(|(key, _)| starts[key as usize + 2] += 1);
    (1..starts.len()).for_each(|key| starts[key] += starts[key - 1]);
    let mut sorted: Vec<T> = items.clone().map(|(_, item)| item).collect();
    for (key, item) in items {
        sorted[starts[key as usize + 1]] = item;
        starts[key as usize + 1] += 1;
    }
    (starts, sorted)
}

pub(super) fn cluster(
    matcher: &Matcher,
    records: &Records,
    known: &Constraints,
    edges: &[Scored],
    bars: Bars,
) -> Clustering {
    let components = joined(known.clusters, edges.iter().map(|edge| edge.records));
    let (member_starts, members) = grouped(records.len(), components.iter().copied().zip(0..));
    let (edge_starts, edges) =
        grouped(records.len(), edges.iter().map(|edge| (components[edge.records[0] as usize], *edge)));
    let mut apart = HashMap::<u32, Vec<u32>>::new();
    for [a, b] in known.apart.iter().flat_map(|[a, b]| [[*a, *b], [*b, *a]]) {
        apart.entry(a).or_default().push(b);
    }
    let context = Context { matcher, records, known, apart, bars };
    let solve = |mut found: Clustering, first: usize| {
        let edges = &edges[edge_starts[first]..edge_starts[first + 1]];
        match &members[member_starts[first]..member_starts[first + 1]] {
            _ if edges.is_empty() => {}
            [a, b] => match context.obstacle(&[*a], &[*b]) {
                None if edges[0].odds >= bars.merge => found.joins.push(edges[0]),
                obstacle => found.doubts.extend(context.doubt(edges[0], obstacle)),
            },
            members => component::solve(&context, members, edges, &mut found),
        }
        found
    };
    let parts: Vec<Clustering> = (0..records.len()).into_par_iter().fold(Clustering::default, solve).collect();
    let joins = parts.iter().flat_map(|part| &part.joins).copied().collect();
    Clustering { joins, doubts: parts.into_iter().flat_map(|part| part.doubts).collect() }
}

pub(super) struct Context<'a> {
    pub matcher: &'a Matcher,
    pub records: &'a Records,
    pub known: &'a Constraints<'a>,
    /// For a record, those that it must stay apart from.
    apart: HashMap<u32, Vec<u32>>,
    pub bars: Bars,
}

#[derive(Clone, Copy)]
pub(super) enum Obstacle {
    Separated,
    SameSource(u16),
}

impl Context<'_> {
    pub(super) fn odds_between(&self, a: &[u32], b: &[u32]) -> f32 {
        self.matcher.odds_between(self.records, a, b)
    }

    /// What forbids joining two clusters. The first should be the smaller.
    pub(super) fn obstacle(&self, a: &[u32], b: &[u32]) -> Option<Obstacle> {
        if a.iter().filter_map(|record| self.apart.get(record)).flatten().any(|other| b.contains(other)) {
            return Some(Obstacle::Separated);
        }
        let source = |record: &u32| self.records.sources[*record as usize];
        let mut exclusive = a.iter().map(source).filter(|source| self.known.is_exclusive[usize::from(*source)]);
        exclusive.find(|ours| b.iter().any(|record| source(record) == *ours)).map(Obstacle::SameSource)
    }

    pub(super) fn doubt(&self, scored: Scored, obstacle: Option<Obstacle>) -> Option<(Scored, Doubt)> {
        match obstacle {
            _ if scored.odds < self.bars.review => None,
            Some(Obstacle::Separated) => None,
            Some(Obstacle::SameSource(source)) if scored.odds >= self.bars.merge => {
                Some((scored, Doubt::SameSource(source)))
            }
            _ => Some((scored, Doubt::Uncertain)),
        }
    }
}
