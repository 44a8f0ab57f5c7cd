//! New communicators from old ones. One member of a new one picks its context, so ranks never have to vote.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use bytemuck::{Pod, Zeroable};

use super::{Comm, Members};
use crate::base::{ContextId, Error, ErrorKind, LaneId, Peer, Result};
use crate::collective::{Blocks, Collective, Schedule};
use crate::datatype::{Element, Operator, Reduction, Target};
use crate::group::Group;

/// The contexts that one process has made.
#[derive(Debug, Default)]
pub struct Contexts {
    made: AtomicU64,
    has_threads: AtomicBool,
}

impl Contexts {
    /// From now on, deals new contexts to the lanes in turn, so that threads do not wait for each other.
    pub fn declare_threads(&self) {
        self.has_threads.store(true, Ordering::Relaxed);
    }

    /// A context that the job has never had.
    pub fn make(&self, creator: Peer) -> Result<ContextId> {
        let counter = ContextId::FIRST_COUNTER + self.made.fetch_add(1, Ordering::Relaxed);
        if counter >= ContextId::COUNTERS {
            let message = format!("a rank can make only {} communicators in one job", ContextId::COUNTERS);
            return Err(Error::new(ErrorKind::Communicator, message));
        }
        let has_threads = self.has_threads.load(Ordering::Relaxed);
        Ok(ContextId::new(
            creator,
            counter,
            if has_threads { LaneId::new(counter as usize) } else { LaneId::FIRST },
        ))
    }
}

/// A duplicate whose context is on its way.
#[derive(Debug)]
pub struct Duplication {
    context: Target,
    members: Members,
    topology: Option<Arc<dyn Any + Send + Sync>>,
}

impl Duplication {
    /// The duplicate, which must not communicate before [`complete`](Self::complete).
    pub fn early(&self) -> Comm {
        Comm { topology: self.topology.clone(), ..Comm::new(ContextId::FOUNDING, self.members.clone()) }
    }

    /// Gives the duplicate its context. The schedule must have ended well.
    pub fn complete(&self, duplicate: &Comm) {
        let context = self.context.values()[0];
        duplicate.context.store(context, Ordering::Relaxed);
        duplicate.identity.get().inspect(|identity| identity.context.store(context, Ordering::Relaxed));
    }

    /// The duplicate. The schedule must have ended well.
    pub fn finish(&self) -> Comm {
        let duplicate = self.early();
        self.complete(&duplicate);
        duplicate
    }
}

/// What each rank tells the others in a split.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Wish {
    color: u64,
    key: i64,
    context: u64,
}

/// A split whose wishes are on their way.
#[derive(Debug)]
pub struct Split<'a> {
    parent: &'a Comm,
    color: Option<u32>,
    wishes: Target,
}

impl Split<'_> {
    /// This rank's part, if it gave a color. A part of an intercommunicator needs ranks on both sides.
    /// The schedule must have ended well.
    pub fn finish(self) -> Option<Comm> {
        let (parent, whole) = (self.parent, self.merge()?);
        let Some(remote) = parent.remote() else { return Some(whole) };
        let remote = Some(whole.group().intersection(remote)).filter(|remote| remote.size() > 0)?;
        let own = Members::within(whole.group().difference(&remote), parent.me())?;
        Some(Comm::new(whole.context(), own.facing(remote).expect("the sides have no common member")))
    }

    /// As [`finish`](Self::finish), but an intercommunicator's two sides become one group.
    pub fn merge(self) -> Option<Comm> {
        let color = u64::from(self.color?);
        let everyone = self.parent.members.everyone.peers();
        let mut members: Vec<(Wish, Peer)> = self.wishes.values().into_iter().zip(everyone).collect();
        members.retain(|(wish, _)| wish.color == color);
        members.sort_by_key(|(wish, _)| wish.key);
        let group = Group::new(members.iter().map(|&(_, peer)| peer));
        Some(Comm::new(ContextId(members[0].0.context), Members::within(group, self.parent.me())?))
    }
}

impl Comm {
    /// The collective that makes a communicator with the same members and topology.
    pub fn plan_dup(&self, contexts: &Contexts) -> Result<(Schedule, Duplication)> {
        let proposal = if self.members.seat == 0 { contexts.make(self.me())?.0 } else { 0 };
        let context = Target::holding(&[proposal])?;
        // With a broadcast the first rank could run ahead, and fill the others' memory with contexts.
        let any = Reduction::new(Operator::BitOr, &Element::Uint64.into())?;
        let schedule =
            self.plan_for_all(Collective::Allreduce { data: None, into: context.clone(), reduction: any })?;
        Ok((
            schedule,
            Duplication { context, members: self.members.clone(), topology: self.topology.clone() },
        ))
    }

    /// The collective that makes a communicator for each `color`, ordered by `key` and then by rank.
    pub fn plan_split(
        &self,
        contexts: &Contexts,
        color: Option<u32>,
        key: i64,
    ) -> Result<(Schedule, Split<'_>)> {
        let wish =
            Wish { color: color.map_or(u64::MAX, u64::from), key, context: contexts.make(self.me())?.0 };
        let (schedule, wishes) = self.plan_census(&[wish])?;
        Ok((schedule, Split { parent: self, color, wishes }))
    }

    /// The collective that lines up the `values` of every rank of the team, and where it does so.
    pub(crate) fn plan_census<T: Pod>(&self, values: &[T]) -> Result<(Schedule, Target)> {
        let Members { everyone, seat, .. } = &self.members;
        let all = Target::scratch(everyone.size() as usize * size_of_val(values))?;
        all.unpack(*seat as usize * size_of_val(values), bytemuck::cast_slice(values));
        let into = Blocks::even(all.clone(), everyone.size());
        Ok((self.plan_for_all(Collective::Allgather { data: None, into })?, all))
    }

    fn me(&self) -> Peer {
        self.group().get(self.rank()).expect("a process is in its own group")
    }
}

impl Target {
    /// Room of its own, filled with `values`.
    pub(crate) fn holding<T: Pod>(values: &[T]) -> Result<Self> {
        Self::scratch(size_of_val(values)).inspect(|room| room.unpack(0, bytemuck::cast_slice(values)))
    }

    /// What it holds.
    pub(crate) fn values<T: Pod>(&self) -> Vec<T> {
        bytemuck::pod_collect_to_vec(&self.to_source().to_vec())
    }
}
