//! The constants that Fortran passes as the address of a variable in a common block, and their values in C.
//!
//! A program that has the blocks too brings its own, and the loader then binds this library to those.

use std::ptr::without_provenance_mut;

use crate::Pointer;
use crate::constants::*;

/// At least as large and as aligned as any compiler makes one of the blocks.
#[repr(C, align(64))]
struct Block([u8; 64]);

impl Block {
    const EMPTY: Self = Self([0; _]);
}

#[allow(dead_code, non_snake_case, non_upper_case_globals, clippy::identity_op, reason = "generated")]
mod places {
    use super::{Block, MPI_F_STATUS_SIZE, Pointer};

    #[inline]
    fn member(block: *mut Block, offset: i32) -> Pointer {
        block.wrapping_byte_offset(offset as isize).cast()
    }

    include!(concat!(env!("OUT_DIR"), "/sentinels.rs"));
}

/// Turns `$argument` into C's value, if it is one of the named constants.
macro_rules! translate {
    ($argument:ident: $($name:ident),+) => {
        match $argument {
            $(_ if places::$name().contains(&$argument) => without_provenance_mut($name),)+
            _ => $argument,
        }
    };
}

#[inline]
pub fn buffer(argument: Pointer) -> Pointer {
    translate!(argument: MPI_IN_PLACE, MPI_BOTTOM, MPI_BUFFER_AUTOMATIC)
}

/// One status or several. Programs confuse the two constants, which are equal in C.
#[inline]
pub fn status(argument: Pointer) -> Pointer {
    translate!(argument: MPI_STATUS_IGNORE, MPI_STATUSES_IGNORE)
}

pub fn weights(argument: Pointer) -> Pointer {
    translate!(argument: MPI_UNWEIGHTED, MPI_WEIGHTS_EMPTY)
}

/// Tells C code that takes Fortran's arguments where the two ignored statuses are.
#[cfg(mpich)]
#[used]
#[unsafe(link_section = ".init_array")]
static PUBLISH: extern "C" fn() = {
    unsafe extern "C" {
        static mut MPI_F_STATUS_IGNORE: Pointer;
        static mut MPI_F_STATUSES_IGNORE: Pointer;
    }
    extern "C" fn publish() {
        // SAFETY: the C library exports both as writable, and no code that needs Fortran has run yet.
        unsafe {
            MPI_F_STATUS_IGNORE = places::MPI_STATUS_IGNORE()[0];
            MPI_F_STATUSES_IGNORE = places::MPI_STATUSES_IGNORE()[0];
        }
    }
    publish
};
