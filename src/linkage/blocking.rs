//! Choosing the keys that reach nearly all duplicates with few comparisons, and listing the pairs that share one.

use rayon::prelude::*;

use super::Records;
use super::keys::{Blocks, Hashes, Key, Part, SMALL_BLOCK, split};
use super::sample::{Sample, uniform};

const MOST_KEYS: usize = 24;
/// Keys are made from this many parts at most.
const LONGEST_KEY: usize = 4;
/// How many of the best keys of one length are tried with a further part.
const EXTENDED: usize = 60;
/// Sorting a record into its block costs about this many comparisons.
const SORTING: f64 = 0.15;
/// A key is not worth more comparisons than this for each duplicate that it adds, nor worth adding less than this share.
const DEAREST: f64 = 20_000.0;
const LEAST_GAIN: f64 = 0.00005;
/// Imagined duplicates stand in for those that the sample is too small to show. They count for this many draws.
const IMAGINED: usize = 2000;
const IMAGINED_DRAWS: f64 = 10.0;
/// In a block over the cap, each record is compared with this many that follow it in order of their values.
const WINDOW: usize = 6;
/// The least that the large blocks of a key from the model may cost.
const GIVEN_BUDGET: f64 = 2e7;
const CHUNK: usize = 1 << 16;

/// How many comparisons all the keys together may cost.
fn budget(records: usize) -> f64 {
    (100 * records).clamp(200_000, 1_500_000).max(3 * records) as f64
}

/// Pairs by the parts that they share, as bits, with how many pairs each entry stands for.
type Patterns = Vec<(u64, f64)>;

fn patterns(mut pairs: Patterns) -> Patterns {
    pairs.sort_by_key(|(shared, _)| *shared);
    pairs.chunk_by(|a, b| a.0 == b.0).map(|same| (same[0].0, same.iter().map(|(_, weight)| weight).sum())).collect()
}

fn sharing(patterns: &[(u64, f64)], key: u64) -> f64 {
    patterns.iter().map(|(shared, weight)| if key & !shared == 0 { *weight } else { 0.0 }).sum()
}

/// Covers the sample's `matches` greedily, by duplicates gained for each comparison.
pub(super) fn choose(sample: &Sample, matches: &[(usize, f64)], records: usize) -> Vec<Key> {
    let all = patterns(sample.pairs.iter().map(|pair| (pair.shared, pair.weight)).collect());
    let believed = |(pair, belief): &(usize, f64)| (sample.pairs[*pair].shared, sample.pairs[*pair].weight * belief);
    let mut missed: Patterns = matches.iter().map(believed).collect();
    let (draws, pairs) = (matches.iter().map(|(_, belief)| belief).sum::<f64>(), sharing(&missed, 0));
    // Later batches may bring duplicates even if there are none now.
    let imagined = (IMAGINED_DRAWS * pairs / draws.max(1.0))
        .max(0.001 * records as f64 * IMAGINED_DRAWS / (IMAGINED_DRAWS + draws));
    missed.extend(imagine(sample).map(|shared| (shared, imagined.max(IMAGINED_DRAWS) / IMAGINED as f64)));
    let mut missed = patterns(missed);

    let overhead = SORTING * records as f64;
    let mut candidates = candidates(&sample.parts, &all, &missed, overhead);
    let (least, mut left, mut keys) = (LEAST_GAIN * sharing(&missed, 0), budget(records), Vec::new());
    // What a key costs beyond the duplicates that it finds. Cheap keys are alike, so the one that finds most wins.
    let waste = |cost: f64, reach: f64| (cost - reach).max(0.0) + overhead;
    while keys.len() < MOST_KEYS {
        candidates.retain(|key| key.cost - key.reach <= left);
        let gains: Vec<f64> = candidates.par_iter().map(|key| sharing(&missed, key.parts)).collect();
        let yields = candidates.iter().zip(gains).filter(|(_, gain)| *gain > least);
        let yields = yields.map(|(key, gain)| (gain / waste(key.cost, key.reach), key));
        let Some((_, best)) = yields.filter(|(rate, _)| rate * DEAREST > 1.0).max_by(|a, b| a.0.total_cmp(&b.0)) else {
            break;
        };
        left -= (best.cost - best.reach).max(0.0);
        missed.retain(|(shared, _)| best.parts & !shared != 0);
        keys.push(members(best.parts).map(|part| sample.parts[part]).collect());
    }
    if keys.is_empty() {
        // Every key makes large blocks. Within the largest, the window still finds equal records.
        keys.push(Key::new());
    }
    keys
}

fn members(mask: u64) -> impl Iterator<Item = usize> {
    (0..64).filter(move |part| mask >> part & 1 == 1)
}

/// The parts that random records would share with copies of themselves that have a few slips and gaps.
fn imagine(sample: &Sample) -> impl Iterator<Item = u64> {
    (0..IMAGINED as u64).filter(|_| !sample.records.is_empty()).map(|copy| {
        let record = (uniform(copy, u64::MAX) * sample.records.len() as f64) as usize;
        let fate = |column: usize| uniform(copy, column as u64);
        let survives = |place: &usize| {
            let part = sample.parts[*place];
            let fate = fate(part.column());
            let slip_spares_it = match part {
                Part::Whole(_) | Part::Rare(_) | Part::Either(..) => false,
                Part::Start(..) => fate < 0.78,
                Part::End(..) => (0.76..0.84).contains(&fate),
                Part::Word(_) | Part::RareWord(_) | Part::TwoWords(_) => fate < 0.82,
            };
            let other_survives =
                if let Part::Either(_, other) = part { uniform(copy, other as u64) < 0.7 } else { true };
            (fate < 0.7 || slip_spares_it) && other_survives && !sample.hashes[*place].of(record).is_empty()
        };
        (0..sample.parts.len()).filter(survives).fold(0, |shared, part| shared | 1 << part)
    })
}

