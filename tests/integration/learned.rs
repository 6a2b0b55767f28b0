//! Learned matching, through the real binary.

use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};
use serde_json::{Value, json};

use crate::project::Project;

const HEADER: &str = "id,first,last,born,city,phone\n";

fn model(sources: &str, resolve: &str) -> String {
    format!(
        "entity: person
attributes:
  - {{name: id, type: character}}
  - {{name: first, type: character}}
  - {{name: last, type: character}}
  - {{name: born, type: date}}
  - {{name: city, type: character}}
  - {{name: phone, type: character}}
hub:
  id: id
  sources: {sources}
  resolve: {resolve}
"
    )
}

const MANY_LINKS: &str = "{crm: {multiple_links: true}, web: {}}";

/// Made-up people, each as a first name, a last name, a birth date, a city and a telephone number.
struct People(StdRng);

impl People {
    fn new(seed: u64) -> Self {
        Self(StdRng::seed_from_u64(seed))
    }

    /// One of `count` words.
    fn word(&mut self, count: u64, kind: u64) -> String {
        let mut letters = StdRng::seed_from_u64(self.0.random_range(0..count) + (kind << 32));
        (0..letters.random_range(5..9)).map(|_| letters.random_range('a'..='z')).collect()
    }

    fn next(&mut self) -> [String; 5] {
        let [year, month, day] = [1940..2000, 1..13, 1..29].map(|range| self.0.random_range(range));
        let phone = self.0.random_range(1_000_000_000u64..9_999_999_999).to_string();
        [self.word(150, 1), self.word(2000, 2), format!("{year}-{month:02}-{day:02}"), self.word(40, 3), phone]
    }

    /// With a slip in a name, or a value left out.
    fn again(&mut self, person: &[String; 5]) -> [String; 5] {
        let mut copy = person.clone();
        match self.0.random_range(0..6) {
            name @ (0 | 1) => _ = copy[name].remove(2),
            field @ 2..5 => copy[field].clear(),
            _ => {}
        }
        copy
    }

    /// Shuffled rows, in which the first `twice` of `count` people are entered twice. An id is `<person>-<copy>`.
    fn rows(&mut self, count: usize, twice: usize) -> Vec<(String, [String; 5])> {
        let mut rows = Vec::new();
        for number in 0..count {
            let person = self.next();
            rows.extend((number < twice).then(|| (format!("{number}-b"), self.again(&person))));
            rows.push((format!("{number}-a"), person));
        }
        rows.shuffle(&mut self.0);
        rows
    }
}

fn csv(rows: &[(String, [String; 5])]) -> String {
    HEADER.to_owned() + &String::from_iter(rows.iter().map(|(id, values)| format!("{id},{}\n", values.join(","))))
}

fn loaded(model: &str, rows: &[(String, [String; 5])]) -> Project {
    let truth = rows.iter().map(|(id, _)| format!("{id},{}\n", id.split('-').next().unwrap()));
    let truth = "id,person\n".to_owned() + &String::from_iter(truth);
    let project = Project::with(&[("person.yaml", model), ("crm.csv", &csv(rows)), ("truth.csv", &truth)]);
    project.load(&["person.yaml", "crm.csv", "--source", "crm"]);
    project
}

fn resolve(project: &Project, options: &[&str]) -> Value {
    project.json(0, &[&["golden", "resolve", "person.yaml"], options].concat())["batches"][0].take()
}

/// The pairs that were found, and those of them that are true.
fn found(project: &Project) -> [u64; 2] {
    let result = project.json(0, &["golden", "evaluate", "person", "--truth", "truth.csv"]);
    ["found_pairs", "correct_pairs"].map(|name| result[name].as_u64().unwrap())
}

fn links(project: &Project) -> Vec<String> {
    project.published("links/person", "id _golden_id")
}

fn golden_id(project: &Project, id: &str) -> String {
    project.sql(&format!("SELECT _golden_id FROM links.person WHERE id = '{id}'")).remove(0)
}

