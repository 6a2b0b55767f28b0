//! References between hubs and within one, through the real binary.

use rand::prelude::*;
use serde_json::json;

use crate::hub::Hub;

const COMPANY: &str = "
entity: company
attributes: [{name: id, type: integer}, {name: name, type: character}]
hub: {id: id, sources: {erp: {}, crm: {}}, default_source: erp, match: [{exact: name}]}
";

const PERSON: &str = "
entity: person
attributes:
  - {name: id, type: character}
  - {name: name, type: character}
  - {name: employer, type: reference, entity: company}
  - {name: client, type: reference, entity: company, enforce: false}
  - {name: manager, type: reference, entity: person}
  - {name: jobs, type: collection, attributes: [{name: at, type: reference, entity: company}]}
hub:
  id: id
  sources: {crm: {}, web: {}}
  no_rule: create
";

impl Hub {
    /// The ERP knows Acme and Bolt as 1 and 2, and the CRM knows them as 2 and 1.
    fn with_companies(rules: &str) -> Self {
        let mut hub = Self::of(&format!("{PERSON}  match: {rules}\n"));
        hub.project.write("company.yaml", COMPANY);
        hub.send_companies("erp", "id,name\n1,Acme\n2,Bolt\n");
        hub.send_companies("crm", "id,name\n2,Acme\n1,Bolt\n");
        hub
    }

    /// Returns the steps of the batches that this took.
    fn send_companies(&mut self, source: &str, csv: &str) -> Vec<String> {
        self.deliveries += 1;
        let file = format!("{}.csv", self.deliveries);
        self.project.write(&file, csv);
        let report = self.project.json(0, &["load", "company.yaml", &file, "--source", source]);
        report["batches"].as_array().unwrap().iter().map(|batch| batch["step"].as_str().unwrap().into()).collect()
    }
}

#[test]
fn a_reference_is_the_own_sources_id_or_else_the_default_sources() {
    let mut hub = Hub::with_companies("[]");
    hub.send("crm", "id,name,employer,jobs\nc1,Ada,001,\"[2,1]\"\n");
    hub.send("web", "id,name,employer\nw1,Bob,1\n");
    assert_eq!(hub.golden("name employer jobs"), ["Ada|2|[{at: 1}, {at: 2}]", "Bob|1|null"]);
    assert_eq!(
        hub.project
            .sql("SELECT c.name FROM golden.person p JOIN golden.company c ON employer = c._golden_id ORDER BY p.name"),
        ["Bolt", "Acme"]
    );

    hub.project.write("company.yaml", COMPANY.replace("default_source: erp, ", ""));
    hub.send_companies("erp", "id,name\n3,Cog\n");
    hub.refuses("web", "id,employer\nw2,1\n", "REFERENCE_UNKNOWN", &["neither the source web nor a `default_source`"]);
}

#[test]
fn an_entity_that_waits_for_a_record_is_resubmitted_when_it_arrives() {
    let mut hub = Hub::with_companies("[]");
    hub.refuses(
        "crm",
        "id,name,employer,jobs\nc1,Ada,7,[8]\n",
        "REFERENCE_UNKNOWN",
        &["employer '7' is not crm's id", "jobs.at '8'"],
    );
    assert_eq!(hub.open("_category"), ["Unknown Reference Value"]);
    assert_eq!(hub.send_companies("crm", "id,name\n7,Cog\n"), ["company_crm"]);
    assert_eq!(hub.send_companies("crm", "id,name\n8,Dyn\n"), ["company_crm", "person_references"]);
    assert_eq!(hub.golden("name employer jobs"), ["Ada|3|[{at: 4}]"]);
    assert_eq!(hub.project.sql("SELECT _resolution FROM resolved.person"), ["RETRIED"]);

    // The retry and a later load both read the companies, so they go with them.
    hub.send("crm", "id,name,employer\nc2,Bob,8\n");
    hub.project.refused(1, &["batch", "rollback", "5"], &["--cascade"]);
    hub.project.json(0, &["batch", "rollback", "5", "--cascade"]);
    assert_eq!((hub.golden("name").len(), hub.open("id")), (0, vec!["c1".to_owned()]));
}

#[test]
fn an_end_dated_record_cannot_be_referred_to_until_it_is_restored() {
    let mut hub = Hub::with_companies("[]");
    hub.send_companies("crm", "_op,id,name\n,7,Cog\nDELETE,7,\n");
    hub.refuses("crm", "id,name,employer\nc1,Ada,7\n", "REFERENCE_UNKNOWN", &["live record"]);
    hub.project.json(0, &["golden", "restore", "company", "3"]);
    assert_eq!(hub.golden("name employer"), ["Ada|3"]);
}

