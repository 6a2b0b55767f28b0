//! What `expect` asks of each delivery: its number of records, and its trailer.

use regex::Regex;

use crate::error::{Place, Problem, Result};
use crate::input::Survey;
use crate::lake::{CheckRecord, DeliveryRecord};
use crate::model::{Bounds, Step};
use crate::rules::compile_regex;

/// A step's conditions on each delivery, ready for use.
#[derive(Default)]
pub(crate) struct Expectations<'a> {
    rows: Option<Bounds>,
    trailer: Option<(&'a str, Regex)>,
}

/// What a delivery's trailer says.
pub(crate) enum Trailer {
    NotExpected,
    /// With the number of records that it states, if it does.
    Found(Option<u64>),
    Missing,
}

impl<'a> Expectations<'a> {
    pub(crate) fn of(step: &'a Step) -> Result<Self> {
        let compile = |pattern: &'a String| {
            let whole = compile_regex(pattern).and_then(|_| compile_regex(&format!("^(?:{pattern})$")));
            whole
                .map(|whole| (pattern.as_str(), whole))
                .map_err(|error| step.origin.invalid("expect/trailer", error.into()))
        };
        Ok(Self { rows: step.expect.rows, trailer: step.expect.trailer.as_ref().map(compile).transpose()? })
    }

    /// Takes a file's trailer out of its records.
    pub(crate) fn take_trailer(&self, survey: &mut Survey) -> Result<Trailer> {
        let Some((_, pattern)) = &self.trailer else { return Ok(Trailer::NotExpected) };
        let line = survey.take_trailer()?;
        let Some(groups) = line.as_ref().and_then(|line| pattern.captures(line.trim())) else {
            return Ok(Trailer::Missing);
        };
        let stated = groups.name("rows").map(|rows| rows.as_str().replace(|c: char| !c.is_ascii_digit(), "").parse());
        Ok(stated.transpose().map_or(Trailer::Missing, Trailer::Found))
    }

    /// Adds the result of each condition to `checks`, and fails if the delivery does not meet one. A missing trailer
    /// is judged before the delivery is read, and all else after.
    pub(crate) fn judge(
        &self,
        name: &str,
        delivery: &DeliveryRecord,
        trailer: &Trailer,
        checks: &mut Vec<CheckRecord>,
    ) -> Result<()> {
        let (records, pattern) = (delivery.records, self.trailer.as_ref().map_or("", |(pattern, _)| pattern));
        let of_trailer = match trailer {
            Trailer::NotExpected => None,
            // The line is not quoted: it may be a record, with values that are to be masked.
            Trailer::Missing => Some((false, format!("its last line is not the trailer `{pattern}`"))),
            Trailer::Found(None) => Some((true, "it ends with its trailer".into())),
            Trailer::Found(Some(stated)) => {
                Some((*stated == records, format!("its trailer states {stated} records, and it has {records}")))
            }
        };
        let of_rows = self.rows.filter(|_| !matches!(trailer, Trailer::Missing)).map(|bounds| {
            (bounds.contains(records), format!("it has {records} records, and `expect.rows` asks for {bounds}"))
        });
        for (check, outcome) in [("expect.trailer", of_trailer), ("expect.rows", of_rows)] {
            let Some((passed, detail)) = outcome else { continue };
            let problem = Problem::new(&detail).at(Place::file(name));
            checks.push(CheckRecord { name: check.into(), delivery: Some(delivery.id), passed, rows: records, detail });
            if !passed {
                return Err(problem.hint("if the file is incomplete, run again once it has been sent whole").refused());
            }
        }
        Ok(())
    }
}
