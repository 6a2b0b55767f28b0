//! The `bi`, `eda` and `iqm` tables.

use std::collections::BTreeMap;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::project::Project;

const SALES: &str = "
entity: sales
key: [id]
calendar: {key: day, partition: day}
attributes:
  - {name: id, type: integer, bi: true}
  - {name: day, type: date, eda: iterate_by}
  - {name: shop, type: character, eda: dimension, iqm: true}
  - {name: amount, type: 'decimal(9,2)', eda: metric, iqm: true, bi: {name: Twice, transform: amount * 2}}
";

/// Checks `bi` and `eda` against the rows, by the plainest arithmetic.
#[track_caller]
fn assert_outputs_follow_rows(project: &Project, step: &str) {
    let rows = project.published("data/sales", "id day shop amount");
    let (mut groups, mut shown) = (BTreeMap::<String, Vec<Option<f64>>>::new(), Vec::new());
    for row in &rows {
        let [id, day, shop, amount] = row.split('|').collect::<Vec<_>>()[..] else { panic!("{row}") };
        let amount = amount.parse::<f64>().ok();
        groups.entry(format!("{day}|{shop}")).or_default().push(amount);
        shown.push(format!("{id}|{}", amount.map_or("null".into(), |amount| format!("{:.2}", amount * 2.0))));
    }
    shown.sort();
    assert_eq!(project.published("bi/sales", "id Twice"), shown, "{step}");

    let described =
        project.published("eda/sales", "date value count nulls sum mean deviation minimum q1 median q3 maximum");
    assert_eq!(described.len(), groups.len(), "{step}");
    for line in described {
        let cells: Vec<_> = line.split('|').collect();
        let amounts = &groups[&cells[..2].join("|")];
        let mut values: Vec<f64> = amounts.iter().flatten().copied().collect();
        values.sort_by(f64::total_cmp);
        let (count, sum) = (values.len() as f64, values.iter().sum::<f64>());
        let squares: f64 = values.iter().map(|value| (value - sum / count).powi(2)).sum();
        let quantile = |quarters: usize| {
            let place = (count - 1.0) * quarters as f64 / 4.0;
            let (low, high) = (values.get(place.floor() as usize)?, values.get(place.ceil() as usize)?);
            Some(low + (high - low) * place.fract())
        };
        let if_at_least = |least: f64, value: f64| (count >= least).then_some(value);
        let counts = [Some(count), Some(amounts.len() as f64 - count)];
        let moments =
            [if_at_least(1.0, sum), if_at_least(1.0, sum / count), if_at_least(2.0, (squares / (count - 1.0)).sqrt())];
        for (cell, expected) in cells[2..].iter().zip(counts.into_iter().chain(moments).chain((0..5).map(quantile))) {
            let is_right =
                expected.map_or(*cell == "null", |expected| (cell.parse::<f64>().unwrap() - expected).abs() < 1e-8);
            assert!(is_right, "{step}: {line} should have {expected:?}");
        }
    }
}

