//! Spark's types as Arrow types, and ANSI mode's rules for finding a common one.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Fields, IntervalUnit, TimeUnit};

use super::decimal::Shape;

pub(super) const TEXT: DataType = DataType::Utf8View;
pub(super) const BINARY: DataType = DataType::BinaryView;
pub(super) const TIME: DataType = DataType::Time64(TimeUnit::Microsecond);
/// `TIMESTAMP_NTZ`: a wall-clock reading with no zone.
pub(super) const LOCAL_TIMESTAMP: DataType = DataType::Timestamp(TimeUnit::Microsecond, None);
/// `INTERVAL YEAR TO MONTH`, in months.
pub(super) const YEAR_MONTH: DataType = DataType::Interval(IntervalUnit::YearMonth);
/// `INTERVAL DAY TO SECOND`, in microseconds.
pub(super) const DAY_TIME: DataType = DataType::Duration(TimeUnit::Microsecond);
/// `INTERVAL DAY`: the difference of two dates. Unlike a shorter unit, adding it leaves a date a date.
pub(super) const DAYS: DataType = DataType::Interval(IntervalUnit::DayTime);
/// The interval of `make_interval`: months, days and time together.
pub(super) const CALENDAR_INTERVAL: DataType = DataType::Interval(IntervalUnit::MonthDayNano);

/// `TIMESTAMP`: an instant.
pub(super) fn timestamp() -> DataType {
    DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()))
}

pub(super) fn array_of(element: DataType) -> DataType {
    DataType::List(Arc::new(Field::new_list_field(element, true)))
}

pub(super) fn struct_of<N: Into<String>>(fields: impl IntoIterator<Item = (N, DataType)>) -> DataType {
    DataType::Struct(fields.into_iter().map(|(name, data_type)| Field::new(name, data_type, true)).collect::<Fields>())
}

pub(super) fn map_of(key: DataType, value: DataType) -> DataType {
    let entry = Fields::from(vec![Field::new("key", key, false), Field::new("value", value, true)]);
    DataType::Map(Arc::new(Field::new("entries", DataType::Struct(entry), false)), false)
}

/// The fields of a map's entries.
pub(super) fn entry_fields(data_type: &DataType) -> Option<&Fields> {
    match data_type {
        DataType::Map(entry, _) if let DataType::Struct(fields) = entry.data_type() => Some(fields),
        _ => None,
    }
}

/// The types of a map's keys and values.
pub(super) fn map_parts(data_type: &DataType) -> Option<[&DataType; 2]> {
    entry_fields(data_type).map(|fields| [0, 1].map(|at| fields[at].data_type()))
}

/// The type in which rules compute with an Arrow type, if they can.
pub(super) fn canonical(data_type: &DataType) -> Option<DataType> {
    use DataType::*;
    Some(match data_type {
        Null | Boolean | Int8 | Int16 | Int32 | Int64 | Float32 | Float64 | Date32 | Interval(_) => data_type.clone(),
        UInt8 | UInt16 | UInt32 | UInt64 => Int64,
        Float16 => Float32,
        Decimal32(precision, scale) | Decimal64(precision, scale) | Decimal128(precision, scale) if *scale >= 0 => {
            Decimal128(*precision, *scale)
        }
        Utf8 | LargeUtf8 | Utf8View => TEXT,
        Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => BINARY,
        Date64 => Date32,
        Time32(_) | Time64(_) => TIME,
        Timestamp(_, Some(_)) => timestamp(),
        Timestamp(_, None) => LOCAL_TIMESTAMP,
        Duration(_) => DAY_TIME,
        Dictionary(_, values) => canonical(values)?,
        List(element) | LargeList(element) | FixedSizeList(element, _) => array_of(canonical(element.data_type())?),
        Struct(fields) => {
            let fields = fields.iter().map(|field| Some((field.name(), canonical(field.data_type())?)));
            struct_of(fields.collect::<Option<Vec<_>>>()?)
        }
        _ => map_parts(data_type).and_then(|[key, value]| Some(map_of(canonical(key)?, canonical(value)?)))?,
    })
}

