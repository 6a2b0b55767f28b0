//! Record linkage with no rules and no labels: which records describe the same thing.
//!
//! Everything here is a pure function of the records and their order, whatever the number of threads.
//!
//! 1. [`intern`] normalises each field into a [`column`], and [`compare`] chooses how to compare it.
//! 2. [`sample`] draws pairs that stand for all pairs, and [`learn`] fits Fellegi-Sunter [`weights`] to them. It
//!    allows for fields that repeat one another ([`coupling`]), and for records that are only related ([`kinship`]).
//! 3. [`blocking`] chooses the [`keys`] that reach the sample's duplicates most cheaply.
//! 4. The pairs that share a key are given their [`odds`], which also allow for [`relatives`] and for thin evidence.
//!    Those that share an [`identity`] reach review at least.
//! 5. [`cluster`] joins them.

mod blocking;
mod census;
mod character;
mod cluster;
mod column;
mod compare;
mod component;
mod coupling;
mod crowd;
mod identity;
mod intern;
mod keys;
mod kinship;
mod lasting;
mod learn;
mod level;
mod matcher;
mod odds;
mod outcome;
mod placeholder;
mod relatives;
mod sample;
mod shares;
#[cfg(test)]
mod tests;
mod vocabulary;
mod weights;

pub(crate) use cluster::{Clustering, Constraints, Doubt, joined};
pub(crate) use column::Column;
pub(crate) use intern::ColumnBuilder;
pub(crate) use keys::{Key, Part};
pub(crate) use matcher::Matcher;
pub(crate) use weights::probability;

/// How many values to prefetch at a time: enough to hide the wait, and few enough to stay in cache.
const GROUP: usize = 64;

/// The records to link, by column.
pub(crate) struct Records {
    columns: Vec<Column>,
    /// The number of each record's source, from 0.
    pub sources: Vec<u16>,
    /// For each record, whether it is left out of the counts as one of a [`crowd`].
    is_spare: Vec<bool>,
}

impl Records {
    pub(crate) fn new(mut columns: Vec<Column>, sources: Vec<u16>) -> Self {
        let is_spare = crowd::discount_crowds(&mut columns, sources.len());
        placeholder::drop_placeholders(&mut columns);
        Self { columns, sources, is_spare }
    }

    pub(crate) fn len(&self) -> usize {
        self.sources.len()
    }

    /// Duplicates are commoner in some pairs than in others. Those across sources are group 0, and those within each
    /// source are a group of their own.
    fn group(&self, a: u32, b: u32) -> usize {
        let [a, b] = [a, b].map(|record| usize::from(self.sources[record as usize]));
        if a == b { a + 1 } else { 0 }
    }

    /// How many records each source has, but for the spare ones.
    fn source_sizes(&self) -> Vec<f64> {
        let mut records = vec![0.0; self.sources.iter().max().map_or(0, |last| usize::from(*last) + 1)];
        let counted = self.sources.iter().zip(&self.is_spare).filter(|(_, is_spare)| !**is_spare);
        counted.for_each(|(source, _)| records[usize::from(*source)] += 1.0);
        records
    }

    /// How many pairs each group has.
    fn group_sizes(&self) -> Vec<f64> {
        let pairs = |records: f64| records * (records - 1.0) / 2.0;
        let sizes = self.source_sizes();
        let within = sizes.iter().copied().map(pairs);
        [pairs(sizes.iter().sum()) - within.clone().sum::<f64>()].into_iter().chain(within).collect()
    }

    /// Puts records that are alike next to one another.
    fn sort_by_values(&self, records: &mut [u32]) {
        let texts = |record: u32| {
            self.columns
                .iter()
                .map(move |column| column.value(record).map(|_| column.text(column.cells[record as usize])))
        };
        records.sort_by(|a, b| texts(*a).cmp(texts(*b)));
    }
}
