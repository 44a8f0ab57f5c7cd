//! Waiting for all, any or some of several requests.
#![forbid(unsafe_code)]

use super::{Communicator, Request};
use crate::base::Result;

/// What [`Communicator::wait_any`] and its family watch: a request, a persistent one, or an `Option` of or a
/// reference to either. Requests of different types go together as `&dyn Pending`.
pub trait Pending {
    /// Whether it has ended, as last seen; `None` if it is not active.
    fn is_done(&self) -> Option<bool>;
}

impl<B> Pending for Request<'_, B> {
    #[inline]
    fn is_done(&self) -> Option<bool> {
        Some(self.loan.is_done())
    }
}

impl<P: Pending> Pending for Option<P> {
    #[inline]
    fn is_done(&self) -> Option<bool> {
        self.as_ref()?.is_done()
    }
}

impl<P: Pending + ?Sized> Pending for &P {
    #[inline]
    fn is_done(&self) -> Option<bool> {
        (**self).is_done()
    }
}

/// These calls only tell which requests have ended. A request's own `wait` then returns at once, with its
/// buffer and status or with its error. The requests may belong to any communicators.
impl Communicator<'_> {
    /// Waits until all of `requests` have ended.
    #[doc(alias = "MPI_Waitall")]
    pub fn wait_all(&self, mut requests: &[impl Pending]) -> Result<()> {
        self.engine.wait_until(|| {
            requests = from_first_unfinished(requests);
            Ok(requests.is_empty().then_some(()))
        })
    }

    /// Waits until one of `requests` has ended, and returns its index; `None` if none is active.
    ///
    /// ```
    /// # tagrail::run(|world| {
    /// let start = |tag| world.from_any().tag(tag).start_owned(vec![0u8; 2]);
    /// let mut requests = vec![start(0)?, start(1)?];
    /// world.to(world.rank()).tag(1).send(b"hi")?;
    /// let index = world.wait_any(&requests)?.unwrap();
    /// let (text, status) = requests.swap_remove(index).wait()?;
    /// assert_eq!((&text[..], status.tag), (&b"hi"[..], 1));
    /// # tagrail::Result::<()>::Ok(()) }).unwrap();
    /// ```
    #[doc(alias = "MPI_Waitany")]
    pub fn wait_any(&self, requests: &[impl Pending]) -> Result<Option<usize>> {
        if requests.iter().all(|request| request.is_done().is_none()) {
            return Ok(None);
        }
        self.engine.wait_until(|| Ok(finished(requests).next())).map(Some)
    }

    /// Waits until one of `requests` has ended, and returns the indices of all that have, in rising order;
    /// none if none is active.
    #[doc(alias = "MPI_Waitsome")]
    pub fn wait_some(&self, requests: &[impl Pending]) -> Result<Vec<usize>> {
        // Requests that have ended already must not starve the others. The wait meets a failure again.
        _ = self.engine.step();
        self.wait_any(requests)?;
        Ok(finished(requests).collect())
    }

    /// Whether all of `requests` have ended.
    #[doc(alias = "MPI_Testall")]
    pub fn test_all(&self, requests: &[impl Pending]) -> Result<bool> {
        let rest = from_first_unfinished(requests);
        if !rest.is_empty() {
            self.engine.poll()?;
        }
        Ok(from_first_unfinished(rest).is_empty())
    }

    /// The index of one of `requests` that has ended, if any has.
    #[doc(alias = "MPI_Testany")]
    pub fn test_any(&self, requests: &[impl Pending]) -> Result<Option<usize>> {
        self.engine.poll()?;
        Ok(finished(requests).next())
    }

    /// The indices of those of `requests` that have ended, in rising order.
    #[doc(alias = "MPI_Testsome")]
    pub fn test_some(&self, requests: &[impl Pending]) -> Result<Vec<usize>> {
        self.engine.poll()?;
        Ok(finished(requests).collect())
    }
}

fn finished(requests: &[impl Pending]) -> impl Iterator<Item = usize> {
    (0..requests.len()).filter(|&index| requests[index].is_done() == Some(true))
}

fn from_first_unfinished<P: Pending>(requests: &[P]) -> &[P] {
    let first = requests.iter().position(|request| request.is_done() == Some(false));
    &requests[first.unwrap_or(requests.len())..]
}
