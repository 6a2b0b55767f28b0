//! The time that rules take for now. Every process that compiles a batch's rules must take the same.

use std::cell::Cell;

thread_local! {
    static STOPPED_AT: Cell<Option<i64>> = const { Cell::new(None) };
}

/// In microseconds since 1970.
pub(crate) fn now() -> i64 {
    STOPPED_AT.get().unwrap_or_else(|| chrono::Utc::now().timestamp_micros())
}

/// Calls `compile` with this thread's clock stopped at `instant`.
pub(crate) fn stopped_at<T>(instant: i64, compile: impl FnOnce() -> T) -> T {
    struct Restart(Option<i64>);
    impl Drop for Restart {
        fn drop(&mut self) {
            STOPPED_AT.set(self.0);
        }
    }
    let _restart = Restart(STOPPED_AT.replace(Some(instant)));
    compile()
}
