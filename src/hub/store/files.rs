//! The hub's tables, and which of their files belong to which segment.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::concat_batches;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};

use super::index;
use crate::error::Result;
use crate::hub::plan::{self, Plan};
use crate::lake::{Area, BATCH_ID, Changes, DataFile, FileReader, Snapshot, Staging, TableId, lineage_fields};
use crate::model::Model;
use crate::quarantine::{self, QUARANTINE_ID, SOURCE};

pub(crate) const GOLDEN_ID: &str = "_golden_id";
const RULE: &str = "_rule";
pub(crate) const LIVE: &str = "_live";
const TAGS: &str = "_tags";

/// Notes on files: the segment's first golden id, the source's key, and the [`Plan::layout`] that it was written under.
pub(super) const SEGMENT_NOTE: &str = "segment";
pub(crate) const SOURCE_NOTE: &str = "source";
pub(super) const LAYOUT_NOTE: &str = "layout";
/// On a file of links: how many bytes of text its values hold.
pub(super) const TEXT_NOTE: &str = "text";

/// The places of the columns of `links`. The fields follow, and then the lineage.
pub(super) mod link_column {
    pub(crate) const SOURCE: usize = 0;
    pub(crate) const ID: usize = 1;
    pub(crate) const GOLDEN_ID: usize = 2;
    pub(crate) const RULE: usize = 3;
    pub(crate) const FIRST_FIELD: usize = 4;
}

/// The places of the columns of `records`. The index follows.
pub(super) mod record_column {
    pub(crate) const GOLDEN_ID: usize = 0;
    pub(crate) const BATCH_ID: usize = 1;
    pub(crate) const LIVE: usize = 2;
    pub(crate) const FIRST_OF_INDEX: usize = 3;
}

/// A table, with the columns that the model now gives it.
#[derive(Clone)]
pub(crate) struct Table {
    pub id: TableId,
    pub schema: SchemaRef,
}

pub(crate) struct Tables {
    pub golden: Table,
    pub links: Table,
    /// Stewards' values, in the columns of `links`.
    pub edits: Table,
    pub clocks: Table,
    pub records: Table,
    pub quarantine: Table,
    pub resolved: Table,
    /// The id of each open entry's entity, in its type. The entry itself has only the source's text.
    pub entry_ids: Table,
    /// Likewise for staged entities.
    pub staged_ids: Table,
}

/// The files of one segment. A table's part is one file unless it is very large.
#[derive(Default)]
pub(super) struct SegmentFiles {
    pub first_id: u64,
    pub records: Vec<DataFile>,
    pub golden: Vec<DataFile>,
    pub sources: BTreeMap<u64, SourceFiles>,
}

#[derive(Default)]
pub(super) struct SourceFiles {
    pub links: Vec<DataFile>,
    pub clocks: Vec<DataFile>,
}

impl Tables {
    pub(super) fn new(plan: &Plan, model: &Model) -> Self {
        let column = |name: &str, data_type| Field::new(name, data_type, true);
        let integer = |name: &str| column(name, DataType::Int64);
        let typed = |field: &plan::Field| column(field.name(), field.data_type());
        let fields = || plan.fields.iter().map(typed);
        let public = |area: Area, schema| Table { id: area.table(&model.entity), schema };
        let private =
            |part: &str, schema| Table { id: Area::Private.table(format!("{}/{part}", model.entity)), schema };

        let link =
            [column(SOURCE, DataType::Utf8View), typed(&plan.id), integer(GOLDEN_ID), column(RULE, DataType::Utf8View)];
        let record = [integer(GOLDEN_ID), integer(BATCH_ID), column(LIVE, DataType::Boolean)];
        let index = index::columns(&plan.rules).into_iter().map(|held| column(&held.name(), held.data_type()));
        let tags = (!plan.hub.tags.is_empty()).then(|| column(TAGS, DataType::new_list(DataType::Utf8View, true)));
        let open = quarantine::schema(model);
        let links = schema(link.into_iter().chain(fields()).chain(lineage_fields()));
        Self {
            golden: public(
                Area::Golden,
                schema([integer(GOLDEN_ID)].into_iter().chain(fields()).chain(tags).chain([integer(BATCH_ID)])),
            ),
            links: public(Area::Links, links.clone()),
            edits: private("edits", links),
            clocks: private("clocks", schema(plan.fields.iter().map(|field| integer(field.name())))),
            records: private("records", schema(record.into_iter().chain(index))),
            resolved: public(Area::Resolved, quarantine::resolved_schema(&open)),
            quarantine: public(Area::Quarantine, open),
            entry_ids: private("entry_ids", schema([integer(QUARANTINE_ID), typed(&plan.id)])),
            staged_ids: Table {
                id: quarantine::staged::id_table(&model.entity),
                schema: schema([integer(QUARANTINE_ID), typed(&plan.id)]),
            },
        }
    }

