//! Why two sets of values match, or do not.
//!
//! Every part of every rule is compiled as a rule of its own. So each verdict is the matcher's, and not an imitation.

use arrow::array::ArrayRef;

use super::column::Column;
use super::matching::Clause;
use super::plan::Plan;
use super::prepare::stored_form;
use super::store::LinkPlace;
use super::values::{Cell, Pool, Values};
use super::view::{Comparison, PartOutcome, RuleOutcome};
use super::{Desk, Request};
use crate::error::Result;
use crate::exec::Judged;
use crate::model::{Match, Method, Model};
use crate::similarity::score;

/// One of the two things that are compared.
#[derive(Clone, Copy)]
pub(crate) enum Side<'a> {
    /// The golden values of a record that was not merged away.
    Record(i64),
    Link(LinkPlace),
    /// The one row of a run, and its source.
    Entity(&'a Judged, &'a str),
}

/// The cells of the two sides.
const FIRST: Cell = Cell(0);
const SECOND: Cell = Cell(1);

impl Desk<'_> {
    /// Tries every rule on `first` and each of some `others`.
    pub(crate) fn compare(&self, first: Side, others: &[Side]) -> Result<Vec<Comparison>> {
        let sides = self.read(|store| {
            let values = |side: Side| -> Result<Vec<ArrayRef>> {
                match side {
                    Side::Record(id) => store.golden_values(id),
                    Side::Link(link) => store.link_values(link),
                    Side::Entity(run, source) => {
                        Desk { source: Some(source), ..*self }.read(|own| stored_form(own, run))
                    }
                }
            };
            store.in_lanes([&[first], others].concat(), 0, values)
        })?;

        let Some(hub) = &self.model.hub else { return Ok(Vec::new()) };
        let parts: Vec<_> = hub.rules.iter().map(|rule| listed(rule, 0)).collect();
        let rules = parts.iter().flatten().map(|(part, _)| Match { name: None, ..(*part).clone() }).collect();
        let model = Model { hub: Some(crate::model::Hub { rules, ..hub.clone() }), ..self.model.clone() };
        let plan = Plan::new(&Request { model: &model, ..self.request()? })?;
        let values = |arrays: &[ArrayRef]| Values::new(&plan, arrays.iter().cloned().map(Column::from).collect());
        let ours = values(&sides[0]);
        let compare = |theirs: &Vec<ArrayRef>| {
            let trial = Trial {
                plan: &plan,
                pool: Pool {
                    incoming: std::borrow::Cow::Borrowed(&ours),
                    revised: Default::default(),
                    stored: values(theirs),
                    entities: 1,
                },
            };
            let mut numbers = 0..;
            let outcome = |(rule, parts): (String, &Vec<(&Match, usize)>)| {
                let parts: Vec<_> = parts.iter().zip(&mut numbers).collect();
                let applies = trial.clauses(parts[0].1).any(|clause| trial.applies(clause));
                let parts: Vec<_> =
                    parts.iter().map(|((part, depth), number)| trial.part(part, *depth, *number)).collect();
                let parts = with_notes_on_items(parts);
                RuleOutcome { rule, applies, holds: parts[0].holds, parts }
            };
            let rules: Vec<_> = hub.rule_names().zip(&parts).map(outcome).collect();
            Comparison { matched_by: rules.iter().find(|rule| rule.holds).map(|rule| rule.rule.clone()), rules }
        };
        Ok(sides[1..].iter().map(compare).collect())
    }
}

/// A part and then those in it, each with its depth.
fn listed(part: &Match, depth: usize) -> Vec<(&Match, usize)> {
    let inner = part.all.iter().chain(&part.any).chain(part.not.as_deref());
    [(part, depth)].into_iter().chain(inner.flat_map(|inner| listed(inner, depth + 1))).collect()
}

