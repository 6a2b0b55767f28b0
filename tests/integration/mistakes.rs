//! Wrong models, wrong pipelines and failed batches: a clear message, the right status, and no table changed.

use crate::project::{Project, files_under};

const MODEL: &str = "entity: t\nattributes:\n  - {name: id, type: integer}\n";

#[test]
fn a_mistake_in_a_model_is_pointed_at() {
    let cases: [(&str, &[&str]); _] = [
        (
            "  - name: a\n    type: integer\n    requierd: true",
            &["m.yaml:6:5", "unknown key `requierd`", "did you mean `required`?"],
        ),
        ("  - {name: a, type: integr}", &["m.yaml:4:21", "did you mean `integer`?"]),
        ("  - {name: a, type: decimal(10,2)}", &["m.yaml:4", "in quotes"]),
        ("  - {name: a}", &["m.yaml:4", "`type` is missing"]),
        ("  - {name: ID, type: date}", &["m.yaml:4", "two attributes are named"]),
        ("  - {name: a, type: integer, required: maybe}", &["m.yaml:4", "true or false"]),
        ("  - name: a\n    type: integer\n    validate:\n      - a > 0\n      - idd > 0", &["m.yaml:8", "idd", "`id`"]),
        ("  - {name: a, type: integer, filter: a + 1}", &["m.yaml:4", "in `filter` of `a`"]),
        (
            "  - {name: a, type: integer, derive: b}\n  - {name: b, type: integer, derive: id}",
            &["m.yaml:4", "not been derived yet"],
        ),
        ("  - {name: a, type: character, pattern: '('}", &["m.yaml:4"]),
        ("  - {name: a, type: date, default: soon}", &["m.yaml:4", "'soon' is not a date"]),
        ("  - {name: a, type: date, format: dd.mm.yyyy}", &["m.yaml:4", "a minute in place of the month"]),
        ("  - {name: a, type: timestamp, format: 'yyyy-MM-dd HH:MM'}", &["a month in place of the minute"]),
        ("  - {name: a, type: timestamp, format: 'yyyy-MM-dd HH:mm:SS'}", &["the second is `ss`"]),
        ("  - {name: a, type: time, format: 'hh:mm'}", &["no AM or PM"]),
        ("  - {name: a, type: date, format: yyyy-MM-DD}", &["the day of the month is `dd`"]),
        ("  - {name: a, type: date, format: dd.MM.}", &["has no year"]),
        ("  - {name: a, type: integer, impute: mean}\nkey: [a]", &["m.yaml:5", "is a key"]),
        ("parents: [{entity: nobody, keys: {id: id}}]", &["m.yaml:4", "`nobody` has not been loaded"]),
        ("  - {name: a, type: [integer", &["m.yaml:"]),
    ];
    for (addition, words) in cases {
        let project = Project::with(&[("m.yaml", &format!("{MODEL}{addition}\n")), ("t.csv", "id,a\n1,1\n")]);
        project.refused(2, &["load", "m.yaml", "t.csv"], words);
        assert!(!project.path("lake").exists());
    }
}

#[test]
fn json_is_read_like_yaml() {
    let model = "{\n\t\"entity\": \"t\",\n\t\"attributes\": [{\"name\": \"id\", \"type\": \"integer\", \"default\": 5, \"required\": false}]\n}";
    let pipeline = r#"{"pipeline": "p", "steps": [{"load": "m.json", "from": "${name}.csv"}]}"#;
    let project = Project::with(&[("m.json", model), ("p.json", pipeline), ("t.csv", "id\nNA\n")]);
    project.json(0, &["run", "p.json", "--var", "name=t"]);
    assert_eq!(project.published("data/t", "id"), ["5"]);
    project.write("m.json", model.replace("default", "defualt"));
    project.refused(2, &["run", "p.json", "--var", "name=t"], &["m.json:3", "did you mean `default`?"]);
}

