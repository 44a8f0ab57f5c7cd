//! New communicators whose members share no old one that they all call.
//!
//! They meet in a context kept for that, under a tag that is a hash of what names the meeting. So meetings
//! of different threads do not mix, and one after another under the same name they keep their order.

use std::hash::{BuildHasher, Hash};

use bytemuck::Pod;
use foldhash::quality::FixedState;

use super::Engine;
use super::communicators::check_subgroup;
use crate::base::{ContextId, Error, ErrorKind, Peer, Result};
use crate::comm::{Comm, Members};
use crate::datatype::Target;
use crate::group::Group;
use crate::tagged::{Envelope, Mode, Pattern};

/// Each rank's children in the tree along which a context spreads.
const FAN: u32 = 4;

impl Engine {
    /// The communicator of `group`, if this rank is in it. Only the members call it, all with the same `name`.
    #[doc(alias = "MPI_Comm_create_from_group")]
    pub fn found(&self, group: &Group, name: impl Hash) -> Result<Option<Comm>> {
        let (Some(rank), Some(members)) =
            (group.rank_of(self.me()), Members::within(group.clone(), self.me()))
        else {
            return Ok(None);
        };
        let tag = FixedState::default().hash_one((name, group.peers().collect::<Vec<_>>()));
        let children = || (1..=FAN).filter_map(|child| group.get(rank * FAN + child));
        // The children speak first, so that no rank runs ahead of the others.
        children().try_for_each(|child| self.hear::<u64>(child, tag, 0).map(drop))?;
        let context = match rank.checked_sub(1).and_then(|above| group.get(above / FAN)) {
            Some(parent) => self.trade(parent, tag, &[], 1)?[0],
            None => self.core.contexts.make(self.me())?.0,
        };
        children().try_for_each(|child| self.tell(child, tag, &[context]))?;
        Ok(Some(Comm::new(ContextId(context), members)))
    }

    /// As [`found`](Self::found), for some of the ranks of `comm`.
    pub fn create_group(&self, comm: &Comm, group: &Group, tag: u64) -> Result<Option<Comm>> {
        check_subgroup(comm, group)?;
        self.found(group, (comm.context(), tag))
    }

    /// The intercommunicator between the ranks of `local` and another group that makes the same call.
    ///
    /// Only rank `leader` calls `contact`, which gives the other group's leader and a name that both know.
    #[doc(alias = "MPI_Intercomm_create")]
    pub fn bridge<N: Hash, E: From<Error>>(
        &self,
        local: &Comm,
        leader: u32,
        contact: impl FnOnce() -> Result<(Peer, N), E>,
    ) -> Result<Comm, E> {
        local.group().peer(leader)?;
        // Even a leader that fails tells its group, which would otherwise wait for ever.
        let met = match local.rank() == leader {
            true => contact().and_then(|contact| Ok(self.meet(local.group(), contact)?)),
            false => Ok((0, Vec::new())),
        };
        let heading = met.as_ref().map_or([0; 2], |(context, peers)| [*context, peers.len() as u64]);
        let (heading, (_, mut peers)) = (self.spread(local, leader, &heading)?, met?);
        if heading[1] == 0 {
            let message = format!("the group's leader, rank {leader}, could not meet the other group's");
            return Err(Error::new(ErrorKind::Communicator, message).into());
        }
        peers.resize(heading[1] as usize, 0);
        let remote = Group::new(self.spread(local, leader, &peers)?.into_iter().map(Peer));
        Ok(Comm::new(ContextId(heading[0]), local.members().facing(remote)?))
    }

    /// The leaders' part: gives the context, and the other group's members.
    fn meet(&self, group: &Group, (other, name): (Peer, impl Hash)) -> Result<(u64, Vec<u32>)> {
        if group.contains(other) {
            let message = format!("the remote leader, {other} of the job, is in the local group");
            return Err(Error::new(ErrorKind::Rank, message));
        }
        let (tag, context) = (FixedState::default().hash_one(name), self.core.contexts.make(self.me())?.0);
        let theirs = self.trade(other, tag, &[context, group.size().into()], 2)?;
        let peers: Vec<_> = group.peers().map(|peer| peer.0).collect();
        Ok((context.min(theirs[0]), self.trade(other, tag, &peers, theirs[1] as usize)?))
    }

    fn spread<T: Pod>(&self, comm: &Comm, root: u32, values: &[T]) -> Result<Vec<T>> {
        let room = Target::holding(values)?;
        self.wait(self.start_collective(comm.team().broadcast(root, room.clone())?)?)?;
        Ok(room.values())
    }

    fn tell<T: Pod>(&self, peer: Peer, tag: u64, values: &[T]) -> Result<()> {
        let to = Envelope { peer, context: ContextId::FOUNDING, tag };
        self.send(to, Target::holding(values)?.to_source(), Mode::Standard)
    }

    fn hear<T: Pod>(&self, peer: Peer, tag: u64, count: usize) -> Result<Vec<T>> {
        self.hear_during(peer, tag, count, || Ok(()))
    }

    fn trade<T: Pod>(&self, peer: Peer, tag: u64, values: &[T], count: usize) -> Result<Vec<T>> {
        self.hear_during(peer, tag, count, || self.tell(peer, tag, values))
    }

    fn hear_during<T: Pod>(
        &self,
        peer: Peer,
        tag: u64,
        count: usize,
        act: impl FnOnce() -> Result<()>,
    ) -> Result<Vec<T>> {
        let room = Target::scratch(count.saturating_mul(size_of::<T>()))?;
        let from = Pattern { source: Some(peer), context: ContextId::FOUNDING, tag, mask: !0 };
        let request = self.post_receive(from, room.clone())?;
        act()?;
        if self.wait(request)?.length != room.bytes() {
            let message = format!("{peer} makes a different communicator under the same tag");
            return Err(Error::new(ErrorKind::Communicator, message));
        }
        Ok(room.values())
    }
}
