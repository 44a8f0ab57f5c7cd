//! Opens and closes epochs: fences, posts and starts, and locks.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::fence;
use std::time::{Duration, Instant};

use smallvec::SmallVec;

use super::{Seat, Window};
use crate::base::{Error, ErrorKind, Result};
use crate::collective::Collective;
use crate::engine::Engine;
use crate::group::Group;
use crate::window::{Control, Epoch, Errand, Lock, Suitor};

// What a seat's `state` can be.
const CLOSED: u8 = 0;
/// A thread waits for its lock.
const LOCKING: u8 = 1;
/// It is in the group of a start.
const STARTED: u8 = 2;
/// It is locked on the program's promise that no lock conflicts.
const UNCHECKED: u8 = 3;
const SHARED: u8 = 4;
const EXCLUSIVE: u8 = 5;

/// Between two looks at a lock that has been held for long. Its holder does not know who waits.
const LOCK_NAP: Duration = Duration::from_micros(200);

impl Seat {
    #[inline(always)]
    pub(super) fn is_open(&self) -> bool {
        self.state.load(Acquire) >= STARTED
    }

    #[inline(always)]
    pub(super) fn is_locked(&self) -> bool {
        self.state.load(Acquire) >= UNCHECKED
    }

    pub(super) fn is_locking(&self) -> bool {
        self.state.load(Relaxed) == LOCKING
    }

    /// The lock that it really holds.
    #[inline]
    fn held(&self) -> Option<Lock> {
        match self.state.load(Acquire) {
            SHARED => Some(Lock::Shared),
            EXCLUSIVE => Some(Lock::Exclusive),
            _ => None,
        }
    }
}

#[cold]
fn refusal(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Epoch, message)
}

impl Window {
    /// The window's ranks for the members of `group`.
    fn ranks_of(&self, group: &Group) -> Result<Vec<u32>> {
        let ranks: Option<_> = group.peers().map(|peer| self.comm.group().rank_of(peer)).collect();
        ranks.ok_or_else(|| Error::new(ErrorKind::Group, "the group has members that the window lacks"))
    }

    /// Refuses a flush unless `seat`, or with none any, is locked.
    pub(super) fn require_lock(&self, seat: Option<&Seat>) -> Result<()> {
        match self.epochs.lock().access {
            Epoch::All { .. } => Ok(()),
            Epoch::Locks(_) if seat.is_none_or(Seat::is_locked) => Ok(()),
            _ => Err(refusal("a flush needs a lock on its target")),
        }
    }
}

impl Engine {
    /// Refuses an access to `rank` outside an epoch. The first one opens a fence's, or takes a lock that was put off.
    pub(super) fn require_epoch(&self, window: &Window, rank: u32) -> Result<()> {
        let seat = &window.seats[rank as usize];
        if seat.is_open() {
            return Ok(());
        }
        let mut epochs = window.epochs.lock();
        match epochs.access {
            Epoch::Fenced => {
                epochs.access = Epoch::Fence;
                window.is_open.store(true, Relaxed);
            }
            Epoch::Fence | Epoch::All { is_checked: false } => {}
            Epoch::All { .. } => {
                let is_first = seat.state.compare_exchange(CLOSED, LOCKING, Relaxed, Relaxed).is_ok();
                drop(epochs);
                return match is_first {
                    true => self.acquire(window, rank, Lock::Shared),
                    false => self.wait_until(|| Ok(seat.is_open().then_some(()))),
                };
            }
            _ => {
                return Err(refusal(format!(
                    "no epoch is open on rank {rank}; a fence, a start or a lock opens one"
                )));
            }
        }
        Ok(())
    }

    /// Ends the accesses of all ranks since the last fence, and unless it `is_last` allows more. All ranks call it.
    pub fn fence(&self, window: &Window, is_last: bool) -> Result<()> {
        let mut epochs = window.epochs.lock();
        epochs.check_fence()?;
        epochs.access = if is_last { Epoch::Closed } else { Epoch::Fenced };
        window.is_open.store(false, Relaxed);
        drop(epochs);
        let flushed = if window.is_mapped { Ok(()) } else { self.flush_seats(window) };
        self.collect(&window.comm, Collective::Barrier).and(flushed)
    }

