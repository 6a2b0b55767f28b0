//! Which files a step loads, in which order, and what it expects of them.

use std::io::Write;

use serde_json::Value;

use crate::project::{Project, files_under};

const PLAIN: &str = "{entity: t, attributes: [{name: id, type: integer}, {name: v, type: character}]}";
const KEYED: &str = "{entity: t, key: [id], attributes: [{name: id, type: integer}, {name: v, type: character}]}";

fn project(model: &str, keys: &str) -> Project {
    let pipeline = format!("{{pipeline: p, steps: [{{load: m.yaml, from: 'in/*', {keys}}}]}}");
    Project::with(&[("m.yaml", model), ("p.yaml", &pipeline)])
}

/// Sends files of one row each, with the key 1.
fn send(project: &Project, files: &[(&str, &str)]) {
    files.iter().for_each(|(name, value)| project.write(&format!("in/{name}"), format!("id,v\n1,{value}\n")));
}

#[track_caller]
fn run(project: &Project, status: i32) -> Vec<Value> {
    project.json(status, &["run", "p.yaml"])["batches"].as_array().unwrap().clone()
}

fn values(project: &Project) -> String {
    project.sql("SELECT v FROM t ORDER BY _delivery_id, _row").join(" ")
}

fn names(project: &Project, folder: &str) -> String {
    let name = |file: &std::path::PathBuf| file.file_name().unwrap().to_string_lossy().into_owned();
    files_under(&project.path(folder)).iter().map(name).collect::<Vec<_>>().join(" ")
}

#[test]
fn files_load_in_the_order_asked_for() {
    let by_name = project(PLAIN, "");
    send(&by_name, &[("part_10.csv", "c"), ("part_2.csv", "b"), ("part_01.csv", "a")]);
    run(&by_name, 0);
    assert_eq!(values(&by_name), "a b c");

    let by_date = project(PLAIN, r"order_by: {name_pattern: '_(\d+)', format: ddMMyyyy}");
    send(&by_date, &[("x_01022026.csv", "c"), ("y_31012026.csv", "b"), ("z_15122025.csv", "a")]);
    run(&by_date, 0);
    assert_eq!(values(&by_date), "a b c");
    send(&by_date, &[("x_99999999.csv", "d")]);
    by_date.refused(1, &["run", "p.yaml"], &["x_99999999.csv", "ddMMyyyy"]);

    let by_time = project(PLAIN, "order_by: modified");
    for (name, value, seconds) in [("a.csv", "c", 3000), ("b.csv", "a", 1000), ("c.csv", "b", 2000)] {
        send(&by_time, &[(name, value)]);
        let time = std::time::UNIX_EPOCH + std::time::Duration::from_secs(seconds);
        std::fs::File::open(by_time.path(&format!("in/{name}"))).unwrap().set_modified(time).unwrap();
    }
    run(&by_time, 0);
    assert_eq!(values(&by_time), "a b c");
}

#[test]
fn a_header_field_is_a_number_a_label_or_a_column() {
    for (field, late, early) in [
        ("2", "HDR|10\nid,v\n1,b\n", "HDR|9\nid,v\n1,a\n"),
        ("seq", "\u{feff}# seq=10\nid,v\n1,b\n", "name,x,SEQ,9\nid,v\n1,a\n"),
        ("id", "id,v\n10,b\n", "v;id\na;9\n"),
    ] {
        let project = project(PLAIN, &format!("order_by: {{header_field: {field}}}"));
        project.write("in/a.csv", late);
        project.write("in/b.csv", early);
        run(&project, 0);
        assert_eq!(values(&project), "a b", "{field}");
    }
}

#[test]
fn a_late_file_never_overwrites_a_newer_change() {
    for keys in ["", "batch: per_file", "archive: done"] {
        let project = project(KEYED, keys);
        send(&project, &[("t_2026-01-01.csv", "first"), ("t_2026-01-03.csv", "newest")]);
        run(&project, 0);
        project.write("in/t_2026-01-02.csv", "id,v\n1,late\n2,late\n");
        assert_eq!(run(&project, 0).len(), 1);
        assert_eq!(project.published("data/t", "id v"), ["1|newest", "2|late"], "{keys}");
        assert_eq!(run(&project, 0)[0]["status"], "skipped");
    }

    let gone = project(KEYED, "");
    send(&gone, &[("t_2026-01-03.csv", "newest")]);
    run(&gone, 0);
    std::fs::remove_dir_all(gone.path("in")).unwrap();
    send(&gone, &[("t_2026-01-02.csv", "late")]);
    run(&gone, 0);
    assert_eq!(values(&gone), "newest");
    gone.json(0, &["vacuum", "--older-than", "0s"]);
    send(&gone, &[("t_2026-01-01.csv", "later still")]);
    gone.refused(1, &["run", "p.yaml"], &["is late", "vacuum"]);
    assert_eq!(values(&gone), "newest");
}

