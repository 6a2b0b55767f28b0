//! Entities that send only some of their fields, and deletes that take values away.

use crate::hub::Hub;

const PERSON: &str = "
entity: person
attributes:
  - {name: id, type: character}
  - {name: name, type: character, required: true}
  - {name: alias, type: character}
  - {name: nick, type: character, validate: nick <> alias}
  - {name: title, type: character, derive: \"concat_ws('-', name, nick)\"}
  - {name: country, type: character}
  - {name: phone, type: character, transform: \"if(country = 'GB', concat('+44', phone), phone)\"}
  - {name: status, type: character, default: new, required: true}
  - {name: cars, type: collection, key: plate, attributes: [{name: plate, type: character}], validate: size(cars) < 3}
  - {name: fleet, type: integer, derive: size(cars)}
hub:
  id: id
  sources: {crm: {}, web: {}}
  rankings: {status: [crm, web]}
  match: [{exact: alias, strict: true}]
";

#[test]
fn rules_read_what_the_link_holds_for_an_omitted_field() {
    let entities = [
        r#"{"id":"c1","name":"Ann","alias":"Nan","nick":"A","country":"GB"}"#,
        r#"{"id":"c1","nick":"B","phone":"1"}"#,
        r#"{"id":"c1","nick":"Nan"}"#,
        r#"{"id":"c2","name":"Bob","alias":"Rob","nick":"R"}"#,
        r#"{"id":"c2","nick":""}"#,
        r#"{"id":"c2","name":"Bobby"}"#,
    ];
    for size in [1, 6] {
        let mut hub = Hub::of(PERSON);
        entities.chunks(size).for_each(|entities| drop(hub.send("crm", &entities.join("\n"))));
        assert_eq!(hub.golden("nick title phone"), ["B|Ann-B|+441", "null|Bobby|null"]);
        assert_eq!(hub.open("_cause"), ["VALIDATION_RULE"]);
        assert!(hub.open("_reason")[0].contains("alias is 'Nan'"));
    }
}

#[test]
fn a_transformed_value_must_be_sent_again_when_what_it_was_made_from_changes() {
    let mut hub = Hub::of(PERSON);
    hub.send("crm", "id,name,alias,country,phone\nc1,Ann,Nan,GB,1\n");
    assert_eq!(hub.send("crm", "id,country\nc1,GB\n")["unchanged"], 1);
    hub.refuses("crm", "id,country\nc1,FR\n", "RULE_ERROR", &["phone is omitted", "send it again"]);
    hub.is_cured_by("crm", "id,country,phone\nc1,FR,1\n");
    assert_eq!(hub.golden("phone"), ["1"]);
}

#[test]
fn a_source_that_never_sends_an_input_derives_nothing() {
    let mut hub = Hub::of(PERSON);
    hub.send("crm", "id,name,alias,nick\nc1,Ann,Nan,A\n");
    hub.send("web", "id,name,alias\nw1,Ann,Nan\nw1,Anne,Nan\n");
    assert_eq!(hub.golden("name title"), ["Anne|Ann-A"]);
}

#[test]
fn rules_read_a_collection_as_its_operations_leave_it() {
    let mut hub = Hub::of(PERSON);
    let change = |operation, plate| format!(r#"{{"id":"c1","cars":[{{"_op":"{operation}","plate":"{plate}"}}]}}"#);
    hub.send("crm", r#"{"id":"c1","name":"Ann","alias":"Nan","cars":["a"]}"#);
    hub.send("crm", &change("UPSERT", "b"));
    assert_eq!(hub.golden("fleet"), ["2"]);
    hub.refuses("crm", &change("UPSERT", "c"), "VALIDATION_RULE", &["size(cars) < 3"]);
    hub.send("crm", &change("DELETE", "a"));
    assert_eq!(hub.golden("fleet"), ["1"]);
}

#[test]
fn a_rule_that_needs_a_masked_value_asks_for_it_again() {
    let mut hub = Hub::of(&PERSON.replace("alias, type: character", "alias, type: character, mask: hash"));
    hub.project.mask_key = "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef";
    hub.send("crm", "id,name,alias,nick\nc1,Ann,Nan,A\n");
    assert_eq!(hub.send("crm", "id,name\nc1,Anne\n")["updated"], 1);
    hub.refuses("crm", "id,nick\nc1,B\n", "RULE_ERROR", &["needs alias as it was sent"]);
    hub.is_cured_by("crm", "id,alias,nick\nc1,Nan,B\n");
    assert_eq!(hub.golden("title"), ["Anne-B"]);
}

#[test]
fn a_default_stands_until_some_source_gives_a_value() {
    let mut hub = Hub::of(PERSON);
    hub.send("crm", "id,name,alias\nc1,Ann,Nan\n");
    assert_eq!((hub.golden("status"), hub.links("status")), (vec!["new".into()], vec!["null".into()]));
    hub.send("web", "id,alias,status\nw1,Nan,old\n");
    assert_eq!(hub.golden("status"), ["old"]);
    hub.send("web", "_op,id\nDELETE,w1\n");
    assert_eq!(hub.golden("status"), ["new"]);
    hub.project.write("person.yaml", PERSON.replace("default: new", "default: fresh"));
    hub.send("crm", "id,name,alias\nc2,Bob,Rob\n");
    assert_eq!(hub.golden("status"), ["fresh", "fresh"]);
}

#[test]
fn a_record_that_loses_its_last_required_value_is_reported() {
    let mut hub = Hub::of(PERSON);
    hub.send("crm", "id,name,alias\nc1,Ann,Nan\nc2,Bob,Rob\n");
    hub.send("web", "id,alias\nw1,Nan\nw2,Rob\n");
    hub.project.write("gone.csv", "_op,id\nDELETE,c1\n");
    let batch = hub.project.load(&["person.yaml", "gone.csv", "--source", "crm"]);
    assert_eq!(batch["warnings"]["a DELETE left a golden record without its required name"], 1);
    let report = hub.project.json(0, &["golden", "unlink", "person", "web:w2"]);
    assert_eq!(report["notes"][0], "no source gives golden record 3 its required `name`: `golden edit` can");
    assert_eq!(hub.golden("_golden_id name"), ["1|null", "2|Bob", "3|null"]);
}
