//! Orphan retries, and what a steward does about entries.

use crate::project::Project;

const MODEL: &str = "entity: t\nkey: [id]\nattributes:
  - {name: id, type: integer}
  - {name: n, type: integer, validate: n < 10}
  - {name: note, type: character, trim: false}\n";
const PARENT: &str = "entity: p\nkey: [pid]\nattributes: [{name: pid, type: integer}, {name: name, type: character}]\n";
const CHILD: &str = "entity: c\nkey: [id]\nparents: [{entity: p, keys: {pid: pid}}]
attributes: [{name: id, type: integer}, {name: pid, type: integer}, {name: w, type: numeric, impute: mean}]\n";
const FAMILY: &str = "pipeline: family\nsteps:\n  - {load: p.yaml, from: p*.csv}\n  - {load: c.yaml, from: c*.csv}\n";

fn with_entries() -> Project {
    let project = Project::with(&[("t.yaml", MODEL)]);
    project.send("1.csv", "id,n,note\n1,x,a\n2,20,b\n3,1,early\n3,2,late\n4,1,a,too many\n", &[]);
    project
}

#[test]
fn an_orphan_is_loaded_once_its_parent_arrives_unless_a_newer_row_came() {
    let project = Project::with(&[
        ("p.yaml", PARENT),
        ("c.yaml", CHILD),
        ("family.yaml", FAMILY),
        ("p1.csv", "pid,name\n1,one\n"),
        ("c1.csv", "id,pid,w\n1,1,4\n2,2,\n3,2,4\n4,3,4\n5,2,4\n5,1,4\n"),
    ]);
    project.json(0, &["run", "family.yaml"]);
    project.write("c2.csv", "id,pid,w\n3,1,4\n");
    project.json(0, &["run", "family.yaml"]);
    project.write("p2.csv", "pid,name\n2,two\n");
    let report = project.json(0, &["run", "family.yaml"]);
    assert_eq!((&report["batches"][1]["step"], &report["batches"][1]["rows"]["inserted"]), (&"c".into(), &1.into()));
    assert_eq!(
        project.published("data/c", "id p_name w _row"),
        ["1|one|4.0|1", "2|two|4.0|2", "3|one|4.0|1", "5|one|4.0|6"]
    );
    assert_eq!(project.published("quarantine/c", "id"), ["4"]);
    assert_eq!(
        project.sql("SELECT id, _resolution FROM resolved.c ORDER BY 1"),
        ["2|RETRIED", "3|SUPERSEDED", "5|SUPERSEDED"]
    );
    assert_eq!(project.json(0, &["run", "family.yaml"])["batches"][1]["status"], "skipped");

    // The retry needs its parent, and goes quietly with its own delivery.
    project.refused(1, &["batch", "rollback", "4"], &["batch 5"]);
    project.json(0, &["batch", "rollback", "2"]);
    assert_eq!(
        (project.published("data/c", "id"), project.published("quarantine/c", "id")),
        (vec!["3".into()], vec![])
    );
}

#[test]
fn entries_are_listed_and_shown() {
    let project = with_entries();
    let ids = |arguments: &[&str]| -> Vec<_> {
        let entries = project.json(0, &[&["quarantine", "list", "t"], arguments].concat());
        entries.as_array().unwrap().iter().map(|entry| entry["_row"].as_i64().unwrap()).collect()
    };
    assert_eq!(ids(&[]), [1, 2, 3, 5]);
    assert_eq!(ids(&["--limit", "2"]), [1, 2]);
    assert_eq!(ids(&["--where", "n > 5 OR _cause = 'PARSE_FAILURE'"]), [2, 5]);
    assert!(project.call(&["quarantine", "list", "t"]).stdout.contains("10000000002  VALIDATION_RULE"));
    assert!(project.call(&["quarantine", "show", "t", "10000000005"]).stdout.contains("4,1,a,too many"));
    project.refused(2, &["quarantine", "show", "t", "7"], &["no quarantine entry 7"]);
    project.refused(2, &["quarantine", "list", "t", "--where", "m = 1"], &["in `--where`"]);
    project.refused(2, &["quarantine", "list", "u"], &["no quarantine of `u`"]);
    project.refused(2, &["quarantine", "reject", "t"], &["no entry is chosen"]);
}

#[test]
fn a_steward_resubmits_and_rejects_in_batches_that_roll_back() {
    let project = with_entries();
    let open = || project.published("quarantine/t", "_row _cause n");
    let before = open();
    // Nothing has changed, so nothing loads; least of all the row that lost to a later one.
    let report = project.json(0, &["quarantine", "resubmit", "t", "--all"]);
    assert_eq!((&report["rows"]["quarantined"], &report["left_alone"], open()), (&3.into(), &1.into(), before.clone()));

    project.refused(2, &["quarantine", "resubmit", "t", "--all", "--set", "nn=1"], &["`nn` is no attribute"]);
    project.json(0, &["quarantine", "resubmit", "t", "10000000001", "--set", "n=5", "--by", "kim", "--reason", "typo"]);
    project.json(0, &["quarantine", "resubmit", "t", "10000000005", "--set", "id=4"]);
    project.json(0, &["quarantine", "reject", "t", "--where", "id = 2", "--dry-run"]);
    assert_eq!(project.json(0, &["quarantine", "reject", "t", "--where", "id = 2"])["batch_id"], 5);
    assert_eq!(
        project.published("data/t", "id n _batch_id _delivery_id _row"),
        ["1|5|3|1|1", "3|2|1|1|4", "4|null|4|1|5"]
    );
    assert_eq!(open(), ["3|DUPLICATE_KEY|1"]);
    project.refused(1, &["quarantine", "reject", "t", "10000000002"], &["is closed"]);

    project.refused(1, &["batch", "rollback", "1", "--cascade"], &["an action by kim", "--yes"]);
    project.json(0, &["batch", "rollback", "3", "4"]);
    project.json(0, &["batch", "rollback", "5"]);
    assert_eq!((project.published("data/t", "id"), open()), (vec!["3".into()], before));
    project.json(0, &["batch", "rollback", "1", "--cascade", "--yes"]);
    assert_eq!(open(), [""; 0]);
}

