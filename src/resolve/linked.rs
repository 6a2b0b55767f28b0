//! The links of a hub's live records, which are the records that learned matching compares.

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray};
use arrow::datatypes::{Field, Schema};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use hashbrown::HashMap;
use parquet::arrow::arrow_reader::RowSelection;
use rayon::prelude::*;

use crate::error::{Problem, Result};
use crate::hub::{GOLDEN_ID, integers};
use crate::lake::{Area, BATCH_ID, DataFile, FileReader, Snapshot};
use crate::linkage::{Column, ColumnBuilder};
use crate::model::{Attribute, Hub};
use crate::quarantine::SOURCE;
use crate::storage::Store;
use crate::text;

/// Links by source and then by golden id, however the files divide them. A link's place is its record's number.
pub(crate) struct Linked<'a> {
    store: &'a Store,
    schema: &'a Schema,
    parts: Vec<Part<'a>>,
    /// In order of name.
    pub source_names: Vec<String>,
    pub sources: Vec<u16>,
    pub golden_ids: Vec<i64>,
}

/// One file, which holds links of one source.
struct Part<'a> {
    file: &'a DataFile,
    source: String,
    golden_ids: Vec<i64>,
    /// Which rows are links of live records, unless all are.
    live: Option<BooleanArray>,
}

/// One column of a file, or of some of its rows. It is null if the table does not have it yet.
fn read(store: &Store, file: &DataFile, field: &Field, rows: Option<&BooleanArray>) -> Result<ArrayRef> {
    let schema = Schema::new(vec![field.clone().with_nullable(true)]).into();
    let mut reader = FileReader::open(store, file)?.whole();
    if let Some(rows) = rows {
        reader = reader.rows(RowSelection::from_filters(std::slice::from_ref(rows)));
    }
    let batches = reader.read(&schema)?.collect::<Result<Vec<_>>>()?;
    match &batches[..] {
        [only] => Ok(only.column(0).clone()),
        _ => Ok(arrow::compute::concat_batches(&schema, &batches)?.column(0).clone()),
    }
}

impl<'a> Linked<'a> {
    /// `None` if the hub has never been loaded.
    pub(crate) fn read(store: &'a Store, snapshot: &'a Snapshot, entity: &str) -> Result<Option<Self>> {
        Self::of(store, snapshot, entity, |_| true)
    }

    /// The links of only those golden ids that are `wanted`.
    pub(super) fn of(
        store: &'a Store,
        snapshot: &'a Snapshot,
        entity: &str,
        wanted: impl Fn(i64) -> bool,
    ) -> Result<Option<Self>> {
        let Some(links) = snapshot.table(&Area::Links.table(entity)) else { return Ok(None) };
        let [golden_id, source] = [GOLDEN_ID, SOURCE].map(|name| links.schema.field_with_name(name));
        let (golden_id, source) = (golden_id?, source?);
        let golden =
            snapshot.files(&Area::Golden.table(entity)).par_iter().map(|file| read(store, file, golden_id, None));
        let golden = golden.collect::<Result<Vec<_>>>()?;
        let mut is_live = vec![false; golden.iter().flat_map(integers).max().map_or(0, |last| *last as usize + 1)];
        golden.iter().flat_map(integers).for_each(|id| is_live[*id as usize] = wanted(*id));

        let part = |file: &'a DataFile| {
            let ids = read(store, file, golden_id, None)?;
            let is_live = |id: &i64| is_live.get(*id as usize) == Some(&true);
            let golden_ids: Vec<i64> = integers(&ids).iter().copied().filter(is_live).collect();
            let live =
                (golden_ids.len() < ids.len()).then(|| integers(&ids).iter().map(is_live).collect::<Vec<_>>().into());
            let mut first =
                FileReader::open(store, file)?.in_runs_of(1).read(&Schema::new(vec![source.clone()]).into())?;
            let source = first.next().transpose()?.map(|row| row.column(0).as_string_view().value(0).to_owned());
            Ok(Part { file, source: source.unwrap_or_default(), golden_ids, live })
        };
        let mut parts = links.files.par_iter().map(part).collect::<Result<Vec<_>>>()?;
        parts.retain(|part| !part.golden_ids.is_empty());
        parts.sort_by(|a, b| (&a.source, a.golden_ids[0]).cmp(&(&b.source, b.golden_ids[0])));

