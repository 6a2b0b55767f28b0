//! A folder or the lake as a target. Rows go in through the fill that loads use.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, new_null_array};
use arrow::compute::{cast, max};
use arrow::datatypes::{self, DataType, Field, Int64Type, SchemaRef};
use indexmap::IndexMap;

use super::catalog::{Catalog, Stored};
use super::folder::{Folder, Outcome};
use super::integrity::{Files, Sieve};
use super::manifest::{Entry, KEYS, Manifest};
use crate::copy::environment::{Feed, NewKeys, Shipment, Source, Target};
use crate::copy::plan::Plan;
use crate::copy::schema::{Link, Schema};
use crate::copy::{LAKE, Request};
use crate::error::{Error, Problem, Result};
use crate::exact::cast_exactly;
use crate::fill::{self, Identifier, forget_range};
use crate::lake::{Area, BATCH_ID, Changes, DataFile, ROW, Rows, Snapshot, Staging, lineage_fields};
use crate::model::{Fill, ForeignKeys};
use crate::storage::Store;

pub(in crate::copy) struct Writer<'a> {
    request: Request<'a>,
    catalog: Catalog,
    place: Place<'a>,
    /// A folder's whole manifest. For the lake, only the entries of the tables that this copy makes.
    manifest: Manifest,
    /// Where new files go, once it has begun, and the same for those that need not wait for the disk.
    staging: Option<(Staging, Staging)>,
    outcomes: IndexMap<String, Outcome>,
    /// The foreign keys that this copy could break, each with its tables and their columns by name.
    at_risk: Vec<[(String, Vec<String>); 2]>,
}

enum Place<'a> {
    Lake { snapshot: Box<Snapshot>, changes: Changes },
    Folder(Folder<'a>),
}

impl<'a> Writer<'a> {
    pub(in crate::copy) fn open(request: Request<'a>, lake: &crate::lake::Lake) -> Result<Self> {
        let (place, manifest, catalog) = if request.step.applies_to() == LAKE {
            let place = Place::Lake { snapshot: lake.snapshot().clone().into(), changes: Changes::default() };
            (place, Manifest::default(), Catalog::of_lake(lake)?)
        } else {
            let (folder, catalog) = Folder::open(request, lake)?;
            (Place::Folder(folder), catalog.manifest.clone(), catalog)
        };
        Ok(Self { request, catalog, place, manifest, staging: None, outcomes: IndexMap::new(), at_risk: Vec::new() })
    }

    fn staging(&self) -> Result<(Staging, Staging)> {
        self.staging.clone().ok_or_else(|| Error::bug(&"a copy was applied before it began"))
    }

    fn stored(&self, shipment: &Shipment<'_>) -> Option<&Stored> {
        self.catalog.schema.position(&shipment.table.name).map(|place| &self.catalog.tables[place])
    }

    /// Refuses a table that only a load or a hub may write, or that cannot be written back as it is laid out.
    fn check(&self, shipment: &Shipment<'_>, source: &dyn Source) -> Result<()> {
        let name = &shipment.table.name;
        let (objection, hint) = match &self.place {
            Place::Lake { snapshot, .. } => match snapshot.model(name)? {
                Some(model) if model.hub.is_some() => {
                    ("is a hub, whose records only its sources change", "`exclude` it")
                }
                Some(_) if source.identity() != LAKE => {
                    ("has a model, whose rules a copy would pass over", "`load` it from the database")
                }
                _ if name.contains('/') => ("cannot name a folder", "`exclude` it"),
                _ => return Ok(()),
            },
            _ if name.contains('/') || name.starts_with(['.', '_']) => ("cannot name a table's folder", "`exclude` it"),
            _ if shipment.fill != Some(Fill::Replace)
                && self.stored(shipment).is_some_and(|table| !table.partitions.is_empty()) =>
            {
                ("has columns that are only in the names of its folders", "only `replace` can change it")
            }
            _ => return Ok(()),
        };
        Err(Problem::new(format!("`{name}` {objection}")).hint(hint).refused())
    }

    /// The columns that a table has after a shipment.
    fn fields(&self, shipment: &Shipment<'_>) -> SchemaRef {
        if let Some(stored) = self.stored(shipment).filter(|_| shipment.fill != Some(Fill::Replace)) {
            return stored.fields.clone();
        }
        let lineage = Vec::from_iter(lineage_fields().into_iter().filter(|_| matches!(self.place, Place::Lake { .. })));
        let own = shipment.columns().map(|column| shipment.table.columns[column].field());
        let own = own.filter(|field| lineage.iter().all(|other| other.name() != field.name()));
        Arc::new(datatypes::Schema::new(own.chain(lineage.iter().cloned()).collect::<Vec<_>>()))
    }

