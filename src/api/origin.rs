//! The ways to receive, and to look at a message first.
#![forbid(unsafe_code)]

use std::alloc::Allocator;
use std::slice;

use super::loan::{self, Loan, Wanted};
use super::persistent::Route;
use super::plain::Form;
use super::{Communicator, Persistent, Receivable, Request, Scope, Sendable, Status, ViewMut};
use crate::base::{ErrorKind, Result};
use crate::datatype::Target;
use crate::engine;
use crate::tagged::Pattern;

/// Which messages to take, from [`Communicator::from`] or [`Communicator::from_any`]. The tag is 0 until it
/// is set. Of one sender's messages that match, the oldest comes first.
///
/// A message may be shorter than its buffer. A longer one fills it and is an error of
/// [`ErrorKind::Truncated`].
///
/// A peer can send any bytes, so only types for which all of them are valid can be received:
/// ```compile_fail,E0277
/// # fn f(world: &tagrail::World) -> tagrail::Result<tagrail::Status> {
/// world.from(1).receive(&mut [false])
/// # }
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Origin<'c> {
    pub(super) communicator: &'c Communicator<'c>,
    pub(super) rank: Option<usize>,
    pub(super) tag: u64,
    pub(super) mask: u64,
}

impl<'c> Origin<'c> {
    /// Takes only this tag.
    #[inline]
    pub fn tag(self, tag: u64) -> Self {
        self.masked_tag(tag, !0)
    }

    /// Takes every tag.
    #[doc(alias = "MPI_ANY_TAG")]
    #[inline]
    pub fn any_tag(self) -> Self {
        self.masked_tag(0, 0)
    }

    /// Takes the tags that equal `tag` in the bits of `mask`.
    ///
    /// ```
    /// # tagrail::run(|world| {
    /// const REPLY: u64 = 1 << 63;
    /// world.to(world.rank()).tag(REPLY | 42).mode(tagrail::Mode::Buffered).send(&[0.5f32])?;
    /// let (value, status) = world.from_any().masked_tag(REPLY, REPLY).receive_value::<f32>()?;
    /// assert_eq!((value, status.tag & !REPLY), (0.5, 42));
    /// # tagrail::Result::<()>::Ok(()) }).unwrap();
    /// ```
    #[inline]
    pub fn masked_tag(self, tag: u64, mask: u64) -> Self {
        Self { tag: tag & mask, mask, ..self }
    }

    /// Waits for a message, and stores it at the start of `into`.
    #[doc(alias = "MPI_Recv")]
    #[inline]
    pub fn receive<T: Receivable>(self, into: &mut [T]) -> Result<Status> {
        let status = loan::receive(self.communicator.engine, self.pattern()?, into)?;
        Ok(self.communicator.status(status.check()?))
    }

    /// Like [`receive`](Self::receive), into the places that a [`Selection`](crate::Selection) picks.
    pub fn receive_view<T: Receivable>(self, view: ViewMut<'_, T>) -> Result<Status> {
        let status = loan::receive(self.communicator.engine, self.pattern()?, view)?;
        Ok(self.communicator.status(status.check()?))
    }

    /// Waits for a message that is exactly one `T`.
    #[inline]
    pub fn receive_value<T: Receivable>(self) -> Result<(T, Status)> {
        let mut value = T::zeroed();
        let status = self.receive(slice::from_mut(&mut value))?;
        if status.bytes == const { Form::received::<T>().bytes() } {
            Ok((value, status))
        } else {
            Err(status.misfit::<T>("one"))
        }
    }

    /// Waits for a message of any length, and returns it as a new vector.
    pub fn receive_vec<T: Receivable>(self) -> Result<(Vec<T>, Status)> {
        self.claim()?.receive_vec()
    }

