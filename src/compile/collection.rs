//! The stages of a collection's items.

use super::{attribute, scope};
use crate::error::Problem;
use crate::exec::judge::{Collection, Items, Judge};
use crate::input::{ItemReader, Wanted};
use crate::model::{Attribute, Input, Model};

pub(super) fn compile(model: &Model, collection: &Attribute, problems: &mut Vec<Problem>) -> Collection {
    let mut sent = model.of_items(collection);
    if let [only] = &mut sent.attributes[..] {
        // The text of an element that also has an `op`.
        only.column.0.extend([only.name.clone(), "#text".into()]);
    }
    let plain = |item: &Attribute| Attribute {
        column: Default::default(),
        format: Default::default(),
        transform: None,
        ..item.clone()
    };
    let given = Model {
        input: Input { time_zone: sent.input.time_zone.clone(), ..Input::default() },
        attributes: sent.attributes.iter().map(plain).collect(),
        ..sent.clone()
    };
    let positions = |is_chosen: &dyn Fn(&Attribute) -> bool| {
        collection.items().enumerate().filter(|(_, item)| is_chosen(item)).map(|(at, _)| at).collect()
    };
    Collection {
        sent: items(&sent, model.has_masks(), problems),
        given: items(&given, model.has_masks(), &mut Vec::new()),
        key: positions(&|item| collection.key.contains(&item.name)),
        required: positions(&|item| item.required),
        max_items: collection.most_items(),
    }
}

fn items(model: &Model, hides_values: bool, problems: &mut Vec<Problem>) -> Items {
    let mut attributes = attribute::compile_all(model, &scope(model), problems);
    // Items from Parquet have their dates in ISO 8601, whatever the model's `format`.
    attributes.iter_mut().for_each(|item| item.converter = item.converter.for_date_cells().hiding_values(hides_values));
    let judge = Judge { attributes, is_hub: true, hides_values, ..Judge::default() };
    Items { reader: ItemReader::new(&Wanted::new(model)), judge }
}
