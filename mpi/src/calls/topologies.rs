//! Making topologies, and asking about them.

use tagrail::engine::{Edges, Shape};
use tagrail::topology::{self, Axis, Entry, Graph, Grid, Neighbour, Neighbours, Topology};

use super::*;

type New<'a> = &'a Cell<CommHandle>;
type Ints = Array<c_int>;
type Int<'a> = &'a Cell<c_int>;

pub fn topo_test(comm: CommHandle, kind: Int) -> Result {
    kind.set(match topology::of(&comm.get()?.core) {
        Some(Topology::Grid(_)) => MPI_CART,
        Some(Topology::Graph(_)) => MPI_GRAPH,
        Some(Topology::Distributed { .. }) => MPI_DIST_GRAPH,
        None => MPI_UNDEFINED,
    });
    Ok(())
}

fn extents(ndims: c_int, dims: &Ints) -> Result<Vec<usize>> {
    ensure!(ndims >= 0, MPI_ERR_DIMS, "a grid cannot have {ndims} dimensions");
    let extent = |(number, extent): (usize, c_int)| {
        extent.try_into().map_err(|_| failure!(MPI_ERR_DIMS, "dimension {number} cannot have {extent} ranks"))
    };
    dims.values(ndims as usize)?.enumerate().map(extent).collect()
}

/// Stores as many of `values` as there is `room` for.
fn store(array: &Ints, room: usize, values: impl IntoIterator<Item = c_int>) -> Result {
    let values: Vec<c_int> = values.into_iter().take(room).collect();
    array.cells(values.len())?.iter().zip(values).for_each(|(cell, value)| cell.set(value));
    Ok(())
}

fn ints(values: &[usize]) -> impl Iterator<Item = c_int> {
    values.iter().map(|&value| value as c_int)
}

fn or_null(rank: Option<usize>) -> c_int {
    rank.map_or(MPI_PROC_NULL, |rank| rank as c_int)
}

pub fn dims_create(nnodes: c_int, ndims: c_int, dims: Ints) -> Result {
    let mut extents = extents(ndims, &dims)?;
    topology::fill_extents(argument::size(nnodes, "nnodes")?, &mut extents)?;
    store(&dims, extents.len(), ints(&extents))
}

fn grid(ndims: c_int, dims: Ints, periods: Ints) -> Result<Shape> {
    let axes = extents(ndims, &dims)?.into_iter().zip(periods.values(ndims as usize)?);
    Ok(Shape::Grid(Grid::new(axes.map(|(extent, wraps)| Axis { extent, is_periodic: wraps != 0 }))?))
}

fn graph(nnodes: c_int, index: Ints, edges: Ints) -> Result<Shape> {
    let ends = index.sizes(argument::size(nnodes, "nnodes")?)?;
    ensure!(ends.is_sorted(), MPI_ERR_ARG, "`index` counts the edges so far, so it cannot fall");
    let mut edges = edges.values(ends.last().copied().unwrap_or(0))?.map(|rank| rank as usize);
    let degrees = ends.iter().scan(0, |start, &end| Some(end - std::mem::replace(start, end)));
    Ok(Shape::Graph(Graph::new(degrees.map(|degree| edges.by_ref().take(degree).collect()).collect())?))
}

fn arrange(comm: CommHandle, shape: Result<Shape>, reorder: bool, new: New) -> Result {
    new.set(MPI_COMM_NULL);
    let comm = comm.get()?.intra()?;
    new.set(comm.adopt(comm.engine.arrange(&comm.core, shape?, reorder)?)?);
    Ok(())
}

fn map(comm: CommHandle, shape: Result<Shape>, rank: Int) -> Result {
    let comm = comm.get()?.intra()?;
    rank.set(comm.engine.rank_in(&comm.core, &shape?)?.map_or(MPI_UNDEFINED, u32::cast_signed));
    Ok(())
}

pub fn cart_create(
    comm: CommHandle,
    ndims: c_int,
    dims: Ints,
    periods: Ints,
    reorder: bool,
    new: New,
) -> Result {
    arrange(comm, grid(ndims, dims, periods), reorder, new)
}

pub fn cart_map(comm: CommHandle, ndims: c_int, dims: Ints, periods: Ints, rank: Int) -> Result {
    map(comm, grid(ndims, dims, periods), rank)
}

fn grid_of(comm: CommHandle) -> Result<(&'static Grid, usize)> {
    let comm = &comm.get()?.core;
    Ok((topology::grid_of(comm)?, comm.rank() as usize))
}

