//! The process's one watch on its memory: a thread that logs each stretch that loses its pages.
//!
//! A thread that frees watched memory waits for the report to be read, perhaps inside `free`. So the reader
//! never allocates, nobody allocates under its lock, and it lives as long as the process: a forked child
//! holds the descriptor too, so closing it would not end the watch.

use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard};

use rustix::event::{EventfdFlags, eventfd};
use tagrail_sys::userfault::{Userfault, has_guard_regions};

use crate::base::lock;
use crate::base::settings::Caching;

/// The changes that the log keeps. Whoever has missed more must take all memory for changed.
const LOGGED: usize = 256;
/// Before this release, a write after `mprotect` could move a process off its pinned page.
const FIRST_SAFE_LINUX: [u32; 2] = [5, 19];

/// See the module.
pub struct Watch {
    pub(super) userfault: Userfault,
    log: Mutex<Log>,
    bell: OwnedFd,
    process: u32,
}

struct Log {
    changes: [Range<usize>; LOGGED],
    count: usize,
}

impl Watch {
    /// The watch, or why the cache must do without.
    pub fn get(caching: Caching) -> Result<&'static Self, &'static str> {
        static WATCH: LazyLock<Result<Arc<Watch>, String>> = LazyLock::new(|| {
            Watch::start().map_err(|cause| format!("userfaultfd cannot watch memory here: {cause}"))
        });
        match caching {
            Caching::Off => Err("TAGRAIL_REGISTRATION_CACHE turns it off"),
            Caching::Auto if has_guard_regions() => {
                Err("this kernel does not report pages that guard regions \
                 drop; if the program uses no MADV_GUARD_INSTALL, set TAGRAIL_REGISTRATION_CACHE=on")
            }
            _ => match &*WATCH {
                Ok(watch) if watch.process == std::process::id() => Ok(watch),
                Ok(_) => Err("the watch on memory belongs to this process's parent"),
                Err(why) => Err(why),
            },
        }
    }

    fn start() -> io::Result<Arc<Self>> {
        let release = rustix::system::uname().release().to_string_lossy().into_owned();
        if release.split('.').map_while(|number| number.parse::<u32>().ok()).lt(FIRST_SAFE_LINUX) {
            return Err(io::Error::other("Linux is older than 5.19"));
        }
        let userfault = Userfault::new()?;
        if !userfault.shows_pending_changes()? {
            return Err(io::Error::other("it hides changes that are under way"));
        }
        let watch = Arc::new(Self {
            userfault,
            log: Mutex::new(Log { changes: [const { 0..0 }; LOGGED], count: 0 }),
            bell: eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?,
            process: std::process::id(),
        });
        // A thread allocates as it starts, so nothing may be watched before it runs.
        let started = Arc::new(std::sync::Barrier::new(2));
        let (own, own_started) = (Arc::clone(&watch), Arc::clone(&started));
        tagrail_sys::thread::spawn_without_signals("tagrail-watch", move || {
            own_started.wait();
            own.read_reports()
        })?;
        started.wait();
        Ok(watch)
    }

    fn read_reports(&self) {
        loop {
            self.userfault.wait(None);
            // Locked before the read, which lets the changing thread go on: see `is_intact`.
            let log = &mut *self.log();
            if let Some(change) = self.userfault.next_change() {
                log.changes[log.count % LOGGED] = change;
                log.count += 1;
                let _ = rustix::io::write(&self.bell, &1u64.to_ne_bytes());
            }
        }
    }

    fn log(&self) -> MutexGuard<'_, Log> {
        lock(&self.log)
    }

    /// Written at each change and never read: for an edge-triggered epoll.
    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.bell.as_fd()
    }

    /// The next change for a reader that has `seen` so many.
    pub(super) fn next_change(&self, seen: &mut usize) -> Option<Range<usize>> {
        let log = self.log();
        match log.count - *seen {
            0 => None,
            1..=LOGGED => {
                *seen += 1;
                Some(log.changes[(*seen - 1) % LOGGED].clone())
            }
            _ => {
                *seen = log.count;
                Some(0..usize::MAX)
            }
        }
    }

    /// Whether `addresses` are still watched, and [`Self::next_change`] will give every change made so far.
    ///
    /// An unmapping is reported only afterwards, when another thread may be using the address again. But
    /// from before the unmapping until the report is read, the kernel refuses to confirm anything.
    pub(super) fn is_intact(&self, addresses: &Range<usize>) -> bool {
        let page = rustix::param::page_size();
        let pages = addresses.start / page * page..addresses.end.next_multiple_of(page);
        for _ in 0..64 {
            match self.userfault.confirm(&pages) {
                Err(cause) if cause.kind() == ErrorKind::WouldBlock => std::thread::yield_now(),
                outcome => return outcome.is_ok(),
            }
        }
        false
    }
}
