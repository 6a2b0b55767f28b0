//! Parquet files as a source. Only the columns that a rule names are read, and of those only the rows in question.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, NullArray, RecordBatch, StringViewArray};
use arrow::compute::cast;
use arrow::datatypes::{self, DataType, Field, Int64Type};
use datafusion::common::TableReference;
use datafusion::datasource::MemTable;
use datafusion::logical_expr::LogicalPlan;
use datafusion::logical_expr::type_coercion::binary::comparison_coercion;
use datafusion::prelude::SessionContext;
use parquet::arrow::arrow_reader::RowSelection;
use rayon::prelude::*;

use super::catalog::{Catalog, partition_values};
use crate::copy::environment::{Columns, Pair, Source};
use crate::copy::rows::RowSet;
use crate::copy::schema::{Direction, Link, Schema};
use crate::engine::{Engine, LakeTable};
use crate::error::{Problem, Result};
use crate::exec::keys::Keys;
use crate::lake::{DataFile, FileReader};
use crate::postgres::Run;
use crate::rules::{self, Rule, RuleError, Scope, quoted_name, string_literal};

/// In a join by `on`, the column of the rows' places, and how many rows of each side are joined at a time.
const PLACE: &str = "_sluicebox_place";
const JOINED_AT_ONCE: usize = 1 << 20;

type Take<'a> = &'a mut dyn FnMut(Slice) -> Result<()>;
type Digests = foldhash::HashSet<u128>;

pub(in crate::copy) struct Reader<'a> {
    catalog: Catalog,
    engine: &'a Engine,
}

/// Some rows of a table, with a slot for each of its columns. Those that were not asked for hold nothing.
struct Slice {
    schema: Arc<Schema>,
    table: usize,
    places: Vec<u64>,
    columns: Vec<ArrayRef>,
}

/// One of the values by which rows are compared: a column, or an expression.
struct Term {
    column: usize,
    lookup: Option<Rule>,
    kind: DataType,
}

fn refused(error: RuleError) -> crate::Error {
    Problem::from(error).refused()
}

fn evaluate(rule: &Rule, slice: &Slice) -> Result<ArrayRef> {
    let values = slice.schema.tables[slice.table].evaluate(rule, &slice.columns, slice.places.len());
    values.map_err(|reason| Problem::new(format!("`{}` fails on a row: {reason}", rule.sql())).refused())
}

fn inputs(terms: &[Term]) -> Vec<usize> {
    terms
        .iter()
        .flat_map(|term| term.lookup.as_ref().map_or(std::slice::from_ref(&term.column), Rule::columns))
        .copied()
        .collect()
}

fn values(terms: &[Term], slice: &Slice) -> Result<Vec<ArrayRef>> {
    let value = |term: &Term| {
        let values = term
            .lookup
            .as_ref()
            .map_or_else(|| Ok(slice.columns[term.column].clone()), |rule| evaluate(rule, slice))?;
        Ok(cast(&values, &term.kind)?)
    };
    terms.iter().map(value).collect()
}

fn digests(keys: &Keys) -> impl Iterator<Item = Option<u128>> {
    (0..keys.len()).map(|row| (!keys.is_null(row)).then(|| keys.digest(row)))
}

/// The type in which values of two types are compared. Text that meets a number is read as one, as in Spark.
fn common_type(one: &DataType, other: &DataType) -> Result<DataType> {
    let common = match (one, other) {
        _ if one.is_integer() && other.is_integer() => Some(DataType::Int64),
        (DataType::Utf8View, kind) | (kind, DataType::Utf8View) => {
            Some(if kind.is_integer() { DataType::Int64 } else { kind.clone() })
        }
        _ => comparison_coercion(one, other),
    };
    common.ok_or_else(|| Problem::new(format!("{one} cannot be compared with {other}")).refused())
}

impl<'a> Reader<'a> {
    pub(in crate::copy) fn new(catalog: Catalog, engine: &'a Engine) -> Self {
        Self { catalog, engine }
    }

    fn scope(&self, table: usize) -> Scope {
        self.catalog.schema.tables[table].scope()
    }

