//! Communicators: the engine's own, with what only MPI adds to them.

use std::collections::{HashMap, VecDeque};
use std::ffi::c_int;
use std::hint::cold_path;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, Mutex, OnceLock, PoisonError, RwLock};

use tagrail::base::{ContextId, Peer};
use tagrail::comm::Comm;
use tagrail::engine::Engine;
use tagrail::group::Group;
use tagrail::tagged::{Envelope, Pattern};

use super::attributes::Attributes;
use super::buffer::{self, SendBuffer};
use super::errhandler::Errhandler;
use super::hints::Hints;
use super::info::Info;
use super::registry::{Registry, STALE_FREES, Shortcuts};
use super::session::Session;
use super::{library, lock};
use crate::abi::*;
use crate::failure::{Failure, Result, ensure, failure};

static COMMUNICATORS: Registry<Communicator, CommHandle> =
    Registry::new("communicator", MPI_ERR_COMM, MPI_COMM_NULL);
static SHORTCUTS: Shortcuts<Communicator> = Shortcuts::new();
static WORLD: OnceLock<Arc<Communicator>> = OnceLock::new();
static SELF: OnceLock<Arc<Communicator>> = OnceLock::new();
/// The communicators that were freed last, newest first. Requests hold no count on theirs, which keeps them cheap.
static FREED: RwLock<VecDeque<Legacy>> = RwLock::new(VecDeque::new());

/// What a request needs of its communicator, which it may outlive.
#[derive(Clone)]
pub struct Legacy {
    pub handle: CommHandle,
    pub handler: Errhandler,
    pub context: ContextId,
    /// Null in the world model.
    pub session: SessionHandle,
}

pub struct Communicator {
    pub engine: &'static Engine,
    pub core: Comm,
    pub handle: CommHandle,
    /// Whether each member's rank is its rank in the job.
    pub keeps_ranks: bool,
    pub attributes: Attributes,
    pub buffer: SendBuffer,
    pub hints: Hints,
    /// `None` in the world model.
    pub session: Option<Arc<Session>>,
    /// False while an `MPI_Comm_idup` is making it.
    is_ready: AtomicBool,
    /// `None` until the program sets one, here or in an ancestor.
    handler: Mutex<Option<Errhandler>>,
}

pub fn predefine(engine: &'static Engine) {
    for (place, core, handle, name) in [
        (&WORLD, Comm::world(engine.me(), engine.size()), MPI_COMM_WORLD, "MPI_COMM_WORLD"),
        (&SELF, Comm::alone(engine.me()), MPI_COMM_SELF, "MPI_COMM_SELF"),
    ] {
        *lock(&core.name) = name.into();
        SHORTCUTS.add(handle, place.get_or_init(|| Communicator::new(engine, core, handle, None, None)));
    }
}

/// The names that communicators have, for dumps.
pub fn names() -> HashMap<ContextId, String> {
    let all = COMMUNICATORS
        .all()
        .into_iter()
        .chain([&WORLD, &SELF].into_iter().filter_map(|comm| comm.get().cloned()));
    let named =
        all.map(|comm| (comm.core.context(), String::from_utf8_lossy(&lock(&comm.core.name)).into_owned()));
    named.filter(|(_, name)| !name.is_empty()).collect()
}

/// Makes every lookup ask whether the library is still running.
pub fn forget_all() {
    SHORTCUTS.close();
}

/// Who handles an error of `owner`, and the handle that it is told. An owner is a communicator, a window, a session,
/// a session's group, or the handler itself that a constructor was given.
///
/// Without a valid one it is `MPI_COMM_SELF`, as MPI-4 has it; but where the program has set no handler there
/// it is `MPI_COMM_WORLD`, as older programs expect.
pub fn handler_for(owner: CommHandle) -> (CommHandle, Errhandler) {
    let set = |comm: CommHandle| Some((comm, comm.local().ok()?.handler()?));
    let session = SessionHandle::get(owner.cast()).ok().or_else(|| GroupHandle::session(owner.cast()));
    let found = match (session, ErrhandlerHandle::get(owner.cast())) {
        _ if owner.local().is_ok() => set(owner),
        _ if let Ok(window) = WinHandle::get(owner.cast()) => Some((owner, lock(&window.handler).clone())),
        (Some(session), _) => Some((session.handle.cast(), lock(&session.handler).clone())),
        (_, Ok(handler)) => Some((handler.null_owner(), handler)),
        _ => set(MPI_COMM_SELF).or_else(|| set(MPI_COMM_WORLD)),
    };
    found.unwrap_or((owner, Errhandler::FATAL))
}

