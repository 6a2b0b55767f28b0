//! The tables of a folder or of the lake, and their files at one moment.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use arrow::datatypes::{self, DataType, Field, SchemaRef};
use indexmap::IndexMap;
use rayon::prelude::*;
use serde::Deserialize;

use super::bucket::JOURNAL;
use super::manifest::{Entry, KEYS, MANIFEST, Manifest, Parent};
use crate::copy::schema::{Column, Schema, Table};
use crate::copy::{LAKE, Request};
use crate::error::{Place, Problem, Result};
use crate::hub::GOLDEN_ID;
use crate::input::{locate, shown};
use crate::lake::{Area, BatchKind, BatchRecord, BatchStatus, DataFile, FileReader, Lake, Topic, lineage_fields};
use crate::storage::{Store, is_url};

#[derive(Clone)]
pub(in crate::copy) struct Catalog {
    pub name: String,
    pub identity: String,
    pub store: Store,
    pub schema: Arc<Schema>,
    /// In the order of the schema's tables.
    pub(super) tables: Vec<Stored>,
    pub(super) manifest: Manifest,
}

/// A row's place is its number through these files, from 0.
#[derive(Clone)]
pub(super) struct Stored {
    pub fields: SchemaRef,
    pub files: Vec<DataFile>,
    /// The columns that only the names of folders give, as in `year=2026/`.
    pub partitions: Vec<String>,
}

impl Catalog {
    pub(in crate::copy) fn open(place: &str, request: Request<'_>, lake: &Lake) -> Result<Self> {
        if place == LAKE {
            return Self::of_lake(lake);
        }
        let catalog = Self::of_folder(place, request)?;
        if catalog.tables.is_empty() {
            let problem = Problem::new(format!("{} holds no Parquet table", catalog.name));
            return Err(problem.hint("a table is a file `NAME.parquet`, or a folder `NAME/` of such files").refused());
        }
        Ok(catalog)
    }

    /// An entity's table is its rows, or a hub's golden records. Its model gives its key, and its parents and references.
    pub(super) fn of_lake(lake: &Lake) -> Result<Self> {
        let (snapshot, mut tables, mut manifest) = (lake.snapshot(), BTreeMap::new(), Manifest::default());
        let (mut copied, mut nestings) = (Vec::new(), Vec::new());
        for (id, table) in snapshot.tables().filter(|(id, _)| matches!(id.area, Area::Data | Area::Golden)) {
            let stored = Stored { fields: table.schema.clone(), files: table.files.clone(), partitions: Vec::new() };
            tables.insert(id.name.clone(), stored);
            let Some(model) = snapshot.model(&id.name)? else {
                manifest.tables.extend(copied_entry(lake, &id.name)?.map(|entry| (id.name.clone(), entry)));
                copied.extend(manifest.tables.contains_key(&id.name).then_some(&id.name));
                continue;
            };
            let key = if id.area == Area::Golden { vec![GOLDEN_ID.into()] } else { model.key.to_vec() };
            let references = model.attributes_in_use().filter_map(|attribute| {
                let keys = [(attribute.name.clone(), GOLDEN_ID.into())].into();
                Some(Parent { table: attribute.entity.clone()?, keys })
            });
            let parents = model.parents.iter().map(|own| Parent { table: own.entity.clone(), keys: own.keys.clone() });
            let parents = parents.chain(references).collect();
            manifest.tables.insert(id.name.clone(), Entry { key, parents, ..Entry::default() });
            nestings.extend(model.parents.into_iter().map(|parent| (&id.name, parent)));
        }
        let mut catalog = Self::new((LAKE.into(), LAKE.into()), lake.store().clone(), tables, manifest)?;
        // A table that was copied in goes out as it came, without the lineage that ends its columns.
        for table in Arc::make_mut(&mut catalog.schema).tables.iter_mut().filter(|table| copied.contains(&&table.name))
        {
            table.columns.truncate(table.columns.len().saturating_sub(lineage_fields().len()));
        }
        nestings.iter().for_each(|(child, parent)| add_nested(Arc::make_mut(&mut catalog.schema), child, parent));
        Ok(catalog)
    }

