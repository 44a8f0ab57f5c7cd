//! Collectives. Each function here checks its arguments and plans a schedule, which `forms` then runs.

use tagrail::collective::Schedule;
use tagrail::datatype::{Source, Target};

use super::*;

/// A send buffer; `None` for `MPI_IN_PLACE`.
#[inline]
fn contribution(buffer: Buffer, count: i64, datatype: DatatypeHandle) -> Result<Option<Source>> {
    (!buffer.is(MPI_IN_PLACE)).then(|| datatype.source(buffer, count)).transpose()
}

/// A scatter's receive buffer; `None` for `MPI_IN_PLACE`.
fn share(buffer: Buffer, count: i64, datatype: DatatypeHandle) -> Result<Option<Target>> {
    (!buffer.is(MPI_IN_PLACE)).then(|| datatype.target(buffer, count)).transpose()
}

/// A buffer with `count` items for each of `ranks`.
fn row(buffer: Buffer, count: i64, datatype: DatatypeHandle, ranks: u32) -> Result<Target> {
    datatype.target(buffer, if count < 0 { count } else { count.saturating_mul(ranks.into()) })
}

/// A block for each of `ranks`, at displacements that count items.
fn blocks(
    buffer: Buffer,
    counts: Array<impl Integer>,
    displacements: Array<impl Integer>,
    datatype: DatatypeHandle,
    ranks: u32,
) -> Result<Vec<Target>> {
    let extent = datatype.committed()?.extent() as i64;
    let places = counts.values(ranks as usize)?.zip(displacements.values(ranks as usize)?);
    places
        .map(|(count, items)| block(buffer, extent.wrapping_mul(items.into()), count.into(), datatype))
        .collect()
}

/// A block of its own datatype for each of `ranks`, at displacements in bytes.
fn typed_blocks(
    buffer: Buffer,
    counts: Array<impl Integer>,
    displacements: Array<impl Integer>,
    types: Array<DatatypeHandle>,
    ranks: u32,
) -> Result<Vec<Target>> {
    let ranks = ranks as usize;
    let places = counts.values(ranks)?.zip(displacements.values(ranks)?).zip(types.values(ranks)?);
    places.map(|((count, offset), datatype)| block(buffer, offset.into(), count.into(), datatype)).collect()
}

fn block(buffer: Buffer, offset: i64, count: i64, datatype: DatatypeHandle) -> Result<Target> {
    // An offset would hide that the buffer is null or MPI_IN_PLACE.
    datatype.target(buffer, count)?;
    datatype.target(Buffer(buffer.0.wrapping_offset(offset as isize)), count)
}

fn sources(blocks: Vec<Target>) -> Vec<Source> {
    blocks.iter().map(Target::to_source).collect()
}

/// `into`, if the call will not overwrite what it has yet to send.
#[inline]
fn apart(sendbuf: Buffer, recvbuf: Buffer, into: Target) -> Result<Target> {
    let is_apart = sendbuf != recvbuf || sendbuf.is(MPI_BOTTOM) || into.bytes() == 0;
    ensure!(
        is_apart,
        MPI_ERR_BUFFER,
        "the send and receive buffers are the same; pass MPI_IN_PLACE as the first"
    );
    Ok(into)
}

pub fn barrier(comm: CommHandle) -> Result<Schedule> {
    Ok(comm.get()?.core.team().barrier())
}

pub fn bcast(
    buffer: Buffer,
    count: i64,
    datatype: DatatypeHandle,
    root: c_int,
    comm: CommHandle,
) -> Result<Schedule> {
    let comm = comm.get()?;
    Ok(comm.core.team().broadcast(comm.root(root)?, datatype.target(buffer, count)?)?)
}

pub fn reduce(
    sendbuf: Buffer,
    recvbuf: Buffer,
    count: i64,
    datatype: DatatypeHandle,
    op: OpHandle,
    root: c_int,
    comm: CommHandle,
) -> Result<Schedule> {
    let (comm, data) = (comm.get()?, contribution(sendbuf, count, datatype)?);
    let root = comm.root(root)?;
    let into = comm.at_root(root, || apart(sendbuf, recvbuf, datatype.target(recvbuf, count)?))?;
    Ok(comm.core.team().reduce(root, data, into.unwrap_or(Target::EMPTY), op.bind(datatype)?)?)
}

pub fn allreduce(
    sendbuf: Buffer,
    recvbuf: Buffer,
    count: i64,
    datatype: DatatypeHandle,
    op: OpHandle,
    comm: CommHandle,
) -> Result<Schedule> {
    let (comm, data) = (comm.get()?, contribution(sendbuf, count, datatype)?);
    let into = apart(sendbuf, recvbuf, datatype.target(recvbuf, count)?)?;
    Ok(comm.core.team().allreduce(data, into, op.bind(datatype)?)?)
}

pub fn gather(
    sendbuf: Buffer,
    sendcount: i64,
    sendtype: DatatypeHandle,
    recvbuf: Buffer,
    recvcount: i64,
    recvtype: DatatypeHandle,
    root: c_int,
    comm: CommHandle,
) -> Result<Schedule> {
    let (comm, data) = (comm.get()?, contribution(sendbuf, sendcount, sendtype)?);
    let root = comm.root(root)?;
    let into = comm.at_root(root, || row(recvbuf, recvcount, recvtype, comm.core.size()))?;
    Ok(comm.core.team().gather(root, data, into.unwrap_or(Target::EMPTY))?)
}

