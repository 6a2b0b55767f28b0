//! Each cause that a steward can resolve, and the `quarantine` commands that do it.

use serde_json::json;

use super::NONE;
use crate::hub::{Hub, PERSON};

#[test]
fn a_possible_duplicate_is_shown_beside_its_candidate_and_given_a_record() {
    let mut hub = Hub::with_two_people();
    hub.refuses("crm", "id,name,email\nc3,Ada Twin,ada@example.com\n", "POSSIBLE_DUPLICATE", &["golden record 1"]);
    let entry = hub.entry();
    let view = &hub.does("quarantine show", &[&entry])[0];
    assert_eq!([&view["fields"][2]["field"], &view["fields"][2]["text"]], [&json!("born"), &json!(null)]);
    assert_eq!(view["candidates"][0]["record"]["links"][0]["id"], "c1");
    assert_eq!(view["candidates"][0]["comparison"]["matched_by"], "email");
    hub.says(&format!("quarantine show {entry}"), &["Ada Twin", "Ada King", "(omitted)", "--to 1"]);

    assert_eq!(hub.does("quarantine resubmit", &[&entry])["causes"], json!({"POSSIBLE_DUPLICATE": 1}));
    hub.will_not(1, &format!("quarantine approve {entry}"), &["something other than approval"]);
    assert_eq!(hub.does("quarantine create", &[&entry, "--by", "eve", "--reason", "twins"])["rows"]["created"], 1);
    assert_eq!(hub.links("id _golden_id _delivery_id _batch_id")[2], "c3|3|2|4");
    assert_eq!(hub.resolutions(), ["c3|RESUBMITTED", "c3|CREATED"]);
    let ledger = hub.project.sql("SELECT step, actor, reason, created FROM ledger.batches WHERE batch_id = 4");
    assert_eq!(ledger, ["quarantine create|eve|twins|1"]);
}

#[test]
fn multiple_and_ambiguous_matches_are_matched_to_one_record() {
    let mut hub = Hub::with_two_people();
    hub.send("crm", "id,name,email,_op\nc3,Ada Twin,ada@example.com,CREATE\n");
    hub.refuses("billing", "id,email,phone\nb1,ada@example.com,1\n", "MULTIPLE_MATCHES", &["records 1, 3"]);
    hub.will_not(2, "quarantine match --all --to 9", &["no golden record 9"]);
    assert_eq!(hub.does("quarantine match --all --to 3", &[])["rows"]["linked"], 1);
    assert_eq!(hub.links("id _golden_id _rule")[0], "b1|3|steward");

    let more: String = (4..13).map(|id| format!("c{id},Ada,ada@example.com,CREATE\n")).collect();
    hub.send("crm", &format!("id,name,email,_op\n{more}"));
    hub.refuses("web", "id,email\nw1,ada@example.com\n", "AMBIGUOUS_MATCH", &["more than 10"]);
    hub.does("golden merge 2 12", &[]);
    hub.does("quarantine match --to 12 --where", &["_cause = 'AMBIGUOUS_MATCH'"]);
    assert_eq!(hub.links("id _golden_id").last().unwrap(), "w1|2", "a merged id points to its survivor");
    assert_eq!(hub.resolutions(), ["b1|MATCHED", "w1|MATCHED"]);
}

#[test]
fn a_linked_entity_is_not_matched_to_another_record() {
    let mut hub = Hub::with_two_people();
    hub.refuses("crm", "id,born\nc1,soon\n", "FIELD_FORMAT_ERROR", &["born 'soon'"]);
    let view = &hub.does("quarantine show --all", &[])[0];
    assert_eq!((&view["candidates"][0]["is_linked"], &view["actions"]), (&json!(true), &json!(["resubmit", "reject"])));
    hub.will_not(1, "quarantine match --all --to 2 --set born=", &["already linked to golden record 1"]);
}

#[test]
fn an_entry_is_read_in_its_sources_formats_and_omits_what_it_omitted() {
    let mut hub = Hub::with_two_people();
    hub.send("billing", "id,name,email,phone\nb1,Ada,ada@example.com,111\n");
    hub.refuses("billing", "id,DOB,name\nb1,31/12/1985,\n", "FIELD_FORMAT_ERROR", &["31/12/1985"]);
    assert_eq!(hub.does("quarantine resubmit --all --set born=12/31/1985", &[])["rows"]["updated"], 1);
    assert_eq!(hub.links("name born email phone")[0], "Ada King|1985-12-10|ada@example.com|null");
    assert_eq!(hub.links("id name born email phone")[0], "b1|null|1985-12-31|ada@example.com|111");
}

