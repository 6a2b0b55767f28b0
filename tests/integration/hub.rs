//! The hub, through the real binary: each effect, each cause and its cure, and changes of model.

use serde_json::Value;

use crate::project::Project;

pub(crate) const PERSON: &str = "
entity: person
attributes:
  - {name: id, type: character}
  - {name: name, type: character, required: true}
  - {name: born, type: date, validate: born > DATE '1900-01-01'}
  - {name: email, type: character}
  - {name: phone, type: character}
hub:
  id: id
  sources:
    crm: {}
    billing: {attributes: {born: {column: DOB, format: M/d/yyyy}}}
    web: {multiple_links: true, exclude: [phone]}
    registry: {on_delete: end_date}
  rankings: {name: [crm, billing]}
  ignore: {email: [none@example.com]}
  match:
    - {name: email, all: [{exact: email}]}
    - {name: born, all: [{exact: born}, {fuzzy: name, at_least: 0.88}]}
";

pub(crate) struct Hub {
    pub project: Project,
    pub deliveries: usize,
}

impl Hub {
    pub(crate) fn of(model: &str) -> Self {
        Self { project: Project::with(&[("person.yaml", model)]), deliveries: 0 }
    }

    /// A hub in which the CRM knows Ada and Bob.
    pub(crate) fn with_two_people() -> Self {
        let mut hub = Self::of(PERSON);
        hub.send(
            "crm",
            "id,name,born,email\nc1,Ada King,1985-12-10,ada@example.com\nc2,Bob,1970-01-02,bob@example.com\n",
        );
        hub
    }

    /// Loads one delivery, and returns its counts.
    #[track_caller]
    pub(crate) fn send(&mut self, source: &str, csv: &str) -> Value {
        self.deliveries += 1;
        let file = format!("{}.csv", self.deliveries);
        self.project.write(&file, csv);
        self.project.load(&["person.yaml", &file, "--source", source])["rows"].take()
    }

    pub(crate) fn golden(&self, columns: &str) -> Vec<String> {
        self.project.published("golden/person", columns)
    }

    pub(crate) fn links(&self, columns: &str) -> Vec<String> {
        self.project.published("links/person", columns)
    }

    pub(crate) fn open(&self, columns: &str) -> Vec<String> {
        self.project.published("quarantine/person", columns)
    }

    /// Sends one entity that must be quarantined for `cause`, with each of `words` in its reason.
    #[track_caller]
    pub(crate) fn refuses(&mut self, source: &str, csv: &str, cause: &str, words: &[&str]) {
        assert_eq!(self.send(source, csv)["quarantined"], 1);
        assert_eq!(self.open("_source _cause"), [format!("{source}|{cause}")]);
        let reason = self.open("_reason").concat();
        words.iter().for_each(|word| assert!(reason.contains(word), "no {word:?} in: {reason}"));
    }

    /// Sends one entity that must be accepted, and must close the only open entry.
    #[track_caller]
    pub(crate) fn is_cured_by(&mut self, source: &str, csv: &str) {
        assert_eq!(self.send(source, csv)["accepted"], 1);
        assert_eq!(self.open("_reason"), [""; 0]);
        assert_eq!(self.project.sql("SELECT DISTINCT _resolution FROM resolved.person"), ["SUPERSEDED"]);
    }
}

#[test]
fn sources_link_and_the_most_trusted_then_most_recent_value_survives() {
    let mut hub = Hub::with_two_people();
    let rows = hub.send(
        "billing",
        "id,name,DOB,email,phone\nb1,Ada Kng,12/10/1985,,111\nb2,Rob,,BOB@example.com,\nb3,Cy,,c@example.com,\n",
    );
    assert_eq!([&rows["linked"], &rows["created"]], [2, 1]);
    assert_eq!(hub.links("id _golden_id _rule"), ["b1|1|born", "b2|2|email", "b3|3|null", "c1|1|null", "c2|2|null"]);
    assert_eq!(
        hub.golden("_golden_id name born email phone"),
        [
            "1|Ada King|1985-12-10|ada@example.com|111",
            "2|Bob|1970-01-02|BOB@example.com|null",
            "3|Cy|null|c@example.com|null"
        ]
    );

    let rows = hub.send("crm", "id,name,email\nc1,,ada@example.com\nc2,Bob,bob@example.com\n");
    assert_eq!([&rows["updated"], &rows["unchanged"]], [1, 1]);
    assert_eq!(hub.golden("name email _batch_id")[..2], ["Ada Kng|ada@example.com|3", "Bob|BOB@example.com|2"]);
    assert_eq!(hub.links("id name born _batch_id _row")[3..], ["c1|null|1985-12-10|3|1", "c2|Bob|1970-01-02|1|2"]);
}

