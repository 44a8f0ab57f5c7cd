//! The buffers of collectives, from C's arguments.

use tagrail::collective::Blocks;
use tagrail::datatype::{Source, Target};

use super::*;

/// A send buffer; `None` for `MPI_IN_PLACE`.
#[inline(always)]
pub fn contribution(buffer: Buffer, count: i64, datatype: DatatypeHandle) -> Result<Option<Source>> {
    (!buffer.is(MPI_IN_PLACE)).then(|| datatype.source(buffer, count)).transpose()
}

/// A scatter's receive buffer; `None` for `MPI_IN_PLACE`.
#[inline(always)]
pub fn share(buffer: Buffer, count: i64, datatype: DatatypeHandle) -> Result<Option<Target>> {
    (!buffer.is(MPI_IN_PLACE)).then(|| datatype.target(buffer, count)).transpose()
}

/// A buffer with `count` items for each of `ranks`.
#[inline(always)]
pub fn row(buffer: Buffer, count: i64, datatype: DatatypeHandle, ranks: u32) -> Result<Blocks<Target>> {
    let all = datatype.target(buffer, if count < 0 { count } else { count.saturating_mul(ranks.into()) })?;
    Ok(Blocks::even(all, ranks))
}

/// A block for each of `ranks`, at displacements that count items.
pub fn blocks(
    buffer: Buffer,
    counts: Array<impl Integer>,
    displacements: Array<impl Integer>,
    datatype: DatatypeHandle,
    ranks: u32,
) -> Result<Blocks<Target>> {
    let extent = datatype.committed()?.extent() as i64;
    let places = counts.values(ranks as usize)?.zip(displacements.values(ranks as usize)?);
    list(
        places.map(|(count, items)| block(buffer, extent.wrapping_mul(items.into()), count.into(), datatype)),
    )
}

/// A block of its own datatype for each of `ranks`, at displacements in bytes.
pub fn typed_blocks(
    buffer: Buffer,
    counts: Array<impl Integer>,
    displacements: Array<impl Integer>,
    types: Array<DatatypeHandle>,
    ranks: u32,
) -> Result<Blocks<Target>> {
    let ranks = ranks as usize;
    let places = counts.values(ranks)?.zip(displacements.values(ranks)?).zip(types.values(ranks)?);
    list(places.map(|((count, offset), datatype)| block(buffer, offset.into(), count.into(), datatype)))
}

#[inline(always)]
fn block(buffer: Buffer, offset: i64, count: i64, datatype: DatatypeHandle) -> Result<Target> {
    // From MPI_BOTTOM, an offset past the first page is an address.
    if buffer.is(MPI_BOTTOM) && offset >= 4096 {
        return datatype.target(Buffer(std::ptr::with_exposed_provenance_mut(offset as usize)), count);
    }
    // An offset would hide that the buffer is null or MPI_IN_PLACE.
    datatype.target(buffer, count)?;
    datatype.target(Buffer(buffer.0.wrapping_offset(offset as isize)), count)
}

#[inline(always)]
fn list(blocks: impl ExactSizeIterator<Item = Result<Target>>) -> Result<Blocks<Target>> {
    let mut list = Vec::with_capacity(blocks.len());
    for block in blocks {
        list.push(block?);
    }
    Ok(Blocks::Listed(list))
}

#[inline(always)]
pub fn are_apart(one: Buffer, other: Buffer, count: i64) -> bool {
    one != other || one.is(MPI_BOTTOM) || count == 0
}

/// Refuses a call that would overwrite what it has yet to send.
#[inline(always)]
pub fn check_apart(sendbuf: Buffer, recvbuf: Buffer, count: i64) -> Result {
    ensure!(
        are_apart(sendbuf, recvbuf, count),
        MPI_ERR_BUFFER,
        "the send and receive buffers are the same; pass MPI_IN_PLACE as the first"
    );
    Ok(())
}
