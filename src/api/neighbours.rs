//! Collectives between the neighbours in a topology.
#![forbid(unsafe_code)]

use bytemuck::Pod;

use super::Communicator;
use super::loan::exchange;
use crate::base::Result;

/// All ranks make these calls in the same order. A buffer has a block for each neighbour, in the order of the
/// topology's lists; in a grid, for each axis the rank before and then the one after. The block of a neighbour
/// past an end stays as it is.
impl Communicator<'_> {
    /// Gives `data` to every destination, and fills equal blocks of `into` from the sources.
    #[doc(alias = "MPI_Neighbor_allgather")]
    pub fn neighbour_allgather<T: Pod>(&self, data: &[T], into: &mut [T]) -> Result<()> {
        self.neighbour_allgather_varying(data, &mut [into])
    }

    /// The same, with a slice of its own for each source.
    #[doc(alias = "MPI_Neighbor_allgatherv")]
    pub fn neighbour_allgather_varying<T: Pod>(&self, data: &[T], into: &mut [&mut [T]]) -> Result<()> {
        exchange(self.engine, &self.comm, &[data], into, true)
    }

    /// Gives an equal block of `data` to each destination, and fills equal blocks of `into` from the sources.
    ///
    /// ```
    /// # use tagrail::{Axis, Grid, Ranks};
    /// # tagrail::run(|world| {
    /// let ring = world.with_grid(Grid::new([Axis::periodic(world.size())])?, Ranks::Reorder)?.unwrap();
    /// let mut halo = [0; 2];
    /// ring.neighbour_alltoall(b"<>", &mut halo)?;
    /// assert_eq!(&halo, b"><");
    /// # tagrail::Result::<()>::Ok(()) }).unwrap();
    /// ```
    #[doc(alias = "MPI_Neighbor_alltoall")]
    pub fn neighbour_alltoall<T: Pod>(&self, data: &[T], into: &mut [T]) -> Result<()> {
        self.neighbour_alltoall_varying(&[data], &mut [into])
    }

    /// The same, with a slice of its own for each neighbour. A lone slice is shared out evenly.
    #[doc(alias("MPI_Neighbor_alltoallv", "MPI_Neighbor_alltoallw"))]
    pub fn neighbour_alltoall_varying<T: Pod>(&self, data: &[&[T]], into: &mut [&mut [T]]) -> Result<()> {
        exchange(self.engine, &self.comm, data, into, false)
    }
}
