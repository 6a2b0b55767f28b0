//! The sample project, and the commands around it.

use crate::project::Project;

fn sample() -> Project {
    let project = Project::new();
    project.json(0, &["init"]);
    project
}

#[test]
fn the_sample_runs_every_stage_and_a_hub() {
    let project = sample();
    let report = project.json(0, &["run", "pipelines/retail.yaml"]);
    let steps: Vec<_> =
        report["batches"].as_array().unwrap().iter().map(|batch| batch["step"].as_str().unwrap()).collect();
    assert_eq!(steps, ["regions", "stores", "products", "orders", "customer_crm", "customer_webshop"]);
    let orders = &report["batches"][3];
    assert_eq!(
        ["read", "filtered", "quarantined", "inserted", "superseded"].map(|name| &orders["rows"][name]),
        [122, 3, 8, 110, 1]
    );
    assert_eq!(orders["filters"]["not_a_test"], 3);

    assert_eq!(
        project.published("data/stores", "store_id postcode opened_on region_name")[0],
        "1|06503|2019-04-01|North"
    );
    assert_eq!(project.published("data/products", "sku list_price")[2], "SKU-0003|1249.00");
    let columns = "order_id, status, store_region_name, product_name, calendar_day_of_week, amount, _warnings";
    assert_eq!(
        project.sql(&format!("SELECT {columns} FROM orders WHERE order_id = 1001")),
        ["1001|CLOSED|West|Sluice box|4|2498.0|null"]
    );
    assert_eq!(
        project.sql("SELECT quantity, _warnings FROM data.orders WHERE _warnings IS NOT NULL"),
        ["48|usual_quantity"]
    );
    assert_eq!(
        project.sql("SELECT product_name, product_category FROM orders WHERE sku = 'SKU-0099'"),
        ["NOT AVAILABLE|Unsorted"]
    );
    assert_eq!(project.published("golden/customer", "_golden_id name phone")[0], "1|Alder Creek Mining|555-0191");
    assert_eq!(project.published("quarantine/customer", "id _cause"), ["C6|REQUIRED_FIELD", "W6|POSSIBLE_DUPLICATE"]);

    let again = project.json(0, &["run", "pipelines/retail.yaml"]);
    assert!(again["batches"].as_array().unwrap().iter().all(|batch| batch["status"] == "skipped"), "{again}");
}

#[test]
fn the_summary_says_what_happened_and_what_to_type_next() {
    let project = sample();
    let output = project.call(&["run", "pipelines/retail.yaml"]);
    assert_eq!((output.status, output.stderr.as_str()), (0, ""));
    for words in
        ["6 succeeded", "110 inserted", "REFERENCE_UNKNOWN  store_id 9 is not in stores", "lake/golden/customer/"]
    {
        assert!(output.stdout.contains(words), "no {words:?} in: {}", output.stdout);
    }
    let suggested: Vec<_> =
        output.stdout.lines().filter_map(|line| line.strip_prefix("  sluicebox sql '")?.strip_suffix('\'')).collect();
    assert_eq!(suggested.len(), 3);
    suggested.iter().for_each(|query| assert!(!project.sql(query).is_empty()));
}

#[test]
fn explain_and_model_check_write_nothing() {
    let project = sample();
    let explained = project.call(&["explain", "pipelines/retail.yaml"]).stdout;
    for words in [
        "orders, after stores, products",
        "amount = quantity * unit_price",
        "WriteExec",
        "NestExec",
        "JudgeExec",
        "DataSourceExec",
    ] {
        assert!(explained.contains(words), "no {words:?} in: {explained}");
    }
    for model in ["regions", "stores", "products", "orders", "customer"] {
        assert_eq!(
            project.json(0, &["model", "check", &format!("meta-models/{model}.yaml")])["warnings"],
            serde_json::json!([])
        );
    }
    project.json(0, &["model", "check", "meta-models/stores.yaml", "testdata/stores.csv"]);
    project
        .write("renamed.csv", "store_id,name,post_kode,region_id,opened_on\n1,a,1,N,2020-01-01\nx,b,1,N,2020-01-01\n");
    let file = project.json(1, &["model", "check", "meta-models/stores.yaml", "renamed.csv"])["files"][0].take();
    assert_eq!(file["missing_columns"], serde_json::json!({"postcode": "post_kode"}));
    assert_eq!(file["failures"][0]["examples"], serde_json::json!([[2, "store_id 'x' is not an integer"]]));
    assert!(!project.path("lake").exists());
}

#[test]
fn init_overwrites_nothing() {
    let project = Project::with(&[("testdata/stores.csv", "mine")]);
    project.refused(2, &["init"], &["stores.csv exists"]);
    assert!(!project.path("pipelines").exists());
}

#[test]
fn sql_is_read_only_and_has_three_formats() {
    let project = sample();
    project.json(0, &["run", "pipelines/retail.yaml", "--step", "regions"]);
    let query = "SELECT region_id, name FROM regions WHERE region_id < 'W' ORDER BY 1";
    assert_eq!(project.call(&["sql", query, "--format", "csv"]).stdout, "region_id,name\nN,North\nS,South\n");
    assert_eq!(
        project.call(&["sql", query]).stdout,
        "region_id  name\n---------  -----\nN          North\nS          South\n(2 rows)\n"
    );
    project.call(&["sql", query, "--output", "out.csv"]);
    assert_eq!(std::fs::read_to_string(project.path("out.csv")).unwrap().lines().count(), 3);
    assert!(project.sql("SELECT * FROM quarantine.regions").is_empty());
    for query in [
        "DROP TABLE regions",
        "COPY regions TO 'x.csv'",
        "SELECT * FROM 'testdata/regions.csv'",
        "SELECT * FROM stores",
    ] {
        project.refused(2, &["sql", query], &["error"]);
    }
}