#[test]
fn late_files_take_their_turns_in_order_and_undo_no_later_work() {
    let project = project(KEYED, "");
    project.write("in/t_2026-01-05.csv", "id,v\n1,fifth\nx,mended\n");
    run(&project, 0);
    project.json(0, &["quarantine", "resubmit", "t", "--all", "--set", "id=9"]);
    project.write("fix.csv", "id,v\n1,fixed\n");
    project.load(&["m.yaml", "fix.csv"]);
    for (day, rows) in
        [(2, "2,second\n3,second"), (4, "1,fourth\n2,fourth"), (1, "3,first\n4,first"), (3, "2,third\n4,third")]
    {
        project.write(&format!("in/t_2026-01-0{day}.csv"), format!("id,v\n{rows}\n"));
        run(&project, 0);
    }
    assert_eq!(project.published("data/t", "id v"), ["1|fixed", "2|fourth", "3|second", "4|third", "9|mended"]);
    project.json(0, &["batch", "rollback", "5"]);
    assert_eq!(project.published("data/t", "id v")[1], "2|third");
}

#[test]
fn another_steps_replace_does_not_make_old_files_new() {
    let steps = "[{load: m.yaml, name: full, from: all.csv, fill: replace}, {load: m.yaml, name: delta, from: 'in/*'}]";
    let project = Project::with(&[
        ("m.yaml", KEYED),
        ("all.csv", "id,v\n1,a\n"),
        ("p.yaml", &format!("{{pipeline: p, steps: {steps}}}")),
    ]);
    send(&project, &[("1.csv", "changed")]);
    run(&project, 0);
    project.write("all.csv", "id,v\n1,newest\n");
    run(&project, 0);
    assert_eq!(values(&project), "newest");
}

#[test]
fn a_reload_finds_what_was_rolled_back_in_the_archive_and_then_stands_for_it() {
    let project = project(KEYED, "archive: done");
    send(&project, &[("1.csv", "a")]);
    run(&project, 0);
    project.json(0, &["batch", "rollback", "1"]);
    project.json(0, &["run", "p.yaml", "--reload"]);
    assert_eq!(values(&project), "a");
    send(&project, &[("1.csv", "a")]);
    project.json(0, &["run", "p.yaml", "--reload"]);
    project.refused(1, &["batch", "rollback", "--delivery", "2"], &["loaded again as delivery 3"]);
}

#[test]
fn latest_never_goes_back_to_a_file_that_it_passed_over() {
    let project = project(KEYED, "batch: latest, fill: replace, archive: done");
    send(&project, &[("s1.csv", "old"), ("s2.csv", "new")]);
    run(&project, 0);
    run(&project, 0);
    assert_eq!(values(&project), "new");
}

#[test]
fn latest_takes_only_the_newest_snapshot() {
    let project = project(KEYED, "batch: latest, fill: replace, archive: done");
    send(&project, &[("t_20260101.csv", "old"), ("t_20260102.csv", "A")]);
    assert_eq!(run(&project, 0)[0]["rows"]["read"], 1);
    assert_eq!(run(&project, 0)[0]["status"], "skipped");
    assert_eq!(values(&project), "A");
    for (name, value) in [("t_20260103.csv", "B"), ("t_20260104.csv", "A")] {
        send(&project, &[(name, value)]);
        run(&project, 0);
        assert_eq!(values(&project), value);
    }
}

#[test]
fn a_trailer_is_checked_and_not_loaded() {
    let many: String = (1..=9000).map(|id| format!("{id},some text that makes several chunks of it all\n")).collect();
    for packed in [false, true] {
        let project = project(PLAIN, r"expect: {trailer: 'TOTAL,(?<rows>\d+)', rows: {min: 1}}");
        let send = |text: &str| {
            let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
            gzip.write_all(text.as_bytes()).unwrap();
            project.write("in/t.csv", if packed { gzip.finish().unwrap() } else { text.into() });
        };
        for (text, words) in [
            ("id,v\n1,a\n", "not the trailer"),
            ("id,v\n", "not the trailer"),
            ("id,v\n1,a\nTOTAL,2\n", "states 2 records, and it has 1"),
            ("id,v\nTOTAL,0", "at least 1"),
        ] {
            send(text);
            project.refused(1, &["run", "p.yaml"], &["in/t.csv", words]);
        }
        send(&format!("id,v\r\n{many}TOTAL,9000\r\n\r\n"));
        let rows = &run(&project, 0)[0]["rows"];
        assert_eq!([&rows["read"], &rows["accepted"]], [9000, 9000]);
        assert_eq!(
            project.sql("SELECT name, passed FROM ledger.checks WHERE batch_id > 3"),
            ["expect.trailer|true", "expect.rows|false", "expect.trailer|true", "expect.rows|true"]
        );
    }
}

