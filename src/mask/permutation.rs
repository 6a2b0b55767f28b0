//! Keyed permutations of the numbers below a bound.

use aes::Aes256Enc;
use aes::cipher::KeyInit;

use super::feistel::{self, ROUNDS};
use super::ff1::{self, FF1_LEAST};

/// One of `size` numbers, of which there are fewer than 10^38. Each `tweak` is another permutation of them.
#[derive(Clone, Copy)]
pub(super) struct Ranked {
    pub rank: u128,
    pub size: u128,
    pub tweak: u128,
}

pub(super) struct Permutations {
    ff1: Aes256Enc,
    feistel: Aes256Enc,
}

/// A rank that is too small for FF1, as a point in a square.
struct Point {
    at: usize,
    left: u32,
    right: u32,
    side: u32,
    size: u32,
    tweak: u32,
}

impl Permutations {
    pub(super) fn new(ff1: &[u8; 32], feistel: &[u8; 32]) -> Self {
        Self { ff1: Aes256Enc::new(ff1.into()), feistel: Aes256Enc::new(feistel.into()) }
    }

    /// Moves each rank to another below its size.
    pub(super) fn permute(&self, values: &mut [Ranked]) {
        ff1::encrypt(&self.ff1, values);
        // A small rank goes to its successor in a secret order. A random permutation would leave one value in ten of a
        // single digit in the clear; this leaves none.
        self.walk_small(values, true);
        for value in values.iter_mut().filter(|value| value.size < FF1_LEAST) {
            value.rank = if value.rank + 1 < value.size { value.rank + 1 } else { 0 };
        }
        self.walk_small(values, false);
    }

    /// Takes each small rank to its place in the secret order, or back.
    fn walk_small(&self, values: &mut [Ranked], forwards: bool) {
        let point = |(at, value): (usize, &Ranked)| {
            let (rank, size, tweak) = (value.rank as u32, value.size as u32, value.tweak as u32);
            let side = size.isqrt() + 1;
            Point { at, left: rank / side, right: rank % side, side, size, tweak }
        };
        let points = values.iter().enumerate().filter(|(_, value)| value.size < FF1_LEAST).map(point).collect();
        let input = |point: &Point, round: u8| {
            let (round, half) = if forwards { (round, point.right) } else { (ROUNDS.end - 1 - round, point.left) };
            bytemuck::cast([round.into(), half, point.size, point.tweak].map(u32::to_le))
        };
        let mix = |point: &mut Point, _, block| {
            let Point { left, right, side, .. } = *point;
            let offset = ((u128::from(first_word(block)) * u128::from(side)) >> 64) as u32;
            let wrapped = |sum: u32| sum.min(sum.wrapping_sub(side));
            (point.left, point.right) =
                if forwards { (right, wrapped(left + offset)) } else { (wrapped(right + side - offset), left) };
        };
        let arrives = |point: &Point| {
            values[point.at].rank = (point.left * point.side + point.right).into();
            values[point.at].rank < point.size.into()
        };
        feistel::walk(points, |points| feistel::run(&self.feistel, points, ROUNDS, input, mix), arrives);
    }

    /// A permutation of all 64-bit integers.
    pub(super) fn scatter(&self, values: &mut [i64]) {
        // The size of 0 keeps these blocks apart from those of small ranks.
        let input = |value: &i64, round: u8| (u128::from(round) | u128::from(*value as u32) << 32).to_le_bytes();
        let mix = |value: &mut i64, _, block| *value = value.rotate_left(32) ^ i64::from(first_word(block) as u32);
        feistel::run(&self.feistel, values, ROUNDS, input, mix);
    }
}

fn first_word(block: [u8; 16]) -> u64 {
    u128::from_le_bytes(block) as u64
}
