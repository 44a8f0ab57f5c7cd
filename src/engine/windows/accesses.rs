//! Puts, gets and updates, and waiting for them to end.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::fence;

use super::{Seat, Window};
use crate::base::{Error, ErrorKind, LaneId, Result};
use crate::datatype::{Datatype, Footprint};
use crate::engine::{Engine, Lane, Request};
use crate::memory::Region;
use crate::window::{Access, Address, Control, Errand, room_at};

/// With so many errands under way in its lane, an access first waits for half of them.
const BACKLOG: usize = 1024;
/// Idle rounds of a wait, some tens of microseconds, after which the target is taken to be computing.
const ROUNDS_BEFORE_NUDGE: u32 = 64;
/// Of so many calls that a program may be repeating in a wait, one polls.
const CALLS_PER_POLL: u32 = 1024;

/// Items in a rank's part of a window.
#[derive(Clone, Copy, Debug)]
pub struct Place<'a> {
    /// Whose part.
    pub rank: u32,
    /// Their base, in that rank's units. In a dynamic window it is an address.
    pub displacement: i64,
    /// How many.
    pub count: usize,
    /// Their layout.
    pub datatype: &'a Datatype,
}

impl Window {
    /// The `bytes` at `displacement` and their words, if an epoch is open on them and this process maps them.
    #[inline(always)]
    pub fn reach(&self, rank: u32, displacement: i64, bytes: usize) -> Option<(&Control, Region)> {
        let seat =
            self.seats.get(rank as usize).filter(|seat| self.is_open.load(Relaxed) || seat.is_open())?;
        let (memory, offset) = (seat.memory?, usize::try_from(displacement).ok()?.checked_mul(seat.unit)?);
        (bytes <= memory.bytes().checked_sub(offset)?).then_some(())?;
        Some((seat.control.as_ref()?, memory.part(offset, bytes)))
    }

    #[cold]
    fn outside(&self, place: &Place, footprint: &Footprint) -> Error {
        let (Place { rank, displacement, .. }, bytes) = (place, footprint.reach.len());
        let Seat { bytes: room, unit, .. } = self.seats[*rank as usize];
        let message = match self.is_dynamic {
            true => format!("rank {rank} has not attached all of the {bytes} bytes at {displacement:#x}"),
            false => format!(
                "the access spans {bytes} bytes from byte {}, but the window of rank {rank} has {room}",
                i128::from(*displacement) * unit as i128 + footprint.reach.start as i128
            ),
        };
        Error::new(ErrorKind::Range, message)
    }
}

impl Engine {
    /// Starts an access. If it `is_awaited` and has not ended, the request ends when its buffers are free.
    #[inline(never)]
    pub fn access(
        &self,
        window: &Window,
        place: Place,
        access: Access,
        is_awaited: bool,
    ) -> Result<Option<Request>> {
        let Place { rank, displacement, count, datatype } = place;
        let (seat, footprint) = (window.seat(rank)?, Footprint::new(count, datatype)?);
        if let Some(fetch) = access.wider_fetch(footprint.bytes()) {
            self.await_errand(self.access(window, place, fetch, true)?)?;
        }
        let access = access.fit(footprint.bytes())?;
        self.require_epoch(window, rank)?;
        if access.bytes() == 0 {
            return Ok(None);
        }
        let outside = || window.outside(&place, &footprint);
        let offset = (displacement as isize).checked_mul(seat.unit.cast_signed()).ok_or_else(outside)?;
        let room = match seat.memory {
            Some(memory) => room_at(memory, offset, count, datatype),
            None if rank == window.comm.rank() => window.home.room(offset, count, datatype),
            None if window.is_dynamic || footprint.lies_within(offset, seat.bytes) => {
                let errand = Errand::Access {
                    access,
                    offset,
                    footprint: &footprint,
                    grant: window.grants.get(rank as usize),
                };
                let lane = window.comm.context().lane();
                let backlog = || self.with_lane(lane, |lane| lane.windows.backlog());
                if backlog()? >= BACKLOG {
                    self.await_targets(lane, || Ok((backlog()? <= BACKLOG / 2).then_some(())))?;
                }
                return self.start_errand(window, rank, errand, is_awaited);
            }
            None => None,
        };
        let control = seat.control.as_ref().ok_or_else(outside)?;
        access.apply(control, &room.ok_or_else(outside)?.part(0, access.bytes())).map(|()| None)
    }

