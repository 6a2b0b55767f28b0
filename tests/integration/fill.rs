//! The fill modes, change feeds, and reloads.

use serde_json::Value;

use crate::project::Project;

const KEYED: &str =
    "entity: t\nkey: [id]\nattributes:\n  - {name: id, type: integer}\n  - {name: v, type: character, length: 3}\n";
const FEED: &str = "entity: t\nkey: [id]\nattributes:
  - {name: id, type: integer}
  - {name: at, type: integer}
  - {name: op, type: character}
  - {name: v, type: integer, required: true, filter: v <> 99}\n";
const AS_FEED: [&str; 4] = ["--sequence-by", "at", "--delete-when", "op = 'D'"];

/// The counts that divide up a batch's accepted rows, and the quarantined ones.
fn effects(batch: &Value) -> String {
    let rows = batch["rows"].as_object().unwrap().iter();
    let shown = rows.filter(|(name, count)| **count != 0 && !["read", "accepted"].contains(&name.as_str()));
    shown.map(|(name, count)| format!("{count} {name}")).collect::<Vec<_>>().join(", ")
}

impl Project {
    /// Writes a file and loads it with `t.yaml`.
    #[track_caller]
    pub(crate) fn send(&self, name: &str, content: &str, options: &[&str]) -> String {
        self.write(name, content);
        effects(&self.load(&[&["t.yaml", name], options].concat()))
    }
}

#[test]
fn each_mode_treats_old_and_new_keys_as_documented() {
    for (mode, counts, rows) in [
        ("replace", "3 inserted", &["2|b", "3|C", "9|d"][..]),
        ("insert", "1 inserted, 2 discarded", &["1|a", "2|b", "3|c", "9|d"]),
        ("update", "1 updated, 1 unchanged, 1 discarded", &["1|a", "2|b", "3|C"]),
        ("merge", "1 inserted, 1 updated, 1 unchanged", &["1|a", "2|b", "3|C", "9|d"]),
        ("append", "3 inserted", &["1|a", "2|b", "3|c", "4|d", "5|b", "6|C"]),
        ("none", "3 discarded", &["1|a", "2|b", "3|c"]),
    ] {
        let project = Project::with(&[("t.yaml", KEYED)]);
        project.send("1.csv", "id,v\n1,a\n2,b\n3,c\n", &[]);
        assert_eq!(project.send("2.csv", "id,v\n9,d\n2,b\n3,C\n", &["--fill", mode]), counts, "{mode}");
        assert_eq!(project.published("data/t", "id v"), rows, "{mode}");
    }
}

#[test]
fn keys_are_compared_column_by_column() {
    let model = "entity: t\nkey: [x, y]\nattributes: [{name: x, type: character}, {name: y, type: character}]";
    let project = Project::with(&[("t.yaml", model)]);
    project.send("1.csv", "x,y\na,bc\n", &[]);
    assert_eq!(project.send("2.csv", "x,y\nab,c\na,bc\n", &[]), "1 inserted, 1 unchanged");
    // Text keys are numbered too, and a repeated one is just another row.
    assert_eq!(project.send("3.csv", "x,y\na,bc\na,bc\n", &["--fill", "append"]), "2 inserted");
    assert_eq!(project.published("data/t", "x y"), ["ab|c", "a|1", "a|2", "a|bc"]);
}

#[test]
fn a_snapshot_that_goes_back_ends_where_it_began() {
    for mode in ["replace", "merge"] {
        let project = Project::with(&[("t.yaml", KEYED)]);
        for value in ["a", "b", "a"] {
            project.send("now.csv", &format!("id,v\n1,{value}\n"), &["--fill", mode]);
        }
        assert_eq!(project.published("data/t", "id v _batch_id"), ["1|a|3"]);
    }
}

#[test]
fn a_replace_that_fails_leaves_the_old_rows() {
    let project = Project::with(&[("t.yaml", KEYED), ("open.csv", "id,v\n2,b\n3,\"c\n"), ("bad.csv", "id,v\nx,b\n")]);
    project.send("1.csv", "id,v\n1,a\n", &[]);
    for file in ["open.csv", "bad.csv"] {
        project.json(1, &["load", "t.yaml", file, "--fill", "replace"]);
        assert_eq!(project.published("data/t", "id v"), ["1|a"]);
    }
}

