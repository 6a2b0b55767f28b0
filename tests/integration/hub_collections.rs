//! A hub's collections, tags and match expressions, through the real binary.

use serde_json::json;

use crate::hub::Hub;
use crate::project::files_under;

const PERSON: &str = "
entity: person
attributes:
  - {name: id, type: character}
  - {name: name, type: character}
  - {name: born, type: date, validate: born > DATE '1900-01-01'}
  - {name: notes, type: long_text}
  - name: addresses
    type: collection
    key: [kind]
    max_items: 3
    attributes:
      - {name: kind, type: character, values: [home, work, sea, old]}
      - {name: city, type: character, required: true}
      - {name: postcode, type: character}
      - {name: since, type: date, format: d/M/yyyy}
  - {name: phones, type: collection, attributes: [{name: number, type: character}]}
hub:
  id: id
  no_rule: create
  sources: {crm: {}, web: {attributes: {addresses.city: {column: town}}}, shop: {exclude: [born, addresses]}}
  ignore: {phones.number: ['000']}
  match: RULES
";

fn hub_matching(rules: &str) -> Hub {
    Hub::of(&PERSON.replace("RULES", rules))
}

const HOME: &str = "{kind: home, city: Leeds, postcode: LS1, since: 2020-02-01}";

#[test]
fn collections_come_from_every_format_and_are_stored_nested() {
    let mut hub = hub_matching("[]");
    let home = "<kind>home</kind><city> Leeds </city><postcode>LS1</postcode><since>1/2/2020</since>";
    let xml = format!(
        "<batch src='crm'>
           <person><id>x1</id><addresses><address>{home}</address></addresses><phones><phone>1</phone><phone>1</phone></phones></person>
           <person><id>x2</id><addresses><place>{home}</place></addresses><phones><tel>1</tel></phones></person>
           <person><id>x3</id><addresses>{home}</addresses><phones/></person>
         </batch>"
    );
    hub.send("crm", &xml);
    let home = json!([{"Kind": "home", "town": "Leeds", "postcode": "LS1", "since": "1/2/2020", "floor": 2}]);
    hub.project.write(
        "web.json",
        json!([{"id": "j1", "addresses": home, "phones": [1, "2"]}, {"id": "j2", "addresses": []}]).to_string(),
    );
    assert_eq!(
        hub.project.load(&["person.yaml", "web.json", "--source", "web"])["extra_columns"],
        json!(["addresses.floor"])
    );
    hub.send("crm", "id,phones\nc1,\"[{\"\"number\"\": \"\"3\"\"}]\"\n");
    let expected = [
        "c1|null|[{number: 3}]".to_owned(),
        format!("j1|[{HOME}]|[{{number: 1}}, {{number: 2}}]"),
        "j2|null|null".to_owned(),
        format!("x1|[{HOME}]|[{{number: 1}}, {{number: 1}}]"),
        format!("x2|[{HOME}]|[{{number: 1}}]"),
        format!("x3|[{HOME}]|null"),
    ];
    assert_eq!(hub.links("id addresses phones"), expected);
    assert_eq!(hub.project.sql("SELECT count(*) FROM golden.person WHERE year(addresses[0].since) = 2020"), ["4"]);

    // The published links are nested Parquet, which another hub can read.
    let other = hub_matching("[]");
    let files = files_under(&hub.project.path("lake/links/person"));
    files.iter().for_each(|file| drop(other.project.load(&["person.yaml", file.to_str().unwrap(), "--source", "crm"])));
    assert_eq!(other.links("id addresses phones"), expected);
}

