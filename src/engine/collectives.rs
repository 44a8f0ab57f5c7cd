//! Collectives, as the interfaces call them.

use std::sync::atomic::Ordering::Relaxed;

use super::{Core, Engine, Request};
use crate::base::Result;
use crate::collective::{Collective, Schedule};
use crate::comm::Comm;

impl Engine {
    /// Starts any schedule. A persistent collective keeps one from [`Comm::plan_persistent`] and starts clones of it.
    #[inline]
    pub fn start_collective(&self, schedule: Schedule) -> Result<Request> {
        if schedule.calls_program() {
            self.core.has_callbacks.store(true, Relaxed);
        }
        let id = schedule.context().lane();
        self.with_lane(id, |lane| Request::new(id, lane.collectives.start(&mut lane.tagged, schedule)))
    }

    /// Runs a collective to its end.
    #[inline(always)]
    pub fn collect(&self, comm: &Comm, collective: Collective) -> Result<()> {
        self.wait(self.start_collective(comm.plan(collective)?)?).map(drop)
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
                let outcome = call.1.run();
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
