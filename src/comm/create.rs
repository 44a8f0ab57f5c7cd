//! New communicators from old ones. A new one's first rank picks its context, so ranks never have to vote.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use bytemuck::{Pod, Zeroable};

use super::Comm;
use crate::base::{ContextId, Error, ErrorKind, LaneId, Peer, Result};
use crate::collective::Schedule;
use crate::datatype::Target;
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

    fn make(&self, creator: Peer) -> Result<ContextId> {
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
    group: Group,
    rank: u32,
}

impl Duplication {
    /// The duplicate. Its schedule must have ended well.
    pub fn finish(self) -> Comm {
        let context = bytemuck::pod_read_unaligned(&self.context.to_source().to_vec());
        Comm::new(ContextId(context), self.group, self.rank)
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
    /// This rank's part, if it gave a color. Its schedule must have ended well.
    pub fn finish(self) -> Option<Comm> {
        let color = self.color?.into();
        let wishes = self.wishes.to_source().to_vec();
        let wishes = wishes.as_chunks::<{ size_of::<Wish>() }>().0.iter().map(|&bytes| bytemuck::cast(bytes));
        let mut members: Vec<(Wish, Peer)> = wishes.zip(self.parent.group.peers()).collect();
        members.retain(|(wish, _)| wish.color == color);
        members.sort_by_key(|(wish, _)| wish.key);
        let group = Group::new(members.iter().map(|&(_, peer)| peer));
        let rank = group.rank_of(self.parent.me())?;
        Some(Comm::new(ContextId(members[0].0.context), group, rank))
    }
}

impl Comm {
    /// The collective that makes a communicator with the same group.
    pub fn plan_dup(&self, contexts: &Contexts) -> Result<(Schedule, Duplication)> {
        let proposal = if self.rank == 0 { contexts.make(self.me())?.0 } else { 0 };
        let context = Target::scratch(size_of_val(&proposal))?;
        context.unpack(0, bytemuck::bytes_of(&proposal));
        let schedule = self.team().broadcast(0, context.clone())?;
        Ok((schedule, Duplication { context, group: self.group.clone(), rank: self.rank }))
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
        let wishes = Target::scratch(self.size() as usize * size_of::<Wish>())?;
        wishes.unpack(self.rank as usize * size_of::<Wish>(), bytemuck::bytes_of(&wish));
        Ok((self.team().allgather(None, wishes.clone())?, Split { parent: self, color, wishes }))
    }

    fn me(&self) -> Peer {
        self.group.get(self.rank).expect("a process is in its own group")
    }
}
