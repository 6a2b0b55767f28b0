//! The learned weights, and the odds that they give a pair. All are in bits: logarithms to base 2.

use serde::{Deserialize, Serialize};

use super::level::{GRADES, Grade, Level};

/// Fellegi and Sunter's weights, with allowances for fields that depend on one another.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Weights {
    /// The first is plain duplicates.
    pub kinships: Vec<Kinship>,
    /// For each field and grade, likeliest first.
    pub couplings: Vec<[Vec<Coupling>; GRADES.len()]>,
}

/// A way in which two records may be related.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Kinship {
    /// Whether they are one thing, like a person who has moved, or two, like the members of a household.
    pub is_same: bool,
    /// For each group of pairs, the odds of the kinship against none.
    pub priors: Vec<f32>,
    pub fields: Vec<FieldWeights>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct FieldWeights {
    /// How much likelier each level is in the kinship than between unrelated records.
    pub levels: Vec<f32>,
    /// How likely each grade is in the kinship.
    pub grades: [f32; GRADES.len()],
}

/// Unrelated records that agree on one field often agree on another, as a postcode implies a city.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Coupling {
    /// The other field, and its grade.
    pub given: (usize, Grade),
    /// How likely the grade then is.
    pub chance: f32,
    /// Whether the two fields tell one fact.
    pub is_tight: bool,
}

/// What one field says about a pair, for one kinship.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Evidence {
    pub weight: f32,
    pub grade: Option<Grade>,
}

impl FieldWeights {
    pub(super) fn evidence(&self, level: Level) -> Evidence {
        let evidence = |weight: &f32| Evidence { weight: *weight, grade: level.grade() };
        self.levels.get(level.index()).map_or_else(Evidence::default, evidence)
    }
}

impl Kinship {
    pub(super) fn likeliest_prior(&self) -> f32 {
        self.priors.iter().copied().fold(f32::MIN, f32::max)
    }

    /// Makes `evidence` that of each field.
    pub(super) fn weigh(&self, levels: &[Level], evidence: &mut Vec<Evidence>) {
        evidence.clear();
        evidence.extend(self.fields.iter().zip(levels).map(|(field, level)| field.evidence(*level)));
    }
}

impl Weights {
    /// Each field's weight, less what a weightier field has already said.
    pub(super) fn counted(&self, kinship: &Kinship, evidence: &[Evidence]) -> impl Iterator<Item = f32> {
        evidence.iter().zip(&self.couplings).enumerate().map(move |(field, (own, couplings))| {
            let Some(grade) = own.grade else { return own.weight };
            let applies = |coupling: &&Coupling| {
                let (other, their_grade) = coupling.given;
                evidence[other].grade == Some(their_grade) && (evidence[other].weight, other) > (own.weight, field)
            };
            let at_most =
                |coupling: &Coupling| (kinship.fields[field].grades[grade as usize] - coupling.chance).max(0.0);
            couplings[grade as usize]
                .iter()
                .find(applies)
                .map_or(own.weight, |coupling| own.weight.min(at_most(coupling)))
        })
    }

    /// The odds that a pair is one thing, from the odds of each kinship against none.
    pub(super) fn odds(&self, mut of_kinship: impl FnMut(&Kinship) -> f32) -> f32 {
        if let [only] = &self.kinships[..] {
            return of_kinship(only);
        }
        let (mut same, mut different) = (f64::MIN_POSITIVE, 1.0);
        for kinship in &self.kinships {
            *(if kinship.is_same { &mut same } else { &mut different }) += ratio(of_kinship(kinship));
        }
        (same.log2() - different.log2()) as f32
    }
}

pub(super) fn ratio(odds: f32) -> f64 {
    f64::from(odds.min(1000.0)).exp2()
}

/// The probability that some odds stand for.
pub(crate) fn probability(odds: f32) -> f64 {
    1.0 / (1.0 + ratio(-odds))
}

pub(super) fn odds_of(probability: f64) -> f32 {
    (probability / (1.0 - probability)).log2() as f32
}
