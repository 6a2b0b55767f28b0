//! What services and commands share: questions and answers as JSON objects, and trying again.

use std::time::Duration;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, StringViewArray};
use indexmap::IndexMap;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::{Answers, Slot};
use crate::error::{Problem, Result};
use crate::exec::Judged;
use crate::exec::judge::DELETES_ITEM;
use crate::hub::items;
use crate::hub::plan::Plan;
use crate::input::OPERATION;
use crate::model::{Attribute, QualityStep};
use crate::{interrupt, text};

/// The member by which an answer rejects its entity.
const ERROR: &str = "_error";
const DEFAULT_TIMEOUT: f64 = 30.0;
const DEFAULT_RETRIES: u8 = 3;
const FIRST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// How long an answer may be.
pub(super) const MAX_ANSWER_BYTES: usize = 64 << 20;

type Members<'a> = IndexMap<String, &'a RawValue>;

fn object<'a>(members: impl Iterator<Item = (&'a str, impl AsRef<str>)>) -> String {
    let members: Vec<_> = members.map(|(name, value)| format!("{}:{}", json!(name), value.as_ref())).collect();
    format!("{{{}}}", members.join(","))
}

fn or_null(values: &StringViewArray, row: usize) -> &str {
    if values.is_valid(row) { values.value(row) } else { "null" }
}

/// An object for each row, with every input.
pub(super) fn questions(inputs: &[Slot], columns: &[ArrayRef], rows: &[usize]) -> Result<Vec<String>> {
    let values = inputs.iter().map(|slot| text::json(&columns[slot.position])).collect::<Result<Vec<_>, _>>()?;
    let question = |row: &usize| {
        object(inputs.iter().zip(&values).map(|(slot, values)| (&*slot.attribute.name, or_null(values, *row))))
    };
    Ok(rows.iter().map(question).collect())
}

/// An object for each row, with its source and every attribute that it does not omit.
pub(super) fn entities(plan: &Plan, run: &Judged, rows: &[usize]) -> Result<Vec<String>> {
    let mut members = Vec::new();
    for (position, attribute) in plan.model.attributes_in_use().enumerate() {
        let mut values = text::json(run.value(position))?;
        if let Some(edits) = run.edits(&attribute.name) {
            let writer = ItemWriter::new(attribute, run.value(position).as_list(), edits)?;
            values = (0..run.len()).map(|row| values.is_valid(row).then(|| writer.write(row, |_, _| None))).collect();
        }
        members.push((attribute.name.as_str(), run.present(position), values));
    }
    let source = json!(plan.source_name).to_string();
    let entity = |row: &usize| {
        let sent = members.iter().filter(|(_, present, _)| present.value(*row));
        object(
            sent.map(|(name, _, values)| (*name, or_null(values, *row))).chain([(crate::quarantine::SOURCE, &*source)]),
        )
    };
    Ok(rows.iter().map(entity).collect())
}

/// Writes collections as they are read: with their items' operations, and without what those omit.
pub(super) struct ItemWriter<'a> {
    lists: &'a ListArray,
    edits: &'a ListArray,
    /// The items' attributes that are not derived, each with its place and its values.
    members: Vec<(usize, &'a str, StringViewArray)>,
}

impl<'a> ItemWriter<'a> {
    pub(super) fn new(collection: &'a Attribute, lists: &'a ListArray, edits: &'a ListArray) -> Result<Self> {
        let sent = collection.items().enumerate().filter(|(_, item)| item.derive.is_none());
        let members = sent.map(|(at, item)| Ok((at, item.name.as_str(), text::json(&items::columns(lists)[at])?)));
        Ok(Self { lists, edits, members: members.collect::<Result<_>>()? })
    }

    /// `new` gives the text that takes the place of an attribute's value in an item, if any does.
    pub(super) fn write<'t>(&self, row: usize, new: impl Fn(usize, usize) -> Option<&'t str>) -> String {
        let write = |(item, edit): (usize, u64)| {
            let members = self.members.iter().filter_map(|(at, name, values)| match new(*at, item) {
                Some(text) => Some((*name, json!(text).to_string())),
                None => (edit >> at & 1 == 0).then(|| (*name, or_null(values, item).to_owned())),
            });
            let word = if edit & DELETES_ITEM == 0 { "UPSERT" } else { "DELETE" };
            object(members.chain(self.edits.is_valid(row).then(|| (OPERATION, json!(word).to_string()))))
        };
        format!("[{}]", items::with_edits(self.lists, self.edits, row).map(write).collect::<Vec<_>>().join(","))
    }
}

