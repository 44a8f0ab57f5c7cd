//! Collectives that move data. Each function here checks its arguments, and `forms` runs what it gives.

use tagrail::collective::{Blocks, Collective, ROOT_BESIDE, ROOT_HERE};
use tagrail::datatype::{Source, Target};

use super::blocks::{blocks, check_apart, contribution, row, share, typed_blocks};
use super::*;

/// Which of its arguments a rank uses in a collective with a root.
pub struct Role {
    pub root: u32,
    /// Those for the data of all ranks.
    pub is_root: bool,
    /// Those for data of its own.
    pub has_own: bool,
    partners: u32,
}

impl Role {
    #[inline(always)]
    pub fn new(comm: CommHandle, root: c_int) -> Result<Self> {
        let comm = comm.get()?;
        let (root, is_root, has_own) = match (comm.core.remote(), root) {
            (None, _) => (comm.root(root)?, root.cast_unsigned() == comm.core.rank(), true),
            (Some(_), MPI_ROOT) => (ROOT_HERE, true, false),
            (Some(_), MPI_PROC_NULL) => (ROOT_BESIDE, false, false),
            (Some(_), _) => (comm.root(root)?, false, true),
        };
        Ok(Self { root, is_root, has_own, partners: comm.core.addressees().size() })
    }

    #[inline(always)]
    pub fn data(&self, buffer: Buffer, count: i64, datatype: DatatypeHandle) -> Result<Option<Source>> {
        if self.has_own { contribution(buffer, count, datatype) } else { Ok(Some(Source::EMPTY)) }
    }

    #[inline(always)]
    fn room(&self, buffer: Buffer, count: i64, datatype: DatatypeHandle) -> Result<Option<Target>> {
        if self.has_own { share(buffer, count, datatype) } else { Ok(Some(Target::EMPTY)) }
    }

    #[inline(always)]
    fn row(&self, buffer: Buffer, count: i64, datatype: DatatypeHandle) -> Result<Blocks<Target>> {
        if self.is_root {
            row(buffer, count, datatype, self.partners)
        } else {
            Ok(Blocks::even(Target::EMPTY, 1))
        }
    }

    #[inline(always)]
    fn list(&self, list: impl FnOnce(u32) -> Result<Blocks<Target>>) -> Result<Blocks<Target>> {
        if self.is_root { list(self.partners) } else { Ok(Blocks::Listed(Vec::new())) }
    }
}

/// How many ranks a rank has a block for.
#[inline(always)]
fn partners(comm: CommHandle) -> Result<u32> {
    Ok(comm.get()?.core.addressees().size())
}

/// The blocks that an alltoall sends; `None` for `MPI_IN_PLACE`.
#[inline(always)]
fn sent(buffer: Buffer, blocks: impl FnOnce() -> Result<Blocks<Target>>) -> Result<Option<Blocks<Source>>> {
    Ok(if buffer.is(MPI_IN_PLACE) { None } else { Some(blocks()?.into_sources()) })
}

#[inline(always)]
pub fn barrier(_: CommHandle) -> Result<Collective> {
    Ok(Collective::Barrier)
}

#[inline(always)]
pub fn bcast(
    buffer: Buffer,
    count: i64,
    datatype: DatatypeHandle,
    root: c_int,
    comm: CommHandle,
) -> Result<Collective> {
    let Role { root, is_root, has_own, .. } = Role::new(comm, root)?;
    let data = if is_root || has_own { datatype.target(buffer, count)? } else { Target::EMPTY };
    Ok(Collective::Broadcast { root, data })
}

#[inline(always)]
pub fn gather(
    sendbuf: Buffer,
    sendcount: i64,
    sendtype: DatatypeHandle,
    recvbuf: Buffer,
    recvcount: i64,
    recvtype: DatatypeHandle,
    root: c_int,
    comm: CommHandle,
) -> Result<Collective> {
    let role = Role::new(comm, root)?;
    let (data, into) = (role.data(sendbuf, sendcount, sendtype)?, role.row(recvbuf, recvcount, recvtype)?);
    Ok(Collective::Gather { root: role.root, data, into })
}

#[inline(always)]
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
) -> Result<Collective> {
    let role = Role::new(comm, root)?;
    let into = role.list(|ranks| blocks(recvbuf, counts, displacements, recvtype, ranks))?;
    Ok(Collective::Gather { root: role.root, data: role.data(sendbuf, sendcount, sendtype)?, into })
}

#[inline(always)]
pub fn scatter(
    sendbuf: Buffer,
    sendcount: i64,
    sendtype: DatatypeHandle,
    recvbuf: Buffer,
    recvcount: i64,
    recvtype: DatatypeHandle,
    root: c_int,
    comm: CommHandle,
) -> Result<Collective> {
    let role = Role::new(comm, root)?;
    let (data, into) = (role.row(sendbuf, sendcount, sendtype)?, role.room(recvbuf, recvcount, recvtype)?);
    Ok(Collective::Scatter { root: role.root, data: data.into_sources(), into })
}

#[inline(always)]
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
) -> Result<Collective> {
    let role = Role::new(comm, root)?;
    let data = role.list(|ranks| blocks(sendbuf, counts, displacements, sendtype, ranks))?.into_sources();
    Ok(Collective::Scatter { root: role.root, data, into: role.room(recvbuf, recvcount, recvtype)? })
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
) -> Result<Collective> {
    let into = row(recvbuf, recvcount, recvtype, partners(comm)?)?;
    Ok(Collective::Allgather { data: contribution(sendbuf, sendcount, sendtype)?, into })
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
) -> Result<Collective> {
    let into = blocks(recvbuf, counts, displacements, recvtype, partners(comm)?)?;
    Ok(Collective::Allgather { data: contribution(sendbuf, sendcount, sendtype)?, into })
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
) -> Result<Collective> {
    let ranks = partners(comm)?;
    check_apart(sendbuf, recvbuf, recvcount)?;
    let data = sent(sendbuf, || row(sendbuf, sendcount, sendtype, ranks))?;
    Ok(Collective::Alltoall { data, into: row(recvbuf, recvcount, recvtype, ranks)? })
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
) -> Result<Collective> {
    let ranks = partners(comm)?;
    let data = sent(sendbuf, || blocks(sendbuf, sendcounts, sdispls, sendtype, ranks))?;
    Ok(Collective::Alltoall { data, into: blocks(recvbuf, recvcounts, rdispls, recvtype, ranks)? })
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
) -> Result<Collective> {
    let ranks = partners(comm)?;
    let data = sent(sendbuf, || typed_blocks(sendbuf, sendcounts, sdispls, sendtypes, ranks))?;
    Ok(Collective::Alltoall { data, into: typed_blocks(recvbuf, recvcounts, rdispls, recvtypes, ranks)? })
}