    /// A folder that does not exist has no tables.
    pub(super) fn of_folder(place: &str, request: Request<'_>) -> Result<Self> {
        let (name, identity) = (shown(request.folder, place), locate(request.folder, place));
        if let Some(rehearsed) = request.rehearsal.and_then(|rehearsal| rehearsal.folders.get(&identity)) {
            return Ok(rehearsed);
        }
        if Path::new(&identity).is_file() {
            return Err(Problem::new(format!("{name} is a file"))
                .hint("name the folder that holds the tables")
                .invalid());
        }
        let store = Store::open(if is_url(place) { place } else { &identity })?;
        let (manifest, objects) = (Manifest::read(&store)?, store.list_objects("")?);
        if store.head(JOURNAL)?.is_some() || Manifest::read(&store)?.receipts != manifest.receipts {
            let problem = Problem::new(format!("a copy into {name} is putting its files in place, or died meanwhile"));
            return Err(problem.hint("wait for it, or run it again").refused());
        }
        let mut files = BTreeMap::<String, Vec<DataFile>>::new();
        for (path, object) in objects {
            let is_hidden = path.split('/').any(|part| part.starts_with(['.', '_']));
            if let Some(stem) = path.strip_suffix(".parquet").filter(|_| !is_hidden) {
                let table = stem.split('/').next().unwrap_or(stem).to_owned();
                files.entry(table).or_default().push(DataFile {
                    path,
                    rows: 0,
                    bytes: object.size,
                    checksum: 0,
                    notes: Default::default(),
                });
            }
        }
        let tables = files
            .into_par_iter()
            .map(|(table, files)| Ok((table, Stored::read(&store, files)?)))
            .collect::<Result<_>>()?;
        Self::new((name, identity), store, tables, manifest)
    }

    /// The same folder with some tables changed or added.
    pub(super) fn with(
        &self,
        store: Store,
        changed: impl Iterator<Item = (String, Stored)>,
        manifest: Manifest,
    ) -> Result<Self> {
        let mut tables =
            BTreeMap::from_iter(self.schema.tables.iter().map(|table| table.name.clone()).zip(self.tables.clone()));
        tables.extend(changed);
        Self::new((self.name.clone(), self.identity.clone()), store, tables, manifest)
    }

    fn new(
        (name, identity): (String, String),
        store: Store,
        tables: BTreeMap<String, Stored>,
        manifest: Manifest,
    ) -> Result<Self> {
        let wrong = |problem: Problem| problem.at(Place::file(store.display(MANIFEST))).refused();
        let describe = |(name, stored): (&String, &Stored)| {
            let columns = stored.fields.fields().iter().map(|field| Column::of(field)).collect();
            let mut table = Table { name: name.clone(), columns, keys: Vec::new() };
            manifest.tables.get(name).map_or(Ok(()), |entry| add_keys(&mut table, entry)).map(|()| table).map_err(wrong)
        };
        let mut schema = Schema { tables: tables.iter().map(describe).collect::<Result<_>>()?, ..Schema::default() };
        for (child, Parent { table, keys }) in
            manifest.tables.iter().flat_map(|(name, entry)| entry.parents.iter().map(move |parent| (name, parent)))
        {
            if let Some(ends) = schema.position(table).zip(schema.position(child)) {
                if keys.is_empty() {
                    return Err(wrong(Problem::new(format!("`{child}` names no `keys` for its parent `{table}`"))));
                }
                for (column, key) in keys {
                    schema.tables[ends.0].column(key).and(schema.tables[ends.1].column(column)).map_err(wrong)?;
                }
                schema.foreign_keys.extend(schema.link(ends, keys.iter().map(|(column, key)| (key, column))));
            }
        }
        Ok(Self { name, identity, store, schema: schema.into(), tables: tables.into_values().collect(), manifest })
    }
}

/// Notes the columns that a child has from a parent.
fn add_nested(schema: &mut Schema, child: &str, parent: &crate::model::Parent) {
    let ends = schema.position(&parent.entity).zip(schema.position(child));
    let Some(link) = ends.and_then(|ends| schema.link(ends, parent.keys.iter().map(|(own, key)| (key, own)))) else {
        return;
    };
    for (at, column) in schema.tables[link.base].columns.iter().enumerate() {
        let is_nested = parent.attributes.as_ref().is_none_or(|names| names.contains(&column.name));
        let nested = schema.tables[link.referenced].position(&format!("{}_{}", parent.prefix(), column.name));
        let nested = nested.filter(|own| is_nested && link.pairs.iter().all(|pair| pair.0 != at && pair.1 != *own));
        schema.nested.extend(nested.map(|own| (link.clone(), at, own)));
    }
}

