//! The thread that answers for a rank while its program computes.
//!
//! It sleeps on descriptors. It visits a lane when a neighbour nudges, when the network has news that no
//! poll will find, and when the program has left work behind and stopped polling.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::thread::JoinHandle;
use std::time::Duration;

use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd, poll};
use rustix::io::Errno;

use super::Core;
use super::lane::LaneCell;
use crate::base::{Error, ErrorKind, LANES, Result};
use crate::link::tcp::Switchboard;
use crate::link::verbs::Adapter;

/// How soon it looks at the beat of a watched lane. The period doubles while the program keeps polling.
const SHORTEST_WATCH: Duration = Duration::from_millis(1);
const LONGEST_WATCH: Duration = Duration::from_millis(4);
const RARE_WATCH: Duration = Duration::from_millis(256);
/// Idle polls that end a visit. One that has found work stays longer, since the peer will soon reply.
const BRIEF_POLLS: u32 = 2;
const LINGERING_POLLS: u32 = 256;

/// Wakes the service thread.
pub(super) struct Alarm {
    event: OwnedFd,
    is_last: AtomicBool,
}

impl Alarm {
    pub fn new() -> Result<Self> {
        let event = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK);
        Ok(Self {
            event: event.map_err(|cause| Error::system("make an event", cause))?,
            is_last: false.into(),
        })
    }

    pub fn raise(&self) {
        // It fails only if the count is full, and then the alarm is raised.
        let _ = rustix::io::write(&self.event, &1u64.to_ne_bytes());
    }
}

/// The running thread, which ends when this is dropped.
pub(super) struct Service {
    core: Arc<Core>,
    thread: Option<JoinHandle<()>>,
}

impl Service {
    pub fn start(core: Arc<Core>) -> Result<Self> {
        let own = Arc::clone(&core);
        let thread = tagrail_sys::thread::spawn_without_signals("tagrail", move || {
            let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| own.serve()));
            let panicked = || Err(Error::new(ErrorKind::State, "the service thread panicked"));
            if let Err(error) = outcome.unwrap_or_else(|_| panicked()) {
                own.lanes.iter().for_each(|cell| cell.lane.visit().tagged.rails().fail(error.clone()));
                own.door.bell().ring();
            }
        });
        Ok(Self {
            core,
            thread: Some(thread.map_err(|cause| Error::system("start the service thread", cause))?),
        })
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        self.core.alarm.is_last.store(true, Release);
        self.core.alarm.raise();
        // The thread catches its own panics.
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

/// What the thread remembers of a lane.
#[derive(Clone, Copy, Default)]
struct Watch {
    beat: u32,
    due: Option<Duration>,
}

impl Core {
    fn serve(&self) -> Result<()> {
        let mut watches = [Watch::default(); LANES];
        let mut period = SHORTEST_WATCH;
        loop {
            let is_watching = self.lanes.iter().any(|cell| cell.is_watched.load(Relaxed));
            let until_due =
                watches.iter().filter_map(|watch| Some(watch.due?.saturating_sub(self.started.elapsed())));
            let (is_nudged, has_news) =
                self.await_events(until_due.chain(is_watching.then_some(period)).min())?;
            if self.alarm.is_last.load(Acquire) {
                return Ok(());
            }
            period = if is_watching { LONGEST_WATCH.min(2 * period) } else { SHORTEST_WATCH };
            for ((cell, watch), has_news) in self.lanes.iter().zip(&mut watches).zip(has_news) {
                let is_polled = std::mem::replace(&mut watch.beat, cell.beat.load(Relaxed)) != watch.beat;
                if has_news || watch.due.take_if(|due| *due <= self.started.elapsed()).is_some() {
                    cell.is_watched.store(true, Relaxed);
                }
                let is_needed =
                    cell.is_watched.load(Relaxed) && (!is_polled || self.door.bell().has_sleeper());
                if is_nudged || is_needed {
                    // A lane's failure is kept for the program's next call.
                    watch.due = self.visit(cell).unwrap_or_else(|_| {
                        cell.is_watched.store(false, Relaxed);
                        self.door.bell().ring();
                        None
                    });
                }
            }
        }
    }

