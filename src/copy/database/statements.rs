//! The SQL that takes a shipment from its staging table into its own.

use super::catalog::{StoredColumn, StoredTable};
use crate::copy::environment::Shipment;
use crate::copy::schema::Table;
use crate::error::{Problem, Result};
use crate::model::Fill;
use crate::postgres::wire_type;

/// A shipment, and the table of the target that it goes to. In the SQL, `held` is a row of that table and `sent` a
/// staged one.
pub(super) struct Destination<'a> {
    pub shipment: &'a Shipment<'a>,
    pub stored: &'a StoredTable,
    fields: Vec<Field<'a>>,
}

/// One field of the shipment's rows.
struct Field<'a> {
    /// Its name in the staging table.
    staged: String,
    wire: &'a str,
    column: &'a StoredColumn,
    identifies: bool,
    /// Whether it is part of a key, and so has an equality and an index.
    is_key: bool,
}

impl Field<'_> {
    /// The staged value in the column's type. An explicit cast to a length would cut text, so that is left to the
    /// assignment, which refuses.
    fn value(&self) -> String {
        format!("sent.{}::{}", self.staged, self.column.base)
    }

    /// The old value, and the new one as it would be stored.
    fn both(&self) -> (String, String) {
        let StoredColumn { base, declared, .. } = self.column;
        let is_rounded = base == "numeric" || base.starts_with("time") || base == "interval";
        let new = if is_rounded { format!("{}::{declared}", self.value()) } else { self.value() };
        (format!("held.{}", self.column.quoted()), new)
    }

    /// Whether the two values can be compared as they are.
    fn is_strict(&self) -> bool {
        self.is_key && !self.column.is_nullable
    }

    /// The two values in a form that has an equality. Arrays take null as equal to null, and unlike
    /// `IS NOT DISTINCT FROM` they can be hashed. Not every type has an equality, but each has a text.
    fn comparable(&self) -> (String, String) {
        match self.both() {
            both if self.is_strict() => both,
            (old, new) if self.column.base == "numeric" => (format!("ARRAY[{old}::numeric]"), format!("ARRAY[{new}]")),
            (old, new) => (format!("ARRAY[{old}::text]"), format!("ARRAY[{new}::text]")),
        }
    }

    fn is_same(&self) -> String {
        let (old, new) = self.comparable();
        format!("{old} = {new}")
    }

    fn differs(&self) -> String {
        let (old, new) = self.both();
        format!("{old}::text IS DISTINCT FROM {new}::text")
    }
}

fn joined<'a>(
    fields: impl Iterator<Item = &'a Field<'a>>,
    part: impl Fn(&Field<'a>) -> String,
    between: &str,
) -> String {
    fields.map(part).collect::<Vec<_>>().join(between)
}

impl<'a> Destination<'a> {
    pub(super) fn of(shipment: &'a Shipment<'a>, (table, stored): (&'a Table, &'a StoredTable)) -> Result<Self> {
        let (identifier, _) = shipment.identifier(Some(table));
        let names = || identifier.iter().filter_map(|column| table.position(&shipment.table.columns[*column].name));
        let is_key = table.keys.iter().any(|key| key.len() == identifier.len() && names().all(|at| key.contains(&at)));
        let field = |at: usize| {
            let own = &shipment.table.columns[at];
            let wire = own.wire.as_deref().filter(|_| shipment.passed.contains(&at)).unwrap_or(wire_type(&own.kind));
            let column = &stored.columns[table.column(&own.name).map_err(Problem::refused)?];
            Ok(Field { staged: format!("c{at}"), wire, column, identifies: identifier.contains(&at), is_key })
        };
        Ok(Self { shipment, stored, fields: shipment.columns().map(field).collect::<Result<_>>()? })
    }

    /// Whether the table can read the shipment's bytes as they are.
    pub(super) fn takes_the_bytes(&self) -> bool {
        self.fields.iter().all(|field| field.column.takes(field.wire))
    }

    /// The table with the shipment's columns, as COPY and INSERT name it.
    pub(super) fn with_columns(&self) -> String {
        let (table, columns) = (self.stored.quoted(), joined(self.fields.iter(), |field| field.column.quoted(), ", "));
        if columns.is_empty() { table } else { format!("{table} ({columns})") }
    }

    pub(super) fn stage(&self) -> String {
        format!("pg_temp.sluicebox_{}", self.shipment.index)
    }

    pub(super) fn create_stage(&self) -> String {
        let columns = joined(self.fields.iter(), |field| format!("{} {}", field.staged, field.wire), ", ");
        format!("CREATE TEMPORARY TABLE {} ({columns}) ON COMMIT DROP", self.stage())
    }

    fn is_same_row(&self) -> String {
        let same = joined(self.fields.iter().filter(|field| field.identifies), Field::is_same, " AND ");
        if self.fields.is_empty() { "true".into() } else { same }
    }

