//! A model as rows of cells.

use serde_json::{Value, json};

use super::columns::{CALENDAR, COLUMNS, COMPARE, Column, KEY, LOOKUP, LOOKUP_KEY, Level, NESTED};
use super::{cell, read};
use crate::model::Model;

/// The keys whose columns are there even when empty, so that the sheet is ready to be filled in.
const ALWAYS: [&str; 9] =
    ["description", "required", "in_use", "transform", "filter", "validate", "quality", "impute", "default"];

/// The header and the rows. `is_guessed` says that a spreadsheet will guess the type of each cell.
///
/// Roles cannot say everything: a key in another order than its attributes, or one attribute in two parents. What
/// would not be read back the same goes whole into a cell of the first row.
pub(in crate::model) fn rows(model: &Model, is_guessed: bool) -> Option<Vec<Vec<String>>> {
    let json = model.to_json();
    let reads_back = |rows: &Vec<Vec<String>>| {
        let document = read::document("", &(1..).zip(rows.clone()).collect::<Vec<_>>());
        let read = document.and_then(|document| document.decode::<Model>(&document.root));
        read.is_ok_and(|read| read.is_written_like(model))
    };
    let as_roles: [&[&str]; 5] =
        [&["key", "parents", "calendar"], &["parents", "calendar"], &["key", "calendar"], &["calendar"], &[]];
    as_roles.into_iter().map(|as_roles| lay_out(&json, as_roles, is_guessed)).find(reads_back)
}

fn lay_out(model: &Value, as_roles: &[&str], is_guessed: bool) -> Vec<Vec<String>> {
    let mut entity = model.clone();
    let mut take = |key: &str| {
        let (holder, inner) = if key == "calendar" { (entity.get_mut(key), "key") } else { (Some(&mut entity), key) };
        let holder = holder.and_then(Value::as_object_mut).filter(|_| as_roles.contains(&key));
        holder.and_then(|holder| holder.shift_remove(inner)).unwrap_or_default()
    };
    let (key, parents, calendar) = (take("key"), take("parents"), take("calendar"));
    if entity["calendar"] == json!({}) {
        entity["calendar"] = Value::Null;
    }
    let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
    let (key, parents) = (list(&key), list(&parents));
    let row = |(index, attribute): (usize, &Value)| -> Vec<String> {
        let name = &attribute["name"];
        let theirs = |parent: &Value| parent["keys"].get(name.as_str().unwrap_or_default()).cloned();
        let parent = parents.iter().find(|parent| theirs(parent).is_some()).unwrap_or(&Value::Null);
        let roles = json!({
            KEY: key.contains(name),
            CALENDAR: calendar == *name,
            COMPARE: !parent.is_null(),
            NESTED: !parent.is_null(),
            LOOKUP: !parent.is_null(),
            LOOKUP_KEY: theirs(parent).filter(|theirs| theirs != name),
        });
        let cell = |column: &Column| {
            let whole = &match column.level {
                Level::Entity if index == 0 || ["entity", "module"].contains(&column.key) => &entity,
                Level::Entity => &Value::Null,
                Level::Attribute => attribute,
                Level::Parent => parent,
                Level::Role => &roles,
            }[column.key];
            let is_spread =
                whole.as_object().is_some_and(|keys| !keys.is_empty()) && column.shape.keys().next().is_some();
            match column.inner.map_or(whole, |inner| &whole[inner]) {
                Value::Null => String::new(),
                _ if is_spread && column.inner.is_none() => String::new(),
                value => cell::encode(value, &column.shape, is_guessed),
            }
        };
        COLUMNS.iter().map(cell).collect()
    };
    let rows: Vec<_> = list(&model["attributes"]).iter().enumerate().map(row).collect();
    let is_written = |(index, column): &(usize, &Column)| {
        ALWAYS.iter().any(|key| column.is(Level::Attribute, key))
            || column.is(Level::Parent, "entity")
            || rows.iter().any(|row| !row[*index].is_empty())
    };
    let written: Vec<_> = COLUMNS.iter().enumerate().filter(is_written).collect();
    let header = written.iter().map(|(_, column)| column.names[0].clone()).collect();
    let kept = |row: &Vec<String>| written.iter().map(|(index, _)| row[*index].clone()).collect();
    [header].into_iter().chain(rows.iter().map(kept)).collect()
}
