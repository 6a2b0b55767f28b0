//! The stewards' commands on a hub with collections, references, steps, tags and expressions.

use serde_json::json;

use super::NONE;
use crate::hub::Hub;

const COMPANY: &str = "
entity: company
attributes: [{name: id, type: character}, {name: name, type: character}]
hub: {id: id, sources: {crm: {}, web: {}}}
";

const PERSON: &str = "
entity: person
attributes:
  - {name: id, type: character}
  - {name: name, type: character}
  - {name: employer, type: reference, entity: company}
  - name: phones
    type: collection
    key: [kind]
    attributes: [{name: kind, type: character}, {name: number, type: character}]
hub:
  id: id
  no_rule: create
  sources:
    crm: {}
    web: {approval: {update: 'size(incoming.phones) > 2', base_values: true}}
  steps: [{name: named, rule: \"name <> 'nobody'\"}]
  tags: {employed: employer IS NOT NULL}
  match:
    - {name: phone, all: [{exact: phones.kind}, {fuzzy: phones.number, method: levenshtein, at_least: 0.8}]}
    - {name: colleague, all: [{exact: employer}, {exact: 'substr(name, 1, 3)'}]}
";

/// A CSV cell of phones, each written as `kind:number` or `kind:number:op`.
fn phones(items: &str) -> String {
    let item = |item: &str| {
        ["kind", "number", "_op"].into_iter().zip(item.split(':')).map(|(k, v)| (k.into(), json!(v))).collect()
    };
    let items: Vec<serde_json::Map<_, _>> = items.split(' ').map(item).collect();
    format!("\"{}\"", json!(items).to_string().replace('"', "\"\""))
}

fn hub() -> Hub {
    let mut hub = Hub::of(PERSON);
    hub.project.write("company.yaml", COMPANY);
    for (source, csv) in [("crm", "id,name\nk1,Acme\nk2,Bolt\n"), ("web", "id,name\nk1,Cog\n")] {
        hub.project.write("companies.csv", csv);
        hub.project.load(&["company.yaml", "companies.csv", "--source", source]);
    }
    hub.send("crm", &format!("id,name,employer,phones\nc1,Ada,k1,{}\nc2,Bob,k2,\n", phones("home:55501 work:99999")));
    hub
}

#[test]
fn why_reads_items_references_and_expressions() {
    let mut hub = hub();
    let csv = format!("id,name,employer,phones\nc3,Adam,k1,{}\n", phones("home:55502"));
    hub.refuses("crm", &csv, "POSSIBLE_DUPLICATE", &["rule `phone`"]);
    let why = hub.does("golden why crm:c3 1", &[]);
    let number = &why["rules"][0]["parts"][2];
    assert_eq!([&number["a"], &number["b"], &number["score"]], [&json!("55502"), &json!("55501, 99999"), &json!(0.8)]);
    let colleague = &why["rules"][1];
    assert_eq!([&colleague["holds"], &colleague["parts"][1]["a"]], [&json!(true), &json!("1")]);
    assert_eq!(colleague["parts"][2]["a"], "Ada");
    assert_eq!(hub.does("golden why 2 1", &[])["matched_by"], json!(null));

    hub.does("quarantine create --all", &[]);
    hub.send("crm", &format!("id,name,phones\nc2,Bob,{}\n", phones("work:55501")));
    hub.says("golden why 2 1", &["not all of them for one pair of items", "No rule matches"]);
    hub.does("golden merge 1 3", &[]);
    assert_eq!(hub.golden("name phones")[0], "Adam|[{kind: home, number: 55502}]");
    hub.does("golden unlink crm:c3", &[]);
    hub.says("golden show 1", &[r#"[{"kind":"home","number":"55501"}"#]);
    let agreement = "SELECT value FROM agreement.person WHERE _golden_id = 4 ORDER BY field";
    assert_eq!(hub.project.sql(agreement), ["1", "Adam", r#"[{"kind":"home","number":"55502"}]"#]);
}

#[test]
fn an_edit_sets_a_whole_collection_and_a_reference_by_golden_id() {
    let hub = hub();
    hub.does("golden edit 2 --set employer=web:k1 --set", &[r#"phones=[{"kind": "home", "number": "1"}]"#]);
    assert_eq!(hub.golden("name employer phones _tags")[1], "Bob|3|[{kind: home, number: 1}]|[employed]");
    hub.does("golden edit 2 --set employer=1", &[]);
    assert_eq!(hub.golden("name employer")[1], "Bob|1");
    hub.will_not(2, "golden edit 2 --set employer=9", &["`company` has no golden record 9"]);
    hub.will_not(1, "golden edit 2 --set employer=k1", &["golden ids, or SOURCE:ID"]);
    hub.will_not(1, r#"golden edit 2 --set phones=[{"kind":"home","_op":"DELETE"}]"#, &["no `_op`"]);
}

#[test]
fn an_approval_sees_a_collection_as_its_operations_leave_it() {
    let mut hub = hub();
    let sent =
        |items: &[&str]| items.iter().fold("id,phones\n".to_owned(), |csv, own| format!("{csv}w1,{}\n", phones(own)));
    let csv = sent(&["work:99999", "fax:1:UPSERT", "boat:2:UPSERT"]);
    hub.refuses("web", &csv, "REQUIRES_UPDATE_APPROVAL", &["size(incoming.phones) > 2"]);
    hub.does("quarantine approve --all", &[]);
    assert_eq!(hub.project.sql("SELECT size(phones) FROM golden.person WHERE _golden_id = 1"), ["3"]);

    hub.does("golden changes --for crm --output out.csv", &[]);
    let sent = std::fs::read_to_string(hub.project.path("out.csv")).unwrap();
    assert!(sent.contains(&format!("UPDATE,c1,1,Ada,k1,1,{}", phones("work:99999 fax:1 boat:2"))), "{sent}");
}

#[test]
fn a_skipped_step_stays_skipped_when_the_entry_is_then_decided() {
    let mut hub = hub();
    hub.refuses("crm", &format!("id,name,phones\nc3,nobody,{}\n", phones("home:55501")), "ENRICH_ERROR", &["named"]);
    hub.does("quarantine resubmit --all --skip-step named", &[]);
    let entry = hub.entry();
    hub.send("crm", "id,name\nc4,nobody\n");
    hub.will_not(1, "quarantine create --all", &[&entry, "has skipped `named`"]);
    assert_eq!(hub.does("quarantine create", &[&entry])["rows"]["created"], 1);
}

#[test]
fn a_step_can_be_skipped_and_staging_matches_on_collections() {
    let mut hub = hub();
    hub.refuses("crm", "id,name\nc3,nobody\n", "ENRICH_ERROR", &["named"]);
    hub.does("quarantine resubmit --all --skip-step named", &[]);
    assert_eq!(hub.open("id"), NONE);

    let [known, new] = ["work:99998", "boat:12345"].map(phones);
    let csv =
        format!("id,name,employer,phones\nw1,A,k1,{known}\nw2,B,,{new}\nw3,C,,{new}\nw4,nobody,,{new}\nw5,E,k7,\n");
    hub.stage("trial", "web", &csv);
    let results = ["LINKED|null", "CREATED|null", "QUARANTINED|POSSIBLE_DUPLICATE", "QUARANTINED|ENRICH_ERROR"];
    assert_eq!(hub.staged("_result, _cause"), [&results[..], &["QUARANTINED|MATCH_REFERENCE_UNKNOWN"]].concat());
    hub.does("stage commit trial", &[]);
    assert_eq!(hub.open("id"), ["w3", "w4", "w5"]);
}
