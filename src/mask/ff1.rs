//! FF1 (NIST SP 800-38G) on numbers below 10^38, many at a time. A test holds it to the `fpe` crate, which takes one
//! value at a time and several times as long.

use aes::Aes256Enc;

use super::feistel::{self, ROUNDS};
use super::permutation::Ranked;

/// FF1 is approved only for domains of at least this many values.
pub(super) const FF1_LEAST: u128 = 1_000_000;

/// How the numbers below some size are written as numerals: decimal or binary, whichever wastes less.
#[derive(Clone, Copy, Default)]
struct Shape {
    radix: u8,
    len: u8,
    /// The greatest value of the front half and of the back.
    greatest: [u64; 2],
    /// What the back half takes: the standard's `b`.
    bytes: u32,
}

impl Shape {
    fn of(size: u128) -> Self {
        let (digits, bits) = ((size - 1).ilog10() + 1, (size - 1).ilog2() + 1);
        let (radix, len) = if 10_u128.pow(digits) <= 1 << bits { (10, digits) } else { (2, bits) };
        let greatest = [len / 2, len - len / 2].map(|len| (u128::from(radix).pow(len) - 1) as u64);
        Self { radix, len: len as u8, greatest, bytes: greatest[1].ilog2() / 8 + 1 }
    }
}

struct State {
    at: usize,
    shape: Shape,
    halves: [u64; 2],
    /// The CBC-MAC of all that comes before a round's last block, with the part of that block that never changes.
    prefix: u128,
}

/// Encrypts the ranks of those values that FF1 is approved for.
pub(super) fn encrypt(cipher: &Aes256Enc, values: &mut [Ranked]) {
    let (mut states, mut known) = (Vec::new(), (0, Shape::default()));
    for (at, &Ranked { rank, size, tweak }) in values.iter().enumerate().filter(|(_, value)| value.size >= FF1_LEAST) {
        known = if known.0 == size { known } else { (size, Shape::of(size)) };
        let (shape @ Shape { radix, len, greatest, .. }, tweak_bytes) = (known.1, significant_bytes(tweak) as u8);
        let header = [1, 2, 1, 0, 0, radix, ROUNDS.end, len / 2, 0, 0, 0, len, 0, 0, 0, tweak_bytes];
        let front = rank / (u128::from(greatest[1]) + 1);
        let halves = [front as u64, (rank - front * (u128::from(greatest[1]) + 1)) as u64];
        states.push(State { at, shape, halves, prefix: u128::from_be_bytes(header) });
    }
    let chain = |states: &mut [State], mix: &dyn Fn(&State, u128) -> u128| {
        let mix = |state: &mut State, _, mac| state.prefix = mix(state, u128::from_be_bytes(mac));
        feistel::run(cipher, states, 0..1, |state, _| state.prefix.to_be_bytes(), mix);
    };
    let tweak = |state: &State| (values[state.at].tweak, significant_bytes(values[state.at].tweak));
    chain(&mut states, &|state, mac| mac ^ tweak(state).0.unbounded_shl(128 - 8 * tweak(state).1));
    // A long tweak has a block of its own.
    let is_long = |state: &State| tweak(state).1 + 1 + state.shape.bytes > 16;
    if states.iter().any(is_long) {
        chain(&mut states, &|state, mac| if is_long(state) { mac } else { state.prefix });
    }

    let input = |state: &State, round: u8| {
        (state.prefix ^ u128::from(round) << (8 * state.shape.bytes) ^ u128::from(state.halves[1])).to_be_bytes()
    };
    let mix = |state: &mut State, round: u8, mac| {
        let ([front, back], greatest) = (state.halves, state.shape.greatest[usize::from(round % 2)]);
        let addend = state.shape.addend(u128::from_be_bytes(mac), greatest);
        let room = greatest - front;
        state.halves = [
            back,
            std::hint::select_unpredictable(
                addend > room,
                addend.wrapping_sub(room).wrapping_sub(1),
                front.wrapping_add(addend),
            ),
        ];
    };
    let arrives = |&State { at, shape, halves: [front, back], .. }: &State| {
        values[at].rank = u128::from(front) * (u128::from(shape.greatest[1]) + 1) + u128::from(back);
        values[at].rank < values[at].size
    };
    feistel::walk(states, |states| feistel::run(cipher, states, ROUNDS, input, mix), arrives);
}

impl Shape {
    /// The first 8 or 12 bytes of a round's MAC, reduced to a half's range.
    #[inline(always)]
    fn addend(self, mac: u128, greatest: u64) -> u64 {
        match (self.radix, self.bytes) {
            (2, ..=4) => (mac >> 64) as u64 & greatest,
            (2, _) => (mac >> 32) as u64 & greatest,
            (_, ..=4) => (mac >> 64) as u64 % (greatest + 1),
            _ => ((mac >> 32) % u128::from(greatest + 1)) as u64,
        }
    }
}

fn significant_bytes(number: u128) -> u32 {
    16 - number.leading_zeros() / 8
}
