//! What a steward decides about entries that are sent through again.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use serde_json::{Value, json};

use super::{Choice, Reader};
use crate::engine::Engine;
use crate::error::{Problem, Result, quoted_list};
use crate::exec::Cause;
use crate::fill::columns;
use crate::hub::{Placement, Ruling};
use crate::input::OPERATION;
use crate::lake::{BATCH_ID, Lake, Resolution};
use crate::model::Model;
use crate::quarantine::{self, CANDIDATES, CAUSE, Ids, Open, QUARANTINE_ID};

/// Among the details of a batch.
const SKIPPED_STEPS: &str = "skipped_steps";

/// How some entries are to be taken this time.
#[derive(Clone, Debug, Default)]
pub struct Decision {
    /// What the steward has settled.
    pub verdict: Verdict,
    /// Attributes, or `_op`, each with the text to give it first, as if the source had sent that.
    pub values: Vec<(String, String)>,
    /// For a hub, the data quality steps to leave out.
    pub skipped_steps: Vec<String>,
}

/// What a steward settles about an entry. All but the first are for hubs. The entry is validated as ever.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Verdict {
    /// Nothing: it goes through every step again.
    #[default]
    Resubmit,
    /// It may do what it waited for: create a record, or change the one that its entry names.
    Approve,
    /// Unless it has a link by now, it becomes a golden record of its own.
    Create,
    /// It is linked to the record with this golden id, or to the one that that was merged into.
    Match(i64),
}

impl Decision {
    pub(super) fn verb(&self) -> (&'static str, Resolution) {
        match self.verdict {
            Verdict::Resubmit => ("resubmit", Resolution::Resubmitted),
            Verdict::Approve => ("approve", Resolution::Approved),
            Verdict::Create => ("create", Resolution::Created),
            Verdict::Match(_) => ("match", Resolution::Matched),
        }
    }

    /// What the ledger keeps of it. That is never a value, which may be a secret.
    pub(super) fn details(&self) -> impl Iterator<Item = (String, Value)> {
        let to = if let Verdict::Match(id) = self.verdict { vec![id] } else { Vec::new() };
        let set: Vec<_> = self.values.iter().map(|(name, _)| name).collect();
        let all = [("golden_ids", json!(to)), ("set", json!(set)), (SKIPPED_STEPS, json!(self.skipped_steps))];
        all.into_iter().filter(|(_, list)| *list != json!([])).map(|(name, list)| (name.into(), list))
    }

    /// A verdict answers what an entry came to after its steps, so a step that it skipped on the way stays skipped.
    pub(super) fn with_earlier_skips(&self, lake: &Lake, open: &Open, chosen: &Ids) -> Result<Self> {
        if self.verdict == Verdict::Resubmit {
            return Ok(self.clone());
        }
        // An entry of each batch that last judged some.
        let mut examples = BTreeMap::new();
        for entries in open.read(&columns(&open.schema, [QUARANTINE_ID, BATCH_ID])?) {
            let entries = entries?;
            let batches = entries[BATCH_ID].as_primitive::<Int64Type>().values().iter().copied();
            examples.extend(
                batches.zip(quarantine::ids_of(&entries).iter().copied()).filter(|(_, id)| chosen.contains(id)),
            );
        }
        let mut skips = BTreeMap::<BTreeSet<String>, i64>::new();
        for (batch, entry) in examples {
            let earlier =
                lake.ledger().batch(batch as u64)?.and_then(|batch| batch.details.get(SKIPPED_STEPS)?.as_array());
            let earlier = earlier.into_iter().flatten().filter_map(Value::as_str).map(String::from);
            skips.insert(earlier.chain(self.skipped_steps.iter().cloned()).collect(), entry);
        }
        match skips.pop_last() {
            Some((steps, entry)) if !skips.is_empty() => {
                let message = format!("the entry {entry} has skipped {}, and others have not", quoted_list(&steps));
                Err(Problem::new(message).hint("decide on them apart, or give `--skip-step` for all").refused())
            }
            Some((steps, _)) => Ok(Self { skipped_steps: steps.into_iter().collect(), ..self.clone() }),
            None => Ok(self.clone()),
        }
    }

