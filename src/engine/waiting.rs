//! How a thread waits: it spins, then yields, then sleeps. On a crowded core it yields at once.

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tagrail_sys::biased::Guard;

use super::lane::{Lane, LaneCell};
use super::patience::{ASIDE, Patience};
use super::{Core, Engine};
use crate::base::Result;
use crate::tagged::{RequestId, Status};

/// Polls in a round, for which a thread keeps the lane's lock.
const POLLS_PER_ROUND: u32 = 32;
/// Idle rounds before the first yield: some tens of microseconds.
const SPIN_ROUNDS: u32 = 64;
/// The same while other threads wait too. Two that talk to each other then still keep their cores.
const SPIN_ROUNDS_IN_COMPANY: u32 = 1;
/// Idle rounds before the first sleep: milliseconds, against which a wake-up is cheap.
const AWAKE_ROUNDS: u32 = 4096;
/// Yields between two looks at whether they gave the core away.
const YIELDS_PER_LOOK: u64 = 16;
const FIRST_NAP: Duration = Duration::from_millis(1);
const LONGEST_NAP: Duration = Duration::from_millis(512);

thread_local! {
    /// This thread's yields, and its preemptions at the last look.
    static YIELDS: Cell<(u64, u64)> = const { Cell::new((0, 0)) };
    /// Its calls of [`Engine::poll`] since one found work.
    static IDLE_CALLS: Cell<u32> = const { Cell::new(0) };
    /// All its calls of [`Engine::poll`].
    static CALLS: Cell<u32> = const { Cell::new(0) };
}

impl Engine {
    /// One step of progress in each lane. Called in a loop, it gives way to other threads as a wait would.
    pub fn poll(&self) -> Result<()> {
        let core = &*self.core;
        let idle_calls =
            if core.poll_lanes(None)? | core.call_back() { 0 } else { IDLE_CALLS.get().wrapping_add(1) };
        IDLE_CALLS.set(idle_calls);
        if idle_calls > 0 {
            let is_round = idle_calls.is_multiple_of(POLLS_PER_ROUND);
            if core.is_crowded.load(Relaxed) || is_round && idle_calls >= SPIN_ROUNDS * POLLS_PER_ROUND {
                core.give_way();
            }
        }
        CALLS.set(CALLS.get().wrapping_add(1));
        // Also at powers of two, so that a program which tests only now and then does not wait for long.
        if CALLS.get().is_multiple_of(AWAKE_ROUNDS) || idle_calls >= 64 && idle_calls.is_power_of_two() {
            core.nudge_if_overdue();
        }
        Ok(())
    }

    /// The same, and never gives way: for a call that may have results already.
    pub fn step(&self) -> Result<()> {
        self.core.call_back();
        self.core.poll_lanes(None).map(drop)
    }

    /// Makes progress in each lane until `done` gives a value. `done` may call the engine.
    pub fn wait_until<T>(&self, mut done: impl FnMut() -> Result<Option<T>>) -> Result<T> {
        let core = &*self.core;
        let mut patience = Patience::default();
        loop {
            if let Some(value) = done()? {
                return Ok(value);
            }
            let mut is_busy = false;
            for _ in 0..core.polls_per_round() {
                is_busy = core.poll_lanes(None)?;
                if is_busy {
                    break;
                }
            }
            core.pause(&mut patience, is_busy, None);
        }
    }
}

