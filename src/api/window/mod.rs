//! Memory that other ranks read and write with no call by its owner.
//!
//! A rank writes a window only inside an epoch, and its owner borrows it only under its own exclusive lock, with the
//! window borrowed exclusively. That lock keeps out the epochs of locks. The borrow keeps out fences and exposures,
//! which need the owner to be inside one too.
#![allow(unsafe_code)]

mod epoch;

use std::cell::Cell;
use std::fmt;
use std::marker::PhantomData;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;

use bytemuck::Pod;
pub use epoch::{Epoch, Update};

use super::{Communicator, Group, Lock};
use crate::base::{Error, ErrorKind, Result};
use crate::engine::{self, Engine, Flavor};

/// Values on each rank of a communicator, which all of them can reach. [`Communicator::window`] makes one.
///
/// ```
/// use tagrail::{Lock, Reduce};
/// # tagrail::run(|world| {
/// let mut counters = world.window::<u64>(1)?;
/// let ticket = counters.lock(0, Lock::Shared, |epoch| epoch.fetch(0, 0, Reduce::Sum, 1))?;
/// assert!(ticket < world.size() as u64);
/// # tagrail::Result::<()>::Ok(()) }).unwrap();
/// ```
///
/// No reference to its values outlives the lock that protects it,
/// ```compile_fail
/// # fn f(window: &mut tagrail::Window<u64>) {
/// let escaped = window.local(|values| values);
/// # }
/// ```
/// or exists during an epoch:
/// ```compile_fail,E0499
/// # fn f(window: &mut tagrail::Window<u64>) {
/// window.fence(|_| window.local(|values| values[0]));
/// # }
/// ```
///
/// Dropping it waits for nobody. Its memory goes on serving the other ranks until all have dropped theirs.
#[doc(alias("MPI_Win", "MPI_Win_free"))]
pub struct Window<'w, T> {
    engine: &'w Engine,
    core: Arc<engine::Window>,
    /// Whether an epoch could not be closed, so that other ranks may be writing.
    is_broken: Cell<bool>,
    values: PhantomData<T>,
}

impl<'w> Communicator<'w> {
    /// A window in which this rank has `count` zeros. All ranks call it, each with its own count.
    #[doc(alias("MPI_Win_allocate", "MPI_Win_create"))]
    pub fn window<T: Pod>(&self, count: usize) -> Result<Window<'w, T>> {
        let bytes = count.checked_mul(size_of::<T>()).ok_or_else(|| super::no_room_for::<T>(count));
        let flavor =
            bytes.map(|bytes| Flavor::Allocate { bytes, alignment: align_of::<T>(), is_shared: false });
        let core = self.engine.make_window(&self.comm, flavor.map(|flavor| (flavor, size_of::<T>())))?;
        let window = Window::<T> { engine: self.engine, core, is_broken: false.into(), values: PhantomData };
        let (start, count) = window.own();
        // SAFETY: no rank opens an epoch before the fence.
        unsafe { start.write_bytes(0, count) };
        self.engine.fence(&window.core, true).map(|()| window)
    }
}

