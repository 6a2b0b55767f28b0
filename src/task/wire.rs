//! How descriptions and outputs travel: as JSON, with what is bulky packed inside it.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, RecordBatchOptions, make_array};
use arrow::buffer::Buffer;
use arrow::datatypes::DataType;
use arrow::ipc::reader::StreamDecoder;
use arrow::ipc::writer::StreamWriter;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

use crate::error::{Error, Problem, Result};
use crate::text;

pub(crate) fn encode(value: &impl Serialize) -> Result<Vec<u8>> {
    serde_json::to_vec(value).map_err(|error| Error::io("describe work for the cluster", error))
}

/// Decoding opens stores and compiles models, so its errors are those that people have to act on.
pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    serde_json::from_slice(bytes).map_err(|error| {
        let message = error.to_string();
        Problem::new(message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause)).refused()
    })
}

pub(crate) fn pack(value: &impl Serialize) -> Result<Vec<u8>> {
    postcard::to_extend(value, Vec::new()).map_err(|error| Error::io("pack data for the cluster", error))
}

pub(crate) fn unpack<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    postcard::from_bytes(bytes).map_err(|error| Error::io("unpack data from the cluster", error))
}

/// Many numbers, in a binary form. That form has no names, so `T` may skip no field when it is serialised.
#[derive(Debug, Default)]
pub(crate) struct Packed<T>(pub T);

impl<T: Serialize> Serialize for Packed<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serialize_bytes(pack(&self.0), serializer)
    }
}

impl<'de, T: DeserializeOwned> Deserialize<'de> for Packed<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        unpack(&deserialize_bytes(deserializer)?).map(Self).map_err(de::Error::custom)
    }
}

/// A few values of any type.
#[derive(Clone, Debug)]
pub(crate) struct Values(pub ArrayRef);

impl Serialize for Values {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let rows = RecordBatch::try_from_iter_with_nullable([("values", self.0.clone(), true)]);
        serialize_bytes(rows.map_err(Error::from).and_then(|rows| pack_rows(&rows)), serializer)
    }
}

impl<'de> Deserialize<'de> for Values {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let rows = unpack_rows(deserialize_bytes(deserializer)?.into()).map_err(de::Error::custom)?;
        rows.columns().first().cloned().map(Self).ok_or_else(|| de::Error::custom("the values have no column"))
    }
}

fn serialize_bytes<S: Serializer>(bytes: Result<Vec<u8>>, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&BASE64_STANDARD.encode(bytes.map_err(ser::Error::custom)?))
}

fn deserialize_bytes<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
    BASE64_STANDARD.decode(String::deserialize(deserializer)?).map_err(de::Error::custom)
}

/// One run of rows, with its schema, in Arrow's stream format.
pub(crate) fn pack_rows(rows: &RecordBatch) -> Result<Vec<u8>> {
    let mut writer = StreamWriter::try_new(Vec::new(), rows.schema_ref())?;
    writer.write(&compacted(rows)?)?;
    Ok(writer.into_inner()?)
}

pub(crate) fn unpack_rows(mut bytes: Buffer) -> Result<RecordBatch> {
    StreamDecoder::new().decode(&mut bytes)?.ok_or_else(|| Error::io("unpack rows from the cluster", "they end early"))
}

/// Rows whose text holds on to nothing else. Arrow writes out every buffer that a column of views points into.
pub(crate) fn compacted(rows: &RecordBatch) -> Result<RecordBatch> {
    let columns = rows.columns().iter().map(compact).collect::<Result<_>>()?;
    let options = RecordBatchOptions::new().with_row_count(Some(rows.num_rows()));
    Ok(RecordBatch::try_new_with_options(rows.schema(), columns, &options)?)
}

fn compact(column: &ArrayRef) -> Result<ArrayRef> {
    Ok(match column.data_type() {
        DataType::BinaryView => Arc::new(column.as_binary_view().gc()),
        DataType::Dictionary(..) => {
            column.as_any_dictionary().with_values(compact(column.as_any_dictionary().values())?)
        }
        nested if nested.is_nested() => {
            let data = column.to_data();
            let children = data.child_data().iter().map(|child| Ok(compact(&make_array(child.clone()))?.to_data()));
            let children = children.collect::<Result<_>>()?;
            make_array(data.into_builder().child_data(children).build()?)
        }
        _ => text::compact(column.clone()),
    })
}