#[test]
fn bi_and_eda_follow_the_rows_through_every_kind_of_change() {
    let (project, mut random) = (Project::with(&[("m.yaml", SALES)]), StdRng::seed_from_u64(4));
    let steps = [
        ("a.csv", 900, "--fill merge"),
        ("b.csv", 3, "--fill merge"),
        ("c.csv", 40, "--fill insert"),
        ("d.csv", 2, "--fill update"),
        ("b.csv", 5, "--reload"),
        ("e.csv", 4, "--fill append"),
        ("f.csv", 9, "--fill none"),
        ("g.csv", 60, "--fill replace"),
        ("h.csv", 0, "--fill replace --allow-empty"),
        ("i.csv", 20, "--fill merge"),
    ];
    for (file, rows, options) in steps {
        let mut text = String::from("id,day,shop,amount\n");
        for id in rand::seq::index::sample(&mut random, 1000, rows) {
            let day = ["2026-01-01", "2026-01-02", "2026-01-03", "2026-02-01", ""][random.random_range(0..5)];
            let shop = ["north", "north", "a shop with a long name", ""][random.random_range(0..4)];
            let amount = if random.random_bool(0.2) {
                String::new()
            } else {
                format!("{:.2}", random.random_range(-50.0..500.0))
            };
            text += &format!("{id},{day},{shop},{amount}\n");
        }
        project.write(file, text);
        project.load(&["m.yaml", file].into_iter().chain(options.split(' ')).collect::<Vec<_>>());
        assert_outputs_follow_rows(&project, &format!("{file} {options}"));
    }
    // Rollbacks, out of order and with a compaction among them.
    for batch in ["10", "9", "8", "3", "", "5", "1"] {
        project.json(0, &if batch.is_empty() { vec!["compact"] } else { vec!["batch", "rollback", batch, "--yes"] });
        assert_outputs_follow_rows(&project, &format!("without {batch}"));
        assert_eq!(project.sql(&format!("SELECT count(*) FROM iqm.sales WHERE _batch_id = 0{batch}")), ["0"]);
        let rows = project.published("data/sales", "day").into_iter().filter(|day| day == "2026-01-02").count();
        let folder = "data/sales/partition_year=2026/partition_month=1/partition_day=2";
        assert!(rows == 0 || project.published(folder, "day") == vec!["2026-01-02"; rows], "{batch}");
    }
    project.json(0, &["verify"]);
}

#[test]
fn bi_shows_attributes_as_the_model_in_force_says() {
    let model = |extra: &str| {
        format!(
            "{{entity: e, attributes: [{{name: at, type: date, bi: {{name: Sold on, format: d MMM yyyy}}}},
              {{name: what, type: character, bi: {{transform: upper(what), length: 3}}}}, {{name: n, type: integer{extra}}}]}}"
        )
    };
    let project = Project::with(&[("m.yaml", &model("")), ("e.csv", "at,what,n\n2026-03-01,écrous,1200\n,,0\n")]);
    project.load(&["m.yaml", "e.csv"]);
    assert_eq!(project.sql("SELECT * FROM bi.e ORDER BY `Sold on`"), ["null|null", "1 Mar 2026|ÉCR"]);

    project.write("m.yaml", model(", bi: {transform: 1 / n}"));
    project.refused(1, &["model", "push", "m.yaml"], &["BI column `n`", "record 2 of delivery 1"]);
    project.write("m.yaml", model(", bi: {transform: 1 / m}"));
    project.refused(2, &["model", "check", "m.yaml"], &["in `bi` of `n`", "`m`"]);
    project.write("m.yaml", model(", bi: {name: Count, format: '#,##0.0'}"));
    project.json(0, &["model", "push", "m.yaml"]);
    assert_eq!(project.published("bi/e", "what Count"), ["null|0.0", "ÉCR|1,200.0"]);
}

