//! Named numbers about one file.

use std::cell::RefCell;
use std::fmt;

use serde::de::{Deserializer, MapAccess, Visitor};
use serde::{Deserialize, Serialize, Serializer};

/// A small map, in order of name. Every command reads and copies those of all the lake's files, so each takes one
/// allocation, and the few names that there are exist once.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Notes(Vec<(&'static str, u64)>);

fn shared(name: &str) -> &'static str {
    thread_local!(static NAMES: RefCell<Vec<&'static str>> = const { RefCell::new(Vec::new()) });
    NAMES.with_borrow_mut(|names| {
        names.iter().copied().find(|known| *known == name).unwrap_or_else(|| {
            let name = String::from(name).leak();
            names.push(name);
            name
        })
    })
}

impl Notes {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn get(&self, name: &str) -> Option<&u64> {
        self.0.iter().find(|(own, _)| *own == name).map(|(_, value)| value)
    }

    pub(crate) fn contains_key(&self, name: &str) -> bool {
        self.get(name).is_some()
    }

    pub(crate) fn insert(&mut self, name: &str, value: u64) {
        match self.0.binary_search_by_key(&name, |(own, _)| own) {
            Ok(at) => self.0[at].1 = value,
            Err(at) => self.0.insert(at, (shared(name), value)),
        }
    }

    pub(crate) fn iter(&self) -> impl ExactSizeIterator<Item = (&str, u64)> {
        self.0.iter().copied()
    }

    pub(crate) fn extend<'a>(&mut self, notes: impl IntoIterator<Item = (&'a str, u64)>) {
        notes.into_iter().for_each(|(name, value)| self.insert(name, value));
    }

    pub(crate) fn remove(&mut self, name: &str) -> Option<u64> {
        let at = self.0.iter().position(|(own, _)| *own == name)?;
        Some(self.0.remove(at).1)
    }
}

impl Serialize for Notes {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().copied())
    }
}

impl<'de> Deserialize<'de> for Notes {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Notes {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map of names to numbers")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut entries: A) -> Result<Self, A::Error> {
        while let Some((name, value)) = entries.next_entry::<&str, u64>()? {
            self.insert(name, value);
        }
        Ok(self)
    }
}
