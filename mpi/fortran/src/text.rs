//! Strings, which Fortran pads with blanks and C ends with a zero.

use std::ffi::{CStr, c_int};
use std::ptr;

use crate::constants::MPI_MAX_LIBRARY_VERSION_STRING;
use crate::{Pointer, read, write};

/// A string of no length may have no address.
fn characters(start: Pointer, length: c_int) -> *mut [u8] {
    let start = if length > 0 { start.cast() } else { ptr::dangling_mut() };
    ptr::slice_from_raw_parts_mut(start, length.max(0) as usize)
}

/// The C form of an argument. Leading blanks count only in names and messages.
pub unsafe fn given(start: Pointer, length: c_int, keeps_indent: bool) -> Vec<u8> {
    // SAFETY: the caller's promise.
    let text = unsafe { &*characters(start, length) }.trim_ascii_end();
    [if keeps_indent { text } else { text.trim_ascii_start() }, &[0]].concat()
}

/// Room for C to store a string, which goes to Fortran's variable after the call.
pub struct Answer {
    variable: *mut [u8],
    /// It has no zero until C stores a string.
    room: Vec<u8>,
}

impl Answer {
    pub unsafe fn new(start: Pointer, length: c_int) -> Self {
        // No string of MPI's is longer.
        let room = vec![b' '; MPI_MAX_LIBRARY_VERSION_STRING as usize];
        Self { variable: characters(start, length), room }
    }

    pub fn pointer(&mut self) -> Pointer {
        self.room.as_mut_ptr().cast()
    }
}

impl Drop for Answer {
    fn drop(&mut self) {
        let Ok(text) = CStr::from_bytes_until_nul(&self.room) else { return };
        // SAFETY: the promise that `new` got.
        let variable = unsafe { &mut *self.variable };
        variable.fill(b' ');
        variable.iter_mut().zip(text.to_bytes()).for_each(|(place, &byte)| *place = byte);
    }
}

/// A length that goes in and comes back. In C it counts the final zero, unless it is 0.
pub struct Room {
    variable: Pointer,
    with_zero: c_int,
}

impl Room {
    pub unsafe fn new(variable: Pointer) -> Self {
        // SAFETY: the caller's promise.
        let length: c_int = unsafe { read(variable) };
        Self { variable, with_zero: length.saturating_add((length > 0).into()) }
    }

    pub fn pointer(&mut self) -> Pointer {
        crate::address(&mut self.with_zero)
    }
}

impl Drop for Room {
    fn drop(&mut self) {
        // SAFETY: the promise that `new` got.
        unsafe { write(self.variable, self.with_zero - c_int::from(self.with_zero > 0)) }
    }
}
