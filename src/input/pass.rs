//! The pass that surveys a file. Any thread or executor looks at its blocks, and one place folds what they saw.

use std::ops::Range;

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::Wanted;
use super::csv::{self, Chunk, Csv};
use super::delivery::{Format, Survey};
use super::fingerprint::{BLOCK, Fingerprint, fingerprint, visit_blocks};
use super::keyed::{Keyed, lines};
use super::parquet::{self, Parquet};
use super::reader::Content;
use super::source::Source;
use crate::error::Result;
use crate::storage::Blob;
use crate::task::wire::Packed;
use crate::task::{Cluster, Job, TASK_BYTES};

/// An executor is given whole stretches of this many blocks.
const STRETCH_BLOCKS: u64 = 64;

/// What is looked for in a file's blocks. Records begin at `start`.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) enum Look {
    Nothing,
    Records { separator: u8, start: u64 },
    Lines { start: u64 },
}

/// What was found in one block.
#[derive(Serialize, Deserialize)]
pub(crate) struct Seen(Sight);

#[derive(Serialize, Deserialize)]
enum Sight {
    Nothing,
    Records(csv::Block),
    Lines(lines::Block),
}

impl Look {
    fn at(self, offset: u64, block: &[u8]) -> Seen {
        let from = |start: u64| &block[block.len().min(start.saturating_sub(offset) as usize)..];
        Seen(match self {
            Self::Nothing => Sight::Nothing,
            Self::Records { separator, start } => Sight::Records(csv::look(from(start), separator)),
            Self::Lines { start } => Sight::Lines(lines::look(from(start))),
        })
    }
}

/// A file whose format has been told from its ends, during the pass.
pub(super) struct Pass {
    source: Source,
    fingerprint: Fingerprint,
    state: State,
}

enum State {
    Records(Box<Csv>, csv::Indexer),
    Lines(Box<Keyed>, lines::Indexer),
    /// There is nothing to look for.
    Known(Result<Format>),
}

impl Pass {
    pub(super) fn open(source: Source, blob: &Blob, wanted: &Wanted) -> Result<Self> {
        let state = || {
            let (size, head) = (blob.size(), blob.read(0..blob.size().min(8))?);
            let is_text = || !head.iter().any(u8::is_ascii_control);
            if head.starts_with(parquet::MAGIC) && (!is_text() || blob.read(size - 4..size)? == parquet::MAGIC) {
                return Ok(State::Known(Parquet::open(&source, blob, wanted).map(|file| Format::Parquet(file.into()))));
            }
            Ok(match Content::of(&source, blob, wanted) {
                Ok(Content::Delimited(packing)) => match Csv::open(&source, blob, packing, wanted) {
                    Ok(csv) => match csv.indexer() {
                        Some(indexer) => State::Records(csv.into(), indexer),
                        None => State::Known(Ok(Format::Csv(csv.into()))),
                    },
                    Err(error) => State::Known(Err(error)),
                },
                Ok(Content::Keyed(file)) => match file.indexer(&head) {
                    Some(indexer) => State::Lines(file, indexer),
                    None => State::Known(Ok(Format::Other(std::sync::Arc::new(*file)))),
                },
                Ok(Content::Other(reader)) => State::Known(Ok(Format::Other(reader))),
                Err(error) => State::Known(Err(error)),
            })
        };
        Ok(Self {
            state: state().map_err(source.unreadable())?,
            source: source.clone(),
            fingerprint: Fingerprint::default(),
        })
    }

    /// What to look for. It is asked before any block is folded.
    fn look(&self) -> Look {
        match &self.state {
            State::Records(csv, _) => csv.look(),
            State::Lines(_, indexer) => Look::Lines { start: indexer.offset },
            State::Known(_) => Look::Nothing,
        }
    }

    fn fold(&mut self, hash: u128, seen: Seen) {
        self.fingerprint.add(hash);
        match (&mut self.state, seen.0) {
            (State::Records(_, indexer), Sight::Records(block)) => indexer.fold(block),
            (State::Lines(_, indexer), Sight::Lines(block)) => indexer.fold(block),
            _ => {}
        }
    }

    fn finish(self) -> Survey {
        let format = match self.state {
            State::Records(csv, indexer) => csv.indexed(indexer, &self.source).map(|csv| Format::Csv(csv.into())),
            State::Lines(file, indexer) => Ok(Format::Other(std::sync::Arc::new(file.indexed(indexer)))),
            State::Known(format) => format,
        };
        Survey { source: self.source, fingerprint: self.fingerprint.finish(), format }
    }

