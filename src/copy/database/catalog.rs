//! A database's tables, as its catalog describes them.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use arrow::datatypes::DataType;
use serde::Deserialize;

use crate::copy::schema::{Column, Link, Schema, Table};
use crate::error::{Problem, Result};
use crate::postgres::{Connection, arrow_type, identifier};

pub(super) struct Catalog {
    pub schema: Arc<Schema>,
    /// In the order of the schema's tables.
    pub tables: Vec<StoredTable>,
    /// The foreign keys whose children change when their parents' keys do.
    pub acting_on_update: Vec<Link>,
}

#[derive(Deserialize)]
pub(super) struct StoredTable {
    pub oid: u32,
    schema: String,
    name: String,
    is_partitioned: bool,
    /// The OID and the quoted name of each table that holds its rows.
    pub leaves: Vec<(u32, String)>,
    pub columns: Vec<StoredColumn>,
    keys: Vec<Vec<String>>,
}

/// A column. If its type is a domain, this describes the type under that.
#[derive(Deserialize)]
pub(super) struct StoredColumn {
    pub name: String,
    /// Its type with its length or precision, and without.
    pub declared: String,
    pub base: String,
    base_oid: u32,
    modifier: i32,
    pub is_portable: bool,
    is_enum: bool,
    is_free_text: bool,
    has_spellings: bool,
    pub is_nullable: bool,
    is_generated: bool,
    pub is_identity_always: bool,
    is_unique: bool,
}

#[derive(Deserialize)]
struct ForeignKey {
    parent: u32,
    child: u32,
    parent_leaves: Vec<u32>,
    child_leaves: Vec<u32>,
    acts_on_update: bool,
    pairs: Vec<(String, String)>,
}

/// A view, a foreign table or a partition.
#[derive(Deserialize)]
struct NonTable {
    schema: String,
    name: String,
    is_foreign: bool,
    root: Option<u32>,
}

impl Catalog {
    pub(super) fn read(connection: &Connection) -> Result<Self> {
        let tables: Vec<StoredTable> = connection.records(include_str!("tables.sql"))?;
        let mut schema = Schema { tables: tables.iter().map(StoredTable::describe).collect(), ..Schema::default() };
        let places: HashMap<_, _> = tables.iter().enumerate().map(|(place, table)| (table.oid, place)).collect();
        let (mut declared, mut acting_on_update) = (Vec::new(), Vec::new());
        for key in connection.records::<ForeignKey>(include_str!("foreign_keys.sql"))? {
            let ends = places.get(&key.parent).copied().zip(places.get(&key.child).copied());
            if let Some(link) = ends.and_then(|ends| schema.link(ends, key.pairs.iter().map(|(key, own)| (key, own)))) {
                acting_on_update.extend(key.acts_on_update.then(|| link.clone()));
                declared.push(Link { partitions: (key.parent_leaves, key.child_leaves), ..link });
            }
        }
        schema.foreign_keys = united(&declared);
        for other in connection.records::<NonTable>(include_str!("non_tables.sql"))? {
            let name = step_name(&other.schema, &other.name);
            let problem = match other.root.and_then(|root| places.get(&root)).map(|at| &schema.tables[*at].name) {
                Some(table) => Problem::new(format!("`{name}` is a partition of `{table}`"))
                    .hint(format!("name `{table}`, and choose its rows with `where` or `reduce`")),
                None if other.is_foreign => {
                    Problem::new(format!("`{name}` is a foreign table, whose rows are elsewhere"))
                        .hint("copy from the database that holds them")
                }
                None => Problem::new(format!("`{name}` is a view, and only tables are copied"))
                    .hint("name a table, and choose its rows with a `query` that reads the view"),
            };
            schema.non_tables.push((name, problem));
        }
        Ok(Self { schema: schema.into(), tables, acting_on_update })
    }

    pub(super) fn find(&self, name: &str) -> Option<(&Table, &StoredTable)> {
        self.schema.position(name).map(|place| (&self.schema.tables[place], &self.tables[place]))
    }
}

/// A partition's foreign key holds for its whole table, unless other partitions lead elsewhere by the same columns.
fn united(declared: &[Link]) -> Vec<Link> {
    let columns = |key: &Link| (key.referenced, BTreeSet::from_iter(key.pairs.iter().map(|pair| pair.1)));
    let leads_alike = |a: &Link, b: &Link| (a.base, &a.partitions.0, &a.pairs) == (b.base, &b.partitions.0, &b.pairs);
    let mut keys = Vec::new();
    for key in declared {
        let mut key = key.clone();
        let is_rival = |other: &Link| {
            !other.partitions.1.is_empty() && columns(other) == columns(&key) && !leads_alike(other, &key)
        };
        if !key.partitions.1.is_empty() && key.partitions.0.is_empty() && !declared.iter().any(is_rival) {
            key.partitions.1.clear();
        }
        if !keys.contains(&key) {
            keys.push(key);
        }
    }
    keys
}

/// The name by which a step knows a table.
fn step_name(schema: &str, name: &str) -> String {
    if schema == "public" { name.into() } else { format!("{schema}.{name}") }
}

impl StoredTable {
    pub(super) fn quoted(&self) -> String {
        format!("{}.{}", identifier(&self.schema), identifier(&self.name))
    }

    /// Its own rows, without those of tables that inherit from it.
    pub(super) fn rows(&self) -> String {
        if self.is_partitioned { self.quoted() } else { format!("ONLY {}", self.quoted()) }
    }

    /// The name by which conditions know it.
    pub(super) fn alias(&self) -> String {
        identifier(&self.name)
    }

    /// What a query selects to name the place of one of its rows.
    pub(super) fn place(&self, alias: &str) -> String {
        if self.leaves.len() == 1 { format!("{alias}.ctid") } else { format!("{alias}.ctid, {alias}.tableoid") }
    }

    fn describe(&self) -> Table {
        let place = |name: &String| self.columns.iter().position(|column| column.name == *name);
        Table {
            name: step_name(&self.schema, &self.name),
            columns: self.columns.iter().map(StoredColumn::describe).collect(),
            keys: self.keys.iter().filter_map(|key| key.iter().map(place).collect()).collect(),
        }
    }
}

impl StoredColumn {
    pub(super) fn quoted(&self) -> String {
        identifier(&self.name)
    }

    /// Whether it reads the binary form of a type as its own.
    pub(super) fn takes(&self, wire: &str) -> bool {
        let is_text = |name: &str| matches!(name, "text" | "character varying" | "bpchar");
        self.is_portable && self.base == wire || is_text(wire) && (self.is_enum || is_text(&self.base))
    }

    fn describe(&self) -> Column {
        let kind = arrow_type(self.base_oid, self.modifier);
        let has_length = matches!(&*self.base, "character varying" | "bpchar");
        Column {
            name: self.name.clone(),
            wire: Some(if self.is_portable { self.base.clone() } else { "text".into() }),
            declared: self.is_portable.then(|| self.declared.clone()),
            // A type modifier counts the four bytes of a value's header.
            limit: usize::try_from(self.modifier - 4).ok().filter(|_| has_length),
            is_nullable: self.is_nullable,
            is_unique: self.is_unique,
            is_free_text: self.is_free_text,
            is_generated: self.is_generated,
            has_spellings: self.has_spellings && kind == DataType::Utf8View,
            kind,
        }
    }
}
