//! Random histories of loads, reloads, model changes, compactions and rollbacks.
//!
//! After each step the rows must be those of a plain reading of the fill modes. After each rollback and reload, every
//! table must be that of a second lake, which ran only the work that stands. `SLUICEBOX_HISTORIES` sets how many run.

use std::collections::{BTreeMap, HashMap};

use arrow::util::display::array_value_to_string;
use rand::prelude::*;
use sluicebox::outcome::Status;
use sluicebox::{Pipeline, Resources, Rollback, RunOptions, Sluicebox};

use crate::project::Project;

#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
enum Fill {
    Merge,
    Insert,
    Update,
    Append,
    Replace,
    None,
}

const MODES: [Fill; 9] = [
    Fill::Merge,
    Fill::Merge,
    Fill::Merge,
    Fill::Merge,
    Fill::Insert,
    Fill::Update,
    Fill::Append,
    Fill::Replace,
    Fill::None,
];

/// There are few keys and values, so rows are often sent again unchanged.
#[derive(Clone, Copy, Debug)]
struct Row {
    id: i64,
    at: i64,
    is_delete: bool,
    /// `None` does not convert.
    value: Option<i64>,
}

#[derive(Clone, Debug)]
struct File {
    name: String,
    rows: Vec<Row>,
}

#[derive(Clone, Debug)]
struct Load {
    number: usize,
    mode: Fill,
    model: usize,
    files: Vec<File>,
    /// Its batch, and that of each reload with the rows that it replaced.
    batch: u64,
    reloads: Vec<(u64, Vec<Row>)>,
    deliveries: Vec<u64>,
}

#[derive(Clone, Copy, Debug)]
struct Kind {
    is_keyed: bool,
    has_sequence: bool,
}

impl Kind {
    fn is_feed(self, mode: Fill) -> bool {
        self.is_keyed && mode != Fill::Append
    }

    fn model(self, version: usize) -> String {
        let key = if self.is_keyed { "key: [id]\n" } else { "" };
        let value = if version < 2 { "integer" } else { "'decimal(25,0)'" };
        let added = if version < 1 { "" } else { ", {name: extra, type: date, optional: true}" };
        let first = "{name: id, type: integer}, {name: at, type: integer}, {name: op, type: character}";
        format!("entity: t\n{key}attributes: [{first}, {{name: v, type: {value}}}{added}]")
    }
}

struct Lake {
    project: Project,
    sluicebox: Sluicebox,
    kind: Kind,
    /// The load that each batch ran.
    numbers: HashMap<String, usize>,
    deliveries: u64,
}

impl Lake {
    fn new(kind: Kind) -> Self {
        let project = Project::new();
        let resources = Resources { threads: 2, memory: 64 << 20 };
        let sluicebox = Sluicebox::open(project.path("lake").to_str().unwrap(), resources).unwrap();
        Self { project, sluicebox, kind, numbers: HashMap::new(), deliveries: 0 }
    }

    fn run(&mut self, load: &Load, model: usize, reload: bool) -> u64 {
        self.project.write("t.yaml", self.kind.model(model));
        for File { name, rows } in &load.files {
            let line = |Row { id, at, is_delete, value }: &Row| {
                let value = value.map_or("bad".into(), |value| value.to_string());
                format!("{id},{at},{},{value},{name}\n", if *is_delete { "D" } else { "U" })
            };
            self.project.write(name, format!("id,at,op,v,file\n{}", rows.iter().map(line).collect::<String>()));
        }
        let is_feed = self.kind.is_feed(load.mode);
        let step = serde_json::json!({
            "load": "t.yaml",
            "from": Vec::from_iter(load.files.iter().map(|file| &file.name)),
            "fill": load.mode,
            "sequence_by": (is_feed && self.kind.has_sequence).then_some("at"),
            "delete_when": is_feed.then_some("op = 'D'"),
            "allow_empty": true,
        });
        let text = serde_json::json!({"pipeline": "p", "steps": [step]}).to_string();
        let pipeline = Pipeline::parse(&text, self.project.path("p.json"), &[]).unwrap();
        let report = self.sluicebox.run(&pipeline, &RunOptions { reload, ..RunOptions::default() }).unwrap();
        assert_eq!(report.batches[0].status, Status::Succeeded, "{report:?}");
        let batch = report.batches[0].batch_id.unwrap();
        self.numbers.insert(batch.to_string(), load.number);
        self.deliveries += load.files.len() as u64;
        batch
    }

