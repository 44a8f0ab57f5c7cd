//! The words by which the ranks of a node lock a rank's window and tell it of their epochs.
//!
//! They lie in that rank's heap. It changes them itself on behalf of ranks on other nodes, so all take the same turns.
#![allow(unsafe_code)]

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

use crate::memory::Region;

/// Words from one to the next that different ranks write, so that each has a pair of cache lines.
const APART: usize = 32;
/// The number of shared holders, or this.
const EXCLUSIVE: u32 = u32::MAX;
/// Spins for the guard before its holder is taken to have lost its core.
const SPINS: u32 = 256;
/// One that has waited so long for a lock claims the next turn. Doing so sooner would make convoys.
const PATIENCE: Duration = Duration::from_millis(1);
/// How long others give way to a claim. Not for ever: the lock's holder may be waiting for one of them.
const DEFERENCE: Duration = Duration::from_millis(50);

// The places of the words.
const LOCK: usize = 0;
/// 0, or what one that has waited long wants: 1 or [`EXCLUSIVE`].
const CLAIM: usize = 1;
const GUARD: usize = APART;
const COMPLETIONS: usize = 2 * APART;
const POSTS: usize = 3 * APART;

/// A kind of lock on a window.
#[doc(alias("MPI_LOCK_SHARED", "MPI_LOCK_EXCLUSIVE"))]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lock {
    /// Other ranks may hold shared ones.
    Shared,
    /// No other rank holds any.
    Exclusive,
}

/// One rank's words.
#[derive(Clone, Copy, Debug)]
pub struct Control(Region);

impl Control {
    /// What their start is a multiple of.
    pub const ALIGNMENT: usize = APART * size_of::<u32>();

    /// Their length in a window of `ranks`.
    pub fn bytes(ranks: u32) -> usize {
        (POSTS + ranks as usize) * size_of::<u32>()
    }

    /// Those in `region`, which starts as zeros, has no other use, and outlives the result.
    pub(crate) fn new(region: Region) -> Self {
        assert!(region.start().addr().is_multiple_of(size_of::<u32>()) && region.bytes() >= Self::bytes(0));
        Self(region)
    }

    #[inline(always)]
    fn word(&self, place: usize) -> &AtomicU32 {
        assert!(place < POSTS || place < self.0.bytes() / size_of::<u32>());
        // SAFETY: the word is aligned and lies in the region, whose home or view outlives every copy of this value.
        // All ranks use it only as an atomic.
        unsafe { AtomicU32::from_ptr(self.0.start().cast::<u32>().add(place)) }
    }

    /// Takes the lock, if it can be had and no claim conflicts.
    #[inline]
    pub fn try_lock(&self, lock: Lock) -> bool {
        self.word(CLAIM).load(Relaxed) <= u32::from(lock == Lock::Shared) && self.take(lock)
    }

    #[inline]
    fn take(&self, lock: Lock) -> bool {
        let take = |holders| match lock {
            Lock::Shared => (holders != EXCLUSIVE).then(|| holders + 1),
            Lock::Exclusive => (holders == 0).then_some(EXCLUSIVE),
        };
        self.word(LOCK).try_update(Acquire, Relaxed, take).is_ok()
    }

    /// Gives it up, and publishes what its holder wrote.
    #[inline]
    pub fn unlock(&self, lock: Lock) {
        match lock {
            Lock::Shared => _ = self.word(LOCK).fetch_sub(1, Release),
            Lock::Exclusive => self.word(LOCK).store(0, Release),
        }
    }

    /// Runs a short `change` of the window's memory, while no other runs. That makes it atomic for any type.
    #[inline(always)]
    pub fn guarded<T>(&self, change: impl FnOnce() -> T) -> T {
        let guard = self.word(GUARD);
        if guard.swap(1, Acquire) != 0 {
            contend(guard);
        }
        let outcome = change();
        guard.store(0, Release);
        outcome
    }

    /// Tells the owner that `rank` has exposed its window to it once more.
    pub fn post(&self, rank: u32) {
        self.word(POSTS + rank as usize).fetch_add(1, Release);
    }

    /// How often `rank` has done so, with wrapping.
    pub fn posts(&self, rank: u32) -> u32 {
        self.word(POSTS + rank as usize).load(Acquire)
    }

    /// Tells the owner that one more rank has ended its accesses.
    pub fn complete(&self) {
        self.word(COMPLETIONS).fetch_add(1, Release);
    }

    /// How many have, with wrapping.
    pub fn completions(&self) -> u32 {
        self.word(COMPLETIONS).load(Acquire)
    }

    /// Whether it has a word for `rank`.
    pub(super) fn knows(&self, rank: u32) -> bool {
        rank < u32::MAX && Self::bytes(rank + 1) <= self.0.bytes()
    }
}

/// One that waits for a lock, and sees to it that others do not pass it for ever. The words outlive it.
pub struct Suitor {
    control: Control,
    lock: Lock,
    has_claim: bool,
}

impl Suitor {
    /// One that wants `lock` on the window of `control`.
    pub fn new(control: Control, lock: Lock) -> Self {
        Self { control, lock, has_claim: false }
    }

    /// Takes the lock if it can be had, now that it has `waited` so long.
    pub fn try_lock(&mut self, waited: Duration) -> bool {
        let Self { control, lock, has_claim } = self;
        if !*has_claim && waited >= PATIENCE {
            let wish = if *lock == Lock::Shared { 1 } else { EXCLUSIVE };
            *has_claim = control.word(CLAIM).compare_exchange(0, wish, Relaxed, Relaxed).is_ok();
        }
        if *has_claim || waited >= DEFERENCE { control.take(*lock) } else { control.try_lock(*lock) }
    }

    /// Gives up the lock that it has just taken, and goes on waiting.
    pub fn give_back(&self) {
        self.control.unlock(self.lock);
    }
}

impl Drop for Suitor {
    fn drop(&mut self) {
        if self.has_claim {
            self.control.word(CLAIM).store(0, Relaxed);
        }
    }
}

#[cold]
fn contend(guard: &AtomicU32) {
    let mut spins = 0;
    while guard.load(Relaxed) != 0 || guard.swap(1, Acquire) != 0 {
        spins += 1;
        if spins < SPINS { std::hint::spin_loop() } else { std::thread::yield_now() }
    }
}
