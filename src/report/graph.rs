//! Laying a directed graph out from left to right, in layers.

use std::collections::{BTreeMap, HashSet};

use indexmap::IndexMap;
use petgraph::algo::{greedy_feedback_arc_set, toposort};
use petgraph::graph::{DiGraph, NodeIndex};
use petgraph::unionfind::UnionFind;
use petgraph::visit::EdgeRef;
use serde::Serialize;
use serde_json::{Value, json};

const WIDTH: f64 = 144.0;
const HEIGHT: f64 = 48.0;
/// From one layer to the next, and from one node of a layer to the next.
const ACROSS: f64 = 248.0;
const DOWN: f64 = 64.0;
/// The straight part of an edge, which carries its label.
const STUB: f64 = 62.0;
const SWEEPS: usize = 24;

#[derive(Clone, Debug, Default, Serialize)]
pub(super) struct Node {
    pub kind: &'static str,
    pub title: String,
    pub detail: String,
    /// The page of the console that it stands for, as the parts of a path.
    pub page: Vec<String>,
    pub has_failed: bool,
}

#[derive(Clone, Debug, Default, Serialize)]
pub(super) struct Edge {
    pub kind: &'static str,
    pub rows: Option<u64>,
    /// What is said of those rows.
    pub word: &'static str,
}

/// Nodes by their keys, and edges by the keys of their ends.
#[derive(Default)]
pub(super) struct Graph {
    pub nodes: IndexMap<String, Node>,
    pub edges: IndexMap<(String, String), Edge>,
}

/// A node, or a bend of an edge that crosses a layer.
#[derive(Clone, Default)]
struct Spot {
    layer: usize,
    row: f64,
    neighbours: Vec<usize>,
}

impl Graph {
    /// Each node with its place, and each edge with its path and the place of its label. Null if it has no edge.
    pub(super) fn laid_out(&self) -> Value {
        let ends = |(from, to): &(String, String)| Some((self.nodes.get_index_of(from)?, self.nodes.get_index_of(to)?));
        let edges: Vec<_> = self.edges.iter().filter_map(|(key, edge)| Some((ends(key)?, edge))).collect();
        if self.nodes.is_empty() {
            return Value::Null;
        }
        let layers = layers(self.nodes.len(), edges.iter().map(|(ends, _)| *ends));
        let mut spots: Vec<_> = layers.iter().map(|layer| Spot { layer: *layer, ..Spot::default() }).collect();
        let chains: Vec<_> = edges.iter().map(|(ends, _)| chain(&mut spots, *ends)).collect();
        arrange(&mut spots);

        let corner = |spot: &Spot| (spot.layer as f64 * ACROSS, (spot.row * DOWN).round());
        let node = |(node, spot): (&Node, &Spot)| json!({"x": corner(spot).0, "y": corner(spot).1, "node": node});
        let edge = |(((from, _), edge), chain): (&((usize, usize), &Edge), &Vec<usize>)| {
            let middles: Vec<_> =
                chain.iter().map(|at| corner(&spots[*at])).map(|(x, y)| (x, y + HEIGHT / 2.0)).collect();
            // A label stands at an end that no other edge shares.
            let is_alone = |at: usize, other: usize| {
                spots[at].neighbours.iter().filter(|next| spots[**next].layer == spots[other].layer).count() == 1
            };
            let stubs = match chain[..] {
                [first, second, ..] if is_alone(first, second) => (STUB, 0.0),
                [first, second, ..] if is_alone(second, first) => (0.0, STUB),
                _ => (0.0, 0.0),
            };
            let (path, (x, y)) = path(&middles, stubs);
            json!({"path": path, "x": x, "y": y, "is_backward": chain[0] != *from, "edge": edge})
        };
        let (width, height) = spots.iter().map(corner).fold((0_f64, 0_f64), |(w, h), (x, y)| (w.max(x), h.max(y)));
        json!({
            "width": width + WIDTH,
            "height": height + HEIGHT,
            "node_width": WIDTH,
            "node_height": HEIGHT,
            "nodes": Vec::from_iter(self.nodes.values().zip(&spots).map(node)),
            "edges": Vec::from_iter(edges.iter().zip(&chains).map(edge)),
        })
    }
}

/// Each node's layer. A few edges of a cycle run backwards, and a node stands as near as it can to those that it feeds.
fn layers(count: usize, edges: impl Iterator<Item = (usize, usize)>) -> Vec<usize> {
    let mut graph = DiGraph::<(), ()>::new();
    (0..count).for_each(|_| _ = graph.add_node(()));
    graph.extend_with_edges(edges.filter(|(from, to)| from != to).map(|(from, to)| (from as u32, to as u32)));
    let backward: HashSet<_> = greedy_feedback_arc_set(&graph).map(|edge| edge.id()).collect();
    let turned = graph.edge_references().map(|edge| match backward.contains(&edge.id()) {
        true => (edge.target(), edge.source()),
        false => (edge.source(), edge.target()),
    });
    let turned: Vec<(NodeIndex, NodeIndex)> = turned.collect();
    graph.clear_edges();
    graph.extend_with_edges(turned);
    let (order, mut layers) = (toposort(&graph, None).unwrap_or_default(), vec![0; count]);
    for node in &order {
        graph
            .neighbors(*node)
            .for_each(|next| layers[next.index()] = layers[next.index()].max(layers[node.index()] + 1));
    }
    for node in order.iter().rev() {
        let latest = graph.neighbors(*node).map(|next| layers[next.index()] - 1).min();
        layers[node.index()] = latest.unwrap_or(layers[node.index()]);
    }
    layers
}

