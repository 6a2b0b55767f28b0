//! Counting what becomes of rows, in pieces that add up in any order.

use std::collections::{BTreeMap, BTreeSet};

use arrow::array::{Array, AsArray};
use arrow::buffer::BooleanBuffer;
use serde::{Deserialize, Serialize};

use super::judged::WARNING_SEPARATOR;
use super::totals::Totals;
use super::{Cause, Judged, Verdict};
use crate::convert::Spellings;
use crate::error::Result;
use crate::lake::{Counts, Rows};
use crate::text::{self, Text};

/// What only the judge can count.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Findings {
    pub delivery_id: u64,
    pub filters: Vec<(String, u64)>,
    pub spellings: Vec<(String, Spellings)>,
    pub totals: Totals,
    pub strays: Vec<String>,
}

/// The counts of a batch, or of a part of one.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Tally {
    pub counts: Counts,
    /// Quarantined rows that `max_quarantined` leaves aside.
    pub awaiting_steward: u64,
    /// The greatest record number seen in each delivery.
    pub last_records: BTreeMap<u64, u64>,
    /// How each delivery spells each attribute.
    pub spellings: BTreeMap<u64, BTreeMap<String, Spellings>>,
    /// The names in each delivery's collections that the model lacks.
    pub strays: BTreeMap<u64, BTreeSet<String>>,
    /// The `iqm` attributes in the rows that the judge accepted, and in those of them that then lacked a parent.
    pub before_nesting: Totals,
    pub orphans: Totals,
    /// The delivery and record of each cause's example.
    example_places: BTreeMap<String, (i64, i64)>,
}

impl Tally {
    /// Counts the rows as read, and what the stages did short of quarantining: filters, warnings and imputation.
    pub(crate) fn count_stages(&mut self, judged: &Judged) {
        let (verdicts, counts) = (judged.verdict_codes(), &mut self.counts);
        let is_accepted = |row: &usize| verdicts[*row] == Verdict::Accepted as u8;
        counts.rows.read += judged.len() as u64;
        counts.rows.filtered += verdicts.iter().filter(|code| **code == Verdict::Filtered as u8).count() as u64;
        if let (Some(delivery), Some(record)) = (judged.delivery_ids().first(), judged.row_numbers().iter().max()) {
            let last = self.last_records.entry(*delivery as u64).or_default();
            *last = (*record as u64).max(*last);
        }
        for findings in judged.findings().filter_map(|json| serde_json::from_str::<Findings>(json).ok()) {
            add_all(&mut counts.filters, findings.filters);
            self.before_nesting.add(&findings.totals, 1);
            self.strays.entry(findings.delivery_id).or_default().extend(findings.strays);
            add_spellings(self.spellings.entry(findings.delivery_id).or_default(), findings.spellings);
        }
        for (attribute, column) in &judged.layout.imputed {
            let filled = judged.batch.column(*column).as_boolean().values().set_indices().filter(is_accepted).count();
            add_all(&mut counts.imputed, [(attribute.clone(), filled as u64)]);
        }
        let warnings: Option<&Text> = judged.warnings().map(|column| column.as_dictionary());
        if let Some(warnings) = warnings.filter(|warnings| warnings.null_count() < warnings.len()) {
            let mut uses = vec![0; warnings.values().len()];
            (0..judged.len()).filter(is_accepted).filter_map(|row| warnings.key(row)).for_each(|key| uses[key] += 1);
            for (labels, uses) in text::values(warnings).iter().flatten().zip(uses).filter(|(_, uses)| *uses > 0) {
                add_all(&mut counts.warnings, labels.split(WARNING_SEPARATOR).map(|label| (label.to_owned(), uses)));
            }
        }
    }

