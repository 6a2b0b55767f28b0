//! A store as another process finds it: by where it is, and never with its credentials.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::Store;
use crate::error::Result;

/// The stores that tasks have named, so that they share their connections.
static OPENED: Mutex<BTreeMap<String, Store>> = Mutex::new(BTreeMap::new());

impl Store {
    /// Its absolute path, or its URL without credentials.
    pub(crate) fn address(&self) -> String {
        self.local("").map_or_else(|| self.display(""), |folder| folder.display().to_string())
    }

    /// The store at an address, with the credentials of this process.
    pub(crate) fn at(address: &str) -> Result<Self> {
        let mut opened = OPENED.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(store) = opened.get(address) {
            return Ok(store.clone());
        }
        let store = Self::open(address)?;
        opened.extend(super::is_url(address).then(|| (address.to_owned(), store.clone())));
        Ok(store)
    }
}

impl Serialize for Store {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.address().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Store {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::at(&String::deserialize(deserializer)?).map_err(de::Error::custom)
    }
}
