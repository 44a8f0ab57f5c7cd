//! The three ways to run a collective. Its buffers go back to the program only once it has ended.
#![allow(unsafe_code)]

use std::alloc::{Allocator, Global};
use std::fmt;
use std::mem::MaybeUninit;
use std::pin::Pin;
use std::task::{Context, Poll};

use super::{Collective, Value};
use crate::api::memory::{Data, Room};
use crate::api::{Communicator, Pending};
use crate::base::{Error, ErrorKind, Result};
use crate::collective::Schedule;
use crate::datatype::{Source, Target};
use crate::engine::{Engine, Request};

impl Communicator<'_> {
    #[inline(always)]
    pub(super) fn lend<T: Value>(
        &self,
        collective: &Collective<T>,
        data: Option<impl Data>,
        mut into: impl Room,
    ) -> Result<()> {
        // SAFETY: the collective ends in this call.
        let (data, into) = unsafe { (data.as_ref().map(|data| data.source()), into.target()) };
        self.engine.collect(&self.comm, collective.with(&self.comm, data, into)?)
    }
}

/// `data` and `into`.
type Buffers<T, A> = (Option<Vec<T, A>>, Vec<T, A>);

/// A collective that keeps its buffers, and can be started again and again.
///
/// It is active from each [`start`](Self::start) to the next [`wait`](Self::wait). Dropping an active one waits for
/// it, since no collective can be cancelled; during a panic it leaks the buffers instead.
///
/// ```
/// use tagrail::{Collective, Reduce};
/// # tagrail::run(|world| {
/// let mut sum = world.persistent_collective(&Collective::Allreduce(Reduce::Sum.into()), None, vec![0])?;
/// for step in 1..=3 {
///     sum.buffer_mut()?[0] = step;
///     sum.start()?;
///     sum.wait()?;
///     assert_eq!(sum.buffer()?, [step * world.size()]);
/// }
/// # tagrail::Result::<()>::Ok(()) }).unwrap();
/// ```
pub struct PersistentCollective<'c, T, A: Allocator = Global> {
    engine: &'c Engine,
    /// Gone once the buffers are.
    schedule: Option<Schedule>,
    request: Option<Request>,
    /// The wrapper keeps a move from asserting that nothing else uses the memory.
    buffers: MaybeUninit<Buffers<T, A>>,
}

impl<'c, T: Value, A: Allocator + 'static> PersistentCollective<'c, T, A> {
    /// `plan` must keep nothing of the buffers but in the schedule.
    pub(in crate::api) fn new(
        engine: &'c Engine,
        data: Option<Vec<T, A>>,
        mut into: Vec<T, A>,
        plan: impl FnOnce(Option<Source>, Target) -> Result<Schedule>,
    ) -> Result<Self> {
        // SAFETY: the values do not move with their vectors, which are out of reach while the schedule runs.
        let schedule = Some(unsafe { plan(data.as_ref().map(|data| data.source()), into.target()) }?);
        Ok(Self { engine, schedule, request: None, buffers: MaybeUninit::new((data, into)) })
    }

    /// Starts it for the only time.
    pub(in crate::api) fn once(mut self) -> Result<Started<'c, T, A>> {
        self.start().map(|()| Started(self))
    }
}