/// The spots that an edge passes, from left to right. This adds its bends.
fn chain(spots: &mut Vec<Spot>, (from, to): (usize, usize)) -> Vec<usize> {
    if from == to {
        return vec![from];
    }
    let (left, right) = if spots[from].layer < spots[to].layer { (from, to) } else { (to, from) };
    let mut chain = vec![left];
    for layer in spots[left].layer + 1..spots[right].layer {
        chain.push(spots.len());
        spots.push(Spot { layer, ..Spot::default() });
    }
    chain.push(right);
    for pair in chain.windows(2) {
        spots[pair[0]].neighbours.push(pair[1]);
        spots[pair[1]].neighbours.push(pair[0]);
    }
    chain
}

/// Gives each spot a row near those of its neighbours. Parts of the graph that do not touch go one below the other.
fn arrange(spots: &mut [Spot]) {
    let mut joined = UnionFind::new(spots.len());
    for (at, spot) in spots.iter().enumerate() {
        spot.neighbours.iter().for_each(|other| _ = joined.union(at, *other));
    }
    let mut parts = IndexMap::<usize, BTreeMap<usize, Vec<usize>>>::new();
    for (at, spot) in spots.iter().enumerate() {
        parts.entry(joined.find(at)).or_default().entry(spot.layer).or_default().push(at);
    }
    let mut top = 0.0;
    for mut layers in parts.into_values() {
        for _ in 0..SWEEPS {
            layers.values_mut().for_each(|layer| settle(spots, layer));
        }
        layers.values_mut().rev().for_each(|layer| settle(spots, layer));
        let rows = || layers.values().flatten().map(|at| spots[*at].row);
        let (least, most) = (rows().fold(f64::MAX, f64::min), rows().fold(f64::MIN, f64::max));
        layers.values().flatten().for_each(|at| spots[*at].row += top - least);
        top += most - least + 1.25;
    }
}

/// Puts a layer's spots a row or more apart, and otherwise as near as can be to the middle of their neighbours.
fn settle(spots: &mut [Spot], layer: &mut [usize]) {
    let wish = |at: usize| {
        let neighbours = &spots[at].neighbours;
        neighbours.iter().map(|other| spots[*other].row).sum::<f64>() / neighbours.len().max(1) as f64
    };
    layer.sort_by(|one, other| wish(*one).total_cmp(&wish(*other)));
    // Spots that would overlap move as one block, to the mean of their wishes: an isotonic regression.
    let mut blocks = Vec::<(f64, usize)>::new();
    for (place, at) in layer.iter().enumerate() {
        let (mut sum, mut size) = (wish(*at) - place as f64, 1);
        while let Some((more, others)) = blocks.pop_if(|(more, others)| *more / *others as f64 > sum / size as f64) {
            (sum, size) = (sum + more, size + others);
        }
        blocks.push((sum, size));
    }
    let offsets = blocks.into_iter().flat_map(|(sum, size)| std::iter::repeat_n(sum / size as f64, size));
    layer.iter().zip(offsets).enumerate().for_each(|(place, (at, offset))| spots[*at].row = offset + place as f64);
}

/// An SVG path through the middles of some spots' left sides, and the place for its label. Its first curve leaves
/// room for a straight stub before or after.
fn path(middles: &[(f64, f64)], (before, after): (f64, f64)) -> (String, (f64, f64)) {
    let (x, y) = (middles[0].0 + WIDTH, middles[0].1);
    let Some((next_x, next_y)) = middles.get(1).copied() else {
        let (x, y) = (x - 44.0, y - HEIGHT / 2.0);
        return (format!("M{x} {y}c0 -18 28 -18 28 0"), (x - 24.0, y - 12.0));
    };
    let stubs = std::iter::once((before, after)).chain(std::iter::repeat((0.0, 0.0)));
    let curves = middles.windows(2).zip(stubs).map(|(pair, (before, after))| {
        let [(start, from), (end, to)] = [(pair[0].0 + WIDTH + before, pair[0].1), (pair[1].0 - after, pair[1].1)];
        format!("H{start}C{middle} {from} {middle} {to} {end} {to}H{}", pair[1].0, middle = (start + end) / 2.0)
    });
    let label = match (before > 0.0, after > 0.0) {
        (true, _) => (x + before / 2.0, y),
        (_, true) => (next_x - after / 2.0 - 3.0, next_y),
        _ => ((x + next_x) / 2.0, (y + next_y) / 2.0),
    };
    (format!("M{x} {y}{}", curves.collect::<String>()), label)
}
