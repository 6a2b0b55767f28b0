//! Files as people save them.

use std::io::Write;
use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, RecordBatch, StringArray};
use rand::prelude::*;

use crate::project::Project;

const MODEL: &str = "entity: t\nattributes: [{name: item_id, type: integer}, {name: name, type: character}]";
const CLEAN: &str = "item_id,name\n1,Zoë\n2,\"a, b\"\n";

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn parquet(columns: [(&str, ArrayRef); 2]) -> Vec<u8> {
    let batch = RecordBatch::try_from_iter(columns).unwrap();
    let mut writer = parquet::arrow::ArrowWriter::try_new(Vec::new(), batch.schema(), None).unwrap();
    writer.write(&batch).unwrap();
    writer.into_inner().unwrap()
}

fn typed(ids: [f64; 2]) -> Vec<u8> {
    parquet([
        ("Name", Arc::new(StringArray::from(vec![" Zoë", "a, b"]))),
        ("item id", Arc::new(Float64Array::from(ids.to_vec()))),
    ])
}

#[test]
fn every_way_to_save_a_table_gives_the_same_rows() {
    let utf16: Vec<u8> = format!("\u{FEFF}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let forms: [&[u8]; 10] = [
        CLEAN.as_bytes(),
        "\u{FEFF}item_id,name\r\n1,Zoë\r\n2,\"a, b\"".as_bytes(),
        "item_id,name\r1,Zoë\r2,\"a, b\"\r".as_bytes(),
        "\"Items, 2026\n;\n\nNAME;Item ID\nZoë;1\n;\n\na, b;2\n;\n".as_bytes(),
        "ItemId\tname\n1\tZoë\n2\ta, b\n".as_bytes(),
        "\"item-id\", \"name\"\n\"1\", \"Zoë\"\n 2, \"a, b\" \n".as_bytes(),
        &utf16,
        &gzip(&utf16),
        &zstd::encode_all(CLEAN.as_bytes(), 1).unwrap(),
        &typed([1.0, 2.0]),
    ];
    for (number, form) in forms.into_iter().enumerate() {
        let project = Project::with(&[("m.yaml", MODEL)]);
        project.write("file", form);
        project.load(&["m.yaml", "file"]);
        assert_eq!(project.published("data/t", "_row item_id name"), ["1|1|Zoë", "2|2|a, b"], "form {number}");
    }
}

#[test]
fn each_file_of_a_batch_has_its_own_columns_and_format() {
    let project = Project::with(&[
        ("m.yaml", MODEL),
        ("in/a.csv", "item_id,name\n3,x\n"),
        ("in/b.csv", "name,more,item_id\n4,?,5\n"),
        ("in/_SUCCESS", ""),
    ]);
    project.write("in/c.parquet", typed([1.5, 2.0]));
    assert_eq!(project.load(&["m.yaml", "in"])["extra_columns"], serde_json::json!(["more"]));
    assert_eq!(project.published("data/t", "_delivery_id item_id name"), ["1|3|x", "2|5|4", "3|2|a, b"]);
    assert_eq!(project.published("quarantine/t", "_delivery_id _row item_id name"), ["3|1|1.5| Zoë"]);
}

#[test]
fn a_ragged_record_harms_no_neighbour() {
    let project = Project::with(&[("m.yaml", MODEL), ("t.csv", "item_id,name\n1,5\" nail\n2\n3,\"x\ny\",z\n4,d\n")]);
    project.load(&["m.yaml", "t.csv"]);
    assert_eq!(project.published("data/t", "_row name"), ["1|5\" nail", "4|d"]);
    assert_eq!(
        project.published("quarantine/t", "_row _cause _record item_id"),
        ["2|PARSE_FAILURE|2|null", "3|PARSE_FAILURE|3,\"x\ny\",z|null"]
    );
}