impl Core {
    /// Waits for a request of a locked lane, and frees it. An error is the request's own or its lane's.
    #[inline(always)]
    pub(super) fn wait_for<'a>(
        &self,
        cell: &'a LaneCell,
        mut lane: Guard<'a, Lane>,
        id: RequestId,
    ) -> Result<Status> {
        if lane.tagged.is_pending(id) {
            lane = self.poll_while_pending(cell, lane, id);
        }
        self.leave(cell, &mut lane);
        match lane.tagged.take(id) {
            Some(ended) => ended,
            None => Err(lane.tagged.health().expect_err("only a failure ends the wait early")),
        }
    }

    /// Returns early only if the lane fails. The status is left for the caller, which keeps it in registers.
    #[inline(never)]
    fn poll_while_pending<'a>(
        &self,
        cell: &'a LaneCell,
        mut lane: Guard<'a, Lane>,
        id: RequestId,
    ) -> Guard<'a, Lane> {
        let mut patience = Patience::default();
        while lane.tagged.is_pending(id) {
            let mut is_busy = false;
            for polls_left in (0..self.polls_per_round()).rev() {
                match self.poll(cell, &mut lane) {
                    Ok(false) if polls_left == 0 => {}
                    Ok(false) => std::hint::spin_loop(),
                    Ok(true) if lane.tagged.is_pending(id) => is_busy = true,
                    _ => return lane,
                }
            }
            self.introduce(&mut lane);
            if lane.tagged.is_pending(id) {
                let receives = lane.tagged.receives_while_unmatched(id);
                drop(lane);
                if receives.is_some_and(|receives| patience.is_bystander(receives)) {
                    std::thread::sleep(ASIDE);
                } else {
                    self.pause(&mut patience, is_busy, Some(cell));
                }
                lane = cell.lock();
            }
        }
        lane
    }

    #[inline(always)]
    pub(super) fn polls_per_round(&self) -> u32 {
        if self.is_crowded.load(Relaxed) { 1 } else { POLLS_PER_ROUND }
    }

    /// Polls the lanes in use, but for `except` and those that other threads are looking after.
    fn poll_lanes(&self, except: Option<&LaneCell>) -> Result<bool> {
        let mut is_busy = false;
        for cell in self.used_lanes().filter(|cell| except.is_none_or(|except| except.id != cell.id)) {
            if let Some(mut lane) = cell.lane.try_lock() {
                is_busy |= self.poll(cell, &mut lane)?;
                self.leave(cell, &mut lane);
            }
        }
        Ok(is_busy)
    }

    pub(super) fn used_lanes(&self) -> impl Iterator<Item = &LaneCell> {
        let used = self.used_lanes.load(Relaxed);
        self.lanes.iter().enumerate().filter(move |(number, _)| used >> number & 1 != 0).map(|(_, cell)| cell)
    }

    /// What a wait does between two rounds, with no lane locked. A lane's failure is for its own waiters.
    #[inline(never)]
    fn pause<'a>(&'a self, patience: &mut Patience<'a>, is_busy: bool, own: Option<&LaneCell>) {
        // Other peers' messages may keep this thread from the sleep at which it would nudge.
        patience.rounds = patience.rounds.wrapping_add(1);
        if patience.rounds.is_multiple_of(AWAKE_ROUNDS) {
            self.nudge_if_overdue();
        }
        if is_busy | self.call_back() | (own.is_some() && self.poll_lanes(own).unwrap_or(false)) {
            patience.renew();
        } else if patience.idle_rounds < AWAKE_ROUNDS {
            patience.idle_rounds += 1;
            let rounds =
                if patience.has_company(&self.waiters) { SPIN_ROUNDS_IN_COMPANY } else { SPIN_ROUNDS };
            if patience.idle_rounds > rounds || self.is_crowded.load(Relaxed) {
                self.give_way();
            }
        } else if let Some(nap) = patience.nap.take() {
            patience.sleep(|| self.sleep(nap));
            patience.idle_rounds += 1;
        } else {
            let doublings = (patience.idle_rounds - AWAKE_ROUNDS).min(16);
            let nap = LONGEST_NAP.min(FIRST_NAP * (1 << doublings));
            // Nothing rings when a queue has room again or a neighbour answers a call.
            patience.nap = Some(if self.announce_sleep() { FIRST_NAP } else { nap });
        }
    }

    /// Sees to it that news of any kind rings the bell, and says whether frames are waiting to leave.
    fn announce_sleep(&self) -> bool {
        self.door.bell().expect();
        let mut has_output = false;
        for cell in self.used_lanes() {
            let mut lane = cell.lock();
            lane.collectives.awaited().for_each(|(circle, ..)| circle.bell().expect());
            if self.arm(&mut lane).and_then(|()| self.poll(cell, &mut lane)).is_ok() {
                lane.tagged.nudge();
                self.leave(cell, &mut lane);
                has_output |= lane.tagged.has_output();
            }
        }
        has_output
    }

    /// Sleeps until this rank's bell rings, or that of a circle in which a collective waits.
    fn sleep(&self, nap: Duration) {
        let mut circles = Vec::new();
        for cell in self.used_lanes() {
            circles.extend(cell.lock().collectives.awaited().map(|(circle, ..)| circle.clone()));
        }
        if circles.is_empty() {
            self.door.bell().sleep(nap);
        } else if !self.door.bell().sleep_with(circles.iter().map(|circle| circle.bell()), nap) {
            self.door.bell().sleep(FIRST_NAP);
        }
    }

    /// Serves the lanes until `is_ready`. Gives up, with `false`, where a wait would sleep or a lane has failed.
    #[inline(never)]
    pub(super) fn wait_awake(&self, mut is_ready: impl FnMut() -> bool) -> bool {
        let mut patience = Patience::default();
        while patience.idle_rounds < AWAKE_ROUNDS {
            for _ in 0..self.polls_per_round() {
                if is_ready() {
                    return true;
                } else if self.served_windows.load(Relaxed) == 0 {
                    std::hint::spin_loop();
                } else if self.poll_lanes(None).unwrap_or(false) {
                    patience.renew();
                }
            }
            let Ok(is_busy) = self.poll_lanes(None) else { break };
            self.pause(&mut patience, is_busy, None);
        }
        false
    }

    /// Nudges on behalf of a thread that stays awake, at most as often as a sleeping one would.
    #[cold]
    fn nudge_if_overdue(&self) {
        thread_local!(static LAST: Cell<Duration> = const { Cell::new(Duration::ZERO) });
        let now = self.started.elapsed();
        if now.saturating_sub(LAST.get()) >= 2 * FIRST_NAP {
            LAST.set(now);
            self.used_lanes().for_each(|cell| cell.lock().tagged.nudge());
        }
    }

    /// Yields, and learns from the scheduler whether others need this core. No launcher has to say so.
    pub(super) fn give_way(&self) {
        std::thread::yield_now();
        // SoftRoCE's threads wait for the core whenever a packet is under way, too seldom for the count.
        if self.adapter.as_ref().is_some_and(|adapter| adapter.needs_the_core()) {
            return;
        }
        let (yields, mut preemptions) = YIELDS.get();
        if (yields + 1).is_multiple_of(YIELDS_PER_LOOK) {
            let before = std::mem::replace(&mut preemptions, tagrail_sys::thread::preemptions());
            let is_alone = self.waiters.load(Relaxed) <= 1;
            self.is_crowded.store(is_alone && preemptions - before >= YIELDS_PER_LOOK / 4, Relaxed);
        }
        YIELDS.set((yields + 1, preemptions));
    }
}
