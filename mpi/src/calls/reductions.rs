//! Collectives that combine data. Each function here checks its arguments, and `forms` runs what it gives.

use tagrail::collective::{Collective, Cuts};
use tagrail::datatype::Target;

use super::blocks::{check_apart, contribution};
use super::collectives::Role;
use super::*;

#[inline(always)]
pub fn reduce(
    sendbuf: Buffer,
    recvbuf: Buffer,
    count: i64,
    datatype: DatatypeHandle,
    op: OpHandle,
    root: c_int,
    comm: CommHandle,
) -> Result<Collective> {
    let role = Role::new(comm, root)?;
    let (root, data) = (role.root, role.data(sendbuf, count, datatype)?);
    if role.is_root && role.has_own {
        check_apart(sendbuf, recvbuf, count)?;
    }
    let into = if role.is_root { datatype.target(recvbuf, count)? } else { Target::EMPTY };
    // The ranks beside an intercommunicator's root may pass anything.
    let reduction = if role.is_root || role.has_own { op.bind(datatype) } else { MPI_BOR.bind(MPI_BYTE) }?;
    Ok(Collective::Reduce { root, data, into, reduction })
}

#[inline(always)]
pub fn allreduce(
    sendbuf: Buffer,
    recvbuf: Buffer,
    count: i64,
    datatype: DatatypeHandle,
    op: OpHandle,
    _: CommHandle,
) -> Result<Collective> {
    let (data, into) = (contribution(sendbuf, count, datatype)?, datatype.target(recvbuf, count)?);
    check_apart(sendbuf, recvbuf, count)?;
    Ok(Collective::Allreduce { data, into, reduction: op.bind(datatype)? })
}

#[inline(always)]
pub fn scan(
    sendbuf: Buffer,
    recvbuf: Buffer,
    count: i64,
    datatype: DatatypeHandle,
    op: OpHandle,
    _: CommHandle,
) -> Result<Collective> {
    let (data, into) = (contribution(sendbuf, count, datatype)?, datatype.target(recvbuf, count)?);
    check_apart(sendbuf, recvbuf, count)?;
    Ok(Collective::Scan { is_inclusive: true, data, into, reduction: op.bind(datatype)? })
}

#[inline(always)]
pub fn exscan(
    sendbuf: Buffer,
    recvbuf: Buffer,
    count: i64,
    datatype: DatatypeHandle,
    op: OpHandle,
    comm: CommHandle,
) -> Result<Collective> {
    let data = contribution(sendbuf, count, datatype)?;
    check_apart(sendbuf, recvbuf, count)?;
    let is_used = data.is_none() || comm.get()?.core.rank() > 0;
    let into = if is_used { datatype.target(recvbuf, count)? } else { Target::EMPTY };
    Ok(Collective::Scan { is_inclusive: false, data, into, reduction: op.bind(datatype)? })
}

#[inline(always)]
pub fn reduce_scatter_block(
    sendbuf: Buffer,
    recvbuf: Buffer,
    count: i64,
    datatype: DatatypeHandle,
    op: OpHandle,
    comm: CommHandle,
) -> Result<Collective> {
    let (ranks, into) = (comm.get()?.core.size(), datatype.target(recvbuf, count)?);
    check_apart(sendbuf, recvbuf, count)?;
    let data = datatype.source(values(sendbuf, recvbuf, comm)?, count.saturating_mul(ranks.into()))?;
    Ok(Collective::ReduceScatter {
        data,
        cuts: Cuts::Even(into.bytes()),
        into,
        reduction: op.bind(datatype)?,
    })
}

#[inline(always)]
pub fn reduce_scatter(
    sendbuf: Buffer,
    recvbuf: Buffer,
    counts: Array<impl Integer>,
    datatype: DatatypeHandle,
    op: OpHandle,
    comm: CommHandle,
) -> Result<Collective> {
    let (core, reduction) = (&comm.get()?.core, op.bind(datatype)?);
    let counts = counts.values(core.size() as usize)?;
    let total = counts.clone().try_fold(0_i64, |total, count| {
        argument::count(count, "recvcounts").map(|_| total.saturating_add(count.into()))
    })?;
    let own = counts.clone().nth(core.rank() as usize).map_or(0, Into::into);
    check_apart(sendbuf, recvbuf, own)?;
    let (data, size) =
        (datatype.source(values(sendbuf, recvbuf, comm)?, total)?, datatype.committed()?.size());
    let cuts = Cuts::between(counts.map(|count| count.into() as usize * size));
    Ok(Collective::ReduceScatter { data, cuts, into: datatype.target(recvbuf, own)?, reduction })
}

/// Where a reduce_scatter finds its values.
#[inline(always)]
fn values(sendbuf: Buffer, recvbuf: Buffer, comm: CommHandle) -> Result<Buffer> {
    Ok(if sendbuf.is(MPI_IN_PLACE) && comm.get()?.core.remote().is_none() { recvbuf } else { sendbuf })
}
