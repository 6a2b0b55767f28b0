//! `sql`: a query's rows as a table, CSV or JSON, written as they come.

use std::fs::File;
use std::io::{self, BufWriter, Write};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use arrow::error::ArrowError;
use arrow::util::display::{ArrayFormatter, FormatOptions};

use super::Ending;
use super::arguments::{Format, Global, Sql};
use super::terminal::{columns, counted, plain};
use crate::{Error, QueryResult, Result};

/// A table's columns are aligned over this many rows, and then start afresh.
const PAGE_ROWS: usize = 5000;

pub(super) fn sql(global: &Global, arguments: &Sql) -> Result<Ending> {
    let by_extension = arguments.output.as_ref().and_then(|path| match path.extension()?.to_str()? {
        "csv" => Some(Format::Csv),
        "json" => Some(Format::Json),
        _ => None,
    });
    let format = arguments.format.or(global.json.then_some(Format::Json)).or(by_extension).unwrap_or(Format::Table);
    let mut sluicebox = global.open_on(&arguments.machine)?;
    write(sluicebox.query_as_of(&arguments.query, arguments.as_of)?, format, arguments.output.as_deref())
}

/// Writes rows to a file, or else to standard output.
pub(super) fn write(result: QueryResult<'_>, format: Format, output: Option<&std::path::Path>) -> Result<Ending> {
    let QueryResult { schema, batches } = result;
    // Most failures come before the first row, and then nothing has been written.
    let mut batches = batches.peekable();
    batches.next_if(Result::is_err).transpose()?;

    let name = output.map_or("the result".into(), |path| path.display().to_string());
    let failed = |error| Error::io(format!("write {name}"), error);
    let mut sink: BufWriter<Box<dyn Write>> = BufWriter::new(match output {
        Some(path) => Box::new(File::create(path).map_err(failed)?),
        None => Box::new(io::stdout().lock()),
    });
    let mut printer = Printer { format, schema, page: Vec::new(), rows: 0, has_begun: false };
    for batch in batches.map(Some).chain([None]) {
        let text = printer.print(batch.transpose()?)?;
        match sink.write_all(&text).and_then(|()| sink.flush()) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => break,
            written => written.map_err(failed)?,
        }
    }
    Ok(Ending::Done)
}

struct Printer {
    format: Format,
    schema: SchemaRef,
    page: Vec<Vec<String>>,
    rows: u64,
    has_begun: bool,
}

impl Printer {
    /// The next text to write, given the next rows or `None` at the end.
    fn print(&mut self, batch: Option<RecordBatch>) -> Result<Vec<u8>, ArrowError> {
        let is_last = batch.is_none();
        let batch = batch.unwrap_or_else(|| RecordBatch::new_empty(self.schema.clone()));
        if batch.num_rows() == 0 && !is_last {
            return Ok(Vec::new());
        }
        let is_first = !std::mem::replace(&mut self.has_begun, true);
        self.rows += batch.num_rows() as u64;
        match self.format {
            Format::Csv => csv(&batch, is_first),
            Format::Json if is_last => Ok(if is_first { "[]\n" } else { "\n]\n" }.into()),
            Format::Json => {
                let mut writer = arrow::json::WriterBuilder::new()
                    .with_explicit_nulls(true)
                    .build::<_, arrow::json::writer::LineDelimited>(Vec::new());
                writer.write(&batch)?;
                let lines = writer.into_inner();
                let objects: Vec<&[u8]> = lines.trim_ascii_end().split(|byte| *byte == b'\n').collect();
                Ok([if is_first { b"[\n" } else { b",\n" }, &objects.join(&b",\n"[..])[..]].concat())
            }
            Format::Table => {
                let formatters = formatters(&batch, "NULL")?;
                for row in 0..batch.num_rows() {
                    self.page.push(
                        formatters.iter().map(|cells| Ok(plain(&cells.value(row).try_to_string()?))).collect::<Result<
                            _,
                            ArrowError,
                        >>(
                        )?,
                    );
                }
                let footer = if is_last { format!("({})\n", counted(self.rows, "row")) } else { "\n".into() };
                Ok(if is_last || self.page.len() >= PAGE_ROWS {
                    (self.take_page() + &footer).into()
                } else {
                    Vec::new()
                })
            }
        }
    }

    fn take_page(&mut self) -> String {
        let fields = self.schema.fields();
        let numeric: Vec<usize> = (0..fields.len()).filter(|column| fields[*column].data_type().is_numeric()).collect();
        let mut rows = vec![fields.iter().map(|field| plain(field.name())).collect::<Vec<_>>()];
        rows.append(&mut self.page);
        let rule = |column: usize| {
            "-".repeat(rows.iter().map(|row| console::measure_text_width(&row[column])).max().unwrap_or(0))
        };
        rows.insert(1, (0..fields.len()).map(rule).collect());
        columns(&rows, "", &numeric)
    }
}

fn formatters<'a>(batch: &'a RecordBatch, null: &'a str) -> Result<Vec<ArrayFormatter<'a>>, ArrowError> {
    let options = FormatOptions::new().with_null(null);
    batch.columns().iter().map(|column| ArrayFormatter::try_new(column, &options)).collect()
}

/// Arrow's own CSV writer refuses lists, such as `_candidates`.
fn csv(batch: &RecordBatch, with_header: bool) -> Result<Vec<u8>, ArrowError> {
    let failed = |error: csv::Error| ArrowError::CsvError(error.to_string());
    let (mut writer, mut cell) = (csv::Writer::from_writer(Vec::new()), String::new());
    if with_header {
        writer.write_record(batch.schema_ref().fields().iter().map(|field| field.name())).map_err(failed)?;
    }
    let formatters = formatters(batch, "")?;
    for row in 0..batch.num_rows() {
        for cells in &formatters {
            cell.clear();
            cells.value(row).write(&mut cell)?;
            writer.write_field(&cell).map_err(failed)?;
        }
        writer.write_record(None::<&[u8]>).map_err(failed)?;
    }
    writer.into_inner().map_err(|error| ArrowError::CsvError(error.to_string()))
}