    fn files<'f>(&'f self, stored: &'f Stored) -> Files<'f> {
        Files { store: &self.catalog.store, fields: &stored.fields, files: &stored.files }
    }

    /// A table's files once the shipment's rows are in it.
    fn fill(
        &self,
        shipment: &Shipment<'_>,
        mode: Fill,
        feed: &Feed,
        (staging, behind): &(Staging, Staging),
    ) -> Result<(Vec<DataFile>, Rows)> {
        let (schema, stored) = (self.fields(shipment), self.stored(shipment));
        let existing =
            self.catalog.schema.position(&shipment.table.name).map(|place| &self.catalog.schema.tables[place]);
        let (identifier, is_key) = shipment.identifier(existing);
        let may_repeat = !is_key || identifier.iter().any(|column| shipment.table.columns[*column].is_nullable);
        let is_lineage = |field: &Field| matches!(self.place, Place::Lake { .. }) && lineage_fields().contains(field);
        let source_of = |field: &Field| {
            let column = shipment.table.position(field.name()).filter(|_| !is_lineage(field))?;
            shipment.decoded.iter().position(|own| *own == column).map(|at| (column, at))
        };
        let identifying =
            |at: &usize| source_of(schema.field(*at)).is_some_and(|(column, _)| identifier.contains(&column));
        let identifying: Vec<_> = (0..schema.fields().len()).filter(identifying).collect();
        let lacking = schema.fields().iter().find(|field| source_of(field).is_none() && !is_lineage(field));
        if let Some(field) = lacking.filter(|_| matches!(mode, Fill::Update | Fill::Merge)) {
            let message = format!(
                "`{mode}` would lose the target's `{}.{}`, which is not copied",
                shipment.table.name,
                field.name()
            );
            return Err(Problem::new(message)
                .hint("in Parquet a row is updated whole: copy the column, or use `insert`")
                .refused());
        }
        let identifier = Identifier { columns: schema.project(&identifying)?.into(), is_key: false, sequence: None };
        let old = stored.map_or(&[][..], |stored| &stored.files);
        // A first fill does not read its files again, so it need not wait for the disk.
        let is_first = old.is_empty() && mode != Fill::Update;
        let target =
            fill::Target { staging, schema: &schema, identifier, memory: self.request.engine.working_memory() };
        let compared: Vec<_> = (0..schema.fields().len()).filter(|at| source_of(schema.field(*at)).is_some()).collect();
        let sieve = |stored| Sieve::of(&shipment.table.name, mode, [&identifying, &compared], self.files(stored));
        let mut sieve =
            stored.filter(|_| may_repeat && !matches!(mode, Fill::Replace | Fill::Append)).map(sieve).transpose()?;

        let mut writer = if is_first { behind } else { staging }.writer(schema.clone());
        let (mut counts, mut written) = (Rows::default(), 0);
        for run in feed.next_shipment() {
            let run = run?;
            let column = |field: &Arc<Field>| -> Result<ArrayRef> {
                Ok(match (source_of(field), field.name().as_str()) {
                    (Some((_, at)), name) => cast_exactly(&run.columns[at], field.data_type()).map_err(|error| {
                        Problem::new(format!(
                            "`{}.{name}` does not fit the target's type: {error}",
                            shipment.table.name
                        ))
                        .refused()
                    })?,
                    (_, BATCH_ID) if is_lineage(field) => {
                        Arc::new(Int64Array::from_value(staging.batch_id() as i64, run.len))
                    }
                    (_, ROW) if is_lineage(field) => {
                        Arc::new(Int64Array::from_iter_values(written + 1..=written + run.len as i64))
                    }
                    _ => new_null_array(field.data_type(), run.len),
                })
            };
            let columns = schema.fields().iter().map(column).collect::<Result<Vec<_>>>()?;
            let kept = sieve.as_mut().map(|sieve| sieve.pass(&columns, &mut counts)).transpose()?;
            writer.write(&columns, kept.as_deref())?;
            written += run.len as i64;
        }
        if is_first {
            return Ok((writer.finish()?, Rows { inserted: written as u64, ..counts }));
        }
        // The ranges that the fill notes are those of a load's key, which this identifier need not be.
        let mut unranged = old.to_vec();
        unranged.iter_mut().for_each(forget_range);
        let mut filled = target.fill(mode, &unranged, writer.finish()?, &mut counts)?;
        filled.added.iter_mut().for_each(forget_range);
        Ok((filled.applied_to(old.to_vec()), counts))
    }

