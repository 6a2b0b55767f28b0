//! What the pairs of a kinship are like, judged by the shapes of the fields on which they agree and differ.

use super::column::{Profile, Shape};
use super::coupling::sum_of_facts;
use super::learn::{Kin, Learner, PLAIN_IDENTITIES};
use super::level::Level;

/// The firmness from which pairs are said to agree on a field, and to agree well.
pub(super) const AGREES: f64 = 0.3;
const AGREES_WELL: f64 = 0.45;
/// Firmnesses this close are as good as the same.
const AS_WELL: f64 = 0.1;
/// A field that is equal in less than this share of the pairs is as good as never equal.
pub(super) const NEVER_EQUAL: f64 = 0.15;
/// A field nearly singles a record out if it says this share of the bits that would.
const SINGLES_OUT: f64 = 0.6;

/// What the pairs of a kinship are like.
pub(super) struct Character<'a> {
    pub profiles: &'a [Profile],
    facts: Vec<usize>,
    /// For each field, how often it is equal, and how firmly it agrees from 0 (by chance) to 1 (always equal).
    pub equal: Vec<f64>,
    pub firmness: Vec<f64>,
    pub pairs: f64,
    /// How much commoner it is across sources than within them.
    pub across_sources: f64,
}

impl<'a> Character<'a> {
    pub(super) fn of(kin: &Kin, learner: &Learner<'a>) -> Self {
        let score = |equal: f64, firm: f64| 0.4 * equal + 0.6 * firm;
        let firmness = kin.seen.iter().zip(&learner.by_chance).map(|(seen, chance)| {
            let chance = score(chance.of(Level::is_equal), chance.of(Level::is_firm));
            ((score(seen.equal, seen.firm) - chance) / (1.0 - chance).max(0.01)).max(0.0)
        });
        let groups = &learner.population.groups;
        let within = (kin.pairs[1..].iter().sum::<f64>() + 1.0) / groups[1..].iter().sum::<f64>();
        Self {
            profiles: learner.population.profiles,
            facts: learner.facts.clone(),
            equal: kin.seen.iter().map(|seen| seen.equal).collect(),
            firmness: firmness.collect(),
            pairs: kin.pairs.iter().sum(),
            across_sources: kin.pairs[0] / (within * groups[0]).max(1.0),
        }
    }

    /// Of all that a record says.
    pub(super) fn overall_firmness(&self) -> f64 {
        let says = self.profiles.iter().map(Profile::says);
        says.clone().zip(&self.firmness).map(|(bits, firmness)| bits * firmness).sum::<f64>() / says.sum::<f64>()
    }

    /// The fields that say much and seldom agree.
    pub(super) fn weak(&self) -> impl Iterator<Item = usize> + Clone {
        (0..self.profiles.len())
            .filter(move |field| self.firmness[*field] < AGREES && is_telling(&self.profiles[*field]))
    }

    /// The fields that say much and seldom agree, though `others` agree on them. Few records need have them.
    pub(super) fn differing_from(&self, others: &Self) -> impl Iterator<Item = &Profile> + Clone {
        let firmness = self.firmness.iter().zip(&others.firmness);
        let differing = firmness.map(|(ours, theirs)| *ours < AGREES && *theirs > AGREES);
        self.profiles.iter().zip(differing).filter(|(own, differs)| *differs && own.bits > 4.0).map(|(own, _)| own)
    }

    /// Whether they agree about as firmly as `others` in every field, even one that says as little as a size.
    /// A name need only agree, if they agree as well on a near-unique text that repeats it, such as an email address.
    /// Beside that text it counts for little, so a kinship that is meant to differ in it fills with noisy duplicates.
    pub(super) fn agrees_as_well_as(&self, others: &Self) -> bool {
        let fields = || 0..self.profiles.len();
        let as_well = |field: usize| self.firmness[field] > others.firmness[field] - AS_WELL;
        let repeats = |text: usize, name: usize| {
            self.facts[text] == self.facts[name]
                && is_unique_text(&self.profiles[text])
                && self.firmness[text] > AGREES_WELL
                && as_well(text)
        };
        let is_repeated = |field: usize| {
            is_name(&self.profiles[field]) && self.firmness[field] > AGREES && fields().any(|text| repeats(text, field))
        };
        fields().all(|field| as_well(field) || is_repeated(field))
    }

    fn agrees_on(&self, holds: fn(&Profile) -> bool) -> bool {
        self.profiles
            .iter()
            .zip(&self.firmness)
            .any(|(profile, firmness)| *firmness > AGREES && is_telling(profile) && holds(profile))
    }

    pub(super) fn shares_an_address(&self) -> bool {
        self.profiles.iter().zip(&self.firmness).any(|(profile, firmness)| *firmness > AGREES && is_address(profile))
    }