    /// Starts to receive. The request gives `into` back, and so does the end of [`scope`](Communicator::scope).
    #[doc(alias = "MPI_Irecv")]
    #[inline]
    pub fn start<'s, T: Receivable>(
        self,
        scope: &'s Scope<'s, '_>,
        into: &'s mut [T],
    ) -> Result<Request<'s, &'s mut [T]>>
    where
        'c: 's,
    {
        Ok(Request::receiving(self.communicator, scope.receive(Wanted::Matching(self.pattern()?), into)?))
    }

    /// Like [`start`](Self::start), into the places that a [`Selection`](crate::Selection) picks.
    pub fn start_view<'s, T: Receivable>(
        self,
        scope: &'s Scope<'s, '_>,
        view: ViewMut<'s, T>,
    ) -> Result<Request<'s, ViewMut<'s, T>>>
    where
        'c: 's,
    {
        Ok(Request::receiving(self.communicator, scope.receive(Wanted::Matching(self.pattern()?), view)?))
    }

    /// Starts to receive into a vector or a [`Buffer`](crate::Buffer), whose length stays as it is. The
    /// request holds it until it ends.
    #[doc(alias = "MPI_Irecv")]
    #[inline]
    pub fn start_owned<T: Receivable, A: Allocator + 'static>(
        self,
        into: Vec<T, A>,
    ) -> Result<Request<'c, Vec<T, A>>> {
        let loan = Loan::receive(self.communicator.engine, Wanted::Matching(self.pattern()?), into)?;
        Ok(Request::receiving(self.communicator, loan))
    }

    /// A receive that can start any number of times.
    #[doc(alias = "MPI_Recv_init")]
    pub fn persistent<T: Sendable + Receivable, A: Allocator + 'static>(
        self,
        into: Vec<T, A>,
    ) -> Result<Persistent<'c, T, A>> {
        self.pattern()?;
        Ok(Persistent::new(Route::From(self), into))
    }

    /// Waits for a message, and describes it without taking it.
    #[doc(alias = "MPI_Probe")]
    pub fn probe(self) -> Result<Status> {
        self.communicator.engine.wait_for_probe(self.pattern()?, || self.look())
    }

    /// Describes a message without taking it, if one has come.
    #[doc(alias = "MPI_Iprobe")]
    pub fn try_probe(self) -> Result<Option<Status>> {
        self.communicator.engine.poll()?;
        self.look()
    }

    /// Waits for a message, and sets it aside so that no other receive can take it.
    ///
    /// ```
    /// # tagrail::run(|world| {
    /// world.to(world.rank()).mode(tagrail::Mode::Buffered).send(&[1u32, 2, 3])?;
    /// let message = world.from_any().claim()?;
    /// let mut values = world.buffer::<u32>(message.status().count::<u32>()?)?;
    /// message.receive(&mut values)?;
    /// assert_eq!(values, [1, 2, 3]);
    /// # tagrail::Result::<()>::Ok(()) }).unwrap();
    /// ```
    #[doc(alias = "MPI_Mprobe")]
    pub fn claim(self) -> Result<Message<'c>> {
        self.communicator.engine.wait_for_probe(self.pattern()?, || self.set_aside())
    }

    /// Like [`claim`](Self::claim), if a message has come.
    #[doc(alias = "MPI_Improbe")]
    pub fn try_claim(self) -> Result<Option<Message<'c>>> {
        self.communicator.engine.poll()?;
        self.set_aside()
    }

    fn look(self) -> Result<Option<Status>> {
        let found = self.communicator.engine.probe(self.pattern()?)?;
        Ok(found.map(|status| self.communicator.status(status)))
    }

    fn set_aside(self) -> Result<Option<Message<'c>>> {
        let communicator = self.communicator;
        let found = communicator.engine.claim(self.pattern()?)?;
        Ok(found.map(|(claim, status)| Message { communicator, claim, status: communicator.status(status) }))
    }

    #[inline]
    pub(super) fn pattern(self) -> Result<Pattern> {
        let source = self.rank.map(|rank| self.communicator.member(rank, ErrorKind::Rank)).transpose()?;
        self.communicator.comm.pattern(source, self.tag, self.mask)
    }
}

/// A message that [`Origin::claim`] has set aside. Dropping it discards the message.
#[doc(alias = "MPI_Message")]
#[derive(Debug)]
#[must_use = "dropping it discards the message"]
pub struct Message<'c> {
    communicator: &'c Communicator<'c>,
    claim: engine::Message,
    status: Status,
}

impl<'c> Message<'c> {
    /// Its sender, tag and length.
    pub fn status(&self) -> Status {
        self.status
    }

    /// Stores it at the start of `into`.
    #[doc(alias = "MPI_Mrecv")]
    pub fn receive<T: Receivable>(self, into: &mut [T]) -> Result<Status> {
        self.communicator.scope(|scope| Ok(self.start(scope, into)?.wait()?.1))
    }

    /// Returns it as a new vector.
    pub fn receive_vec<T: Receivable>(self) -> Result<(Vec<T>, Status)> {
        let into = super::zeros(self.status.count::<T>()?)?;
        self.start_owned(into)?.wait()
    }

    /// Like [`Origin::start`].
    #[doc(alias = "MPI_Imrecv")]
    pub fn start<'s, T: Receivable>(
        self,
        scope: &'s Scope<'s, '_>,
        into: &'s mut [T],
    ) -> Result<Request<'s, &'s mut [T]>>
    where
        'c: 's,
    {
        Ok(Request::receiving(self.communicator, scope.receive(self.wanted(), into)?))
    }

    /// Like [`Origin::start_owned`].
    #[doc(alias = "MPI_Imrecv")]
    pub fn start_owned<T: Receivable, A: Allocator + 'static>(
        self,
        into: Vec<T, A>,
    ) -> Result<Request<'c, Vec<T, A>>> {
        let communicator = self.communicator;
        Ok(Request::receiving(communicator, Loan::receive(communicator.engine, self.wanted(), into)?))
    }

    fn wanted(self) -> Wanted {
        Wanted::Claimed(std::mem::ManuallyDrop::new(self).claim)
    }
}

impl Drop for Message<'_> {
    fn drop(&mut self) {
        // The sender may be waiting for a receive. A failure here shows again in the rank's next call.
        let engine = self.communicator.engine;
        _ = engine.receive_claimed(self.claim, Target::EMPTY).and_then(|request| engine.release(request));
    }
}
