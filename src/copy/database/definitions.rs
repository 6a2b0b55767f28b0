//! The statements that make a source's tables in another database: some before the rows, and the rest after them.

use std::collections::{HashMap, HashSet};
use std::sync::LazyLock;

use arrow::datatypes::DataType;
use indexmap::IndexSet;
use regex::Regex;
use serde::Deserialize;

use super::catalog::Catalog;
use crate::copy::schema::{Column, Schema, Table};
use crate::error::Result;
use crate::postgres::{Connection, identifier, literal, wire_type};

/// A built-in type as the catalog spells it. What a folder declares is used only if it is no more than that.
static TYPE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"^[a-z0-9 ]+(\(\d+(,-?\d+)?\))?[a-z ]*(\[\])?$").expect("the pattern is valid"));

#[derive(Default)]
pub(in crate::copy) struct Definitions {
    /// Schemas, types, functions, sequences and tables, each after what it needs.
    objects: Vec<Object>,
    parts: Vec<Part>,
}

#[derive(Deserialize)]
struct Object {
    /// Its catalog, and its OID in the source.
    object: String,
    /// An expression that is null unless the database has it.
    found: String,
    statement: String,
}

/// Something that a table gets after its rows.
pub(super) struct Part {
    /// The table's place in the source.
    pub table: usize,
    pub stage: Stage,
    pub statement: String,
    /// The name of a foreign key's parent, or the [`Object::object`] of an owned sequence.
    pub concerns: String,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Stage {
    /// Needs no other table's rows.
    Index,
    Ownership,
    Check,
    Inheritance,
    ForeignKey,
}

#[derive(Deserialize)]
struct Need {
    object: String,
    needs: String,
    is_in_extension: bool,
}

#[derive(Deserialize)]
struct StoredPart {
    root: u32,
    stage: Stage,
    statement: String,
    parent: Option<u32>,
}

impl Definitions {
    pub(super) fn of_database(connection: &Connection, catalog: &Catalog, tables: &[usize]) -> Result<Self> {
        let array = |oids: Vec<String>| format!("'{{{}}}'::oid[]", oids.join(","));
        let roots = array(tables.iter().map(|table| catalog.tables[*table].oid.to_string()).collect());
        // With no search path, the catalog spells every name in full.
        connection.execute("SAVEPOINT definitions; SET LOCAL search_path = ''")?;
        let relations: Vec<u32> = connection.json(&format!(
            "SELECT json_agg(coalesce(relid::oid, root)::bigint) FROM unnest({roots}) root LEFT JOIN pg_partition_tree(root) ON true"
        ))?;
        let needs: Vec<Need> = connection.records(include_str!("needs.sql"))?;
        let order = in_order_of_need(relations.iter().map(|oid| format!("pg_class {oid}")), &needs);
        let oids = array(order.iter().filter_map(|object| Some(object.split_once(' ')?.1.to_owned())).collect());
        let relations = array(relations.iter().map(u32::to_string).collect());
        let bound = |query: &str| query.replace("$1", &oids).replace("$2", &relations);
        let mut objects: Vec<Object> = connection.records(&bound(include_str!("objects.sql")))?;
        let parts: Vec<StoredPart> = connection.records(&bound(include_str!("constraints.sql")))?;
        connection.execute("ROLLBACK TO definitions; RELEASE definitions")?;

        objects.retain(|object| order.contains(&object.object));
        objects.sort_by_key(|object| order.get_index_of(&object.object));
        let place = |oid| catalog.tables.iter().position(|table| table.oid == oid);
        let part = |StoredPart { root, stage, statement, parent }| {
            let name =
                |oid| place(oid).map_or(format!("pg_class {oid}"), |table| catalog.schema.tables[table].name.clone());
            Some(Part { table: place(root)?, stage, statement, concerns: parent.map(name).unwrap_or_default() })
        };
        Ok(Self { objects, parts: parts.into_iter().filter_map(part).collect() })
    }

