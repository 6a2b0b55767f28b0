//! Data quality steps, taken a run of entities at a time.
//!
//! A step is a function of an entity and of the golden record that it is linked to. What it gives is an
//! [`Amendment`], and the entity is then judged again, so the new values are converted, derived from and validated just
//! as the source's own would be.

mod command;
mod exchange;
mod http;
mod lookup;

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, StringViewArray};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{cast, interleave};

use super::column::Column;
use super::items;
use super::plan::{Field, Plan};
use super::store::HubStore;
use crate::compile::StepRules;
use crate::error::Result;
use crate::exec::judge::{Amendment, DELETES_ITEM, valid};
use crate::exec::{Judged, Verdict};
use crate::model::{Attribute, QualityStep};
use crate::rules::Rule;
use crate::text;
use command::Command;
pub(super) use command::remember_folder;
use http::Service;
use lookup::Lookup;

/// The steps that a batch takes.
pub(super) struct Steps<'a> {
    plan: &'a Plan<'a>,
    all: Vec<Step<'a>>,
    /// About how much memory their tables take.
    pub bytes: usize,
    /// The fields whose golden values a step may look at.
    pub watched: Vec<usize>,
}

struct Step<'a> {
    written: &'a QualityStep,
    rules: &'a StepRules,
    /// The collection on whose items it works.
    collection: Option<&'a Field<'a>>,
    inputs: Vec<Slot<'a>>,
    outputs: Vec<Slot<'a>>,
    action: Action,
}

enum Action {
    Rule,
    Lookup(Box<Lookup>),
    Service(Box<Service>),
    Command(Command),
}

/// An attribute, and its place among the entity's or the item's.
#[derive(Clone, Copy)]
struct Slot<'a> {
    attribute: &'a Attribute,
    position: usize,
}

/// Texts, each after its row.
type ByRow = Vec<(usize, String)>;

/// What a step makes of some entities or items, each named by its row.
#[derive(Default)]
struct Answers {
    /// For each output, in order of row. Empty text empties the value.
    given: Vec<ByRow>,
    /// The rest of a sentence that starts with the step.
    rejections: ByRow,
}

/// What the steps may know of a run's entities beyond what they sent.
pub(super) struct View<'a> {
    /// By field, for those that are watched. Empty if the entities have no links.
    pub golden: &'a [Option<ArrayRef>],
    /// The run as it is judged with some amendments.
    pub judged: &'a dyn Fn(&[Amendment]) -> Result<Judged>,
    /// A field's values as they would be stored.
    pub stored: &'a dyn Fn(usize, &Judged) -> Result<ArrayRef>,
}

/// A run of entities after the steps.
pub(super) struct Enriched {
    pub run: Judged,
    /// The rows that failed a step, each with its reason.
    pub rejections: ByRow,
}

impl<'a> Steps<'a> {
    pub(super) fn new(plan: &'a Plan<'a>, store: &HubStore) -> Result<Self> {
        let (written, skipped) = (&plan.hub.steps, &plan.ruling.skipped_steps);
        let taken = written
            .iter()
            .zip(&plan.expressions.steps)
            .enumerate()
            .filter(|(_, (step, _))| !skipped.contains(&step.name));
        let (mut all, mut bytes) = (Vec::new(), 0);
        for (index, (step, rules)) in taken {
            let step = Step::new(plan, store, index, step, rules, plan.budget.lookups - bytes)?;
            bytes += if let Action::Lookup(lookup) = &step.action { lookup.bytes } else { 0 };
            all.push(step);
        }
        let is_watched = |field: &Field| {
            all.iter().any(|step| step.reads(field) || step.written.on_change.contains(&field.attribute.name))
        };
        let watched = (0..plan.fields.len()).filter(|field| is_watched(&plan.fields[*field])).collect();
        Ok(Self { plan, all, bytes, watched })
    }

    pub(super) fn none(plan: &'a Plan<'a>) -> Self {
        Self { plan, all: Vec::new(), bytes: 0, watched: Vec::new() }
    }

