//! What a rank asks of its launcher, in either protocol.

use std::fmt::Debug;
use std::os::fd::{AsFd, BorrowedFd};

use crate::base::{Error, ErrorKind, Peer, Result};

/// A connection to the launcher. As a descriptor, it hangs up when the launcher dies.
pub trait Launcher: AsFd + Debug + Send + Sync {
    /// Whether the launcher says that all ranks are on one node.
    fn is_one_node(&self) -> bool;

    /// The number of this rank's program.
    fn program(&self) -> Result<u32>;

    /// Stores `me`'s record, which others can fetch after the next barrier.
    fn publish(&self, me: Peer, record: &[u8]) -> Result<()>;

    /// The record that `peer` published.
    fn fetch(&self, peer: Peer) -> Result<Vec<u8>>;

    /// Raises a flag that other ranks may raise too.
    fn raise(&self, flag: &str);

    /// Whether a rank raised `flag` before the last barrier.
    fn is_raised(&self, flag: &str) -> Result<bool>;

    /// Waits for every rank.
    fn barrier(&self) -> Result<()>;

    /// Forgets all records and flags.
    fn start_over(&self);

    /// Says that this rank may now exit.
    fn finalize(&self) -> Result<()>;

    /// Asks the launcher to end the job, even while another thread is in a barrier.
    fn abort(&self, status: u8) -> Result<()>;

    /// Whether a rank may come back after `finalize`. Only `tagrail run` is known to allow it.
    fn takes_back(&self) -> bool {
        false
    }

    /// Prepares a rank that has left its job to publish and fetch new records.
    fn come_back(&self) -> Result<()> {
        self.start_over();
        Ok(())
    }

    /// Becomes readable when the launcher asks what this rank waits for.
    fn inspection(&self) -> Option<BorrowedFd<'_>> {
        None
    }
}

/// Gives a launcher that has heard of an abort the time to end this rank.
pub(super) fn await_kill() {
    std::thread::sleep(std::time::Duration::from_secs(2));
}

pub(super) fn failure(message: impl ToString) -> Error {
    Error::new(ErrorKind::Launcher, message.to_string())
}
