//! Replaces a plan's placeholders with what runs.
//!
//! Comparisons and logic at the top of an expression become DataFusion's own, so that it finds join keys and prunes
//! files. Everything below them becomes one function that evaluates the bound tree, guards and all.

use std::hash::{Hash, Hasher};

use arrow::datatypes::DataType;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{
    ColumnarValue, Expr, LogicalPlan, Operator, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
    binary_expr,
};
use datafusion::optimizer::AnalyzerRule;
use datafusion::optimizer::analyzer::type_coercion::TypeCoercion;

use super::planner::{Placeholder, operand};
use super::portable::Step;
use crate::error::Problem;
use crate::rules::call::Call;
use crate::rules::evaluate::{decode, evaluate};
use crate::rules::node::{Node, Operation, Traits};
use crate::rules::time::Zone;
use crate::rules::{RuleError, functions, syntax};

pub(super) fn compile(plan: LogicalPlan, options: &ConfigOptions) -> Result<LogicalPlan> {
    // The columns of a union have their final types only after this.
    let plan = TypeCoercion::new().analyze(plan, options)?;
    let compiled = plan.transform_up_with_subqueries(|plan| {
        let schema = merge_schema(&plan.inputs());
        let compiler = Compiler { schema: &schema, is_join: matches!(plan, LogicalPlan::Join(_)) };
        let names = NamePreserver::new(&plan);
        plan.map_expressions(|expression| {
            let compile = |expression: Expr| {
                Ok(Transformed::yes(names.save(&expression).restore(compiler.compile(&expression)?)))
            };
            // Each key of a grouping set is a column, and keeps its own name.
            if matches!(expression, Expr::GroupingSet(_)) {
                expression.map_children(compile)
            } else {
                compile(expression)
            }
        })?
        .map_data(LogicalPlan::recompute_schema)
    })?;
    Ok(compiled.data)
}

struct Compiler<'a> {
    schema: &'a DFSchema,
    /// A join's conditions are tested in no set order, in Spark as here.
    is_join: bool,
}

/// The expressions that DataFusion computes for a bound tree, which reads them as its columns.
type Inputs = Vec<Expr>;

