//! A pipeline's steps, checked, in the order in which they run.

use std::collections::{HashMap, HashSet};

use arrow::datatypes::SchemaRef;
use datafusion::logical_expr::LogicalPlan;

use super::prepare::{Prepared, Tables, resolve};
use super::queries::Query;
use super::{BatchReport, Status};
use crate::compile::Compiled;
use crate::engine::Engine;
use crate::error::{Error, Problem, Result, quoted_list};
use crate::lake::{Area, Lake, Topic};
use crate::model::{Pipeline, Step, Verb};

/// A step, and what it waits for.
pub(super) struct Planned<'a> {
    pub step: &'a Step,
    pub name: String,
    /// The entity or aggregate that it writes. A check has none.
    pub entity: String,
    pub work: Work<'a>,
    /// Its place in the file.
    pub place: usize,
    /// The steps of this pipeline that must succeed first, by their places.
    pub needs: Vec<usize>,
    /// Those of other pipelines, each as its pipeline and its name.
    pub needs_elsewhere: Vec<(String, String)>,
}

pub(super) enum Work<'a> {
    Load(Box<Prepared<'a>>),
    Query(Query<'a>),
    Resolve(Box<Prepared<'a>>),
    /// A copy or a delete, which is checked against its environments when it runs.
    Copy,
}

/// What checking a step made of it, for the tables that it will find.
pub(super) enum Rehearsed {
    Load(Box<Compiled>),
    /// `None` if the columns of its tables are not known yet.
    Query(Option<Box<LogicalPlan>>),
    Copy,
}

/// Finds every mistake that can be found before a row is touched.
pub(super) fn plan<'a>(pipeline: &'a Pipeline, lake: &Lake, engine: &Engine) -> Result<Vec<(Planned<'a>, Rehearsed)>> {
    let resolve = |(place, step)| Planned::of(place, step, pipeline, lake);
    let mut steps = pipeline.steps.iter().enumerate().map(resolve).collect::<Result<Vec<_>>>()?;
    for place in 0..steps.len() {
        steps[place].check_names(&steps, lake)?;
        steps[place].needs = steps[place].needs_among(&steps, &pipeline.name);
        steps[place].needs_elsewhere = steps[place].needs_beyond(&steps, &pipeline.name, lake)?;
    }
    let (mut tables, mut coming) = (Tables::default(), HashMap::<String, Option<SchemaRef>>::new());
    let mut has_unknown_tables = false;
    let rehearse = |step: Planned<'a>| {
        let (rehearsed, schema) = match &step.work {
            Work::Load(load) | Work::Resolve(load) => {
                let compiled = tables.compile(load, lake.snapshot())?;
                let schema = load.model.hub.is_none().then(|| compiled.table.clone());
                (Rehearsed::Load(compiled.into()), schema)
            }
            Work::Copy => (Rehearsed::Copy, None),
            Work::Query(_) if has_unknown_tables => (Rehearsed::Query(None), None),
            Work::Query(query) => {
                let plan = query.rehearse(lake, engine, &coming)?;
                let schema = plan.as_ref().filter(|_| !step.entity.is_empty()).map(|plan| query.table_schema(plan));
                (Rehearsed::Query(plan.map(Box::new)), schema.transpose()?)
            }
        };
        has_unknown_tables |= step.writes_unknown_tables();
        coming.insert(step.entity.to_lowercase(), schema);
        Ok((step, rehearsed))
    };
    in_dependency_order(steps)?.into_iter().map(rehearse).collect()
}

impl<'a> Planned<'a> {
    fn of(place: usize, step: &'a Step, pipeline: &Pipeline, lake: &Lake) -> Result<Self> {
        let (name, entity, work) = match step.verb()? {
            Verb::Load => {
                let load = resolve(step, &pipeline.folder, lake.snapshot())?;
                (load.name.clone(), load.model.entity.clone(), Work::Load(load.into()))
            }
            Verb::Resolve(model) => {
                let hub = super::resolving::prepare(step, model, &pipeline.folder, lake.snapshot())?;
                (hub.name.clone(), hub.model.entity.clone(), Work::Resolve(hub.into()))
            }
            Verb::Aggregate(table) => (table.into(), table.into(), Work::Query(Query::of(step)?)),
            Verb::Copy(name) => (name.into(), String::new(), Work::Copy),
            Verb::Check(name) => (name.into(), String::new(), Work::Query(Query::of(step)?)),
        };
        let name = step.name.clone().unwrap_or(name);
        Ok(Self { step, name, entity, work, place, needs: Vec::new(), needs_elsewhere: Vec::new() })
    }

    pub(super) fn report(&self) -> BatchReport {
        BatchReport { step: self.name.clone(), entity: self.entity.clone(), ..BatchReport::default() }
    }

    /// The report of a failure that is no batch's.
    pub(super) fn failed(&self, error: Error) -> BatchReport {
        BatchReport { status: Status::Failed, error: error.problems(), ..self.report() }
    }

    fn check_names(&self, all: &[Self], lake: &Lake) -> Result<()> {
        let (Self { name, entity, .. }, snapshot) = (self, lake.snapshot());
        let is_load = |step: &Self| matches!(step.work, Work::Load(_) | Work::Resolve(_));
        let is_twin = |other: &Self| other.name == *name && (other.entity != *entity || !is_load(self));
        if all[..self.place].iter().any(is_twin) {
            return Err(self.step.origin.invalid("name", Problem::new(format!("two steps are named `{name}`"))));
        }
        let is_loaded = |table: &str| {
            let loaded = all.iter().filter(|other| is_load(other)).map(|other| other.entity.as_str());
            loaded.chain(snapshot.entities()).any(|other| other.eq_ignore_ascii_case(table))
        };
        let is_aggregated = snapshot.model_versions(entity).is_empty()
            && snapshot.table(&Area::Data.table(entity)).is_some_and(|table| table.rows() > 0);
        if if is_load(self) { is_aggregated } else { is_loaded(entity) } {
            let problem = Problem::new(format!("`{entity}` cannot be both an entity and an aggregate"));
            return Err(self.step.origin.invalid("", problem.hint("give one of them another name")));
        }
        Ok(())
    }

