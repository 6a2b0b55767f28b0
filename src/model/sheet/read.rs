//! A sheet as the tree that its YAML would give, with each value placed at its cell.

use std::path::Path;

use indexmap::IndexMap;

use super::columns::{CALENDAR, COLUMNS, COMPARE, Column, KEY, LOOKUP, LOOKUP_KEY, Level, NESTED, SWITCHES};
use super::{Row, cell, file};
use crate::error::{Error, Place, Problem, Result};
use crate::model::document::{Document, Node, Position, Value};

/// What stands between cells where an error shows their row.
const BETWEEN: &str = " | ";
/// Columns for people, which are not part of the model.
const REMARKS: [&str; 5] = ["note", "notes", "comment", "comments", "remarks"];

pub(in crate::model) fn read(path: &Path) -> Result<Document> {
    let (name, tables) = (path.display().to_string(), file::tables(path)?);
    match tables.iter().filter_map(|rows| Some(&rows[header_of(rows)?..])).collect::<Vec<_>>()[..] {
        [rows] => document(&name, rows),
        [] => {
            let problem = Problem::new("this is not a model: no row has the headers of an attribute's name and type");
            let hint =
                "head them `entity_attribute_name` and `entity_attribute_data_type`; for data, see `model infer`";
            Err(problem.at(Place::file(name)).hint(hint).invalid())
        }
        _ => {
            let problem = Problem::new("several sheets hold a model").hint("keep one model in each file");
            Err(problem.at(Place::file(name)).invalid())
        }
    }
}

fn header_of(rows: &[Row]) -> Option<usize> {
    rows.iter().take(200).position(|(_, cells)| {
        let columns = || cells.iter().filter_map(|header| Column::headed(header));
        ["name", "type"].iter().all(|key| columns().any(|column| column.is(Level::Attribute, key)))
    })
}

/// `rows` start with the header.
pub(super) fn document(file: &str, rows: &[Row]) -> Result<Document> {
    let mut lines = vec![String::new(); rows.last().map_or(0, |(number, _)| *number)];
    rows.iter().for_each(|(number, cells)| lines[number - 1] = cells.join(BETWEEN).replace(['\r', '\n'], " "));
    let start = position(&rows[0], 0);
    let mut sheet = Sheet {
        document: Document::new(file, lines.join("\n"), map(start)),
        entity: map(start),
        attributes: Vec::new(),
        key: Vec::new(),
        parents: IndexMap::new(),
    };
    let columns = sheet.columns(rows)?;
    for row in rows[1..].iter().filter(|(_, cells)| !cells.iter().all(|cell| cell::is_blank(cell))) {
        sheet.row(&columns, row)?;
    }
    let Sheet { mut entity, attributes, key, parents, .. } = sheet.clone();
    let stem = Path::new(file).file_stem().unwrap_or_default().to_string_lossy();
    if entity.child("entity").is_none() {
        sheet.set(&mut entity, &["entity"], text(&stem, start))?;
    }
    for (name, items) in [("key", key), ("parents", parents.into_values().collect())] {
        if let Some(position) = items.first().map(|first| first.position) {
            sheet.set(&mut entity, &[name], Node { value: Value::List(items), position })?;
        }
    }
    sheet.set(&mut entity, &["attributes"], Node { value: Value::List(attributes), position: start })?;
    sheet.document.root = entity;
    Ok(sheet.document)
}

fn position((line, cells): &Row, index: usize) -> Position {
    Position { line: *line, column: cells[..index].iter().map(|cell| cell.chars().count() + BETWEEN.len()).sum() }
}

fn text(text: &str, position: Position) -> Node {
    Node { value: Value::Text(text.into()), position }
}

fn map(position: Position) -> Node {
    Node { value: Value::Map(Vec::new()), position }
}

#[derive(Clone)]
struct Sheet {
    document: Document,
    entity: Node,
    attributes: Vec<Node>,
    key: Vec<Node>,
    /// By entity and prefix.
    parents: IndexMap<(String, Option<String>), Node>,
}

impl Sheet {
    fn wrong(&self, problem: Problem, position: Position) -> Error {
        problem.at(self.document.place(position)).invalid()
    }

