//! Rows as a table, CSV, JSON or Parquet, written as they come.

use std::collections::HashSet;
use std::fs::{File, Permissions};
use std::io::{self, IsTerminal, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, RecordBatch, StringViewArray};
use arrow::datatypes::{DataType, FieldRef, Schema, SchemaRef};
use arrow::error::ArrowError;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use clap::ValueEnum;
use rayon::prelude::*;

use super::arguments::Global;
use super::terminal::{columns, counted, plain};
use crate::lake::parquet::{ParquetWriter, WriterOptions};
use crate::{Error, Problem, QueryResult, Result, text};

/// A table's columns are aligned over this many rows, and then start afresh.
const PAGE_ROWS: usize = 5000;
/// How many runs of rows are turned into text side by side.
const WAVE: usize = 16;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(super) enum Format {
    Table,
    Csv,
    Json,
    Parquet,
}

impl Format {
    /// The format that `--format` states, or else the extension of `--output`, or else `--json`.
    pub(super) fn choose(stated: Option<Self>, output: Option<&Path>, global: &Global) -> Result<Option<Self>> {
        let extension = output.and_then(Path::extension).unwrap_or_default().to_string_lossy().to_lowercase();
        let by_name = Self::from_str(&extension, true).ok();
        if stated.or(by_name).is_none()
            && ["xlsx", "xls", "gz", "zip", "zst", "tsv", "jsonl", "xml"].contains(&&*extension)
        {
            let problem = Problem::new(format!("rows cannot be written as .{extension}"));
            return Err(problem.hint("end the name in .csv, .json, .parquet or .txt").invalid());
        }
        Ok(stated.or(by_name).or(global.json.then_some(Self::Json)))
    }
}

/// Writes rows to a file, or else to standard output, and returns how many.
pub(super) fn write(result: QueryResult<'_>, format: Format, output: Option<&Path>) -> Result<u64> {
    if format == Format::Parquet && output.is_none() && io::stdout().is_terminal() {
        return Err(Problem::new("Parquet is not for a terminal").hint("name a file with `--output`").invalid());
    }
    let QueryResult { schema, batches } = result;
    // Most failures come before the first row, and then nothing has been written.
    let mut batches = batches.peekable();
    batches.next_if(Result::is_err).transpose()?;

    let name = output.map_or("the result".into(), |path| path.display().to_string());
    let failed = |error| Error::io(format!("write {name}"), error);
    let schema = if matches!(format, Format::Json | Format::Parquet) { with_distinct_names(&schema) } else { schema };
    let rows = QueryResult { schema, batches: Box::new(batches) };
    match output {
        None => write_to(&mut io::stdout(), rows, format, &failed),
        Some(pipe) if pipe.exists() && !pipe.is_file() => {
            write_to(&mut File::create(pipe).map_err(failed)?, rows, format, &failed)
        }
        // An earlier file stays until the last row is written.
        Some(path) => {
            let path = path.canonicalize().or_else(|_| std::path::absolute(path)).map_err(failed)?;
            let permissions = path.metadata().map_or(Permissions::from_mode(0o666), |old| old.permissions());
            let file = tempfile::Builder::new().permissions(permissions).tempfile_in(path.parent().unwrap_or(&path));
            let mut file = file.map_err(failed)?;
            let count = write_to(&mut file, rows, format, &failed)?;
            file.persist(&path).map(|_| count).map_err(|error| failed(error.error))
        }
    }
}

/// A second `id` as `id_2`, since readers of JSON and Parquet find a column by its name.
fn with_distinct_names(schema: &Schema) -> SchemaRef {
    let (own, mut taken): (HashSet<_>, _) =
        (schema.fields().iter().map(|field| field.name()).collect(), HashSet::new());
    let distinct = |field: &FieldRef| {
        let numbered = (2..).map(|number| format!("{}_{number}", field.name())).filter(|name| !own.contains(name));
        let name = [field.name().clone()].into_iter().chain(numbered).find(|name| taken.insert(name.clone()));
        field.as_ref().clone().with_name(name.unwrap_or_default())
    };
    Schema::new(Vec::from_iter(schema.fields().iter().map(distinct))).into()
}

fn write_to(
    sink: &mut (dyn Write + Send),
    QueryResult { schema, mut batches }: QueryResult<'_>,
    format: Format,
    failed: &dyn Fn(io::Error) -> Error,
) -> Result<u64> {
    if format == Format::Parquet {
        let mut writer = ParquetWriter::new(io::BufWriter::new(sink), schema, WriterOptions::default())?;
        batches.try_for_each(|batch| Result::<()>::Ok(writer.write(batch?.columns(), None)?))?;
        let rows = writer.rows();
        return writer.finish()?.0.flush().map(|()| rows).map_err(failed);
    }
    let mut printer = Printer { format, schema, page: Vec::new(), rows: 0 };
    loop {
        let wave = batches.by_ref().take(WAVE).collect::<Result<Vec<_>>>()?;
        let texts = if wave.is_empty() { vec![printer.end()?] } else { printer.print(&wave)? };
        match texts.iter().try_for_each(|text| sink.write_all(text)).and_then(|()| sink.flush()) {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => return Err(failed(error)),
            Ok(()) if !wave.is_empty() => {}
            _ => return Ok(printer.rows),
        }
    }
}

struct Printer {
    format: Format,
    schema: SchemaRef,
    page: Vec<Vec<String>>,
    rows: u64,
}