#[test]
fn each_fault_of_an_entity_is_cured_by_setting_a_value() {
    let mut hub = Hub::of(&PERSON.replace("phone, type: character", "phone, type: integer, transform: phone * 2"));
    for (csv, cause, word, cure) in [
        ("id,name,email,_op\nc1,A,a@x,merge\n", "PARSE_FAILURE", "_op 'merge'", "_op=upsert"),
        ("id,name,email\n,B,b@x\n", "PARSE_FAILURE", "id has no value", "id=c2"),
        ("id,name\nc3,C\n", "REQUIRED_FIELD", "no match rule applies", "email=c@x"),
        ("id,email\nc4,d@x\n", "REQUIRED_FIELD", "name is required", "name=D"),
        ("id,name,born\nc5,E,1815-12-10\n", "VALIDATION_RULE", "born breaks the rule", "born=1915-12-10"),
        ("id,name,email,phone\nc6,F,f@x,9000000000000000000\n", "RULE_ERROR", "phone", "phone=21"),
    ] {
        hub.refuses("crm", csv, cause, &[word]);
        assert_eq!(hub.does("quarantine resubmit --all --set", &[cure])["rows"]["created"], 1, "{cause}");
    }
    hub.refuses("crm", "id,name,email\nc7,G,g@x,extra\n", "PARSE_FAILURE", &["fields"]);
    hub.says("quarantine show --all", &["c7,G,g@x,extra"]);
    assert_eq!(hub.does("quarantine resubmit --all", &[])["rows"]["quarantined"], 1);
    hub.does("quarantine create --all --set id=c7 --set name=G", &[]);
    assert_eq!(hub.golden("name phone")[5..], ["F|42", "G|null"]);
    assert_eq!(hub.open("id"), NONE);
}

#[test]
fn an_entity_of_an_end_dated_record_goes_in_once_the_record_is_restored() {
    let mut hub = Hub::with_two_people();
    hub.send("crm", "id,_op\nc2,DELETE\n");
    hub.refuses("crm", "id,name\nc2,Robert\n", "RECORD_ALREADY_ENDDATED", &["golden record 2", "restore"]);
    hub.says("quarantine show --all", &["end-dated"]);
    hub.does("golden restore 2", &[]);
    hub.does("quarantine resubmit --all", &[]);
    assert_eq!(hub.golden("_golden_id name email")[1], "2|Robert|bob@example.com");
}

#[test]
fn an_edited_entry_is_matched_afresh_and_may_prove_a_duplicate() {
    let mut hub = Hub::with_two_people();
    hub.refuses("crm", "id,name\nc3,Bobby\n", "REQUIRED_FIELD", &["no match rule applies"]);
    let entry = hub.entry();
    hub.does("quarantine resubmit --all --set email=bob@example.com", &[]);
    assert_eq!(hub.open("_quarantine_id _cause email"), [format!("{entry}|POSSIBLE_DUPLICATE|bob@example.com")]);
}

#[test]
fn a_resubmitted_entry_does_not_supersede_a_newer_one() {
    let mut hub = Hub::with_two_people();
    hub.send("crm", "id,born,phone\nc1,soon,1\n");
    hub.send("crm", "id,born\nc1,later\n");
    hub.does("quarantine resubmit --set born=1985-01-01 --where", &["born = 'soon'"]);
    assert_eq!(hub.open("born"), ["later"]);
}

#[test]
fn entries_of_several_sources_go_through_in_the_order_in_which_they_came() {
    let mut hub = Hub::of(PERSON);
    for (source, id) in [("web", "w1"), ("billing", "b1"), ("web", "w2")] {
        hub.send(source, &format!("id,name\n{id},Ada {id}\n"));
    }
    let rows = &hub.does("quarantine resubmit --all --set email=ada@example.com", &[])["rows"];
    assert_eq!([&rows["created"], &rows["linked"]], [1, 2]);
    assert_eq!(hub.links("id _rule"), ["b1|email", "w1|null", "w2|email"]);
}

#[test]
fn a_sheet_is_safe_and_comes_back_unchanged() {
    for file in ["fixes.csv", "fixes.xlsx"] {
        let mut hub = Hub::with_two_people();
        hub.send("billing", "id,name,email,phone\nb1,Ada,ada@example.com,111\n");
        hub.send("billing", "id,name,DOB\nb1,=cmd|' /C calc'!A0,soon\n007,,\n");
        let entries = hub.open("id name born email phone");
        hub.does("quarantine export --output", &[file]);
        let report = hub.does("quarantine import", &[file]);
        assert_eq!((&report["batch_id"], &report["left_alone"]), (&json!(null), &json!(2)));
        assert_eq!(hub.open("id name born email phone"), entries);
        if file.ends_with("csv") {
            let sheet = std::fs::read_to_string(hub.project.path(file)).unwrap();
            assert!(sheet.contains(",'=cmd|") && !sheet.contains(",=cmd"), "{sheet}");
            hub.project.write(file, sheet.replace(",soon,", ",1/2/1985,"));
            assert_eq!(hub.does("quarantine import", &[file])["rows"]["updated"], 1);
            assert_eq!(hub.links("id name born phone")[0], "b1|=cmd|' /C calc'!A0|1985-01-02|111");
        }
    }
}

