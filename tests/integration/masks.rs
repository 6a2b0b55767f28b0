//! Masks: what they store, what they refuse, and that no clear value gets out.

use arrow::util::display::array_value_to_string;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;

use crate::project::{Project, files_under};

/// Every planted text has the first of these in it, in some case, and every planted number the second.
const SECRETS: [&str; 2] = ["zqsecret", "7319004"];

const CUSTOMERS: &str = "
entity: customers
key: [id]
attributes:
  - {name: id, type: integer, mask: preserve_format}
  - {name: name, type: character, mask: fake_name, length: 30, iqm: true, eda: dimension}
  - {name: email, type: character, mask: hash, pattern: '.+@.+', bi: {name: Contact, transform: upper(email)}}
  - {name: card, type: character, mask: partial}
  - {name: age, type: integer, validate: 'age > 17 OR email IS NULL', eda: metric}
  - {name: pin, type: integer, mask: nullify, derive: 'coalesce(try_cast(card AS int), raise_error(card))'}
  - {name: note, type: character, mask: redact, in_use: false}
";
const ORDERS: &str = "
entity: orders
key: [id]
parents: [{entity: customers, keys: {customer: id}, attributes: [name]}]
attributes:
  - {name: id, type: integer}
  - {name: customer, type: integer, mask: preserve_format}
";
const HEADER: &str = "id,name,email,card,age,note\n";
/// Two good rows, and then one for each way to fail.
const RECORDS: &str = "\
731900401,Ann Zqsecret,ann@zqsecret.org,731900411,30,zqsecret
731900402,Bob Zqsecret,bob@zqsecret.org,731900412,40,
731900403,Cy Zqsecret,not an address zqsecret,731900413,50,
731900404,Di Zqsecret,di@zqsecret.org,731900414,di@zqsecret.org,
731900405,Ed Zqsecret,ed@zqsecret.org,731900415,9,
731900406,Flo Zqsecret,flo@zqsecret.org,zqsecret card,60,
731900407,Gil Zqsecret,gil@zqsecret.org,731900417,70,zqsecret,one too many
7319004x8,Hal Zqsecret who has a very long name,hal@zqsecret.org,731900418,80,
731900409,Ida Zqsecret,ida@zqsecret.org,731900419,20,
731900409,Ida Zqsecret,ida2@zqsecret.org,731900419,21,
";

fn keyed(files: &[(&str, &str)]) -> Project {
    let mut project = Project::with(files);
    project.mask_key = "a key for tests";
    project
}

#[track_caller]
fn assert_discreet(place: &str, text: &str) {
    let text = text.to_lowercase();
    SECRETS.iter().for_each(|secret| assert!(!text.contains(secret), "{place} has {secret}: {text}"));
}

/// Runs a command, which must end with `status` and show no secret. Returns what it printed.
#[track_caller]
fn discreetly(project: &Project, status: i32, command: &str) -> String {
    let output = project.call(&command.split(' ').collect::<Vec<_>>());
    let printed = output.stdout + &output.stderr;
    assert_eq!(output.status, status, "{command}: {printed}");
    assert_discreet(command, &printed);
    printed
}

/// Searches the bytes of every file in the lake and, since Parquet encodes them, its values and statistics too.
#[track_caller]
fn assert_lake_discreet(project: &Project, folder: &str) {
    let files = files_under(&project.path(folder));
    assert!(!files.is_empty());
    for path in files {
        let mut text = String::from_utf8_lossy(&std::fs::read(&path).unwrap()).into_owned();
        if text.starts_with("PAR1") {
            let reader = ParquetRecordBatchReaderBuilder::try_new(std::fs::File::open(&path).unwrap()).unwrap();
            text += &format!("{:?}", reader.metadata());
            for batch in reader.build().unwrap().map(Result::unwrap) {
                for column in batch.columns() {
                    text.extend((0..column.len()).map(|row| array_value_to_string(column, row).unwrap() + " "));
                }
            }
        }
        assert_discreet(&path.display().to_string(), &text);
    }
}

