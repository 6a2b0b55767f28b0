use arrow::util::display::array_value_to_string;
use rand::prelude::*;

use super::*;
use crate::model::List;

fn converter(kind: Type, input: &Input) -> Converter {
    Converter::new(&Attribute { kind, ..Attribute::default() }, input, Vec::new())
}

fn outcome(converter: &Converter, column: ArrayRef) -> String {
    let converted = converter.convert(&column).unwrap();
    match converted.faults.first() {
        Some(fault) if fault.is_ambiguous => "ambiguous".into(),
        Some(_) => "wrong".into(),
        None if converted.values.is_null(0) => "null".into(),
        None => array_value_to_string(&converted.values, 0).unwrap(),
    }
}

#[track_caller]
fn check(kind: Type, input: &Input, cases: &[(&str, &str)]) {
    for (text, expected) in cases {
        let column = Arc::new(StringViewArray::from(vec![*text]));
        assert_eq!(outcome(&converter(kind, input), column), *expected, "{text:?} as {kind}");
    }
}

#[test]
#[rustfmt::skip]
fn numbers_are_read_only_when_they_have_one_meaning() {
    let unset = Input::default();
    check(Type::Integer, &unset, &[
        ("00045", "45"), (" -7\u{A0}", "-7"), ("+7", "7"), ("1e3", "1000"), ("2.0", "2"), ("1,234,567", "1234567"),
        ("(12)", "-12"), ("-9223372036854775808", "-9223372036854775808"), ("9223372036854775808", "wrong"),
        ("1.5", "wrong"), ("1e-1", "wrong"), ("1,234", "ambiguous"), ("1.000", "ambiguous"), ("-", "wrong"),
        ("0x10", "wrong"), ("1 2", "wrong"), ("1e999999999", "wrong"), ("n/a", "null"), ("\\N", "null"), ("  ", "null"),
    ]);
    check(Type::Decimal(6, 2), &unset, &[
        ("1.005", "1.01"), ("-1.005", "-1.01"), ("1.00499", "1.00"), (".5", "0.50"), ("1,234.50", "1234.50"),
        ("1.234,50", "1234.50"), ("1 234,5", "1234.50"), ("0,125", "0.13"), ("9999.995", "wrong"), ("5e-3", "0.01"),
        ("5e-4", "0.00"), ("1,234", "ambiguous"), ("1,23,4", "wrong"), (".", "wrong"), ("NaN", "wrong"),
    ]);
    check(Type::Numeric, &unset, &[("1,5", "1.5"), ("1.234", "1.234"), ("1e999", "wrong"), ("-inf", "-inf"), ("1,23,456.5", "123456.5")]);
    let comma = Input { decimal: Some(",".into()), nulls: List(vec!["-999".into()]), ..Input::default() };
    check(Type::Numeric, &comma, &[("1,234", "1.234"), ("1.234", "1234.0"), ("1.5", "wrong"), ("-999", "null"), ("0.12345678901234567", "wrong")]);
}

#[test]
#[rustfmt::skip]
fn dates_and_times_are_read_only_when_they_have_one_meaning() {
    let unset = Input::default();
    let second_of_january = ["2025-01-02", "2025/1/2", "20250102", "2 Jan 2025", "02-JAN-2025", "Thursday, January 2nd, 2025", "2025-01-02 00:00:00"];
    check(Type::Date, &unset, &second_of_january.map(|text| (text, "2025-01-02")));
    check(Type::Date, &unset, &[
        ("31/01/2025", "2025-01-31"), ("1/31/2025", "2025-01-31"), ("01/02/2025", "ambiguous"), ("1/2/25", "ambiguous"),
        ("2025-02-30", "wrong"), ("1900-02-29", "wrong"), ("2025-01-02 10:00", "wrong"), ("0000-01-01", "wrong"), ("é:", "wrong"),
    ]);
    check(Type::Time, &unset, &[("9:05", "09:05:00"), ("12:00:01.5 am", "00:00:01.500"), ("24:00:00", "wrong"), ("1:00:00.0000001", "wrong")]);
    let new_york = Input { time_zone: Some("America/New_York".into()), ..Input::default() };
    check(Type::Timestamp, &new_york, &[
        ("2025-01-02T10:00:00Z", "2025-01-02T10:00:00Z"), ("2025-01-02 10:00:00 +0530", "2025-01-02T04:30:00Z"),
        ("2 Jan 2025 at 3:04 PM", "2025-01-02T20:04:00Z"), ("2025-01-02", "2025-01-02T05:00:00Z"),
        ("2025-03-09 02:30:00", "2025-03-09T07:30:00Z"), ("2025-11-02 01:30:00", "2025-11-02T05:30:00Z"),
    ]);
}