    /// The entities for which the steps would look at a golden record. `present` is by field.
    pub(super) fn dependent(&self, present: &[BooleanBuffer], entities: usize) -> BooleanBuffer {
        if self.all.iter().any(|step| !step.written.on_change.is_empty()) {
            return BooleanBuffer::new_set(entities);
        }
        self.watched.iter().fold(BooleanBuffer::new_unset(entities), |omits, field| &omits | &!&present[*field])
    }

    /// Takes the `due` rows of a run through each step, until one fails them.
    pub(super) fn take(&self, due: &BooleanBuffer, view: &View) -> Result<Enriched> {
        let (mut run, mut amendments, mut rejections) = ((view.judged)(&[])?, Vec::new(), Vec::new());
        let mut due = due & &BooleanBuffer::collect_bool(run.len(), |row| run.verdict(row) != Verdict::RuleError);
        for step in &self.all {
            let columns = self.columns(step, &run, view)?;
            let (rows, mut failed) = self.rows_for(step, &run, &columns, &due, view)?;
            let (given, rejected) = self.act(step, &run, &columns, &rows)?;
            failed.extend(rejected);
            if !given.is_empty() {
                amendments.extend(given);
                run = (view.judged)(&amendments)?;
            }
            if !failed.is_empty() {
                let mut is_left: Vec<bool> = due.iter().collect();
                failed.retain(|(row, _)| std::mem::take(&mut is_left[*row]));
                rejections
                    .extend(failed.into_iter().map(|(row, why)| (row, format!("step `{}` {why}", step.written.name))));
                due = is_left.into();
            }
        }
        Ok(Enriched { run, rejections })
    }

    /// A column for each attribute in use. What the step reads and an entity omits is the golden value.
    fn columns(&self, step: &Step, run: &Judged, view: &View) -> Result<Vec<ArrayRef>> {
        let mut columns: Vec<_> = (0..=self.plan.fields.len()).map(|position| run.value(position).clone()).collect();
        for (field, golden) in self.plan.fields.iter().zip(view.golden).filter(|(field, _)| step.reads(field)) {
            if let Some(golden) = golden {
                let sent = text::at_rest(&columns[field.position])?;
                let picks: Vec<_> = run.present(field.position).iter().map(usize::from).zip(0..).collect();
                columns[field.position] = interleave(&[&cast(golden, sent.data_type())?, &sent], &picks)?;
            }
        }
        Ok(columns)
    }

    /// The rows that meet the step's conditions, and those for which its `when` cannot be evaluated.
    fn rows_for(
        &self,
        step: &Step,
        run: &Judged,
        columns: &[ArrayRef],
        due: &BooleanBuffer,
        view: &View,
    ) -> Result<(BooleanBuffer, ByRow)> {
        let mut rows = due.clone();
        let mut keep_any = |any: Vec<BooleanBuffer>| {
            any.into_iter().reduce(|a, b| &a | &b).into_iter().for_each(|any| rows = &rows & &any)
        };
        if matches!(step.action, Action::Lookup(_) | Action::Service(_)) {
            let own = |slot: &Slot| step.collection.map_or(slot.position, |collection| collection.position);
            keep_any(step.inputs.iter().chain(&step.outputs).map(|slot| run.present(own(slot))).collect());
        }
        let changed = |(number, field): (usize, &Field)| {
            let (sent, present) = (Column::from((view.stored)(number, run)?), run.present(field.position));
            let golden = view.golden.get(number).cloned().flatten().map(Column::from);
            let differs = |row| match golden.as_ref().filter(|golden| golden.has(row)) {
                Some(golden) => !sent.has(row) || !sent.equals(row, golden, row),
                None => run.value(field.position).is_valid(row),
            };
            Ok(BooleanBuffer::collect_bool(run.len(), |row| present.value(row) && differs(row)))
        };
        let watched = self
            .plan
            .fields
            .iter()
            .enumerate()
            .filter(|(_, field)| step.written.on_change.contains(&field.attribute.name));
        keep_any(watched.map(changed).collect::<Result<_>>()?);
        let Some(when) = &step.rules.when else { return Ok((rows, Vec::new())) };
        let (truth, errors) = self.test(when, columns, &rows)?;
        Ok((&rows & &(truth.values() & &valid(&truth)), errors))
    }

