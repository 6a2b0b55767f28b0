//! Excel workbooks as deliveries. Cells become the text that means their value, whatever their display format.

use std::fmt::Write as _;
use std::io::{self, BufReader};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::sync_channel;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use arrow::array::{ArrayRef, StringViewBuilder, new_null_array};
use arrow::datatypes::DataType;
use calamine::{DataRef, ExcelDateTime, ExcelDateTimeType, Reader as _, SheetType, SheetVisible, Xlsx, XlsxError};

use super::decode::Packing;
use super::delivery::{Records, Source, Unsplit};
use super::reader::{Reader, Run, Runs, Stray, Strays, common_columns};
use super::wanted::{HEADER_LINES, Mapping, Mismatch, likely_header, unnamed};
use super::{RUN_BYTES, RUN_RECORDS, Wanted};
use crate::error::{Error, Problem, Result, quoted_list};
use crate::model::{MAX_COLUMNS, Type};
use crate::storage::{Blob, BlobReader};

/// From here up, a cell's number has lost whatever digits it had beyond its first 16.
const INEXACT: f64 = (1_u64 << 53) as f64;

#[derive(Debug)]
pub(super) struct Workbook {
    source: Source,
    packing: Packing,
    wanted: Wanted,
    /// Found only when the file is to be loaded, since opening it reads all its shared text.
    sheets: OnceLock<Vec<Sheet>>,
    strays: Strays,
    kept: Kept,
}

type Book = Xlsx<BufReader<BlobReader>>;

/// A workbook that stays open between finding its header and reading it, so that its shared text is read once. Only
/// one does at a time, or a batch of many would hold them all in memory.
#[derive(Default)]
struct Kept(Mutex<Option<Book>>);

static IS_ONE_KEPT: AtomicBool = AtomicBool::new(false);

impl Kept {
    fn offer(&self, book: Book) {
        if !IS_ONE_KEPT.swap(true, Ordering::Relaxed) {
            *self.0.lock().unwrap_or_else(PoisonError::into_inner) = Some(book);
        }
    }

    fn take(&self) -> Option<Book> {
        let book = self.0.lock().unwrap_or_else(PoisonError::into_inner).take();
        book.inspect(|_| IS_ONE_KEPT.store(false, Ordering::Relaxed))
    }
}

impl Drop for Kept {
    fn drop(&mut self) {
        self.take();
    }
}

impl std::fmt::Debug for Kept {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Kept")
    }
}

#[derive(Debug)]
struct Sheet {
    name: String,
    /// The first row after the header, from 0.
    start: u32,
    mapping: Mapping,
    /// Whether each column has a header.
    named: Vec<bool>,
}

/// The cells of one row as text.
#[derive(Default)]
struct Row {
    number: u32,
    text: String,
    /// Those that are not empty: their column, their text and their number.
    cells: Vec<(usize, std::ops::Range<usize>, Option<f64>)>,
    /// The columns of cells that are stored with no value, and whether each has a style that would explain that.
    valueless: Vec<(usize, bool)>,
}

impl Workbook {
    pub(super) fn new(source: &Source, packing: Packing, wanted: &Wanted) -> Self {
        let (source, wanted) = (source.clone(), wanted.clone());
        Self { source, packing, wanted, sheets: OnceLock::new(), strays: Strays::default(), kept: Kept::default() }
    }

    fn open(&self, blob: &Blob) -> Result<Book> {
        if let Some(book) = self.kept.take() {
            return Ok(book);
        }
        // A workbook is itself a zip, which cannot be read from its start.
        let spool = || {
            let mut file = tempfile::NamedTempFile::new()?;
            io::copy(&mut self.packing.unpack(blob)?, &mut file)?;
            let blob = Blob::open(file.path())?;
            Packing::members(&blob, &[]).map(|_| blob)
        };
        let blob =
            if self.packing == Packing::Plain { blob.clone() } else { spool().map_err(self.source.unreadable())? };
        Xlsx::new(BufReader::with_capacity(64 << 10, blob.reader(0))).map_err(|error| self.damaged(error))
    }

    fn damaged(&self, error: XlsxError) -> Error {
        let problem = Problem::new(format!("this cannot be read as an .xlsx workbook: {error}"));
        self.source.refuse(problem.hint("save it again as .xlsx; a zip inside a zip must be unpacked"))
    }