#[test]
fn a_masked_hub_shows_and_records_no_secret() {
    let mut hub = Hub::of(
        &PERSON
            .replace("phone, type: character", "phone, type: character, mask: hash")
            .replace("id, type: character", "id, type: character, mask: hash"),
    );
    hub.project.mask_key = "a key that is long enough for the masks of this test";
    hub.send("crm", "id,name,email,phone\nc1,Ada,a@x,555-1\nc2,Secret,a@x,555-2\n");
    let entry = hub.entry();
    for shown in [hub.does("quarantine show --all", &[]), hub.does("golden why", &[&entry, "1"])] {
        assert!(!shown.to_string().contains("Secret") && !shown.to_string().contains("555-"), "{shown}");
    }
    assert_eq!(
        hub.does("quarantine show --all --reveal", &[])[0]["candidates"][0]["comparison"]["matched_by"],
        "email"
    );
    hub.does("quarantine create --all", &[]);
    hub.does("golden edit crm:c1 --set phone=555-2", &[]);
    let phones = hub.golden("phone");
    assert!(phones[0] == phones[1] && !phones[0].contains("555-"), "{phones:?}");
}

#[test]
fn a_decision_needs_a_hub_and_a_step_that_it_has() {
    let mut hub = Hub::with_two_people();
    hub.send("crm", "id,name\nc3,Cy\n");
    hub.will_not(2, "quarantine resubmit --all --skip-step adult", &["no data quality step `adult`"]);
    hub.project.write("plain.yaml", "entity: plain\nattributes: [{name: n, type: integer}]");
    hub.project.write("plain.csv", "n\nx\n");
    hub.project.load(&["plain.yaml", "plain.csv"]);
    hub.project.refused(2, &["quarantine", "approve", "plain", "--all"], &["`plain` is no hub"]);
    hub.project.refused(2, &["golden", "show", "plain", "1"], &["no hub `plain`", "`person`"]);
    hub.does("quarantine reject --all", &[]);
    assert_eq!(hub.resolutions(), ["c3|REJECTED"]);
}

#[test]
fn entries_are_matched_to_their_only_candidates_in_one_batch() {
    let mut hub = Hub::with_two_people();
    hub.send("crm", "id,name,email\nc3,Ada,ada@example.com\nc4,Bobby,bob@example.com\nc5,,cy@x\n");
    hub.will_not(1, "quarantine match 20000000001 20000000003", &["20000000003 has no single candidate"]);
    let report = hub.does("quarantine match --all", &[]);
    assert_eq!([&report["batch_id"], &report["entries"], &report["left_alone"]], [3, 2, 1]);
    assert_eq!(hub.links("id _golden_id _rule")[2..], ["c3|1|steward", "c4|2|steward"]);
    hub.says("quarantine list", &["c5"]);
    hub.will_not(2, "quarantine reject 20000000009", &["no quarantine entry"]);
}

#[test]
fn a_step_takes_its_variables_from_the_command_that_runs_it() {
    let hub = Hub::of(&format!("{PERSON}  steps: [{{name: clean, command: ['${{CLEANER}}']}}]\n"));
    hub.project.write("a.csv", "id,email\nc1,a@x\n");
    hub.project.load(&["person.yaml", "a.csv", "--source", "crm", "--var", "CLEANER=cat"]);
    hub.will_not(2, "quarantine resubmit --all --set name=Ada", &["--var CLEANER="]);
    hub.does("quarantine resubmit --all --set name=Ada --var CLEANER=cat", &[]);
    assert_eq!(hub.golden("name"), ["Ada"]);
}

#[test]
fn a_number_cell_of_a_sheet_is_that_number_whatever_its_source_writes() {
    let mut hub = Hub::of(
        "entity: person\nattributes: [{name: id, type: character}, {name: size, type: numeric}]
hub: {id: id, sources: {en: {}, de: {input: {decimal: ','}}}}",
    );
    ["en", "de"].into_iter().for_each(|source| _ = hub.send(source, "id,size\n1,big\n"));
    let mut book = rust_xlsxwriter::Workbook::new();
    let sheet = book.add_worksheet().write_row(0, 0, ["_quarantine_id", "size"]).unwrap();
    sheet.write_row_matrix(1, 0, [[10_000_000_001.0, 1.125], [20_000_000_001.0, 2.125]]).unwrap();
    book.save(hub.project.path("fixes.xlsx")).unwrap();
    hub.does("quarantine import fixes.xlsx", &[]);
    assert_eq!(hub.links("_source size"), ["de|2.125", "en|1.125"]);
}
