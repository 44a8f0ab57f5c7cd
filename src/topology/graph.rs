//! Graphs that every rank knows in full.

use super::check_rank;
use super::mapper::Traffic;
use crate::base::Result;

/// A graph topology. A rank may be its own neighbour, and may have a neighbour several times.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Graph {
    neighbours: Vec<Vec<usize>>,
}

impl Graph {
    /// The graph in which each rank has these `neighbours`.
    pub fn new(neighbours: Vec<Vec<usize>>) -> Result<Self> {
        neighbours.iter().flatten().try_for_each(|&rank| check_rank(rank, neighbours.len()))?;
        Ok(Self { neighbours })
    }

    /// The number of its ranks.
    pub fn size(&self) -> usize {
        self.neighbours.len()
    }

    /// The neighbours of each rank.
    #[doc(alias("MPI_Graph_get", "MPI_Graphdims_get"))]
    pub fn lists(&self) -> &[Vec<usize>] {
        &self.neighbours
    }

    /// The neighbours of `rank`.
    #[doc(alias("MPI_Graph_neighbors", "MPI_Graph_neighbors_count"))]
    pub fn neighbours(&self, rank: usize) -> Result<&[usize]> {
        check_rank(rank, self.size()).map(|()| &self.neighbours[rank][..])
    }

    fn edges(&self) -> impl Iterator<Item = (u32, u32)> {
        (0..).zip(&self.neighbours).flat_map(|(from, list)| list.iter().map(move |&to| (from, to as u32)))
    }

    /// Whether each edge has one back.
    pub(super) fn is_symmetric(&self) -> bool {
        let (mut out, mut back): (Vec<_>, Vec<_>) = self.edges().map(|(a, b)| ((a, b), (b, a))).unzip();
        out.sort_unstable();
        back.sort_unstable();
        out == back
    }

    pub(crate) fn traffic(&self) -> Traffic {
        Traffic::new(self.size() as u32, self.edges().map(|(from, to)| (from, to, 1)))
    }
}