pub fn cart_sub(comm: CommHandle, remain: Ints, new: New) -> Result {
    new.set(MPI_COMM_NULL);
    let keep: Vec<bool> = remain.values(grid_of(comm)?.0.axes().len())?.map(|keep| keep != 0).collect();
    let comm = comm.get()?;
    new.set(comm.adopt(Some(comm.engine.slice(&comm.core, &keep)?))?);
    Ok(())
}

pub fn cartdim_get(comm: CommHandle, ndims: Int) -> Result {
    ndims.set(grid_of(comm)?.0.axes().len() as c_int);
    Ok(())
}

pub fn cart_coords(comm: CommHandle, rank: c_int, maxdims: c_int, coords: Ints) -> Result {
    let coordinates = grid_of(comm)?.0.coordinates(rank as usize)?;
    let (ndims, room) = (coordinates.len(), argument::size(maxdims, "maxdims")?);
    ensure!(room >= ndims, MPI_ERR_ARG, "the grid has {ndims} dimensions, but `maxdims` is {room}");
    store(&coords, ndims, ints(&coordinates))
}

pub fn cart_get(comm: CommHandle, maxdims: c_int, dims: Ints, periods: Ints, coords: Ints) -> Result {
    let (grid, rank) = grid_of(comm)?;
    cart_coords(comm, rank as c_int, maxdims, coords)?;
    store(&dims, usize::MAX, grid.axes().iter().map(|axis| axis.extent as c_int))?;
    store(&periods, usize::MAX, grid.axes().iter().map(|axis| axis.is_periodic.into()))
}

pub fn cart_rank(comm: CommHandle, coords: Ints, rank: Int) -> Result {
    let (grid, _) = grid_of(comm)?;
    rank.set(grid.rank_at(&coords.values(grid.axes().len())?.map(i64::from).collect::<Vec<_>>())? as c_int);
    Ok(())
}

pub fn cart_shift(comm: CommHandle, direction: c_int, steps: c_int, source: Int, dest: Int) -> Result {
    let (grid, rank) = grid_of(comm)?;
    ensure!(direction >= 0, MPI_ERR_DIMS, "there is no direction {direction}: they count from 0");
    let [before, after] = grid.shift(rank, direction as usize, steps)?;
    source.set(or_null(before));
    dest.set(or_null(after));
    Ok(())
}

pub fn graph_create(
    comm: CommHandle,
    nnodes: c_int,
    index: Ints,
    edges: Ints,
    reorder: bool,
    new: New,
) -> Result {
    arrange(comm, graph(nnodes, index, edges), reorder, new)
}

pub fn graph_map(comm: CommHandle, nnodes: c_int, index: Ints, edges: Ints, rank: Int) -> Result {
    map(comm, graph(nnodes, index, edges), rank)
}

fn graph_of(comm: CommHandle) -> Result<&'static Graph> {
    match topology::of(&comm.get()?.core) {
        Some(Topology::Graph(graph)) => Ok(graph),
        _ => Err(topology::lacks("graph topology").into()),
    }
}

pub fn graphdims_get(comm: CommHandle, nnodes: Int, nedges: Int) -> Result {
    let lists = graph_of(comm)?.lists();
    nnodes.set(lists.len() as c_int);
    nedges.set(lists.iter().map(Vec::len).sum::<usize>() as c_int);
    Ok(())
}

pub fn graph_get(comm: CommHandle, maxindex: c_int, maxedges: c_int, index: Ints, edges: Ints) -> Result {
    let lists = graph_of(comm)?.lists();
    let ends = lists.iter().scan(0, |end, list| {
        *end += list.len() as c_int;
        Some(*end)
    });
    store(&index, argument::size(maxindex, "maxindex")?, ends)?;
    store(&edges, argument::size(maxedges, "maxedges")?, lists.iter().flat_map(|list| ints(list)))
}

pub fn graph_neighbors_count(comm: CommHandle, rank: c_int, count: Int) -> Result {
    count.set(graph_of(comm)?.neighbours(rank as usize)?.len() as c_int);
    Ok(())
}

pub fn graph_neighbors(comm: CommHandle, rank: c_int, most: c_int, neighbors: Ints) -> Result {
    store(&neighbors, argument::size(most, "maxneighbors")?, ints(graph_of(comm)?.neighbours(rank as usize)?))
}