    pub(super) fn start_errand(
        &self,
        window: &Window,
        rank: u32,
        errand: Errand,
        is_awaited: bool,
    ) -> Result<Option<Request>> {
        let (context, origin) = (window.comm.context(), window.comm.rank());
        let to = Address { window: context, rank, peer: window.comm.group().peer(rank)?, origin };
        let start = |Lane { tagged, windows, .. }: &mut Lane| windows.start(tagged, to, errand, is_awaited);
        // A flush frees buffers, so only the lane's failure may refuse it. An access has been let in already.
        Ok(self.with_full_lane(context.lane(), start)?.map(|id| Request::new(context.lane(), id)))
    }

    pub(super) fn run_errand(&self, window: &Window, rank: u32, errand: Errand) -> Result<()> {
        self.await_errand(self.start_errand(window, rank, errand, true)?)
    }

    /// Waits for the request of an access. Its buffers are free afterwards, even with an error.
    pub fn await_errand(&self, request: Option<Request>) -> Result<()> {
        let Some(request) = request else { return Ok(()) };
        let taken = self.await_targets(request.lane(), || Ok(self.take(request).transpose()));
        // Another lane's failure ends that wait, but not the errand.
        taken.unwrap_or_else(|_| self.wait(request)).map(drop)
    }

    /// Waits for errands. A neighbour that does not answer is nudged sooner than for a message.
    fn await_targets<T>(&self, lane: LaneId, done: impl Fn() -> Result<Option<T>>) -> Result<T> {
        let mut rounds = 0_u32;
        self.wait_until(|| {
            rounds = rounds.wrapping_add(1);
            if rounds >= ROUNDS_BEFORE_NUDGE && rounds.is_power_of_two() {
                self.with_full_lane(lane, |lane| lane.tagged.nudge())?;
            }
            done()
        })
    }

    /// Starts each of the `errands`, and waits for all, even after an error.
    pub(super) fn run_errands<'a>(
        &self,
        window: &Window,
        errands: impl Iterator<Item = (u32, Errand<'a>)>,
    ) -> Result<()> {
        let started: Vec<_> =
            errands.map(|(rank, errand)| self.start_errand(window, rank, errand, true)).collect();
        started.into_iter().map(|request| self.await_errand(request?)).fold(Ok(()), Result::and)
    }

    /// Waits until all accesses so far have taken effect.
    #[inline]
    pub(super) fn flush_seats(&self, window: &Window) -> Result<()> {
        fence(SeqCst);
        if window.is_mapped { Ok(()) } else { self.settle_seats(window, false) }
    }

    /// The same, or if `is_local` only until their buffers are free.
    pub fn settle_seats(&self, window: &Window, is_local: bool) -> Result<()> {
        let context = window.comm.context();
        let mut ranks = self.with_full_lane(context.lane(), |lane| lane.windows.unsettled(context))?;
        // Another thread may be waiting for a lock whose holder waits for this one.
        ranks.retain(|&rank| !window.seats[rank as usize].is_locking());
        self.run_errands(
            window,
            ranks.into_iter().map(|rank| (rank, if is_local { Errand::Settle } else { Errand::Flush })),
        )
    }

    /// Waits until the accesses to `rank`, or to all, have taken effect, or if `is_local` until their buffers are free.
    #[inline(always)]
    pub fn flush(&self, window: &Window, rank: Option<u32>, is_local: bool) -> Result<()> {
        if !rank
            .and_then(|rank| window.seats.get(rank as usize))
            .is_some_and(|seat| seat.memory.is_some() && seat.is_locked())
        {
            self.flush_generally(window, rank, is_local)?;
        }
        if !is_local {
            fence(SeqCst);
        }
        self.keep_up(window)
    }

    #[inline(never)]
    fn flush_generally(&self, window: &Window, rank: Option<u32>, is_local: bool) -> Result<()> {
        let seat = rank.map(|rank| window.seat(rank)).transpose()?;
        window.require_lock(seat)?;
        match rank {
            _ if window.is_mapped || seat.is_some_and(|seat| seat.memory.is_some()) => Ok(()),
            Some(rank) => {
                self.run_errand(window, rank, if is_local { Errand::Settle } else { Errand::Flush })
            }
            None => self.settle_seats(window, is_local),
        }
    }

    /// Orders this rank's own loads and stores with the accesses of others.
    #[doc(alias = "MPI_Win_sync")]
    pub fn sync(&self, window: &Window) -> Result<()> {
        fence(SeqCst);
        self.keep_up(window)
    }

    /// Serves other ranks, and lets them have the core, while the program polls a word of a window.
    #[inline(always)]
    pub fn keep_up(&self, window: &Window) -> Result<()> {
        let calls = window.calls.load(Relaxed).wrapping_add(1);
        window.calls.store(calls, Relaxed);
        if window.is_mapped && !calls.is_multiple_of(CALLS_PER_POLL) { Ok(()) } else { self.poll() }
    }
}
