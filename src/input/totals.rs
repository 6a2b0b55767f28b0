//! The row of totals that a report ends with. Loaded as a record, it would count everything twice.

use arrow::array::{Array, AsArray};

use super::delivery::{Records, Unsplit};

const LABELS: &str = "total,totals,grand total,subtotal,sum,balance,closing balance,summe,gesamt,gesamtsumme,saldo,endsaldo,\
                      totale,totaal,total général,somme,solde,suma,summa,razem,итого,合計,合计";

/// Lines such as "Printed by ..." may follow the totals.
const MOST_FOOTERS: usize = 5;

/// Marks the last record, and any footers after it, as faulty if it has such a label, numbers after it, and no other word, and
/// leaves blank a field that the record before it fills. A firm or a category that is called Total has its other fields.
pub(super) fn set_aside(records: &mut Records) {
    let fields = |row: usize| -> Vec<&str> {
        let columns = records.columns.iter().filter_map(|column| column.as_string_view_opt());
        columns.map(|column| if column.is_valid(row) { column.value(row).trim() } else { "" }).collect()
    };
    let filled = |row: usize| Vec::from_iter(fields(row).into_iter().filter(|field| !field.is_empty()));
    let is_footer = |row: &usize| match filled(*row)[..] {
        [only] => only.contains(' ') && only.contains(char::is_alphabetic),
        ref others => others.is_empty(),
    };
    let Some(row) = (1..records.len).rev().take(MOST_FOOTERS + 1).find(|row| !is_footer(row)) else { return };
    let is_label = |field: &str| LABELS.split(',').any(|label| label == field.trim_end_matches(':').to_lowercase());
    let is_figure = |field: &str| field.contains(|c: char| c.is_ascii_digit()) && !field.contains(char::is_alphabetic);
    let (earlier, last) = (fields(row - 1), fields(row));
    let (figures, words): (Vec<&str>, Vec<&str>) =
        last.iter().filter(|field| !field.is_empty()).partition(|field| is_figure(field));
    let has_gap = earlier.iter().zip(&last).any(|(earlier, last)| !earlier.is_empty() && last.is_empty());
    if matches!(words[..], [word] if is_label(word)) && figures.last() == filled(row).last() && has_gap {
        let whole = (row..records.len).filter(|row| records.unsplit.iter().all(|unsplit| unsplit.row != *row));
        let set_aside = |row| Unsplit {
            row,
            record: serde_json::Value::from(fields(row)).to_string(),
            fault: "the file seems to end with a total of its rows: to load that, set `input.keep_total_row`".into(),
        };
        let found: Vec<_> = whole.map(set_aside).collect();
        records.unsplit.extend(found);
    }
}
