//! The copy kernels of the fast path.

use std::ptr;

#[cfg(not(target_arch = "x86_64"))]
use ptr::copy_nonoverlapping as copy_block;

#[cfg(target_arch = "x86_64")]
use super::x86::copy as copy_block;

/// From this length, the processor's own block copy beats a loop of vectors.
const BLOCK_BYTES: usize = 1 << 10;

/// Room for a short payload inside a queue's entry.
#[repr(align(8))]
pub struct ShortBytes(pub [u8; 32]);

impl ShortBytes {
    /// Starts with `bytes`, if they fit.
    #[inline(always)]
    pub fn new(bytes: &[u8]) -> Option<Self> {
        let mut short = Self([0; _]);
        // SAFETY: the room was just checked.
        unsafe { copy(bytes.as_ptr(), short.0.get_mut(..bytes.len())?.as_mut_ptr(), bytes.len()) };
        Some(short)
    }
}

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
            17..BLOCK_BYTES => ptr::copy_nonoverlapping(from, to, bytes),
            BLOCK_BYTES.. => copy_block(from, to, bytes),
            4..=7 => both_ends::<4>(from, to, bytes),
            2..=3 => both_ends::<2>(from, to, bytes),
            1 => ptr::copy_nonoverlapping(from, to, 1),
            0 => {}
        }
    }
}

/// The same for ranges that may overlap.
///
/// # Safety
/// As [`ptr::copy`].
#[inline(always)]
pub unsafe fn shift(from: *const u8, to: *mut u8, bytes: usize) {
    // SAFETY: the caller's promise.
    unsafe {
        if from.addr().abs_diff(to.addr()) >= bytes {
            copy(from, to, bytes)
        } else {
            ptr::copy(from, to, bytes)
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