#[test]
fn a_gap_in_the_calendar_holds_what_follows() {
    let project = project(PLAIN, "expect: {every: weekday, holidays: [2026-12-25]}");
    // Thursday, and then Monday and Wednesday.
    send(&project, &[("t_2026-12-24.csv", "a"), ("t_2026-12-28.csv", "b"), ("t_2026-12-30.csv", "d")]);
    let batches = run(&project, 1);
    assert_eq!([&batches[0]["status"], &batches[1]["status"]], ["succeeded", "held"]);
    assert!(batches[1]["notes"][0].as_str().unwrap().contains("2026-12-29"));
    assert_eq!(project.sql("SELECT status FROM ledger.processes"), ["held"]);
    send(&project, &[("t_2026-12-29.csv", "c")]);
    run(&project, 0);
    assert_eq!(values(&project), "a b c d");
    send(&project, &[("undated.csv", "e")]);
    project.refused(1, &["run", "p.yaml"], &["undated.csv", "expect.every"]);
}

#[test]
fn a_failure_holds_later_files_until_it_is_mended() {
    let project = project(PLAIN, "batch: per_file, archive: in/done");
    send(&project, &[("1.csv", "a"), ("3.csv", "c")]);
    project.write("in/2.csv", "id\n1\n");
    run(&project, 1);
    assert_eq!((values(&project), names(&project, "in/done")), ("a".into(), "1.csv".into()));
    send(&project, &[("2.csv", "b")]);
    run(&project, 0);
    assert_eq!((values(&project), names(&project, "in")), ("a b c".into(), "1.csv 2.csv 3.csv".into()));
    assert_eq!(run(&project, 0)[0]["status"], "skipped");
}

#[test]
fn an_archive_overwrites_nothing_and_catches_up() {
    let project = project(PLAIN, "archive: done");
    project.write("done", "a file where the folder should be");
    send(&project, &[("t.csv", "a")]);
    project.refused(1, &["run", "p.yaml"], &["cannot archive in/t.csv"]);
    std::fs::remove_file(project.path("done")).unwrap();
    assert_eq!(run(&project, 0)[0]["status"], "skipped");
    send(&project, &[("t.csv", "b")]);
    run(&project, 0);
    assert_eq!((values(&project), names(&project, "in")), ("a b".into(), String::new()));
    assert_eq!(names(&project, "done"), "t.2.csv t.csv");
    assert_eq!(std::fs::read_to_string(project.path("done/t.csv")).unwrap(), "id,v\n1,a\n");
}

#[test]
fn a_half_archived_set_does_not_replace_the_whole() {
    let project = project(PLAIN, "fill: replace, archive: done");
    send(&project, &[("1.csv", "a"), ("2.csv", "b")]);
    run(&project, 0);
    std::fs::rename(project.path("done/2.csv"), project.path("in/2.csv")).unwrap();
    assert_eq!(run(&project, 0)[0]["status"], "skipped");
    assert_eq!((values(&project), names(&project, "in")), ("a b".into(), String::new()));

    // The same bytes, sent anew, are a smaller set.
    std::thread::sleep(std::time::Duration::from_millis(20));
    send(&project, &[("2.csv", "b")]);
    run(&project, 0);
    assert_eq!(values(&project), "b");
}

#[test]
fn a_settled_file_is_not_read_again_but_no_change_is_missed() {
    let project = project(KEYED, "");
    send(&project, &[("t.csv", "a")]);
    std::thread::sleep(std::time::Duration::from_millis(2100));
    run(&project, 0);

    // With a false fingerprint in the memo, a run that trusts it takes the file for a new one, and then finds out.
    let memo = files_under(&project.path("lake/_store/steps")).remove(0);
    let (honest, fingerprint) =
        (std::fs::read_to_string(&memo).unwrap(), project.sql("SELECT fingerprint FROM ledger.deliveries"));
    std::fs::write(&memo, honest.replace(&fingerprint[0], "0")).unwrap();
    project.refused(1, &["run", "p.yaml"], &["changed while"]);
    assert_eq!(run(&project, 0)[0]["status"], "skipped");

    let modified = project.path("in/t.csv").metadata().unwrap().modified().unwrap();
    send(&project, &[("t.csv", "b")]);
    std::fs::File::open(project.path("in/t.csv")).unwrap().set_modified(modified).unwrap();
    run(&project, 0);
    assert_eq!(values(&project), "b");
}