#[test]
fn no_clear_value_reaches_the_lake_or_any_output() {
    let project = keyed(&[
        ("customers.yaml", CUSTOMERS),
        ("orders.yaml", ORDERS),
        ("c.csv", &[HEADER, RECORDS].concat()),
        ("mostly_bad.csv", &[HEADER, &RECORDS.repeat(20)].concat()),
        ("no_header.csv", RECORDS),
        ("unclosed.csv", &[HEADER, "731900401,\"Ann Zqsecret,ann@zqsecret.org"].concat()),
        (
            "broken.jsonl",
            "{\"id\": 731900421, \"name\": \"Zqsecret\", \"email\": \"z@zqsecret\", \"card\": 1, \"age\": 20, \"cc@zqsecret\": 1}\n{\"name\": zqsecret}\n",
        ),
        (
            "broken.xml",
            "<r><c><id>731900422</id><name>Z</name><email>Z <zqsecret@x.org></email><card>1</card><age>20</age></c></r>",
        ),
        ("o.csv", "id,customer\n1,731900401\n2,731900499\n"),
    ]);
    for json in ["", " --json"] {
        assert!(
            discreetly(&project, 1, &format!("model check customers.yaml c.csv{json}")).contains("is not an integer")
        );
        discreetly(&project, 1, &format!("model check customers.yaml no_header.csv{json}"));
        for file in ["mostly_bad.csv", "no_header.csv", "unclosed.csv"] {
            discreetly(&project, 1, &format!("load customers.yaml {file}{json}"));
        }
    }
    discreetly(&project, 0, "load customers.yaml c.csv");
    discreetly(&project, 0, "load orders.yaml o.csv --json");
    let causes = "FIELD_FORMAT_ERROR FIELD_FORMAT_ERROR VALIDATION_RULE RULE_ERROR PARSE_FAILURE FIELD_FORMAT_ERROR DUPLICATE_KEY";
    assert_eq!(project.sql("SELECT _cause FROM quarantine.customers ORDER BY _row").join(" "), causes);
    assert_eq!(
        project.sql("SELECT _reason, age, _record, _sealed IS NULL FROM quarantine.customers WHERE _row = 4"),
        ["age (value hidden) is not an integer|<sealed>|null|false"]
    );
    assert_eq!(project.sql("SELECT _cause, _row FROM quarantine.orders"), ["REFERENCE_UNKNOWN|2"]);
    assert_eq!(
        project.sql(
            "SELECT o.id, c.age, c.card FROM orders o JOIN customers c ON customer = c.id AND customers_name = name"
        ),
        ["1|30|*****0411"]
    );
    discreetly(&project, 0, "load customers.yaml broken.jsonl broken.xml");
    assert_lake_discreet(&project, "lake");
}

#[test]
fn retries_corrections_history_and_rollback_work_on_sealed_entries() {
    let project = keyed(&[
        ("customers.yaml", CUSTOMERS),
        ("orders.yaml", ORDERS),
        ("c.csv", &[HEADER, RECORDS].concat()),
        ("later.csv", &[HEADER, "731900401,Ann Zqsecret,new@zqsecret.org,731900411,31,\n"].concat()),
        ("o.csv", "id,customer\n1,731900404\n2,731900405\n"),
    ]);
    for command in [
        "load customers.yaml c.csv",
        "load orders.yaml o.csv",
        "quarantine list customers --json",
        "quarantine show customers --all",
        "quarantine resubmit customers 10000000004 --set age=44 --set email=set@zqsecret.org",
        "quarantine resubmit customers 10000000003 --set email=still.no.zqsecret",
        "quarantine export customers --where _row=5 --output sheet.csv",
    ] {
        discreetly(&project, 0, command);
    }
    let sheet = std::fs::read_to_string(project.path("sheet.csv")).unwrap();
    assert_discreet("the sheet", &sheet);
    project.write("sheet.csv", sheet.replace(&"<sealed>,".repeat(5), &format!("{}55,", "<sealed>,".repeat(4))));
    discreetly(&project, 0, "quarantine import customers sheet.csv");
    discreetly(&project, 0, "load orders.yaml o.csv");
    let joined = "SELECT o.id, age, card FROM orders o JOIN customers c ON customer = c.id ORDER BY 1";
    assert_eq!(project.sql(joined), ["1|44|*****0414", "2|55|*****0415"]);
    assert!(
        project.call(&["quarantine", "show", "customers", "10000000007", "--reveal"]).stdout.contains("gil@zqsecret")
    );

    let before = project.published("data/customers", "id email age");
    let later = project.load(&["customers.yaml", "later.csv"])["batch_id"].to_string();
    assert_eq!(project.sql("SELECT count(*) FROM history.customers WHERE _valid_to_batch IS NOT NULL"), ["1"]);
    for table in ["history.customers", "resolved.customers", "resolved.orders", "ledger.batches"] {
        assert_discreet(table, &project.sql(&format!("SELECT * FROM {table}")).join(" "));
    }
    discreetly(&project, 0, &format!("batch rollback {later}"));
    assert_eq!(project.published("data/customers", "id email age"), before);
    assert_lake_discreet(&project, "lake");
}