    /// Each file of a table that has any of some rows, with the place of its first row.
    fn files<'r>(&'r self, table: usize, among: Option<&'r RowSet>) -> impl Iterator<Item = (u64, &'r DataFile)> {
        let files = self.catalog.tables[table].files.iter();
        let files = files.scan(0, |next: &mut u64, file| Some((std::mem::replace(next, *next + file.rows), file)));
        files.filter(move |(first, file)| has_any(among, *first, file.rows))
    }

    /// A file's row groups that have any of some rows, each as a lazy reader of them.
    fn row_groups<'r>(
        &'r self,
        (table, columns): (usize, &'r [usize]),
        (mut first, file): (u64, &'r DataFile),
        among: Option<&'r RowSet>,
    ) -> Result<Vec<impl FnOnce(Take<'_>) -> Result<()> + Send + use<'r>>> {
        let (stored, reader) = (&self.catalog.tables[table], FileReader::open(&self.catalog.store, file)?);
        let schema = &self.catalog.schema;
        let (wanted, mut groups) = (Arc::new(stored.fields.project(columns)?), Vec::new());
        for (number, group) in reader.metadata().row_groups().iter().enumerate() {
            let count = group.num_rows() as u64;
            let (start, reader, wanted) = (first, reader.clone(), wanted.clone());
            first += count;
            let read = move |take: Take<'_>| {
                let (mut reader, range) = (reader.row_groups(vec![number]), start..start + count);
                let mut places: Box<dyn Iterator<Item = u64>> = Box::new(range.clone());
                if let Some(rows) = among {
                    let own = || rows.from(start).take_while(move |place| *place < start + count);
                    let each = own().map(|place| (place - start) as usize).map(|row| row..row + 1);
                    reader = reader.rows(RowSelection::from_consecutive_ranges(each, count as usize));
                    places = Box::new(own());
                }
                for batch in reader.read(&wanted)? {
                    crate::interrupt::check()?;
                    let batch = batch?;
                    let rows = batch.num_rows();
                    let mut all = vec![Arc::new(NullArray::new(rows)) as ArrayRef; stored.fields.fields().len()];
                    columns.iter().zip(batch.columns()).for_each(|(column, values)| all[*column] = values.clone());
                    for (name, value) in
                        partition_values(file).filter(|(name, _)| stored.partitions.iter().any(|own| own == name))
                    {
                        let (column, values) = (stored.fields.index_of(name)?, vec![value.as_deref(); rows]);
                        all[column] = cast(&StringViewArray::from(values), stored.fields.field(column).data_type())?;
                    }
                    take(Slice {
                        schema: schema.clone(),
                        table,
                        places: places.by_ref().take(rows).collect(),
                        columns: all,
                    })?;
                }
                Ok(())
            };
            groups.extend(has_any(among, start, count).then_some(read));
        }
        Ok(groups)
    }

    /// Shows some rows in order.
    fn walk(&self, table: usize, columns: &[usize], among: Option<&RowSet>, take: Take<'_>) -> Result<()> {
        for file in self.files(table, among) {
            self.row_groups((table, columns), file, among)?.into_iter().try_for_each(|read| read(take))?;
        }
        Ok(())
    }

    /// The rows that pass a test. Row groups are read side by side.
    fn search(
        &self,
        (table, columns): (usize, &[usize]),
        among: Option<&RowSet>,
        test: impl Fn(&Slice) -> Result<Vec<bool>> + Sync,
    ) -> Result<RowSet> {
        let in_file = |file| -> Result<RowSet> {
            let groups = self.row_groups((table, columns), file, among)?.into_par_iter().map(|read| {
                let mut found = RowSet::default();
                read(&mut |slice| {
                    test(&slice)?
                        .into_iter()
                        .zip(&slice.places)
                        .filter(|(passes, _)| *passes)
                        .for_each(|(_, place)| found.insert(*place));
                    Ok(())
                })?;
                Ok(found)
            });
            Ok(groups.collect::<Result<Vec<_>>>()?.into_iter().collect())
        };
        let files: Vec<_> = self.files(table, among).collect();
        Ok(files.into_par_iter().map(in_file).collect::<Result<Vec<_>>>()?.into_iter().collect())
    }

    /// The rows whose terms are among some keys.
    fn look_up(
        &self,
        table: usize,
        terms: &[Term],
        wanted: &Digests,
        keys: fn(&[ArrayRef]) -> Result<Keys>,
    ) -> Result<RowSet> {
        if wanted.is_empty() {
            return Ok(RowSet::default());
        }
        self.search((table, &inputs(terms)), None, |slice| {
            Ok(digests(&keys(&values(terms, slice)?)?)
                .map(|key| key.is_some_and(|key| wanted.contains(&key)))
                .collect())
        })
    }

    /// The terms of a link's base rows, and those of its referenced rows.
    fn terms(&self, link: &Link) -> Result<(Vec<Term>, Vec<Term>)> {
        let kind = |table: usize, column: usize| &self.catalog.schema.tables[table].columns[column].kind;
        let pair = |(ours, theirs): &(usize, usize)| {
            let lookup =
                link.lookup(*ours).map(|sql| Rule::parse(sql, &self.scope(link.base))).transpose().map_err(refused)?;
            let kind = common_type(
                lookup.as_ref().map_or(kind(link.base, *ours), Rule::data_type),
                kind(link.referenced, *theirs),
            )?;
            Ok((Term { column: *ours, lookup, kind: kind.clone() }, Term { column: *theirs, lookup: None, kind }))
        };
        link.pairs.iter().map(pair).collect()
    }

    fn session(&self) -> Result<SessionContext> {
        let Catalog { store, schema, tables, .. } = &self.catalog;
        let session = self.engine.session(store, |config| config)?;
        for (table, stored) in schema.tables.iter().zip(tables) {
            // A query cannot see the columns that are only in the names of folders.
            let own = stored.fields.fields().iter().filter(|field| !stored.partitions.contains(field.name()));
            let fields = Arc::new(datatypes::Schema::new(own.cloned().collect::<Vec<_>>()));
            session.register_table(
                TableReference::bare(table.name.to_lowercase()),
                LakeTable::of(store, &fields, &stored.files),
            )?;
        }
        Ok(session)
    }

    fn plan(&self, session: &SessionContext, query: &str) -> Result<LogicalPlan> {
        self.engine.wait(rules::plan_query(&session.state(), query.trim_end().trim_end_matches(';'))).map_err(refused)
    }

    /// A query, with the terms of the table that it returns and where it has each.
    fn plan_for(
        &self,
        session: &SessionContext,
        table: usize,
        query: &str,
    ) -> Result<(LogicalPlan, Vec<Term>, Vec<usize>)> {
        let (plan, table) = (self.plan(session, query)?, &self.catalog.schema.tables[table]);
        let names: Vec<_> = plan.schema().fields().iter().map(|field| field.name().as_str()).collect();
        let term = |(column, at): (usize, usize)| {
            (Term { column, lookup: None, kind: table.columns[column].kind.clone() }, at)
        };
        let (terms, places) = table.shared_with(&names).map_err(Problem::refused)?.into_iter().map(term).unzip();
        Ok((plan, terms, places))
    }

    /// Shows a side of a join by `on`, in lots: its places, its terms, and the columns that the condition may name.
    fn lots(
        &self,
        (table, terms, on): (usize, &[Term], &str),
        among: Option<&RowSet>,
        take: &mut dyn FnMut(Arc<MemTable>) -> Result<()>,
    ) -> Result<()> {
        let (columns, on) = (&self.catalog.schema.tables[table].columns, on.to_lowercase());
        let named: Vec<_> =
            (0..columns.len()).filter(|column| on.contains(&columns[*column].name.to_lowercase())).collect();
        let computed =
            terms.iter().enumerate().map(|(at, term)| Field::new(format!("{PLACE}{at}"), term.kind.clone(), true));
        let fields = [Field::new(PLACE, DataType::Int64, true)]
            .into_iter()
            .chain(computed)
            .chain(named.iter().map(|at| columns[*at].field()));
        let (schema, mut lot, mut rows) = (Arc::new(datatypes::Schema::new(fields.collect::<Vec<_>>())), Vec::new(), 0);
        self.walk(table, &[inputs(terms), named.clone()].concat(), among, &mut |slice| {
            let places: ArrayRef =
                Arc::new(Int64Array::from_iter_values(slice.places.iter().map(|place| *place as i64)));
            let all = [places]
                .into_iter()
                .chain(values(terms, &slice)?)
                .chain(named.iter().map(|at| slice.columns[*at].clone()));
            lot.push(RecordBatch::try_new(schema.clone(), all.collect())?);
            rows += slice.places.len();
            if rows >= JOINED_AT_ONCE {
                rows = 0;
                take(MemTable::try_new(schema.clone(), vec![std::mem::take(&mut lot)])?.into())?;
            }
            Ok(())
        })?;
        take(MemTable::try_new(schema, vec![lot])?.into())
    }

    fn join_on(&self, link: &Link, on: &str, direction: Direction, rows: &RowSet) -> Result<RowSet> {
        let ((from, to), (near, far)) = (link.ends(direction), direction.orient(self.terms(link)?));
        let (ours, theirs) = direction.orient(link.aliases(&self.catalog.schema));
        let equal =
            String::from_iter((0..near.len()).map(|at| format!("`{ours}`.{PLACE}{at} = `{theirs}`.{PLACE}{at} AND ")));
        let query = format!(
            "SELECT DISTINCT `{theirs}`.{PLACE} FROM _near AS `{ours}` JOIN _far AS `{theirs}` ON {equal}({on}\n)"
        );
        let mut found = RowSet::default();
        self.lots((from, &near, on), Some(rows), &mut |given| {
            self.lots((to, &far, on), rows.is_empty().then_some(rows), &mut |candidates| {
                let session = self.session()?;
                session.register_table("_near", given.clone())?;
                session.register_table("_far", candidates)?;
                for batch in self.engine.query(&session, self.plan(&session, &query)?)? {
                    batch?
                        .column(0)
                        .as_primitive::<Int64Type>()
                        .values()
                        .iter()
                        .for_each(|place| found.insert(*place as u64));
                }
                Ok(())
            })
        })?;
        Ok(found)
    }
}

