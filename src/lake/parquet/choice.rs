//! The judgements that all encoders share: when to stop trying something, and when a dictionary will not pay.

/// Skips more and more chances to try something that keeps failing, but never all of them: data changes.
#[derive(Default)]
pub(super) struct Backoff {
    to_skip: u32,
    last_skipped: u32,
}

impl Backoff {
    const MOST_SKIPPED: u32 = 32;

    /// Whether to take this chance.
    pub(super) fn should_try(&mut self) -> bool {
        let due = self.to_skip == 0;
        self.to_skip = self.to_skip.saturating_sub(1);
        due
    }

    pub(super) fn record(&mut self, paid: bool) {
        self.last_skipped = if paid { 0 } else { (self.last_skipped * 2).clamp(1, Self::MOST_SKIPPED) };
        self.to_skip = self.last_skipped;
    }
}

/// What a column chunk holds so far, and is expected to hold when it ends.
#[derive(Clone, Copy)]
pub(super) struct Outlook {
    pub(super) values_seen: usize,
    pub(super) values_expected: usize,
    /// The memory that this column's dictionary may take.
    pub(super) dictionary_bytes: usize,
}

impl Outlook {
    /// Whether the `distinct` values seen so far could have been drawn from no more than `population`.
    ///
    /// Repeats turn up long before a population is used up, as shared birthdays do. So one page is enough to tell
    /// 200,000 customers from unique ids, though in both nearly every value of that page is new.
    pub(super) fn is_within(&self, distinct: usize, population: usize) -> bool {
        if distinct > population {
            return false;
        }
        let (seen, population) = (self.values_seen as f64, population as f64);
        let expected_repeats = (seen + population * (-seen / population).exp_m1()).max(0.0);
        seen - distinct as f64 >= expected_repeats - 2.0 * expected_repeats.sqrt()
    }
}
