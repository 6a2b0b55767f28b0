//! AES for work that must go one block at a time, as a Feistel round does.
//!
//! Where a processor has wide AES instructions, `aes` 0.9 spreads its round keys across them at every call, which for
//! one block costs several times the encryption. Version 0.8 does not, so this gives it the traits that `fpe` asks for.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

use aes::cipher::consts::{U1, U16, U32};
use aes::cipher::{
    Block, BlockCipherEncBackend, BlockCipherEncClosure, BlockCipherEncrypt, BlockSizeUser, InOut, Key, KeyInit,
    KeySizeUser, ParBlocksSizeUser,
};
use aes_narrow::cipher::{BlockEncrypt as _, KeyInit as _};

/// AES-256. `fpe` copies its cipher in every round, so the round keys stay put, once for each key that a process uses.
#[derive(Clone)]
pub(super) struct OneBlockAes(&'static aes_narrow::Aes256Enc);

impl KeySizeUser for OneBlockAes {
    type KeySize = U32;
}

impl KeyInit for OneBlockAes {
    fn new(key: &Key<Self>) -> Self {
        static EXPANDED: Mutex<BTreeMap<[u8; 32], OneBlockAes>> = Mutex::new(BTreeMap::new());
        let expand = || Self(Box::leak(Box::new(aes_narrow::Aes256Enc::new(&key.0.into()))));
        EXPANDED.lock().unwrap_or_else(PoisonError::into_inner).entry(key.0).or_insert_with(expand).clone()
    }
}

impl BlockSizeUser for OneBlockAes {
    type BlockSize = U16;
}

impl ParBlocksSizeUser for OneBlockAes {
    type ParBlocksSize = U1;
}

impl BlockCipherEncBackend for OneBlockAes {
    #[inline]
    fn encrypt_block(&self, mut block: InOut<'_, '_, Block<Self>>) {
        let mut bytes = block.get_in().0.into();
        self.0.encrypt_block(&mut bytes);
        block.get_out().0 = bytes.into();
    }
}

impl BlockCipherEncrypt for OneBlockAes {
    #[inline]
    fn encrypt_with_backend(&self, work: impl BlockCipherEncClosure<BlockSize = U16>) {
        work.call(self);
    }
}
