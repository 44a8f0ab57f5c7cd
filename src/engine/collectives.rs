//! Collectives, as the interfaces call them.
//!
//! Each collective starts the schedule of the same name from [`Team`](crate::collective::Team), which says
//! what its arguments mean. A buffer given as `None` stands for `MPI_IN_PLACE`, and one that only the root
//! uses may be `EMPTY` elsewhere. Buffers stay on loan until the request ends; it cannot be cancelled.

use std::sync::atomic::Ordering::Relaxed;

use super::{Core, Engine, Request};
use crate::base::Result;
use crate::collective::Schedule;
use crate::comm::Comm;
use crate::datatype::{Reduction, Source, Target};

impl Engine {
    /// Starts any schedule. A persistent collective keeps one from [`Comm::team`] and starts clones of it.
    #[inline]
    pub fn start_collective(&self, schedule: Schedule) -> Result<Request> {
        if schedule.calls_program() {
            self.core.has_callbacks.store(true, Relaxed);
        }
        let id = schedule.context().lane();
        self.with_lane(id, |lane| Request::new(id, lane.collectives.start(&mut lane.tagged, schedule)))
    }

    /// Starts a barrier.
    pub fn barrier(&self, comm: &Comm) -> Result<Request> {
        self.start_collective(comm.team().barrier())
    }

    /// Starts a broadcast.
    pub fn broadcast(&self, comm: &Comm, root: u32, data: Target) -> Result<Request> {
        self.start_collective(comm.team().broadcast(root, data)?)
    }

    /// Starts a reduction to `root`.
    pub fn reduce(
        &self,
        comm: &Comm,
        root: u32,
        data: Option<Source>,
        into: Target,
        reduction: Reduction,
    ) -> Result<Request> {
        self.start_collective(comm.team().reduce(root, data, into, reduction)?)
    }

    /// Starts a reduction to every rank.
    pub fn allreduce(
        &self,
        comm: &Comm,
        data: Option<Source>,
        into: Target,
        reduction: Reduction,
    ) -> Result<Request> {
        self.start_collective(comm.team().allreduce(data, into, reduction)?)
    }

    /// Starts a gather. The root's `into` has room for all the blocks.
    pub fn gather(&self, comm: &Comm, root: u32, data: Option<Source>, into: Target) -> Result<Request> {
        self.start_collective(comm.team().gather(root, data, into)?)
    }

    /// Starts a gather to every rank.
    pub fn allgather(&self, comm: &Comm, data: Option<Source>, into: Target) -> Result<Request> {
        self.start_collective(comm.team().allgather(data, into)?)
    }
}

impl Core {
    /// Runs the program's reductions that are due, and says whether there were any. Only the program's
    /// own threads call this, with no lane locked.
    #[inline(always)]
    pub(super) fn call_back(&self) -> bool {
        self.has_callbacks.load(Relaxed) && self.run_calls()
    }

    #[inline(never)]
    fn run_calls(&self) -> bool {
        let mut has_called = false;
        for cell in self.used_lanes() {
            while let Some(call) = cell.lane.try_lock().and_then(|mut lane| lane.collectives.take_call()) {
                let outcome = call.run();
                let lane = &mut *cell.lock();
                lane.collectives.resume(&mut lane.tagged, &call, outcome);
                self.leave(cell, lane);
                // It may have ended another thread's collective.
                self.door.bell().ring();
                has_called = true;
            }
        }
        has_called
    }
}
