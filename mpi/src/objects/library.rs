//! The life of the library. The world model and each session use one engine, which the first of them starts.
//!
//! Ranks end their engines together, but open and close sessions as each likes. So once a process has had
//! a session, its engine runs until it exits.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::io::Write;
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicI32, AtomicPtr, AtomicU8, AtomicU32};
use std::sync::{Mutex, OnceLock};
use std::thread::{self, ThreadId};

use tagrail::boot;
use tagrail::engine::Engine;

use super::{buffer, codes, communicator, lock, orphans};
use crate::abi::*;
use crate::failure::{Failure, Result, failure};

const NEW: u8 = 0;
const STARTING: u8 = 1;
const RUNNING: u8 = 2;
const FINALIZED: u8 = 3;

/// The world model's.
static PHASE: AtomicU8 = AtomicU8::new(NEW);
static THREADS: OnceLock<Threads> = OnceLock::new();
static USERS: Mutex<Users> = Mutex::new(Users { count: 0, has_had_session: false });
/// The engine from its start to its end.
static ALIVE: Place = Place::new();
/// The engine while it has users.
static OPEN: Place = Place::new();
/// How the messages of this process begin.
static RANK: OnceLock<String> = OnceLock::new();
/// The process that started an engine, to tell it from its forks.
static STARTER: AtomicU32 = AtomicU32::new(0);

/// Unlike a function given to `atexit`, it runs after all of the program's own, which may still use MPI.
#[used]
#[unsafe(link_section = ".fini_array")]
static AT_EXIT: extern "C" fn() = leave_job;

pub const THREAD_LEVELS: [(c_int, &str); 4] = [
    (MPI_THREAD_SINGLE, "MPI_THREAD_SINGLE"),
    (MPI_THREAD_FUNNELED, "MPI_THREAD_FUNNELED"),
    (MPI_THREAD_SERIALIZED, "MPI_THREAD_SERIALIZED"),
    (MPI_THREAD_MULTIPLE, "MPI_THREAD_MULTIPLE"),
];

/// What `MPI_Init_thread` settled.
pub struct Threads {
    pub level: c_int,
    pub main: ThreadId,
}

struct Users {
    count: usize,
    has_had_session: bool,
}

struct Place(AtomicPtr<Engine>);

impl Place {
    const fn new() -> Self {
        Self(AtomicPtr::new(ptr::null_mut()))
    }

    #[inline]
    fn get(&self) -> Option<&'static Engine> {
        // SAFETY: `set` stores only null and references that last for ever.
        unsafe { self.0.load(Acquire).as_ref() }
    }

    fn set(&self, engine: Option<&'static Engine>) {
        self.0.store(engine.map_or(ptr::null(), ptr::from_ref).cast_mut(), Release);
    }
}

/// The engine, while the world model or a session is in use.
#[inline]
pub fn engine() -> Result<&'static Engine> {
    OPEN.get().ok_or_else(wrong_phase)
}

/// Succeeds between `MPI_Init` and `MPI_Finalize`.
pub fn check_world() -> Result {
    if PHASE.load(Acquire) == RUNNING { Ok(()) } else { Err(wrong_phase()) }
}

#[cold]
#[inline(never)]
pub fn wrong_phase() -> Failure {
    match PHASE.load(Acquire) {
        NEW => failure!(MPI_ERR_OTHER, "MPI is not initialized; call MPI_Init first"),
        STARTING => failure!(MPI_ERR_OTHER, "MPI_Init has failed, or is still running in another thread"),
        RUNNING => failure!(MPI_ERR_OTHER, "MPI is initialized already"),
        _ => failure!(MPI_ERR_OTHER, "MPI_Finalize has been called; only a session can use MPI again"),
    }
}

/// Counts a user in.
pub fn enter(is_session: bool) -> Result<&'static Engine> {
    boot::keep_launcher();
    let mut users = lock(&USERS);
    let engine = match ALIVE.get() {
        Some(engine) => engine,
        None => Box::leak(Box::new(Engine::start()?)),
    };
    engine.name_communicators(communicator::names);
    STARTER.store(std::process::id(), Relaxed);
    RANK.get_or_init(|| format!("{}: ", engine.me()));
    users.count += 1;
    users.has_had_session |= is_session;
    ALIVE.set(Some(engine));
    OPEN.set(Some(engine));
    Ok(engine)
}

