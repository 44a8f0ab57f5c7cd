//! Communicators: a group, a context of their own, and the translation between their ranks and peers.
#![forbid(unsafe_code)]

mod collectives;
mod create;
mod identity;
mod members;
mod pairings;

use std::any::Any;
use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, OnceLock};

use crate::base::{ContextId, Peer, Result};
use crate::collective::{Team, Venue};
use crate::group::Group;
use crate::tagged::{Envelope, Pattern, Status};

pub use create::{Contexts, Duplication, Split};
pub use identity::Identity;
pub use members::Members;
use pairings::Pairings;
pub use pairings::partitioned_tag;

/// One process's view of a communicator. Dropping it frees it; operations under way go on.
#[derive(Debug)]
pub struct Comm {
    /// Changes only when a duplication that gave it out early ends.
    context: AtomicU64,
    members: Members,
    collectives: AtomicU64,
    venue: OnceLock<Arc<Venue>>,
    /// The same for the collectives that have an order of their own.
    apart: (AtomicU64, OnceLock<Arc<Venue>>),
    pairings: Pairings,
    identity: OnceLock<Arc<Identity>>,
    /// Its type belongs to a later layer.
    topology: Option<Arc<dyn Any + Send + Sync>>,
    /// What the program calls it.
    pub name: Mutex<Vec<u8>>,
}

impl Comm {
    /// All the processes of a job of `size`. Make it only once, since it numbers its collectives.
    pub fn world(me: Peer, size: u32) -> Self {
        Self::new(ContextId::WORLD, Members::within(Group::world(size), me).expect("a rank is in its job"))
    }

    /// This process alone.
    #[doc(alias = "MPI_COMM_SELF")]
    pub fn alone(me: Peer) -> Self {
        Self::new(ContextId::SELF, Members::within(Group::single(me), me).expect("it is the one member"))
    }

    /// The communicator of `members`, who must all have agreed on a fresh `context`.
    pub fn new(context: ContextId, members: Members) -> Self {
        Self {
            context: context.0.into(),
            members,
            collectives: 0.into(),
            venue: OnceLock::new(),
            apart: (Team::SECOND_SEQUENCE.into(), OnceLock::new()),
            pairings: Pairings::default(),
            identity: OnceLock::new(),
            topology: None,
            name: Mutex::default(),
        }
    }

    /// The same with a topology, which its duplicates will share.
    pub fn with_topology(self, topology: impl Any + Send + Sync) -> Self {
        Self { topology: Some(Arc::new(topology)), ..self }
    }

    /// Its topology, if it has one of this type.
    pub fn topology<T: Any>(&self) -> Option<&T> {
        self.topology.as_deref()?.downcast_ref()
    }

    /// What keeps its messages apart from all others.
    #[inline]
    pub fn context(&self) -> ContextId {
        ContextId(self.context.load(Relaxed))
    }

    /// Its processes.
    pub fn members(&self) -> &Members {
        &self.members
    }

    /// The group that this process belongs to.
    #[inline]
    pub fn group(&self) -> &Group {
        &self.members.group
    }

    /// The group whose ranks its messages name: the remote one if there is one, or else its own.
    #[inline]
    pub fn addressees(&self) -> &Group {
        &self.members.addressees
    }

    /// The other group of an intercommunicator.
    #[inline]
    pub fn remote(&self) -> Option<&Group> {
        (self.members.everyone.size() != self.size()).then(|| self.addressees())
    }

    /// The ranks that an intercommunicator's own group and its remote group have in its [`team`](Self::team).
    pub fn sides(&self) -> Option<(Range<u32>, Range<u32>)> {
        let (own, remote) = (self.size(), self.remote()?.size());
        let is_first = self.members.seat == self.members.rank;
        Some(if is_first { (0..own, own..own + remote) } else { (remote..remote + own, 0..remote) })
    }

    /// This process's rank in its group.
    #[inline]
    pub fn rank(&self) -> u32 {
        self.members.rank
    }

    /// The number of ranks in this process's group.
    #[inline]
    pub fn size(&self) -> u32 {
        self.group().size()
    }

    /// Addresses a message to `rank`.
    #[inline]
    pub fn envelope(&self, rank: u32, tag: u64) -> Result<Envelope> {
        Ok(Envelope { peer: self.addressees().peer(rank)?, context: self.context(), tag })
    }

    /// Selects messages from `source`, or from any rank, whose tag equals `tag` in the bits of `mask`.
    #[inline]
    pub fn pattern(&self, source: Option<u32>, tag: u64, mask: u64) -> Result<Pattern> {
        let source = source.map(|rank| self.addressees().peer(rank)).transpose()?;
        Ok(Pattern { source, context: self.context(), tag, mask })
    }

    /// The rank that sent a message on this communicator; `None` if the status names none of its ranks.
    #[inline]
    pub fn source_of(&self, status: &Status) -> Option<u32> {
        self.addressees().rank_of(status.source)
    }

    /// What makes the schedules of its collectives. An intercommunicator's has the processes of both groups.
    #[inline]
    pub fn team(&self) -> Team<'_> {
        let Members { everyone, seat, .. } = &self.members;
        Team { group: everyone, rank: *seat, context: self.context(), sequence: &self.collectives }
    }
}