#[test]
fn an_entity_meets_the_values_that_earlier_ones_have_mixed() {
    let mut hub = Hub::with_two_people();
    // No entity is both named Ada King and born in 1999, but after the first one her golden record is.
    hub.send("web", "id,name,born,email\nw1,Countess,1999-09-09,ada@example.com\nw2,Ada Kign,1999-09-09,\nw3,Ada King,1985-12-10,\n");
    assert_eq!(hub.links("id _golden_id _rule")[2..], ["w1|1|email", "w2|1|born", "w3|3|null"]);
}

#[test]
fn excluded_fields_are_not_mastered_and_placeholders_never_match() {
    let mut hub = Hub::of(PERSON);
    hub.send(
        "web",
        "id,name,born,email,phone\nw1,Ada,1985-12-10,none@example.com,1\nw2,Bob,1970-01-02,NONE@example.com,2\n",
    );
    assert_eq!(hub.golden("name email phone"), ["Ada|none@example.com|null", "Bob|NONE@example.com|null"]);
    hub.refuses(
        "web",
        "id,name,email\nw3,Cy,none@example.com\n",
        "REQUIRED_FIELD",
        &["email other than 'none@example.com'"],
    );
}

#[test]
fn a_delete_unlinks_or_end_dates() {
    let mut hub = Hub::with_two_people();
    hub.send("billing", "id,name,email,phone\nb1,Ada,ada@example.com,111\n");
    hub.send("registry", "id,name,email\nr2,Bob,bob@example.com\n");
    let rows = hub.send("billing", "id,_op\nb1,delete\nb9,DELETE\n");
    assert_eq!([&rows["deleted"], &rows["unchanged"]], [1, 1]);
    hub.send("registry", "id,_op\nr2,DELETE\n");
    assert_eq!(hub.golden("name phone"), ["Ada King|null"]);
    assert_eq!(hub.links("id _golden_id"), ["c1|1", "c2|2", "r2|2"]);

    hub.send("crm", "id,_op\nc1,DELETE\n");
    assert_eq!(hub.golden("name"), [""; 0]);
    hub.refuses("crm", "id,name\nc2,Bob\n", "RECORD_ALREADY_ENDDATED", &["id 'c2'", "golden record 2"]);
    hub.is_cured_by("crm", "id,name,email,_op\nc2,,,DELETE\n");
    hub.send("crm", "id,name,email\nc3,Bob,bob@example.com\n");
    assert_eq!(hub.golden("_golden_id name"), ["3|Bob"]);
}

#[test]
fn an_entity_needs_an_id_and_a_known_operation() {
    let mut hub = Hub::of(PERSON);
    hub.refuses("crm", "id,name,email,_op\nc1,Ada,a@example.com,merge\n", "PARSE_FAILURE", &["_op 'merge'"]);
    hub.is_cured_by("crm", "id,name,email\nc1,Ada,a@example.com\n");
    hub.refuses("crm", "id,name\n,Bob\n", "PARSE_FAILURE", &["id has no value"]);
    hub.project.refused(1, &["load", "person.yaml", "1.csv", "--source", "crn"], &["no source `crn`", "`crm`"]);
}

#[test]
fn an_xml_batch_names_its_own_source() {
    let hub = Hub::of(PERSON);
    for source in ["CRM", "web", "shop"] {
        let person = "<person><id>1</id><name>Ada</name><email>ada@example.com</email></person>";
        hub.project.write(&format!("{source}.xml"), format!("<batch src=\"{source}\">{person}</batch>"));
    }
    hub.project.refused(2, &["load", "person.yaml", "CRM.xml", "web.xml"], &["from `CRM`", "from `web`"]);
    hub.project.refused(1, &["load", "person.yaml", "shop.xml"], &["no source `shop`"]);
    hub.project.load(&["person.yaml", "CRM.xml"]);
    hub.project.load(&["person.yaml", "web.xml"]);
    assert_eq!(hub.links("_source _golden_id"), ["crm|1", "web|1"]);
}

#[test]
fn validation_follows_matching_and_judges_the_golden_record() {
    let mut hub = Hub::with_two_people();
    hub.refuses("crm", "id,name\nc3,Cy\n", "REQUIRED_FIELD", &["no match rule applies", "`email` needs email"]);
    hub.is_cured_by("crm", "id,name,_op\nc3,Cy,CREATE\n");
    hub.refuses("web", "id,name,born\nw1,Bob,soon\n", "FIELD_FORMAT_ERROR", &["born 'soon'"]);
    hub.is_cured_by("web", "id,name,born\nw1,Bob,1970-01-02\n");
    hub.refuses("web", "id,email\nw2,new@example.com\n", "REQUIRED_FIELD", &["name is required"]);
    hub.is_cured_by("web", "id,email\nw2,ada@example.com\n");
    hub.refuses("web", "id,born\nw2,1815-12-10\n", "VALIDATION_RULE", &["born breaks the rule", "1815-12-10"]);
    hub.is_cured_by("web", "id,born\nw2,\n");
    hub.refuses("web", &format!("id,phone,name\nw2,,{}\n", "x".repeat(256)), "FIELD_FORMAT_ERROR", &["255"]);
    hub.send("web", "id,name\nw2,Ada\n");
    assert_eq!(hub.open("id"), ["w2"], "an entity that lacks a field of the entry leaves it open");
}

