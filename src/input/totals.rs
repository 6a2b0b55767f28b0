//! The row of totals that a report ends with. Loaded as a record, it would count everything twice.

use arrow::array::{Array, AsArray};

use super::delivery::{Records, Unsplit};

const LABELS: &str = "total,totals,grand total,subtotal,sum,balance,closing balance,summe,gesamt,gesamtsumme,saldo,endsaldo,\
                      totale,totaal,total général,somme,solde,suma,summa,razem,итого,合計,合计";

/// Marks the last record as faulty if it has such a label, numbers, and nothing else, and leaves blank a field that
/// the record before it fills. A firm or a category that is called Total has its other fields.
pub(super) fn set_aside(records: &mut Records) {
    let Some(before) = records.len.checked_sub(2) else { return };
    let fields = |row: usize| -> Vec<&str> {
        let columns = records.columns.iter().filter_map(|column| column.as_string_view_opt());
        columns.map(|column| if column.is_valid(row) { column.value(row).trim() } else { "" }).collect()
    };
    let is_label = |field: &str| LABELS.split(',').any(|label| label == field.trim_end_matches(':').to_lowercase());
    let is_figure = |field: &str| field.contains(|c: char| c.is_ascii_digit()) && !field.contains(char::is_alphabetic);
    let (earlier, last) = (fields(before), fields(before + 1));
    let (figures, words): (Vec<&str>, Vec<&str>) =
        last.iter().filter(|field| !field.is_empty()).partition(|field| is_figure(field));
    let has_gap = earlier.iter().zip(&last).any(|(earlier, last)| !earlier.is_empty() && last.is_empty());
    if matches!(words[..], [word] if is_label(word)) && !figures.is_empty() && has_gap {
        let fault = "the last row looks like a total of the others: to load it, set `input.keep_total_row`".into();
        let record = serde_json::Value::from(last).to_string();
        records.unsplit.push(Unsplit { row: before + 1, record, fault });
    }
}
