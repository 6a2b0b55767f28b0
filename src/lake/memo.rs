//! What a step remembers between runs besides its batches. Losing it costs only time.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{BatchRecord, BatchStatus, Lake, Topic, log};
use crate::error::Result;

const MEMOS: &str = "_store/steps";

/// One step's memo.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Memo {
    pub pipeline: String,
    pub step: String,
    /// How its last run ended, where its last batch does not tell: it was held, or had nothing to do after a failure.
    pub outcome: Option<Outcome>,
    /// Its files' stamps and fingerprints, by path.
    pub seen: BTreeMap<String, (String, String)>,
}

/// How a step's last run ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Outcome {
    /// A step's status, or that of its batch.
    pub status: String,
    pub note: Option<String>,
    /// The step's last batch at the time. A later one makes this out of date.
    pub after_batch: Option<u64>,
}

impl Outcome {
    /// Whether the steps that wait for this one may run.
    pub(crate) fn is_done(&self) -> bool {
        matches!(&*self.status, "succeeded" | "skipped")
    }
}

fn key(pipeline: &str, step: &str) -> String {
    format!("{MEMOS}/{:016x}.json", twox_hash::XxHash3_64::oneshot(format!("{pipeline}\0{step}").as_bytes()))
}

impl Lake {
    pub(crate) fn memo(&self, pipeline: &str, step: &str) -> Memo {
        let stored = (self.snapshot().version > 0).then(|| log::read_versioned(self.store(), &key(pipeline, step)));
        let blank = || Memo { pipeline: pipeline.into(), step: step.into(), ..Memo::default() };
        stored.and_then(Result::ok).flatten().unwrap_or_else(blank)
    }

    pub(crate) fn memos(&self) -> Result<Vec<Memo>> {
        let read = |name: String| log::read_versioned(self.store(), &format!("{MEMOS}/{name}")).ok().flatten();
        Ok(self.store().list(MEMOS)?.into_iter().filter_map(read).collect())
    }

    /// Neither a dry run nor a run that began no batch in a new lake leaves anything behind.
    pub(crate) fn save_memo(&self, memo: &Memo) -> Result<()> {
        if self.store().is_rehearsal() || self.snapshot().version == 0 {
            return Ok(());
        }
        let key = key(&memo.pipeline, &memo.step);
        self.store().put(&key, log::encode(self.store(), &key, memo)?)
    }

    /// The last ended batch of a memo's step.
    pub(crate) fn last_batch_of(&self, memo: &Memo) -> Result<Option<&BatchRecord>> {
        let is_own = |batch: &BatchRecord| batch.pipeline == memo.pipeline && batch.status != BatchStatus::Overtaken;
        self.ledger().last(Topic::Step(&memo.step), is_own)
    }

    /// How a step's last run ended, or `None` if it has had none. A batch that has not ended comes first.
    pub(crate) fn outcome_of(&self, memo: &Memo) -> Result<Option<Outcome>> {
        let running = self.ledger().running().find(|batch| batch.pipeline == memo.pipeline && batch.step == memo.step);
        let last = running.map_or_else(|| self.last_batch_of(memo), |running| Ok(Some(running)))?;
        let after_batch = last.map(|batch| batch.id);
        if let Some(outcome) = memo.outcome.as_ref().filter(|outcome| outcome.after_batch == after_batch) {
            return Ok(Some(outcome.clone()));
        }
        let of_batch =
            |batch| Ok(Outcome { status: self.status_of(batch)?.to_string(), note: batch.error.clone(), after_batch });
        last.map(of_batch).transpose()
    }
}
