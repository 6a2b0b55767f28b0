//! Comparisons in three outcomes, which are coarse enough to learn from a handful of pairs.

use std::collections::BTreeMap;

use super::learn::Learner;
use super::level::{Level, Likeness};

pub(super) const EQUAL: usize = 0;
pub(super) const CLOSE: usize = 1;
pub(super) const CONFLICT: usize = 2;
/// A number for each of those.
pub(super) type Outcomes = [f64; 3];

/// `None` if a level says neither that the values are one, nor that they are two.
pub(super) fn outcome(level: Level) -> Option<usize> {
    match level.likeness()? {
        Likeness::Equal => Some(EQUAL),
        _ if level.parts_conflict() => Some(CONFLICT),
        _ if level.is_firm() => Some(CLOSE),
        Likeness::High => None,
        _ => Some(CONFLICT),
    }
}

/// The pairs of one group that have the same outcome in every field.
pub(super) struct Pattern {
    pub group: usize,
    pub outcomes: Vec<Option<usize>>,
    pub pairs: f64,
}

impl Pattern {
    /// Of some sampled pairs, each with the probability that it counts.
    pub(super) fn of(learner: &Learner, believed: &[(usize, f64)]) -> Vec<Self> {
        let mut pairs = BTreeMap::<_, f64>::new();
        for (pair, belief) in believed {
            let outcomes = learner.sample.levels(*pair).iter().map(|level| outcome(*level)).collect();
            let pair = &learner.sample.pairs[*pair];
            *pairs.entry((pair.group, outcomes)).or_default() += pair.weight * belief;
        }
        // Assumptions are weighed against the pairs that were drawn, and not those that they stand for.
        let scale = believed.iter().map(|(_, belief)| belief).sum::<f64>() / pairs.values().sum::<f64>();
        let pattern = |((group, outcomes), pairs)| Pattern { group, outcomes, pairs: pairs * scale };
        pairs.into_iter().map(pattern).collect()
    }
}

/// The pairs with each outcome in a field, among those that are `chosen`.
pub(super) fn tally(patterns: &[Pattern], field: usize, chosen: impl Fn(&Pattern) -> bool) -> Outcomes {
    let mut pairs = [0.0; 3];
    for pattern in patterns.iter().filter(|pattern| chosen(pattern)) {
        pattern.outcomes[field].into_iter().for_each(|outcome| pairs[outcome] += pattern.pairs);
    }
    pairs
}

pub(super) fn shares(pairs: Outcomes) -> Outcomes {
    pairs.map(|own| own / pairs.iter().sum::<f64>().max(f64::MIN_POSITIVE))
}
