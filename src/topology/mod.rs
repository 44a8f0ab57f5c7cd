//! Topologies: how the ranks of a communicator are arranged, and the mapper that puts neighbours close together.
#![forbid(unsafe_code)]

mod dims;
mod distributed;
mod graph;
mod grid;
pub mod mapper;
#[cfg(test)]
mod tests;

pub use dims::fill_extents;
pub use distributed::{Entry, Neighbour, Neighbours};
pub use graph::Graph;
pub use grid::{Axis, Grid};

use crate::base::{Error, ErrorKind, Result};
use crate::collective::Routes;
use crate::comm::Comm;

/// How the ranks of a communicator are arranged.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Topology {
    /// In a Cartesian grid.
    Grid(Grid),
    /// In a graph that all know.
    Graph(Graph),
    /// In a graph of which each knows its own edges.
    Distributed {
        /// Those of this rank.
        neighbours: Neighbours,
        /// Whether the program gave weights. If not, each is 1.
        is_weighted: bool,
    },
}

/// What a communicator keeps of its topology.
#[derive(Debug)]
struct Attached {
    topology: Topology,
    /// `None` if some edge of a [`Graph`] has none back.
    routes: Option<[Routes; 2]>,
}

/// The routes of a buffer with a block for each of these `ranks`.
fn routes_to(ranks: impl Iterator<Item = Option<usize>>) -> Routes {
    let ranks: Vec<_> = ranks.collect();
    let transfers = (0..).zip(&ranks).filter_map(|(block, &rank)| Some((block, rank? as u32))).collect();
    Routes { blocks: ranks.len() as u32, transfers }
}

impl Topology {
    /// `comm`, with this topology.
    pub(crate) fn attach(self, comm: Comm) -> Comm {
        let rank = comm.rank() as usize;
        let routes = match &self {
            Self::Grid(grid) => {
                let [mut out, back] = [(); 2].map(|()| routes_to(grid.around(rank).flatten()));
                // What goes up arrives from below. That matters on rings of one or two, where both are one rank.
                out.transfers.sort_unstable_by_key(|&(block, _)| block ^ 1);
                Some([out, back])
            }
            Self::Graph(graph) => graph
                .is_symmetric()
                .then(|| [(); 2].map(|()| routes_to(graph.lists()[rank].iter().copied().map(Some)))),
            Self::Distributed { neighbours: Neighbours { sources, destinations }, .. } => {
                Some([destinations, sources].map(|list| routes_to(list.iter().map(|far| far.rank))))
            }
        };
        comm.with_topology(Attached { topology: self, routes })
    }
}

/// The topology of `comm`, if it has one.
pub fn of(comm: &Comm) -> Option<&Topology> {
    comm.topology().map(|attached: &Attached| &attached.topology)
}

/// The grid of `comm`.
pub fn grid_of(comm: &Comm) -> Result<&Grid> {
    match of(comm) {
        Some(Topology::Grid(grid)) => Ok(grid),
        _ => Err(lacks("Cartesian topology")),
    }
}

/// The routes of what this rank sends in a neighbourhood collective, and of what it receives.
#[inline]
pub fn routes(comm: &Comm) -> Result<&[Routes; 2]> {
    let one_way = "a graph's collectives need an edge back for each edge; use a distributed graph";
    let attached: &Attached = comm.topology().ok_or_else(|| lacks("topology"))?;
    attached.routes.as_ref().ok_or_else(|| Error::new(ErrorKind::Topology, one_way))
}

/// The error for a communicator that has no topology of this `kind`.
#[cold]
pub fn lacks(kind: &str) -> Error {
    Error::new(ErrorKind::Topology, format!("the communicator has no {kind}"))
}

fn check_rank(rank: usize, size: usize) -> Result<()> {
    if rank < size {
        return Ok(());
    }
    Err(Error::new(ErrorKind::Rank, format!("there is no rank {} among {size}", rank.cast_signed())))
}

fn mistake(message: String) -> Error {
    Error::new(ErrorKind::Argument, message)
}
