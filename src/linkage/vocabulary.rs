//! How common the words of a column are, and its runs of three characters.

use super::column::Column;
use crate::similarity::hash;

/// How many records are counted for each.
const COUNTED_FOR_WORDS: usize = 200_000;
const COUNTED_FOR_RUNS: usize = 10_000;
const RUNS: usize = 1 << 15;
/// The most words of a value that [`Vocabulary::rarest_words`] gives.
const RARE_WORDS: usize = 5;
/// A run is common if it was counted this often.
const COMMON: u32 = 5;

pub(super) struct Vocabulary {
    /// By hash. Words that share a place only seem commoner than they are.
    word_counts: Vec<u16>,
    /// One record in this many was counted.
    stride: usize,
    /// How often each run was counted, and last how many texts were.
    run_counts: Vec<u32>,
    /// The square of each run's inverse document frequency.
    run_weights: Box<[f32; RUNS]>,
}

impl Vocabulary {
    pub(super) fn of(column: &Column) -> Self {
        let mut word_counts = vec![0u16; (16 * column.filled().min(COUNTED_FOR_WORDS)).clamp(1 << 18, 1 << 21)];
        for word in column.spread(COUNTED_FOR_WORDS).flat_map(|number| words(column.text(number))) {
            let place = place(word, word_counts.len());
            word_counts[place] = word_counts[place].saturating_add(1);
        }
        let mut run_counts = vec![0; RUNS + 1];
        for number in column.spread(COUNTED_FOR_RUNS) {
            runs(column.text(number)).chain([RUNS]).for_each(|run| run_counts[run] += 1);
        }
        let stride = column.filled().div_ceil(COUNTED_FOR_WORDS).max(1);
        Self { word_counts, stride, ..Self::of_runs(|run| run_counts[run]) }
    }

    /// One that knows no words, from the [`run_counts`](Self::run_counts) of another.
    pub(super) fn of_runs(count: impl Fn(usize) -> u32) -> Self {
        let run_counts: Vec<u32> = (0..=RUNS).map(count).collect();
        let weight = |run: usize| (1.0 + run_counts[RUNS] as f32 / (run_counts[run] as f32 + 2.0)).ln().powi(2);
        Self { word_counts: vec![0], stride: 1, run_weights: Box::new(std::array::from_fn(weight)), run_counts }
    }

    pub(super) fn run_counts(&self) -> impl Iterator<Item = u32> {
        self.run_counts.iter().copied()
    }

    /// The rarest words of a text that another record may have too, rarest first, with about how many records have each.
    pub(super) fn rarest_words(&self, text: &str, found: &mut Vec<(u16, u32)>) {
        found.clear();
        let counted = words(text).map(|word| (self.word_counts[place(word, self.word_counts.len())], word));
        found.extend(counted.filter(|(count, _)| *count > 1 || self.stride > 1));
        found.sort_unstable();
        found.dedup();
        found.truncate(RARE_WORDS);
    }

    /// The count that a word has if it is in so many records.
    pub(super) fn count_for(&self, records: usize) -> u16 {
        (records / self.stride) as u16
    }

    /// Whether several texts have each run of a word, which a slip seldom leaves so. A census keeps only the runs.
    pub(super) fn is_common(&self, word: &str) -> bool {
        runs(word).all(|run| self.run_counts[run] >= COMMON)
    }

    /// The cosine of two texts' sets of runs, with rare runs counting most.
    pub(super) fn cosine(&self, a: &str, b: &str) -> f32 {
        thread_local! {
            static SEEN: std::cell::RefCell<Box<[u8; RUNS]>> = std::cell::RefCell::new(Box::new([0; RUNS]));
        }
        SEEN.with_borrow_mut(|seen| {
            // By the runs that were in neither text so far, in the first, in the second, and in both.
            let (mut first, mut second) = ([0f32; 4], [0f32; 4]);
            for (text, sums, mark) in [(a, &mut first, 1), (b, &mut second, 2)] {
                for run in runs(text) {
                    sums[usize::from(seen[run] & 3)] += self.run_weights[run];
                    seen[run] |= mark;
                }
            }
            runs(a).chain(runs(b)).for_each(|run| seen[run] = 0);
            second[1] / (first[0] * (second[0] + second[1])).sqrt().max(f32::MIN_POSITIVE)
        })
    }
}

fn words(text: &str) -> impl Iterator<Item = u32> {
    text.as_bytes().split(|byte| *byte == b' ').map(|word| hash(word) as u32)
}

fn place(word: u32, places: usize) -> usize {
    ((u64::from(word) * places as u64) >> 32) as usize
}

/// The hash of each run of three bytes, with a space before and after the text.
fn runs(text: &str) -> impl Iterator<Item = usize> {
    let mut bytes = text.bytes().chain([b' ']);
    let mut run = u32::from_be_bytes([0, 0, b' ', bytes.next().unwrap_or(b' ')]);
    bytes.map(move |byte| {
        run = (run << 8 | u32::from(byte)) & 0xff_ffff;
        (run.wrapping_mul(0x9e37_79b1) >> 17) as usize
    })
}
