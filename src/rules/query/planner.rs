//! Turns each call into a typed placeholder while DataFusion plans a query.
//!
//! Calls stay apart at this stage so that DataFusion can match them with `GROUP BY` and find the aggregates inside
//! them. `compile` then joins them up.

use arrow::datatypes::DataType;
use datafusion::common::{DFSchema, Result, ScalarValue, internal_err};
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};

use super::aggregate;
use crate::rules::node::{Bound, Node, Reads};
use crate::rules::time::Zone;
use crate::rules::types::canonical;
use crate::rules::{RuleError, functions, syntax};

#[derive(Debug)]
pub(super) struct CallPlanner {
    pub(super) zone: Zone,
}

impl ExprPlanner for CallPlanner {
    fn plan_binary_op(&self, raw: RawBinaryExpr, schema: &DFSchema) -> Result<PlannerResult<RawBinaryExpr>> {
        let (true, Expr::Literal(name, _), Expr::InList(arguments)) = (raw.op == syntax::CALL, &raw.left, &raw.right)
        else {
            return Ok(PlannerResult::Original(raw));
        };
        let planned = match (name.to_string(), &arguments.list[..]) {
            (name, [function]) if name == aggregate::ADJUST => aggregate::adjust(self, function.clone(), schema),
            (name, arguments) => self.call(&name, arguments.to_vec(), schema),
        };
        planned.map(PlannerResult::Planned)
    }
}

impl CallPlanner {
    /// A call's value if it is constant, and otherwise its placeholder.
    pub(super) fn call(&self, name: &str, arguments: Vec<Expr>, schema: &DFSchema) -> Result<Expr> {
        let operands = arguments.iter().map(|argument| operand(argument, schema, 0));
        let node = functions::bind(name, operands.collect::<Result<_, _>>()?, self.zone)?;
        if let Some(value) = node.value() {
            return Ok(Expr::Literal(ScalarValue::try_from_array(value, 0)?, None));
        }
        let (data_type, signature) = (node.data_type().clone(), signature(&node));
        Ok(ScalarUDF::from(Placeholder { name: name.to_owned(), data_type, zone: self.zone, signature })
            .call(arguments))
    }
}

/// The signature of a node all of whose columns are column 0, so that only a volatile one reads more.
fn signature(node: &Node) -> Signature {
    Signature::user_defined(if node.reads() == Reads::More { Volatility::Volatile } else { Volatility::Immutable })
}

/// An expression that DataFusion computes, as a constant or as the column at `index`.
pub(super) fn operand(expression: &Expr, schema: &DFSchema, index: usize) -> Bound {
    // Asking DataFusion would name and type the whole subtree again.
    let found = Placeholder::of(expression)
        .map_or_else(|| expression.get_type(schema), |(call, _)| Ok(call.data_type.clone()))?;
    let data_type = canonical(&found).ok_or_else(|| RuleError::new(format!("the type {found} is not supported")))?;
    Ok(match expression {
        Expr::Literal(value, _) => Node::constant(arrow::compute::cast(&value.to_array()?, &data_type)?),
        _ => Node::column(index, data_type),
    })
}

/// A call that has been checked but not compiled.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct Placeholder {
    pub(super) name: String,
    pub(super) zone: Zone,
    data_type: DataType,
    signature: Signature,
}

impl Placeholder {
    /// The call that `expression` is, and its arguments.
    pub(super) fn of(expression: &Expr) -> Option<(&Self, &[Expr])> {
        let Expr::ScalarFunction(call) = expression else { return None };
        let function: &dyn std::any::Any = call.func.inner().as_ref() as &dyn ScalarUDFImpl;
        Some((function.downcast_ref()?, &call.args))
    }
}

impl ScalarUDFImpl for Placeholder {
    fn name(&self) -> &str {
        &self.name
    }

    fn schema_name(&self, arguments: &[Expr]) -> Result<String> {
        let arguments: Vec<_> = arguments.iter().map(|argument| argument.schema_name().to_string()).collect();
        Ok(syntax::display_operation(&self.name, &arguments))
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, given: &[DataType]) -> Result<Vec<DataType>> {
        Ok(given.to_vec())
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.data_type.clone())
    }

    fn invoke_with_args(&self, _: ScalarFunctionArgs) -> Result<ColumnarValue> {
        internal_err!("`{}` was planned but not compiled", self.name)
    }
}
