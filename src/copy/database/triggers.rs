//! Which tables a database's triggers write to, as far as the text of their functions tells.

use std::sync::LazyLock;

use regex::Regex;
use serde::Deserialize;

use super::catalog::Catalog;
use crate::copy::environment::TriggerWrite;
use crate::error::Result;
use crate::postgres::Connection;

/// Each enabled trigger, with the text of its function and of those that it calls.
const TRIGGERS: &str = "WITH RECURSIVE reach (name, owner, function) AS ( \
        SELECT tgname, coalesce(pg_partition_root(tgrelid)::oid, tgrelid), tgfoid FROM pg_trigger \
        WHERE NOT tgisinternal AND tgenabled IN ('O', 'A') \
        UNION SELECT name, owner, called.oid FROM reach JOIN pg_proc caller ON caller.oid = function \
        JOIN pg_proc called ON called.oid >= 16384 AND strpos(caller.prosrc, called.proname || '(') > 0) \
    SELECT name, owner::bigint, string_agg(prosrc, ';') AS source FROM reach JOIN pg_proc ON oid = function \
    GROUP BY name, owner ORDER BY name, owner";

static WRITE: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r#"(?i)\b(?:update|(?:insert|merge)\s+into|delete\s+from|truncate(?:\s+table)?)\s+(?:only\s+)?((?:"[^"]+"|[\w$.])+)"#;
    Regex::new(pattern).expect("the pattern is valid")
});

#[derive(Deserialize)]
struct Trigger {
    name: String,
    owner: u32,
    source: String,
}

pub(super) fn writes(connection: &Connection, catalog: &Catalog) -> Result<Vec<TriggerWrite>> {
    let (schema, mut writes) = (&catalog.schema, Vec::new());
    for Trigger { name, owner, source } in connection.records(TRIGGERS)? {
        let Some(on) = catalog.tables.iter().position(|table| table.oid == owner) else { continue };
        let written: indexmap::IndexSet<_> =
            WRITE.captures_iter(&source).filter_map(|found| schema.table(&found[1]).ok()).collect();
        writes.extend(written.into_iter().map(|table| TriggerWrite {
            trigger: name.clone(),
            on: schema.tables[on].name.clone(),
            writes: schema.tables[table].name.clone(),
        }));
    }
    Ok(writes)
}