#[test]
fn a_rule_that_cannot_be_evaluated_quarantines_its_entity() {
    let mut hub = Hub::of(&PERSON.replace("phone, type: character", "phone, type: integer, transform: phone * 2"));
    hub.refuses("crm", "id,name,email,phone\nc1,Ada,a@example.com,9000000000000000000\n", "RULE_ERROR", &["phone"]);
    hub.is_cured_by("crm", "id,name,email,phone\nc1,Ada,a@example.com,21\n");
    assert_eq!(hub.golden("phone"), ["42"]);
}

#[test]
fn doubtful_matches_wait_for_a_steward() {
    let mut hub = Hub::with_two_people();
    hub.refuses("crm", "id,name,email\nc3,Ada,ADA@example.com\n", "POSSIBLE_DUPLICATE", &["rule `email`", "record 1"]);
    assert_eq!(hub.open("_category _candidates"), ["Matching Error|[1]"]);
    hub.is_cured_by("crm", "id,name,email,_op\nc3,Ada,ADA@example.com,CREATE\n");
    hub.refuses(
        "web",
        "id,email\nw1,ada@example.com\n",
        "MULTIPLE_MATCHES",
        &["email 'ada@example.com'", "records 1, 3"],
    );
    assert_eq!(hub.open("_candidates"), ["[1, 3]"]);
    hub.is_cured_by("web", "id,email,name,born\nw1,,Ada King,1985-12-10\n");

    let more: String = (4..13).map(|id| format!("c{id},Ada,ada@example.com,CREATE\n")).collect();
    hub.send("crm", &format!("id,name,email,_op\n{more}"));
    hub.refuses("web", "id,email\nw2,ada@example.com\n", "AMBIGUOUS_MATCH", &["more than 10 golden records"]);
    hub.is_cured_by("web", "id,email\nw2,bob@example.com\n");
}

#[test]
fn a_hot_key_is_named_and_does_not_stall() {
    let mut hub = Hub::of(&PERSON.replace("0.88", "1"));
    let people: String = (0..20_000).map(|number| format!("c{number},Person {number},1970-01-01\n")).collect();
    let rows = hub.send("crm", &format!("id,name,born\n{people}"));
    assert_eq!([&rows["created"], &rows["quarantined"]], [1001, 18_999]);
    let reasons = hub.project.sql("SELECT DISTINCT _cause, _reason FROM quarantine.person");
    assert!(
        reasons.len() == 1
            && reasons[0].starts_with("AMBIGUOUS_MATCH|more than 1000 golden records share born '1970-01-01'")
    );
}

#[test]
fn a_changed_model_leaves_the_hub_right() {
    let mut hub = Hub::with_two_people();
    hub.send("billing", "id,name,email,phone\nb1,Ada Lovelace,ada@example.com,111\nb2,,x@example.com,\n");
    let changed = PERSON
        .replace("[crm, billing]", "[billing, crm]")
        .replace("hub:", "  - {name: score, type: integer}\nhub:")
        .replace("{name: email, all: [{exact: email}]}", "{name: phone, exact: phone}");
    hub.project.write("person.yaml", changed);
    hub.send("web", "id,phone,score\nw1,111,7\n");
    assert_eq!(hub.golden("name score _batch_id"), ["Ada Lovelace|7|3", "Bob|null|1"]);
    assert_eq!(hub.links("id _rule score"), ["b1|email|null", "c1|null|null", "c2|null|null", "w1|phone|7"]);
    hub.is_cured_by("billing", "id,name,email,phone\nb2,Cy,x@example.com,222\n");
}

#[test]
fn mistakes_in_the_hub_section_are_explained() {
    for (right, wrong, words) in [
        ("{exact: born}, ", "", "no `exact` beside it"),
        ("{exact: email}", "{exact: emial}", "did you mean `email`?"),
        ("{exact: email}", "{exact: id}", "own id"),
        ("{exact: email}", "{exact: email, fuzzy: name}", "exactly one of"),
        ("{exact: email}", "{exact: email, against: born}", "never equal"),
        ("{exact: email}", "{exact: email, at_least: 0.5}", "applies only to `fuzzy`"),
        ("0.88", "88", "at most 1"),
        ("[crm, billing]", "[crm, biling]", "did you mean `billing`?"),
        ("email: [none@example.com]", "born: [never]", "a value to ignore is not"),
    ] {
        let project = Project::with(&[("person.yaml", &PERSON.replace(right, wrong))]);
        project.refused(2, &["model", "check", "person.yaml"], &["person.yaml:", words]);
    }
}