#[test]
fn a_mistake_in_a_pipeline_is_found_before_any_step_runs() {
    let cases: [(&str, &[&str]); 6] = [
        ("{load: m.yaml, form: t.csv}", &["p.yaml:4", "did you mean `from`?"]),
        ("{load: n.yaml, from: t.csv}", &["p.yaml:4", "no model `n.yaml`"]),
        ("{load: m.yaml, from: '${nowhere_at_all}'}", &["p.yaml:4", "--var nowhere_at_all="]),
        ("{load: m.yaml, from: t.csv, fill: upsert}", &["p.yaml:4", "`upsert`"]),
        ("{load: m.yaml, from: t.csv, name: u, after: u}", &["p.yaml:4", "cycle"]),
        ("{load: m.yaml, from: t.csv, source: crm}", &["p.yaml:4", "no `hub`"]),
    ];
    for (step, words) in cases {
        let pipeline = format!("pipeline: p\nsteps:\n  - {{load: m.yaml, from: t.csv}}\n  - {step}\n");
        let project = Project::with(&[("m.yaml", MODEL), ("t.csv", "id\n1\n"), ("p.yaml", &pipeline)]);
        project.refused(2, &["run", "p.yaml"], words);
        assert_eq!(project.json(2, &["run", "p.yaml"])["status"], "failed");
        assert!(!project.path("lake").exists());
    }
    Project::new().refused(2, &["run", "p.yaml"], &["cannot read p.yaml"]);
}

#[test]
fn a_failed_batch_leaves_every_table_as_it_was() {
    let mostly_wrong: String = (0..100).map(|row| if row < 11 { "x\n" } else { "1\n" }).collect();
    let project = Project::with(&[
        ("m.yaml", MODEL),
        ("good.csv", "id\n1\nx\n"),
        ("wrong.csv", &format!("id\n{mostly_wrong}")),
        ("none.csv", "id\n"),
    ]);
    project.load(&["m.yaml", "good.csv"]);
    let state =
        || ["data", "quarantine", "meta", "_store/files"].map(|area| files_under(&project.path("lake").join(area)));
    let before = state();

    project.refused(1, &["load", "m.yaml", "absent.csv"], &["no file matches absent.csv"]);
    project.refused(1, &["load", "m.yaml", "wrong.csv"], &["11 of 100", "FIELD_FORMAT_ERROR", "max_quarantined: 11%"]);
    project.refused(1, &["load", "m.yaml", "none.csv", "--fill", "replace"], &["would empty `t`", "allow_empty"]);
    project.write("narrower.yaml", MODEL.replace("integer", "boolean"));
    project.refused(2, &["load", "narrower.yaml", "none.csv"], &["`id` changes from integer to boolean", "replace"]);
    assert_eq!(state(), before);
    assert_eq!(project.sql("SELECT id FROM t"), ["1"]);

    assert_eq!(project.load(&["m.yaml", "wrong.csv", "--max-quarantined", "11%"])["batch_id"], 4);
    project.load(&["m.yaml", "none.csv", "--fill", "replace", "--allow-empty"]);
    assert_eq!((project.published("data/t", "id").len(), files_under(&project.path("lake/data/t")).len()), (0, 1));
}

#[test]
fn a_failed_step_holds_its_dependents_and_the_next_run_takes_them_up() {
    let child = "entity: child\nparents: [{entity: t, keys: {id: id}}]\nattributes: [{name: id, type: integer}]";
    let steps = "[{load: child.yaml, from: c.csv}, {load: m.yaml, from: t.csv}, {load: other.yaml, from: c.csv}]";
    let project = Project::with(&[
        ("m.yaml", MODEL),
        ("child.yaml", child),
        ("other.yaml", &MODEL.replace(": t", ": other")),
        ("c.csv", "id\n1\n"),
        ("p.yaml", &format!("pipeline: p\nsteps: {steps}")),
    ]);
    let statuses = |status| {
        project.json(status, &["run", "p.yaml"])["batches"]
            .as_array()
            .unwrap()
            .iter()
            .map(|batch| batch["status"].clone())
            .collect::<Vec<_>>()
    };
    assert_eq!(statuses(1), ["failed", "held", "succeeded"]);
    project.write("t.csv", "id\n1\n");
    assert_eq!(statuses(0), ["succeeded", "succeeded", "skipped"]);
}