    /// Shows `visit` each row that is not blank, until it returns `false`.
    fn each_row(&self, book: &mut Book, sheet: &str, mut visit: impl FnMut(&Row) -> bool) -> Result<()> {
        let mut cells = book.worksheet_cells_reader(sheet).map_err(|error| self.damaged(error))?;
        let zeros = |style: &calamine::Style| {
            let code = style.number_format.as_ref().map_or("", |format| &format.format_code);
            let code = code.split(';').next().unwrap_or(code);
            if code.bytes().all(|byte| b"0\\-() ".contains(&byte)) { code.matches('0').count() } else { 0 }
        };
        let (widths, mut row) = (cells.styles().iter().map(zeros).collect::<Vec<_>>(), Row::default());
        loop {
            let cell = cells.next_cell_with_style_id().map_err(|error| self.damaged(error))?;
            if cell.as_ref().is_none_or(|(cell, _)| cell.get_position().0 != row.number) {
                if !row.text.trim().is_empty() && !visit(&row) {
                    return Ok(());
                }
                row.text.clear();
                row.cells.clear();
                row.valueless.clear();
            }
            let Some((cell, style)) = cell else { return Ok(()) };
            let (start, column) = (row.text.len(), cell.get_position().1 as usize);
            if column >= MAX_COLUMNS || row.cells.len() + row.valueless.len() >= MAX_COLUMNS {
                let problem = Problem::new(format!("a delivery may have at most {MAX_COLUMNS} columns"));
                return Err(self.source.refuse(problem));
            }
            row.number = cell.get_position().0;
            row.valueless.extend(matches!(cell.get_value(), DataRef::Empty).then_some((column, style > 0)));
            let number = write_cell(&mut row.text, cell.get_value(), widths.get(style).copied().unwrap_or(0));
            row.cells.extend((row.text.len() > start).then_some((column, start..row.text.len(), number)));
        }
    }

    /// `Err` holds the nearest thing to a header, or nothing for an empty sheet.
    fn find_header(&self, book: &mut Book, name: &str) -> Result<Result<Sheet, Option<Mismatch>>> {
        let sheet = |start, named: Vec<bool>, mut mapping: Mapping| {
            // A column with no header is only worth a word if it has a value.
            let blank: Vec<_> = (0..named.len()).filter(|at| !named[*at]).map(unnamed).collect();
            mapping.extra.retain(|extra| !blank.contains(extra));
            Sheet { name: name.into(), start, mapping, named }
        };
        if self.wanted.input.header == Some(false) {
            let mapping = self.wanted.in_order();
            return Ok(Ok(sheet(0, vec![true; mapping.width], mapping)));
        }
        let (mut numbers, mut rows) = (Vec::new(), Vec::new());
        self.each_row(book, name, |row| {
            let mut names = vec![String::new(); row.cells.iter().map(|cell| cell.0 + 1).max().unwrap_or(0)];
            row.cells.iter().for_each(|(column, text, _)| names[*column] = row.text[text.clone()].into());
            numbers.push(row.number);
            rows.push(names);
            rows.len() < HEADER_LINES
        })?;
        let skipped = if self.wanted.is_open() { likely_header(&rows).unwrap_or(0) } else { 0 };
        let mut nearest: Option<Mismatch> = None;
        for (number, names) in numbers.iter().zip(&rows).skip(skipped) {
            match self.wanted.match_names(names) {
                Ok(mapping) => {
                    let named = names.iter().map(|name| !name.trim().is_empty()).collect();
                    return Ok(Ok(sheet(number + 1, named, mapping)));
                }
                Err(mismatch) if mismatch.is_final => return Err(self.source.member(name).refuse(mismatch.problem)),
                Err(mismatch) if nearest.as_ref().is_none_or(|other| mismatch.found > other.found) => {
                    nearest = Some(mismatch)
                }
                Err(_) => {}
            }
        }
        Ok(Err(nearest))
    }

