//! What the derived types of the module `mpi` need at run time.

use std::ffi::c_int;

use crate::constants::MPI_F_STATUS_SIZE;
use crate::{Pointer, read, write};

pub const STATUS_BYTES: usize = size_of::<c_int>() * MPI_F_STATUS_SIZE as usize;

type Copier = unsafe extern "C" fn(Pointer, Pointer);

/// gfortran's table for a type that has no parent and nothing to finalize.
#[repr(C)]
pub struct Description {
    hash: c_int,
    bytes: usize,
    parent: usize,
    initial: &'static c_int,
    copy: Copier,
    finalizers: [usize; 2],
}

impl Description {
    pub const fn new(hash: c_int, initial: &'static [c_int], copy: Copier) -> Self {
        Self { hash, bytes: size_of_val(initial), parent: 0, initial: &initial[0], copy, finalizers: [0; 2] }
    }
}

pub unsafe fn copy<const BYTES: usize>(from: Pointer, to: Pointer) {
    // SAFETY: the caller's promise.
    unsafe { write(to, read::<[u8; BYTES]>(from)) }
}
