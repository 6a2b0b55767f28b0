//! Resolving a source's ids of other entities to their golden ids.

use std::hash::BuildHasher;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::filter_record_batch;
use arrow::datatypes::{DataType, Field, Schema};
use hashbrown::{HashMap, HashSet, HashTable};
use rayon::prelude::*;

use super::column::{Column, Part, with_own_text};
use super::plan::source_key;
use super::store::{GOLDEN_ID, LIVE, SOURCE_NOTE, Table, integers};
use crate::convert::Converter;
use crate::error::{Problem, Result};
use crate::exec::judge::valid;
use crate::lake::{Area, DataFile, Snapshot, Staging, TableId};
use crate::model::{Attribute, Model};
use crate::text;

/// The ids by which one source refers to one hub's live records.
pub(super) struct Directory {
    /// What a reason says after an id that is not here.
    pub lack: String,
    /// Whether it has every id, and not only those that were wanted.
    pub is_whole: bool,
    converter: Converter,
    ids: Column,
    golden_ids: Vec<i64>,
    rows: HashTable<u32>,
    hasher: foldhash::fast::RandomState,
}

impl Directory {
    /// Reads the ids of `entity` that `source`, of the hub `model`, can refer to. If they outnumber the texts that
    /// are `wanted`, it keeps only those, so that memory follows the batch and not the hub.
    pub(super) fn read(
        model: &Model,
        entity: &str,
        source: &str,
        wanted: Option<&[ArrayRef]>,
        snapshot: &Snapshot,
        staging: &Staging,
    ) -> Result<Self> {
        let target = if entity == model.entity { Some(model.clone()) } else { snapshot.model(entity)? };
        let Some(target) = target else {
            return Ok(Self::empty(format!("refers to `{entity}`, which has not been loaded yet")));
        };
        let id = id_of(model, &target)?;
        let own = target
            .hub
            .iter()
            .find_map(|hub| hub.sources.get_key_value(source).map(|(name, _)| name).or(hub.default_source.as_ref()));
        let Some(source) = own else {
            return Ok(Self::empty(format!(
                "refers to `{entity}`, which has neither the source {source} nor a `default_source`"
            )));
        };
        let links =
            table(Area::Links.table(entity), [(id.name.as_str(), id.stored_type()), (GOLDEN_ID, DataType::Int64)]);
        let is_own = |file: &&DataFile| file.notes.get(SOURCE_NOTE) == Some(&source_key(source));
        let files: Vec<_> = snapshot.files(&links.id).iter().filter(is_own).collect();
        let mut directory = Self {
            converter: Converter::standard(id.kind, target.input.time_zone()),
            ..Self::empty(format!(
                "is not {source}'s id of any live record of `{entity}`: load that record, or correct the id"
            ))
        };
        let stored: usize = files.iter().map(|file| file.rows as usize).sum();
        let wanted = wanted.filter(|wanted| wanted.iter().map(Array::len).sum::<usize>() < stored);
        let wanted = wanted.map(|wanted| directory.hashes(wanted)).transpose()?;
        let read = |file: &DataFile| {
            let batch = links.read(staging, std::slice::from_ref(file))?;
            let Some(wanted) = &wanted else { return Ok(batch.into_parts().1) };
            let ids = Part::new(batch.column(0).clone());
            let is_wanted = |row| wanted.contains(&directory.hasher.hash_one(ids.bytes(row)));
            let kept = filter_record_batch(&batch, &BooleanBuffer::collect_bool(batch.num_rows(), is_wanted).into())?;
            Ok(kept.columns().iter().map(with_own_text).collect())
        };
        let parts = files.into_par_iter().map(read).collect::<Result<Vec<_>>>()?;
        directory.is_whole = wanted.is_none();
        directory.ids = Column::new(parts.iter().map(|columns| columns[0].clone()));
        directory.golden_ids = parts.iter().flat_map(|columns| integers(&columns[1])).copied().collect();
        let (ended, Self { ids, golden_ids, rows, hasher, .. }) = (ended(entity, snapshot, staging)?, &mut directory);
        let hash = |row: &u32| hasher.hash_one(ids.bytes(*row as usize).unwrap_or_default());
        rows.reserve(ids.len(), hash);
        for row in (0..ids.len() as u32).filter(|row| !ended.contains(&golden_ids[*row as usize])) {
            rows.insert_unique(hash(&row), row, hash);
        }
        Ok(directory)
    }

    fn empty(lack: String) -> Self {
        let (converter, ids) = (Converter::standard(Default::default(), chrono_tz::UTC), Column::new([]));
        let (golden_ids, rows, hasher) = Default::default();
        Self { lack, is_whole: true, converter, ids, golden_ids, rows, hasher }
    }

