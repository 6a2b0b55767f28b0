//! Masks, and what a model may not do with a masked attribute.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::check::Checker;
use super::{Attribute, Eda, Hub, Match, Model, Type};
use crate::error::{Problem, quoted_list};

/// What is stored in place of an attribute's values. A null stays null.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Mask {
    /// The value itself. It says that what is computed from a masked attribute may be seen.
    None,
    /// A keyed hash: 32 hexadecimal digits for text, and a 64-bit integer for an integer.
    Hash,
    /// The word `REDACTED`.
    Redact,
    /// Stars, and then the last four characters, or the last half if that is fewer.
    Partial,
    /// Null.
    Nullify,
    /// Other digits and letters in the same places. Different values stay different.
    PreserveFormat,
    /// A given name and a family name.
    FakeName,
    /// A given name.
    FakeFirstName,
    /// A family name.
    FakeLastName,
    /// An address at `example.com`.
    FakeEmail,
    /// A North American number from the range that is kept for fiction.
    FakePhone,
    /// A house number and a street.
    FakeAddress,
    /// A town.
    FakeCity,
    /// A firm.
    FakeCompany,
    /// Another day of the same year.
    FakeDate,
}

impl Mask {
    /// Whether it needs `$SLUICEBOX_MASK_KEY`.
    pub(crate) fn is_keyed(self) -> bool {
        !matches!(self, Self::None | Self::Redact | Self::Partial | Self::Nullify)
    }

    /// Whether different values stay different, so that masked values can identify rows.
    pub(crate) fn is_collision_free(self) -> bool {
        matches!(self, Self::None | Self::Hash | Self::PreserveFormat | Self::FakeDate)
    }

    /// Whether it gives values of this type.
    pub(crate) fn fits(self, kind: Type) -> bool {
        match self {
            Self::None | Self::Nullify => true,
            Self::Hash => kind.is_text() || kind == Type::Integer,
            Self::PreserveFormat => kind.is_text() || matches!(kind, Type::Integer | Type::Decimal(..)),
            Self::FakeDate => kind == Type::Date,
            _ => kind.is_text(),
        }
    }
}

impl fmt::Display for Mask {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl Attribute {
    /// The mask, unless it is `none`.
    pub(crate) fn masking(&self) -> Option<Mask> {
        self.mask.filter(|mask| *mask != Mask::None)
    }
}

impl Model {
    /// Whether source records hold something secret. An attribute that is not in use counts: it is in them too.
    pub(crate) fn has_masks(&self) -> bool {
        self.attributes.iter().any(|attribute| attribute.masking().is_some())
    }

    /// The attributes that it masks, and that an `earlier` version left in the clear.
    pub(crate) fn masked_since(&self, earlier: &Self) -> impl Iterator<Item = &String> {
        let was_clear =
            |name: &&String| earlier.attributes.iter().any(|old| old.name == **name && old.masking().is_none());
        let masked = self.attributes.iter().filter(|attribute| attribute.masking().is_some());
        masked.map(|attribute| &attribute.name).filter(was_clear)
    }
}

/// How a message says what mask something has.
pub(crate) fn mask_phrase(mask: Option<Mask>) -> String {
    mask.map_or("no mask".into(), |mask| format!("`mask: {mask}`"))
}

impl Checker<'_> {
    pub(super) fn masks(&mut self) {
        let model = self.model;
        for (index, attribute) in model.attributes.iter().enumerate() {
            if let Some(mask) = attribute.masking() {
                self.masked(&format!("attributes/{index}"), attribute, mask);
            }
        }
        for (index, name) in model.key.iter().enumerate() {
            self.identifying(&format!("key/{index}"), name, "a key");
        }
        for (index, parent) in model.parents.iter().enumerate() {
            for name in parent.keys.keys() {
                self.identifying(&format!("parents/{index}/keys/{name}"), name, "a parent key");
            }
        }
        model.hub.iter().for_each(|hub| self.masks_in_hub(hub));
    }

