//! The outcomes of comparing two values. Each has a weight of its own.

/// How two values are alike, closest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Likeness {
    Equal,
    /// One edit apart, or the same words in another order.
    Slip,
    /// One is an abbreviation or a part of the other.
    Shortened,
    TwoSlips,
    Highest,
    Higher,
    High,
    /// One of them is in another field of the other record.
    Swapped,
    Low,
    Lower,
    Lowest,
    Unlike,
}

const LIKENESSES: [Likeness; 12] = {
    use Likeness::*;
    [Equal, Slip, Shortened, TwoSlips, Highest, Higher, High, Swapped, Low, Lower, Lowest, Unlike]
};

/// Agreeing on a rare value says more than agreeing on a common one, so values are banded by how many records hold them.
pub(super) const BANDS: usize = 20;
/// Bands up to this one hold at most 16 records.
const LAST_RARE_BAND: usize = 3;
/// How many groups of [`BANDS`] levels there are.
pub(super) const KINDS: usize = 2 * LIKENESSES.len();

/// A likeness, whether a number or a word of the values conflicts, and a band.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Level(pub u16);

/// The coarse grades of agreement between which fields are found to depend on one another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Grade {
    Rare,
    Common,
    Close,
    Loose,
}

pub(super) const GRADES: [Grade; 4] = [Grade::Rare, Grade::Common, Grade::Close, Grade::Loose];

impl Level {
    /// A record has no value. That is no evidence either way.
    pub(super) const MISSING: Self = Self((KINDS * BANDS) as u16);
    /// How many levels there are, but for [`MISSING`](Self::MISSING).
    pub(super) const COUNT: usize = KINDS * BANDS;

    /// `count` records hold the commoner of the two values.
    pub(super) fn new(likeness: Likeness, parts_conflict: bool, count: u32) -> Self {
        let band = ((count.max(2) - 1).ilog2() as usize).min(BANDS - 1);
        // Fewer pairs are alike than equal, too few to learn as many bands from.
        let band = if likeness == Likeness::Equal { band } else { band & !1 };
        Self(((2 * likeness as usize + usize::from(parts_conflict)) * BANDS + band) as u16)
    }

    pub(super) fn all() -> impl Iterator<Item = Self> {
        (0..Self::COUNT as u16).map(Self)
    }

    pub(super) fn index(self) -> usize {
        usize::from(self.0)
    }

    pub(super) fn band(self) -> usize {
        self.index() % BANDS
    }

    /// About how many records hold the value.
    pub(super) fn holders(self) -> f32 {
        1.5 * (self.band() as f32).exp2() + 0.5
    }

    pub(super) fn likeness(self) -> Option<Likeness> {
        LIKENESSES.get(self.index() / BANDS / 2).copied()
    }

    pub(super) fn parts_conflict(self) -> bool {
        self.index() / BANDS % 2 == 1
    }

    pub(super) fn grade(self) -> Option<Grade> {
        match self.likeness()? {
            Likeness::Equal if self.band() <= LAST_RARE_BAND => Some(Grade::Rare),
            Likeness::Equal => Some(Grade::Common),
            Likeness::Unlike => None,
            likeness if likeness < Likeness::Low => Some(Grade::Close),
            _ => Some(Grade::Loose),
        }
    }

    pub(super) fn is_equal(self) -> bool {
        self.likeness() == Some(Likeness::Equal)
    }

    /// Whether the values are one value, written carelessly at worst.
    pub(super) fn is_firm(self) -> bool {
        let is_close = |likeness| likeness <= Likeness::Higher || likeness == Likeness::Swapped;
        self.likeness().is_some_and(is_close) && (!self.parts_conflict() || self.likeness() == Some(Likeness::Slip))
    }

    /// For people to read.
    pub(super) fn describe(self) -> String {
        let words = match self.likeness() {
            None => "empty",
            Some(Likeness::Equal) => return format!("equal, in up to {} records", 2u64 << self.band()),
            Some(Likeness::Slip) => "one slip apart",
            Some(Likeness::Shortened) => "shortened",
            Some(Likeness::TwoSlips) => "two slips apart",
            Some(Likeness::Highest | Likeness::Higher) => "very alike",
            Some(Likeness::High) => "alike",
            Some(Likeness::Swapped) => "in another field",
            Some(Likeness::Low | Likeness::Lower | Likeness::Lowest) => "a little alike",
            Some(Likeness::Unlike) => "different",
        };
        format!("{words}{}", if self.parts_conflict() { ", with another number or word" } else { "" })
    }
}