impl<T: Pod> Window<'_, T> {
    /// How many values `rank` has.
    pub fn count(&self, rank: usize) -> Result<usize> {
        Ok(self.core.bytes(epoch::narrow(rank))? / size_of::<T>().max(1))
    }

    fn own(&self) -> (*mut T, usize) {
        let memory = self.core.part(self.core.comm().rank()).ok().and_then(|(memory, _)| memory);
        let memory = memory.expect("a rank maps its own part");
        (memory.start().cast(), memory.bytes() / size_of::<T>().max(1))
    }

    /// Lends this rank's values to `body`, under an exclusive lock.
    pub fn local<R>(&mut self, body: impl FnOnce(&mut [T]) -> R) -> Result<R> {
        let (start, count) = self.own();
        // SAFETY: the values are initialized and aligned, and as the module's text says, nothing else touches them.
        let values = move || unsafe { std::slice::from_raw_parts_mut(start, count) };
        self.lock(self.core.comm().rank() as usize, Lock::Exclusive, |_| Ok(body(values())))
    }

    /// Runs an epoch in which all ranks may access all. Each calls it, and when it returns, all accesses have ended.
    #[doc(alias = "MPI_Win_fence")]
    pub fn fence<'env, R>(
        &'env mut self,
        body: impl for<'e> FnOnce(&'e Epoch<'e, 'env, T>) -> Result<R>,
    ) -> Result<R> {
        self.run(|engine, core| engine.fence(core, false), body, |engine, core| engine.fence(core, true))
    }

    /// Runs an epoch in which this rank may access `targets`, and is exposed to `origins`. Each of those makes a
    /// call that names this rank in the other group.
    #[doc(alias("MPI_Win_post", "MPI_Win_start", "MPI_Win_complete", "MPI_Win_wait"))]
    pub fn exchange<'env, R>(
        &'env mut self,
        origins: &Group,
        targets: &Group,
        body: impl for<'e> FnOnce(&'e Epoch<'e, 'env, T>) -> Result<R>,
    ) -> Result<R> {
        if !origins.members.union(&targets.members).is_subset(self.core.comm().group()) {
            return Err(Error::new(ErrorKind::Group, "a group has members that the window lacks"));
        }
        self.run(
            |engine, core| {
                engine
                    .post(core, &origins.members, true)
                    .and_then(|()| engine.start_accesses(core, &targets.members, true))
            },
            body,
            |engine, core| engine.complete(core).and(engine.end_exposure(core, true).map(drop)),
        )
    }

    /// Runs an epoch on `rank` alone, under a lock. That rank need make no call.
    #[doc(alias("MPI_Win_lock", "MPI_Win_unlock"))]
    pub fn lock<'env, R>(
        &'env mut self,
        rank: usize,
        lock: Lock,
        body: impl for<'e> FnOnce(&'e Epoch<'e, 'env, T>) -> Result<R>,
    ) -> Result<R> {
        let rank = self.count(rank).map(|_| rank as u32)?;
        self.run(
            |engine, core| engine.lock(core, rank, Some(lock)),
            body,
            |engine, core| engine.unlock(core, rank),
        )
    }

    /// Runs an epoch on all ranks, under shared locks. They need make no call.
    #[doc(alias("MPI_Win_lock_all", "MPI_Win_unlock_all"))]
    pub fn lock_all<'env, R>(
        &'env mut self,
        body: impl for<'e> FnOnce(&'e Epoch<'e, 'env, T>) -> Result<R>,
    ) -> Result<R> {
        self.run(|engine, core| engine.lock_all(core, true), body, Engine::unlock_all)
    }

    /// Closes the epoch after an error of `body` too, and after a panic if that needs no other rank's program.
    #[inline]
    fn run<'env, R>(
        &'env self,
        open: impl FnOnce(&Engine, &engine::Window) -> Result<()>,
        body: impl for<'e> FnOnce(&'e Epoch<'e, 'env, T>) -> Result<R>,
        close: impl FnOnce(&Engine, &engine::Window) -> Result<()>,
    ) -> Result<R> {
        if self.is_broken.replace(true) {
            return Err(Error::new(ErrorKind::Epoch, "an earlier epoch on this window has failed"));
        }
        open(self.engine, &self.core)?;
        let epoch = Epoch::new(self.engine, &self.core);
        let outcome = catch_unwind(AssertUnwindSafe(|| body(&epoch)));
        let closed = match outcome.is_ok() || self.core.is_locked() {
            true => close(self.engine, &self.core).inspect(|()| self.is_broken.set(false)),
            // An error means that the lane has failed, which frees the buffers too.
            false => self.engine.settle_seats(&self.core, true),
        };
        closed.and(outcome.unwrap_or_else(|panic| resume_unwind(panic)))
    }
}

impl<T> Drop for Window<'_, T> {
    fn drop(&mut self) {
        self.engine.retire_window(Arc::clone(&self.core));
    }
}

impl<T> fmt::Debug for Window<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Window").field("ranks", &self.core.comm().size()).finish_non_exhaustive()
    }
}