    /// A query's rows, sorted, with each batch's id as the number of its load.
    fn rows(&mut self, query: &str) -> Vec<String> {
        let (mut rows, Ok(result)) = (Vec::new(), self.sluicebox.query(query)) else { return Vec::new() };
        for batch in result.batches.map(Result::unwrap) {
            let cell = |column: usize, row| {
                let cell = array_value_to_string(batch.column(column), row).unwrap();
                let is_batch = batch.schema_ref().field(column).name().contains("batch") && !cell.is_empty();
                if is_batch { self.numbers[&cell].to_string() } else { cell }
            };
            rows.extend(
                (0..batch.num_rows())
                    .map(|row| (0..batch.num_columns()).map(|at| cell(at, row)).collect::<Vec<_>>().join("|")),
            );
        }
        rows.sort();
        rows
    }

    fn tables(&mut self) -> [Vec<String>; 4] {
        [
            "SELECT id, at, op, v, _row, _batch_id FROM t",
            "SELECT id, at, op, v, _cause, _row, _batch_id FROM quarantine.t",
            "SELECT id, at, v, _cause, _row, _batch_id, _resolution, _resolved_batch_id FROM resolved.t",
            "SELECT id, at, op, v, _row, _valid_from_batch, _valid_to_batch FROM history.t",
        ]
        .map(|query| self.rows(query))
    }

    fn columns(&mut self) -> arrow::datatypes::SchemaRef {
        self.sluicebox.query("SELECT * FROM t").unwrap().schema
    }
}

/// The table after some loads, a row at a time. A deleted row stays for its sequence.
fn expected(kind: Kind, loads: &[Load]) -> Vec<String> {
    let mut table = Vec::<(Row, bool)>::new();
    for Load { mode, files, .. } in loads.iter().filter(|load| load.mode != Fill::None) {
        let (is_feed, has_sequence) = (kind.is_feed(*mode), kind.is_feed(*mode) && kind.has_sequence);
        let rows = files.iter().flat_map(|file| &file.rows).map(|row| (*row, is_feed && row.is_delete));
        let rows: Vec<_> = rows.filter(|(row, deletes)| *deletes || row.value.is_some()).collect();
        table.retain(|_| *mode != Fill::Replace);
        if *mode == Fill::Append || *mode == Fill::Replace && !kind.is_keyed {
            let greatest = table.iter().map(|(row, _)| row.id).max().unwrap_or(0);
            let renumbered = |(id, (row, _)): (i64, (Row, bool))| {
                (Row { id: if kind.is_keyed { id } else { row.id }, ..row }, false)
            };
            table.extend((greatest + 1..).zip(rows).map(renumbered));
            continue;
        }
        let identifier = |row: &Row| (row.id, (!kind.is_keyed).then_some((row.at, row.is_delete, row.value)));
        let mut winners = BTreeMap::new();
        for (row, deletes) in rows {
            let winner = winners.entry(identifier(&row)).or_insert((row, deletes));
            if !has_sequence || row.at >= winner.0.at {
                *winner = (row, deletes);
            }
        }
        for (row, deletes) in winners.into_values() {
            let old = table.iter().position(|(old, _)| identifier(old) == identifier(&row));
            let exists = old.is_some_and(|at| !table[at].1);
            let is_late = has_sequence && old.is_some_and(|at| table[at].0.at > row.at);
            if !is_late && (deletes || *mode != if exists { Fill::Insert } else { Fill::Update }) {
                old.map(|at| table.remove(at));
                table.extend((!deletes || has_sequence).then_some((row, deletes)));
            }
        }
    }
    let live = table.iter().filter(|(_, is_deleted)| !is_deleted);
    let mut rows: Vec<_> = live.map(|(row, _)| format!("{}|{}|{}", row.id, row.at, row.value.unwrap())).collect();
    rows.sort();
    rows
}

