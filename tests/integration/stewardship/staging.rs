//! Staging areas.

use rand::prelude::*;
use serde_json::{Value, json};

use super::{KEY, NONE};
use crate::hub::{Hub, PERSON};

impl Hub {
    #[track_caller]
    pub(super) fn stage(&self, area: &str, source: &str, csv: &str) -> Value {
        self.project.write("staged.csv", csv);
        self.project.load(&["person.yaml", "staged.csv", "--source", source, "--stage", area])
    }

    pub(super) fn staged(&self, columns: &str) -> Vec<String> {
        self.project.sql(&format!("SELECT {columns} FROM staged.person ORDER BY _quarantine_id"))
    }

    fn tables(&self) -> [Vec<String>; 3] {
        [self.golden("_golden_id name phone _batch_id"), self.links("id _golden_id"), self.open("id _cause")]
    }
}

#[test]
fn staged_entities_are_previewed_and_change_nothing_until_they_are_committed() {
    let csv = "id,name,email,phone,_op\nc1,Ada King,ada@example.com,1,\nc2,,,,DELETE\nc3,Cy,cy@x,,\nc4,,di@x,,\n";
    let mut hub = Hub::with_two_people();
    let before = hub.tables();
    let rows = &hub.stage("trial", "crm", csv)["rows"];
    assert_eq!([&rows["updated"], &rows["deleted"], &rows["created"], &rows["quarantined"]], [1, 1, 1, 1]);
    hub.stage("trial", "web", "id,email\nw1,bob@example.com\n");
    let results = ["c1|UPDATED|1|null|null", "c2|DELETED|2|null|null", "c3|CREATED|null|null|null"];
    let more = ["c4|QUARANTINED|null|null|REQUIRED_FIELD", "w1|LINKED|2|email|null"];
    assert_eq!(hub.staged("id, _result, _golden_id, _rule, _cause"), [&results[..], &more].concat());
    assert_eq!(hub.tables(), before);
    hub.says("stage show trial", &["1 created", "1 REQUIRED_FIELD", "name is required"]);
    assert_eq!(hub.does("stage show trial --where", &["_result = 'LINKED'"])[0]["id"], "w1");

    let report = hub.project.json(0, &["stage", "commit", "trial", "--by", "eve"]);
    assert_eq!(hub.staged("id"), NONE);
    let mut loaded = Hub::with_two_people();
    loaded.send("crm", csv);
    loaded.send("web", "id,email\nw1,bob@example.com\n");
    assert_eq!((hub.golden("name phone"), &hub.tables()[1..]), (loaded.golden("name phone"), &loaded.tables()[1..]));

    hub.project.json(0, &["batch", "rollback", &report["batch_id"].to_string()]);
    assert_eq!((hub.tables(), hub.staged("id").len()), (before.clone(), 5));
    hub.does("stage drop trial", &[]);
    assert_eq!((hub.tables(), hub.project.json(0, &["stage", "show"])), (before, json!([])));
    hub.will_not(2, "stage commit trial", &["nothing staged in `trial`"]);
    assert_eq!(hub.send("crm", csv)["read"], 4);
}

#[test]
fn a_staged_entity_is_first_matched_against_those_staged_before_it_in_its_area() {
    let hub = Hub::with_approval("{create: true}");
    hub.stage("one", "billing", "id,name,email\nb1,Cy,cy@x\nb2,Cyril,CY@x\nb1,Cy,cy@x\nb3,Ada,ada@example.com\n");
    hub.stage("two", "web", "id,name,email\nw1,Cy,cy@x\n");
    hub.stage("one", "web", "id,name,email\nw2,Ada,ada@example.com\n");
    hub.stage("one", "crm", "id,name,email\nc1,Ada,ada@example.com\n");
    let results = [
        "b1|QUARANTINED|REQUIRES_APPROVAL|null",
        "b2|QUARANTINED|POSSIBLE_DUPLICATE|20000000001",
        "b1|QUARANTINED|REQUIRES_APPROVAL|null",
        "b3|LINKED|null|null",
        "w1|CREATED|null|null",
        "w2|QUARANTINED|POSSIBLE_DUPLICATE|20000000004",
        "c1|UPDATED|null|null",
    ];
    assert_eq!(hub.staged("id, _result, _cause, _duplicate_of"), results);
    hub.does("stage drop one", &[]);
    assert_eq!(hub.staged("id"), ["w1"]);
}

