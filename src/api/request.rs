//! A send or a receive that has started.
#![forbid(unsafe_code)]

use std::alloc::Allocator;
use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use super::loan::Loan;
use super::{Communicator, Status};
use crate::base::Result;
use crate::tagged;

/// A send or a receive that has started, with its buffer `B`: a slice or a vector.
///
/// A request on a slice belongs to a [`scope`](Communicator::scope), which finishes it if it is dropped.
/// A request that owns a vector ends when it is dropped: a receive is cancelled unless it has matched, and
/// a send goes on from a copy. Forgetting it leaks the vector, so nothing in flight is ever freed.
///
/// Only a request that owns its buffer can move to another thread:
/// ```
/// fn movable(_: impl Send + Sync) {}
/// # tagrail::run(|world| {
/// movable(world.from_any().start_owned(vec![0u8])?);
/// # tagrail::Result::<()>::Ok(()) }).unwrap();
/// ```
/// ```compile_fail,E0277
/// fn movable(_: impl Send) {}
/// # fn f(world: &tagrail::World) -> tagrail::Result<()> {
/// world.scope(|scope| Ok(movable(world.to(0).start(scope, &[0u8])?)))
/// # }
/// ```
#[doc(alias("MPI_Request", "MPI_Request_free"))]
pub struct Request<'a, B> {
    pub(super) communicator: &'a Communicator<'a>,
    pub(super) loan: Loan<'a, B>,
    /// Known from the start for a send.
    pub(super) sent: Option<Status>,
}

impl<'a, B> Request<'a, B> {
    #[inline]
    pub(super) fn receiving(communicator: &'a Communicator<'a>, loan: Loan<'a, B>) -> Self {
        Self { communicator, loan, sent: None }
    }

    /// Waits for the end, and returns the buffer and the message's status.
    #[doc(alias = "MPI_Wait")]
    #[inline]
    pub fn wait(self) -> Result<(B, Status)> {
        let (buffer, status) = self.end();
        Ok((buffer, status?.expect("only `cancel` cancels")))
    }

    /// Whether [`wait`](Self::wait) would return at once.
    #[doc(alias("MPI_Test", "MPI_Request_get_status"))]
    #[inline]
    pub fn test(&self) -> Result<bool> {
        self.communicator.test_all(std::slice::from_ref(self))
    }

    /// Withdraws the operation if it still can, and waits for its end, which needs no call by the peer.
    ///
    /// There is no status if it was withdrawn. With one, the message was delivered after all.
    ///
    /// ```
    /// # tagrail::run(|world| {
    /// let (buffer, status) = world.from_any().start_owned(vec![9u8])?.cancel()?;
    /// assert_eq!((buffer, status), (vec![9], None));
    /// # tagrail::Result::<()>::Ok(()) }).unwrap();
    /// ```
    #[doc(alias("MPI_Cancel", "MPI_Test_cancelled"))]
    pub fn cancel(self) -> Result<(B, Option<Status>)> {
        self.loan.cancel()?;
        let (buffer, status) = self.end();
        Ok((buffer, status?))
    }

    #[inline]
    pub(super) fn end(self) -> (B, Result<Option<Status>>) {
        let Self { communicator, loan, sent } = self;
        let (buffer, outcome) = loan.end();
        let describe = |status: tagged::Status| {
            (!status.cancelled).then(|| sent.unwrap_or_else(|| communicator.status(status)))
        };
        (buffer, outcome.map(describe))
    }
}

/// A request that owns its buffer can be awaited on any executor, with the result of [`wait`](Request::wait).
/// While tasks await requests, a thread of the library's waits for them and wakes them.
///
/// ```
/// # tagrail::run(|world| futures::executor::block_on(async {
/// let receiving = world.from_any().start_owned(vec![0u8; 2])?;
/// world.to(world.rank()).start_owned(b"hi".to_vec())?.await?;
/// assert_eq!(receiving.await?.0, b"hi");
/// # tagrail::Result::<()>::Ok(()) })).unwrap();
/// ```
impl<T, A: Allocator + Clone + 'static> Future for Request<'_, Vec<T, A>> {
    type Output = Result<(Vec<T, A>, Status)>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        if !self.test()? {
            self.loan.wake_on_end(context.waker())?;
            // It may have ended just before anyone was watching.
            if !self.loan.is_done() {
                return Poll::Pending;
            }
        }
        Poll::Ready(Self { loan: self.loan.take(), ..*self }.wait())
    }
}

impl<B> Unpin for Request<'_, B> {}

impl<B> fmt::Debug for Request<'_, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request").field("sent", &self.sent).finish_non_exhaustive()
    }
}
