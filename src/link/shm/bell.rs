//! The word on which a rank's waiting threads sleep.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use rustix::thread::futex;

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