#[test]
fn a_folder_that_is_not_a_lake_is_left_alone() {
    let project = Project::with(&[("m.yaml", MODEL), ("data/t/t.csv", "id\n1\n")]);
    project.refused(2, &["load", "m.yaml", "data/t/t.csv", "--lake", "."], &["is not part of a lake"]);
    assert_eq!(files_under(&project.path("")).len(), 2);
}

#[test]
fn a_wider_type_that_would_change_a_value_is_refused() {
    let project = Project::with(&[("m.yaml", MODEL), ("t.csv", "id\n9007199254740993\n")]);
    project.load(&["m.yaml", "t.csv"]);
    project.write("m.yaml", MODEL.replace("integer", "numeric"));
    project.refused(1, &["model", "push", "m.yaml"], &["cannot hold exactly"]);
    assert_eq!(project.published("data/t", "id"), ["9007199254740993"]);
}

#[test]
fn a_field_that_holds_a_masked_one_needs_its_own_mask() {
    let more = "  - {name: email, column: contact.email, type: character, mask: redact}\n  - {name: contact, type: character}\n";
    Project::with(&[("m.yaml", &format!("{MODEL}{more}"))]).refused(
        2,
        &["model", "check", "m.yaml"],
        &["`contact` may read"],
    );
}

#[test]
fn adding_a_mask_leaves_no_clear_code_in_the_measurements() {
    let model = |mask: &str| format!("entity: t\nattributes: [{{name: code, type: character, iqm: true{mask}}}]");
    let project = Project::with(&[("m.yaml", &model("")), ("t.csv", "code\nPLANTED\n")]);
    project.load(&["m.yaml", "t.csv"]);
    project.write("m.yaml", model(", mask: redact"));
    project.load(&["m.yaml", "t.csv", "--fill", "replace"]);
    project.json(0, &["vacuum", "--older-than", "0s"]);
    assert_eq!(project.sql("SELECT DISTINCT _batch_id FROM iqm.t"), ["2"]);
    let holds_it = |file: &std::path::PathBuf| std::fs::read(file).unwrap().windows(7).any(|bytes| bytes == b"PLANTED");
    assert_eq!(files_under(&project.path("lake")).into_iter().find(holds_it), None);
}

#[test]
fn upkeep_of_a_lake_that_is_not_there_is_an_error() {
    for command in ["vacuum", "compact", "verify"] {
        Project::new().refused(2, &[command, "--lake", "nope"], &["nope holds no lake"]);
    }
}

#[test]
fn the_name_of_an_output_gives_its_format() {
    let (project, query) =
        (Project::with(&[("lake/out/.keep", "")]), "SELECT explode(sequence(1, 100000)) AS n, 'a,b' AS t");
    assert_eq!(project.json(0, &["sql", query, "--output", "r.CSV"])["rows"], 100_000);
    let text = std::fs::read_to_string(project.path("r.CSV")).unwrap();
    assert!(text == (1..=100_000).fold("n,t\n".to_owned(), |text, n| text + &format!("{n},\"a,b\"\n")));
    std::fs::remove_file(project.path("lake/out/.keep")).unwrap();
    project.json(0, &["sql", "SELECT 1 AS n, array('x') AS list", "--output", "lake/out/r.parquet"]);
    assert_eq!(project.published("out", "n list"), ["1|[x]"]);
    let failing = "SELECT 1 / (n - 99999) FROM (SELECT explode(sequence(1, 100000)) AS n)";
    project.refused(1, &["sql", failing, "--output", "r.CSV"], &["zero"]);
    assert!(text == std::fs::read_to_string(project.path("r.CSV")).unwrap());
    let twice = "SELECT *, map(1, 2) AS m FROM (SELECT 1 AS n) a CROSS JOIN (SELECT 2 AS n) b";
    assert_eq!(project.json(0, &["sql", twice]), serde_json::json!([{"n": 1, "n_2": 2, "m": {"1": 2}}]));
    project.refused(2, &["sql", query, "--output", "r.xlsx"], &["cannot be written as .xlsx"]);
}
