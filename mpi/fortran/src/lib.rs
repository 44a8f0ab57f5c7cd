//! Tagrail's Fortran bindings: each routine converts its arguments and calls the C function of its name.
//! They hold none of the engine, and are compiled once per ABI.
//!
//! Everything here rests on one promise, which MPI asks of its callers: each argument is the address of a
//! variable, an array or a procedure of the type and length that the routine's binding names.
#![allow(unsafe_code, reason = "the whole crate is a foreign boundary")]

mod attributes;
mod generalized;
mod integers;
mod lengths;
mod sentinels;
mod text;
mod types;

use std::ffi::{c_int, c_void};

// Operations and error handlers need no conversion: Fortran reads the low half of the handle that C points to.
const _: () = assert!(cfg!(target_endian = "little") && usize::BITS == 64);

/// Fortran passes everything by address.
type Pointer = *mut c_void;

/// A handle as C passes it.
type Handle = cfg_select! { mpich => { c_int } _ => { i64 } };

#[allow(dead_code, clippy::identity_op, reason = "generated")]
mod constants {
    use super::c_int;

    include!(concat!(env!("OUT_DIR"), "/constants.rs"));
}

#[allow(nonstandard_style, unsafe_op_in_unsafe_fn, unused_variables, clippy::all, reason = "generated")]
mod entries {
    use std::ptr::null_mut;

    use super::constants::MPI_SUCCESS;
    use super::integers::{Indices, Widened};
    use super::types::STATUS_BYTES;
    use super::*;

    include!(concat!(env!("OUT_DIR"), "/entries.rs"));
}

/// A common block may leave a variable unaligned.
#[inline(always)]
unsafe fn read<T>(variable: Pointer) -> T {
    // SAFETY: the caller's promise.
    unsafe { variable.cast::<T>().read_unaligned() }
}

#[inline(always)]
unsafe fn write<T>(variable: Pointer, value: T) {
    // SAFETY: the caller's promise.
    unsafe { variable.cast::<T>().write_unaligned(value) }
}

/// The address of a variable, to pass to a procedure.
fn address<T>(variable: &mut T) -> Pointer {
    std::ptr::from_mut(variable).cast()
}

/// Calls a Fortran procedure with these addresses and an `ierror`, and gives that.
macro_rules! call {
    (@type $argument:expr) => { $crate::Pointer };
    ($procedure:expr, $($argument:expr),+) => {{
        type Procedure = unsafe extern "C-unwind" fn($(call!(@type $argument),)+ &mut c_int);
        let mut ierror = $crate::constants::MPI_SUCCESS;
        std::mem::transmute::<$crate::Pointer, Procedure>($procedure)($($argument,)+ &mut ierror);
        ierror
    }};
}

use call;
