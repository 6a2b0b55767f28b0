//! Rollback, history, compact and vacuum, as a user meets them.

use crate::project::{Project, files_under};

const KEYED: &str = "entity: t\nkey: [id]\nattributes: [{name: id, type: integer}, {name: v, type: character}]\n";
const CHILD: &str = "entity: c\nparents: [{entity: t, keys: {id: id}}]\nattributes: [{name: id, type: integer}]\n";
const FAMILY: &str = "pipeline: p\nsteps:\n  - {load: t.yaml, from: t*.csv}\n  - {load: c.yaml, from: c*.csv}\n";
const HUB: &str = "entity: h
attributes: [{name: id, type: character}, {name: email, type: character}, {name: city, type: character}]
hub: {id: id, sources: {a: {}, b: {}}, match: [{name: email, all: [{exact: email}]}]}\n";
const PERIODS: &str = "SELECT id, v, _valid_from_batch, _valid_to_batch FROM history.t ORDER BY 1, 3";

fn keyed(files: &[&str]) -> Project {
    let project = Project::with(&[("t.yaml", KEYED)]);
    for (number, rows) in files.iter().enumerate() {
        project.send(&format!("t{number}.csv"), &format!("id,v\n{rows}\n"), &["--delete-when", "v = 'gone'"]);
    }
    project
}

fn stored_files(project: &Project) -> usize {
    files_under(&project.path("lake/_store/files")).len()
}

#[test]
fn a_later_batch_that_resent_a_row_unchanged_keeps_it() {
    let project = keyed(&["1,a\n2,a", "1,b\n2,b\n3,b", "1,b"]);
    let report = project.json(0, &["batch", "rollback", "2", "--dry-run"]);
    assert_eq!((&report["tables"][0]["rows_before"], &report["tables"][0]["rows"]), (&3.into(), &2.into()));
    assert_eq!(project.published("data/t", "id v _batch_id"), ["1|b|2", "2|b|2", "3|b|2"]);

    assert_eq!(project.json(0, &["batch", "rollback", "2"])["batch_id"], 4);
    assert_eq!(project.published("data/t", "id v _batch_id"), ["1|b|3", "2|a|1"]);
    assert_eq!(project.sql(PERIODS), ["1|a|1|3", "1|b|3|null", "2|a|1|null"]);
    assert_eq!(project.json(0, &["sql", "SELECT count(*) AS n FROM t", "--as-of", "3"])[0]["n"], 3);
    for (id, status, words) in [("2", 1, "already rolled back"), ("4", 1, "is a rollback"), ("9", 2, "no batch 9")] {
        project.refused(status, &["batch", "rollback", id], &[words]);
    }

    // What was named stays out until its content changes, or it is reloaded.
    assert_eq!(project.load(&["t.yaml", "t1.csv"])["status"], "skipped");
    project.load(&["t.yaml", "t1.csv", "--reload"]);
    assert_eq!(project.published("data/t", "id v"), ["1|b", "2|b", "3|b"]);
}

#[test]
fn a_row_deleted_and_sent_again_unchanged_has_two_periods() {
    let project = keyed(&["1,a\n2,a", "1,gone\n2,a", "1,a"]);
    project.json(0, &["compact"]);
    assert_eq!(project.sql(PERIODS), ["1|a|1|2", "1|a|3|null", "2|a|1|null"]);
    assert_eq!(project.sql("SELECT count(*) FROM history.t WHERE _valid_to > _valid_from"), ["1"]);
    assert_eq!(project.sql("SELECT count(*) FROM history.t"), ["3"]);
}

#[test]
fn a_process_is_rolled_back_from_a_batch_or_a_time() {
    let project = keyed(&["1,a", "2,a", "3,a"]);
    project.refused(1, &["batch", "rollback", "--process", "t", "--since", "2999-01-01"], &["no batch to roll back"]);
    project.refused(2, &["batch", "rollback", "--process", "x", "--since", "1"], &["no step or pipeline `x`"]);
    project.json(0, &["batch", "rollback", "--process", "t", "--since", "2"]);
    assert_eq!(project.published("data/t", "id"), ["1"]);
    project.json(0, &["batch", "rollback", "--process", "t", "--since", "1h"]);
    assert_eq!(project.published("data/t", "id"), [""; 0]);
}

