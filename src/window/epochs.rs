//! Which epochs a rank has open on a window, and which may follow which.
#![forbid(unsafe_code)]

use crate::base::{Error, ErrorKind, Result};

/// What lets a rank access others.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Epoch {
    /// Nothing.
    #[default]
    Closed,
    /// A fence with no access since. Only an access makes it the start of an epoch.
    Fenced,
    /// A fence and an access.
    Fence,
    /// A start on these ranks.
    Group(Vec<u32>),
    /// Locks on so many single ranks.
    Locks(u32),
    /// A lock on all.
    All {
        /// False if the program has promised that no lock conflicts.
        is_checked: bool,
    },
}

/// A rank's epochs on one window.
#[derive(Debug, Default)]
pub struct Epochs {
    /// As an origin.
    pub access: Epoch,
    /// Whether it has posted and not yet waited.
    pub is_exposed: bool,
    /// How many completions all its posts have been due, with wrapping.
    pub completions: u32,
    /// The posts of each rank that its starts have used, with wrapping.
    pub posts: Vec<u32>,
}

impl Epochs {
    /// The epoch that is open, if any, and what ends it.
    pub fn open(&self) -> Option<&'static str> {
        self.open_access().or(self.is_exposed.then_some("an exposure epoch is open, until its wait"))
    }

    fn open_access(&self) -> Option<&'static str> {
        Some(match self.access {
            Epoch::Closed | Epoch::Fenced => return None,
            Epoch::Fence => "an epoch with accesses is open, until the next fence",
            Epoch::Group(_) => "an epoch on a group is open, until its complete",
            Epoch::Locks(_) => "an epoch with a lock is open, until its unlock",
            Epoch::All { .. } => "an epoch with a lock on all ranks is open, until its unlock",
        })
    }

    /// Opens an epoch of accesses, if none is open. Locks on single ranks add up.
    #[inline]
    pub fn begin(&mut self, epoch: Epoch) -> Result<()> {
        match (&mut self.access, epoch) {
            (Epoch::Locks(held), Epoch::Locks(more)) => *held += more,
            (Epoch::Closed | Epoch::Fenced, epoch) => self.access = epoch,
            _ => return Err(out_of_turn(self.open_access().unwrap_or_default())),
        }
        Ok(())
    }

    /// Refuses a fence, or the window's end, while an epoch of another kind is open.
    pub fn check_fence(&self) -> Result<()> {
        let other = self.open().filter(|_| self.is_exposed || self.access != Epoch::Fence);
        other.map_or(Ok(()), |open| Err(out_of_turn(open)))
    }

    /// Refuses a post while the epoch of a fence is open.
    pub fn check_post(&self) -> Result<()> {
        let fence = self.open_access().filter(|_| self.access == Epoch::Fence);
        fence.map_or(Ok(()), |open| Err(out_of_turn(open)))
    }

    /// Counts one lock on a single rank out.
    #[inline]
    pub fn end_lock(&mut self) {
        match &mut self.access {
            Epoch::Locks(held @ 2..) => *held -= 1,
            access => *access = Epoch::Closed,
        }
    }
}

#[cold]
fn out_of_turn(open: &str) -> Error {
    Error::new(ErrorKind::Epoch, format!("on this window {open}"))
}
