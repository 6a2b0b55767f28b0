//! Ballista schedules, shuffles and reruns. This module gives it our plans, our codec and our errors.

mod codec;
mod cores;
mod driver;
mod executor;
mod failure;
mod joins;
mod operator;
mod protocol;
mod scheduler;
mod slots;

pub(crate) use driver::connect;
pub(crate) use executor::run_executor;
pub(crate) use scheduler::run_scheduler;
