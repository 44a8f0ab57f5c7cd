//! Sessions: users of the library that need no `MPI_Init`, each with its own error handler and send buffer.

use std::sync::{Arc, Mutex};

use tagrail::engine::Engine;
use tagrail::group::Group;

use super::buffer::SendBuffer;
use super::errhandler::Errhandler;
use super::registry::Registry;
use super::{library, orphans};
use crate::abi::*;
use crate::failure::{Result, failure};

static SESSIONS: Registry<Session, SessionHandle> =
    Registry::new("session", MPI_ERR_SESSION, MPI_SESSION_NULL);

pub const WORLD_SET: &str = "mpi://WORLD";
pub const SELF_SET: &str = "mpi://SELF";
pub const PROCESS_SETS: [&str; 2] = [WORLD_SET, SELF_SET];

pub struct Session {
    pub engine: &'static Engine,
    pub handle: SessionHandle,
    pub thread_level: &'static str,
    pub memory_kinds: String,
    pub handler: Mutex<Errhandler>,
    pub buffer: SendBuffer,
}

/// The members of the process set called `name`.
pub fn process_set(engine: &Engine, name: &[u8]) -> Result<Group> {
    match PROCESS_SETS.into_iter().find(|known| name.trim_ascii().eq_ignore_ascii_case(known.as_bytes())) {
        Some(WORLD_SET) => Ok(Group::world(engine.size())),
        Some(_) => Ok(Group::single(engine.me())),
        None => Err(failure!(
            MPI_ERR_ARG,
            "there is no process set \"{}\", only {WORLD_SET} and {SELF_SET}",
            name.escape_ascii()
        )),
    }
}

impl SessionHandle {
    pub fn open(thread_level: &'static str, memory_kinds: String, handler: Errhandler) -> Result<Self> {
        let (engine, handler, buffer) = (library::enter(true)?, Mutex::new(handler), SendBuffer::new());
        let session =
            |handle| Arc::new(Session { engine, handle, thread_level, memory_kinds, handler, buffer });
        SESSIONS.insert_with(session).inspect_err(|_| _ = library::leave())
    }

    pub fn get(self) -> Result<Arc<Session>> {
        SESSIONS.share(self)
    }

    pub fn close(self) -> Result {
        let session = self.get()?;
        session.buffer.detach(session.engine)?;
        orphans::wait(session.engine, |orphan| orphan.session == self);
        SESSIONS.remove(self)?;
        library::leave()
    }
}
