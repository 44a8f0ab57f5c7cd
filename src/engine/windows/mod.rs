//! Windows: what a rank knows of each other's part, and their making and their end.

mod accesses;
mod epochs;
mod making;

use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

pub use accesses::Place;
pub use making::Flavor;
use tagrail_sys::biased::Biased;

use super::{Engine, Request};
use crate::base::{ContextId, Result, lock};
use crate::collective::Collective;
use crate::comm::Comm;
use crate::datatype::Target;
use crate::link::Grant;
use crate::link::shm::View;
use crate::link::verbs::Registered;
use crate::memory::Region;
use crate::window::{Control, Epochs, Home};

/// How long a checkpoint waits for the windows that all ranks have let go of. That takes one short collective.
const RETIRING: Duration = Duration::from_secs(2);

/// One process's view of a window. Any threads may share it.
pub struct Window {
    seats: Box<[Seat]>,
    /// Whether the epoch of a fence is open.
    is_open: AtomicBool,
    /// Whether every rank maps every other, so that none needs another's polls.
    is_mapped: bool,
    is_dynamic: bool,
    /// Counts the calls that a program may repeat while it waits for another rank.
    calls: AtomicU32,
    epochs: Biased<Epochs>,
    comm: Comm,
    /// By rank, if the window spans nodes.
    grants: Vec<Grant>,
    // Before the home, so that the keys die before the memory is freed.
    _registered: Option<Registered>,
    home: Arc<Home>,
    _views: Vec<View>,
}

/// One rank's part of a window.
struct Seat {
    /// If this process maps it.
    memory: Option<Region>,
    /// If it is on this node.
    control: Option<Control>,
    /// That of its words, unless it is this rank.
    view: Option<Box<View>>,
    bytes: usize,
    unit: usize,
    /// One of the constants in [`epochs`].
    state: AtomicU8,
}

/// A rank's windows.
#[derive(Default)]
pub(super) struct Windows {
    living: HashMap<ContextId, Weak<Window>>,
    /// Those that this rank has let go of, each with the collective that ends once all have.
    retired: Vec<(Request, Arc<Window>)>,
}

impl Window {
    /// Its own communicator.
    pub fn comm(&self) -> &Comm {
        &self.comm
    }

    /// This rank's part, for attaching memory.
    pub fn home(&self) -> &Home {
        &self.home
    }

    /// The memory of `rank` if this process maps it, and the unit of its displacements.
    pub fn part(&self, rank: u32) -> Result<(Option<Region>, usize)> {
        self.seat(rank).map(|seat| (seat.memory, seat.unit))
    }

    /// Refuses its end while an epoch is open, but for a fence's.
    pub fn check_end(&self) -> Result<()> {
        self.epochs.lock().check_fence()
    }

    /// Whether the open epoch is one of locks.
    pub fn is_locked(&self) -> bool {
        self.require_lock(None).is_ok()
    }

    /// The length of the part of `rank`, mapped or not.
    pub fn bytes(&self, rank: u32) -> Result<usize> {
        self.seat(rank).map(|seat| seat.bytes)
    }

    #[inline]
    fn seat(&self, rank: u32) -> Result<&Seat> {
        self.seats.get(rank as usize).ok_or_else(|| self.comm.group().peer(rank).expect_err("it has no seat"))
    }
}

impl Engine {
    /// Ends a window once all its ranks have. After an access's late error it still stands.
    #[doc(alias = "MPI_Win_free")]
    pub fn free_window(&self, window: &Arc<Window>) -> Result<()> {
        window.check_end()?;
        self.flush_seats(window)?;
        self.wait(self.start_leaving(window)?)?;
        self.forget(window)
    }

    /// The same, without waiting: it goes on serving until a later call finds that all ranks have left.
    pub fn retire_window(&self, window: Arc<Window>) {
        match self.start_leaving(&window) {
            Ok(request) => lock(&self.core.windows).retired.push((request, window)),
            // Other ranks may still write to it.
            Err(_) => std::mem::forget(window),
        }
        self.reap_windows();
    }

    /// Not a barrier, which another rank's fence could match.
    fn start_leaving(&self, window: &Window) -> Result<Request> {
        let all = Target::scratch(window.seats.len())?;
        all.unpack(window.comm.rank() as usize, &[0]);
        let into = crate::collective::Blocks::even(all, window.comm.size());
        self.start_collective(window.comm.plan(Collective::Allgather { data: None, into })?)
    }

    fn forget(&self, window: &Window) -> Result<()> {
        let context = window.comm.context();
        lock(&self.core.windows).living.remove(&context);
        self.core.served_windows.fetch_sub((!window.is_mapped).into(), Relaxed);
        self.wait_until(|| {
            self.with_full_lane(context.lane(), |lane| lane.windows.remove(context).then_some(()))
        })
    }

    /// Frees the retired windows that all ranks have left, and says whether none remains.
    fn reap_windows(&self) -> bool {
        let mut windows = lock(&self.core.windows);
        let ended: Vec<_> = windows.retired.extract_if(.., |(request, _)| self.has_ended(*request)).collect();
        let is_empty = windows.retired.is_empty();
        drop(windows);
        for (request, window) in ended {
            if self.wait(request).and_then(|_| self.forget(&window)).is_err() {
                std::mem::forget(window);
            }
        }
        is_empty
    }

    /// For a checkpoint, which cannot hold their collectives.
    pub(super) fn await_retired_windows(&self) -> Result<()> {
        let start = Instant::now();
        self.wait_until(|| Ok((self.reap_windows() || start.elapsed() > RETIRING).then_some(())))
    }

    /// Names an epoch that is open on any window.
    pub(super) fn open_epoch(&self) -> Option<String> {
        let windows: Vec<_> = lock(&self.core.windows).living.values().filter_map(Weak::upgrade).collect();
        windows
            .iter()
            .find_map(|window| window.epochs.visit().open())
            .map(|open| format!("a window on which {open}"))
    }
}
