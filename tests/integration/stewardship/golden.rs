//! The `golden` commands, and what `sql` serves of golden records.

use serde_json::json;

use super::NONE;
use crate::hub::Hub;

impl Hub {
    /// Billing knows Ada under another name, with a phone.
    fn with_billing() -> Self {
        let mut hub = Self::with_two_people();
        hub.send("billing", "id,name,DOB,email,phone\nb1,Ada Kng,12/10/1985,ada@work.example,111\n");
        hub
    }
}

#[test]
fn a_record_is_shown_with_its_sources_and_history() {
    let mut hub = Hub::with_billing();
    hub.send("crm", "id,phone\nc2,2\n");
    hub.does("golden edit crm:c1 --set phone=222 --by eve --reason rang", &[]);
    let record = &hub.does("golden show billing:b1", &[])[0];
    let name =
        json!({"field": "name", "value": "Ada King", "source": "crm", "agreeing": ["crm"], "disagreeing": ["billing"]});
    assert_eq!(record["values"][0], name);
    let history = record["history"].as_array().unwrap().iter();
    let history: Vec<_> =
        history.map(|v| format!("{} {} {}", v["batch_id"], v["event"], v["changes"][0]["to"])).collect();
    assert_eq!(history, [r#"4 "updated" "222""#, r#"2 "updated" "ada@work.example""#, r#"1 "created" "Ada King""#]);
    hub.says("golden show 1", &["Ada Kng in billing:b1", "_steward", "eve", "phone: 111 -> 222 (rang)"]);
    assert_eq!(hub.does("golden show --where", &["name = 'Bob'"])[0]["golden_id"], 2);
    hub.will_not(2, "golden show 3", &["no golden record 3"]);
    hub.will_not(2, "golden show crn:c1", &["did you mean `crm`?"]);

    let agreement = "SELECT field, value, source, array_join(agreeing, ' '), array_join(disagreeing, ' ') \
                     FROM agreement.person WHERE _golden_id = 1 ORDER BY 1";
    let rows = [
        "born|1985-12-10|billing|billing crm|",
        "email|ada@work.example|billing|billing|crm",
        "name|Ada King|crm|crm|billing",
        "phone|222|_steward|_steward|billing",
    ];
    assert_eq!(hub.project.sql(agreement), rows);
    let versions =
        "SELECT phone, _valid_from_batch, _valid_to_batch FROM history.person WHERE _golden_id = 1 ORDER BY 2";
    assert_eq!(hub.project.sql(versions), ["null|1|2", "111|2|4", "222|4|null"]);
}

#[test]
fn why_explains_a_match_and_a_miss() {
    let mut hub = Hub::with_billing();
    let why = hub.does("golden why billing:b1 crm:c1", &[]);
    assert_eq!((&why["matched_by"], &why["rules"][0]["holds"]), (&json!("born"), &json!(false)));
    let fuzzy = &why["rules"][1]["parts"][2];
    assert_eq!([&fuzzy["a"], &fuzzy["b"], &fuzzy["method"]], ["Ada Kng", "Ada King", "jaro_winkler"]);
    assert_eq!((fuzzy["score"].as_f64().unwrap() * 1e3).round(), 975.0);
    hub.says("golden why 1 2", &["No rule matches them", "at least 0.88"]);

    hub.send("web", "id,name,email\nw1,Ada,none@example.com\n");
    hub.send("web", "id,name,born,email\nw2,Zed,2001-01-01,none@example.com\n");
    hub.says("golden why web:w1 3", &["quarantine entry", "listed under `ignore`", "A lacks the values", "No rule"]);
    assert_eq!(hub.does("golden why", &[&hub.entry(), "1"])["golden_ids"], json!([null, 1]));
}

#[test]
fn an_edit_ranks_below_the_first_ranked_source_and_above_all_others() {
    let mut hub = Hub::with_billing();
    let report = hub.does("golden edit 1 --set name=Countess --set phone=222", &[]);
    assert!(report["notes"][0].as_str().unwrap().starts_with("`name` keeps"), "{report}");
    hub.send("billing", "id,name,phone\nb1,Later,333\n");
    assert_eq!(hub.golden("name phone")[0], "Ada King|222");
    hub.send("crm", "id,name\nc1,\n");
    assert_eq!(hub.golden("name phone")[1], "Countess|222");
    hub.does("golden edit --set phone= --where", &["born > '1980-01-01'"]);
    assert_eq!(hub.golden("name phone")[1], "Countess|333");
    assert_eq!(hub.links("id"), ["b1", "c1", "c2"]);

    hub.will_not(1, "golden edit 1 --set born=1815-12-10", &["born breaks the rule"]);
    hub.will_not(2, "golden edit 1 --set id=x", &["no attribute that a steward can set"]);
    hub.send("billing", "id,name\nb1,\n");
    hub.will_not(1, "golden edit 1 --set name=", &["`name` is required"]);

    hub.does("golden edit 2 --set email=robert@x", &[]);
    assert_eq!(hub.send("web", "id,email\nw1,robert@x\n")["linked"], 1, "an edited value is matched on");
    hub.send("web", "id,_op\nw1,DELETE\n");
    hub.send("crm", "id,_op\nc2,DELETE\n");
    assert_eq!(hub.golden("_golden_id"), ["1"], "an edit keeps no record alive");
}

#[test]
fn a_merged_id_points_to_its_survivor() {
    let mut hub = Hub::with_two_people();
    hub.send("billing", "id,name,email,phone\nb3,Cy,cy@x,3\nb4,Di,di@x,4\n");
    hub.does("golden edit 3 --set phone=33", &[]);
    hub.does("golden edit 4 --set born=1999-09-09", &[]);
    hub.says("golden merge 3 4 --into 4", &["merged 1 golden record into 4"]);
    hub.does("golden merge 4 crm:c2", &[]);
    assert_eq!(hub.golden("_golden_id name born email phone")[1..], ["2|Bob|1999-09-09|di@x|33"]);
    assert_eq!(hub.links("id _golden_id _rule")[..2], ["b3|2|steward", "b4|2|steward"]);
    assert_eq!(hub.project.sql("SELECT _golden_id, _survivor_id FROM merged.person ORDER BY 1"), ["3|2", "4|2"]);
    let record = &hub.does("golden show 3", &[])[0];
    assert_eq!([&record["golden_id"], &record["asked_for"]], [2, 3]);
    hub.will_not(1, "golden merge 1 3", &["3 was merged into 2"]);
    hub.will_not(1, "golden restore 3", &["3 was merged into 2"]);
    hub.will_not(2, "golden merge 1 1", &["two different"]);

    hub.does("golden edit 2 --set phone=", &[]);
    assert_eq!(hub.golden("born phone")[1], "1999-09-09|4");
    assert_eq!(hub.send("billing", "id,email\nb3,new@x\n")["updated"], 1);
    assert_eq!(hub.send("web", "id,name,email\nw1,Di,di@x\n")["created"], 1);
    assert_eq!(hub.golden("_golden_id email")[1..], ["2|new@x", "5|di@x"]);
}

#[test]
fn an_unlinked_pair_is_never_rejoined_automatically() {
    let mut hub = Hub::with_billing();
    hub.will_not(1, "golden unlink crm:c2", &["golden record 2 would be left with no link"]);
    hub.will_not(2, "golden unlink billing:b7", &["no link of billing:b7"]);
    assert_eq!(hub.does("golden unlink billing:b1", &[])["golden_ids"], json!([3]));
    assert_eq!(hub.golden("_golden_id name phone"), ["1|Ada King|null", "2|Bob|null", "3|Ada Kng|111"]);
    hub.says("golden why 3 1", &["They match", "A steward has separated them"]);

    // Its link goes, the record that it left is merged away, and it comes again with that record's very address.
    hub.send("web", "id,name,born,email\nw1,Zed,2001-01-01,ada@work.example\n");
    hub.send("billing", "id,_op\nb1,DELETE\n");
    hub.does("golden merge 1 2 --into 2", &[]);
    let rows = hub.send("billing", "id,name,email\nb1,Ada,bob@example.com\n");
    assert_eq!(rows["created"], 1);

    assert_eq!(hub.does("golden show 2", &[])[0]["separated_from"], json!([3]));
    hub.does("golden merge 2 3", &[]);
    assert_eq!(hub.does("golden show 2", &[])[0]["separated_from"], json!([]));
    assert_eq!(hub.does("golden unlink --where", &["_rule = 'steward'"])["golden_ids"], json!([5, 6]));
}

#[test]
fn a_restored_record_is_matched_again() {
    let mut hub = Hub::with_two_people();
    hub.send("crm", "id,_op\nc1,DELETE\nc2,DELETE\n");
    hub.will_not(1, "golden edit 1 --set phone=1", &["end-dated", "golden restore"]);
    assert_eq!(hub.does("golden restore --where", &["name = 'Bob'"])["golden_ids"], json!([2]));
    hub.will_not(1, "golden restore 2", &["not end-dated"]);
    assert_eq!(hub.send("web", "id,email\nw1,bob@example.com\n")["linked"], 1);
    hub.says("golden show 2", &["restored", "end-dated", "created"]);
}

#[test]
fn every_action_is_one_batch_that_a_rollback_takes_out() {
    let mut hub = Hub::with_billing();
    hub.send("crm", "id,name,email,_op\nc3,Cy,bob@example.com,\nc4,Di,di@x,\nc4,,,DELETE\n");
    let state = |hub: &Hub| {
        let agreement = hub.project.sql("SELECT * FROM agreement.person ORDER BY 1, 2");
        [hub.golden("_golden_id name phone _batch_id"), hub.links("id _golden_id _rule"), hub.open("id"), agreement]
    };
    let before = state(&hub);
    for action in [
        "golden edit 1 --set phone=9",
        "golden merge 1 2",
        "golden unlink billing:b1",
        "golden restore 3",
        "quarantine create --all",
        "quarantine match --all --to 1",
        "quarantine reject --all",
    ] {
        assert_eq!(hub.does(action, &["--dry-run"])["batch_id"], json!(null));
        assert_eq!(state(&hub), before, "{action}");
        let batch = hub.does(action, &["--by", "eve", "--reason", "why"])["batch_id"].to_string();
        assert_ne!(state(&hub), before, "{action}");
        let ledger =
            hub.project.sql(&format!("SELECT kind, actor, reason FROM ledger.batches WHERE batch_id = {batch}"));
        assert_eq!(ledger, ["steward|eve|why"]);
        hub.project.json(0, &["batch", "rollback", &batch]);
        assert_eq!(state(&hub), before, "{action}");
    }
    assert_eq!(hub.project.sql("SELECT * FROM merged.person"), NONE);

    assert_eq!(hub.does("golden unlink billing:b1", &[])["golden_ids"], json!([6]), "ids are never reused");
    hub.does("golden merge 2 6", &[]);
    hub.does("golden edit 2 --set phone=9", &[]);
    hub.does("golden changes --for web", &[]);
    hub.project.refused(1, &["batch", "rollback", "3", "--cascade"], &["an action by", "--yes"]);
    let after = state(&hub);
    for upkeep in [&["compact"][..], &["vacuum", "--older-than", "0s"], &["verify"]] {
        hub.project.json(0, upkeep);
    }
    assert_eq!(state(&hub), after);
    hub.says("golden show 2", &["earliest kept"]);
    assert_eq!(hub.send("billing", "id,name\nb1,Ada\n")["updated"], 1);
}

#[test]
fn unlinking_by_a_condition_leaves_the_links_that_cannot_move() {
    let mut hub = Hub::with_two_people();
    hub.send(
        "registry",
        "id,name,email,_op\nr1,Ada,ada@example.com,\nr2,Bob,bob@example.com,\nr2,,,DELETE\nr3,Cy,cy@x,\n",
    );
    let report = hub.does("golden unlink --where true", &[]);
    assert_eq!(report["count"], 1);
    assert!(report["notes"][0].as_str().unwrap().starts_with("4 of the links stay"), "{report}");
    assert_eq!(hub.links("id _golden_id"), ["c1|1", "c2|2", "r1|4", "r2|2", "r3|3"]);
    hub.says("golden edit 1 --set email=", &["an empty one only withdraws an edit"]);
}

#[test]
fn records_that_are_shown_together_are_as_each_is_alone() {
    let mut hub = Hub::with_two_people();
    hub.does("golden changes --for registry --output sent.csv", &[]);
    hub.send("billing", "id,name,email,phone\nb1,Bo,bob@example.com,1\nb2,Cy,cy@x,2\nb3,Di,di@x,3\nb4,Ed,ed@x,4\n");
    hub.send("billing", "id,phone,_op\nb3,33,\nb4,,DELETE\nb1,11,\n");
    hub.does("golden merge 1 3", &[]);
    hub.does("golden unlink billing:b1", &[]);
    let alone = (1..=6).map(|id| hub.does(&format!("golden show {id}"), &[])[0].take());
    assert_eq!(hub.does("golden show 1 2 3 4 5 6", &[]), serde_json::Value::from_iter(alone));
}