#[test]
fn iqm_accounts_for_every_row_and_records_drift() {
    let model = "
entity: e
key: [id]
parents: [{entity: p, keys: {p: id}}]
attributes:
  - {name: id, type: integer}
  - {name: p, type: integer}
  - {name: code, type: character, iqm: true}
  - {name: weight, type: numeric, impute: mean, iqm: true}";
    let project = Project::with(&[
        ("m.yaml", model),
        ("p.yaml", "{entity: p, attributes: [{name: id, type: integer}]}"),
        ("p.csv", "id\n1\n"),
        ("a.csv", "id,p,code,weight\n1,1,x,1\n2,1,y,3\n3,1,y,\n4,9,x,100\n5,1,z,50\n5,1,y,2\n6,1,x,bad\n"),
        ("b.csv", "id,p,code,weight\n7,1,y,3\n8,1,y,3\n"),
    ]);
    project.load(&["p.yaml", "p.csv"]);
    project.load(&["m.yaml", "a.csv"]);
    let amounts = "attribute measure code before_nesting orphans duplicates written";
    let first = [
        "code|count|x|2.0|1.0|0.0|1.0",
        "code|count|y|3.0|0.0|0.0|3.0",
        "code|count|z|1.0|0.0|1.0|0.0",
        "code|nulls|null|0.0|0.0|0.0|0.0",
        "code|rows|null|6.0|1.0|1.0|4.0",
        "weight|nulls|null|0.0|0.0|0.0|0.0",
        "weight|rows|null|6.0|1.0|1.0|4.0",
        "weight|total|null|158.0|100.0|50.0|8.0",
    ];
    assert_eq!(project.published("iqm/e", amounts), first);

    let drift = "SELECT _batch_id, coalesce(code, measure), level, usual_level, drift FROM iqm.e WHERE drift <> 0 AND (attribute = 'weight' OR code IS NOT NULL) ORDER BY 1, 2";
    project.load(&["m.yaml", "b.csv"]);
    assert_eq!(
        project.sql(drift),
        ["3|rows|2.0|4.0|-0.5", "3|total|3.0|2.0|0.5", "3|x|0.0|0.25|-0.25", "3|y|1.0|0.75|0.25"]
    );
    // A delivery that is loaded again counts once.
    project.write("b.csv", "id,p,code,weight\n7,1,x,2\n8,1,y,2\n9,1,y,2\n10,1,y,10\n");
    project.load(&["m.yaml", "b.csv", "--reload"]);
    assert_eq!(project.sql(drift), ["4|total|4.0|2.0|1.0"]);
    assert_eq!(project.sql("SELECT DISTINCT _batch_id FROM iqm.e ORDER BY 1"), ["2", "4"]);

    project.write("q.csv", "id\n9\n");
    project.load(&["p.yaml", "q.csv"]);
    project.json(0, &["load", "m.yaml", "b.csv"]);
    let retried = "SELECT written, drift FROM iqm.e WHERE is_retry AND measure = 'total'";
    assert_eq!(project.sql(retried), ["100.0|null"]);
    // Without the first batch, its orphan was never retried and nothing came before the second.
    project.json(0, &["batch", "rollback", "2", "--cascade", "--yes"]);
    assert_eq!(project.sql("SELECT DISTINCT _batch_id, drift FROM iqm.e"), ["4|null"]);
}

#[test]
fn a_hub_has_bi_and_eda_of_its_golden_records() {
    let model = "{entity: h, hub: {id: id, sources: {a: {}}, no_rule: create},
                  attributes: [{name: id, type: integer}, {name: n, type: integer, eda: metric, bi: Size}]}";
    let project = Project::with(&[("m.yaml", model), ("1.csv", "id,n\n1,1\n2,5\n"), ("2.csv", "id,n\n1,3\n")]);
    ["1.csv", "2.csv"].iter().for_each(|file| _ = project.load(&["m.yaml", file, "--source", "a"]));
    assert_eq!(project.published("bi/h", "Size"), ["3", "5"]);
    assert_eq!(project.published("eda/h", "date dimension metric count median"), ["null|null|n|2|4.0"]);
}

