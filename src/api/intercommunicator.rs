//! Communicators that join two groups.
#![forbid(unsafe_code)]

use super::group::narrow;
use super::{Communicator, Destination, Group, Origin};
use crate::base::{Error, ErrorKind, Result};

/// Two groups without a common member. Each rank's messages name the ranks of the other group.
///
/// ```
/// # fn couple(world: &tagrail::World, ocean: &tagrail::Communicator, air: &tagrail::Group) -> tagrail::Result<()> {
/// let coupler = ocean.bridge(0, world, air.translate(0, &world.group())?.unwrap(), 7)?;
/// coupler.to(ocean.rank() % coupler.remote_size()).send(&[288.15f64])
/// # }
/// ```
#[derive(Debug)]
pub struct Intercommunicator<'w>(pub(super) Communicator<'w>);

impl<'w> Communicator<'w> {
    /// Joins these ranks to those of another communicator, which make the same call with the same `tag`.
    ///
    /// Rank `leader` meets the other side's, which is rank `remote_leader` of `common`. Only the leaders'
    /// last three arguments count.
    #[doc(alias = "MPI_Intercomm_create")]
    pub fn bridge(
        &self,
        leader: usize,
        common: &Communicator,
        remote_leader: usize,
        tag: u64,
    ) -> Result<Intercommunicator<'w>> {
        let contact = || -> Result<_> {
            Ok((common.comm.group().peer(narrow(remote_leader)?)?, (common.comm.context(), tag)))
        };
        Ok(Intercommunicator(self.adopt(self.engine.bridge(&self.comm, narrow(leader)?, contact)?)))
    }

    /// Joins two groups of its ranks. Only their members call it, each with its `own` group first.
    #[doc(alias = "MPI_Intercomm_create_from_groups")]
    pub fn bridge_groups(&self, own: &Group, remote: &Group, tag: u64) -> Result<Intercommunicator<'w>> {
        let remote_leader = remote.translate(0, &self.group())?;
        let (Some(remote_leader), Some(own)) = (remote_leader, self.create_group(own, tag)?) else {
            let message = "this rank must be in the first group, and both groups within the communicator";
            return Err(Error::new(ErrorKind::Group, message));
        };
        own.bridge(0, self, remote_leader, tag)
    }
}

/// The calls that give a new communicator are made by all ranks of both groups.
impl<'w> Intercommunicator<'w> {
    /// This process's rank in its own group.
    pub fn rank(&self) -> usize {
        self.0.rank()
    }

    /// The number of ranks in its own group.
    pub fn size(&self) -> usize {
        self.0.size()
    }

    /// The number of ranks in the other group.
    #[doc(alias = "MPI_Comm_remote_size")]
    pub fn remote_size(&self) -> usize {
        self.0.comm.addressees().size() as usize
    }

    /// This process's own group.
    pub fn group(&self) -> Group {
        self.0.group()
    }

    /// The other group.
    #[doc(alias = "MPI_Comm_remote_group")]
    pub fn remote_group(&self) -> Group {
        Group { members: self.0.comm.addressees().clone(), ..self.group() }
    }

    /// Addresses `rank` of the other group.
    #[inline]
    pub fn to(&self, rank: usize) -> Destination<'_> {
        self.0.to(rank)
    }

    /// Selects messages from `rank` of the other group.
    #[inline]
    pub fn from(&self, rank: usize) -> Origin<'_> {
        self.0.from(rank)
    }

    /// Selects messages from every rank of the other group.
    #[inline]
    pub fn from_any(&self) -> Origin<'_> {
        self.0.from_any()
    }

    /// Waits until all ranks of the other group have called it.
    pub fn barrier(&self) -> Result<()> {
        self.0.barrier()
    }

    /// A new one of the same groups.
    pub fn dup(&self) -> Result<Self> {
        self.0.dup().map(Self)
    }

    /// As [`Communicator::split`], on both sides. A rank gets none if the other side lacks its color.
    pub fn split(&self, color: Option<u32>, key: i64) -> Result<Option<Self>> {
        Ok(self.0.split(color, key)?.map(Self))
    }

    /// A new one of the `group` that each side gives of its own ranks, unless one of the two is empty.
    pub fn create(&self, group: &Group) -> Result<Option<Self>> {
        Ok(self.0.create(group)?.map(Self))
    }

    /// One communicator of both groups. The group that says `is_last` comes after the other.
    #[doc(alias = "MPI_Intercomm_merge")]
    pub fn merge(&self, is_last: bool) -> Result<Communicator<'w>> {
        Ok(self.0.adopt(self.0.engine.merge(&self.0.comm, is_last)?))
    }
}
