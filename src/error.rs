//! What can go wrong, sorted by who has to act.

use std::fmt;

use arrow::error::ArrowError;
use datafusion::error::DataFusionError;
use parquet::errors::ParquetError;
use serde::{Deserialize, Serialize};

use crate::secret::redact;

/// The result of any fallible call in this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call did not do its work.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A call, model or pipeline is wrong. Holds every mistake that was found.
    #[error("{}", .0.iter().map(Problem::to_string).collect::<Vec<_>>().join("\n"))]
    Invalid(Vec<Problem>),
    /// The data, or the state of the lake, does not allow the work.
    #[error("{0}")]
    Refused(Problem),
    /// A file or object could not be read or written.
    #[error("{}", redact(&format!("cannot {action}: {source}")))]
    Io {
        /// What was being done, such as "read orders.csv".
        action: String,
        /// The system's reason.
        source: Box<dyn std::error::Error + Send + Sync>,
    },
    /// The query engine failed.
    #[error("{}", redact(&.0.strip_backtrace()))]
    Engine(Box<DataFusionError>),
}

impl Error {
    pub(crate) fn io(action: impl Into<String>, source: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        Self::Io { action: action.into(), source: source.into() }
    }

    /// A panic, caught so that the batch can fail cleanly.
    pub(crate) fn bug(panic: &(dyn std::any::Any + Send)) -> Self {
        let message = panic.downcast_ref::<&str>().copied().or(panic.downcast_ref::<String>().map(String::as_str));
        let problem = Problem::new(format!("internal error: {}", message.unwrap_or("no details")));
        problem.hint("this is a bug in Sluicebox, and no table was changed").refused()
    }

    /// The error as problems to show to a person.
    pub fn problems(&self) -> Vec<Problem> {
        match self {
            Self::Invalid(problems) => problems.clone(),
            Self::Refused(problem) => vec![problem.clone()],
            other => vec![Problem::new(other.to_string())],
        }
    }
}

impl From<DataFusionError> for Error {
    /// Recovers our own error when it has travelled through a plan.
    fn from(error: DataFusionError) -> Self {
        let first: &(dyn std::error::Error + 'static) = &error;
        match std::iter::successors(Some(first), |error| error.source()).find_map(|error| error.downcast_ref()) {
            Some(Self::Invalid(problems)) => Self::Invalid(problems.clone()),
            Some(Self::Refused(problem)) => Self::Refused(problem.clone()),
            Some(Self::Io { action, source }) => Self::io(action, source.to_string()),
            _ => Self::Engine(Box::new(error)),
        }
    }
}

impl From<Error> for DataFusionError {
    fn from(error: Error) -> Self {
        match error {
            Error::Engine(error) => *error,
            other => Self::External(Box::new(other)),
        }
    }
}

impl From<ArrowError> for Error {
    fn from(error: ArrowError) -> Self {
        DataFusionError::from(error).into()
    }
}

impl From<ParquetError> for Error {
    fn from(error: ParquetError) -> Self {
        DataFusionError::from(error).into()
    }
}

/// One thing that a person can put right: what is wrong, where, and how.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Problem {
    /// What is wrong.
    pub message: String,
    /// Where, if it is in a file.
    pub place: Option<Box<Place>>,
    /// What to do about it.
    pub hint: Option<String>,
}

/// A place in a file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Place {
    /// The file, as the user named it.
    pub file: String,
    /// The line, from 1.
    pub line: Option<u64>,
    /// The column, from 1, with the text of the line.
    pub excerpt: Option<(usize, String)>,
}

impl Place {
    pub(crate) fn file(file: impl Into<String>) -> Self {
        Self { file: file.into(), line: None, excerpt: None }
    }

    pub(crate) fn line(file: impl Into<String>, line: u64) -> Self {
        Self { line: Some(line), ..Self::file(file) }
    }
}

impl Problem {
    pub(crate) fn new(message: impl Into<String>) -> Self {
        Self { message: redact(&message.into()), place: None, hint: None }
    }

    pub(crate) fn at(self, place: Place) -> Self {
        Self { place: Some(place.into()), ..self }
    }

    pub(crate) fn hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(redact(&hint.into())), ..self }
    }

    /// Hints at the candidate that `given` is probably a misspelling of, or else lists the candidates.
    pub(crate) fn suggest<S: AsRef<str>>(self, given: &str, candidates: impl IntoIterator<Item = S>) -> Self {
        let candidates: Vec<S> = candidates.into_iter().collect();
        let names = || candidates.iter().map(S::as_ref);
        match nearest(given, names()) {
            Some(name) => self.hint(format!("did you mean `{name}`?")),
            None if candidates.is_empty() => self,
            None => self.hint(format!("expected one of {}", quoted_list(names()))),
        }
    }

    /// A mistake in a call, model or pipeline.
    pub(crate) fn invalid(self) -> Error {
        Error::Invalid(vec![self])
    }

    /// A fault in the data or in the state of the lake.
    pub(crate) fn refused(self) -> Error {
        Error::Refused(self)
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.file)?;
        self.line.iter().try_for_each(|line| write!(f, ":{line}"))?;
        self.excerpt.iter().try_for_each(|(column, _)| write!(f, ":{column}"))
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.place.iter().try_for_each(|place| write!(f, "{place}: "))?;
        f.write_str(&self.message)?;
        self.hint.iter().try_for_each(|hint| write!(f, " ({hint})"))
    }
}

/// The candidate that is most like `given`, if any is close.
pub(crate) fn nearest<'a>(given: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let given = given.to_lowercase();
    let similarity = |name: &str| {
        let name = name.to_lowercase();
        let edits = rapidfuzz::distance::osa::normalized_similarity(given.chars(), name.chars());
        let shared_prefix = given.chars().zip(name.chars()).take_while(|(a, b)| a == b).count();
        if shared_prefix >= 4 { edits.max(0.6) } else { edits }
    };
    let scored = candidates.into_iter().map(|name| (similarity(name), name));
    scored.filter(|(score, _)| *score >= 0.6).min_by(|a, b| b.0.total_cmp(&a.0)).map(|(_, name)| name)
}

/// Names in backticks, cut short if there are very many.
pub(crate) fn quoted_list<S: AsRef<str>>(names: impl IntoIterator<Item = S>) -> String {
    const MOST: usize = 30;
    let mut names: Vec<String> = names.into_iter().map(|name| format!("`{}`", name.as_ref())).collect();
    if names.len() > MOST {
        let more = names.split_off(MOST).len();
        names.push(format!("and {more} more"));
    }
    names.join(", ")
}
