//! A second opinion on the pairs that seem to be one thing: whether they are relatives.
//!
//! Against two strangers, a shared address outweighs any conflict. Against two members of a household it says nothing,
//! and only the fields that last as long as a thing does can decide. So related pairs are fitted again, as a mixture of
//! duplicates, whose fields conflict seldom and one at a time, and relatives, who each have some values of their own.
//! The second class is always there: it fades only if the pairs speak against it, so few or sparse records are safe too.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::character::{Character, NEVER_EQUAL, is_address, is_date, is_identifier, is_name, vouches};
use super::kinship;
use super::learn::{Bound, Kin, LOOK_ALIKES_ACROSS, Learner};
use super::level::{Level, Likeness};
use super::shares::Shares;
use super::weights::{Kinship, ratio};

const ROUNDS: usize = 40;
/// What is assumed of duplicates, as so many pairs with each outcome.
const ASSUMED_DUPLICATES: Outcomes = [9.0, 3.0, 0.5];
/// The most that a field of two duplicates is believed to conflict.
const MOST_CONFLICTS: f64 = 0.25;
/// What is assumed of relatives counts for this many pairs.
const ASSUMED_RELATIVES: f64 = 4.0;
/// How often they are assumed to share a value, and the most that they are believed to share a date.
const ASSUMED_SHARED: f64 = 0.5;
const SHARED_DATE: f64 = 0.25;
/// They have values of their own in this many lasting fields on average, or in half if that is fewer.
const LEAST_OWN: f64 = 2.0;
/// Values of their own are close this much more often than those of strangers.
const CLOSE_BY_KINSHIP: f64 = 0.03;
/// A field that is equal in less than this share of the pairs, beyond chance, belongs to the record and not the thing.
const STAMPED: f64 = 0.08;
/// It takes this many pairs to believe that. Of a name it takes more, which agree this firmly on something that vouches
/// for them, and other related pairs must not share it either.
const STAMPED_PAIRS: f64 = 2.5;
const STAMPED_NAMES: f64 = 10.0;
const VOUCHES: f64 = 0.6;
/// Nor is a name or a number that is alike this often, as those of siblings or of a fleet are.
const ALIKE: f64 = 0.5;
/// Dates that are spread as widely as births are not those on which the records were entered.
const STAMPED_YEARS: u32 = 15;

const EQUAL: usize = 0;
const CLOSE: usize = 1;
const CONFLICT: usize = 2;
/// A number for each of those.
type Outcomes = [f64; 3];

/// `None` if a level says neither that the values are one, nor that they are two.
fn outcome(level: Level) -> Option<usize> {
    match level.likeness()? {
        Likeness::Equal => Some(EQUAL),
        _ if level.parts_conflict() => Some(CONFLICT),
        _ if level.is_firm() => Some(CLOSE),
        Likeness::High => None,
        _ => Some(CONFLICT),
    }
}

/// The odds of duplicates against relatives, in bits.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Relatives {
    /// For each group of pairs.
    pub priors: Vec<f32>,
    /// For each field and outcome.
    fields: Vec<[f32; 3]>,
}

impl Relatives {
    /// `same` has the sampled pairs that may be one thing, with the probability that they are. They show which fields
    /// last. The mixture is fitted to all the related pairs.
    pub(super) fn learn(learner: &Learner, same: &[(usize, f64)]) -> Self {
        let alike = alike(learner, same);
        let [same, related] = [same, &learner.believed(|_| true)].map(|pairs| Pattern::of(learner, pairs));
        let mut mixture = Mixture::new(learner, &lasting_fields(learner, &same, &related, &alike), &same);
        (0..ROUNDS).for_each(|_| mixture.improve(learner, &related));
        let mut fields = vec![[0.0; 3]; learner.by_chance.len()];
        for lasting in &mixture.fields {
            fields[lasting.field] = [EQUAL, CLOSE, CONFLICT].map(|outcome| lasting.weight(outcome));
        }
        Self { priors: mixture.priors, fields }
    }

