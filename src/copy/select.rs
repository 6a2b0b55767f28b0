//! Which rows a step selects: down from the start rows along every path, and then up to the parents that they need.
//!
//! Where a row can lead depends on how often the path to it has used each limited rule. So rows travel in sets that
//! share a table and such a [`Usage`], and a row goes on again only when it arrives with a usage that no earlier one
//! is below. The result is that of trying every path, in any order.

use std::collections::{BTreeMap, HashMap};

use super::environment::Source;
use super::joiner::Joiner;
use super::order::ranks;
use super::plan::{Plan, Rule};
use super::report::RuleKind;
use super::rows::RowSet;
use super::sample::sample;
use super::schema::Direction;
use crate::error::Result;
use crate::model::Reduction;

/// How often a path has used each limited rule of the cycle that it is on. No other rule can come up twice.
type Usage = BTreeMap<usize, u32>;

/// Rows that have yet to lead on, and the arrivals that brought them.
type Wave = (RowSet, Vec<usize>);

/// Which of a table's rules a wave waits for. Those that leave a cycle come after it, so they are followed only once.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Course {
    Round,
    Onward,
}

/// The rules of one pass, down or up, by their places in the plan.
struct Routes {
    /// For each table, the number of its cycle. Rules lead to that or a later one.
    ranks: Vec<usize>,
    from: BTreeMap<(usize, Course), Vec<usize>>,
}

impl Routes {
    fn of(plan: &Plan<'_>, is_followed: impl Fn(&Rule<'_>) -> bool) -> Self {
        let rules = plan.rules.iter().enumerate();
        let rules = rules.filter(|(_, rule)| is_followed(rule) && !plan.whole.contains(&rule.ends().1));
        let ranks = ranks(plan.schema.tables.len(), rules.clone().map(|(_, rule)| rule.ends()));
        let mut from = BTreeMap::<_, Vec<_>>::new();
        for (index, (table, to)) in rules.map(|(index, rule)| (index, rule.ends())) {
            let course = if ranks[table] == ranks[to] { Course::Round } else { Course::Onward };
            from.entry((table, course)).or_default().push(index);
        }
        Self { ranks, from }
    }

    fn courses(&self, table: usize) -> impl Iterator<Item = Course> {
        self.from.range((table, Course::Round)..=(table, Course::Onward)).map(|((_, course), _)| *course)
    }
}

pub(super) struct Selection {
    pub tables: Vec<TableRows>,
    /// For each of the plan's starts.
    pub starts: Vec<RowSet>,
    /// For each of the plan's rules.
    pub rules: Vec<RuleRows>,
    pub arrivals: Vec<Arrival>,
}

#[derive(Clone, Default)]
pub(super) struct TableRows {
    pub selected: RowSet,
    /// Those that were reached on the way down, dropped ones included.
    pub descended: RowSet,
    /// Reached, and removed by `reduce`.
    pub reduced: RowSet,
    /// Reached, and left out for want of a parent.
    pub dropped: RowSet,
}

#[derive(Clone, Default)]
pub(super) struct RuleRows {
    /// The rows that it leads to. Of parents, only those that were not selected on the way down.
    pub reached: RowSet,
    /// The base rows that its `when` stopped.
    pub failed_when: RowSet,
    /// The referenced rows that its `where` stopped.
    pub failed_where: RowSet,
}

/// Rows that came to a table together, which is all that it takes to find a row's path again.
pub(super) struct Arrival {
    pub table: usize,
    pub rows: RowSet,
    /// The rule that brought them, from rows of some earlier arrivals. Start rows have none.
    pub via: Option<(usize, Vec<usize>)>,
}

impl Selection {
    pub(super) fn empty(plan: &Plan<'_>) -> Self {
        Self {
            tables: vec![TableRows::default(); plan.schema.tables.len()],
            starts: vec![RowSet::default(); plan.starts.len()],
            rules: vec![RuleRows::default(); plan.rules.len()],
            arrivals: Vec::new(),
        }
    }
}

pub(super) fn select(plan: &Plan<'_>, source: &dyn Source) -> Result<Selection> {
    let joiner = Joiner::new(plan, source);
    let mut selector = Selector { plan, source, joiner, found: Selection::empty(plan), returned: HashMap::new() };
    selector.descend()?;
    let descents = selector.found.arrivals.len();
    let missing = selector.ascend()?;
    if missing.iter().any(|rows| !rows.is_empty()) {
        selector.drop_children(missing)?;
        // The parents that only dropped rows needed go too.
        selector.found.arrivals.truncate(descents);
        selector.ascend()?;
    }
    Ok(selector.found)
}

