//! A hub's attributes that hold more than a plain value: collections and references.

use std::collections::HashSet;

use arrow::datatypes::{DataType, Field};

use super::check::Checker;
use super::{Attribute, Model, Type};
use crate::error::Problem;

const DEFAULT_MAX_ITEMS: usize = 1000;
/// One word says which attributes an item omits.
const MAX_ITEM_ATTRIBUTES: usize = 63;

/// The keys that a collection, and an attribute of its items, may have.
const COLLECTION_KEYS: &str =
    "name type description column optional in_use required filter validate quality key max_items attributes";
const ITEM_KEYS: &str = "name type description column format nulls trim optional in_use transform derive required \
                         length min_length pattern values validate default entity";

impl Attribute {
    /// Whether it holds a list of items.
    pub(crate) fn is_collection(&self) -> bool {
        self.kind == Type::Collection
    }

    /// A collection's attributes that are loaded.
    pub(crate) fn items(&self) -> impl Iterator<Item = &Attribute> {
        self.attributes.iter().filter(|attribute| attribute.is_in_use())
    }

    /// The most items that a collection may have.
    pub(crate) fn most_items(&self) -> usize {
        self.max_items.unwrap_or(DEFAULT_MAX_ITEMS)
    }

    /// How a hub's tables hold it. A reference is a golden id, and a collection is a list of structs.
    pub(crate) fn stored_type(&self) -> DataType {
        if !self.is_collection() {
            return self.kind.data_type();
        }
        let fields = self.items().map(|item| Field::new(&item.name, item.stored_type(), true));
        DataType::new_list(DataType::Struct(fields.collect()), true)
    }

    /// The attribute as a source sends it, with a reference as the text of an id.
    pub(crate) fn as_sent(&self) -> Self {
        let kind = if self.kind == Type::Reference { Type::Character } else { self.kind };
        Self { kind, attributes: self.attributes.iter().map(Self::as_sent).collect(), ..self.clone() }
    }

    /// The domains that it, or its items, refer to.
    pub(crate) fn referenced(&self) -> impl Iterator<Item = &String> {
        self.items().chain([self]).filter_map(|attribute| attribute.entity.as_ref())
    }
}

impl Model {
    /// The attribute of a name, or the collection and its items' attribute for a name such as `phones.number`.
    pub(crate) fn attribute_at(&self, path: &str) -> Option<(&Attribute, Option<&Attribute>)> {
        self.attribute(path).map(|attribute| (attribute, None)).or_else(|| {
            let (collection, name) = path.split_once('.')?;
            let collection = self.attribute(collection)?;
            Some((collection, Some(collection.items().find(|item| item.name == name)?)))
        })
    }

    /// A collection's items, as if they were entities of the same source.
    pub(crate) fn of_items(&self, collection: &Attribute) -> Self {
        Self {
            entity: collection.name.clone(),
            input: self.input.clone(),
            attributes: collection.attributes.clone(),
            hub: self.hub.clone(),
            origin: self.origin_of(collection),
            ..Self::default()
        }
    }

    /// The domains that its attributes refer to, perhaps itself among them.
    pub(crate) fn referenced(&self) -> impl Iterator<Item = &String> {
        self.attributes_in_use().flat_map(Attribute::referenced)
    }

    pub(crate) fn steps_may_set_references(&self) -> bool {
        let refers = |name: &&String| {
            self.attribute_at(name).is_some_and(|(outer, item)| item.unwrap_or(outer).referenced().next().is_some())
        };
        self.hub
            .iter()
            .flat_map(|hub| &hub.steps)
            .any(|step| !step.command.is_empty() || step.inputs_and_outputs().1.iter().any(refers))
    }

    /// The other entities whose rows a load reads: those that it joins, looks up or refers to.
    pub(crate) fn entities_read(&self) -> impl Iterator<Item = &String> {
        let steps = self.hub.iter().flat_map(|hub| &hub.steps);
        let looked_up = steps.filter_map(|step| Some(&step.lookup.as_ref()?.entity));
        self.joined_entities().chain(looked_up).chain(self.referenced().filter(|entity| **entity != self.entity))
    }
}

impl Checker<'_> {
    pub(super) fn nested(&mut self, path: &str, attribute: &Attribute) {
        let Attribute { name, kind, .. } = attribute;
        for (key, given, fitting) in [
            ("entity", attribute.entity.is_some(), Type::Reference),
            ("enforce", attribute.enforce.is_some(), Type::Reference),
            ("key", !attribute.key.is_empty(), Type::Collection),
            ("max_items", attribute.max_items.is_some(), Type::Collection),
            ("attributes", !attribute.attributes.is_empty(), Type::Collection),
        ] {
            let message = format!("`{key}` applies to a {fitting}, and `{name}` is {kind}");
            self.forbid(given && *kind != fitting, &format!("{path}/{key}"), message);
        }
        if !matches!(kind, Type::Reference | Type::Collection) {
            return;
        }
        let hub = self.model.hub.as_ref();
        self.forbid(hub.is_none(), &format!("{path}/type"), format!("only a hub can have a {kind}"));
        self.forbid(hub.is_some_and(|hub| hub.id == *name), path, format!("the hub's id cannot be a {kind}"));
        match (kind, &attribute.entity) {
            (Type::Collection, _) => self.collection(path, attribute),
            (_, None) => self.report(path, Problem::new(format!("`{name}` needs the `entity` that it refers to"))),
            (_, Some(entity)) => {
                self.identifier(&format!("{path}/entity"), "an entity", entity);
                let is_shown = attribute.bi.is_some() || attribute.eda.is_some();
                self.forbid(is_shown, path, format!("`{name}` is a reference, which cannot have `bi` or `eda`"));
            }
        }
    }

    fn collection(&mut self, path: &str, collection: &Attribute) {
        let name = &collection.name;
        self.only_keys(path, collection, COLLECTION_KEYS, "a collection");
        let is_empty = collection.items().all(|item| item.derive.is_some());
        self.forbid(is_empty, path, format!("`{name}` needs the `attributes` of its items"));
        let message = format!("an item may have at most {MAX_ITEM_ATTRIBUTES} attributes");
        self.forbid(collection.items().count() > MAX_ITEM_ATTRIBUTES, &format!("{path}/attributes"), message);
        self.forbid(collection.max_items == Some(0), &format!("{path}/max_items"), "`max_items` is at least 1");
        let mut names = HashSet::new();
        for (index, item) in collection.attributes.iter().enumerate() {
            let path = format!("{path}/attributes/{index}");
            let message = format!("two attributes of `{name}` are named `{}`", item.name);
            self.forbid(!names.insert(item.name.to_lowercase()), &path, message);
            if item.is_collection() {
                self.report(&path, Problem::new("an item cannot hold another collection"));
            } else {
                self.only_keys(&path, item, ITEM_KEYS, "an item's attribute");
                self.attribute(&path, item);
            }
        }
        for key in collection.key.iter().filter(|key| collection.items().all(|item| item.name != **key)) {
            let problem = Problem::new(format!("the items of `{name}` have no attribute `{key}`"));
            self.report(&format!("{path}/key"), problem.suggest(key, collection.items().map(|item| &item.name)));
        }
    }

    fn only_keys(&mut self, path: &str, attribute: &Attribute, allowed: &str, what: &str) {
        for key in serde_json::json!(attribute).as_object().into_iter().flat_map(|keys| keys.keys()) {
            let is_allowed = allowed.split(' ').any(|known| known == key);
            self.forbid(!is_allowed, &format!("{path}/{key}"), format!("{what} cannot have `{key}`"));
        }
    }
}
