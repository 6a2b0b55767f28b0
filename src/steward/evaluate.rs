//! How well a hub's golden records agree with the truth about its sources' records.

use std::hash::Hash;
use std::path::PathBuf;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::Int64Type;
use hashbrown::HashMap;
use serde::Serialize;

use super::Reader;
use crate::engine::Engine;
use crate::error::{Place, Problem, Result, quoted_list};
use crate::input::{FAULT, Found, Wanted, loosely};
use crate::lake::{Area, ROW};
use crate::load::in_order;
use crate::model::{Attribute, List, Model};
use crate::quarantine::SOURCE;
use crate::resolve::Linked;
use crate::text;

/// What a file of several other columns may call its label.
const LABELS: [&str; 5] = ["cluster", "cluster_id", "label", "truth", "entity_id"];

/// A file that labels the sources' records. Those with one label are one thing.
#[derive(Clone, Debug, Default)]
pub(crate) struct Truth {
    /// In any format that a load reads.
    pub file: PathBuf,
    /// The column of the sources' own ids. The default is the one named as the hub's id.
    pub id_column: Option<String>,
    /// The column that names each record's source. The default is `source` or `_source`, if there is one.
    pub source_column: Option<String>,
    /// The column of labels. The default is the only other one, or one with a name such as `cluster` or `label`.
    pub label_column: Option<String>,
}

/// Pairwise accuracy, over the labelled records that the hub has. One in quarantine stands alone.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct Evaluation {
    /// How many such records there are.
    pub records: u64,
    /// The hub's records that have no label, and are left out.
    pub unlabelled: u64,
    /// The labelled records that the hub lacks, and are left out.
    pub unknown: u64,
    /// Pairs of records with one label.
    pub true_pairs: u64,
    /// Pairs of records with one golden record.
    pub found_pairs: u64,
    /// Pairs with both.
    pub correct_pairs: u64,
    /// The share of the found pairs that are true; 1 if none was found.
    pub precision: f64,
    /// The share of the true pairs that were found; 1 if there is none.
    pub recall: f64,
    /// Their harmonic mean.
    pub f1: f64,
}

/// The number of a label, and the source of the record that took it.
type Label = (u32, Option<usize>);

struct Labels {
    has_sources: bool,
    /// By source in lower case, and then by id.
    by_source: HashMap<String, HashMap<Box<str>, Label>>,
}

fn pairs<K: Hash + Eq>(keys: impl Iterator<Item = K>) -> u64 {
    let mut sizes = HashMap::<K, u64>::new();
    keys.for_each(|key| *sizes.entry(key).or_default() += 1);
    sizes.values().map(|size| size * (size - 1) / 2).sum()
}

impl Reader<'_> {
    pub(crate) fn evaluate(&self, engine: &Engine, truth: &Truth) -> Result<Evaluation> {
        let mut labels = truth.read(engine, &self.hub.id)?;
        let (mut labelled, mut unlabelled, mut shared_id) = (Vec::<(u32, Option<i64>)>::new(), 0, None);
        let mut take = |source: &str, id: &str, golden_id: Option<i64>| {
            let of_source =
                labels.by_source.get_mut(&if labels.has_sources { source.to_lowercase() } else { String::new() });
            let place = self.hub.sources.get_index_of(source).unwrap_or(usize::MAX);
            match of_source.and_then(|ids| ids.get_mut(id.trim())) {
                None => unlabelled += u64::from(golden_id.is_some()),
                Some((_, Some(taker))) => shared_id = shared_id.take().or((*taker != place).then(|| text::quoted(id))),
                Some((label, taker)) => {
                    *taker = Some(place);
                    labelled.push((*label, golden_id));
                }
            }
        };
        if let Some(linked) = Linked::read(self.lake.store(), self.lake.snapshot(), &self.model.entity)? {
            let golden_id = |record: u32| Some(linked.golden_ids[record as usize]);
            linked.each_text(&self.hub.id, |record, id| {
                take(linked.source_of(record), id.unwrap_or_default(), golden_id(record))
            })?;
        }
        for entries in self.rows(Area::Quarantine, None, &[SOURCE, &self.hub.id])? {
            let [sources, ids] = [0, 1].map(|at| entries.column(at).as_string_view());
            sources
                .iter()
                .zip(ids)
                .for_each(|(source, id)| take(source.unwrap_or_default(), id.unwrap_or_default(), None));
        }
        if let Some(id) = shared_id {
            let problem =
                truth.problem(format!("the id {id} is in more than one source, and the file names no sources"));
            return Err(problem.hint("give it a column `source`, or name one with `--source-column`").refused());
        }
        if labelled.is_empty() {
            return Err(truth.problem(format!("none of its records is in `{}`", self.model.entity)).refused());
        }
        let linked = || labelled.iter().filter(|(_, golden_id)| golden_id.is_some());
        let (true_pairs, found_pairs, correct_pairs) =
            (pairs(labelled.iter().map(|(label, _)| label)), pairs(linked().map(|(_, id)| id)), pairs(linked()));
        let share = |part: u64, whole: u64| if whole == 0 { 1.0 } else { part as f64 / whole as f64 };
        Ok(Evaluation {
            records: labelled.len() as u64,
            unlabelled,
            unknown: (labels.by_source.values().map(HashMap::len).sum::<usize>() - labelled.len()) as u64,
            true_pairs,
            found_pairs,
            correct_pairs,
            precision: share(correct_pairs, found_pairs),
            recall: share(correct_pairs, true_pairs),
            f1: share(2 * correct_pairs, found_pairs + true_pairs),
        })
    }
}

