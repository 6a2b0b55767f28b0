//! Stewards' own values. They are kept as the links of one more source, so survivorship treats them like any other.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, StringViewArray, new_null_array};
use arrow::compute::interleave;
use arrow::datatypes::DataType;

use super::decisions::int64;
use super::segment::{Details, Links, Segment, integers};
use super::{HubStore, combined};
use crate::error::{Problem, Result};
use crate::hub::column::Column;
use crate::hub::plan::{STEWARD, steward_key};
use crate::hub::records::Counters;

/// A field, and its new value in each edited record. Null withdraws the stewards' value.
pub(super) type Setting = (usize, ArrayRef);

impl HubStore<'_> {
    /// Gives live records, which are in order of id, some values. Returns the fields
    /// that a source still decides, each with the number of records in which it does.
    pub(crate) fn edit(&mut self, ids: &[i64], settings: &[Setting]) -> Result<Vec<(String, usize)>> {
        self.check_live(ids, true)?;
        let counters = Counters { clock: self.counters().clock + 1, ..self.counters() };

        let edited = self.in_lanes(self.by_segment(ids), 2 * self.largest_segment(), |(files, own)| {
            let first = ids.partition_point(|id| *id < own[0]);
            let settings = settings.iter().map(|(field, values)| (*field, values.slice(first, own.len())));
            let (ids, settings) = (own, Vec::from_iter(settings));
            let mut segment = self.read_segment(files, |source| source == steward_key())?;
            let before = segment.golden(self.plan)?;
            let links = self.edited(&mut segment, ids, &settings)?;
            let written = self.write_links(files, &links)?;
            segment.sources.push(links);
            let touched: Vec<bool> = segment.ids.iter().map(|id| ids.binary_search(id).is_ok()).collect();
            let (settled, golden) = self.settle(files, segment, &before, &touched)?;
            let outranked = settings.iter().map(|setting| self.count_outranked(setting, &golden, files.first_id, ids));
            Ok((combined([written, settled]), outranked.collect::<Result<Vec<_>>>()?))
        })?;
        let (changes, outranked): (Vec<_>, Vec<_>) = edited.into_iter().unzip();
        let mut changes = combined(changes);
        self.record_counters(counters, &mut changes);
        self.advance(changes)?;
        let total = |(number, (field, _)): (usize, &Setting)| {
            (self.plan.fields[*field].name().to_owned(), outranked.iter().map(|counts| counts[number]).sum())
        };
        Ok(settings.iter().enumerate().map(total).filter(|(_, records)| *records > 0).collect())
    }

    /// How many of a segment's edited records did not get a value. Fails if one has lost a value that is required.
    fn count_outranked(&self, (field, value): &Setting, golden: &[ArrayRef], first: u64, ids: &[i64]) -> Result<usize> {
        let (golden, value) = (Column::from(golden[*field].clone()), Column::from(value.clone()));
        let (attribute, of) =
            (self.plan.fields[*field].attribute, |id: i64| golden.bytes((id as u64 - first) as usize));
        if let Some(id) = ids.iter().find(|id| attribute.required && of(**id).is_none()) {
            let message = format!("`{}` is required, and no source gives golden record {id} a value", attribute.name);
            return Err(Problem::new(message).refused());
        }
        let is_outranked = |(row, id): &(usize, &i64)| {
            of(**id) != value.bytes(*row) && (value.has(*row) || attribute.derive.is_none())
        };
        Ok(ids.iter().enumerate().filter(is_outranked).count())
    }

    /// Takes the edits out of a segment. Returns them with the settings made, and with one row for each record in place
    /// of the several that a merge may have left it.
    pub(super) fn edited(&self, segment: &mut Segment, ids: &[i64], settings: &[Setting]) -> Result<Links> {
        let position = segment.sources.iter().position(|links| links.source == steward_key());
        let none = || self.read_links(steward_key(), &Default::default(), true);
        let old = position.map_or_else(none, |position| Ok(segment.sources.swap_remove(position)))?;
        let clock = self.counters().clock + 1;
        let old_ids = integers(&old.golden_ids);
        let mut golden_ids = [old_ids, ids].concat();
        golden_ids.sort_unstable();
        golden_ids.dedup();
        let old_rows = |id: i64| old_ids.partition_point(|old| *old < id)..old_ids.partition_point(|old| *old <= id);
        let (is_edited, rows) = (|id: i64| ids.binary_search(&id).is_ok(), golden_ids.len());

        let (mut values, mut clocks) = (Vec::new(), Vec::new());
        for (field, (held, dates)) in old.values.iter().zip(&old.clocks).enumerate() {
            let (empty, dates) = (new_null_array(held.data_type(), 1), integers(dates));
            let new = settings.iter().find(|(own, _)| *own == field).map(|(_, value)| value);
            let pick = |id: &i64| {
                let latest = || old_rows(*id).filter(|row| held.is_valid(*row)).max_by_key(|row| dates[*row]);
                match new.and(ids.binary_search(id).ok()) {
                    Some(row) => ((2, row), clock),
                    None => latest().map_or(((1, 0), 0), |row| ((0, row), dates[row])),
                }
            };
            let (picks, dates): (Vec<_>, Vec<_>) = golden_ids.iter().map(pick).unzip();
            values.push(interleave(&[held.as_ref(), empty.as_ref(), new.unwrap_or(&empty).as_ref()], &picks)?);
            clocks.push(int64(dates));
        }
        let old_batches = old.details.as_ref().map_or(&[][..], |details| integers(&details.lineage[0]));
        let batch_id = |id: &i64| {
            let kept = old_batches[old_rows(*id)].iter().copied().max().filter(|_| !is_edited(*id));
            kept.unwrap_or(self.staging.batch_id() as i64)
        };
        let nothing = |kind: &DataType| new_null_array(kind, rows);
        let details = Details {
            sources: Arc::new(StringViewArray::from_iter_values(std::iter::repeat_n(STEWARD, rows))),
            ids: nothing(&self.plan.id.data_type()),
            rules: nothing(&DataType::Utf8View),
            lineage: vec![int64(golden_ids.iter().map(batch_id)), nothing(&DataType::Int64), nothing(&DataType::Int64)],
        };
        Ok(Links { source: old.source, golden_ids: int64(golden_ids), values, clocks, details: Some(details) })
    }
}