#[test]
fn a_model_that_uses_everything_loads() {
    let orders = r#"
entity: orders
module: retail
description: One row per order line.
effective: "2026-01-01T00:00:00Z"
key: [order_id]
input: {encoding: utf-8, separator: ",", decimal: ".", nulls: [NA], header: true, time_zone: UTC}
parents:
  - {entity: customers, keys: {customer_id: customer_id}, attributes: [segment, country], as: customers, orphans: quarantine}
calendar:
  key: as_of_date
  attributes: [year, quarter, month, day_of_week]
attributes:
  - {name: order_id, type: integer}
  - {name: customer_id, type: integer}
  - {name: as_of_date, type: date}
  - {name: quantity, type: integer}
  - {name: unit_price, type: "decimal(10,2)"}
  - name: status
    column: Order Status
    type: character
    length: 12
    required: true
    transform: upper(status) as status
    filter: status <> 'TEST'
    validate: status IN ('OPEN', 'CLOSED')
    quality: status <> 'OPEN' OR as_of_date > DATE '2020-01-01'
  - {name: weight_kg, type: numeric, impute: mean, eda: metric, iqm: true}
  - {name: amount, type: "decimal(14,2)", derive: quantity * unit_price}
  - {name: email, type: character, mask: hash, bi: {name: Contact, transform: lower(email)}}
"#;
    let customers = "{entity: customers, attributes: [{name: customer_id, type: integer}, {name: segment, type: character}, {name: country, type: character}]}";
    let rows = "order_id,customer_id,as_of_date,quantity,unit_price,Order Status,weight_kg,email
1,1,2026-01-05,2,1.50,open,4,A@x.org
2,1,2026-01-06,1,2,closed,NA,
3,1,2026-01-06,1,2,test,9,
";
    let mut project = Project::with(&[
        ("o.yaml", orders),
        ("c.yaml", customers),
        ("o.csv", rows),
        ("c.csv", "customer_id,segment,country\n1,b2b,DE\n"),
    ]);
    project.mask_key = "a key";
    project.load(&["c.yaml", "c.csv"]);
    project.load(&["o.yaml", "o.csv"]);
    assert_eq!(
        project.published("data/orders", "order_id amount weight_kg customers_country"),
        ["1|3.00|4.0|DE", "2|2.00|4.0|DE"]
    );
    assert_eq!(project.published("bi/orders", "Contact"), project.published("data/orders", "email"));
    assert_eq!(project.sql("SELECT count, sum FROM eda.orders"), ["2|8.0"]);
    assert_eq!(project.sql("SELECT before_nesting, written FROM iqm.orders WHERE measure = 'total'"), ["8.0|8.0"]);
}

#[test]
fn a_row_on_which_a_bi_column_fails_is_quarantined_alone() {
    let model =
        "{entity: e, attributes: [{name: n, type: integer, default: 5, bi: {transform: '10 DIV coalesce(n, 0)'}},
                                         {name: code, type: character, bi: {format: integer}}]}";
    let project = Project::with(&[("m.yaml", model), ("e.csv", "n,code\n2,7\n0,8\n,9\n1,x\n")]);
    assert!(project.call(&["model", "check", "m.yaml", "e.csv"]).stdout.contains("the BI column n"));
    project.load(&["m.yaml", "e.csv"]);
    assert_eq!(project.published("bi/e", "n code"), ["2|9", "5|7"]);
    assert_eq!(project.published("quarantine/e", "_row _cause"), ["2|RULE_ERROR", "4|RULE_ERROR"]);
}

#[test]
fn a_bi_failure_on_a_nested_masked_or_imputed_value_quarantines_its_row_alone() {
    let model = "
entity: e
parents: [{entity: p, keys: {p: id}}]
calendar: {key: day}
attributes:
  - {name: p, type: integer, iqm: true, bi: {transform: 10 DIV p_size}}
  - {name: day, type: date, bi: {transform: 10 DIV (calendar_month - 2)}}
  - {name: code, type: character, mask: partial, bi: {transform: 'cast(right(code, 1) AS int)'}}
  - {name: n, type: integer, impute: mean, iqm: true, bi: {transform: 10 DIV n}}";
    let mut project = Project::with(&[
        ("m.yaml", model),
        ("p.yaml", "{entity: p, attributes: [{name: id, type: integer}, {name: size, type: integer}]}"),
        ("p.csv", "id,size\n1,5\n2,0\n"),
        (
            "e.csv",
            "p,day,code,n\n1,2026-01-01,11,1\n1,2026-01-01,11,-1\n2,2026-01-01,11,9\n1,2026-02-01,11,9\n1,2026-01-01,1,9\n1,2026-01-01,11,\n",
        ),
    ]);
    project.mask_key = "key";
    project.load(&["p.yaml", "p.csv"]);
    assert_eq!(
        project.json(1, &["model", "check", "m.yaml", "e.csv"])["files"][0]["failures"].as_array().unwrap().len(),
        4
    );
    project.load(&["m.yaml", "e.csv"]);
    assert_eq!(project.published("bi/e", "p n"), ["2|-10", "2|10"]);
    assert_eq!(project.published("quarantine/e", "_row _cause"), [3, 4, 5, 6].map(|row| format!("{row}|RULE_ERROR")));
}
