//! The columns that a rule may read.

use arrow::datatypes::DataType;
use chrono_tz::Tz;

use super::RuleError;
use super::node::Node;
use super::time::Zone;
use super::types::{canonical, type_name};

/// The columns a rule may read, by index, and the session's time zone.
#[derive(Debug, Clone, Default)]
pub struct Scope {
    columns: Vec<Column>,
    /// Each path that names a column, in lower case.
    paths: foldhash::HashMap<Vec<String>, usize>,
    zone: Zone,
}

#[derive(Debug, Clone)]
struct Column {
    /// As messages show it.
    name: String,
    data_type: DataType,
}

impl Scope {
    /// A scope with no columns, in UTC.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the zone in which timestamps are read, written and cut into days.
    pub fn with_time_zone(self, zone: Tz) -> Self {
        Self { zone: zone.into(), ..self }
    }

    /// Adds a column and returns its index. It hides an earlier column of the same qualifier and name.
    pub fn add(&mut self, qualifier: Option<&str>, name: &str, data_type: DataType) -> usize {
        let path: Vec<_> = qualifier.into_iter().chain([name]).collect();
        self.paths.insert(folded(&path), self.columns.len());
        self.columns.push(Column { name: path.join("."), data_type });
        self.columns.len() - 1
    }

    /// Adds a column that may be named with its table or without, and returns its index.
    pub fn add_to_table(&mut self, table: &str, name: &str, data_type: DataType) -> usize {
        let index = self.add(None, name, data_type);
        self.paths.insert(folded(&[table, name]), index);
        index
    }

    pub(super) fn in_zone(zone: Zone) -> Self {
        Self { zone, ..Self::default() }
    }

    pub(super) fn zone(&self) -> Zone {
        self.zone
    }

    /// The column that a dotted path starts with, and the rest of the path.
    pub(super) fn resolve<'p>(&self, path: &'p [&'p str]) -> Result<(Node, &'p [&'p str]), RuleError> {
        let found = [2, 1].into_iter().find_map(|parts| {
            let (name, rest) = path.split_at_checked(parts)?;
            Some((*self.paths.get(&folded(name))?, rest))
        });
        let Some((index, rest)) = found else {
            return Err(RuleError::unknown("column", &path.join("."), self.columns.iter().map(|column| &column.name)));
        };
        let column = &self.columns[index];
        let data_type = canonical(&column.data_type).ok_or_else(|| {
            RuleError::new(format!("rules cannot read `{}`, a {}", column.name, type_name(&column.data_type)))
        })?;
        Ok((Node::column(index, data_type), rest))
    }
}

fn folded(path: &[&str]) -> Vec<String> {
    path.iter().map(|part| part.chars().flat_map(char::to_lowercase).collect()).collect()
}

/// Whether two identifiers are the same, whatever their case.
pub(super) fn same_name(left: &str, right: &str) -> bool {
    left.chars().flat_map(char::to_lowercase).eq(right.chars().flat_map(char::to_lowercase))
}