impl Communicator {
    fn new(
        engine: &'static Engine,
        core: Comm,
        handle: CommHandle,
        handler: Option<Errhandler>,
        session: Option<Arc<Session>>,
    ) -> Arc<Self> {
        engine.enrol(&core);
        Arc::new(Self {
            keeps_ranks: core.addressees().peers().eq((0..core.addressees().size()).map(Peer)),
            engine,
            core,
            handle,
            attributes: Attributes::new(handle),
            buffer: SendBuffer::new(),
            hints: Hints::default(),
            session,
            is_ready: true.into(),
            handler: Mutex::new(handler),
        })
    }

    pub fn register(
        engine: &'static Engine,
        core: Comm,
        handler: Option<Errhandler>,
        session: Option<Arc<Session>>,
    ) -> Result<CommHandle> {
        let handle = COMMUNICATORS.insert_with(|handle| Self::new(engine, core, handle, handler, session))?;
        handle.set_ready(true).map(|()| handle)
    }

    /// Registers a communicator that was made from this one.
    pub fn adopt(&self, core: Option<Comm>) -> Result<CommHandle> {
        core.map_or(Ok(MPI_COMM_NULL), |core| {
            Self::register(self.engine, core, self.handler(), self.session.clone())
        })
    }

    /// The buffer of its buffered sends: its own, or else its session's, or else the process's.
    pub fn send_buffer(&self) -> &SendBuffer {
        let mut buffers =
            [&self.buffer].into_iter().chain(self.session.iter().map(|session| &session.buffer));
        buffers.find(|buffer| buffer.is_attached()).unwrap_or(&buffer::PROCESS)
    }

    /// Itself, unless it is an intercommunicator.
    pub fn intra(&self) -> Result<&Self> {
        ensure!(self.core.remote().is_none(), MPI_ERR_COMM, "this call takes no intercommunicator");
        Ok(self)
    }

    /// The other group, which only an intercommunicator has.
    pub fn remote(&self) -> Result<&Group> {
        self.core.remote().ok_or_else(|| failure!(MPI_ERR_COMM, "this call takes only an intercommunicator"))
    }

    pub fn handler(&self) -> Option<Errhandler> {
        lock(&self.handler).clone()
    }

    pub fn set_handler(&self, handler: Errhandler) {
        *lock(&self.handler) = Some(handler);
    }

    fn legacy(&self) -> Legacy {
        Legacy {
            handle: self.handle,
            handler: self.handler().unwrap_or(Errhandler::FATAL),
            context: self.core.context(),
            session: self.session.as_ref().map_or(MPI_SESSION_NULL, |session| session.handle),
        }
    }

    /// Deletes the attributes, and waits for the buffered sends.
    pub fn close(&self) -> Result {
        self.attributes
            .clear()
            .and_then(|()| self.buffer.flush(self.engine))
            .map_err(|failure| failure.on(self.handle))
    }

    /// The address of a message to or from `rank`, unless an argument is a wildcard, `MPI_PROC_NULL` or wrong.
    #[inline(always)]
    pub fn address(&self, rank: c_int, tag: c_int) -> Option<Envelope> {
        let (peer, tag) = (self.core.addressees().get(rank.cast_unsigned())?, tag.try_into().ok()?);
        Some(Envelope { peer, context: self.core.context(), tag })
    }

    /// Where a message goes; `None` for `MPI_PROC_NULL`.
    #[inline(always)]
    pub fn envelope(&self, dest: c_int, tag: c_int) -> Result<Option<Envelope>> {
        ensure!(tag >= 0, MPI_ERR_TAG, "a send's tag must lie between 0 and MPI_TAG_UB, but it is {tag}");
        match self.address(dest, tag) {
            Some(to) => Ok(Some(to)),
            None if dest == MPI_PROC_NULL => {
                cold_path();
                Ok(None)
            }
            None => Err(self.outside("destination", dest, MPI_ERR_RANK)),
        }
    }

    /// What a receive accepts; `None` for `MPI_PROC_NULL`.
    #[inline(always)]
    pub fn pattern(&self, source: c_int, tag: c_int) -> Result<Option<Pattern>> {
        let (tag, mask) = match tag {
            0.. => (tag as u64, !0),
            MPI_ANY_TAG => (0, 0),
            _ => return Err(failure!(MPI_ERR_TAG, "the tag {tag} is negative, and is not MPI_ANY_TAG")),
        };
        let peer = self.core.addressees().get(source.cast_unsigned());
        match (peer, source) {
            (Some(_), _) | (_, MPI_ANY_SOURCE) => {
                Ok(Some(Pattern { source: peer, context: self.core.context(), tag, mask }))
            }
            (_, MPI_PROC_NULL) => {
                cold_path();
                Ok(None)
            }
            _ => Err(self.outside("source", source, MPI_ERR_RANK)),
        }
    }

