//! Communicators: a group, a context of their own, and the translation between their ranks and peers.
#![forbid(unsafe_code)]

mod create;

use std::sync::atomic::AtomicU64;

use crate::base::{ContextId, Peer, Result};
use crate::collective::Team;
use crate::group::Group;
use crate::tagged::{Envelope, Pattern, Status};

pub use create::{Contexts, Duplication, Split};

/// One process's view of a communicator. Dropping it frees it; operations under way go on.
#[derive(Debug)]
pub struct Comm {
    context: ContextId,
    group: Group,
    rank: u32,
    collectives: AtomicU64,
}

impl Comm {
    /// All the processes of a job of `size`. Make it only once, since it numbers its collectives.
    pub fn world(me: Peer, size: u32) -> Self {
        Self::new(ContextId::WORLD, Group::world(size), me.0)
    }

    /// This process alone.
    #[doc(alias = "MPI_COMM_SELF")]
    pub fn alone(me: Peer) -> Self {
        Self::new(ContextId::SELF, Group::single(me), 0)
    }

    fn new(context: ContextId, group: Group, rank: u32) -> Self {
        Self { context, group, rank, collectives: AtomicU64::new(0) }
    }

    /// What keeps its messages apart from all others.
    #[inline]
    pub fn context(&self) -> ContextId {
        self.context
    }

    /// The group that this process belongs to.
    #[inline]
    pub fn group(&self) -> &Group {
        &self.group
    }

    /// The group whose ranks its messages name. Only an intercommunicator's would differ from its own.
    #[inline]
    pub fn addressees(&self) -> &Group {
        &self.group
    }

    /// This process's rank.
    #[inline]
    pub fn rank(&self) -> u32 {
        self.rank
    }

    /// The number of its ranks.
    #[inline]
    pub fn size(&self) -> u32 {
        self.group.size()
    }

    /// Addresses a message to `rank`.
    #[inline]
    pub fn envelope(&self, rank: u32, tag: u64) -> Result<Envelope> {
        Ok(Envelope { peer: self.addressees().peer(rank)?, context: self.context, tag })
    }

    /// Selects messages from `source`, or from any rank, whose tag equals `tag` in the bits of `mask`.
    #[inline]
    pub fn pattern(&self, source: Option<u32>, tag: u64, mask: u64) -> Result<Pattern> {
        let source = source.map(|rank| self.addressees().peer(rank)).transpose()?;
        Ok(Pattern { source, context: self.context, tag, mask })
    }

    /// The rank that sent a message on this communicator; `None` if the status names none of its ranks.
    #[inline]
    pub fn source_of(&self, status: &Status) -> Option<u32> {
        self.addressees().rank_of(status.source)
    }

    /// What makes the schedules of its collectives.
    #[inline]
    pub fn team(&self) -> Team<'_> {
        Team { group: &self.group, rank: self.rank, context: self.context, sequence: &self.collectives }
    }
}
