//! Row stages that read the entity's own table: stored values of absent columns, and parents among its own rows.

use crate::project::Project;

const PRICED: &str = "entity: t\nkey: [id]\nattributes:
  - {name: id, type: character, transform: upper(id)}
  - {name: q, type: integer}
  - {name: price, type: integer, optional: true, transform: price * 10}
  - {name: amount, type: integer, derive: q * price, required: true, validate: amount < 1000}\n";
const AMOUNTS: &str = "id q price amount";

const STAFF: &str = "entity: t\nkey: [id]
parents: [{entity: t, keys: {boss: id}, attributes: [name], as: boss}]
attributes:
  - {name: id, type: integer}
  - {name: name, type: character, length: 3}
  - {name: boss, type: integer}\n";

#[test]
fn a_derivation_and_its_rules_read_the_stored_value_of_an_absent_column() {
    for memory in ["1G", "1M"] {
        let project = Project::with(&[("t.yaml", PRICED)]);
        let others: String = (0..20_000).map(|id| format!("x{id},1,1\n")).collect();
        project.send("1.csv", &format!("id,q,price\na,1,2\nb,1,3\nc,1,4\n{others}"), &[]);
        let counts = project.send("2.csv", "id,q\na,5\nb,50\nc,1\nd,1\n", &["--memory", memory]);
        assert_eq!(counts, "2 quarantined, 1 updated, 1 unchanged");
        assert_eq!(project.published("quarantine/t", "id _cause"), ["b|VALIDATION_RULE", "d|REQUIRED_FIELD"]);
        project.json(0, &["quarantine", "resubmit", "t", "20000000002", "--set", "q=2"]);
        assert_eq!(project.published("data/t", AMOUNTS)[..3], ["A|5|20|100", "B|2|30|60", "C|1|40|40"]);
    }
}

#[test]
fn the_stored_value_may_come_earlier_in_the_batch_and_is_never_left_stale() {
    let project = Project::with(&[("t.yaml", PRICED), ("1.csv", "id,q,price\na,1,2\n"), ("2.csv", "id,q\na,5\n")]);
    project.load(&["t.yaml", "1.csv", "2.csv"]);
    assert_eq!(project.published("data/t", AMOUNTS), ["A|5|20|100"]);
    project.refused(1, &["batch", "rollback", "--delivery", "1"], &["--cascade"]);

    project.write("1.csv", "id,q,price\na,1,3\n");
    project.refused(1, &["load", "t.yaml", "1.csv", "--reload"], &["computed from stored values", "later files"]);
    project.load(&["t.yaml", "1.csv", "2.csv", "--reload"]);
    assert_eq!(project.published("data/t", AMOUNTS), ["A|5|30|150"]);

    // A file that is loaded again sees the values of its own time.
    let project = Project::with(&[("t.yaml", PRICED)]);
    project.send("1.csv", "id,q,price\na,1,2\n", &[]);
    project.send("2.csv", "id,q\na,5\n", &[]);
    project.send("3.csv", "id,q,price\na,1,9\n", &[]);
    project.send("2.csv", "id,q\na,6\n", &["--reload"]);
    project.json(0, &["batch", "rollback", "3", "--cascade"]);
    project.load(&["t.yaml", "2.csv"]);
    assert_eq!(project.published("data/t", AMOUNTS), ["A|6|20|120"]);
}

#[test]
fn a_masked_value_cannot_be_recalled() {
    let model = PRICED.replace("optional: true", "optional: true, mask: hash").replace("required: true", "mask: none");
    let mut project = Project::with(&[("t.yaml", &model), ("2.csv", "id,q\na,5\n")]);
    project.mask_key = "key";
    project.send("1.csv", "id,q,price\na,1,2\n", &[]);
    project.refused(1, &["load", "t.yaml", "2.csv"], &["2.csv", "only masked"]);
}

#[test]
fn an_entity_may_be_its_own_parent() {
    let project = Project::with(&[("t.yaml", STAFF)]);
    // Reports come before their bosses, 1 is its own, and the line of 7 breaks off three levels up.
    let first = "id,name,boss\n3,Cy,2\n2,Bob,1\n1,Ann,1\n7,Gil,6\n6,Flo,5\n5,Ed,4\n8,Hal,\n";
    assert_eq!(project.send("1.csv", first, &[]), "3 quarantined, 4 inserted");
    assert_eq!(project.published("data/t", "id boss_name"), ["1|Ann", "2|Ann", "3|Bob", "8|null"]);
    assert_eq!(project.published("quarantine/t", "id _cause"), [5, 6, 7].map(|id| format!("{id}|REFERENCE_UNKNOWN")));

    // A boss is as the batch leaves it: 2 is renamed, and the new row of 3 is rejected.
    project.send("2.csv", "id,name,boss\n4,Di,2\n2,Rob,1\n3,Cyrus,2\n9,Ida,3\n", &[]);
    let nested = ["1|Ann", "2|Ann", "3|Bob", "4|Rob", "5|Di", "6|Ed", "7|Flo", "8|null", "9|Cy"];
    assert_eq!(project.published("data/t", "id boss_name"), nested);
    project.refused(1, &["batch", "rollback", "1"], &["later work", "--cascade"]);

    assert_eq!(
        project.send("3.csv", "id,name,boss\n1,Al,\n2,Bo,1\n3,Cy,9\n", &["--fill", "replace"]),
        "1 quarantined, 2 inserted"
    );
    assert_eq!(project.published("data/t", "id boss_name"), ["1|null", "2|Al"]);
    project.refused(2, &["load", "t.yaml", "3.csv", "--fill", "append"], &["no attribute to number"]);
}

