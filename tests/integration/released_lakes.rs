//! A lake of each released format opens whole, and can be worked on.

use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::project::{Project, files_under};

fn folder(format: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/lakes").join(format)
}

fn opened(format: &str) -> Project {
    let mut project = Project::new();
    project.mask_key = "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef";
    for file in files_under(&folder(format).join("lake")) {
        project.write(file.strip_prefix(folder(format)).unwrap().to_str().unwrap(), std::fs::read(&file).unwrap());
    }
    project.json(0, &["verify"]);
    project
}

/// Rows in some order, with only the columns of `model`: a later version may add others.
fn comparable(rows: &Value, model: &Value) -> Vec<String> {
    let names = || model[0].as_object().into_iter().flat_map(|row| row.keys());
    let row = |row: &Value| names().map(|name| format!("{name}={} ", row[name])).collect::<String>();
    let mut rows: Vec<_> = rows.as_array().unwrap().iter().map(row).collect();
    rows.sort();
    rows
}

#[test]
fn format_1_has_every_row_of_every_table() {
    let (project, tables) = (opened("format-1"), files_under(&folder("format-1").join("tables")));
    assert!(tables.len() > 30);
    for file in tables {
        let table = file.file_stem().unwrap().to_str().unwrap();
        let written: Value = serde_json::from_slice(&std::fs::read(&file).unwrap()).unwrap();
        let read = project.json(0, &["sql", &format!("SELECT * FROM {table}")]);
        assert_eq!(comparable(&read, &written), comparable(&written, &written), "{table}");
    }
    assert_eq!(project.published("data/visits", "id minutes"), ["1|11", "2|20"]);
}

#[test]
fn format_1_takes_loads_and_actions_and_rolls_back_its_past() {
    let project = opened("format-1");
    project.json(0, &["quarantine", "resubmit", "visits", "--all", "--set", "minutes=30"]);
    project.json(0, &["batch", "rollback", "10"]);
    assert_eq!(project.published("data/visits", "id minutes"), ["1|10", "2|20", "3|30"]);

    let email = project.sql("SELECT email FROM golden.customer WHERE _golden_id = 1").remove(0);
    project.write("new.csv", format!("account,company,email\nnew,Same again,{email}\n"));
    project.load(&["customer", "new.csv", "--source", "webshop"]);
    assert_eq!(project.sql("SELECT _candidates FROM quarantine.customer WHERE id = 'new'"), ["[1]"]);
    project.json(0, &["stage", "commit", "customer", "trial"]);
    project.json(0, &["verify", "--dry-run"]);
}
