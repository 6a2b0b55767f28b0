//! spark-submit's `--conf` and `--properties-file`, so that a scheduler's job keeps its settings.

use std::path::Path;

use indexmap::IndexMap;

use super::arguments::{How, Machine, master, size};
use super::terminal::show_problems;
use crate::error::quoted_list;
use crate::{Problem, Result, storage};

/// Hadoop's names for a store's settings, and the environment variables that they stand for.
const STORE_SETTINGS: [(&str, &str); 6] = [
    ("fs.s3a.access.key", "AWS_ACCESS_KEY_ID"),
    ("fs.s3a.secret.key", "AWS_SECRET_ACCESS_KEY"),
    ("fs.s3a.session.token", "AWS_SESSION_TOKEN"),
    ("fs.s3a.endpoint", "AWS_ENDPOINT_URL_S3"),
    ("fs.s3a.endpoint.region", "AWS_REGION"),
    ("fs.gs.auth.service.account.json.keyfile", "GOOGLE_SERVICE_ACCOUNT"),
];

/// What the options and the properties come to.
pub(super) struct Settings {
    pub machine: Machine,
    pub name: Option<String>,
}

impl How {
    /// As in Spark, an option wins over `--conf`, and that over the file. No message shows a property's value.
    pub(super) fn settings(&self) -> Result<Settings> {
        let mut properties = self.properties_file.as_deref().map(read_properties).transpose()?.unwrap_or_default();
        for property in &self.properties {
            let (key, value) =
                property.split_once('=').ok_or_else(|| Problem::new("write `--conf` as KEY=VALUE").invalid())?;
            properties.insert(key.trim().into(), value.into());
        }
        let machine = Machine {
            master: take(&mut properties, "spark.master", self.machine.master.clone(), master)?,
            memory: take(&mut properties, "spark.driver.memory", self.machine.memory, size)?,
        };
        let name = self.name.clone().or(properties.shift_remove("spark.app.name"));
        for (key, variable) in STORE_SETTINGS {
            if let Some(value) = properties.shift_remove(&format!("spark.hadoop.{key}")) {
                let lacks_scheme = key == "fs.s3a.endpoint" && !storage::is_url(&value);
                storage::set_variable(variable, &if lacks_scheme { format!("https://{value}") } else { value });
            }
        }
        if !properties.is_empty() {
            show_problems(
                "warning",
                &[Problem::new(format!("these properties have no effect: {}", quoted_list(properties.keys())))],
            );
        }
        Ok(Settings { machine, name })
    }
}

/// Removes a property, and returns its value unless one is `given`.
fn take<T>(
    properties: &mut IndexMap<String, String>,
    key: &str,
    given: Option<T>,
    parse: fn(&str) -> Result<T, &'static str>,
) -> Result<Option<T>> {
    let value = properties.shift_remove(key).filter(|_| given.is_none());
    let parsed = value.map(|value| parse(&value).map_err(|why| Problem::new(format!("`{key}`: {why}")).invalid()));
    parsed.transpose().map(|parsed| given.or(parsed))
}

/// Lines of `key value`, `key=value` or `key: value`. A `#` or `!` starts a comment, and a last `\` joins the next line.
fn read_properties(path: &Path) -> Result<IndexMap<String, String>> {
    let unreadable = |error| Problem::new(format!("cannot read {}: {error}", path.display())).invalid();
    let bytes = std::fs::read(path).map_err(unreadable)?;
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    let (mut lines, mut properties) = (text.lines().map(str::trim), IndexMap::new());
    while let Some(line) = lines.find(|line| !line.is_empty() && !line.starts_with(['#', '!'])) {
        let mut line = line.to_owned();
        while line.ends_with('\\') {
            line.pop();
            line += lines.next().unwrap_or_default();
        }
        let (key, rest) = line.split_at(line.find(['=', ':', ' ', '\t']).unwrap_or(line.len()));
        let value = rest.trim_start().strip_prefix(['=', ':']).unwrap_or(rest).trim();
        properties.insert(key.into(), value.replace("\\:", ":").replace("\\=", "="));
    }
    Ok(properties)
}
