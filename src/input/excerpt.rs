//! Parts of a delivery, as they travel to an executor. It reads the header again, and is told where the chunks are.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::csv::Chunk;
use super::delivery::Format;
use super::pass::Pass;
use super::source::Source;
use super::{Delivery, Part, Wanted};
use crate::error::Result;

/// Some parts of one delivery.
#[derive(Serialize, Deserialize)]
pub(crate) struct Excerpt {
    source: Source,
    id: u64,
    skipped: u64,
    /// Those of the parts, and the file's first and last, which readers treat apart.
    chunks: Option<Vec<Chunk>>,
    /// Where a trailer starts.
    end: u64,
    /// Each part's records, bytes and units.
    parts: Vec<(Range<u64>, u64, Range<usize>)>,
}

/// The columns that reading showed the model to lack, by delivery.
#[derive(Serialize, Deserialize)]
pub(crate) struct ExtraColumns(Vec<(u64, Vec<String>)>);

fn by_delivery(parts: &[Part]) -> impl Iterator<Item = &[Part]> {
    parts.chunk_by(|a, b| a.delivery.id == b.delivery.id)
}

impl Excerpt {
    /// Of some parts, which are in load order.
    pub(crate) fn of(parts: &[Part]) -> Vec<Self> {
        let excerpt = |parts: &[Part]| {
            let Delivery { id, skipped, source, format, .. } = &*parts[0].delivery;
            let all = format.chunks();
            let ends = all.into_iter().flat_map(|all| [0, all.len() - 1]);
            let kept =
                Vec::from_iter(BTreeSet::from_iter(parts.iter().flat_map(|part| part.units.clone()).chain(ends)));
            let place = |unit: usize| if all.is_some() { kept.partition_point(|other| *other < unit) } else { unit };
            let part = |part: &Part| (part.records.clone(), part.bytes, place(part.units.start)..place(part.units.end));
            Self {
                source: source.clone(),
                id: *id,
                skipped: *skipped,
                chunks: all.map(|all| kept.iter().map(|unit| all[*unit].clone()).collect()),
                end: if let Format::Csv(csv) = format { csv.end } else { u64::MAX },
                parts: parts.iter().map(part).collect(),
            }
        };
        by_delivery(parts).map(excerpt).collect()
    }

    /// The parts again, in the same order.
    pub(crate) fn open(excerpts: Vec<Self>, wanted: &Wanted) -> Result<Vec<Part>> {
        let mut all = Vec::new();
        for Self { source, id, skipped, chunks, end, parts } in excerpts {
            let (blob, is_cut) = (source.open()?, chunks.is_some());
            let format = Pass::open(source.clone(), &blob, wanted)?.skip(chunks, end)?;
            // Finding the columns of JSON Lines may take the whole file, and the driver has checked them.
            let present = if is_cut { vec![true; wanted.columns().count()] } else { format.present(&source)? };
            let delivery = Arc::new(Delivery::new(source, format, present, id, skipped, wanted));
            all.extend(parts.into_iter().map(|(records, bytes, units)| Part {
                delivery: delivery.clone(),
                records,
                bytes,
                units,
            }));
        }
        Ok(all)
    }
}

impl ExtraColumns {
    /// Of some parts that have been read.
    pub(crate) fn of(parts: &[Part]) -> Self {
        Self(by_delivery(parts).map(|parts| (parts[0].delivery.id, parts[0].delivery.extra_columns())).collect())
    }

    /// Tells the driver's own deliveries, which are in the order of their ids.
    pub(crate) fn report_to(self, deliveries: &[Arc<Delivery>]) {
        for (id, names) in self.0 {
            if let Ok(at) = deliveries.binary_search_by_key(&id, |delivery| delivery.id) {
                deliveries[at].note_extra_columns(names);
            }
        }
    }
}
