//! One call that is being bound: its arguments, and the means to check them and to attach a kernel.

use std::sync::Arc;

use arrow::datatypes::DataType;

use super::batch::{Batch, Computed};
use super::cast::cast;
use super::node::{Bound, Kernel, Node, Operation, Traits};
use super::prepared::Prepared;
use super::time::Zone;
use super::types::{DAY_TIME, DAYS, casts_implicitly, common_type, type_name};
use super::{RuleError, functions};

/// A function or operator applied to typed arguments.
#[derive(Debug, Clone)]
pub(super) struct Call {
    /// The name as it was called, in lower case.
    pub(super) name: &'static str,
    pub(super) arguments: Vec<Node>,
    pub(super) zone: Zone,
    pub(super) traits: Traits,
}

impl Call {
    pub(super) fn count(&self) -> usize {
        self.arguments.len()
    }

    pub(super) fn argument(&self, index: usize) -> Node {
        self.arguments[index].clone()
    }

    pub(super) fn type_of(&self, index: usize) -> &DataType {
        self.arguments[index].data_type()
    }

    /// Binds another function, for those that are defined in terms of others.
    pub(super) fn apply(&self, name: &str, arguments: impl Into<Vec<Node>>) -> Bound {
        functions::bind(name, arguments.into(), self.zone)
    }

    pub(super) fn error(&self, problem: impl std::fmt::Display) -> RuleError {
        RuleError::new(format!("`{}` {problem}", self.name))
    }

    /// The error for arguments whose types do not go together.
    pub(super) fn mismatch(&self) -> RuleError {
        let types: Vec<_> = self.arguments.iter().map(|argument| type_name(argument.data_type())).collect();
        self.error(format_args!("does not apply to ({})", types.join(", "))).with_hint("convert a value with CAST")
    }

    /// Casts one argument, if Spark would without being told to.
    pub(super) fn coerce(mut self, index: usize, to: &DataType) -> Result<Self, RuleError> {
        if !casts_implicitly(self.type_of(index), to) {
            let (wanted, found) = (type_name(to), type_name(self.type_of(index)));
            let problem = self.error(format_args!("takes {wanted} as argument {}, not {found}", index + 1));
            return Err(problem.with_hint("convert it with CAST"));
        }
        self.arguments[index] = cast(self.argument(index), to, self.zone)?;
        Ok(self)
    }

    /// Casts every argument, if Spark would without being told to.
    pub(super) fn coerce_all(self, to: &DataType) -> Result<Self, RuleError> {
        (0..self.count()).try_fold(self, |call, index| call.coerce(index, to))
    }

    /// Casts the arguments at `indexes` to their common type.
    pub(super) fn unify(mut self, indexes: impl Iterator<Item = usize> + Clone) -> Result<Self, RuleError> {
        let common =
            indexes.clone().try_fold(DataType::Null, |common, index| common_type(&common, self.type_of(index)));
        let common = common.ok_or_else(|| self.mismatch())?;
        for index in indexes {
            self.arguments[index] = cast(self.argument(index), &common, self.zone)?;
        }
        Ok(self)
    }

    /// Casts every argument to their common type.
    pub(super) fn unify_all(self) -> Result<Self, RuleError> {
        let count = self.count();
        self.unify(0..count)
    }

    /// Turns each `INTERVAL DAY` into the `INTERVAL DAY TO SECOND` in which intervals are computed.
    pub(super) fn days_as_time(mut self) -> Result<Self, RuleError> {
        for argument in self.arguments.iter_mut().filter(|argument| *argument.data_type() == DAYS) {
            *argument = cast(argument.clone(), &DAY_TIME, self.zone)?;
        }
        Ok(self)
    }

    pub(super) fn constant_text(&self, index: usize) -> Result<&str, RuleError> {
        self.arguments[index].as_text().ok_or_else(|| self.needs_constant(index, "string"))
    }

    pub(super) fn constant_integer(&self, index: usize) -> Result<i64, RuleError> {
        self.arguments[index].as_integer().ok_or_else(|| self.needs_constant(index, "integer"))
    }

    fn needs_constant(&self, index: usize, kind: &str) -> RuleError {
        self.error(format_args!("takes a constant {kind} as argument {}", index + 1))
    }

    /// Prepares a text argument: now if it is constant, so that a bad one is refused with the rule, or else by row.
    pub(super) fn prepare<T>(
        &self,
        argument: usize,
        prepare: impl Fn(&str) -> Result<T, RuleError> + Send + Sync + 'static,
    ) -> Result<Prepared<T>, RuleError> {
        let constant = self.arguments[argument].as_text().map(&prepare).transpose()?;
        Ok(Prepared::new(argument, constant, prepare))
    }

    /// Has the kernel run on rows with null arguments too.
    pub(super) fn seeing_nulls(self) -> Self {
        self.seeing_nulls_from(0)
    }

    /// Has the kernel run on rows with null arguments too, but for those before `first`.
    pub(super) fn seeing_nulls_from(mut self, first: usize) -> Self {
        self.traits.sees_nulls_from = Some(first);
        self
    }

    /// Finishes the call with its result type and kernel.
    pub(super) fn returns(
        self,
        data_type: DataType,
        run: impl Fn(&Batch) -> Computed + Send + Sync + 'static,
    ) -> Bound {
        let kernel = Kernel { run: Arc::new(run), traits: self.traits };
        Ok(Node::new(Operation::Kernel(kernel), self.arguments, data_type))
    }

    /// Finishes a call whose result has the type of its first argument.
    pub(super) fn returns_same(self, run: impl Fn(&Batch) -> Computed + Send + Sync + 'static) -> Bound {
        let data_type = self.type_of(0).clone();
        self.returns(data_type, run)
    }

    /// Binds the call so that its own faults give null, as the `try_` functions do.
    pub(super) fn leniently(self, bind: impl FnOnce(Call) -> Bound) -> Bound {
        let inputs = self.arguments.clone();
        Ok(bind(self)?.lenient_above(&inputs))
    }
}
