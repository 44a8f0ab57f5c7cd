//! Messages that a matched probe has taken out of the queue.

use std::ffi::c_int;

use tagrail::engine::Message;

use super::registry::Registry;
use crate::abi::*;
use crate::failure::Result;

static PROBED: Registry<Probed, MessageHandle> = Registry::new("message", MPI_ERR_REQUEST, MPI_MESSAGE_NULL);

#[derive(Clone, Copy)]
pub struct Probed {
    pub message: Message,
    pub comm: CommHandle,
    pub source: c_int,
}

impl MessageHandle {
    pub fn register(probed: Probed) -> Result<Self> {
        PROBED.insert(probed)
    }

    /// `None` for `MPI_MESSAGE_NO_PROC`.
    pub fn get(self) -> Result<Option<Probed>> {
        if self == MPI_MESSAGE_NO_PROC { Ok(None) } else { Ok(Some(*PROBED.get(self)?)) }
    }

    pub fn free(self) -> Result {
        if self == MPI_MESSAGE_NO_PROC { Ok(()) } else { PROBED.remove(self).map(drop) }
    }
}