/// Spark's name for a type.
pub(super) fn type_name(data_type: &DataType) -> String {
    use DataType::*;
    let name = match data_type {
        Null => "void",
        Boolean => "boolean",
        Int8 => "tinyint",
        Int16 => "smallint",
        Int32 => "int",
        Int64 => "bigint",
        Float32 => "float",
        Float64 => "double",
        Utf8View => "string",
        BinaryView => "binary",
        Date32 => "date",
        Time64(_) => "time(6)",
        Timestamp(_, Some(_)) => "timestamp",
        Timestamp(_, None) => "timestamp_ntz",
        Interval(IntervalUnit::YearMonth) => "interval year to month",
        &DAYS => "interval day",
        Interval(_) => "interval",
        Duration(_) => "interval day to second",
        Decimal128(precision, scale) => return format!("decimal({precision},{scale})"),
        List(element) => return format!("array<{}>", type_name(element.data_type())),
        Struct(fields) => {
            let fields =
                fields.iter().map(|field| format!("{}:{}", quoted(field.name()), type_name(field.data_type())));
            return format!("struct<{}>", fields.collect::<Vec<_>>().join(","));
        }
        _ if let Some([key, value]) = map_parts(data_type) => {
            return format!("map<{},{}>", type_name(key), type_name(value));
        }
        other => return other.to_string(),
    };
    name.to_owned()
}

fn quoted(name: &str) -> String {
    let plain = name.starts_with(char::is_alphabetic) && name.chars().all(|c| c.is_alphanumeric() || c == '_');
    if plain { name.to_owned() } else { super::quoted_name(name) }
}

pub(super) fn is_datetime(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Date32 | DataType::Timestamp(..))
}

pub(super) fn is_interval(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Interval(_) | DataType::Duration(_))
}

/// The type to which both sides of a comparison, or two branches of a conditional, are cast.
pub(super) fn common_type(left: &DataType, right: &DataType) -> Option<DataType> {
    use DataType::*;
    Some(match (left, right) {
        _ if left == right => left.clone(),
        (Null, other) | (other, Null) => other.clone(),
        (Utf8View, other) | (other, Utf8View) => match other {
            _ if other.is_integer() => Int64,
            _ if other.is_numeric() => Float64,
            _ if other.is_nested() || is_interval(other) => return None,
            _ => other.clone(),
        },
        _ if left.is_integer() && right.is_integer() => {
            std::cmp::max_by_key(left, right, |integer| integer.primitive_width()).clone()
        }
        _ if left.is_numeric() && right.is_numeric() => match (Shape::of(left), Shape::of(right)) {
            (Some(left), Some(right)) => left.wider(right).into(),
            _ => Float64,
        },
        (&DAYS, &DAY_TIME) | (&DAY_TIME, &DAYS) => DAY_TIME,
        (Date32, Timestamp(_, None)) | (Timestamp(_, None), Date32) => LOCAL_TIMESTAMP,
        _ if is_datetime(left) && is_datetime(right) => timestamp(),
        (List(left), List(right)) => array_of(common_type(left.data_type(), right.data_type())?),
        _ if let Some((left, right)) = map_parts(left).zip(map_parts(right)) => {
            map_of(common_type(left[0], right[0])?, common_type(left[1], right[1])?)
        }
        (Struct(left), Struct(right)) if left.len() == right.len() => {
            let fields =
                left.iter().zip(right).map(|(a, b)| Some((a.name(), common_type(a.data_type(), b.data_type())?)));
            struct_of(fields.collect::<Option<Vec<_>>>()?)
        }
        _ => return None,
    })
}

/// Whether a function that takes `to` accepts `from` without a `CAST`.
pub(super) fn casts_implicitly(from: &DataType, to: &DataType) -> bool {
    from == to
        || from.is_null()
        || (*from == TEXT && !to.is_nested())
        || (*to == TEXT && !from.is_nested())
        || (from.is_numeric() && to.is_numeric())
        || (is_datetime(from) && is_datetime(to))
}
