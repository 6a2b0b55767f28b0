//! JSON, XML, workbooks and archives as deliveries.

use std::io::Write;

use rust_xlsxwriter::{ExcelDateTime, Format, Workbook, Worksheet};
use serde_json::json;

use crate::project::Project;

const MODEL: &str = "entity: t
attributes:
  - {name: id, type: character}
  - {name: amount, type: 'decimal(10,2)'}
  - {name: day, type: date}
";
const ROWS: [&str; 2] = ["007|1.50|2025-01-02|1", "12345678901234567890123 é&|null|2025-02-01|2"];
const COLUMNS: &str = "id amount day _row";
const LINES: &str = r#"{"id": "007", "amount": 1.50, "day": "2025-01-02"}

{"Day": "2025-02-01", "amount": null, "ID": "12345678901234567890123 \u00e9&"}"#;
const XML: &str =
    "<?xml version='1.0'?><!DOCTYPE x [<!ELEMENT x ANY>]><x:export xmlns:x='urn:x'><made>today</made><rows>
<row id='007'><amount>1.50</amount><!-- </row> --><day>2025-01-02</day></row>
<row><id>12345678901234567890123<![CDATA[ ]]>&#233;&amp;</id><amount/><day>2025-02-01</day></row></rows></x:export>";

fn project(model: &str, content: impl AsRef<[u8]>) -> Project {
    let project = Project::with(&[("t.yaml", model)]);
    project.write("in", content);
    project
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut packed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    packed.write_all(bytes).unwrap();
    packed.finish().unwrap()
}