fn neighbours(count: usize, ranks: &Ints, weights: &Ints) -> Result<Vec<Neighbour>> {
    let ranks = ranks.values(count)?.map(|rank| (rank != MPI_PROC_NULL).then_some(rank as usize));
    let is_empty = weights.is(MPI_WEIGHTS_EMPTY);
    ensure!(count == 0 || !is_empty, MPI_ERR_ARG, "MPI_WEIGHTS_EMPTY stands for no edges, not for {count}");
    let weights = if weights.is(MPI_UNWEIGHTED) { vec![1; count] } else { weights.sizes(count)? };
    Ok(ranks.zip(weights).map(|(rank, weight)| Neighbour { rank, weight: weight as u32 }).collect())
}

fn connect(
    comm: CommHandle,
    reorder: bool,
    new: New,
    edges: impl FnOnce(u32, u32) -> Result<Edges>,
) -> Result {
    new.set(MPI_COMM_NULL);
    let comm = comm.get()?.intra()?;
    let edges = edges(comm.core.size(), comm.core.rank());
    new.set(comm.adopt(Some(comm.engine.connect(&comm.core, edges, reorder)?))?);
    Ok(())
}

pub fn dist_graph_create(
    comm: CommHandle,
    count: c_int,
    sources: Ints,
    degrees: Ints,
    destinations: Ints,
    weights: Ints,
    info: InfoHandle,
    reorder: bool,
    new: New,
) -> Result {
    connect(comm, reorder, new, |size, _| {
        info.check_hints()?;
        let degrees = degrees.sizes(argument::size(count, "n")?)?;
        let ends = neighbours(degrees.iter().sum(), &destinations, &weights)?;
        let starts = sources.values(degrees.len())?.zip(degrees);
        let starts = starts.flat_map(|(source, degree)| std::iter::repeat_n(source as usize, degree));
        let entries = Entry::of_edges(size, starts.zip(ends))?;
        Ok(Edges { entries, are_own: false, is_weighted: !weights.is(MPI_UNWEIGHTED) })
    })
}

pub fn dist_graph_create_adjacent(
    comm: CommHandle,
    indegree: c_int,
    sources: Ints,
    sourceweights: Ints,
    outdegree: c_int,
    destinations: Ints,
    destweights: Ints,
    info: InfoHandle,
    reorder: bool,
    new: New,
) -> Result {
    connect(comm, reorder, new, |size, rank| {
        info.check_hints()?;
        let lists = Neighbours {
            sources: neighbours(argument::size(indegree, "indegree")?, &sources, &sourceweights)?,
            destinations: neighbours(argument::size(outdegree, "outdegree")?, &destinations, &destweights)?,
        };
        let [plain_in, plain_out] = [sourceweights, destweights].map(|weights| weights.is(MPI_UNWEIGHTED));
        let agrees = plain_in == plain_out || indegree == 0 || outdegree == 0;
        ensure!(agrees, MPI_ERR_ARG, "MPI_UNWEIGHTED must stand for both lists of weights, or for neither");
        let is_weighted = if indegree > 0 { !plain_in } else { !plain_out };
        Ok(Edges { entries: Entry::of_rank(size, rank, &lists)?, are_own: true, is_weighted })
    })
}

fn neighbours_of(comm: CommHandle) -> Result<(&'static Neighbours, bool)> {
    match topology::of(&comm.get()?.core) {
        Some(Topology::Distributed { neighbours, is_weighted }) => Ok((neighbours, *is_weighted)),
        _ => Err(topology::lacks("distributed graph topology").into()),
    }
}

pub fn dist_graph_neighbors_count(
    comm: CommHandle,
    indegree: Int,
    outdegree: Int,
    weighted: &Flag,
) -> Result {
    let (lists, is_weighted) = neighbours_of(comm)?;
    indegree.set(lists.sources.len() as c_int);
    outdegree.set(lists.destinations.len() as c_int);
    weighted.set(is_weighted.into());
    Ok(())
}

pub fn dist_graph_neighbors(
    comm: CommHandle,
    maxindegree: c_int,
    sources: Ints,
    sourceweights: Ints,
    maxoutdegree: c_int,
    destinations: Ints,
    destweights: Ints,
) -> Result {
    let (lists, is_weighted) = neighbours_of(comm)?;
    for (list, room, ranks, weights) in [
        (&lists.sources, argument::size(maxindegree, "maxindegree")?, sources, sourceweights),
        (&lists.destinations, argument::size(maxoutdegree, "maxoutdegree")?, destinations, destweights),
    ] {
        store(&ranks, room, list.iter().map(|far| or_null(far.rank)))?;
        if is_weighted && !weights.is(MPI_UNWEIGHTED) && !weights.is(MPI_WEIGHTS_EMPTY) {
            store(&weights, room, list.iter().map(|far| far.weight.cast_signed()))?;
        }
    }
    Ok(())
}
