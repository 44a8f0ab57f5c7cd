//! Neighbourhood collectives. Each function here checks its arguments, and `forms` runs what it gives.

use tagrail::collective::{Blocks, Exchange, Gift, Schedule};
use tagrail::datatype::Target;

use super::blocks::{blocks, row, typed_blocks};
use super::forms::Checked;
use super::*;
use crate::objects::communicator::Communicator;

type Planned = Result<Exchange<'static>>;

impl Checked for Exchange<'_> {
    #[inline(always)]
    fn plan(self, comm: &Communicator, _: bool) -> tagrail::Result<Schedule> {
        comm.core.team().exchange_with_neighbours(self)
    }

    #[inline(always)]
    fn run(self, comm: &Communicator) -> tagrail::Result<()> {
        comm.engine.exchange(&comm.core, self)
    }
}

/// `data` and `into` are given their number of blocks.
#[inline(always)]
fn exchange(
    comm: CommHandle,
    sendbuf: Buffer,
    data: impl FnOnce(u32) -> Result<Gift>,
    into: impl FnOnce(u32) -> Result<Blocks<Target>>,
) -> Planned {
    let routes @ [out, back] = tagrail::topology::routes(&comm.get()?.core)?;
    ensure!(!sendbuf.is(MPI_IN_PLACE), MPI_ERR_BUFFER, "a neighbourhood collective cannot work in place");
    Ok(Exchange { routes, data: data(out.blocks)?, into: into(back.blocks)? })
}

/// A rank with no destinations need not have a buffer.
#[inline(always)]
fn same(buffer: Buffer, count: i64, datatype: DatatypeHandle, destinations: u32) -> Result<Gift> {
    datatype.source(buffer, if destinations == 0 { count.min(0) } else { count }).map(Gift::Same)
}

#[inline(always)]
fn each(blocks: Blocks<Target>) -> Gift {
    Gift::Each(blocks.into_sources())
}

#[inline(always)]
pub fn allgather(
    sendbuf: Buffer,
    sendcount: i64,
    sendtype: DatatypeHandle,
    recvbuf: Buffer,
    recvcount: i64,
    recvtype: DatatypeHandle,
    comm: CommHandle,
) -> Planned {
    let data = |ranks| same(sendbuf, sendcount, sendtype, ranks);
    exchange(comm, sendbuf, data, |ranks| row(recvbuf, recvcount, recvtype, ranks))
}

#[inline(always)]
pub fn allgatherv(
    sendbuf: Buffer,
    sendcount: i64,
    sendtype: DatatypeHandle,
    recvbuf: Buffer,
    counts: Array<impl Integer>,
    displacements: Array<impl Integer>,
    recvtype: DatatypeHandle,
    comm: CommHandle,
) -> Planned {
    let data = |ranks| same(sendbuf, sendcount, sendtype, ranks);
    exchange(comm, sendbuf, data, |ranks| blocks(recvbuf, counts, displacements, recvtype, ranks))
}

#[inline(always)]
pub fn alltoall(
    sendbuf: Buffer,
    sendcount: i64,
    sendtype: DatatypeHandle,
    recvbuf: Buffer,
    recvcount: i64,
    recvtype: DatatypeHandle,
    comm: CommHandle,
) -> Planned {
    let data = |ranks| row(sendbuf, sendcount, sendtype, ranks).map(each);
    exchange(comm, sendbuf, data, |ranks| row(recvbuf, recvcount, recvtype, ranks))
}

#[inline(always)]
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
) -> Planned {
    let data = |ranks| blocks(sendbuf, sendcounts, sdispls, sendtype, ranks).map(each);
    exchange(comm, sendbuf, data, |ranks| blocks(recvbuf, recvcounts, rdispls, recvtype, ranks))
}

#[inline(always)]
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
) -> Planned {
    let data = |ranks| typed_blocks(sendbuf, sendcounts, sdispls, sendtypes, ranks).map(each);
    exchange(comm, sendbuf, data, |ranks| typed_blocks(recvbuf, recvcounts, rdispls, recvtypes, ranks))
}
