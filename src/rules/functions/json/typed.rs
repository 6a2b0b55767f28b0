//! Between JSON and typed values: `from_json` and `to_json`.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, StringViewArray, StructArray};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, TimestampMicrosecondType};
use base64::Engine;

use super::document::{Json, write_all, write_string};
use crate::rules::batch::{Computed, Outcome};
use crate::rules::call::Call;
use crate::rules::cast::{cast, write_value};
use crate::rules::evaluate::evaluate;
use crate::rules::functions::map::map_array;
use crate::rules::functions::pattern::text_elements;
use crate::rules::node::{Bound, Node};
use crate::rules::time::Zone;
use crate::rules::types::{TEXT, map_parts, type_name};
use crate::rules::{DatePattern, RuleError, syntax};

pub(super) fn from_json(call: Call) -> Bound {
    let result = syntax::parse_type(call.constant_text(1)?)?;
    if !result.is_nested() {
        return Err(call.error("takes the schema of a struct, an array or a map"));
    }
    let reader = Reader::new(&result, call.zone)?;
    call.returns(result, move |batch| {
        let text = batch.text(0);
        let documents: Vec<_> = (0..batch.rows)
            .map(|row| Some(row).filter(|row| batch.is_live(*row) && !text.at(*row).trim_ascii().is_empty()))
            .map(|row| row.map(|row| reader.document(text.at(row))))
            .collect();
        reader.read(&documents.iter().map(Option::as_ref).collect::<Vec<_>>())
    })
}

/// Builds one type's array from JSON values. A value of the wrong kind gives null.
struct Reader {
    data_type: DataType,
    kind: Kind,
}

enum Kind {
    /// The cast from the value's text.
    Scalar(Node),
    Array(Box<Reader>),
    Struct(Vec<Reader>),
    /// The reader of its values.
    Map(Box<Reader>),
}

impl Reader {
    fn new(data_type: &DataType, zone: Zone) -> Result<Self, RuleError> {
        let kind = match data_type {
            DataType::List(element) => Kind::Array(Box::new(Self::new(element.data_type(), zone)?)),
            DataType::Struct(fields) => {
                Kind::Struct(fields.iter().map(|field| Self::new(field.data_type(), zone)).collect::<Result<_, _>>()?)
            }
            _ if let Some([&TEXT, value]) = map_parts(data_type) => Kind::Map(Box::new(Self::new(value, zone)?)),
            DataType::Map(..) | DataType::BinaryView | DataType::Interval(_) | DataType::Duration(_) => {
                return Err(RuleError::new(format!("`from_json` cannot read {}", type_name(data_type))));
            }
            _ => Kind::Scalar(cast(Node::column(0, TEXT), data_type, zone)?.lenient_above(&[])),
        };
        Ok(Self { data_type: data_type.clone(), kind })
    }

    /// As in Spark's permissive mode, what is not an object gives a struct of nulls, and one object is an array of one.
    fn document<'a>(&self, text: &'a str) -> Json<'a> {
        match (&self.kind, Json::parse(text)) {
            (Kind::Struct(_), Some(object @ Json::Object(_))) => object,
            (Kind::Struct(_), _) => Json::Object(Vec::new()),
            (Kind::Array(element), Some(object @ Json::Object(_))) if matches!(element.kind, Kind::Struct(_)) => {
                Json::Array(vec![object])
            }
            (_, parsed) => parsed.unwrap_or(Json::Null),
        }
    }

    fn accepts(&self, value: &Json) -> bool {
        match (&self.kind, value) {
            (_, Json::Null) => true,
            (Kind::Array(element), Json::Array(items)) => items.iter().all(|item| element.accepts(item)),
            (Kind::Struct(_), Json::Object(_)) => true,
            (Kind::Map(each), Json::Object(members)) => members.iter().all(|(_, value)| each.accepts(value)),
            (Kind::Array(_) | Kind::Struct(_) | Kind::Map(_), _) => false,
            _ if self.data_type == TEXT => true,
            (_, Json::Boolean(_)) => self.data_type == DataType::Boolean,
            (_, Json::Number(digits)) if self.data_type.is_integer() => digits.parse::<i64>().is_ok(),
            (_, Json::Number(_)) => self.data_type.is_numeric(),
            (_, Json::Text(text)) if self.data_type.is_floating() => {
                ["NaN", "Infinity", "-Infinity"].contains(&&**text)
            }
            (_, Json::Text(_)) => self.data_type.is_temporal() || self.data_type.is_decimal(),
            _ => false,
        }
    }

    fn read(&self, values: &[Option<&Json>]) -> Computed {
        let values: Vec<_> =
            values.iter().map(|value| value.filter(|value| **value != Json::Null && self.accepts(value))).collect();
        let nulls = Some(values.iter().map(Option::is_some).collect());
        match (&self.kind, &self.data_type) {
            (Kind::Array(element), DataType::List(field)) => {
                let items =
                    values.iter().map(|value| if let Some(Json::Array(items)) = value { &items[..] } else { &[] });
                let elements = element.read(&items.clone().flatten().map(Some).collect::<Vec<_>>())?;
                let offsets = OffsetBuffer::from_lengths(items.map(<[Json]>::len));
                Ok(Arc::new(ListArray::try_new(Arc::clone(field), offsets, elements, nulls)?))
            }
            (Kind::Struct(readers), DataType::Struct(fields)) => {
                let columns = readers.iter().zip(fields).map(|(reader, field)| {
                    reader.read(&values.iter().map(|value| member((*value)?, field.name())).collect::<Vec<_>>())
                });
                Ok(Arc::new(StructArray::try_new(fields.clone(), columns.collect::<Result<_, _>>()?, nulls)?))
            }
            (Kind::Map(each), _) => {
                let members =
                    values.iter().map(|value| if let Some(Json::Object(members)) = value { &members[..] } else { &[] });
                let keys = text_elements(members.clone().flatten().map(|(key, _)| &**key).collect())?;
                let all = each.read(&members.clone().flatten().map(|(_, value)| Some(value)).collect::<Vec<_>>())?;
                map_array(&self.data_type, OffsetBuffer::from_lengths(members.map(<[_]>::len)), [keys, all], nulls)
            }
            (kind, _) => {
                let texts: ArrayRef = Arc::new(
                    values.iter().map(|value| value.map(|value| self.spell(value))).collect::<StringViewArray>(),
                );
                Ok(if let Kind::Scalar(cast) = kind { evaluate(cast, &[texts], values.len()).values } else { texts })
            }
        }
    }

    fn spell(&self, value: &Json) -> String {
        let mut text = String::new();
        match value {
            Json::Number(digits) if self.data_type != TEXT => text.push_str(digits),
            _ => value.write_unquoted(&mut text),
        }
        text
    }
}

