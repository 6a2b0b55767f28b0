//! What an edit gives each of its records. It is judged as a partial update is, with the golden record for the link.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Int64Array, UInt32Array};
use arrow::compute::{concat, nullif, take};

use super::HubStore;
use super::edit::Setting;
use super::files::SegmentFiles;
use super::segment::integers;
use crate::error::{Problem, Result};
use crate::exec::judge::{Amendment, Held, Judge};
use crate::exec::{Judged, Verdict};
use crate::hub::column::Column;
use crate::hub::incoming::sent_values;
use crate::hub::plan::{Field, Plan, steward_key};
use crate::hub::prepare::Recall;
use crate::hub::{Desk, items};
use crate::text;

/// Gives the golden id that some text means in a hub.
type Resolve<'a> = &'a dyn Fn(&str, &str) -> Result<i64>;

/// An edit, on its way through the segments of its records.
struct Edit<'a> {
    plan: &'a Plan<'a>,
    judge: &'a Judge,
    /// Its one row.
    sent: &'a Judged,
    resolve: Resolve<'a>,
    /// The fields that it gives, and those whose golden values some rule may need.
    given: Vec<usize>,
    recalled: Vec<usize>,
    /// The derived fields that follow from the given ones, each with all the fields that it comes from.
    derived: Vec<(usize, Vec<usize>)>,
    notes: BTreeSet<String>,
}

impl Desk<'_> {
    /// The values that the one row of `sent` gives some ascending records, with those that are derived from them, and
    /// notes on any that cannot follow. Fails if a record would break a rule.
    pub(crate) fn settings(
        &self,
        (judge, sent): (&Judge, &Judged),
        ids: &[i64],
        resolve: Resolve,
    ) -> Result<(Vec<Setting>, Vec<String>)> {
        let known = RefCell::new(HashMap::new());
        let resolve = &|entity: &str, text: &str| -> Result<i64> {
            let key = (entity.to_owned(), text.to_owned());
            let id = known.borrow().get(&key).copied().map_or_else(|| resolve(entity, text), Ok)?;
            known.borrow_mut().insert(key, id);
            Ok(id)
        };
        self.read(|store| {
            let mut edit = Edit::new(store.plan, judge, sent, resolve);
            let settings = if ids.is_empty() || edit.recalled.is_empty() && edit.derived.is_empty() {
                if sent.verdict(0) != Verdict::Accepted {
                    return Err(Problem::new(sent.reason(0)).refused());
                }
                let each = |(field, value): Setting| Ok((field, take(&value, &zeros(ids.len()), None)?));
                edit.given_values(sent)?.into_iter().map(each).collect::<Result<_>>()?
            } else {
                let parts = store.by_segment(ids).into_iter().map(|(files, ids)| edit.in_segment(store, files, ids));
                let parts = parts.collect::<Result<Vec<_>>>()?;
                let joined = |(at, (field, _)): (usize, &Setting)| {
                    Ok((*field, concat(&Vec::from_iter(parts.iter().map(|part| part[at].1.as_ref())))?))
                };
                parts[0].iter().enumerate().map(joined).collect::<Result<_>>()?
            };
            Ok((settings, edit.notes.into_iter().collect()))
        })
    }
}

fn zeros(count: usize) -> UInt32Array {
    UInt32Array::from(vec![0; count])
}

/// The attributes that one is derived from in the end, or else that one itself.
fn origins(judge: &Judge, attribute: usize) -> BTreeSet<usize> {
    let own = &judge.attributes[attribute];
    let Some(rule) = own.expression.as_ref().filter(|_| own.source.is_none()) else { return [attribute].into() };
    rule.columns().iter().flat_map(|column| origins(judge, column % judge.attributes.len())).collect()
}

impl<'a> Edit<'a> {
    fn new(plan: &'a Plan<'a>, judge: &'a Judge, sent: &'a Judged, resolve: Resolve<'a>) -> Self {
        let (computed, mut given): (Vec<_>, Vec<_>) =
            (0..plan.fields.len()).partition(|field| plan.fields[*field].attribute.derive.is_some());
        given.retain(|field| sent.present(plan.fields[*field].position).value(0));
        let (mut derived, mut notes) = (Vec::new(), BTreeSet::new());
        for field in computed {
            let origins = origins(judge, plan.fields[field].position);
            let inputs: Vec<_> =
                (0..plan.fields.len()).filter(|input| origins.contains(&plan.fields[*input].position)).collect();
            if !inputs.iter().any(|input| given.contains(input)) {
                continue;
            }
            if origins.contains(&plan.id.position) {
                let name = plan.fields[field].name();
                notes.insert(format!("`{name}` stays as it is: it is derived from an id, which only a link has"));
            } else {
                derived.push((field, inputs));
            }
        }
        Self { plan, judge, sent, resolve, given, recalled: Recall::new(plan, judge).fields, derived, notes }
    }

    fn given_values(&self, run: &Judged) -> Result<Vec<Setting>> {
        self.given.iter().map(|field| Ok((*field, self.stored(&self.plan.fields[*field], run)?))).collect()
    }

