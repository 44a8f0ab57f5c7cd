//! What one wait has learnt: how long it has been in vain, and whether it is in other threads' way.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

/// How long a thread steps aside. It bounds the delay of its message if the others stop.
pub(super) const ASIDE: Duration = Duration::from_micros(200);
/// So many receives of other threads within `BUSY_SPAN` show that they poll the lane.
const BUSY_RECEIVES: u64 = 32;
const BUSY_SPAN: Duration = Duration::from_millis(1);
/// So many sleeps in a row, each cut short in vain, show that the bell rings for other threads.
const FALSE_ALARMS: u32 = 4;

#[derive(Default)]
pub(super) struct Patience<'a> {
    pub rounds: u32,
    /// Those since something last happened.
    pub idle_rounds: u32,
    /// Set once the sleep is announced. The wait then looks once more before it sleeps.
    pub nap: Option<Duration>,
    false_alarms: u32,
    /// The lane's count of receives at an earlier look, and since when it has been growing.
    receives: Option<(u64, Option<Instant>)>,
    /// The rank's count of waiting threads, once this one is in it.
    waiters: Option<&'a AtomicU32>,
}

impl<'a> Patience<'a> {
    /// Starts over, since something has happened.
    pub fn renew(&mut self) {
        (self.idle_rounds, self.nap, self.false_alarms) = (0, None, 0);
    }

    /// Counts this thread among the `waiters`, and says whether there are others.
    pub fn has_company(&mut self, waiters: &'a AtomicU32) -> bool {
        if self.waiters.replace(waiters).is_none() {
            waiters.fetch_add(1, Relaxed);
        }
        waiters.load(Relaxed) > 1
    }

    /// Whether other threads are so busy in the lane that their polls will serve this one's receive too.
    pub fn is_bystander(&mut self, receives: u64) -> bool {
        let (before, since) = self.receives.get_or_insert((receives, None));
        if receives == *before {
            return false;
        }
        let now = Instant::now();
        let start = *since.get_or_insert(now);
        if receives.wrapping_sub(*before) < BUSY_RECEIVES {
            return false;
        }
        self.receives = Some((receives, Some(now)));
        now - start < BUSY_SPAN
    }

    /// Runs a sleep, or steps aside instead if the bell keeps ringing for others.
    pub fn sleep(&mut self, sleep: impl FnOnce()) {
        let start = Instant::now();
        if self.false_alarms >= FALSE_ALARMS {
            self.false_alarms -= 1;
            return std::thread::sleep(ASIDE);
        }
        sleep();
        self.false_alarms = if start.elapsed() < ASIDE { self.false_alarms + 1 } else { 0 };
    }
}

impl Drop for Patience<'_> {
    #[inline]
    fn drop(&mut self) {
        self.waiters.inspect(|waiters| _ = waiters.fetch_sub(1, Relaxed));
    }
}

#[test]
fn a_wait_counts_as_company_until_it_ends() {
    let waiters = AtomicU32::new(0);
    let (mut first, mut second) = (Patience::default(), Patience::default());
    assert!(!first.has_company(&waiters) && !first.has_company(&waiters));
    assert!(second.has_company(&waiters) && first.has_company(&waiters));
    drop(second);
    assert!(!first.has_company(&waiters));
}

#[test]
fn few_or_slow_receives_make_no_bystander() {
    let mut patience = Patience::default();
    assert!((100..100 + BUSY_RECEIVES).all(|receives| !patience.is_bystander(receives)));
    std::thread::sleep(BUSY_SPAN);
    assert!(!patience.is_bystander(100 + BUSY_RECEIVES));
}
