//! Which entities wait for a steward's approval. Each is judged at its turn, against the records as they are by then.

mod gate;

use super::incoming::Incoming;
use super::plan::Plan;
use super::reasons::Refusal;
use super::records::Records;
use super::store::BaseVersions;
use super::values::Cell;
use crate::compile::Demand;
use crate::exec::Cause;
use crate::text;
use gate::{Answer, Case, Gate};

/// The most changed fields that a reason spells out.
const MOST_FIELDS: usize = 8;

/// What a valid entity is about to do.
#[derive(Clone, Copy)]
pub(super) enum Proposal {
    Create,
    /// Give this record values, through the link that it has or a new one.
    Update(u32),
    Unlink(u32),
    EndDate(u32),
}

impl Proposal {
    pub(super) fn record(self) -> Option<u32> {
        match self {
            Self::Create => None,
            Self::Update(record) | Self::Unlink(record) | Self::EndDate(record) => Some(record),
        }
    }
}

/// The approvals that one source needs.
pub(super) struct Approvals<'a> {
    plan: &'a Plan<'a>,
    create: Option<Gate<'a>>,
    update: Option<Gate<'a>>,
    delete: Option<Gate<'a>>,
    /// The fields whose changes `update` is about.
    guarded: Vec<usize>,
    bases: Option<BaseVersions>,
}

impl<'a> Approvals<'a> {
    /// `None` if nothing in the batch can need approval.
    pub(super) fn new(plan: &'a Plan<'a>, incoming: &'a Incoming<'a>, bases: Option<BaseVersions>) -> Option<Self> {
        let gate = |demand: &'a Option<Demand>| demand.as_ref().map(|demand| Gate::new(plan, incoming, demand));
        let [create, update, delete] =
            [&plan.approvals.create, &plan.approvals.update, &plan.approvals.delete].map(gate);
        let named = &plan.source.approval.fields;
        let is_guarded = |field: &usize| named.is_empty() || named.iter().any(|n| n == plan.fields[*field].name());
        let guarded = (0..plan.fields.len()).filter(is_guarded).collect();
        let is_needed = create.is_some() || update.is_some() || delete.is_some() || bases.is_some();
        is_needed.then_some(Self { plan, create, update, delete, guarded, bases })
    }

    /// Refuses an entity that must wait. `foresee` guesses the record of a later entity.
    pub(super) fn judge(
        &mut self,
        records: &Records,
        entity: u32,
        proposal: Proposal,
        foresee: &dyn Fn(u32) -> Option<u32>,
    ) -> Result<(), Refusal<'a>> {
        let hides_values = self.plan.hides_values;
        let ask = |gate: &mut Option<Gate>, case: Case| {
            let gate = gate.as_mut()?;
            match (gate.ask(records, case, foresee), gate.rule.map(|rule| rule.sql().trim())) {
                (Answer::No, _) => None,
                (_, None) => Some(String::new()),
                (Answer::Unknown(_), Some(sql)) if hides_values => Some(format!(", since `{sql}` cannot be evaluated")),
                (Answer::Unknown(error), Some(sql)) => Some(format!(", since `{sql}` cannot be evaluated ({error})")),
                (Answer::Yes, Some(sql)) => Some(format!(", since `{sql}` is true")),
            }
        };
        let id = |record: u32| records.record(record).id;
        let (cause, record, deed, grounds) = match proposal {
            Proposal::Create => {
                let Some(grounds) = ask(&mut self.create, (entity, None)) else { return Ok(()) };
                (Cause::RequiresApproval, None, "create a golden record".into(), grounds)
            }
            Proposal::Unlink(record) | Proposal::EndDate(record) => {
                let Some(grounds) = ask(&mut self.delete, (entity, Some(record))) else { return Ok(()) };
                let verb = if matches!(proposal, Proposal::Unlink(_)) { "delete its link to" } else { "end-date" };
                (Cause::RequiresEndDateApproval, Some(record), format!("{verb} golden record {}", id(record)), grounds)
            }
            Proposal::Update(record) => {
                let changed = || self.guarded.iter().copied().filter(|field| changes(records, entity, record, *field));
                let is_change = self.update.is_some() && changed().next().is_some();
                let grounds = if is_change { ask(&mut self.update, (entity, Some(record))) } else { None };
                let (cause, fields, grounds) = match grounds {
                    Some(grounds) => (Cause::RequiresUpdateApproval, changed().collect(), grounds),
                    None => {
                        let Some((batch, fields)) = self.put_back(records, entity, record) else { return Ok(()) };
                        let grounds = format!(", since that puts back what it was sent in batch {batch}");
                        (Cause::RequiresUpdateWithBaseValueApproval, fields, grounds)
                    }
                };
                let deed =
                    format!("change golden record {}: {}", id(record), self.told(records, entity, record, &fields));
                (cause, Some(record), deed, grounds)
            }
        };
        let reason = format!("{} needs approval to {deed}{grounds}: approve it or reject it", self.plan.source_name);
        Err(Refusal {
            hot_key: None,
            entity,
            cause,
            reason: reason.into(),
            candidates: record.map(id).into_iter().collect(),
        })
    }

    /// For an entity that would take up a pending link: the batch of the base version, and the fields that it would
    /// change back to their base values.
    fn put_back(&self, records: &Records, entity: u32, record: u32) -> Option<(i64, Vec<usize>)> {
        let bases = self.bases.as_ref().filter(|_| records.record(record).own_links == 0)?;
        let (row, batch) = bases.find(records.record(record).id)?;
        let has_base_value = |field: &usize| {
            changes(records, entity, record, *field)
                && records.pool.bytes(*field, Cell(entity)) == bases.values[*field].bytes(row)
        };
        let fields: Vec<_> = (0..self.plan.fields.len()).filter(has_base_value).collect();
        (!fields.is_empty()).then_some((batch, fields))
    }

    fn told(&self, records: &Records, entity: u32, record: u32, fields: &[usize]) -> String {
        let shown = |field: usize, cell: Cell| match records.pool.place(field, cell) {
            None => "nothing".into(),
            Some(_) if self.plan.hides_values => text::HIDDEN.into(),
            Some((column, row)) => column.quoted(row),
        };
        let change = |field: &usize| {
            let (old, new) = (shown(*field, records.golden(record, *field)), shown(*field, Cell(entity)));
            format!("{} from {old} to {new}", self.plan.fields[*field].name())
        };
        let more = fields.len().checked_sub(MOST_FIELDS + 1).map(|more| format!("{} more", more + 1));
        fields.iter().take(MOST_FIELDS).map(change).chain(more).collect::<Vec<_>>().join(" and ")
    }
}

/// Whether an entity gives its link a value that is not the golden one, or withdraws the golden one.
///
/// A value that a more trusted source outranks counts too: it would survive, unapproved, once that source let go.
fn changes(records: &Records, entity: u32, record: u32, field: usize) -> bool {
    let (pool, sent, golden) = (&records.pool, Cell(entity), records.golden(record, field));
    let held = records.link_of(entity).map_or(Cell::EMPTY, |link| records.held(link, field));
    records.speaks_for(entity, field)
        && !pool.same(field, held, sent)
        && if pool.has(field, sent) { !pool.same(field, golden, sent) } else { pool.same(field, golden, held) }
}