    /// The sheets that the model names, or else the one visible sheet that has its columns.
    fn find_sheets(&self, blob: &Blob) -> Result<Vec<Sheet>> {
        let (mut book, patterns) = (self.open(blob)?, &self.wanted.input.sheets);
        let all: Vec<_> =
            book.sheets_metadata().iter().filter(|sheet| sheet.typ == SheetType::WorkSheet).cloned().collect();
        if let Some(lost) =
            patterns.iter().find(|pattern| !all.iter().any(|sheet| super::is_named(&sheet.name, pattern)))
        {
            let problem = Problem::new(format!("the workbook has no sheet `{lost}`"));
            return Err(self.source.refuse(problem.suggest(lost, all.iter().map(|sheet| &sheet.name))));
        }
        let is_chosen = |sheet: &&calamine::Sheet| match patterns.is_empty() {
            true => sheet.visible == SheetVisible::Visible,
            false => patterns.iter().any(|pattern| super::is_named(&sheet.name, pattern)),
        };
        let (mut found, mut misses) = (Vec::new(), Vec::new());
        for sheet in all.iter().filter(is_chosen) {
            match self.find_header(&mut book, &sheet.name)? {
                Ok(sheet) => found.push(sheet),
                Err(mismatch) => misses.extend(mismatch.map(|mismatch| (mismatch, &sheet.name))),
            }
        }
        let nearest = misses.into_iter().rev().max_by_key(|(mismatch, _)| mismatch.found);
        if let Some((mismatch, name)) = nearest.filter(|_| found.is_empty() || !patterns.is_empty()) {
            return Err(self.source.member(name).refuse(mismatch.problem));
        }
        if patterns.is_empty() && self.wanted.is_open() {
            // Notes and cover pages are narrower than the table.
            let widest = found.iter().map(|sheet| sheet.mapping.extra.len()).max();
            found.retain(|sheet| Some(sheet.mapping.extra.len()) == widest);
        }
        self.kept.offer(book);
        match found.len() {
            0 => Err(self.source.refuse(Problem::new("the workbook is empty: it has no header"))),
            2.. if patterns.is_empty() => {
                let names = quoted_list(found.iter().map(|sheet| &sheet.name));
                let problem = Problem::new(format!("the sheets {names} could each be the one to load"));
                Err(self.source.refuse(problem.hint("name one or more in `input.sheets`, or \"*\" for all")))
            }
            _ => Ok(found),
        }
    }

    /// Programs that write formulas do not calculate them, and such a cell must not pass for an empty one.
    fn check_formulas(&self, book: &mut Book, sheet: &Sheet) -> Result<()> {
        let mut cells = book.worksheet_cells_reader(&sheet.name).map_err(|error| self.damaged(error))?;
        while let Some(cell) = cells.next_cell_with_formula_metadata().map_err(|error| self.damaged(error))? {
            let (row, column) = (cell.pos.0, cell.pos.1 as usize);
            let is_read = || row >= sheet.start && sheet.mapping.positions.contains(&Some(column));
            if cell.formula.is_some() && matches!(cell.value, DataRef::Empty) && is_read() {
                let name = rust_xlsxwriter::utility::row_col_to_cell(row, column as u16);
                let problem = Problem::new(format!("the formula in {name} has never been calculated"));
                return Err(self
                    .source
                    .member(&sheet.name)
                    .refuse(problem.hint("open the workbook in a spreadsheet, and save it")));
            }
        }
        Ok(())
    }

    /// Hands over runs of records until `send` returns `false`.
    fn read(&self, blob: &Blob, send: impl Fn(Records) -> bool) -> Result<()> {
        let (mut book, mut is_heard) = (self.open(blob)?, true);
        for sheet in self.sheets.get().into_iter().flatten() {
            let mut gathered = Gathered::new(sheet, &self.wanted, book.has_1904_epoch());
            self.each_row(&mut book, &sheet.name, |row| {
                if row.number >= sheet.start {
                    gathered.add(row, &self.strays);
                }
                if gathered.len as u64 >= RUN_RECORDS || gathered.bytes as u64 >= RUN_BYTES {
                    is_heard = send(gathered.take());
                }
                is_heard
            })?;
            if is_heard && gathered.may_have_formulas_without_values() {
                self.check_formulas(&mut book, sheet)?;
            }
            if !is_heard || gathered.len > 0 && !send(gathered.take()) {
                break;
            }
        }
        Ok(())
    }
}

