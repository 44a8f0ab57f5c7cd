//! Attributes across languages, and the callbacks of keys.
//!
//! MPI has C see a value that Fortran set as a pointer to that integer, and Fortran see a pointer that C set as
//! an integer. So the C library holds the address of a cell, and the cells are listed here.
//!
//! `V` is Fortran's type of a value: a default `INTEGER` in the calls of MPI-1, and 64 bits in the others.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::c_int;
use std::marker::PhantomData;
use std::ptr::{self, with_exposed_provenance_mut};
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::constants::*;
use crate::{Handle, Pointer, address, call, read, write};

/// By their address. A cell goes when its key's callback deletes the value, so under a key of C's it stays.
static CELLS: Mutex<BTreeMap<usize, Box<AtomicI64>>> = Mutex::new(BTreeMap::new());

/// C does not say when a key has gone, so keys with equal callbacks share a state that stays.
static STATES: Mutex<BTreeSet<&State>> = Mutex::new(BTreeSet::new());

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct State {
    copy: usize,
    delete: usize,
    extra_state: i64,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub trait Value: Into<i64> + Copy {
    /// The low bits.
    fn of(wide: i64) -> Self;
}

impl Value for c_int {
    fn of(wide: i64) -> Self {
        wide as Self
    }
}

impl Value for i64 {
    fn of(wide: i64) -> Self {
        wide
    }
}

fn new_cell(value: i64) -> Pointer {
    let cell = Box::new(AtomicI64::new(value));
    lock(&CELLS).entry(cell.as_ptr().addr()).or_insert(cell).as_ptr().cast()
}

fn in_cell(stored: Pointer) -> Option<i64> {
    lock(&CELLS).get(&stored.addr()).map(|cell| cell.load(Relaxed))
}

/// Fortran's view of what C holds.
fn integer(stored: Pointer) -> i64 {
    in_cell(stored).unwrap_or(stored.expose_provenance() as i64)
}

/// What C is to hold for Fortran's value.
pub unsafe fn keep<V: Value>(value: Pointer) -> Pointer {
    // SAFETY: the caller's promise.
    new_cell(unsafe { read::<V>(value) }.into())
}

/// C's number for a key.
pub unsafe fn key(key: Pointer) -> c_int {
    // SAFETY: the caller's promise.
    let key = unsafe { read(key) };
    PREDEFINED_KEYS.iter().find(|pair| pair.0 == key).map_or(key, |pair| pair.1)
}

/// Room for what C holds under a key, which goes to Fortran's variable after the call.
pub struct Found<V: Value> {
    stored: Pointer,
    key: c_int,
    variable: Pointer,
    flag: Pointer,
    value: PhantomData<V>,
}

impl<V: Value> Found<V> {
    pub unsafe fn new(variable: Pointer, number: Pointer, flag: Pointer) -> Self {
        // SAFETY: the caller's promise. A call that fails leaves the flag as it is.
        unsafe {
            write::<c_int>(flag, 0);
            Self { stored: ptr::null_mut(), key: key(number), variable, flag, value: PhantomData }
        }
    }

    pub fn pointer(&mut self) -> Pointer {
        address(&mut self.stored)
    }
}

impl<V: Value> Drop for Found<V> {
    fn drop(&mut self) {
        // SAFETY: the promise that `new` got; and under a predefined key, C gives the address of such an integer.
        unsafe {
            let value = match self.key {
                _ if read::<c_int>(self.flag) == 0 => return,
                MPI_WIN_BASE => self.stored.expose_provenance() as i64,
                MPI_WIN_SIZE => read(self.stored),
                key if PREDEFINED_KEYS.iter().any(|pair| pair.1 == key) => read::<c_int>(self.stored).into(),
                _ => integer(self.stored),
            };
            write(self.variable, V::of(value));
        }
    }
}

/// What C keeps as a key's extra state.
pub unsafe fn state<V: Value>(copy: Pointer, delete: Pointer, extra_state: Pointer) -> Pointer {
    // SAFETY: the caller's promise.
    let extra_state = unsafe { read::<V>(extra_state) }.into();
    let state = State { copy: copy.expose_provenance(), delete: delete.expose_provenance(), extra_state };
    let mut states = lock(&STATES);
    let kept = states.get(&state).copied().unwrap_or_else(|| Box::leak(Box::new(state)));
    states.insert(kept);
    ptr::from_ref(kept).cast_mut().cast()
}

#[allow(clippy::unnecessary_cast, reason = "a handle is an int in one ABI only")]
fn narrow(handle: Handle) -> c_int {
    handle as c_int
}

pub unsafe extern "C-unwind" fn copy<V: Value>(
    owner: Handle,
    mut key: c_int,
    state: &State,
    stored: Pointer,
    copied: &mut Pointer,
    flag: &mut c_int,
) -> c_int {
    let (old, mut new) = (integer(stored), V::of(0));
    *flag = 0;
    // SAFETY: the program gave a procedure with these arguments.
    let code = unsafe {
        call!(
            with_exposed_provenance_mut(state.copy),
            address(&mut narrow(owner)),
            address(&mut key),
            address(&mut V::of(state.extra_state)),
            address(&mut V::of(old)),
            address(&mut new),
            address(flag)
        )
    };
    if code == MPI_SUCCESS && *flag != 0 {
        // A pointer of C's that is passed on as it is stays one.
        let is_same_pointer = in_cell(stored).is_none() && new.into() == V::of(old).into();
        *copied = if is_same_pointer { stored } else { new_cell(new.into()) };
    }
    code
}

pub unsafe extern "C-unwind" fn delete<V: Value>(
    owner: Handle,
    mut key: c_int,
    stored: Pointer,
    state: &State,
) -> c_int {
    // SAFETY: the program gave a procedure with these arguments.
    let code = unsafe {
        call!(
            with_exposed_provenance_mut(state.delete),
            address(&mut narrow(owner)),
            address(&mut key),
            address(&mut V::of(integer(stored))),
            address(&mut V::of(state.extra_state))
        )
    };
    if code == MPI_SUCCESS {
        lock(&CELLS).remove(&stored.addr());
    }
    code
}

/// `MPI_COMM_DUP_FN` and its like.
pub unsafe fn dup<V>([.., old, new, flag, ierror]: [Pointer; 7]) {
    // SAFETY: the caller's promise.
    unsafe {
        write(new, read::<V>(old));
        write::<c_int>(flag, 1);
        write(ierror, MPI_SUCCESS);
    }
}

/// `MPI_COMM_NULL_COPY_FN` and its like.
pub unsafe fn no_copy([.., flag, ierror]: [Pointer; 7]) {
    // SAFETY: the caller's promise.
    unsafe {
        write::<c_int>(flag, 0);
        write(ierror, MPI_SUCCESS);
    }
}

/// `MPI_COMM_NULL_DELETE_FN` and its like.
pub unsafe fn no_delete([.., ierror]: [Pointer; 5]) {
    // SAFETY: the caller's promise.
    unsafe { write(ierror, MPI_SUCCESS) }
}
