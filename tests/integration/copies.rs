//! Copies and deletes that need no server. `tests/conformance/copies.py` has those with PostgreSQL.

use serde_json::{Value, json};

use crate::project::{Project, files_under};

fn retail() -> Project {
    let project = Project::new();
    project.json(0, &["init", "."]);
    project.json(0, &["run", "pipelines/retail.yaml"]);
    project
}

/// Runs a pipeline of these steps, and returns its batches.
#[track_caller]
fn run(project: &Project, status: i32, steps: &str, options: &[&str]) -> Value {
    project.write("p.yaml", format!("{{pipeline: p, steps: [{steps}]}}"));
    project.json(status, &[&["run", "p.yaml"], options].concat())["batches"].take()
}

fn sorted(mut rows: Vec<String>) -> Vec<String> {
    rows.sort();
    rows
}

#[test]
fn the_sample_subsets_the_retail_lake_to_a_folder() {
    let project = retail();
    let subset = ["run", "pipelines/subset.yaml"];
    let rehearsed = project.json(0, &[&subset[..], &["--dry-run"]].concat())["batches"][0].take();
    assert!(!project.path("subset").exists());
    for _ in 0..2 {
        let batch = project.json(0, &subset)["batches"][0].take();
        assert_eq!((&batch["tables"], &batch["unreached"]), (&rehearsed["tables"], &json!(["customer"])));
    }
    let orders = "FROM orders JOIN stores USING (store_id) WHERE region_id = 'N' AND status = 'CLOSED'";
    let expected = project.sql(&format!("SELECT order_id {orders}"));
    assert!(expected.len() > 5);
    assert_eq!(project.published("../subset/orders", "order_id"), sorted(expected));
    let products = project.sql(&format!("SELECT sku FROM products WHERE sku IN (SELECT sku {orders})"));
    assert_eq!(project.published("../subset/products", "sku"), sorted(products));
    assert!(project.published("../subset/stores", "postcode").iter().all(|postcode| postcode.starts_with("***")));

    // The folder knows its keys, so it can be cut down in turn.
    let steps = "{copy: one, from: subset, to: one, start: {table: orders, rows: 1}}";
    let tables = run(&project, 0, steps, &[])[0]["tables"].take();
    assert_eq!(["orders", "stores", "regions"].map(|table| tables[table]["selected"].as_u64()), [Some(1); 3]);
}

#[test]
fn a_copy_waits_for_the_loads_that_fill_the_lake_and_for_checks() {
    let project =
        Project::with(&[("t.csv", "id\n1\n2\n"), ("t.yaml", "{entity: t, attributes: [{name: id, type: integer}]}")]);
    let (copy, load) =
        ("{copy: c, from: lake, to: out, start: {table: t, where: id = 2}}", "{load: t.yaml, from: t.csv}");
    let batches = run(&project, 0, &format!("{copy}, {load}"), &[]);
    assert_eq!((&batches[0]["step"], project.published("../out/t", "id")), (&json!("t"), vec!["2".to_owned()]));
    let batches = run(&project, 1, &format!("{{check: none, query: SELECT * FROM t}}, {copy}"), &[]);
    assert_eq!(batches[1]["status"], "held");
}

#[test]
fn tables_copied_into_the_lake_can_be_queried_and_rolled_back() {
    let project = retail();
    project.json(0, &["run", "pipelines/subset.yaml"]);
    let copy = "{copy: c, from: subset, to: lake, start: {table: regions}}";
    assert!(run(&project, 1, copy, &[])[0]["error"].as_str().unwrap().contains("has a model"));
    let steps = format!("{copy}, {{aggregate: total, query: SELECT count(*) AS n FROM stores}}");
    let batches = run(&project, 0, &steps, &["--lake", "other"]);
    let count = |table: &str| project.json(0, &["sql", &format!("SELECT * FROM {table}"), "--lake", "other"]);
    assert_eq!(count("total")[0]["n"], batches[0]["tables"]["stores"]["inserted"]);
    project.json(0, &["batch", "rollback", "1", "--cascade", "--lake", "other"]);
    assert_eq!((count("stores"), count("total")), (json!([]), json!([])));
}

#[test]
fn a_delete_in_the_lake_takes_children_and_can_be_rolled_back() {
    let project = retail();
    let counts = || project.sql("SELECT count(*), count(DISTINCT store_id), (SELECT count(*) FROM stores) FROM orders");
    let (before, store) = (counts(), &project.sql("SELECT min(store_id) FROM orders")[0]);
    let step = format!("{{delete: d, in: lake, start: {{table: stores, where: store_id = {store}}}}}");
    assert_eq!((&run(&project, 0, &step, &[])[0]["status"], counts()), (&json!("skipped"), before.clone()));
    for narrower in ["foreign_keys: none", "exclude: orders", "reduce: {orders: order_id % 2 = 0}"] {
        let step = step.replace("in: lake", &format!("in: lake, {narrower}"));
        assert!(run(&project, 1, &step, &["--yes"])[0]["error"].as_str().unwrap().contains("`orders` refers to them"));
    }
    let batch = run(&project, 0, &step, &["--yes"])[0].take();
    assert!(batch["tables"]["orders"]["deleted"].as_u64() > Some(0));
    assert!(!project.published("data/orders", "store_id").contains(store));
    project.json(0, &["verify"]);
    project.json(0, &["batch", "rollback", &batch["batch_id"].to_string()]);
    assert_eq!(counts(), before);
}

