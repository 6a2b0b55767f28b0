//! Runs a bound tree over a batch.
//!
//! Every node yields an array as long as the batch (a constant yields one value), but only its *selected* rows mean
//! anything. Conditionals narrow the selection instead of filtering and scattering, and kernels skip what is not
//! selected, so a guarded row cannot fail.

use std::cell::RefCell;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, DictionaryArray, UInt32Array, new_null_array};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::compute::{and_kleene, concat, interleave, nullif, or_kleene, take};
use arrow::datatypes::{DataType, UInt32Type};
use arrow::error::ArrowError;

use super::batch::{Batch, Computed, expand};
use super::node::{Kernel, Node, Operation, Reads};
use super::{Evaluated, RowError};
use crate::exact::cast_exactly;

/// The rows that matter; `None` is all of them.
type Selection = Option<NullBuffer>;

/// Evaluates `root` for `rows` rows of `columns`.
pub(super) fn evaluate(root: &Node, columns: &[ArrayRef], rows: usize) -> Evaluated {
    evaluate_selected(root, Columns::All(columns), rows, &None)
}

fn evaluate_selected(root: &Node, columns: Columns, rows: usize, selection: &Selection) -> Evaluated {
    let mut evaluator = Evaluator { columns, rows, errors: Vec::new() };
    evaluator.run(root, selection).and_then(|values| evaluator.finish(&values)).unwrap_or_else(|error| Evaluated {
        values: new_null_array(root.data_type(), rows),
        errors: (0..rows).map(|row| RowError { row, message: error.to_string() }).collect(),
    })
}

#[derive(Clone, Copy)]
enum Columns<'a> {
    All(&'a [ArrayRef]),
    /// The values of the one dictionary that a subtree reads.
    Only(&'a ArrayRef),
}

struct Evaluator<'a> {
    columns: Columns<'a>,
    rows: usize,
    /// In the order in which they were met, so a row's first error comes first.
    errors: Vec<RowError>,
}

impl<'a> Evaluator<'a> {
    fn finish(mut self, values: &ArrayRef) -> Result<Evaluated, ArrowError> {
        let mut values = expand(values, self.rows)?;
        if !self.errors.is_empty() {
            self.errors.sort_by_key(|error| error.row);
            self.errors.dedup_by_key(|error| error.row);
            let mut failed = vec![false; self.rows];
            self.errors.iter().for_each(|error| failed[error.row] = true);
            if !values.data_type().is_null() {
                values = nullif(&values, &BooleanArray::from(failed))?;
            }
        }
        Ok(Evaluated { values, errors: self.errors })
    }

    /// A node's values. Text may be dictionary-encoded.
    fn run(&mut self, node: &Node, selection: &Selection) -> Computed {
        stacker::maybe_grow(128 << 10, 2 << 20, || self.compute(node, selection))
    }

    fn compute(&mut self, node: &Node, selection: &Selection) -> Computed {
        if let Some(dictionary) = self.short_dictionary(node) {
            return self.per_dictionary_value(node, dictionary, selection);
        }
        match node.operation() {
            Operation::Constant(value) => Ok(Arc::clone(value)),
            Operation::Column(index) => self.column(*index, node.data_type()),
            _ if self.rows == selection.as_ref().map_or(0, NullBuffer::null_count) => {
                Ok(new_null_array(node.data_type(), self.rows))
            }
            Operation::Kernel(kernel) => self.kernel(node, kernel, selection),
            Operation::Case => self.case(node.arguments(), selection),
            Operation::Coalesce => self.coalesce(node.arguments(), selection),
            Operation::And => self.connect(node.arguments(), selection, false),
            Operation::Or => self.connect(node.arguments(), selection, true),
        }
    }

    /// A node's values, never dictionary-encoded.
    fn plain(&mut self, node: &Node, selection: &Selection) -> Computed {
        decode(self.run(node, selection)?)
    }

