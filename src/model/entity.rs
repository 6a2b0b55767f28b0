//! The meta-model of one entity.

use std::path::Path;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::document::{Document, Value};
use super::{Attribute, Calendar, Feed, Fill, Hub, List, Origin, is_default, sheet};
use crate::error::Result;

/// Everything that is known about one entity.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Model {
    /// The name of the entity and of its tables.
    pub entity: String,
    /// The subject area that it belongs to.
    #[serde(default, skip_serializing_if = "is_default")]
    pub module: Option<String>,
    /// Free text for people.
    #[serde(default, skip_serializing_if = "is_default")]
    pub description: Option<String>,
    /// When this version took effect.
    #[serde(default, skip_serializing_if = "is_default")]
    pub effective: Option<String>,
    /// The attributes that identify a row.
    #[serde(default, skip_serializing_if = "is_default")]
    pub key: List,
    /// How source files are written.
    #[serde(default, skip_serializing_if = "is_default")]
    pub input: Input,
    /// The entities whose columns are nested into each row.
    #[serde(default, skip_serializing_if = "is_default")]
    pub parents: Vec<Parent>,
    /// Calendar columns for one date.
    #[serde(default, skip_serializing_if = "is_default")]
    pub calendar: Option<Calendar>,
    /// The attributes, in column order.
    pub attributes: Vec<Attribute>,
    /// Makes the entity a master-data domain.
    #[serde(default, skip_serializing_if = "is_default")]
    pub hub: Option<Hub>,
    /// How the step that reads with this model takes its rows. It is no part of the stored model.
    #[serde(skip)]
    pub feed: Feed,
    /// Where the model was read from.
    #[serde(skip)]
    pub origin: Origin,
}

/// How source files are written.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct Input {
    /// The encoding of text that has no byte order mark. The default is UTF-8.
    #[serde(skip_serializing_if = "is_default")]
    pub encoding: Option<String>,
    /// The field separator. By default it is whichever of `,` `;` tab `|` splits the header.
    #[serde(skip_serializing_if = "is_default")]
    pub separator: Option<String>,
    /// How delimited text writes a quote. The default is `doubled`.
    #[serde(skip_serializing_if = "is_default")]
    pub quotes: Option<Quotes>,
    /// The decimal mark, `.` or `,`.
    #[serde(skip_serializing_if = "is_default")]
    pub decimal: Option<String>,
    /// Further spellings of null, for every attribute.
    #[serde(skip_serializing_if = "is_default")]
    pub nulls: List,
    /// `false` if files have no header, and their columns are in attribute order.
    #[serde(skip_serializing_if = "is_default")]
    pub header: Option<bool>,
    /// The zone of timestamps that name none. The default is UTC.
    #[serde(skip_serializing_if = "is_default")]
    pub time_zone: Option<String>,
    /// Where the records of JSON or XML are, as a path such as `export/order`. By default the columns tell.
    #[serde(skip_serializing_if = "is_default")]
    pub records: Option<String>,
    /// The sheets of a workbook to load, by name or glob. The default is the one that has the columns.
    #[serde(skip_serializing_if = "is_default")]
    pub sheets: List,
    /// The files of a zip to load, by name or glob. The default is all.
    #[serde(skip_serializing_if = "is_default")]
    pub files: List,
    /// Whether a last row that looks like a report's totals is loaded, and not quarantined.
    #[serde(skip_serializing_if = "is_default")]
    pub keep_total_row: Option<bool>,
}

/// How delimited text writes a quote.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Quotes {
    /// Twice, inside a quoted field.
    #[default]
    Doubled,
    /// After a backslash, inside a quoted field, as Spark and MySQL do.
    Backslash,
    /// As it is: no field is quoted.
    None,
}

/// An entity whose columns are nested into each row.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Parent {
    /// The parent entity.
    pub entity: String,
    /// Each child attribute, with the parent attribute that it equals.
    pub keys: IndexMap<String, String>,
    /// The parent's columns to nest. The default is all but the keys.
    #[serde(default, skip_serializing_if = "is_default")]
    pub attributes: Option<List>,
    /// The prefix of the nested columns. The default is the parent's name.
    #[serde(default, rename = "as", skip_serializing_if = "is_default")]
    pub alias: Option<String>,
    /// What becomes of a row whose parent does not exist.
    #[serde(default, skip_serializing_if = "is_default")]
    pub orphans: Orphans,
}

/// What becomes of a row whose parent does not exist.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Orphans {
    /// It is quarantined.
    #[default]
    Quarantine,
    /// It is kept, with null nested columns.
    Keep,
    /// It is kept, and the parent's imputation rules fill the nested columns.
    Impute,
}

