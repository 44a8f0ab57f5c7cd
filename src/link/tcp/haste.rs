//! When a system call is worth making. Each costs as much as dozens of short messages.
//!
//! Sends that follow each other at once share a write, and quiet sockets are looked at less often.

use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::io::Result;
use rustix::time::{self, Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec};

use super::switchboard::HELD_TOO_LONG;

/// A longer time between two sends means that the program works in between, and may go on to.
const GAP: Duration = Duration::from_micros(4);
/// The sends to a peer that leave at once, before the rest of a burst is held.
const BURST: u32 = 2;
/// How long a burst is held while it lasts, and how long if the program then stays away.
const HOLD: Duration = Duration::from_micros(100);
const LONGEST_HOLD: Timespec = Timespec { tv_sec: 0, tv_nsec: 300_000 };
/// Looks in vain after which the sockets count as quiet, and the time between looks from then on.
const QUIET_LOOKS: u32 = 4096;
const QUIET_PERIOD: Duration = Duration::from_micros(5);

/// One connection's part in the lane's latest burst.
#[derive(Default)]
pub struct Burst {
    number: u64,
    sends: u32,
    is_held: bool,
}

pub struct Haste {
    /// Wakes the service thread for what is held.
    timer: OwnedFd,
    /// Each poll starts a new burst.
    burst: u64,
    last_send: Instant,
    /// How many connections are held, and since when.
    held: Option<(u32, Instant)>,
    vain_looks: u32,
    last_look: Instant,
}

impl Haste {
    /// Its timer joins the service thread's `epoll`.
    pub fn new(epoll: &OwnedFd) -> Result<Self> {
        let timer = time::timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?;
        epoll::add(epoll, &timer, EventData::new_u64(HELD_TOO_LONG), EventFlags::IN | EventFlags::ET)?;
        let now = Instant::now();
        Ok(Self { timer, burst: 0, last_send: now, held: None, vain_looks: 0, last_look: now })
    }

    fn set_timer(&self, it_value: Timespec) {
        let setting = Itimerspec { it_interval: Timespec::default(), it_value };
        time::timerfd_settime(&self.timer, TimerfdTimerFlags::empty(), &setting).expect("the time is valid");
    }

    /// Whether a send should wait for those that are likely to follow.
    #[inline]
    pub fn holds(&mut self, burst: &mut Burst) -> bool {
        if burst.number != self.burst {
            *burst = Burst { number: self.burst, sends: 1, is_held: false };
            return false;
        }
        let now = Instant::now();
        let is_quick = now - std::mem::replace(&mut self.last_send, now) < GAP;
        burst.sends = if is_quick { burst.sends.saturating_add(1) } else { 1 };
        if burst.sends <= BURST || self.held.is_some_and(|(_, since)| now - since > HOLD) {
            return false;
        }
        if !std::mem::replace(&mut burst.is_held, true) {
            if self.held.is_none() {
                self.set_timer(LONGEST_HOLD);
                self.last_send = Instant::now();
            }
            self.held.get_or_insert((0, now)).0 += 1;
        }
        true
    }

    /// Notes that a connection has written all that it held.
    #[inline]
    pub fn wrote(&mut self, burst: &mut Burst) {
        if std::mem::take(&mut burst.is_held)
            && burst.number == self.burst
            && let Some((count, _)) = &mut self.held
        {
            *count -= 1;
            if *count == 0 {
                self.release();
            }
        }
        self.stir();
        self.last_send = Instant::now();
    }

    fn release(&mut self) {
        self.held = None;
        self.set_timer(Timespec::default());
    }

    /// Ends the burst for a poll, and says whether that should look at the sockets.
    #[inline]
    pub fn starts_poll(&mut self) -> bool {
        self.burst += 1;
        if self.held.is_some() {
            self.release();
        }
        if self.vain_looks < QUIET_LOOKS {
            self.vain_looks += 1;
            return true;
        }
        let now = Instant::now();
        let is_due = now - self.last_look >= QUIET_PERIOD;
        if is_due {
            self.last_look = now;
        }
        is_due
    }

    /// Makes the next polls look.
    #[inline]
    pub fn stir(&mut self) {
        self.vain_looks = 0;
    }
}
