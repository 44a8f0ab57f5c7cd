//! Turns C's pointers into the forms that bodies take.
//!
//! Everything here rests on one promise, which MPI asks of its callers: a pointer that is neither null nor a
//! named constant points to as many elements as the call's other arguments say, until the operation ends.
//! Results are cells, since C may pass the same address twice.
#![allow(unsafe_code, clippy::missing_safety_doc, reason = "the promise above")]

use std::cell::Cell;
use std::ffi::{CStr, c_int};
use std::slice;

use crate::abi::*;
use crate::failure::{Failure, Result, ensure, failure};

type Name = &'static str;

#[cold]
#[inline(never)]
fn null(name: Name) -> Failure {
    failure!(MPI_ERR_ARG, "the argument `{name}` is a null pointer")
}

/// A `T*` that may be null.
#[inline]
pub unsafe fn optional<'a, T>(pointer: *mut T) -> Option<&'a Cell<T>> {
    // SAFETY: the caller's promise; a cell has the layout of its content.
    unsafe { pointer.cast::<Cell<T>>().as_ref() }
}

/// A `T*`.
#[inline]
pub unsafe fn place<'a, T>(pointer: *mut T, name: Name) -> Result<&'a Cell<T>> {
    // SAFETY: the caller's promise.
    unsafe { optional(pointer) }.ok_or_else(|| null(name))
}

/// An `MPI_Status*` that may be `MPI_STATUS_IGNORE`.
#[inline]
pub unsafe fn optional_status<'a>(pointer: *mut Status, name: Name) -> Result<Option<&'a Status>> {
    if pointer.addr() == MPI_STATUS_IGNORE {
        return Ok(None);
    }
    // SAFETY: the caller's promise.
    unsafe { pointer.as_ref() }.ok_or_else(|| null(name)).map(Some)
}

/// An `MPI_Status*`.
pub unsafe fn status<'a>(pointer: *mut Status, name: Name) -> Result<&'a Status> {
    // SAFETY: the caller's promise.
    let status = unsafe { optional_status(pointer, name) }?;
    status.ok_or_else(|| failure!(MPI_ERR_ARG, "the argument `{name}` cannot be MPI_STATUS_IGNORE here"))
}

/// A `const char*`.
pub unsafe fn text<'a>(pointer: *mut u8, name: Name) -> Result<&'a [u8]> {
    if pointer.is_null() {
        return Err(null(name));
    }
    // SAFETY: the caller's promise.
    Ok(unsafe { CStr::from_ptr(pointer.cast()) }.to_bytes())
}

/// A `void*` to the program's data.
#[repr(transparent)]
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Buffer(pub *mut u8);

impl Buffer {
    #[inline]
    pub fn is(self, constant: usize) -> bool {
        self.0.addr() == constant
    }
}

/// A `T[]` or `char*`, whose length the body knows.
pub struct Array<T> {
    start: *mut T,
    name: Name,
}

impl<T> Array<T> {
    /// In place of an argument that a form of a call lacks.
    pub const EMPTY: Self = Self { start: std::ptr::null_mut(), name: "" };

    #[inline]
    pub unsafe fn new(start: *mut T, name: Name) -> Self {
        Self { start, name }
    }

    /// Whether it is this named constant.
    pub fn is(&self, constant: usize) -> bool {
        self.start.addr() == constant
    }

    /// Its `length` elements. An empty array may be null.
    #[inline]
    pub fn cells(&self, length: usize) -> Result<&[Cell<T>]> {
        match length {
            0 => Ok(&[]),
            _ if self.start.is_null() => Err(null(self.name)),
            // SAFETY: the promise that `new` got.
            _ => Ok(unsafe { slice::from_raw_parts(self.start.cast(), length) }),
        }
    }

    /// The values of its `length` elements.
    pub fn values(&self, length: usize) -> Result<impl ExactSizeIterator<Item = T> + Clone>
    where
        T: Copy,
    {
        Ok(self.cells(length)?.iter().map(Cell::get))
    }
}

impl<T: Integer> Array<T> {
    /// Its `length` elements, which are sizes or positions.
    pub fn sizes(&self, length: usize) -> Result<Vec<usize>> {
        self.values(length)?.map(|value| size(value, self.name)).collect()
    }
}

impl Array<Status> {
    /// Its `length` elements, or none for `MPI_STATUSES_IGNORE`.
    #[inline]
    pub fn statuses(&self, length: usize) -> Result<&[Status]> {
        let cells = self.cells(if self.start.addr() == MPI_STATUSES_IGNORE { 0 } else { length })?;
        // SAFETY: a status is made of cells already.
        Ok(unsafe { slice::from_raw_parts(cells.as_ptr().cast(), cells.len()) })
    }
}

impl Array<u8> {
    /// Stores as much of `text` as fits in `room` bytes with a final zero, and returns how much that was.
    pub fn write(&self, text: &[u8], room: c_int) -> Result<c_int> {
        let text = &text[..text.len().min(room as usize - 1)];
        for (cell, &byte) in self.cells(text.len() + 1)?.iter().zip(text.iter().chain(&[0])) {
            cell.set(byte);
        }
        Ok(text.len() as c_int)
    }
}

/// An `int` in a function's plain form, and 64 bits in its `_c` form.
pub trait Integer: Copy + Into<i64> + TryFrom<i64> + From<c_int> {
    /// `value`, or `MPI_UNDEFINED` if there is none or it does not fit.
    fn or_undefined(value: Option<usize>) -> Self {
        value
            .and_then(|value| Self::try_from(i64::try_from(value).ok()?).ok())
            .unwrap_or(MPI_UNDEFINED.into())
    }

    /// `value`, which must fit.
    fn exactly(value: usize) -> Result<Self> {
        Self::try_from(value as i64).map_err(|_| {
            failure!(MPI_ERR_VALUE_TOO_LARGE, "{value} does not fit in an int; use this call's _c form")
        })
    }
}

impl Integer for c_int {}
impl Integer for i64 {}

/// An argument that counts something.
#[inline]
pub fn count(value: impl Into<i64>, name: Name) -> Result<usize> {
    not_negative(value.into(), name, MPI_ERR_COUNT)
}

/// A size or a position.
#[inline]
pub fn size(value: impl Into<i64>, name: Name) -> Result<usize> {
    not_negative(value.into(), name, MPI_ERR_ARG)
}

#[inline]
fn not_negative(value: i64, name: Name, class: c_int) -> Result<usize> {
    ensure!(value >= 0, class, "`{name}` is {value}, but it cannot be negative");
    Ok(value as usize)
}
