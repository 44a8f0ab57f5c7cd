//! New communicators from old ones.
#![forbid(unsafe_code)]

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use super::attributes::Attributes;
use super::{Communicator, Group, Pending};
use crate::base::Result;
use crate::comm::Duplication;
use crate::engine::{Engine, Request, Sharing};
use crate::hardware::Resource;

impl<'w> Communicator<'w> {
    /// A new communicator of the same ranks, with the same topology. All of them call it.
    #[doc(alias = "MPI_Comm_dup")]
    pub fn dup(&self) -> Result<Self> {
        self.start_dup()?.wait()
    }

    /// Starts a [`dup`](Self::dup), which goes on while the rank does other things.
    #[doc(alias = "MPI_Comm_idup")]
    pub fn start_dup(&self) -> Result<Duplicate<'w>> {
        let (engine, attributes) = (self.engine, self.attributes.on_dup());
        let (request, duplication) = engine.start_dup(&self.comm)?;
        Ok(Duplicate { engine, request: Some(request), duplication, attributes })
    }

    /// A new communicator of the ranks that give the same `color`, ordered by `key` and then by their rank
    /// here. All ranks call it; those without a color get none.
    ///
    /// ```
    /// # tagrail::run(|world| {
    /// let row = world.split(Some(world.rank() as u32 / 4), 0)?.unwrap();
    /// assert_eq!(row.rank(), world.rank() % 4);
    /// # tagrail::Result::<()>::Ok(()) }).unwrap();
    /// ```
    #[doc(alias = "MPI_Comm_split")]
    pub fn split(&self, color: Option<u32>, key: i64) -> Result<Option<Self>> {
        Ok(self.engine.split(&self.comm, color, key)?.map(|comm| self.adopt(comm)))
    }

    /// As [`split`](Self::split), into the ranks that share one `resource`. A rank gets none unless it is
    /// bound within one, as every rank is within its node.
    ///
    /// ```
    /// # tagrail::run(|world| {
    /// let node = world.split_by(tagrail::Resource::Node, 0)?.unwrap();
    /// assert!(node.size() <= world.size());
    /// # tagrail::Result::<()>::Ok(()) }).unwrap();
    /// ```
    #[doc(alias("MPI_Comm_split_type", "MPI_COMM_TYPE_SHARED", "MPI_COMM_TYPE_HW_GUIDED"))]
    pub fn split_by(&self, resource: Resource, key: i64) -> Result<Option<Self>> {
        Ok(self.engine.split_by(&self.comm, Sharing::One(resource), key)?.0.map(|comm| self.adopt(comm)))
    }

    /// As [`split_by`](Self::split_by) the largest resource that not all ranks share, which it returns too.
    #[doc(alias = "MPI_COMM_TYPE_HW_UNGUIDED")]
    pub fn split_finer(&self, key: i64) -> Result<Option<(Self, Resource)>> {
        let (comm, resource) = self.engine.split_by(&self.comm, Sharing::Finer, key)?;
        Ok(comm.map(|comm| self.adopt(comm)).zip(resource))
    }

    /// A new communicator of `group`, for its members. All ranks call it; their groups are equal or disjoint.
    #[doc(alias = "MPI_Comm_create")]
    pub fn create(&self, group: &Group) -> Result<Option<Self>> {
        Ok(self.engine.create(&self.comm, &group.members)?.map(|comm| self.adopt(comm)))
    }

    /// As [`create`](Self::create), but only the members need call it. Calls that threads make at the same
    /// time need different `tag`s.
    #[doc(alias("MPI_Comm_create_group", "MPI_Comm_create_from_group"))]
    pub fn create_group(&self, group: &Group, tag: u64) -> Result<Option<Self>> {
        Ok(self.engine.create_group(&self.comm, &group.members, tag)?.map(|comm| self.adopt(comm)))
    }
}

/// A communicator that [`start_dup`](Communicator::start_dup) is making: wait for it, or await it. If it is dropped, the other ranks
/// still get theirs.
#[must_use]
pub struct Duplicate<'w> {
    engine: &'w Engine,
    /// Until its end.
    request: Option<Request>,
    duplication: Duplication,
    attributes: Attributes,
}

impl<'w> Duplicate<'w> {
    /// Whether [`wait`](Self::wait) would return at once.
    pub fn test(&self) -> Result<bool> {
        self.engine.poll().map(|()| self.is_done() == Some(true))
    }

    /// Waits until all ranks have started theirs.
    pub fn wait(mut self) -> Result<Communicator<'w>> {
        self.end()
    }

    fn end(&mut self) -> Result<Communicator<'w>> {
        self.engine.wait(self.request.take().expect("a future is not polled after its end"))?;
        let attributes = std::mem::take(&mut self.attributes);
        Ok(Communicator { attributes, ..Communicator::new(self.engine, self.duplication.finish()) })
    }
}

impl<'w> Future for Duplicate<'w> {
    type Output = Result<Communicator<'w>>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        if let (false, Some(request)) = (self.test()?, self.request) {
            self.engine.wake_on_end(request, context.waker())?;
            if self.is_done() == Some(false) {
                return Poll::Pending;
            }
        }
        Poll::Ready(self.end())
    }
}

impl Pending for Duplicate<'_> {
    fn is_done(&self) -> Option<bool> {
        self.request.map(|request| self.engine.has_ended(request))
    }
}

impl Drop for Duplicate<'_> {
    fn drop(&mut self) {
        // It fails only with its lane, which then holds no request.
        _ = self.request.map(|request| self.engine.release(request));
    }
}

impl fmt::Debug for Duplicate<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Duplicate").finish_non_exhaustive()
    }
}
