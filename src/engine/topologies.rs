//! New communicators with a topology, whose ranks the mapper may choose.
//!
//! A topology of fewer ranks than its communicator takes the first processes.

use bytemuck::{Pod, Zeroable};

use super::Engine;
use crate::base::{Error, ErrorKind, Peer, Result};
use crate::collective::Exchange;
use crate::collective::{Blocks, Collective};
use crate::comm::Comm;
use crate::datatype::Target;
use crate::hardware::Binding;
use crate::link::Card;
use crate::tagged::Mode;
use crate::topology::mapper::{Location, Pattern};
use crate::topology::{self, Entry, Graph, Grid, Topology};

/// Where a process started.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Site {
    node: u64,
    binding: Binding,
}

/// A topology that every rank knows in full, and so can map alone.
#[derive(Debug)]
pub enum Shape {
    /// A Cartesian one.
    Grid(Grid),
    /// A graph.
    Graph(Graph),
}

/// One rank's share in making a distributed graph.
#[derive(Debug)]
pub struct Edges {
    /// What it knows.
    pub entries: Vec<Entry>,
    /// Whether that is its own lists, as it is for every rank.
    pub are_own: bool,
    /// Whether the program gave weights.
    pub is_weighted: bool,
}

impl Shape {
    /// The number of its ranks, if `comm` has as many.
    fn size_in(&self, comm: &Comm) -> Result<u32> {
        let size = match self {
            Self::Grid(grid) => grid.size(),
            Self::Graph(graph) => graph.size(),
        };
        if size > comm.size() as usize {
            let message = format!("the topology has {size} ranks, but the communicator only {}", comm.size());
            return Err(Error::new(ErrorKind::Argument, message));
        }
        Ok(size as u32)
    }

    fn rank_of(&self, sites: &[Site], process: u32) -> u32 {
        let locations = locate(sites, process);
        match self {
            Self::Grid(grid) => Pattern::Grid(grid).rank_of(&locations, process),
            Self::Graph(graph) => Pattern::Graph(&graph.traffic()).rank_of(&locations, process),
        }
    }
}

/// The locations, as far as `process` can know them: other nodes may be built differently.
fn locate(sites: &[Site], process: u32) -> Vec<Location> {
    let own = sites[process as usize];
    let is_near = |site: &Site| site.node == own.node;
    // hwloc takes long to load, and has nothing to tell about two ranks, or about ranks that are not bound.
    let matters = sites.iter().filter(|site| is_near(site)).count() > 2
        && sites.iter().any(|site| is_near(site) && site.binding != own.binding);
    let parts = |site| if matters && is_near(site) { site.binding.parts() } else { Default::default() };
    sites.iter().map(|site| Location { node: site.node, parts: parts(site) }).collect()
}

impl Engine {
    /// The communicator of `shape`, for the ranks that it has room for.
    #[doc(alias("MPI_Cart_create", "MPI_Graph_create"))]
    pub fn arrange(&self, comm: &Comm, shape: Shape, reorder: bool) -> Result<Option<Comm>> {
        let (size, mut rank) = (shape.size_in(comm)?, comm.rank());
        if reorder {
            let sites = self.census(comm, &[self.site_of(self.me())?])?;
            if rank < size {
                rank = shape.rank_of(&sites[..size as usize], rank);
            }
        }
        let topology = match shape {
            Shape::Grid(grid) => Topology::Grid(grid),
            Shape::Graph(graph) => Topology::Graph(graph),
        };
        Ok(self.split(comm, (rank < size).then_some(0), rank.into())?.map(|new| topology.attach(new)))
    }

    /// The rank that [`arrange`](Self::arrange) would reorder this one to. No other rank need call it.
    #[doc(alias("MPI_Cart_map", "MPI_Graph_map"))]
    pub fn rank_in(&self, comm: &Comm, shape: &Shape) -> Result<Option<u32>> {
        let size = shape.size_in(comm)?;
        if comm.rank() >= size {
            return Ok(None);
        }
        let sites = comm.group().peers().take(size as usize).map(|peer| self.site_of(peer));
        Ok(Some(shape.rank_of(&sites.collect::<Result<Vec<_>>>()?, comm.rank())))
    }

    /// The communicator of this rank's grid among those that have only the axes to `keep`.
    #[doc(alias = "MPI_Cart_sub")]
    pub fn slice(&self, comm: &Comm, keep: &[bool]) -> Result<Comm> {
        let (grid, corner) = topology::grid_of(comm)?.slice(comm.rank() as usize, keep)?;
        self.join(comm, corner as u32, comm.rank(), Topology::Grid(grid))
    }

