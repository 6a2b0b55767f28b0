//! A compiled model travels as what it was compiled from, and the executor compiles it again.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::{Compiled, Entities, Known};
use crate::error::{Problem, Result};
use crate::mask::{KEY_VARIABLE, MaskKey};
use crate::model::{Feed, Model};
use crate::rules::clock;

/// Everything that compiling a model looked at.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Recipe {
    pub model: Model,
    /// These two are no part of a serialised model.
    feed: Feed,
    unstored: Vec<String>,
    entities: BTreeMap<String, Known>,
    now: i64,
    /// The fingerprint of the mask key, which the lake's log has too. The key itself never travels.
    key: Option<u64>,
}

/// Compiles a model, reporting all its mistakes at once.
pub(crate) fn compile(model: &Model, entities: Entities<'_>) -> Result<Compiled> {
    let (found, now) = (RefCell::new(BTreeMap::new()), clock::now());
    let noting = |name: &str| entities(name).inspect(|known| _ = found.borrow_mut().insert(name.into(), known.clone()));
    let compiled = clock::stopped_at(now, || super::stages(model, &noting))?;
    let recipe = Recipe {
        model: model.clone(),
        feed: model.feed.clone(),
        unstored: model.feed.unstored.clone(),
        entities: found.take(),
        now,
        key: compiled.judge.mask_key.as_ref().map(MaskKey::fingerprint),
    };
    Ok(Compiled { recipe: Arc::new(recipe), ..compiled })
}

impl Recipe {
    fn follow(self) -> Result<Compiled> {
        let model = Model { feed: Feed { unstored: self.unstored, ..self.feed }, ..self.model };
        let compiled = clock::stopped_at(self.now, || compile(&model, &|name| self.entities.get(name).cloned()))?;
        let message = match (self.key, compiled.recipe.key) {
            (ours, theirs) if ours == theirs => return Ok(compiled),
            (_, None) => format!("`{}` has masks, and an executor has no ${KEY_VARIABLE}", model.entity),
            _ => format!("`{}` has masks, and an executor's ${KEY_VARIABLE} is not the driver's", model.entity),
        };
        Err(Problem::new(message).hint("start the driver and every executor with the lake's key").refused())
    }
}

impl Serialize for Compiled {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.recipe.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Compiled {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Recipe::deserialize(deserializer)?.follow().map_err(de::Error::custom)
    }
}
