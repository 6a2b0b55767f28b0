//! An environment's tables and keys, and finding them by the names and patterns that a step writes.

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, Field};

use crate::error::Problem;
use crate::exact::cast_exactly;
use crate::rules::{Rule, Scope};

#[derive(Clone, Debug, Default)]
pub(super) struct Schema {
    pub tables: Vec<Table>,
    /// Each from its parent, as the base, to its child.
    pub foreign_keys: Vec<Link>,
    /// Columns that repeat one of a parent's: the link to that parent, its column, and the child's.
    pub nested: Vec<(Link, usize, usize)>,
    /// The names of views and the like, each with why it cannot stand for a table.
    pub non_tables: Vec<(String, Problem)>,
}

#[derive(Clone, Debug)]
pub(super) struct Table {
    /// With its schema, unless that is `public`.
    pub name: String,
    pub columns: Vec<Column>,
    /// The primary key, and then the other unique keys.
    pub keys: Vec<Vec<usize>>,
}

#[derive(Clone, Debug)]
pub(super) struct Column {
    pub name: String,
    /// The type in which it is decoded.
    pub kind: DataType,
    /// In a database, the built-in type whose binary form carries its values to another.
    pub wire: Option<String>,
    /// Its type in PostgreSQL, if it has or had a built-in one.
    pub declared: Option<String>,
    /// The most characters that it holds.
    pub limit: Option<usize>,
    pub is_nullable: bool,
    /// Whether it is part of a unique key or index.
    pub is_unique: bool,
    /// Whether it holds text or bytes, in which anything may be written.
    pub is_free_text: bool,
    pub is_generated: bool,
    /// Whether values that are spelled differently may be equal, as `1.0` and `1.00` are.
    pub has_spellings: bool,
}

/// How rows of one table meet rows of another.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Link {
    pub base: usize,
    pub referenced: usize,
    /// Each base column, with the referenced column that equals it.
    pub pairs: Vec<(usize, usize)>,
    /// Base columns, each with the expression that is compared in its place.
    pub lookups: Vec<(usize, String)>,
    pub on: Option<String>,
    /// The OIDs of the only partitions of the base, and of the referenced table, that it holds for. None is all.
    pub partitions: (Vec<u32>, Vec<u32>),
}

/// Which of a link's two tables rows are given in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Direction {
    FromBase,
    FromReferenced,
}

impl Direction {
    pub(super) fn reversed(self) -> Self {
        if self == Self::FromBase { Self::FromReferenced } else { Self::FromBase }
    }

    /// A base's and a referenced table's things, as those of where it starts and of where it leads.
    pub(super) fn orient<T>(self, (base, referenced): (T, T)) -> (T, T) {
        if self == Self::FromBase { (base, referenced) } else { (referenced, base) }
    }
}

impl Link {
    pub(super) fn ends(&self, direction: Direction) -> (usize, usize) {
        direction.orient((self.base, self.referenced))
    }

    pub(super) fn holds_for_all(&self) -> bool {
        self.partitions.0.is_empty() && self.partitions.1.is_empty()
    }

    /// Whether a row may refer to a base row by a key that it spells otherwise.
    pub(super) fn has_spellings(&self, schema: &Schema) -> bool {
        let (base, referenced) = (&schema.tables[self.base], &schema.tables[self.referenced]);
        base.keys.iter().any(|key| key.iter().all(|column| self.pairs.iter().any(|pair| pair.0 == *column)))
            && self
                .pairs
                .iter()
                .any(|pair| base.columns[pair.0].has_spellings || referenced.columns[pair.1].has_spellings)
    }

    pub(super) fn lookup(&self, column: usize) -> Option<&str> {
        self.lookups.iter().find(|(own, _)| *own == column).map(|(_, expression)| expression.as_str())
    }