#[test]
fn a_late_file_never_overwrites_a_newer_change() {
    let project = Project::with(&[("t.yaml", FEED)]);
    // A delete is checked for its key and its sequence alone.
    let new = "id,at,op,v\n1,20,U,2\n1,10,I,1\n2,20,D,oops\n3,20,I,3\n4,20,D,99\nx,20,D,\n5,,D,\n";
    assert_eq!(project.send("new.csv", new, &AS_FEED), "2 quarantined, 2 inserted, 2 unchanged, 1 superseded");
    let late = "id,at,op,v\n1,15,U,7\n2,15,I,7\n3,15,D,\n4,25,I,4\n6,15,I,6\n";
    assert_eq!(project.send("late.csv", late, &AS_FEED), "2 inserted, 3 superseded");
    assert_eq!(project.send("last.csv", "id,at,op,v\n6,16,D,\n3,20,U,8\n", &AS_FEED), "1 updated, 1 deleted");
    assert_eq!(project.published("data/t", "id v"), ["1|2", "3|8", "4|4"]);
    assert_eq!(project.published("quarantine/t", "_cause"), ["FIELD_FORMAT_ERROR", "REQUIRED_FIELD"]);
}

#[test]
fn a_column_that_only_says_what_to_delete_stays_out_of_the_table() {
    let model = "entity: t\nkey: [id]\nattributes:
  - {name: op, type: character, in_use: false}
  - {name: id, type: integer}
  - {name: v, type: integer, impute: mean}\n";
    let project = Project::with(&[("t.yaml", model)]);
    project.send("1.csv", "op,id,v\nI,1,2\nI,2,\nI,3,4\n", &AS_FEED[2..]);
    assert_eq!(
        project.send("2.csv", "op,id,v\nU,1,2\nD,3,\nD,one,\n", &AS_FEED[2..]),
        "1 quarantined, 1 unchanged, 1 deleted"
    );
    // An entry is still a delete after a load that reads no such column.
    project.send("3.csv", "id,v\n4,4\n", &[]);
    assert_eq!(project.json(0, &["quarantine", "resubmit", "t", "--all", "--set", "id=1"])["rows"]["deleted"], 1);
    assert_eq!(project.sql("SELECT * FROM t ORDER BY id"), ["2|3|1|1|2", "4|4|3|3|1"]);
}

#[test]
fn a_feed_that_does_not_fit_its_model_is_refused_before_it_runs() {
    let keyless = FEED.replace("key: [id]\n", "");
    let project = Project::with(&[("t.yaml", FEED), ("keyless.yaml", &keyless), ("1.csv", "id,at,op,v\n")]);
    for (arguments, words) in [
        (&["t.yaml", "--sequence-by", "att"][..], "did you mean `at`"),
        (&["t.yaml", "--sequence-by", "id"], "part of the key"),
        (&["t.yaml", "--delete-when", "kind = 'D'"], "in `delete_when`"),
        (&["t.yaml", "--delete-when", "op = 'D'", "--fill", "append"], "new key"),
        (&["keyless.yaml", "--sequence-by", "at"], "needs a key"),
    ] {
        project.refused(2, &[&["load"], arguments, &["1.csv"]].concat(), &[words]);
    }
}

#[test]
fn a_newer_row_closes_its_keys_entries_and_an_older_one_does_not() {
    let project = Project::with(&[("t.yaml", KEYED)]);
    project.send("1.csv", "id,v\n1,long\n2,long\n3,a\n3,b\n4,long\n", &[]);
    project.send("2.csv", "id,v\n01,a\n2,longer\n", &[]);
    assert_eq!(project.published("quarantine/t", "id v"), ["2|longer", "3|a", "4|long"]);
    assert_eq!(project.sql("SELECT id, _resolution FROM resolved.t ORDER BY 1"), ["1|SUPERSEDED", "2|SUPERSEDED"]);

    let project = Project::with(&[("t.yaml", FEED)]);
    project.send("1.csv", "id,at,op,v\n1,20,U,x\n2,20,U,x\n", &AS_FEED);
    project.send("2.csv", "id,at,op,v\n1,10,U,1\n2,30,D,\n", &AS_FEED);
    assert_eq!(project.published("quarantine/t", "id"), ["1"]);
}

