//! The JSON reader against `serde_json`, on random and damaged records.

use arrow::array::{Array, AsArray};
use rand::prelude::*;
use serde_json::{Value, json};

use super::*;
use crate::model::Model;

const NAMES: [&str; 3] = ["a", "b", "a_rather_long_key_that_needs_two_loads"];

fn random_value(random: &mut StdRng, depth: usize) -> Value {
    let pieces =
        ["\"", "\\", "\\\\", "]", "}", "{", ",", "\n", "é", "😀", " ", "x", "a value that does not fit a view"];
    let count = random.random_range(0..4);
    match random.random_range(0..if depth < 3 { 8 } else { 6 }) {
        0 => Value::Null,
        1 => json!(random.random_bool(0.5)),
        2 => json!(random.random::<i64>() >> random.random_range(0..64)),
        3 => json!(f64::from(random.random::<i16>()) / 8.0),
        4 | 5 => json!((0..count * 2).map(|_| *pieces.choose(random).unwrap()).collect::<String>()),
        6 => (0..count).map(|_| random_value(random, depth + 1)).collect(),
        _ => random_record(random, depth + 1),
    }
}

fn random_record(random: &mut StdRng, depth: usize) -> Value {
    let mut names = [&NAMES[..], &["other"]].concat();
    names.retain(|_| random.random_bool(0.8));
    if random.random_bool(0.2) {
        names.shuffle(random);
    }
    Value::Object(names.into_iter().map(|name| (name.to_owned(), random_value(random, depth))).collect())
}

/// Each record's fields, or `None` where it did not parse.
fn read(layout: &Layout, text: &str, read_size: usize) -> Vec<Option<Vec<Option<String>>>> {
    let attributes = NAMES.map(|name| json!({"name": name, "type": "character"}));
    let model = Model::parse("model", &json!({"entity": "e", "attributes": attributes}).to_string()).unwrap();
    let (finder, mut all) = (Wanted::new(&model).finder(), Vec::new());
    let stream = Box::new(io::Cursor::new(text.to_owned()));
    for cut in Cutter::new(stream, layout.walk(), 5, |_, _| false).reading(read_size) {
        let Ok(Cut { text, spans, .. }) = cut else { panic!("cannot cut {text:?}") };
        let text = String::from_utf8(text).unwrap() + table::PADDING;
        let records = layout.parse(&text, &spans, &finder).finish().into_records(text.clone().into(), 1);
        records.columns.iter().for_each(|column| column.to_data().validate_full().unwrap());
        all.extend((0..records.len).map(|row| {
            let columns = records.columns.iter().map(|column| column.as_string_view());
            let fields = columns.map(|column| column.is_valid(row).then(|| column.value(row).to_owned()));
            records.unsplit.iter().all(|unsplit| unsplit.row != row).then(|| fields.collect())
        }));
    }
    all
}

fn agrees(record: &Value, fields: &[Option<String>]) -> bool {
    NAMES.iter().zip(fields).all(|(name, field)| match (&record[name], field) {
        (Value::Null, field) => field.is_none(),
        (Value::String(text), field) => field.as_ref() == Some(text),
        (other, field) => field.as_ref().is_some_and(|field| serde_json::from_str::<Value>(field).unwrap() == *other),
    })
}

#[test]
fn every_layout_gives_the_same_records_wherever_it_is_cut() {
    for seed in 0..150 {
        let mut random = StdRng::seed_from_u64(seed);
        let records: Vec<_> = (0..random.random_range(0..12)).map(|_| random_record(&mut random, 0)).collect();
        let wrapped = json!({"meta": random_value(&mut random, 0), "page": {"data": records, "next": null}});
        for (layout, text) in [
            (Layout::Lines, records.iter().map(|record| format!("{record}\r\n \n")).collect()),
            (Layout::Json(Vec::new()), json!(records).to_string()),
            (Layout::Json(Vec::new()), records.iter().map(|record| format!("{record:#}")).collect()),
            (Layout::Json(vec!["page".into(), "data".into()]), format!("{wrapped:#}")),
        ] {
            let read = read(&layout, &text, random.random_range(1..200));
            assert_eq!(read.len(), records.len(), "seed {seed}: {text}");
            assert!(records.iter().zip(&read).all(|(a, b)| agrees(a, b.as_ref().unwrap())), "seed {seed}: {text}");
        }
    }
}

#[test]
fn a_line_that_is_cut_short_or_lacks_a_mark_costs_no_other() {
    for seed in 0..300 {
        let mut random = StdRng::seed_from_u64(seed);
        let damaged = |_| {
            let mut line = random_record(&mut random, 0).to_string();
            let (at, mark) = line.char_indices().skip(1).choose(&mut random).unwrap();
            match random.random_range(0..3) {
                0 => line.truncate(at),
                1 if "{}[]:".contains(mark) => drop(line.remove(at)),
                _ => {}
            }
            line
        };
        let lines: Vec<String> = (0..10).map(damaged).collect();
        let read = read(&Layout::Lines, &lines.join("\n"), 64);
        assert_eq!(read.len(), lines.len());
        for (line, fields) in lines.iter().zip(read) {
            match (serde_json::from_str::<Value>(line), fields) {
                (Ok(record), Some(fields)) => assert!(agrees(&record, &fields), "seed {seed}: {line}"),
                (Ok(_), None) => assert!(NAMES.iter().any(|name| line.matches(&format!("\"{name}\"")).count() > 1)),
                (Err(_), fields) => assert_eq!(fields, None, "seed {seed}: {line}"),
            }
        }
    }
}

#[test]
fn lines_are_counted_the_same_in_blocks_of_any_size() {
    let text = b"{}\r\n\r\n  \n{\"a\": 1}\n \t{}\r{}";
    for size in 1..text.len() {
        let mut indexer = lines::Indexer::new(0);
        text.chunks(size).for_each(|block| indexer.fold(lines::look(block)));
        assert_eq!(indexer.finish(9), Some(vec![Chunk { bytes: 0..text.len() as u64, records: 1..5 }]));
    }
}