    /// What the hub is told about the `chosen` entries.
    pub(super) fn ruling(&self, lake: &Lake, engine: &Engine, model: &Model, chosen: &Ids) -> Result<Ruling> {
        if model.hub.is_none() && (self.verdict != Verdict::Resubmit || !self.skipped_steps.is_empty()) {
            let problem =
                Problem::new(format!("`{}` is no hub, so it has no steps, matches or approvals", model.entity));
            return Err(problem.hint("`quarantine resubmit` sends its entries through again").invalid());
        }
        let placement = match self.verdict {
            Verdict::Resubmit | Verdict::Approve => None,
            Verdict::Create => Some(Placement::NewRecord),
            Verdict::Match(id) => Reader::new(lake, engine, &model.entity)?.desk().read(|store| {
                let id = store.survivor_of(id)?;
                store.check_live(&[id], true).map(|()| Some(Placement::Record(id)))
            })?,
        };
        let skipped_steps = self.skipped_steps.clone();
        let approved = match self.verdict {
            Verdict::Approve => Reader::new(lake, engine, &model.entity)?.proposals(chosen)?,
            _ => BTreeMap::new(),
        };
        Ok(Ruling { approved, placement, skipped_steps, rehearsal: None })
    }

    /// Those of the `chosen` entries that it is no answer to, and that are left alone.
    pub(super) fn unfit(&self, lake: &Lake, entity: &str, open: &Open, choice: &Choice, chosen: &Ids) -> Result<Ids> {
        let among = |causes: &[Cause]| {
            format!("{CAUSE} IN ('{}')", causes.iter().map(|cause| cause.name()).collect::<Vec<_>>().join("', '"))
        };
        let (condition, objection) = match self.verdict {
            // As it stands, a repeated key would overwrite the row that counted. That takes naming it.
            Verdict::Resubmit
                if choice.ids.is_empty() && self.values.is_empty() && open.schema.index_of(OPERATION).is_err() =>
            {
                (among(&[Cause::DuplicateKey]), "")
            }
            Verdict::Resubmit => return Ok(Ids::default()),
            Verdict::Approve => {
                (format!("NOT {}", among(&Cause::APPROVALS)), "waits for something other than approval")
            }
            Verdict::Create | Verdict::Match(_) => {
                (among(&[Cause::RequiresEndDateApproval]), "is a delete, and can only be approved or rejected")
            }
        };
        let unfit = chosen & &Choice { ids: Vec::new(), condition: Some(condition) }.ids(lake, entity, open)?;
        match choice.ids.iter().find(|id| unfit.contains(*id)) {
            Some(id) => Err(Problem::new(format!("the entry {id} {objection}"))
                .hint(format!("`quarantine show {entity} {id}` says what can be done"))
                .refused()),
            None => Ok(unfit),
        }
    }
}

impl Reader<'_> {
    /// For each of some entries that wait for approval, the record that it would change, unless it would create one.
    fn proposals(&self, chosen: &Ids) -> Result<BTreeMap<i64, Option<i64>>> {
        let survivors: HashMap<_, _> = self.desk().read(|store| store.merges())?.into_iter().collect();
        let (open, mut proposals) = (Open::of(self.lake, &self.model.entity)?, BTreeMap::new());
        for entries in open.read(&columns(&open.schema, [QUARANTINE_ID, CANDIDATES])?) {
            let entries = entries?;
            for (row, id) in quarantine::ids_of(&entries).iter().enumerate().filter(|(_, id)| chosen.contains(*id)) {
                let candidates = entries[CANDIDATES].as_list::<i32>().value(row);
                let record = candidates.as_primitive::<Int64Type>().values().first();
                proposals.insert(*id, record.map(|id| *survivors.get(id).unwrap_or(id)));
            }
        }
        Ok(proposals)
    }
}
