//! Finding rows for a person to look at, a page at a time.

mod causes;
mod word;

use std::collections::BTreeMap;

use arrow::array::{AsArray, RecordBatch, Scalar, StringViewArray};
use arrow::buffer::BooleanBuffer;
use arrow::compute::kernels::cmp::not_distinct;
use arrow::compute::{cast, concat_batches, sort_to_indices, take_record_batch};
use arrow::datatypes::{Int64Type, SchemaRef};
use parquet::arrow::arrow_reader::RowSelection;
use rayon::prelude::*;

pub(crate) use causes::CauseSummary;
pub(crate) use causes::causes;
use word::Word;

use crate::error::{Problem, Result};
use crate::exec::sealed::is_source_column;
use crate::fill::columns;
use crate::lake::{DataFile, FileReader, Table};
use crate::quarantine::{Ids, REASON};
use crate::storage::Store;

const MOST_WORDS: usize = 16;
const MOST_BYTES: usize = 1000;
/// Runs are long, so that the text that they share is looked through once.
const RUN_ROWS: usize = 32_768;

/// What to look for. It is never read as SQL or as a pattern.
#[derive(Clone, Debug, Default)]
pub(crate) struct Search {
    /// Each word must be the row's id, or occur in one of its values, in any case. Sealed text is not looked at.
    pub words: String,
    /// Columns, each with the value that it must have.
    pub equal: Vec<(String, String)>,
}

/// One page of what a search found.
#[derive(Clone, Debug)]
pub(crate) struct Matches {
    /// How many rows it found in all.
    pub total: usize,
    /// Those of the page, in order of id.
    pub rows: RecordBatch,
}

/// A search of one table whose rows have an integer id.
pub(crate) struct Finder<'a> {
    store: &'a Store,
    table: &'a Table,
    id: &'a str,
    equal: &'a [(String, String)],
    words: Vec<Word>,
    /// The columns in which words are looked for.
    searched: Vec<&'a str>,
    read: SchemaRef,
    /// Ids that count as having the words.
    pub also: Ids,
}

impl<'a> Finder<'a> {
    pub(crate) fn new(store: &'a Store, table: &'a Table, id: &'a str, search: &'a Search) -> Result<Self> {
        if search.words.len() > MOST_BYTES || search.words.split_whitespace().count() > MOST_WORDS {
            return Err(Problem::new(format!("a search may have {MOST_WORDS} words and {MOST_BYTES} bytes")).invalid());
        }
        let names = || table.schema.fields().iter().map(|field| field.name().as_str());
        if let Some((name, _)) = search.equal.iter().find(|(name, _)| names().all(|known| known != name)) {
            return Err(Problem::new(format!("there is no column `{name}`")).suggest(name, names()).invalid());
        }
        let words = search.words.split_whitespace().map(Word::new).collect::<Result<Vec<_>>>()?;
        let is_searched = |name: &&str| !words.is_empty() && (is_source_column(name) || *name == REASON);
        let searched: Vec<_> = names().filter(is_searched).collect();
        let is_read =
            |name: &&str| *name == id || searched.contains(name) || search.equal.iter().any(|(own, _)| own == name);
        let read = columns(&table.schema, names().filter(is_read))?;
        Ok(Self { store, table, id, equal: &search.equal, words, searched, read, also: Ids::default() })
    }

    /// The id of every row that is found.
    pub(crate) fn ids(&self) -> Result<Vec<i64>> {
        let files = self.table.files.par_iter().map(|file| self.hits(file)).collect::<Result<Vec<_>>>()?;
        Ok(files.into_iter().flatten().map(|(id, _)| id).collect())
    }

    /// Up to `most` rows, after the first `skip`. Only those rows are read in full.
    pub(crate) fn page(&self, skip: usize, most: usize) -> Result<Matches> {
        let first_of = |(number, file): (usize, &DataFile)| {
            let mut hits = self.hits(file)?;
            hits.sort_unstable();
            let first = hits.iter().take(skip.saturating_add(most)).map(|(id, row)| (*id, number, *row));
            Ok((hits.len(), first.collect::<Vec<_>>()))
        };
        let files = self.table.files.par_iter().enumerate().map(first_of).collect::<Result<Vec<_>>>()?;
        let total = files.iter().map(|(count, _)| count).sum();
        let mut hits: Vec<_> = files.into_iter().flat_map(|(_, first)| first).collect();
        hits.sort();
        let mut wanted = BTreeMap::<usize, Vec<usize>>::new();
        hits.into_iter().skip(skip).take(most).for_each(|(_, file, row)| wanted.entry(file).or_default().push(row));

        let fetch = |(number, mut rows): (usize, Vec<usize>)| {
            rows.sort_unstable();
            let file = &self.table.files[number];
            let rows = RowSelection::from_consecutive_ranges(rows.iter().map(|row| *row..row + 1), file.rows as usize);
            FileReader::open(self.store, file)?.rows(rows).read(&self.table.schema)?.collect::<Result<Vec<_>>>()
        };
        let runs = wanted.into_par_iter().map(fetch).collect::<Result<Vec<_>>>()?;
        let rows = concat_batches(&self.table.schema, runs.iter().flatten())?;
        Ok(Matches { total, rows: take_record_batch(&rows, &sort_to_indices(&rows[self.id], None, None)?)? })
    }

    /// The id and the place of each row of a file that is found.
    fn hits(&self, file: &DataFile) -> Result<Vec<(i64, usize)>> {
        let (mut hits, mut start) = (Vec::new(), 0);
        for run in FileReader::open(self.store, file)?.in_runs_of(RUN_ROWS).read(&self.read)? {
            let run = run?;
            let ids = run[self.id].as_primitive::<Int64Type>().values();
            hits.extend(self.found(&run, ids)?.set_indices().map(|row| (ids[row], start + row)));
            start += run.num_rows();
        }
        Ok(hits)
    }

    fn found(&self, run: &RecordBatch, ids: &[i64]) -> Result<BooleanBuffer> {
        let mut found = BooleanBuffer::new_set(ids.len());
        for (name, value) in self.equal {
            let value = cast(&StringViewArray::from_iter_values([value]), run[name].data_type())?;
            found = &found & not_distinct(&run[name], &Scalar::new(value))?.values();
        }
        for word in &self.words {
            let is_named = |id: &i64| word.number == Some(*id) || !self.also.is_empty() && self.also.contains(id);
            let mut lacking = &found & &BooleanBuffer::collect_bool(ids.len(), |row| !is_named(&ids[row]));
            for name in &self.searched {
                lacking = word.absent_from(&run[name], lacking)?;
            }
            found = &found & &!&lacking;
        }
        Ok(found)
    }
}
