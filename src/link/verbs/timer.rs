//! Timers for code that reads no clock, and the waits between attempts.

use std::time::Duration;

/// The longest wait before another attempt.
const LONGEST_WAIT: Duration = Duration::from_millis(250);

/// The wait after `failures` in a row.
pub fn backoff(first: Duration, failures: u32) -> Duration {
    (first * (1 << failures.min(16))).min(LONGEST_WAIT)
}

/// Starts at the first tick after it is made.
#[derive(Clone, Copy, Debug)]
pub struct Timer {
    pub wait: Duration,
    due: Option<Duration>,
}

impl Timer {
    pub fn new(wait: Duration) -> Self {
        Self { wait, due: None }
    }

    /// When it runs out.
    pub fn due(&mut self, now: Duration) -> Duration {
        *self.due.get_or_insert(now.saturating_add(self.wait))
    }
}
