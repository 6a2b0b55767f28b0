//! Rules over small batches.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, Decimal128Array, DictionaryArray, Int64Array, StringViewArray, UInt32Array};
use arrow::datatypes::DataType;
use arrow::util::display::array_value_to_string;

use super::*;

fn show(evaluated: &Evaluated) -> Vec<String> {
    let cell = |row| match evaluated.errors.iter().find(|error| error.row == row) {
        Some(error) => format!("!{}", error.message),
        None if evaluated.values.is_null(row) => "null".to_owned(),
        None => array_value_to_string(&evaluated.values, row).unwrap(),
    };
    (0..evaluated.values.len()).map(cell).collect()
}

fn batch() -> (Scope, Vec<ArrayRef>) {
    let words = StringViewArray::from(vec!["open", "7", "unused"]);
    let keys: UInt32Array = [Some(0), Some(1), None].into_iter().cycle().take(9).collect();
    let prices = Decimal128Array::from(vec![1999; 9]).with_precision_and_scale(10, 2).unwrap();
    let counts = Int64Array::from_iter([Some(2), Some(0), None].into_iter().cycle().take(9));
    let mut scope = Scope::new();
    scope.add(None, "status", DataType::Utf8View);
    scope.add(None, "Price", prices.data_type().clone());
    scope.add(None, "n", DataType::Int64);
    (scope, vec![Arc::new(DictionaryArray::new(keys, Arc::new(words))), Arc::new(prices), Arc::new(counts)])
}

#[test]
fn an_error_marks_its_row_alone() {
    let (scope, columns) = batch();
    for (sql, expected) in [
        ("upper(status) as status", ["OPEN", "7", "null"]),
        ("coalesce(status, 'none')", ["open", "7", "none"]),
        ("status IN ('open', 'closed')", ["true", "false", "null"]),
        ("cast(status AS int)", ["!the text is not a valid int", "7", "null"]),
        ("try_cast(status AS int)", ["null", "7", "null"]),
        ("n * price", ["39.98", "0.00", "null"]),
        ("3 / n", ["1.5", "!division by zero", "null"]),
        ("n <> 0 AND 3 / n > 1", ["true", "false", "null"]),
        ("CASE WHEN n = 0 THEN -1 ELSE 7 DIV n END", ["3", "-1", "null"]),
        ("date_format(DATE '2024-02-28' + int(n), 'd MMM yy')", ["1 Mar 24", "28 Feb 24", "null"]),
        (r"regexp_replace(status, '(\\w)', '$1.') || '!'", ["o.p.e.n.!", "7.!", "null"]),
    ] {
        let rule = Rule::parse(sql, &scope).unwrap();
        assert_eq!(show(&rule.evaluate(&columns, 9))[..3], expected, "{sql}");
    }
}

#[test]
fn an_attribute_never_loses_a_fraction() {
    let (scope, columns) = batch();
    let rule = Rule::parse("(n + 1) / 2 + n", &scope).unwrap().cast_to(&DataType::Int64).unwrap();
    assert_eq!(rule.evaluate(&columns, 9).errors.len(), 6);
    let rule = Rule::parse("n / 2", &scope).unwrap().cast_to(&DataType::Int64).unwrap();
    assert_eq!(show(&rule.evaluate(&columns, 9))[..3], ["1", "0", "null"]);
}

#[tokio::test]
async fn a_query_speaks_the_same_dialect() {
    let state = session(datafusion::execution::SessionStateBuilder::new()).build();
    let sql =
        "SELECT upper(K), sum(v) / 2, count(*) FROM VALUES ('a', 1), ('a', 2) AS t(k, v) WHERE v > 0 GROUP BY upper(k)";
    let plan = plan_query(&state, sql).await.unwrap();
    let batches = datafusion::dataframe::DataFrame::new(state, plan).collect().await.unwrap();
    let table = arrow::util::pretty::pretty_format_batches(&batches).unwrap().to_string();
    assert!(table.contains("| upper(K) | (sum(v) / 2) | count(*) |") && table.contains("| 1.5 "), "{table}");
}