#[test]
fn a_pipeline_merges_duplicates_into_the_older_record_and_then_has_nothing_to_do() {
    let rows = People::new(1).rows(300, 100);
    let project = loaded(&model(MANY_LINKS, "{}"), &rows);
    project.write(
        "p.yaml",
        "pipeline: p\nsteps:\n  - {load: person.yaml, source: crm, from: crm.csv}\n  - resolve: person.yaml\n",
    );
    let batch = project.json(0, &["run", "p.yaml"])["batches"][1].take();
    assert_eq!([&batch["step"], &batch["resolve"]["merged"]], [&json!("person_resolve"), &json!(100)]);
    assert_eq!(
        batch["resolve"]["attributes"],
        json!({"born": "date", "city": "name", "first": "name", "last": "name", "phone": "code"})
    );
    assert_eq!(found(&project), [100, 100]);
    assert_eq!(project.sql("SELECT count(*) FROM links.person WHERE _golden_id > _row"), ["0"]);
    assert_eq!(
        project.sql("SELECT _rule, count(*) FROM links.person GROUP BY 1 ORDER BY 2"),
        ["resolve|100", "null|300"]
    );
    // Each blank is filled from the other record.
    assert_eq!(
        project.sql("SELECT count(*), count(born), count(city), count(phone) FROM golden.person"),
        ["300|300|300|300"]
    );
    assert_eq!(project.json(0, &["batch", "show", &batch["batch_id"].to_string()])["resolve"], batch["resolve"]);
    assert_eq!(project.json(0, &["run", "p.yaml"])["batches"][1]["status"], "skipped");
    assert!(project.call(&["explain", "p.yaml"]).stdout.contains("review.person"));
    project.json(0, &["verify"]);
}

#[test]
fn results_do_not_depend_on_threads_even_where_scores_tie() {
    let mut rows = People::new(2).rows(1500, 500);
    let copies: Vec<_> = rows[..200].iter().map(|(id, values)| (format!("{id}c"), values.clone())).collect();
    let results = ["local[1]", "local[2]", "local[7]"].map(|master| {
        rows.truncate(2000);
        let project = loaded(&model(MANY_LINKS, "{}"), &rows);
        // Each is sent twice by a source that may be linked once, so two equal scores compete.
        let twins = copies.iter().map(|(id, values)| (format!("{id}d"), values.clone()));
        project.write("web.csv", csv(&copies.iter().cloned().chain(twins).collect::<Vec<_>>()));
        project.load(&["person.yaml", "web.csv", "--source", "web"]);
        let report = resolve(&project, &["--master", master])["resolve"].take();
        (report, links(&project), project.sql("SELECT * FROM review.person ORDER BY 1"))
    });
    assert!(results[0].2.len() > 150);
    assert!(results.iter().all(|result| *result == results[0]));
}

#[test]
fn a_later_resolve_scores_only_what_changed_and_keeps_the_ids() {
    let mut people = People::new(3);
    let rows = people.rows(400, 100);
    let project = loaded(&model(MANY_LINKS, "{}"), &rows);
    let first = resolve(&project, &[]);
    let before = links(&project);
    let (known, values) = rows.iter().find(|(id, _)| id == "250-a").unwrap();
    project.write("more.csv", csv(&[("x1".into(), people.again(values)), ("x2".into(), people.next())]));
    project.load(&["person.yaml", "more.csv", "--source", "crm"]);

    let second = resolve(&project, &[])["resolve"].take();
    assert_eq!(
        ["scored", "merged", "learned_by"].map(|name| &second[name]),
        [&json!(2), &json!(1), &first["batch_id"]]
    );
    assert!(second["pairs"].as_u64() < Some(30), "{second}");
    assert_eq!(golden_id(&project, "x1"), golden_id(&project, known));
    let after = links(&project);
    assert!(before.iter().all(|link| after.contains(link)));

    let anew = resolve(&project, &["--reload"]);
    assert_eq!([&anew["resolve"]["scored"], &anew["resolve"]["learned_by"]], [&json!(502), &anew["batch_id"]]);
    assert_eq!(links(&project), after);
}