fn has_any(among: Option<&RowSet>, first: u64, count: u64) -> bool {
    among.map_or(count > 0, |rows| rows.from(first).next().is_some_and(|place| place < first + count))
}

impl Source for Reader<'_> {
    fn name(&self) -> String {
        self.catalog.name.clone()
    }

    fn identity(&self) -> &str {
        &self.catalog.identity
    }

    fn schema(&self) -> &Arc<Schema> {
        &self.catalog.schema
    }

    fn filter(&self, table: usize, condition: Option<&str>, among: Option<&RowSet>) -> Result<RowSet> {
        let Some(condition) = condition else {
            let count = self.estimate_rows(table)?;
            return Ok(among.map_or_else(|| (0..count).collect(), RowSet::clone));
        };
        let rule = Rule::predicate(condition, &self.scope(table)).map_err(refused)?;
        self.search((table, rule.columns()), among, |slice| {
            Ok(evaluate(&rule, slice)?.as_boolean().iter().map(|holds| holds == Some(true)).collect())
        })
    }

    fn check_query(&self, table: usize, query: &str) -> Result<()> {
        self.plan_for(&self.session()?, table, query).map(drop)
    }

    fn query(&self, table: usize, query: &str) -> Result<RowSet> {
        let (session, mut wanted) = (self.session()?, Digests::default());
        let (plan, terms, places) = self.plan_for(&session, table, query)?;
        for batch in self.engine.query(&session, plan)? {
            let batch = batch?;
            let columns = terms.iter().zip(&places).map(|(term, at)| cast(batch.column(*at), &term.kind));
            wanted.extend(digests(&Keys::with_nulls(&columns.collect::<Result<Vec<_>, _>>()?)?).flatten());
        }
        self.look_up(table, &terms, &wanted, Keys::with_nulls)
    }

    fn join(&self, link: &Link, direction: Direction, rows: &RowSet) -> Result<RowSet> {
        if let Some(on) = &link.on {
            return self.join_on(link, on, direction, rows);
        }
        let ((from, to), (near, far), mut wanted) =
            (link.ends(direction), direction.orient(self.terms(link)?), Digests::default());
        self.walk(from, &inputs(&near), Some(rows), &mut |slice| {
            wanted.extend(digests(&Keys::of(&values(&near, &slice)?)?).flatten());
            Ok(())
        })?;
        self.look_up(to, &far, &wanted, Keys::of)
    }

    fn pairs(&self, link: &Link, direction: Direction, most: u64) -> Result<Option<Vec<Pair>>> {
        let ((from, to), (near, far)) = (link.ends(direction), direction.orient(self.terms(link)?));
        if self.estimate_rows(from)? > most {
            return Ok(None);
        }
        let keyed = |terms: &[Term], slice: Slice| -> Result<Vec<(u128, u64)>> {
            let keys = Keys::of(&values(terms, &slice)?)?;
            Ok(digests(&keys).zip(slice.places).filter_map(|(key, place)| Some((key?, place))).collect())
        };
        let (mut ours, mut pairs) = (Vec::new(), Vec::new());
        self.walk(from, &inputs(&near), None, &mut |slice| keyed(&near, slice).map(|rows| ours.extend(rows)))?;
        ours.sort_unstable();
        self.walk(to, &inputs(&far), None, &mut |slice| {
            for (key, theirs) in keyed(&far, slice)? {
                let equal =
                    ours[ours.partition_point(|(own, _)| *own < key)..].iter().take_while(|(own, _)| *own == key);
                pairs.extend(equal.map(|(_, place)| (*place, theirs)).take(most as usize + 1 - pairs.len()));
            }
            Ok(())
        })?;
        Ok((pairs.len() as u64 <= most).then_some(pairs))
    }

    /// It is exact.
    fn estimate_rows(&self, table: usize) -> Result<u64> {
        Ok(self.catalog.tables[table].files.iter().map(|file| file.rows).sum())
    }

    fn is_database(&self) -> bool {
        false
    }

    fn read(
        &self,
        table: usize,
        columns: Columns<'_>,
        rows: &RowSet,
        take: &mut dyn FnMut(Run) -> Result<()>,
    ) -> Result<()> {
        self.walk(table, columns.decoded, Some(rows), &mut |slice| {
            let columns = columns.decoded.iter().map(|column| slice.columns[*column].clone()).collect();
            take(Run { len: slice.places.len(), columns, ..Run::default() })
        })
    }

    fn equals(&self, column: &str, value: &str) -> String {
        format!("{} = {}", quoted_name(column), string_literal(value))
    }
}