#[test]
fn a_new_hub_can_be_staged_and_a_staged_file_is_still_new_to_a_load() {
    let hub = Hub::of(PERSON);
    let people: String = (0..200).map(|n| format!("c{n},,{n}@x\n")).collect();
    assert_eq!(hub.stage("first", "crm", &format!("id,name,email\n{people}"))["rows"]["quarantined"], 200);
    hub.stage("first", "crm", "id,name,email\nc1,Ada,a@x\n");
    assert_eq!(hub.project.load(&["person.yaml", "staged.csv", "--source", "crm"])["rows"]["created"], 1);
    assert_eq!(hub.stage("again", "crm", "id,name,email\nc1,Ada,a@x\n")["rows"]["unchanged"], 1);

    let stage = |area| ["load", "person.yaml", "staged.csv", "--source", "crm", "--stage", area];
    hub.project.refused(2, &stage("../x"), &["cannot name a staging area"]);
    hub.project.write("person.yaml", PERSON.replace("0.88", "0.9"));
    hub.project.refused(2, &stage("x"), &["`model push` it first"]);
}

#[test]
fn a_file_is_staged_once_in_an_area() {
    let (hub, csv) = (Hub::with_two_people(), "id,name,email\nw1,Cy,cy@x\n");
    assert_eq!(hub.stage("one", "web", csv)["staged_in"], "one");
    assert_eq!(hub.stage("one", "web", csv)["status"], "skipped");
    hub.stage("one", "billing", csv);
    hub.stage("two", "web", csv);
    assert_eq!(hub.staged("_area, _source"), ["one|web", "one|billing", "two|web"]);
    hub.does("stage drop one", &[]);
    assert_eq!(hub.stage("one", "web", csv)["status"], "succeeded");
}

#[test]
fn masked_entities_are_staged_only_with_the_key_that_keeps_their_text() {
    let attributes = "[{name: id, type: character}, {name: name, type: character, mask: redact}]";
    let mut hub =
        Hub::of(&format!("entity: person\nattributes: {attributes}\nhub: {{id: id, sources: {{crm: {{}}}}}}"));
    hub.project.write("a.csv", "id,name\nc1,Ada\n");
    hub.project.refused(2, &["load", "person.yaml", "a.csv", "--source", "crm", "--stage", "one"], &["MASK_KEY"]);
    hub.project.mask_key = KEY;
    hub.stage("one", "crm", "id,name\nc1,Ada\n");
    hub.does("stage commit one", &[]);
    assert_eq!(hub.links("id"), ["c1"]);
}

/// A few entities that collide often, each a line of JSON.
fn crowd(rng: &mut StdRng, count: usize) -> Vec<String> {
    let entity = |_| {
        let operation = ["", "", "", "", "", "CREATE", "DELETE"].choose(rng);
        let mut entity = json!({"id": rng.random_range(0..8).to_string(), "_op": operation});
        let fields = [
            ("name", &["Martha", "Marhta", "Robert", "Robert", ""][..]),
            ("email", &["a@x", "b@x", "c@x", "d@x", "e@x", ""]),
            ("born", &["1970-01-01", "1980-01-01", "1990-01-01", "1990-01-01", "soon"]),
        ];
        for (name, values) in fields {
            if rng.random_bool(0.8) {
                entity[name] = json!(values.choose(rng));
            }
        }
        format!("{entity}\n")
    };
    (0..count).map(entity).collect()
}

