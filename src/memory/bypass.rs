//! Copies that store past the caches, and when they pay.

use std::cell::Cell;
use std::mem::MaybeUninit;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU32, fence};
use std::time::Instant;

use super::Region;

/// From this length, a message and its source crowd each other out of a 32 MiB cache. Few ranks have more to
/// themselves, and a shorter message is faster through the cache.
pub const LEAST_BYTES: usize = 14 << 20;

/// # Safety
/// As [`std::ptr::copy_nonoverlapping`].
pub unsafe fn copy(from: *const u8, to: *mut u8, bytes: usize) {
    // SAFETY: the caller's promise, and the processor has the feature.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        if std::arch::is_x86_feature_detected!("avx") {
            return super::x86::copy_lines::<true>(from, to, bytes);
        }
        super::copy::copy(from, to, bytes);
    }
}

/// A shorter copy of a sweep loses more by its fence than it gains.
pub const LEAST_STEP_BYTES: usize = 32 << 10;

/// Copies between a window and the program's memory. Copies that follow on from each other are a *sweep*, and one
/// that outgrows the cache goes past it, as does the sweep after it from its start.
#[inline(never)]
pub fn sweep(from: Region, to: Region) {
    thread_local! {
        /// Where this thread's sweep has got to, its length, and that of the one before.
        static SWEEP: Cell<(usize, usize, usize)> = const { Cell::new((0, 0, 0)) };
    }
    let (start, bytes, (end, length, before)) = (to.start().addr(), to.bytes(), SWEEP.get());
    let (length, before) = if start == end { (length + bytes, before) } else { (bytes, length) };
    SWEEP.set((start + bytes, length, before));
    if length.max(before) < LEAST_BYTES { to.copy_from(from) } else { to.copy_through(from) }
}

/// How one rank writes the buffers that one other reads.
///
/// Between cores that share no cache, taking a line back from its reader can cost more than a way through
/// memory. The topology does not tell when, least of all in a virtual machine, so now and then two copies are
/// timed, one each way.
#[derive(Debug, Default)]
pub struct Stores {
    /// Where it is between two trials; the first two are a trial's copies.
    turn: AtomicU32,
    /// A count that trials move up to `SURE` if bypassing wins, and down to 0 if it loses.
    votes: AtomicU32,
    /// The nanoseconds per KiB of the trial's first copy.
    cached: AtomicU32,
}

impl Stores {
    /// A shorter copy loses more by the fence than it can gain.
    pub const LEAST_BYTES: usize = 2 << 10;
    const SURE: u32 = 3;
    /// The copies from one trial to the next, and the same while the trials disagree.
    const PERIOD: u32 = 128;
    const SHORT_PERIOD: u32 = 8;

    /// Fills `out` from the start of `from`.
    #[inline(never)]
    pub fn write(&self, from: Region, out: &mut [MaybeUninit<u8>]) {
        let (turn, bytes) = (self.turn.load(Relaxed), out.len());
        let mut write = |bypasses| if bypasses { from.read_through(out) } else { from.read(0, out) };
        if turn < 2 {
            let start = Instant::now();
            write(turn == 1);
            fence(SeqCst);
            self.weigh(turn == 1, ((start.elapsed().as_nanos() as u64) << 10) / bytes.max(1) as u64);
        } else {
            write(self.bypasses());
        }
        let period = if self.votes.load(Relaxed).is_multiple_of(Self::SURE) {
            Self::PERIOD
        } else {
            Self::SHORT_PERIOD
        };
        self.turn.store(if turn + 1 < period { turn + 1 } else { 0 }, Relaxed);
    }

    fn bypasses(&self) -> bool {
        2 * self.votes.load(Relaxed) > Self::SURE
    }

    fn weigh(&self, has_bypassed: bool, pace: u64) {
        if !has_bypassed {
            return self.cached.store(pace.try_into().unwrap_or(u32::MAX), Relaxed);
        }
        // The reader pays for the way through memory too, so it has to win clearly.
        let (wins, votes) = (4 * pace < 3 * u64::from(self.cached.load(Relaxed)), self.votes.load(Relaxed));
        self.votes.store(if wins { Self::SURE.min(votes + 1) } else { votes.saturating_sub(1) }, Relaxed);
    }
}

#[test]
fn every_length_and_alignment_is_copied_exactly() {
    let (mut from, stores) = (Vec::from_iter((0..1400).map(|at| (at % 255 + 1) as u8)), Stores::default());
    let lengths = (0..=255).chain(1020..1200);
    for (offset, bytes) in (0..70).flat_map(|offset| lengths.clone().map(move |bytes| (offset, bytes))) {
        let (mut to, mut expected) = ([MaybeUninit::new(0); 1400], [0; 1400]);
        expected[offset..][..bytes].copy_from_slice(&from[..bytes]);
        stores.votes.store((offset % 2 * 3) as u32, Relaxed);
        // SAFETY: the region is the vector's, and all of `to` was set.
        unsafe {
            stores.write(Region::new(from.as_mut_ptr(), bytes), &mut to[offset..][..bytes]);
            assert_eq!(to.assume_init_ref(), expected);
        }
    }
}

#[test]
fn the_way_changes_after_two_clear_trials_and_not_after_one() {
    let stores = Stores::default();
    let trial = |(cached, bypassed)| {
        stores.weigh(false, cached);
        stores.weigh(true, bypassed);
        stores.bypasses()
    };
    let (win, tie) = ((100, 50), (100, 90));
    let ways = [win, tie, win, win, win, win, tie, tie].map(trial);
    assert_eq!(ways, [false, false, false, true, true, true, true, false]);
}

#[test]
fn a_sweep_copies_the_same_bytes_inside_the_cache_and_past_it() {
    const STEP: usize = LEAST_STEP_BYTES + 13;
    let mut from = Vec::from_iter((0..2 * LEAST_BYTES / STEP * STEP).map(|at| (at % 251) as u8));
    let mut to = vec![0; from.len()];
    // SAFETY: the regions are the vectors'.
    let [source, room] =
        [&mut from, &mut to].map(|bytes| unsafe { Region::new(bytes.as_mut_ptr(), bytes.len()) });
    (0..room.bytes()).step_by(STEP).for_each(|at| sweep(source.part(at, STEP), room.part(at, STEP)));
    assert!(from == to);
}