#[test]
fn a_resolve_is_rolled_back_with_its_weights_and_stays_out() {
    let project = loaded(&model(MANY_LINKS, "{}"), &People::new(4).rows(200, 60));
    let before = (links(&project), project.published("golden/person", "_golden_id first born _batch_id"));
    assert_eq!(resolve(&project, &["--dry-run"])["resolve"]["merged"], 60);
    let batch = resolve(&project, &[])["batch_id"].to_string();
    let merged = links(&project);
    project.json(0, &["batch", "rollback", &batch]);
    assert_eq!((links(&project), project.published("golden/person", "_golden_id first born _batch_id")), before);
    assert_eq!(project.json(0, &["golden", "why", "person", "1", "2"])["learned"], Value::Null);

    let again = resolve(&project, &[]);
    assert!(again["status"] == "skipped" && again["notes"][0].as_str().unwrap().contains("rolled back"), "{again}");
    resolve(&project, &["--reload"]);
    assert_eq!(links(&project), merged);
    project.refused(1, &["batch", "rollback", "1"], &["person_resolve", "--cascade"]);
}

#[test]
fn one_file_without_multiple_links_is_told_what_to_set() {
    let project = loaded(&model("{crm: {}}", "{}"), &People::new(5).rows(200, 40));
    let summary = project.call(&["golden", "resolve", "person.yaml"]).stdout;
    for words in [
        "0 merged, 40 pairs to review",
        "set `multiple_links: true` under `hub.sources.crm`",
        "golden review list person",
    ] {
        assert!(summary.contains(words), "{summary}");
    }
    assert_eq!(project.sql("SELECT reason, count(*) FROM review.person GROUP BY 1"), ["MULTIPLE_LINKS|40"]);
    project.write("person.yaml", model(MANY_LINKS, "{}"));
    let report = resolve(&project, &[])["resolve"].take();
    assert_eq!([&report["merged"], &report["review"]], [40, 0]);
}

#[test]
fn stewards_decide_pairs_and_later_resolves_respect_them() {
    let project = loaded(&model("{crm: {}}", "{}"), &People::new(6).rows(200, 40));
    resolve(&project, &[]);
    let list = project.json(0, &["golden", "review", "list", "person", "--limit", "2"]);
    assert_eq!((&list["total"], list["pairs"].as_array().unwrap().len()), (&json!(40), 2));
    assert_eq!(list["pairs"][0]["records"][1]["golden_id"], list["pairs"][0]["links"][1]["golden_id"]);
    let [accepted, rejected] = [0, 1].map(|at| list["pairs"][at]["review_id"].to_string());
    assert!(
        project
            .call(&["golden", "review", "list", "person"])
            .stdout
            .contains(&format!("Pair {accepted}: probability 1.000"))
    );

    project.refused(2, &["golden", "review", "accept", "person"], &["no pair is chosen"]);
    project.json(0, &["golden", "review", "accept", "person", &accepted, "--dry-run"]);
    assert_eq!(found(&project), [0, 0]);
    project.json(0, &["golden", "review", "accept", "person", &accepted, "--reason", "rang her"]);
    project.json(0, &["golden", "review", "reject", "person", &rejected]);
    project.refused(2, &["golden", "review", "accept", "person", &rejected], &["waits for review"]);
    assert_eq!((found(&project), project.sql("SELECT count(*) FROM review.person")), ([1, 1], vec!["38".into()]));

    // A pair that is still open keeps its id when it is scored again.
    let open = project.sql("SELECT _review_id, id_a, id_b FROM review.person ORDER BY 1");
    resolve(&project, &["--reload"]);
    assert_eq!(project.sql("SELECT _review_id, id_a, id_b FROM review.person ORDER BY 1"), open);

    project.write("person.yaml", model(MANY_LINKS, "{}"));
    assert_eq!(resolve(&project, &[])["resolve"]["merged"], 38);
    let link = project.sql("SELECT max(id) FROM links.person WHERE _rule = 'resolve'").remove(0);
    project.json(0, &["golden", "unlink", "person", &format!("crm:{link}")]);
    let report = resolve(&project, &["--reload"])["resolve"].take();
    assert_eq!([&report["merged"], &report["review"]], [0, 0]);
    assert_eq!(found(&project), [38, 38]);
}