    /// The segments of a snapshot, in order of id.
    pub(super) fn segments(&self, snapshot: &Snapshot) -> Vec<SegmentFiles> {
        let mut segments = BTreeMap::<u64, SegmentFiles>::new();
        let mut sort = |table: &Table, list: fn(&mut SegmentFiles, u64) -> &mut Vec<DataFile>| {
            for file in snapshot.files(&table.id) {
                let first_id = note(file, SEGMENT_NOTE);
                let segment =
                    segments.entry(first_id).or_insert_with(|| SegmentFiles { first_id, ..Default::default() });
                list(segment, note(file, SOURCE_NOTE)).push(file.clone());
            }
        };
        sort(&self.records, |segment, _| &mut segment.records);
        sort(&self.golden, |segment, _| &mut segment.golden);
        sort(&self.links, |segment, source| &mut segment.sources.entry(source).or_default().links);
        sort(&self.edits, |segment, source| &mut segment.sources.entry(source).or_default().links);
        sort(&self.clocks, |segment, source| &mut segment.sources.entry(source).or_default().clocks);
        segments.into_values().collect()
    }
}

impl Table {
    /// The table with only some of its columns, for reading.
    pub(crate) fn project(&self, columns: &[usize]) -> Result<Self> {
        Ok(Self { id: self.id.clone(), schema: Arc::new(self.schema.project(columns)?) })
    }

    /// The rows of some of the table's files, in one batch.
    pub(crate) fn read(&self, staging: &Staging, files: &[DataFile]) -> Result<RecordBatch> {
        let mut batches = Vec::new();
        for file in files {
            for batch in FileReader::open(staging.store(), file)?.whole().read(&self.schema)? {
                batches.push(batch?);
            }
        }
        match <[_; 1]>::try_from(batches) {
            Ok([only]) => Ok(only),
            Err(batches) => Ok(concat_batches(&self.schema, &batches)?),
        }
    }

    /// Stages `rows` of `columns`, or every row for `None`, in place of the files `old`.
    pub(crate) fn replace(
        &self,
        staging: &Staging,
        old: &[DataFile],
        (columns, rows): (&[ArrayRef], Option<&[u32]>),
        notes: &[(&str, u64)],
    ) -> Result<Changes> {
        let count = rows.map_or(columns.first().map_or(0, |column| column.len()), <[u32]>::len);
        let mut writer = staging.writer(self.schema.clone()).expecting(count);
        writer.write(columns, rows)?;
        Ok(self.change(old, writer.finish()?, notes))
    }

    /// The change that puts the files `new`, with these further notes, in place of `old`.
    pub(crate) fn change(&self, old: &[DataFile], mut new: Vec<DataFile>, notes: &[(&str, u64)]) -> Changes {
        new.iter_mut().for_each(|file| file.notes.extend(notes.iter().copied()));
        let mut changes = Changes::default();
        changes.table(self.id.clone(), &self.schema).add(new).remove(old);
        changes
    }
}

impl SegmentFiles {
    /// How many golden ids it holds.
    pub(super) fn len(&self) -> usize {
        self.records.iter().map(|file| file.rows as usize).sum()
    }

    pub(super) fn links(&self) -> usize {
        self.link_files().map(|file| file.rows as usize).sum()
    }

    pub(super) fn text_bytes(&self) -> usize {
        self.link_files().map(|file| note(file, TEXT_NOTE) as usize).sum()
    }

    fn link_files(&self) -> impl Iterator<Item = &DataFile> {
        self.sources.values().flat_map(|source| &source.links)
    }

    /// About how much memory its links take once they are read.
    pub(super) fn memory_size(&self, plan: &Plan) -> usize {
        let row = 80 + 24 * plan.fields.len();
        self.links() * row + self.text_bytes()
    }
}

pub(super) fn note(file: &DataFile, name: &str) -> u64 {
    file.notes.get(name).copied().unwrap_or_default()
}

pub(super) fn schema(fields: impl IntoIterator<Item = Field>) -> SchemaRef {
    Arc::new(Schema::new(fields.into_iter().collect::<Vec<_>>()))
}