#[test]
fn a_failed_copy_leaves_a_folder_as_it_was_and_a_good_one_keeps_its_other_files() {
    let project = retail();
    project.write("out/notes.txt", "mine");
    let step = |more: &str| format!("{{copy: c, from: lake, to: out, fill: replace, start: {{table: regions}}{more}}}");
    run(&project, 0, &step(""), &[]);
    let before = files_under(&project.path("out"));
    run(&project, 1, &step(", modify: {orders.quantity: {expression: 1 / (quantity - quantity)}}"), &[]);
    assert_eq!(files_under(&project.path("out")), before);
    assert!(before.contains(&project.path("out/notes.txt")) && !project.path(".out.sluicebox").exists());
}

#[test]
fn a_dry_run_sees_what_its_earlier_steps_would_do_to_a_folder() {
    let project = retail();
    let steps = "{copy: all, from: lake, to: out, start: {table: regions}}, \
                 {delete: north, in: out, start: {table: regions, where: region_id = 'N'}}, \
                 {copy: rest, from: out, to: rest, start: {table: orders, query: SELECT * FROM orders}}";
    let tables = |options| {
        run(&project, 0, steps, options).as_array().unwrap().iter().map(|batch| batch["tables"].clone()).collect()
    };
    let rehearsed: Vec<Value> = tables(&["--yes", "--dry-run"]);
    assert!(!project.path("out").exists() && rehearsed[1]["orders"]["deleted"].as_u64() > Some(0));
    assert_eq!(rehearsed, tables(&["--yes"]));
}

#[test]
fn mistakes_in_a_copy_name_their_place() {
    let project = retail();
    let copy = "copy: c, from: lake, to: out, start: {table: regions}";
    for (step, words) in [
        ("copy: c, from: lake, to: out".to_owned(), "`start` is missing"),
        ("copy: c, from: lake, start: {table: regions}".into(), "`to` must be one environment"),
        ("copy: c, from: lake, to: lake, start: {table: regions}".into(), "the same database or folder"),
        ("copy: c, from: lake, to: lake/data, start: {table: regions}".into(), "can overlap neither a lake"),
        ("copy: c, from: lake, to: out, start: {table: region}".into(), "did you mean `regions`"),
        ("copy: c, from: lake, to: out, start: {table: regions, were: x}".into(), "did you mean `where`"),
        ("copy: c, from: lake, to: out, start: {table: regions, percent: 101}".into(), "from 0 to 100"),
        ("delete: d, in: lake, start: {table: regions}, fill: merge".into(), "`fill` does not go with `delete`"),
        ("load: orders, from: x.csv, keep: [a.b]".into(), "`keep` does not go with `load`"),
        (format!("{copy}, archive: done"), "`archive` does not go with `copy`"),
        (format!("{copy}, reduce: {{orders: quantty > 1}}"), "did you mean"),
        (format!("{copy}, relations: [{{base: regions, referenced: stores}}]"), "needs `columns` or `on`"),
        (
            format!("{copy}, relations: [{{base: regions, referenced: stores, columns: {{id: name}}}}]"),
            "no column `id`",
        ),
        (format!("{copy}, modify: {{stores.name: {{mask: redact}}}}"), "`orders.status`"),
    ] {
        project.write("p.yaml", format!("{{pipeline: p, steps: [{{{step}}}]}}"));
        project.refused(2, &["run", "p.yaml"], &["p.yaml:1:", words]);
    }
    assert!(!project.path("out").exists());
}

#[test]
fn a_hubs_references_are_foreign_keys() {
    let model = "{entity: staff, hub: {id: id, sources: {hr: {}}}, attributes: [{name: id, type: character}, \
                 {name: name, type: character}, {name: boss, type: reference, entity: staff}]}";
    let files = [("staff.yaml", model), ("hr.csv", "id,name,boss\n1,Ann,\n2,Bob,1\n3,Cy,1\n4,Di,2\n")];
    let project = Project::with(&files);
    let copy = "{copy: c, from: lake, to: out, start: {table: staff, where: name = 'Bob'}}";
    run(&project, 0, &format!("{copy}, {{load: staff.yaml, source: hr, from: hr.csv}}"), &[]);
    assert_eq!(project.published("../out/staff", "name"), ["Ann", "Bob", "Di"]);
}

#[test]
fn a_nested_column_follows_its_parents_mask() {
    let project = retail();
    let step =
        "{copy: c, from: lake, to: out, start: {table: regions}, modify: {regions.name: {mask: redact}}, keep: '*.*'}";
    run(&project, 0, step, &[]);
    assert!(project.published("../out/orders", "store_region_name").iter().all(|name| name == "REDACTED"));
}

#[test]
fn another_programs_connection_string_is_no_folder_and_is_not_shown() {
    let project = Project::new();
    for place in ["postgresql+psycopg2://me:hush@h/d", "jdbc:postgresql://h/d?password=hush", "host=h password=hush"] {
        for ends in [format!("from: lake, to: '{place}'"), format!("from: '{place}', to: out")] {
            project.write("p.yaml", format!("{{pipeline: p, steps: [{{copy: c, {ends}, start: {{table: t}}}}]}}"));
            let output = project.call(&["run", "p.yaml"]);
            assert!(output.status == 2 && output.stderr.contains("connection string"), "{output:?}");
            assert!(!output.stderr.contains("hush"));
        }
    }
    assert_eq!(files_under(&project.path("")).len(), 1);
}
