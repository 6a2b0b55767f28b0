//! A model that loads a file with nothing quarantined and no value changed.
//!
//! Every record is read. A column gets the narrowest type that holds each of its values exactly, and is otherwise text.

mod numbers;
mod profile;

use std::collections::HashSet;

use arrow::array::{Array, RecordBatch};

use crate::engine::Engine;
use crate::error::{Place, Problem, Result};
use crate::input::{FAULT, Found, Wanted, unnamed};
use crate::load::in_order;
use crate::model::{Attribute, Input, List, Model, Type};
use profile::{Profile, Readings};

/// A model made from a file.
#[derive(Clone, Debug)]
pub(crate) struct Inferred {
    /// The model.
    pub model: Model,
    /// What its author should look at.
    pub warnings: Vec<Problem>,
}

/// `input` says how the file is written, where that cannot be told from it.
pub(crate) fn infer(engine: &Engine, file: &Found, entity: Option<&str>, input: Input) -> Result<Inferred> {
    let open = |wanted: &Wanted| file.survey(wanted)?.into_delivery(0, 0, wanted);
    let found = open(&Wanted::open(Input { header: None, ..input.clone() }))?;
    let (headers, mut warnings) = (found.extra_columns(), Vec::new());
    let problem = |message: String| Problem::new(message).at(Place::file(found.name()));
    let mut model = Model { entity: entity.map_or_else(|| entity_of(file), String::from), input, ..Model::default() };
    if model.input.header.is_none() && found.has_header_row() && look_like_values(&headers) {
        model.input.header = Some(false);
        warnings.push(problem("the first row looks like values, so it is taken for a record".into()));
    }
    let mut names = HashSet::new();
    for (index, header) in headers.iter().enumerate() {
        let has_header = model.input.header != Some(false);
        if has_header && header.starts_with(unnamed(0).trim_end_matches(|c: char| !c.is_alphabetic())) {
            warnings.push(problem(format!("{header} is left out")).hint("give it a header"));
            continue;
        }
        let stem = Some(plain_name(header)).filter(|name| has_header && !name.is_empty());
        let stem = stem.unwrap_or_else(|| format!("column_{}", index + 1));
        let numbered = (2..).map(|number| format!("{stem}_{number}"));
        let name =
            [stem.clone()].into_iter().chain(numbered).find(|name| names.insert(name.clone())).unwrap_or_default();
        let column = List((has_header && name != *header).then(|| header.clone()).into_iter().collect());
        // A type matters to the reader only in that a workbook's long numbers are let through as doubles.
        model.attributes.push(Attribute { name, column, kind: Type::Numeric, ..Attribute::default() });
    }
    if model.attributes.is_empty() {
        return Err(problem("there is no column to make a model from".into()).refused());
    }

    let wanted = Wanted::new(&Model { input: Input { decimal: None, ..model.input.clone() }, ..model.clone() });
    let (delivery, readings, width) = (open(&wanted)?, Readings::new(), model.attributes.len());
    let look = |records: RecordBatch| {
        let profiles = records.columns()[..width].iter().map(|column| Profile::of(column, &readings));
        Ok((profiles.collect::<Result<Vec<_>>>()?, records.num_rows() - records[FAULT].null_count()))
    };
    let (mut profiles, mut unsplit) = (vec![Profile::default(); width], 0);
    for run in in_order(&engine.pool, delivery.parts(u64::MAX), look) {
        let (found, faults) = run?;
        profiles.iter_mut().zip(found).for_each(|(profile, found)| profile.add(found));
        unsplit += faults;
    }
    if unsplit > 0 {
        let message = format!("{unsplit} of its records would be quarantined whatever the model");
        warnings.push(problem(message).hint("`model check` shows them"));
    }

    let stated = model.input.decimal.as_ref().and_then(|mark| mark.bytes().next());
    let mark = stated.or_else(|| numbers::decimal_mark(profiles.iter().map(|profile| &profile.numbers)));
    model.input.decimal = mark.map(|mark| char::from(mark).into());
    for ((attribute, profile), field) in model.attributes.iter_mut().zip(&profiles).zip(delivery.schema.fields()) {
        let doubt = profile.describe(attribute, field.data_type(), mark, &readings);
        warnings.extend(doubt.map(|(doubt, hint)| problem(format!("`{}` {doubt}", attribute.name)).hint(hint)));
    }
    Ok(Inferred { model: Model::parse("the inferred model", &crate::model::to_yaml(&model.to_json()))?, warnings })
}

/// Whether a third or more are numbers or dates. Years do head columns.
fn look_like_values(headers: &[String]) -> bool {
    let is_value = |header: &&String| {
        header.contains(|c: char| c.is_ascii_digit())
            && header.chars().all(|c| c.is_ascii_digit() || "-+./:, ".contains(c))
    };
    let values: Vec<_> = headers.iter().filter(is_value).collect();
    // So do months, days and numbers, which then rise.
    let is_series = values.len() > 1
        && values.is_sorted_by_key(|value| (value.len(), value.as_str()))
        && values.iter().all(|value| value.len() == values[0].len() || values.len() > 9);
    let is_year = |value: &&String| value.parse().is_ok_and(|year: u32| (1900..2100).contains(&year));
    3 * values.len() >= headers.len() && !is_series && !values.iter().all(is_year)
}

/// `Order Date` and `OrderDate` as `order_date`.
fn plain_name(header: &str) -> String {
    let (characters, mut name): (Vec<char>, _) = (header.chars().collect(), String::new());
    for (at, character) in characters.iter().enumerate() {
        let before = at.checked_sub(1).map_or(' ', |before| characters[before]);
        let opens_word = characters.get(at + 1).is_some_and(|after| after.is_lowercase() && *after != 's');
        if character.is_uppercase() && (before.is_lowercase() || before.is_uppercase() && opens_word) {
            name.push('_');
        }
        name.extend(character.to_lowercase().map(|c| if c.is_alphanumeric() { c } else { '_' }));
    }
    let name = name.split('_').filter(|word| !word.is_empty()).collect::<Vec<_>>().join("_");
    if name.starts_with(|first: char| first.is_ascii_digit()) { format!("column_{name}") } else { name }
}

/// The file's name, less its extensions and any date or number at its end. If that is all of it, the folder's.
fn entity_of(file: &Found) -> String {
    file.name.rsplit('/').take(2).find_map(stem_of).unwrap_or_else(|| "records".into())
}

fn stem_of(name: &str) -> Option<String> {
    let name = plain_name(&name.split('.').next().unwrap_or_default().replace(|c: char| !c.is_ascii(), "_"));
    let mut words: Vec<_> = name.split('_').collect();
    while words.pop_if(|word| word.bytes().all(|byte| byte.is_ascii_digit())).is_some() {}
    (!matches!(words[..], [] | ["column"])).then(|| words.join("_").chars().take(128).collect())
}
