//! The columns that a sheet may have, and their names.

use std::sync::LazyLock;

use crate::model::schema::Shape;

/// What a column says something about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Level {
    Entity,
    Attribute,
    /// The parent that the row's attribute refers to.
    Parent,
    /// The row's attribute's part in the entity. It has no key of its own in a model.
    Role,
}

pub(super) const KEY: &str = "key_role";
pub(super) const COMPARE: &str = "compare_key_role";
pub(super) const LOOKUP: &str = "parent_lookup_key_role";
pub(super) const NESTED: &str = "nested_key_role";
pub(super) const CALENDAR: &str = "calendar_join_key_role";
/// The parent's attribute, where its name differs from the row's.
pub(super) const LOOKUP_KEY: &str = "parent_lookup_key";
/// Columns where YES gives a key of the attribute this value.
pub(super) const SWITCHES: [(&str, &str, &str); 5] = [
    ("eda_dimension", "eda", "dimension"),
    ("eda_metric", "eda", "metric"),
    ("eda_iterate_by", "eda", "iterate_by"),
    ("iqm_metric_match", "iqm", "true"),
    ("iqm_code", "iqm", "true"),
];

/// The columns that are not simply named after their key: the name that is written, and then others that are read.
const NAMES: &[(&str, &[&str])] = &[
    ("entity_entity", &["entity_name"]),
    ("entity_module", &["entity_module", "module_name", "entity_module_name"]),
    ("entity_effective", &["entity_effective_date_time"]),
    ("entity_attribute_type", &["entity_attribute_data_type"]),
    ("entity_attribute_in_use", &["entity_attribute_in_use_indicator"]),
    ("entity_attribute_transform", &["entity_attribute_transform_rule"]),
    ("entity_attribute_filter", &["entity_attribute_filter_rule"]),
    ("entity_attribute_validate", &["entity_attribute_validation_rule"]),
    ("entity_attribute_quality", &["entity_attribute_quality_rule"]),
    ("entity_attribute_impute", &["entity_attribute_impute_method"]),
    ("entity_attribute_default", &["entity_attribute_default_value"]),
    ("entity_attribute_iqm_code", &["entity_attribute_iqm_code", "entity_attribute_iqm_codes"]),
    ("entity_attribute_eda_metric", &["entity_attribute_eda_metric", "entity_attribute_eda_metrics"]),
    ("entity_attribute_eda_dimension", &["entity_attribute_eda_dimension", "entity_attribute_eda_dimensions"]),
    ("entity_attribute_parent_lookup_entity", &["entity_attribute_parent_lookup_location"]),
];

pub(super) struct Column {
    pub level: Level,
    pub key: &'static str,
    /// A key inside that one.
    pub inner: Option<&'static str>,
    pub shape: Shape<'static>,
    /// The first is the one that is written.
    pub names: Vec<String>,
}

/// In the order in which they are written.
pub(super) static COLUMNS: LazyLock<Vec<Column>> = LazyLock::new(|| {
    let model = Shape::of_model();
    let mut columns = Vec::new();
    let mut add = |level, prefix: &str, key: &'static str, inner: Option<&'static str>, shape| {
        let own = [prefix, key].into_iter().chain(inner).collect::<Vec<_>>().join("_");
        let others = NAMES.iter().filter(|(name, _)| *name == own).flat_map(|(_, names)| *names);
        let names = others.map(|name| name.to_string()).chain([own.clone()]).collect();
        columns.push(Column { level, key, inner, shape, names });
    };
    for (level, prefix, shape, skipped) in [
        (Level::Entity, "entity", model.clone(), "attributes"),
        (Level::Attribute, "entity_attribute", model.items_of("attributes"), ""),
        (Level::Parent, "entity_attribute_parent_lookup", model.items_of("parents"), "keys"),
    ] {
        if level == Level::Parent {
            let roles = [KEY, CALENDAR, COMPARE, NESTED, LOOKUP, LOOKUP_KEY].into_iter();
            for role in roles.chain(SWITCHES.map(|(name, ..)| name)) {
                add(Level::Role, "entity_attribute", role, None, model.items_of(""));
            }
        }
        for (key, shape) in shape.keys().filter(|(key, _)| *key != skipped) {
            add(level, prefix, key, None, shape.clone());
            shape.keys().for_each(|(inner, shape)| add(level, prefix, key, Some(inner), shape));
        }
    }
    columns
});

impl Column {
    /// The column with this header, whatever its case and spacing. `entity_` and `attribute_` may be left off.
    pub(super) fn headed(header: &str) -> Option<&'static Self> {
        let header = header.to_lowercase();
        let words: Vec<_> = header.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).collect();
        let name = words.join("_").replace("attibute", "attribute");
        // A reference's `entity` and a collection's `key` need their whole names.
        let name = if ["entity", "key"].contains(&&*name) { format!("entity_{name}") } else { name };
        let meant = [name.clone(), format!("entity_attribute_{name}"), format!("entity_{name}")];
        meant.iter().find_map(|name| COLUMNS.iter().find(|column| column.names.contains(name)))
    }

    pub(super) fn is(&self, level: Level, key: &str) -> bool {
        self.level == level && self.key == key && self.inner.is_none()
    }
}
