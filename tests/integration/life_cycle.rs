//! The `model` commands, and models as sheets.

use serde_json::{Value, json};

use crate::project::{Project, files_under};

const V1: &str =
    "entity: t\nkey: id\nattributes:\n  - {name: id, type: integer}\n  - {name: price, type: 'decimal(5,2)'}\n";

/// Each inferred attribute as `name:type`, after checking that the model loads the file whole.
#[track_caller]
fn inferred(content: &str) -> (Project, String) {
    let project = Project::with(&[("in", content)]);
    project.write("t.yaml", project.call(&["model", "infer", "in", "--entity", "t"]).stdout);
    let batch = project.load(&["t.yaml", "in"]);
    assert_eq!((&batch["rows"]["quarantined"], &batch["extra_columns"]), (&json!(0), &json!([])), "{content}");
    let model = project.json(0, &["model", "show", "t"]);
    let text = |attribute: &Value, key| attribute[key].as_str().unwrap().to_owned();
    let attributes = model["attributes"].as_array().unwrap().iter().map(|a| text(a, "name") + ":" + &text(a, "type"));
    let attributes = attributes.collect::<Vec<_>>().join(" ");
    (project, attributes)
}

#[test]
fn infer_takes_the_narrowest_type_that_changes_no_value() {
    let (project, attributes) = inferred(
        "Code,LongID,Count,Unit Price,ratio,exact,ok,day,at,us,either,name\n\
         007,12345678901234567890,NA,1.50,0.5,0.10000000000000000001,true,2025-01-02,2025-01-02 00:00:00,1/2/2025,1/2/2025,Al \n\
         12,1,-3,20.00,1e-05,2,FALSE,,2025-01-03T04:05:06Z,1/13/2025,3/4/2025,NA\n",
    );
    assert_eq!(
        attributes,
        "code:character long_id:character count:integer unit_price:decimal(18,2) ratio:numeric exact:decimal(38,20) \
         ok:boolean day:date at:timestamp us:date either:character name:character"
    );
    assert_eq!(
        project.published("data/t", "code long_id us name"),
        ["007|12345678901234567890|2025-01-02|Al ", "12|1|2025-01-13|NA"]
    );
}

#[test]
fn infer_keeps_the_columns_of_a_file_whose_records_stop_short() {
    let project = Project::with(&[("in.csv", "id,name,born,died\n1,a\n2,b,1900\n3,c\n4,d,1901,1980\n5,e,1902\n")]);
    let output = project.call(&["model", "infer", "in.csv"]);
    assert!(output.stdout.contains("name: died") && output.stderr.contains("4 of its records"), "{output:?}");
}

#[test]
fn infer_names_the_few_values_that_keep_a_column_text() {
    let rows: String = (1..=28).map(|day| format!("{day}.5;{day}.02.2026;{day}.000\n")).collect();
    let project = Project::with(&[("sales/2026-03.csv", &format!("cost;day;count\n{rows}tbc;31.02.2026;950\n"))]);
    let output = project.call(&["model", "infer", "sales/2026-03.csv"]);
    assert!(output.stdout.starts_with("entity: sales\n"), "{output:?}");
    for words in
        ["1 of its 29 values", "'tbc' is not a number", "'31.02.2026' is no", "`count` is read with decimal points"]
    {
        assert!(output.stderr.contains(words), "no {words} in {output:?}");
    }
}

#[test]
fn infer_takes_the_option_that_its_hint_names() {
    let project = Project::with(&[("t.csv", "id,name\n1,\"Weird Al\n2,b\n")]);
    project.refused(1, &["model", "infer", "t.csv"], &["never closed", "`--quotes`"]);
    project.json(0, &["model", "infer", "t.csv", "--quotes", "none", "--output", "t.yaml"]);
    project.load(&["t.yaml", "t.csv"]);
    assert_eq!(project.published("data/t", "name"), ["\"Weird Al", "b"]);
}

#[test]
fn a_model_is_written_over_no_other_file() {
    let project =
        Project::with(&[("t.csv", "id\n1\n"), ("other.yaml", "{entity: u, attributes: [{name: id, type: date}]}")]);
    for output in ["t.csv", "other.yaml"] {
        project.refused(2, &["model", "infer", "t.csv", "--output", output], &["exists, and is no model of `t`"]);
    }
    for _ in 0..2 {
        project.json(0, &["model", "infer", "t.csv", "--output", "t.yaml"]);
    }
    assert_eq!(project.load(&["t.yaml", "t.csv"])["rows"]["accepted"], 1);
}