    /// A table's files without the shipment's rows.
    fn delete(&self, shipment: &Shipment<'_>, staging: &Staging) -> Result<(Vec<DataFile>, Rows)> {
        let (mut files, mut next, rows) = (Vec::new(), 0, shipment.rows);
        for file in self.stored(shipment).map_or(&[][..], |stored| &stored.files) {
            let end = next + file.rows;
            if rows.from(next).next().is_some_and(|place| place < end) {
                files.extend(staging.rewrite(file, &self.fields(shipment), |batch| {
                    let first = next;
                    next += batch.num_rows() as u64;
                    Ok(Some(
                        (0..batch.num_rows() as u32).filter(|row| !rows.contains(first + u64::from(*row))).collect(),
                    ))
                })?);
            } else {
                files.push(file.clone());
            }
            next = end;
        }
        Ok((files, Rows { deleted: rows.len(), ..Rows::default() }))
    }

    /// Refuses a shipment that has repeated a unique key, or brought rows whose parents are not there.
    fn check_keys(&self, shipment: &Shipment<'_>, store: &Store) -> Result<()> {
        let name = &shipment.table.name;
        let Outcome { fields, old, kept, added } = &self.outcomes[name];
        let (added, places) = (Files { store, fields, files: added }, |fields: &SchemaRef, names: &[&str]| {
            names.iter().map(|name| fields.index_of(name).ok()).collect::<Option<Vec<_>>>()
        });
        let existing = self.catalog.schema.position(name).filter(|_| shipment.fill != Some(Fill::Replace));
        let table = existing.map_or(shipment.table, |place| &self.catalog.schema.tables[place]);
        for key in table.keys.iter().map(|key| table.names(key)) {
            let is_modified = shipment.table.names(&shipment.modified).iter().any(|column| key.contains(column));
            if let Some(columns) = places(fields, &key).filter(|_| is_modified || existing.is_some() && !old.is_empty())
                && added.repeat(&columns, Files { files: kept, ..added })?
            {
                return Err(
                    Problem::new(format!("`{name}` would have its unique key ({}) twice", key.join(", "))).refused()
                );
            }
        }
        for [(_, ours), (parent, theirs)] in self.at_risk.iter().filter(|[(child, _), _]| child == name) {
            let stored = self.catalog.schema.position(parent).map(|place| &self.catalog.tables[place]);
            let after = self.outcomes.get(parent).map(|parent| (&parent.fields, parent.files()));
            let Some((like, files)) = after.or(stored.map(|parent| (&parent.fields, parent.files.clone()))) else {
                continue;
            };
            let [ours, theirs] = [ours, theirs].map(|names| Vec::from_iter(names.iter().map(String::as_str)));
            if let Some((ours, theirs)) = places(fields, &ours).zip(places(like, &theirs))
                && added.dangle(&ours, Files { store, fields: like, files: &files }, &theirs)?
            {
                let problem = Problem::new(format!("`{name}` would have rows whose parents `{parent}` lacks"));
                return Err(problem.hint("`foreign_keys: none` permits that").refused());
            }
        }
        Ok(())
    }

    fn step_name(&self) -> String {
        let step = self.request.step;
        step.copy.clone().or_else(|| step.delete.clone()).unwrap_or_default()
    }
}