    pub(super) fn weight(&self, field: usize, level: Level) -> f32 {
        outcome(level).map_or(0.0, |outcome| self.fields[field][outcome])
    }
}

/// The pairs of one group that have the same outcome in every field.
struct Pattern {
    group: usize,
    outcomes: Vec<Option<usize>>,
    pairs: f64,
}

impl Pattern {
    fn of(learner: &Learner, same: &[(usize, f64)]) -> Vec<Self> {
        let mut pairs = BTreeMap::<_, f64>::new();
        for (pair, belief) in same {
            let outcomes = learner.sample.levels(*pair).iter().map(|level| outcome(*level)).collect();
            let pair = &learner.sample.pairs[*pair];
            *pairs.entry((pair.group, outcomes)).or_default() += pair.weight * belief;
        }
        // Assumptions are weighed against the pairs that were drawn, and not those that they stand for.
        let scale = same.iter().map(|(_, belief)| belief).sum::<f64>() / pairs.values().sum::<f64>();
        let pattern = |((group, outcomes), pairs)| Pattern { group, outcomes, pairs: pairs * scale };
        pairs.into_iter().map(pattern).collect()
    }
}

/// The pairs with each outcome in a field, among those that are `chosen`.
fn tally(patterns: &[Pattern], field: usize, chosen: impl Fn(&Pattern) -> bool) -> Outcomes {
    let mut pairs = [0.0; 3];
    for pattern in patterns.iter().filter(|pattern| chosen(pattern)) {
        pattern.outcomes[field].into_iter().for_each(|outcome| pairs[outcome] += pattern.pairs);
    }
    pairs
}

fn shares(pairs: Outcomes) -> Outcomes {
    pairs.map(|own| own / pairs.iter().sum::<f64>().max(f64::MIN_POSITIVE))
}

/// For each field, the share of some pairs in which it is at all alike, beyond chance.
fn alike(learner: &Learner, pairs: &[(usize, f64)]) -> Vec<f64> {
    let of_field = |(field, chance): (usize, &Shares)| {
        let share = |holds: fn(Level) -> bool| -> f64 {
            pairs.iter().filter(|(pair, _)| holds(learner.sample.levels(*pair)[field])).map(|(_, belief)| belief).sum()
        };
        let is_alike = |level: Level| level.grade().is_some();
        share(is_alike) / (share(|level| level != Level::MISSING) + 1.0) - chance.of(is_alike)
    };
    learner.by_chance.iter().enumerate().map(of_field).collect()
}