impl Model {
    /// Reads and checks a file of YAML or JSON, or a sheet in CSV or xlsx.
    pub(crate) fn read(path: &Path) -> Result<Self> {
        Self::from_document(Self::document(path)?)
    }

    pub(super) fn document(path: &Path) -> Result<Document> {
        let mut document = if sheet::is_sheet(path) { sheet::read(path) } else { Document::read(path) }?;
        // A tracked model has these besides.
        if let (Some(_), Value::Map(keys)) = (document.root.child("ancestors").map(drop), &mut document.root.value) {
            keys.retain(|(key, _)| !matches!(key.text(), Some("version" | "ancestors")));
        }
        Ok(document)
    }

    /// Parses and checks YAML or JSON text. Errors name it as `file`.
    pub(crate) fn parse(file: &str, text: &str) -> Result<Self> {
        Self::from_document(Document::parse(file, text)?)
    }

    fn from_document(document: Document) -> Result<Self> {
        let model = document.decode(&document.root)?;
        let model = Self { origin: Origin::new(document), ..model };
        super::check::check(&model)?;
        Ok(model)
    }

    /// The attributes that are loaded, in column order.
    pub(crate) fn attributes_in_use(&self) -> impl Iterator<Item = &Attribute> {
        self.attributes.iter().filter(|attribute| attribute.is_in_use())
    }

    /// The loaded attribute of this name.
    pub(crate) fn attribute(&self, name: &str) -> Option<&Attribute> {
        self.attributes_in_use().find(|attribute| attribute.name == name)
    }

    /// The fill mode of a load that names none.
    pub(crate) fn usual_fill(&self) -> Fill {
        if self.key.is_empty() && self.hub.is_none() { Fill::Append } else { Fill::Merge }
    }

    /// Whether its rows have parents among themselves, as employees have managers.
    pub(crate) fn is_own_parent(&self) -> bool {
        self.parents.iter().any(|parent| parent.entity == self.entity)
    }

    /// The parents that a column may be nested from, each with the column's name there.
    pub(crate) fn nested_from<'a>(&'a self, column: &'a str) -> impl Iterator<Item = (&'a str, &'a str)> {
        let inherited = |parent: &Parent| column.strip_prefix(parent.prefix())?.strip_prefix('_');
        self.parents.iter().filter_map(move |parent| Some((parent.entity.as_str(), inherited(parent)?)))
    }

    /// Where an attribute stands in the model's file.
    pub(crate) fn origin_of(&self, attribute: &Attribute) -> Origin {
        let index = self.attributes.iter().position(|other| other.name == attribute.name).unwrap_or_default();
        self.origin.within(&format!("attributes/{index}"))
    }
}

impl Input {
    /// The encoding of text that has no byte order mark, or `None` if the name is unknown.
    pub(crate) fn encoding(&self) -> Option<&'static encoding_rs::Encoding> {
        encoding_rs::Encoding::for_label_no_replacement(self.encoding.as_deref().unwrap_or("utf-8").as_bytes())
    }

    /// The separator, if one is stated and can be used.
    pub(crate) fn separator(&self) -> Option<u8> {
        match self.separator.as_deref()?.as_bytes() {
            b"tab" | b"\\t" => Some(b'\t'),
            [byte] if !b"\"\r\n\0".contains(byte) => Some(*byte),
            _ => None,
        }
    }

    /// The zone of timestamps that name none.
    pub(crate) fn time_zone(&self) -> chrono_tz::Tz {
        self.time_zone.as_ref().and_then(|name| name.parse().ok()).unwrap_or(chrono_tz::UTC)
    }

    /// These settings, with those that `overrides` states in their place.
    pub(crate) fn overridden_by(&self, overrides: &Self) -> Self {
        let (base, top) = (self.clone(), overrides.clone());
        Self {
            encoding: top.encoding.or(base.encoding),
            separator: top.separator.or(base.separator),
            quotes: top.quotes.or(base.quotes),
            decimal: top.decimal.or(base.decimal),
            nulls: if top.nulls.is_empty() { base.nulls } else { top.nulls },
            header: top.header.or(base.header),
            time_zone: top.time_zone.or(base.time_zone),
            keep_total_row: top.keep_total_row.or(base.keep_total_row),
            records: top.records.or(base.records),
            sheets: if top.sheets.is_empty() { base.sheets } else { top.sheets },
            files: if top.files.is_empty() { base.files } else { top.files },
        }
    }
}

impl Parent {
    /// The prefix of the nested columns.
    pub(crate) fn prefix(&self) -> &str {
        self.alias.as_deref().unwrap_or(&self.entity)
    }
}
