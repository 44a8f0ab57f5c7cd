//! How fast a rail has lately read, and what it has yet to.

use std::time::Duration;

/// The weight of the past at each new stripe.
const MEMORY: f64 = 0.8;
/// A rail that has had no share of so many reads is measured anew, since it may have got faster.
const STALE_READS: u32 = 512;

#[derive(Default)]
pub struct Meter {
    /// The stripes under way, their bytes, and since when the oldest has had the rail.
    pub stripes: usize,
    pub bytes: usize,
    since: Duration,
    /// The bytes of past stripes and the seconds that they took, with the older ones fading.
    past: (f64, f64),
    missed_reads: u32,
}

impl Meter {
    /// Bytes per second, once that is known.
    pub fn rate(&self) -> Option<f64> {
        (self.past.1 > 0.0).then(|| self.past.0 / self.past.1)
    }

    /// How many of the bytes under way are likely still to come.
    pub fn backlog(&self, now: Duration) -> f64 {
        let done = self.rate().map_or(0.0, |rate| rate * now.saturating_sub(self.since).as_secs_f64());
        (self.bytes as f64 - done).max(0.0)
    }

    pub fn start(&mut self, bytes: usize, now: Duration) {
        if self.stripes == 0 {
            self.since = now;
        }
        (self.stripes, self.bytes, self.missed_reads) = (self.stripes + 1, self.bytes + bytes, 0);
    }

    pub fn end(&mut self, bytes: usize, whole: bool, now: Duration) {
        (self.stripes, self.bytes) = (self.stripes - 1, self.bytes - bytes);
        let time = now.saturating_sub(std::mem::replace(&mut self.since, now));
        if whole {
            self.past = (self.past.0 * MEMORY + bytes as f64, self.past.1 * MEMORY + time.as_secs_f64());
        }
    }

    /// Counts a read that the rail may get no share of.
    pub fn age(&mut self) {
        self.missed_reads += 1;
        if self.missed_reads == STALE_READS {
            self.forget();
        }
    }

    pub fn forget(&mut self) {
        (self.past, self.missed_reads) = ((0.0, 0.0), 0);
    }
}
