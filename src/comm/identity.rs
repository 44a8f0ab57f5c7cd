//! What can be known of a communicator without borrowing it, for as long as it lives.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use super::{Comm, Members};
use crate::base::{ContextId, Peer};

/// A communicator's context and members.
#[derive(Debug)]
pub struct Identity {
    pub(super) context: AtomicU64,
    members: Members,
}

impl Identity {
    /// What keeps its messages apart from all others.
    pub fn context(&self) -> ContextId {
        ContextId(self.context.load(Ordering::Relaxed))
    }

    /// Its own group, and then the group whose ranks its messages name.
    pub fn peers(&self) -> impl Iterator<Item = Peer> {
        self.members.group.peers().chain(self.members.addressees.peers())
    }
}

impl Comm {
    /// Its identity, which ends with it.
    pub fn identity(&self) -> Weak<Identity> {
        let make = || Arc::new(Identity { context: self.context().0.into(), members: self.members.clone() });
        Arc::downgrade(self.identity.get_or_init(make))
    }
}