#[test]
fn pairs_between_the_thresholds_wait_and_can_be_accepted_together() {
    let project = loaded(&model(MANY_LINKS, "{merge_above: 1}"), &People::new(7).rows(200, 30));
    assert_eq!(resolve(&project, &[])["resolve"]["merged"], 0);
    assert_eq!(project.sql("SELECT DISTINCT reason FROM review.person"), ["UNCERTAIN"]);
    let done = project.json(0, &["golden", "review", "accept", "person", "--where", "probability > 0.9"]);
    assert_eq!((&done["count"], found(&project)), (&json!(30), [30, 30]));
    project.json(0, &["batch", "rollback", &done["batch_id"].to_string()]);
    assert_eq!(project.sql("SELECT count(*) FROM review.person WHERE probability > 0.9"), ["30"]);
}

#[test]
fn why_shows_weights_that_add_up() {
    let project = loaded(&model(MANY_LINKS, "{}"), &People::new(8).rows(200, 60));
    resolve(&project, &[]);
    for (other, is_same) in [("crm:3-b", true), ("crm:150-a", false)] {
        let why = project.json(0, &["golden", "why", "person", "crm:3-a", other])["learned"].take();
        let number = |value: &Value| value.as_f64().unwrap();
        let weights: Vec<f64> =
            why["fields"].as_array().unwrap().iter().map(|field| number(&field["weight"])).collect();
        assert_eq!(weights.len(), 5);
        let others: f64 = ["prior", "related", "common"].map(|name| number(&why[name])).iter().sum();
        assert!((others + weights.iter().sum::<f64>() - number(&why["total"])).abs() < 0.01, "{why}");
        assert_eq!([number(&why["probability"]) > 0.99, number(&why["probability"]) > 0.01], [is_same; 2], "{why}");
    }
    let text = project.call(&["golden", "why", "person", "1", "crm:150-a"]).stdout;
    assert!(text.contains("different") && text.contains("probability 0.0000"), "{text}");
}

#[test]
fn odd_data_gives_sensible_results() {
    type Spoil = fn(usize, &mut [String; 5]);
    let cases: [(&str, usize, usize, Spoil); 7] = [
        ("one row", 1, 0, |_, _| {}),
        ("ten rows", 8, 2, |_, _| {}),
        ("ten rows with no duplicates", 10, 0, |_, _| {}),
        ("no duplicates", 3000, 0, |_, _| {}),
        ("an empty and a constant column", 300, 80, |_, row| [row[0], row[3]] = [String::new(), "here".into()]),
        ("a value in half the rows", 1000, 100, |person, row| {
            row[4] = if person % 2 == 0 { "5550000000".into() } else { row[4].clone() }
        }),
        ("nothing to compare", 50, 0, |_, row| {
            *row = ["same".into(), String::new(), String::new(), String::new(), String::new()]
        }),
    ];
    for (case, count, twice, spoil) in cases {
        let mut rows = People::new(9).rows(count, twice);
        rows.iter_mut().for_each(|(id, row)| spoil(id.split('-').next().unwrap().parse().unwrap(), row));
        let project = loaded(&model(MANY_LINKS, "{}"), &rows);
        resolve(&project, &[]);
        assert_eq!(found(&project), [twice as u64; 2], "{case}");
    }
}

#[test]
fn a_record_that_fits_two_people_waits_for_review() {
    let mut rows = People::new(10).rows(400, 150);
    let row = |id: &str, values: [&str; 5]| (id.to_owned(), values.map(String::from));
    for copy in ["a", "b", "c"] {
        rows.push(row(&format!("900-{copy}"), ["quentin", "zabriskie", "1951-03-04", "leeds", "1112223333"]));
        rows.push(row(&format!("901-{copy}"), ["quentin", "zabriskie", "1988-11-25", "perth", "9998887777"]));
    }
    rows.push(row("900-d", ["quentin", "zabriskie", "", "", ""]));
    let project = loaded(&model(MANY_LINKS, "{}"), &rows);
    resolve(&project, &[]);
    let [older, younger, vague] = ["900-a", "901-a", "900-d"].map(|id| golden_id(&project, id));
    assert!(older != younger && older != vague && younger != vague);
    let waiting = format!("SELECT probability FROM review.person WHERE {vague} IN (golden_id_a, golden_id_b)");
    assert_eq!(project.sql(&waiting), ["0.5", "0.5"]);
}

