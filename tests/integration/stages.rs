//! What a load does to a row, stage by stage.

use crate::project::Project;

/// Loads `csv` with a model of these attributes, and returns the project.
#[track_caller]
fn loaded(attributes: &[&str], csv: &str) -> Project {
    let project = Project::with(&[
        ("m.yaml", &format!("entity: t\nattributes:\n  - {}\n", attributes.join("\n  - "))),
        ("t.csv", csv),
    ]);
    project.load(&["m.yaml", "t.csv"]);
    project
}

#[test]
fn the_declared_type_decides() {
    let project = loaded(
        &["{name: zip, type: character}", "{name: n, type: integer}", "{name: d, type: 'decimal(4,2)'}"],
        "zip,n,d\n06503, 007 ,1.005\nNA,NA,\nx,1.5,1\ny,2,100\n",
    );
    assert_eq!(project.published("data/t", "_row zip n d"), ["1|06503|7|1.01", "2|NA|null|null"]);
    assert_eq!(
        project.published("quarantine/t", "_row _cause _reason n"),
        [
            "3|FIELD_FORMAT_ERROR|n '1.5' is not an integer|1.5",
            "4|FIELD_FORMAT_ERROR|d '100' does not fit decimal(4,2)|2"
        ]
    );
}

#[test]
fn an_entry_has_the_first_cause_every_reason_and_the_text_as_it_arrived() {
    let project = loaded(
        &[
            "{name: a, type: integer, required: true, validate: a IS NOT NULL}",
            "{name: b, type: character, length: 2, pattern: '[a-z]+'}",
            "{name: c, type: integer, required: true}",
            "{name: d, type: integer, validate: {positive: d > 0}}",
        ],
        "a,b,c,d\nx,\" ABC \",,-1\n",
    );
    let reason = "a 'x' is not an integer; c is required, and is empty; b 'ABC' is longer than 2 characters; \
                  b 'ABC' does not match the pattern `[a-z]+`; d breaks the rule positive (`d > 0`) when d is -1";
    assert_eq!(
        project.published("quarantine/t", "_cause _category a b c _reason"),
        [format!("FIELD_FORMAT_ERROR|Data Validation Error|x| ABC ||{reason}")]
    );
}

#[test]
fn transforms_see_values_as_read_and_derivations_see_them_transformed() {
    let project = loaded(
        &[
            "{name: a, type: integer, transform: b as a}",
            "{name: b, type: integer, transform: a}",
            "{name: price, type: 'decimal(6,2)', transform: \"regexp_replace(raw.price, '[$]', '')\"}",
            "{name: half, type: numeric, derive: a / 2}",
            "{name: label, type: character, derive: \"concat(half, '/', raw.a)\"}",
        ],
        "a,b,price\n 01 ,3,$4.5\n",
    );
    assert_eq!(project.published("data/t", "a b price half label"), ["3|1|4.50|1.5|1.5/01"]);
}

#[test]
fn an_error_in_one_row_quarantines_only_that_row() {
    let project = loaded(
        &[
            "{name: a, type: integer}",
            "{name: ratio, type: integer, derive: 10 DIV a, required: true}",
            "{name: guarded, type: numeric, derive: 'CASE WHEN a <> 1 THEN 1 / (a - 1) END'}",
            "{name: square, type: integer, derive: a * a}",
        ],
        "a\n1\n0\n9223372036854775807\n2\n",
    );
    assert_eq!(project.published("data/t", "a ratio guarded square"), ["1|10|null|1", "2|5|1.0|4"]);
    assert_eq!(project.published("quarantine/t", "_row _cause"), ["2|RULE_ERROR", "3|RULE_ERROR"]);
    assert!(project.published("quarantine/t", "_row _reason")[0].ends_with("when a is 0: division by zero"));
}

