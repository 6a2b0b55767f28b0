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

/// The causes whose candidates are records that an entity may be, and none is known to be.
const DOUBTFUL_MATCHES: [Cause; 3] = [Cause::PossibleDuplicate, Cause::MultipleMatches, Cause::AmbiguousMatch];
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
    /// It is linked to the only live record among those that it matched.
    MatchCandidate,
}

impl Decision {
    pub(super) fn verb(&self) -> (&'static str, Resolution) {
        match self.verdict {
            Verdict::Resubmit => ("resubmit", Resolution::Resubmitted),
            Verdict::Approve => ("approve", Resolution::Approved),
            Verdict::Create => ("create", Resolution::Created),
            Verdict::Match(_) | Verdict::MatchCandidate => ("match", Resolution::Matched),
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

    /// Fails if it is for a hub, and the model has none.
    pub(super) fn check_serves(&self, model: &Model) -> Result<()> {
        if model.hub.is_some() || self.verdict == Verdict::Resubmit && self.skipped_steps.is_empty() {
            return Ok(());
        }
        let problem = Problem::new(format!("`{}` is no hub, so it has no steps, matches or approvals", model.entity));
        Err(problem.hint("`quarantine resubmit` sends its entries through again").invalid())
    }

    /// What the hub is told about the `chosen` entries, all of which it fits.
    pub(super) fn ruling(&self, lake: &Lake, engine: &Engine, entity: &str, chosen: &Ids) -> Result<Ruling> {
        let mut ruling = Ruling { skipped_steps: self.skipped_steps.clone(), ..Ruling::default() };
        let hub = || Reader::new(lake, engine, entity);
        match self.verdict {
            Verdict::Resubmit => {}
            // An entry that waits for approval names the record that it would change, unless it would create one.
            Verdict::Approve => {
                ruling
                    .approved
                    .extend(hub()?.candidates(chosen)?.into_iter().map(|(id, own)| (id, own.first().copied())));
            }
            Verdict::Create => ruling.placement = Some(Placement::NewRecord),
            Verdict::Match(id) => ruling.placement = Some(Placement::Record(hub()?.live_survivor_of(id)?)),
            Verdict::MatchCandidate => ruling.matched = hub()?.sole_candidates(chosen)?,
        }
        Ok(ruling)
    }

    /// Those of the `chosen` entries that it is an answer to. It must be one to each that is `named`.
    pub(crate) fn fitting(
        &self,
        lake: &Lake,
        engine: &Engine,
        entity: &str,
        chosen: &Ids,
        named: &[i64],
    ) -> Result<Ids> {
        let open = &Open::of(lake, entity)?;
        let with = |causes: &[Cause]| -> Result<Ids> {
            let names = Vec::from_iter(causes.iter().map(|cause| cause.name())).join("', '");
            let condition = Some(format!("{CAUSE} IN ('{names}')"));
            Ok(chosen & &Choice { ids: Vec::new(), condition }.ids(lake, entity, open)?)
        };
        let (fitting, objection) = match self.verdict {
            // As it stands, a repeated key would overwrite the row that counted. That takes naming it.
            Verdict::Resubmit
                if named.is_empty() && self.values.is_empty() && open.schema.index_of(OPERATION).is_err() =>
            {
                return Ok(chosen - &with(&[Cause::DuplicateKey])?);
            }
            Verdict::Resubmit => return Ok(chosen.clone()),
            Verdict::Approve => (with(&Cause::APPROVALS)?, "waits for something other than approval"),
            Verdict::Create | Verdict::Match(_) => (
                chosen - &with(&[Cause::RequiresEndDateApproval])?,
                "is a delete, and can only be approved or rejected",
            ),
            Verdict::MatchCandidate => {
                let matched = Reader::new(lake, engine, entity)?.sole_candidates(&with(&DOUBTFUL_MATCHES)?)?;
                (matched.into_keys().collect(), "has no single candidate to match")
            }
        };
        match named.iter().find(|id| chosen.contains(*id) && !fitting.contains(*id)) {
            Some(id) => Err(Problem::new(format!("the entry {id} {objection}"))
                .hint(format!("`quarantine show {entity} {id}` says what can be done"))
                .refused()),
            None => Ok(fitting),
        }
    }
}

impl Reader<'_> {
    /// For each of some entries, its candidates or the records that they have been merged into.
    fn candidates(&self, chosen: &Ids) -> Result<BTreeMap<i64, BTreeSet<i64>>> {
        let survivors: HashMap<_, _> = self.desk().read(|store| store.merges())?.into_iter().collect();
        let (open, mut candidates) = (Open::of(self.lake, &self.model.entity)?, BTreeMap::new());
        for entries in open.read(&columns(&open.schema, [QUARANTINE_ID, CANDIDATES])?) {
            let entries = entries?;
            for (row, id) in quarantine::ids_of(&entries).iter().enumerate().filter(|(_, id)| chosen.contains(*id)) {
                let own = entries[CANDIDATES].as_list::<i32>().value(row);
                let own = own.as_primitive::<Int64Type>().values().iter();
                candidates.insert(*id, own.map(|id| *survivors.get(id).unwrap_or(id)).collect());
            }
        }
        Ok(candidates)
    }

    /// Those of some entries that have just one live candidate, each with it.
    fn sole_candidates(&self, chosen: &Ids) -> Result<BTreeMap<i64, i64>> {
        let live = self.choose(&Choice::default())?;
        let sole = |(entry, candidates): (i64, BTreeSet<i64>)| {
            let mut candidates = candidates.into_iter().filter(|id| live.binary_search(id).is_ok());
            candidates.next().filter(|_| candidates.next().is_none()).map(|id| (entry, id))
        };
        Ok(self.candidates(chosen)?.into_iter().filter_map(sole).collect())
    }
}
