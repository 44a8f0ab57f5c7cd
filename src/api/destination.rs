//! The ways to send.
#![forbid(unsafe_code)]

use std::alloc::Allocator;

use super::loan::{self, Loan};
use super::persistent::Route;
use super::plain::Form;
use super::{Communicator, Origin, Persistent, Receivable, Request, Scope, Sendable, Status, View};
use crate::base::{ErrorKind, Result};
use crate::link::FRAME_BYTES;
use crate::tagged::Envelope;

/// When a send is complete. In every mode its data may then be changed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    /// As early as suits the library: perhaps only when the receive has started.
    #[default]
    Standard,
    /// At once. What cannot leave yet is copied, into as much memory as that takes.
    #[doc(alias("MPI_Bsend", "MPI_Ibsend", "MPI_Bsend_init"))]
    Buffered,
    /// When a receive has matched it.
    #[doc(alias("MPI_Ssend", "MPI_Issend", "MPI_Ssend_init"))]
    Synchronous,
    /// For a send whose receive is known to have started. It behaves as a standard one.
    #[doc(alias("MPI_Rsend", "MPI_Irsend", "MPI_Rsend_init"))]
    Ready,
}

/// Where a message goes, from [`Communicator::to`]. The tag is 0 and the mode standard until they are set.
///
/// Only a [`Sendable`] type can be sent, since padding must not be read:
/// ```compile_fail,E0277
/// # fn f(world: &tagrail::World) -> tagrail::Result<()> {
/// world.to(1).send(&[(1u8, 2u32)])
/// # }
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Destination<'c> {
    pub(super) communicator: &'c Communicator<'c>,
    pub(super) rank: usize,
    pub(super) tag: u64,
    pub(super) mode: Mode,
}

impl<'c> Destination<'c> {
    /// Sets the tag. All 64 bits are the program's.
    #[inline]
    pub fn tag(self, tag: u64) -> Self {
        Self { tag, ..self }
    }

    /// Sets the mode.
    #[inline]
    pub fn mode(self, mode: Mode) -> Self {
        Self { mode, ..self }
    }

    /// Sends `data`, and waits until the send is complete.
    ///
    /// ```
    /// # tagrail::run(|world| {
    /// let me = world.rank();
    /// world.to(me).tag(7).mode(tagrail::Mode::Buffered).send(b"hello")?;
    /// assert_eq!(world.from(me).tag(7).receive_vec::<u8>()?.0, b"hello");
    /// # tagrail::Result::<()>::Ok(()) }).unwrap();
    /// ```
    #[doc(alias = "MPI_Send")]
    #[inline]
    pub fn send<T: Sendable>(self, data: &[T]) -> Result<()> {
        loan::send(self.communicator.engine, self.envelope()?, data, self.mode)
    }

    /// Starts to send `data`, which stays borrowed for the rest of [`scope`](Communicator::scope).
    #[doc(alias = "MPI_Isend")]
    #[inline]
    pub fn start<'s, T: Sendable>(
        self,
        scope: &'s Scope<'s, '_>,
        data: &'s [T],
    ) -> Result<Request<'s, &'s [T]>>
    where
        'c: 's,
    {
        Ok(self.request(scope.send(self.envelope()?, data, self.mode)?, bytes(data)))
    }

    /// Like [`send`](Self::send), for the values that a [`Selection`](crate::Selection) picks.
    pub fn send_view<T: Sendable>(self, view: View<'_, T>) -> Result<()> {
        loan::send(self.communicator.engine, self.envelope()?, view, self.mode)
    }

    /// Like [`start`](Self::start), for the values that a [`Selection`](crate::Selection) picks.
    pub fn start_view<'s, T: Sendable>(
        self,
        scope: &'s Scope<'s, '_>,
        view: View<'s, T>,
    ) -> Result<Request<'s, View<'s, T>>>
    where
        'c: 's,
    {
        Ok(self.request(scope.send(self.envelope()?, view, self.mode)?, view.datatype.size()))
    }

    /// Starts to send a vector or a [`Buffer`](crate::Buffer), which the request holds until it ends.
    ///
    /// ```
    /// # tagrail::run(|world| {
    /// let sending = world.to(world.rank()).start_owned(vec![1.5, 2.5])?;
    /// let receiving = world.from(world.rank()).start_owned(vec![0.0; 2])?;
    /// assert_eq!(receiving.wait()?.0, sending.wait()?.0);
    /// # tagrail::Result::<()>::Ok(()) }).unwrap();
    /// ```
    #[doc(alias = "MPI_Isend")]
    #[inline]
    pub fn start_owned<T: Sendable, A: Allocator + 'static>(
        self,
        data: Vec<T, A>,
    ) -> Result<Request<'c, Vec<T, A>>> {
        let bytes = bytes(&data);
        Ok(self.request(Loan::send(self.communicator.engine, self.envelope()?, data, self.mode)?, bytes))
    }

    /// A send of `data` that can start any number of times.
    #[doc(alias = "MPI_Send_init")]
    pub fn persistent<T: Sendable + Receivable, A: Allocator + 'static>(
        self,
        data: Vec<T, A>,
    ) -> Result<Persistent<'c, T, A>> {
        self.envelope()?;
        Ok(Persistent::new(Route::To(self), data))
    }

    /// Sends `data` while it receives from `origin`, so that ranks in a ring cannot wait for each other.
    ///
    /// ```
    /// # tagrail::run(|world| {
    /// let (rank, size) = (world.rank(), world.size());
    /// let (left, right) = ((rank + size - 1) % size, (rank + 1) % size);
    /// let mut neighbour = [0usize];
    /// world.to(right).exchange(&[rank], world.from(left), &mut neighbour)?;
    /// assert_eq!(neighbour, [left]);
    /// # tagrail::Result::<()>::Ok(()) }).unwrap();
    /// ```
    #[doc(alias = "MPI_Sendrecv")]
    #[inline]
    pub fn exchange<T: Sendable, U: Receivable>(
        self,
        data: &[T],
        origin: Origin,
        into: &mut [U],
    ) -> Result<Status> {
        // A bad origin must not let the send out.
        origin.pattern()?;
        self.communicator.scope(|scope| {
            if size_of_val(data) <= FRAME_BYTES {
                self.start(scope, data)?;
                return origin.receive(into);
            }
            // The receive goes first, which tells the engine that the messages cross.
            let receiving = origin.start(scope, into)?;
            self.start(scope, data)?;
            Ok(receiving.wait()?.1)
        })
    }

    #[inline]
    pub(super) fn envelope(self) -> Result<Envelope> {
        self.communicator.comm.envelope(self.communicator.member(self.rank, ErrorKind::Rank)?, self.tag)
    }

    #[inline]
    fn request<'a, B>(self, loan: Loan<'a, B>, bytes: usize) -> Request<'a, B>
    where
        'c: 'a,
    {
        let sent = Status { source: self.communicator.rank(), tag: self.tag, bytes };
        Request { communicator: self.communicator, loan, sent: Some(sent) }
    }
}

/// The length of the message that `data` makes.
#[inline]
fn bytes<T: Sendable>(data: &[T]) -> usize {
    data.len() * const { Form::sent::<T>().bytes() }
}