    /// A condition's values, and why it has none in some `rows`. Where empty text leaves it unknown, that text is `''`.
    fn test(&self, rule: &Rule, columns: &[ArrayRef], rows: &BooleanBuffer) -> Result<(BooleanArray, ByRow)> {
        let mut evaluated = rule.evaluate(columns, rows.len());
        let is_blank = |at: &&usize| {
            text::in_flight(columns[**at].data_type()) == text::data_type() && columns[**at].null_count() > 0
        };
        let blanks: Vec<_> = rule.columns().iter().filter(is_blank).collect();
        if evaluated.values.null_count() > 0 && !blanks.is_empty() {
            let mut filled = columns.to_vec();
            for at in blanks {
                filled[*at] = Arc::new(text::nulls_as_empty(&text::views(&columns[*at])?));
            }
            let (known, mut again) = (evaluated.values, rule.evaluate(&filled, rows.len()));
            again.errors.retain(|error| known.is_null(error.row));
            again.values = interleave(
                &[&again.values, &known],
                &valid(&known).iter().map(usize::from).zip(0..).collect::<Vec<_>>(),
            )?;
            evaluated = again;
        }
        let errors = evaluated.errors.into_iter().filter(|error| rows.value(error.row)).map(|error| {
            let read = self.values_read(rule, columns, error.row);
            (error.row, format!("cannot evaluate `{}`{read}: {}", rule.sql().trim(), self.plan.shown(error.message)))
        });
        Ok((evaluated.values.as_boolean().clone(), errors.collect()))
    }

    fn values_read(&self, rule: &Rule, columns: &[ArrayRef], row: usize) -> String {
        let read = self.plan.model.attributes_in_use().enumerate().filter(|(at, _)| rule.columns().contains(at));
        let value = |(at, attribute): (usize, &Attribute)| {
            format!("{} is {}", attribute.name, self.plan.shown(text::shown(&columns[at], row)))
        };
        let values: Vec<_> = read.map(value).collect();
        if values.is_empty() { String::new() } else { format!(" when {}", values.join(" and ")) }
    }

    /// Runs a step on some rows. Returns what it gives, and the rows that it fails.
    fn act(
        &self,
        step: &Step,
        run: &Judged,
        columns: &[ArrayRef],
        rows: &BooleanBuffer,
    ) -> Result<(Vec<Amendment>, ByRow)> {
        if let Some(rule) = &step.rules.rule {
            let (truth, mut failed) = self.test(rule, columns, rows)?;
            let broken =
                |row| (row, format!("fails: `{}` is false{}", rule.sql().trim(), self.values_read(rule, columns, row)));
            failed.extend((&(&!truth.values() & &valid(&truth)) & rows).set_indices().map(broken));
            return Ok((Vec::new(), failed));
        }
        let rows: Vec<usize> = rows.set_indices().collect();
        let Some((collection, edits)) = step.collection.and_then(|field| Some((field, run.edits(field.name())?)))
        else {
            let Answers { given, rejections } = step.ask(self.plan, run, columns, &rows)?;
            let given = step.outputs.iter().zip(given).filter(|(_, texts)| !texts.is_empty());
            return Ok((
                given.map(|(slot, texts)| amendment(slot.position, run.len(), texts)).collect::<Result<_>>()?,
                rejections,
            ));
        };

        let lists = run.value(collection.position).as_list();
        let kept = |row: usize| {
            items::with_edits(lists, edits, row)
                .filter(|(_, edit)| edit & DELETES_ITEM == 0)
                .map(move |(item, _)| (item, row))
        };
        let (asked, owners): (Vec<_>, Vec<_>) = rows.iter().copied().flat_map(kept).unzip();
        let Answers { given, rejections } = step.ask(self.plan, run, items::columns(lists), &asked)?;
        let owner = |item: usize| owners[asked.partition_point(|other| *other < item)];
        let mut changed: Vec<_> = given.iter().flatten().map(|(item, _)| owner(*item)).collect();
        changed.sort_unstable();
        changed.dedup();
        let new = |at: usize, item: usize| {
            let texts = &given[step.outputs.iter().position(|slot| slot.position == at)?];
            Some(&*texts[texts.binary_search_by_key(&item, |(own, _)| *own).ok()?].1)
        };
        let writer = exchange::ItemWriter::new(collection.attribute, lists, edits)?;
        let texts: Vec<_> = changed.into_iter().map(|row| (row, writer.write(row, new))).collect();
        let given = (!texts.is_empty()).then(|| amendment(collection.position, run.len(), texts)).transpose()?;
        let of_item = |(item, why)| {
            (
                owner(item),
                format!(
                    "{why}, for item {} of {}",
                    item - items::range(lists, owner(item)).start + 1,
                    collection.name()
                ),
            )
        };
        Ok((given.into_iter().collect(), rejections.into_iter().map(of_item).collect()))
    }
}