impl Target for Writer<'_> {
    fn name(&self) -> String {
        self.catalog.name.clone()
    }

    fn identity(&self) -> &str {
        &self.catalog.identity
    }

    fn schema(&self) -> &Schema {
        &self.catalog.schema
    }

    fn is_database(&self) -> bool {
        false
    }

    fn has_references(&self, key: &Link) -> Result<bool> {
        let (child, mut refers) = (&self.catalog.tables[key.referenced], false);
        self.files(child).visit(&Vec::from_iter(key.pairs.iter().map(|pair| pair.1)), |batch| {
            refers |= (0..batch.num_rows()).any(|row| batch.columns().iter().all(|column| column.is_valid(row)));
            Ok(())
        })?;
        Ok(refers)
    }

    fn begin(
        &mut self,
        plan: &Plan<'_>,
        source: &dyn Source,
        groups: &[Vec<Shipment<'_>>],
        staging: &Staging,
    ) -> Result<()> {
        groups.iter().flatten().try_for_each(|shipment| self.check(shipment, source))?;
        for Shipment { index, table, fill, decoded, .. } in groups.iter().flatten() {
            if *fill == Some(Fill::Replace) || self.catalog.schema.position(&table.name).is_none() {
                self.manifest.tables.insert(table.name.clone(), Entry::of(&plan.schema, *index, decoded));
            }
        }
        // Any other key holds as far as it does in the source, since every selected parent arrives.
        for key in plan
            .schema
            .foreign_keys
            .iter()
            .filter(|key| key.holds_for_all() && plan.step.foreign_keys != ForeignKeys::None)
        {
            let shipped = |table| groups.iter().flatten().find(|shipment| shipment.index == table);
            let is_repointed = |child: &Shipment<'_>| {
                let follows = |column| shipped(key.base).is_some_and(|parent| parent.modified.contains(&column));
                key.pairs.iter().any(|pair| child.modified.contains(&pair.1) && !follows(pair.0))
            };
            if matches!(plan.fills[key.base], Fill::Update | Fill::None)
                || shipped(key.referenced).is_some_and(is_repointed)
            {
                let end = |table: usize, columns: Vec<usize>| {
                    let table = &plan.schema.tables[table];
                    (table.name.clone(), table.names(&columns).into_iter().map(String::from).collect())
                };
                let (theirs, ours) = key.pairs.iter().copied().unzip();
                self.at_risk.push([end(key.referenced, ours), end(key.base, theirs)]);
            }
        }
        let name = self.step_name();
        let staging = match &mut self.place {
            Place::Lake { .. } => staging.clone(),
            Place::Folder(folder) => {
                self.manifest.receipts.insert(name, uuid::Uuid::new_v4().simple().to_string());
                folder.begin(&self.catalog, staging.batch_id())?
            }
        };
        self.staging = Some((staging.clone(), staging.writing_behind()));
        Ok(())
    }

    fn new_keys(&self, shipment: &Shipment<'_>, column: usize) -> Result<NewKeys> {
        let (name, mut greatest) = (&shipment.table.columns[column].name, 0);
        if let Some(stored) = self.stored(shipment) {
            let own = stored.fields.fields().iter().position(|field| field.name().eq_ignore_ascii_case(name));
            // Text that is no number cannot equal one that is.
            self.files(stored).visit(own.as_slice(), |batch| {
                let numbers = cast(batch.column(0), &DataType::Int64)?;
                greatest = greatest.max(max(numbers.as_primitive::<Int64Type>()).unwrap_or(0));
                Ok(())
            })?;
        }
        Ok(NewKeys::After(greatest))
    }

    fn apply(&mut self, group: &[Shipment<'_>], feed: &Feed) -> Result<Vec<Rows>> {
        let (staging, mut counts) = (self.staging()?, Vec::new());
        for shipment in group {
            let (files, rows) = match shipment.fill {
                Some(mode) => self.fill(shipment, mode, feed, &staging)?,
                None => feed
                    .next_shipment()
                    .try_for_each(|run| run.map(drop))
                    .and_then(|()| self.delete(shipment, &staging.0))?,
            };
            let (name, schema) = (&shipment.table.name, self.fields(shipment));
            let old = self.stored(shipment).map(|stored| stored.files.clone()).unwrap_or_default();
            let (kept, added) = files.into_iter().partition(|file| old.iter().any(|other| other.path == file.path));
            self.outcomes.insert(name.clone(), Outcome { fields: schema, old, kept, added });
            counts.push(rows);
        }
        Ok(counts)
    }

    fn finish(&mut self, shipments: &[&Shipment<'_>]) -> Result<Vec<String>> {
        let (_, staging) = self.staging()?;
        staging.catch_up()?;
        for shipment in shipments.iter().filter(|shipment| shipment.fill.is_some()) {
            self.check_keys(shipment, staging.store())?;
        }
        match &mut self.place {
            Place::Folder(folder) => folder.seal((&self.catalog, &staging), &self.outcomes, &self.manifest)?,
            Place::Lake { changes, .. } => self.outcomes.iter().for_each(|(name, outcome)| {
                changes
                    .table(Area::Data.table(name), &outcome.fields)
                    .add(outcome.added.clone())
                    .remove(outcome.removed());
            }),
        }
        Ok(Vec::new())
    }

    fn receipt(&self) -> Result<Option<String>> {
        Ok(self.manifest.receipts.get(&self.step_name()).cloned())
    }

    fn has_committed(&self, receipt: &str) -> Result<Option<bool>> {
        Ok(Some(self.receipt()?.as_deref() == Some(receipt)))
    }

    fn details(&self) -> Result<Option<(String, serde_json::Value)>> {
        let Place::Lake { .. } = self.place else { return Ok(None) };
        let entries =
            serde_json::to_value(&self.manifest.tables).map_err(|error| Error::io("record the keys", error))?;
        Ok(Some((KEYS.into(), entries)))
    }

    fn commit(&mut self) -> Result<Changes> {
        match &mut self.place {
            Place::Lake { changes, .. } => Ok(std::mem::take(changes)),
            Place::Folder(folder) => folder.commit(&self.catalog.manifest, &self.manifest).map(|()| Changes::default()),
        }
    }
}
