//! The start and the end of a rank.

use std::fmt::Display;
use std::ops::Deref;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicBool, Ordering};

use bytemuck::Zeroable;

use super::{Communicator, Dump};
use crate::base::{Error, ErrorKind, Result};
use crate::comm::Comm;
use crate::engine::Engine;
use crate::memory::SharedMemory;

/// Joins the job, runs `program` as this process's rank, and leaves the job together with all other ranks.
///
/// A process that no launcher started is a job of one rank.
///
/// ```
/// fn main() -> tagrail::Result<()> {
///     tagrail::run(|world| {
///         println!("rank {} of {}", world.rank(), world.size());
///         world.barrier()
///     })
/// }
/// ```
///
/// # Errors
/// If the job cannot be joined or left, or if this process has called `run` before.
///
/// Other ranks may be waiting for this one, so an error or a panic of `program` is printed and ends the whole
/// job, with status 1 or 101. Only a rank that is alone in its job passes it on to the caller.
#[doc(alias("MPI_Init", "MPI_Init_thread", "MPI_Finalize"))]
pub fn run<T, E>(program: impl FnOnce(&World) -> Result<T, E>) -> Result<T, E>
where
    E: From<Error> + Display,
{
    // With one engine in a process, no request can reach the wrong one.
    static STARTED: AtomicBool = AtomicBool::new(false);
    if STARTED.swap(true, Ordering::Relaxed) {
        return Err(Error::new(ErrorKind::State, "a process can call tagrail::run only once").into());
    }
    let engine = Engine::start()?;
    engine.declare_threads();
    let world = World(Communicator::new(&engine, Comm::world(engine.me(), engine.size())));
    let alone = world.size() == 1;
    match catch_unwind(AssertUnwindSafe(|| program(&world))) {
        Ok(Ok(value)) => {
            engine.finalize()?;
            Ok(value)
        }
        failed if alone => {
            // The program may recover, and its own failure says more than one to leave.
            let _ = engine.finalize();
            failed.unwrap_or_else(|panic| resume_unwind(panic))
        }
        Ok(Err(error)) => {
            eprintln!("{}: {error}", engine.me());
            engine.abort(1)
        }
        Err(_) => engine.abort(101),
    }
}

/// The [`Communicator`] of all ranks, and what belongs to the rank as a whole.
#[doc(alias = "MPI_COMM_WORLD")]
#[derive(Debug)]
pub struct World<'w>(Communicator<'w>);

/// A vector that large messages leave and enter faster: with one copy inside a node and none between nodes.
///
/// [`World::buffer`] makes one. It may outlive the world.
pub type Buffer<T> = Vec<T, SharedMemory>;

impl<'w> World<'w> {
    /// A new communicator of this rank alone.
    #[doc(alias = "MPI_COMM_SELF")]
    pub fn alone(&self) -> Result<Communicator<'w>> {
        Ok(self.create_group(&self.group().include([self.rank()])?, 0)?.expect("it is the one member"))
    }

    /// A [`Buffer`] of `count` zeros.
    ///
    /// ```
    /// # tagrail::run(|world| {
    /// let mut field = world.buffer::<f64>(1000)?;
    /// field[7] = 0.5;
    /// assert!(world.buffer::<f64>(1 << 50).is_err());
    /// # tagrail::Result::<()>::Ok(()) }).unwrap();
    /// ```
    #[doc(alias("MPI_Alloc_mem", "MPI_Free_mem"))]
    pub fn buffer<T: Zeroable>(&self, count: usize) -> Result<Buffer<T>> {
        let mut buffer = Vec::new_in(self.allocator());
        buffer.try_reserve_exact(count).map_err(|_| super::no_room_for::<T>(count))?;
        buffer.resize_with(count, T::zeroed);
        Ok(buffer)
    }

    /// The allocator of [`Buffer`]s, for `Vec::new_in` and its like.
    pub fn allocator(&self) -> SharedMemory {
        SharedMemory::new(self.engine.heap().clone())
    }

    /// This rank's posted receives, unexpected messages and unfinished sends, on all communicators.
    ///
    /// ```
    /// # tagrail::run(|world| {
    /// let _request = world.from_any().tag(7).start_owned(vec![0u32])?;
    /// assert!(world.dump().to_string().contains("posted receive from any rank, tag 7, 4 bytes"));
    /// # tagrail::Result::<()>::Ok(()) }).unwrap();
    /// ```
    #[doc(alias = "MPIX_Dump")]
    pub fn dump(&self) -> Dump {
        self.engine.dump()
    }

    /// Ends every rank at once, with `status` as the job's exit status.
    #[doc(alias = "MPI_Abort")]
    pub fn abort(&self, status: i32) -> ! {
        self.engine.abort(status)
    }
}

impl<'w> Deref for World<'w> {
    type Target = Communicator<'w>;

    #[inline]
    fn deref(&self) -> &Self::Target {
        &self.0
    }
}
