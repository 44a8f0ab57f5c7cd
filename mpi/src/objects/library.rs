//! The life of the library: `MPI_Init` starts the process's one engine, and `MPI_Finalize` ends it.

use std::ffi::c_int;
use std::io::Write;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicI32, AtomicU8};
use std::thread::{self, ThreadId};

use tagrail::engine::Engine;

use super::{buffer, codes, communicator};
use crate::abi::*;
use crate::failure::{Failure, Result, failure};

const NEW: u8 = 0;
const STARTING: u8 = 1;
const RUNNING: u8 = 2;
const FINALIZED: u8 = 3;

static PHASE: AtomicU8 = AtomicU8::new(NEW);
static ENGINE: OnceLock<Engine> = OnceLock::new();
static THREADS: OnceLock<Threads> = OnceLock::new();
static UNIVERSE_SIZE: AtomicI32 = AtomicI32::new(0);

/// What `MPI_Init_thread` settled.
pub struct Threads {
    pub level: c_int,
    pub main: ThreadId,
}

/// The engine, between `MPI_Init` and `MPI_Finalize`.
#[inline]
pub fn engine() -> Result<&'static Engine> {
    ENGINE.get().filter(|_| PHASE.load(Acquire) == RUNNING).ok_or_else(wrong_phase)
}

#[cold]
#[inline(never)]
pub fn wrong_phase() -> Failure {
    match PHASE.load(Acquire) {
        NEW => failure!(MPI_ERR_OTHER, "MPI is not initialized; call MPI_Init first"),
        STARTING => failure!(MPI_ERR_OTHER, "MPI_Init has failed, or is still running in another thread"),
        RUNNING => failure!(MPI_ERR_OTHER, "MPI is initialized already"),
        _ => failure!(MPI_ERR_OTHER, "MPI_Finalize has been called, and MPI cannot start again"),
    }
}

pub fn initialize(level: c_int) -> Result {
    PHASE.compare_exchange(NEW, STARTING, Relaxed, Relaxed).map_err(|_| wrong_phase())?;
    let engine = Engine::start()?;
    let engine = ENGINE.get_or_init(|| engine);
    if level == MPI_THREAD_MULTIPLE {
        engine.declare_threads();
    }
    THREADS.get_or_init(|| Threads { level, main: thread::current().id() });
    UNIVERSE_SIZE.store(engine.size().cast_signed(), Relaxed);
    communicator::predefine(engine);
    // Publishes all of the above to threads that see the phase.
    PHASE.store(RUNNING, Release);
    Ok(())
}

pub fn finalize() -> Result {
    let engine = engine()?;
    // Libraries hang their own clean-up on these attributes, and it may still communicate.
    for comm in [MPI_COMM_SELF, MPI_COMM_WORLD] {
        comm.get()?.close()?;
    }
    buffer::PROCESS.flush(engine)?;
    let outcome = engine.finalize();
    communicator::forget_all();
    PHASE.store(FINALIZED, Release);
    Ok(outcome?)
}

pub fn is_initialized() -> bool {
    PHASE.load(Acquire) >= RUNNING
}

pub fn is_finalized() -> bool {
    PHASE.load(Acquire) == FINALIZED
}

pub fn threads() -> Result<&'static Threads> {
    engine().and_then(|_| THREADS.get().ok_or_else(wrong_phase))
}

/// Says why, and ends the job.
pub fn abort(status: c_int, why: &str) -> ! {
    let rank = ENGINE.get().map(|engine| format!("{}: ", engine.me())).unwrap_or_default();
    // One write, so that the lines of several ranks do not mix.
    _ = std::io::stderr().write_all(format!("{rank}{why}\n").as_bytes());
    match engine() {
        Ok(engine) => engine.abort(status),
        Err(_) => std::process::exit(tagrail::boot::exit_status(status).into()),
    }
}

/// The value that every communicator has for `key`.
pub fn predefined_attribute(key: c_int) -> Option<&'static AtomicI32> {
    static VALUES: [(c_int, AtomicI32); 5] = [
        (MPI_TAG_UB, AtomicI32::new(c_int::MAX)),
        (MPI_HOST, AtomicI32::new(MPI_PROC_NULL)),
        (MPI_IO, AtomicI32::new(MPI_ANY_SOURCE)),
        (MPI_WTIME_IS_GLOBAL, AtomicI32::new(0)),
        (MPI_APPNUM, AtomicI32::new(0)),
    ];
    match key {
        MPI_LASTUSEDCODE => Some(&codes::LAST_USED),
        MPI_UNIVERSE_SIZE => Some(&UNIVERSE_SIZE),
        _ => VALUES.iter().find(|(known, _)| *known == key).map(|(_, value)| value),
    }
}

pub fn host_name() -> Vec<u8> {
    rustix::system::uname().nodename().to_bytes().into()
}