pub fn gatherv(
    sendbuf: Buffer,
    sendcount: i64,
    sendtype: DatatypeHandle,
    recvbuf: Buffer,
    counts: Array<impl Integer>,
    displacements: Array<impl Integer>,
    recvtype: DatatypeHandle,
    root: c_int,
    comm: CommHandle,
) -> Result<Schedule> {
    let (comm, data) = (comm.get()?, contribution(sendbuf, sendcount, sendtype)?);
    let root = comm.root(root)?;
    let into = comm.at_root(root, || blocks(recvbuf, counts, displacements, recvtype, comm.core.size()))?;
    Ok(comm.core.team().gather_varying(root, data, &into.unwrap_or_default())?)
}

pub fn scatter(
    sendbuf: Buffer,
    sendcount: i64,
    sendtype: DatatypeHandle,
    recvbuf: Buffer,
    recvcount: i64,
    recvtype: DatatypeHandle,
    root: c_int,
    comm: CommHandle,
) -> Result<Schedule> {
    let (comm, into) = (comm.get()?, share(recvbuf, recvcount, recvtype)?);
    let root = comm.root(root)?;
    let data = comm.at_root(root, || row(sendbuf, sendcount, sendtype, comm.core.size()))?;
    Ok(comm.core.team().scatter(root, data.unwrap_or(Target::EMPTY).to_source(), into)?)
}

pub fn scatterv(
    sendbuf: Buffer,
    counts: Array<impl Integer>,
    displacements: Array<impl Integer>,
    sendtype: DatatypeHandle,
    recvbuf: Buffer,
    recvcount: i64,
    recvtype: DatatypeHandle,
    root: c_int,
    comm: CommHandle,
) -> Result<Schedule> {
    let (comm, into) = (comm.get()?, share(recvbuf, recvcount, recvtype)?);
    let root = comm.root(root)?;
    let data = comm.at_root(root, || blocks(sendbuf, counts, displacements, sendtype, comm.core.size()))?;
    Ok(comm.core.team().scatter_varying(root, &sources(data.unwrap_or_default()), into)?)
}

pub fn allgather(
    sendbuf: Buffer,
    sendcount: i64,
    sendtype: DatatypeHandle,
    recvbuf: Buffer,
    recvcount: i64,
    recvtype: DatatypeHandle,
    comm: CommHandle,
) -> Result<Schedule> {
    let (comm, data) = (&comm.get()?.core, contribution(sendbuf, sendcount, sendtype)?);
    Ok(comm.team().allgather(data, row(recvbuf, recvcount, recvtype, comm.size())?)?)
}

pub fn allgatherv(
    sendbuf: Buffer,
    sendcount: i64,
    sendtype: DatatypeHandle,
    recvbuf: Buffer,
    counts: Array<impl Integer>,
    displacements: Array<impl Integer>,
    recvtype: DatatypeHandle,
    comm: CommHandle,
) -> Result<Schedule> {
    let (comm, data) = (&comm.get()?.core, contribution(sendbuf, sendcount, sendtype)?);
    Ok(comm
        .team()
        .allgather_varying(data, &blocks(recvbuf, counts, displacements, recvtype, comm.size())?)?)
}

pub fn alltoall(
    sendbuf: Buffer,
    sendcount: i64,
    sendtype: DatatypeHandle,
    recvbuf: Buffer,
    recvcount: i64,
    recvtype: DatatypeHandle,
    comm: CommHandle,
) -> Result<Schedule> {
    let comm = &comm.get()?.core;
    let data =
        (!sendbuf.is(MPI_IN_PLACE)).then(|| row(sendbuf, sendcount, sendtype, comm.size())).transpose()?;
    let into = apart(sendbuf, recvbuf, row(recvbuf, recvcount, recvtype, comm.size())?)?;
    Ok(comm.team().alltoall(data.as_ref().map(Target::to_source), into)?)
}

pub fn alltoallv<N: Integer, D: Integer>(
    sendbuf: Buffer,
    sendcounts: Array<N>,
    sdispls: Array<D>,
    sendtype: DatatypeHandle,
    recvbuf: Buffer,
    recvcounts: Array<N>,
    rdispls: Array<D>,
    recvtype: DatatypeHandle,
    comm: CommHandle,
) -> Result<Schedule> {
    let comm = &comm.get()?.core;
    let data =
        (!sendbuf.is(MPI_IN_PLACE)).then(|| blocks(sendbuf, sendcounts, sdispls, sendtype, comm.size()));
    let into = blocks(recvbuf, recvcounts, rdispls, recvtype, comm.size())?;
    Ok(comm.team().alltoall_varying(data.transpose()?.map(sources).as_deref(), &into)?)
}

pub fn alltoallw<N: Integer, D: Integer>(
    sendbuf: Buffer,
    sendcounts: Array<N>,
    sdispls: Array<D>,
    sendtypes: Array<DatatypeHandle>,
    recvbuf: Buffer,
    recvcounts: Array<N>,
    rdispls: Array<D>,
    recvtypes: Array<DatatypeHandle>,
    comm: CommHandle,
) -> Result<Schedule> {
    let comm = &comm.get()?.core;
    let data = (!sendbuf.is(MPI_IN_PLACE))
        .then(|| typed_blocks(sendbuf, sendcounts, sdispls, sendtypes, comm.size()));
    let into = typed_blocks(recvbuf, recvcounts, rdispls, recvtypes, comm.size())?;
    Ok(comm.team().alltoall_varying(data.transpose()?.map(sources).as_deref(), &into)?)
}
