//! A sample that stands for every pair of records, though nearly all of those have nothing in common.
//!
//! Pairs are drawn from the blocks of many keys, mostly from small blocks, and a few are drawn at random. Each stands
//! for the inverse of its chance of being drawn at all. So sums over the sample estimate sums over all pairs, with
//! no bias towards any key, and rare agreements are measured as well as common ones.

use hashbrown::HashMap;
use rayon::prelude::*;

use super::column::Profile;
use super::compare::Field;
use super::keys::{self, Blocks, Hashes, Part, key_hashes, mix, split};
use super::level::Level;
use super::placeholder::row_hash;
use super::{Records, crowd};

/// Pairs are drawn among this many records, or one in [`LEAST_SHARE`] if that is more.
const RECORDS: usize = 100_000;
const LEAST_SHARE: usize = 16;
const DRAWS_AT_RANDOM: f64 = 20_000.0;
const DRAWS_FROM_BLOCKS: f64 = 120_000.0;
/// The fields that say most are also sampled two at a time.
const PAIRED_FIELDS: usize = 8;
/// The most parts that blocking chooses from.
const MOST_PARTS: usize = 64;

pub(super) struct Sample {
    pub pairs: Vec<Pair>,
    /// For each pair, the level of each field.
    levels: Vec<Level>,
    fields: usize,
    pub parts: Vec<Part>,
    /// For each part, over the records among which pairs were drawn.
    pub hashes: Vec<Hashes>,
    pub records: Vec<u32>,
    /// The chance that each record had of being one of those.
    pub share: f64,
}

pub(super) struct Pair {
    /// How many pairs it stands for.
    pub weight: f64,
    /// Which of the parts its records share, as bits.
    pub shared: u64,
    pub group: usize,
}

/// The pairs that were drawn by one key.
struct Draw<'a> {
    parts: Vec<&'a Hashes>,
    /// The parts, as bits.
    mask: u64,
    /// By the hash of a block, the chance that any one of its pairs had.
    chances: HashMap<u32, f64>,
    pairs: Vec<(u32, u32)>,
}

impl Sample {
    pub(super) fn draw(records: &Records, fields: &[Field], profiles: &[Profile]) -> Self {
        let share = (RECORDS as f64 / records.len() as f64).clamp(1.0 / LEAST_SHARE as f64, 1.0);
        let mut copies = HashMap::<u64, usize>::new();
        // Exact copies would drown the other pairs even where they say too little to be a crowd.
        let is_among_first = |record: &u32| {
            let copies = copies.entry(row_hash(&records.columns, *record as usize)).or_default();
            *copies += 1;
            *copies <= crowd::COUNTED
        };
        let chosen = (0..records.len() as u32).filter(|record| uniform(u64::from(*record), 0) < share);
        let chosen: Vec<u32> =
            chosen.filter(|record| !records.is_spare[*record as usize]).filter(is_among_first).collect();
        let (parts, keys) = keys_to_draw_by(fields, profiles);
        let hashes: Vec<Hashes> = parts.par_iter().map(|part| Hashes::new(*part, &records.columns, &chosen)).collect();

        let draw = |mask: &u64| {
            let wanted = if *mask == 0 { DRAWS_AT_RANDOM } else { DRAWS_FROM_BLOCKS / keys.len().max(20) as f64 };
            Draw::new(&hashes, *mask, chosen.len(), wanted)
        };
        let draws: Vec<Draw> = keys.par_iter().map(draw).collect();
        let mut places: Vec<(u32, u32)> = draws.iter().flat_map(|draw| &draw.pairs).copied().collect();
        places.par_sort_unstable();
        places.dedup();

        let pair = |&(a, b): &(u32, u32)| {
            let (a, b) = (a as usize, b as usize);
            let shared = hashes.iter().rev().fold(0, |shared, part| shared << 1 | u64::from(part.are_shared(a, b)));
            let missed: f64 =
                draws.iter().filter(|draw| draw.mask & !shared == 0).map(|draw| draw.misses(a, b)).product();
            Pair { weight: 1.0 / ((1.0 - missed) * share * share), shared, group: records.group(chosen[a], chosen[b]) }
        };
        let compare = |&(a, b): &(u32, u32)| {
            let (a, b) = (chosen[a as usize], chosen[b as usize]);
            fields.iter().map(move |field| field.compare(&records.columns, a, b))
        };
        let (pairs, levels) =
            (places.par_iter().map(pair).collect(), places.par_iter().flat_map_iter(compare).collect());
        drop(draws);
        Self { pairs, levels, fields: fields.len(), parts, hashes, records: chosen, share }
    }