impl Compiler<'_> {
    fn compile(&self, expression: &Expr) -> Result<Expr> {
        let Some((call, arguments)) = Placeholder::of(expression) else {
            return Ok(expression.clone().map_children(|child| self.compile(&child).map(Transformed::yes))?.data);
        };
        let all_boolean = || arguments.iter().all(|argument| self.type_of(argument) == Some(DataType::Boolean));
        match (call.name.as_str(), arguments) {
            ("and", _) if all_boolean() => self.conjunction(expression, arguments),
            ("or", _) if all_boolean() && arguments[1..].iter().all(|argument| self.cannot_fail(argument)) => self
                .connect(Operator::Or, arguments.iter().map(|argument| self.compile(argument)).collect::<Result<_>>()?),
            ("not", [condition]) if all_boolean() => Ok(!self.compile(condition)?),
            ("isnull", [value]) => Ok(self.compile(value)?.is_null()),
            ("between", [value, low, high]) if self.cannot_fail(high) => {
                Ok(self.comparison(call, ">=", [value, low])?.and(self.comparison(call, "<=", [value, high])?))
            }
            ("in", [value, list @ ..]) if self.is_plain_list(value, list) => {
                Ok(self.compile(value)?.in_list(list.to_vec(), false))
            }
            (name, [left, right]) if operator(name).is_some() => self.comparison(call, name, [left, right]),
            _ => self.fused(expression),
        }
    }

    fn type_of(&self, expression: &Expr) -> Option<DataType> {
        operand(expression, self.schema, 0).ok().map(|node| node.data_type().clone())
    }

    /// Whether DataFusion's `IN` over constants is Spark's.
    fn is_plain_list(&self, value: &Expr, list: &[Expr]) -> bool {
        let Some(tested) = self.type_of(value).filter(|tested| !tested.is_floating() && !tested.is_nested()) else {
            return false;
        };
        let fits = |item: DataType| item == tested || (item.is_integer() && tested.is_integer());
        list.iter().all(|item| matches!(item, Expr::Literal(..)) && self.type_of(item).is_some_and(fits))
    }

    /// Whether a condition may be evaluated for rows that an earlier one rules out.
    fn cannot_fail(&self, expression: &Expr) -> bool {
        let Some((call, arguments)) = Placeholder::of(expression) else { return true };
        let name = call.name.as_str();
        let is_test = operator(name).is_some() || ["and", "or", "not", "isnull", "between", "in"].contains(&name);
        // Text that meets another type is cast, which can fail.
        let is_text = |argument: &Expr| self.type_of(argument) == Some(DataType::Utf8View);
        let casts_text = !arguments.iter().all(is_text)
            && arguments.iter().any(|argument| is_text(argument) && !matches!(argument, Expr::Literal(..)));
        is_test && !casts_text && arguments.iter().all(|argument| self.cannot_fail(argument))
    }

    /// Keeps the conditions apart for the optimiser. One that can fail takes the earlier ones along as its guard.
    fn conjunction(&self, whole: &Expr, conditions: &[Expr]) -> Result<Expr> {
        let is_local = |condition: &Expr| {
            let leaves_row = |part: &Expr| {
                Ok(matches!(
                    part,
                    Expr::Exists(_) | Expr::InSubquery(_) | Expr::ScalarSubquery(_) | Expr::OuterReferenceColumn(..)
                ))
            };
            condition.exists(leaves_row).is_ok_and(|found| !found)
        };
        let compiled = conditions.iter().enumerate().map(|(index, condition)| match whole {
            Expr::ScalarFunction(and)
                if index > 0 && !self.is_join && !self.cannot_fail(condition) && is_local(condition) =>
            {
                self.fused(
                    &and.func.call(conditions[..=index].iter().filter(|guard| is_local(guard)).cloned().collect()),
                )
            }
            _ => self.compile(condition),
        });
        self.connect(Operator::And, compiled.collect::<Result<_>>()?)
    }

    /// Joins conditions as a balanced tree, however many there are.
    fn connect(&self, operator: Operator, mut conditions: Vec<Expr>) -> Result<Expr> {
        if conditions.len() == 1 {
            return Ok(conditions.remove(0));
        }
        let right = conditions.split_off(conditions.len() / 2);
        Ok(binary_expr(self.connect(operator, conditions)?, operator, self.connect(operator, right)?))
    }

    fn comparison(&self, call: &Placeholder, name: &str, sides: [&Expr; 2]) -> Result<Expr> {
        let (mut inputs, mut steps) = ([Inputs::new(), Inputs::new()], Vec::new());
        let arguments =
            vec![self.bind(sides[0], &mut inputs[0], &mut steps)?, self.bind(sides[1], &mut inputs[1], &mut steps)?];
        let nodes = comparable(arguments, call.zone)?;
        let finish = |side: usize, inputs| {
            let steps = [&steps[..], &[Step::Side { side, zone: call.zone }]].concat();
            self.finish(nodes.argument(side), sides[side], inputs, steps)
        };
        let [left, right] = inputs;
        let (left, right) = (finish(0, left)?, finish(1, right)?);
        Ok(binary_expr(left, operator(name).unwrap_or(Operator::Eq), right))
    }

    fn fused(&self, expression: &Expr) -> Result<Expr> {
        let (mut inputs, mut steps) = (Inputs::new(), Vec::new());
        let node = self.bind(expression, &mut inputs, &mut steps)?;
        self.finish(node, expression, inputs, steps)
    }

    fn bind(&self, expression: &Expr, inputs: &mut Inputs, steps: &mut Vec<Step>) -> Result<Node> {
        if let Some((call, arguments)) = Placeholder::of(expression) {
            let bound = arguments.iter().map(|argument| self.bind(argument, inputs, steps)).collect::<Result<_>>()?;
            steps.push(Step::Call { name: call.name.clone(), arguments: arguments.len(), zone: call.zone });
            return Ok(functions::bind(&call.name, bound, call.zone)?);
        }
        let index = inputs.iter().position(|input| input == expression).unwrap_or(inputs.len());
        let node = operand(expression, self.schema, index)?;
        if index == inputs.len() && node.value().is_none() {
            inputs.push(expression.clone());
        }
        steps.push(Step::leaf(&node, index));
        Ok(node)
    }

    /// The DataFusion expression for a tree that was bound from `source`.
    fn finish(&self, node: Node, source: &Expr, inputs: Inputs, steps: Vec<Step>) -> Result<Expr> {
        match node.operation() {
            Operation::Constant(value) => Ok(Expr::Literal(ScalarValue::try_from_array(value, 0)?, None)),
            Operation::Column(index) => self.compile(&inputs[*index]),
            _ => {
                let digest = blake3::hash(format!("{source:?}").as_bytes());
                let compiled = Compiled::new(describe(source), digest, node, steps, source.is_volatile());
                Ok(ScalarUDF::from(compiled)
                    .call(inputs.iter().map(|input| self.compile(input)).collect::<Result<_>>()?))
            }
        }
    }
}

