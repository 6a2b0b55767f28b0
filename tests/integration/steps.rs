//! Aggregates, checks, steps that wait, and the options of a run.

use crate::project::{Project, files_under};

const MODEL: &str = "{entity: sales, attributes: [{name: shop, type: character}, {name: amount, type: integer}]}";
const PIPELINE: &str = "
pipeline: p
steps:
  - aggregate: best
    query: SELECT max(total) AS total FROM Totals
  - check: no_refunds
    query: SELECT * FROM sales WHERE amount < ${least}
  - aggregate: totals
    query: WITH s AS (SELECT * FROM data.sales) SELECT shop, sum(amount) AS total FROM s GROUP BY shop
  - load: m.yaml
    from: in/*.csv
  - aggregate: constant
    query: SELECT 1 AS one, NULL AS nothing, array('a', 'b') AS letters, current_timestamp() AS at
vars: {least: 0}
";

fn project() -> Project {
    Project::with(&[("m.yaml", MODEL), ("p.yaml", PIPELINE), ("in/1.csv", "shop,amount\na,1\na,2\nb,5\n")])
}

/// Each step with its status.
#[track_caller]
fn run(project: &Project, status: i32, arguments: &[&str]) -> String {
    let report = project.json(status, &[&["run"], arguments].concat());
    let word = |batch: &serde_json::Value| format!("{}:{}", batch["step"], batch["status"]).replace('"', "");
    report["batches"].as_array().unwrap().iter().map(word).collect::<Vec<_>>().join(" ")
}

#[test]
fn aggregates_follow_their_inputs_and_checks_guard_them() {
    let project = project();
    assert_eq!(
        run(&project, 0, &["p.yaml"]),
        "sales:succeeded no_refunds:succeeded totals:succeeded best:succeeded constant:succeeded"
    );
    assert_eq!(project.published("data/totals", "shop total _batch_id"), ["a|3|3", "b|5|3"]);
    assert_eq!(project.published("data/constant", "one nothing letters"), ["1|null|[a, b]"]);
    assert_eq!(
        run(&project, 0, &["p.yaml"]),
        "sales:skipped no_refunds:succeeded totals:skipped best:skipped constant:skipped"
    );

    project.write("in/2.csv", "shop,amount\nb,-4\n");
    assert_eq!(run(&project, 1, &["p.yaml"]), "sales:succeeded no_refunds:failed totals:held best:held constant:held");
    let failed = project.sql("SELECT name, rows, detail FROM ledger.checks WHERE NOT passed");
    assert!(
        failed.len() == 1 && failed[0].starts_with("no_refunds|1|") && failed[0].contains("amount: -4"),
        "{failed:?}"
    );
    let traced = project.json(0, &["lineage", "sales", "--where", "amount < 0"]);
    let check = &traced["batches"][0]["checks"][0];
    assert_eq!((check["name"].as_str(), check["passed"].as_bool()), (Some("no_refunds"), Some(false)), "{traced}");
    run(&project, 0, &["p.yaml", "--var", "least=-9"]);
    assert_eq!(project.published("data/best", "total"), ["3"]);
    assert_eq!(project.sql("SELECT input_batches FROM ledger.deliveries WHERE step = 'totals'"), ["[1]", "[1,7]"]);

    project.write("p.yaml", PIPELINE.replace("max(", "min("));
    assert_eq!(run(&project, 0, &["p.yaml", "--step", "totals+"]), "totals:skipped best:succeeded");
    assert_eq!(project.published("data/best", "total"), ["1"]);
}

#[test]
fn mistakes_in_steps_are_found_before_any_runs() {
    for (step, words) in [
        ("{aggregate: a, query: 'SELECT amont FROM sales'}", "did you mean `amount`"),
        ("{aggregate: a, query: 'SELECT 1 FROM nowhere'}", "nowhere"),
        ("{aggregate: a, query: 'DROP TABLE sales'}", "only queries"),
        ("{aggregate: a, query: 'SELECT 1 AS x, 2 AS X'}", "p.yaml:"),
        ("{aggregate: ../a, query: 'SELECT 1'}", "cannot name a table"),
        ("{aggregate: Sales, query: 'SELECT 1'}", "both an entity and an aggregate"),
        ("{aggregate: a}", "`query` is missing"),
        ("{check: a, query: 'SELECT 1', from: x}", "`from` does not go with `check`"),
        ("{check: a, aggregate: b, query: 'SELECT 1'}", "exactly one of"),
        ("{load: m.yaml, from: x, order_by: size}", "`modified`"),
        ("{load: m.yaml, from: x, order_by: {name_pattern: '('}}", "regular expression"),
        ("{load: m.yaml, from: x, expect: {rows: {min: 2, max: 1}}}", "`min` is greater"),
        ("{load: m.yaml, from: x, expect: {holidays: [2026-01-01]}}", "need `every`"),
        ("{load: m.yaml, from: x, after: sale}", "did you mean `sales`"),
    ] {
        let project = project();
        project.write("p.yaml", format!("{{pipeline: p, steps: [{{load: m.yaml, from: in}}, {step}]}}"));
        project.refused(2, &["run", "p.yaml"], &[words]);
        assert!(!project.path("lake").exists(), "{step}");
    }
}

#[test]
fn a_step_waits_for_another_pipeline_and_resumes_by_itself() {
    let project = project();
    project.write("up.yaml", "{pipeline: up, steps: [{load: m.yaml, from: 'in/*'}]}");
    project.write("down.yaml", "{pipeline: down, steps: [{check: c, query: 'SELECT 1 WHERE false', after: up.sales}]}");
    assert_eq!(run(&project, 1, &["down.yaml"]), "c:held");
    run(&project, 0, &["up.yaml"]);
    assert_eq!(run(&project, 0, &["down.yaml"]), "c:succeeded");

    project.write("in/2.csv", "wrong\n1\n");
    run(&project, 1, &["up.yaml"]);
    assert_eq!(run(&project, 1, &["down.yaml"]), "c:held");
    assert_eq!(
        project.sql("SELECT status, note FROM ledger.processes WHERE step = 'c'"),
        ["held|waits for `up.sales` (failed)"]
    );
    // Taking the bad file away mends it too, although no batch then succeeds.
    std::fs::remove_file(project.path("in/2.csv")).unwrap();
    assert_eq!(run(&project, 0, &["up.yaml"]), "sales:skipped");
    assert_eq!(run(&project, 0, &["down.yaml"]), "c:succeeded");
}

#[test]
fn a_dry_run_has_the_real_counts_and_changes_nothing() {
    let project = Project::new();
    project.call(&["init", "."]);
    let counts = |arguments: &[&str]| {
        let report = project.json(0, &[&["run", "pipelines/retail.yaml"], arguments].concat());
        let rows =
            |list: &str| report[list].as_array().unwrap().iter().map(|entry| entry["rows"].clone()).collect::<Vec<_>>();
        (rows("batches"), rows("tables"))
    };
    let contents =
        || Vec::from_iter(files_under(&project.path("")).into_iter().map(|file| (std::fs::read(&file).unwrap(), file)));
    for arguments in [&[][..], &["--reload"]] {
        let before = contents();
        let rehearsed = counts(&[arguments, &["--dry-run"]].concat());
        assert!(before == contents());
        assert_eq!(rehearsed, counts(arguments));
    }
}

#[test]
fn spark_submit_options_are_taken() {
    let project = project();
    project.write(
        "spark.conf",
        "# nightly\nspark.master   local[1]\nspark.app.name = from \\\n  the file\nspark.ui.port: 1\n",
    );
    let output = project.call(&["load", "m.yaml", "in/1.csv", "--properties-file", "spark.conf"]);
    assert!(output.status == 0 && output.stderr.contains("no effect: `spark.ui.port`"), "{output:?}");
    let again =
        ["load", "m.yaml", "in/1.csv", "--reload", "--properties-file", "spark.conf", "--conf", "spark.app.name=conf"];
    project.json(0, &again);
    project.json(0, &[&again[..], &["--name", "option", "--driver-memory", "1g"]].concat());
    assert_eq!(project.sql("SELECT run_name FROM ledger.batches"), ["from the file", "conf", "option"]);
    project.refused(2, &["run", "p.yaml", "--conf", "spark.driver.memory=lots"], &["spark.driver.memory"]);
    project.refused(2, &["run", "p.yaml", "--master", "df://nowhere"], &["df://HOST:PORT"]);
    if cfg!(not(feature = "cluster")) {
        let words = ["no cluster support", "--features cluster"];
        project.refused(2, &["run", "p.yaml", "--master", "df://localhost:50050"], &words);
        project.refused(2, &["run", "p.yaml", "--conf", "spark.master=df://localhost:50050"], &words);
        project.refused(2, &["cluster", "scheduler"], &words);
    }
}

#[test]
fn an_aggregate_takes_every_fill_mode() {
    let query = "SELECT shop, sum(amount) AS total FROM sales GROUP BY shop";
    for (settings, wanted) in [
        ("fill: merge, key: [Shop]", &["a|1", "b|7", "c|3", "null|4"][..]),
        ("fill: update, key: [shop]", &[]),
        ("fill: insert, key: [shop]", &["a|1", "b|2", "c|3", "null|4"]),
        ("fill: insert", &["a|1", "b|2", "b|7", "c|3", "null|4"]),
        ("fill: append", &["a|1", "b|2", "b|7", "c|3", "null|4", "null|4"]),
    ] {
        let steps =
            format!("{{load: m.yaml, from: s.csv, fill: replace}}, {{aggregate: t, query: '{query}', {settings}}}");
        let project = Project::with(&[("m.yaml", MODEL), ("p.yaml", &format!("{{pipeline: p, steps: [{steps}]}}"))]);
        for rows in ["a,1\nb,2\n,4", "b,7\nc,3\n,4"] {
            project.write("s.csv", format!("shop,amount\n{rows}\n"));
            run(&project, 0, &["p.yaml"]);
        }
        assert_eq!(project.published("data/t", "shop total"), wanted, "{settings}");
        run(&project, 0, &["p.yaml", "--step", "t", "--reload"]);
        assert_eq!(project.published("data/t", "shop total"), wanted, "{settings}, again");
    }
}

#[test]
fn an_aggregate_keeps_to_its_key_and_can_be_rolled_back() {
    let pipeline = |settings: &str| {
        format!("{{pipeline: p, steps: [{{load: m.yaml, from: in/*.csv}}, {{aggregate: t, {settings}}}]}}")
    };
    let project = project();
    project.write("p.yaml", pipeline("query: 'SELECT shop FROM sales', fill: merge"));
    project.refused(2, &["run", "p.yaml"], &["needs a `key`"]);
    project.write("p.yaml", pipeline("query: 'SELECT shop FROM sales', fill: merge, key: [shops]"));
    project.refused(2, &["run", "p.yaml"], &["did you mean `shop`"]);
    project.write("p.yaml", pipeline("query: 'SELECT shop FROM sales', fill: merge, key: [shop]"));
    project.refused(1, &["run", "p.yaml"], &["1 of the query's rows repeat the key `shop`"]);

    project
        .write("p.yaml", pipeline("query: 'SELECT shop, count(*) n FROM sales GROUP BY 1', fill: merge, key: [shop]"));
    run(&project, 0, &["p.yaml"]);
    project.write("in/2.csv", "shop,amount\nb,1\nc,1\n");
    let last = project.json(0, &["run", "p.yaml"])["batches"][1]["batch_id"].to_string();
    assert_eq!(project.published("data/t", "shop n"), ["a|2", "b|2", "c|1"]);
    project.json(0, &["batch", "rollback", &last]);
    assert_eq!(project.published("data/t", "shop n"), ["a|2", "b|1"]);
}

#[test]
fn queries_explode_arrays_and_know_sparks_aggregates() {
    let project = Project::new();
    let items = "(SELECT 1 AS id, array(named_struct('city', 'a'), named_struct('city', 'b')) AS homes UNION ALL SELECT 2, NULL) p";
    let rows = "(VALUES ('a', 1), ('b', 4), ('c', NULL)) t(name, n)";
    for (query, wanted) in [
        ("SELECT explode(array(2, 1)) AS x ORDER BY x".to_owned(), &["1", "2"][..]),
        (
            format!("SELECT p.id, home.city FROM {items} LATERAL VIEW explode(homes) v AS home ORDER BY 2"),
            &["1|a", "1|b"],
        ),
        (
            format!(
                "SELECT id, count(v.home) FROM {items} LATERAL VIEW OUTER explode(p.homes) v AS home GROUP BY 1 ORDER BY 1"
            ),
            &["1|2", "2|0"],
        ),
        (
            format!("SELECT max_by(name, n), min_by(name, n), percentile(n, 0.5), length(listagg(name)) FROM {rows}"),
            &["b|a|2.5|3"],
        ),
        (
            format!("SELECT upper(name), sum(n) FROM {rows} WHERE n > 0 GROUP BY ROLLUP(1) ORDER BY 1"),
            &["null|5", "A|1", "B|4"],
        ),
        (format!("SELECT max_by(name, n) FROM {rows} WHERE n IS NULL"), &["null"]),
    ] {
        assert_eq!(project.sql(&query), wanted, "{query}");
    }
}

/// Each is held to a formulation that DataFusion computes itself, on groups in no order and on sorted ones.
#[test]
fn values_are_gathered_alike_for_few_groups_and_many() {
    let project = Project::new();
    for (groups, order) in [(7, ""), (30_000, ""), (30_000, "ORDER BY g LIMIT 1000000")] {
        let query = format!(
            "WITH t AS (SELECT n, n % {groups} AS g, if(n % 5 = 0, NULL, concat('a long enough text ', n % 11)) AS k \
                        FROM (SELECT explode(sequence(1, 100000)) AS n) {order}), \
             ours AS (SELECT g, count(DISTINCT k) AS d, count(DISTINCT k) FILTER (WHERE n > 99000) AS late, avg(n), \
                             collect_set(k) AS s, collect_list(k) AS l, first(k) IGNORE NULLS AS f, first(n) AS m FROM t GROUP BY g), \
             theirs AS (SELECT g, count(k) AS d, count(k) FILTER (WHERE top > 99000) AS late, sum(c) AS c, max(k) AS most \
                        FROM (SELECT g, k, max(n) AS top, count(k) AS c FROM t GROUP BY g, k) GROUP BY g) \
             SELECT count(*) FROM ours a JOIN theirs b ON a.g = b.g \
             WHERE a.d = b.d AND a.late = b.late AND size(s) = b.d AND size(l) = c AND array_max(l) <=> most \
               AND array_max(s) <=> most AND if(c = 0, f IS NULL, array_contains(s, f)) AND m % {groups} = a.g"
        );
        assert_eq!(project.sql(&query), [groups.to_string()]);
    }
}