#[test]
fn a_filter_is_where_a_validation_is_check_and_quality_only_warns() {
    let model = "entity: t\nattributes:
  - {name: a, type: integer, filter: [a > 0, 10 / a > 1], validate: b > 0, quality: {even: a % 2 = 0, small: a < 3}}
  - {name: b, type: integer, on_error: nullify}";
    let project = Project::with(&[("m.yaml", model), ("t.csv", "a,b\n,-1\n0,1\n20,1\n1,\n2,0\n3,x\nx,1\n")]);
    let batch = project.load(&["m.yaml", "t.csv"]);
    assert_eq!(batch["filters"], serde_json::json!({"a > 0": 2, "10 / a > 1": 1}));
    assert_eq!(batch["warnings"], serde_json::json!({"b is unreadable": 1, "even": 2, "small": 1}));
    assert_eq!(project.published("data/t", "a b _warnings"), ["1|null|even", "3|null|b is unreadable; even; small"]);
    assert_eq!(project.published("quarantine/t", "_row _cause"), ["5|VALIDATION_RULE", "7|FIELD_FORMAT_ERROR"]);
}

#[test]
fn statistics_come_from_accepted_rows_only() {
    let model = "entity: t\ncalendar: {key: day, attributes: [month]}\nattributes:
  - {name: mean, type: integer, impute: mean, validate: mean < 100}
  - {name: median, type: numeric, impute: median}
  - {name: mode, type: character, impute: mode}
  - {name: day, type: date, impute: mode}
  - {name: nothing, type: numeric, impute: mean}
  - {name: given, type: character, default: 007}";
    let csv =
        "mean,median,mode,day,nothing,given\n1,1,b,2025-03-01,,\n2,10,a,2025-03-01,,x\n500,7,b,2025-01-01,5,\n,,,,,x\n";
    let project = Project::with(&[("m.yaml", model), ("t.csv", csv)]);
    let batch = project.load(&["m.yaml", "t.csv"]);
    assert_eq!(
        batch["imputed"],
        serde_json::json!({"day": 1, "given": 1, "mean": 1, "median": 1, "mode": 1, "nothing": 3})
    );
    assert_eq!(
        project.published("data/t", "_row mean median mode calendar_month nothing given"),
        ["1|1|1.0|b|3|0.01|007", "2|2|10.0|a|3|0.01|x", "4|2|5.5|a|3|0.01|x"]
    );
}

#[test]
fn the_calendar_reckons_days_in_the_models_zone() {
    let model = "entity: t\ninput: {time_zone: Asia/Tokyo}
calendar: {key: at, fiscal_start: 4, attributes: [year, quarter, month, day, day_of_week, iso_week, is_weekend, fiscal_year, fiscal_quarter]}
attributes: [{name: at, type: timestamp}, {name: n, type: integer}]";
    let project =
        Project::with(&[("m.yaml", model), ("t.csv", "at,n\n2022-12-31T20:00:00Z,1\n2023-04-03 00:00,2\n,3\n")]);
    project.load(&["m.yaml", "t.csv"]);
    let parts =
        ["year", "quarter", "month", "day", "day_of_week", "iso_week", "is_weekend", "fiscal_year", "fiscal_quarter"];
    assert_eq!(
        project.published("data/t", &parts.map(|part| format!("calendar_{part}")).join(" ")),
        ["2023|1|1|1|7|52|true|2023|4", "2023|2|4|3|1|14|false|2024|1", &["null"; 9].join("|")]
    );
}

#[test]
fn an_ambiguous_value_is_quarantined_and_an_ambiguous_column_fails() {
    let project = loaded(&["{name: day, type: date}"], "day\n2025-01-01\n01/02/2025\n2 Jan 2025\n");
    assert!(project.published("quarantine/t", "_reason")[0].contains("`format`"));
    project.write("all.csv", "day\n31/01/2025\n01/02/2025\n13/02/2025\n");
    project.refused(1, &["load", "m.yaml", "all.csv"], &["all.csv", "record 2", "`format`"]);
    project.write("m.yaml", "entity: t\nattributes: [{name: day, type: date, format: [yyyy-MM-dd, dd/MM/yyyy]}]");
    project.load(&["m.yaml", "all.csv"]);
    assert_eq!(
        project.published("data/t", "day"),
        ["2025-01-01", "2025-01-02", "2025-01-31", "2025-02-01", "2025-02-13"]
    );

    let project = loaded(&["{name: x, type: numeric}", "{name: y, type: character}"], "x;y\n1,5;a\n");
    project.write("mixed.csv", "x;y\n1,5;a\n1.234;b\n");
    project.refused(1, &["load", "m.yaml", "mixed.csv"], &["`input.decimal`"]);
}