#[test]
fn a_whole_hierarchy_waits_for_another_parent_and_then_loads_at_once() {
    let model =
        STAFF.replace("as: boss}", "as: boss}, {entity: unit, keys: {unit: id}}") + "  - {name: unit, type: integer}";
    let units = "{entity: unit, key: id, attributes: [{name: id, type: integer}]}";
    let project =
        Project::with(&[("t.yaml", &model), ("unit.yaml", units), ("u1.csv", "id\n1\n"), ("u2.csv", "id\n2\n")]);
    project.load(&["unit.yaml", "u1.csv"]);
    assert_eq!(project.send("1.csv", "id,name,boss,unit\n1,Ann,1,2\n2,Bob,1,1\n3,Cy,2,1\n", &[]), "3 quarantined");
    project.load(&["unit.yaml", "u2.csv"]);
    assert_eq!(project.load(&["t.yaml", "1.csv"])["rows"]["inserted"], 3);
}

#[test]
fn an_absent_column_that_a_steward_gives_counts_with_what_is_derived_from_it() {
    let project =
        Project::with(&[("t.yaml", &format!("{PRICED}  - {{name: half, type: integer, derive: price DIV 2}}"))]);
    project.send("1.csv", "id,q,price\na,1,2\n", &[]);
    project.send("2.csv", "id,q\na,x\n", &[]);
    project.json(0, &["quarantine", "resubmit", "t", "--all", "--set", "q=2", "--set", "price=4"]);
    assert_eq!(project.published("data/t", "price amount half"), ["40|80|20"]);
}

#[test]
fn the_children_of_a_row_that_fails_or_is_deleted_late_are_orphans() {
    let model = STAFF.replace("length: 3", "bi: {transform: \"10 DIV length(replace(boss_name, 'x'))\"}");
    let project = Project::with(&[("t.yaml", &model)]);
    assert_eq!(
        project.send("1.csv", "id,name,boss\n1,x,\n2,a,1\n3,a,2\n4,a,3\n5,a,\n", &[]),
        "3 quarantined, 2 inserted"
    );
    let counts = project.send("2.csv", "id,name,boss\n5,gone,\n6,a,5\n7,a,6\n", &["--delete-when", "name = 'gone'"]);
    assert_eq!(counts, "2 quarantined, 1 deleted");
}

#[test]
fn a_child_nests_the_statistic_that_its_parent_is_given() {
    let model = STAFF.replace("[name]", "[pay]") + "  - {name: pay, type: integer, impute: mean}";
    let project = Project::with(&[("t.yaml", &model)]);
    project.send("1.csv", "id,name,boss,pay\n1,a,,900\n1,a,,10\n2,a,1,\n3,a,2,30\n4,a,9,500\n", &[]);
    assert_eq!(project.published("data/t", "id pay boss_pay"), ["1|10|null", "2|20|10", "3|30|20"]);
}

#[test]
fn a_check_reads_stored_values_as_the_load_will() {
    let project = Project::with(&[("t.yaml", PRICED), ("2.csv", "id,q\na,5\nb,50\n")]);
    project.send("1.csv", "id,q,price\na,1,2\nb,1,3\n", &[]);
    let failures = project.json(1, &["model", "check", "t.yaml", "2.csv"])["files"][0]["failures"].take();
    let (group, count) = (&failures[0], failures.as_array().unwrap().len());
    assert_eq!(
        format!("{count} {} {} {}", group["attribute"], group["cause"], group["count"]),
        r#"1 "amount" "VALIDATION_RULE" 1"#
    );
}

#[test]
fn a_bi_column_that_fails_on_a_stored_value_quarantines_its_row_alone() {
    let model = "{entity: t, key: id, attributes: [{name: id, type: integer}, {name: x, type: integer, optional: true},
                  {name: v, type: integer, bi: {transform: 10 DIV (v - x)}}]}";
    let project = Project::with(&[("t.yaml", model)]);
    project.send("1.csv", "id,x,v\n1,1,2\n", &[]);
    assert_eq!(project.send("2.csv", "id,v\n1,1\n7,1\n", &[]), "1 quarantined, 1 inserted");
}