    /// The format, with what another process's pass found: some of its chunks, and where a trailer starts.
    pub(super) fn skip(self, chunks: Option<Vec<Chunk>>, end: u64) -> Result<Format> {
        Ok(match self.state {
            State::Records(csv, _) => Format::Csv(csv.cut(chunks, end).into()),
            State::Known(Ok(Format::Csv(csv))) => Format::Csv(Csv::clone(&csv).cut(chunks, end).into()),
            State::Lines(file, _) => Format::Other(std::sync::Arc::new(file.cut(chunks))),
            State::Known(format) => format?,
        })
    }
}

/// Surveys a file on this machine's threads.
pub(super) fn survey_here(source: Source, wanted: &Wanted) -> Result<Survey> {
    let blob = source.open()?;
    let mut pass = Pass::open(source, &blob, wanted)?;
    let look = pass.look();
    let visited =
        visit_blocks(&blob, 0..blob.size(), |offset, block| look.at(offset, block), |hash, seen| pass.fold(hash, seen));
    visited.map_err(pass.source.unreadable())?;
    Ok(pass.finish())
}

/// Surveys files together on a cluster. This process reads only their ends.
pub(super) fn survey_on(cluster: &Cluster, sources: Vec<Source>, wanted: &Wanted) -> Result<Vec<Survey>> {
    let open = |mut source: Source| {
        source.cluster = Some(cluster.clone());
        let blob = source.open()?;
        Pass::open(source, &blob, wanted)
    };
    let mut passes = sources.into_par_iter().map(open).collect::<Result<Vec<_>>>()?;
    let files = passes.iter().map(|pass| (pass.source.clone(), pass.look(), pass.source.bytes)).collect();
    look_on(cluster, files, |file, hash, seen| passes[file].fold(hash, seen))?;
    Ok(passes.into_iter().map(Pass::finish).collect())
}

/// The fingerprint of a file's first `len` bytes.
pub(super) fn fingerprint_of(source: &Source, len: u64) -> Result<String> {
    let Some(cluster) = &source.cluster else { return fingerprint(&source.open()?, len).map_err(source.unreadable()) };
    let mut fingerprint = Fingerprint::default();
    look_on(cluster, vec![(source.clone(), Look::Nothing, len)], |_, hash, _| fingerprint.add(hash))?;
    Ok(fingerprint.finish())
}

/// Has the executors look at the first bytes of some files. `fold` gets each block in order, with its file's number.
fn look_on(cluster: &Cluster, files: Vec<(Source, Look, u64)>, mut fold: impl FnMut(usize, u128, Seen)) -> Result<()> {
    let step = STRETCH_BLOCKS * BLOCK;
    let stretches = files.iter().enumerate().flat_map(|(file, (_, _, len))| {
        (0..*len).step_by(step as usize).map(move |start| (file, start..(*len).min(start + step)))
    });
    let shares = cluster.shares(stretches.collect(), |(_, bytes)| bytes.end - bytes.start, TASK_BYTES);
    let joined = |share: &Vec<(usize, Range<u64>)>| -> Vec<Stretch> {
        let stretch = |run: &[(usize, Range<u64>)]| {
            let (file, bytes) = (run[0].0, run[0].1.start..run[run.len() - 1].1.end);
            Stretch { file, source: files[file].0.clone(), look: files[file].1, bytes }
        };
        share.chunk_by(|a, b| a.0 == b.0).map(stretch).collect()
    };
    // In waves, which bounds what is held before it is folded.
    for wave in shares.chunks(8 * cluster.capacity().cores) {
        for Packed(blocks) in cluster.run(&Indexing, wave.iter().map(joined).collect())? {
            blocks.into_iter().for_each(|(file, hash, seen)| fold(file, hash, seen));
        }
    }
    Ok(())
}

/// Hashes blocks, and finds where records end in them.
#[derive(Serialize, Deserialize)]
pub(crate) struct Indexing;

/// Consecutive blocks of one file.
#[derive(Serialize, Deserialize)]
pub(crate) struct Stretch {
    file: usize,
    source: Source,
    look: Look,
    bytes: Range<u64>,
}

impl Job for Indexing {
    type Share = Vec<Stretch>;
    type Output = Packed<Vec<(usize, u128, Seen)>>;

    fn run(&self, stretches: Vec<Stretch>) -> Result<Self::Output> {
        let mut blocks = Vec::new();
        for Stretch { file, source, look, bytes } in stretches {
            let keep = |hash, seen| blocks.push((file, hash, seen));
            visit_blocks(&source.open()?, bytes, |offset, block| look.at(offset, block), keep)
                .map_err(source.unreadable())?;
        }
        Ok(Packed(blocks))
    }
}