struct Candidate {
    /// As bits.
    parts: u64,
    /// How many pairs share it, and how many of those are duplicates.
    cost: f64,
    reach: f64,
}

/// Every single part, and longer keys wherever a shorter one makes too many pairs.
fn candidates(parts: &[Part], all: &Patterns, duplicates: &Patterns, overhead: f64) -> Vec<Candidate> {
    let (pairs, mut found) = (sharing(all, 0), Vec::<Candidate>::new());
    let rates: Vec<f64> = (0..parts.len()).map(|part| sharing(all, 1 << part) / pairs.max(1.0)).collect();
    let fits = |key: u64, part: &usize| {
        let new = parts[*part];
        let is_apart = |old: Part| old.column() != new.column() && !(old.is_plural() && new.is_plural());
        key == 0 || !matches!(new, Part::Rare(_) | Part::RareWord(_)) && members(key).all(|old| is_apart(parts[old]))
    };
    let mut stems = vec![0];
    for _ in 0..LONGEST_KEY {
        let extend = |stem: &u64| -> Vec<Candidate> {
            let [all, duplicates] = [all, duplicates].map(|patterns| -> Patterns {
                patterns.iter().filter(|(shared, _)| stem & !shared == 0).copied().collect()
            });
            let candidate = |part: usize| {
                let key = stem | 1 << part;
                // The sample is too small to measure a long key, which costs at least what independent parts would.
                let by_chance = pairs * members(key).map(|part| rates[part]).product::<f64>();
                Candidate { parts: key, cost: sharing(&all, key).max(by_chance), reach: sharing(&duplicates, key) }
            };
            (0..parts.len()).filter(|part| fits(*stem, part)).map(candidate).collect()
        };
        let mut longer: Vec<Candidate> = stems.par_iter().flat_map_iter(extend).collect();
        longer.sort_by_key(|key| key.parts);
        longer.dedup_by_key(|key| key.parts);
        longer.sort_by(|a, b| b.reach.total_cmp(&a.reach));
        stems = longer
            .iter()
            .filter(|key| key.cost - key.reach > 2.0 * overhead)
            .take(EXTENDED)
            .map(|key| key.parts)
            .collect();
        found.extend(longer);
    }
    found
}

/// Two records, the lesser in the high half.
pub(super) fn pair(a: u32, b: u32) -> u64 {
    u64::from(a.min(b)) << 32 | u64::from(a.max(b))
}

/// The size of the largest blocks that can be compared in full with at most `most_pairs`.
fn cap(blocks: &Blocks, most_pairs: f64) -> usize {
    let mut sizes: Vec<usize> = blocks.iter().map(<[u64]>::len).filter(|size| *size > SMALL_BLOCK).collect();
    sizes.sort_unstable();
    let mut pairs = 0;
    let fits = |same: &&[usize]| {
        pairs += same.len() * same[0] * (same[0] - 1) / 2;
        pairs as f64 <= most_pairs
    };
    sizes.chunk_by(|a, b| a == b).take_while(fits).last().map_or(SMALL_BLOCK, |same| same[0])
}

/// In order, the pairs that share a key and are `wanted`, and how many blocks were too large to compare in full.
/// Keys that `were_given` may cost more.
pub(super) fn pairs(
    records: &Records,
    keys: &[Key],
    were_given: bool,
    wanted: impl Fn(u32, u32) -> bool + Sync,
) -> (Vec<u64>, usize) {
    let most_pairs = if were_given { GIVEN_BUDGET.max(10.0 * budget(records.len())) } else { budget(records.len()) };
    let numbers: Vec<u32> = (0..records.len() as u32).collect();
    let of_key = |key: &Key| {
        let members = |chunk: &[u32]| {
            let hashes: Vec<_> = key.iter().map(|part| Hashes::new(*part, &records.columns, chunk)).collect();
            Blocks::members(&hashes.iter().collect::<Vec<_>>(), chunk.len(), chunk[0] as usize)
        };
        let blocks = Blocks::new(numbers.par_chunks(CHUNK).map(members).collect::<Vec<_>>().concat());
        let (cap, mut capped, mut pairs, mut block) = (cap(&blocks, most_pairs), 0, Vec::new(), Vec::new());
        for members in blocks.iter() {
            block.clear();
            block.extend(members.iter().map(|member| split(*member).1));
            let reach = if block.len() > cap { WINDOW } else { cap };
            if block.len() > cap {
                records.sort_by_values(&mut block);
                capped += 1;
            }
            for (place, a) in block.iter().enumerate() {
                pairs.extend(block[place + 1..].iter().take(reach).filter(|b| wanted(*a, **b)).map(|b| pair(*a, *b)));
            }
        }
        pairs.par_sort_unstable();
        (pairs, capped)
    };
    keys.par_iter().map(of_key).reduce(Default::default, |a, b| (union(&a.0, &b.0), a.1 + b.1))
}

/// Merges two ordered lists, without repeats.
fn union(a: &[u64], b: &[u64]) -> Vec<u64> {
    let (mut all, mut i, mut j) = (Vec::with_capacity(a.len() + b.len()), 0, 0);
    while let (Some(ours), Some(theirs)) = (a.get(i), b.get(j)) {
        all.push(*ours.min(theirs));
        i += usize::from(ours <= theirs);
        j += usize::from(ours >= theirs);
    }
    all.extend(a[i..].iter().chain(&b[j..]));
    all.dedup();
    all
}
