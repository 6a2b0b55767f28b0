//! The four kinds of approval, and the pending links and base versions that `golden changes` opens.

use super::NONE;
use crate::hub::{Hub, PERSON};
use crate::project::Project;

impl Hub {
    /// The rows that a source is sent now.
    #[track_caller]
    fn changes_for(&self, source: &str) -> Vec<String> {
        let row = |row: &serde_json::Value| {
            let cells = ["_op", "id", "_golden_id", "name", "phone"].map(|name| row[name].to_string().replace('"', ""));
            cells.join("|")
        };
        self.does("golden changes --for", &[source]).as_array().unwrap().iter().map(row).collect()
    }
}

#[test]
fn a_new_record_waits_for_approval_always_or_on_a_condition() {
    let mut hub = Hub::with_approval("{create: true}");
    assert_eq!(hub.send("billing", "id,name,email\nb1,Ada,ada@example.com\n")["linked"], 1);
    hub.refuses("billing", "id,name,email\nb3,Cy,cy@x\n", "REQUIRES_APPROVAL", &["billing needs approval to create"]);
    assert_eq!(hub.open("_category"), ["Requires Approval"]);
    assert_eq!(hub.does("quarantine resubmit --all", &[])["rows"]["quarantined"], 1, "only approval lets it in");
    assert_eq!(hub.does("quarantine approve --all", &[])["rows"]["created"], 1);
    assert_eq!(hub.resolutions().last().unwrap(), "b3|APPROVED");

    let mut hub = Hub::with_approval("{create: \"phone IS NULL AND incoming.id LIKE 'b%'\"}");
    hub.refuses("billing", "id,name,email,phone\nb3,Cy,cy@x,1\nb4,Di,di@x,\n", "REQUIRES_APPROVAL", &["phone IS NULL"]);
    assert_eq!(hub.open("id"), ["b4"]);
}

#[test]
fn approvals_come_after_validation_and_do_not_fail_a_batch() {
    let mut hub = Hub::with_approval("{create: true}");
    let people: String = (0..200).map(|n| format!("b{n},Person,{n}@x\n")).collect();
    assert_eq!(hub.send("billing", &format!("id,name,email\n{people}bad,,bad@x\n"))["quarantined"], 201);
    let report = hub.does("quarantine approve --all", &[]);
    assert_eq!([&report["rows"]["created"], &report["left_alone"]], [200, 1]);
    assert_eq!(hub.open("_cause"), ["REQUIRED_FIELD"]);
}

#[test]
fn an_update_waits_only_if_it_changes_one_of_the_fields() {
    let mut hub = Hub::with_approval("{fields: [email, name]}");
    assert_eq!(hub.send("billing", "id,name,email,phone\nb1,,ada@example.com,1\n")["linked"], 1);
    assert_eq!(hub.send("billing", "id,name,phone\nb1,Ada King,2\n")["updated"], 1, "it agrees on the name");
    let words = ["change golden record 1: email from 'ada@example.com' to 'new@x'"];
    hub.refuses("billing", "id,email,phone\nb1,new@x,3\n", "REQUIRES_UPDATE_APPROVAL", &words);
    assert_eq!((hub.open("_candidates"), hub.golden("phone")[0].as_str()), (vec!["[1]".into()], "2"));
    hub.does("quarantine approve", &[&hub.entry()]);
    assert_eq!(hub.golden("email phone")[1], "new@x|3");

    hub.refuses("billing", "id,email\nb1,\n", "REQUIRES_UPDATE_APPROVAL", &["from 'new@x' to nothing"]);
    hub.does("quarantine reject --all", &[]);
    hub.refuses("billing", "id,name\nb1,Outranked\n", "REQUIRES_UPDATE_APPROVAL", &["name from 'Ada King'"]);
}

#[test]
fn an_update_condition_sees_what_the_entities_before_it_did() {
    let mut hub = Hub::with_approval("{update: 'CAST(incoming.phone AS INT) < CAST(golden.phone AS INT)'}");
    let rows = hub.send("billing", "id,email,phone\nb1,ada@example.com,5\nb1,,7\nb1,,6\nb2,bob@example.com,6\n");
    assert_eq!([&rows["linked"], &rows["updated"]], [2, 1]);
    assert_eq!(hub.open("_row _cause"), ["3|REQUIRES_UPDATE_APPROVAL"]);
    hub.refuses("billing", "id,email,phone\nb1,,none\n", "REQUIRES_UPDATE_APPROVAL", &["cannot be evaluated"]);
}

#[test]
fn an_approval_is_for_what_the_steward_was_shown() {
    let mut hub = Hub::with_approval("{update: true}");
    hub.refuses("billing", "id,name,email\nb1,Ada,ada@example.com\n", "REQUIRES_UPDATE_APPROVAL", &["record 1"]);
    hub.send("crm", "id,email\nc1,moved@x\n");
    hub.does("golden merge 1 2 --into 2", &[]);
    let batch = hub.does("quarantine approve --all", &[])["batch_id"].to_string();
    assert_eq!(hub.links("id _golden_id _rule")[0], "b1|2|steward", "although no rule matches any more");
    assert_eq!(hub.project.json(0, &["batch", "show", &batch])["acted_on"]["entries"], 1);

    let mut hub = Hub::with_approval("{create: true, update: true}");
    hub.refuses("billing", "id,name,email\nb3,Cy,cy@x\n", "REQUIRES_APPROVAL", &["create"]);
    hub.send("crm", "id,name,email\nc3,Cyril,cy@x\n");
    hub.does("quarantine approve --all", &[]);
    assert_eq!(hub.open("_cause _candidates"), ["REQUIRES_UPDATE_APPROVAL|[3]"]);
}