fn family(orphans: &str) -> Project {
    let child = format!(
        "entity: child\nattributes: [{{name: id, type: integer}}, {{name: a, type: character}}, {{name: b, type: integer}}]
parents:\n  - {{entity: parent, keys: {{a: x, b: y}}, orphans: {orphans}}}"
    );
    Project::with(&[
        ("grand.yaml", "entity: grand\nattributes: [{name: g, type: integer}, {name: label, type: character, default: none}]"),
        (
            "parent.yaml",
            "entity: parent\nparents: [{entity: grand, keys: {g: g}}]
attributes: [{name: x, type: character}, {name: y, type: integer}, {name: g, type: integer}, {name: size, type: numeric, impute: mean}]",
        ),
        ("child.yaml", &child),
        ("grand.csv", "g,label\n1,top\n"),
        ("parent.csv", "x,y,g,size\na,11,1,2\na1,1,,4\n"),
        ("child.csv", "id,a,b\n1,a,11\n2,a1,1\n3,a,1\n4,,1\n"),
        ("p.yaml", "pipeline: p\nsteps: [{load: child.yaml, from: child.csv}, {load: parent.yaml, from: parent.csv}, {load: grand.yaml, from: grand.csv}]"),
    ])
}

#[test]
fn orphans_are_quarantined_kept_or_imputed_and_a_null_key_is_no_orphan() {
    for (orphans, third) in [("quarantine", None), ("keep", Some("3|null|null|null")), ("impute", Some("3|0|3.0|none"))]
    {
        let project = family(orphans);
        project.json(0, &["run", "p.yaml"]);
        let expected: Vec<_> = [Some("1|1|2.0|top"), Some("2|null|4.0|null"), third, Some("4|null|null|null")]
            .into_iter()
            .flatten()
            .collect();
        assert_eq!(
            project.published("data/child", "id parent_g parent_size parent_grand_label"),
            expected,
            "{orphans}"
        );
        let entry = third.is_none().then_some("REFERENCE_UNKNOWN|a 'a', b 1 is not in parent");
        assert_eq!(project.published("quarantine/child", "_cause _reason"), Vec::from_iter(entry));
    }
}

#[test]
fn a_batch_tracks_its_model_with_its_ancestors() {
    let project = family("keep");
    project.json(0, &["run", "p.yaml"]);
    let read =
        |name: &str| serde_json::from_slice::<serde_json::Value>(&std::fs::read(project.path(name)).unwrap()).unwrap();
    let tracked = read("lake/meta/track/3/child.json");
    assert_eq!(tracked["attributes"], read("lake/meta/current/child.json")["attributes"]);
    assert_eq!(
        tracked["ancestors"],
        serde_json::json!([read("lake/meta/current/grand.json"), read("lake/meta/current/parent.json")])
    );
}

#[test]
fn repeated_parent_keys_fail_the_batch() {
    let project = family("keep");
    project.write("parent.csv", "x,y,g,size\na,11,1,2\na,11,1,4\n");
    project.refused(1, &["run", "p.yaml"], &["more than one row with x 'a', y 11"]);
    assert!(!project.path("lake/data/child").exists());
}

