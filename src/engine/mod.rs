//! Owns a rank's parts: its lanes and their locks, the service thread, and waiting.
//!
//! The Rust API and the C interface are both thin layers over [`Engine`].
#![forbid(unsafe_code)]

mod checkpoints;
mod collectives;
mod communicators;
mod direct;
mod dump;
mod ends;
mod founding;
mod journal;
mod lane;
mod messages;
mod pair;
mod partitioned;
mod patience;
mod recall;
mod record;
mod service;
mod sharing;
mod start;
mod stats;
mod topologies;
mod waiting;
mod wakers;
mod windows;

use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32};
use std::sync::{Arc, Mutex};
use std::time::Instant;

pub use checkpoints::{Hook, Moment, Pace};
pub use dump::{Dump, Entry, Purpose};
pub use ends::Ends;
use journal::Journal;
pub use lane::Lane;
use lane::LaneCell;
pub use messages::{Message, Request};
pub use partitioned::{Partitioned, Side};
pub use recall::{Receipt, Sending};
pub use record::traffic_file;
use service::{Alarm, Service};
pub use sharing::Sharing;
pub use topologies::{Edges, Shape};
pub use windows::{Flavor, Place, Window};

use crate::base::{ContextId, Error, ErrorKind, LANES, Peer, Result, Settings, lock};
use crate::boot::Boot;
use crate::comm::{Comm, Contexts, Members};
use crate::group::Group;
use crate::link::shm::Door;
use crate::link::tcp::Switchboard;
use crate::link::verbs::Adapter;
use crate::memory::Heap;

/// A rank of a job. Any thread may call it.
pub struct Engine {
    core: Arc<Core>,
    service: Mutex<Option<Service>>,
    wakers: Mutex<Option<wakers::Wakers>>,
}

/// What the program's threads share with the service thread.
struct Core {
    lanes: [LaneCell; LANES],
    /// A bit for each lane that the program has used.
    used_lanes: AtomicU8,
    /// Whether yielding has lately given the core to another thread.
    is_crowded: AtomicBool,
    /// The program's threads that have waited for more than a round.
    waiters: AtomicU32,
    /// Whether the program has ever reduced with a function of its own.
    has_callbacks: AtomicBool,
    /// The windows whose accesses may come as messages.
    served_windows: AtomicU32,
    /// Whether shared memory reaches all ranks.
    is_local: bool,
    contexts: Contexts,
    door: Arc<Door>,
    adapter: Option<Arc<Adapter>>,
    switchboard: Option<Arc<Switchboard>>,
    journal: Arc<Journal>,
    alarm: Alarm,
    heap: Arc<Heap>,
    boot: Arc<Boot>,
    settings: Settings,
    started: Instant,
    notes: dump::Notes,
    checkpoints: checkpoints::Checkpoints,
    /// Each partitioned message under way holds a clone.
    rounds: Arc<()>,
    windows: Mutex<windows::Windows>,
}

impl Engine {
    /// Leaves the job together with all other ranks. Every later operation fails.
    ///
    /// A process that ends without this makes its launcher end the job.
    pub fn finalize(&self) -> Result<()> {
        let (core, saved) = (&*self.core, self.close_checkpoints());
        core.lanes.iter().try_for_each(|cell| cell.lock().tagged.check())?;
        // In the launcher's barrier a rank can fetch no card for a reply, and Slurm's PMIx gives up after 300 s.
        if !core.is_local {
            let members =
                Members::within(Group::world(self.size()), self.me()).expect("a rank is in its job");
            self.wait(self.start_collective(Comm::new(ContextId::LEAVING, members).team().barrier())?)?;
        }
        self.wait_until(|| Ok(core.lanes.iter().all(|cell| cell.lock().tagged.is_settled()).then_some(())))?;
        core.journal.close();
        // Until all have arrived, the service thread still serves buffered sends, cancels and replays.
        core.boot.barrier()?;
        // All that was sent is here now. A released receive that it matches may need more of its sender.
        for cell in core.used_lanes() {
            let mut lane = cell.lock();
            while core.poll(cell, &mut lane)? {}
        }
        let is_filling = || core.lanes.iter().any(|cell| cell.lock().tagged.has_matched_orphans());
        self.wait_until(|| Ok((!is_filling()).then_some(())))?;
        core.boot.barrier()?;
        self.stop_service();
        let recorded = core.record_traffic();
        core.close(Error::new(ErrorKind::State, "this rank has left its job"));
        core.boot.finalize().and(recorded).and(saved)
    }

    /// Waits until the operations that nobody waits for have ended, and all that was sent has left.
    pub fn settle(&self) -> Result<()> {
        self.wait_until(|| Ok(self.is_settled().then_some(())))
    }

    /// Whether [`settle`](Self::settle) would return at once.
    pub fn is_settled(&self) -> bool {
        self.core.lanes.iter().all(|cell| {
            let tagged = &cell.lock().tagged;
            tagged.is_settled() && !tagged.has_orphans()
        })
    }

    /// Ends the whole job, with `code` as its exit status.
    pub fn abort(&self, code: i32) -> ! {
        self.core.boot.abort(code)
    }

    /// This rank.
    pub fn me(&self) -> Peer {
        self.core.boot.rank()
    }

    /// How many ranks the job has.
    pub fn size(&self) -> u32 {
        self.core.boot.size()
    }

    /// Which of the programs on the launcher's command line this rank runs, from 0.
    pub fn program(&self) -> u32 {
        self.core.boot.program()
    }

    /// The memory that peers and adapters reach without a copy.
    pub fn heap(&self) -> &Arc<Heap> {
        &self.core.heap
    }

    /// A handle for one of the engine's own threads, which it does not keep alive.
    fn without_threads(&self) -> Self {
        Self { core: Arc::clone(&self.core), service: None.into(), wakers: None.into() }
    }

    fn stop_service(&self) {
        lock(&self.service).take();
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.stop_service();
    }
}

impl Core {
    /// Removes every peer, and ends the lanes with `cause`.
    fn close(&self, cause: Error) {
        if self.settings.stats {
            self.print_stats();
        }
        for cell in &self.lanes {
            let tagged = &mut cell.lock().tagged;
            for (peer, ..) in tagged.traffic() {
                tagged.rails().remove_peer(peer);
            }
            tagged.rails().fail(cause.clone());
        }
    }
}