    fn is_called(&self, name: &str, pipeline: &str) -> bool {
        self.name == name || name.split_once('.') == Some((pipeline, &self.name))
    }

    fn reads(&self, entity: &str) -> bool {
        match &self.work {
            Work::Load(load) => {
                entity != self.entity && load.model.entities_read().any(|read| read.eq_ignore_ascii_case(entity))
            }
            Work::Copy | Work::Resolve(_) => false,
            Work::Query(query) => {
                entity != self.entity && query.entities().any(|read| read.eq_ignore_ascii_case(entity))
            }
        }
    }

    fn referenced(&self) -> Vec<&String> {
        match &self.work {
            Work::Load(load) => load.model.referenced().collect(),
            Work::Query(_) | Work::Resolve(_) | Work::Copy => Vec::new(),
        }
    }

    /// Whether it refers to a hub whose references lead back to it. The two then run as they are written, and what
    /// waits for the other is resubmitted.
    fn shares_references_with(&self, other: &Self, all: &[Self]) -> bool {
        let (mut reached, mut next) = (indexmap::IndexSet::from([&other.entity]), 0);
        while let Some(entity) = reached.get_index(next).copied() {
            reached.extend(all.iter().filter(|step| step.entity == *entity).flat_map(Self::referenced));
            next += 1;
        }
        self.referenced().contains(&&other.entity) && reached.contains(&self.entity)
    }

    fn needs_among(&self, all: &[Self], pipeline: &str) -> Vec<usize> {
        let is_needed = |other: &&Self| {
            self.reads(&other.entity) && !(other.place > self.place && self.shares_references_with(other, all))
                || self.shares_a_place_with(other)
                || !self.entity.is_empty() && other.entity == self.entity && other.place < self.place
                || self.step.after.iter().any(|name| other.is_called(name, pipeline))
        };
        all.iter().filter(is_needed).map(|other| other.place).collect()
    }

    fn needs_beyond(&self, all: &[Self], pipeline: &str, lake: &Lake) -> Result<Vec<(String, String)>> {
        let find = |(index, name): (usize, &String)| match (
            lake.ledger().last(Topic::Step(name), |_| true)?,
            name.split_once('.'),
        ) {
            (Some(batch), _) => Ok((batch.pipeline.clone(), batch.step.clone())),
            (None, Some((other, step))) if other != pipeline => Ok((other.into(), step.into())),
            _ => {
                let problem =
                    Problem::new(format!("there is no step `{name}` in this pipeline or in the lake's ledger"));
                let problem = problem.hint("to wait for a step that has not run yet, write `<pipeline>.<step>`");
                let near = crate::error::nearest(name, all.iter().map(|other| other.name.as_str()));
                let problem = near.into_iter().fold(problem, |problem, near| problem.suggest(name, [near]));
                Err(self.step.origin.invalid(&format!("after/{index}"), problem))
            }
        };
        let names = self.step.after.iter().enumerate();
        names.filter(|(_, name)| all.iter().all(|other| !other.is_called(name, pipeline))).map(find).collect()
    }
}

/// Of the steps that could run next, the first in the file does.
fn in_dependency_order(mut waiting: Vec<Planned<'_>>) -> Result<Vec<Planned<'_>>> {
    let (mut done, mut ordered) = (vec![false; waiting.len()], Vec::new());
    while let Some(first) = waiting.first() {
        let Some(ready) = waiting.iter().position(|step| step.needs.iter().all(|place| done[*place])) else {
            let names = quoted_list(waiting.iter().map(|step| &step.name));
            let problem = Problem::new(format!("the steps {names} wait for each other in a cycle"));
            let hint = "look at their `after`, their models' parents and their queries' tables";
            return Err(first.step.origin.invalid("", problem.hint(hint)));
        };
        done[waiting[ready].place] = true;
        ordered.push(waiting.remove(ready));
    }
    hold_after_checks(&mut ordered);
    Ok(ordered)
}

/// A check guards the steps that are written after it, unless it waits for them itself.
fn hold_after_checks(ordered: &mut [Planned<'_>]) {
    let checks: Vec<_> =
        ordered.iter().filter(|step| step.entity.is_empty() && !step.is_copy()).map(|step| step.place).collect();
    for check in checks {
        let mut awaited = HashSet::from([check]);
        for step in ordered.iter().rev() {
            if awaited.contains(&step.place) {
                awaited.extend(&step.needs);
            }
        }
        for step in ordered.iter_mut().filter(|step| step.place > check && !awaited.contains(&step.place)) {
            // Checks do not hold each other, so that one run reports them all.
            if !step.entity.is_empty() || step.is_copy() {
                step.needs.push(check);
            }
        }
        let early = ordered.iter().position(|step| step.needs.contains(&check));
        if let Some((early, at)) = early.zip(ordered.iter().position(|step| step.place == check)).filter(|(a, b)| a < b)
        {
            ordered[early..=at].sort_by_key(|step| !awaited.contains(&step.place));
        }
    }
}
