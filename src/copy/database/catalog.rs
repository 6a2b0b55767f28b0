//! A database's tables, as its catalog describes them.

use std::collections::HashMap;
use std::sync::Arc;

use serde::Deserialize;

use crate::copy::schema::{Column, Link, Schema, Table};
use crate::error::Result;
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
    pub is_nullable: bool,
    is_generated: bool,
    pub is_identity_always: bool,
    is_unique: bool,
}

#[derive(Deserialize)]
struct ForeignKey {
    parent: u32,
    child: u32,
    acts_on_update: bool,
    pairs: Vec<(String, String)>,
}

impl Catalog {
    pub(super) fn read(connection: &Connection) -> Result<Self> {
        let tables: Vec<StoredTable> = connection.records(include_str!("tables.sql"))?;
        let mut schema =
            Schema { tables: tables.iter().map(StoredTable::describe).collect(), foreign_keys: Vec::new() };
        let places: HashMap<_, _> = tables.iter().enumerate().map(|(place, table)| (table.oid, place)).collect();
        let mut acting_on_update = Vec::new();
        for key in connection.records::<ForeignKey>(include_str!("foreign_keys.sql"))? {
            if let (Some(parent), Some(child)) = (places.get(&key.parent), places.get(&key.child)) {
                let link =
                    schema.add_foreign_key((*parent, *child), key.pairs.iter().map(|(key, column)| (key, column)));
                acting_on_update.extend(link.filter(|_| key.acts_on_update).cloned());
            }
        }
        Ok(Self { schema: schema.into(), tables, acting_on_update })
    }

    pub(super) fn find(&self, name: &str) -> Option<(&Table, &StoredTable)> {
        self.schema.position(name).map(|place| (&self.schema.tables[place], &self.tables[place]))
    }
}

/// The same for two connections only if they are to one database, or to physical copies of it.
pub(super) fn identity(connection: &Connection) -> Result<String> {
    let query = "SELECT system_identifier || '/' || d.oid FROM pg_control_system(), pg_database d \
                 WHERE datname = current_database()";
    Ok(connection.value(query)?.unwrap_or_default())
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
            name: if self.schema == "public" { self.name.clone() } else { format!("{}.{}", self.schema, self.name) },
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
        let has_length = matches!(&*self.base, "character varying" | "bpchar");
        Column {
            name: self.name.clone(),
            kind: arrow_type(self.base_oid, self.modifier),
            wire: Some(if self.is_portable { self.base.clone() } else { "text".into() }),
            declared: self.is_portable.then(|| self.declared.clone()),
            // A type modifier counts the four bytes of a value's header.
            limit: usize::try_from(self.modifier - 4).ok().filter(|_| has_length),
            is_nullable: self.is_nullable,
            is_unique: self.is_unique,
            is_free_text: self.is_free_text,
            is_generated: self.is_generated,
        }
    }
}
