//! The copy kernel of the fast path.

use std::ptr;

/// Copies `bytes`; up to 16 of them without a call.
///
/// # Safety
/// As [`ptr::copy_nonoverlapping`], but either pointer may be null if `bytes` is 0.
#[inline(always)]
pub unsafe fn copy(from: *const u8, to: *mut u8, bytes: usize) {
    // SAFETY: each arm stays inside the first `bytes` of both.
    unsafe {
        match bytes {
            8..=16 => both_ends::<8>(from, to, bytes),
            17.. => ptr::copy_nonoverlapping(from, to, bytes),
            4..=7 => both_ends::<4>(from, to, bytes),
            2..=3 => both_ends::<2>(from, to, bytes),
            1 => ptr::copy_nonoverlapping(from, to, 1),
            0 => {}
        }
    }
}

/// Copies the first and the last `N` of `bytes`, which covers any length from `N` to twice that.
#[inline(always)]
unsafe fn both_ends<const N: usize>(from: *const u8, to: *mut u8, bytes: usize) {
    // SAFETY: the caller gives at least `N` bytes.
    unsafe {
        ptr::copy_nonoverlapping(from, to, N);
        ptr::copy_nonoverlapping(from.add(bytes - N), to.add(bytes - N), N);
    }
}
