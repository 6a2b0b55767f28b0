//! Loops compiled for several generations of processor, of which the best is chosen at run time.

/// Runs `kernel` with every instruction that this processor has. Mark the closure `#[inline(always)]`, and all that it
/// calls: only inlined code is compiled again.
#[inline(always)]
pub(crate) fn vectorised<T>(kernel: impl FnOnce() -> T) -> T {
    fearless_simd::dispatch!(fearless_simd::Level::new(), _simd => kernel())
}