/// Reads an object for each question. An output that it lacks, or that is as it was asked, is left alone.
pub(super) fn answers(
    plan: &Plan,
    outputs: &[Slot],
    rows: &[usize],
    questions: &[String],
    replies: &[impl AsRef<str>],
) -> Result<Answers> {
    let mut answers = Answers { given: vec![Vec::new(); outputs.len()], rejections: Vec::new() };
    let read =
        |text| serde_json::from_str::<Members>(text).map_err(|error| crate::Error::io("read a step's answer", error));
    let value = |raw: &RawValue| serde_json::from_str::<Value>(raw.get()).unwrap_or_default();
    for ((row, question), reply) in rows.iter().zip(questions).zip(replies) {
        let (question, reply) = (read(question)?, read(reply.as_ref())?);
        let error = reply.get(ERROR).map(|raw| as_text(raw)).filter(|error| !matches!(&**error, "" | "false"));
        if let Some(error) = error {
            answers.rejections.push((*row, format!("rejects it: {}", plan.shown(error.chars().take(500).collect()))));
            continue;
        }
        for (Slot { attribute, .. }, given) in outputs.iter().zip(&mut answers.given) {
            let Some(new) = reply.get(&attribute.name) else { continue };
            if question.get(&attribute.name).is_none_or(|old| old.get() != new.get() && value(old) != value(new)) {
                given.push((*row, as_text(new)));
            }
        }
    }
    Ok(answers)
}

/// A value as a source would write it. A number keeps every digit.
fn as_text(value: &RawValue) -> String {
    serde_json::from_str::<Option<String>>(value.get()).map_or_else(|_| value.get().into(), Option::unwrap_or_default)
}

/// Why a service or a command gave no answers.
pub(super) struct Outage {
    pub cause: String,
    /// How long to wait at least before trying again, or `None` if that would be of no use.
    pub pause: Option<Duration>,
}

impl Outage {
    pub(super) fn passing(cause: impl Into<String>) -> Self {
        Self { cause: cause.into(), pause: Some(Duration::ZERO) }
    }

    pub(super) fn lasting(cause: impl Into<String>) -> Self {
        Self { cause: cause.into(), pause: None }
    }
}

/// Fails unless there is an object for each question.
pub(super) fn check_replies(replies: &[String], questions: usize) -> Result<(), Outage> {
    if replies.len() != questions {
        return Err(Outage::lasting(format!("it gave {} answers to {questions} questions", replies.len())));
    }
    let wrong = replies.iter().position(|reply| serde_json::from_str::<Members>(reply).is_err());
    wrong.map_or(Ok(()), |at| Err(Outage::lasting(format!("its answer {} is not a JSON object", at + 1))))
}

/// How long, and how often, a step waits for its answers.
pub(super) struct Patience {
    step: String,
    pub timeout: Duration,
    retries: u8,
}

impl Patience {
    pub(super) fn of(step: &QualityStep) -> Self {
        let timeout = Duration::from_secs_f64(step.timeout.unwrap_or(DEFAULT_TIMEOUT));
        Self { step: step.name.clone(), timeout, retries: step.retries.unwrap_or(DEFAULT_RETRIES) }
    }

    pub(super) fn timed_out(&self) -> Outage {
        Outage::passing(format!("it gave no answer within {} s", self.timeout.as_secs_f64()))
    }

    /// Makes attempts, with ever longer pauses, until one succeeds or the process is asked to stop.
    pub(super) async fn persist<T>(&self, attempt: impl AsyncFn() -> Result<T, Outage>) -> Result<T> {
        let interrupted = async {
            while !interrupt::is_requested() {
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        };
        let attempts = async {
            let (mut made, mut usual) = (0_u16, FIRST_PAUSE);
            loop {
                let Outage { cause, pause } = match attempt().await {
                    Ok(done) => return Ok(done),
                    Err(outage) => outage,
                };
                made += 1;
                let Some(pause) = pause.filter(|_| made <= self.retries.into()) else {
                    let times = if made == 1 { String::new() } else { format!(" {made} times") };
                    let problem = Problem::new(format!("the step `{}` failed{times}: {cause}", self.step));
                    return Err(problem.hint("no entity was quarantined for this: run again once it works").refused());
                };
                tokio::time::sleep(pause.max(usual).min(LONGEST_PAUSE)).await;
                usual = (usual * 2).min(LONGEST_PAUSE);
            }
        };
        tokio::select! {
            done = attempts => done,
            () = interrupted => Err(interrupt::error()),
        }
    }
}
