//! Telling duplicates from records that are only related.
//!
//! Slips strike fields one at a time. Where several fields differ *together* in pairs that otherwise agree, those
//! pairs are a kind of their own: people who moved, members of a household, variants of a product. Statistics find
//! such a kinship. Whether it is one thing or two is judged from what its differing fields are like.

use super::character::{AGREES, Character, is_address, is_date, is_identifier, is_name, is_telling};
use super::column::{Profile, Shape};
use super::learn::{Bound, Learner};
use super::level::Level;
use super::shares::Count;

/// Two fields differ together if one's differing multiplies the odds of the other's by this much.
const LEAST_ODDS_RATIO: f64 = 8.0;
const LEAST_DRAWS: f64 = 6.0;
/// How many pairs of fields are followed up in the search for a kinship that is new.
const TRIED: usize = 8;
/// Records of one thing agree firmly on at least this share of what they say.
const LEAST_FIRMNESS: f64 = 0.36;
/// Things move more often than they change in other ways, and more of their fields change when they do.
const FOR_A_MOVE: Allowance = Allowance { pairs: 2.0, firmness: 0.28 };
const FOR_OTHER_CHANGES: Allowance = Allowance { pairs: 0.6, firmness: 0.42 };
/// A kinship that is this much commoner across sources than within them may come from the sources' overlap, and one
/// that is this much commoner must.
const ACROSS_SOURCES: f64 = 3.0;
const ONLY_ACROSS_SOURCES: f64 = 10.0;
/// The most that duplicates are believed to have quite unlike names.
const NAME_UNLIKE: f64 = 0.12;

/// Beside plain duplicates, the most pairs and the least firmness that a kinship of one thing may have.
struct Allowance {
    pairs: f64,
    firmness: f64,
}

/// A kinship whose pairs are so far believed to be of another.
pub(super) struct Hidden {
    pub within: usize,
    /// For each field, whether it agrees or differs.
    pub bounds: Vec<Bound>,
    /// Of the other's pairs.
    pub share: f32,
}

/// For each field, the pairs of a kinship that agree firmly on it and that do not, among those that are `chosen`.
fn tally(learner: &Learner, kinship: usize, chosen: impl Fn(&[Level]) -> bool) -> Vec<[Count; 2]> {
    let mut counts = vec![[Count::default(); 2]; learner.population.profiles.len()];
    for (pair, beliefs) in learner.open.iter().filter(|(_, beliefs)| beliefs[kinship] > 1e-3) {
        let (levels, weight) = (learner.sample.levels(*pair), learner.sample.pairs[*pair].weight);
        if chosen(levels) {
            let present = counts.iter_mut().zip(levels).filter(|(_, level)| **level != Level::MISSING);
            present.for_each(|(counts, level)| {
                counts[usize::from(!level.is_firm())].add(f64::from(beliefs[kinship]), weight)
            });
        }
    }
    counts
}

fn is(levels: &[Level], field: usize, firm: bool) -> bool {
    levels[field] != Level::MISSING && levels[field].is_firm() == firm
}

/// The plainest hidden kinship. Among duplicates it shows as two fields that differ together. Among other kin it shows
/// as two of their differing fields that agree together.
pub(super) fn find(learner: &Learner) -> Option<Hidden> {
    let mut found: Vec<(f64, usize, [usize; 2], f64)> = Vec::new();
    for (within, kin) in learner.kin.iter().enumerate() {
        let fields: Vec<usize> = (0..kin.bounds.len()).filter(|field| kin.bounds[*field] != Bound::Agrees).collect();
        for (place, &first) in fields.iter().enumerate() {
            let [agreeing, differing] =
                [true, false].map(|firm| tally(learner, within, |levels| is(levels, first, firm)));
            for &second in &fields[..place] {
                let ([firm, only_first], [only_second, neither]) = (agreeing[second], differing[second]);
                let (odd, usual) = if within == 0 { (neither, firm) } else { (firm, neither) };
                let [rest, one, other] =
                    [usual, only_first, only_second].map(|count| count.pairs + 0.5 * odd.resolution());
                let all = rest + one + other + odd.pairs;
                let excess = odd.pairs - (odd.pairs + one) * (odd.pairs + other) / all;
                let is_plain =
                    odd.pairs * rest > LEAST_ODDS_RATIO * one * other && odd.draws > LEAST_DRAWS && usual.draws > 2.0;
                if is_plain && excess > 0.01 * rest.min(learner.kin[0].pairs.iter().sum()) {
                    found.push((excess, within, [first, second], odd.pairs / all));
                }
            }
        }
    }
    found.sort_by(|a, b| b.0.total_cmp(&a.0));
    let hidden = found.into_iter().take(TRIED).map(|(_, within, fields, share)| {
        let counts = tally(learner, within, |levels| fields.iter().all(|field| is(levels, *field, within != 0)));
        let plain = tally(learner, 0, |levels| fields.iter().all(|field| !is(levels, *field, false)));
        let firm_share = |[firm, other]: [Count; 2]| (firm.pairs + 0.1) / (firm.pairs + other.pairs + 0.2);
        let bound = |field: usize| {
            let (plain, chance) = (firm_share(plain[field]), learner.by_chance[field].of(Level::is_firm));
            if firm_share(counts[field]) < (plain + chance) / 2.0 - 0.02 { Bound::Differs } else { Bound::Agrees }
        };
        Hidden { within, bounds: (0..counts.len()).map(bound).collect(), share: share as f32 }
    });
    let is_new =
        |bounds: &[Bound]| bounds.contains(&Bound::Differs) && learner.kin.iter().all(|kin| kin.bounds != bounds);
    hidden.into_iter().find(|hidden| is_new(&hidden.bounds))
}