/// The fields that say much of a thing, and stay the same while it lasts.
fn lasting_fields(learner: &Learner, same: &[Pattern], related: &[Pattern], alike: &[f64]) -> Vec<usize> {
    let (profiles, duplicates) = (learner.population.profiles, Character::of(&learner.kin[0], learner));
    // Most things stay where they are. Words with a number that are never equal are more like the titles of a series.
    let is_kept = |field: &usize| shares(tally(same, *field, |_| true))[EQUAL] > NEVER_EQUAL;
    let addresses: Vec<usize> =
        (0..profiles.len()).filter(|field| is_address(&profiles[*field])).filter(is_kept).collect();
    let goes_with = |field: usize, address: usize| {
        let conflicts = |outcome| {
            let pairs = tally(same, field, |own| own.outcomes[address] == Some(outcome));
            (pairs[CONFLICT] + 0.5) / (pairs.iter().sum::<f64>() + 1.0)
        };
        address == field || conflicts(CONFLICT) > 0.5 + conflicts(EQUAL)
    };
    // Another name at the same address may be a marriage, but is as likely a twin.
    let is_change = |(kin, kinship): &(&Kin, &Kinship)| {
        let kin = Character::of(kin, learner);
        kinship.is_same && !(kin.shares_an_address() && kin.differing_from(&duplicates).any(is_name))
    };
    let ways_to_change: Vec<_> = learner.kin.iter().zip(&learner.weights.kinships).filter(is_change).collect();
    let changes = |field: usize| {
        ways_to_change.iter().any(|(kin, _)| kin.bounds[field] == Bound::Differs)
            || addresses.iter().any(|address| goes_with(field, *address))
    };
    let is_vouched_for_without = |field: usize| {
        let vouches =
            |other: usize| other != field && vouches(&profiles[other]) && duplicates.firmness[other] > VOUCHES;
        duplicates.is_vouched_for() && (0..profiles.len()).any(vouches)
    };
    let title = duplicates.title_alone();
    let is_stamp = |field: usize| {
        let is_at_chance = |patterns: &[Pattern], least: f64| {
            let (pairs, chance) = (tally(patterns, field, |_| true), learner.by_chance[field].of(Level::is_equal));
            pairs.iter().sum::<f64>() > least && shares(pairs)[EQUAL] < chance + STAMPED
        };
        let runs_in_families = is_name(&profiles[field]) || is_identifier(&profiles[field]);
        if runs_in_families && alike[field] > ALIKE && !kinship::is_overlap(learner) {
            false
        } else if is_name(&profiles[field]) || title == Some(field) {
            is_at_chance(same, STAMPED_NAMES) && is_at_chance(related, 0.0) && is_vouched_for_without(field)
        } else {
            is_at_chance(same, STAMPED_PAIRS) && profiles[field].years < STAMPED_YEARS && !is_address(&profiles[field])
        }
    };
    let says_much = |field: usize| profiles[field].bits > 4.0 || profiles[field].is_nearly_unique();
    (0..profiles.len())
        .filter(|field| says_much(*field) && !is_stamp(*field) && (is_date(&profiles[*field]) || !changes(*field)))
        .collect()
}

/// What is believed of one lasting field.
struct Lasting {
    field: usize,
    /// The shares of the outcomes among duplicates, and among relatives who each have a value of their own.
    duplicates: Outcomes,
    own: Outcomes,
    /// How often relatives share the value.
    shared: f64,
    is_date: bool,
    /// Whether the pairs are too unlike duplicates to teach anything of them.
    is_series: bool,
}

impl Lasting {
    fn among_relatives(&self, outcome: usize) -> f64 {
        self.shared * self.duplicates[outcome] + (1.0 - self.shared) * self.own[outcome]
    }

    fn weight(&self, outcome: usize) -> f32 {
        (self.duplicates[outcome] / self.among_relatives(outcome)).log2() as f32
    }

    /// From how many pairs of each class have each outcome.
    fn update(&mut self, duplicates: Outcomes, relatives: Outcomes) {
        let sharing = |outcome: usize| self.shared * self.duplicates[outcome] / self.among_relatives(outcome);
        let shared: f64 = relatives.iter().enumerate().map(|(outcome, pairs)| pairs * sharing(outcome)).sum();
        self.shared =
            (shared + ASSUMED_RELATIVES * ASSUMED_SHARED) / (relatives.iter().sum::<f64>() + ASSUMED_RELATIVES);
        self.shared = if self.is_date { self.shared.min(SHARED_DATE) } else { self.shared };
        if self.is_series {
            return;
        }
        let [equal, close, conflict] = std::array::from_fn(|outcome| duplicates[outcome] + ASSUMED_DUPLICATES[outcome]);
        self.duplicates =
            shares([equal, close, conflict.min((equal + close) * MOST_CONFLICTS / (1.0 - MOST_CONFLICTS))]);
    }
}

struct Mixture {
    priors: Vec<f32>,
    fields: Vec<Lasting>,
    /// Whether the duplicates are nearly all across sources.
    is_overlap: bool,
}

