//! Asking for memory ahead of its use.
//!
//! Matching reads a few words from each of many far-apart places. One at a time, each read waits for main memory;
//! asked for in groups, they wait together.

/// How many entities or pairs to ask for at a time: enough to hide the wait, and few enough to stay in cache.
pub(super) const GROUP: usize = 64;

/// Hints that an item, if there is one, will be read soon. It does nothing where stable Rust has no such hint.
#[inline(always)]
pub(super) fn prefetch<T>(items: &[T], index: usize) {
    let _address = items.as_ptr().wrapping_add(index);
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has SSE, and a prefetch cannot fault, whatever its address.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(_address.cast());
    }
}
