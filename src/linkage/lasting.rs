//! Which fields say much of a thing, and stay the same while it lasts. Only those can tell it from its relatives.
//!
//! The others change, as an address does, or are *stamps*, which belong to the record: when it was entered, or by whom.

use super::character::{
    Character, NEVER_EQUAL, is_address, is_date, is_full_name, is_identifier, is_name, is_words, vouches,
};
use super::column::Profile;
use super::kinship;
use super::learn::{Bound, Learner};
use super::level::Level;
use super::outcome::{CONFLICT, EQUAL, Outcomes, Pattern, shares, tally};

/// A stamp is equal in less than this share of the duplicates, beyond chance. It takes so many pairs to show that.
const STAMPED: f64 = 0.08;
const STAMPED_PAIRS: f64 = 2.5;
/// Of a name it takes more, which agree this firmly on something else that vouches for them.
const STAMPED_NAMES: f64 = 10.0;
const VOUCHES: f64 = 0.6;
/// Dates that are spread as widely as births are not those on which the records were entered.
const STAMPED_YEARS: u32 = 15;
/// Stamps are alike only by chance. The names of siblings and the numbers of a fleet are alike in this share at least.
const ALIKE: f64 = 0.5;

pub(super) struct LastingField {
    pub field: usize,
    /// Whether its values are alike and hardly ever equal. Slips would leave most of them whole.
    pub is_series: bool,
}

/// `same` has the sampled pairs that may be one thing, with the probability that they are.
pub(super) fn lasting_fields(learner: &Learner, same: &[(usize, f64)], related: &[Pattern]) -> Vec<LastingField> {
    let (profiles, duplicates) = (learner.population.profiles, Character::of(&learner.kin[0], learner));
    let (title, is_overlap) = (duplicates.title_alone(), kinship::is_overlap(learner));
    let seen = Seen { learner, profiles, duplicates, title, same, patterns: Pattern::of(learner, same), related };
    // Two sources may each write a value in their own way.
    let runs_in_families = |field: usize| !is_overlap && seen.is_only_alike(field);
    let has_families = (0..profiles.len()).any(runs_in_families);
    let lasts = |field: &usize| {
        let (field, profile) = (*field, &profiles[*field]);
        // Where the pairs are families, each member has its own number.
        let is_own = runs_in_families(field) || has_families && is_identifier(profile);
        (profile.bits > 4.0 || profile.is_nearly_unique())
            && (is_own || !seen.is_stamp(field))
            && (is_date(profile) || !seen.changes(field))
    };
    let lasting = |field: usize| {
        let (pairs, names_it) = (seen.pairs(field), title == Some(field) || is_identifier(&profiles[field]));
        let is_never_equal = pairs[EQUAL] + 0.5 < NEVER_EQUAL * pairs.iter().sum::<f64>();
        LastingField { field, is_series: names_it && is_never_equal && !is_overlap }
    };
    (0..profiles.len()).filter(lasts).map(lasting).collect()
}

/// What the pairs that seem to be one thing show.
struct Seen<'a> {
    learner: &'a Learner<'a>,
    profiles: &'a [Profile],
    duplicates: Character<'a>,
    title: Option<usize>,
    same: &'a [(usize, f64)],
    /// Of those pairs, and of all that are related in any way.
    patterns: Vec<Pattern>,
    related: &'a [Pattern],
}

impl Seen<'_> {
    fn pairs(&self, field: usize) -> Outcomes {
        tally(&self.patterns, field, |_| true)
    }

    fn is_equal_by_chance(&self, field: usize, pairs: Outcomes, least_pairs: f64) -> bool {
        let chance = self.learner.by_chance[field].of(Level::is_equal);
        pairs.iter().sum::<f64>() > least_pairs && shares(pairs)[EQUAL] < chance + STAMPED
    }

    /// Whether it is a short text or a number that is mostly alike, and never equal.
    fn is_only_alike(&self, field: usize) -> bool {
        let pairs = |holds: fn(Level) -> bool| -> f64 {
            let pairs = self.same.iter().filter(|(pair, _)| holds(self.learner.sample.levels(*pair)[field]));
            pairs.map(|(_, belief)| belief).sum()
        };
        let is_alike = |level: Level| level.grade().is_some();
        let profile = &self.profiles[field];
        (is_words(profile) && profile.digits < 0.25 || is_identifier(profile))
            && self.is_equal_by_chance(field, self.pairs(field), STAMPED_PAIRS)
            && pairs(is_alike) / (pairs(|level| level != Level::MISSING) + 1.0)
                > ALIKE + self.learner.by_chance[field].of(is_alike)
    }

    fn is_stamp(&self, field: usize) -> bool {
        let (profile, pairs) = (&self.profiles[field], self.pairs(field));
        if !is_name(profile) && self.title != Some(field) {
            return profile.years < STAMPED_YEARS && self.is_equal_by_chance(field, pairs, STAMPED_PAIRS);
        }
        // Full names that differ are those of colleagues, unless a date says otherwise.
        let vouches = if is_full_name(profile) { is_date } else { vouches };
        let vouches = |other: usize| vouches(&self.profiles[other]) && self.duplicates.firmness[other] > VOUCHES;
        self.is_equal_by_chance(field, pairs, STAMPED_NAMES)
            && self.is_equal_by_chance(field, tally(self.related, field, |_| true), 0.0)
            && self.duplicates.is_vouched_for()
            && (0..self.profiles.len()).filter(|other| *other != field).any(vouches)
    }

    /// Whether it goes with an address, or differs in a kinship of one thing.
    fn changes(&self, field: usize) -> bool {
        let goes_with = |address: usize| {
            let conflicts = |outcome| {
                let pairs = tally(&self.patterns, field, |own| own.outcomes[address] == Some(outcome));
                (pairs[CONFLICT] + 0.5) / (pairs.iter().sum::<f64>() + 1.0)
            };
            address == field || conflicts(CONFLICT) > 0.5 + conflicts(EQUAL)
        };
        // Most things stay where they are. Words with a number that are never equal are more like titles.
        let is_kept = |own: &usize| is_address(&self.profiles[*own]) && shares(self.pairs(*own))[EQUAL] > NEVER_EQUAL;
        // Another name at the same address may be a marriage, but is as likely a twin.
        let may_be_twins =
            |kin: Character| kin.shares_an_address() && kin.differing_from(&self.duplicates).any(is_name);
        let mut kinships = self.learner.kin.iter().zip(&self.learner.weights.kinships);
        (0..self.profiles.len()).filter(is_kept).any(goes_with)
            || kinships.any(|(kin, kinship)| {
                kinship.is_same
                    && kin.bounds[field] == Bound::Differs
                    && !may_be_twins(Character::of(kin, self.learner))
            })
    }
}