#[test]
fn a_reload_takes_the_place_of_its_delivery() {
    let project = Project::with(&[("t.yaml", KEYED)]);
    project.send("1.csv", "id,v\n1,a\n2,a\n3,a\n", &[]);
    project.send("2.csv", "id,v\n1,b\n2,b\n4,b\n5,long\n", &[]);
    project.send("3.csv", "id,v\n2,c\n3,a\n", &[]);
    project.send("2.csv", "id,v\n2,B\n3,B\n6,B\n", &["--reload"]);
    // 1 goes back to the first file's value, 4 goes, and the third file still has the last word on 2 and 3.
    assert_eq!(project.published("data/t", "id v _batch_id"), ["1|a|1", "2|c|3", "3|a|3", "6|B|4"]);
    assert_eq!(project.published("quarantine/t", "id"), [""; 0]);
}

#[test]
fn a_column_that_a_delivery_lacks_keeps_the_value_from_the_delivery_before() {
    let model = format!("{KEYED}  - {{name: w, type: integer, optional: true}}\n");
    let project = Project::with(&[("t.yaml", &model), ("2.csv", "id,v,w\n1,b,2\n"), ("3.csv", "id,v\n1,c\n2,c\n")]);
    project.send("1.csv", "id,v,w\n1,a,1\n2,a,1\n", &[]);
    project.load(&["t.yaml", "2.csv", "3.csv"]);
    assert_eq!(project.published("data/t", "id v w"), ["1|c|2", "2|c|1"]);
}

#[test]
fn keys_that_do_not_fit_in_memory_are_merged_in_passes() {
    let rows = |ids: std::ops::Range<u32>, at: fn(u32) -> u32| -> String {
        let row = |id| {
            format!("{},{},{},{}\n", u64::from(id) * 1_000_003, at(id), ["D", "U"][(id % 7).min(1) as usize], id % 3)
        };
        std::iter::once("id,at,op,v\n".into()).chain(ids.map(row)).collect()
    };
    let outcomes = ["1M", "1G"].map(|memory| {
        let (project, options) = (Project::with(&[("t.yaml", FEED)]), [&AS_FEED[..], &["--memory", memory]].concat());
        project.send("1.csv", &rows(0..21_000, |_| 1), &options);
        let counts = project.send("2.csv", &rows(10_500..31_500, |id| id % 3), &options);
        (counts, project.published("data/t", "id at _batch_id"))
    });
    assert_eq!(outcomes[0].0, "9000 inserted, 3000 updated, 5500 unchanged, 3500 superseded");
    assert_eq!(outcomes[0], outcomes[1]);
}

#[test]
fn many_small_merges_leave_few_files_and_can_still_be_rolled_back() {
    let model = "{entity: t, key: id, attributes: [{name: id, type: integer}, {name: n, type: integer, iqm: true}, \
                 {name: m, type: integer, bi: true}]}";
    let project = Project::with(&[
        ("t.yaml", model),
        ("p.yaml", "{pipeline: p, steps: [{load: t.yaml, from: in, batch: per_file}]}"),
    ]);
    (1..=40)
        .for_each(|file| project.write(&format!("in/{file}.csv"), format!("id,n,m\n{file},{file},1\n-{file},bad,1\n")));
    project.json(0, &["run", "p.yaml"]);
    let totals = "SELECT count(*), sum(n), sum(_batch_id), (SELECT count(*) FROM quarantine.t), (SELECT sum(m) FROM bi.t) FROM t";
    assert_eq!(project.sql(totals), ["40|820|820|40|40"]);
    assert!(
        ["data/t", "quarantine/t"]
            .iter()
            .all(|table| crate::project::files_under(&project.path("lake").join(table)).len() <= 16)
    );
    project.json(0, &["batch", "rollback", "3"]);
    project.write("in/41.csv", "id,n,m\n-5,100,1\n");
    project.json(0, &["run", "p.yaml"]);
    assert_eq!(project.sql(totals), ["40|917|859|38|40"]);
    assert_eq!(project.sql("SELECT count(*), count(_valid_to_batch) FROM history.t"), ["40|0"]);
    project.json(0, &["verify"]);
}
