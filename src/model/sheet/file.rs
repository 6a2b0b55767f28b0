//! Sheets as CSV and xlsx files.

use std::io::Cursor;
use std::path::Path;

use calamine::{Data, Reader, Xlsx, XlsxError};
use rust_xlsxwriter::{Format, Workbook};

use super::Row;
use crate::error::Result;
use crate::model::document::{MAX_BYTES, read_bytes, read_text, unreadable};

fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    path.extension().is_some_and(|found| extensions.iter().any(|extension| found.eq_ignore_ascii_case(extension)))
}

pub(in crate::model) fn is_sheet(path: &Path) -> bool {
    has_extension(path, &["csv", "tsv", "xlsx", "xlsm"])
}

/// The tables that a file could mean: each sheet of a workbook, or a text under each usual separator.
pub(super) fn tables(path: &Path) -> Result<Vec<Vec<Row>>> {
    if has_extension(path, &["xlsx", "xlsm"]) {
        return sheets(read_bytes(path)?).map_err(|error| unreadable(path, error));
    }
    let text = read_text(path)?;
    let split = |separator| {
        let mut reader = csv::ReaderBuilder::new();
        let reader = reader.has_headers(false).flexible(true).delimiter(separator).from_reader(text.as_bytes());
        let row = |record: csv::StringRecord| {
            // A record's position is that of the blank lines before it.
            let (line, start) = record.position().map_or((1, 0), |at| (at.line() as usize, at.byte() as usize));
            let blank = text[start..].bytes().take_while(|byte| b"\r\n".contains(byte)).filter(|byte| *byte == b'\n');
            (line + blank.count(), record.iter().map(String::from).collect())
        };
        reader.into_records().flatten().map(row).collect()
    };
    Ok(b",;\t|".map(split).into())
}

fn sheets(bytes: Vec<u8>) -> Result<Vec<Vec<Row>>, XlsxError> {
    if zip::ZipArchive::new(Cursor::new(&bytes)).is_ok_and(|zip| zip.decompressed_size() > Some(MAX_BYTES.into())) {
        return Err(XlsxError::Unexpected("it unpacks to more than a model may have"));
    }
    let text = |cell: &Data| match cell {
        Data::DateTime(moment) => match moment.to_ymd_hms_milli() {
            (year, month, day, 0, 0, 0, _) => format!("{year:04}-{month:02}-{day:02}"),
            (.., hour, minute, second, _) if moment.as_f64() < 1.0 => format!("{hour:02}:{minute:02}:{second:02}"),
            (year, month, day, hour, minute, second, _) => {
                format!("{year:04}-{month:02}-{day:02} {hour:02}:{minute:02}:{second:02}")
            }
        },
        other => other.to_string(),
    };
    let rows = |(_, range): (String, calamine::Range<Data>)| {
        let first = range.start().map_or(0, |(row, _)| row as usize) + 1;
        (first..).zip(range.rows()).map(|(number, cells)| (number, cells.iter().map(text).collect())).collect()
    };
    Ok(Xlsx::new(Cursor::new(bytes))?.worksheets().into_iter().map(rows).collect())
}

pub(crate) fn to_csv(rows: impl IntoIterator<Item = Vec<String>>) -> Result<Vec<u8>, String> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    rows.into_iter().try_for_each(|row| writer.write_record(row)).map_err(|error| error.to_string())?;
    let mut bytes = writer.into_inner().map_err(|error| error.to_string())?;
    // Without the mark, Excel takes UTF-8 for the machine's own encoding.
    if !bytes.is_ascii() {
        bytes.splice(..0, "\u{FEFF}".bytes());
    }
    Ok(bytes)
}

/// Every column is formatted as text, so that what is typed into it later stays text too. Rows are not kept in memory.
pub(crate) fn to_xlsx(name: &str, rows: impl IntoIterator<Item = Vec<String>>) -> Result<Vec<u8>, String> {
    let write = || {
        let (mut book, text) = (Workbook::new(), Format::new().set_num_format("@"));
        book.set_zip_compression_level(2);
        let (sheet, heading) = (book.add_worksheet_with_constant_memory()?.set_name(name)?, text.clone().set_bold());
        for (row, cells) in (0..).zip(rows) {
            for (column, cell) in (0..).zip(cells) {
                if row == 0 {
                    sheet.set_column_format(column, &text)?.set_column_width(column, cell.len() as f64 + 2.0)?;
                }
                sheet.write_string_with_format(row, column, cell, if row == 0 { &heading } else { &text })?;
            }
        }
        sheet.set_freeze_panes(1, 0)?;
        book.save_to_buffer()
    };
    write().map_err(|error| error.to_string())
}
