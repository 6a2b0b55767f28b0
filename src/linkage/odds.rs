//! The odds that two records, or two clusters, are one thing. All are in bits.
//!
//! The learned [`Weights`] give them first. Two doubts then lower them: that the two are [`Relatives`], and that what
//! they share is too little to single one thing out. Two that share an [`identity`] are never ruled out.

use serde::{Deserialize, Serialize};

use super::column::Profile;
use super::identity::{self, Role};
use super::learn::{Population, learn};
use super::level::{Level, Likeness};
use super::relatives::Relatives;
use super::sample::Sample;
use super::weights::{Evidence, Kinship, Weights};

/// Agreement must be this many bits rarer than one record in all before it is more than an even chance.
const SINGLING_OUT: f32 = 1.0;
/// Odds for relatives overrule the weights, so one of the two is wrong. They count for this share, which leaves all but
/// the plainest for review.
const OVERRULING: f32 = 0.4;
/// The bits that a cluster gains each time that it doubles, up to the usual size.
const PULL: f32 = 0.5;
/// The least odds of two that share an identity: by default enough for review, and not for a merge.
const WORTH_A_LOOK: f32 = -1.5;

/// How two records or clusters compare.
pub(super) trait Compared {
    /// The level of a field's closest values.
    fn closest(&self, field: usize) -> Level;
    /// What a field says, given what each level does.
    fn weight(&self, field: usize, of_level: impl Fn(Level) -> f32) -> f32;
    /// How many records the larger has.
    fn size(&self) -> f32 {
        1.0
    }
    /// How many times over its disagreeing counts.
    fn repeats(&self, _field: usize) -> f32 {
        1.0
    }
}

/// Two records have one level in each field.
impl Compared for [Level] {
    fn closest(&self, field: usize) -> Level {
        self[field]
    }

    fn weight(&self, field: usize, of_level: impl Fn(Level) -> f32) -> f32 {
        of_level(self[field])
    }
}

/// All that is learned about what a comparison says.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Judge {
    pub weights: Weights,
    relatives: Relatives,
    records: f32,
    /// How many records a record's thing has, on average.
    copies: f32,
    /// For each field, how many records have a value, unless nearly each has its own.
    holders: Vec<Option<f32>>,
    #[serde(default)]
    roles: Vec<Role>,
}

/// The odds after each doubt in turn.
pub(super) struct Verdict {
    pub against_relatives: f32,
    pub odds: f32,
}

impl Judge {
    /// Also returns each sampled pair that may be one thing, with how much it counts in choosing the keys.
    pub(super) fn learn(sample: &Sample, population: &Population) -> (Self, Vec<(usize, f64)>) {
        let (weights, relatives, matches) = learn(sample, population);
        let holders = |profile: &Profile| (!profile.is_nearly_unique()).then_some(profile.holders as f32);
        let (holders, records) = (population.profiles.iter().map(holders).collect(), population.records.max(1) as f32);
        let roles = population.profiles.iter().map(Role::of).collect();
        let (judge, mut evidence) = (Self { weights, relatives, records, copies: 1.0, holders, roles }, Vec::new());
        // Only the pairs that pass as it is are counted, or thin ones would vouch for one another.
        let plain = matches.iter().map(|(pair, _)| (sample.levels(*pair), &sample.pairs[*pair]));
        let plain = plain.filter(|(levels, pair)| judge.verdict(*levels, pair.group, 0.0, &mut evidence).odds > 1.0);
        let copies = 1.0 + 2.0 * plain.map(|(_, pair)| pair.weight).sum::<f64>() as f32 / records;
        // Blocking must also reach the pairs that learning has missed and a steward should see.
        let is_missed = |pair: &usize| {
            identity::is_shared(&judge.roles, |field| sample.levels(*pair)[field])
                && matches.binary_search_by_key(pair, |(pair, _)| *pair).is_err()
        };
        let missed: Vec<_> = (0..sample.pairs.len()).filter(is_missed).map(|pair| (pair, 1.0)).collect();
        (Self { copies, ..judge }, [matches, missed].concat())
    }

    /// Makes `evidence` that of each field for a kinship.
    pub(super) fn weigh(kinship: &Kinship, compared: &(impl Compared + ?Sized), evidence: &mut Vec<Evidence>) {
        evidence.clear();
        evidence.extend(kinship.fields.iter().enumerate().map(|(field, weights)| {
            let weight = compared.weight(field, |level| weights.evidence(level).weight);
            Evidence { weight: weight.min(weight * compared.repeats(field)), grade: compared.closest(field).grade() }
        }));
    }

    /// Odds under `least` are not lowered further. `evidence` is room to work in.
    pub(super) fn verdict(
        &self,
        compared: &(impl Compared + ?Sized),
        group: usize,
        least: f32,
        evidence: &mut Vec<Evidence>,
    ) -> Verdict {
        let verdict = self.doubted(compared, group, least, evidence);
        if verdict.odds < WORTH_A_LOOK && identity::is_shared(&self.roles, |field| compared.closest(field)) {
            return Verdict { against_relatives: WORTH_A_LOOK, odds: WORTH_A_LOOK };
        }
        verdict
    }

    /// The learned odds, and what the two doubts leave of them.
    fn doubted(
        &self,
        compared: &(impl Compared + ?Sized),
        group: usize,
        least: f32,
        evidence: &mut Vec<Evidence>,
    ) -> Verdict {
        let mut shared = f32::MIN;
        let pull = self.pull(compared);
        let learned = self.weights.odds(|kinship| {
            Self::weigh(kinship, compared, evidence);
            let (mut total, mut agreement) = (0.0, 0.0);
            for (field, weight) in self.weights.counted(kinship, evidence).enumerate() {
                total += weight;
                if weight > 0.0 && kinship.is_same {
                    agreement += weight.min(self.rarity(field, compared.closest(field)));
                }
            }
            shared = shared.max(agreement);
            kinship.priors[group] + total + pull
        });
        if learned < least {
            return Verdict { against_relatives: learned, odds: learned };
        }
        let weight = |field: usize| compared.weight(field, |level| self.relatives.weight(field, level));
        let duplicates = self.relatives.priors[group] + (0..self.holders.len()).map(weight).sum::<f32>();
        let against_relatives = learned.min(duplicates.max(duplicates * OVERRULING));
        // The odds that no other thing would agree as well by chance, which no amount of learning can improve on.
        let alone = shared + pull - (self.records / self.copies).log2();
        Verdict { against_relatives, odds: against_relatives.min((alone - SINGLING_OUT).max(alone.min(0.0))) }
    }

    /// What a cluster's size adds to the prior: where things have many records, one that has many draws more.
    pub(super) fn pull(&self, compared: &(impl Compared + ?Sized)) -> f32 {
        PULL * compared.size().min(self.copies).log2()
    }

    /// The most that agreeing can say, going by how many records of other things hold the value.
    fn rarity(&self, field: usize, level: Level) -> f32 {
        let others = level.holders() - self.copies;
        let is_known = others > self.copies && level.likeness().is_some_and(|likeness| likeness < Likeness::Low);
        self.holders[field].filter(|_| is_known).map_or(f32::MAX, |holders| (holders / others).log2().max(0.0))
    }
}