impl Printer {
    /// The text for the next rows.
    fn print(&mut self, wave: &[RecordBatch]) -> Result<Vec<Vec<u8>>, ArrowError> {
        let mut runs = Vec::new();
        for batch in wave.iter().filter(|batch| batch.num_rows() > 0) {
            runs.push((batch, self.rows == 0));
            self.rows += batch.num_rows() as u64;
        }
        match self.format {
            Format::Csv => runs.into_par_iter().map(|(batch, is_first)| csv(batch, is_first)).collect(),
            Format::Json => runs.into_par_iter().map(|(batch, is_first)| json(&self.schema, batch, is_first)).collect(),
            Format::Table | Format::Parquet => runs.into_iter().map(|(batch, _)| self.add_to_page(batch)).collect(),
        }
    }

    /// The text after the last row.
    fn end(&mut self) -> Result<Vec<u8>, ArrowError> {
        match self.format {
            Format::Csv => csv(&RecordBatch::new_empty(self.schema.clone()), self.rows == 0),
            Format::Json => Ok(if self.rows == 0 { "[]\n" } else { "\n]\n" }.into()),
            Format::Table | Format::Parquet => {
                Ok(format!("{}({})\n", self.take_page(), counted(self.rows, "row")).into())
            }
        }
    }

    fn add_to_page(&mut self, batch: &RecordBatch) -> Result<Vec<u8>, ArrowError> {
        let formatters = formatters(batch, "NULL")?;
        for row in 0..batch.num_rows() {
            let cells = formatters.iter().map(|cells| cells.value(row).try_to_string().map(|text| plain(&text)));
            self.page.push(cells.collect::<Result<_, _>>()?);
        }
        Ok(if self.page.len() >= PAGE_ROWS { (self.take_page() + "\n").into() } else { Vec::new() })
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

/// The rows as part of one array, an object on each line.
fn json(names: &Schema, batch: &RecordBatch, is_first: bool) -> Result<Vec<u8>, ArrowError> {
    let named = |(field, column): (&FieldRef, &ArrayRef)| {
        Ok((field.name().clone(), arrow::compute::cast(column, &text::for_json(column.data_type()))?))
    };
    let batch = &RecordBatch::try_from_iter(
        names.fields().iter().zip(batch.columns()).map(named).collect::<Result<Vec<_>, ArrowError>>()?,
    )?;
    let builder = arrow::json::WriterBuilder::new().with_explicit_nulls(true);
    let mut writer = builder.build::<_, arrow::json::writer::LineDelimited>(Vec::new());
    writer.write(batch)?;
    let lines = writer.into_inner();
    let (mut array, mut start) = (Vec::with_capacity(lines.len() + batch.num_rows()), 0);
    for end in memchr::memchr_iter(b'\n', &lines) {
        array.extend(if is_first && start == 0 { b"[\n" } else { b",\n" });
        array.extend(&lines[start..end]);
        start = end + 1;
    }
    Ok(array)
}

fn formatters<'a>(batch: &'a RecordBatch, null: &'a str) -> Result<Vec<ArrayFormatter<'a>>, ArrowError> {
    let options = FormatOptions::new().with_null(null);
    batch.columns().iter().map(|column| ArrayFormatter::try_new(column, &options)).collect()
}

/// Each cell is written once, in its place. Arrow's own writer copies it thrice, and refuses lists such as `_candidates`.
fn csv(batch: &RecordBatch, with_header: bool) -> Result<Vec<u8>, ArrowError> {
    let mut out = String::with_capacity(batch.num_rows() * batch.num_columns() * 8);
    if with_header {
        for field in batch.schema_ref().fields() {
            push_quoted(field.name(), &mut out);
            out.push(',');
        }
        end_line(0, &mut out);
    }
    let cells = batch.columns().iter().zip(formatters(batch, "")?).map(|(column, other)| Cells::of(column, other));
    let (cells, mut digits, mut text) = (Vec::from_iter(cells), itoa::Buffer::new(), String::new());
    for row in 0..batch.num_rows() {
        let start = out.len();
        for cells in &cells {
            match cells {
                Cells::Texts(texts) if texts.is_valid(row) => push_quoted(texts.value(row), &mut out),
                Cells::Integers(integers) if integers.is_valid(row) => out.push_str(digits.format(integers.value(row))),
                Cells::Texts(_) | Cells::Integers(_) => {}
                Cells::Plain(values) => values.value(row).write(&mut out)?,
                Cells::Other(values) => {
                    text.clear();
                    values.value(row).write(&mut text)?;
                    push_quoted(&text, &mut out);
                }
            }
            out.push(',');
        }
        end_line(start, &mut out);
    }
    Ok(out.into())
}

/// A column, by the quickest way to write its values.
enum Cells<'a> {
    Texts(&'a StringViewArray),
    Integers(&'a Int64Array),
    /// Those that never need quotes.
    Plain(ArrayFormatter<'a>),
    Other(ArrayFormatter<'a>),
}

impl<'a> Cells<'a> {
    fn of(column: &'a ArrayRef, formatter: ArrayFormatter<'a>) -> Self {
        match column.data_type() {
            DataType::Utf8View => Self::Texts(column.as_string_view()),
            DataType::Int64 => Self::Integers(column.as_primitive()),
            kind if kind.is_numeric() || matches!(kind, DataType::Date32 | DataType::Timestamp(..)) => {
                Self::Plain(formatter)
            }
            _ => Self::Other(formatter),
        }
    }
}

fn push_quoted(text: &str, out: &mut String) {
    if text.bytes().fold(false, |needs, byte| needs | matches!(byte, b',' | b'"' | b'\n' | b'\r')) {
        out.extend(["\"", &text.replace('"', "\"\""), "\""]);
    } else {
        out.push_str(text);
    }
}

/// Ends the line that began at `start`, in place of its last comma. An empty line would be no row to a reader.
fn end_line(start: usize, out: &mut String) {
    out.truncate(out.len().saturating_sub(1).max(start));
    out.push_str(if out.len() == start { "\"\"\n" } else { "\n" });
}
