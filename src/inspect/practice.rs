//! Lints from the practice of writing meta-models: things that load, and then mislead.

use crate::convert::Converter;
use crate::error::Problem;
use crate::model::{Attribute, Eda, Impute, Model, Type};

/// What word processors and spreadsheets put in place of quotes, dashes and spaces.
const TYPOGRAPHIC: [char; 9] = ['‘', '’', '“', '”', '–', '−', '\u{A0}', '\u{200B}', '\u{FFFD}'];

pub(super) fn lint(model: &Model) -> Vec<Problem> {
    let mut problems: Vec<_> = model.attributes_in_use().flat_map(|attribute| of_attribute(model, attribute)).collect();
    let mut warn = |path: &str, message: String, hint: &str| {
        problems.push(model.origin.locate(path, Problem::new(message).hint(hint)));
    };
    let instants = Converter::standard(Type::Timestamp, chrono_tz::UTC);
    let is_instant = |text: &str| {
        let text: arrow::array::ArrayRef = std::sync::Arc::new(arrow::array::StringViewArray::from(vec![text]));
        instants.convert(&text).is_ok_and(|read| read.faults.is_empty())
    };
    if let Some(effective) = model.effective.as_ref().filter(|effective| !is_instant(effective)) {
        warn("effective", format!("`{effective}` is not clearly a date or a time"), "write it as 2026-01-31T00:00:00Z");
    }
    for (index, parent) in model.parents.iter().enumerate() {
        let dates = parent.keys.keys().filter(|name| model.attribute(name).is_some_and(|key| key.kind.is_dated()));
        for name in dates.filter(|_| parent.keys.len() > 1) {
            let message =
                format!("`{name}` joins `{}`, so a row whose parent has another date is an orphan", parent.entity);
            warn(
                &format!("parents/{index}/keys/{name}"),
                message,
                "leave it out, unless the parent has a row for each date",
            );
        }
    }
    problems
}

fn of_attribute(model: &Model, attribute: &Attribute) -> Vec<Problem> {
    let (Attribute { name, kind, eda, .. }, mut problems) = (attribute, Vec::new());
    let mut warn = |applies: bool, key: &str, message: String, hint: &str| {
        problems.extend(applies.then(|| model.origin_of(attribute).locate(key, Problem::new(message).hint(hint))));
    };
    let is_parent_key = model.parents.iter().any(|parent| parent.keys.contains_key(name));
    let is_whole_key = model.key[..] == [name.clone()];
    let is_id = is_whole_key || is_parent_key || name == "id" || name.ends_with("_id");
    let is_calendar_key = model.calendar.as_ref().is_some_and(|calendar| calendar.key == *name);

    let rules = [("filter", &attribute.filter), ("validate", &attribute.validate), ("quality", &attribute.quality)];
    for (key, sql) in rules.into_iter().flat_map(|(key, rules)| rules.iter().map(move |rule| (key, &rule.sql))) {
        if let Some(odd) = sql.chars().find(|c| TYPOGRAPHIC.contains(c)) {
            let message = format!("a rule of `{name}` has the typographic character U+{:04X}", odd as u32);
            warn(true, key, message, "it does not equal the plain one; retype it unless the data has it too");
        }
    }
    let is_named_as_date = name == "date" || name.ends_with("_date");
    let message = format!("`{name}` is text, so its dates are not checked and sort by their spelling");
    warn(kind.is_text() && is_named_as_date && attribute.masking().is_none(), "type", message, "use `type: date`");

    let is_averaged = matches!(attribute.impute, Some(Impute::Mean | Impute::Median));
    let message = format!("`{name}` is an id, and an average of ids is another row's id or nobody's");
    warn(is_id && is_averaged, "impute", message, "leave it null, or use `default`");
    let is_standard = attribute.impute == Some(Impute::Default) && attribute.default.is_none();
    let message = format!("a null `{name}` would be given a made-up key, and become an orphan");
    warn(
        is_parent_key && is_standard,
        "impute",
        message,
        "a null key has no parent and is kept; or give a `default` that the parent has",
    );
    let message = format!("rows with no `{name}` would be put in the calendar on a day that is not theirs");
    warn(
        is_calendar_key && attribute.imputation().is_some(),
        "impute",
        message,
        "make it `required`, or leave it null",
    );

    let message = format!("`{name}` is an id, so its sum and mean say nothing");
    warn(is_id && *eda == Some(Eda::Metric), "eda", message, "keep `metric` for quantities");
    let is_continuous = matches!(kind, Type::Numeric | Type::Decimal(..) | Type::Timestamp | Type::LongText);
    let message = format!("`{name}` has too many values for a dimension: nearly every row would be described apart");
    warn(
        (is_whole_key || is_continuous) && *eda == Some(Eda::Dimension),
        "eda",
        message,
        "keep `dimension` for categories",
    );
    let is_counted_apart = !kind.is_number() && (is_whole_key || is_continuous);
    let message = format!("`{name}` has too many values to be counted as codes");
    warn(attribute.iqm && is_counted_apart, "iqm", message, "keep `iqm` for quantities and categories");
    let is_other_date = model.calendar.is_some() && !is_calendar_key && *eda == Some(Eda::IterateBy);
    let message = format!("EDA goes by `{name}`, and the calendar by another date");
    warn(is_other_date, "eda", message, "use the row's as-of date for both, so that their days agree");
    problems
}