    fn updatable(&self) -> impl Iterator<Item = &Field<'a>> + Clone {
        self.fields.iter().filter(|field| !field.identifies && !field.column.is_identity_always)
    }

    /// Whether several rows may have one identifier.
    fn may_repeat(&self) -> bool {
        self.fields.iter().any(|field| field.identifies && !field.is_strict())
    }

    /// All that an update could change in a held row, and in a sent one, as one text.
    fn values(&self) -> (String, String) {
        let (held, sent): (Vec<_>, Vec<_>) = self.updatable().map(Field::both).unzip();
        (format!("ROW({})::text", held.join(", ")), format!("ROW({})::text", sent.join(", ")))
    }

    /// A query for the identifiers that several rows share, and that a row which differs from them all would update.
    pub(super) fn ambiguous_updates(&self) -> Option<String> {
        let identifier = || self.fields.iter().filter(|field| field.identifies);
        let updates =
            matches!(self.shipment.fill, Some(Fill::Update | Fill::Merge)) && self.updatable().next().is_some();
        (updates && self.may_repeat()).then(|| {
            let (names, (held, sent)) = (joined(identifier(), |field| field.staged.clone(), ", "), self.values());
            format!(
                "SELECT FROM (SELECT {names}, count(*) AS rows, bool_or(is_held) AS is_held FROM ( \
                    SELECT {}, {held}, true FROM {} AS held UNION ALL SELECT {}, {sent}, false FROM {} AS sent \
                ) both_ends ({names}, rest, is_held) GROUP BY {names}, rest) alike \
                GROUP BY {names} HAVING sum(rows) > 2 AND bool_or(is_held) AND NOT bool_and(is_held)",
                joined(identifier(), |field| field.comparable().0, ", "),
                self.stored.rows(),
                joined(identifier(), |field| field.comparable().1, ", "),
                self.stage()
            )
        })
    }

    /// Four queries that return a row for each that the table has, updates, inserts and deletes. They all see the
    /// table as it was.
    pub(super) fn steps(&self) -> [Option<String>; 4] {
        let (fill, stage, rows, same) = (self.shipment.fill, self.stage(), self.stored.rows(), self.is_same_row());
        let (exists, updates) = (
            format!("EXISTS (SELECT FROM {rows} AS held WHERE {same})"),
            matches!(fill, Some(Fill::Update | Fill::Merge)),
        );
        let update = || {
            let set = joined(self.updatable(), |field| format!("{} = {}", field.column.quoted(), field.value()), ", ");
            let differs = joined(self.updatable(), Field::differs, " OR ");
            let (held, sent) = self.values();
            let changed = match self.may_repeat() {
                true => format!("NOT EXISTS (SELECT FROM {rows} AS held WHERE {same} AND {held} = {sent})"),
                false => format!("({differs})"),
            };
            format!("UPDATE {rows} AS held SET {set} FROM {stage} AS sent WHERE {same} AND {changed} RETURNING 1")
        };
        let insert = |condition: String| {
            let (table, values) = (self.with_columns(), joined(self.fields.iter(), Field::value, ", "));
            format!(
                "INSERT INTO {table} OVERRIDING SYSTEM VALUE SELECT {values} FROM {stage} AS sent WHERE {condition} RETURNING 1"
            )
        };
        [
            updates.then(|| format!("SELECT FROM {stage} AS sent WHERE {exists}")),
            (updates && self.updatable().next().is_some()).then(update),
            match fill {
                Some(Fill::Insert | Fill::Merge) => Some(insert(format!("NOT {exists}"))),
                Some(Fill::Replace | Fill::Append) => Some(insert("true".into())),
                _ => None,
            },
            fill.is_none()
                .then(|| format!("DELETE FROM {rows} AS held USING {stage} AS sent WHERE {same} RETURNING 1")),
        ]
    }

    /// A query for the rows of `child` that refer, by some pairs of columns, to values which an update would change.
    pub(super) fn children_of_changed(&self, child: &StoredTable, pairs: &[(usize, usize)]) -> Option<String> {
        let is_referred_to =
            |field: &&Field<'_>| pairs.iter().any(|pair| self.stored.columns[pair.0].name == field.column.name);
        let differs = joined(self.updatable().filter(is_referred_to), Field::differs, " OR ");
        let refers = |(key, column): &(usize, usize)| {
            format!("held.{} = child.{}", self.stored.columns[*key].quoted(), child.columns[*column].quoted())
        };
        (matches!(self.shipment.fill, Some(Fill::Update | Fill::Merge)) && !differs.is_empty()).then(|| {
            format!(
                "SELECT FROM {} AS held JOIN {} AS sent ON {} JOIN {} AS child ON {} WHERE {differs}",
                self.stored.rows(),
                self.stage(),
                self.is_same_row(),
                child.rows(),
                pairs.iter().map(refers).collect::<Vec<_>>().join(" AND ")
            )
        })
    }
}

/// One statement that runs all of some queries in order, and returns how many rows each gave as a JSON array.
///
/// Foreign keys are checked when a statement ends. So rows that need each other arrive together, even by keys that
/// are neither deferrable nor nullable, and no second pass sets off update triggers.
pub(super) fn all_at_once(steps: &[Option<String>]) -> String {
    let named = steps.iter().enumerate().filter_map(|(at, step)| Some(format!("step{at} AS ({})", step.as_ref()?)));
    let count = |(at, step): (usize, &Option<String>)| {
        step.as_ref().map_or("0".into(), |_| format!("(SELECT count(*) FROM step{at})"))
    };
    let counts: Vec<_> = steps.iter().enumerate().map(count).collect();
    format!("WITH {} SELECT to_json(ARRAY[{}])", named.collect::<Vec<_>>().join(", "), counts.join(", "))
}