    /// Exposes this rank's part to `origins`. Unless it `is_checked`, they know that already.
    pub fn post(&self, window: &Window, origins: &Group, is_checked: bool) -> Result<()> {
        let (ranks, mut epochs) = (window.ranks_of(origins)?, window.epochs.lock());
        epochs.check_post()?;
        if std::mem::replace(&mut epochs.is_exposed, true) {
            return Err(refusal("the window is exposed already, until its wait"));
        }
        epochs.completions = epochs.completions.wrapping_add(ranks.len() as u32);
        drop(epochs);
        let tell =
            |&rank| self.signal(window, rank, Errand::Post, |control| control.post(window.comm.rank()));
        ranks.iter().filter(|_| is_checked).try_for_each(tell)
    }

    /// Changes the words of `rank`, or has it do so.
    fn signal(
        &self,
        window: &Window,
        rank: u32,
        errand: Errand,
        change: impl FnOnce(&Control),
    ) -> Result<()> {
        let seat = &window.seats[rank as usize];
        let Some(control) = &seat.control else {
            return self.start_errand(window, rank, errand, false).map(drop);
        };
        change(control);
        seat.view.as_ref().map_or_else(|| self.wake(), |view| view.ring());
        Ok(())
    }

    /// Waits for words that [`signal`](Self::signal) changes.
    fn await_signal(&self, window: &Window, is_ready: impl Fn(&Control) -> bool) -> Result<()> {
        let is_ready = || is_ready(&window.home.control);
        if self.core.wait_awake(is_ready) { Ok(()) } else { self.wait_until(|| Ok(is_ready().then_some(()))) }
    }

    /// Allows accesses to `targets`, once they have posted. Unless it `is_checked`, they have.
    pub fn start_accesses(&self, window: &Window, targets: &Group, is_checked: bool) -> Result<()> {
        let ranks = window.ranks_of(targets)?;
        window.epochs.lock().begin(Epoch::Group(ranks.clone()))?;
        for rank in ranks {
            if is_checked {
                let mut epochs = window.epochs.lock();
                epochs.posts.resize(window.seats.len(), 0);
                let used = epochs.posts[rank as usize];
                epochs.posts[rank as usize] = used.wrapping_add(1);
                drop(epochs);
                self.await_signal(window, |control| control.posts(rank) != used)?;
            }
            window.seats[rank as usize].state.store(STARTED, Release);
        }
        Ok(())
    }

    /// Ends those accesses, and tells their targets.
    pub fn complete(&self, window: &Window) -> Result<()> {
        let mut epochs = window.epochs.lock();
        let Epoch::Group(ranks) = &mut epochs.access else {
            return Err(refusal("no start has opened an epoch"));
        };
        let ranks = std::mem::take(ranks);
        epochs.access = Epoch::Closed;
        drop(epochs);
        let flushed = if window.is_mapped { Ok(()) } else { self.flush_seats(window) };
        for rank in ranks {
            window.seats[rank as usize].state.store(CLOSED, Relaxed);
            self.signal(window, rank, Errand::Complete, Control::complete)?;
        }
        flushed
    }

    /// Ends the exposure if all its origins have completed, and says whether it did. It may wait for that.
    pub fn end_exposure(&self, window: &Window, waits: bool) -> Result<bool> {
        let due =
            Some(window.epochs.lock()).filter(|epochs| epochs.is_exposed).map(|epochs| epochs.completions);
        let due = due.ok_or_else(|| refusal("no post has exposed the window"))?;
        let is_over = |control: &Control| control.completions().wrapping_sub(due).cast_signed() >= 0;
        if waits { self.await_signal(window, is_over) } else { self.poll() }?;
        let is_over = is_over(&window.home.control);
        window.epochs.lock().is_exposed = !is_over;
        Ok(is_over)
    }

    /// Waits for a lock on `rank`. With no `lock`, the program promises that none conflicts.
    #[inline]
    pub fn lock(&self, window: &Window, rank: u32, lock: Option<Lock>) -> Result<()> {
        let (seat, mut epochs) = (window.seat(rank)?, window.epochs.lock());
        if matches!(epochs.access, Epoch::Locks(_)) && seat.state.load(Relaxed) != CLOSED {
            return Err(refusal(format!("rank {rank} is locked already")));
        }
        epochs.begin(Epoch::Locks(1))?;
        seat.state.store(if lock.is_some() { LOCKING } else { UNCHECKED }, Relaxed);
        drop(epochs);
        lock.map_or(Ok(()), |lock| self.acquire(window, rank, lock))
    }