fn zip(members: &[(&str, &[u8])]) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
    for (name, bytes) in members {
        archive.start_file(*name, zip::write::SimpleFileOptions::default()).unwrap();
        archive.write_all(bytes).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

/// The sample rows under a title, from the second column on.
fn fill_sheet(sheet: &mut Worksheet) {
    let (date, shown) =
        (|month, day| ExcelDateTime::from_ymd(2025, month, day).unwrap(), Format::new().set_num_format("m/d/yy"));
    sheet.write(0, 0, "Report").unwrap().write_row(2, 1, ["ID", "Amount", "Day"]).unwrap();
    sheet.write_with_format(3, 1, 7, &Format::new().set_num_format("000")).unwrap().write(3, 2, 1.5).unwrap();
    sheet.write_with_format(3, 3, date(1, 2), &shown).unwrap().write_with_format(5, 3, date(2, 1), &shown).unwrap();
    sheet.write(5, 1, "12345678901234567890123 é&").unwrap();
}

fn workbook(more: impl FnOnce(&mut Workbook)) -> Vec<u8> {
    let mut book = Workbook::new();
    book.add_worksheet().write(0, 0, "Notes").unwrap();
    fill_sheet(book.add_worksheet());
    more(&mut book);
    book.save_to_buffer().unwrap()
}

#[test]
fn every_format_gives_the_same_rows_however_it_is_packed() {
    let array = format!("[{}]", LINES.replace("\n\n", ",\n"));
    let wrapped = format!(r#"{{"count": 2, "page": {{"tags": ["a"], "data": {array}}}}}"#);
    let utf16: Vec<u8> = format!("\u{FEFF}{LINES}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let latin = encoding_rs::WINDOWS_1252
        .encode(&XML.replace("'?>", "' encoding='ISO-8859-1'?>").replace("&#233;", "é"))
        .0
        .to_vec();
    let plain = [LINES.into(), array.into(), wrapped.into(), utf16, XML.into(), latin, workbook(|_| ())];
    for (index, plain) in plain.into_iter().enumerate() {
        let packed = [
            gzip(&plain),
            zstd::encode_all(&plain[..], 1).unwrap(),
            zip(&[("a", &plain)]),
            zip(&[("a", &gzip(&plain))]),
        ];
        for bytes in [&plain, &packed[index % 4]] {
            let project = project(MODEL, bytes);
            assert_eq!(project.load(&["t.yaml", "in"])["extra_columns"], json!([]), "format {index}");
            assert_eq!(project.published("data/t", COLUMNS), ROWS, "format {index}");
        }
    }
}

#[test]
fn typed_numbers_and_dates_ignore_the_settings_for_text() {
    let model = MODEL.replace("attributes", "input: {decimal: ','}\nattributes");
    for (model, bytes) in
        [(model.replace("type: date", "type: date, format: d.M.yy"), workbook(|_| ())), (model, LINES.into())]
    {
        let project = project(&model, bytes);
        project.load(&["t.yaml", "in"]);
        assert_eq!(project.published("data/t", COLUMNS), ROWS);
    }
}

#[test]
fn a_bad_record_is_quarantined_alone() {
    let deep = format!("{{\"id\": {}{}}}", "[".repeat(200), "]".repeat(200));
    let lines = project(MODEL, format!("{{\"id\": \"cut\n{LINES}\n[1]\n{{\"id\": 1, \"id\": 2}}\n{deep}\n{LINES}"));
    lines.load(&["t.yaml", "in"]);
    assert_eq!(lines.sql("SELECT _row FROM t ORDER BY 1"), ["2", "3", "7", "8"]);
    assert_eq!(
        lines.sql("SELECT _row, _cause, _reason, left(_record, 11) FROM quarantine.t ORDER BY 1"),
        [
            "1|PARSE_FAILURE|the record is not a JSON object: it ends where a closing quote should be|{\"id\": \"cut",
            "4|PARSE_FAILURE|the record is not a JSON object: character 1 should be `{`|[1]",
            "5|PARSE_FAILURE|the record has `id` twice|{\"id\": 1, \"",
            "6|PARSE_FAILURE|the record nests more than 128 deep|{\"id\": [[[[",
        ]
    );
    let bad = "<rows><row><id>open</row><row><id>&outside;</id></row><rwo><id>3</id></rwo>";
    let xml = project(MODEL, XML.replace("<rows>", bad));
    xml.load(&["t.yaml", "in"]);
    assert_eq!(xml.published("quarantine/t", "_row _cause"), ["1|PARSE_FAILURE", "2|PARSE_FAILURE", "3|PARSE_FAILURE"]);
    assert_eq!(xml.published("data/t", "_row"), ["4", "5"]);
}

#[test]
fn columns_are_missed_and_found_anywhere_in_a_large_file() {
    let early = "{\"id\": 1, \"amount\": 2}\n".repeat(30_000);
    let project = project(MODEL, &early);
    project.refused(1, &["load", "t.yaml", "in"], &["every record lacks the column `day`", "optional"]);
    project.write("in", format!("{early}{{\"day\": \"2025-01-02\"}}\n{early}{{\"late\": 1}}\n"));
    assert_eq!(project.load(&["t.yaml", "in"])["extra_columns"], json!(["late"]));
    assert_eq!(
        project.sql("SELECT count(DISTINCT _row), max(CASE WHEN day IS NOT NULL THEN _row END) FROM t"),
        ["60002|30001"]
    );
}

#[test]
fn a_growing_log_loads_only_its_new_lines() {
    let project = project(MODEL, format!("{LINES}\n"));
    project.load(&["t.yaml", "in"]);
    project.write("in", format!("{LINES}\n{{\"id\": 3}}\n"));
    assert_eq!(project.load(&["t.yaml", "in"])["rows"]["read"], 1);
    assert_eq!(project.sql("SELECT _row FROM t ORDER BY 1"), ["1", "2", "3"]);
}

#[test]
fn nested_fields_go_by_their_path_or_whole_as_json() {
    let model = "entity: t\nattributes: [{name: address_city, type: character}, {name: phones, type: character}]";
    for text in [
        r#"[{"address": {"city": "Oslo", "zip": "0171"}, "phones": ["1","2"]}, {"address": null}]"#,
        "<a><r><address><city>Oslo</city><zip>0171</zip></address><phones><phone>1</phone><phone>2</phone></phones></r><r><address/></r></a>",
        "<a><r><address city='Oslo'><zip>0171</zip></address><phones>1</phones><phones>2</phones></r><r/></a>",
    ] {
        let project = project(model, text);
        assert_eq!(project.load(&["t.yaml", "in"])["extra_columns"], json!(["address.zip"]), "{text}");
        assert_eq!(project.published("data/t", "address_city phones"), [r#"Oslo|["1","2"]"#, "null|null"], "{text}");
    }
}

#[test]
fn a_hub_tells_an_omitted_field_from_an_empty_one() {
    let model = "entity: person
attributes: [{name: id, type: character}, {name: name, type: character}, {name: city, type: character}]
hub: {id: id, sources: {crm: {}, web: {}}}";
    let first = "id,name,city\n1,Ann,Oslo\n2,Bo,Rome\n3,Cy,Bern\n";
    for second in [
        r#"<batch src="crm"><person><id>1</id><city/></person><person op="DELETE"><id>2</id></person></batch>"#,
        "{\"id\": 1, \"city\": null}\n{\"id\": 2, \"_op\": \"delete\"}",
    ] {
        let project = Project::with(&[("t.yaml", model), ("first", first), ("second", second)]);
        project.load(&["t.yaml", "first", "--source", "crm"]);
        if second.starts_with('<') {
            project.refused(1, &["load", "t.yaml", "second", "--source", "web"], &["it is from `crm`"]);
        }
        project.load(&["t.yaml", "second", "--source", "crm"]);
        assert_eq!(project.published("golden/person", "name city"), ["Ann|null", "Cy|Bern"], "{second}");
    }
}

#[test]
fn a_zip_loads_all_its_files_or_those_named() {
    let members =
        [("b.jsonl", LINES.as_bytes()), ("a.csv", b"day;id;amount\n2025-03-04;x;1\n"), ("__MACOSX/._a.csv", b"\0")];
    let project = project(MODEL, zip(&[&members[..], &[("readme.txt", b"Hello")]].concat()));
    project.refused(1, &["load", "t.yaml", "in"], &["in[readme.txt]", "input.files"]);
    project.write("t.yaml", format!("{MODEL}input: {{files: ['*.csv', '*.jsonl']}}"));
    project.load(&["t.yaml", "in"]);
    assert_eq!(project.sql("SELECT left(id, 3), _row FROM t ORDER BY _row"), ["x|1", "007|2", "123|3"]);
}

#[test]
fn several_fitting_sheets_or_arrays_need_a_setting() {
    let book = project(MODEL, workbook(|book| fill_sheet(book.add_worksheet())));
    book.refused(1, &["load", "t.yaml", "in"], &["`Sheet2`, `Sheet3`", "input.sheets"]);
    book.write("t.yaml", format!("{MODEL}input: {{sheets: 'sheet[23]'}}"));
    assert_eq!(book.load(&["t.yaml", "in"])["rows"]["accepted"], 4);

    let array = format!("[{}]", LINES.replace("\n\n", ","));
    let json = project(MODEL, format!(r#"{{"old": {array}, "new": {array}}}"#));
    json.refused(1, &["load", "t.yaml", "in"], &["`old` and `new`", "input.records"]);
    json.write("t.yaml", format!("{MODEL}input: {{records: new}}"));
    assert_eq!(json.load(&["t.yaml", "in"])["rows"]["accepted"], 2);
}

#[test]
fn an_id_that_its_cell_has_rounded_is_quarantined() {
    let book = workbook(|book| drop(book.worksheet_from_index(1).unwrap().write(6, 1, 1.234_567_890_123_456_8e18)));
    let project = project(MODEL, book);
    project.load(&["t.yaml", "in"]);
    assert_eq!(project.published("quarantine/t", "_row _cause"), ["3|PARSE_FAILURE"]);
}

#[test]
fn damaged_and_oversized_files_are_refused_with_the_cause() {
    let record = r#"{"id": 1, "amount": 2, "day": null}"#;
    let keys: String = (0..17_000).map(|key| format!("{{\"k{key}\": 1}}\n")).collect();
    let long = zstd::encode_all(format!("{record}\n{{\"id\": \"{}", "x".repeat(65 << 20)).as_bytes(), 1).unwrap();
    // The zip's directory says that its one file has 4 GB.
    let mut bomb = zip(&[("a.csv", b"id")]);
    let directory = bomb.windows(4).position(|bytes| bytes == b"PK\x01\x02").unwrap();
    bomb[directory + 24..directory + 28].copy_from_slice(&[0, 0, 0, 0xFF]);
    for (bytes, words) in [
        (format!("[{record},\n{record}").into_bytes(), ["in:2", "ends before its document does"]),
        (format!("[{record},\n{{\"id\": \"").into(), ["in:2", "never closed"]),
        (XML.replace("</x:export>", "").into(), ["in:3", "ends before its document does"]),
        ([record.as_bytes(), b"\n{\"id\": \"\xE9\"}"].concat(), ["in:2", "not UTF-8"]),
        (format!("{record}\n{keys}").into(), ["at most 16384 columns", "distinct key"]),
        (long, ["in:2", "longer than 64 MB"]),
        (bomb, ["more than 1 GB", "500 times"]),
        (b"\xD0\xCF\x11\xE0\xA1\xB1\x1A\xE1".into(), [".xls", "save it as .xlsx"]),
        (workbook(|_| ())[..900].into(), ["cannot read in", "Zip"]),
    ] {
        project(MODEL, bytes).refused(1, &["load", "t.yaml", "in"], &words);
    }
}

#[test]
fn a_formula_with_no_value_is_refused_and_a_bare_day_number_is_a_date() {
    let book = |formula: bool| {
        let mut archive = zip::ZipArchive::new(std::io::Cursor::new(workbook(|book| {
            book.worksheet_from_index(1)
                .unwrap()
                .write(6, 1, "x")
                .unwrap()
                .write(6, 2, 77)
                .unwrap()
                .write(6, 3, 45_659)
                .unwrap();
        })))
        .unwrap();
        let part = |index| {
            let entry = archive.by_index(index).unwrap();
            let (name, text) = (entry.name().unwrap().to_string(), std::io::read_to_string(entry).unwrap());
            (name, if formula { text.replace("<v>77</v>", "<f>7*11</f><v></v>") } else { text })
        };
        let parts: Vec<_> = (0..11).map(part).collect();
        zip(&parts.iter().map(|(name, text)| (name.as_str(), text.as_bytes())).collect::<Vec<_>>())
    };
    project(MODEL, book(true)).refused(1, &["load", "t.yaml", "in"], &["in[Sheet2]", "formula in C7"]);
    let project = project(MODEL, book(false));
    project.load(&["t.yaml", "in"]);
    assert_eq!(project.published("data/t", COLUMNS)[2], "x|77.00|2025-01-02|3");
}

#[test]
fn a_row_of_totals_is_quarantined_unless_it_is_wanted() {
    let text = "id,amount,day\nTotal,1,\nb,２．５,2025-01-02\nTotal:,3.5,\n";
    for bytes in [text.into(), gzip(text.as_bytes())] {
        let project = project(MODEL, bytes);
        project.load(&["t.yaml", "in"]);
        assert_eq!(project.published("data/t", "id amount"), ["Total|1.00", "b|2.50"]);
        assert_eq!(project.published("quarantine/t", "_row _cause"), ["3|PARSE_FAILURE"]);
    }
    for sparse in ["1,2,2025-01-02\n2,Suma,\n", "a,2,2025-01-02\nBalance,1,\nFood,,\n"] {
        let model = MODEL.replace("'decimal(10,2)'", "character");
        assert_eq!(
            project(&model, format!("id,amount,day\n{sparse}")).load(&["t.yaml", "in"])["rows"]["quarantined"],
            0
        );
    }
    let footed = project(MODEL, format!("{text}Printed today,,\nPage 1\n"));
    footed.load(&["t.yaml", "in"]);
    assert_eq!(footed.published("quarantine/t", "_row"), ["3", "4", "5"]);
    let wanted = project(&format!("{MODEL}input: {{keep_total_row: true}}"), text);
    let firm = project(MODEL, text.replace("3.5,", "3.5,2025-01-03"));
    [wanted, firm].iter().for_each(|project| assert_eq!(project.load(&["t.yaml", "in"])["rows"]["accepted"], 3));
}

#[test]
fn an_export_of_no_records_loads_and_an_error_in_its_place_does_not() {
    for text in ["[]", r#"{"count": 0, "data": []}"#, "<batch src='a'/>", "<export><rows> </rows></export>"] {
        assert_eq!(project(MODEL, text).load(&["t.yaml", "in"])["rows"]["read"], 0, "{text}");
    }
    for text in
        [r#"{"error": "busy", "data": []}"#, "<error><text>busy</text></error>", r#"{"data": [{"a": 1}, {"a": 2}]}"#]
    {
        project(MODEL, text).refused(1, &["load", "t.yaml", "in"], &["every record lacks"]);
    }
    let stated = format!("{MODEL}input: {{records: orders/order}}");
    for text in [r#"{"orders": {"order": []}}"#, "<orders><made>today</made></orders>"] {
        assert_eq!(project(&stated, text).load(&["t.yaml", "in"])["rows"]["read"], 0, "{text}");
    }
    for text in [r#"{"message": "busy"}"#, "<error><text>busy</text></error>"] {
        project(&stated, text).refused(1, &["load", "t.yaml", "in"], &["no records at `orders/order`"]);
    }
}
