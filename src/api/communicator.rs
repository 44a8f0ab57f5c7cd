//! A set of ranks with a space of messages of its own.
#![forbid(unsafe_code)]

use std::fmt;

use super::attributes::Attributes;
use super::{Destination, Group, Mode, Origin, Scope, Status};
use crate::base::{Error, ErrorKind, Result};
use crate::comm::Comm;
use crate::engine::Engine;
use crate::tagged;

/// A set of ranks whose messages no other communicator can receive. Dropping it frees it.
///
/// Any number of threads may use it at once; they wait for each other least if each has its own
/// [`dup`](Self::dup). It cannot outlive [`run`](crate::run):
/// ```compile_fail
/// let escaped = tagrail::run(|world| world.dup());
/// ```
#[doc(alias("MPI_Comm", "MPI_Comm_free"))]
pub struct Communicator<'w> {
    pub(super) engine: &'w Engine,
    pub(super) comm: Comm,
    pub(super) attributes: Attributes,
}

impl<'w> Communicator<'w> {
    /// This process's number, from 0.
    #[doc(alias = "MPI_Comm_rank")]
    #[inline]
    pub fn rank(&self) -> usize {
        self.comm.rank() as usize
    }

    /// The number of ranks.
    #[doc(alias = "MPI_Comm_size")]
    #[inline]
    pub fn size(&self) -> usize {
        self.comm.size() as usize
    }

    /// Addresses `rank`, which may be this one.
    #[inline]
    pub fn to(&self, rank: usize) -> Destination<'_> {
        Destination { communicator: self, rank, tag: 0, mode: Mode::Standard }
    }

    /// Selects messages from `rank`.
    #[inline]
    pub fn from(&self, rank: usize) -> Origin<'_> {
        Origin { rank: Some(rank), ..self.from_any() }
    }

    /// Selects messages from every rank.
    #[doc(alias = "MPI_ANY_SOURCE")]
    #[inline]
    pub fn from_any(&self) -> Origin<'_> {
        Origin { communicator: self, rank: None, tag: 0, mask: !0 }
    }

    /// Runs `body`, in which requests on any communicator may borrow slices.
    ///
    /// If `body` succeeds, the scope waits for the requests that are left, and returns the first error among
    /// them. After an error or a panic it waits for no peer's program: receives are cancelled unless they have
    /// matched, and sends go on from copies.
    ///
    /// ```
    /// # tagrail::run(|world| {
    /// let (me, edge, mut halo) = (world.rank(), [1.0, 2.0], [0.0; 2]);
    /// world.scope(|scope| {
    ///     world.from(me).start(scope, &mut halo)?;
    ///     world.to(me).start(scope, &edge)?;
    ///     // Compute while they travel.
    ///     Ok(())
    /// })?;
    /// assert_eq!(halo, edge);
    /// # tagrail::Result::<()>::Ok(()) }).unwrap();
    /// ```
    ///
    /// A slice must outlive the scope,
    /// ```compile_fail,E0597
    /// # fn f(world: &tagrail::World) -> tagrail::Result<()> {
    /// world.scope(|scope| {
    ///     let mut room = [0u8];
    ///     std::mem::forget(world.from(1).start(scope, &mut room)?);
    ///     Ok(())
    /// })
    /// # }
    /// ```
    /// stays borrowed even if its request is forgotten,
    /// ```compile_fail,E0503
    /// # fn f(world: &tagrail::World) -> tagrail::Result<u8> {
    /// let mut room = [0u8];
    /// world.scope(|scope| {
    ///     std::mem::forget(world.from(1).start(scope, &mut room)?);
    ///     Ok(room[0])
    /// })
    /// # }
    /// ```
    /// and its request cannot leave:
    /// ```compile_fail
    /// # fn f(world: &tagrail::World, data: &[u8]) {
    /// let escaped = world.scope(|scope| world.to(1).start(scope, data));
    /// # }
    /// ```
    #[inline]
    pub fn scope<'env, T>(
        &'env self,
        body: impl for<'s> FnOnce(&'s Scope<'s, 'env>) -> Result<T>,
    ) -> Result<T> {
        self.try_scope(body)
    }

    /// Like [`scope`](Self::scope), for a `body` with an error type of its own.
    #[inline]
    pub fn try_scope<'env, T, E: From<Error>>(
        &'env self,
        body: impl for<'s> FnOnce(&'s Scope<'s, 'env>) -> Result<T, E>,
    ) -> Result<T, E> {
        Scope::run(self.engine, body)
    }

    /// Its processes.
    #[doc(alias = "MPI_Comm_group")]
    pub fn group(&self) -> Group {
        Group { members: self.comm.group().clone(), me: self.engine.me() }
    }

    pub(super) fn new(engine: &'w Engine, comm: Comm) -> Self {
        engine.enrol(&comm);
        Self { engine, comm, attributes: Attributes::default() }
    }

    pub(super) fn adopt(&self, comm: Comm) -> Self {
        Self::new(self.engine, comm)
    }

    /// `rank` as the engine takes it, or an error of `kind`.
    #[inline]
    pub(super) fn member(&self, rank: usize, kind: ErrorKind) -> Result<u32> {
        if rank < self.comm.addressees().size() as usize {
            Ok(rank as u32)
        } else {
            Err(self.outside(rank, kind))
        }
    }

    #[cold]
    fn outside(&self, rank: usize, kind: ErrorKind) -> Error {
        let last = self.comm.addressees().size() - 1;
        Error::new(kind, format!("there is no rank {rank}: the ranks run from 0 to {last}"))
    }

    #[inline]
    pub(super) fn status(&self, status: tagged::Status) -> Status {
        let source = self.comm.source_of(&status).expect("only members send on a communicator");
        Status { source: source as usize, tag: status.tag, bytes: status.length }
    }
}

impl fmt::Debug for Communicator<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Communicator").field("rank", &self.rank()).field("size", &self.size()).finish()
    }
}
