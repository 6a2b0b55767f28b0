//! Keyed permutations of the numbers below a bound.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering};

use aes::cipher::{BlockCipherEncrypt, KeyInit};
use aes::{Aes256Enc, Block};
use fpe::ff1::{FF1, NumeralString, Operations};

use super::block::OneBlockAes;

/// FF1 is approved only for domains of at least this many values.
pub(super) const FF1_LEAST: u128 = 1_000_000;
/// As many as FF1 has.
const FEISTEL_ROUNDS: u8 = 10;

pub(super) struct Permutations {
    decimal: FF1<OneBlockAes>,
    binary: FF1<OneBlockAes>,
    feistel: OneBlockAes,
    /// The same cipher, for many blocks at once.
    wide_feistel: Aes256Enc,
    /// For each small number that has been masked, one more than the result. They are few, and come again and again.
    small_numbers: OnceLock<Vec<AtomicU32>>,
}

impl Permutations {
    pub(super) fn new(ff1: &[u8; 32], feistel: &[u8; 32]) -> Self {
        let in_radix = |radix| FF1::new(ff1, radix).expect("2 and 10 are radixes that FF1 takes");
        Self {
            decimal: in_radix(10),
            binary: in_radix(2),
            feistel: OneBlockAes::new(feistel.into()),
            wide_feistel: Aes256Enc::new(feistel.into()),
            small_numbers: OnceLock::new(),
        }
    }

    /// Where `rank` goes among `size` numbers, of which there are fewer than 10^38. Each `tweak` is another permutation.
    pub(super) fn permute(&self, rank: u128, size: u128, tweak: u128) -> u128 {
        if size < FF1_LEAST {
            return self.derange(rank as u32, size as u32, tweak as u32).into();
        }
        let (digits, bits) = ((size - 1).ilog10() + 1, (size - 1).ilog2() + 1);
        let (ff1, radix, len) =
            if 10_u128.pow(digits) <= 1 << bits { (&self.decimal, 10, digits) } else { (&self.binary, 2, bits) };
        let tweak = &tweak.to_be_bytes()[tweak.leading_zeros() as usize / 8..];
        // Repeating a permutation of a larger domain until it returns to ours is a permutation of ours.
        let mut numerals = Numerals { value: rank, radix, len };
        loop {
            numerals = ff1.encrypt(tweak, &numerals).expect("the domain is large enough, and holds the value");
            if numerals.value < size {
                return numerals.value;
            }
        }
    }

    /// Remembers what `masked` makes of a number below [`FF1_LEAST`].
    pub(super) fn remembered(&self, number: usize, masked: impl FnOnce() -> u32) -> u32 {
        let known = &self.small_numbers.get_or_init(|| (0..FF1_LEAST).map(|_| AtomicU32::new(0)).collect())[number];
        known.load(Ordering::Relaxed).checked_sub(1).unwrap_or_else(|| {
            let masked = masked();
            known.store(masked + 1, Ordering::Relaxed);
            masked
        })
    }

    /// The successor of `rank` in a secret order. A random permutation would leave one value in ten of a single
    /// digit in the clear; this leaves none.
    fn derange(&self, rank: u32, size: u32, tweak: u32) -> u32 {
        let side = size.isqrt() + 1;
        let offset = |round: u8, half: u32| {
            let mut block =
                Block::from(bytemuck::cast::<_, [u8; 16]>([round.into(), half, size, tweak].map(u32::to_le)));
            self.feistel.encrypt_block(&mut block);
            ((u128::from(first_word(&block)) * u128::from(side)) >> 64) as u32
        };
        let forwards = |value: &u32| {
            let round = |(left, right), round| (right, (left + offset(round, right)) % side);
            let (left, right) = (0..FEISTEL_ROUNDS).fold((value / side, value % side), round);
            Some(left * side + right)
        };
        let backwards = |value: &u32| {
            let round = |(left, right), round| ((right + side - offset(round, left)) % side, left);
            let (left, right) = (0..FEISTEL_ROUNDS).rev().fold((value / side, value % side), round);
            Some(left * side + right)
        };
        let walk = |from: u32, step: &dyn Fn(&u32) -> Option<u32>| {
            std::iter::successors(Some(from), step).skip(1).find(|value| *value < size).unwrap_or(from)
        };
        walk((walk(rank, &forwards) + 1) % size, &backwards)
    }

