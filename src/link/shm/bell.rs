//! The word on which a rank's waiting threads sleep.
#![forbid(unsafe_code)]

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use rustix::io::Errno;
use rustix::thread::futex;
use rustix::time::{ClockId, clock_gettime};

/// 1 while a thread sleeps or is about to.
///
/// A sender looks at the bell with no fence after its frame, so a frame and a sleeper can miss each other
/// for as long as a store takes to land. Sleepers therefore set a timeout, and a short one at first.
#[repr(transparent)]
pub struct Bell(AtomicU32);

impl Bell {
    /// Announces a sleeper, which must look for work once more before [`sleep`](Self::sleep).
    pub fn expect(&self) {
        self.0.store(1, SeqCst);
    }

    /// Sleeps unless the bell has rung since [`expect`](Self::expect).
    pub fn sleep(&self, at_most: Duration) {
        // Every way that the wait can end means the same: look again.
        let _ = futex::wait(&self.0, futex::Flags::empty(), 1, at_most.try_into().ok().as_ref());
    }

    /// As [`sleep`](Self::sleep), until this bell or one of the `others` rings. `false` if the kernel cannot do that.
    pub fn sleep_with<'a>(&'a self, others: impl Iterator<Item = &'a Self>, at_most: Duration) -> bool {
        let wait = |bell: &Self| {
            let mut wait = futex::Wait::new();
            (wait.val, wait.uaddr) = (1, futex::WaitPtr::new(bell.0.as_ptr().cast()));
            wait.flags = futex::WaitFlags::SIZE_U32;
            wait
        };
        let waits: Vec<_> = [self].into_iter().chain(others).map(wait).collect();
        let end =
            at_most.try_into().ok().and_then(|time| clock_gettime(ClockId::Monotonic).checked_add(time));
        let outcome = futex::waitv(&waits, futex::WaitvFlags::empty(), end.as_ref(), ClockId::Monotonic);
        matches!(outcome, Ok(_) | Err(Errno::AGAIN | Errno::INTR | Errno::TIMEDOUT))
    }

    /// Whether a thread is waiting for the bell.
    #[inline(always)]
    pub fn has_sleeper(&self) -> bool {
        self.0.load(Relaxed) != 0
    }

    /// Wakes the sleepers, if there are any.
    #[inline(always)]
    pub fn ring(&self) {
        if self.has_sleeper() {
            self.wake();
        }
    }

    #[cold]
    #[inline(never)]
    fn wake(&self) {
        if self.0.swap(0, SeqCst) != 0 {
            let _ = futex::wake(&self.0, futex::Flags::empty(), i32::MAX as u32);
        }
    }
}