impl Truth {
    fn problem(&self, message: String) -> Problem {
        Problem::new(message).at(Place::file(self.file.display().to_string()))
    }

    /// The file's runs of records, with the id, the source and then any `label` as their first columns.
    fn open(&self, id: &str, label: Option<&str>) -> Result<std::sync::Arc<crate::input::Delivery>> {
        let attribute = |name: &str, headers: &[&str], optional| Attribute {
            name: name.into(),
            column: List(headers.iter().map(|header| header.to_string()).collect()),
            optional,
            ..Attribute::default()
        };
        let source = match &self.source_column {
            Some(column) => attribute("source", &[column], false),
            None => attribute("source", &["source", SOURCE], true),
        };
        let mut attributes = vec![attribute("id", &[self.id_column.as_deref().unwrap_or(id)], false), source];
        attributes.extend(label.map(|label| attribute("label", &[label], false)));
        let wanted = Wanted::new(&Model { attributes, ..Model::default() });
        Found::file(&self.file)?.survey(&wanted)?.into_delivery(0, 0, &wanted)
    }

    fn label(&self, id: &str) -> Result<String> {
        if let Some(column) = &self.label_column {
            return Ok(column.clone());
        }
        let others = self.open(id, None)?.extra_columns();
        let is_label = |name: &&String| others.len() == 1 || LABELS.iter().any(|label| loosely(label) == loosely(name));
        let problem = || match &others[..] {
            [] => self.problem("it has no column for labels".into()),
            _ => self.problem(format!("which of {} holds the labels?", quoted_list(&others))),
        };
        others.iter().find(is_label).cloned().ok_or_else(|| problem().hint("name it with `--label-column`").invalid())
    }

    fn read(&self, engine: &Engine, id: &str) -> Result<Labels> {
        let file = self.open(id, Some(&self.label(id)?))?;
        let mut labels = Labels { has_sources: !file.absent.contains(&"source".to_owned()), by_source: HashMap::new() };
        let mut numbers = HashMap::<String, u32>::new();
        for records in in_order(&engine.pool, file.parts(u64::MAX), Ok::<RecordBatch, _>) {
            let records = records?;
            let columns =
                [0, 1, 2].map(|at| text::views(records.column(at))).into_iter().collect::<Result<Vec<_>, _>>()?;
            let cells = columns[0].iter().zip(&columns[1]).zip(&columns[2]);
            for (row, ((id, source), label)) in cells.enumerate() {
                let [id, source, label] = [id, source, label].map(|cell| cell.unwrap_or_default().trim());
                let refuse = |message: &str| {
                    let number = records[ROW].as_primitive::<Int64Type>().value(row);
                    Err(self.problem(format!("record {number}: {message}")).refused())
                };
                if let Some(fault) = text::get(records[FAULT].as_dictionary(), row) {
                    return refuse(fault);
                }
                if label.is_empty() {
                    continue;
                }
                let next = numbers.len() as u32;
                let label = *numbers.entry_ref(label).or_insert(next);
                let earlier =
                    labels.by_source.entry(source.to_lowercase()).or_default().insert(id.into(), (label, None));
                if earlier.is_some_and(|(earlier, _)| earlier != label) {
                    return refuse(&format!("the id {} already has another label", text::quoted(id)));
                }
            }
        }
        Ok(labels)
    }
}
