//! What becomes of stewards' decisions when their entries' files are loaded again.

use serde_json::Value;

use crate::project::Project;

const MODEL: &str = "
entity: t
key: [id]
attributes: [{name: id, type: integer}, {name: n, type: integer}, {name: note, type: character}]
";
const ROWS: &str = "id,n,note,more\n1,1,a,x\n2,two,b,x\n3,three,c,x\n4,four,d,x\n5,five,e,x\n";

fn corrected(model: &str, fill: &str) -> Project {
    let mut project = Project::with(&[("t.yaml", model), ("t.csv", ROWS)]);
    project.mask_key = super::KEY;
    project.load(&["t.yaml", "t.csv", "--fill", fill]);
    for action in [
        &["resubmit", "t", "10000000002", "--set", "n=too", "--set", "note=B"][..],
        &["resubmit", "t", "10000000002", "--set", "n=2"],
        &["resubmit", "t", "10000000003", "--set", "n=3"],
        &["reject", "t", "10000000004"],
    ] {
        project.json(0, &[&["quarantine"], action].concat());
    }
    project
}

fn reload(project: &Project, fill: &str) -> Vec<Value> {
    let run = project.json(0, &["load", "t.yaml", "t.csv", "--reload", "--fill", fill]);
    run["batches"].as_array().unwrap().clone()
}

#[test]
fn a_reload_repeats_the_decisions_on_records_that_have_not_changed() {
    for fill in ["merge", "replace"] {
        let project = corrected(MODEL, fill);
        let state = |columns| (project.published("data/t", columns), project.published("quarantine/t", "id n"));
        let before = state("id n note");
        assert_eq!(before.0, ["1|1|a", "2|2|B", "3|3|c"]);
        let rehearsal = project.json(0, &["load", "t.yaml", "t.csv", "--reload", "--fill", fill, "--dry-run"]);
        assert_eq!(rehearsal["batches"][2]["rows"]["inserted"], 2);
        assert_eq!((reload(&project, fill).len(), state("id n note")), (3, before));

        // The records move, one changes, and the model gains an attribute.
        project.write("t.csv", ROWS.replace("1,1,a,x\n", "6,6,f,x\n7,7,g,x\n").replace("three", "drei"));
        project.write("t.yaml", MODEL.replace("}]", "}, {name: more, type: character}]"));
        let batches = reload(&project, fill);
        assert!(batches[0]["notes"].to_string().contains("1 of the stewards' decisions"), "{batches:?}");
        assert_eq!(
            state("id n note more"),
            (["2|2|B|x", "6|6|f|x", "7|7|g|x"].map(String::from).into(), vec!["3|drei".into(), "5|five".into()])
        );

        project.json(0, &["batch", "rollback", &batches[0]["batch_id"].to_string()]);
        assert_eq!(project.published("data/t", "id n note"), ["1|1|a", "2|2|B", "3|3|c"]);
        project.json(0, &["verify"]);
    }
}

#[test]
fn a_repeated_correction_does_not_overwrite_a_later_delivery() {
    let project = corrected(MODEL, "merge");
    project.write("u.csv", "id,n,note\n2,20,newer\n");
    project.load(&["t.yaml", "u.csv"]);
    reload(&project, "merge");
    assert_eq!(project.published("data/t", "id n note"), ["1|1|a", "2|20|newer", "3|3|c"]);
}

#[test]
fn sealed_corrections_are_repeated_and_stay_sealed() {
    let project = corrected(&MODEL.replace("note, type: character", "note, type: character, mask: hash"), "merge");
    project.json(0, &["quarantine", "resubmit", "t", "10000000005", "--set", "n=5", "--set", "note=SECRET"]);
    let before = project.published("data/t", "id n note");
    reload(&project, "merge");
    assert_eq!((before.len(), project.published("data/t", "id n note")), (4, before));
    for file in crate::project::files_under(&project.path("lake")) {
        assert!(!std::fs::read(&file).unwrap().windows(6).any(|bytes| bytes == b"SECRET"), "{file:?}");
    }
}

#[test]
fn after_a_vacuum_only_rejections_can_be_repeated() {
    let project = corrected(MODEL, "merge");
    project.json(0, &["vacuum", "--older-than", "0s"]);
    assert!(reload(&project, "merge")[0]["notes"].to_string().contains("2 of the stewards' decisions"));
    assert_eq!(project.published("quarantine/t", "id"), ["2", "3", "5"]);
}

#[test]
fn what_a_steward_kept_out_of_a_hub_stays_out() {
    let mut hub = crate::hub::Hub::with_approval("{create: true}");
    hub.send("billing", "id,name,email\nb1,Cy,cy@x\nb2,Di,di@x\nb3,Ed,ed@x\n");
    hub.does("quarantine reject 20000000001", &[]);
    hub.does("quarantine approve 20000000002", &[]);
    for _ in 0..2 {
        hub.project.json(0, &["load", "person.yaml", "2.csv", "--source", "billing", "--reload"]);
        assert_eq!((hub.open("id"), hub.golden("name").len()), (vec!["b3".to_owned()], 3));
    }
}

#[test]
fn what_a_steward_corrected_in_a_hub_stays_closed() {
    let mut hub = crate::hub::Hub::with_two_people();
    let csv = "id,name,born,email\nc3,Cy,soon,cy@x\nc4,Di,late,di@x\nc5,Ed,1990-01-01,ed@x\nc5,Ed,never,ed@x\n";
    hub.send("crm", csv);
    hub.does("quarantine resubmit --set born=1980-03-04 --where", &["id <> 'c4'"]);
    hub.does("quarantine resubmit --set born=later --where", &["id = 'c4'"]);
    for _ in 0..2 {
        let run = hub.project.json(0, &["load", "person.yaml", "2.csv", "--source", "crm", "--reload"]).to_string();
        assert!(run.contains("closed 1 of the new entries") && !run.contains("lapsed"), "{run}");
        // Di's correction failed, and Ed's earlier record has undone his.
        assert_eq!(hub.open("id born"), ["c4|late", "c5|never"]);
        assert_eq!(hub.project.sql("SELECT born FROM golden.person WHERE name = 'Cy'"), ["1980-03-04"]);
    }
}

#[test]
fn an_entry_reopens_if_the_reload_of_an_earlier_file_undid_its_correction() {
    let mut hub = crate::hub::Hub::with_two_people();
    hub.send("crm", "id,born\nc1,soon\nc2,soon\n");
    hub.does("quarantine resubmit --all --set born=1970-01-02", &[]);
    hub.project.json(0, &["load", "person.yaml", "1.csv", "2.csv", "--source", "crm", "--reload"]);
    assert_eq!(hub.open("id"), ["c1"]);
}
