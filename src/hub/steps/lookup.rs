//! The `lookup` step.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, StringViewArray};
use arrow::compute::{cast, concat_batches};

use super::{Answers, Slot};
use crate::error::{Problem, Result};
use crate::exec::keys::{ABSENT, KeyIndex, Keys, describe};
use crate::hub::column::text_bytes;
use crate::hub::plan::Plan;
use crate::hub::store::{HubStore, Table};
use crate::lake::{Area, FileReader};
use crate::model::{self, Origin};
use crate::text;

/// What a value takes beside its long text, and a row in the index.
const CELL_BYTES: usize = 24;

/// A table's keys, and the values that they give.
pub(super) struct Lookup {
    written: model::Lookup,
    index: KeyIndex,
    values: Vec<StringViewArray>,
    /// About how much memory it takes.
    pub bytes: usize,
}

impl Lookup {
    /// It fails as soon as the table takes more than `room` bytes.
    pub(super) fn read(
        written: &model::Lookup,
        keys: &[Slot],
        origin: &Origin,
        store: &HubStore,
        room: usize,
    ) -> Result<Self> {
        let (entity, snapshot) = (&written.entity, &store.snapshot);
        let found = [Area::Golden, Area::Data]
            .into_iter()
            .find_map(|area| Some((area.table(entity), snapshot.table(&area.table(entity))?)));
        let Some((id, stored)) = found else {
            let problem = Problem::new(format!("the lake has no table `{entity}` to look up")).hint("load it first");
            return Err(origin.invalid("lookup/entity", problem.suggest(entity, snapshot.entities())));
        };
        let position = |name: &String| {
            stored.schema.index_of(name).map_err(|_| {
                let problem = Problem::new(format!("`{entity}` has no column `{name}`"));
                origin.invalid("lookup", problem.suggest(name, stored.schema.fields().iter().map(|field| field.name())))
            })
        };
        let positions = written.keys.values().chain(written.set.values()).map(position).collect::<Result<Vec<_>>>()?;
        let table = Table { id, schema: Arc::new(stored.schema.project(&positions)?) };
        let (mut parts, mut bytes) = (Vec::new(), 0);
        for file in &stored.files {
            for part in FileReader::open(store.staging.store(), file)?.read(&table.schema)? {
                let part = part?;
                let text: usize = part.columns().iter().map(text_bytes).sum();
                bytes += text + part.num_rows() * (part.num_columns() + 1) * CELL_BYTES;
                if bytes > room {
                    let problem = Problem::new(format!("`{entity}` is too large to look up in a third of `--memory`"));
                    let hint = "raise `--memory`, or look up a table that has only the rows that are needed";
                    return Err(origin.locate("lookup/entity", problem.hint(hint)).refused());
                }
                parts.push(part);
            }
        }
        let rows = concat_batches(&table.schema, &std::mem::take(&mut parts))?;
        let (theirs, values) = rows.columns().split_at(keys.len());
        let in_our_type = |(column, slot): (&ArrayRef, &Slot)| cast(column, &slot.attribute.as_sent().stored_type());
        let theirs = theirs.iter().zip(keys).map(in_our_type).collect::<Result<Vec<_>, _>>()?;
        let (index, repeated) = KeyIndex::of(Keys::of(&theirs)?);
        if let Some(row) = repeated {
            let key = describe(&written.keys.values().cloned().collect::<Vec<_>>(), &theirs, row, false);
            let problem =
                Problem::new(format!("`{entity}` has more than one row with {key}, so a lookup cannot choose"));
            return Err(origin
                .locate("lookup/keys", problem.hint("give it a `key`, or look it up by more columns"))
                .refused());
        }
        let values = values.iter().map(|column| text::views(column)).collect::<Result<_, _>>()?;
        Ok(Self { written: written.clone(), index, values, bytes })
    }

    /// A row that lacks a key is left alone, and so is a value for which the table has none.
    pub(super) fn ask(&self, plan: &Plan, keys: &[Slot], columns: &[ArrayRef], rows: &[usize]) -> Result<Answers> {
        let columns: Vec<_> =
            keys.iter().map(|slot| text::at_rest(&columns[slot.position])).collect::<Result<_, _>>()?;
        let ours = Keys::of(&columns)?;
        let found = self.index.find(&ours);
        let given = |values: &StringViewArray| {
            let hits = rows.iter().filter(|row| found[**row] != ABSENT && values.is_valid(found[**row] as usize));
            hits.map(|row| (*row, values.value(found[*row] as usize).to_owned())).collect()
        };
        let names: Vec<_> = keys.iter().map(|slot| slot.attribute.name.clone()).collect();
        let missing =
            rows.iter().filter(|row| !self.written.keep_missing && found[**row] == ABSENT && !ours.is_null(**row));
        let rejection = |row: &usize| {
            (
                *row,
                format!(
                    "finds no row of `{}` for {}",
                    self.written.entity,
                    describe(&names, &columns, *row, plan.hides_values)
                ),
            )
        };
        Ok(Answers { given: self.values.iter().map(given).collect(), rejections: missing.map(rejection).collect() })
    }
}
