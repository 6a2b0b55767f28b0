//! Entries as a sheet to correct, and the corrections that come back.
//!
//! In a workbook every cell is text. In CSV a spreadsheet would run a cell that looks like a formula, so that cell
//! gets a `'` in front, which an import takes off again.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::Int64Type;
use arrow::util::display::{ArrayFormatter, FormatOptions};

use super::Choice;
use crate::engine::Engine;
use crate::error::{Error, Place, Problem, Result};
use crate::exec::sealed::{PLACEHOLDER, SEALED, is_source_column};
use crate::input::{FAULT, Found, RECORD, Wanted};
use crate::lake::{Lake, ROW};
use crate::load::in_order;
use crate::model::{self, Attribute, Model, Type};
use crate::pipeline::Corrections;
use crate::quarantine::{self, Open, QUARANTINE_ID, SOURCE, text_at};
use crate::text;

/// What a spreadsheet holds, below its header.
const MOST_ENTRIES: usize = (1 << 20) - 1;

fn is_workbook(file: &Path) -> Result<bool> {
    match file.extension().map(|extension| extension.to_ascii_lowercase()) {
        Some(extension) if extension == "xlsx" || extension == "csv" => Ok(extension == "xlsx"),
        _ => Err(Problem::new(format!("{} must end in `.xlsx` or `.csv`", file.display())).invalid()),
    }
}

/// Whether a cell needs a `'`. One that only seems to have it already gets another, so that none is ever lost.
fn looks_like_formula(cell: &str) -> bool {
    let cell = cell.trim_start_matches('\'');
    cell.starts_with(['\t', '\r', '\n']) || cell.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠'])
}

/// Writes the chosen entries, and returns how many they are. Sealed text stays so, unless it is to `reveal` it.
pub(crate) fn export(
    lake: &Lake,
    engine: &Engine,
    entity: &str,
    choice: &Choice,
    file: &Path,
    reveal: bool,
) -> Result<u64> {
    let (is_workbook, open) = (is_workbook(file)?, Open::of(lake, entity)?);
    let ids = choice.ids(lake, entity, &open)?;
    if ids.len() > MOST_ENTRIES {
        let problem =
            Problem::new(format!("{} entries are more than the {MOST_ENTRIES} that a sheet holds", ids.len()));
        return Err(problem.hint("choose fewer with `--where`").refused());
    }
    let names: Vec<String> =
        open.schema.fields().iter().map(|f| f.name().clone()).filter(|name| name != SEALED).collect();
    let (count, mut failure) = (ids.len() as u64, Ok(()));
    let runs = open.sorted(engine, ids, None)?;
    let runs = runs.map(|entries| cells(&if reveal { quarantine::unseal(entries?)? } else { entries? }, &names));
    let rows = [names.clone()]
        .into_iter()
        .chain(runs.map_while(|run| run.map_err(|error| failure = Err(error)).ok()).flatten());
    let bytes = if is_workbook {
        model::to_xlsx("quarantine", rows).map_err(|error| format!("{error} (a `.csv` has no such limit)"))
    } else {
        let guarded = |cell: String| if looks_like_formula(&cell) { format!("'{cell}") } else { cell };
        model::to_csv(rows.map(|row| row.into_iter().map(guarded).collect()))
    };
    failure?;
    let written = bytes.map_err(std::io::Error::other).and_then(|bytes| std::fs::write(file, bytes));
    written.map_err(|error| Error::io(format!("write {}", file.display()), error))?;
    Ok(count)
}

/// Some columns of some entries, as a row of text for each.
fn cells(entries: &RecordBatch, names: &[String]) -> Result<Vec<Vec<String>>> {
    let options = FormatOptions::new();
    let columns = names.iter().map(|name| ArrayFormatter::try_new(&entries[name], &options));
    let columns = columns.collect::<Result<Vec<_>, _>>()?;
    Ok((0..entries.num_rows())
        .map(|row| columns.iter().map(|column| column.value(row).to_string()).collect())
        .collect())
}