    pub(super) fn levels(&self, pair: usize) -> &[Level] {
        &self.levels[pair * self.fields..][..self.fields]
    }
}

/// A number from 0 to 1 that depends only on the arguments.
pub(super) fn uniform(a: u64, b: u64) -> f64 {
    (mix(mix(a, b), 1) >> 11) as f64 / (1u64 << 53) as f64
}

/// The parts, and keys as sets of them. The key with no parts draws at random.
fn keys_to_draw_by(fields: &[Field], profiles: &[Profile]) -> (Vec<Part>, Vec<u64>) {
    let mut order: Vec<usize> = (0..fields.len()).collect();
    let worth = |field: &usize| profiles[*field].bits * profiles[*field].filled.sqrt();
    order.sort_by(|a, b| worth(b).total_cmp(&worth(a)));
    // Each field's whole value comes before any field's lesser parts.
    let mut parts: Vec<Part> = order.iter().flat_map(|field| keys::parts(&fields[*field], &profiles[*field])).collect();
    parts.sort_by_key(|part| !matches!(part, Part::Whole(_)));
    parts.truncate(MOST_PARTS);

    let wholes = fields.len().min(MOST_PARTS);
    let singles = (0..parts.len()).filter(|part| !matches!(parts[*part], Part::Word(_))).map(|part| 1 << part);
    let twos = (0..wholes.min(PAIRED_FIELDS)).flat_map(|a| (0..a).map(move |b| 1 << a | 1 << b));
    // Fields that each say little identify a record only all together.
    let is_filled = |part: &usize| profiles[order[*part]].filled > 0.5;
    let all = (0..wholes).filter(is_filled).fold(0, |mask, part| mask | 1 << part);
    let mut keys: Vec<u64> = singles.chain(twos).chain([0, all]).collect();
    keys.sort_unstable();
    keys.dedup();
    (parts, keys)
}

impl<'a> Draw<'a> {
    /// Gives every record that is in a block the same number of partners, whatever the block's size.
    fn new(hashes: &'a [Hashes], mask: u64, records: usize, wanted: f64) -> Self {
        let parts: Vec<_> = (0..hashes.len()).filter(|part| mask >> part & 1 == 1).map(|part| &hashes[part]).collect();
        let blocks = Blocks::new(Blocks::members(&parts, records, 0));
        let per_member = wanted / blocks.iter().map(<[u64]>::len).sum::<usize>() as f64;
        let mut draw = Self { parts, mask, chances: HashMap::new(), pairs: Vec::new() };
        for block in blocks.iter() {
            let (hash, size) = (split(block[0]).0, block.len());
            let (seed, all) = (mix(mask, u64::from(hash)), (size * (size - 1) / 2) as f64);
            let chance = (per_member * size as f64 / all).min(1.0);
            draw.chances.insert(hash, chance);
            // Skips from one drawn pair to the next, through the pairs in the order (1, 0), (2, 0), (2, 1)...
            let (mut row, mut column) = (1, 0usize);
            for step in 0.. {
                let skipped = if chance < 1.0 { (1.0 - uniform(seed, step)).ln() / (-chance).ln_1p() } else { 0.0 };
                column = column.saturating_add(skipped as usize);
                while row < size && column >= row {
                    (row, column) = (row + 1, column - row);
                }
                if row == size {
                    break;
                }
                draw.pairs.push((split(block[column]).1, split(block[row]).1));
                column += 1;
            }
        }
        draw
    }

    /// The chance that this key did not draw a pair.
    fn misses(&self, a: usize, b: usize) -> f64 {
        let mut missed = 1.0;
        key_hashes(&self.parts, a, 0, &mut |ours| {
            let mut is_shared = false;
            key_hashes(&self.parts, b, 0, &mut |theirs| is_shared |= ours == theirs);
            missed *= if is_shared { 1.0 - self.chances.get(&ours).unwrap_or(&0.0) } else { 1.0 };
        });
        missed
    }
}
