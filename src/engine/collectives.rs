//! Collectives, as the interfaces call them.

use std::sync::atomic::Ordering::Relaxed;

use super::{Core, Engine, Lane, Request};
use crate::base::Result;
use crate::collective::{Brief, Circle, Collective, Pass, Posted, Schedule};
use crate::comm::Comm;

impl Engine {
    /// Starts any schedule. A persistent collective starts clones of one from [`Comm::plan_persistent`].
    #[inline]
    pub fn start_collective(&self, schedule: Schedule) -> Result<Request> {
        self.launch(schedule, None, true)
    }

    /// Hands a collective to its lane. If the program `may_leave` it to compute, the service thread stands by.
    fn launch(&self, schedule: Schedule, pass: Option<Pass>, may_leave: bool) -> Result<Request> {
        if schedule.calls_program() {
            self.core.has_callbacks.store(true, Relaxed);
        }
        let id = schedule.context().lane();
        let (cell, mut lane) = self.core.enter(id)?;
        let Lane { tagged, collectives, .. } = &mut *lane;
        let request = collectives.start(tagged, schedule, pass);
        if may_leave && collectives.is_needed() {
            self.core.watch(cell);
        }
        self.core.leave(cell, &mut lane);
        Ok(Request::new(id, request))
    }

    /// Runs a collective to its end. In shared memory that takes no lock, no request and no schedule.
    #[inline(always)]
    pub fn collect(&self, comm: &Comm, collective: Collective) -> Result<()> {
        // All looks at the collective come before the first atomic load, while the compiler knows what it holds.
        let is_even = !collective.is_uneven();
        if let Some(brief) = Brief::checked(comm.rank(), comm.size(), &collective)
            && let Some(circle) = comm.admit(|_| true)
        {
            let mut posted = Posted::default();
            if brief.run(circle, &mut posted, |note| self.core.wait_awake(move || note.is_posted())).is_err()
            {
                return self.collect_in_rounds(comm, circle, collective, posted);
            }
            if is_even {
                // Even blocks of plain memory own nothing.
                std::mem::forget(collective);
            }
            return Ok(());
        }
        self.collect_otherwise(comm, collective)
    }

    #[inline(never)]
    fn collect_otherwise(&self, comm: &Comm, collective: Collective) -> Result<()> {
        match comm.admit(|circle| circle.takes(&collective)) {
            Some(circle) => self.collect_in_rounds(comm, circle, collective, Posted::default()),
            None => self.collect_in_lane(comm, collective, None),
        }
    }

    #[inline(never)]
    fn collect_in_rounds(
        &self,
        comm: &Comm,
        circle: &Circle,
        collective: Collective,
        posted: Posted,
    ) -> Result<()> {
        let mut pass = Pass::new(circle, &collective, posted);
        while let Err(note) = pass.advance(circle, &collective, None) {
            if !self.core.wait_awake(move || note.is_posted()) {
                return self.collect_in_lane(comm, collective, Some(pass));
            }
        }
        pass.outcome()
    }

    /// With a `pass`, goes on with a collective that has waited long enough to sleep.
    #[inline(never)]
    fn collect_in_lane(&self, comm: &Comm, collective: Collective, pass: Option<Pass>) -> Result<()> {
        let schedule =
            if pass.is_some() { comm.venue().clone().resume(collective) } else { comm.plan(collective)? };
        self.wait(self.launch(schedule, pass, false)?).map(drop)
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
