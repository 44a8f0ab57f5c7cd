//! How fast a rail has lately been, and what it has yet to read.

use std::cell::Cell;
use std::time::Duration;

/// The weight of the past at each new stripe.
const MEMORY: f64 = 0.8;
/// The same at each long packet.
const PACKET_MEMORY: f64 = 0.99;
/// A rail that gets no share of a read is taken to be this much quicker, so that it is soon measured again.
const PARDON: f64 = 0.98;

#[derive(Default)]
pub struct Meter {
    /// The stripes under way, their bytes, and since when the oldest has had the rail.
    pub stripes: usize,
    pub bytes: usize,
    since: Duration,
    /// The bytes of past stripes and the seconds that they took, with the older ones fading.
    past: (f64, f64),
    is_passed_over: bool,
    packets: Cell<f64>,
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
        (self.stripes, self.bytes, self.is_passed_over) = (self.stripes + 1, self.bytes + bytes, false);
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
        if std::mem::replace(&mut self.is_passed_over, true) && self.stripes == 0 {
            self.past.1 *= PARDON;
        }
    }

    pub fn forget(&mut self) {
        self.past = (0.0, 0.0);
    }

    /// How many of the latest long packets the rail has taken. It is never 0.
    pub fn packets(&self) -> f64 {
        self.packets.get() + 1.0
    }

    /// Counts a long packet, which this rail or another has taken.
    pub fn count_packet(&self, is_taken: bool) {
        self.packets.update(|count| count * PACKET_MEMORY + f64::from(is_taken));
    }
}