#[test]
fn a_resolve_that_does_not_fit_memory_is_refused_and_changes_nothing() {
    let rows = String::from_iter((0..270_000).map(|id| format!("{id},,,,,{id}\n")));
    let project =
        Project::with(&[("person.yaml", &model(MANY_LINKS, "{}")), ("crm.csv", &(HEADER.to_owned() + &rows))]);
    project.load(&["person.yaml", "crm.csv", "--source", "crm"]);
    let refused = project.call(&["golden", "resolve", "person.yaml", "--memory", "64M"]);
    let text = refused.stdout + &refused.stderr;
    assert!(text.contains("do not fit the 64M of `--memory`") && text.contains("try `--memory 128M`"), "{text}");
    assert_eq!(project.sql("SELECT count(*) FROM golden.person"), ["270000"]);
}

#[test]
fn the_model_chooses_attributes_keys_and_placeholders() {
    let mut rows = People::new(11).rows(200, 60);
    let with_city = |id: &String| rows.iter().any(|(own, row)| *own == id.replace("-a", "-b") && !row[3].is_empty());
    let reachable = rows.iter().filter(|(id, _)| id.ends_with("-a") && with_city(id)).count() as u64;
    rows.iter_mut().for_each(|(_, row)| row[0] = if row[0].as_str() < "n" { "N/A".into() } else { "unknown".into() });
    let settings = "{attributes: [first, last, born, phone], blocking: [[city]]}\n  ignore: {first: [n/a, unknown]}";
    let project = loaded(&model(MANY_LINKS, settings), &rows);
    let report = resolve(&project, &[])["resolve"].take();
    assert_eq!(
        [&report["blocking"], &report["attributes"]],
        [&json!(["city"]), &json!({"born": "date", "last": "name", "phone": "code"})]
    );
    assert_eq!(found(&project), [reachable; 2]);
}

#[test]
fn resolve_makes_create_the_default_for_entities_that_no_rule_fits() {
    let with_rule = |settings: &str| model(MANY_LINKS, &format!("{{}}\n  match: [{{exact: phone}}]\n{settings}"));
    let rows = [("1".to_owned(), ["ann", "lee", "", "", ""].map(String::from))];
    assert_eq!(links(&loaded(&with_rule(""), &rows)), ["1|1"]);
    assert!(links(&loaded(&with_rule("  no_rule: quarantine"), &rows)).is_empty());
}

#[test]
fn mistakes_are_named() {
    let project = Project::new();
    for (settings, words) in [
        ("{attributes: [lsat]}", "last"),
        ("{attributes: [id]}", "own id"),
        ("{blocking: [[town]]}", "town"),
        ("{merge_above: 90}", "probability"),
        ("{merge_above: 0.5, review_above: 0.6}", "more than `merge_above`"),
    ] {
        project.write("person.yaml", model(MANY_LINKS, settings));
        project.refused(2, &["golden", "resolve", "person.yaml"], &["person.yaml", words]);
    }
    project.write("plain.yaml", "entity: plain\nattributes: [{name: a, type: character}]\n");
    project.refused(2, &["golden", "resolve", "plain.yaml"], &["no `hub` section"]);
    project.write("person.yaml", model(MANY_LINKS, "{}"));
    project.write("p.yaml", "pipeline: p\nsteps:\n  - {resolve: person.yaml, from: a.csv}\n");
    project.refused(2, &["run", "p.yaml"], &["`from` does not go with `resolve`"]);
    assert_eq!(resolve(&project, &[])["status"], "skipped");
}

