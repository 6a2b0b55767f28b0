//! Every listed function against Spark itself, on generated rows with nulls and edge values.
//!
//! Spark's answers come from `tests/conformance/spark_answers.py`, which this runs with `python3` unless
//! `$SLUICEBOX_SPARK_ANSWERS` names a file that it wrote.

use std::path::PathBuf;
use std::process::Command;

use arrow::array::RecordBatch;
use arrow::compute::concat;
use chrono_tz::Tz;
use indexmap::IndexMap;
use serde::Deserialize;
use sluicebox::rules::{Rule, Scope};

use crate::rules::{Cell, cells, context, dictionary_encoded, listed_functions, query, rows, same_double, scope_of};

#[derive(Deserialize)]
struct Answers {
    version: String,
    time_zone: String,
    /// Each cell as SQL.
    columns: IndexMap<String, Vec<String>>,
    expressions: Vec<Expression>,
    queries: Vec<Query>,
}

#[derive(Deserialize)]
struct Expression {
    sql: String,
    /// `None` if Spark refuses the expression.
    r#type: Option<String>,
    /// `None` for a row that fails.
    #[serde(default)]
    values: Vec<Option<[Option<String>; 1]>>,
}

#[derive(Deserialize)]
struct Query {
    sql: String,
    /// `None` if the query fails.
    rows: Option<Vec<Vec<Option<String>>>>,
}

fn ask_spark() -> Answers {
    let folder = tempfile::tempdir().unwrap();
    let file = std::env::var_os("SLUICEBOX_SPARK_ANSWERS").map(PathBuf::from).unwrap_or_else(|| {
        let file = folder.path().join("answers.json");
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/conformance/spark_answers.py");
        let status = Command::new("python3").args(["-B", script]).arg(&file).current_dir(&folder).status().unwrap();
        assert!(status.success(), "Spark did not answer; this needs Java and PySpark");
        file
    });
    serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap()
}

fn table(answers: &Answers, zone: Tz) -> RecordBatch {
    let scope = Scope::new().with_time_zone(zone);
    let columns = answers.columns.iter().map(|(name, cells)| {
        let cells: Vec<_> = cells.iter().map(|sql| Rule::parse(sql, &scope).expect(sql).evaluate(&[], 1)).collect();
        assert!(cells.iter().all(|cell| cell.errors.is_empty()), "a cell of {name} fails");
        (name, concat(&cells.iter().map(|cell| cell.values.as_ref()).collect::<Vec<_>>()).unwrap())
    });
    RecordBatch::try_from_iter(columns).unwrap()
}

/// How our answer differs from Spark's, if it does.
fn difference(expression: &Expression, data: &RecordBatch, scope: &Scope, answers: &Answers) -> Option<String> {
    let (rule, wanted_type) = match (Rule::parse(&expression.sql, scope), &expression.r#type) {
        (Ok(rule), Some(wanted)) => (rule, wanted),
        (Ok(_), None) => return Some("Spark refuses it".to_owned()),
        (Err(error), Some(_))
            if expression
                .values
                .iter()
                .flatten()
                .flatten()
                .any(|value| value.as_ref().is_some_and(|value| value != "null")) =>
        {
            return Some(error.message);
        }
        (Err(_), _) => return None,
    };
    let type_rule = Rule::parse(&format!("typeof({})", expression.sql), scope).unwrap();
    let own_type = cells(&type_rule, &[], 1).remove(0).unwrap().unwrap();
    if own_type != *wanted_type {
        return Some(format!("its type is {own_type}, not {wanted_type}"));
    }
    let own = cells(&rule, data.columns(), data.num_rows());
    if own != cells(&rule, &data.columns().iter().map(dictionary_encoded).collect::<Vec<_>>(), data.num_rows()) {
        return Some("dictionary-encoded text gives another result".to_owned());
    }
    let agrees = |own: &Cell, wanted: &Option<[Option<String>; 1]>| match (own, wanted) {
        (Ok(Some(own)), Some([Some(wanted)])) => match own_type.as_str() {
            "double" => same_double(own, wanted),
            // Before version 19, Java does not always print the shortest digits.
            "float" => own == wanted || own.parse::<f32>().map(f32::to_bits) == wanted.parse().map(f32::to_bits),
            _ => own == wanted,
        },
        (own, wanted) => matches!((own, wanted), (Ok(None), Some([None])) | (Err(_), None)),
    };
    let wrong: Vec<_> = (0..own.len()).filter(|row| !agrees(&own[*row], &expression.values[*row])).collect();
    let row = *wrong.first()?;
    let inputs: Vec<_> = rule.columns().iter().map(|column| &answers.columns[*column][row]).collect();
    Some(format!("{} rows, as {inputs:?}: {:?}, not {:?}", wrong.len(), own[row], expression.values[row]))
}