    /// A field's values as they are stored.
    fn stored(&self, field: &Field, run: &Judged) -> Result<ArrayRef> {
        let resolved = |field: &Field, texts: ArrayRef| -> Result<ArrayRef> {
            let Some(entity) = &field.attribute.entity else { return Ok(texts) };
            let texts = text::views(&texts)?;
            let ids = texts.iter().map(|text| text.map(|text| (self.resolve)(entity, text)).transpose());
            Ok(Arc::new(ids.collect::<Result<Int64Array>>()?))
        };
        let values = sent_values(field, run)?;
        let Some(lists) = values.as_list_opt() else { return resolved(field, values) };
        if run.edits(field.name()).is_some_and(|edits| edits.is_valid(0)) {
            let message = format!("an edit gives `{}` all its items, so they have no `_op`", field.name());
            return Err(Problem::new(message).refused());
        }
        let columns = field.items.iter().map(|item| resolved(item, items::columns(lists)[item.position].clone()));
        items::with_columns(lists, columns.collect::<Result<_>>()?)
    }

    /// The settings of some records of one segment.
    fn in_segment(&mut self, store: &HubStore, files: &SegmentFiles, ids: &[i64]) -> Result<Vec<Setting>> {
        let plan = self.plan;
        let rows_in = |all: &[i64], columns: &[ArrayRef]| -> Result<Vec<ArrayRef>> {
            let rows = UInt32Array::from_iter_values(ids.iter().map(|id| all.partition_point(|own| own < id) as u32));
            columns.iter().map(|column| Ok(take(column, &rows, None)?)).collect()
        };
        let mut segment = store.read_segment(files, |source| source == steward_key())?;
        let before = rows_in(&segment.ids, &segment.golden(plan)?)?;
        let held = self.recalled.iter().map(|number| {
            let field = &plan.fields[*number];
            Held { attribute: field.position, values: before[*number].clone(), is_legible: plan.is_legible(field) }
        });
        let (held, sent) = (Vec::from_iter(held), self.sent.take(&zeros(ids.len()))?);
        let run = self.judge.again(&sent, &[], &held)?;
        let mut settings = self.given_values(&run)?;

        let links = store.edited(&mut segment, ids, &settings)?;
        let edits = rows_in(integers(&links.golden_ids), &links.values)?;
        segment.sources.push(links);
        let after = rows_in(&segment.ids, &segment.golden(plan)?)?;
        let [golden, edits] = [&after, &edits].map(|all| Vec::from_iter(all.iter().cloned().map(Column::from)));
        let is_stewards = |field: usize, row: usize| edits[field].bytes(row) == golden[field].bytes(row);

        // Where the edit is withdrawn or outranked, the rules read the value that the record gets in its place.
        let mut amendments = Vec::new();
        for number in self.given.iter().copied().filter(|field| self.can_amend(*field)) {
            let (field, values) = (&plan.fields[number], &after[number]);
            let stands = (0..ids.len()).map(|row| Some(is_stewards(number, row) && field.default.is_none()));
            let stands = BooleanArray::from_iter(stands);
            let texts = if field.items.is_empty() { text::views(values)? } else { text::json(values)? };
            let texts = nullif(&text::nulls_as_empty(&texts), &stands)?.as_string_view().clone();
            amendments.extend((stands.false_count() > 0).then_some(Amendment { attribute: field.position, texts }));
        }
        let amended = if amendments.is_empty() { None } else { Some(self.judge.again(&sent, &amendments, &held)?) };
        // An outranked value counts once its rival goes, so it must be sound too.
        let run = amended.filter(|_| run.rejected_rows().next().is_none()).unwrap_or(run);
        if let Some(row) = run.rejected_rows().next() {
            let problem = Problem::new(format!("in golden record {}, {}", ids[row], run.reason(row)));
            return Err(match run.verdict(row) {
                Verdict::RuleError => problem.hint("`--set` can give each field that the rule needs").refused(),
                _ => problem.refused(),
            });
        }

        for (number, inputs) in &self.derived {
            // With no steward's value behind it, it is the sources' to give again.
            let is_edited = |row| inputs.iter().any(|input| edits[*input].has(row) && is_stewards(*input, row));
            let (field, edited) = (&plan.fields[*number], Vec::from_iter((0..ids.len()).map(is_edited)));
            let (name, values) = (field.name(), self.stored(field, &run)?);
            for row in (0..ids.len()).filter(|row| edited[*row]) {
                let is_lost = |input: &&usize| {
                    self.given.contains(input) && !self.can_amend(**input) && !is_stewards(**input, row)
                };
                if let Some(input) = inputs.iter().find(is_lost) {
                    let (id, input) = (ids[row], plan.fields[*input].name());
                    let message = format!("`{name}` needs the `{input}` that a source gives golden record {id}");
                    let hint = "that is not kept as it was sent: withdraw the edits of its other inputs too";
                    return Err(Problem::new(message).hint(hint).refused());
                }
                if values.is_null(row) && golden[*number].bytes(row) != edits[*number].bytes(row) {
                    self.notes.insert(format!("`{name}` would be empty, and an edit cannot blank a source's value"));
                }
            }
            settings.push((*number, nullif(&values, &BooleanArray::from_iter(edited.iter().map(|is| Some(!is))))?));
        }
        Ok(settings)
    }

    /// Whether a golden value can be put before the rules in place of the one that the edit gives.
    fn can_amend(&self, field: usize) -> bool {
        let field = &self.plan.fields[field];
        self.plan.is_legible(field) && field.attribute.referenced().next().is_none()
    }
}