    /// A permutation of all 64-bit integers. Each round takes many values at once, which the processor pipelines.
    pub(super) fn scatter(&self, values: &[i64]) -> Vec<i64> {
        const AT_ONCE: usize = 512;
        let (mut values, mut blocks) = (values.to_vec(), [Block::default(); AT_ONCE]);
        for values in values.chunks_mut(AT_ONCE) {
            for round in 0..FEISTEL_ROUNDS {
                for (block, value) in blocks.iter_mut().zip(&*values) {
                    // The size of 0 keeps these blocks apart from those of `derange`.
                    *block = (u128::from(round) | u128::from(*value as u32) << 32).to_le_bytes().into();
                }
                self.wide_feistel.encrypt_blocks(&mut blocks[..values.len()]);
                for (value, block) in values.iter_mut().zip(&blocks) {
                    *value = value.rotate_left(32) ^ i64::from(first_word(block) as u32);
                }
            }
        }
        values
    }
}

fn first_word(block: &Block) -> u64 {
    u128::from_le_bytes(block.0) as u64
}

/// FF1's numeral string, as the number that it spells. The crate's own allocates big integers in every round.
#[derive(Clone, Copy)]
struct Numerals {
    value: u128,
    radix: u32,
    len: u32,
}

/// Half of one, which is below 2^64.
struct Half {
    numerals: Numerals,
    /// The radix to the power of the length.
    modulus: u128,
}

/// The last bytes of a number.
struct Tail([u8; 16], usize);

impl AsRef<[u8]> for Tail {
    fn as_ref(&self) -> &[u8] {
        &self.0[self.0.len() - self.1..]
    }
}

impl NumeralString for Numerals {
    type Ops = Half;

    fn is_valid(&self, radix: u32) -> bool {
        radix == self.radix
    }

    fn numeral_count(&self) -> usize {
        self.len as usize
    }

    fn split(&self) -> (Half, Half) {
        let half = |len| Half { numerals: Self { len, ..*self }, modulus: u128::from(self.radix).pow(len) };
        let (mut front, mut back) = (half(self.len / 2), half(self.len - self.len / 2));
        (front.numerals.value, back.numerals.value) = (self.value / back.modulus, self.value % back.modulus);
        (front, back)
    }

    fn concat(front: Half, back: Half) -> Self {
        let (front, modulus, back) = (front.numerals, back.modulus, back.numerals);
        Self { value: front.value * modulus + back.value, len: front.len + back.len, ..front }
    }
}

impl Half {
    /// FF1 gives at most 12 bytes for a half of this size.
    fn reduced(&self, bytes: impl Iterator<Item = u8>) -> u128 {
        bytes.fold(0, |number, byte| number << 8 | u128::from(byte)) % self.modulus
    }

    fn plus(mut self, addend: u128) -> Self {
        let sum = self.numerals.value + addend;
        self.numerals.value = sum.checked_sub(self.modulus).unwrap_or(sum);
        self
    }
}

impl Operations for Half {
    type Bytes = Tail;

    fn numeral_count(&self) -> usize {
        self.numerals.len as usize
    }

    fn to_be_bytes(&self, _: u32, bytes: usize) -> Tail {
        Tail(self.numerals.value.to_be_bytes(), bytes)
    }

    fn add_mod_exp(self, other: impl Iterator<Item = u8>, _: u32, _: usize) -> Self {
        let addend = self.reduced(other);
        self.plus(addend)
    }

    fn sub_mod_exp(self, other: impl Iterator<Item = u8>, _: u32, _: usize) -> Self {
        let addend = self.modulus - self.reduced(other);
        self.plus(addend)
    }
}