    /// How many of its pairs of columns `other` has too, whichever way that runs.
    pub(super) fn shared_pairs(&self, other: &Self) -> usize {
        let shared = |direction: Direction| {
            let has = |pair: &&(usize, usize)| other.pairs.contains(&direction.orient(**pair));
            if other.ends(direction) == (self.base, self.referenced) {
                self.pairs.iter().filter(has).count()
            } else {
                0
            }
        };
        shared(Direction::FromBase).max(shared(Direction::FromReferenced))
    }

    /// The names by which its `on` knows the two rows.
    pub(super) fn aliases<'a>(&self, schema: &'a Schema) -> (&'a str, &'a str) {
        let on = self.on.as_deref().unwrap_or_default().to_lowercase();
        let is_named = |role: &str| {
            let is_whole_word = |at: usize| !on[..at].ends_with(|c: char| c.is_alphanumeric() || c == '_');
            on.match_indices(&format!("{role}.")).any(|(at, _)| is_whole_word(at))
        };
        let [base, referenced] = [self.base, self.referenced].map(|table| schema.tables[table].bare_name());
        let alias = |role, name| if self.on.is_none() || base == referenced || is_named(role) { role } else { name };
        (alias("base", base), alias("referenced", referenced))
    }
}

impl Column {
    /// A column of Parquet files.
    pub(super) fn of(field: &Field) -> Self {
        Self {
            name: field.name().clone(),
            kind: field.data_type().clone(),
            wire: None,
            declared: None,
            limit: None,
            is_nullable: true,
            is_unique: false,
            is_free_text: holds_text(field.data_type()),
            is_generated: false,
            has_spellings: false,
        }
    }

    pub(super) fn field(&self) -> Field {
        Field::new(&self.name, self.kind.clone(), true)
    }

    pub(super) fn is_uuid(&self) -> bool {
        self.declared.as_deref() == Some("uuid")
    }

    /// Whether it is a `numeric` that is held as text, since no decimal type has all its values.
    pub(super) fn is_number_as_text(&self) -> bool {
        self.kind == DataType::Utf8View
            && self.declared.as_ref().is_some_and(|kind| kind.starts_with("numeric") && !kind.ends_with(']'))
    }

    /// Its type in an expression. Spark reads such a `numeric` as this decimal too.
    fn computed_kind(&self) -> DataType {
        if self.is_number_as_text() { DataType::Decimal128(38, 18) } else { self.kind.clone() }
    }

    fn is_large_object(&self) -> bool {
        matches!(self.kind, DataType::Binary | DataType::BinaryView | DataType::LargeBinary)
    }
}

fn holds_text(kind: &DataType) -> bool {
    use DataType::*;
    match kind {
        Utf8 | Utf8View | LargeUtf8 | Binary | BinaryView | LargeBinary => true,
        List(item) | LargeList(item) | FixedSizeList(item, _) | Map(item, _) => holds_text(item.data_type()),
        Struct(fields) => fields.iter().any(|field| holds_text(field.data_type())),
        Dictionary(_, values) => holds_text(values),
        _ => false,
    }
}

impl Table {
    pub(super) fn bare_name(&self) -> &str {
        bare(&self.name)
    }

    /// Its columns, as Spark SQL names them.
    pub(super) fn scope(&self) -> Scope {
        let mut scope = Scope::new();
        for column in &self.columns {
            scope.add_to_table(self.bare_name(), &column.name, column.computed_kind());
        }
        scope
    }

    /// The values of a rule over [`Self::scope`], or why it fails on some row.
    pub(super) fn evaluate(&self, rule: &Rule, columns: &[ArrayRef], rows: usize) -> Result<ArrayRef, String> {
        let mut columns = columns.to_vec();
        for at in rule.columns().iter().filter(|at| self.columns.get(**at).is_some_and(Column::is_number_as_text)) {
            columns[*at] =
                cast_exactly(&columns[*at], &self.columns[*at].computed_kind()).map_err(|error| error.to_string())?;
        }
        let evaluated = rule.evaluate(&columns, rows);
        evaluated.errors.into_iter().next().map_or(Ok(evaluated.values), |error| Err(error.message))
    }

