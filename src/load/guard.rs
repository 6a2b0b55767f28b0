//! The reasons not to commit a batch whose rows have all been judged.

use super::Request;
use crate::error::{Place, Problem, Result};
use crate::exec::Tally;
use crate::lake::Area;
use crate::model::{Fill, Step};

/// Fails if what was counted says that the input as a whole is not what the step expects.
pub(crate) fn check_outcome(request: &Request<'_>, step: &Step, tally: &Tally) -> Result<()> {
    for delivery in request.deliveries {
        delivery.check_unchanged()?;
        for (attribute, spellings) in tally.spellings.get(&delivery.id).into_iter().flatten() {
            if let Some(objection) = spellings.objection() {
                return Err(Problem::new(format!("`{attribute}` {objection}"))
                    .at(Place::file(delivery.name()))
                    .refused());
            }
        }
    }

    let (counts, rows) = (&tally.counts, &tally.counts.rows);
    let faulty = rows.quarantined - tally.awaiting_steward;
    if step.max_quarantined.is_exceeded(faulty, rows.read) {
        let causes =
            counts.causes.iter().map(|(cause, count)| format!("{count} {cause}, such as: {}", counts.examples[cause]));
        let message = format!(
            "{faulty} of {} rows would be quarantined, and `max_quarantined` is {} ({})",
            rows.read,
            step.max_quarantined,
            causes.collect::<Vec<_>>().join("; "),
        );
        let enough = (faulty * 100).div_ceil(rows.read);
        let hint = format!(
            "fix the input or the model, or allow them with `max_quarantined: {enough}%` (for `load`, `--max-quarantined {enough}%`)"
        );
        return Err(Problem::new(message).hint(hint).refused());
    }

    let has_rows =
        request.snapshot().table(&Area::Data.table(&request.model.entity)).is_some_and(|table| table.rows() > 0);
    if request.mode == Fill::Replace && rows.accepted == 0 && has_rows && !step.allow_empty {
        let message = format!("`replace` would empty `{}`: the input has no accepted row", request.model.entity);
        return Err(Problem::new(message)
            .hint("if that is meant, set `allow_empty: true` (for `load`, `--allow-empty`)")
            .refused());
    }
    Ok(())
}
