//! The bodies that the table names. Each serves both ABIs and both widths of count.
//!
//! A body takes its C parameters in order: a count as an `i64`, a `T*` as a cell, an array as an [`Array`],
//! and a string as bytes. It returns a failure, and its entry point calls the error handler.
#![allow(clippy::too_many_arguments, reason = "MPI sets the parameters")]

pub mod accesses;
pub mod attributes;
mod blocks;
pub mod buffers;
pub mod checkpoints;
pub mod collectives;
pub mod communicators;
pub mod completion;
pub mod constructors;
pub mod datatypes;
pub mod decoding;
pub mod environment;
pub mod epochs;
pub mod errors;
pub mod forms;
pub mod fortran;
pub mod groups;
pub mod info;
pub mod integers;
pub mod intercommunicators;
pub mod kinds;
pub mod neighbours;
pub mod operations;
pub mod partitioned;
pub mod receive;
pub mod reductions;
pub mod send;
pub mod sessions;
pub mod status;
pub mod topologies;
pub mod windows;

use std::cell::Cell;
use std::ffi::c_int;

use crate::abi::*;
use crate::argument::{self, Array, Buffer, Integer};
use crate::failure::{Result, ensure, failure};
use crate::objects::library::{self, engine};
use crate::objects::lock;

/// A `logical*`.
type Flag = Cell<c_int>;

/// Stores an object's name, less trailing blanks and what does not fit.
fn set_name(place: &std::sync::Mutex<Vec<u8>>, name: &[u8]) -> Result {
    *lock(place) = name[..name.len().min(MPI_MAX_OBJECT_NAME as usize - 1)].trim_ascii_end().into();
    Ok(())
}
