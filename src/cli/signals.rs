//! Ctrl-C and SIGTERM. The first ends the running batch cleanly, and a second ends the process at once.

use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;

use crate::interrupt::SIGNAL;
use crate::{Error, Result};

/// For commands whose batches can be long. Any other just ends, which is safe too.
pub(super) fn watch() -> Result<()> {
    let is_second = Arc::new(AtomicBool::new(false));
    let watch = |signal| {
        flag::register_conditional_shutdown(signal, 128 + signal, is_second.clone())?;
        flag::register(signal, is_second.clone())?;
        flag::register_usize(signal, SIGNAL.clone(), signal as usize).map(drop)
    };
    [SIGINT, SIGTERM].into_iter().try_for_each(watch).map_err(|error| Error::io("watch for signals", error))
}

/// What a shell reports for a process that this signal ended, if one came.
pub(super) fn exit_status() -> Option<ExitCode> {
    Some(SIGNAL.load(Ordering::Relaxed)).filter(|signal| *signal != 0).map(|signal| ExitCode::from(128 + signal as u8))
}
