//! The `resolve:` section of a hub.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::check::Checker;
use super::{Attribute, Hub, List, is_default};

/// How a `resolve` step finds the golden records that are one thing. Every key may be left out.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct Resolve {
    /// The attributes to compare. The default is all but the id and collections.
    #[serde(skip_serializing_if = "is_default")]
    pub attributes: List,
    /// Records merge if they are one thing with more than this probability. The default is 0.7.
    #[serde(skip_serializing_if = "is_default")]
    pub merge_above: Option<f64>,
    /// Records that do not merge go to review above this probability. The default is 0.2.
    #[serde(skip_serializing_if = "is_default")]
    pub review_above: Option<f64>,
    /// In place of the keys that it would choose: records are compared if they are equal in all the attributes of one
    /// of these lists.
    #[serde(skip_serializing_if = "is_default")]
    pub blocking: Vec<List>,
}

impl Resolve {
    /// `review_above` and `merge_above`, with a default that gives way to the other.
    pub(crate) fn thresholds(&self) -> [f64; 2] {
        let merge_above = self.merge_above.unwrap_or(self.review_above.unwrap_or(0.0).max(0.7));
        [self.review_above.unwrap_or(merge_above.min(0.2)), merge_above]
    }
}

impl Checker<'_> {
    pub(super) fn resolve(&mut self, hub: &Hub, resolve: &Resolve) {
        for (index, name) in resolve.attributes.iter().enumerate() {
            self.compared(hub, "hub/resolve/attributes", name);
            self.forbid(
                resolve.attributes[..index].contains(name),
                "hub/resolve/attributes",
                format!("`{name}` is listed twice"),
            );
        }
        for (index, key) in resolve.blocking.iter().enumerate() {
            let path = format!("hub/resolve/blocking/{index}");
            self.forbid(key.is_empty(), &path, "a blocking key needs an attribute");
            key.iter().for_each(|name| self.compared(hub, &path, name));
        }
        for (key, given) in [("merge_above", resolve.merge_above), ("review_above", resolve.review_above)] {
            let is_out_of_range = given.is_some_and(|probability| !(probability > 0.0 && probability <= 1.0));
            self.forbid(
                is_out_of_range,
                &format!("hub/resolve/{key}"),
                format!("`{key}` is a probability above 0 and at most 1"),
            );
        }
        let [review_above, merge_above] = resolve.thresholds();
        self.forbid(
            review_above > merge_above,
            "hub/resolve/review_above",
            "`review_above` is more than `merge_above`",
        );
    }

    fn compared(&mut self, hub: &Hub, path: &str, name: &str) {
        let is_collection = self.mastered(hub, path, name).is_some_and(Attribute::is_collection);
        self.forbid(is_collection, path, format!("`{name}` is a collection, which `resolve` does not compare"));
    }
}
