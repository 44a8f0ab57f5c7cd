//! The C callbacks of a generalized request, which call the program's Fortran ones.

use std::ffi::c_int;

use crate::{Pointer, address, call};

pub struct State {
    query: Pointer,
    free: Pointer,
    cancel: Pointer,
    /// The program's own variable, which its callbacks may change.
    extra_state: Pointer,
}

/// What C keeps as the request's extra state, until it calls [`free_fn`].
pub fn state(query: Pointer, free: Pointer, cancel: Pointer, extra_state: Pointer) -> Pointer {
    Box::into_raw(Box::new(State { query, free, cancel, extra_state })).cast()
}

pub unsafe extern "C-unwind" fn query_fn(state: &State, status: Pointer) -> c_int {
    // SAFETY: the program gave a procedure with these arguments.
    unsafe { call!(state.query, state.extra_state, status) }
}

pub unsafe extern "C-unwind" fn cancel_fn(state: &State, mut is_complete: c_int) -> c_int {
    // SAFETY: as in `query_fn`.
    unsafe { call!(state.cancel, state.extra_state, address(&mut is_complete)) }
}

pub unsafe extern "C-unwind" fn free_fn(state: Box<State>) -> c_int {
    // SAFETY: as in `query_fn`.
    unsafe { call!(state.free, state.extra_state) }
}
