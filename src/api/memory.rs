//! Describes the program's slices, vectors and views to the engine.
#![allow(unsafe_code)]

use std::alloc::Allocator;

use super::plain::Form;
use super::{Receivable, Sendable, View, ViewMut};
use crate::datatype::{Source, Target};

const FITS: &str = "what lies in a slice fits the address space";

/// What can be sent.
pub(super) trait Data {
    /// # Safety
    /// The values must stay as they are until the operation that gets the result has ended.
    unsafe fn source(&self) -> Source;
}

/// What can be received into.
pub(super) trait Room {
    /// # Safety
    /// Nothing may use the values until the operation that gets the result has ended.
    unsafe fn target(&mut self) -> Target;
}

/// Dropping it frees nothing, and its values outlive `'a`.
pub(super) trait Borrowed<'a> {}

impl<'a, T> Borrowed<'a> for &'a [T] {}
impl<'a, T> Borrowed<'a> for &'a mut [T] {}
impl<'a, T> Borrowed<'a> for View<'a, T> {}
impl<'a, T> Borrowed<'a> for ViewMut<'a, T> {}

/// # Safety
/// As [`Data::source`], for `count` values from `start`.
#[inline(always)]
unsafe fn source<T: Sendable>(start: *const T, count: usize) -> Source {
    // SAFETY: the caller's promise, and the bytes of the form may be read.
    unsafe {
        if const { Form::sent::<T>().is_whole() } {
            Source::contiguous(start.cast(), count * size_of::<T>())
        } else {
            Source::new(start.cast(), count, &Form::sent::<T>().datatype()).expect(FITS)
        }
    }
}

/// # Safety
/// As [`Room::target`], for `count` values from `start`.
#[inline(always)]
unsafe fn target<T: Receivable>(start: *mut T, count: usize) -> Target {
    // SAFETY: the caller's promise, and the bytes of the form may take any values.
    unsafe {
        if const { Form::received::<T>().is_whole() } {
            Target::contiguous(start.cast(), count * size_of::<T>())
        } else {
            Target::new(start.cast(), count, &Form::received::<T>().datatype()).expect(FITS)
        }
    }
}

/// Implements `$trait` for something that holds values in a row. A vector's pointer stays valid beside later ones.
macro_rules! rows {
    ($trait:ident for $([$($generics:tt)*] $holder:ty),*: $method:item) => {$(
        impl<$($generics)*> $trait for $holder {
            #[inline(always)]
            $method
        }
    )*};
}

rows!(Data for [T: Sendable] &[T], [T: Sendable, A: Allocator] Vec<T, A>: unsafe fn source(&self) -> Source {
    // SAFETY: the caller's promise.
    unsafe { source(self.as_ptr(), self.len()) }
});

rows!(Room for [T: Receivable] &mut [T], [T: Receivable, A: Allocator] Vec<T, A>: unsafe fn target(&mut self) -> Target {
    // SAFETY: the caller's promise.
    unsafe { target(self.as_mut_ptr(), self.len()) }
});

impl<T: Sendable> Data for View<'_, T> {
    unsafe fn source(&self) -> Source {
        // SAFETY: the caller's promise, and a view's datatype stays inside its slice.
        unsafe { Source::new(self.data.as_ptr().cast(), 1, self.datatype) }.expect(FITS)
    }
}

impl<T: Receivable> Room for ViewMut<'_, T> {
    unsafe fn target(&mut self) -> Target {
        // SAFETY: as above.
        unsafe { Target::new(self.room.as_mut_ptr().cast(), 1, self.datatype) }.expect(FITS)
    }
}