/// Of members with the same name, the last counts.
fn member<'j, 'a>(object: &'j Json<'a>, name: &str) -> Option<&'j Json<'a>> {
    let Json::Object(members) = object else { return None };
    members.iter().rfind(|(key, _)| key == name).map(|(_, value)| value)
}

pub(super) fn to_json(call: Call) -> Bound {
    if !call.type_of(0).is_nested() {
        return Err(call.error("takes a struct, an array or a map"));
    }
    let local = DatePattern::new("yyyy-MM-dd'T'HH:mm:ss.SSS")?;
    let writer = Writer { zone: call.zone, local, zoned: DatePattern::new("yyyy-MM-dd'T'HH:mm:ss.SSSXXX")? };
    call.returns(TEXT, move |batch| {
        batch.write(|row, out| writer.write(&batch.arguments[0], batch.position(0, row), out))
    })
}

struct Writer {
    zone: Zone,
    local: DatePattern,
    zoned: DatePattern,
}

impl Writer {
    fn write(&self, array: &dyn Array, at: usize, out: &mut String) -> Outcome<()> {
        let is_null = |array: &dyn Array| array.is_null(at) || array.data_type().is_null();
        let mut outcome = Ok(());
        let mut nested = |array: &dyn Array, at: usize, out: &mut String| {
            outcome = outcome.clone().and_then(|()| self.write(array, at, out))
        };
        match array.data_type() {
            _ if is_null(array) => out.push_str("null"),
            DataType::List(_) => {
                let elements = array.as_list::<i32>().value(at);
                write_all(['[', ']'], 0..elements.len(), out, |at, out| nested(&elements, at, out));
            }
            DataType::Struct(fields) => {
                let present = fields.iter().zip(array.as_struct().columns()).filter(|(_, values)| !is_null(values));
                write_all(['{', '}'], present, out, |(field, values), out| {
                    write_string(field.name(), out);
                    out.push(':');
                    nested(values, at, out);
                });
            }
            DataType::Map(..) => {
                let entries = array.as_map().value(at);
                let mut keys = vec![String::new(); entries.len()];
                keys.iter_mut()
                    .enumerate()
                    .try_for_each(|(at, key)| write_value(entries.column(0), at, self.zone, key))?;
                write_all(['{', '}'], 0..entries.len(), out, |at, out| {
                    write_string(&keys[at], out);
                    out.push(':');
                    nested(entries.column(1), at, out);
                });
            }
            _ => return self.scalar(array, at, out),
        }
        outcome
    }

    fn scalar(&self, array: &dyn Array, at: usize, out: &mut String) -> Outcome<()> {
        let mut text = String::new();
        match array.data_type() {
            DataType::Timestamp(_, zone) => {
                let (pattern, zone) = if zone.is_some() { (&self.zoned, self.zone) } else { (&self.local, Zone::UTC) };
                pattern.format(array.as_primitive::<TimestampMicrosecondType>().value(at), zone, &mut text)?;
            }
            DataType::BinaryView => {
                base64::prelude::BASE64_STANDARD.encode_string(array.as_binary_view().value(at), &mut text)
            }
            _ => write_value(array, at, self.zone, &mut text)?,
        }
        // NaN and the infinities are not JSON numbers.
        let is_number = array.data_type().is_numeric() && text.ends_with(|last: char| last.is_ascii_digit());
        if is_number || *array.data_type() == DataType::Boolean {
            out.push_str(&text)
        } else {
            write_string(&text, out)
        }
        Ok(())
    }
}
