//! Writing a model as YAML, JSON, CSV or xlsx.

use std::path::Path;

use serde_json::Value;

use super::{Model, sheet, to_yaml};
use crate::error::{Error, Problem, Result};

/// A way to write a model down.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Notation {
    /// YAML.
    Yaml,
    /// JSON.
    Json,
    /// A sheet, as CSV.
    Csv,
    /// A sheet, in a workbook.
    Xlsx,
}

impl Notation {
    /// By a file's extension.
    pub(crate) fn of(path: &Path) -> Result<Self> {
        match path.extension().unwrap_or_default().to_string_lossy().to_lowercase().as_str() {
            "yaml" | "yml" => Ok(Self::Yaml),
            "json" => Ok(Self::Json),
            "csv" => Ok(Self::Csv),
            "xlsx" => Ok(Self::Xlsx),
            _ => {
                let problem = Problem::new(format!("the name {} does not say how to write a model", path.display()));
                Err(problem.hint("end it in .yaml, .json, .csv or .xlsx").invalid())
            }
        }
    }
}

impl Model {
    /// The model as it is stored: only what its author wrote.
    pub(crate) fn to_json(&self) -> Value {
        serde_json::to_value(self).unwrap_or_default()
    }

    /// Whether two models are equal, and have their maps in the same order.
    pub(super) fn is_written_like(&self, other: &Self) -> bool {
        serde_json::to_string(self).ok() == serde_json::to_string(other).ok()
    }

    /// The bytes of a file that [`Self::read`] reads as this same model.
    pub(crate) fn written_as(&self, notation: Notation) -> Result<Vec<u8>> {
        let rows = |is_guessed| sheet::rows(self, is_guessed).ok_or("a sheet cannot hold all of it".to_owned());
        match notation {
            Notation::Yaml => Ok(to_yaml(&self.to_json()).into()),
            Notation::Json => Ok(format!("{:#}\n", self.to_json()).into()),
            Notation::Csv => rows(true).and_then(sheet::to_csv),
            Notation::Xlsx => rows(false).and_then(|rows| sheet::to_xlsx("model", rows)),
        }
        .map_err(|cause| Error::io(format!("write the model of `{}`", self.entity), cause))
    }

    /// Writes a file in the notation that its extension names, over nothing but a model of the same entity.
    pub(crate) fn write(&self, path: &Path) -> Result<()> {
        let bytes = self.written_as(Notation::of(path)?)?;
        let is_ours = || Self::read(path).is_ok_and(|old| old.entity == self.entity);
        if path.metadata().is_ok_and(|file| file.len() > 0) && !is_ours() {
            let problem = Problem::new(format!("{} exists, and is no model of `{}`", path.display(), self.entity));
            return Err(problem.hint("name another file, or remove this one").invalid());
        }
        std::fs::write(path, bytes).map_err(|error| Error::io(format!("write {}", path.display()), error))
    }
}