    fn input(&self, index: usize) -> Option<&'a ArrayRef> {
        let column = match self.columns {
            Columns::All(columns) => columns.get(index),
            Columns::Only(column) => Some(column),
        };
        column.filter(|column| column.len() == self.rows)
    }

    fn column(&self, index: usize, declared: &DataType) -> Computed {
        let column = self
            .input(index)
            .ok_or_else(|| ArrowError::InvalidArgumentError(format!("column {index} lacks {} rows", self.rows)))?;
        if column.data_type() == declared || (*declared == DataType::Utf8View && as_dictionary(column).is_some()) {
            return Ok(Arc::clone(column));
        }
        cast_exactly(column, declared)
    }

    fn kernel(&mut self, node: &Node, kernel: &Kernel, selection: &Selection) -> Computed {
        let mut live = selection.clone();
        let mut order: Vec<_> = node.arguments().iter().enumerate().collect();
        if kernel.traits.right_to_left {
            order.reverse();
        }
        let mut arguments = Vec::with_capacity(order.len());
        for (index, argument) in order {
            // As in Spark, a null argument spares the later ones from being evaluated.
            let values = self.plain(argument, &live)?;
            if kernel.traits.sees_nulls_from.is_none_or(|first| index < first) {
                live = NullBuffer::union(live.as_ref(), self.nulls(&values).as_ref());
            }
            arguments.push(values);
        }
        if kernel.traits.right_to_left {
            arguments.reverse();
        }
        if live.as_ref().is_some_and(|live| live.null_count() == self.rows) {
            return Ok(new_null_array(node.data_type(), self.rows));
        }
        let errors = (!kernel.traits.lenient).then(RefCell::default);
        let batch = Batch { arguments: &arguments, rows: self.rows, live, output: node.data_type(), errors };
        let values = (kernel.run)(&batch).unwrap_or_else(|error| {
            batch.for_each(|_| Err(error.to_string().into()));
            new_null_array(node.data_type(), batch.rows)
        });
        self.errors.extend(batch.errors.into_iter().flat_map(RefCell::into_inner));
        Ok(values)
    }

    /// Which rows of `values` are null, if any is.
    fn nulls(&self, values: &ArrayRef) -> Option<NullBuffer> {
        let nulls = values.logical_nulls().filter(|nulls| nulls.null_count() > 0)?;
        Some(if nulls.len() == self.rows { nulls } else { NullBuffer::new_null(self.rows) })
    }

    fn condition(&mut self, node: &Node, selection: &Selection) -> Result<BooleanArray, ArrowError> {
        Ok(expand(&self.run(node, selection)?, self.rows)?.as_boolean().clone())
    }

    /// `AND` (decided by false) or `OR` (decided by true).
    fn connect(&mut self, operands: &[Node], selection: &Selection, decisive: bool) -> Computed {
        let mut result = self.condition(&operands[0], selection)?;
        for operand in &operands[1..] {
            let next = self.condition(operand, &narrow(selection, !&rows_where(&result, decisive)))?;
            result = if decisive { or_kleene(&result, &next) } else { and_kleene(&result, &next) }?;
        }
        Ok(Arc::new(result))
    }

    fn case(&mut self, arguments: &[Node], selection: &Selection) -> Computed {
        let (mut remaining, mut choices) = (selection.clone(), Vec::new());
        for branch in arguments.chunks(2) {
            let [condition, result] = branch else {
                choices.push((self.plain(&branch[0], &remaining)?, remaining.clone()));
                break;
            };
            let holds = rows_where(&self.condition(condition, &remaining)?, true);
            let chosen = narrow(&remaining, holds.clone());
            choices.push((self.plain(result, &chosen)?, chosen));
            remaining = narrow(&remaining, !&holds);
        }
        self.merge(&choices)
    }

    fn coalesce(&mut self, arguments: &[Node], selection: &Selection) -> Computed {
        let (mut remaining, mut choices) = (selection.clone(), Vec::new());
        for argument in arguments {
            let values = self.plain(argument, &remaining)?;
            let Some(nulls) = self.nulls(&values) else {
                choices.push((values, remaining));
                break;
            };
            choices.push((values, narrow(&remaining, nulls.inner().clone())));
            remaining = narrow(&remaining, !nulls.inner());
        }
        self.merge(&choices)
    }

    /// Takes each row from the choice that selects it, or else from the last.
    fn merge(&self, choices: &[(ArrayRef, Selection)]) -> Computed {
        if let Some((values, _)) = choices.iter().find(|(_, rows)| rows.is_none() || choices.len() == 1) {
            return expand(values, self.rows);
        }
        let source = |choice: usize, row: usize| (choice, if choices[choice].0.len() == 1 { 0 } else { row });
        let last = choices.len() - 1;
        let mut sources: Vec<_> = (0..self.rows).map(|row| source(last, row)).collect();
        for (choice, (_, rows)) in choices[..last].iter().enumerate() {
            rows.iter().flat_map(NullBuffer::valid_indices).for_each(|row| sources[row] = source(choice, row));
        }
        interleave(&choices.iter().map(|(values, _)| values.as_ref()).collect::<Vec<_>>(), &sources)
    }

    /// The one column that `node` computes from, if it is a dictionary with clearly fewer values than rows.
    fn short_dictionary(&self, node: &Node) -> Option<&'a DictionaryArray<UInt32Type>> {
        let (Reads::One(index), false) = (node.reads(), node.arguments().is_empty()) else { return None };
        as_dictionary(self.input(index)?).filter(|dictionary| dictionary.values().len() < self.rows / 2)
    }

    fn per_dictionary_value(
        &mut self,
        node: &Node,
        dictionary: &DictionaryArray<UInt32Type>,
        selection: &Selection,
    ) -> Computed {
        let (keys, mut values) = (dictionary.keys(), Arc::clone(dictionary.values()));
        let null_slot = values.len();
        if keys.null_count() > 0 {
            values = concat(&[&values, &new_null_array(values.data_type(), 1)])?;
        }
        let results = evaluate_selected(node, Columns::Only(&values), values.len(), &None);
        let slot = |row: usize| if keys.is_valid(row) { keys.value(row) as usize } else { null_slot };

        if !results.errors.is_empty() {
            let mut messages = vec![None; values.len()];
            results.errors.iter().for_each(|error| messages[error.row] = Some(&error.message));
            let selected = (0..self.rows).filter(|&row| selection.as_ref().is_none_or(|rows| rows.is_valid(row)));
            let failed = selected.filter_map(|row| Some(RowError { row, message: messages[slot(row)]?.clone() }));
            self.errors.extend(failed);
        }

        let null_gives_value = keys.null_count() > 0 && results.values.is_valid(null_slot);
        let keys = if null_gives_value { (0..self.rows).map(|row| slot(row) as u32).collect() } else { keys.clone() };
        let results = if null_gives_value { results.values } else { results.values.slice(0, null_slot) };
        spread(results, keys)
    }
}