    #[inline]
    pub fn root(&self, root: c_int) -> Result<u32> {
        let rank = root.cast_unsigned();
        if rank < self.core.addressees().size() {
            Ok(rank)
        } else {
            Err(self.outside("root", root, MPI_ERR_ROOT))
        }
    }

    #[cold]
    #[inline(never)]
    fn outside(&self, role: &'static str, rank: c_int, class: c_int) -> Failure {
        let last = self.core.addressees().size() - 1;
        failure!(class, "the {role} is rank {rank}, but the communicator's ranks run from 0 to {last}")
    }
}

/// The rank of `peer` in `group`, or `MPI_UNDEFINED`.
#[inline]
pub fn rank_in(group: &Group, peer: Peer) -> c_int {
    group.rank_of(peer).map_or(MPI_UNDEFINED, u32::cast_signed)
}

impl CommHandle {
    fn predefined(self) -> Option<&'static Arc<Communicator>> {
        match self {
            MPI_COMM_WORLD => WORLD.get(),
            MPI_COMM_SELF => SELF.get(),
            _ => None,
        }
    }

    /// The same as [`get`](Self::get), if that needs no search.
    #[inline(always)]
    pub fn shortcut(self) -> Option<&'static Communicator> {
        SHORTCUTS.get(self)
    }

    /// The communicator, if it can communicate.
    #[inline(always)]
    pub fn get(self) -> Result<&'static Communicator> {
        SHORTCUTS.get(self).map_or_else(|| self.look_up(), Ok)
    }

    #[cold]
    #[inline(never)]
    fn look_up(self) -> Result<&'static Communicator> {
        let comm = self.local()?;
        let is_ready = comm.is_ready.load(Acquire);
        ensure!(is_ready, MPI_ERR_COMM, "the MPI_Comm_idup that makes the communicator has not completed");
        Ok(comm)
    }

    /// The communicator, even while an `MPI_Comm_idup` is making it: mpi4py sets its error handler at once.
    pub fn local(self) -> Result<&'static Communicator> {
        library::engine()?;
        if matches!(self, MPI_COMM_WORLD | MPI_COMM_SELF) {
            library::check_world()?;
        }
        let comm = self.predefined().map_or_else(|| COMMUNICATORS.get(self), |comm| Ok(&**comm))?;
        if comm.session.is_some() { Ok(comm) } else { library::check_world().map(|()| comm) }
    }

    pub fn share(self) -> Result<Arc<Communicator>> {
        self.get().and_then(|_| self.share_local())
    }

    fn share_local(self) -> Result<Arc<Communicator>> {
        self.predefined().map_or_else(|| COMMUNICATORS.share(self), |comm| Ok(comm.clone()))
    }

    pub fn set_ready(self, is_ready: bool) -> Result {
        let comm = COMMUNICATORS.get(self)?;
        comm.is_ready.store(is_ready, Release);
        if is_ready {
            SHORTCUTS.add(self, comm)
        } else {
            SHORTCUTS.remove(self)
        }
        Ok(())
    }

    /// Gives a new communicator, or the null one, its hints.
    pub fn with_hints(self, hints: &Info) -> Result<Self> {
        if self != MPI_COMM_NULL {
            self.local()?.hints.update(hints);
        }
        Ok(self)
    }

    /// `None` if it is no communicator, or was freed long ago.
    pub fn legacy(self) -> Option<Legacy> {
        // The lock keeps another thread from freeing it meanwhile.
        let freed = FREED.read().unwrap_or_else(PoisonError::into_inner);
        let remembered = || self.payload().and_then(|_| freed.iter().find(|it| it.handle == self).cloned());
        self.local().ok().map(Communicator::legacy).or_else(remembered)
    }

    pub fn free(self) -> Result {
        self.local()?;
        if self.predefined().is_some() {
            return Err(failure!(MPI_ERR_COMM, "a predefined communicator cannot be freed").on(self));
        }
        let comm = self.share_local()?;
        comm.close()?;
        let mut freed = FREED.write().unwrap_or_else(PoisonError::into_inner);
        freed.truncate(STALE_FREES - 1);
        freed.push_front(comm.legacy());
        SHORTCUTS.remove(self);
        COMMUNICATORS.remove(self).map(drop)
    }
}
