//! New communicators that all ranks of an old one make together, and what ranks learn about each other.

use bytemuck::Pod;

use super::{Engine, Request};
use crate::base::{Error, ErrorKind, Result};
use crate::comm::{Comm, Duplication, Split};
use crate::group::Group;

impl Engine {
    /// Tells the engine that the program calls it from several threads at once, so that the communicators
    /// made from now on are spread over the lanes.
    pub fn declare_threads(&self) {
        self.core.contexts.declare_threads();
    }

    /// Starts to duplicate `comm`. Finish the duplication once the request has ended well.
    #[doc(alias = "MPI_Comm_idup")]
    pub fn start_dup(&self, comm: &Comm) -> Result<(Request, Duplication)> {
        let (schedule, duplication) = comm.plan_dup(&self.core.contexts)?;
        Ok((self.start_collective(schedule)?, duplication))
    }

    /// A communicator with the group of `comm` and a context of its own.
    pub fn dup(&self, comm: &Comm) -> Result<Comm> {
        let (request, duplication) = self.start_dup(comm)?;
        self.wait(request)?;
        Ok(duplication.finish())
    }

    /// The communicator of the ranks that give this `color`, ordered by `key` and then by their old rank.
    pub fn split(&self, comm: &Comm, color: Option<u32>, key: i64) -> Result<Option<Comm>> {
        self.exchange_wishes(comm, color, key).map(Split::finish)
    }

    /// The communicator of `group`, if this rank is in it. Within one group of `comm`, ranks may give
    /// different groups that do not overlap.
    #[doc(alias = "MPI_Comm_create")]
    pub fn create(&self, comm: &Comm, group: &Group) -> Result<Option<Comm>> {
        check_subgroup(comm, group)?;
        let rank = group.rank_of(self.me());
        let color = rank.and(group.get(0)).map(|first| if comm.remote().is_some() { 0 } else { first.0 });
        self.split(comm, color, rank.unwrap_or(0).into())
    }

    /// One communicator of both groups of `comm`. The group that says `is_high` comes last.
    pub fn merge(&self, comm: &Comm, is_high: bool) -> Result<Comm> {
        Ok(self.exchange_wishes(comm, Some(0), is_high.into())?.merge().expect("it gave a color"))
    }

    fn exchange_wishes<'a>(&self, comm: &'a Comm, color: Option<u32>, key: i64) -> Result<Split<'a>> {
        let (schedule, split) = comm.plan_split(&self.core.contexts, color, key)?;
        self.wait(self.start_collective(schedule)?)?;
        Ok(split)
    }

    /// The `values` of each rank of `comm`'s team in turn. All call it, with equally many.
    pub fn census<T: Pod>(&self, comm: &Comm, values: &[T]) -> Result<Vec<T>> {
        let (schedule, all) = comm.plan_census(values)?;
        self.wait(self.start_collective(schedule)?)?;
        Ok(all.values())
    }
}

pub(super) fn check_subgroup(comm: &Comm, group: &Group) -> Result<()> {
    let strangers = || Error::new(ErrorKind::Group, "the group has members that the communicator lacks");
    group.is_subset(comm.group()).then_some(()).ok_or_else(strangers)
}
