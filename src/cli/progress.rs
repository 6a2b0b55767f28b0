//! A progress bar on standard error, drawn only on a terminal.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};

use super::terminal::plain;
use crate::Progress;

const SURVEYING: &str = "{spinner} {prefix}: looking at its files";
const READING: &str = "{spinner} {prefix} [{bar:30}] {human_pos} of {human_len} rows, {elapsed}";
const STREAMING: &str = "{spinner} {prefix}: {human_pos} rows, {elapsed}";

pub(super) struct Bar(ProgressBar);

impl Bar {
    pub(super) fn new() -> Self {
        let bar = ProgressBar::no_length();
        if !bar.is_hidden() {
            bar.enable_steady_tick(Duration::from_millis(100));
        }
        Self(bar)
    }

    pub(super) fn clear(&self) {
        self.0.finish_and_clear();
    }

    fn show(&self, template: &str) {
        self.0.set_style(
            ProgressStyle::with_template(template)
                .unwrap_or_else(|_| ProgressStyle::default_bar())
                .progress_chars("=> "),
        );
    }
}

impl Progress for Bar {
    fn surveying(&self, step: &str) {
        self.0.set_prefix(plain(step));
        self.show(SURVEYING);
    }

    fn reading(&self, records: Option<u64>) {
        self.0.reset();
        self.0.set_length(records.unwrap_or_default());
        self.show(if records.is_some() { READING } else { STREAMING });
    }

    fn advance(&self, records: u64) {
        self.0.inc(records);
    }
}
