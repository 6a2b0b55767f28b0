//! A second opinion on the pairs that seem to be one thing: whether they are relatives.
//!
//! Against two strangers, a shared address outweighs any conflict. Against two members of a household it says nothing,
//! and only the fields that last as long as a thing does can decide. So related pairs are fitted again, as a mixture of
//! duplicates, whose fields conflict seldom and one at a time, and relatives, who each have some values of their own.
//! The second class is always there: it fades only if the pairs speak against it, so few or sparse records are safe too.

use serde::{Deserialize, Serialize};

use super::character::is_date;
use super::kinship;
use super::lasting::{LastingField, lasting_fields};
use super::learn::{LOOK_ALIKES_ACROSS, Learner};
use super::level::Level;
use super::outcome::{CLOSE, CONFLICT, EQUAL, Outcomes, Pattern, outcome, shares};
use super::weights::ratio;

const ROUNDS: usize = 40;
/// What is assumed of duplicates, as so many pairs with each outcome.
const ASSUMED_DUPLICATES: Outcomes = [9.0, 3.0, 0.5];
/// A date has no nickname and does not change, so it is seldom quite another.
const ASSUMED_DATES: Outcomes = [45.0, 15.0, 0.25];
/// The most that a field of two duplicates is believed to conflict.
const MOST_CONFLICTS: f64 = 0.25;
/// And the least that it must be seen to agree.
const LEAST_AGREEMENT: f64 = 0.3;
/// What is assumed of relatives counts for this many pairs.
const ASSUMED_RELATIVES: f64 = 4.0;
/// How often they are assumed to share a value, and the most that they are believed to share a date.
const ASSUMED_SHARED: f64 = 0.5;
const SHARED_DATE: f64 = 0.25;
/// They have values of their own in this many lasting fields on average, or in half if that is fewer.
const LEAST_OWN: f64 = 2.0;
/// Where this many relatives are known for each pair of duplicates, they show it themselves, and about one will do.
const KNOWN: f64 = 0.2;
const ONE_FIELD: f64 = 0.95;
/// Values of their own are close this much more often than those of strangers.
const CLOSE_BY_KINSHIP: f64 = 0.03;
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
        let related = Pattern::of(learner, &learner.believed(|_| true));
        let mut mixture = Mixture::new(learner, lasting_fields(learner, same, &related));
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
        let assumed = if self.is_date { ASSUMED_DATES } else { ASSUMED_DUPLICATES };
        let [equal, close, conflict] = std::array::from_fn(|outcome| duplicates[outcome] + assumed[outcome]);
        self.duplicates =
            shares([equal, close, conflict.min((equal + close) * MOST_CONFLICTS / (1.0 - MOST_CONFLICTS))]);
    }
}

struct Mixture {
    priors: Vec<f32>,
    fields: Vec<Lasting>,
    /// Whether the duplicates are nearly all across sources.
    is_overlap: bool,
    /// In how many fields relatives have values of their own, at least.
    least_own: f64,
}

impl Mixture {
    fn new(learner: &Learner, fields: Vec<LastingField>) -> Self {
        let lasting = |LastingField { field, is_series }| {
            let [equal, close, conflict] =
                [EQUAL, CLOSE, CONFLICT].map(|own| learner.by_chance[field].of(|at| outcome(at) == Some(own)));
            let own = shares(if is_series { [equal, 0.5, 0.5] } else { [equal, close + CLOSE_BY_KINSHIP, conflict] });
            let is_date = is_date(&learner.population.profiles[field]);
            Lasting { field, duplicates: shares(ASSUMED_DUPLICATES), own, shared: ASSUMED_SHARED, is_date, is_series }
        };
        let (priors, is_overlap) = (vec![2.0; learner.population.groups.len()], kinship::is_overlap(learner));
        let pairs = |is_same: bool| -> f64 {
            let kinships = learner.kin.iter().zip(&learner.weights.kinships).filter(|own| own.1.is_same == is_same);
            kinships.flat_map(|(kin, _)| &kin.pairs).sum()
        };
        let own = if pairs(false) > KNOWN * pairs(true) { 0.0 } else { LEAST_OWN.min(fields.len() as f64 / 2.0) };
        let least_own = if fields.is_empty() { 0.0 } else { own.max(ONE_FIELD) };
        Self { priors, fields: fields.into_iter().map(lasting).collect(), is_overlap, least_own }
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
        // Where a lasting field hardly ever agrees there are hardly any duplicates, however well the rest do.
        let borne_out = |(lasting, [duplicates, _]): (&Lasting, &[Outcomes; 2])| {
            let agreeing = duplicates[EQUAL] + if lasting.is_series { 0.0 } else { duplicates[CLOSE] };
            (agreeing + 1.0) / (LEAST_AGREEMENT * duplicates.iter().sum::<f64>() + 1.0)
        };
        let share = self.fields.iter().zip(&fields).map(borne_out).fold(1.0, f64::min);
        groups.iter_mut().for_each(|pairs| *pairs = [share * pairs[0], pairs[1] + (1.0 - share) * pairs[0]]);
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
        while self.fields.iter().map(|lasting| 1.0 - lasting.shared).sum::<f64>() < self.least_own {
            // Lowers the odds of sharing each by a tenth.
            self.fields.iter_mut().for_each(|own| own.shared = 0.9 * own.shared / (1.0 - 0.1 * own.shared));
        }
    }
}