#[test]
fn a_small_memory_and_more_threads_change_nothing() {
    let parents: String = (0..30_000).map(|n| format!("k{n},name {}\n", n % 700)).collect();
    let children: String = (0..60_000)
        .map(|n| {
            format!(
                "{},k{},{}\n",
                n % 59_000,
                n * 7 % 31_000,
                if n % 9 == 0 { String::new() } else { format!("{n}.1") }
            )
        })
        .collect();
    let project = Project::with(&[
        ("parent.yaml", "entity: parent\nattributes: [{name: k, type: character}, {name: name, type: character}]"),
        (
            "child.yaml",
            "entity: child\nkey: id\nparents: [{entity: parent, keys: {k: k}}]
attributes: [{name: id, type: integer, filter: id % 100 > 0}, {name: k, type: character}, {name: x, type: numeric, impute: mean}]",
        ),
        ("parent.csv", &format!("k,name\n{parents}")),
        ("child.csv", &format!("id,k,x\n{children}")),
        ("p.yaml", "pipeline: p\nsteps: [{load: child.yaml, from: child.csv}, {load: parent.yaml, from: parent.csv}]"),
    ]);
    let outcome = |options: &[&str]| {
        let mut batch = project.json(0, &[&["run", "p.yaml"], options].concat())["batches"][1].take();
        batch["seconds"].take();
        let tables = (
            project.published("data/child", "id x parent_name _row"),
            project.published("quarantine/child", "_row _reason k"),
        );
        std::fs::remove_dir_all(project.path("lake")).unwrap();
        (batch, tables)
    };
    let plain = outcome(&["--master", "local[1]"]);
    assert!(
        plain.0["causes"]["DUPLICATE_KEY"].as_u64() > Some(900)
            && plain.0["causes"]["REFERENCE_UNKNOWN"].as_u64() > Some(900)
    );
    assert!(plain == outcome(&["--master", "local[4]", "--memory", "1M"]));
}

#[test]
fn small_numbers_do_not_excuse_a_column_of_thousands_separators() {
    let amounts: String = (0..200).map(|n| if n % 20 == 0 { "\"1,500\"\n".into() } else { format!("{n}\n") }).collect();
    let project = Project::with(&[
        ("m.yaml", "entity: t\nattributes: [{name: x, type: integer}]"),
        ("t.csv", &format!("x\n{amounts}")),
    ]);
    project.refused(1, &["load", "m.yaml", "t.csv"], &["throughout", "`input.decimal`"]);
}

#[test]
fn nothing_is_derived_from_a_column_that_was_left_out() {
    let attributes = "attributes: [{name: id, type: integer}, {name: q, type: integer}, {name: price, type: integer, optional: true}";
    let project = Project::with(&[
        (
            "alone.yaml",
            &format!("entity: alone\nkey: id\n{attributes}, {{name: d, type: integer, derive: price * 2}}]"),
        ),
        (
            "mixed.yaml",
            &format!("entity: mixed\nkey: id\n{attributes}, {{name: d, type: integer, derive: price * q}}]"),
        ),
        (
            "hub.yaml",
            &format!(
                "entity: hub\nhub: {{id: id, sources: {{s: {{}}}}}}\n{attributes}, {{name: d, type: integer, derive: id * q}}]"
            ),
        ),
        ("all.csv", "id,q,price\n1,2,10\n"),
        ("q.csv", "id,q\n1,3\n"),
        ("price.csv", "id,price\n1,11\n"),
    ]);
    project.load(&["alone.yaml", "all.csv"]);
    project.load(&["alone.yaml", "q.csv"]);
    assert_eq!(project.published("data/alone", "q price d"), ["3|10|20"]);
    project.load(&["mixed.yaml", "all.csv"]);
    project.load(&["mixed.yaml", "q.csv"]);
    assert_eq!(project.published("data/mixed", "q price d"), ["3|10|30"]);
    project.load(&["hub.yaml", "all.csv", "price.csv", "--source", "s"]);
    assert_eq!(project.published("golden/hub", "q price d"), ["2|11|2"]);
}

#[test]
fn statistics_leave_out_what_is_not_finite_and_lose_no_digit() {
    let model = "{entity: e, attributes: [{name: a, type: numeric, impute: mean}, {name: b, type: numeric, impute: median},
        {name: c, type: numeric, impute: mode}, {name: d, type: 'decimal(38,0)', impute: mean}, {name: n, type: integer}]}";
    let most = "9".repeat(38);
    let file =
        format!("a,b,c,d,n\n1,1,1,-{most},1\nnan,nan,nan,-{most},2\ninf,nan,nan,-{most},3\n3,3,3,-{most},4\n,,,,5\n");
    let project = Project::with(&[("m.yaml", model), ("e.csv", &file)]);
    project.load(&["m.yaml", "e.csv"]);
    assert_eq!(project.published("data/e", "n a b c d")[4], format!("5|2.0|2.0|1.0|-{most}"));
}
