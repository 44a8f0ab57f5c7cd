//! A stretch of the program's memory that an operation has on loan.

use std::mem::MaybeUninit;

use super::copy::{copy, shift};

/// Contiguous bytes that stay valid until the operation that holds them ends.
#[derive(Clone, Copy, Debug)]
pub struct Region {
    start: *mut u8,
    bytes: usize,
}

// SAFETY: whoever makes a region gives up its bytes to the operation, on whichever thread that goes on.
unsafe impl Send for Region {}
// SAFETY: as above.
unsafe impl Sync for Region {}

impl Region {
    /// No bytes.
    pub const EMPTY: Self = Self { start: std::ptr::dangling_mut(), bytes: 0 };

    /// Lends `bytes` from `start`.
    ///
    /// # Safety
    /// Until the operation that gets the region ends, the bytes must stay readable and unchanged or, if
    /// the operation writes them, writable and untouched by anything else. A window is the exception: others may
    /// touch it at once, so its bytes are only copied or combined as plain data.
    #[inline]
    pub const unsafe fn new(start: *mut u8, bytes: usize) -> Self {
        Self { start, bytes }
    }

    /// The first byte.
    #[inline]
    pub fn start(self) -> *mut u8 {
        self.start
    }

    /// The length in bytes.
    #[inline]
    pub fn bytes(self) -> usize {
        self.bytes
    }

    /// The `bytes` from `offset`, which must lie inside.
    #[inline]
    pub fn part(self, offset: usize, bytes: usize) -> Self {
        assert!(offset <= self.bytes && bytes <= self.bytes - offset);
        Self { start: self.start.wrapping_add(offset), bytes }
    }

    /// Fills `out` with the bytes from `offset`.
    #[inline(always)]
    pub fn read(self, offset: usize, out: &mut [MaybeUninit<u8>]) {
        // SAFETY: the part is on loan, and cannot overlap an exclusive slice.
        unsafe { copy(self.part(offset, out.len()).start, out.as_mut_ptr().cast(), out.len()) }
    }

    /// Fills `out` from the start, past the caches.
    pub fn read_through(self, out: &mut [MaybeUninit<u8>]) {
        // SAFETY: as above.
        unsafe { super::bypass::copy(self.part(0, out.len()).start, out.as_mut_ptr().cast(), out.len()) }
    }

    /// Stores `bytes` at `offset`.
    #[inline(always)]
    pub fn write(self, offset: usize, bytes: &[u8]) {
        // SAFETY: the part is on loan for writing, so no slice covers it.
        unsafe { copy(bytes.as_ptr(), self.part(offset, bytes.len()).start, bytes.len()) }
    }

    /// The same, past the caches.
    pub fn write_through(self, offset: usize, bytes: &[u8]) {
        // SAFETY: as above.
        unsafe { super::bypass::copy(bytes.as_ptr(), self.part(offset, bytes.len()).start, bytes.len()) }
    }

    /// As [`copy_from`](Self::copy_from), past the caches unless the two overlap.
    pub fn copy_through(self, source: Self) {
        if self.start.addr().abs_diff(source.start.addr()) < self.bytes {
            return self.copy_from(source);
        }
        // SAFETY: both are on loan, and apart.
        unsafe { super::bypass::copy(source.part(0, self.bytes).start, self.start, self.bytes) }
    }

    /// Fills this region from the start of `source`.
    #[inline(always)]
    pub fn copy_from(self, source: Self) {
        // SAFETY: both are on loan.
        unsafe { shift(source.part(0, self.bytes).start, self.start, self.bytes) }
    }
}