#[test]
fn a_rule_compares_references_by_golden_id_and_needs_them_to_resolve() {
    let mut hub = Hub::with_companies("[{name: staff, all: [{exact: client}, {fuzzy: name}]}]");
    hub.send("crm", "id,name,client\nc1,Ada King,2\n");
    assert_eq!(hub.send("web", "id,name,client\nw1,Ada Kings,1\nw2,Ada King,2\n")["linked"], 1);
    hub.refuses(
        "web",
        "id,name,client\nw3,Cy,9\n",
        "MATCH_REFERENCE_UNKNOWN",
        &["rule `staff`", "client '9' is not erp's id"],
    );
    assert_eq!(hub.open("_category"), ["Matching Error"]);
    hub.send_companies("erp", "id,name\n9,Cog\n");
    assert_eq!(hub.links("id _golden_id client"), ["c1|1|1", "w1|1|1", "w2|2|2", "w3|3|3"]);
}

#[test]
fn a_reference_that_is_not_enforced_is_empty_until_its_record_arrives() {
    let mut hub = Hub::with_companies("[]");
    hub.send("crm", "id,name,client\nc1,Ada,7\nc2,Bob,7\nc3,Cy,7\nc4,Dee,8\n");
    hub.send("crm", "id,client\nc2,\nc3,1\n");
    assert_eq!(hub.golden("name client"), ["Ada|null", "Bob|null", "Cy|2", "Dee|null"]);
    hub.send_companies("crm", "id,name\n7,Cog\n");
    assert_eq!(hub.golden("name client"), ["Ada|3", "Bob|null", "Cy|2", "Dee|null"]);
    hub.send_companies("crm", "id,name\n8,Dyn\n");
    assert_eq!(hub.golden("client")[2], "4");
    assert_eq!(hub.send_companies("crm", "id,name\n9,Eon\n"), ["company_crm"]);
}

#[test]
fn a_reference_follows_a_merged_record_to_its_survivor() {
    let mut hub = Hub::with_companies("[]");
    let people = "id,name,employer,jobs,manager\nc1,Ada,1,\"[2,1]\",\nc2,Bob,2,,\nc3,Cy,,,c2\n";
    hub.send("crm", people);
    hub.project.json(0, &["golden", "merge", "company", "1", "2"]);
    hub.project.json(0, &["golden", "merge", "person", "1", "2"]);
    assert_eq!(
        hub.links("id employer jobs manager"),
        ["c1|1|[{at: 1}, {at: 1}]|null", "c2|1|null|null", "c3|null|null|1"]
    );
    assert_eq!(hub.golden("employer manager"), ["1|null", "null|1"]);
    assert_eq!(hub.send("crm", &format!("{people}\n"))["unchanged"], 3);
}

#[test]
fn a_hierarchy_loads_in_any_order_and_however_it_is_cut() {
    let rows = ["c4,Dee,c3\n", "c3,Cy,c2\n", "c5,Eve,c9\n", "c2,Bob,c1\n", "c1,Ada,\n", "c6,Fay,c4\n"];
    for size in [1, 2, 6] {
        let mut hub = Hub::with_companies("[{all: [{exact: name}, {exact: manager}]}]");
        rows.chunks(size).for_each(|rows| drop(hub.send("crm", &format!("id,name,manager\n{}", rows.concat()))));
        assert_eq!(hub.golden("_golden_id name manager"), ["1|Ada|null", "2|Bob|1", "3|Cy|2", "4|Dee|3", "5|Fay|4"]);
        assert_eq!(hub.open("id _cause"), ["c5|MATCH_REFERENCE_UNKNOWN"]);
    }
}

#[test]
fn a_pipeline_loads_what_is_referred_to_first_unless_both_refer_to_each_other() {
    for (owner, steps) in [
        ("", "company_crm person_crm"),
        (", {name: owner, type: reference, entity: person}", "person_crm company_crm person_references"),
    ] {
        let hub = Hub::of(PERSON);
        hub.project.write("company.yaml", COMPANY.replace("type: character}", &format!("type: character}}{owner}")));
        hub.project.write("people.csv", "id,name,employer\nc1,Ada,\nc2,Bob,1\n");
        hub.project.write("companies.csv", "id,name,owner\n1,Acme,c1\n");
        let loads = "{load: person.yaml, source: crm, from: people.csv}, {load: company.yaml, source: crm, from: companies.csv}";
        hub.project.write("all.yaml", format!("pipeline: all\nsteps: [{loads}]"));
        let report = hub.project.json(0, &["run", "all.yaml"]);
        let taken: Vec<_> =
            report["batches"].as_array().unwrap().iter().map(|batch| batch["step"].as_str().unwrap()).collect();
        assert_eq!(taken.join(" "), steps);
        assert_eq!(hub.golden("name employer"), ["Ada|null", "Bob|1"]);
    }
}

