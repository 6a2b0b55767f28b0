//! How one field's levels are shared out among the pairs of a kinship, and the weights that follow.

use super::column::Profile;
use super::level::{BANDS, GRADES, KINDS, Level, Likeness};
use super::weights::FieldWeights;

/// What is assumed of a kinship counts for as much as this many observed pairs.
const ASSUMED_PAIRS: f64 = 12.0;
/// How often a field of two duplicates is assumed to agree only by chance.
const ASSUMED_AT_CHANCE: f64 = 0.1;
/// Too few to go by.
const FEW_DRAWS: f64 = 3.0;

/// Pairs, counted both as the sample's draws and as the pairs that those stand for.
#[derive(Clone, Copy, Default)]
pub(super) struct Count {
    pub draws: f64,
    pub pairs: f64,
}

impl Count {
    pub(super) fn add(&mut self, share: f64, weight: f64) {
        self.draws += share;
        self.pairs += share * weight;
    }

    /// How many pairs a draw stands for, on average.
    pub(super) fn resolution(self) -> f64 {
        if self.draws > 1e-9 { self.pairs / self.draws } else { 1.0 }
    }

    fn sum(counts: &[Self]) -> Self {
        let add = |sum: Self, count: &Self| Self { draws: sum.draws + count.draws, pairs: sum.pairs + count.pairs };
        counts.iter().fold(Self::default(), add)
    }
}

/// What some pairs show of a field, with next to nothing assumed.
#[derive(Clone, Copy)]
pub(super) struct Seen {
    /// How often its values are equal, and how often they agree firmly.
    pub equal: f64,
    pub firm: f64,
}

impl Seen {
    pub(super) fn of(counts: &[Count]) -> Self {
        let all = Count::sum(&counts[..Level::COUNT]);
        let share = |holds: fn(Level) -> bool, assumed_draws: f64| {
            let pairs: f64 = Level::all().filter(|level| holds(*level)).map(|level| counts[level.index()].pairs).sum();
            (pairs + assumed_draws * all.resolution()) / (all.pairs + assumed_draws * all.resolution())
        };
        Self { equal: share(Level::is_equal, 0.25), firm: share(Level::is_firm, 1.5) }
    }
}

/// For each level, its share of the pairs that have both values.
#[derive(Clone)]
pub(super) struct Shares(Vec<f64>);

/// The assumed share of each likeness among duplicates.
fn assumed_share(level: Level) -> f64 {
    let share = match level.likeness() {
        Some(Likeness::Equal) => 0.68,
        Some(Likeness::Slip) => 0.11,
        Some(Likeness::Shortened) => 0.05,
        Some(Likeness::TwoSlips | Likeness::Highest | Likeness::Higher) => 0.03,
        Some(Likeness::High | Likeness::Swapped) => 0.02,
        Some(Likeness::Low | Likeness::Lower | Likeness::Lowest) => 0.008,
        Some(Likeness::Unlike) | None => 0.0,
    };
    if level.parts_conflict() { share / 20.0 } else { share }
}

impl Shares {
    /// Among `all` pairs.
    pub(super) fn by_chance(all: &[Count]) -> Self {
        let present = Count::sum(&all[..Level::COUNT]).pairs.max(1.0);
        Self(all[..Level::COUNT].iter().map(|count| count.pairs / present).collect())
    }

    /// Among duplicates, before any is seen. `bands` has the share of the records whose value is in each.
    pub(super) fn assumed(by_chance: &Self, bands: &[f64; BANDS]) -> Self {
        let assume = |level: Level| {
            let band = match (level.likeness(), level.band()) {
                (Some(Likeness::Equal), band) => bands[band],
                (_, band) if band % 2 == 0 => bands[band] + bands[band + 1],
                _ => 0.0,
            };
            (1.0 - ASSUMED_AT_CHANCE) * assumed_share(level) * band + ASSUMED_AT_CHANCE * by_chance.0[level.index()]
        };
        Self(Level::all().map(assume).collect())
    }