/// Most line breaks here are quoted, and the lines after them look like records.
#[test]
fn quoted_line_breaks_on_chunk_boundaries_change_nothing() {
    let name = |id: usize| format!("{id}{}", format!("\n{id},decoy").repeat(id % 23));
    let csv: String = (1..=20_000).map(|id| format!("{id},\"{}\"\n", name(id))).collect();
    let csv = format!("item_id,name\n{csv}");
    assert!(csv.len() > 2 << 20);
    let mut expected: Vec<_> = (1..=20_000).map(|id| format!("{id}|{id}|{}", name(id))).collect();
    expected.sort();
    for bytes in [csv.as_bytes(), &gzip(csv.as_bytes())] {
        let project = Project::with(&[("m.yaml", MODEL)]);
        project.write("t.csv", bytes);
        project.load(&["m.yaml", "t.csv", "--master", "local[3]"]);
        assert!(project.published("data/t", "_row item_id name") == expected);
    }
}

#[test]
fn a_model_says_what_a_file_cannot() {
    let model = "entity: t\ninput: {header: false, encoding: windows-1252, separator: ':', nulls: ['-']}
attributes: [{name: skipped, type: integer, in_use: false}, {name: a, type: character, trim: false}, {name: b, type: character}]";
    let project = Project::with(&[("m.yaml", model)]);
    project.write("t.csv", b"x: Zo\xEB :-\n");
    project.load(&["m.yaml", "t.csv"]);
    assert_eq!(project.sql("SELECT * FROM t"), [" Zoë |null|1|1|1"]);
}

/// The accepted names, and the reasons for the rest.
fn names_in(settings: &str, content: impl AsRef<[u8]>) -> (Vec<String>, Vec<String>) {
    let project = Project::with(&[("m.yaml", &format!("{MODEL}\ninput: {{{settings}}}"))]);
    project.write("t.csv", content);
    project.load(&["m.yaml", "t.csv"]);
    (project.published("data/t", "name"), project.published("quarantine/t", "_reason"))
}

