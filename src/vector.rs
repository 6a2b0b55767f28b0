//! Getting the most from the processor: instructions chosen at run time, and memory asked for ahead of its use.

/// Runs `kernel` with every instruction that this processor has. Mark the closure `#[inline(always)]`, and all that it
/// calls: only inlined code is compiled again.
#[inline(always)]
pub(crate) fn vectorised<T>(kernel: impl FnOnce() -> T) -> T {
    fearless_simd::dispatch!(fearless_simd::Level::new(), _simd => kernel())
}

/// Starts to bring `items[index]` into cache, without waiting for it. The index may be out of bounds.
///
/// Reads from far-apart places each wait for main memory. Asked for in groups, they wait together.
#[inline(always)]
pub(crate) fn prefetch<T: Copy>(items: &[T], index: usize) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has SSE, and a prefetch neither reads nor faults, whatever the address.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(items.as_ptr().wrapping_add(index).cast());
    }
    // A load that nothing waits for does nearly as well.
    #[cfg(not(target_arch = "x86_64"))]
    std::hint::black_box(items.get(index).copied());
}