    /// The columns that tell its rows apart: its first key, or else all but the large objects.
    pub(super) fn identifier(&self) -> Vec<usize> {
        self.keys.first().cloned().unwrap_or_else(|| self.comparable(0..self.columns.len()))
    }

    /// Those of some columns that are no large objects, unless all are.
    pub(super) fn comparable(&self, columns: impl IntoIterator<Item = usize>) -> Vec<usize> {
        let (large, small): (Vec<_>, Vec<_>) = columns.into_iter().partition(|at| self.columns[*at].is_large_object());
        if small.is_empty() { large } else { small }
    }

    /// The columns by which a query's rows are found among its own: its key if the query has it, or else all that
    /// both have. Each comes with its place in the query.
    pub(super) fn shared_with(&self, returned: &[&str]) -> Result<Vec<(usize, usize)>, Problem> {
        let place = |column: usize| Some((column, find(&self.columns[column].name, returned.iter().copied())?));
        let key = self.keys.iter().filter(|key| key.iter().all(|column| !self.columns[*column].is_nullable));
        let key = key.filter_map(|key| key.iter().map(|column| place(*column)).collect::<Option<Vec<_>>>()).next();
        let shared = key.unwrap_or_else(|| (0..self.columns.len()).filter_map(place).collect());
        if shared.is_empty() {
            let problem = Problem::new(format!("the query returns no column of `{}`", self.name));
            return Err(problem.hint("select its key, or all its columns, under their own names"));
        }
        Ok(shared)
    }

    pub(super) fn names<'a>(&'a self, columns: impl IntoIterator<Item = &'a usize>) -> Vec<&'a str> {
        columns.into_iter().map(|column| self.columns[*column].name.as_str()).collect()
    }

    pub(super) fn position(&self, name: &str) -> Option<usize> {
        find(name, self.columns.iter().map(|column| column.name.as_str()))
    }

    pub(super) fn column(&self, name: &str) -> Result<usize, Problem> {
        let problem = || Problem::new(format!("`{}` has no column `{name}`", self.name));
        self.position(name).ok_or_else(|| problem().suggest(name, self.columns.iter().map(|column| &column.name)))
    }
}

impl Schema {
    fn names(&self) -> impl Iterator<Item = &str> + Clone {
        self.tables.iter().map(|table| table.name.as_str())
    }

    /// The table that another environment's table of this name goes to.
    pub(super) fn position(&self, name: &str) -> Option<usize> {
        self.names().position(|own| own == name)
    }

    pub(super) fn tables_matching(&self, pattern: &str) -> Result<Vec<usize>, Problem> {
        match matching(pattern, self.names()) {
            none if none.is_empty() => {
                let other = matching(pattern, self.non_tables.iter().map(|(name, _)| name.as_str())).first().copied();
                let unknown = || Problem::new(format!("no table matches `{pattern}`")).suggest(pattern, self.names());
                Err(other.map_or_else(unknown, |at| self.non_tables[at].1.clone()))
            }
            several if several.len() > 1 && !is_pattern(pattern) => Err(self.ambiguous(pattern, &several)),
            found => Ok(found),
        }
    }

    pub(super) fn table(&self, name: &str) -> Result<usize, Problem> {
        match self.tables_matching(name)?[..] {
            [only] => Ok(only),
            ref several => Err(self.ambiguous(name, several)),
        }
    }

    fn ambiguous(&self, name: &str, tables: &[usize]) -> Problem {
        let names = crate::error::quoted_list(tables.iter().map(|table| &self.tables[*table].name));
        Problem::new(format!("`{name}` stands for several tables")).hint(format!("name one of {names}"))
    }