/// The cells of a sheet that differ from their entries, and how many of its rows have none.
pub(super) fn corrections(
    lake: &Lake,
    engine: &Engine,
    entity: &str,
    open: &Open,
    file: &Path,
) -> Result<(Corrections, u64)> {
    // A number cell must become the text that the entry's source would have written for it.
    let model = lake.snapshot().model(entity)?.unwrap_or_default();
    let has_commas = |model: &Model| model.input.decimal.as_deref() == Some(",");
    let sources = model.hub.iter().flat_map(|hub| &hub.sources).map(|(name, own)| (&**name, model.for_source(own)));
    let unlike: HashMap<_, _> = sources.filter(|(_, own)| has_commas(own) != has_commas(&model)).collect();
    let mut cells = read_cells(engine, open, file, &model)?;
    let mut others =
        unlike.values().next().map(|own| read_cells(engine, open, file, own)).transpose()?.unwrap_or_default();
    let (rows, is_sealed) = (cells.len(), open.schema.index_of(SEALED).is_ok());
    if rows > 0 {
        let ids = Choice::of(cells.keys().copied().collect()).ids(lake, entity, open)?;
        for entries in open.chosen(&Arc::new(ids)) {
            let entries = quarantine::unseal(entries?)?;
            for (row, id) in quarantine::ids_of(&entries).iter().enumerate() {
                if !unlike.is_empty() && text_at(&entries[SOURCE], row).is_some_and(|own| unlike.contains_key(own)) {
                    cells.extend(others.remove_entry(id));
                }
                let stored = |at: usize| text_at(entries.column(at), row).unwrap_or_default();
                let is_changed =
                    |(at, cell): &(usize, String)| cell != stored(*at) && !(is_sealed && cell == PLACEHOLDER);
                cells.entry(*id).or_default().retain(is_changed);
            }
        }
    }
    let record = open.schema.index_of(RECORD)?;
    if let Some((id, _)) = cells.iter().find(|(_, cells)| matches!(cells[..], [(at, _)] if at == record)) {
        let problem = Problem::new(format!("the entry {id} has a new `{RECORD}`, which is not read"));
        return Err(problem
            .at(Place::file(file.display().to_string()))
            .hint("put its values in their own columns")
            .refused());
    }
    cells.retain(|_, cells| !cells.is_empty());
    let unchanged = rows - cells.len();
    Ok((cells, unchanged as u64))
}

/// The source cells of each of a sheet's rows. It is read as a delivery is, so it may come back in any usual shape.
fn read_cells(engine: &Engine, open: &Open, file: &Path, model: &Model) -> Result<Corrections> {
    // A delivery has columns of its own, whose names start with `_` too.
    let alias = |at: usize| format!("column{at}");
    let attribute = |(at, field): (usize, &Arc<arrow::datatypes::Field>)| Attribute {
        name: alias(at),
        kind: model
            .attribute(field.name())
            .map(|own| own.kind)
            .filter(|kind| *kind != Type::Collection)
            .unwrap_or_default(),
        column: model::List(vec![field.name().clone()]),
        optional: field.name() != QUARANTINE_ID,
        // So that no message quotes a sheet of secrets.
        mask: (field.name() == SEALED).then_some(model::Mask::Redact),
        ..Attribute::default()
    };
    let fields = || open.schema.fields().iter().enumerate();
    let input = model::Input { decimal: model.input.decimal.clone(), ..Default::default() };
    let wanted = Wanted::new(&Model { attributes: fields().map(attribute).collect(), input, ..Model::default() });
    let (is_workbook, sheet) = (is_workbook(file)?, Found::file(file)?.survey(&wanted)?.into_delivery(0, 0, &wanted)?);
    let editable: Vec<_> = fields()
        .filter(|(at, f)| is_source_column(f.name()) && !sheet.absent.contains(&alias(*at)))
        .map(|(at, _)| at)
        .collect();

    let mut rows = foldhash::HashMap::default();
    for records in in_order(&engine.pool, sheet.parts(u64::MAX), Ok) {
        let records = records?;
        let cell = |at: usize, row: usize| {
            let cell = text_at(records.column(at), row).unwrap_or_default();
            cell.strip_prefix('\'').filter(|rest| !is_workbook && looks_like_formula(rest)).unwrap_or(cell)
        };
        for (row, number) in records[ROW].as_primitive::<Int64Type>().values().iter().enumerate() {
            let refuse = |message: String| {
                Problem::new(format!("record {number}: {message}")).at(Place::file(sheet.name())).refused()
            };
            if let Some(fault) = text::get(records[FAULT].as_dictionary(), row) {
                return Err(refuse(fault.into()));
            }
            let id = cell(open.schema.index_of(QUARANTINE_ID)?, row).trim();
            let shown = || if open.schema.index_of(SEALED).is_ok() { text::HIDDEN.into() } else { text::quoted(id) };
            let id = id.parse().map_err(|_| refuse(format!("{} is no `{QUARANTINE_ID}`", shown())))?;
            if rows.insert(id, editable.iter().map(|at| (*at, cell(*at, row).to_owned())).collect()).is_some() {
                return Err(refuse(format!("the entry {id} is in the sheet twice")));
            }
            if rows.len() > MOST_ENTRIES {
                return Err(refuse(format!("a sheet holds at most {MOST_ENTRIES} entries")));
            }
        }
    }
    Ok(rows)
}
