//! A query's compiled functions travel as the calls that they were bound from, and are bound again where they run.

use std::sync::Arc;

use datafusion::logical_expr::{ScalarUDF, ScalarUDFImpl, Volatility};
use serde::{Deserialize, Serialize};

use super::compile::{Compiled, comparable};
use crate::error::{Problem, Result};
use crate::rules::node::Node;
use crate::rules::time::Zone;
use crate::rules::{RuleError, functions};
use crate::task::wire::{self, Values};

/// One step of binding a tree. Each takes its arguments from the steps before it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum Step {
    /// Its index, and no values of its type.
    Column(usize, Values),
    Constant(Values),
    Call {
        name: String,
        arguments: usize,
        zone: Zone,
    },
    /// One side of a comparison, in the type that the two are compared in.
    Side {
        side: usize,
        zone: Zone,
    },
}

impl Step {
    /// For a constant, or else for the column at `index`.
    pub(super) fn leaf(node: &Node, index: usize) -> Self {
        match node.value() {
            Some(value) => Self::Constant(Values(value.clone())),
            None => Self::Column(index, Values(arrow::array::new_empty_array(node.data_type()))),
        }
    }
}

#[derive(Serialize, Deserialize)]
struct Description {
    steps: Vec<Step>,
    source: [u8; 32],
    is_volatile: bool,
}

/// What another process needs to rebuild a function that [`plan_query`](super::plan_query) made. Any other has nothing.
pub fn describe_function(function: &ScalarUDF) -> Result<Vec<u8>> {
    let function: &dyn std::any::Any = function.inner().as_ref() as &dyn ScalarUDFImpl;
    let Some(compiled) = function.downcast_ref::<Compiled>() else { return Ok(Vec::new()) };
    let is_volatile = compiled.signature().volatility == Volatility::Volatile;
    wire::encode(&Description { steps: compiled.steps.clone(), source: compiled.identity.0.into(), is_volatile })
}

/// The function that [`describe_function`] described.
pub fn rebuild_function(name: &str, description: &[u8]) -> Result<Arc<ScalarUDF>> {
    let Description { steps, source, is_volatile } = wire::decode(description)?;
    let node = bind(&steps).map_err(|error| Problem::from(error).refused())?;
    Ok(Arc::new(Compiled::new(name.into(), source.into(), node, steps, is_volatile).into()))
}

fn bind(steps: &[Step]) -> Result<Node, RuleError> {
    let (mut bound, incomplete) = (Vec::new(), || RuleError::new("a function's description is incomplete"));
    for step in steps {
        let mut last =
            |count: usize| bound.len().checked_sub(count).map(|at| bound.split_off(at)).ok_or_else(incomplete);
        let node = match step {
            Step::Column(index, Values(none)) => Node::column(*index, none.data_type().clone()),
            Step::Constant(Values(value)) => Node::constant(value.clone()),
            Step::Call { name, arguments, zone } => functions::bind(name, last(*arguments)?, *zone)?,
            Step::Side { side, zone } => comparable(last(2)?, *zone)?.argument(*side),
        };
        bound.push(node);
    }
    bound.pop().ok_or_else(incomplete)
}
