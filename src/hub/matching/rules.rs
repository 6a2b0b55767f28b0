//! Match rules, compiled to clauses that can each be searched by one key.

use std::ops::Range;

use serde::Serialize;

use super::term::{DIGEST_VERSION, Reading, Term};
use crate::error::{Problem, Result};
use crate::hub::plan::{Field, Limits, position_of};
use crate::hub::values::{Cell, Pool};
use crate::model::{Hub, Match};
use crate::similarity::{Threshold, equal_in_upper_case, hash};

/// A hub's match rules.
#[derive(Default)]
pub(crate) struct Rules {
    pub all: Vec<Rule>,
    pub clauses: Vec<Clause>,
    pub terms: Vec<Term>,
}

pub(crate) struct Rule {
    pub name: String,
    /// The rule hits a record if any of these does.
    pub clauses: Range<usize>,
}

/// Parts that must all hold.
pub(crate) struct Clause {
    pub rule: usize,
    /// Never empty.
    pub exact: Vec<Comparison>,
    pub fuzzy: Vec<(Comparison, Threshold)>,
    negated: Vec<Test>,
    /// The terms for which an entity must have values.
    pub needs: Vec<usize>,
    /// The entity's fields that it reads.
    pub our_fields: Vec<usize>,
    /// The golden fields that it reads.
    pub fields: Vec<usize>,
}

/// A term of the entity against a term of the golden record.
#[derive(Clone, Copy)]
pub(crate) struct Comparison {
    pub ours: usize,
    pub theirs: usize,
    our_field: usize,
    pub their_field: usize,
    caseless: bool,
}

/// What stands under a `not`.
enum Test {
    Exact(Comparison),
    Fuzzy(Comparison, Threshold),
    All(Vec<Test>),
    Any(Vec<Test>),
    Not(Box<Test>),
}

impl Rules {
    pub(in crate::hub) fn new(hub: &Hub, fields: &[Field]) -> Result<Self> {
        let mut rules = Self::default();
        for (rule, name) in hub.rules.iter().zip(hub.rule_names()) {
            let too_many = || Problem::new(format!("the rule `{name}` has too many alternatives")).invalid();
            let first = rules.clauses.len();
            for parts in rule.alternatives().ok_or_else(too_many)? {
                let clause = rules.clause(fields, &parts)?;
                rules.clauses.push(clause);
            }
            rules.all.push(Rule { name, clauses: first..rules.clauses.len() });
        }
        Ok(rules)
    }

    /// All that a stored index depends on. Thresholds and names are not among it.
    pub(crate) fn index_layout(&self) -> impl Serialize {
        let sides = |clause: &Clause| {
            let exact: Vec<_> = clause.exact.iter().map(|part| part.theirs).collect();
            (exact, clause.fuzzy.iter().map(|(part, _)| part.theirs).collect::<Vec<_>>())
        };
        (DIGEST_VERSION, &self.terms, self.clauses.iter().map(sides).collect::<Vec<_>>())
    }

    fn clause(&mut self, fields: &[Field], parts: &[&Match]) -> Result<Clause> {
        let (mut exact, mut fuzzy, mut negated, mut compared) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for part in parts {
            match self.test(fields, part, &mut compared)? {
                Test::Exact(comparison) => exact.push(comparison),
                Test::Fuzzy(comparison, threshold) => fuzzy.push((comparison, threshold)),
                other => negated.push(other),
            }
        }
        let needs = compared.iter().map(|part| part.ours).collect();
        let our_fields = compared.iter().map(|part| part.our_field).collect();
        let fields = compared.iter().map(|part| part.their_field).collect();
        Ok(Clause { rule: self.all.len(), exact, fuzzy, negated, needs, our_fields, fields })
    }

    /// Compiles a part, and lists every comparison in it.
    fn test(&mut self, fields: &[Field], part: &Match, compared: &mut Vec<Comparison>) -> Result<Test> {
        let Some((ours, theirs)) = part.compared() else {
            let mut each = |parts: &[Match]| parts.iter().map(|part| self.test(fields, part, compared)).collect();
            return match &part.not {
                None if part.all.is_empty() => Result::map(each(&part.any), Test::Any),
                None => Result::map(each(&part.all), Test::All),
                Some(inner) => Ok(Test::Not(Box::new(self.test(fields, inner, compared)?))),
            };
        };
        let (our_field, their_field) = (position_of(fields, ours)?, position_of(fields, theirs)?);
        let reading = match part.fuzzy {
            Some(_) => Reading::Fuzzy(part.method.unwrap_or_default()),
            None if part.strict || !fields[our_field].attribute.kind.is_text() => Reading::Strict,
            None => Reading::Caseless,
        };
        let [ours, theirs] = [our_field, their_field].map(|field| self.term(Term { field, reading }));
        let comparison = Comparison { ours, theirs, our_field, their_field, caseless: reading == Reading::Caseless };
        compared.push(comparison);
        Ok(match reading {
            Reading::Fuzzy(method) => Test::Fuzzy(comparison, Threshold::new(method, part.least_score())),
            Reading::Strict | Reading::Caseless => Test::Exact(comparison),
        })
    }

