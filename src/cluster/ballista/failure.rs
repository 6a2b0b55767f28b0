//! An executor's error, as the driver's user should see it. Ballista passes errors on only as debugging text.

use ballista_core::error::BallistaError;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use datafusion::error::DataFusionError;

use crate::error::{Error, Problem};
use crate::task::wire;

const OPENING: &str = "<sluicebox:";

/// The error in a form that survives. Ballista reruns a task that failed to read or write, and no other.
pub(super) fn sent(error: Error) -> Error {
    let causes = || {
        let first: &(dyn std::error::Error + 'static) =
            if let Error::Engine(engine) = &error { &**engine } else { &error };
        std::iter::successors(Some(first), |error| error.source())
    };
    // Ballista needs its own errors as they are, to see which stage to run again.
    if causes().any(|cause| cause.is::<BallistaError>()) {
        return error;
    }
    let may_pass = matches!(error, Error::Io { .. }) || causes().any(|cause| cause.is::<object_store::Error>());
    let packed = wire::encode(&(matches!(error, Error::Invalid(_)), error.problems())).unwrap_or_default();
    let text = format!("{OPENING}{}>", BASE64.encode(packed));
    let sent =
        if may_pass { DataFusionError::IoError(std::io::Error::other(text)) } else { DataFusionError::Execution(text) };
    Error::Engine(Box::new(sent))
}

/// The error behind a failed job's message.
pub(super) fn received(message: &str) -> Error {
    let own = || {
        let packed = BASE64.decode(message.split_once(OPENING)?.1.split_once('>')?.0).ok()?;
        let (is_invalid, problems): (bool, Vec<Problem>) = wire::decode(&packed).ok()?;
        if is_invalid { Some(Error::Invalid(problems)) } else { problems.into_iter().next().map(Problem::refused) }
    };
    own().unwrap_or_else(|| Problem::new(format!("the cluster failed: {}", message.trim())).refused())
}
