//! Which of its link's values an entity's `transform`, `derive` and `validate` rules need when it omits them.

use arrow::array::{Array, ArrayRef};
use arrow::buffer::BooleanBuffer;
use arrow::compute::interleave;

use super::{Context, Preparer};
use crate::error::Result;
use crate::exec::Judged;
use crate::exec::judge::{Amendment, Held, Judge};
use crate::hub::plan::{Field, Plan};
use crate::rules::Rule;

/// The rules of the row stages that an entity may give only a part of their inputs.
#[derive(Default)]
pub(in crate::hub) struct Recall {
    /// For each such rule, the attributes that it reads.
    inputs: Vec<Vec<usize>>,
    /// The fields that they read or derive.
    pub fields: Vec<usize>,
}

impl Recall {
    pub(in crate::hub) fn new(plan: &Plan, judge: &Judge) -> Self {
        let (mut recall, mut needed) = (Self::default(), Vec::new());
        let is_keyed = |at: &usize| plan.fields.iter().any(|f| f.position == *at && !f.attribute.key.is_empty());
        for (own, attribute) in judge.attributes.iter().enumerate() {
            let read = |rule: &Rule| Vec::from_iter(rule.columns().iter().map(|at| at % judge.attributes.len()));
            // A transform is due when its own attribute is sent, whatever it reads.
            let expression = attribute.expression.iter().map(read);
            let expression = expression.map(|inputs| [inputs, Vec::from_iter(attribute.source.map(|_| own))].concat());
            for inputs in expression.chain(attribute.validations.iter().map(|condition| read(&condition.rule))) {
                if inputs.iter().any(|input| *input != inputs[0] || is_keyed(input)) {
                    needed.extend(inputs.iter().copied().chain([own]));
                    recall.inputs.push(inputs);
                }
            }
        }
        recall.fields = (0..plan.fields.len()).filter(|at| needed.contains(&plan.fields[*at].position)).collect();
        recall
    }

    /// The rows that send some of a rule's inputs, and omit others.
    pub(super) fn partial(&self, run: &Judged) -> BooleanBuffer {
        self.inputs.iter().fold(BooleanBuffer::new_unset(run.len()), |partial, inputs| {
            let present = || inputs.iter().map(|input| run.present(*input));
            let some_but_not_all = present().reduce(|a, b| &a | &b).zip(present().reduce(|a, b| &a & &b));
            some_but_not_all.map_or(partial.clone(), |(some, all)| &partial | &(&some ^ &all))
        })
    }
}

impl Preparer<'_> {
    /// Some entities judged with what the steps have given them, and with what their links hold.
    pub(super) fn judged(&self, sent: &Judged, amendments: &[Amendment], context: Context) -> Result<Judged> {
        let run = if amendments.is_empty() { sent.clone() } else { self.judge.again(sent, amendments, &[])? };
        let held = self.recall.fields.iter().filter_map(|field| self.held(*field, &run, context).transpose());
        let held = held.collect::<Result<Vec<_>>>()?;
        if held.is_empty() { Ok(run) } else { self.judge.again(sent, amendments, &held) }
    }

    fn held(&self, number: usize, run: &Judged, context: Context) -> Result<Option<Held>> {
        let field = &self.plan.fields[number];
        let (is_legible, mut values) = (self.plan.is_legible(field), context.held.get(number).cloned().flatten());
        if let Some(edits) = run.edits(field.name()).filter(|edits| is_legible && edits.null_count() < edits.len()) {
            let merged = self.stored(number, run, context, &mut Vec::new())?;
            let picks: Vec<_> = (0..run.len()).map(|row| (usize::from(edits.is_valid(row)), row)).collect();
            let mix = |held: ArrayRef| interleave(&[&held, &merged], &picks);
            values = Some(values.map(mix).transpose()?.unwrap_or(merged));
        }
        Ok(values.map(|values| Held { attribute: field.position, values, is_legible }))
    }
}

impl Plan<'_> {
    /// Whether a rule can make of a stored value what it made of the one that was sent.
    pub(in crate::hub) fn is_legible(&self, field: &Field) -> bool {
        field.attribute.masking().is_none() && field.attribute.entity.is_none() && !self.has_own_references(field)
    }
}