/// Two values, in the type that they are compared in.
pub(super) fn comparable(arguments: Vec<Node>, zone: Zone) -> Result<Call, RuleError> {
    functions::comparable(Call { name: "=", arguments, zone, traits: Traits::default() })
}

fn operator(name: &str) -> Option<Operator> {
    Some(match name {
        "=" => Operator::Eq,
        "<>" => Operator::NotEq,
        "<" => Operator::Lt,
        "<=" => Operator::LtEq,
        ">" => Operator::Gt,
        ">=" => Operator::GtEq,
        "<=>" => Operator::IsNotDistinctFrom,
        _ => return None,
    })
}

/// An expression as plans and error messages show it.
fn describe(expression: &Expr) -> String {
    match (Placeholder::of(expression), expression) {
        (Some((call, arguments)), _) => {
            syntax::display_operation(&call.name, &arguments.iter().map(describe).collect::<Vec<_>>())
        }
        (_, Expr::Literal(value, _)) if let Some(Some(text)) = value.try_as_str() => format!("'{text}'"),
        _ => expression.human_display().to_string(),
    }
}

/// A bound tree as a DataFusion function.
#[derive(Debug)]
pub(super) struct Compiled {
    name: String,
    /// Trees from the same source with the same type compute the same.
    pub(super) identity: (blake3::Hash, DataType),
    node: Node,
    /// How `node` was bound.
    pub(super) steps: Vec<Step>,
    signature: Signature,
}

impl Compiled {
    pub(super) fn new(name: String, source: blake3::Hash, node: Node, steps: Vec<Step>, is_volatile: bool) -> Self {
        let signature = Signature::user_defined(if is_volatile { Volatility::Volatile } else { Volatility::Immutable });
        Self { name, identity: (source, node.data_type().clone()), node, steps, signature }
    }
}

impl PartialEq for Compiled {
    fn eq(&self, other: &Self) -> bool {
        self.identity == other.identity
    }
}

impl Eq for Compiled {}

impl Hash for Compiled {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

impl ScalarUDFImpl for Compiled {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, given: &[DataType]) -> Result<Vec<DataType>> {
        Ok(given.to_vec())
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.node.data_type().clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let columns = call.args.into_iter().map(|column| column.into_array(call.number_rows));
        let evaluated = evaluate(&self.node, &columns.collect::<Result<Vec<_>>>()?, call.number_rows);
        match evaluated.errors.first() {
            Some(error) => Err(Problem::new(format!("{} in {}", error.message, self.name)).refused().into()),
            None => Ok(ColumnarValue::Array(decode(evaluated.values)?)),
        }
    }
}