#[test]
fn a_resubmitted_row_is_taken_as_its_delivery_was() {
    let project = Project::with(&[("t.yaml", MODEL)]);
    project.send("1.csv", "id,n,note\n1,5,new\n2,5,new\n", &["--sequence-by", "n"]);
    project.send("2.csv", "id,n,note\n1,x,late\n", &["--sequence-by", "n"]);
    project.send("3.csv", "id,n,note\n2,x,insert\n", &["--fill", "insert"]);
    let rows = &project.json(0, &["quarantine", "resubmit", "t", "--all", "--set", "n=4"])["rows"];
    assert_eq!((&rows["superseded"], &rows["discarded"]), (&1.into(), &1.into()));
    assert_eq!(project.published("data/t", "note"), ["new"; 2]);
}

#[test]
fn an_exported_sheet_is_safe_and_comes_back_unchanged() {
    let notes =
        ["=1+1", "'=1", "'plain", " @x", "\t-2", "007", "a,\"b\"\r\nc", "  é😀 ", "_x0041_\u{1}", "", "1e5", "+"];
    let rows = notes.iter().enumerate().map(|(id, note)| format!("{id},x,\"{}\"\n", note.replace('"', "\"\"")));
    let project = Project::with(&[("t.yaml", MODEL)]);
    project.send("1.csv", &format!("id,n,note\n{}", rows.collect::<String>()), &[]);
    for file in ["out.xlsx", "out.csv"] {
        assert_eq!(project.json(0, &["quarantine", "export", "t", "--output", file])["entries"], notes.len());
        let report = project.json(0, &["quarantine", "import", "t", file]);
        assert_eq!((&report["entries"], &report["left_alone"]), (&0.into(), &notes.len().into()), "{file}");
    }
    let sheet = std::fs::read_to_string(project.path("out.csv")).unwrap();
    for record in csv::Reader::from_reader(sheet.as_bytes()).records() {
        assert!(record.unwrap().iter().all(|cell| !cell.trim_start().starts_with(['=', '+', '-', '@'])));
    }

    project.write("out.csv", sheet.replace(",x,", ",1,"));
    assert_eq!(project.json(0, &["quarantine", "import", "t", "out.csv"])["rows"]["inserted"], notes.len());
    assert_eq!(project.sql("SELECT coalesce(note, '') FROM t ORDER BY id"), notes);
    project.refused(1, &["quarantine", "import", "t", "out.csv"], &["is closed"]);
    project.write("other.csv", "_quarantine_id,n\n1E+10,1\n");
    project.refused(1, &["quarantine", "import", "t", "other.csv"], &["record 1", "other.csv"]);
}

#[test]
fn sealed_entries_are_corrected_with_the_key_and_stay_sealed() {
    let project =
        Project::with(&[("t.yaml", &MODEL.replace("trim: false", "mask: hash")), ("1.csv", "id,n,note\n1,x,secret\n")]);
    let call = |arguments: &[&str]| {
        let output = project
            .command(arguments)
            .env("SLUICEBOX_MASK_KEY", "a long enough key for the tests of masks")
            .output()
            .unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    };
    call(&["load", "t.yaml", "1.csv"]);
    assert!(call(&["quarantine", "show", "t", "--all", "--reveal"]).contains("secret"));
    assert!(!call(&["quarantine", "list", "t", "--json"]).contains("secret"));
    project.refused(1, &["quarantine", "export", "t", "-o", "out.csv", "--reveal"], &["SLUICEBOX_MASK_KEY"]);
    call(&["quarantine", "resubmit", "t", "--where", "note = 'secret'", "--set", "n=11"]);
    call(&["quarantine", "resubmit", "t", "--all", "--set", "n=1"]);
    assert_eq!(project.sql("SELECT n, length(note) FROM t"), ["1|32"]);
    assert_eq!(project.sql("SELECT note FROM resolved.t"), ["<sealed>"; 2]);
}

#[test]
fn a_hubs_entries_are_listed_exported_and_rejected() {
    let hub = "entity: t\nattributes: [{name: id, type: character}, {name: n, type: integer}]\nhub: {id: id, sources: {a: {}}}\n";
    let project = Project::with(&[("t.yaml", hub)]);
    project.send("1.csv", "id,n\n1,x\n2,y\n", &["--source", "a"]);
    assert_eq!(project.json(0, &["quarantine", "export", "t", "-o", "out.xlsx"])["entries"], 2);
    project.json(0, &["quarantine", "reject", "t", "--where", "n = 'x' AND _source = 'a'"]);
    assert_eq!(project.json(0, &["quarantine", "list", "t"]).as_array().unwrap().len(), 1);
    project.send("2.csv", "id,n\n1,1\n2,2\n", &["--source", "a"]);
    assert_eq!(project.sql("SELECT id, _resolution FROM resolved.t ORDER BY 1"), ["1|REJECTED", "2|SUPERSEDED"]);
}
