//! Match rules, compiled to clauses that can each be searched by one key.

use std::ops::Range;

use serde::Serialize;

use super::term::{DIGEST_VERSION, Reading, Term};
use super::way::Way;
use crate::error::{Problem, Result};
use crate::hub::plan::{Field, Limits, position_of};
use crate::hub::values::{Cell, Pool};
use crate::model::{Hub, Match, Model};
use crate::rules;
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
    /// The whole of a clause that cannot be compared ahead of time. Its `exact` are then only those that give its keys.
    pub(super) in_turn: Option<Way>,
    /// The terms for which an entity must have values.
    pub needs: Vec<usize>,
    /// The entity's fields that it reads.
    pub our_fields: Vec<usize>,
    /// The golden fields that it reads.
    pub fields: Vec<usize>,
}

/// A term of the entity against a term of the golden record.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Comparison {
    pub ours: usize,
    pub theirs: usize,
    our_field: usize,
    pub their_field: usize,
    caseless: bool,
}

impl Comparison {
    /// The entity's term, or else the record's.
    pub(super) fn term(&self, of_entity: bool) -> usize {
        if of_entity { self.ours } else { self.theirs }
    }
}

/// What stands under a `not`.
enum Test {
    Exact(Comparison),
    Fuzzy(Comparison, Threshold),
    All(Vec<Test>),
    Any(Vec<Test>),
    Not(Box<Test>),
}

/// What the sides of comparisons may name.
struct Sides<'a> {
    model: &'a Model,
    fields: &'a [Field<'a>],
    expressions: &'a [rules::Rule],
}

impl Sides<'_> {
    /// A side's field, the attribute of that field's items, and whether it is text.
    fn find(&self, side: &str) -> Result<(usize, Option<usize>, bool)> {
        if let Some(at) = self.expressions.iter().position(|rule| rule.sql() == side) {
            return Ok((self.fields.len() + at, None, self.expressions[at].data_type().is_string()));
        }
        let (outer, item) = self.model.attribute_at(side).unzip();
        let (field, item) = (position_of(self.fields, outer.map_or(side, |outer| &outer.name))?, item.flatten());
        let is_text = item.unwrap_or(self.fields[field].attribute).kind.is_text();
        Ok((field, item.map(|item| position_of(&self.fields[field].items, &item.name)).transpose()?, is_text))
    }
}

impl Rules {
    /// Whether some rule reads a field of an entity, or an attribute of its items.
    pub(crate) fn reads(&self, field: usize, item: Option<usize>) -> bool {
        self.reader_of(field, item).is_some()
    }

    /// The first such rule.
    pub(crate) fn reader_of(&self, field: usize, item: Option<usize>) -> Option<&Rule> {
        let is_it = |term: &usize| (self.terms[*term].field, self.terms[*term].item) == (field, item);
        self.clauses.iter().find(|clause| clause.needs.iter().any(is_it)).map(|clause| &self.all[clause.rule])
    }

    pub(in crate::hub) fn new(model: &Model, hub: &Hub, fields: &[Field], expressions: &[rules::Rule]) -> Result<Self> {
        let (mut rules, fields) = (Self::default(), &Sides { model, fields, expressions });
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
            (exact, clause.is_in_turn(), clause.fuzzy.iter().map(|(part, _)| part.theirs).collect::<Vec<_>>())
        };
        (DIGEST_VERSION, &self.terms, self.clauses.iter().map(sides).collect::<Vec<_>>())
    }

    fn clause(&mut self, fields: &Sides, parts: &[&Match]) -> Result<Clause> {
        let (mut exact, mut fuzzy, mut negated, mut compared) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for part in parts {
            match self.test(fields, part, &mut compared)? {
                Test::Exact(comparison) if fields.model.narrows_search(part) => exact.push(comparison),
                Test::Fuzzy(comparison, threshold) => fuzzy.push((comparison, threshold)),
                other => negated.push(other),
            }
        }
        let is_in_turn = |part: &Comparison| {
            let is_own = fields
                .fields
                .get(part.our_field)
                .is_some_and(|field| field.attribute.entity.as_ref() == Some(&fields.model.entity));
            is_own || self.terms[part.ours].item.or(self.terms[part.theirs].item).is_some()
        };
        let in_turn = compared.iter().any(is_in_turn).then(|| self.way(fields, parts)).transpose()?;
        let needs = compared.iter().map(|part| part.ours).collect();
        let our_fields = compared.iter().map(|part| part.our_field).collect();
        let fields = compared.iter().map(|part| part.their_field).collect();
        Ok(Clause { rule: self.all.len(), exact, fuzzy, negated, in_turn, needs, our_fields, fields })
    }

    fn way(&mut self, fields: &Sides, parts: &[&Match]) -> Result<Way> {
        let mut way = Way::default();
        for part in parts {
            if let Some(inner) = &part.not {
                let too_many = || Problem::new("a `not` on a collection has too many alternatives").invalid();
                for parts in inner.alternatives().ok_or_else(too_many)? {
                    way.negated.push(self.way(fields, &parts)?);
                }
                continue;
            }
            let (comparison, threshold) = match self.test(fields, part, &mut Vec::new())? {
                Test::Exact(comparison) => (comparison, None),
                Test::Fuzzy(comparison, threshold) => (comparison, Some(threshold)),
                _ => continue,
            };
            for (collection, term) in way.collections.iter_mut().zip([comparison.ours, comparison.theirs]) {
                *collection = self.terms[term].item.map(|_| self.terms[term].field).or(*collection);
            }
            way.compared.push((comparison, threshold));
        }
        Ok(way)
    }

    /// Compiles a part, and lists every comparison in it.
    fn test(&mut self, fields: &Sides, part: &Match, compared: &mut Vec<Comparison>) -> Result<Test> {
        let Some((ours, theirs)) = part.compared() else {
            let mut each = |parts: &[Match]| parts.iter().map(|part| self.test(fields, part, compared)).collect();
            return match &part.not {
                None if part.all.is_empty() => Result::map(each(&part.any), Test::Any),
                None => Result::map(each(&part.all), Test::All),
                Some(inner) => Ok(Test::Not(Box::new(self.test(fields, inner, compared)?))),
            };
        };
        let ((our_field, our_item, is_text), (their_field, their_item, _)) = (fields.find(ours)?, fields.find(theirs)?);
        let reading = match part.fuzzy {
            Some(_) => Reading::Fuzzy(part.method.unwrap_or_default()),
            None if part.strict || !is_text => Reading::Strict,
            None => Reading::Caseless,
        };
        let [ours, theirs] = [(our_field, our_item), (their_field, their_item)]
            .map(|(field, item)| self.term(Term { field, item, reading }));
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
    pub(crate) fn is_in_turn(&self) -> bool {
        self.in_turn.is_some()
    }

    /// For a clause of one `exact` or `fuzzy` part, that part.
    pub(crate) fn first_comparison(&self) -> Option<&Comparison> {
        let other = self.negated.iter().filter_map(|test| if let Test::Exact(part) = test { Some(part) } else { None });
        self.exact.iter().chain(self.fuzzy.iter().map(|(part, _)| part)).chain(other).next()
    }

    /// Whether it has more than exact parts, so that a block can be large without being ambiguous by its hits.
    pub(crate) fn is_selective(&self) -> bool {
        !self.fuzzy.is_empty() || !self.negated.is_empty()
    }

    /// The most records that a block may have before every entity that searches it is ambiguous.
    pub(in crate::hub) fn most_records(&self, limits: Limits) -> u32 {
        if self.is_selective() { limits.candidates } else { limits.listed as u32 }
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