#[test]
fn an_approval_brings_back_no_value_that_the_source_has_since_replaced() {
    let (held, later) = ("id,email,phone\nb1,new@x,5\n", "id,phone\nb1,6\n");
    for is_one_batch in [false, true] {
        let mut hub = Hub::with_approval("{fields: [email]}");
        hub.send("billing", "id,email,phone\nb1,ada@example.com,6\n");
        if is_one_batch {
            [("a.csv", held), ("b.csv", later)].into_iter().for_each(|(file, csv)| hub.project.write(file, csv));
            hub.project.load(&["person.yaml", "a.csv", "b.csv", "--source", "billing"]);
        } else {
            [held, later].into_iter().for_each(|csv| drop(hub.send("billing", csv)));
        }
        hub.says("quarantine show --all", &["5 (sent again since)"]);
        if is_one_batch {
            hub.does("quarantine resubmit --all --set phone=7", &[]);
        }
        hub.does("quarantine approve --all", &[]);
        assert_eq!(hub.golden("email phone")[1], if is_one_batch { "new@x|7" } else { "new@x|6" });
    }
}

#[test]
fn a_delete_waits_for_approval() {
    let mut hub = Hub::with_approval("{delete: \"golden.name <> 'Bob'\"}");
    hub.send("billing", "id,name,email\nb1,Ada,ada@example.com\nb2,Bob,bob@example.com\nb3,Cy,cy@x\n");
    let rows = hub.send("billing", "id,_op\nb2,DELETE\nb9,DELETE\n");
    assert_eq!([&rows["deleted"], &rows["unchanged"]], [1, 1]);
    for (id, deed) in [("b1", "delete its link to golden record 1"), ("b3", "end-date golden record 3")] {
        hub.refuses("billing", &format!("id,_op\n{id},DELETE\n"), "REQUIRES_END_DATE_APPROVAL", &[deed]);
        hub.will_not(1, &format!("quarantine create {}", hub.entry()), &["is a delete"]);
        assert_eq!(hub.does("quarantine approve --all", &[])["rows"]["deleted"], 1);
    }
    assert_eq!(hub.golden("name"), ["Ada King", "Bob"]);
}

#[test]
fn an_echo_of_a_base_value_waits_for_approval() {
    let mut hub = Hub::with_approval("{base_values: true}");
    hub.send("crm", "id,phone\nc1,old\nc2,old\n");
    assert_eq!(hub.changes_for("billing"), ["CREATE|null|1|Ada King|old", "CREATE|null|2|Bob|old"]);
    hub.send("crm", "id,phone\nc1,new\n");
    assert_eq!(hub.changes_for("billing"), ["UPDATE|null|1|Ada King|new"], "this leaves the base version alone");
    assert_eq!(hub.does("golden show 1", &[])[0]["pending_sources"][0], "billing");

    let echo = "id,name,email,phone\nb1,Ada King,ada@example.com,old\nb2,Bob,bob@example.com,old\n";
    let words = ["phone from 'new' to 'old'", "sent in batch 3"];
    hub.refuses("billing", echo, "REQUIRES_UPDATE_WITH_BASE_VALUE_APPROVAL", &words);
    assert_eq!(hub.open("id _category"), ["b1|Update With Base Value Approval Required"]);
    hub.does("quarantine approve --all --set phone=", &[]);
    assert_eq!(hub.golden("phone"), ["new", "old"]);
    assert_eq!(hub.send("billing", "id,phone\nb1,old\n")["updated"], 1, "the link is no longer pending");
}

#[test]
fn a_source_is_sent_each_change_once_and_never_its_own() {
    let mut hub = Hub::with_two_people();
    assert_eq!(hub.changes_for("crm"), NONE);
    hub.send("billing", "id,name,email,phone\nb1,A.,ada@example.com,1\nb3,Cy,cy@x,\nb4,Di,di@x,\n");
    let preview = hub.does("golden changes --for crm --dry-run --output out.csv", &[]);
    assert_eq!([&preview["created"], &preview["updated"]], [2, 1]);
    hub.will_not(1, "golden changes --for crm --output missing/out.csv", &["missing/out.csv"]);
    hub.will_not(2, "golden changes --for crn", &["`crm`"]);
    assert_eq!(hub.changes_for("crm"), ["UPDATE|c1|1|Ada King|1", "CREATE|null|3|Cy|null", "CREATE|null|4|Di|null"]);
    assert_eq!(hub.changes_for("crm"), NONE);

    hub.send("billing", "id,_op\nb1,DELETE\nb3,DELETE\n");
    hub.does("golden merge 2 4", &[]);
    hub.send("registry", "id,name,email,_op\nr,,di@x,\nr,,,DELETE\n");
    let sent =
        ["UPDATE|c1|1|Ada King|null", "DELETE|c2|2|null|null", "DELETE|null|3|null|null", "DELETE|null|4|null|null"];
    assert_eq!(hub.changes_for("crm"), sent);
    let last = hub.project.sql("SELECT max(batch_id) FROM ledger.batches").concat();
    hub.project.json(0, &["batch", "rollback", &last]);
    assert_eq!(hub.changes_for("crm"), sent);
}

#[test]
fn mistakes_in_an_approval_are_explained() {
    for (approval, words) in [
        ("{create: golden.name = name}", "no `golden` values yet"),
        ("{update: incoming.nmae = 'x'}", "did you mean `incoming.name`?"),
        ("{delete: golden.id = 'x'}", "no id of a source"),
        ("{update: name}", "expected a condition"),
        ("{fields: [emial]}", "did you mean `email`?"),
    ] {
        let model = PERSON.replace("crm: {}", &format!("crm: {{approval: {approval}}}"));
        Project::with(&[("person.yaml", &model)]).refused(
            2,
            &["model", "check", "person.yaml"],
            &["person.yaml:", words],
        );
    }
}