#[test]
fn text_is_trimmed_and_otherwise_left_alone() {
    let cases =
        [("06503", "06503"), ("NA", "NA"), ("\u{3000} a long enough value\t", "a long enough value"), (" ", "null")];
    check(Type::Character, &Input::default(), &cases);
}

#[test]
fn typed_columns_meet_the_same_rules_as_text() {
    use arrow::array::{Float32Array, Float64Array, Int32Array, TimestampNanosecondArray, UInt64Array};
    let cases: [(Type, ArrayRef, &str); 8] = [
        (Type::Integer, Arc::new(Float64Array::from(vec![1.5])), "wrong"),
        (Type::Integer, Arc::new(Float64Array::from(vec![2.0])), "2"),
        (Type::Integer, Arc::new(UInt64Array::from(vec![u64::MAX])), "wrong"),
        (Type::Numeric, Arc::new(Float32Array::from(vec![0.1])), "0.1"),
        (Type::Decimal(3, 2), Arc::new(Int32Array::from(vec![10])), "wrong"),
        (Type::Character, Arc::new(Int32Array::from(vec![10])), "10"),
        (Type::Timestamp, Arc::new(TimestampNanosecondArray::from(vec![1])), "wrong"),
        (Type::Timestamp, Arc::new(TimestampNanosecondArray::from(vec![1_000_000_000])), "1970-01-01T00:00:01Z"),
    ];
    for (kind, column, expected) in cases {
        assert_eq!(outcome(&converter(kind, &Input::default()), column), expected, "{kind}");
    }
}

/// A leading space sends a value past the quick readers, so both columns must come out the same.
#[test]
fn quick_readers_agree_with_thorough_ones() {
    let mut random = StdRng::seed_from_u64(1);
    let shapes = [
        "-12345678901234567890",
        "1234567.123456789",
        "-1.234",
        "12,5",
        "2024-02-29",
        "1900-12-31",
        "23:59:59.123456",
        "2024-02-29T23:59:59.123Z",
        "0001-01-01 00:00:00-05:30",
        "2000-02-28 10:00:00",
        "true",
        "FALSE",
        "0",
    ];
    let mut texts: Vec<String> = Vec::new();
    for _ in 0..20_000 {
        let mut text = shapes.choose(&mut random).unwrap().as_bytes().to_vec();
        for _ in 0..random.random_range(0..3) {
            let at = random.random_range(0..text.len());
            match random.random_range(0..6) {
                0 => text.truncate(at + 1),
                1 => text[at] = *b"-.,:/+eTZ\0".choose(&mut random).unwrap(),
                _ => text[at] = random.random_range(b'0'..=b'9'),
            }
        }
        texts.push(String::from_utf8(text).unwrap());
    }
    let plain: ArrayRef = Arc::new(StringViewArray::from_iter_values(&texts));
    let spaced: ArrayRef = Arc::new(StringViewArray::from_iter_values(texts.iter().map(|text| format!(" {text}"))));
    let kinds = [Type::Integer, Type::Numeric, Type::Decimal(12, 3), Type::Decimal(38, 20), Type::Boolean];
    for kind in kinds.into_iter().chain([Type::Date, Type::Time, Type::Timestamp, Type::Character]) {
        for (decimal, time_zone) in [(None, None), (Some(",".to_owned()), Some("America/New_York".to_owned()))] {
            let converter = converter(kind, &Input { decimal, time_zone, ..Input::default() });
            let (quick, thorough) = (converter.convert(&plain).unwrap(), converter.convert(&spaced).unwrap());
            assert!(quick.values.null_count() < texts.len(), "{kind} read nothing");
            for (row, text) in texts.iter().enumerate() {
                assert!(quick.values.slice(row, 1) == thorough.values.slice(row, 1), "{text:?} as {kind}");
            }
            assert_eq!(quick.faults.len(), thorough.faults.len());
        }
    }
}