    /// Whether they differ in both an address and a date, as two branches do and one thing that has moved does not.
    pub(super) fn is_elsewhere(&self) -> bool {
        let differ_in = |holds: fn(&Profile) -> bool| self.weak().any(|field| holds(&self.profiles[field]));
        differ_in(is_address) && differ_in(is_date) && !self.shares_an_address() && !self.agrees_on(is_date)
    }

    /// Whether they agree on an address, and on no date or near-unique text, such as an email address.
    pub(super) fn shares_only_an_address(&self) -> bool {
        let vouches = |profile: &Profile| is_date(profile) || is_unique_text(profile) && !is_name(profile);
        self.shares_an_address() && !self.agrees_on(vouches)
    }

    /// The text that says most, if the other fields that agree could not single a thing out without it.
    pub(super) fn title_alone(&self) -> Option<usize> {
        let (title, profile) = self.profiles.iter().enumerate().max_by(|a, b| a.1.says().total_cmp(&b.1.says()))?;
        let others = (0..self.profiles.len()).filter(|field| *field != title && self.firmness[*field] > AGREES);
        let is_needed = others.map(|field| self.profiles[field].bits).sum::<f64>() < 1.5 * profile.holders.log2();
        (profile.shape == Shape::Text && !is_address(profile) && is_needed && !self.agrees_on(is_date)).then_some(title)
    }

    /// Whether they agree well on far more than chance would allow, with a date or a near-unique text among it. Any
    /// fields that differ then belong to the record and not to the thing.
    pub(super) fn is_vouched_for(&self) -> bool {
        let identity = |field: usize| {
            let profile = &self.profiles[field];
            if self.firmness[field] > AGREES_WELL { profile.bits / profile.holders.log2() } else { 0.0 }
        };
        sum_of_facts(&self.facts, identity) > PLAIN_IDENTITIES && self.agrees_on(vouches) && !self.is_elsewhere()
    }

    /// Whether several fields with digits are always nearly the same and never quite, as serial numbers are.
    pub(super) fn is_serial(&self) -> bool {
        let is_serial = |(field, profile): &(usize, &Profile)| {
            profile.is_nearly_unique()
                && profile.digits > 0.05
                && self.equal[*field] < NEVER_EQUAL
                && self.firmness[*field] > 0.4
        };
        self.profiles.iter().enumerate().filter(is_serial).count() > 1
    }

    /// Whether the field that says most is never equal, and the fields that do agree could not single a thing out.
    pub(super) fn lacks_identity(&self) -> bool {
        let fields = || self.profiles.iter().enumerate();
        let firm = || fields().filter(|(field, profile)| self.firmness[*field] > AGREES_WELL && profile.bits > 2.0);
        let singles_out = |(field, profile): (usize, &Profile)| {
            self.equal[field] > NEVER_EQUAL && profile.bits > SINGLES_OUT * (profile.holders / profile.filled).log2()
        };
        // A long text may be worded a little differently every time.
        let is_reworded = |(field, profile): (usize, &Profile)| profile.length > 25.0 && self.firmness[field] > 0.5;
        fields().any(|(field, profile)| {
            profile.is_nearly_unique() && profile.filled > 0.5 && self.equal[field] < NEVER_EQUAL
        }) && !fields().filter(|(_, profile)| profile.is_nearly_unique()).any(is_reworded)
            && (firm().count() < 2 || !firm().any(singles_out))
    }
}

pub(super) fn is_telling(profile: &Profile) -> bool {
    profile.bits > 4.0 && profile.filled > 0.3
}

pub(super) fn is_words(profile: &Profile) -> bool {
    matches!(profile.shape, Shape::Name | Shape::Text) && profile.length < 40.0
}

pub(super) fn is_name(profile: &Profile) -> bool {
    is_words(profile) && profile.digits < 0.02
}

/// Whether relatives seldom share it.
pub(super) fn vouches(profile: &Profile) -> bool {
    is_date(profile) || is_unique_text(profile)
}

/// A code that nearly every thing has one of its own of.
pub(super) fn is_identifier(profile: &Profile) -> bool {
    profile.shape == Shape::Code && profile.is_nearly_unique()
}

pub(super) fn is_date(profile: &Profile) -> bool {
    profile.shape == Shape::Date
}

pub(super) fn is_unique_text(profile: &Profile) -> bool {
    profile.shape == Shape::Text && profile.is_nearly_unique() && !is_address(profile)
}

/// Two or three words that nearly every record has its own of.
pub(super) fn is_full_name(profile: &Profile) -> bool {
    is_name(profile) && is_unique_text(profile) && profile.length < 24.0
}

/// Words with a number: the kind of value that one thing has several of over time.
pub(super) fn is_address(profile: &Profile) -> bool {
    is_words(profile)
        && profile.digits < 0.35
        && profile.numbered > 0.6
        && profile.bits > SINGLES_OUT * profile.holders.log2()
}