    /// Sleeps, and then says whether a visit is urgent and which lanes have news from the network.
    fn await_events(&self, timeout: Option<Duration>) -> Result<(bool, [bool; LANES])> {
        let sources = [
            Some((self.alarm.event.as_fd(), PollFlags::IN)),
            Some((self.door.descriptor(), PollFlags::IN)),
            self.adapter.as_ref().map(|adapter| (adapter.descriptor(), PollFlags::IN)),
            self.switchboard.as_ref().map(|switchboard| (switchboard.descriptor(), PollFlags::IN)),
            self.boot.descriptor().map(|launcher| (launcher, PollFlags::RDHUP)),
            self.boot.inspection().map(|questions| (questions, PollFlags::IN)),
        ];
        // A source that is absent waits for nothing on the alarm.
        let mut descriptors = sources.map(|source| {
            let (descriptor, events) = source.unwrap_or((self.alarm.event.as_fd(), PollFlags::empty()));
            PollFd::from_borrowed_fd(descriptor, events)
        });
        match poll(&mut descriptors, timeout.and_then(|timeout| timeout.try_into().ok()).as_ref()) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(cause) => return Err(Error::system("wait for events", cause)),
        }
        let [alarm, door, verbs, tcp, launcher, question] =
            descriptors.map(|descriptor| !descriptor.revents().is_empty());
        if launcher {
            // The job is over, and nobody is left to end this rank.
            self.boot.abort(1);
        }
        if question {
            self.report();
        }
        if alarm {
            let _ = rustix::io::read(&self.alarm.event, &mut [0; 8]);
        }
        let (adapter, switchboard) = (self.adapter.as_deref(), self.switchboard.as_deref());
        let by_verbs = adapter.filter(|_| verbs).map(Adapter::service).transpose()?.unwrap_or_default();
        let by_tcp = switchboard.filter(|_| tcp).map(Switchboard::service).transpose()?;
        let (is_urgent, by_tcp) = by_tcp.unwrap_or_default();
        Ok((
            is_urgent | (door && self.door.answer()?),
            std::array::from_fn(|lane| by_verbs[lane] | by_tcp[lane]),
        ))
    }

    /// Does a lane's work until there is none or the program is back, and says when its timers are due.
    fn visit(&self, cell: &LaneCell) -> Result<Option<Duration>> {
        let beat = cell.beat.load(Relaxed);
        let mut polls_left = BRIEF_POLLS;
        while cell.beat.load(Relaxed) == beat && !self.alarm.is_last.load(Relaxed) {
            let mut lane = cell.lane.visit();
            self.introduce(&mut lane);
            let mut due = None;
            polls_left -= 1;
            if polls_left == 0 {
                due = self.tick(&mut lane)?;
                self.arm(&mut lane)?;
            }
            if lane.progress(&self.started)? {
                // A thread that this wakes will want the core, and do the rest.
                polls_left = if self.door.bell().has_sleeper() { BRIEF_POLLS } else { LINGERING_POLLS };
                self.door.bell().ring();
            } else if polls_left == 0 {
                lane.tagged.nudge();
                // A thread that sleeps in a wait looks after the collectives itself, for as long as it stays.
                let (is_needed, is_tended) = (lane.collectives.is_needed(), self.door.bell().has_sleeper());
                let has_work = lane.tagged.has_output() || lane.windows.is_needed();
                cell.is_watched.store(has_work || is_needed && !is_tended, Relaxed);
                return Ok(due
                    .into_iter()
                    .chain(is_needed.then(|| self.started.elapsed() + RARE_WATCH))
                    .min());
            }
        }
        cell.is_watched.store(true, Relaxed);
        Ok(None)
    }
}