    /// Some ids as a source wrote them, in their own type, so that `007` is the integer 7.
    fn typed(&self, texts: &ArrayRef) -> Result<Part> {
        Ok(Part::new(text::at_rest(&self.converter.convert(texts)?.values)?))
    }

    fn hashes(&self, texts: &[ArrayRef]) -> Result<HashSet<u64>> {
        let mut hashes = HashSet::new();
        for texts in texts {
            let ids = self.typed(texts)?;
            hashes.extend(valid(&ids.array).set_indices().map(|row| self.hasher.hash_one(ids.bytes(row))));
        }
        Ok(hashes)
    }

    /// The golden id for the bytes of an id in its own type.
    pub(super) fn find(&self, id: &[u8]) -> Option<i64> {
        let row = self.rows.find(self.hasher.hash_one(id), |row| self.ids.bytes(*row as usize) == Some(id))?;
        Some(self.golden_ids[*row as usize])
    }

    /// One id for each golden id that has any.
    pub(super) fn by_golden_id(&self) -> HashMap<i64, &str> {
        self.golden_ids.iter().enumerate().rev().filter_map(|(row, id)| Some((*id, self.ids.text(row)?))).collect()
    }

    /// What `find` makes of each of some ids as a source wrote them.
    pub(super) fn resolve(&self, texts: &ArrayRef, find: impl Fn(&[u8]) -> Option<i64>) -> Result<Int64Array> {
        let ids = self.typed(texts)?;
        Ok((0..texts.len()).map(|row| ids.array.is_valid(row).then(|| find(ids.bytes(row))).flatten()).collect())
    }
}

/// The directory of each hub that a model refers to, by its name.
pub(super) fn directories<'a>(
    model: &'a Model,
    entities: impl Iterator<Item = &'a String>,
    source: &str,
    snapshot: &Snapshot,
    staging: &Staging,
) -> Result<HashMap<&'a str, Directory>> {
    let entities: HashSet<&str> = entities.map(String::as_str).collect();
    entities
        .into_iter()
        .map(|entity| Ok((entity, Directory::read(model, entity, source, None, snapshot, staging)?)))
        .collect()
}

/// The id of a hub that `model` refers to, if the two fit together.
fn id_of<'a>(model: &Model, target: &'a Model) -> Result<&'a Attribute> {
    let entity = &target.entity;
    let referring = |attribute: &&Attribute| attribute.entity.as_ref() == Some(entity);
    let refuse = |attribute: &Attribute, problem| Err(model.origin_of(attribute).invalid("entity", problem));
    let id = target.hub.as_ref().and_then(|hub| target.attribute(&hub.id));
    for outer in model.attributes_in_use() {
        for Attribute { name, mask, .. } in outer.items().chain([outer]).filter(referring) {
            let Some(id) = id else {
                let problem = Problem::new(format!("`{name}` refers to `{entity}`, which is not a hub"));
                return refuse(outer, problem.hint("check it against a plain table with a `lookup` step"));
            };
            if mask.filter(|_| outer.masking().is_some()) != id.masking()
                || id.masking().is_some() && !id.kind.is_text()
            {
                let problem = Problem::new(format!(
                    "`{name}` and the id of `{entity}` are masked differently, so they are never equal"
                ));
                return refuse(outer, problem.hint("make the id text, and give both the same `mask`"));
            }
        }
    }
    id.ok_or_else(|| Problem::new(format!("`{entity}` is not a hub")).invalid())
}

/// The ids of a hub's records that are no longer live.
fn ended(entity: &str, snapshot: &Snapshot, staging: &Staging) -> Result<HashSet<i64>> {
    let records = table(
        Area::Private.table(format!("{entity}/records")),
        [(GOLDEN_ID, DataType::Int64), (LIVE, DataType::Boolean)],
    );
    let [all, live] = [&records.id, &Area::Golden.table(entity)].map(|id| snapshot.table(id).map(|table| table.rows()));
    let mut ended = HashSet::new();
    for file in snapshot.files(&records.id).iter().filter(|_| all != live) {
        let batch = records.read(staging, std::slice::from_ref(file))?;
        let (ids, live) = (integers(batch.column(0)), batch.column(1).as_boolean().values());
        ended.extend((!live).set_indices().map(|row| ids[row]));
    }
    Ok(ended)
}

/// Some columns of a table.
pub(super) fn table<'a>(id: TableId, columns: impl IntoIterator<Item = (&'a str, DataType)>) -> Table {
    let fields: Vec<_> = columns.into_iter().map(|(name, data_type)| Field::new(name, data_type, true)).collect();
    Table { id, schema: Arc::new(Schema::new(fields)) }
}