struct Selector<'a> {
    plan: &'a Plan<'a>,
    source: &'a dyn Source,
    joiner: Joiner<'a>,
    found: Selection,
    /// The rows of each reduction's query, by its place in the plan.
    returned: HashMap<usize, RowSet>,
}

impl Selector<'_> {
    fn descend(&mut self) -> Result<()> {
        let Self { plan, source, .. } = *self;
        let routes = Routes::of(plan, |rule| rule.descends());
        let ranks = &routes.ranks;
        // Earlier tables and shorter paths first, so that few sets have to go on twice.
        let mut waiting = BTreeMap::<(usize, Course, u32, Usage, usize), Wave>::new();
        let mut seen = vec![BTreeMap::<Usage, RowSet>::new(); ranks.len()];
        let mut arriving = Vec::new();
        for (index, (table, start)) in plan.starts.iter().enumerate() {
            let start = &plan.step.start.0[*start];
            let returned = start.query.as_ref().map(|query| source.query(*table, query)).transpose()?;
            let rows = source.filter(*table, start.condition.as_deref(), returned.as_ref())?;
            let rows = self.admit(*table, rows)?;
            self.found.starts[index] = sample(source, *table, start, rows)?;
            arriving.push((Arrival { table: *table, rows: self.found.starts[index].clone(), via: None }, Usage::new()));
        }
        loop {
            for (mut arrival, usage) in arriving.drain(..) {
                let (table, all) = (arrival.table, &mut self.found.tables[arrival.table].descended);
                if !arrival.rows.within(all).is_empty() {
                    let below = seen[table].iter().filter(|(earlier, _)| is_within(earlier, &usage));
                    arrival.rows = below.fold(arrival.rows, |rows, (_, earlier)| rows.without(earlier));
                }
                if !arrival.rows.is_empty() {
                    all.add(&arrival.rows);
                    seen[table].entry(usage.clone()).or_default().add(&arrival.rows);
                    for course in routes.courses(table) {
                        let usage = if course == Course::Round { usage.clone() } else { Usage::new() };
                        let wave = waiting.entry((ranks[table], course, usage.values().sum(), usage, table));
                        swell(wave.or_default(), &arrival.rows, self.found.arrivals.len());
                    }
                    self.found.arrivals.push(arrival);
                }
            }
            let Some(((_, course, _, usage, table), (rows, arrivals))) = waiting.pop_first() else { return Ok(()) };
            for (index, rule) in routes.from[&(table, course)].iter().map(|index| (*index, &plan.rules[*index])) {
                let (to, uses) = (rule.link.referenced, usage.get(&index).copied().unwrap_or(0));
                if rule.limit.is_some_and(|limit| uses >= limit) {
                    continue;
                }
                let mut usage = usage.clone();
                usage.extend(rule.limit.map(|_| (index, uses + 1)));
                usage.retain(|_, _| ranks[to] == ranks[table]);
                let rows = self.follow(index, rule, &rows)?;
                arriving.push((Arrival { table: to, rows, via: Some((index, arrivals.clone())) }, usage));
            }
        }
    }

    /// The rows that a rule leads down to.
    fn follow(&mut self, index: usize, rule: &Rule<'_>, rows: &RowSet) -> Result<RowSet> {
        let bases = self.meeting(rule.link.base, rule.when, rows)?;
        let joined = self.joiner.join(index, rule.direction(), &bases)?;
        let met = self.meeting(rule.link.referenced, rule.condition, &joined)?;
        let tally = &mut self.found.rules[index];
        rule.when.inspect(|_| tally.failed_when.add(&rows.without(&bases)));
        rule.condition.inspect(|_| tally.failed_where.add(&joined.without(&met)));
        let admitted = self.admit(rule.link.referenced, met)?;
        self.found.rules[index].reached.add(&admitted);
        Ok(admitted)
    }

    fn meeting(&self, table: usize, condition: Option<&str>, rows: &RowSet) -> Result<RowSet> {
        if condition.is_none() || rows.is_empty() {
            return Ok(rows.clone());
        }
        self.source.filter(table, condition, Some(rows))
    }

    /// Those of some rows that no reduction removes.
    fn admit(&mut self, table: usize, rows: RowSet) -> Result<RowSet> {
        let plan = self.plan;
        for (index, (_, reduction)) in plan.reductions.iter().enumerate().filter(|(_, (own, _))| *own == table) {
            let known = &self.found.tables[table];
            let new = rows.without(&known.descended).without(&known.reduced);
            let kept = match reduction {
                Reduction::Where(condition) => self.meeting(table, Some(condition), &new)?,
                Reduction::Query(query) => {
                    if !self.returned.contains_key(&index) {
                        self.returned.insert(index, self.source.query(table, query)?);
                    }
                    new.within(&self.returned[&index])
                }
            };
            self.found.tables[table].reduced.add(&new.without(&kept));
        }
        Ok(rows.without(&self.found.tables[table].reduced))
    }

    /// Selects the rows that descended and were not dropped, and their ancestors. Returns for each table the rows
    /// that were needed as parents, and that a reduction removes.
    fn ascend(&mut self) -> Result<Vec<RowSet>> {
        let plan = self.plan;
        let routes = Routes::of(plan, |rule| rule.kind == RuleKind::Parents);
        let ranks = &routes.ranks;
        let (mut waiting, mut missing) =
            (BTreeMap::<(usize, Course, usize), Wave>::new(), vec![RowSet::default(); ranks.len()]);
        routes.from.values().flatten().for_each(|index| self.found.rules[*index] = RuleRows::default());
        self.found.tables.iter_mut().for_each(|rows| rows.selected = rows.descended.without(&rows.dropped));
        for (index, Arrival { table, .. }) in self.found.arrivals.iter().enumerate() {
            let all = || (self.found.tables[*table].selected.clone(), Vec::new());
            for course in routes.courses(*table) {
                waiting.entry((ranks[*table], course, *table)).or_insert_with(all).1.push(index);
            }
        }
        while let Some(((_, course, table), (rows, arrivals))) = waiting.pop_first() {
            for (index, rule) in routes.from[&(table, course)].iter().map(|index| (*index, &plan.rules[*index])) {
                // A row that came down by this very key has its parent.
                let down =
                    plan.rules.iter().position(|other| other.kind == RuleKind::Children && other.link == rule.link);
                let rows = down.map_or_else(|| rows.clone(), |down| rows.without(&self.found.rules[down].reached));
                let (parent, needed) = (rule.link.base, self.joiner.join(index, rule.direction(), &rows)?);
                let admitted = self.admit(parent, needed.clone())?;
                missing[parent].add(&needed.without(&admitted));
                let known = &mut self.found.tables[parent];
                self.found.rules[index].reached.add(&admitted.without(&known.descended));
                let rows = admitted.without(&known.selected);
                if !rows.is_empty() {
                    known.selected.add(&rows);
                    for course in routes.courses(parent) {
                        swell(
                            waiting.entry((ranks[parent], course, parent)).or_default(),
                            &rows,
                            self.found.arrivals.len(),
                        );
                    }
                    self.found.arrivals.push(Arrival { table: parent, rows, via: Some((index, arrivals.clone())) });
                }
            }
        }
        Ok(missing)
    }

    /// Drops the selected rows that need a missing parent, however indirectly.
    fn drop_children(&mut self, mut missing: Vec<RowSet>) -> Result<()> {
        while let Some(parent) = missing.iter().position(|rows| !rows.is_empty()) {
            let rows = std::mem::take(&mut missing[parent]);
            let rules = self.plan.rules.iter().enumerate();
            for (index, rule) in rules.filter(|(_, rule)| rule.kind == RuleKind::Parents && rule.link.base == parent) {
                let child = rule.link.referenced;
                if !self.found.tables[child].selected.is_empty() {
                    let children = self.joiner.join(index, Direction::FromBase, &rows)?;
                    let known = &mut self.found.tables[child];
                    let lost = children.within(&known.selected).without(&known.dropped);
                    known.dropped.add(&lost);
                    missing[child].add(&lost);
                }
            }
        }
        Ok(())
    }
}

fn swell((waiting, arrivals): &mut Wave, rows: &RowSet, arrival: usize) {
    waiting.add(rows);
    arrivals.push(arrival);
}

/// Whether a path with the first usage can go wherever one with the second can.
fn is_within(usage: &Usage, other: &Usage) -> bool {
    usage.iter().all(|(rule, uses)| other.get(rule).is_some_and(|theirs| uses <= theirs))
}