/// `tests/conformance/spark_queries.py` records the answers.
#[tokio::test]
async fn queries_have_sparks_recorded_answers() {
    let mut cases = include_str!("spark_queries.txt").trim_end().split("\n\n");
    let (tables, context, mut differences) = (cases.next().unwrap(), context(Tz::UTC), Vec::new());
    for case in cases {
        let [sql, names, wanted @ ..] = &Vec::from_iter(case.lines())[..] else { panic!("no answer to {case}") };
        let own = query(&context, &format!("{tables} {sql}")).await.map(|batch| {
            let line = |row: Vec<Option<String>>| {
                Vec::from_iter(row.iter().map(|cell| cell.as_deref().unwrap_or("null"))).join("|") + ";"
            };
            let mut lines: Vec<_> = rows(&batch, Tz::UTC).into_iter().map(line).collect();
            if !sql.ends_with("-- in order") {
                lines.sort();
            }
            (Vec::from_iter(batch.schema().fields().iter().map(|field| field.name().clone())), lines)
        });
        let is_named = |own: &[String]| names.split('|').zip(own).all(|(name, own)| name == "?" || name == own);
        if !own.as_ref().map_or(*names == "fails", |(own, lines)| is_named(own) && lines == wanted) {
            differences.push(format!("{case}\nbut {own:?}"));
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n\n"));
}

#[tokio::test]
#[ignore = "needs Java and PySpark"]
async fn conformance_spark_agrees_on_generated_rows() {
    let answers = ask_spark();
    let zone: Tz = answers.time_zone.parse().unwrap();
    let data = table(&answers, zone);
    let scope = scope_of(&data, zone);
    let mut differences: Vec<_> = (answers.expressions.iter())
        .filter_map(|case| Some(format!("{}: {}", case.sql, difference(case, &data, &scope, &answers)?)))
        .collect();

    let context = context(zone);
    context.register_batch("data", data.clone()).unwrap();
    for Query { sql, rows: wanted } in &answers.queries {
        let own = query(&context, sql).await.map(|batch| rows(&batch, zone));
        if own.as_ref().ok() != wanted.as_ref() {
            differences.push(format!("{sql}: {:.400}, not {:.400}", format!("{own:?}"), format!("{wanted:?}")));
        }
    }

    let accepted = answers.expressions.iter().filter(|case| case.r#type.is_some());
    let words: Vec<_> = accepted.flat_map(|case| case.sql.split(|c: char| !c.is_alphanumeric() && c != '_')).collect();
    let untested =
        listed_functions().into_iter().filter(|name| !words.iter().any(|word| word.eq_ignore_ascii_case(name)));
    differences.extend(untested.map(|name| format!("{name}: no case calls it")));

    let (expressions, queries) = (answers.expressions.len(), answers.queries.len());
    println!("Spark {}: {expressions} expressions on {} rows, and {queries} queries", answers.version, data.num_rows());
    assert!(differences.is_empty(), "{} differences:\n{}", differences.len(), differences.join("\n"));
}
