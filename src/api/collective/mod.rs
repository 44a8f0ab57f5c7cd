//! Operations that all ranks of a communicator do together.

mod call;
mod forms;
mod operation;

use std::alloc::Allocator;

pub use call::{Collective, Root, Value};
pub use forms::{PersistentCollective, Started};
pub use operation::{Number, Operation, Reduce};

use super::{Communicator, Intercommunicator, View, ViewMut, zeros};
use crate::base::Result;

/// Any collective in any form. All ranks make these calls in the same order, from one thread at a time.
impl Communicator<'_> {
    /// Runs `collective` to its end.
    ///
    /// ```
    /// use tagrail::Collective::AllgatherVarying;
    /// # tagrail::run(|world| {
    /// let (own, counts) = (vec![1.0; world.rank() + 1], Vec::from_iter(1..=world.size()));
    /// let mut all = vec![0.0; counts.iter().sum()];
    /// world.collect(&AllgatherVarying(counts), Some(&own), &mut all)?;
    /// assert!(all.iter().all(|&value| value == 1.0));
    /// # tagrail::Result::<()>::Ok(()) }).unwrap();
    /// ```
    #[inline(always)]
    pub fn collect<T: Value>(
        &self,
        collective: &Collective<T>,
        data: Option<&[T]>,
        into: &mut [T],
    ) -> Result<()> {
        self.lend(collective, data, into)
    }

    /// As [`collect`](Self::collect), with only the selected values of each buffer.
    pub fn collect_views<T: Value>(
        &self,
        collective: &Collective<T>,
        data: Option<View<T>>,
        into: ViewMut<T>,
    ) -> Result<()> {
        self.lend(collective, data, into)
    }

    /// Starts `collective`.
    #[doc(alias("MPI_Iallreduce", "MPI_Ibarrier", "MPI_Ibcast"))]
    pub fn start_collective<T: Value, A: Allocator + 'static>(
        &self,
        collective: &Collective<T>,
        data: Option<Vec<T, A>>,
        into: Vec<T, A>,
    ) -> Result<Started<'_, T, A>> {
        let plan = |data, into| self.comm.plan(collective.with(&self.comm, data, into)?);
        PersistentCollective::new(self.engine, data, into, plan)?.once()
    }

    /// Sets `collective` up, to be started many times.
    #[doc(alias("MPI_Allreduce_init", "MPI_Barrier_init", "MPI_Bcast_init"))]
    pub fn persistent_collective<T: Value, A: Allocator + 'static>(
        &self,
        collective: &Collective<T>,
        data: Option<Vec<T, A>>,
        into: Vec<T, A>,
    ) -> Result<PersistentCollective<'_, T, A>> {
        let plan = |data, into| self.comm.plan_persistent(collective.with(&self.comm, data, into)?);
        PersistentCollective::new(self.engine, data, into, plan)
    }
}

/// Collectives between the two groups: what one gives, the other gets. There are no scans, and no work in place.
impl Intercommunicator<'_> {
    /// See [`Communicator::collect`].
    pub fn collect<T: Value>(
        &self,
        collective: &Collective<T>,
        data: Option<&[T]>,
        into: &mut [T],
    ) -> Result<()> {
        self.0.collect(collective, data, into)
    }

    /// See [`Communicator::start_collective`].
    pub fn start_collective<T: Value, A: Allocator + 'static>(
        &self,
        collective: &Collective<T>,
        data: Option<Vec<T, A>>,
        into: Vec<T, A>,
    ) -> Result<Started<'_, T, A>> {
        self.0.start_collective(collective, data, into)
    }

    /// See [`Communicator::persistent_collective`].
    pub fn persistent_collective<T: Value, A: Allocator + 'static>(
        &self,
        collective: &Collective<T>,
        data: Option<Vec<T, A>>,
        into: Vec<T, A>,
    ) -> Result<PersistentCollective<'_, T, A>> {
        self.0.persistent_collective(collective, data, into)
    }
}

