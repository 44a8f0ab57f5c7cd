//! Why a call failed, on its way from a body to an error handler.

use std::ffi::c_int;

use tagrail::base::{Error, ErrorKind};

use crate::abi::*;

/// What bodies return. It is one word when `T` is nothing.
pub type Result<T = ()> = std::result::Result<T, Failure>;

#[derive(Clone)]
pub struct Failure(pub Box<Details>);

#[derive(Clone)]
pub struct Details {
    pub code: Code,
    /// In lower case, with no full stop and without the call's name.
    pub cause: String,
    /// The communicator or session whose handler is meant, where the call has none among its arguments.
    pub comm: Option<CommHandle>,
    /// With `MPI_ERR_IN_STATUS`, the failed request's own code, which is the one that the handler gets.
    pub request_code: Option<c_int>,
}

/// How the program learns of a failure.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Code {
    /// By a new code of this class, whose string is the cause.
    Class(c_int),
    /// By this very code.
    Exact(c_int),
    /// By this code, which the program itself passed to `MPI_Comm_call_errhandler`. That call succeeds.
    Requested(c_int),
}

/// A failure of an error class, with a formatted cause. The work happens out of line, on copies of the values.
macro_rules! failure {
    ($class:expr, $($cause:tt)+) => {
        $crate::failure::Failure::lazy($class, move || format!($($cause)+))
    };
}

/// Returns a [`failure`] unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($failure:tt)+) => {
        if !$condition {
            return Err($crate::failure::failure!($($failure)+));
        }
    };
}

pub(crate) use {ensure, failure};

impl Failure {
    #[cold]
    pub fn new(code: Code, cause: String) -> Self {
        Self(Box::new(Details { code, cause, comm: None, request_code: None }))
    }

    #[cold]
    #[inline(never)]
    pub fn lazy(class: c_int, cause: impl FnOnce() -> String) -> Self {
        Self::new(Code::Class(class), cause())
    }

    /// Sends the failure to the handler of `comm`.
    #[cold]
    pub fn on(mut self, comm: CommHandle) -> Self {
        self.0.comm = Some(comm);
        self
    }
}

impl From<Error> for Failure {
    #[cold]
    #[inline(never)]
    fn from(error: Error) -> Self {
        let class = match error.kind() {
            ErrorKind::Argument => MPI_ERR_ARG,
            ErrorKind::Buffer => MPI_ERR_BUFFER,
            ErrorKind::Count => MPI_ERR_COUNT,
            ErrorKind::Type => MPI_ERR_TYPE,
            ErrorKind::Tag => MPI_ERR_TAG,
            ErrorKind::Communicator => MPI_ERR_COMM,
            ErrorKind::Rank => MPI_ERR_RANK,
            ErrorKind::Request => MPI_ERR_REQUEST,
            ErrorKind::Root => MPI_ERR_ROOT,
            ErrorKind::Group => MPI_ERR_GROUP,
            ErrorKind::Operation => MPI_ERR_OP,
            ErrorKind::Topology => MPI_ERR_TOPOLOGY,
            ErrorKind::Dimensions => MPI_ERR_DIMS,
            ErrorKind::Truncated => MPI_ERR_TRUNCATE,
            ErrorKind::NoMemory => MPI_ERR_NO_MEM,
            ErrorKind::Protocol => MPI_ERR_INTERN,
            ErrorKind::Unsupported => MPI_ERR_UNSUPPORTED_OPERATION,
            ErrorKind::Range => MPI_ERR_RMA_RANGE,
            ErrorKind::Epoch => MPI_ERR_RMA_SYNC,
            ErrorKind::Attachment => MPI_ERR_RMA_ATTACH,
            ErrorKind::Sharing => MPI_ERR_RMA_SHARED,
            ErrorKind::Checkpoint => MPI_ERR_IO,
            _ => MPI_ERR_OTHER,
        };
        Self::new(Code::Class(class), error.to_string())
    }
}
