//! Clustering the records that edges or earlier clusters connect.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use hashbrown::{HashMap, HashSet};
use petgraph::unionfind::UnionFind;

use super::blocking::pair;
use super::cluster::{Clustering, Context, Scored};

/// Two records, and their places among the members.
#[derive(Clone, Copy)]
struct Edge {
    scored: Scored,
    ends: [usize; 2],
}

/// Adds to `found` the joins and doubts among `members`, which are in order.
pub(super) fn solve(context: &Context, members: &[u32], edges: &[Scored], found: &mut Clustering) {
    let edge = |scored: &Scored| Edge { scored: *scored, ends: scored.records.map(|record| place(members, record)) };
    let mut edges: Vec<Edge> = edges.iter().map(edge).collect();
    edges.sort_by(|a, b| b.scored.odds.total_cmp(&a.scored.odds));
    for tied in edges.chunk_by_mut(|a, b| a.scored.odds == b.scored.odds) {
        tied.sort_by_cached_key(|edge| (-1e6 * context.matcher.closeness(context.records, edge.scored.records)) as i32);
    }
    let mut component = Component::joined(context, members, edges.clone());
    let torn = component.torn(&edges);
    let is_torn = |edge: &Edge| edge.scored.records.iter().any(|record| torn.contains(record));
    if !torn.is_empty() {
        component = Component::joined(context, members, edges.iter().copied().filter(|edge| !is_torn(edge)).collect());
    }
    let mut seen = HashSet::new();
    for edge in &edges {
        let Some([a, b]) = component.roots(edge).filter(|[a, b]| seen.insert(pair(*a as u32, *b as u32))) else {
            continue;
        };
        // Of two that fit as well, neither is likelier than not.
        let odds = component.odds(edge, [a, b]).min(if is_torn(edge) { 0.0 } else { f32::MAX });
        let obstacle = context.obstacle(&component.clusters[a], &component.clusters[b]);
        found.doubts.extend(context.doubt(Scored { odds, ..edge.scored }, obstacle));
    }
    found.joins.append(&mut component.joins);
}

fn place(members: &[u32], record: u32) -> usize {
    members.partition_point(|member| *member < record)
}

struct Component<'a> {
    context: &'a Context<'a>,
    /// Of the members' places.
    sets: UnionFind<usize>,
    /// The records of each root.
    clusters: Vec<Vec<u32>>,
    /// The odds between two roots, and the sum of their sizes at the time.
    weighed: HashMap<u64, (usize, f32)>,
    joins: Vec<Scored>,
}

impl<'a> Component<'a> {
    /// The members, once all is joined that `edges` can join.
    fn joined(context: &'a Context, members: &[u32], mut edges: Vec<Edge>) -> Self {
        let (mut sets, mut clusters) = (UnionFind::new(members.len()), vec![Vec::new(); members.len()]);
        for (own, record) in members.iter().enumerate() {
            sets.union(place(members, context.known.clusters[*record as usize]), own);
        }
        members.iter().enumerate().for_each(|(own, record)| clusters[sets.find_mut(own)].push(*record));
        let mut component = Self { context, sets, clusters, weighed: HashMap::new(), joins: Vec::new() };
        // A cluster that has grown may accept what it refused.
        loop {
            let joins = component.joins.len();
            component.join_strongest_first(&edges);
            edges.retain(|edge| component.roots(edge).is_some());
            if component.joins.len() == joins {
                return component;
            }
        }
    }

    /// The roots of an edge's ends, that of the smaller cluster first, unless they are one.
    fn roots(&mut self, edge: &Edge) -> Option<[usize; 2]> {
        let [a, b] = edge.ends.map(|end| self.sets.find_mut(end));
        (a != b).then(|| if self.clusters[a].len() <= self.clusters[b].len() { [a, b] } else { [b, a] })
    }

    fn odds(&mut self, edge: &Edge, [a, b]: [usize; 2]) -> f32 {
        let (ours, theirs) = (&self.clusters[a], &self.clusters[b]);
        let size = ours.len() + theirs.len();
        if size == 2 {
            return edge.scored.odds;
        }
        let known = self.weighed.entry(pair(a as u32, b as u32)).or_insert((0, 0.0));
        if known.0 != size {
            *known = (size, self.context.odds_between(ours, theirs));
        }
        known.1
    }

    fn join_strongest_first(&mut self, edges: &[Edge]) {
        // Of equal odds, the earlier edge comes first.
        let rank = |odds: f32, edge: usize| ((odds * 1024.0) as i32, Reverse(edge));
        let mut queue: BinaryHeap<_> =
            edges.iter().enumerate().map(|(number, edge)| rank(edge.scored.odds, number)).collect();
        while let Some(top @ (_, Reverse(number))) = queue.pop() {
            let edge = &edges[number];
            let Some([a, b]) = self.roots(edge) else { continue };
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
            self.joins.push(Scored { odds, ..edge.scored });
            self.sets.union(a, b);
            let [moved, mut kept] = [a, b].map(|root| std::mem::take(&mut self.clusters[root]));
            kept.extend(moved);
            self.clusters[self.sets.find_mut(a)] = kept;
        }
    }

    /// The records that have joined one thing, and fit another about as well: a name and an address, say, where a
    /// father and a son have both.
    fn torn(&mut self, edges: &[Edge]) -> HashSet<u32> {
        let (context, mut torn, mut seen) = (self.context, HashSet::new(), HashSet::new());
        for edge in edges.iter().take_while(|edge| edge.scored.odds >= 0.0) {
            let Some(roots) = self.roots(edge) else { continue };
            if self.odds(edge, roots) >= context.bars.review {
                continue;
            }
            for side in [0, 1] {
                let (record, [own, other]) =
                    (edge.scored.records[side], [side, 1 - side].map(|side| self.sets.find(edge.ends[side])));
                let (ours, theirs) = (&self.clusters[own], &self.clusters[other]);
                if ours.len() == 1 || !seen.insert((record, other)) || context.obstacle(&[record], theirs).is_some() {
                    continue;
                }
                let rest: Vec<u32> = ours.iter().copied().filter(|member| *member != record).collect();
                let rival = context.odds_between(&[record], theirs);
                if rival >= 0.0 && context.odds_between(&[record], &rest) - rival < context.bars.merge {
                    torn.insert(record);
                }
            }
        }
        torn
    }
}