impl Reader for Workbook {
    fn find_columns(self: Arc<Self>, blob: &Blob) -> Result<Vec<bool>> {
        let sheets = self.find_sheets(blob)?;
        let sheets = self.sheets.get_or_init(|| sheets);
        common_columns(&self.source, "sheets", sheets.iter().map(|sheet| sheet.mapping.present()).collect())
    }

    /// The cell reader borrows its workbook, so the two live on a thread of their own.
    fn runs(self: Arc<Self>, blob: Blob) -> Result<Runs> {
        let (sender, receiver) = sync_channel(2);
        let unreadable = self.source.clone();
        let read = move || {
            let read = || self.read(&blob, |records| sender.send(Ok(records)).is_ok());
            let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(read));
            if let Err(error) = outcome.unwrap_or_else(|panic| Err(Error::bug(&*panic))) {
                let _ = sender.send(Err(error));
            }
        };
        std::thread::Builder::new().name("workbook".into()).spawn(read).map_err(unreadable.unreadable())?;
        Ok(Box::new(receiver.into_iter().map(|records: Result<Records>| {
            let records = records?;
            Ok(Run { len: records.len as u64, read: Box::new(move |first| Ok(Records { first, ..records })) })
        })))
    }

    fn extra_columns(&self) -> Vec<String> {
        let headed = self.sheets.get().into_iter().flatten().flat_map(|sheet| sheet.mapping.extra.clone());
        headed.chain(self.strays.names()).collect::<indexmap::IndexSet<_>>().into_iter().collect()
    }

    fn has_date_cells(&self) -> bool {
        true
    }
}

/// Rows of one sheet on their way to columns.
struct Gathered<'a> {
    sheet: &'a Sheet,
    has_decimal_commas: bool,
    is_1904: bool,
    /// For each of the sheet's columns: whether it has had a value, a cell with none, and such a cell with no style.
    met: Vec<[bool; 3]>,
    /// For each wanted column that the sheet has: its place, its attribute's name and type, and its values.
    columns: Vec<Option<(usize, &'a str, Type, StringViewBuilder)>>,
    /// For each of the sheet's columns, its place among the current row's cells.
    places: Vec<Option<usize>>,
    unsplit: Vec<Unsplit>,
    len: usize,
    bytes: usize,
}

