//! Communicators whose ranks form a grid or a graph.
#![forbid(unsafe_code)]

use super::Communicator;
use crate::base::Result;
use crate::engine::{Edges, Shape};
use crate::topology::{self, Entry, Graph, Grid, Neighbour, Neighbours, Topology};

/// Whether processes keep their ranks in a new topology.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ranks {
    /// They do.
    Keep,
    /// They get the ranks that put neighbours closest together. Each then has the place and the edges of its
    /// new rank, so hand out the data afterwards.
    Reorder,
}

/// All ranks make the calls that give a new communicator, each with the same [`Ranks`].
impl Communicator<'_> {
    /// A new communicator in the shape of `grid`. Ranks beyond its size get none.
    ///
    /// ```
    /// # use tagrail::{Axis, Grid, Ranks};
    /// # tagrail::run(|world| {
    /// let ring = world.with_grid(Grid::new([Axis::periodic(world.size())])?, Ranks::Reorder)?.unwrap();
    /// let [_, next] = ring.grid()?.shift(ring.rank(), 0, 1)?;
    /// assert_eq!(next, Some((ring.rank() + 1) % ring.size()));
    /// # tagrail::Result::<()>::Ok(()) }).unwrap();
    /// ```
    #[doc(alias = "MPI_Cart_create")]
    pub fn with_grid(&self, grid: Grid, ranks: Ranks) -> Result<Option<Self>> {
        self.arrange(Shape::Grid(grid), ranks)
    }

    /// A new communicator in the shape of `graph`. Ranks beyond its size get none.
    #[doc(alias = "MPI_Graph_create")]
    pub fn with_graph(&self, graph: Graph, ranks: Ranks) -> Result<Option<Self>> {
        self.arrange(Shape::Graph(graph), ranks)
    }

    /// A new communicator whose graph has the `neighbours` that each rank gives for itself.
    #[doc(alias = "MPI_Dist_graph_create_adjacent")]
    pub fn with_neighbours(&self, neighbours: &Neighbours, ranks: Ranks) -> Result<Self> {
        self.connect(Entry::of_rank(self.comm.size(), self.comm.rank(), neighbours), true, ranks)
    }

    /// A new communicator whose graph has all the `edges` that any rank gives, each from a rank to a neighbour.
    #[doc(alias = "MPI_Dist_graph_create")]
    pub fn with_edges(
        &self,
        edges: impl IntoIterator<Item = (usize, Neighbour)>,
        ranks: Ranks,
    ) -> Result<Self> {
        self.connect(Entry::of_edges(self.comm.size(), edges), false, ranks)
    }

    /// A new communicator of this rank's row, plane or other slice of the grid: it has the axes to `keep`.
    #[doc(alias = "MPI_Cart_sub")]
    pub fn slice(&self, keep: &[bool]) -> Result<Self> {
        Ok(self.adopt(self.engine.slice(&self.comm, keep)?))
    }

    /// The rank that this one would be reordered to in `grid`. No other rank need call it.
    #[doc(alias = "MPI_Cart_map")]
    pub fn rank_in_grid(&self, grid: &Grid) -> Result<Option<usize>> {
        Ok(self.engine.rank_in(&self.comm, &Shape::Grid(grid.clone()))?.map(|rank| rank as usize))
    }

    /// The rank that this one would be reordered to in `graph`. No other rank need call it.
    #[doc(alias = "MPI_Graph_map")]
    pub fn rank_in_graph(&self, graph: &Graph) -> Result<Option<usize>> {
        Ok(self.engine.rank_in(&self.comm, &Shape::Graph(graph.clone()))?.map(|rank| rank as usize))
    }

    /// How its ranks are arranged, if they are.
    #[doc(alias = "MPI_Topo_test")]
    pub fn topology(&self) -> Option<&Topology> {
        topology::of(&self.comm)
    }

    /// Its grid, or an error if it has none.
    pub fn grid(&self) -> Result<&Grid> {
        topology::grid_of(&self.comm)
    }

    fn arrange(&self, shape: Shape, ranks: Ranks) -> Result<Option<Self>> {
        Ok(self.engine.arrange(&self.comm, shape, ranks == Ranks::Reorder)?.map(|comm| self.adopt(comm)))
    }

    fn connect(&self, entries: Result<Vec<Entry>>, are_own: bool, ranks: Ranks) -> Result<Self> {
        let edges = entries.map(|entries| Edges { entries, are_own, is_weighted: true });
        Ok(self.adopt(self.engine.connect(&self.comm, edges, ranks == Ranks::Reorder)?))
    }
}
