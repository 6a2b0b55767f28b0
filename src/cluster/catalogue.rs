//! Every kind of work that an executor can be sent, and calling it with what arrives.

use std::any::type_name;
use std::sync::Arc;

use arrow::array::RecordBatch;
use serde::{Deserialize, Serialize};

use crate::error::{Problem, Result};
use crate::task::{Job, Shuffle, Sink, wire};
use crate::{aggregate, fill, impute, input, load, profile, quarantine};

fn kinds() -> Vec<Kind> {
    vec![
        job::<input::Indexing>(),
        job::<load::Loading>(),
        job::<load::Judging>(),
        job::<load::Quarantining>(),
        job::<impute::Summing>(),
        sink::<impute::Ranking>(),
        job::<impute::Imputing>(),
        shuffle::<fill::FindingRepeats>(),
        shuffle::<fill::FindingLosers>(),
        job::<fill::Matching>(),
        shuffle::<fill::Meeting>(),
        job::<fill::Dropping>(),
        job::<fill::Reshaping>(),
        job::<fill::FindingGreatest>(),
        job::<fill::ListingRecords>(),
        job::<fill::Numbering>(),
        job::<fill::Completing>(),
        job::<quarantine::Superseding>(),
        job::<quarantine::ClosingEntries>(),
        job::<profile::Measuring>(),
        job::<profile::Partitioning>(),
        job::<profile::Deriving>(),
        job::<profile::FindingDays>(),
        shuffle::<profile::Describing>(),
        sink::<aggregate::Aggregating>(),
    ]
}

/// What a task is to do with its input.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) enum Step {
    /// Do a job's share, gather a slice, or take a query's rows.
    Finish,
    /// Cut a share into this many slices.
    Scatter(u32),
}

/// A task's input. Unless it is a query's rows, it is [`Parcel`]s.
pub(super) type Input<'a> = &'a mut dyn Iterator<Item = Result<RecordBatch>>;

/// Bytes, with the number of the share or slice that they belong to.
pub(super) type Parcel = (u64, Vec<u8>);

/// Some work with its description decoded. Its tasks in one process share it.
pub(super) type Worker = Arc<dyn Fn(Step, Input<'_>) -> Result<Vec<Parcel>> + Send + Sync>;

type Kind = (&'static str, fn(&[u8]) -> Result<Worker>);

pub(super) fn worker(kind: &str, description: &[u8]) -> Result<Worker> {
    let unknown = || {
        let problem = Problem::new(format!("an executor does not know the work `{kind}`"));
        problem.hint("run the same build of Sluicebox everywhere").refused()
    };
    kinds().into_iter().find(|(name, _)| *name == kind).ok_or_else(unknown)?.1(description)
}

fn job<J: Job>() -> Kind {
    (type_name::<J>(), |description| {
        let job: J = wire::decode(description)?;
        Ok(Arc::new(move |_, input| {
            let run = |(number, share)| Ok((number, wire::encode(&job.run(share)?)?));
            parcels::read(input, wire::decode)?.into_iter().map(run).collect()
        }))
    })
}

fn shuffle<S: Shuffle>() -> Kind {
    (type_name::<S>(), |description| {
        let work: S = wire::decode(description)?;
        Ok(Arc::new(move |step, input| {
            let mut output = Vec::new();
            if let Step::Scatter(slices) = step {
                for (_, share) in parcels::read(input, wire::decode)? {
                    for (slice, piece) in work.scatter(share, slices)? {
                        output.push((u64::from(slice), wire::pack(&piece)?));
                    }
                }
                return Ok(output);
            }
            let (slices, pieces): (Vec<_>, Vec<_>) = parcels::read(input, wire::unpack)?.into_iter().unzip();
            if let Some(slice) = slices.first() {
                output.push((*slice, wire::encode(&work.gather(pieces)?)?));
            }
            Ok(output)
        }))
    })
}

fn sink<S: Sink>() -> Kind {
    (type_name::<S>(), |description| {
        let sink: S = wire::decode(description)?;
        Ok(Arc::new(move |_, rows| Ok(vec![(0, wire::encode(&sink.take(rows)?)?)])))
    })
}

/// Parcels as the rows of a plan.
pub(super) mod parcels {
    use std::sync::Arc;

    use arrow::array::{AsArray, LargeBinaryArray, RecordBatch, UInt64Array};
    use arrow::datatypes::{DataType, Field, Schema, SchemaRef, UInt64Type};

    use super::{Input, Parcel};
    use crate::error::Result;

    pub(crate) const NUMBER: &str = "number";

    pub(crate) fn schema() -> SchemaRef {
        Arc::new(Schema::new(vec![
            Field::new(NUMBER, DataType::UInt64, false),
            Field::new("bytes", DataType::LargeBinary, false),
        ]))
    }

    pub(crate) fn as_rows(parcels: Vec<Parcel>) -> Result<RecordBatch> {
        let numbers = UInt64Array::from_iter_values(parcels.iter().map(|(number, _)| *number));
        let bytes = LargeBinaryArray::from_iter_values(parcels.into_iter().map(|(_, bytes)| bytes));
        Ok(RecordBatch::try_new(schema(), vec![Arc::new(numbers), Arc::new(bytes)])?)
    }

    pub(crate) fn read<T>(input: Input<'_>, open: impl Fn(&[u8]) -> Result<T>) -> Result<Vec<(u64, T)>> {
        let mut parcels = Vec::new();
        for rows in input {
            let rows = rows?;
            let (numbers, bytes) = (rows.column(0).as_primitive::<UInt64Type>(), rows.column(1).as_binary::<i64>());
            for (row, number) in numbers.values().iter().enumerate() {
                parcels.push((*number, open(bytes.value(row))?));
            }
        }
        Ok(parcels)
    }
}