/// Short forms of [`collect`](Self::collect), for ranks that each give as many values.
impl Communicator<'_> {
    /// Waits until all ranks have called it.
    #[doc(alias = "MPI_Barrier")]
    pub fn barrier(&self) -> Result<()> {
        self.collect::<u8>(&Collective::Barrier, None, &mut [])
    }

    /// Replaces every rank's `data` with that of `root`.
    #[doc(alias = "MPI_Bcast")]
    pub fn broadcast<T: Value>(&self, root: usize, data: &mut [T]) -> Result<()> {
        self.collect(&Collective::Broadcast(Root::Rank(root)), None, data)
    }

    /// Combines the ranks' `data` value by value, into that of `root`. The others' stays as it is.
    #[doc(alias = "MPI_Reduce")]
    pub fn reduce<T: Value>(
        &self,
        root: usize,
        data: &mut [T],
        operation: impl Into<Operation<T>>,
    ) -> Result<()> {
        self.collect(&Collective::Reduce(Root::Rank(root), operation.into()), None, data)
    }

    /// Combines the ranks' `data` value by value, into that of every rank.
    ///
    /// ```
    /// # tagrail::run(|world| {
    /// let mut ranks = [1];
    /// world.allreduce(&mut ranks, tagrail::Reduce::Sum)?;
    /// assert_eq!(ranks, [world.size()]);
    /// # tagrail::Result::<()>::Ok(()) }).unwrap();
    /// ```
    #[doc(alias = "MPI_Allreduce")]
    pub fn allreduce<T: Value>(&self, data: &mut [T], operation: impl Into<Operation<T>>) -> Result<()> {
        self.collect(&Collective::Allreduce(operation.into()), None, data)
    }

    /// Combines the ranks' `data` value by value, and gives each rank its share of the result.
    #[doc(alias = "MPI_Reduce_scatter_block")]
    pub fn reduce_scatter<T: Value>(&self, data: &[T], operation: impl Into<Operation<T>>) -> Result<Vec<T>> {
        self.collect_new(&Collective::ReduceScatter(operation.into()), data, data.len() / self.size())
    }

    /// Combines into each rank's `data` that of the ranks below it.
    #[doc(alias = "MPI_Scan")]
    pub fn scan<T: Value>(&self, data: &mut [T], operation: impl Into<Operation<T>>) -> Result<()> {
        self.collect(&Collective::Scan(operation.into()), None, data)
    }

    /// Gives each rank the combination of the `data` of the ranks below it, if there are any.
    #[doc(alias = "MPI_Exscan")]
    pub fn exscan<T: Value>(&self, data: &[T], operation: impl Into<Operation<T>>) -> Result<Option<Vec<T>>> {
        let below = self.collect_new(&Collective::Exscan(operation.into()), data, data.len())?;
        Ok((self.rank() > 0).then_some(below))
    }

    /// Gives `root` every rank's `data`, in the order of the ranks.
    #[doc(alias = "MPI_Gather")]
    pub fn gather<T: Value>(&self, root: usize, data: &[T]) -> Result<Option<Vec<T>>> {
        let blocks = if self.rank() == root { self.size() } else { 0 };
        let all =
            self.collect_new(&Collective::Gather(Root::Rank(root)), data, data.len().saturating_mul(blocks))?;
        Ok((self.rank() == root).then_some(all))
    }

    /// Fills each rank's `into` with its share of the `data` of `root`.
    #[doc(alias = "MPI_Scatter")]
    pub fn scatter<T: Value>(&self, root: usize, data: &[T], into: &mut [T]) -> Result<()> {
        self.collect(&Collective::Scatter(Root::Rank(root)), Some(data), into)
    }

    /// Gives each rank every rank's `data`, in the order of the ranks.
    ///
    /// ```
    /// # tagrail::run(|world| {
    /// let processes = world.allgather(&[std::process::id()])?;
    /// assert_eq!(processes[world.rank()], std::process::id());
    /// # tagrail::Result::<()>::Ok(()) }).unwrap();
    /// ```
    #[doc(alias = "MPI_Allgather")]
    pub fn allgather<T: Value>(&self, data: &[T]) -> Result<Vec<T>> {
        self.collect_new(&Collective::Allgather, data, data.len().saturating_mul(self.size()))
    }

    /// Gives each rank its share of every rank's `data`, in the order of the ranks.
    #[doc(alias = "MPI_Alltoall")]
    pub fn alltoall<T: Value>(&self, data: &[T]) -> Result<Vec<T>> {
        self.collect_new(&Collective::Alltoall, data, data.len())
    }

    #[inline(always)]
    fn collect_new<T: Value>(&self, collective: &Collective<T>, data: &[T], count: usize) -> Result<Vec<T>> {
        let mut into = zeros(count)?;
        self.collect(collective, Some(data), &mut into).map(|()| into)
    }
}