/// The result for each key: text as a dictionary with its nulls in the keys, anything else in full.
fn spread(results: ArrayRef, keys: UInt32Array) -> Computed {
    if let Some(flags) = results.as_boolean_opt().filter(|flags| flags.null_count() == 0) {
        let (table, slots): (Vec<bool>, &[u32]) = (flags.values().iter().collect(), keys.values());
        let bits = BooleanBuffer::collect_bool(slots.len(), |row| table.get(slots[row] as usize) == Some(&true));
        return Ok(Arc::new(BooleanArray::new(bits, keys.nulls().cloned())));
    }
    if *results.data_type() != DataType::Utf8View {
        return take(&results, &keys, None);
    }
    let encoded = DictionaryArray::try_new(keys, results)?;
    if encoded.values().null_count() == 0 {
        return Ok(Arc::new(encoded));
    }
    let keys = UInt32Array::new(encoded.keys().values().clone(), encoded.logical_nulls());
    Ok(Arc::new(DictionaryArray::try_new(keys, Arc::clone(encoded.values()))?))
}

fn as_dictionary(column: &ArrayRef) -> Option<&DictionaryArray<UInt32Type>> {
    column.as_dictionary_opt().filter(|dictionary| *dictionary.values().data_type() == DataType::Utf8View)
}

/// Dictionary-encoded text as plain text; anything else as it is.
pub(super) fn decode(values: ArrayRef) -> Computed {
    match as_dictionary(&values) {
        Some(dictionary) => take(dictionary.values(), dictionary.keys(), None),
        None => Ok(values),
    }
}

/// The rows where `condition` is `value`, and so not null.
fn rows_where(condition: &BooleanArray, value: bool) -> BooleanBuffer {
    let bits = if value { condition.values().clone() } else { !condition.values() };
    condition.nulls().map_or_else(|| bits.clone(), |nulls| &bits & nulls.inner())
}

fn narrow(selection: &Selection, rows: BooleanBuffer) -> Selection {
    NullBuffer::union(selection.as_ref(), Some(&NullBuffer::new(rows))).filter(|rows| rows.null_count() > 0)
}