#[test]
fn an_approval_sees_a_reference_as_it_is_at_its_entitys_turn() {
    let mut hub = Hub::of(&PERSON.replace("crm: {}", "crm: {approval: {create: manager = 1}}"));
    hub.refuses("crm", "id,name,manager\nc1,Ada,\nc2,Bob,c1\n", "REQUIRES_APPROVAL", &[]);
}

#[test]
fn entities_wait_for_masked_ids_without_showing_them() {
    let masked = PERSON
        .replace("id, type: character", "id, type: character, mask: hash")
        .replace("entity: person}", "entity: person, mask: hash}");
    let mut hub = Hub::of(&masked);
    hub.project.mask_key = "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef";
    hub.refuses("crm", "id,name,manager\nc2,Bob,c1\n", "REFERENCE_UNKNOWN", &["manager (value hidden)"]);
    assert_eq!(hub.send("crm", "id,name\nc1,Ada\n")["created"], 2);
    assert_eq!(hub.golden("name manager"), ["Ada|null", "Bob|1"]);
}

#[test]
fn an_entity_that_has_waited_brings_back_no_stale_value() {
    let entities =
        [r#"{"id":"c2","name":"Old","manager":"c1"}"#, r#"{"id":"c2","name":"New"}"#, r#"{"id":"c1","name":"Ada"}"#];
    for size in [1, 3] {
        let mut hub = Hub::of(PERSON);
        entities.chunks(size).for_each(|entities| drop(hub.send("crm", &entities.join("\n"))));
        assert_eq!(hub.golden("_golden_id name manager"), ["1|New|2", "2|Ada|null"]);
        assert!(hub.open("id").is_empty());
    }
}

#[test]
fn what_waits_for_the_hubs_own_records_is_settled_before_the_next_entity() {
    let model = PERSON.replace("entity: company, enforce", "entity: person, enforce");
    let model = model + "  match: [{all: [{exact: name}, {exact: client}]}]\n";
    let entities = [
        r#"{"id":"c1","name":"Ada","client":"c3","_op":"CREATE"}"#,
        r#"{"id":"c2","name":"Old","manager":"c3"}"#,
        r#"{"id":"c2","name":"Bob"}"#,
        r#"{"id":"c3","name":"Cy"}"#,
        r#"{"id":"c4","name":"Ada","client":"c3"}"#,
        r#"{"id":"c3","_op":"DELETE"}"#,
    ];
    for size in [1, 3, 6] {
        let mut hub = Hub::of(&model);
        entities.chunks(size).for_each(|entities| drop(hub.send("crm", &entities.join("\n"))));
        assert_eq!(hub.golden("_golden_id name client manager"), ["1|Ada|3|null", "2|Bob|null|3"]);
        assert_eq!(hub.open("id _cause"), ["c4|POSSIBLE_DUPLICATE"]);
        assert_eq!(hub.project.sql("SELECT DISTINCT step FROM ledger.batches"), ["person_crm"]);
    }
}

#[test]
fn people_end_with_the_same_values_whether_their_companies_come_before_or_after_them() {
    let rng = &mut StdRng::seed_from_u64(1);
    let person = |rng: &mut StdRng, id: u32| {
        let mut person = json!({"id": id});
        for field in ["name", "employer", "client"].into_iter().filter(|_| rng.random_bool(0.6)).collect::<Vec<_>>() {
            person[field] = json!(rng.random_range(0..8));
        }
        format!("{person}\n")
    };
    let people: Vec<_> = (0..300).map(|number| person(rng, number % 60)).collect();
    let companies: Vec<_> = (0..8).map(|id| format!("{id},Company {id}\n")).collect();
    let [before, after, between] = [[8, 0, 0], [0, 0, 8], [2, 3, 3]].map(|counts| {
        let (mut hub, mut companies) = (Hub::of(PERSON), companies.iter().map(String::as_str));
        hub.project.write("company.yaml", COMPANY);
        for (count, people) in counts.into_iter().zip([&people[..150], &people[150..], &[]]) {
            if count > 0 {
                hub.send_companies("crm", &format!("id,name\n{}", companies.by_ref().take(count).collect::<String>()));
            }
            if !people.is_empty() {
                hub.project.write("people.jsonl", people.concat());
                hub.project.load(&["person.yaml", "people.jsonl", "--source", "crm", "--max-quarantined", "100%"]);
            }
        }
        assert_eq!(hub.open("id"), [""; 0]);
        hub.links("id name employer client")
    });
    assert_eq!((before.len(), &after, &between), (60, &before, &before));
}