#[test]
fn random_entities_are_previewed_as_if_alone_and_committed_as_if_loaded() {
    let model = PERSON.replace("crm: {}", "crm: {approval: {fields: [email], delete: true}}");
    let mut outcomes = std::collections::BTreeSet::new();
    for seed in 0..4 {
        let (rng, [staging, loading]) = (&mut StdRng::seed_from_u64(seed), [(); 2].map(|()| Hub::of(&model)));
        let send = |hub: &Hub, file: &str, source: &str, lines: &str, more: &[&str]| {
            hub.project.write(file, lines);
            hub.project.load(&[&["person.yaml", file, "--source", source], more].concat())
        };
        let mut files =
            (0..4).map(|n| (format!("{n}.jsonl"), *["crm", "web", "registry"].choose(rng).unwrap(), crowd(rng, 7)));
        for (file, source, lines) in files.by_ref().take(2) {
            [&staging, &loading].iter().for_each(|hub| _ = send(hub, &file, source, &lines.concat(), &[]));
        }
        let (before, mut alone) = (staging.tables(), Vec::new());
        for (file, source, lines) in files {
            send(&staging, &file, source, &lines.concat(), &["--stage", "trial"]);
            send(&loading, &file, source, &lines.concat(), &[]);
            alone.extend(lines.iter().map(|line| send(&staging, "alone.jsonl", source, line, &["--dry-run"])));
        }
        assert_eq!(staging.tables(), before, "seed {seed}");
        let previews = staging.staged("lower(_result), _cause, _duplicate_of");
        assert_eq!(previews.len(), alone.len());
        for (preview, alone) in previews.iter().zip(alone) {
            let [result, cause, twin] = preview.split('|').collect::<Vec<_>>()[..] else { panic!("{preview}") };
            let agrees = alone["rows"][result] == 1 && (cause == "null" || alone["causes"][cause] == 1);
            assert!(agrees || twin != "null", "seed {seed}: {preview} and {alone}");
            outcomes.insert(if cause == "null" { result } else { cause }.to_owned());
        }
        staging.does("stage commit trial", &[]);
        let contents = |hub: &Hub| {
            let values = "_golden_id name email born";
            [
                hub.golden(values),
                hub.links(&format!("_source id _rule {values}")),
                hub.open("_source id _row _cause _reason"),
            ]
        };
        assert_eq!(contents(&staging), contents(&loading), "seed {seed}");
    }
    assert!(outcomes.len() >= 8, "{outcomes:?}");
}

#[test]
fn a_commit_does_not_undo_a_later_load() {
    let mut hub = Hub::with_two_people();
    hub.send("crm", "id,name,email\nc3,Cy,cy@x\nc4,Di,di@x\n");
    let staged = "id,name,phone,_op\nc1,Old,1,\nc2,,,DELETE\nc3,Old,3,\nc4,Dinah,4,\n";
    hub.stage("trial", "crm", staged);
    hub.stage("trial", "crm", "id,name,email\nc5,Old,ed@x\nc6,Old,flo@x\n");
    // Sending a value that the link has already is newer word too. What is refused, or is another source's, is not.
    hub.send("crm", "id,name\nc1,Ada King\nc2,Robert\n");
    hub.send("crm", "id,name,email\nc5,Ed,ed@x\nc6,Flo,flo@x\n");
    hub.send("crm", "id,name,born,_op\nc6,,,DELETE\nc4,Diana,never,\n");
    hub.send("billing", "id,name,email\nc4,Gus,gus@x\n");
    let last = hub.project.load(&["person.yaml", "2.csv", "--source", "crm", "--reload"]);
    hub.project.json(0, &["batch", "rollback", &last["batch_id"].to_string()]);
    hub.stage("newer", "crm", "id,phone\nc3,33\n");
    hub.does("stage commit newer", &[]);

    hub.says("stage commit trial --dry-run", &["5 overtaken by a later load"]);
    let report = hub.does("stage commit trial", &[]);
    assert_eq!([&report["entries"], &report["overtaken"], &report["rows"]["accepted"]], [6, 5, 3]);
    let expected = ["Ada King|1", "Dinah|4", "Ed|null", "Gus|null", "Old|33", "Robert|null"];
    assert_eq!(hub.project.sql("SELECT name, phone FROM golden.person ORDER BY name"), expected);
}