    /// The shares that were `observed`, filled in by these where the observations are few.
    pub(super) fn updated(&self, observed: &[Count]) -> Self {
        let blend = |part: Count, whole: Count, assumed: f64| {
            (part.pairs / whole.resolution() + ASSUMED_PAIRS * assumed) / (whole.draws + ASSUMED_PAIRS)
        };
        let (total, mut shares) = (Count::sum(&observed[..Level::COUNT]), Vec::with_capacity(Level::COUNT));
        for (observed, assumed) in observed.chunks(BANDS).zip(self.0.chunks(BANDS)) {
            let (kind, assumed_kind) = (Count::sum(observed), assumed.iter().sum::<f64>().max(1e-12));
            let share = blend(kind, total, assumed_kind);
            shares.extend(
                observed.iter().zip(assumed).map(|(band, assumed)| share * blend(*band, kind, assumed / assumed_kind)),
            );
        }
        Self(shares)
    }

    /// The same, but that the levels for which `holds` have a share from `least` to `most` between them.
    pub(super) fn bounded(&self, holds: impl Fn(Level) -> bool, least: f64, most: f64) -> Self {
        let (inside, outside) = (self.of(&holds).max(1e-12), self.of(|level| !holds(level)).max(1e-12));
        let wanted = (inside / (inside + outside)).clamp(least, most);
        let scale = |level: Level| if holds(level) { wanted / inside } else { (1.0 - wanted) / outside };
        Self(Level::all().map(|level| self.0[level.index()] * scale(level)).collect())
    }

    /// The share that `model` gives each likeness, divided among the bands as it is here.
    pub(super) fn with_likenesses_of(&self, model: &Self) -> Self {
        let scaled = self.0.chunks(BANDS).zip(model.0.chunks(BANDS)).flat_map(|(own, model)| {
            let scale = model.iter().sum::<f64>() / own.iter().sum::<f64>().max(1e-300);
            own.iter().map(move |share| share * scale)
        });
        Self(scaled.collect())
    }

    pub(super) fn of(&self, holds: impl Fn(Level) -> bool) -> f64 {
        Level::all().filter(|level| holds(*level)).map(|level| self.0[level.index()]).sum()
    }

    /// Weighs the shares against those of the `unrelated` among `all` pairs.
    pub(super) fn weights(&self, all: &[Count], unrelated: &[f64], profile: &Profile, is_same: bool) -> FieldWeights {
        let total = unrelated.iter().sum::<f64>().max(1.0);
        // Half a draw is added, since the sample cannot show that there are fewer.
        let ratio = |levels: std::ops::Range<usize>| {
            let pairs =
                unrelated[levels.clone()].iter().sum::<f64>() + 0.5 * Count::sum(&all[levels.clone()]).resolution();
            self.0[levels].iter().sum::<f64>() * total / pairs
        };
        let kinds: Vec<f64> = (0..KINDS).map(|kind| ratio(kind * BANDS..(kind + 1) * BANDS)).collect();
        let drawn: Vec<f64> = all.chunks(BANDS).map(|kind| Count::sum(kind).draws).collect();
        let equal_share: f64 = self.0[..BANDS].iter().sum();
        let seen = |level: usize| (all[level].draws > 0.0).then(|| ratio(level..level + 1));
        let equal =
            |band: usize| seen(band).unwrap_or(equal_share * profile.holders / f64::from(Level(band as u16).holders()));
        let weight = |level: Level| {
            let (kind, draws) = (level.index() / BANDS, all[level.index()].draws);
            // The sample is drawn by close agreement. Where it shows little of a looser one, that may well be common.
            let of_kind = if drawn[kind] < FEW_DRAWS && !level.is_firm() { kinds[kind].min(1.0) } else { kinds[kind] };
            let own = seen(level.index()).map_or(of_kind, |own| if draws < FEW_DRAWS { own.min(of_kind) } else { own });
            // For one thing, no likeness says more than being equal, or less than being unlike.
            match level.likeness() {
                Some(Likeness::Equal) => equal(level.band()).max(if is_same { 1.0 } else { 0.0 }),
                _ if !is_same => own,
                Some(Likeness::Unlike) => own.min(1.0),
                _ => own.min(equal(level.band()).max(1.0)).max(kinds[KINDS - 2].min(1.0)),
            }
        };
        let bits = |ratio: f64| ratio.max(1e-4).log2() as f32;
        let grades = GRADES.map(|grade| bits(self.of(|level| level.grade() == Some(grade))));
        FieldWeights { levels: Level::all().map(|level| bits(weight(level))).collect(), grades }
    }
}
