//! Our operators and our functions in a serialised plan.

use std::sync::Arc;

use ballista_core::serde::BallistaPhysicalExtensionCodec;
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::logical_expr::ScalarUDF;
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::{ExecutionPlan, replace_children_if_necessary};
use datafusion_proto::bytes::{
    physical_plan_from_bytes_with_extension_codec, physical_plan_to_bytes_with_extension_codec,
};
use datafusion_proto::physical_plan::{PhysicalExtensionCodec, PhysicalProtoConverterExtension};

use super::joins::SettledJoinExec;
use super::operator::WorkExec;
use super::slots::Slots;
use crate::rules::{describe_function, rebuild_function};
use crate::task::wire;

/// These start our operators. No protocol buffer starts with a byte below 8, so none of Ballista's does.
const WORK: u8 = 0;
const JOIN: u8 = 1;

#[derive(Debug, Default)]
pub(super) struct Codec {
    ballista: BallistaPhysicalExtensionCodec,
    slots: Option<Arc<Slots>>,
}

impl Codec {
    /// An executor's, whose plans can be run.
    pub(super) fn running_on(slots: Slots) -> Self {
        Self { slots: Some(slots.into()), ..Self::default() }
    }
}

impl PhysicalExtensionCodec for Codec {
    fn try_decode(
        &self,
        bytes: &[u8],
        inputs: &[Arc<dyn ExecutionPlan>],
        context: &TaskContext,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        match (bytes, inputs) {
            ([WORK, packed @ ..], [input]) => {
                let (order, step) = wire::unpack(packed)?;
                Ok(WorkExec::over(input.clone(), order, step, self.slots.clone()))
            }
            ([JOIN, join @ ..], sides) => {
                let join = physical_plan_from_bytes_with_extension_codec(join, context, self)?;
                Ok(Arc::new(SettledJoinExec(replace_children_if_necessary(join, sides.to_vec())?)))
            }
            _ => self.ballista.try_decode(bytes, inputs, context, converter),
        }
    }

    fn try_encode(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        bytes: &mut Vec<u8>,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<()> {
        if let Some(work) = plan.downcast_ref::<WorkExec>() {
            bytes.push(WORK);
            bytes.extend(wire::pack(&(&work.order, work.step))?);
        } else if let Some(SettledJoinExec(join)) = plan.downcast_ref() {
            // Its sides are serialised beside it.
            let empty = join.children().into_iter().map(|side| Arc::new(EmptyExec::new(side.schema())) as _).collect();
            bytes.push(JOIN);
            bytes.extend(physical_plan_to_bytes_with_extension_codec(
                replace_children_if_necessary(join.clone(), empty)?,
                self,
            )?);
        } else {
            self.ballista.try_encode(plan, bytes, converter)?;
        }
        Ok(())
    }

    fn try_decode_udf(&self, name: &str, description: &[u8]) -> Result<Arc<ScalarUDF>> {
        Ok(rebuild_function(name, description)?)
    }

    fn try_encode_udf(&self, function: &ScalarUDF, bytes: &mut Vec<u8>) -> Result<()> {
        bytes.extend(describe_function(function)?);
        Ok(())
    }
}
