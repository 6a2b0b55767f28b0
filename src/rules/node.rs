//! The typed tree that a rule is bound to.

use std::fmt;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Int32Array, StringViewArray, new_null_array};
use arrow::datatypes::{DataType, Int64Type};

use super::RuleError;
use super::batch::{Batch, Computed};
use super::evaluate::evaluate;

/// A bound expression, or why it could not be bound.
pub(super) type Bound = Result<Node, RuleError>;

/// A typed expression. Clones share the tree.
#[derive(Clone)]
pub(super) struct Node(Arc<Inner>);

struct Inner {
    operation: Operation,
    arguments: Vec<Node>,
    data_type: DataType,
    reads: Reads,
    size: usize,
}

/// What a node does with its arguments.
#[derive(Clone)]
pub(super) enum Operation {
    Column(usize),
    /// An array of one value.
    Constant(ArrayRef),
    Kernel(Kernel),
    /// Conditions and results in turn, then the result for the remaining rows.
    Case,
    Coalesce,
    And,
    Or,
}

/// A function over whole batches.
#[derive(Clone)]
pub(super) struct Kernel {
    pub(super) run: Arc<dyn Fn(&Batch) -> Computed + Send + Sync>,
    pub(super) traits: Traits,
}

/// How a kernel departs from the usual: null in, null out, and a fault is an error.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Traits {
    /// The first argument from which on a null is for the kernel to handle.
    pub(super) sees_nulls_from: Option<usize>,
    /// Its own faults give null, as in the `try_` functions. Those of its arguments are still errors.
    pub(super) lenient: bool,
    /// Its last argument is evaluated first.
    pub(super) right_to_left: bool,
    /// It gives a new value for every row, so it is neither folded nor run per dictionary value.
    pub(super) volatile: bool,
}

/// What a subtree's value depends on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Reads {
    Nothing,
    One(usize),
    More,
}

impl Reads {
    fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::Nothing, reads) | (reads, Self::Nothing) => reads,
            _ if self == other => self,
            _ => Self::More,
        }
    }
}

impl Node {
    /// A node over `arguments`, folded to a constant if it reads no column and does not fail.
    pub(super) fn new(operation: Operation, arguments: Vec<Node>, data_type: DataType) -> Self {
        let own = match &operation {
            Operation::Column(index) => Reads::One(*index),
            Operation::Kernel(kernel) if kernel.traits.volatile => Reads::More,
            _ => Reads::Nothing,
        };
        let reads = arguments.iter().fold(own, |reads, argument| reads.and(argument.reads()));
        let size = arguments.iter().fold(1_usize, |size, argument| size.saturating_add(argument.size()));
        let foldable = matches!(operation, Operation::Case | Operation::Coalesce | Operation::And | Operation::Or)
            || (matches!(operation, Operation::Kernel(_)) && arguments.iter().all(|node| node.value().is_some()));
        let node = Self(Arc::new(Inner { operation, arguments, data_type, reads, size }));
        if foldable && reads == Reads::Nothing {
            let folded = evaluate(&node, &[], 1);
            if folded.errors.is_empty() {
                return Self::constant(folded.values);
            }
        }
        node
    }

    /// A null-propagating kernel over `arguments`.
    pub(super) fn kernel(
        arguments: Vec<Node>,
        data_type: DataType,
        run: impl Fn(&Batch) -> Computed + Send + Sync + 'static,
    ) -> Self {
        Self::new(Operation::Kernel(Kernel { run: Arc::new(run), traits: Traits::default() }), arguments, data_type)
    }

    /// A null-propagating kernel over this node alone.
    pub(super) fn map(self, data_type: DataType, run: impl Fn(&Batch) -> Computed + Send + Sync + 'static) -> Self {
        Self::kernel(vec![self], data_type, run)
    }

    /// This tree with null in place of the faults of every kernel above `inputs`.
    pub(super) fn lenient_above(&self, inputs: &[Node]) -> Self {
        if self.arguments().is_empty() || inputs.iter().any(|input| Arc::ptr_eq(&input.0, &self.0)) {
            return self.clone();
        }
        let mut operation = self.operation().clone();
        if let Operation::Kernel(kernel) = &mut operation {
            kernel.traits.lenient = true;
        }
        let arguments = self.arguments().iter().map(|argument| argument.lenient_above(inputs)).collect();
        Self::new(operation, arguments, self.data_type().clone())
    }

    pub(super) fn column(index: usize, data_type: DataType) -> Self {
        Self::new(Operation::Column(index), Vec::new(), data_type)
    }

    pub(super) fn constant(value: ArrayRef) -> Self {
        let data_type = value.data_type().clone();
        Self::new(Operation::Constant(value), Vec::new(), data_type)
    }

    pub(super) fn null(data_type: &DataType) -> Self {
        Self::constant(new_null_array(data_type, 1))
    }

    pub(super) fn text(value: &str) -> Self {
        Self::constant(Arc::new(StringViewArray::from_iter_values([value])))
    }

    pub(super) fn int(value: i32) -> Self {
        Self::constant(Arc::new(Int32Array::from(vec![value])))
    }

    pub(super) fn boolean(value: bool) -> Self {
        Self::constant(Arc::new(BooleanArray::from(vec![value])))
    }

    pub(super) fn operation(&self) -> &Operation {
        &self.0.operation
    }

    pub(super) fn arguments(&self) -> &[Node] {
        &self.0.arguments
    }

    pub(super) fn data_type(&self) -> &DataType {
        &self.0.data_type
    }

    pub(super) fn reads(&self) -> Reads {
        self.0.reads
    }

    /// The number of steps in one evaluation. A shared subtree counts each time it is used.
    pub(super) fn size(&self) -> usize {
        self.0.size
    }

    /// The value of a constant, as an array of one.
    pub(super) fn value(&self) -> Option<&ArrayRef> {
        match self.operation() {
            Operation::Constant(value) => Some(value),
            _ => None,
        }
    }

    pub(super) fn is_null(&self) -> bool {
        self.value().is_some_and(|value| value.logical_null_count() > 0)
    }

    /// The value of a constant text that is not null.
    pub(super) fn as_text(&self) -> Option<&str> {
        self.value()?.as_string_view_opt()?.iter().next()?
    }

    /// The value of a constant integer that is not null.
    pub(super) fn as_integer(&self) -> Option<i64> {
        let value = self.value().filter(|value| value.data_type().is_integer())?;
        arrow::compute::cast(value, &DataType::Int64).ok()?.as_primitive::<Int64Type>().iter().next()?
    }

    /// The indexes of the columns that the tree reads, in ascending order.
    pub(super) fn columns(&self) -> Vec<usize> {
        let (mut columns, mut pending) = (Vec::new(), vec![self]);
        while let Some(node) = pending.pop() {
            if let Operation::Column(index) = node.operation() {
                columns.push(*index);
            }
            pending.extend(node.arguments());
        }
        columns.sort_unstable();
        columns.dedup();
        columns
    }
}

impl fmt::Debug for Node {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Node").field("data_type", self.data_type()).field("reads", &self.reads()).finish()
    }
}