    #[inline]
    fn acquire(&self, window: &Window, rank: u32, lock: Lock) -> Result<()> {
        let seat = &window.seats[rank as usize];
        match &seat.control {
            Some(control) if control.try_lock(lock) => {}
            Some(control) => self.await_locks(&mut [Suitor::new(*control, lock)])?,
            None => self.run_errand(window, rank, Errand::Lock(lock))?,
        }
        seat.state.store(if lock == Lock::Shared { SHARED } else { EXCLUSIVE }, Release);
        Ok(())
    }

    /// Takes all of the locks at once, and holds none while it waits: their holders may want each other's.
    #[inline(never)]
    fn await_locks(&self, suitors: &mut [Suitor]) -> Result<()> {
        let mut since: Option<Instant> = None;
        let mut try_lock = || {
            let waited = since.map_or(Duration::ZERO, |since| since.elapsed());
            let Some(failed) = suitors.iter_mut().position(|suitor| !suitor.try_lock(waited)) else {
                return true;
            };
            suitors[..failed].iter().for_each(Suitor::give_back);
            since.get_or_insert_with(Instant::now);
            false
        };
        if !try_lock() && !self.core.wait_awake(&mut try_lock) {
            while !try_lock() {
                self.poll()?;
                std::thread::sleep(LOCK_NAP);
            }
        }
        Ok(())
    }

    /// Lets the accesses to `rank` take effect, and gives up its lock.
    #[inline]
    pub fn unlock(&self, window: &Window, rank: u32) -> Result<()> {
        let seat = window.seat(rank)?;
        if !seat.is_locked() || !matches!(window.epochs.lock().access, Epoch::Locks(_)) {
            return Err(refusal(format!("rank {rank} has no lock of its own")));
        }
        let outcome = match (&seat.control, seat.held()) {
            (None, Some(lock)) => self.run_errand(window, rank, Errand::Settle).and(self.run_errand(
                window,
                rank,
                Errand::Unlock(lock),
            )),
            (control, lock) => {
                let flushed =
                    if seat.memory.is_some() { Ok(()) } else { self.run_errand(window, rank, Errand::Flush) };
                control.zip(lock).map_or_else(|| fence(SeqCst), |(control, lock)| control.unlock(lock));
                flushed
            }
        };
        seat.state.store(CLOSED, Release);
        window.epochs.lock().end_lock();
        outcome.and(self.keep_up(window))
    }

    /// Takes a shared lock on every rank. Unless it `is_checked`, the program promises that none conflicts.
    pub fn lock_all(&self, window: &Window, is_checked: bool) -> Result<()> {
        window.epochs.lock().begin(Epoch::All { is_checked })?;
        if is_checked {
            let suitors =
                window.seats.iter().filter_map(|seat| Some(Suitor::new(seat.control?, Lock::Shared)));
            self.await_locks(&mut suitors.collect::<SmallVec<_, 8>>())?;
        }
        let near = window.seats.iter().filter(|seat| seat.control.is_some());
        near.for_each(|seat| seat.state.store(if is_checked { SHARED } else { UNCHECKED }, Release));
        Ok(())
    }

    /// Lets all accesses take effect, and gives up those locks.
    pub fn unlock_all(&self, window: &Window) -> Result<()> {
        if !matches!(window.epochs.lock().access, Epoch::All { .. }) {
            return Err(refusal("no lock on all ranks is held"));
        }
        let mut outcome = self.flush_seats(window);
        if !window.is_mapped {
            let far = (0..).zip(&window.seats).filter(|(_, seat)| seat.control.is_none());
            let unlocks = far.filter_map(|(rank, seat)| Some((rank, Errand::Unlock(seat.held()?))));
            outcome = outcome.and(self.run_errands(window, unlocks));
        }
        for seat in &window.seats {
            seat.control.zip(seat.held()).inspect(|(control, lock)| control.unlock(*lock));
            seat.state.store(CLOSED, Relaxed);
        }
        window.epochs.lock().access = Epoch::Closed;
        outcome.and(self.keep_up(window))
    }
}
