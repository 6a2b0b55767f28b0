//! An entity that is its own parent: finding the rows whose line of parents breaks off, however far up.

use arrow::datatypes::SchemaRef;
use foldhash::HashMap;

use super::Request;
use crate::error::Result;
use crate::exec::Nesting;
use crate::exec::keys::Keys;
use crate::fill::{columns, holds_deletes, read_places, without_places};
use crate::lake::{DataFile, row_groups};
use crate::model::Orphans;
use crate::storage::Store;

/// How a batch's rows, by number, name one another under one of the model's `parents`. Keys are digests.
struct Relation {
    /// The key that each row answers to.
    keys: Vec<Option<u128>>,
    /// The key of each row's parent, and the row, in order.
    children: Vec<(u128, usize)>,
    /// For each key that is named, how many rows of the batch and of the table still answer to it.
    holders: HashMap<u128, u32>,
}

impl Relation {
    fn of(nesting: &Nesting, table: &SchemaRef, store: &Store, rows: &[DataFile], stored: &[DataFile]) -> Result<Self> {
        let own_key = SchemaRef::new(nesting.parent_columns.project(&Vec::from_iter(0..nesting.child_keys.len()))?);
        let named = digests(store, rows, &columns(table, &nesting.child_keys)?)?.into_iter();
        let mut children: Vec<_> = named.zip(0..).filter_map(|(key, row)| Some((key?, row))).collect();
        children.sort_unstable();
        let mut holders: HashMap<_, _> = children.iter().map(|(key, _)| (*key, 0)).collect();
        let keys = digests(store, rows, &own_key)?;
        let mut count = |keys: &[Option<u128>]| {
            keys.iter().flatten().for_each(|key| _ = holders.get_mut(key).map(|holders| *holders += 1));
        };
        count(&keys);
        for file in stored {
            count(&digests(store, std::slice::from_ref(file), &own_key)?);
        }
        Ok(Self { keys, children, holders })
    }

    fn orphans(&self) -> impl Iterator<Item = usize> {
        self.children.iter().filter(|(key, _)| self.holders[key] == 0).map(|(_, row)| *row)
    }

    /// Takes a row out, and returns the children that this leaves without a parent.
    fn lose(&mut self, row: usize) -> &[(u128, usize)] {
        let Some((key, holders)) = self.keys[row].and_then(|key| Some((key, self.holders.get_mut(&key)?))) else {
            return &[];
        };
        *holders -= 1;
        let first = self.children.partition_point(|(named, _)| *named < key);
        let count = self.children[first..].partition_point(|(named, _)| *named == key && *holders == 0);
        &self.children[first..first + count]
    }
}

fn digests(store: &Store, files: &[DataFile], key: &SchemaRef) -> Result<Vec<Option<u128>>> {
    let groups = row_groups(store, files, |group| {
        let mut digests = Vec::new();
        for batch in group.reader.read(key)? {
            let keys = Keys::of(batch?.columns())?;
            digests.extend((0..keys.len()).map(|row| (!keys.is_null(row)).then(|| keys.digest(row))));
        }
        Ok(digests)
    })?;
    Ok(groups.concat())
}

impl Request<'_> {
    /// A batch's files, without the rows whose parent is neither `stored` nor among the rows that stay.
    pub(super) fn without_orphans(&self, files: &[DataFile], stored: &[DataFile]) -> Result<Vec<DataFile>> {
        let (store, table) = (self.staging.store(), &self.compiled.table);
        let rows: Vec<_> = files.iter().filter(|file| !holds_deletes(file)).cloned().collect();
        let is_strict =
            |nesting: &&Nesting| nesting.entity == self.model.entity && nesting.orphans == Orphans::Quarantine;
        let strict = self.compiled.nestings.iter().filter(is_strict);
        let mut relations =
            strict.map(|nesting| Relation::of(nesting, table, store, &rows, stored)).collect::<Result<Vec<_>>>()?;
        let mut waiting: Vec<_> = relations.iter().flat_map(Relation::orphans).collect();
        let places = if waiting.is_empty() { Vec::new() } else { read_places(store, &rows)? };
        let mut orphans = foldhash::HashSet::default();
        while let Some(row) = waiting.pop() {
            if orphans.insert(places[row]) {
                relations.iter_mut().for_each(|relation| waiting.extend(relation.lose(row).iter().map(|(_, row)| row)));
            }
        }
        without_places(self.staging, table, files, &orphans)
    }
}
