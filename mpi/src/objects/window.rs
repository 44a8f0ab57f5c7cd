//! Windows: the engine's own, with what only MPI adds to them.

use std::ffi::c_int;
use std::sync::{Arc, Mutex};

use tagrail::engine::{self, Engine};

use super::attributes::Attributes;
use super::communicator::Communicator;
use super::errhandler::Errhandler;
use super::info::Info;
use super::registry::{Registry, Shortcuts};
use super::session::Session;
use super::{library, lock};
use crate::abi::*;
use crate::failure::Result;

static WINDOWS: Registry<Window, WinHandle> = Registry::new("window", MPI_ERR_WIN, MPI_WIN_NULL);
static SHORTCUTS: Shortcuts<Window> = Shortcuts::new();

/// The hints that MPI reserves for windows, with their defaults. They are kept and reported, though only the last
/// changes anything, and only as the window is made.
const HINTS: [(&str, &str); 7] = [
    ("no_locks", "false"),
    ("accumulate_ordering", "rar,raw,war,waw"),
    ("accumulate_ops", "same_op_no_op"),
    ("mpi_accumulate_granularity", "0"),
    ("same_size", "false"),
    ("same_disp_unit", "false"),
    (NONCONTIGUOUS, "false"),
];
pub const NONCONTIGUOUS: &str = "alloc_shared_noncontig";

pub struct Window {
    pub engine: &'static Engine,
    pub core: Arc<engine::Window>,
    pub flavor: c_int,
    pub attributes: Attributes,
    pub handler: Mutex<Errhandler>,
    pub name: Mutex<Vec<u8>>,
    pub hints: Mutex<Info>,
    pub session: Option<Arc<Session>>,
    /// The predefined attributes point at these.
    base: usize,
    size: i64,
    unit: c_int,
    model: c_int,
}

impl Window {
    pub fn register(
        comm: &Communicator,
        core: Arc<engine::Window>,
        flavor: c_int,
        hints: &Info,
    ) -> Result<WinHandle> {
        let (memory, unit) = core.part(core.comm().rank())?;
        let memory = memory.filter(|memory| memory.bytes() > 0 || flavor == MPI_WIN_FLAVOR_CREATE);
        let (base, size) =
            memory.map_or((0, 0), |memory| (memory.start().expose_provenance(), memory.bytes() as i64));
        let mut used = HINTS.into_iter().collect::<Info>().with_memory_kinds(comm.session.as_deref());
        hints.get(NONCONTIGUOUS.as_bytes()).inspect(|value| used.set(NONCONTIGUOUS.as_bytes(), value));
        let handle = WINDOWS.insert_with(|handle| {
            Arc::new(Self {
                engine: comm.engine,
                core,
                flavor,
                attributes: Attributes::new(handle),
                handler: Mutex::new(Errhandler::FATAL),
                name: Mutex::default(),
                hints: Mutex::new(used),
                session: comm.session.clone(),
                base,
                size,
                unit: unit.try_into().unwrap_or(MPI_UNDEFINED),
                model: MPI_WIN_UNIFIED,
            })
        })?;
        let window = WINDOWS.get(handle)?;
        window.take_hints(hints);
        SHORTCUTS.add(handle, window);
        Ok(handle)
    }

    /// Takes what `info` says of each hint that can change, and leaves the others as they are.
    pub fn take_hints(&self, info: &Info) {
        for (key, _) in HINTS.into_iter().filter(|&(key, _)| key != NONCONTIGUOUS) {
            info.text(key).inspect(|value| lock(&self.hints).set(key.as_bytes(), value.as_bytes()));
        }
    }

    pub fn base(&self) -> usize {
        self.base
    }

    pub fn predefined_attribute(&self, key: c_int) -> Option<usize> {
        fn address<T>(value: &T) -> usize {
            std::ptr::from_ref(value).expose_provenance()
        }
        Some(match key {
            MPI_WIN_BASE => self.base,
            MPI_WIN_SIZE => address(&self.size),
            MPI_WIN_DISP_UNIT => address(&self.unit),
            MPI_WIN_CREATE_FLAVOR => address(&self.flavor),
            MPI_WIN_MODEL => address(&self.model),
            _ => return None,
        })
    }
}

/// Makes every lookup ask whether the library is still running.
pub fn forget_all() {
    SHORTCUTS.close();
}

impl WinHandle {
    /// The same as [`get`](Self::get), if that needs no search.
    #[inline(always)]
    pub fn shortcut(self) -> Option<&'static Window> {
        SHORTCUTS.get(self)
    }

    #[inline(always)]
    pub fn get(self) -> Result<&'static Window> {
        self.shortcut().map_or_else(|| self.look_up(), Ok)
    }

    #[cold]
    #[inline(never)]
    fn look_up(self) -> Result<&'static Window> {
        library::engine().and_then(|_| WINDOWS.get(self))
    }

    pub fn share(self) -> Result<Arc<Window>> {
        self.get().and_then(|_| WINDOWS.share(self))
    }

    pub fn free(self) -> Result {
        let window = self.share()?;
        window.core.check_end()?;
        window.attributes.clear()?;
        window.engine.free_window(&window.core)?;
        SHORTCUTS.remove(self);
        WINDOWS.remove(self).map(drop)
    }
}
