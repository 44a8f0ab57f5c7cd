//! Integers that C has wider or counts from 0. Each type lasts for one call, and hands back the results as it ends.

use std::cell::Cell;
use std::ffi::c_int;
use std::slice;

use smallvec::SmallVec;

use crate::constants::MPI_UNDEFINED;
use crate::{Pointer, read, write};

/// A negative length gives none, and the C function then reports it.
#[inline]
unsafe fn cells<'a>(start: Pointer, length: c_int) -> &'a [Cell<c_int>] {
    // SAFETY: the caller's promise. An array of no length may have no address.
    if length > 0 { unsafe { slice::from_raw_parts(start.cast(), length as usize) } } else { &[] }
}

/// Handles or addresses in 64 bits. Up to `N` need no allocation.
pub struct Widened<'a, const N: usize> {
    narrow: &'a [Cell<c_int>],
    wide: SmallVec<i64, N>,
}

impl<const N: usize> Widened<'_, N> {
    #[inline(always)]
    pub unsafe fn new(start: Pointer, length: c_int) -> Self {
        // SAFETY: the caller's promise.
        Self { narrow: unsafe { cells(start, length) }, wide: SmallVec::new() }
    }

    #[inline(always)]
    pub fn pointer(&mut self) -> Pointer {
        self.wide.extend(self.narrow.iter().map(|value| i64::from(value.get())));
        self.wide.as_mut_ptr().cast()
    }
}

impl<const N: usize> Drop for Widened<'_, N> {
    #[inline(always)]
    fn drop(&mut self) {
        for (narrow, &wide) in self.narrow.iter().zip(&self.wide) {
            // What did not change may be a constant in read-only memory.
            if narrow.get() != wide as c_int {
                narrow.set(wide as c_int);
            }
        }
    }
}

/// Positions of requests, which Fortran counts from 1.
pub struct Indices {
    start: Pointer,
    count: Option<Pointer>,
}

/// A call that fails may store nothing, so each constructor first stores "none".
impl Indices {
    pub unsafe fn one(index: Pointer) -> Self {
        // SAFETY: the caller's promise.
        unsafe { write(index, MPI_UNDEFINED) };
        Self { start: index, count: None }
    }

    pub unsafe fn some(indices: Pointer, count: Pointer) -> Self {
        // SAFETY: the caller's promise.
        unsafe { write(count, MPI_UNDEFINED) };
        Self { start: indices, count: Some(count) }
    }

    pub fn pointer(&self) -> Pointer {
        self.start
    }
}

impl Drop for Indices {
    fn drop(&mut self) {
        // SAFETY: the constructor's promise; the call stored as many as `count` says.
        let indices = unsafe { cells(self.start, self.count.map_or(1, |count| read(count))) };
        indices.iter().filter(|index| index.get() >= 0).for_each(|index| index.update(|index| index + 1));
    }
}