        let (mut source_names, mut sources, mut golden_ids) = (Vec::new(), Vec::new(), Vec::new());
        for (number, parts) in (0..).zip(parts.chunk_by_mut(|a, b| a.source == b.source)) {
            source_names.push(parts[0].source.clone());
            parts.iter_mut().for_each(|part| golden_ids.append(&mut part.golden_ids));
            sources.resize(golden_ids.len(), number);
        }
        if u32::try_from(golden_ids.len() + 1).is_err() {
            return Err(
                Problem::new(format!("`{entity}` has too many links to resolve: the most is 4 billion")).refused()
            );
        }
        Ok(Some(Self { store, schema: &links.schema, parts, source_names, sources, golden_ids }))
    }

    pub(super) fn len(&self) -> usize {
        self.sources.len()
    }

    pub(crate) fn source_of(&self, record: u32) -> &str {
        &self.source_names[usize::from(self.sources[record as usize])]
    }

    /// A column, a file at a time.
    fn column(&self, name: &str) -> impl Iterator<Item = Result<ArrayRef>> {
        let absent = || Field::new(name, arrow::datatypes::DataType::Utf8View, true);
        let field = self.schema.field_with_name(name).cloned().unwrap_or_else(|_| absent());
        self.parts.iter().map(move |part| read(self.store, part.file, &field, part.live.as_ref()))
    }

    /// For each record, whether its values changed after a batch.
    pub(super) fn changed_after(&self, batch: u64) -> Result<Vec<bool>> {
        let mut is_changed = Vec::with_capacity(self.len());
        for batches in self.column(BATCH_ID) {
            is_changed.extend(integers(&batches?).iter().map(|id| *id as u64 > batch));
        }
        Ok(is_changed)
    }

    /// For each record, the first that is linked to the same golden record.
    pub(super) fn clusters(&self) -> Vec<u32> {
        let mut firsts = vec![u32::MAX; self.golden_ids.iter().max().map_or(0, |last| *last as usize + 1)];
        let first = |(record, id): (u32, &i64)| {
            firsts[*id as usize] = firsts[*id as usize].min(record);
            firsts[*id as usize]
        };
        (0..).zip(&self.golden_ids).map(first).collect()
    }

    /// Calls `visit` with each record and its value of an attribute, as text.
    pub(crate) fn each_text(&self, name: &str, mut visit: impl FnMut(u32, Option<&str>)) -> Result<()> {
        let mut records = 0..;
        for column in self.column(name) {
            text::views(&column?)?.iter().zip(&mut records).for_each(|(text, record)| visit(record, text));
        }
        Ok(())
    }

    /// Some records' values of an attribute, as text.
    pub(super) fn texts(&self, name: &str, records: impl IntoIterator<Item = u32>) -> Result<HashMap<u32, String>> {
        let mut texts: HashMap<u32, String> = records.into_iter().map(|record| (record, String::new())).collect();
        if !texts.is_empty() {
            self.each_text(name, |record, text| texts.get_mut(&record).into_iter().for_each(|kept| kept.extend(text)))?;
        }
        Ok(texts)
    }

    /// The record of each of some links, which are given by their source and their value of `id`.
    pub(super) fn find<'l>(
        &self,
        id: &str,
        links: impl Iterator<Item = (&'l str, &'l str)>,
    ) -> Result<Vec<Option<u32>>> {
        let (links, mut records) =
            (Vec::from_iter(links), vec![HashMap::<&str, Option<u32>>::new(); self.source_names.len()]);
        let number = |source: &str| self.source_names.iter().position(|name| name == source);
        links.iter().for_each(|(source, id)| _ = number(source).map(|source| records[source].insert(id, None)));
        if !links.is_empty() {
            self.each_text(id, |record, id| {
                let wanted = &mut records[usize::from(self.sources[record as usize])];
                wanted.get_mut(id.unwrap_or_default()).into_iter().for_each(|found| *found = Some(record));
            })?;
        }
        Ok(links.iter().map(|(source, id)| records[number(source)?][id]).collect())
    }

    /// A record of each side of some pairs of golden ids, where both are live.
    pub(super) fn records_of(&self, pairs: &[(i64, i64)]) -> Vec<[u32; 2]> {
        let mut records: HashMap<i64, Option<u32>> = pairs.iter().flat_map(|(a, b)| [(*a, None), (*b, None)]).collect();
        for (record, id) in (0..).zip(&self.golden_ids) {
            records.get_mut(id).into_iter().for_each(|found| *found = Some(record));
        }
        pairs.iter().filter_map(|(a, b)| Some([records[a]?, records[b]?])).collect()
    }

    /// Tells `take` of the bytes that the columns' values take, as they grow.
    pub(super) fn columns(
        &self,
        hub: &Hub,
        attributes: &[&Attribute],
        take: impl Fn(usize) -> Result<()> + Sync,
    ) -> Result<Vec<Column>> {
        attributes.par_iter().with_max_len(1).map(|attribute| self.interned(hub, attribute, &take)).collect()
    }

    fn interned(&self, hub: &Hub, attribute: &Attribute, take: impl Fn(usize) -> Result<()>) -> Result<Column> {
        let placeholders = text::views(&hub.placeholders(&attribute.name, attribute)?)?;
        let mut builder = ColumnBuilder::new(self.len(), placeholders.iter().flatten());
        let mut known = HashMap::new();
        for column in self.column(&attribute.name) {
            let (column, before) = (column?, builder.bytes());
            match column.data_type().primitive_width() {
                Some(width) => add_fixed(&mut builder, &column, width, &mut known)?,
                None => builder.extend(text::views(&column)?.iter()),
            }
            take(builder.bytes() - before)?;
        }
        Ok(builder.finish())
    }
}

/// Adds dates or numbers of so many bytes. Each is written out once, and then `known` by its bits.
fn add_fixed(
    builder: &mut ColumnBuilder,
    column: &ArrayRef,
    width: usize,
    known: &mut HashMap<u128, u32>,
) -> Result<()> {
    let (data, formatter) = (column.to_data(), ArrayFormatter::try_new(column, &FormatOptions::default())?);
    let mut written = String::new();
    for (row, bytes) in data.buffers()[0][data.offset() * width..].chunks_exact(width).take(data.len()).enumerate() {
        let bits = bytes.iter().fold(0, |bits, byte| bits << 8 | u128::from(*byte));
        match known.get(&bits) {
            _ if data.is_null(row) => _ = builder.push(""),
            Some(value) => builder.repeat(*value),
            None => {
                written.clear();
                formatter.value(row).write(&mut written)?;
                known.insert(bits, builder.push(&written));
            }
        }
    }
    Ok(())
}