impl<'a> Gathered<'a> {
    fn new(sheet: &'a Sheet, wanted: &'a Wanted, is_1904: bool) -> Self {
        let column = |((name, kind), at): ((&'a str, Type), &Option<usize>)| {
            Some(((*at)?, name, kind, StringViewBuilder::new()))
        };
        let columns = wanted.columns().zip(wanted.kinds()).zip(&sheet.mapping.positions).map(column).collect();
        let (places, has_decimal_commas) = (vec![None; sheet.named.len()], wanted.has_decimal_commas());
        let met = vec![[false; 3]; sheet.named.len()];
        Self { sheet, has_decimal_commas, is_1904, met, columns, places, unsplit: Vec::new(), len: 0, bytes: 0 }
    }

    /// Looking for formulas takes another pass, so a styled blank in a column with values is no reason to.
    fn may_have_formulas_without_values(&self) -> bool {
        self.columns.iter().flatten().any(|(at, ..)| matches!(self.met[*at], [false, true, _] | [_, _, true]))
    }

    fn add(&mut self, row: &Row, strays: &Strays) {
        for (column, is_styled) in &row.valueless {
            if let Some([_, valueless, unstyled]) = self.met.get_mut(*column) {
                (*valueless, *unstyled) = (true, *unstyled || !is_styled);
            }
        }
        self.places.fill(None);
        for (place, (column, ..)) in row.cells.iter().enumerate() {
            if self.sheet.named.get(*column) == Some(&true) {
                (self.places[*column], self.met[*column][0]) = (Some(place), true);
            } else {
                strays.note([(unnamed(*column), Stray { order: (0, *column), has_value: true })]);
            }
        }
        let cell = |at: usize| self.places[at].map(|place| &row.cells[place]);
        let text = |at: usize| cell(at).map_or("", |(_, text, _)| &row.text[text.clone()]);
        let number = |at: usize| cell(at).and_then(|(.., number)| *number);
        let rounded = self.columns.iter().flatten().find(|(at, _, kind, _)| {
            *kind != Type::Numeric && number(*at).is_some_and(|number| number.abs() >= INEXACT)
        });
        let fault = rounded.map(|(_, name, ..)| {
            format!("{name} is a number too long for its cell, which has rounded it: store the column as text")
        });
        for (at, _, kind, values) in self.columns.iter_mut().flatten() {
            if fault.is_some() {
                values.append_null();
            } else if let (Type::Date | Type::Timestamp, Some(serial @ 10_000.0..100_000.0)) = (*kind, number(*at)) {
                // A date whose cell has lost its format. No spelling of a date has five digits.
                let mut moment = String::new();
                let _ =
                    write_moment(&mut moment, &ExcelDateTime::new(serial, ExcelDateTimeType::DateTime, self.is_1904));
                values.append_value(moment);
            } else if self.has_decimal_commas && kind.is_number() && number(*at).is_some() {
                values.append_value(text(*at).replace('.', ","));
            } else {
                values.append_value(text(*at));
            }
        }
        if let Some(fault) = fault {
            let record = serde_json::Value::from_iter((0..self.places.len()).map(text)).to_string();
            self.unsplit.push(Unsplit { row: self.len, record, fault });
        }
        (self.len, self.bytes) = (self.len + 1, self.bytes + row.text.len() + 16 * self.columns.len());
    }

    fn take(&mut self) -> Records {
        let len = std::mem::take(&mut self.len);
        self.bytes = 0;
        let finish = |column: &mut Option<(_, _, _, StringViewBuilder)>| match column {
            Some((.., values)) => Arc::new(values.finish()) as ArrayRef,
            None => new_null_array(&DataType::Utf8View, len),
        };
        let columns = self.columns.iter_mut().map(finish).collect();
        Records { columns, unsplit: std::mem::take(&mut self.unsplit), first: 1, len }
    }
}

/// Appends a cell's text, and returns its number if it is one. A format such as `00000` pads to `width` digits.
fn write_cell(text: &mut String, value: &DataRef<'_>, width: usize) -> Option<f64> {
    let number = match value {
        DataRef::Int(number) => *number as f64,
        DataRef::Float(number) => *number,
        // Outside these a spreadsheet shows no date either.
        DataRef::DateTime(moment) if !(0.0..2_958_466.0).contains(&moment.as_f64()) => moment.as_f64(),
        other => {
            let _ = match other {
                DataRef::SharedString(value) => text.write_str(value),
                DataRef::String(value) | DataRef::DateTimeIso(value) | DataRef::DurationIso(value) => {
                    text.write_str(value)
                }
                DataRef::Bool(value) => write!(text, "{value}"),
                DataRef::DateTime(moment) => write_moment(text, moment),
                DataRef::Error(error) => write!(text, "{error}"),
                _ => Ok(()),
            };
            return None;
        }
    };
    if number.fract() != 0.0 || number.abs() >= INEXACT {
        text.push_str(ryu::Buffer::new().format(number));
    } else {
        let mut digits = itoa::Buffer::new();
        let digits = digits.format(number as i64);
        text.extend(std::iter::repeat_n('0', if number < 0.0 { 0 } else { width.saturating_sub(digits.len()) }));
        text.push_str(digits);
    }
    Some(number)
}

/// As ISO 8601: a date at midnight has no time, and a serial below 1 or a duration has no date.
fn write_moment(text: &mut String, moment: &ExcelDateTime) -> std::fmt::Result {
    const DAY: u64 = 86_400_000;
    let mut milliseconds = (moment.as_f64() * DAY as f64).round() as u64;
    if moment.is_datetime() && milliseconds >= DAY {
        let (year, month, day, ..) = moment.to_ymd_hms_milli();
        write!(text, "{year:04}-{month:02}-{day:02}")?;
        milliseconds %= DAY;
        if milliseconds == 0 {
            return Ok(());
        }
        text.push(' ');
    }
    let seconds = milliseconds / 1000;
    write!(text, "{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60)?;
    if milliseconds.is_multiple_of(1000) { Ok(()) } else { write!(text, ".{:03}", milliseconds % 1000) }
}
