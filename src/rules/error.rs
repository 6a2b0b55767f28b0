//! What goes wrong when a rule is read, and when it meets a row.

use arrow::error::ArrowError;
use rapidfuzz::distance::osa;

/// A rule or query that cannot be accepted.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct RuleError {
    /// What is wrong.
    pub message: String,
    /// What to try instead.
    pub hint: Option<String>,
}

/// A rule that failed on one row.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RowError {
    /// The row's index in its batch.
    pub row: usize,
    /// What went wrong. It may quote the row's values, as `raise_error` does.
    pub message: String,
}

impl RuleError {
    pub(super) fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), hint: None }
    }

    pub(super) fn with_hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }

    /// An unknown name, with the nearest known one as the hint if it is near enough to be a slip.
    pub(super) fn unknown(kind: &str, name: &str, known: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let wanted = name.to_lowercase();
        let distance = |candidate: &str| {
            let candidate = candidate.to_lowercase();
            let unqualified = candidate.rsplit('.').next() == wanted.rsplit('.').next();
            osa::distance(wanted.chars(), candidate.chars()).min(if unqualified { 1 } else { usize::MAX })
        };
        let hint = known
            .into_iter()
            .map(|candidate| (distance(candidate.as_ref()), candidate))
            .filter(|(distance, _)| *distance <= (wanted.len() / 3).max(1))
            .min_by_key(|(distance, _)| *distance)
            .map(|(_, nearest)| format!("did you mean `{}`?", nearest.as_ref()));
        Self { message: format!("unknown {kind} `{name}`"), hint }
    }
}

impl From<ArrowError> for RuleError {
    fn from(error: ArrowError) -> Self {
        Self::new(error.to_string())
    }
}
