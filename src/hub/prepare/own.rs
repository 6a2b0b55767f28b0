//! References from a hub to itself, whose targets may come and go as a sub-batch is taken.
//!
//! Until its entity's turn, such a reference is a negative *symbol*: for an id that some entity of the sub-batch has,
//! or else for the golden record that the id was linked to when the sub-batch began.

use super::Preparer;
use crate::hub::incoming::Incoming;
use crate::hub::records::Records;
use crate::hub::references::Directory;

#[derive(Clone, Copy)]
pub(super) struct OwnIds<'a> {
    incoming: &'a Incoming<'a>,
    pub directory: Option<&'a Directory>,
}

impl<'a> OwnIds<'a> {
    pub(super) fn new(preparer: &'a Preparer, incoming: &'a Incoming) -> Self {
        Self { incoming, directory: preparer.directories.get(preparer.plan.model.entity.as_str()) }
    }

    /// `None` for an id that cannot resolve in this sub-batch.
    pub(super) fn symbol(&self, id: &[u8]) -> Option<i64> {
        let stored = || Some(self.incoming.len() as i64 + self.directory?.find(id)?);
        Some(-1 - self.incoming.identities.find(id).map(i64::from).or_else(stored)?)
    }

    /// The identity that a symbol stands for, if it stands for one.
    pub(super) fn identity(&self, symbol: i64) -> Option<u32> {
        u32::try_from(-1 - symbol).ok().filter(|identity| (*identity as usize) < self.incoming.len())
    }

    /// The id of the live record that a symbol now stands for.
    pub(super) fn golden_id(&self, symbol: i64, records: &Records) -> Option<i64> {
        if let Some(identity) = self.identity(symbol) {
            let record = records.record(records.link(records.link_of(identity)?).record);
            return record.live.then_some(record.id);
        }
        let id = -1 - symbol - self.incoming.len() as i64;
        let fetched = records.all().binary_search_by_key(&id, |record| record.id);
        (!fetched.is_ok_and(|record| !records.all()[record].live)).then_some(id)
    }
}