#[test]
fn a_rollback_keeps_out_what_it_named_and_redoes_the_rest_from_the_archive() {
    let child = "{entity: c, parents: [{entity: t, keys: {id: id}}], attributes: [{name: id, type: integer}]}";
    let steps = "[{load: m.yaml, from: 'in/*'}, {load: c.yaml, from: 'children/*', archive: done}]";
    let project =
        Project::with(&[("m.yaml", KEYED), ("c.yaml", child), ("p.yaml", &format!("{{pipeline: p, steps: {steps}}}"))]);
    for (name, value) in [("a.csv", "good"), ("b.csv", "bad")] {
        send(&project, &[(name, value)]);
        project.write(&format!("children/{name}"), format!("id,from\n1,{name}\n"));
        run(&project, 0);
    }
    project.json(0, &["batch", "rollback", "3", "--cascade"]);
    let batches = run(&project, 0);
    assert!(batches[0]["notes"][0].as_str().unwrap().contains("rolled back in/b.csv"));
    assert_eq!(project.published("data/c", "t_v"), ["good", "good"]);
    assert!(run(&project, 0).iter().all(|batch| batch["status"] == "skipped"));
    assert_eq!(names(&project, "done"), "a.csv b.csv");
    send(&project, &[("b.csv", "mended")]);
    run(&project, 0);
    assert_eq!(values(&project), "mended");
}

fn with_step(settings: &str) -> Project {
    let model = "{entity: t, key: id, attributes: [{name: id, type: integer}, {name: v, type: character}]}";
    let pipeline = format!("{{pipeline: p, steps: [{{load: t.yaml, from: in/*.csv, {settings}}}]}}");
    Project::with(&[("t.yaml", model), ("p.yaml", &pipeline)])
}

#[test]
fn names_whose_dates_do_not_sort_need_an_order() {
    for (older, newer, is_clear) in [
        ("31012026", "01022026", false),
        ("Jan", "Feb", false),
        ("31-01-26", "01-02-26", false),
        ("12_1_2025", "1_31_2026", false),
        ("30-01-2026", "31-01-2026", true),
        ("Apr", "May", true),
    ] {
        for settings in ["batch: latest", "fill: merge"] {
            let project = with_step(settings);
            [older, newer].iter().for_each(|day| project.write(&format!("in/s_{day}.csv"), format!("id,v\n1,{day}\n")));
            if is_clear {
                project.json(0, &["run", "p.yaml"]);
                assert_eq!(project.published("data/t", "v"), [newer]);
            } else {
                project.refused(1, &["run", "p.yaml"], &[older, newer, "order_by"]);
            }
        }
    }
}

#[test]
fn a_duplicate_counts_as_the_delivery_of_its_day() {
    let project = with_step("fill: append, archive: done, expect: {every: day}");
    for (day, rows) in [(1, ""), (2, ""), (3, "1,a\n")] {
        project.write(&format!("in/2026-01-0{day}.csv"), format!("id,v\n{rows}"));
        project.json(0, &["run", "p.yaml"]);
    }
    assert_eq!(project.published("data/t", "v"), ["a"]);
    project.json(0, &["run", "p.yaml"]);
    assert!(project.path("done/2026-01-02.csv").exists());
}

#[test]
fn a_reload_reads_the_archive_when_the_files_are_all_there() {
    let project = with_step("archive: done");
    for id in [1, 2] {
        project.write(&format!("in/{id}.csv"), format!("id,v\n{id},a\n"));
        project.json(0, &["run", "p.yaml"]);
    }
    let model = std::fs::read_to_string(project.path("t.yaml")).unwrap();
    project.write("t.yaml", model.replace("character", "character, transform: upper(v)"));
    project.json(0, &["run", "p.yaml", "--reload"]);
    assert_eq!(project.published("data/t", "id v"), ["1|A", "2|A"]);

    project.write("t.yaml", model.replace("integer", "integer, transform: id + 1"));
    project.refused(2, &["run", "p.yaml"], &["`transform` of `id`"]);
}

#[test]
fn a_masked_attribute_cannot_order_files() {
    let project = with_step("order_by: {header_field: V}");
    project.write("t.yaml", "{entity: t, attributes: [{name: v, type: character, mask: redact}]}");
    project.refused(2, &["run", "p.yaml"], &["`v` is masked"]);
}
