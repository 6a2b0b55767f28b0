//! Our operator and our functions in a serialised plan.

use std::sync::Arc;

use ballista_core::serde::BallistaPhysicalExtensionCodec;
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::logical_expr::ScalarUDF;
use datafusion::physical_plan::ExecutionPlan;
use datafusion_proto::physical_plan::{PhysicalExtensionCodec, PhysicalProtoConverterExtension};

use super::operator::WorkExec;
use super::slots::Slots;
use crate::rules::{describe_function, rebuild_function};
use crate::task::wire;

/// Starts a [`WorkExec`]. No protocol buffer starts with 0, so none of Ballista's operators does.
const WORK: u8 = 0;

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
        let ([WORK, packed @ ..], [input]) = (bytes, inputs) else {
            return self.ballista.try_decode(bytes, inputs, context, converter);
        };
        let (order, step) = wire::unpack(packed)?;
        Ok(WorkExec::over(input.clone(), order, step, self.slots.clone()))
    }

    fn try_encode(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        bytes: &mut Vec<u8>,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<()> {
        let Some(work) = plan.downcast_ref::<WorkExec>() else {
            return self.ballista.try_encode(plan, bytes, converter);
        };
        bytes.push(WORK);
        bytes.extend(wire::pack(&(&work.order, work.step))?);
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