    fn term(&mut self, term: Term) -> usize {
        self.terms.iter().position(|known| *known == term).unwrap_or_else(|| {
            self.terms.push(term);
            self.terms.len() - 1
        })
    }
}

impl Clause {
    /// Whether it has more than exact parts, so that a block can be large without being ambiguous by its hits.
    pub(crate) fn is_selective(&self) -> bool {
        !self.fuzzy.is_empty() || !self.negated.is_empty()
    }

    /// The most records that a block may have before every entity that searches it is ambiguous.
    pub(in crate::hub) fn most_records(&self, limits: Limits) -> u32 {
        if self.is_selective() { limits.candidates } else { limits.hits as u32 }
    }

    /// The hash of the exact parts' digests, or 0 if one of them is 0.
    #[inline]
    pub(crate) fn key(&self, digest: impl Fn(&Comparison) -> u64) -> u64 {
        let combine = |key: u64, next: u64| match (key, next) {
            (0, _) | (_, 0) => 0,
            _ => hash([key, next].map(u64::to_le_bytes).as_flattened()),
        };
        self.exact.iter().map(digest).reduce(combine).unwrap_or(0)
    }

    /// Whether an entity matches the record of its block whose values `theirs` gives by field.
    #[inline]
    pub(in crate::hub) fn holds(&self, pool: &Pool, entity: u32, theirs: &impl Fn(usize) -> Cell) -> bool {
        let pair = Pair { pool, ours: Cell(entity), theirs };
        self.fuzzy.iter().rev().all(|(part, threshold)| pair.might_be_alike(part, threshold))
            && self.holds_as_sketched(pool, entity, theirs)
    }

    /// As [`Self::holds`], for a pair whose sketches every fuzzy part has admitted.
    #[inline]
    pub(in crate::hub) fn holds_as_sketched(&self, pool: &Pool, entity: u32, theirs: &impl Fn(usize) -> Cell) -> bool {
        let pair = Pair { pool, ours: Cell(entity), theirs };
        self.fuzzy.iter().all(|(part, threshold)| pair.are_alike(part, threshold))
            && self.exact.iter().all(|part| pair.are_equal(part))
            && self.negated.iter().all(|test| pair.passes(test))
    }
}

/// An entity and a golden record.
struct Pair<'a, F> {
    pool: &'a Pool<'a>,
    ours: Cell,
    theirs: &'a F,
}

impl<F: Fn(usize) -> Cell> Pair<'_, F> {
    #[inline]
    fn digests(&self, part: &Comparison) -> (u64, u64) {
        (self.pool.digest(part.ours, self.ours), self.pool.digest(part.theirs, (self.theirs)(part.their_field)))
    }

    fn texts(&self, part: &Comparison) -> Option<(&str, &str)> {
        let theirs = self.pool.text(part.their_field, (self.theirs)(part.their_field));
        self.pool.text(part.our_field, self.ours).zip(theirs)
    }

    #[inline]
    fn might_be_alike(&self, part: &Comparison, threshold: &Threshold) -> bool {
        let (ours, theirs) = self.digests(part);
        threshold.admits(ours, theirs)
    }

    fn are_alike(&self, part: &Comparison, threshold: &Threshold) -> bool {
        self.texts(part).is_some_and(|(ours, theirs)| threshold.passes(ours, theirs))
    }

    fn are_equal(&self, part: &Comparison) -> bool {
        if part.caseless {
            self.texts(part).is_some_and(|(ours, theirs)| equal_in_upper_case(ours, theirs))
        } else {
            let theirs = self.pool.bytes(part.their_field, (self.theirs)(part.their_field));
            self.pool.bytes(part.our_field, self.ours) == theirs
        }
    }

    /// The digests go first: they alone know of placeholders.
    fn passes(&self, test: &Test) -> bool {
        match test {
            Test::Exact(part) => matches!(self.digests(part), (a, b) if a == b) && self.are_equal(part),
            Test::Fuzzy(part, threshold) => self.might_be_alike(part, threshold) && self.are_alike(part, threshold),
            Test::All(tests) => tests.iter().all(|test| self.passes(test)),
            Test::Any(tests) => tests.iter().any(|test| self.passes(test)),
            Test::Not(test) => !self.passes(test),
        }
    }
}
