//! What one rank does in one collective, and the means by which an algorithm writes that down.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use smallvec::SmallVec;

use super::call::{Blocks, Collective};
use super::label::Stamp;
use super::relay::Relay;
use super::shared::Circle;
use super::venue::Venue;
use crate::base::{ContextId, Peer, Result};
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

/// The combination of `values`, in their order, goes to `out`.
#[derive(Clone, Debug)]
pub(super) struct Operands {
    pub values: SmallVec<Source, 2>,
    pub out: Target,
}

#[derive(Clone, Debug)]
pub(super) enum Step {
    Send(Peer, Source),
    Receive(Peer, Target),
    Copy(Source, Target),
    Relay(Relay),
    /// Until every transfer so far has ended. So does each of the steps below, first.
    Wait,
    Combine(Operands),
    /// Passes over this many steps if the ranks have turned out to run different algorithms.
    SkipIfDiverged(usize),
    /// A collective among ranks that share memory.
    Shared(Box<(Arc<Circle>, Collective)>),
    /// Begins another algorithm.
    Phase(Stamp),
}

/// One rank's part in one collective. It ends when its last transfer has.
///
/// Clones share their working memory and their tag, so only one of them may run at a time.
#[derive(Clone, Debug)]
pub struct Schedule {
    pub(super) context: ContextId,
    pub(super) number: u64,
    pub(super) stamp: Stamp,
    pub(super) steps: Vec<Step>,
    pub(super) reduction: Option<Reduction>,
    /// A collective whose steps, if it needs any, are written when its turn comes.
    pub(super) deferred: Option<(Arc<Venue>, Collective)>,
}

impl Schedule {
    /// The context that its messages travel in.
    pub fn context(&self) -> ContextId {
        self.context
    }

    /// Whether it makes [`Call`](super::Call)s.
    #[inline]
    pub fn calls_program(&self) -> bool {
        let deferred = self.deferred.as_ref().and_then(|(_, collective)| collective.reduction());
        deferred.or(self.reduction.as_ref()).is_some_and(Reduction::calls_program)
    }
}

/// A schedule that is being written, in terms of the team's ranks.
pub(super) struct Writer<'a> {
    pub team: Team<'a>,
    pub schedule: Schedule,
}

impl<'a> Team<'a> {
    /// Where a second sequence in the same context can start, half way through the numbers that a tag holds.
    pub const SECOND_SEQUENCE: u64 = 1 << (u64::BITS - 2 - super::port::NUMBER_SHIFT);

    #[inline]
    pub(super) fn size(self) -> u32 {
        self.group.size()
    }

    #[inline]
    pub(super) fn peer(self, rank: u32) -> Peer {
        self.group.get(rank).expect("an algorithm names only the team's ranks")
    }

    /// Numbers the next collective. Check arguments first, so that a refused call keeps the ranks in step.
    #[inline(always)]
    pub(super) fn count(self) -> u64 {
        // A program makes the collectives of a communicator one at a time.
        let number = self.sequence.load(Relaxed);
        self.sequence.store(number + 1, Relaxed);
        number
    }

    /// Begins the next schedule.
    #[inline]
    pub(super) fn begin(self, stamp: impl Into<Stamp>) -> Writer<'a> {
        let (context, number, stamp) = (self.context.collective(), self.count(), stamp.into());
        Writer {
            team: self,
            schedule: Schedule { context, number, stamp, steps: Vec::new(), reduction: None, deferred: None },
        }
    }

    /// The schedule of messages that treats all ranks alike, wherever they are.
    pub fn schedule(self, collective: Collective) -> Result<Schedule> {
        collective.check(self.rank, self.size(), None)?;
        match collective {
            Collective::Barrier => Ok(self.barrier()),
            Collective::Broadcast { root, data } => self.broadcast(root, data),
            Collective::Gather { root, data, into } => self.gather(root, data, into),
            Collective::Scatter { root, data, into } => self.scatter(root, data, into),
            Collective::Allgather { data, into } => self.allgather_blocks(data, into),
            Collective::Alltoall { data, into } => self.alltoall(data, into),
            Collective::Reduce { root, data, into, reduction } => self.reduce(root, data, into, reduction),
            Collective::Allreduce { data, into, reduction } => self.allreduce(data, into, reduction),
            Collective::ReduceScatter { data, cuts, into, reduction } => {
                self.reduce_scatter(data, cuts, into, reduction)
            }
            Collective::Scan { is_inclusive, data, into, reduction } => {
                self.scan(is_inclusive, data, into, reduction)
            }
        }
    }

    /// Lines up every rank's `data` in every rank's `into`. Without `data`, a rank's is there already.
    pub fn allgather(self, data: Option<Source>, into: Target) -> Result<Schedule> {
        self.schedule(Collective::Allgather { data, into: Blocks::even(into, self.size()) })
    }
}

impl Writer<'_> {
    #[inline]
    pub fn push(&mut self, step: Step) {
        if self.schedule.steps.is_empty() {
            self.schedule.steps.reserve(8);
        }
        self.schedule.steps.push(step);
    }

    #[inline]
    pub fn send(&mut self, rank: u32, data: Source) {
        self.push(Step::Send(self.team.peer(rank), data));
    }

    #[inline]
    pub fn receive(&mut self, rank: u32, into: Target) {
        self.push(Step::Receive(self.team.peer(rank), into));
    }

    pub fn copy(&mut self, from: Source, to: Target) {
        self.push(Step::Copy(from, to));
    }

    pub fn combine(&mut self, values: impl IntoIterator<Item = Source>, out: Target) {
        self.push(Step::Combine(Operands { values: values.into_iter().collect(), out }));
    }

    /// Begins a new round. At the start of a schedule there is none to wait for.
    #[inline]
    pub fn wait(&mut self) {
        if self.schedule.steps.last().is_some_and(|step| !step.waits()) {
            self.push(Step::Wait);
        }
    }

    /// Goes on with a `part` that another algorithm has written, and then with this one.
    pub fn nest(&mut self, part: Schedule) {
        self.push(Step::Phase(part.stamp));
        self.schedule.steps.extend(part.steps);
        self.push(Step::Phase(self.schedule.stamp));
        self.schedule.reduction = self.schedule.reduction.take().or(part.reduction);
    }

    /// Makes the `rest` depend on no rank having taken its data for little. It must follow rounds in which all
    /// have heard from all, and which meet those of such a rank.
    pub fn unless_diverged(&mut self, rest: impl FnOnce(&mut Self)) {
        let at = self.schedule.steps.len();
        self.push(Step::Wait);
        rest(self);
        self.schedule.steps[at] = Step::SkipIfDiverged(self.schedule.steps.len() - at - 1);
    }
}

impl Step {
    #[inline]
    pub fn waits(&self) -> bool {
        !matches!(self, Self::Send(..) | Self::Receive(..) | Self::Copy(..) | Self::Relay(_))
    }
}
