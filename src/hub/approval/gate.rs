//! One approval condition, asked about entities in their order.
//!
//! A condition reads golden values, which the entities before may have changed. So it is evaluated for a window of
//! entities at once, against the records that they will probably meet. An answer counts if its entity then meets those
//! very values, and is otherwise worked out alone.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray, new_null_array};
use arrow::datatypes::DataType;

use crate::compile::Demand;
use crate::error::Result;
use crate::hub::column::Column;
use crate::hub::incoming::Incoming;
use crate::hub::plan::Plan;
use crate::hub::records::Records;
use crate::hub::values::Cell;
use crate::rules::Rule;

const WINDOW: usize = 2048;

/// Whether a change waits for approval.
#[derive(Clone)]
pub(super) enum Answer {
    No,
    Yes,
    /// The condition cannot be evaluated, so nobody may say that it is false.
    Unknown(String),
}

/// An entity, and the record that it would change.
pub(super) type Case = (u32, Option<u32>);

/// A cell, and where its value was: a step may revise that at its entity's turn.
type Seen = (Cell, Option<(usize, usize)>);

/// Where a column of the condition comes from.
#[derive(Clone, Copy)]
enum Input {
    Id,
    Incoming(usize),
    Golden(usize),
}

pub(super) struct Gate<'a> {
    plan: &'a Plan<'a>,
    incoming: &'a Incoming<'a>,
    /// With none, every change waits.
    pub rule: Option<&'a Rule>,
    /// For each column that the rule reads.
    inputs: Vec<Input>,
    window: Range<u32>,
    /// By entity of the window and then input: what its answer was worked out from.
    seen: Vec<Seen>,
    answers: Vec<Answer>,
}

impl<'a> Gate<'a> {
    pub(super) fn new(plan: &'a Plan<'a>, incoming: &'a Incoming<'a>, demand: &'a Demand) -> Self {
        let rule = if let Demand::If(rule) = demand { Some(rule) } else { None };
        let attributes = plan.fields.len() + 1;
        let input = |column: &usize| match plan.fields.iter().position(|field| field.position == column % attributes) {
            None => Input::Id,
            Some(field) if *column < 2 * attributes => Input::Incoming(field),
            Some(field) => Input::Golden(field),
        };
        let inputs = rule.iter().flat_map(|rule| rule.columns()).map(input).collect();
        Self { plan, incoming, rule, inputs, window: 0..0, seen: Vec::new(), answers: Vec::new() }
    }

    /// `foresee` guesses the record of a later entity.
    pub(super) fn ask(&mut self, records: &Records, case: Case, foresee: &dyn Fn(u32) -> Option<u32>) -> Answer {
        let (Some(rule), (entity, _)) = (self.rule, case) else { return Answer::Yes };
        if entity >= self.window.end {
            self.window = entity..(entity as usize + WINDOW).min(self.incoming.len()) as u32;
            let cases = self.window.clone().map(|other| if other == entity { case } else { (other, foresee(other)) });
            self.seen = cases.flat_map(|case| self.see(records, case)).collect();
            self.answers = self.evaluate(rule, records, &self.seen, self.window.len());
        }
        let is_as_foreseen = |row: &usize| {
            let foreseen = &self.seen[row * self.inputs.len()..][..self.inputs.len()];
            self.see(records, case).eq(foreseen.iter().copied())
        };
        match entity.checked_sub(self.window.start).map(|row| row as usize).filter(is_as_foreseen) {
            Some(row) => self.answers[row].clone(),
            None => self.evaluate(rule, records, &Vec::from_iter(self.see(records, case)), 1).swap_remove(0),
        }
    }

    fn see(&self, records: &Records, (entity, record): Case) -> impl Iterator<Item = Seen> {
        self.inputs.iter().map(move |input| {
            let (field, cell) = match *input {
                Input::Id => return (Cell(entity), None),
                Input::Incoming(field) => (field, Cell(entity)),
                Input::Golden(field) => (field, record.map_or(Cell::EMPTY, |record| records.golden(record, field))),
            };
            (cell, records.pool.place(field, cell).map(|(column, row)| column.place(row)))
        })
    }

    fn evaluate(&self, rule: &Rule, records: &Records, seen: &[Seen], rows: usize) -> Vec<Answer> {
        let mut columns = vec![new_null_array(&DataType::Null, rows); 3 * (self.plan.fields.len() + 1)];
        for (number, (input, column)) in self.inputs.iter().zip(rule.columns()).enumerate() {
            let cells = seen.iter().map(|(cell, _)| *cell).skip(number).step_by(self.inputs.len());
            match self.gather(records, *input, cells) {
                Ok(values) => columns[*column] = values,
                Err(error) => return vec![Answer::Unknown(error.to_string()); rows],
            }
        }
        let evaluated = rule.evaluate(&columns, rows);
        let truth = evaluated.values.as_boolean();
        let answer = |row| if truth.is_valid(row) && truth.value(row) { Answer::Yes } else { Answer::No };
        let mut answers: Vec<_> = (0..rows).map(answer).collect();
        evaluated.errors.into_iter().for_each(|error| answers[error.row] = Answer::Unknown(error.message));
        answers
    }

    fn gather(&self, records: &Records, input: Input, cells: impl Iterator<Item = Cell>) -> Result<ArrayRef> {
        match input {
            Input::Id => {
                let ids = cells.map(|cell| Some((&self.incoming.identities.ids, cell.0 as usize)));
                Column::gather(&self.plan.id.data_type(), ids)
            }
            Input::Incoming(field) | Input::Golden(field) => {
                records.pool.gather(field, &self.plan.fields[field].data_type(), cells)
            }
        }
    }
}