impl<T, A: Allocator> PersistentCollective<'_, T, A> {
    fn check_idle(&self) -> Result<&Schedule> {
        let busy = || Error::new(ErrorKind::Request, "the collective is active, or has given up its buffers");
        self.schedule.as_ref().filter(|_| self.request.is_none()).ok_or_else(busy)
    }

    fn idle_buffers(&mut self) -> Result<&mut Buffers<T, A>> {
        self.check_idle()?;
        // SAFETY: they are there, and the engine does not use them.
        Ok(unsafe { self.buffers.assume_init_mut() })
    }

    /// The buffer `data`, or none; an error while the collective is active.
    pub fn data_mut(&mut self) -> Result<&mut [T]> {
        Ok(self.idle_buffers()?.0.as_deref_mut().unwrap_or_default())
    }

    /// The buffer `into`; an error while the collective is active.
    pub fn buffer(&self) -> Result<&[T]> {
        // SAFETY: as in `idle_buffers`.
        self.check_idle().map(|_| &unsafe { self.buffers.assume_init_ref() }.1[..])
    }

    /// The buffer `into`; an error while the collective is active.
    pub fn buffer_mut(&mut self) -> Result<&mut [T]> {
        Ok(&mut self.idle_buffers()?.1)
    }

    /// Starts it; an error while it is active. Ranks may start different persistent collectives in any order.
    pub fn start(&mut self) -> Result<()> {
        self.request = Some(self.engine.start_collective(self.check_idle()?.clone())?);
        Ok(())
    }

    /// Waits for its end, if it is active.
    pub fn wait(&mut self) -> Result<()> {
        // Should the wait unwind, the request stays for `drop` to see.
        let outcome = self.request.map_or(Ok(()), |request| self.engine.wait(request).map(drop));
        self.request = None;
        outcome
    }

    /// Whether [`wait`](Self::wait) would return at once.
    pub fn test(&self) -> Result<bool> {
        if self.is_done() == Some(false) {
            self.engine.poll()?;
        }
        Ok(self.is_done() != Some(false))
    }

    fn finish(&mut self) -> Result<Vec<T, A>> {
        self.wait()?;
        self.check_idle()?;
        self.schedule = None;
        // SAFETY: they were there, and without a schedule nothing reads them again.
        Ok(unsafe { self.buffers.assume_init_read() }.1)
    }
}

impl<T, A: Allocator> Drop for PersistentCollective<'_, T, A> {
    fn drop(&mut self) {
        match self.request {
            Some(request) if std::thread::panicking() => _ = self.engine.release(request),
            _ if self.schedule.is_some() => {
                _ = self.wait();
                _ = self.finish();
            }
            _ => {}
        }
    }
}

impl<T, A: Allocator> Pending for PersistentCollective<'_, T, A> {
    fn is_done(&self) -> Option<bool> {
        self.request.map(|request| self.engine.has_ended(request))
    }
}

impl<T, A: Allocator> fmt::Debug for PersistentCollective<'_, T, A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PersistentCollective").field("is_done", &self.is_done()).finish_non_exhaustive()
    }
}

/// A collective that has started, with its buffers. It can be awaited, and dropped as a
/// [persistent one](PersistentCollective) can.
///
/// ```
/// # tagrail::run(|world| {
/// let started = world.start_collective(&tagrail::Collective::Allgather, Some(vec![7u8]), vec![0; world.size()])?;
/// // Compute while it runs.
/// assert_eq!(started.wait()?, vec![7; world.size()]);
/// # tagrail::Result::<()>::Ok(()) }).unwrap();
/// ```
#[derive(Debug)]
#[must_use = "dropping it waits for the collective"]
pub struct Started<'c, T, A: Allocator = Global>(PersistentCollective<'c, T, A>);

impl<T, A: Allocator> Started<'_, T, A> {
    /// Waits for the end, and returns the buffer `into`.
    pub fn wait(mut self) -> Result<Vec<T, A>> {
        self.0.finish()
    }

    /// Whether [`wait`](Self::wait) would return at once.
    pub fn test(&self) -> Result<bool> {
        self.0.test()
    }
}

impl<T, A: Allocator> Pending for Started<'_, T, A> {
    fn is_done(&self) -> Option<bool> {
        self.0.is_done()
    }
}

impl<T, A: Allocator> Unpin for Started<'_, T, A> {}

impl<T, A: Allocator> Future for Started<'_, T, A> {
    type Output = Result<Vec<T, A>>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        if let (false, Some(request)) = (self.test()?, self.0.request) {
            self.0.engine.wake_on_end(request, context.waker())?;
            // It may have ended just before anyone was watching.
            if self.is_done() == Some(false) {
                return Poll::Pending;
            }
        }
        Poll::Ready(self.0.finish())
    }
}
