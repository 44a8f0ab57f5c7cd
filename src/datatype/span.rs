//! The program's data as the protocols see it: a stream of bytes to read or to fill, at any offset.
#![allow(unsafe_code)]

use std::mem::MaybeUninit;

use crate::memory::Region;

/// Data to send.
#[derive(Clone, Debug)]
pub struct Source {
    region: Region,
}

impl Source {
    /// No data.
    pub const EMPTY: Self = Self { region: Region::EMPTY };

    /// The `bytes` from `start`.
    ///
    /// # Safety
    /// They must stay readable and unchanged until the operation that gets them ends.
    #[inline]
    pub unsafe fn contiguous(start: *const u8, bytes: usize) -> Self {
        // SAFETY: the caller's promise; a source never writes.
        Self { region: unsafe { Region::new(start.cast_mut(), bytes) } }
    }

    /// The length of the packed stream.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.region.bytes()
    }

    /// The memory itself, if it is the packed stream.
    #[inline]
    pub fn region(&self) -> Option<Region> {
        Some(self.region)
    }

    /// Fills all of `out` with the stream from `offset`.
    #[inline]
    pub fn pack(&self, offset: usize, out: &mut [MaybeUninit<u8>]) {
        self.region.read(offset, out);
    }

    /// The same stream in memory of its own, which lives as long as the result or a clone of it.
    pub fn to_owned_copy(&self) -> Self {
        todo!()
    }
}

/// Room for data to arrive in.
#[derive(Clone, Debug)]
pub struct Target {
    region: Region,
}

impl Target {
    /// No room.
    pub const EMPTY: Self = Self { region: Region::EMPTY };

    /// The `bytes` from `start`.
    ///
    /// # Safety
    /// They must stay writable, and nothing else may touch them, until the operation that gets them ends.
    #[inline]
    pub unsafe fn contiguous(start: *mut u8, bytes: usize) -> Self {
        // SAFETY: the caller's promise.
        Self { region: unsafe { Region::new(start, bytes) } }
    }

    /// The length of the packed stream that fits.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.region.bytes()
    }

    /// The memory itself, if it is the packed stream.
    #[inline]
    pub fn region(&self) -> Option<Region> {
        Some(self.region)
    }

    /// Stores the part of the stream that starts at `offset`. It must fit.
    #[inline]
    pub fn unpack(&self, offset: usize, bytes: &[u8]) {
        self.region.write(offset, bytes);
    }
}