#[test]
fn operations_change_items_by_key_and_a_list_without_them_replaces_all() {
    let mut hub = hub_matching("[]");
    let entity = |items: &str| format!("{{\"id\": \"c1\", \"addresses\": [{items}]}}\n");
    let cities = |hub: &Hub| {
        hub.project.sql("SELECT array_join(transform(addresses, a -> a.kind || ':' || a.city), ' ') FROM golden.person")
    };
    let first = r#"{"_op":"upsert","kind":"home","city":"Leeds","postcode":"LS1"}, {"_op":"DELETE","kind":"old"}"#;
    let second = r#"{"_op":"UPSERT","kind":"work","city":"York"}, {"_op":"UPSERT","kind":"home","since":"1/2/2020"}"#;
    assert_eq!(hub.send("crm", &[entity(first), entity(second), entity(second)].concat())["unchanged"], 1);
    assert_eq!(cities(&hub), ["home:Leeds work:York"]);
    hub.send("crm", "<batch><person><id>c1</id><addresses><address op='DELETE'><kind>work</kind></address></addresses></person></batch>");
    hub.send("crm", "id,name\nc1,Ada\n");
    assert_eq!(hub.golden("addresses"), [format!("[{HOME}]")]);

    let add = |kind: &str| format!(r#"{{"_op":"UPSERT","kind":"{kind}","city":"Hull"}}"#);
    hub.refuses(
        "crm",
        &entity(&["work", "sea", "old"].map(add).join(",")),
        "INCORPORATE_ERROR",
        &["4 items", "`max_items` is 3"],
    );
    assert_eq!(hub.open("_category"), ["Other Incorporation Error"]);
    hub.is_cured_by("crm", &entity(&add("work")));
    hub.refuses("crm", &entity(r#"{"_op":"UPSERT","kind":"sea"}"#), "REQUIRED_FIELD", &["without city"]);
    hub.is_cured_by("crm", &entity(r#"{"kind":"sea","city":"Hove"}"#));
    assert_eq!(cities(&hub), ["sea:Hove"]);
    hub.send("crm", &entity(""));
    assert_eq!(hub.golden("addresses"), ["null"]);
}

#[test]
fn an_element_with_an_operation_may_still_be_a_bare_value() {
    let mut hub = Hub::of(
        &PERSON.replace("RULES", "[]").replace("phones, type: collection,", "phones, type: collection, key: number,"),
    );
    let person = |phones: &str| format!("<person><id>c1</id><phones>{phones}</phones></person>");
    let changes = ["<phone>1</phone><phone>2</phone>", "<phone op='DELETE'>1</phone><phone op='UPSERT'>3</phone>"];
    hub.send("crm", &format!("<batch>{}</batch>", changes.map(person).concat()));
    assert_eq!(hub.golden("phones"), ["[{number: 2}, {number: 3}]"]);
}

#[test]
fn each_fault_of_a_collection_has_its_cause_and_a_cure() {
    let mut hub = hub_matching("[]");
    let item = |kind: &str| json!({"kind": kind, "city": "Leeds"});
    let operation = |word: &str| json!({"_op": word, "kind": "work", "city": "York"});
    for (number, (field, value, cause, words)) in [
        ("addresses", json!([item("home"), operation("UPSERT")]), "PARSE_FAILURE", "on some items and not on others"),
        ("addresses", json!([operation("MOVE")]), "PARSE_FAILURE", "not UPSERT, CREATE or DELETE"),
        ("phones", json!([{"_op": "DELETE", "number": "1"}]), "PARSE_FAILURE", "no `key`"),
        ("addresses", json!(["home", "work", "sea", "old"].map(item)), "FIELD_FORMAT_ERROR", "has 4 items"),
        ("addresses", json!("Leeds"), "FIELD_FORMAT_ERROR", "not a list of items"),
        ("addresses", json!([item("home"), 7]), "FIELD_FORMAT_ERROR", "not a list of items"),
        (
            "addresses",
            json!([item("home"), item("moon")]),
            "FIELD_FORMAT_ERROR",
            "addresses item 2: kind 'moon' is not one of",
        ),
        ("addresses", json!([{"kind": "home", "city": "x", "since": "soon"}]), "FIELD_FORMAT_ERROR", "since 'soon'"),
        ("phones", json!(["9".repeat(256)]), "FIELD_FORMAT_ERROR", "longer than 255"),
        ("addresses", json!([{"city": "Leeds"}]), "REQUIRED_FIELD", "kind is its key"),
        ("addresses", json!([{"kind": "home"}]), "REQUIRED_FIELD", "city is required"),
        (
            "addresses",
            json!([item("home"), item("work"), item("home")]),
            "DUPLICATE_KEY",
            "more than one item with kind 'home'",
        ),
    ]
    .into_iter()
    .enumerate()
    {
        let id = format!("c{number}");
        hub.refuses("crm", &json!({"id": id, "name": "Ada", field: value}).to_string(), cause, &[words]);
        let cure = format!("{field}={}", if field == "phones" { json!(["1"]) } else { json!([item("home")]) });
        assert_eq!(
            hub.project.json(0, &["quarantine", "resubmit", "person", "--where", "true", "--set", &cure])["rows"]["created"],
            1
        );
    }
}

#[test]
fn a_long_text_past_its_limit_is_refused_before_anything_else() {
    let mut hub = hub_matching("[{exact: name}]");
    hub.send("crm", &format!("id,name,notes\nc1,Ada,{}\n", "x".repeat(5000)));
    hub.refuses(
        "crm",
        &format!("id,name,notes\nc2,Ada,{}\n", "x".repeat(5001)),
        "FIELD_FORMAT_ERROR",
        &["longer than 5000"],
    );
}

#[test]
fn a_rule_on_a_collection_holds_of_any_one_item() {
    let mut hub = hub_matching(
        "[{name: phone, exact: phones.number},
          {name: place, all: [{exact: addresses.postcode}, {fuzzy: addresses.city}, {not: {exact: name}}]}]",
    );
    let places = json!([{"kind": "home", "city": "Leeds", "postcode": "LS1"}, {"kind": "work", "city": "York", "postcode": "YO1"}]);
    hub.send("crm", &json!({"id": "c1", "name": "Ada", "addresses": places, "phones": ["000", "1", "2"]}).to_string());
    let place = |id: &str, city: &str| json!({"id": id, "name": id, "addresses": [{"kind": "sea", "city": city, "postcode": "yo1"}]});
    hub.send("shop", &format!("{}\n{}\n", place("s1", "Leeds"), place("s2", "Yorke")));
    hub.send("web", "{\"id\":\"w1\",\"phones\":[\"000\"]}\n{\"id\":\"w2\",\"phones\":[\"3\",\"2\"]}\n");
    assert_eq!(hub.links("id _golden_id _rule"), ["c1|1|null", "s1|2|null", "s2|1|place", "w1|3|null", "w2|1|phone"]);
    hub.refuses("crm", r#"{"id":"c2","phones":["3","4"]}"#, "POSSIBLE_DUPLICATE", &["phones.number '3', '4'"]);
}

#[test]
fn either_side_of_a_comparison_may_be_an_expression() {
    let mut hub = hub_matching(
        "[{name: tag, exact: notes, against: \"concat(substr(name, 1, 2), year(born))\"},
          {name: year, all: [{exact: year(born)}, {fuzzy: reverse(name), at_least: 0.9}]}]",
    );
    hub.send("crm", "id,name,born\nc1,Ada Lovelace,1985-12-10\nc2,Bob,1970-01-01\n");
    hub.send("web", "id,name,born\nw1,Eda Lovelace,1985-01-01\nw2,Bob,1971-01-01\n");
    // The name is now the CRM's and the birth date the web's, so no one link has this value.
    hub.send("crm", "id,name\nc1,Zoe\n");
    hub.send("web", "id,born\nw1,1986-01-01\n");
    hub.send("shop", "id,notes\ns1,Ad1985\ns2,zo1986\n");
    assert_eq!(
        hub.links("id _golden_id _rule"),
        ["c1|1|null", "c2|2|null", "s1|4|null", "s2|1|tag", "w1|1|year", "w2|3|null"]
    );
}

#[test]
fn what_a_source_excludes_cannot_be_malformed() {
    let mut hub = hub_matching("[{exact: name}]");
    let entities = "id,name,born,addresses\ns1,Ada,never,nowhere\ns2,Bob,1800-01-01,\n";
    assert_eq!(hub.send("shop", entities)["created"], 2);
    assert_eq!(hub.send("crm", entities)["quarantined"], 2);
}

#[test]
fn tags_follow_golden_values_and_the_model() {
    let model = PERSON.replace("RULES", "[]");
    let mut hub = Hub::of(&format!("{model}  tags: {{reachable: size(phones) > 0, named: name IS NOT NULL}}\n"));
    hub.send("crm", "id,name,phones\nc1,Ada,1\nc2,,\nc3,Cy,\n");
    hub.send("crm", "id,phones\nc1,\nc3,3\n");
    assert_eq!(hub.golden("_golden_id _tags"), ["1|[named]", "2|[]", "3|[reachable, named]"]);

    // The items gain an attribute as well.
    let model = model.replace("[{name: number,", "[{name: label, type: character}, {name: number,");
    hub.project.write("person.yaml", format!("{model}  tags: {{early: name < 'B'}}\n"));
    hub.send("crm", "id,name\nc4,Dee\n");
    assert_eq!(hub.golden("_tags phones"), ["[]|[{label: , number: 3}]", "[]|null", "[]|null", "[early]|null"]);
}

#[test]
fn the_summary_names_hot_keys_and_an_entry_lists_its_candidates() {
    let mut hub = hub_matching("[{name: same, exact: name}]");
    hub.send("crm", &(0..12).fold("_op,id,name\n".to_owned(), |rows, n| rows + &format!("create,c{n},Smith\n")));
    hub.project.write("web.csv", "id,name\nw1,Smith\nw2,Smith\n");
    let output = hub.project.call(&["load", "person.yaml", "web.csv", "--source", "web"]);
    let summary = output.stdout + &output.stderr;
    assert!(
        summary.lines().any(|line| line.contains("2  hot key") && line.contains("name 'Smith' in rule `same`")),
        "{summary}"
    );
    assert_eq!(hub.open("_cause _candidates")[0], "AMBIGUOUS_MATCH|[1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12]");
    hub.project.json(0, &["quarantine", "match", "person", "--where", "id = 'w1'", "--to", "7"]);
    assert_eq!(hub.links("id _golden_id").last().unwrap(), "w1|7");
}

#[test]
fn sixty_five_thousand_records_in_one_postcode_neither_stall_nor_fill_memory() {
    let hub = hub_matching("[{name: near, all: [{exact: notes}, {fuzzy: name, at_least: 0.99}]}]");
    for (source, operation, count) in [("crm", "create", 65_000), ("web", "", 5_000)] {
        let rows: String = (0..count).map(|n| format!("{operation},{n},name {n},LS1\n")).collect();
        hub.project.write("people.csv", format!("_op,id,name,notes\n{rows}"));
        let batch = hub.project.load(&["person.yaml", "people.csv", "--source", source, "--memory", "64M"]);
        assert_eq!(
            batch["hot_keys"]["notes 'LS1' in rule `near`"],
            if source == "web" { json!(5000) } else { json!(null) }
        );
    }
}

#[test]
fn numbers_match_and_are_stored_without_their_leading_zeros_and_text_without_its_spaces() {
    let model = PERSON.replace("RULES", "[{exact: notes}]").replace("long_text", "integer");
    let mut hub = Hub::of(&model);
    hub.send("crm", "id,notes\nc1,45\n");
    hub.send("web", "id,name,notes\nw1,\" Round Rock \",00045\n");
    assert_eq!(hub.golden("name notes"), ["Round Rock|45"]);
}

#[test]
fn awkward_values_match_as_they_should() {
    let hub = |method: &str| {
        let mut hub =
            hub_matching(&format!("[{{exact: notes}}, {{all: [{{exact: born}}, {{fuzzy: name, {method}}}]}}]"));
        hub.send("crm", "id,name,born,notes\nc1,BOBBY,2000-01-01,\nc2,¿,2000-01-02, \nc3,ab,2000-01-03,\nc4,,,\n");
        hub.send("web", "id,name,born,notes\nw1,Bob,2000-01-01,\nw2,¡,2000-01-02, \nw3,céd,2000-01-03,\nw4,,,\n")["linked"].take()
    };
    // Jaro-Winkler gives BOBBY and BOB 0.9067. Blank keys, and a column of nothing but nulls, match nothing.
    assert_eq!([hub("at_least: 0.9066"), hub("at_least: 0.9067")], [1, 0]);
    assert_eq!(
        ["soundex", "levenshtein", "bigram", "trigram"].map(|method| hub(&format!("method: {method}"))),
        [1, 0, 0, 0]
    );
}

#[test]
fn mistakes_about_collections_and_expressions_are_explained() {
    for (rules, words) in [
        ("[{exact: phones}]", "name an attribute of its items"),
        ("[{all: [{exact: phones.number}, {exact: addresses.city}]}]", "two collections at once"),
        ("[{exact: year(born), against: name}]", "differ in type"),
        ("[{exact: lower(nme)}]", "did you mean `name`"),
        ("[{exact: \"split(name, ' ')\"}]", "does not give a single"),
        ("[]\n  tags: {odd: name}", "expected a condition"),
    ] {
        hub_matching(rules).project.refused(2, &["model", "check", "person.yaml"], &[words, "person.yaml:"]);
    }
    let plain = Hub::of(
        "entity: person\nattributes: [{name: a, type: collection, key: k, mask: hash, attributes: [{name: b, type: date}]}]",
    );
    plain.project.refused(
        2,
        &["model", "check", "person.yaml"],
        &["only a hub", "no attribute `k`", "cannot have `mask`"],
    );
}
