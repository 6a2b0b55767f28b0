//! What a load does because its rows have an identifier.

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::Int64Type;
use datafusion::common::{Column, JoinType, NullEquality};
use datafusion::logical_expr::{Expr, LogicalPlanBuilder, lit, when};

use super::{Request, in_order};
use crate::engine::LakeTable;
use crate::error::Result;
use crate::exec::keys::describe;
use crate::exec::{Cause, Judged, Layout, QuarantineWriter, Stage, Written};
use crate::fill::{Identifier, Repeat, Target, columns};
use crate::input::Part;
use crate::lake::{BATCH_ID, DELIVERY_ID, DataFile, ROW};
use crate::model::Type;
use crate::quarantine::Rejection;

impl Request<'_> {
    pub(super) fn target(&self) -> Result<Target<'_>> {
        let (model, schema) = (self.model, &self.compiled.table);
        let short = || model.attributes_in_use().filter(|attribute| attribute.kind != Type::LongText);
        let columns = match (&*model.key, short().next()) {
            ([], Some(_)) => columns(schema, short().map(|attribute| &attribute.name))?,
            ([], None) => columns(schema, model.attributes_in_use().map(|attribute| &attribute.name))?,
            (key, _) => columns(schema, key)?,
        };
        let identifier = Identifier { columns, is_key: !model.key.is_empty() };
        Ok(Target { staging: self.staging, schema, identifier, memory: self.engine.working_memory() })
    }

    /// Leaves one written row for each identifier, and quarantines those that repeat a key within a delivery.
    pub(super) fn deduplicate(&self, target: &Target<'_>, written: &mut Written) -> Result<()> {
        let outcome = target.deduplicate(&[written.accepted.clone(), written.pending.clone()].concat())?;
        // A rewritten file may hold either kind of row. Filling one that has no nulls does no harm.
        let is_kept = |file: &DataFile| !outcome.files.removed.contains(file);
        let pending_lost_rows = !written.pending.iter().all(is_kept);
        written.accepted.retain(is_kept);
        written.pending.retain(is_kept);
        if pending_lost_rows { &mut written.pending } else { &mut written.accepted }.extend(outcome.files.added);
        written.tally.counts.rows.superseded += outcome.superseded;
        written.tally.counts.rows.accepted -= outcome.repeats.len() as u64;
        if outcome.repeats.is_empty() { Ok(()) } else { self.quarantine_repeats(&outcome.repeats, written) }
    }

    /// An entry holds a row as it arrived, so the parts that hold repeats are read again.
    fn quarantine_repeats(&self, repeats: &[Repeat], written: &mut Written) -> Result<()> {
        let among = |delivery: i64, first: i64, last: i64| {
            let before =
                |record| repeats.partition_point(|repeat| (repeat.delivery, repeat.record) < (delivery, record));
            &repeats[before(first)..before(last.saturating_add(1))]
        };
        let has_repeats = |part: &Part| {
            let last = i64::try_from(part.records.end - 1).unwrap_or(i64::MAX);
            !among(part.delivery.id as i64, part.records.start as i64, last).is_empty()
        };
        let parts = self.deliveries.iter().flat_map(|delivery| delivery.parts(0)).filter(has_repeats).collect();
        let judge = &self.compiled.judge;
        let pick = |records: RecordBatch| {
            let [deliveries, numbers] =
                [DELIVERY_ID, ROW].map(|name| records[name].as_primitive::<Int64Type>().values().clone());
            let (Some(first), Some(last)) = (numbers.first(), numbers.last()) else { return Ok(None) };
            let found = among(deliveries[0], *first, *last);
            let rows = arrow::array::Int64Array::from_iter_values(found.iter().map(|repeat| repeat.record - first));
            let schema = judge.output_schema(records.schema_ref());
            let judged = judge.judge(&arrow::compute::take_record_batch(&records, &rows)?, &schema)?;
            let keys: Vec<_> = self.model.key.iter().map(|name| judged[name].clone()).collect();
            let reject = |(row, repeat): (usize, &Repeat)| {
                let reason = format!(
                    "{} comes again in record {}, which is the one that counts",
                    describe(&self.model.key, &keys, row, judge.hides_values),
                    repeat.last
                );
                Rejection { row: row as u32, cause: Cause::DuplicateKey, reason: reason.into(), candidates: Vec::new() }
            };
            Ok(Some((
                Judged::new(judged, Layout::of(&schema)?),
                found.iter().enumerate().map(reject).collect::<Vec<_>>(),
            )))
        };
        let mut writer = QuarantineWriter::new(self.staging, &self.compiled.quarantine);
        for picked in in_order(&self.engine.pool, parts, pick) {
            if let Some((judged, rejections)) = picked? {
                writer.write(&judged, &rejections, &mut written.tally)?;
            }
        }
        written.quarantined.extend(writer.finish()?);
        Ok(())
    }

    /// Gives each incoming row the table's value of any optional column that its delivery lacks.
    pub(super) fn keep_absent_columns(&self, existing: &[DataFile], incoming: Vec<DataFile>) -> Result<Vec<DataFile>> {
        let (store, schema, key) = (self.staging.store(), &self.compiled.table, &self.model.key);
        if key.is_empty() || existing.is_empty() || self.deliveries.iter().all(|delivery| delivery.absent.is_empty()) {
            return Ok(incoming);
        }
        let column = |side: &str, name: &str| Column::new(Some(side), name);
        let value = |name: &String| {
            let [new, old] = ["new", "old"].map(|side| Expr::from(column(side, name)));
            let lacking = self
                .deliveries
                .iter()
                .filter(|delivery| self.source_of(name).is_some_and(|source| delivery.absent.contains(source)));
            let lacking: Vec<_> = lacking.map(|delivery| lit(delivery.id as i64)).collect();
            if lacking.is_empty() {
                return Ok(new);
            }
            let is_absent = Expr::from(column("new", DELIVERY_ID)).in_list(lacking, false);
            Ok(when(is_absent.and(Expr::from(column("old", BATCH_ID)).is_not_null()), old).otherwise(new)?.alias(name))
        };
        let values = schema.fields().iter().map(|field| value(field.name())).collect::<Result<Vec<_>>>()?;
        let scan = |side, files| {
            LogicalPlanBuilder::scan(
                side,
                datafusion::datasource::provider_as_source(LakeTable::of(store, schema, files)),
                None,
            )
        };
        let on = ["new", "old"].map(|side| key.iter().map(|name| column(side, name)).collect::<Vec<_>>());
        let joined = scan("new", &incoming)?.join_detailed(
            scan("old", existing)?.build()?,
            JoinType::Left,
            on.into(),
            None,
            NullEquality::NullEqualsNothing,
        )?;
        // A hash join cannot spill.
        let session =
            self.engine.session(store, |config| config.set_bool("datafusion.optimizer.prefer_hash_join", false))?;
        let mut writer = self.staging.writer(schema.clone());
        for batch in self.engine.query(&session, joined.project(values)?.build()?)? {
            writer.write(batch?.columns(), None)?;
        }
        writer.finish()
    }

    /// The attribute that a column is, or that alone decides it.
    fn source_of<'a>(&'a self, column: &'a String) -> Option<&'a String> {
        let nesting =
            self.compiled.nestings.iter().find(|nesting| nesting.nested.iter().any(|field| field.name() == column));
        let is_computed = self.compiled.judge.calendar.iter().flat_map(|c| c.fields()).any(|f| f.name() == column);
        let calendar = self.model.calendar.as_ref().filter(|_| is_computed);
        match (nesting, calendar) {
            (Some(nesting), _) => nesting.child_keys.first(),
            (_, Some(calendar)) => Some(&calendar.key),
            _ => Some(column),
        }
    }
}
