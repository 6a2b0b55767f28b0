//! Joining records into clusters, strongest first, on the evidence between whole clusters.
//!
//! One record that resembles two people cannot chain them together: once it has joined one of them, everything that
//! cluster holds is weighed against everything that the other does.

use std::collections::BinaryHeap;

use hashbrown::{HashMap, HashSet};
use rayon::prelude::*;

use super::blocking::pair;
use super::keys::split;
use super::{Matcher, Records};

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

fn root(parents: &mut [u32], mut record: u32) -> u32 {
    while parents[record as usize] != record {
        parents[record as usize] = parents[parents[record as usize] as usize];
        record = parents[record as usize];
    }
    record
}

/// For each record, the first of its cluster once `joins` are added to `clusters`.
pub(crate) fn joined(clusters: &[u32], joins: &[Scored]) -> Vec<u32> {
    let mut parents = clusters.to_vec();
    for join in joins {
        let [a, b] = join.records.map(|record| root(&mut parents, record));
        parents[a.max(b) as usize] = a.min(b);
    }
    // A parent comes before its child, so it is final by then.
    (0..parents.len()).for_each(|record| parents[record] = parents[parents[record] as usize]);
    parents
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
    let components = joined(known.clusters, edges);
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
            members => Component::new(&context, members).solve(edges, &mut found),
        }
        found
    };
    let parts: Vec<Clustering> = (0..records.len()).into_par_iter().fold(Clustering::default, solve).collect();
    let joins = parts.iter().flat_map(|part| &part.joins).copied().collect();
    Clustering { joins, doubts: parts.into_iter().flat_map(|part| part.doubts).collect() }
}

struct Context<'a> {
    matcher: &'a Matcher,
    records: &'a Records,
    known: &'a Constraints<'a>,
    /// For a record, those that it must stay apart from.
    apart: HashMap<u32, Vec<u32>>,
    bars: Bars,
}

#[derive(Clone, Copy)]
enum Obstacle {
    Separated,
    SameSource(u16),
}

impl Context<'_> {
    /// What forbids joining two clusters. The first should be the smaller.
    fn obstacle(&self, a: &[u32], b: &[u32]) -> Option<Obstacle> {
        if a.iter().filter_map(|record| self.apart.get(record)).flatten().any(|other| b.contains(other)) {
            return Some(Obstacle::Separated);
        }
        let source = |record: &u32| self.records.sources[*record as usize];
        let mut exclusive = a.iter().map(source).filter(|source| self.known.is_exclusive[usize::from(*source)]);
        exclusive.find(|ours| b.iter().any(|record| source(record) == *ours)).map(Obstacle::SameSource)
    }

    fn doubt(&self, scored: Scored, obstacle: Option<Obstacle>) -> Option<(Scored, Doubt)> {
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

/// Records that edges or earlier clusters connect. They are numbered by their place in `members`.
struct Component<'a> {
    context: &'a Context<'a>,
    members: &'a [u32],
    parents: Vec<u32>,
    /// The records of each root.
    clusters: Vec<Vec<u32>>,
    /// The odds between two roots, and the sum of their sizes at the time.
    weighed: HashMap<u64, (usize, f32)>,
}

impl<'a> Component<'a> {
    fn new(context: &'a Context, members: &'a [u32]) -> Self {
        let place =
            |record: &u32| members.partition_point(|member| *member < context.known.clusters[*record as usize]) as u32;
        let parents: Vec<u32> = members.iter().map(place).collect();
        let mut clusters = vec![Vec::new(); members.len()];
        parents.iter().zip(members).for_each(|(root, record)| clusters[*root as usize].push(*record));
        Self { context, members, parents, clusters, weighed: HashMap::new() }
    }

    /// The roots of an edge's ends, that of the smaller cluster first, unless they are one.
    fn roots(&mut self, ends: u64) -> Option<[usize; 2]> {
        let [a, b] = <[u32; 2]>::from(split(ends)).map(|end| root(&mut self.parents, end) as usize);
        (a != b).then(|| if self.clusters[a].len() <= self.clusters[b].len() { [a, b] } else { [b, a] })
    }

    fn odds(&mut self, edge: &Scored, [a, b]: [usize; 2]) -> f32 {
        let (ours, theirs) = (&self.clusters[a], &self.clusters[b]);
        let size = ours.len() + theirs.len();
        if size == 2 {
            return edge.odds;
        }
        let known = self.weighed.entry(pair(a as u32, b as u32)).or_insert((0, 0.0));
        if known.0 != size {
            *known = (size, self.context.matcher.odds_between(self.context.records, ours, theirs));
        }
        known.1
    }

    fn solve(mut self, edges: &[Scored], found: &mut Clustering) {
        let place = |record: u32| self.members.partition_point(|member| *member < record) as u32;
        let mut edges: Vec<(Scored, u64)> =
            edges.iter().map(|edge| (*edge, pair(place(edge.records[0]), place(edge.records[1])))).collect();
        edges.sort_by(|a, b| b.0.odds.total_cmp(&a.0.odds));
        let Context { matcher, records, .. } = self.context;
        for tied in edges.chunk_by_mut(|a, b| a.0.odds == b.0.odds) {
            tied.sort_by_cached_key(|(edge, _)| (-1e6 * matcher.closeness(records, edge.records)) as i32);
        }
        // A cluster that has grown may accept what it refused.
        loop {
            let joins = found.joins.len();
            self.join_strongest_first(&edges, &mut found.joins);
            edges.retain(|(_, ends)| self.roots(*ends).is_some());
            if found.joins.len() == joins {
                break;
            }
        }
        let mut seen = HashSet::new();
        for (edge, ends) in &edges {
            let Some([a, b]) = self.roots(*ends).filter(|[a, b]| seen.insert(pair(*a as u32, *b as u32))) else {
                continue;
            };
            let scored = Scored { odds: self.odds(edge, [a, b]), ..*edge };
            found
                .doubts
                .extend(self.context.doubt(scored, self.context.obstacle(&self.clusters[a], &self.clusters[b])));
        }
    }

    fn join_strongest_first(&mut self, edges: &[(Scored, u64)], joins: &mut Vec<Scored>) {
        // Of equal odds, the earlier edge comes first.
        let rank = |odds: f32, edge: usize| ((odds * 1024.0) as i32, std::cmp::Reverse(edge));
        let mut queue: BinaryHeap<_> =
            edges.iter().enumerate().map(|(number, (edge, _))| rank(edge.odds, number)).collect();
        while let Some(top @ (_, std::cmp::Reverse(number))) = queue.pop() {
            let (edge, ends) = &edges[number];
            let Some([a, b]) = self.roots(*ends) else { continue };
            if self.context.obstacle(&self.clusters[a], &self.clusters[b]).is_some() {
                continue;
            }
            let odds = self.odds(edge, [a, b]);
            if odds < self.context.bars.merge {
                continue;
            }
            if rank(odds, number) < top {
                queue.push(rank(odds, number));
                continue;
            }
            joins.push(Scored { odds, ..*edge });
            self.parents[a] = b as u32;
            let moved = std::mem::take(&mut self.clusters[a]);
            self.clusters[b].extend(moved);
        }
    }
}
