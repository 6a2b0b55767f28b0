//! Stopping early, when the process is asked to.
//!
//! Reading and writing rows both look here, so any verb stops within moments, by the same path as any other failure.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};

use crate::error::{Error, Problem, Result};

/// The number of the signal that asked, or 0.
pub(crate) static SIGNAL: LazyLock<Arc<AtomicUsize>> = LazyLock::new(Arc::default);

pub(crate) fn is_requested() -> bool {
    SIGNAL.load(Ordering::Relaxed) != 0
}

pub(crate) fn error() -> Error {
    Problem::new("interrupted by a signal").hint("the next run takes up the work").refused()
}

/// Fails once the process has been asked to stop.
pub(crate) fn check() -> Result<()> {
    if is_requested() { Err(error()) } else { Ok(()) }
}