#[test]
fn a_hub_matches_masked_values_and_keeps_them_to_itself() {
    let model = "
entity: person
attributes:
  - {name: id, type: character, mask: hash}
  - {name: email, type: character, transform: lower(email), mask: hash}
  - {name: age, type: integer}
hub: {id: id, sources: {crm: {}, shop: {}}, match: [{exact: email, strict: true}]}";
    let project = keyed(&[
        ("m.yaml", model),
        (
            "crm.csv",
            "id,email,age,_op\nzqsecret1,A@zqsecret,1,\nzqsecret2,a@zqsecret,2,\nzqsecret3,b@x,zqsecret,\n4,c@x,4,zqsecret\n",
        ),
        ("shop.csv", "id,email,age\nzqsecret9,a@ZQSECRET,5\n"),
        ("fix.csv", "id,email,age\nzqsecret3,b@x,3\n"),
    ]);
    discreetly(&project, 0, "load m.yaml crm.csv --source crm");
    assert_eq!(project.load(&["m.yaml", "shop.csv", "--source", "shop"])["rows"]["linked"], 1);
    discreetly(&project, 0, "load m.yaml fix.csv --source crm");
    assert_eq!(
        project.sql("SELECT _cause FROM quarantine.person ORDER BY _row"),
        ["POSSIBLE_DUPLICATE", "PARSE_FAILURE"]
    );
    assert_lake_discreet(&project, "lake");

    for (rule, words) in [("{exact: email}", "strict: true"), ("{all: [{exact: age}, {fuzzy: email}]}", "similar")] {
        project.write("bad.yaml", model.replace("{exact: email, strict: true}", rule));
        project.refused(2, &["model", "check", "bad.yaml"], &["`email` is masked", words]);
    }
}

#[test]
fn a_lake_takes_one_key() {
    let mut project = Project::with(&[("m.yaml", CUSTOMERS), ("c.csv", &[HEADER, RECORDS].concat())]);
    project.refused(2, &["load", "m.yaml", "c.csv"], &["SLUICEBOX_MASK_KEY", "`id`"]);
    assert!(!project.path("lake").exists());
    assert!(discreetly(&project, 1, "model check m.yaml c.csv").contains("is not an integer"));

    project.mask_key = "first";
    project.load(&["m.yaml", "c.csv"]);
    let masked = project.published("data/customers", "id name email");
    project.mask_key = "second";
    project.refused(2, &["load", "m.yaml", "c.csv", "--reload"], &["not the key"]);
    project.load(&["m.yaml", "c.csv", "--lake", "other"]);
    assert!(project.published("../other/data/customers", "id name email").iter().all(|row| !masked.contains(row)));
    project.mask_key = "first\n";
    project.load(&["m.yaml", "c.csv", "--lake", "again"]);
    assert_eq!(project.published("../again/data/customers", "id name email"), masked);
}

#[test]
fn masks_that_need_no_key_work_without_one() {
    let model = "{entity: e, attributes: [{name: a, type: character, mask: redact}, {name: n, type: integer}]}";
    let project = Project::with(&[("m.yaml", model), ("e.csv", "a,n\nzqsecret,1\n,2\n3,zqsecret\n")]);
    discreetly(&project, 0, "load m.yaml e.csv");
    assert_eq!(project.published("data/e", "a n"), ["REDACTED|1", "null|2"]);
    assert_eq!(project.published("quarantine/e", "n _sealed _row"), ["<sealed>|null|3"]);
    assert_lake_discreet(&project, "lake");
}