fn random_rows(rng: &mut StdRng) -> Vec<Row> {
    let count = rng.random_range(1..6);
    let row = |_| Row {
        id: rng.random_range(1..6),
        at: rng.random_range(1..3),
        is_delete: rng.random_bool(0.15),
        value: rng.random_bool(0.85).then(|| rng.random_range(0..2)),
    };
    (0..count).map(row).collect()
}

/// Takes out a load, one of its deliveries, or its latest reload.
fn roll_back(lake: &mut Lake, loads: &mut Vec<Load>, rng: &mut StdRng) {
    let (at, mut request) = (rng.random_range(0..loads.len()), Rollback::default());
    let load = &mut loads[at];
    if let Some((batch, rows)) = load.reloads.pop() {
        load.files[0].rows = rows;
        request.batches.push(batch);
    } else if load.files.len() > 1 && rng.random_bool(0.6) {
        let file = rng.random_range(0..load.files.len());
        load.files.remove(file);
        request.deliveries.push(load.deliveries.remove(file));
    } else {
        request.batches.push(loads.remove(at).batch);
    }
    lake.sluicebox.roll_back(&request).unwrap();
}

fn check_history(seed: u64) {
    let mut rng = StdRng::seed_from_u64(seed);
    let kind = Kind { is_keyed: seed % 5 != 4, has_sequence: seed % 2 == 1 };
    let (mut lake, mut loads, mut model) = (Lake::new(kind), Vec::<Load>::new(), 0);
    for number in 0..18 {
        let since_replace = loads.iter().rposition(|load| load.mode == Fill::Replace).map_or(0, |at| at + 1);
        let can_reload = |at: &usize| loads[*at].files.len() == 1 && (kind.is_keyed || loads[*at].mode != Fill::Append);
        match (rng.random_range(0..10), (since_replace..loads.len()).filter(can_reload).choose(&mut rng)) {
            (0..3, _) if loads.len() > 1 => roll_back(&mut lake, &mut loads, &mut rng),
            (3, Some(at)) => {
                let rows = std::mem::replace(&mut loads[at].files[0].rows, random_rows(&mut rng));
                let batch = lake.run(&loads[at], model, true);
                loads[at].reloads.push((batch, rows));
            }
            (4, _) if !loads.is_empty() => drop(lake.sluicebox.compact(&[], false).unwrap()),
            _ => {
                model += usize::from(model < 2 && rng.random_bool(0.15));
                let (mode, count) =
                    (*MODES.choose(&mut rng).unwrap(), rng.random_range(1..5_u64).saturating_sub(1).max(1));
                let files = (0..count)
                    .map(|file| File { name: format!("{number}_{file}.csv"), rows: random_rows(&mut rng) })
                    .collect();
                let deliveries = (lake.deliveries + 1..=lake.deliveries + count).collect();
                let load = Load { number, mode, model, files, batch: 0, reloads: Vec::new(), deliveries };
                loads.push(Load { batch: lake.run(&load, model, false), ..load });
                assert_eq!(lake.rows("SELECT id, at, v FROM t"), expected(kind, &loads), "seed {seed}: {loads:#?}");
                continue;
            }
        }
        assert_eq!(lake.rows("SELECT id, at, v FROM t"), expected(kind, &loads), "seed {seed}: {loads:#?}");
        let mut second = Lake::new(kind);
        loads.iter().for_each(|load| _ = second.run(load, load.model, false));
        assert_eq!(lake.tables(), second.tables(), "seed {seed}, step {number}: {loads:#?}");
        if loads.iter().all(|load| load.reloads.is_empty()) {
            assert_eq!(lake.columns(), second.columns(), "seed {seed}, step {number}");
        }
        assert_eq!(lake.project.published("data/t", "id at v"), expected(kind, &loads), "seed {seed}");
        // No later step may miss a file because of this.
        lake.sluicebox.vacuum(None, false).unwrap();
    }
}

#[test]
fn a_lake_equals_one_that_never_ran_what_was_rolled_back() {
    let count = std::env::var("SLUICEBOX_HISTORIES").map_or(5, |count| count.parse().unwrap());
    (0..count).for_each(check_history);
}
