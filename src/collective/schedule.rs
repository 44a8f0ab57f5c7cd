//! What one rank does in one collective, and the means by which an algorithm writes that down.

use std::sync::atomic::{AtomicU64, Ordering};

use smallvec::SmallVec;

use crate::base::{ContextId, Error, ErrorKind, Peer, Result};
use crate::datatype::{Reduction, Source, Target};
use crate::group::Group;

/// The ranks of one communicator, as one of them sees them.
///
/// All must make their schedules in the same order, and may then start them in any.
#[derive(Clone, Copy, Debug)]
pub struct Team<'a> {
    /// The members.
    pub group: &'a Group,
    /// This process's rank among them.
    pub rank: u32,
    /// The communicator's context.
    pub context: ContextId,
    /// How many schedules this process has made for the communicator.
    pub sequence: &'a AtomicU64,
}

/// What a message's sender is doing. It travels in the tag, so that ranks notice when they disagree.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Label {
    Barrier,
    Broadcast,
    Gather,
    Scatter,
    Allgather,
    Alltoall,
    Reduce,
    SmallAllreduce,
    LargeAllreduce,
    /// It has no data to give, and only sends so that nobody waits for ever.
    Failed,
    /// It has also learned that some rank runs another algorithm.
    Diverged,
}

impl Label {
    /// The part of a tag that holds the label. The rest numbers the collective.
    pub const BITS: u32 = 4;

    /// Completes "rank 3 ...", for the label with this number.
    pub fn describe(number: u64) -> &'static str {
        const TEXTS: [&str; Label::Failed as usize] = [
            "is in a barrier",
            "is in a broadcast",
            "is in a gather",
            "is in a scatter",
            "is in an allgather",
            "is in an alltoall",
            "is in a reduce",
            "is in an allreduce of little data",
            "is in an allreduce of much data",
        ];
        TEXTS.get(number as usize).unwrap_or(&"has met an error")
    }
}

/// `out = left op right`
#[derive(Clone, Debug)]
pub(super) struct Operands {
    pub left: Source,
    pub right: Source,
    pub out: Target,
}

#[derive(Clone, Debug)]
pub(super) enum Step {
    Send(Peer, Source),
    Receive(Peer, Target),
    /// Until every transfer so far has ended.
    Wait,
    Copy(Source, Target),
    /// Waits first, for its operands.
    Combine(Operands),
    /// Waits, and passes over this many steps if the ranks have turned out to run different algorithms.
    SkipIfDiverged(usize),
}

/// One rank's part in one collective. It ends when its last transfer has.
///
/// Clones share their working memory and their tag, so only one of them may run at a time.
#[derive(Clone, Debug)]
pub struct Schedule {
    pub(super) context: ContextId,
    pub(super) number: u64,
    pub(super) label: Label,
    pub(super) steps: SmallVec<Step, 4>,
    pub(super) reduction: Option<Reduction>,
}

impl Schedule {
    /// The context that its messages travel in.
    pub fn context(&self) -> ContextId {
        self.context
    }

    /// Whether it makes [`Call`](super::Call)s.
    #[inline]
    pub fn calls_program(&self) -> bool {
        self.reduction.as_ref().is_some_and(Reduction::calls_program)
    }
}

/// A schedule that is being written, in terms of the team's ranks.
pub(super) struct Writer<'a> {
    group: &'a Group,
    pub schedule: Schedule,
}

impl<'a> Team<'a> {
    #[inline]
    pub(super) fn size(self) -> u32 {
        self.group.size()
    }

    /// Begins the next schedule. Check arguments first, so that a refused call keeps the ranks in step.
    #[inline]
    pub(super) fn begin(self, label: Label) -> Writer<'a> {
        let (context, number) = (self.context.collective(), self.sequence.fetch_add(1, Ordering::Relaxed));
        let schedule = Schedule { context, number, label, steps: SmallVec::new(), reduction: None };
        Writer { group: self.group, schedule }
    }

    #[inline]
    pub(super) fn check_root(self, root: u32) -> Result<()> {
        if root < self.size() {
            return Ok(());
        }
        let message =
            format!("the root is {}, but ranks run from 0 to {}", root.cast_signed(), self.size() - 1);
        Err(Error::new(ErrorKind::Root, message))
    }

    /// The refusal of a rank other than the root that asks to work in place.
    pub(super) fn not_in_place(self, root: u32) -> Error {
        Error::new(
            ErrorKind::Buffer,
            format!("only the root, rank {root}, may work in place, not rank {}", self.rank),
        )
    }

    /// Each rank's share of `bytes`.
    pub(super) fn share(self, bytes: usize) -> Result<usize> {
        let size = self.size() as usize;
        let uneven =
            || Error::new(ErrorKind::Count, format!("{size} ranks cannot share {bytes} bytes evenly"));
        bytes.is_multiple_of(size).then_some(bytes / size).ok_or_else(uneven)
    }
}

impl Writer<'_> {
    #[inline]
    pub fn push(&mut self, step: Step) {
        self.schedule.steps.push(step);
    }

    #[inline]
    pub fn send(&mut self, rank: u32, data: Source) {
        self.push(Step::Send(self.peer(rank), data));
    }

    #[inline]
    pub fn receive(&mut self, rank: u32, into: Target) {
        self.push(Step::Receive(self.peer(rank), into));
    }

    /// Begins a new round. At the start of a schedule there is none to wait for.
    #[inline]
    pub fn wait(&mut self) {
        if !matches!(self.schedule.steps.last(), None | Some(Step::Combine(_) | Step::SkipIfDiverged(_))) {
            self.push(Step::Wait);
        }
    }

    #[inline]
    fn peer(&self, rank: u32) -> Peer {
        self.group.get(rank).expect("an algorithm names only the team's ranks")
    }
}
