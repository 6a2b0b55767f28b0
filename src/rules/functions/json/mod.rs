//! JSON in text values. Text that is not JSON gives null, not an error.

mod document;
mod path;
mod typed;

use arrow::datatypes::DataType;

use self::document::Json;
use self::path::Path;
use super::pattern::text_elements;
use super::{Function, function};
use crate::rules::batch::Fault;
use crate::rules::types::{TEXT, array_of};

pub(super) const FUNCTIONS: &[Function] = &[
    function("get_json_object", "string, string", |call| {
        let path = call.prepare(1, |path| Ok(Path::new(path)))?;
        call.returns(TEXT, move |batch| {
            let (text, mut path) = (batch.text(0), path.read(batch));
            batch.write(|row, out| {
                let found = path.at(row)?.as_ref().and_then(|path| path.write(&Json::parse(text.at(row))?, out));
                found.ok_or(Fault::Null)
            })
        })
    }),
    function("json_array_length", "string", |call| {
        call.returns(DataType::Int32, |batch| {
            batch.fill(|row| match Json::parse(batch.text(0).at(row)) {
                Some(Json::Array(items)) => Ok(items.len() as i32),
                _ => Err(Fault::Null),
            })
        })
    }),
    function("json_object_keys", "string", |call| {
        call.returns(array_of(TEXT), |batch| {
            let push = |row, out: &mut Vec<_>| {
                let Some(Json::Object(members)) = Json::parse(batch.text(0).at(row)) else { return Err(Fault::Null) };
                out.extend(members.into_iter().map(|(key, _)| key));
                Ok(())
            };
            batch.lists(push, text_elements)
        })
    }),
    function("from_json", "string, string", typed::from_json),
    function("to_json", "any", typed::to_json),
];