#[test]
fn evaluate_counts_pairs_and_says_what_it_left_out() {
    let rules = model("{crm: {multiple_links: true}, web: {}}", "{}\n  match: [{exact: phone}]");
    let project = Project::with(&[("person.yaml", &rules)]);
    for (source, rows) in [("crm", "1,,,,,11\n2,,,,,11\n3,,,,,33\n4,,,never,,44\n5,,,,,55\n"), ("web", "1,,,,,11\n")] {
        project.write("in.csv", format!("{HEADER}{rows}"));
        project.load(&["person.yaml", "in.csv", "--source", source]);
    }
    project.write("truth.csv", "system,ID,note,who\nCRM,1,,a\nCRM,2,,a\nCRM,3,,a\nCRM,4,,a\nWEB,1,,b\nWEB,9,,b\n");
    let call = ["golden", "evaluate", "person", "--truth", "truth.csv"];
    project.refused(2, &call, &["truth.csv", "`note`", "--label-column"]);
    let result = project.json(0, &[&call[..], &["--source-column", "system", "--label-column", "who"]].concat());
    let expected = json!({"records": 5, "unlabelled": 1, "unknown": 1, "true_pairs": 6, "found_pairs": 3, "correct_pairs": 1,
        "precision": 1.0 / 3.0, "recall": 1.0 / 6.0, "f1": 2.0 / 9.0});
    assert_eq!(result, expected);
    for (truth, words) in
        [("1,a\n", "more than one source"), ("2,a\n2,b\n", "record 2"), ("77,a\n", "none of its records")]
    {
        project.write("truth.csv", format!("id,label\n{truth}"));
        project.refused(1, &call, &[words]);
    }
}

#[test]
fn resolve_survives_a_sheet_even_with_no_settings() {
    for settings in
        ["{}", "{attributes: [first, last], merge_above: 0.9, review_above: 0.5, blocking: [[city, born], phone]}"]
    {
        let project = Project::with(&[("person.yaml", &model(MANY_LINKS, settings))]);
        for (from, to) in [("person.yaml", "direct.json"), ("person.yaml", "sheet.csv"), ("sheet.csv", "back.json")] {
            assert_eq!(project.call(&["model", "convert", from, to]).status, 0);
        }
        let [direct, back] =
            ["direct.json", "back.json"].map(|name| std::fs::read_to_string(project.path(name)).unwrap());
        assert!(direct == back && back.contains("resolve"), "{back}");
    }
}

#[test]
fn duplicates_that_arrive_after_none_was_seen_are_merged() {
    let mut people = People::new(12);
    let rows = people.rows(600, 0);
    let project = loaded(&model(MANY_LINKS, "{}"), &rows);
    let first = resolve(&project, &[]);
    let again: Vec<_> = rows[..30].iter().map(|(id, values)| (format!("{id}2"), people.again(values))).collect();
    project.write("more.csv", csv(&again));
    project.load(&["person.yaml", "more.csv", "--source", "crm"]);
    let second = resolve(&project, &[])["resolve"].take();
    assert_eq!(
        [&first["resolve"]["merged"], &second["merged"], &second["learned_by"]],
        [&json!(0), &json!(30), &first["batch_id"]]
    );
}

#[test]
fn a_deleted_record_leaves_the_queue_and_is_not_merged() {
    let project = loaded(&model("{crm: {}}", "{}"), &People::new(13).rows(200, 40));
    resolve(&project, &[]);
    project.write("gone.csv", "id,_op\n7-a,DELETE\n");
    project.load(&["person.yaml", "gone.csv", "--source", "crm"]);
    assert_eq!(project.json(0, &["golden", "review", "list", "person"])["total"], 39);
    assert_eq!(project.sql("SELECT count(*) FROM review.person"), ["39"]);
    assert_eq!(resolve(&project, &[])["resolve"]["review"], 39);
    project.write("person.yaml", model(MANY_LINKS, "{}"));
    assert_eq!(resolve(&project, &[])["resolve"]["merged"], 39);
    assert_ne!(golden_id(&project, "7-a"), golden_id(&project, "7-b"));
}
