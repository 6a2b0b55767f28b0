//! Turning views into HTML.

use chrono::{DateTime, Utc};
use indicatif::{HumanBytes, HumanCount};
use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{AutoEscape, Environment, UndefinedBehavior, Value, escape_formatter};

use super::Assets;
use crate::error::{Error, Result};

/// The templates of some folders, with the filters that they use.
pub(crate) struct Templates {
    pub environment: Environment<'static>,
}

impl Templates {
    pub(crate) fn new(folders: &[Assets]) -> Self {
        let (mut environment, folders) = (Environment::new(), folders.to_vec());
        environment.set_loader(move |name| Ok(folders.iter().find_map(|folder| folder.text(name))));
        environment.set_auto_escape_callback(|_| AutoEscape::Html);
        environment.set_undefined_behavior(UndefinedBehavior::Chainable);
        environment
            .set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build().unwrap_or_default());
        environment.set_formatter(|out, state, value| match value.kind() {
            minijinja::value::ValueKind::None => Ok(()),
            minijinja::value::ValueKind::Bool => Ok(out.write_str(if value.is_true() { "true" } else { "false" })?),
            _ => escape_formatter(out, state, value),
        });
        environment.add_filter("number", |value: Value| {
            f64::try_from(value.clone()).map_or(value, |value| number(value).into())
        });
        environment.add_filter("bytes", |bytes: u64| HumanBytes(bytes).to_string());
        environment
            .add_filter("when", |text: Option<&str>| Some(time(text)?.format("%-d %b %Y, %H:%M:%S").to_string()));
        environment.add_filter("until", |start: Option<&str>, end: Option<&str>| {
            Some(duration((time(end)? - time(start)?).as_seconds_f64()))
        });
        environment.add_filter("clip", |value: Value, most: usize| clip(&value.to_string(), most));
        Self { environment }
    }

    pub(crate) fn render(&self, name: &str, view: &serde_json::Value) -> Result<String> {
        let page = self.environment.get_template(name).and_then(|template| template.render(Serde(view)));
        page.map_err(|error| {
            let first: &(dyn std::error::Error + 'static) = &error;
            let causes = std::iter::successors(Some(first), |error| error.source()).map(ToString::to_string);
            Error::io("draw the page", causes.collect::<Vec<_>>().join(": "))
        })
    }
}

fn time(text: Option<&str>) -> Option<DateTime<Utc>> {
    text?.parse().ok()
}

/// With thousands separators, and about four digits where it has a fraction.
pub(super) fn number(value: f64) -> String {
    let size = value.abs();
    if !size.is_finite() || size >= 1e15 || size != 0.0 && size < 1e-4 {
        return format!("{value:.2e}");
    }
    let places = if size == 0.0 { 0 } else { (3 - size.log10().floor() as i32).max(0) as usize };
    let digits = format!("{size:.places$}");
    let (whole, fraction) = digits.split_once('.').unwrap_or((&digits, ""));
    let (sign, fraction) = (if value < 0.0 { "\u{2212}" } else { "" }, fraction.trim_end_matches('0'));
    format!("{sign}{}{}{fraction}", HumanCount(whole.parse().unwrap_or(0)), if fraction.is_empty() { "" } else { "." })
}

/// Such as "1 entry" or "2,000 entries".
pub(crate) fn counted(count: u64, one: &str, many: &str) -> String {
    format!("{} {}", HumanCount(count), if count == 1 { one } else { many })
}

fn duration(seconds: f64) -> String {
    match seconds {
        ..1.0 => format!("{:.0} ms", seconds * 1000.0),
        ..90.0 => format!("{seconds:.1} s"),
        _ => format!("{:.0} min", seconds / 60.0),
    }
}

fn clip(text: &str, most: usize) -> String {
    match text.char_indices().nth(most) {
        Some(_) => text.chars().take(most.saturating_sub(1)).chain(['\u{2026}']).collect(),
        None => text.into(),
    }
}