#[test]
fn infer_finds_the_table_in_any_format() {
    let (project, attributes) = inferred("Sales, 2025;;\n\nName;Sum;Stock\nA;1,5;1.234\nB;2,25;12\n");
    assert_eq!(attributes, "name:character sum:numeric stock:integer");
    assert_eq!(project.published("data/t", "sum stock"), ["1.5|1234", "2.25|12"]);
    assert_eq!(inferred("id,Sum,Sum\n1,2,a\n").1, "id:integer sum:integer sum_2:character");
    assert_eq!(inferred("1,Ann,2025-01-02\n2,Bo,2025-01-03\n").1, "column_1:integer column_2:character column_3:date");
    for text in [
        r#"{"page": 1, "data": [{"id": 1, "home": null}, {"id": 2, "home": {"city": "Oslo"}, "tags": ["a"]}]}"#,
        "<x><made>now</made><r id='1'><home/></r><r id='2'><home><city>Oslo</city></home><tags><tag>a</tag></tags></r></x>",
    ] {
        assert_eq!(inferred(text).1, "id:integer home_city:character tags:character", "{text}");
    }
}

#[test]
fn check_says_which_values_fail_how_many_and_where() {
    let model = format!("{V1}  - {{name: colour, type: character}}\n");
    let csv = "id,price,color\n1,1,red\n2,cheap,red\n3,1000,red\n";
    let lines = "{\"id\":1,\"price\":1}\n{\"id\":2,\"price\":\"cheap\",\"color\":\"red\"}\n{\"id\":3,\"price\":1000}";
    for content in [csv, lines] {
        let project = Project::with(&[("t.yaml", &model), ("in", content)]);
        let output = project.call(&["model", "check", "t.yaml", "in"]);
        assert_eq!(output.status, 1);
        for words in [
            "missing column: colour (is it `color`?)",
            "price: 2 FIELD_FORMAT_ERROR",
            "record 2: price 'cheap'",
            "record 3: price '1000'",
        ] {
            assert!(output.stdout.contains(words), "no {words:?} in {}", output.stdout);
        }
        assert!(!project.path("lake").exists());
    }
}

