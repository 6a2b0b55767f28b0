//! The examples of Spark's function reference, from `$SLUICEBOX_SHARED/data/spark-functions`.

use std::path::PathBuf;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, IntervalUnit};
use chrono_tz::Tz;
use serde::Deserialize;

use crate::rules::{context, query, rows, same_double};

#[derive(Deserialize)]
struct Examples {
    tests: Vec<Example>,
}

#[derive(Deserialize)]
struct Example {
    input: Input,
}

#[derive(Deserialize)]
struct Input {
    query: String,
    /// The rows, with tabs between their values.
    result: Vec<String>,
}

/// Examples whose printed result depends on something that they do not state, by a part of their SQL.
const SET_ASIDE: &[(&str, &[&str])] = &[
    ("the clock", &["current_date", "curdate(", "current_time", "now(", "localtimestamp(", "unix_timestamp()"]),
    ("randomness", &["rand(", "randn(", "random(", "randstr(", "uniform("]),
    (
        "the time zone",
        &[
            "convert_timezone('Europe/Brussels', timestamp_ntz",
            "from_unixtime(",
            "unix_timestamp('2016",
            "'CET')",
            "timestamp_micros(",
            "timestamp_millis(",
            "timestamp_seconds(",
        ],
    ),
    ("spark.sql.parser.escapedStringLiterals", &["escapedStringLiterals", r"'%SystemDrive%\Users\John'"]),
];

fn examples() -> Vec<Input> {
    let shared = std::env::var_os("SLUICEBOX_SHARED").map_or_else(|| "../shared".into(), PathBuf::from);
    let files = std::fs::read_dir(shared.join("data/spark-functions")).expect("$SLUICEBOX_SHARED lacks the examples");
    let mut files: Vec<_> = files.map(|file| file.unwrap().path()).collect();
    files.retain(|file| file.extension().is_some_and(|extension| extension == "json"));
    files.sort();
    let read = |file| serde_json::from_slice::<Examples>(&std::fs::read(file).unwrap()).unwrap().tests;
    files.iter().flat_map(read).map(|example| example.input).collect()
}

/// Whether a value, as a cast spells it, is the one that Spark's shell printed.
fn is_printed_as(value: Option<&str>, data_type: &DataType, printed: &str) -> bool {
    let Some(value) = value else { return printed == "NULL" };
    let quoted = || value.split('\'').nth(1).unwrap_or_default();
    match data_type {
        DataType::Float64 => same_double(value, printed),
        DataType::Interval(IntervalUnit::YearMonth) => quoted() == printed,
        DataType::Duration(_) => quoted() == printed.trim_end_matches('0').trim_end_matches('.'),
        DataType::List(_) => value == printed.replace("\",\"", ", ").replace('"', ""),
        _ => value == printed,
    }
}

/// The examples have lost the white space around their lines, and their empty lines.
fn is_right(batch: &RecordBatch, printed: &[String]) -> bool {
    let mut own = rows(batch, Tz::UTC);
    own.retain(|row| *row != [Some(String::new())]);
    let same_row = |(own, printed): (&Vec<Option<String>>, &String)| {
        let mut values =
            own.iter().map(|value| value.as_deref().map(str::trim)).zip(batch.columns()).zip(printed.split('\t'));
        own.len() == printed.split('\t').count()
            && values.all(|((value, column), printed)| is_printed_as(value, column.data_type(), printed))
    };
    own.len() == printed.len() && own.iter().zip(printed).all(same_row)
}

#[tokio::test]
#[ignore = "needs the shared data"]
async fn conformance_spark_examples_are_right_or_refused() {
    let (context, examples) = (context(Tz::UTC), examples());
    let (mut right, mut refused, mut wrong) = (0, 0, Vec::new());
    for Input { query: sql, result } in &examples {
        if let Some((reason, _)) = SET_ASIDE.iter().find(|(_, parts)| parts.iter().any(|part| sql.contains(part))) {
            println!("set aside, for {reason}: {sql}");
        } else if let Err(error) = sluicebox::rules::plan_query(&context.state(), sql).await {
            println!("refused: {sql} {error}");
            refused += 1;
        } else {
            match query(&context, sql).await {
                Ok(batch) if is_right(&batch, result) => right += 1,
                other => wrong.push(format!("{sql} {:?}, not {result:?}", other.map(|batch| rows(&batch, Tz::UTC)))),
            }
        }
    }
    let set_aside = examples.len() - right - refused - wrong.len();
    println!(
        "{} examples: {right} right, {} wrong, {refused} refused, {set_aside} set aside",
        examples.len(),
        wrong.len()
    );
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
    assert!(right * 100 >= examples.len() * 80 && right > 0);
}