    fn masked(&mut self, path: &str, attribute: &Attribute, mask: Mask) {
        let Attribute { name, kind, .. } = attribute;
        if !mask.fits(attribute.as_sent().kind) {
            let all = [Mask::Hash, Mask::PreserveFormat, Mask::FakeDate, Mask::Nullify];
            let fitting = quoted_list(all.iter().filter(|mask| mask.fits(*kind)).map(Mask::to_string));
            let problem = Problem::new(format!("`mask: {mask}` cannot give values for `{name}`, which is {kind}"));
            self.report(&format!("{path}/mask"), problem.hint(format!("use one of {fitting}, or another `type`")));
        }
        let message = format!("`{name}` is masked, so it cannot be imputed by a mean, median or mode");
        self.forbid(attribute.statistic().is_some(), &format!("{path}/impute"), message);
        let message = format!("`{name}` is masked, so its statistics would mean nothing");
        self.forbid(attribute.eda == Some(Eda::Metric), &format!("{path}/eda"), message);
        let is_emptied = mask == Mask::Nullify && attribute.required && self.model.hub.is_some();
        let message = format!("a hub judges `required` on the golden record, where `{name}` is always null");
        self.forbid(is_emptied, &format!("{path}/required"), message);
    }

    fn mask_of(&self, name: &str) -> Option<Mask> {
        self.model.attribute(name)?.masking()
    }

    fn identifying(&mut self, path: &str, name: &str, role: &str) {
        if let Some(mask) = self.mask_of(name).filter(|mask| !mask.is_collision_free()) {
            let message = format!("`{name}` is {role}, and `mask: {mask}` could make two of its values equal");
            self.report(path, Problem::new(message).hint("use a collision-free mask: `hash` or `preserve_format`"));
        }
    }

    /// A hub sees only masked values, so it can tell whether two were equal and nothing else.
    fn masks_in_hub(&mut self, hub: &Hub) {
        self.identifying("hub/id", &hub.id, "the hub's id");
        for (index, rule) in hub.rules.iter().enumerate() {
            self.masks_in_match(&format!("hub/match/{index}"), rule);
        }
        for name in hub.ignore.keys() {
            if self.mask_of(name).is_some() {
                let problem = Problem::new(format!("`{name}` is masked, so the hub cannot recognise its placeholders"));
                self.report(&format!("hub/ignore/{name}"), problem.hint("list them as the attribute's `nulls`"));
            }
        }
    }

    fn masks_in_match(&mut self, path: &str, part: &Match) {
        for (key, parts) in [("all", &part.all), ("any", &part.any)] {
            for (index, inner) in parts.iter().enumerate() {
                self.masks_in_match(&format!("{path}/{key}/{index}"), inner);
            }
        }
        part.not.iter().for_each(|inner| self.masks_in_match(&format!("{path}/not"), inner));
        let Some((ours, theirs)) = part.compared() else { return };
        let Some(name) = [ours, theirs].into_iter().find(|name| self.mask_of(name).is_some()) else { return };
        let is_text = self.model.attribute(name).is_some_and(|attribute| attribute.kind.is_text());
        let problem = if part.fuzzy.is_some() {
            Problem::new(format!("`{name}` is masked, and masks do not keep similar values similar"))
                .hint(format!("compare a derived attribute exactly, such as `soundex({name})` with `mask: hash`"))
        } else if self.mask_of(ours) != self.mask_of(theirs) {
            Problem::new(format!("`{ours}` and `{theirs}` are masked differently, so they are never equal"))
                .hint("give both the same `mask`")
        } else if is_text && !part.strict && self.mask_of(name).is_some_and(Mask::is_collision_free) {
            Problem::new(format!("`{name}` is masked, so `exact` cannot overlook its case"))
                .hint(format!("add `strict: true` here, and `transform: lower({name})` to the attribute"))
        } else {
            return self.identifying(path, name, "matched on");
        };
        self.report(path, problem);
    }
}