impl<'a> Step<'a> {
    fn new(
        plan: &'a Plan<'a>,
        store: &HubStore,
        index: usize,
        written: &'a QualityStep,
        rules: &'a StepRules,
        room: usize,
    ) -> Result<Self> {
        let (origin, mut collection) = (plan.model.origin.within(&format!("hub/steps/{index}")), None);
        let mut slot = |name: &String| {
            let (outer, item) = plan.model.attribute_at(name)?;
            let field = plan.fields.iter().chain([&plan.id]).find(|field| field.name() == outer.name)?;
            collection = item.map(|_| field);
            let field = item.map_or(Some(field), |item| field.items.iter().find(|own| own.name() == item.name))?;
            Some(Slot { attribute: field.attribute, position: field.position })
        };
        let (inputs, outputs) = written.inputs_and_outputs();
        let [inputs, mut outputs] =
            [inputs, outputs].map(|names| names.into_iter().filter_map(&mut slot).collect::<Vec<_>>());
        let action = match (&written.lookup, &written.http) {
            (Some(lookup), _) => Action::Lookup(Lookup::read(lookup, &inputs, &origin, store, room)?.into()),
            (_, Some(http)) => Action::Service(Service::new(written, http, &origin)?.into()),
            _ if written.command.is_empty() => Action::Rule,
            _ => {
                let is_free = |field: &&Field| field.attribute.derive.is_none() && field.attribute.masking().is_none();
                outputs.extend(
                    plan.fields
                        .iter()
                        .filter(is_free)
                        .map(|field| Slot { attribute: field.attribute, position: field.position }),
                );
                Action::Command(Command::new(written, &origin, store)?)
            }
        };
        Ok(Self { written, rules, collection, inputs, outputs, action })
    }

    /// Whether it would see the golden value of a field that an entity omits.
    fn reads(&self, field: &Field) -> bool {
        let in_rules = self.rules.when.iter().chain(&self.rules.rule).flat_map(Rule::columns).copied();
        let inputs = self.inputs.iter().filter(|_| self.collection.is_none()).map(|slot| slot.position);
        in_rules.chain(inputs).any(|position| position == field.position)
    }

    fn ask(&self, plan: &Plan, run: &Judged, columns: &[ArrayRef], rows: &[usize]) -> Result<Answers> {
        match &self.action {
            _ if rows.is_empty() => Ok(Answers::default()),
            Action::Rule => Ok(Answers::default()),
            Action::Lookup(lookup) => lookup.ask(plan, &self.inputs, columns, rows),
            Action::Service(service) => {
                let rows: Vec<_> = rows
                    .iter()
                    .copied()
                    .filter(|row| self.inputs.iter().any(|slot| columns[slot.position].is_valid(*row)))
                    .collect();
                let questions = exchange::questions(&self.inputs, columns, &rows)?;
                exchange::answers(plan, &self.outputs, &rows, &questions, &service.ask(&questions)?)
            }
            Action::Command(command) => {
                let questions = exchange::entities(plan, run, rows)?;
                exchange::answers(plan, &self.outputs, rows, &questions, &command.ask(&questions)?)
            }
        }
    }
}

fn amendment(attribute: usize, rows: usize, texts: ByRow) -> Result<Amendment> {
    let texts: StringViewArray = text::views(&text::sparse(rows, texts))?;
    Ok(Amendment { attribute, texts })
}
