//! Seeded random rules: whatever is accepted evaluates without a panic, and no row affects another.

use arrow::array::{Array, ArrayRef, RecordBatch};
use arrow::compute::concat;
use chrono_tz::Tz;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use sluicebox::rules::{Rule, Scope};

use crate::rules::{cells, dictionary_encoded, listed_functions, scope_of};

const ZONE: Tz = Tz::Europe__London;
const ROWS: usize = 24;

/// Each column's name, type and values, with `;` between them.
const COLUMNS: &[(&str, &str, &str)] = &[
    ("y", "tinyint", "0; -128; 127"),
    ("i", "int", "0; 1; -1; 2; 16; 2147483647; -2147483648"),
    ("l", "bigint", "0; 3; -1; 9223372036854775807; -9223372036854775808"),
    ("x", "double", "0; -0.5; 1e300; 5e-324; 'NaN'; '-inf'"),
    ("p", "decimal(10,2)", "0; -2.5; 99999999.99"),
    ("w", "decimal(38,38)", "0; -.99999999999999999999999999999999999999"),
    ("v", "decimal(38,0)", "7; 99999999999999999999999999999999999999"),
    ("b", "boolean", "true; false"),
    ("s", "string", r#"''; 'é😀'; '12'; 'a long text, with spaces'; '2024-03-31 01:30:00'; '{"a":[1]}'; '(é'"#),
    ("t", "string", r"'yyyy'; '$.a'; '%s é'; '\\'; 'UTC'; '9,9.9'; 'hour'; 'utf-16'"),
    ("bytes", "binary", "x''; x'ff'; x'41c3a9'"),
    ("d", "date", "'2024-02-29'; date_from_unix_date(2147483647); date_from_unix_date(-2147483648); '+262142-12-31'"),
    (
        "ts",
        "timestamp",
        "'2024-10-27 01:30:00'; timestamp_micros(9223372036854775807); timestamp_micros(-9223372036854775808)",
    ),
    ("clock", "time", "'00:00:00'; '23:59:59.999999'"),
    ("ym", "interval year to month", "'0-1'; make_ym_interval(0, -2147483648)"),
    ("dt", "interval day to second", "'1 00:00:01'; make_dt_interval(-106751991)"),
    ("xs", "array<int>", "array(); array(1, NULL, 1); array(0)"),
    ("ss", "array<array<string>>", "array(); array(array('a', NULL), NULL); array(array('é'))"),
    ("pair", "struct<a:int,b:string>", "struct(1, 'a'); struct(NULL, NULL)"),
];

const OPERATORS: [&str; 16] =
    ["+", "-", "*", "/", "%", "DIV", "||", "=", "<", "<=>", "AND", "OR", "&", "<<", "LIKE", "RLIKE"];
const CONSTANTS: [&str; 6] =
    ["NULL", "INTERVAL 2 DAYS", "make_interval(1, 2, 3)", "array()", "array(NULL)", "array(pair)"];

fn table(random: &mut StdRng) -> RecordBatch {
    let columns = COLUMNS.iter().map(|(name, data_type, values)| {
        let value = |sql| {
            Rule::parse(&format!("cast({sql} AS {data_type})"), &Scope::new()).expect(sql).evaluate(&[], 1).values
        };
        let pool: Vec<_> = values.split("; ").chain(["NULL"]).map(value).collect();
        // Kernels must also respect an array's offset.
        let drawn: Vec<_> = (0..=ROWS).map(|_| pool.choose(random).unwrap().as_ref()).collect();
        (name, concat(&drawn).unwrap().slice(1, ROWS))
    });
    RecordBatch::try_from_iter(columns).unwrap()
}

fn expression(random: &mut StdRng, functions: &[String], depth: usize) -> String {
    let (name, data_type, values) = COLUMNS.choose(random).unwrap();
    let operand = |random: &mut StdRng| {
        let depth = random.random_range(0..depth);
        expression(random, functions, depth)
    };
    match (depth, random.random_range(0..12)) {
        (0, 0) => CONSTANTS.choose(random).unwrap().to_string(),
        (0, 1..4) => values.split("; ").collect::<Vec<_>>().choose(random).unwrap().to_string(),
        (0, _) => name.to_string(),
        (_, 0) => format!("cast({} AS {data_type})", operand(random)),
        (_, 1) => format!("filter(array({}, NULL), item -> item = {})", operand(random), operand(random)),
        (_, 2..5) => format!("({} {} {})", operand(random), OPERATORS.choose(random).unwrap(), operand(random)),
        _ => {
            let arguments: Vec<_> = (0..random.random_range(1..=3)).map(|_| operand(random)).collect();
            format!("{}({})", functions.choose(random).unwrap(), arguments.join(", "))
        }
    }
}

fn rounds() -> usize {
    std::env::var("SLUICEBOX_RULE_ROUNDS").map_or(6000, |rounds| rounds.parse().unwrap())
}

#[test]
fn a_rows_result_depends_on_that_row_alone() {
    let random = &mut StdRng::seed_from_u64(1);
    let (data, functions) = (table(random), listed_functions());
    let encoded: Vec<_> = data.columns().iter().map(dictionary_encoded).collect();
    let (scope, mut accepted) = (scope_of(&data, ZONE), 0);
    for _ in 0..rounds() {
        let sql = expression(random, &functions, 2);
        let checked = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            let Ok(rule) = Rule::parse(&sql, &scope) else { return false };
            check(&rule, data.columns(), &encoded, random.random_range(0..ROWS));
            true
        }));
        accepted += usize::from(checked.unwrap_or_else(|_| panic!("{sql}")));
    }
    assert!(accepted > rounds() / 10, "only {accepted} rules were accepted");
}

fn check(rule: &Rule, columns: &[ArrayRef], encoded: &[ArrayRef], row: usize) {
    let evaluated = rule.evaluate(columns, ROWS);
    assert_eq!((evaluated.values.len(), evaluated.values.data_type()), (ROWS, rule.data_type()));
    assert!(evaluated.errors.is_sorted_by(|a, b| a.row < b.row));
    // A failure inside Arrow is a bug in a kernel, not a fault of the row.
    assert!(evaluated.errors.iter().all(|error| !error.message.contains(" error: ")), "{:?}", evaluated.errors);

    let all = cells(rule, columns, ROWS);
    assert_eq!(cells(rule, encoded, ROWS), all);
    let slice = |rows: usize| columns.iter().map(|column| column.slice(row, rows)).collect::<Vec<_>>();
    assert_eq!(cells(rule, &slice(1), 1), all[row..=row]);
    assert_eq!(cells(rule, &slice(0), 0), []);
}

#[test]
fn mangled_text_is_accepted_or_refused_with_a_message() {
    let random = &mut StdRng::seed_from_u64(2);
    let (scope, functions) = (scope_of(&table(random), ZONE), listed_functions());
    let noise =
        ["'", "\"", "`", "\\", "(", ")", "[", ".", ",", "é", "-", "e", "/*", " NOT ", " INTERVAL ", "->", "9", "::"];
    let mut refused = 0;
    for _ in 0..rounds() {
        let mut parts: Vec<_> = expression(random, &functions, 2).chars().map(String::from).collect();
        for _ in 0..random.random_range(1..3) {
            let at = random.random_range(0..parts.len());
            parts[at] = noise.choose(random).unwrap().to_string();
        }
        if let Err(error) = Rule::parse(&parts.concat(), &scope) {
            assert!(!error.message.is_empty());
            refused += 1;
        }
    }
    assert!((rounds() / 2..rounds()).contains(&refused));
}
