//! Joins along a plan's rules, without a query for each level of a long chain.
//!
//! Once a rule's queries have taken as long as reading all its pairs of rows would, those pairs are read, and answer
//! in the source's place. So a chain takes at most about twice the time of the better way, and finds the same rows.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::environment::{Pair, Source};
use super::plan::Plan;
use super::rows::RowSet;
use super::schema::Direction;
use crate::error::Result;

/// A hierarchy of few levels is always left to the source.
const FEW_QUERIES: u32 = 16;
/// About how long it takes to list a link's pairs, for each row of its two tables.
const SECONDS_A_ROW: f64 = 2e-7;

pub(super) struct Joiner<'a> {
    plan: &'a Plan<'a>,
    source: &'a dyn Source,
    /// By the rule's place in the plan.
    ways: HashMap<(usize, Direction), Way>,
    /// How many more pairs fit in memory.
    room: u64,
}

enum Way {
    /// `rows` is about how many the two tables have, once that has been asked.
    Counting {
        queries: u32,
        spent: Duration,
        rows: Option<u64>,
    },
    /// In ascending order.
    Pairs(Vec<Pair>),
    Queries,
}

impl<'a> Joiner<'a> {
    pub(super) fn new(plan: &'a Plan<'a>, source: &'a dyn Source) -> Self {
        Self { plan, source, ways: HashMap::new(), room: (plan.memory / size_of::<Pair>() / 2) as u64 }
    }

    /// The rows at the far end of a rule's link that any of `given` meets.
    pub(super) fn join(&mut self, rule: usize, direction: Direction, given: &RowSet) -> Result<RowSet> {
        crate::interrupt::check()?;
        if given.is_empty() {
            return Ok(RowSet::default());
        }
        let (link, source) = (&self.plan.rules[rule].link, self.source);
        // An expression may fail on a row that no path reaches.
        let way = self.ways.entry((rule, direction)).or_insert(match link.on.is_none() && link.lookups.is_empty() {
            true => Way::Counting { queries: 0, spent: Duration::ZERO, rows: None },
            false => Way::Queries,
        });
        let (queries, spent, rows) = match way {
            Way::Queries => return source.join(link, direction, given),
            Way::Pairs(pairs) => return Ok(given.iter().flat_map(|row| partners(pairs, row)).collect()),
            Way::Counting { queries, spent, rows } => (queries, spent, rows),
        };
        let started = Instant::now();
        let found = source.join(link, direction, given)?;
        (*queries, *spent) = (*queries + 1, *spent + started.elapsed());
        if *queries == FEW_QUERIES {
            *rows = Some(source.estimate_rows(link.base)? + source.estimate_rows(link.referenced)?);
        }
        if let Some(rows) = rows.filter(|rows| spent.as_secs_f64() >= *rows as f64 * SECONDS_A_ROW) {
            // A link that is by no key may have far more pairs than rows.
            let pairs = source.pairs(link, direction, self.room.min(4 * rows))?;
            *way = pairs.map_or(Way::Queries, |mut pairs| {
                pairs.sort_unstable();
                self.room -= pairs.len() as u64;
                Way::Pairs(pairs)
            });
        }
        Ok(found)
    }
}

fn partners(pairs: &[Pair], row: u64) -> impl Iterator<Item = u64> {
    let first = pairs.partition_point(|(near, _)| *near < row);
    pairs[first..].iter().take_while(move |(near, _)| *near == row).map(|(_, far)| *far)
}