#[test]
fn check_warns_of_what_loads_and_then_misleads() {
    let model = "entity: t\neffective: soon\nattributes:
  - {name: store_id, type: integer, impute: mean, eda: metric}
  - {name: weight, type: numeric, eda: dimension}
  - {name: as_of_date, type: character, validate: \"as_of_date <> 'n\u{A0}a'\"}";
    let report = Project::with(&[("t.yaml", model)]).json(0, &["model", "check", "t.yaml"]);
    let warnings = report["warnings"].as_array().unwrap();
    let expected = ["average of ids", "sum and mean", "for a dimension", "U+00A0", "`type: date`", "`soon`"];
    assert_eq!(warnings.len(), expected.len(), "{warnings:?}");
    warnings
        .iter()
        .zip(expected)
        .for_each(|(warning, words)| assert!(warning.as_str().unwrap().contains(words), "{warning}"));
}

#[test]
fn push_reshapes_every_file_and_refuses_what_breaks() {
    let v2 = V1.replace("5,2", "9,3") + "  - {name: note, type: character}\n";
    let v3 = v2.replace("'decimal(9,3)'", "integer");
    let project = Project::with(&[
        ("1.yaml", V1),
        ("2.yaml", &v2),
        ("3.yaml", &v3),
        ("a", "id,price\n1,1.5\n9,x"),
        ("b", "id,price\n2,2"),
    ]);
    assert_eq!(project.json(0, &["model", "push", "1.yaml"])["version"], 1);
    project.load(&["t", "a"]);
    project.load(&["t", "b"]);
    let pushed = project.json(0, &["model", "push", "2.yaml"]);
    assert_eq!((&pushed["version"], &pushed["batch_id"]), (&json!(2), &json!(4)));
    assert_eq!(project.published("data/t", "id price note"), ["1|1.500|null", "2|2.000|null"]);
    assert_eq!(project.published("quarantine/t", "id note"), ["9|null"]);
    assert_eq!(project.json(0, &["model", "push", "2.yaml"])["batch_id"], Value::Null);
    assert_eq!(project.load(&["t", "a"])["status"], "skipped");

    project.refused(2, &["model", "push", "3.yaml"], &["`price` changes from decimal(9,3) to integer", "replace"]);
    assert_eq!(project.json(0, &["model", "diff", "t@1", "t"])["compatible"], true);
    let broken = project.json(1, &["model", "diff", "t@2", "3.yaml", "--fail-on-breaking"]);
    assert_eq!(
        broken["changes"],
        json!([{"description": "`price` changes from decimal(9,3) to integer", "breaking": true}])
    );
    project.refused(2, &["model", "diff", "t@3", "t"], &["no version 3"]);
    let listed = project.json(0, &["model", "list", "t"]);
    assert_eq!(
        [&listed[0]["batch_id"], &listed[1]["batch_id"], &listed[1]["current"]],
        [&json!(1), &json!(4), &json!(true)]
    );
}

#[test]
fn push_reshapes_a_hub() {
    let hub = |more: &str| format!("{V1}{more}hub: {{id: id, sources: {{crm: {{}}}}}}").replace("key: id\n", "");
    let project = Project::with(&[
        ("1.yaml", &hub("")),
        ("2.yaml", &hub("  - {name: note, type: date}\n")),
        ("a", "id,price\n1,2"),
    ]);
    project.load(&["1.yaml", "a", "--source", "crm"]);
    project.json(0, &["model", "push", "2.yaml"]);
    assert_eq!(project.published("golden/t", "price note"), ["2.00|null"]);
    assert_eq!(project.published("links/t", "id note"), ["1|null"]);
}

#[test]
fn show_finds_every_version_before_and_after_consolidate() {
    let child = "entity: c\nparents: [{entity: t, keys: {id: id}}]\nattributes: [{name: id, type: integer}]";
    let project = Project::with(&[
        ("1.yaml", V1),
        ("2.yaml", &format!("{V1}module: m")),
        ("c.yaml", child),
        ("a", "id,price\n1,2"),
    ]);
    project.load(&["1.yaml", "a"]);
    project.load(&["c.yaml", "a"]);
    project.json(0, &["model", "push", "2.yaml"]);
    let file = |name: &str| serde_json::from_slice::<Value>(&std::fs::read(project.path(name)).unwrap()).unwrap();
    let (first, tracked) = (file("lake/meta/archive/t/1.json"), file("lake/meta/track/2/c.json"));
    assert_eq!(tracked["ancestors"], json!([first]));
    assert_eq!(project.json(0, &["model", "diff", "lake/meta/track/2/c.json", "c.yaml"])["changes"], json!([]));
    for files_removed in [4, 0] {
        assert_eq!(project.json(0, &["model", "show", "t", "--version", "1"]), first);
        assert_eq!(project.json(0, &["model", "show", "c", "--batch", "2"]), tracked);
        assert_eq!(project.json(0, &["model", "show", "t"])["module"], "m");
        assert_eq!(project.json(0, &["model", "consolidate"])["files_removed"], files_removed);
        assert_eq!(files_under(&project.path("lake/meta")).len(), 3);
    }
    let packed = std::fs::read_to_string(project.path("lake/meta/consolidated.jsonl")).unwrap();
    assert!(packed.lines().any(|line| serde_json::from_str::<Value>(line).unwrap()["model"] == tracked));
    project.refused(2, &["model", "show", "c", "--batch", "1"], &["used no model of `c`"]);
}

const SHEET: &str = "Model of roles;;
Entity Name;Entity Attribute Name;Entity Attribute Data Type;entity_attribute_parent_lookup_key_role;entity_attribute_parent_lookup_location;entity_attibute_calendar_join_key_role;entity_attribute_impute_method;entity_attribute_eda_metric;pattern;notes
roles;id;integer;YES;FDL/Stage/t;NO;NA;NO;;ask Sam

roles;as_of_date;character;NO;FDL/Stage/t;Yes;;NO;;
;code;character;NO;;NO;DEFAULT;NO;[A-Z]+;
";

#[test]
fn a_sheet_is_a_model_wherever_one_is_taken() {
    let project = Project::with(&[
        ("t.yaml", V1),
        ("roles.csv", SHEET),
        ("a", "id,price\n1,2"),
        ("b", "id,as_of_date,code\n1,2025-03-04,"),
    ]);
    project.json(0, &["model", "convert", "t.yaml", "t.xlsx"]);
    project.write("p.yaml", "pipeline: p\nsteps: [{load: roles.csv, from: b}, {load: t.xlsx, from: a}]");
    project.json(0, &["run", "p.yaml"]);
    assert_eq!(project.published("data/roles", "t_price calendar_month code"), ["2.00|3|NOT AVAILABLE"]);
    for (from, to) in [("roles.csv", "r.yaml"), ("r.yaml", "r.xlsx"), ("r.xlsx", "r.json"), ("r.json", "r.csv")] {
        project.json(0, &["model", "convert", from, to]);
    }
    assert_eq!(project.json(0, &["model", "push", "r.csv"])["batch_id"], Value::Null);
    let written = std::fs::read_to_string(project.path("r.csv")).unwrap();
    assert!(written.contains("entity_attribute_parent_lookup_location") && written.contains(",YES,"), "{written}");
}

#[test]
fn a_mistake_in_a_sheet_points_at_its_row() {
    for (right, wrong, words) in [
        ("code;character", "code;charactre", ["roles.csv:6", "did you mean `character`"]),
        (";Yes;", ";maybe;", ["roles.csv:5", "YES or NO"]),
        ("roles;as_of", "parts;as_of", ["roles.csv:5", "differently in row 3"]),
        ("DEFAULT", "mean", ["roles.csv:6", "needs numbers"]),
        ("impute_method", "impute_metod", ["roles.csv:2", "entity_attribute_impute_method"]),
    ] {
        let project = Project::with(&[("t.yaml", V1), ("roles.csv", &SHEET.replace(right, wrong))]);
        project.refused(2, &["model", "check", "roles.csv"], &words);
    }
}

#[test]
fn push_keeps_a_change_feed_and_the_derived_tables_in_step() {
    let v1 = format!("{V1}  - {{name: day, type: date, bi: true}}\n");
    let v2 =
        format!("{v1}  - {{name: note, type: character, bi: Remark}}\ncalendar: {{key: day, attributes: [year]}}\n");
    let pipeline = "pipeline: p\nsteps: [{load: t, from: 'in/*', sequence_by: day, delete_when: price = 0}]";
    let project = Project::with(&[
        ("1.yaml", &v1),
        ("2.yaml", &v2),
        ("p.yaml", pipeline),
        ("in/a", "id,price,day\n1,2,2025-01-05\n2,0,2025-01-05"),
    ]);
    project.json(0, &["model", "push", "1.yaml"]);
    project.json(0, &["run", "p.yaml"]);
    project.json(0, &["model", "push", "2.yaml"]);
    assert_eq!(project.published("bi/t", "day Remark"), ["2025-01-05|null"]);
    assert_eq!(project.published("data/t", "id note").len(), 1);
    project.write("in/b", "id,price,day,note\n1,3,2025-01-04,old\n2,3,2025-01-04,deleted\n3,3,2025-01-04,new");
    project.json(0, &["run", "p.yaml"]);
    assert_eq!(project.published("data/t", "id note"), ["1|null", "3|new"]);
}

#[test]
fn check_finds_repeated_keys_and_orphans_and_writes_nothing() {
    let child = "{entity: c, key: id, parents: [{entity: p, keys: {p: id}}],
                  attributes: [{name: id, type: integer}, {name: p, type: integer}]}";
    let project = Project::with(&[
        ("p.yaml", "{entity: p, attributes: [{name: id, type: integer}]}"),
        ("c.yaml", child),
        ("p.csv", "id\n1\n"),
        ("c.csv", "id,p\n1,1\n01,1\n2,8\n3,9\n"),
    ]);
    let found = || {
        let file = project.json(1, &["model", "check", "c.yaml", "c.csv"])["files"][0].take();
        let group = |group: &serde_json::Value| format!("{} {} {}", group["attribute"], group["cause"], group["count"]);
        let groups: Vec<_> = file["failures"].as_array().unwrap().iter().map(group).collect();
        (groups.join(", ").replace('"', ""), file["unchecked"].as_array().unwrap().len())
    };
    assert_eq!(found(), ("id DUPLICATE_KEY 1".into(), 1));
    assert!(!project.path("lake").exists());
    project.load(&["p.yaml", "p.csv"]);
    assert_eq!(found(), ("p REFERENCE_UNKNOWN 2, id DUPLICATE_KEY 1".into(), 0));
}