/// Where little but a title tells things apart, two fields cannot be seen to differ together. Pairs whose titles are
/// only somewhat alike, such as two papers by the same authors, are then set apart if they are many.
pub(super) fn find_other_titles(learner: &mut Learner) -> Option<Hidden> {
    let title = Character::of(&learner.kin[0], learner).title_alone()?;
    let share = learner.kin[0].shares[title].of(|level| !level.is_firm());
    let bounds =
        (0..learner.kin[0].bounds.len()).map(|field| if field == title { Bound::Differs } else { Bound::Agrees });
    let hidden = Hidden { within: 0, bounds: bounds.collect(), share: (share - NAME_UNLIKE) as f32 };
    (share > 2.0 * NAME_UNLIKE).then(|| {
        learner.kin[0].bounds[title] = Bound::FirmAtLeast(1.0 - NAME_UNLIKE / 2.0);
        hidden
    })
}

/// Whether the duplicates are nearly all across sources.
pub(super) fn is_overlap(learner: &Learner) -> bool {
    Character::of(&learner.kin[0], learner).across_sources > ONLY_ACROSS_SOURCES
}

/// Decides of each kinship whether it is one thing or two.
pub(super) fn judge(learner: &mut Learner) {
    let duplicates = Character::of(&learner.kin[0], learner);
    for number in 1..learner.kin.len() {
        let kin = Character::of(&learner.kin[number], learner);
        let differing = kin.differing_from(&duplicates);
        let has = |holds: fn(&Profile) -> bool| differing.clone().any(holds);
        let Allowance { pairs, firmness } = if has(is_address) { FOR_A_MOVE } else { FOR_OTHER_CHANGES };
        // Pairs that agree wherever the duplicates do, and on much, are more duplicates however many they are.
        let is_plain = kin.agrees_as_well_as(&duplicates) && kin.is_vouched_for();
        let is_common = kin.pairs > pairs * duplicates.pairs && !is_plain;
        let is_another = kin.overall_firmness() < firmness * duplicates.overall_firmness()
            || has(is_date) && (has(is_name) || has(is_identifier) || kin.shares_an_address())
            || has(is_name) && (kin.shares_only_an_address() || has(is_identifier) && kin.shares_an_address())
            || kin.title_alone().is_some_and(|title| kin.firmness[title] < AGREES)
            || kin.lacks_identity()
            || is_common;
        // Where sources have few duplicates of their own, what is as common within them is not duplicates either.
        let is_everywhere = duplicates.across_sources > ONLY_ACROSS_SOURCES && kin.across_sources < ACROSS_SOURCES;
        learner.weights.kinships[number].is_same =
            kin.across_sources > ONLY_ACROSS_SOURCES || !is_everywhere && !is_another;
    }
}

/// Where there are no duplicates, the closest kinship is taken for them. These are the fields that give it away.
/// A few fields that differ in any two records, such as when each was entered, do not.
pub(super) fn mistaken_for_duplicates(learner: &Learner) -> Option<Vec<usize>> {
    let kin = Character::of(&learner.kin[0], learner);
    let says = |field: usize| kin.profiles[field].says();
    let weak_share = kin.weak().map(says).sum::<f64>() / (0..kin.profiles.len()).map(says).sum::<f64>();
    let names_differ = kin.weak().any(|field| is_name(&kin.profiles[field])) && weak_share > 0.12;
    let differ_too_much =
        (kin.overall_firmness() < LEAST_FIRMNESS || names_differ || kin.is_elsewhere()) && !kin.is_vouched_for();
    let is_mistaken =
        kin.across_sources < ACROSS_SOURCES && (differ_too_much || kin.lacks_identity() || kin.is_serial());
    is_mistaken.then(|| (0..kin.profiles.len()).filter(|field| kin.equal[*field] < 0.4).collect())
}

/// Kin that differ in just one field look no different from duplicates. So it is assumed that a field on which
/// duplicates agree at all is seldom quite unlike, and a name least of all. If more pairs than that share an address
/// and no name, with nothing else to vouch for them, they are returned as neighbours.
pub(super) fn bound_duplicates(learner: &mut Learner) -> Option<Hidden> {
    let (profiles, duplicates) = (learner.population.profiles, Character::of(&learner.kin[0], learner));
    let kin = &mut learner.kin[0];
    let fields =
        || (0..profiles.len()).filter(|field| is_telling(&profiles[*field]) && duplicates.firmness[*field] > 0.1);
    for field in fields().filter(|field| profiles[*field].shape != Shape::Amount) {
        if kin.bounds[field] == Bound::Free {
            kin.bounds[field] =
                Bound::UnlikeAtMost(if is_name(&profiles[field]) { NAME_UNLIKE } else { 2.0 * NAME_UNLIKE });
        }
    }
    let unlike = fields()
        .filter(|field| is_name(&profiles[*field]))
        .map(|field| (kin.shares[field].of(|level| !level.is_firm()), field));
    let (share, name) = unlike.max_by(|a, b| a.0.total_cmp(&b.0))?;
    let bounds = (0..profiles.len()).map(|field| if field == name { Bound::Chance } else { Bound::Agrees }).collect();
    (share > 2.0 * NAME_UNLIKE && duplicates.shares_only_an_address()).then(|| {
        kin.bounds[name] = Bound::UnlikeAtMost(NAME_UNLIKE / 3.0);
        Hidden { within: 0, bounds, share: share as f32 / 2.0 }
    })
}
