//! Reading parts in parallel, and handing the results over in load order.

use arrow::array::RecordBatch;
use rayon::prelude::*;

use crate::error::Result;
use crate::input::{Part, Piece, Pieces};

/// How many runs of records each thread reads ahead.
const AHEAD: usize = 4;

/// What `work` makes of each run of records, in order. Only a few runs are in memory at a time.
pub(crate) fn in_order<'a, T: Send + 'a>(
    pool: &'a rayon::ThreadPool,
    parts: Vec<Part>,
    work: impl Fn(RecordBatch) -> Result<T> + Send + Sync + 'a,
) -> impl Iterator<Item = Result<T>> + Send + 'a {
    let mut pieces = pieces_of(parts);
    let waves = std::iter::from_fn(move || {
        let wave: Vec<Result<Piece>> = pieces.by_ref().take(AHEAD * pool.current_num_threads()).collect();
        let finish = |piece: Result<Piece>| work(piece?()?);
        (!wave.is_empty())
            .then(|| pool.install(|| wave.into_par_iter().with_max_len(1).map(finish).collect::<Vec<_>>()))
    });
    waves.flatten()
}

/// The same on this thread alone, as a task does it.
pub(super) fn in_turn<T>(parts: Vec<Part>, work: impl Fn(RecordBatch) -> Result<T>) -> impl Iterator<Item = Result<T>> {
    pieces_of(parts).map(move |piece| work(piece?()?))
}

fn pieces_of(parts: Vec<Part>) -> impl Iterator<Item = Result<Piece>> + Send {
    let open = |part: Part| part.pieces().unwrap_or_else(|error| Box::new(std::iter::once(Err(error))) as Pieces);
    parts.into_iter().flat_map(open)
}