impl Mixture {
    fn new(learner: &Learner, lasting_fields: &[usize], same: &[Pattern]) -> Self {
        let (title, is_overlap) = (Character::of(&learner.kin[0], learner).title_alone(), kinship::is_overlap(learner));
        let lasting = |field: usize| {
            let mut own =
                [EQUAL, CLOSE, CONFLICT].map(|own| learner.by_chance[field].of(|at| outcome(at) == Some(own)));
            own[CLOSE] += CLOSE_BY_KINSHIP;
            // Slips leave most values whole. Titles or numbers that are only ever alike are those of a series.
            let seen = tally(same, field, |_| true);
            let is_named_by = title == Some(field) || is_identifier(&learner.population.profiles[field]);
            let is_series = is_named_by && !is_overlap && seen[EQUAL] + 0.5 < NEVER_EQUAL * seen.iter().sum::<f64>();
            if is_series {
                own = [own[EQUAL], 0.5, 0.5];
            }
            let is_date = is_date(&learner.population.profiles[field]);
            Lasting {
                field,
                duplicates: shares(ASSUMED_DUPLICATES),
                own: shares(own),
                shared: ASSUMED_SHARED,
                is_date,
                is_series,
            }
        };
        let fields = lasting_fields.iter().copied().map(lasting).collect();
        Self { priors: vec![2.0; learner.population.groups.len()], fields, is_overlap }
    }

    /// One round of expectation and maximisation.
    fn improve(&mut self, learner: &Learner, patterns: &[Pattern]) {
        // Of duplicates, and of relatives.
        let (mut groups, mut fields) = (vec![[0.0; 2]; self.priors.len()], vec![[[0.0; 3]; 2]; self.fields.len()]);
        let weights: Vec<_> = self.fields.iter().map(|own| [EQUAL, CLOSE, CONFLICT].map(|at| own.weight(at))).collect();
        for pattern in patterns {
            let outcomes = || self.fields.iter().map(|lasting| pattern.outcomes[lasting.field]);
            let evidence = outcomes().zip(&weights).filter_map(|(outcome, weights)| Some(weights[outcome?]));
            let relatives = pattern.pairs / (1.0 + ratio(self.priors[pattern.group] + evidence.sum::<f32>()));
            for (class, pairs) in [pattern.pairs - relatives, relatives].into_iter().enumerate() {
                groups[pattern.group][class] += pairs;
                for (counts, outcome) in fields.iter_mut().zip(outcomes()) {
                    outcome.into_iter().for_each(|outcome| counts[class][outcome] += pairs);
                }
            }
        }
        self.fields.iter_mut().zip(fields).for_each(|(own, [duplicates, relatives])| own.update(duplicates, relatives));
        self.keep_relatives_distinct();
        if self.is_overlap {
            let sizes = &learner.population.groups;
            let within = groups[1..].iter().map(|[_, relatives]| relatives).sum::<f64>() + 0.5;
            groups[0][1] = groups[0][1].min(LOOK_ALIKES_ACROSS * within * sizes[0] / sizes[1..].iter().sum::<f64>());
        }
        // A group of few pairs is taken to be like the rest, and no pairs at all to be duplicates three times in four.
        let [duplicates, relatives] = [0, 1].map(|class| groups.iter().map(|pairs| pairs[class]).sum::<f64>());
        let overall = relatives / (duplicates + relatives + 1.0);
        let prior = |[duplicates, relatives]: [f64; 2]| {
            (duplicates + 1.5 + 4.0 * (1.0 - overall)) / (relatives + 0.5 + 4.0 * overall)
        };
        self.priors = groups.into_iter().map(|pairs| prior(pairs).log2() as f32).collect();
    }

    /// Left free, relatives would take the duplicates that happen to conflict in one field, or all of them.
    fn keep_relatives_distinct(&mut self) {
        let least = LEAST_OWN.min(self.fields.len() as f64 / 2.0).max(self.fields.len().min(1) as f64 * 0.95);
        while self.fields.iter().map(|lasting| 1.0 - lasting.shared).sum::<f64>() < least {
            // Lowers the odds of sharing each by a tenth.
            self.fields.iter_mut().for_each(|own| own.shared = 0.9 * own.shared / (1.0 - 0.1 * own.shared));
        }
    }
}