    /// The communicator of a distributed graph. Each rank gets the edges of its new number.
    ///
    /// A rank whose `edges` are bad still takes part, so that all fail and none waits for ever.
    #[doc(alias("MPI_Dist_graph_create", "MPI_Dist_graph_create_adjacent"))]
    pub fn connect<E: From<Error>>(
        &self,
        comm: &Comm,
        edges: Result<Edges, E>,
        reorder: bool,
    ) -> Result<Comm, E> {
        let counts = self.census(comm, &[edges.as_ref().map_or(usize::MAX, |edges| edges.entries.len())])?;
        let Edges { entries, are_own, is_weighted } = edges?;
        if let Some(rank) = counts.iter().position(|&count| count == usize::MAX) {
            return Err(Error::new(
                ErrorKind::Topology,
                format!("rank {rank} gave edges that are not valid"),
            )
            .into());
        }
        let (rank, entries) = match are_own && !reorder {
            true => (comm.rank(), entries),
            false => self.route(comm, &entries, &counts, reorder)?,
        };
        Ok(self.join(comm, 0, rank, Topology::Distributed { neighbours: entries[..].into(), is_weighted })?)
    }

    /// Takes all entries to rank 0, which maps them and gives each process its new rank and that rank's entries.
    fn route(
        &self,
        comm: &Comm,
        entries: &[Entry],
        counts: &[usize],
        reorder: bool,
    ) -> Result<(u32, Vec<Entry>)> {
        let room = |count: usize| Target::scratch(count * size_of::<Entry>());
        let is_root = comm.rank() == 0;
        let locations = reorder.then(|| {
            let sites = self.census(comm, &[self.site_of(self.me())?])?;
            self.census(comm, &[locate(&sites, comm.rank())[comm.rank() as usize]])
        });
        let locations = locations.transpose()?;
        let rooms =
            counts.iter().filter(|_| is_root).map(|&count| room(count)).collect::<Result<Vec<_>>>()?;
        let data = Some(Target::holding(entries)?.to_source());
        self.collect(comm, Collective::Gather { root: 0, data, into: Blocks::Listed(rooms.clone()) })?;

        let all: Vec<Entry> = rooms.into_iter().flat_map(|room| room.values()).collect();
        let dealt = if is_root { Entry::deal(&all, comm.size(), locations.as_deref()) } else { Vec::new() };
        let headings: Vec<[usize; 2]> =
            dealt.iter().map(|(rank, list)| [*rank as usize, list.len()]).collect();
        let heading = Target::holding(&[0usize; 2])?;
        let data = Blocks::even(Target::holding(&headings)?.to_source(), comm.size());
        self.collect(comm, Collective::Scatter { root: 0, data, into: Some(heading.clone()) })?;
        let [rank, count]: [usize; 2] = heading.values()[0];
        let lists = dealt.iter().map(|(_, list)| Ok(Target::holding(list)?.to_source()));
        let own = room(count)?;
        let data = Blocks::Listed(lists.collect::<Result<_>>()?);
        self.collect(comm, Collective::Scatter { root: 0, data, into: Some(own.clone()) })?;
        Ok((rank as u32, own.values()))
    }

    /// Runs a neighbourhood collective to its end.
    #[inline(always)]
    pub fn exchange(&self, comm: &Comm, exchange: Exchange) -> Result<()> {
        if !exchange.is_brief() {
            return self
                .wait(self.start_collective(comm.team().exchange_with_neighbours(exchange)?)?)
                .map(drop);
        }
        let mut sends = Vec::new();
        let outcome = comm.team().exchange_in_turn(
            &exchange,
            |to, data| self.start_send(to, data, Mode::Standard).map(|send| sends.extend(send)),
            |pattern, into| self.receive(pattern, into),
        );
        sends.into_iter().fold(outcome, |outcome, send| outcome.and(self.wait(send).map(drop)))
    }

    fn join(&self, comm: &Comm, color: u32, rank: u32, topology: Topology) -> Result<Comm> {
        Ok(topology.attach(self.split(comm, Some(color), rank.into())?.expect("it gave a color")))
    }

    fn site_of(&self, peer: Peer) -> Result<Site> {
        let Card { node, binding, .. } = self.core.card(peer)?;
        Ok(Site { node, binding })
    }
}