    /// For tables that come from Parquet.
    pub(super) fn of_files(schema: &Schema, tables: &[usize]) -> Self {
        let namespace = |table: &Table| identifier(table.name.split_once('.').map_or("public", |(schema, _)| schema));
        let name = |table: &Table| format!("{}.{}", namespace(table), identifier(table.bare_name()));
        let list = |table: &Table, columns: &[usize]| {
            Vec::from_iter(table.names(columns).into_iter().map(identifier)).join(", ")
        };
        let (mut definitions, mut namespaces) = (Self::default(), HashSet::new());
        for (index, table) in tables.iter().map(|index| (*index, &schema.tables[*index])) {
            let mut make =
                |found, statement| definitions.objects.push(Object { object: String::new(), found, statement });
            if namespaces.insert(namespace(table)) {
                make(
                    format!("to_regnamespace({})", literal(&namespace(table))),
                    format!("CREATE SCHEMA {}", namespace(table)),
                );
            }
            let columns: Vec<_> =
                table.columns.iter().map(|own| format!("{} {}", identifier(&own.name), type_of(own))).collect();
            make("NULL".into(), format!("CREATE TABLE {} ({})", name(table), columns.join(", ")));

            let mut add = |stage, constraint: String, concerns: &str| {
                let statement = format!("ALTER TABLE {} ADD {constraint}", name(table));
                definitions.parts.push(Part { table: index, stage, statement, concerns: concerns.into() });
            };
            for (number, key) in table.keys.iter().enumerate() {
                let is_primary = number == 0 && key.iter().all(|column| !table.columns[*column].is_nullable);
                add(
                    Stage::Index,
                    format!("{} ({})", if is_primary { "PRIMARY KEY" } else { "UNIQUE" }, list(table, key)),
                    "",
                );
            }
            for key in schema.foreign_keys.iter().filter(|key| key.referenced == index) {
                let (parent, (theirs, ours)): (_, (Vec<_>, Vec<_>)) =
                    (&schema.tables[key.base], key.pairs.iter().copied().unzip());
                let constraint = format!(
                    "FOREIGN KEY ({}) REFERENCES {} ({})",
                    list(table, &ours),
                    name(parent),
                    list(parent, &theirs)
                );
                add(Stage::ForeignKey, constraint, &parent.name);
            }
        }
        definitions
    }

    /// Makes the objects that the database lacks, and returns what its new tables get after their rows.
    pub(super) fn create(mut self, connection: &Connection) -> Result<Vec<Part>> {
        let mut made = HashSet::new();
        // A function can be looked for only once its arguments' types exist, so each is asked about in its turn.
        for Object { object, found, statement } in &self.objects {
            if found == "NULL" || connection.value(&format!("SELECT {found}"))?.is_none() {
                connection.execute(statement)?;
                made.insert(object);
            }
        }
        self.parts.retain(|part| part.stage != Stage::Ownership || made.contains(&part.concerns));
        self.parts.sort_by_key(|part| part.stage);
        Ok(self.parts)
    }
}

/// Some objects and all that they need, each after its needs. An extension stands for its members.
fn in_order_of_need(wanted: impl Iterator<Item = String>, needs: &[Need]) -> IndexSet<String> {
    let mut by_object = HashMap::<&str, Vec<&Need>>::new();
    needs.iter().for_each(|need| by_object.entry(&need.object).or_default().push(need));
    let (mut order, mut entered) = (IndexSet::new(), HashSet::new());
    // An object is on the stack twice: to enter it, and then to leave it.
    let mut stack: Vec<_> = wanted.map(|object| (object, false)).collect();
    stack.reverse();
    while let Some((object, is_leaving)) = stack.pop() {
        if is_leaving {
            order.insert(object);
        } else if entered.insert(object.clone()) {
            let own = by_object.get(&*object).map_or(&[][..], Vec::as_slice);
            let extension = own.iter().find(|need| need.is_in_extension);
            stack.extend(extension.is_none().then_some((object, true)));
            stack.extend(extension.map_or(own, std::slice::from_ref).iter().map(|need| (need.needs.clone(), false)));
        }
    }
    order
}

fn type_of(column: &Column) -> String {
    fn of(kind: &DataType) -> String {
        match kind {
            DataType::Decimal128(precision, scale @ 0..) => format!("numeric({precision},{scale})"),
            DataType::Decimal128(..) | DataType::Decimal256(..) => "numeric".into(),
            DataType::Time32(_) | DataType::Time64(_) => "time".into(),
            DataType::List(item) | DataType::LargeList(item) if !item.data_type().is_nested() => {
                of(item.data_type()) + "[]"
            }
            nested if nested.is_nested() => "jsonb".into(),
            other => wire_type(other).into(),
        }
    }
    column.declared.clone().filter(|declared| TYPE.is_match(declared)).unwrap_or_else(|| of(&column.kind))
}