#[test]
fn children_go_only_with_cascade_and_are_loaded_again() {
    let files =
        [("t.yaml", KEYED), ("c.yaml", CHILD), ("p.yaml", FAMILY), ("t1.csv", "id,v\n1,good\n"), ("c1.csv", "id\n1\n")];
    let project = Project::with(&files);
    project.json(0, &["run", "p.yaml"]);
    project.write("t2.csv", "id,v\n1,wrong\n");
    project.write("c2.csv", "id\n1\n1\n");
    project.json(0, &["run", "p.yaml"]);
    project.refused(1, &["batch", "rollback", "3"], &["batch 4 (`c`)", "--cascade"]);

    std::fs::rename(project.path("c2.csv"), project.path("away")).unwrap();
    project.refused(1, &["batch", "rollback", "3", "--cascade"], &["c2.csv is gone", "--yes"]);
    std::fs::rename(project.path("away"), project.path("c2.csv")).unwrap();
    project.json(0, &["batch", "rollback", "3", "--cascade"]);
    assert_eq!(project.published("data/c", "t_v"), ["good"]);
    project.json(0, &["run", "p.yaml"]);
    assert_eq!(project.published("data/c", "t_v"), ["good"; 3]);
}

#[test]
fn a_hub_is_rolled_back_from_the_newest_batch_and_reuses_no_id() {
    let project = Project::with(&[
        ("h.yaml", HUB),
        ("1.csv", "id,email,city\n1,x,Oslo\n"),
        ("2.csv", "id,email,city\n1,x,Rome\n2,y,Bern\n"),
        ("3.csv", "id,email,city\n2,y,Graz\n3,z,Linz\n"),
    ]);
    for (file, source) in [("1.csv", "a"), ("2.csv", "b"), ("3.csv", "a")] {
        project.load(&["h.yaml", file, "--source", source]);
    }
    let periods = "SELECT _golden_id, city, _valid_from_batch, _valid_to_batch FROM history.h ORDER BY 1, 3";
    assert_eq!(project.sql(periods), ["1|Oslo|1|2", "1|Rome|2|null", "2|Bern|2|3", "2|Graz|3|null", "3|Linz|3|null"]);
    project.refused(1, &["batch", "rollback", "2"], &["batch 3"]);
    project.json(0, &["batch", "rollback", "2", "--cascade"]);
    assert_eq!(project.sql(periods), ["1|Oslo|1|null"]);
    assert_eq!(project.published("links/h", "_source id"), ["a|1"]);

    project.load(&["h.yaml", "3.csv", "--source", "a"]);
    project.write("4.csv", "id,email,city\n7,z,Wien\n8,x,Kiel\n9,w,Bonn\n");
    project.load(&["h.yaml", "4.csv", "--source", "b"]);
    assert_eq!(project.published("golden/h", "_golden_id city"), ["1|Kiel", "4|Graz", "5|Wien", "6|Bonn"]);
}

#[test]
fn a_rollback_does_not_cross_a_breaking_change() {
    let project = keyed(&["1,a", "2,a"]);
    project.write("t.yaml", KEYED.replace("character", "integer"));
    project.send("new.csv", "id,v\n1,5\n", &["--fill", "replace"]);
    project.refused(1, &["batch", "rollback", "2"], &["batch 3 made a breaking change"]);
    assert_eq!(project.sql(PERIODS), ["1|5|3|null"]);
    project.json(0, &["batch", "rollback", "3"]);
    assert_eq!(project.published("data/t", "id v"), ["1|a", "2|a"]);
    assert_eq!(project.load(&["t", "t0.csv"])["status"], "skipped");
}

#[test]
fn rolling_back_an_append_reads_and_writes_no_file() {
    let project = Project::with(&[("t.yaml", &KEYED.replace("key: [id]\n", ""))]);
    (1..=3).for_each(|id| drop(project.send(&format!("{id}.csv"), &format!("id,v\n{id},a\n"), &[])));
    files_under(&project.path("lake/_store/files/2")).iter().for_each(|file| std::fs::remove_file(file).unwrap());
    project.json(0, &["batch", "rollback", "2"]);
    assert_eq!((project.published("data/t", "id"), stored_files(&project)), (vec!["1".into(), "3".into()], 2));
}