#[test]
fn quotes_may_be_escaped_or_mean_nothing() {
    let escaped = "item_id,name\n1,\"say \\\"hi\\\"\"\n2,a\\\\b\n";
    let (names, reasons) = names_in("", escaped);
    assert!(names == [r"a\\b"] && reasons[0].contains("input.quotes: backslash"), "{names:?} {reasons:?}");
    let more = format!("{escaped}3,\"c\\\", \\\\ \\d \"\"\"");
    assert_eq!(names_in("quotes: backslash", more).0, [r"a\\b", r#"c", \ \d ""#, r#"say "hi""#]);
    assert_eq!(names_in("quotes: none", "item_id;name;\"size\n1;a;2\n2;b;3\"\n").0, ["a", "b"]);
    let bare = "item_id\tname\n1\t\"Weird Al\n2\tdisk 5\"\r\n3\t\"a\"";
    assert_eq!(names_in("quotes: none", bare).0, ["\"Weird Al", "\"a\"", "disk 5\""]);
}

#[test]
fn a_header_that_comes_again_is_no_record() {
    let (names, reasons) = names_in("", "item_id,name\r\n1,a\r\n\u{feff}item_id,name\r\n2,b\r\n");
    assert_eq!((names, reasons), (vec!["a".into(), "b".into()], vec!["the record repeats the header".into()]));
}

#[test]
fn a_parquet_file_has_paths_lists_and_no_endless_dates() {
    use arrow::array::{Date32Array, ListArray, StructArray};
    use arrow::datatypes::Int32Type;
    let tags = ListArray::from_iter_primitive::<Int32Type, _, _>([Some([Some(1)]), None, None]);
    let cities: ArrayRef = Arc::new(StringArray::from(vec!["Oslo", "unseen", "Rome"]));
    let (fields, columns, _) =
        StructArray::try_from(vec![("city", cities), ("tags", Arc::new(tags))]).unwrap().into_parts();
    let home = StructArray::new(fields, columns, Some(vec![true, false, true].into()));
    let project = Project::new();
    project
        .write("in", parquet([("home", Arc::new(home)), ("until", Arc::new(Date32Array::from(vec![0, 1, i32::MAX])))]));
    project.json(0, &["model", "infer", "in", "--entity", "t", "--output", "t.yaml"]);
    project.load(&["t.yaml", "in"]);
    assert_eq!(
        project.published("data/t", "home_city home_tags until"),
        ["Oslo|[1]|1970-01-01", "null|null|1970-01-02"]
    );
    assert!(project.published("quarantine/t", "_reason")[0].starts_with("until 'infinity' is not a date"));
}

#[test]
fn a_parquet_column_wins_over_a_field_of_the_same_name() {
    let (model, ids) =
        ("{entity: t, attributes: [{name: user_id, type: numeric}]}", |id| Arc::new(Float64Array::from(vec![id])));
    let user = arrow::array::StructArray::try_from(vec![("id", ids(1.0) as ArrayRef)]).unwrap();
    let project = Project::with(&[("t.yaml", model)]);
    project.write("in", parquet([("user", Arc::new(user)), ("userId", ids(2.0))]));
    project.load(&["t.yaml", "in"]);
    assert_eq!(project.published("data/t", "user_id"), ["2.0"]);
}

#[test]
fn numbers_are_not_misread_by_way_of_a_transform_or_a_spreadsheet() {
    let model =
        "entity: t\nattributes: [{name: price, type: 'decimal(9,2)', transform: \"replace(raw.price, '€', '')\"}]";
    let project = Project::with(&[("m.yaml", model), ("t.csv", "price;\n1.234 €;\n12,50 €;\n")]);
    project.refused(1, &["load", "m.yaml", "t.csv"], &["`price`", "set `input.decimal`"]);
    let (names, reasons) = names_in("nulls: ['-9']", "item_id,name\n4.00638E+12,a\n1.5E+3,b\n-9.0,c\n");
    assert!(names == ["b", "c"] && reasons[0].contains("has lost its last digits"), "{names:?} {reasons:?}");
}

#[test]
fn a_delivery_that_cannot_be_read_fails_with_its_file_and_line() {
    let far: String = (0..40_000).map(|id| format!("{id},padding\n")).collect();
    let cases: [(Vec<u8>, &[&str]); _] = [
        (b"item_id,nmae\n1,a\n".into(), &["t.csv:1", "lacks the column `name`", "`nmae`"]),
        (b"item_id,name,name\n1,a,b\n".into(), &["t.csv:1", "could each be `name`"]),
        (b"item_id,name\n1,a\n2,\"open\n3,c\n".into(), &["t.csv:3", "never closed"]),
        (b"item_id,name\n1,a\n2,\"open\n3,c\n4,\"d\"\n".into(), &["t.csv:3", "never closed", "input.quotes"]),
        (b"item_id,name\r\n1,a\r\n2,Zo\xEB\r\n".into(), &["t.csv:3", "not UTF-8", "encoding"]),
        ([b"item_id,name\n", far.as_bytes(), b"0,\xFF\n"].concat(), &["t.csv:40002", "not UTF-8"]),
        (gzip(format!("item_id,name\n{far}0,\"open").as_bytes()), &["t.csv:40002", "never closed"]),
        (gzip(format!("item_id,name\n{far}").as_bytes())[..20_000].into(), &["cannot read t.csv"]),
        (Vec::new(), &["t.csv", "empty"]),
    ];
    for (bytes, words) in cases {
        let project = Project::with(&[("m.yaml", MODEL)]);
        project.write("t.csv", bytes);
        project.refused(1, &["load", "m.yaml", "t.csv"], words);
        assert!(!project.path("lake/data").exists());
    }
}

/// The harness fails any call that panics.
#[test]
fn damaged_files_and_models_never_cause_a_panic() {
    let mut random = StdRng::seed_from_u64(1);
    let mut damage = |bytes: &[u8]| {
        let mut bytes = bytes.to_vec();
        for _ in 0..random.random_range(1..4) {
            let at = random.random_range(0..bytes.len());
            bytes[at] = if random.random() { random.random() } else { *b"\"\n,:[{&*- 0".choose(&mut random).unwrap() };
        }
        bytes
    };
    let project = Project::with(&[("m.yaml", MODEL)]);
    for round in 0..20 {
        for (kind, bytes) in [CLEAN.into(), gzip(CLEAN.as_bytes()), typed([1.0, 2.0])].iter().enumerate() {
            project.write(&format!("{round}-{kind}"), damage(bytes));
            assert!(project.call(&["load", "m.yaml", &format!("{round}-{kind}")]).status <= 1);
        }
        project.write("orders.yaml", damage(include_bytes!("../../meta-models/products.yaml")));
        assert!([0, 2].contains(&project.call(&["model", "check", "orders.yaml"]).status));
    }
}
