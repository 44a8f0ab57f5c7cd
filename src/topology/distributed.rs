//! Graphs of which each rank knows only its own edges, and how those travel while the graph is made.

use bytemuck::{Pod, Zeroable};

use super::check_rank;
use super::mapper::{Location, Pattern, Traffic};
use crate::base::Result;

/// The far end of one of a rank's edges.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Neighbour {
    /// `None` keeps a place in the buffers of collectives, but nothing travels.
    pub rank: Option<usize>,
    /// How much travels along the edge, in any unit.
    pub weight: u32,
}

impl From<usize> for Neighbour {
    /// `rank`, with a weight of 1.
    fn from(rank: usize) -> Self {
        Self { rank: Some(rank), weight: 1 }
    }
}

/// One rank's edges in a distributed graph.
#[doc(alias("MPI_Dist_graph_neighbors", "MPI_Dist_graph_neighbors_count"))]
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Neighbours {
    /// Whom it receives from.
    pub sources: Vec<Neighbour>,
    /// Whom it sends to.
    pub destinations: Vec<Neighbour>,
}

/// An entry for the [`Neighbours`] of rank `owner`.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Entry {
    owner: u32,
    other: u32,
    weight: u32,
    is_destination: u32,
}

const NOBODY: u32 = u32::MAX;

impl Entry {
    fn new(size: u32, owner: usize, far: Neighbour, is_destination: bool) -> Result<Self> {
        far.rank.into_iter().chain([owner]).try_for_each(|rank| check_rank(rank, size as usize))?;
        let other = far.rank.map_or(NOBODY, |rank| rank as u32);
        Ok(Self { owner: owner as u32, other, weight: far.weight, is_destination: is_destination.into() })
    }

    /// Both ends of `edges` among `size` ranks.
    pub fn of_edges(size: u32, edges: impl IntoIterator<Item = (usize, Neighbour)>) -> Result<Vec<Self>> {
        let ends = edges.into_iter().flat_map(|(from, to)| {
            let back = to.rank.map(|rank| Self::new(size, rank, Neighbour { rank: Some(from), ..to }, false));
            [Self::new(size, from, to, true)].into_iter().chain(back)
        });
        ends.collect()
    }

    /// The lists of one `rank` among `size`.
    pub fn of_rank(size: u32, rank: u32, lists: &Neighbours) -> Result<Vec<Self>> {
        let sources = lists.sources.iter().map(|&far| (far, false));
        let ends = sources.chain(lists.destinations.iter().map(|&far| (far, true)));
        ends.map(|(far, is_destination)| Self::new(size, rank as usize, far, is_destination)).collect()
    }

    /// For each process, its rank and that rank's entries in the order given. Ranks change if there are `locations`.
    pub(crate) fn deal(all: &[Self], size: u32, locations: Option<&[Location]>) -> Vec<(u32, Vec<Self>)> {
        let mut ranks = Vec::from_iter(0..size);
        if let Some(locations) = locations {
            let edges = all.iter().filter(|entry| entry.is_destination != 0 && entry.other != NOBODY);
            let traffic = Traffic::new(size, edges.map(|edge| (edge.owner, edge.other, edge.weight.into())));
            for (rank, process) in (0..).zip(Pattern::Graph(&traffic).map(locations)) {
                ranks[process as usize] = rank;
            }
        }
        let mut lists = vec![Vec::new(); size as usize];
        all.iter().for_each(|&entry| lists[entry.owner as usize].push(entry));
        ranks.into_iter().map(|rank| (rank, std::mem::take(&mut lists[rank as usize]))).collect()
    }
}

impl From<&[Entry]> for Neighbours {
    fn from(entries: &[Entry]) -> Self {
        let list = |is_destination| {
            let ends = entries.iter().filter(|entry| entry.is_destination == is_destination);
            ends.map(|end| Neighbour {
                rank: (end.other != NOBODY).then_some(end.other as usize),
                weight: end.weight,
            })
            .collect()
        };
        Self { sources: list(0), destinations: list(1) }
    }
}