    /// What each of the header's cells is, unless it is of no account.
    fn columns(&self, rows: &[Row]) -> Result<Vec<Option<&'static Column>>> {
        let column = |(index, header): (usize, &String)| match Column::headed(header) {
            None if !header.trim().is_empty() && !REMARKS.contains(&header.trim().to_lowercase().as_str()) => {
                let says_nothing = |cell: &String| cell::is_blank(cell) || cell::yes_or_no(cell) == Some(false);
                let problem = Problem::new(format!("unknown column `{}`", header.trim()))
                    .suggest(header.trim(), COLUMNS.iter().map(|column| &column.names[0]));
                let is_unused = rows[1..].iter().all(|(_, cells)| cells.get(index).is_none_or(says_nothing));
                if is_unused { Ok(None) } else { Err(self.wrong(problem, position(&rows[0], index))) }
            }
            found => Ok(found),
        };
        rows[0].1.iter().enumerate().map(column).collect()
    }

    fn row(&mut self, columns: &[Option<&'static Column>], row: &Row) -> Result<()> {
        let start = position(row, 0);
        let (mut attribute, mut parent, mut roles) = (map(start), map(start), IndexMap::new());
        let mut entity = std::mem::replace(&mut self.entity, map(start));
        for (index, cell) in row.1.iter().enumerate().filter(|(_, cell)| !cell::is_blank(cell)) {
            let at = position(row, index);
            let Some(column) = columns.get(index).ok_or_else(|| {
                self.wrong(Problem::new("this cell has no header").hint("quote a cell that holds the separator"), at)
            })?
            else {
                continue;
            };
            let node = cell::decode(cell, &column.shape, at).map_err(|why| self.wrong(Problem::new(why), at))?;
            let path: Vec<_> = [column.key].into_iter().chain(column.inner).collect();
            match (column.level, cell::yes_or_no(cell)) {
                (Level::Role, _) if column.key == LOOKUP_KEY => drop(roles.insert(column.key, node)),
                (Level::Role, Some(true)) => drop(roles.insert(column.key, node)),
                (Level::Role, Some(false)) => {}
                (Level::Role, None) => {
                    return Err(self.wrong(Problem::new(format!("expected YES or NO, found `{}`", cell.trim())), at));
                }
                // A flag's NO says no more than a blank cell does.
                (Level::Attribute, Some(false))
                    if ["mask", "eda", "impute", "iqm", "bi"].contains(&path.join("_").as_str()) => {}
                (Level::Entity, _) => self.set(&mut entity, &path, node)?,
                (Level::Attribute, _) => self.set(&mut attribute, &path, node)?,
                (Level::Parent, _) => self.set(&mut parent, &path, node)?,
            }
        }
        for (role, key, value) in SWITCHES {
            if let Some(role) = roles.get(role) {
                self.set(&mut attribute, &[key], text(value, role.position))?;
            }
        }
        let word = |node: &Node, key| node.child(key).and_then(Node::text).map(String::from);
        let name = word(&attribute, "name").unwrap_or_default();
        self.key.extend(roles.get(KEY).map(|role| text(&name, role.position)));
        if let Some(role) = roles.get(CALENDAR) {
            self.set(&mut entity, &["calendar", "key"], text(&name, role.position))?;
        }
        // Sheets made for tools that have no date type call every date `character`.
        let is_dated = roles.contains_key(CALENDAR) || word(&attribute, "eda").is_some_and(|eda| eda == "iterate_by");
        if let (true, Value::Map(entries)) = (is_dated, &mut attribute.value) {
            let is_text = |node: &Node| node.text().is_some_and(|kind| kind.eq_ignore_ascii_case("character"));
            let kinds = entries.iter_mut().filter(|(key, kind)| key.text() == Some("type") && is_text(kind));
            kinds.for_each(|(_, kind)| kind.value = Value::Text("date".into()));
        }
        let is_lookup = [LOOKUP, COMPARE, NESTED].iter().any(|role| roles.contains_key(role));
        if let Some(location) = word(&parent, "entity").filter(|_| is_lookup) {
            let theirs = roles.get(LOOKUP_KEY).cloned().unwrap_or_else(|| text(&name, start));
            self.parent_key(&location, word(&parent, "as"), parent, &name, theirs)?;
        }
        self.entity = entity;
        self.attributes.push(attribute);
        Ok(())
    }

    /// Adds a key to the parent at a location such as `FDL/Stage/customers`, with the row's settings for that parent.
    fn parent_key(
        &mut self,
        location: &str,
        prefix: Option<String>,
        settings: Node,
        ours: &str,
        theirs: Node,
    ) -> Result<()> {
        let is_area = |part: &str| ["", "fdl", "stage"].contains(&part.to_lowercase().as_str());
        let entity = location.rsplit(['/', '\\']).find(|part| !is_area(part)).unwrap_or(location);
        let identity = (entity.to_owned(), prefix);
        let mut parent = self.parents.get(&identity).cloned().unwrap_or_else(|| map(settings.position));
        let Value::Map(settings) = settings.value else { return Ok(()) };
        for (key, value) in settings {
            let key = key.text().unwrap_or_default();
            self.set(&mut parent, &[key], if key == "entity" { text(entity, value.position) } else { value })?;
        }
        self.set(&mut parent, &["keys", ours], theirs)?;
        self.parents.insert(identity, parent);
        Ok(())
    }

    /// Puts a value into nested maps. It may be given again, but not differently.
    fn set(&self, target: &mut Node, path: &[&str], node: Node) -> Result<()> {
        let position = node.position;
        if target.text() == Some("true") {
            target.value = Value::Map(Vec::new());
        }
        let differs = |earlier: Position| {
            let problem = Problem::new(format!("`{}` is given differently in row {}", path.join("."), earlier.line));
            self.wrong(problem.hint("a sheet holds one entity, and each key has one value"), position)
        };
        let (Some((key, rest)), Value::Map(entries)) = (path.split_first(), &mut target.value) else {
            return Err(differs(target.position));
        };
        let found = entries.iter().position(|(name, _)| name.text() == Some(key));
        let index = found.unwrap_or(entries.len());
        entries.extend(found.is_none().then(|| (text(key, position), map(position))));
        let slot = &mut entries[index].1;
        match (rest, found) {
            ([], None) => *slot = node,
            ([], _)
                if slot.says_the_same_as(&node)
                    || matches!(slot.value, Value::Map(_)) && node.text() == Some("true") => {}
            ([], _) => return Err(differs(slot.position)),
            _ => self.set(slot, rest, node)?,
        }
        Ok(())
    }
}
