//! Random approvals, and random things for a steward to do between batches.

use arrow::array::StringViewArray;
use arrow::compute::cast;
use rand::prelude::*;

use super::history::{self, Entity, FIELDS, SOURCES};
use super::plain::PlainHub;
use crate::hub::plan::STEWARD_RULE;
use crate::hub::{HubStore, Placement, Ruling};
use crate::input::MAX_RECORDS;

/// The first two read no golden value.
pub(super) const CONDITIONS: [&str; 4] = [
    "born IS NULL",
    "10 DIV incoming.size > 2",
    "incoming.size > golden.size",
    "NOT (name <=> golden.name) AND incoming.id % 3 > 0",
];

#[derive(Debug)]
pub(super) enum Action {
    Merge(Vec<(i64, i64)>),
    /// Each link with its record, in order of record.
    Unlink(Vec<(i64, &'static str, i64)>),
    Restore(Vec<i64>),
    Edit {
        ids: Vec<i64>,
        field: usize,
        value: Option<String>,
    },
    /// Opens a pending link for every record that the source lacks.
    SendAll(&'static str),
}

/// One source's `approval`.
pub(super) fn approval(rng: &mut StdRng) -> String {
    let mut when = |key: &str, conditions: &[&str]| match rng.random_range(0..10) {
        0 => format!("{key}: true, "),
        1..3 => format!("{key}: '{}', ", conditions.choose(rng).unwrap()),
        _ => String::new(),
    };
    let conditions = [when("create", &CONDITIONS[..2]), when("update", &CONDITIONS), when("delete", &CONDITIONS)];
    let fields = ["", "", "", "size", "name, born"].choose(rng).unwrap();
    format!("{{{}fields: [{fields}], base_values: {}}}", conditions.concat(), rng.random_bool(0.6))
}

/// What a steward has decided about a batch. A match is not for deletes, or for entities of other records.
pub(super) fn ruling(rng: &mut StdRng, plain: &PlainHub, source: &str, entities: &mut Vec<Entity>) -> Ruling {
    let placement = match (rng.random_range(0..12), plain.ids(true).choose(rng)) {
        (0, _) => Some(Placement::NewRecord),
        (1, Some(id)) => {
            let others = [true, false].into_iter().flat_map(|live| plain.ids(live)).filter(|other| other != id);
            let taken: Vec<_> = others.flat_map(|other| plain.links(other)).collect();
            entities.retain(|entity| entity.id.is_none_or(|id| !taken.contains(&(source, id))));
            entities.retain(|entity| entity.operation.trim() != "delete");
            Some(Placement::Record(*id))
        }
        _ => None,
    };
    let record = plain.ids(true).choose(rng).copied().filter(|_| rng.random_bool(0.5));
    let entries = (1..=entities.len() as i64).map(|row| ((plain.batch as i64 + 1) * MAX_RECORDS + row, record));
    let approved = if rng.random_bool(0.2) { entries.collect() } else { Default::default() };
    Ruling { approved, placement, ..Ruling::default() }
}

impl Action {
    /// `next` is the source of the next batch.
    pub(super) fn random(rng: &mut StdRng, plain: &PlainHub, next: &'static str, variety: usize) -> Self {
        let mut ids = plain.ids(true);
        ids.retain(|_| rng.random_bool(0.4));
        match rng.random_range(0..7) {
            0 => {
                ids.shuffle(rng);
                let groups = ids.chunks(rng.random_range(2..4));
                Self::Merge(groups.flat_map(|group| group[1..].iter().map(|id| (*id, group[0]))).collect())
            }
            1 | 2 => {
                let shared = plain.ids(true).into_iter().map(|id| (id, plain.links(id)));
                let one = |(id, links): (i64, Vec<_>)| links.choose(rng).map(|(source, own)| (id, *source, *own));
                Self::Unlink(shared.filter(|(_, links)| links.len() > 1).filter_map(one).collect())
            }
            3 => Self::Restore(plain.ids(false).into_iter().filter(|_| rng.random_bool(0.7)).collect()),
            4 => {
                let field = rng.random_range(0..FIELDS.len());
                let value = history::value(FIELDS[field].0, rng.random_range(0..variety));
                // The name may be required.
                Self::Edit { ids, field, value: (field == 0 || rng.random_bool(0.8)).then_some(value) }
            }
            _ => Self::SendAll(next),
        }
    }

    pub(super) fn source(&self) -> &'static str {
        if let Self::SendAll(source) = self { source } else { SOURCES[0] }
    }

    pub(super) fn take(&self, store: &mut HubStore) {
        match self {
            Self::Merge(pairs) => store.merge(pairs, STEWARD_RULE).unwrap(),
            Self::Unlink(links) => {
                let find =
                    |(_, source, id): &(i64, &str, i64)| store.find_links_by_id(source, &[&id.to_string()]).unwrap()[0];
                let places: Vec<_> = links.iter().map(|link| find(link).unwrap()).collect();
                store.unlink(&places).unwrap();
            }
            Self::Restore(ids) => store.restore(ids).unwrap(),
            Self::Edit { ids, field, value } => {
                let text = StringViewArray::from_iter(ids.iter().map(|_| value.as_deref()));
                store.edit(ids, &[(*field, cast(&text, &store.plan().fields[*field].data_type()).unwrap())]).unwrap();
            }
            Self::SendAll(_) => drop(store.send_changes(0).unwrap()),
        }
    }
}
