//! What a kernel makes of a text argument, such as a pattern, and keeps from batch to batch.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::{self, ThreadId};

use hashbrown::HashMap;

use super::RuleError;
use super::batch::{Batch, Outcome};

/// A thread forgets what it has made of a column's values once they are this many.
const MOST_KEPT: usize = 1024;

type Preparation<T> = dyn Fn(&str) -> Result<T, RuleError> + Send + Sync;

pub(super) struct Prepared<T> {
    argument: usize,
    constant: Option<T>,
    prepare: Box<Preparation<T>>,
    /// Each thread has its own, since a regular expression is slow in any thread but the first that used it.
    made: Mutex<HashMap<ThreadId, Made<T>>>,
}

struct Made<T> {
    constant: Option<T>,
    by_text: HashMap<String, Outcome<T>>,
}

/// A [`Prepared`] argument within one batch.
pub(super) struct PreparedReader<'a, T> {
    prepared: &'a Prepared<T>,
    batch: &'a Batch<'a>,
    made: Made<T>,
}

impl<T> Prepared<T> {
    pub(super) fn new(
        argument: usize,
        constant: Option<T>,
        prepare: impl Fn(&str) -> Result<T, RuleError> + Send + Sync + 'static,
    ) -> Self {
        Self { argument, constant, prepare: Box::new(prepare), made: Mutex::default() }
    }

    pub(super) fn read<'a>(&'a self, batch: &'a Batch<'a>) -> PreparedReader<'a, T>
    where
        T: Clone,
    {
        let made = self.made().remove(&thread::current().id());
        let made = made.unwrap_or_else(|| Made { constant: self.constant.clone(), by_text: HashMap::new() });
        PreparedReader { prepared: self, batch, made }
    }

    fn made(&self) -> MutexGuard<'_, HashMap<ThreadId, Made<T>>> {
        self.made.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<T> PreparedReader<'_, T> {
    #[inline]
    pub(super) fn at(&mut self, row: usize) -> Outcome<&T> {
        let Made { constant, by_text } = &mut self.made;
        if let Some(constant) = constant {
            return Ok(constant);
        }
        let Prepared { argument, prepare, .. } = self.prepared;
        let text = self.batch.text(*argument).at(row);
        if by_text.len() >= MOST_KEPT {
            by_text.clear();
        }
        // The reason would quote the row's value.
        let invalid = |_| format!("argument {} is not a valid pattern or name", argument + 1).into();
        by_text.entry_ref(text).or_insert_with(|| prepare(text).map_err(invalid)).as_ref().map_err(Clone::clone)
    }
}

impl<T> Drop for PreparedReader<'_, T> {
    fn drop(&mut self) {
        let made = Made { constant: self.made.constant.take(), by_text: std::mem::take(&mut self.made.by_text) };
        self.prepared.made().insert(thread::current().id(), made);
    }
}