/// Counts a user out. The last one waits until the engine needs none of the program's memory.
pub fn leave() -> Result {
    let (mut users, engine) = (lock(&USERS), engine()?);
    users.count -= 1;
    if users.count > 0 {
        return Ok(());
    }
    let outcome = buffer::PROCESS.flush(engine).and_then(|()| match users.has_had_session {
        true => Ok(engine.settle()?),
        false => Ok(engine.finalize()?),
    });
    ALIVE.set(users.has_had_session.then_some(engine));
    OPEN.set(None);
    outcome
}

/// A process that exits with users left tells the launcher nothing, and so ends the job.
extern "C" fn leave_job() {
    if STARTER.load(Relaxed) == std::process::id()
        && OPEN.get().is_none()
        && let Err(error) =
            ALIVE.get().map_or(Ok(()), Engine::finalize).and_then(|()| boot::release_launcher())
    {
        complain(&format!("cannot leave the job: {error}"));
    }
}

pub fn initialize(level: c_int) -> Result {
    let known = THREAD_LEVELS.iter().find(|known| known.0 == level);
    let (_, name) =
        known.ok_or_else(|| failure!(MPI_ERR_ARG, "{level} is none of the MPI_THREAD_ levels"))?;
    PHASE.compare_exchange(NEW, STARTING, Relaxed, Relaxed).map_err(|_| wrong_phase())?;
    let engine = enter(false)?;
    if level == MPI_THREAD_MULTIPLE {
        engine.declare_threads();
    }
    THREADS.get_or_init(|| Threads { level, main: thread::current().id() });
    MPI_INFO_ENV.get()?.set(b"thread_level", name.as_bytes());
    communicator::predefine(engine);
    // Publishes all of the above to threads that see the phase.
    PHASE.store(RUNNING, Release);
    Ok(())
}

pub fn finalize() -> Result {
    // Libraries hang their own clean-up on these attributes, and it may still communicate.
    for comm in [MPI_COMM_SELF, MPI_COMM_WORLD] {
        comm.get()?.close()?;
    }
    let (engine, has_had_session) = (engine()?, lock(&USERS).has_had_session);
    // An engine that ends here finishes those that match, and knows which never will.
    let finish = if has_had_session { orphans::wait } else { orphans::release };
    finish(engine, |orphan: &orphans::Orphan| orphan.session == MPI_SESSION_NULL);
    let outcome = leave();
    communicator::forget_all();
    super::window::forget_all();
    PHASE.store(FINALIZED, Release);
    outcome
}

pub fn is_initialized() -> bool {
    PHASE.load(Acquire) >= RUNNING
}

pub fn is_finalized() -> bool {
    PHASE.load(Acquire) == FINALIZED
}

pub fn threads() -> Result<&'static Threads> {
    check_world().and_then(|()| THREADS.get().ok_or_else(wrong_phase))
}

fn complain(why: &str) {
    // One write, so that the lines of several ranks do not mix.
    _ = std::io::stderr().write_all(format!("{}{why}\n", RANK.get().map_or("", String::as_str)).as_bytes());
}

/// Says why, and ends the job.
pub fn abort(status: c_int, why: &str) -> ! {
    complain(why);
    match ALIVE.get() {
        Some(engine) => engine.abort(status),
        None => std::process::exit(boot::exit_status(status).into()),
    }
}

/// The value that every communicator has for `key`.
pub fn predefined_attribute(key: c_int) -> Option<&'static AtomicI32> {
    static VALUES: [(c_int, AtomicI32); 4] = [
        (MPI_TAG_UB, AtomicI32::new(c_int::MAX)),
        (MPI_HOST, AtomicI32::new(MPI_PROC_NULL)),
        (MPI_IO, AtomicI32::new(MPI_ANY_SOURCE)),
        (MPI_WTIME_IS_GLOBAL, AtomicI32::new(0)),
    ];
    static UNIVERSE_SIZE: OnceLock<AtomicI32> = OnceLock::new();
    static PROGRAM: OnceLock<AtomicI32> = OnceLock::new();
    let learn = |place: &'static OnceLock<_>, ask: fn(&Engine) -> u32| {
        OPEN.get().map(|engine| place.get_or_init(|| AtomicI32::new(ask(engine).cast_signed())))
    };
    match key {
        MPI_LASTUSEDCODE => Some(&codes::LAST_USED),
        MPI_UNIVERSE_SIZE => learn(&UNIVERSE_SIZE, Engine::size),
        MPI_APPNUM => learn(&PROGRAM, Engine::program),
        _ => VALUES.iter().find(|(known, _)| *known == key).map(|(_, value)| value),
    }
}

pub fn host_name() -> Vec<u8> {
    rustix::system::uname().nodename().to_bytes().into()
}
