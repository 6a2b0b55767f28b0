//! The secret behind every keyed mask, and sealing bytes with it.

use std::fmt;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD as BASE64;
use chacha20poly1305::aead::{Aead, KeyInit};
use chacha20poly1305::{XChaCha20Poly1305, XNonce};

use super::permutation::Permutations;
use crate::error::Problem;

/// The environment variable that holds the secret. Each process reads its own, so no plan or log ever carries it.
pub(crate) const KEY_VARIABLE: &str = "SLUICEBOX_MASK_KEY";
const NONCE_BYTES: usize = 24;

/// One key for each use, all derived from the user's secret.
pub(crate) struct MaskKey {
    hashing: [u8; 32],
    faking: [u8; 32],
    nonces: [u8; 32],
    sealing: XChaCha20Poly1305,
    pub(super) permutations: Permutations,
    fingerprint: u64,
}

impl MaskKey {
    pub(crate) fn new(secret: &[u8]) -> Self {
        let derive = |purpose: &str| blake3::derive_key(&format!("sluicebox mask 1 {purpose}"), secret);
        let fingerprint = derive("fingerprint")[..8].iter().fold(0, |sum, byte| sum << 8 | u64::from(*byte));
        Self {
            hashing: derive("hash"),
            faking: derive("fake"),
            nonces: derive("nonce"),
            sealing: XChaCha20Poly1305::new(&derive("seal").into()),
            permutations: Permutations::new(&derive("ff1"), &derive("feistel")),
            fingerprint: fingerprint | 1,
        }
    }

    /// The key in `$SLUICEBOX_MASK_KEY`, unless that is unset or blank.
    pub(crate) fn from_environment() -> Option<Self> {
        secret().map(|secret| Self::new(&secret))
    }

    /// What is wrong with that key, if it is set and short enough to guess.
    pub(crate) fn warning() -> Option<Problem> {
        let problem = Problem::new(format!("${KEY_VARIABLE} is short enough to guess, which would undo the masks"));
        secret().filter(|secret| secret.len() < 12).map(|_| problem.hint("make one with `openssl rand -hex 32`"))
    }

    /// Says that `what` cannot be done without the key.
    pub(crate) fn missing(what: &str) -> Problem {
        Problem::new(format!("{what} needs a key, and ${KEY_VARIABLE} is not set"))
            .hint("set it to the lake's key; for a new lake, make one with `openssl rand -hex 32` and keep it safe")
    }

    /// Tells this key from others, and is never 0.
    pub(crate) fn fingerprint(&self) -> u64 {
        self.fingerprint
    }

    pub(super) fn hash(&self, value: &str) -> blake3::Hash {
        blake3::keyed_hash(&self.hashing, value.as_bytes())
    }

    /// Bits to choose a fake by. They tell nothing about the value's hash.
    pub(super) fn choices(&self, value: &str) -> u128 {
        bytemuck::pod_read_unaligned::<u128>(&blake3::keyed_hash(&self.faking, value.as_bytes()).as_bytes()[..16])
            .to_le()
    }

    /// Encrypts and authenticates bytes, as text. The nonce is a keyed hash of them, so none serves two messages.
    pub(crate) fn seal(&self, clear: &[u8]) -> Option<String> {
        let mut sealed = blake3::keyed_hash(&self.nonces, clear).as_bytes()[..NONCE_BYTES].to_vec();
        sealed.extend(self.sealing.encrypt(&XNonce::try_from(&sealed[..]).ok()?, clear).ok()?);
        Some(BASE64.encode(sealed))
    }

    /// The bytes that were sealed, unless it was with another key or they have been altered.
    pub(crate) fn unseal(&self, sealed: &str) -> Option<Vec<u8>> {
        let sealed = BASE64.decode(sealed).ok()?;
        let (nonce, encrypted) = sealed.split_at_checked(NONCE_BYTES)?;
        self.sealing.decrypt(&XNonce::try_from(nonce).ok()?, encrypted).ok()
    }
}

fn secret() -> Option<Vec<u8>> {
    // Whether a secret keeps the line end of the file that it came from depends on the tool that read it.
    Some(std::env::var_os(KEY_VARIABLE)?.as_encoded_bytes().trim_ascii().to_vec()).filter(|secret| !secret.is_empty())
}

impl fmt::Debug for MaskKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MaskKey").finish_non_exhaustive()
    }
}
