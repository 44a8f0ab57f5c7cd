//! Partitioned sends and receives.

use std::sync::Arc;

use tagrail::engine::{Partitioned, Side};

use super::*;
use crate::objects::request::{self, Report};
use crate::objects::tracked::{Activity, Kind, Tracked};

/// `side` makes the memory of so many items.
fn set_up(
    (partitions, count): (c_int, i64),
    side: impl FnOnce(i64) -> Result<Side>,
    (rank, tag, handle): (c_int, c_int, CommHandle),
    info: InfoHandle,
) -> Result<RequestHandle> {
    let (comm, parts) = (handle.get()?, argument::size(partitions, "partitions")?);
    info.check_hints()?;
    let items = (argument::count(count, "count")? as i64).checked_mul(partitions.into());
    let side = side(
        items.ok_or_else(|| failure!(MPI_ERR_COUNT, "{parts} partitions of {count} items are too many"))?,
    )?;
    ensure!(rank != MPI_ANY_SOURCE, MPI_ERR_RANK, "a partitioned message cannot have MPI_ANY_SOURCE");
    ensure!(tag != MPI_ANY_TAG, MPI_ERR_TAG, "a partitioned message cannot have MPI_ANY_TAG");
    let is_send = matches!(side, Side::Send(_));
    let address = comm.envelope(rank, tag)?.map(|address| comm.core.pair(address, is_send)).transpose()?;
    let report = match address {
        _ if is_send => Report::EMPTY,
        Some(_) => Report { source: rank, tag, ..Report::EMPTY },
        None => Report::NOBODY,
    };
    let operation = Arc::new(Partitioned::new(address, side, parts));
    Tracked::persistent_of(Kind::Partitioned(operation.clone()), handle, move |engine| {
        operation.start(engine)?;
        let operation = operation.clone();
        Ok(Activity::reporting(move |engine| {
            Ok(operation.take(engine).transpose()?.map(|bytes| Report { bytes, ..report }))
        }))
    })
}

pub fn psend_init(
    buf: Buffer,
    partitions: c_int,
    count: i64,
    datatype: DatatypeHandle,
    dest: c_int,
    tag: c_int,
    comm: CommHandle,
    info: InfoHandle,
    new: &Cell<RequestHandle>,
) -> Result {
    let side = |items| datatype.source(buf, items).map(Side::Send);
    set_up((partitions, count), side, (dest, tag, comm), info).map(|request| new.set(request))
}

pub fn precv_init(
    buf: Buffer,
    partitions: c_int,
    count: i64,
    datatype: DatatypeHandle,
    source: c_int,
    tag: c_int,
    comm: CommHandle,
    info: InfoHandle,
    new: &Cell<RequestHandle>,
) -> Result {
    let side = |items| datatype.target(buf, items).map(Side::Receive);
    set_up((partitions, count), side, (source, tag, comm), info).map(|request| new.set(request))
}

/// Runs `act` on the operation of `request`, whose communicator gets any failure.
fn with(request: RequestHandle, act: impl FnOnce(&Partitioned) -> Result) -> Result {
    match request::tracked(request)? {
        Some(Tracked { kind: Kind::Partitioned(operation), comm, .. }) => {
            act(operation).map_err(|failure| failure.on(*comm))
        }
        _ => Err(failure!(MPI_ERR_REQUEST, "the request is not partitioned")),
    }
}

pub fn pready(partition: c_int, request: RequestHandle) -> Result {
    pready_range(partition, partition, request)
}

pub fn pready_range(low: c_int, high: c_int, request: RequestHandle) -> Result {
    with(request, |send| {
        let first = argument::size(low, "partition")?;
        ensure!(low <= high, MPI_ERR_ARG, "the partitions from {low} to {high} run backwards");
        Ok(send.ready(engine()?, first..=high as usize)?)
    })
}

pub fn pready_list(length: c_int, partitions: Array<c_int>, request: RequestHandle) -> Result {
    with(request, |send| {
        Ok(send.ready(engine()?, partitions.sizes(argument::count(length, "length")?)?.into_iter())?)
    })
}

pub fn parrived(request: RequestHandle, partition: c_int, flag: &Flag) -> Result {
    let engine = engine()?;
    flag.set(1);
    if request == MPI_REQUEST_NULL {
        return Ok(());
    }
    with(request, |receive| {
        let partition = argument::size(partition, "partition")?;
        let look = || Ok(receive.has_arrived(engine, partition)?.then_some(()));
        flag.set(completion::try_twice(engine, look)?.is_some().into());
        Ok(())
    })
}