#[test]
fn compact_changes_no_row_and_vacuum_drops_only_old_history() {
    let project = keyed(&["1,a\n2,a", "3,a", "1,b"]);
    let rows = project.published("data/t", "id v _batch_id _row");
    assert_eq!(project.json(0, &["compact", "t"])["tables"][0]["files"], 1);
    assert_eq!(project.json(0, &["compact"])["tables"].as_array().unwrap().len(), 0);
    project.refused(2, &["compact", "u"], &["no entity `u`"]);

    project.write("lake/_store/files/99/stray.parquet", "of a run that died");
    assert_eq!(project.json(0, &["vacuum", "--older-than", "1d"])["files"], 1);
    let stored = stored_files(&project);
    assert_eq!(project.json(0, &["vacuum", "--older-than", "0s", "--dry-run"])["files"], stored - 1);
    assert_eq!(project.sql(PERIODS).len(), 4);
    assert_eq!(project.json(0, &["vacuum", "--older-than", "0s"])["horizon_batch_id"], 4);
    assert_eq!((project.published("data/t", "id v _batch_id _row"), stored_files(&project)), (rows, 1));
    assert_eq!(project.sql(PERIODS).len(), 3);
    project.refused(1, &["batch", "rollback", "3"], &["vacuum"]);
    project.refused(1, &["sql", "SELECT * FROM t", "--as-of", "2"], &["vacuum"]);
    project.refused(1, &["load", "t.yaml", "t0.csv", "--reload"], &["vacuum", "reload the later files"]);

    // Work after it can be rolled back, and the newest file reloaded.
    let later = project.send("t3.csv", "id,v\n2,c\n", &[]);
    let batch = project.sql("SELECT max(_batch_id) FROM t").remove(0);
    project.json(0, &["batch", "rollback", &batch]);
    project.send("t2.csv", "id,v\n1,B\n", &["--reload"]);
    assert_eq!(
        (&*later, project.published("data/t", "id v")),
        ("1 updated", vec!["1|B".into(), "2|a".into(), "3|a".into()])
    );
}

#[test]
fn a_file_rolled_back_from_a_replaced_set_stays_out_when_the_set_changes() {
    let project = Project::with(&[("t.yaml", KEYED), ("t1.csv", "id,v\n1,a\n"), ("t2.csv", "id,v\n2,bad\n")]);
    let replace = |more: &[&str]| project.load(&[&["t.yaml", "t*.csv", "--fill", "replace"], more].concat());
    replace(&[]);
    project.json(0, &["batch", "rollback", "--delivery", "2"]);
    assert_eq!(replace(&[])["status"], "skipped");
    for value in ["b", "c"] {
        project.write("t1.csv", format!("id,v\n1,{value}\n"));
        assert!(replace(&[])["notes"][0].as_str().unwrap().contains("t2.csv, which stays out"));
        assert_eq!(project.published("data/t", "id v"), [format!("1|{value}")]);
    }
    let whole = replace(&["--reload"])["batch_id"].to_string();
    assert_eq!(project.published("data/t", "id v"), ["1|c", "2|bad"]);

    // Naming the batch blames none of its files, so the good one comes back beside the corrected one.
    project.json(0, &["batch", "rollback", &whole]);
    project.write("t2.csv", "id,v\n2,good\n");
    replace(&[]);
    assert_eq!(project.published("data/t", "id v"), ["1|c", "2|good"]);
}

#[test]
fn a_statistic_is_found_again_without_what_is_rolled_back() {
    for (method, with, without) in [("mean", 36, 4), ("median", 7, 4), ("mode", 100, 1)] {
        let model = format!(
            "{{entity: t, key: id, attributes: [{{name: id, type: integer}}, {{name: n, type: integer, impute: {method}}}]}}"
        );
        let first = "id,n\n1,1\n2,1\n3,4\n4,7\n5,7\n6,\nx,\n";
        let project =
            Project::with(&[("t.yaml", &model), ("1.csv", first), ("2.csv", "id,n\n7,100\n8,100\n9,100\n10,4\n")]);
        let filled = |id| project.sql(&format!("SELECT n FROM t WHERE id = {id}")).concat();
        project.load(&["t.yaml", "1.csv", "2.csv"]);
        project.json(0, &["quarantine", "resubmit", "t", "--all", "--set", "id=11"]);
        assert_eq!([filled(6), filled(11)], [with, with].map(|n| n.to_string()), "{method}");
        project.json(0, &["vacuum"]);
        project.json(0, &["batch", "rollback", "--delivery", "2"]);
        assert_eq!([filled(6), filled(11)], [without, without].map(|n| n.to_string()), "{method}");
        project.json(0, &["verify", "--dry-run"]);
    }
}