    /// Takes the totals of the rows that the judge accepted and a later stage did not. Only orphans count as accepted.
    pub(super) fn count_late_rejections(&mut self, judged: &Judged) -> Result<()> {
        let verdicts = judged.verdict_codes();
        for (verdict, totals, sign) in
            [(Verdict::Orphan, &mut self.orphans, 1), (Verdict::Unshown, &mut self.before_nesting, -1)]
        {
            if judged.layout.measured.is_empty() || !verdicts.contains(&(verdict as u8)) {
                continue;
            }
            let (rows, mut own) =
                (BooleanBuffer::collect_bool(judged.len(), |row| verdicts[row] == verdict as u8), Totals::default());
            for (attribute, column) in &judged.layout.measured {
                own.count(attribute, judged.batch.column(*column), judged.delivery_ids(), &rows)?;
            }
            totals.add(&own, sign);
        }
        Ok(())
    }

    /// Counts one quarantined row, at `place`: its delivery and its record number.
    pub(crate) fn count_quarantined(&mut self, cause: Cause, place: (i64, i64), reason: &str) {
        self.counts.rows.quarantined += 1;
        self.awaiting_steward += u64::from(cause.awaits_steward());
        match self.counts.causes.get_mut(cause.name()) {
            Some(count) => *count += 1,
            None => drop(self.counts.causes.insert(cause.name().into(), 1)),
        }
        self.offer_example(cause.name(), place, reason);
    }

    /// Takes back the count of a row that has left quarantine again within its batch.
    pub(crate) fn uncount_quarantined(&mut self, cause: Cause) {
        self.counts.rows.quarantined -= 1;
        self.awaiting_steward -= u64::from(cause.awaits_steward());
        let left = self.counts.causes.entry(cause.name().into()).or_insert(1);
        *left -= 1;
        if *left == 0 {
            self.counts.causes.remove(cause.name());
            self.counts.examples.remove(cause.name());
            self.example_places.remove(cause.name());
        }
    }

    fn offer_example(&mut self, cause: &str, place: (i64, i64), reason: &str) {
        if self.example_places.get(cause).is_none_or(|earliest| place < *earliest) {
            self.example_places.insert(cause.into(), place);
            self.counts.examples.insert(cause.into(), reason.into());
        }
    }

    pub(crate) fn add(&mut self, other: Self) {
        let Counts { rows, causes, examples, filters, warnings, imputed, hot_keys } = other.counts;
        add_rows(&mut self.counts.rows, &rows);
        add_all(&mut self.counts.causes, causes);
        add_all(&mut self.counts.filters, filters);
        add_all(&mut self.counts.warnings, warnings);
        add_all(&mut self.counts.imputed, imputed);
        add_all(&mut self.counts.hot_keys, hot_keys);
        other.strays.into_iter().for_each(|(delivery, names)| self.strays.entry(delivery).or_default().extend(names));
        self.awaiting_steward += other.awaiting_steward;
        self.before_nesting.add(&other.before_nesting, 1);
        self.orphans.add(&other.orphans, 1);
        for ((cause, reason), place) in examples.iter().zip(other.example_places.into_values()) {
            self.offer_example(cause, place, reason);
        }
        for (delivery, record) in other.last_records {
            let last = self.last_records.entry(delivery).or_default();
            *last = record.max(*last);
        }
        for (delivery, spellings) in other.spellings {
            add_spellings(self.spellings.entry(delivery).or_default(), spellings);
        }
    }
}

fn add_all(totals: &mut BTreeMap<String, u64>, more: impl IntoIterator<Item = (String, u64)>) {
    more.into_iter()
        .filter(|(_, count)| *count > 0)
        .for_each(|(name, count)| *totals.entry(name).or_default() += count);
}

fn add_spellings(totals: &mut BTreeMap<String, Spellings>, more: impl IntoIterator<Item = (String, Spellings)>) {
    more.into_iter().for_each(|(attribute, spellings)| totals.entry(attribute).or_default().add(spellings));
}

fn add_rows(total: &mut Rows, more: &Rows) {
    total.read += more.read;
    total.filtered += more.filtered;
    total.quarantined += more.quarantined;
    total.accepted += more.accepted;
    total.inserted += more.inserted;
    total.updated += more.updated;
    total.unchanged += more.unchanged;
    total.discarded += more.discarded;
    total.superseded += more.superseded;
    total.created += more.created;
    total.linked += more.linked;
    total.deleted += more.deleted;
}