/// An `all` can fail although each of its parts holds, because it needs them of one and the same item.
fn with_notes_on_items(mut parts: Vec<PartOutcome>) -> Vec<PartOutcome> {
    for at in 0..parts.len() {
        let (outer, depth) = (&parts[at], parts[at].depth);
        let inner = parts[at + 1..].iter().take_while(|part| part.depth > depth);
        if outer.kind == "all" && !outer.holds && inner.filter(|part| part.depth == depth + 1).all(|part| part.holds) {
            parts[at].note = Some("each part holds, but not all of them for one pair of items");
        }
    }
    parts
}

/// One pair, and a plan in which each part is a rule.
struct Trial<'a> {
    plan: &'a Plan<'a>,
    pool: Pool<'a>,
}

impl Trial<'_> {
    fn clauses(&self, rule: usize) -> impl Iterator<Item = &Clause> {
        self.plan.rules.clauses[self.plan.rules.all[rule].clauses.clone()].iter()
    }

    fn applies(&self, clause: &Clause) -> bool {
        clause.needs.iter().all(|term| self.pool.digest(*term, FIRST) != 0)
    }

    fn holds(&self, clause: &Clause) -> bool {
        if clause.is_in_turn() {
            let [ours, theirs] = [FIRST, SECOND].map(|cell| move |_| self.pool.locate(cell));
            return self.applies(clause) && clause.holds_in_turn(self.plan, &ours, &theirs);
        }
        let ours = clause.key(|part| self.pool.digest(part.ours, FIRST));
        let shares_block = ours == clause.key(|part| self.pool.digest(part.theirs, SECOND));
        self.applies(clause) && shares_block && clause.holds(&self.pool, FIRST.0, &|_| SECOND)
    }

    /// The outcome of a part, which is the plan's rule of that `number`.
    fn part(&self, part: &Match, depth: usize, number: usize) -> PartOutcome {
        let forms = [
            ("exact", part.exact.is_some()),
            ("fuzzy", part.fuzzy.is_some()),
            ("not", part.not.is_some()),
            ("any", !part.any.is_empty()),
        ];
        let kind = forms.into_iter().find(|(_, is_it)| *is_it).map_or("all", |(kind, _)| kind);
        let holds = self.clauses(number).any(|clause| self.holds(clause));
        let outcome = PartOutcome { depth, kind, holds, ..PartOutcome::default() };
        let first = self.clauses(number).find_map(|clause| clause.first_comparison());
        let (Some((field, _)), Some(compared)) = (part.compared(), first) else { return outcome };

        let sides = [(compared.ours, FIRST), (compared.theirs, SECOND)];
        let [ours, theirs] = sides.map(|(term, cell)| self.texts(term, cell));
        let is_ignored = sides.iter().any(|(term, cell)| self.pool.digest(*term, *cell) == 0);
        let note = match ours.is_empty() || theirs.is_empty() {
            true => Some("an empty value never matches"),
            false => is_ignored.then_some("a value listed under `ignore` never matches"),
        };
        let method = part.fuzzy.as_ref().map(|_| part.method.unwrap_or_default());
        let pairs = ours.iter().flat_map(|ours| theirs.iter().map(move |theirs| (ours, theirs)));
        let [a, b] = [&ours, &theirs].map(|texts| (!texts.is_empty()).then(|| texts.join(", ")));
        PartOutcome {
            field: Some(field.into()),
            against: part.against.clone(),
            method: method.and_then(|method| serde_json::json!(method).as_str().map(String::from)),
            score: method.and_then(|method| pairs.map(|(ours, theirs)| score(method, ours, theirs)).reduce(f64::max)),
            at_least: method.map(|method| if method == Method::Soundex { 1.0 } else { part.least_score() }),
            a,
            b,
            note,
            ..outcome
        }
    }

    /// What a term reads of one side: its value, or that of each item of a collection.
    fn texts(&self, term: usize, cell: Cell) -> Vec<&str> {
        let term = self.plan.rules.terms[term];
        let Some((part, row)) = self.pool.place(term.field, cell).map(|(column, row)| column.locate(row)) else {
            return Vec::new();
        };
        let Some(values) = term.item.and_then(|at| part.item_attribute(at)) else { return vec![part.text(row)] };
        part.items(row).filter(|item| values.array.is_valid(*item)).map(|item| values.text(item)).collect()
    }
}
