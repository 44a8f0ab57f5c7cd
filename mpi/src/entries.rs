//! The exported functions, generated from the table, and the guard that each body runs under.
#![allow(unsafe_code)]

use std::any::Any;
use std::ffi::c_int;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::abi::*;
use crate::failure::{Code, Failure, Result};
use crate::objects::{codes, communicator};

#[allow(non_snake_case, unsafe_op_in_unsafe_fn, clippy::too_many_arguments, clippy::redundant_closure)]
mod generated {
    use super::*;
    use crate::argument::{self, Array, Buffer};
    use crate::calls;

    include!(concat!(env!("OUT_DIR"), "/entries.rs"));
}

/// Runs a body, and hands its failure or panic to an error handler.
#[inline(always)]
fn guard(call: &'static str, comm: CommHandle, body: impl FnOnce() -> Result) -> c_int {
    match catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|panic| Err(panicked(panic))) {
        Ok(()) => MPI_SUCCESS,
        Err(failure) => raise(call, comm, failure),
    }
}

#[cold]
#[inline(never)]
fn panicked(panic: Box<dyn Any + Send>) -> Failure {
    let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
    Failure::new(Code::Class(MPI_ERR_INTERN), format!("a bug in Tagrail: {}", text.unwrap_or("it panicked")))
}

#[cold]
#[inline(never)]
fn unbuilt(call: &'static str, comm: CommHandle) -> c_int {
    let code = Code::Class(MPI_ERR_UNSUPPORTED_OPERATION);
    let failure = Failure::new(code, "Tagrail does not have this function; see docs/mpi-unbuilt.md".into());
    // The tool interface has no error handlers: tools try it, and go on without it.
    if call.starts_with("MPI_T_") { codes::record(call, &failure) } else { raise(call, comm, failure) }
}

/// Runs outside the guard, so that a C++ handler may throw through the call.
#[cold]
#[inline(never)]
fn raise(call: &'static str, comm: CommHandle, failure: Failure) -> c_int {
    let code = codes::record(call, &failure);
    let (comm, handler) = match failure.0.comm.and_then(CommHandle::legacy) {
        Some(legacy) => (legacy.handle, legacy.handler),
        None => communicator::handler_for(failure.0.comm.unwrap_or(comm)),
    };
    handler.invoke(comm, failure.0.request_code.unwrap_or(code), call, &failure.0.cause);
    if matches!(failure.0.code, Code::Requested(_)) { MPI_SUCCESS } else { code }
}
