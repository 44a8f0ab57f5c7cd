//! A send or a receive that is set up once and started many times.
#![forbid(unsafe_code)]

use std::alloc::{Allocator, Global};

use super::{Destination, Origin, Pending, Receivable, Request, Sendable, Status};
use crate::base::{Error, ErrorKind, Result};

/// A send or a receive that keeps its buffer, from [`Destination::persistent`] or [`Origin::persistent`].
///
/// It is active from each [`start`](Self::start) to the next [`wait`](Self::wait) or
/// [`cancel`](Self::cancel). Dropping an active one is like dropping a [`Request`].
///
/// ```
/// # tagrail::run(|world| {
/// let mut send = world.to(world.rank()).persistent(vec![0u32])?;
/// let mut receive = world.from(world.rank()).persistent(vec![0u32])?;
/// for step in 1..=3 {
///     send.buffer_mut()?[0] = step;
///     receive.start()?;
///     send.start()?;
///     send.wait()?;
///     receive.wait()?;
///     assert_eq!(receive.buffer()?, [step]);
/// }
/// # tagrail::Result::<()>::Ok(()) }).unwrap();
/// ```
#[derive(Debug)]
pub struct Persistent<'c, T, A: Allocator = Global> {
    route: Route<'c>,
    idle: Option<Vec<T, A>>,
    active: Option<Request<'c, Vec<T, A>>>,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Route<'c> {
    To(Destination<'c>),
    From(Origin<'c>),
}

impl<'c, T: Sendable + Receivable, A: Allocator + 'static> Persistent<'c, T, A> {
    pub(super) fn new(route: Route<'c>, buffer: Vec<T, A>) -> Self {
        Self { route, idle: Some(buffer), active: None }
    }

    /// The buffer; an error while the request is active.
    pub fn buffer(&self) -> Result<&[T]> {
        self.idle.as_deref().ok_or_else(busy)
    }

    /// The buffer; an error while the request is active.
    pub fn buffer_mut(&mut self) -> Result<&mut [T]> {
        self.idle.as_deref_mut().ok_or_else(busy)
    }

    /// Starts the operation; an error while the request is active.
    #[doc(alias("MPI_Start", "MPI_Startall"))]
    #[inline]
    pub fn start(&mut self) -> Result<()> {
        let buffer = self.idle.take().ok_or_else(busy)?;
        self.active = Some(match self.route {
            Route::To(destination) => destination.start_owned(buffer)?,
            Route::From(origin) => origin.start_owned(buffer)?,
        });
        Ok(())
    }

    /// Like [`Request::wait`]; an error unless the request is active.
    #[inline]
    pub fn wait(&mut self) -> Result<Status> {
        Ok(self.end()?.expect("only `cancel` cancels"))
    }

    /// Like [`Request::test`]; true also if the request is not active.
    pub fn test(&self) -> Result<bool> {
        self.active.as_ref().map_or(Ok(true), Request::test)
    }

    /// Like [`Request::cancel`]; an error unless the request is active.
    pub fn cancel(&mut self) -> Result<Option<Status>> {
        self.active.as_ref().ok_or_else(idle)?.loan.cancel()?;
        self.end()
    }

    #[inline]
    fn end(&mut self) -> Result<Option<Status>> {
        let (buffer, status) = self.active.take().ok_or_else(idle)?.end();
        self.idle = Some(buffer);
        status
    }
}

impl<T, A: Allocator> Pending for Persistent<'_, T, A> {
    fn is_done(&self) -> Option<bool> {
        self.active.is_done()
    }
}

#[cold]
fn busy() -> Error {
    Error::new(ErrorKind::Request, "the persistent request is active, or failed to start; wait for it first")
}

#[cold]
fn idle() -> Error {
    Error::new(ErrorKind::Request, "the persistent request is not active; start it first")
}
