//! Finding the fields that agree together in records of different things, so that one fact is not counted twice.

use super::column::Profile;
use super::level::{GRADES, Grade, Level};
use super::shares::{Count, Shares};
use super::weights::Coupling;

/// Agreement must be this many times likelier than by chance to be a coupling.
const LEAST_LIFT: f64 = 1.5;
/// Of the pairs that agree on a field, this share must be unrelated. Fewer may well be duplicates gone badly wrong.
const LEAST_UNRELATED: f64 = 0.4;
/// Fields tell one fact if agreeing on one brings this much agreement on the other.
const TIGHT: f64 = 0.15;
/// As if this many more draws had shown no dependence.
const CAUTION: f64 = 3.0;

/// How often each field has each grade, given another's, among unrelated pairs.
#[derive(Clone)]
pub(super) struct Dependence {
    /// How much each field says.
    bits: Vec<f64>,
    /// By the given field and its grade, then by the other field. The last count is of any level.
    counts: Vec<[Count; GRADES.len() + 1]>,
}

/// How far a level speaks for two different things, from 0 to 1.
fn distance(level: Level) -> f64 {
    match level.grade() {
        None => 1.0,
        Some(Grade::Loose) => 0.7,
        Some(_) => 0.0,
    }
}

impl Dependence {
    pub(super) fn new(profiles: &[Profile]) -> Self {
        let counts = vec![Default::default(); profiles.len() * GRADES.len() * profiles.len()];
        Self { bits: profiles.iter().map(|profile| profile.bits).collect(), counts }
    }

    /// From now on, differing in a field is no sign of being unrelated.
    pub(super) fn overlook(&mut self, field: usize) {
        self.bits[field] = 0.0;
    }

    fn place(&self, (given, grade): (usize, Grade), field: usize) -> usize {
        (given * GRADES.len() + grade as usize) * self.bits.len() + field
    }

    /// Counts a pair that is `unrelated` with some probability. It counts for two fields only if the rest mostly
    /// differ, or duplicates could be explained away as fields that all depend on one another.
    pub(super) fn add(&mut self, levels: &[Level], unrelated: f64, weight: f64) {
        if unrelated < 1e-4 {
            return;
        }
        let present = || levels.iter().copied().enumerate().filter(|(_, level)| *level != Level::MISSING);
        // Above 0 if most of what the fields say is that the records differ.
        let lean = |bits: &[f64], field: usize, level: Level| bits[field] * (distance(level) - 0.5);
        let total: f64 = present().map(|(field, level)| lean(&self.bits, field, level)).sum();
        for (given, given_level) in present() {
            let Some(grade) = given_level.grade() else { continue };
            let rest = total - lean(&self.bits, given, given_level);
            for (field, level) in present() {
                if field != given && rest - lean(&self.bits, field, level) > 1e-6 {
                    let place = self.place((given, grade), field);
                    self.counts[place][GRADES.len()].add(unrelated, weight);
                    if let Some(grade) = level.grade() {
                        self.counts[place][grade as usize].add(unrelated, weight);
                    }
                }
            }
        }
    }

    /// The couplings of each field. `all` has the pairs at each of its levels.
    pub(super) fn couplings(&self, all: &[Vec<Count>], by_chance: &[Shares]) -> Vec<[Vec<Coupling>; GRADES.len()]> {
        let graded = |(field, grade): (usize, Grade)| -> f64 {
            Level::all().filter(|level| level.grade() == Some(grade)).map(|level| all[field][level.index()].pairs).sum()
        };
        let grades = || (0..self.bits.len()).flat_map(|field| GRADES.map(|grade| (field, grade)));
        let unrelated = |given| {
            (0..self.bits.len())
                .map(|field| self.counts[self.place(given, field)][GRADES.len()].pairs)
                .fold(0.0, f64::max)
        };
        let givens: Vec<_> = grades().filter(|given| unrelated(*given) > LEAST_UNRELATED * graded(*given)).collect();
        let mut couplings = vec![<[Vec<Coupling>; GRADES.len()]>::default(); self.bits.len()];
        for (field, grade) in grades() {
            let chance = by_chance[field].of(|level| level.grade() == Some(grade));
            for given in &givens {
                let counts = &self.counts[self.place(*given, field)];
                let (both, any) = (counts[grade as usize], counts[GRADES.len()]);
                let share = (both.pairs - both.resolution()) / (any.pairs + CAUTION * any.resolution());
                if share > LEAST_LIFT * chance || share > 0.5 + chance / 2.0 {
                    couplings[field][grade as usize].push(Coupling {
                        given: *given,
                        chance: share.log2() as f32,
                        is_tight: share > TIGHT.max(4.0 * chance),
                    });
                }
            }
            couplings[field][grade as usize].sort_by(|a, b| b.chance.total_cmp(&a.chance));
        }
        couplings
    }
}

/// For each field, the first of those that are tightly coupled with it, directly or through others.
pub(super) fn facts(couplings: &[[Vec<Coupling>; GRADES.len()]]) -> Vec<usize> {
    let mut facts: Vec<usize> = (0..couplings.len()).collect();
    for (field, couplings) in couplings.iter().enumerate() {
        for coupling in couplings.iter().flatten().filter(|coupling| coupling.is_tight) {
            let joined = [facts[field], facts[coupling.given.0]];
            facts.iter_mut().filter(|fact| joined.contains(fact)).for_each(|fact| *fact = joined[0].min(joined[1]));
        }
    }
    facts
}

/// Adds up the greatest of what the fields of each fact say.
pub(super) fn sum_of_facts(facts: &[usize], says: impl Fn(usize) -> f64) -> f64 {
    let mut most = vec![0f64; facts.len()];
    facts.iter().enumerate().for_each(|(field, fact)| most[*fact] = most[*fact].max(says(field)));
    most.iter().sum()
}
