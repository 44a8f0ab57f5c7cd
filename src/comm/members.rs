//! Who belongs to a communicator: one group, or the two of an intercommunicator.

use crate::base::{Error, ErrorKind, Peer, Result};
use crate::group::Group;

/// A communicator's processes, as one of them sees them. Clones share their memory.
#[derive(Clone, Debug)]
pub struct Members {
    pub(super) addressees: Group,
    pub(super) group: Group,
    /// Of two groups, first the one whose rank 0 is lower in the job.
    pub(super) everyone: Group,
    pub(super) rank: u32,
    /// This process's rank in `everyone`.
    pub(super) seat: u32,
}

impl Members {
    /// The processes of `group`, if `me` is one of them.
    pub fn within(group: Group, me: Peer) -> Option<Self> {
        let rank = group.rank_of(me)?;
        Some(Self { addressees: group.clone(), everyone: group.clone(), group, rank, seat: rank })
    }

    /// These processes, facing those of `remote`.
    pub fn facing(&self, remote: Group) -> Result<Self> {
        let (group, rank) = (self.group.clone(), self.rank);
        if let Some(peer) = remote.peers().find(|&peer| group.contains(peer)) {
            let message =
                format!("an intercommunicator's groups cannot overlap, but both have {peer} of the job");
            return Err(Error::new(ErrorKind::Communicator, message));
        }
        let (everyone, seat) = match group.get(0) < remote.get(0) {
            true => (group.union(&remote), rank),
            false => (remote.union(&group), remote.size() + rank),
        };
        Ok(Self { addressees: remote, group, everyone, rank, seat })
    }
}
