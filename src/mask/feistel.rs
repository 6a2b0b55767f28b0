//! Feistel networks over many values at once. One AES block takes as long as a dozen that go together.

use aes::cipher::BlockCipherEncrypt;
use aes::{Aes256Enc, Block};

/// As many as FF1 has.
pub(super) const ROUNDS: std::ops::Range<u8> = 0..10;
/// Few enough for the processor's nearest cache.
const AT_ONCE: usize = 128;

/// In each round, encrypts the block that `input` makes of every state, and has `mix` put the result into that state.
#[inline(always)]
pub(super) fn run<T>(
    cipher: &Aes256Enc,
    states: &mut [T],
    rounds: impl Iterator<Item = u8> + Clone,
    input: impl Fn(&T, u8) -> [u8; 16],
    mix: impl Fn(&mut T, u8, [u8; 16]),
) {
    let mut blocks = [Block::default(); AT_ONCE];
    for states in states.chunks_mut(AT_ONCE) {
        for round in rounds.clone() {
            blocks.iter_mut().zip(&*states).for_each(|(block, state)| block.0 = input(state, round));
            cipher.encrypt_blocks(&mut blocks[..states.len()]);
            states.iter_mut().zip(&blocks).for_each(|(state, block)| mix(state, round, block.0));
        }
    }
}

/// Permutes each state again and again until it `arrives`. Repeating a permutation of a larger domain until it returns
/// to a smaller one is a permutation of the smaller.
pub(super) fn walk<T>(mut states: Vec<T>, permute: impl Fn(&mut [T]), mut arrives: impl FnMut(&T) -> bool) {
    while !states.is_empty() {
        permute(&mut states);
        states.retain(|state| !arrives(state));
    }
}