#[test]
fn a_model_that_would_leak_or_collide_is_refused() {
    let project = keyed(&[("customers.yaml", CUSTOMERS)]);
    let secret = "{name: s, type: character, mask: hash}";
    for (rest, words) in [
        ("key: [k], attributes: [{name: k, type: character, mask: partial}]".into(), "collision-free"),
        ("attributes: [{name: n, type: numeric, mask: hash}]".into(), "`nullify`"),
        ("attributes: [{name: n, type: integer, mask: hash, impute: mean}]".into(), "cannot be imputed"),
        (format!("attributes: [{secret}, {{name: d, type: character, derive: upper(s)}}]"), "is computed from `s`"),
        (format!("attributes: [{secret}, {{name: t, type: character, transform: raw.s}}]"), "is computed from `s`"),
        (format!("attributes: [{secret}, {{name: t, type: character, column: S}}]"), "same column as `s`"),
        (
            "parents: [{entity: customers, keys: {c: id}}], attributes: [{name: c, type: integer}]".into(),
            "the same `mask`",
        ),
    ] {
        let rest: String = rest;
        project.write("m.yaml", format!("{{entity: e, {rest}}}"));
        project.refused(2, &["model", "check", "m.yaml"], &[words]);
    }
    project.write(
        "m.yaml",
        format!("{{entity: e, attributes: [{secret}, {{name: d, type: integer, derive: length(s), mask: none}}]}}"),
    );
    project.write("e.csv", "s\nabc\n");
    project.load(&["m.yaml", "e.csv"]);
    assert_eq!(project.published("data/e", "d"), ["3"]);
}

#[test]
fn adding_a_mask_is_breaking_and_clears_what_is_served() {
    let model = "{entity: e, key: [n], attributes: [{name: n, type: integer}, {name: a, type: character, length: 9}]}";
    let project = keyed(&[("m.yaml", model), ("e.csv", "n,a\n1,zqsecret\n2,zqsecret too long\n")]);
    project.json(1, &["load", "m.yaml", "e.csv", "--max-quarantined", "0"]);
    project.load(&["m.yaml", "e.csv"]);
    project.write("check.yaml", "{pipeline: p, steps: [{check: none, query: SELECT * FROM e}]}");
    // Enough batches for a checkpoint.
    (0..15).for_each(|_| _ = project.json(1, &["run", "check.yaml"]));
    project.write("m.yaml", model.replace("length: 9", "length: 9, mask: hash"));
    project.refused(2, &["load", "m.yaml", "e.csv"], &["from no mask to `mask: hash`", "replace"]);
    assert!(
        discreetly(&project, 0, "load m.yaml e.csv --fill replace --reload").contains("still has `a` in the clear")
    );
    ["lake/data", "lake/quarantine"].iter().for_each(|folder| assert_lake_discreet(&project, folder));
    let closed = project.sql("SELECT * FROM resolved.e");
    assert_eq!(closed.len(), 1);
    assert_discreet("resolved.e", &closed[0]);
    assert_discreet("history.e", &project.sql("SELECT * FROM history.e").join(" "));
    discreetly(&project, 0, "vacuum --older-than 0s");
    assert_lake_discreet(&project, "lake");
    project.json(0, &["verify", "--dry-run"]);
}

#[test]
fn a_hub_gains_a_mask_and_a_lake_changes_its_key_by_starting_again() {
    let model = "{entity: h, attributes: [{name: id, type: integer}, {name: a, type: character, length: 9}],
                  hub: {id: id, sources: {s: {}}}}";
    let mut project = keyed(&[("m.yaml", model), ("h.csv", "id,a\n1,zqsecret\n2,zqsecret too long\n")]);
    let load = ["load", "m.yaml", "h.csv", "--source", "s", "--reload"];
    project.json(0, &load);
    project.json(0, &["vacuum", "--older-than", "0s"]);
    project.refused(1, &["batch", "rollback", "1"], &["cannot cross a vacuum"]);
    project.write("m.yaml", model.replace("length: 9", "length: 9, mask: hash"));
    let mut stored = Vec::new();
    for (key, words) in [("first", "no mask to `mask: hash`"), ("second", "not the key")] {
        project.mask_key = key;
        project.refused(2, &load, &[words, "batch rollback --entity h"]);
        project.json(0, &["batch", "rollback", "--entity", "h"]);
        project.json(0, &load);
        project.json(0, &["vacuum", "--older-than", "0s"]);
        assert_lake_discreet(&project, "lake");
        stored.extend(project.published("golden/h", "a"));
    }
    assert!(stored.len() == 2 && stored[0] != stored[1]);
    project.mask_key = "first";
    project.refused(2, &load, &["not the key"]);
}
