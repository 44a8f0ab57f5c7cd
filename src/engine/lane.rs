//! A lane behind its lock, and what a thread owes it on the way in and out.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::{Duration, Instant};

use tagrail_sys::biased::{Biased, Guard};

use super::{Core, Engine};
use crate::base::{Error, LaneId, Peer, Result};
use crate::collective::Runner;
use crate::link::{Card, Networks};
use crate::tagged::Tagged;
use crate::window;

/// Polls between two runs of a lane's timers, which need the clock.
const POLLS_PER_TICK: u32 = 256;

/// One independent copy of the protocols.
pub struct Lane {
    /// Its messages.
    pub tagged: Tagged<Networks>,
    /// Its collectives.
    pub collectives: Runner,
    /// Its windows.
    pub windows: window::Runner,
    is_used: bool,
}

impl Lane {
    #[inline(always)]
    pub(super) fn progress(&mut self, started: &Instant) -> Result<bool> {
        let is_busy = self.tagged.progress()?
            | (!self.windows.is_idle() && self.windows.progress(&mut self.tagged, || started.elapsed()));
        Ok(is_busy | (!self.collectives.is_idle() && self.collectives.progress(&mut self.tagged)))
    }
}

#[repr(align(128))]
pub(super) struct LaneCell {
    pub id: LaneId,
    pub lane: Biased<Lane>,
    /// Counts the program's polls, so that the service thread can tell whether it is needed.
    pub beat: AtomicU32,
    /// The service thread is to visit the lane once the beat stops.
    pub is_watched: AtomicBool,
}

impl LaneCell {
    pub fn new(id: LaneId, tagged: Tagged<Networks>, collectives: Runner) -> Self {
        let lane =
            Biased::new(Lane { tagged, collectives, windows: window::Runner::new(id), is_used: false });
        Self { id, lane, beat: 0.into(), is_watched: false.into() }
    }

    #[inline(always)]
    pub fn lock(&self) -> Guard<'_, Lane> {
        self.lane.lock()
    }
}

impl Core {
    /// Locks a lane in order to start an operation.
    #[inline(always)]
    pub(super) fn enter(&self, id: LaneId) -> Result<(&LaneCell, Guard<'_, Lane>)> {
        let cell = &self.lanes[id.index()];
        let mut lane = cell.lock();
        lane.tagged.check()?;
        if !lane.is_used {
            std::hint::cold_path();
            lane.is_used = true;
            self.used_lanes.fetch_or(1 << id.index(), Relaxed);
        }
        Ok((cell, lane))
    }

    /// Before the program goes back to its own work: hands what is left to the service thread.
    #[inline(always)]
    pub(super) fn leave(&self, cell: &LaneCell, lane: &mut Lane) {
        if lane.tagged.has_output() || lane.tagged.rails().has_network() {
            self.leave_work(cell, lane);
        }
    }

    #[inline(never)]
    fn leave_work(&self, cell: &LaneCell, lane: &mut Lane) {
        self.introduce(lane);
        self.watch(cell);
    }

    /// Has the service thread visit the lane once the program stops polling it.
    #[inline]
    pub(super) fn watch(&self, cell: &LaneCell) {
        if !cell.is_watched.load(Relaxed) {
            cell.is_watched.store(true, Relaxed);
            self.alarm.raise();
        }
    }

    /// One step of progress by the program's thread.
    #[inline(always)]
    pub(super) fn poll(&self, cell: &LaneCell, lane: &mut Lane) -> Result<bool> {
        let beat = cell.beat.load(Relaxed).wrapping_add(1);
        cell.beat.store(beat, Relaxed);
        if beat.is_multiple_of(POLLS_PER_TICK) && lane.tagged.rails().has_network() {
            self.tick(lane)?;
        }
        let is_busy = lane.progress(&self.started)?;
        if is_busy {
            // It may have ended another thread's operation.
            self.door.bell().ring();
        }
        Ok(is_busy)
    }

    #[inline(never)]
    pub(super) fn tick(&self, lane: &mut Lane) -> Result<Option<Duration>> {
        lane.tagged.tick(self.started.elapsed())
    }

    /// Makes the network's next completion wake the service thread. Poll once more after it.
    pub(super) fn arm(&self, lane: &mut Lane) -> Result<()> {
        let rails = lane.tagged.rails();
        rails.link().map_or(Ok(()), crate::link::Link::arm).inspect_err(|error| rails.fail(error.clone()))
    }

    /// Gets the cards of new peers from the launcher, and starts to connect to them.
    #[inline]
    pub(super) fn introduce(&self, lane: &mut Lane) {
        while let Some(peer) = lane.tagged.rails().wanted() {
            let rails = lane.tagged.rails();
            match self
                .card(peer)
                .and_then(|card| rails.add_peer(peer, card).map_err(|error| self.explain(error)))
            {
                Ok(()) => lane.tagged.resume(),
                Err(error) => return rails.fail(error),
            }
        }
    }

    #[cold]
    pub(super) fn card(&self, peer: Peer) -> Result<Card> {
        let card = Card::decode(&self.boot.fetch(peer)?);
        card.map_err(|error| Error::new(error.kind(), format!("cannot reach {peer}: {error}")))
    }

    #[cold]
    fn explain(&self, error: Error) -> Error {
        self.journal.adapter_failure.clone().unwrap_or(error)
    }
}

impl Engine {
    /// Starts or changes operations in a lane.
    #[inline(always)]
    pub(super) fn with_lane<T>(&self, id: LaneId, act: impl FnOnce(&mut Lane) -> T) -> Result<T> {
        let (cell, mut lane) = self.core.enter(id)?;
        let outcome = act(&mut lane);
        self.core.leave(cell, &mut lane);
        Ok(outcome)
    }

    /// The same for an `act` that needs no new request, and so works when the lane has none left.
    pub(super) fn with_full_lane<T>(&self, id: LaneId, act: impl FnOnce(&mut Lane) -> T) -> Result<T> {
        let cell = &self.core.lanes[id.index()];
        let mut lane = cell.lock();
        lane.tagged.health()?;
        let outcome = act(&mut lane);
        self.core.leave(cell, &mut lane);
        Ok(outcome)
    }
}