    /// The tables and columns that `table.column` stands for. Either part may be a pattern.
    pub(super) fn columns_matching(&self, pattern: &str) -> Result<Vec<(usize, usize)>, Problem> {
        let Some((tables, columns)) = pattern.rsplit_once('.') else {
            return Err(Problem::new(format!("`{pattern}` names no table")).hint("write `table.column`"));
        };
        let (tables, columns) = (self.tables_matching(tables)?, unquoted(columns));
        let within = |table: usize| -> Vec<_> {
            let (own, folded) = (&self.tables[table], columns.to_lowercase());
            let is_match = |column: &usize| matches(&folded, &own.columns[*column].name.to_lowercase());
            let found = match is_pattern(&columns) {
                true => (0..own.columns.len()).filter(is_match).collect(),
                false => Vec::from_iter(own.position(&columns)),
            };
            found.into_iter().map(|column| (table, column)).collect()
        };
        let found: Vec<_> = tables.iter().copied().flat_map(within).collect();
        if found.is_empty() {
            let names = tables.iter().flat_map(|table| &self.tables[*table].columns).map(|column| &column.name);
            return Err(Problem::new(format!("no column matches `{pattern}`")).suggest(&columns, names));
        }
        Ok(found)
    }

    /// The link from a parent to a child by columns that are given by name, unless one of them is not there.
    pub(super) fn link<'a>(
        &self,
        (parent, child): (usize, usize),
        names: impl IntoIterator<Item = (&'a String, &'a String)>,
    ) -> Option<Link> {
        let pair = |(key, column): (&String, &String)| {
            self.tables[parent].position(key).zip(self.tables[child].position(column))
        };
        let pairs = names.into_iter().map(pair).collect::<Option<Vec<_>>>()?;
        Some(Link { base: parent, referenced: child, pairs, ..Link::default() })
    }
}

/// A table's name without its schema.
fn bare(name: &str) -> &str {
    name.split_once('.').map_or(name, |(_, bare)| bare)
}

/// The places of the tables that a name or a pattern stands for. A schema may be left off, and case ignored, where no
/// table has the very name.
fn matching<'a>(pattern: &str, names: impl Iterator<Item = &'a str> + Clone) -> Vec<usize> {
    let pattern = unquoted(pattern);
    let attempt = |(folds, is_bare): (bool, bool)| {
        let fold = |name: &str| if folds { name.to_lowercase() } else { name.to_owned() };
        let pattern = fold(&pattern);
        let is_match = |name: &str| {
            let qualified = || if name.contains('.') { name.into() } else { format!("public.{name}") };
            matches(&pattern, &fold(if is_bare { bare(name) } else { name }))
                || pattern.contains('.') && matches(&pattern, &fold(&qualified()))
        };
        Vec::from_iter(names.clone().enumerate().filter(|(_, name)| is_match(name)).map(|(at, _)| at))
    };
    let mut found = [(false, false), (false, true), (true, false), (true, true)].into_iter().map(attempt);
    if is_pattern(&pattern) { found.next_back() } else { found.find(|found| !found.is_empty()) }.unwrap_or_default()
}

/// The place of a name, or else of the first that differs from it only in case.
fn find<'a>(name: &str, mut names: impl Iterator<Item = &'a str> + Clone) -> Option<usize> {
    let name = unquoted(name);
    names.clone().position(|own| own == name).or_else(|| names.position(|own| own.eq_ignore_ascii_case(&name)))
}

/// Quotes are not needed, since names are not SQL, but people write them.
fn unquoted(name: &str) -> String {
    let bare = |part: &str| part.strip_prefix('"').and_then(|part| part.strip_suffix('"')).unwrap_or(part).to_owned();
    name.split('.').map(bare).collect::<Vec<_>>().join(".")
}

pub(super) fn is_pattern(name: &str) -> bool {
    name.contains(['*', '%'])
}

/// Whether a name fits a pattern in which `*` and `%` stand for any text.
fn matches(pattern: &str, name: &str) -> bool {
    let mut parts = pattern.split(['*', '%']);
    let (first, last) = (parts.next().unwrap_or_default(), parts.next_back());
    let Some(last) = last else { return name == first };
    let middle = name.strip_prefix(first).and_then(|rest| rest.strip_suffix(last));
    middle.and_then(|middle| parts.try_fold(middle, |rest, part| Some(rest.split_once(part)?.1))).is_some()
}