/// What a copy knew of a table that it made in the lake, unless an aggregate has filled it since.
fn copied_entry(lake: &Lake, table: &str) -> Result<Option<Entry>> {
    let entry = |batch: &BatchRecord| Entry::deserialize(batch.details.get(KEYS)?.get(table)?).ok();
    let has_made_it = |batch: &BatchRecord| {
        batch.status == BatchStatus::Succeeded && (batch.kind == BatchKind::Aggregate || entry(batch).is_some())
    };
    Ok(lake.ledger().last(Topic::Entity(table), has_made_it)?.and_then(entry))
}

fn add_keys(table: &mut Table, entry: &Entry) -> Result<(), Problem> {
    for key in [&entry.key].into_iter().chain(&entry.unique).filter(|key| !key.is_empty()) {
        let columns = key.iter().map(|name| table.column(name)).collect::<Result<Vec<_>, _>>()?;
        for column in &columns {
            table.columns[*column].is_unique = true;
            table.columns[*column].is_nullable &= *key != entry.key;
        }
        table.keys.push(columns);
    }
    for column in &mut table.columns {
        column.declared = entry.types.get(&column.name).cloned();
        // Values that Parquet has no type for are text there, and no freer for it.
        let is_free = |kind: &str| {
            ["text", "char", "json", "xml", "bytea", "ts", "name", "inet", "cidr", "macaddr"]
                .iter()
                .any(|start| kind.starts_with(start))
        };
        column.is_free_text &= column.declared.as_deref().is_none_or(is_free);
    }
    Ok(())
}

impl Stored {
    /// Reads each file's footer. A column has the type that it first had, and is null in files that lack it.
    fn read(store: &Store, mut files: Vec<DataFile>) -> Result<Self> {
        let mut fields = IndexMap::<String, DataType>::new();
        for file in &mut files {
            let reader = FileReader::open(store, file)?;
            file.rows = reader.metadata().file_metadata().num_rows().max(0) as u64;
            for field in reader.schema().fields() {
                let kind = fields.entry(field.name().clone()).or_insert(DataType::Null);
                *kind = if kind.is_null() { plain(field.data_type()) } else { kind.clone() };
            }
        }
        let mut partitions = Vec::new();
        for (name, value) in files.iter().flat_map(partition_values) {
            if !fields.contains_key(name) {
                partitions.push(name.to_owned());
                fields.insert(name.into(), DataType::Int64);
            }
            if partitions.iter().any(|own| own == name)
                && value.is_some_and(|value| !value.parse::<i64>().is_ok_and(|number| number.to_string() == value))
            {
                fields[name] = DataType::Utf8View;
            }
        }
        let fields: Vec<_> = fields.into_iter().map(|(name, kind)| Field::new(name, kind, true)).collect();
        Ok(Self { fields: Arc::new(datatypes::Schema::new(fields)), files, partitions })
    }
}

/// The one type for all of Arrow's ways to hold the same values.
fn plain(kind: &DataType) -> DataType {
    match kind {
        DataType::Utf8 | DataType::LargeUtf8 => DataType::Utf8View,
        DataType::Binary | DataType::LargeBinary => DataType::BinaryView,
        DataType::Dictionary(_, values) => plain(values),
        other => other.clone(),
    }
}

/// The columns and values in the names of a file's folders.
pub(super) fn partition_values(file: &DataFile) -> impl Iterator<Item = (&str, Option<String>)> {
    let folders = file.path.rsplit_once('/').map_or("", |(folders, _)| folders).split('/').skip(1);
    folders.filter_map(|folder| folder.split_once('=')).map(|(name, value)| {
        let value = percent_encoding::percent_decode_str(value).decode_utf8_lossy();
        (name, (value != "__HIVE_DEFAULT_PARTITION__").then(|| value.into_owned()))
    })
}
