//! The crate as another program uses it.

use sluicebox::arrow::array::AsArray;
use sluicebox::arrow::datatypes::Int64Type;
use sluicebox::outcome::Status;
use sluicebox::stewardship::{Action, Choice, Decision};
use sluicebox::{Error, Pipeline, Resources, RunOptions, Sluicebox};

use crate::project::Project;

fn total(sluicebox: &mut Sluicebox) -> i64 {
    let rows = sluicebox.query("SELECT sum(n) FROM t").unwrap().batches.next().unwrap().unwrap();
    rows.column(0).as_primitive::<Int64Type>().value(0)
}

#[tokio::test]
async fn a_program_loads_corrects_and_queries_even_from_a_runtime_of_its_own() {
    let model = "{entity: t, attributes: [{name: n, type: integer}]}";
    let project = Project::with(&[("t.yaml", model), ("a.csv", "n\n1\n2\nfour\n")]);
    let mut sluicebox = Sluicebox::open(project.path("lake").to_str().unwrap(), Resources::default()).unwrap();
    let text = "{pipeline: p, steps: [{load: t.yaml, from: '${file}'}]}";
    assert!(matches!(Pipeline::parse(text, project.path("p.yaml"), &[]), Err(Error::Invalid(_))));
    let pipeline = Pipeline::parse(text, project.path("p.yaml"), &[("file", "a.csv")]).unwrap();
    let report = sluicebox.run(&pipeline, &RunOptions::default()).unwrap();
    assert_eq!(
        (report.status, report.batches[0].counts.rows.quarantined, total(&mut sluicebox)),
        (Status::Succeeded, 1, 3)
    );

    let action = Action { entity: "t".into(), ..Action::default() };
    let choice = Choice { condition: Some("n = 'four'".into()), ..Choice::default() };
    let decision = Decision { values: vec![("n".into(), "4".into())], ..Decision::default() };
    assert_eq!(sluicebox.decide_entries(&action, &choice, &decision).unwrap().entries, 1);
    assert_eq!(total(&mut sluicebox), 7);
    assert_eq!(project.published("data/t", "n"), ["1", "2", "4"]);
}
