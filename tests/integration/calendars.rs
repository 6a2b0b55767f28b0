//! Fiscal years, the user's own calendar, and partitioned folders.

use std::collections::BTreeMap;

use crate::project::{Project, files_under};

fn model(calendar: &str, kind: &str) -> String {
    format!(
        "{{entity: e, key: [id], calendar: {{key: at, {calendar}}}, input: {{time_zone: Asia/Tokyo}},
          attributes: [{{name: id, type: integer}}, {{name: at, type: {kind}}}]}}"
    )
}

/// The ids in each folder under the published table.
fn folders(project: &Project) -> Vec<String> {
    let (root, mut ids) = (project.path("lake/data/e"), BTreeMap::new());
    for file in files_under(&root) {
        let folder = file.parent().unwrap().strip_prefix(&root).unwrap().display().to_string();
        ids.insert(folder.clone(), project.published(&format!("data/e/{folder}"), "id").join(","));
    }
    ids.into_iter().map(|(folder, ids)| format!("{folder}: {ids}")).collect()
}

#[test]
fn a_fiscal_year_may_start_on_any_day() {
    let calendar = "fiscal_start: 6 April, attributes: [fiscal_year, fiscal_quarter, fiscal_month]";
    let days = "id,at\n1,2026-04-05\n2,2026-04-06\n3,2026-07-05\n4,2027-01-06\n";
    let project = Project::with(&[("m.yaml", &model(calendar, "date")), ("e.csv", days)]);
    project.load(&["m.yaml", "e.csv"]);
    assert_eq!(
        project.published("data/e", "id calendar_fiscal_year calendar_fiscal_quarter calendar_fiscal_month"),
        ["1|2026|4|12", "2|2027|1|1", "3|2027|1|3", "4|2027|4|10"]
    );
}

#[test]
fn a_calendar_table_is_loaded_first_and_joined_on_the_local_day() {
    let days = "{entity: days, key: [day], attributes: [{name: opens, type: date}, {name: day, type: date}, {name: year, type: character}]}";
    let project = Project::with(&[
        ("m.yaml", &model("table: days, attributes: [year, month]", "timestamp")),
        ("days.yaml", days),
        ("days.csv", "opens,day,year\n2026-01-01,2026-02-01,FY26\n"),
        ("e.csv", "id,at\n1,2026-01-31T20:00:00Z\n2,2026-01-31T10:00:00Z\n3,\n"),
        ("p.yaml", "{pipeline: p, steps: [{load: m.yaml, from: e.csv}, {load: days.yaml, from: days.csv}]}"),
    ]);
    project.refused(2, &["load", "m.yaml", "e.csv"], &["the calendar `days` has not been loaded"]);
    project.json(0, &["run", "p.yaml"]);
    assert_eq!(project.published("data/e", "id calendar_year calendar_month"), ["1|FY26|2", "3|null|null"]);
    assert_eq!(project.published("quarantine/e", "id _cause"), ["2|REFERENCE_UNKNOWN"]);
}

#[test]
fn partitions_follow_merges_reloads_and_changes_of_the_model() {
    let project = Project::with(&[
        ("m.yaml", &model("partition: month", "timestamp")),
        ("a.csv", "id,at\n1,2026-01-05\n2,2026-01-31T20:00:00Z\n3,\n4,2025-12-31\n"),
        ("b.csv", "id,at\n4,2026-01-09\n5,2026-03-01\n"),
        ("c.csv", "id,at\n1,2026-03-02\n"),
    ]);
    let null = "year=__HIVE_DEFAULT_PARTITION__/month=__HIVE_DEFAULT_PARTITION__: 3";
    project.load(&["m.yaml", "a.csv"]);
    assert_eq!(folders(&project), ["year=2025/month=12: 4", "year=2026/month=1: 1", "year=2026/month=2: 2", null]);
    project.load(&["m.yaml", "b.csv"]);
    assert_eq!(folders(&project), ["year=2026/month=1: 1,4", "year=2026/month=2: 2", "year=2026/month=3: 5", null]);
    assert!(!project.path("lake/data/e/year=2025").exists());

    // Each reload tells the past again, over the files that the one before it rearranged.
    project.write("b.csv", "id,at\n5,2026-03-01\n6,2026-02-01\n");
    project.load(&["m.yaml", "b.csv", "--reload"]);
    project.load(&["m.yaml", "c.csv"]);
    project.write("c.csv", "id,at\n6,2026-03-02\n");
    project.load(&["m.yaml", "c.csv", "--reload"]);
    let months =
        ["year=2025/month=12: 4", "year=2026/month=1: 1", "year=2026/month=2: 2", "year=2026/month=3: 5,6", null];
    assert_eq!(folders(&project), months);

    project.write("m.yaml", model("partition: year", "timestamp"));
    project.json(0, &["model", "push", "m.yaml"]);
    assert_eq!(folders(&project), ["year=2025: 4", "year=2026: 1,2,5,6", "year=__HIVE_DEFAULT_PARTITION__: 3"]);
    project.write("m.yaml", model("", "timestamp"));
    project.json(0, &["model", "push", "m.yaml"]);
    assert_eq!(folders(&project), [": 1,2,3,4,5,6"]);
}

#[test]
fn rows_beyond_memory_still_make_one_file_for_each_partition() {
    let model = "{entity: e, calendar: {key: at, partition: day},
                  attributes: [{name: day, type: integer}, {name: at, type: date}, {name: text, type: character}]}";
    let filler = "x".repeat(400);
    let rows = (0..30_000).map(|row| (row, row * 11 % 28 + 1));
    let rows: String = rows.map(|(row, day)| format!("{day},2026-02-{day:02},{row}{filler}\n")).collect();
    let project = Project::with(&[("m.yaml", model), ("e.csv", &format!("day,at,text\n{rows}"))]);
    project.load(&["m.yaml", "e.csv", "--memory", "5M"]);
    assert_eq!(files_under(&project.path("lake/data/e")).len(), 28);
    // The folders have other names, since a column is called `day`.
    let ninth = project.published("data/e/partition_year=2026/partition_month=2/partition_day=9", "day");
    assert_eq!(ninth, vec!["9"; (0..30_000).filter(|row| row * 11 % 28 == 8).count()]);
    assert_eq!(project.sql("SELECT count(*), count(DISTINCT text) FROM e"), ["30000|30000"]);
}
