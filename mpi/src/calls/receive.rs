//! Receives and probes.

use tagrail::datatype::Target;
use tagrail::engine::{Engine, Request};
use tagrail::tagged::{self, Pattern};

use super::send::plainly;
use super::*;
use crate::objects::communicator::{Communicator, rank_in};
use crate::objects::message::Probed;
use crate::objects::request::{self, FROM_NOBODY, Report};
use crate::objects::tracked::{Activity, Tracked};

/// Reports what a blocking receive found; `None` for one from `MPI_PROC_NULL`.
#[inline(always)]
pub(super) fn conclude(
    comm: &Communicator,
    found: Option<tagged::Status>,
    status: Option<&Status>,
) -> Result {
    let Some(found) = found else {
        Report::NOBODY.store(status);
        return Ok(());
    };
    if status.is_some() {
        Report::new(rank_in(comm.core.addressees(), found.source), found).store(status);
    }
    Ok(found.check().map(drop)?)
}

#[inline(always)]
pub(super) fn post(engine: &Engine, pattern: Option<Pattern>, into: Target) -> Result<Option<Request>> {
    Ok(pattern.map(|pattern| engine.post_receive(pattern, into)).transpose()?)
}

#[inline(always)]
pub fn recv(
    buf: Buffer,
    count: i64,
    datatype: DatatypeHandle,
    source: c_int,
    tag: c_int,
    comm: CommHandle,
    status: Option<&Status>,
) -> Result {
    if let Some((engine, from, into)) = plainly(buf, count, datatype, source, tag, comm) {
        let found = engine.receive(from.into(), into.into())?;
        Report::new(source, found).store(status);
        return Ok(found.check().map(drop)?);
    }
    any_recv(buf, count, datatype, source, tag, comm, status)
}

#[inline(never)]
fn any_recv(
    buf: Buffer,
    count: i64,
    datatype: DatatypeHandle,
    source: c_int,
    tag: c_int,
    comm: CommHandle,
    status: Option<&Status>,
) -> Result {
    let comm = comm.get()?;
    let (pattern, into) = (comm.pattern(source, tag)?, datatype.target(buf, count)?);
    conclude(comm, pattern.map(|pattern| comm.engine.receive(pattern, into)).transpose()?, status)
}

#[inline(always)]
pub fn irecv(
    buf: Buffer,
    count: i64,
    datatype: DatatypeHandle,
    source: c_int,
    tag: c_int,
    comm: CommHandle,
    new: &Cell<RequestHandle>,
) -> Result {
    if let Some((engine, from, into)) = plainly(buf, count, datatype, source, tag, comm)
        && let Some(request) = engine.post_directly(from.into(), into)
    {
        new.set(request::direct(request, comm, source));
        return Ok(());
    }
    any_irecv(buf, count, datatype, source, tag, comm, new)
}

#[inline(never)]
fn any_irecv(
    buf: Buffer,
    count: i64,
    datatype: DatatypeHandle,
    source: c_int,
    tag: c_int,
    handle: CommHandle,
    new: &Cell<RequestHandle>,
) -> Result {
    let comm = handle.get()?;
    let Some(pattern) = comm.pattern(source, tag)? else {
        return datatype.target(buf, count).map(|_| new.set(FROM_NOBODY));
    };
    let request = comm.engine.post_receive(pattern, datatype.target(buf, count)?)?;
    let is_plain = source != MPI_ANY_SOURCE || comm.keeps_ranks;
    new.set(if is_plain { request::direct(request, handle, source) } else { with_group(request, comm)? });
    Ok(())
}

/// The request for a receive whose source only the communicator's group can name.
#[inline(never)]
fn with_group(request: Request, comm: &Communicator) -> Result<RequestHandle> {
    Tracked::once(comm.handle, Activity::receive(Some(request), comm.core.addressees()))
}

pub fn recv_init(
    buf: Buffer,
    count: i64,
    datatype: DatatypeHandle,
    source: c_int,
    tag: c_int,
    comm: CommHandle,
    new: &Cell<RequestHandle>,
) -> Result {
    let (pattern, into) = (comm.get()?.pattern(source, tag)?, datatype.target(buf, count)?);
    let group = comm.get()?.core.addressees().clone();
    let start = move |engine: &_| Ok(Activity::receive(post(engine, pattern, into.clone())?, &group));
    new.set(Tracked::persistent(comm, start)?);
    Ok(())
}

/// Every probe. With a `flag` it does not block, and with a `message` it claims what it finds.
fn look(
    source: c_int,
    tag: c_int,
    handle: CommHandle,
    flag: Option<&Flag>,
    message: Option<&Cell<MessageHandle>>,
    status: Option<&Status>,
) -> Result {
    let (engine, comm) = (engine()?, handle.get()?);
    let (report, claimed) = match comm.pattern(source, tag)? {
        None => (Some(Report::NOBODY), MPI_MESSAGE_NO_PROC),
        Some(pattern) => {
            let find = || match message {
                Some(_) => Ok(engine.claim(pattern)?.map(|(message, found)| (Some(message), found))),
                None => Ok(engine.probe(pattern)?.map(|found| (None, found))),
            };
            let found = match flag {
                Some(_) => completion::try_twice(engine, || Ok(find()?))?,
                None => Some(engine.wait_for_probe(pattern, find)?),
            };
            found.map_or(Ok((None, MPI_MESSAGE_NULL)), |(message, found)| describe(comm, message, found))?
        }
    };
    flag.inspect(|flag| flag.set(report.is_some().into()));
    message.inspect(|message| message.set(claimed));
    report.inspect(|report| report.store(status));
    Ok(())
}

fn describe(
    comm: &Communicator,
    message: Option<tagrail::engine::Message>,
    found: tagged::Status,
) -> Result<(Option<Report>, MessageHandle)> {
    let source = rank_in(comm.core.addressees(), found.source);
    let probed = message.map(|message| Probed { message, comm: comm.handle, source });
    let report = Report { bytes: found.length, ..Report::new(source, found) };
    Ok((Some(report), probed.map_or(Ok(MPI_MESSAGE_NULL), MessageHandle::register)?))
}

pub fn probe(source: c_int, tag: c_int, comm: CommHandle, status: Option<&Status>) -> Result {
    look(source, tag, comm, None, None, status)
}

pub fn iprobe(source: c_int, tag: c_int, comm: CommHandle, flag: &Flag, status: Option<&Status>) -> Result {
    look(source, tag, comm, Some(flag), None, status)
}

pub fn mprobe(
    source: c_int,
    tag: c_int,
    comm: CommHandle,
    message: &Cell<MessageHandle>,
    status: Option<&Status>,
) -> Result {
    look(source, tag, comm, None, Some(message), status)
}

pub fn improbe(
    source: c_int,
    tag: c_int,
    comm: CommHandle,
    flag: &Flag,
    message: &Cell<MessageHandle>,
    status: Option<&Status>,
) -> Result {
    look(source, tag, comm, Some(flag), Some(message), status)
}

pub fn imrecv(
    buf: Buffer,
    count: i64,
    datatype: DatatypeHandle,
    message: &Cell<MessageHandle>,
    new: &Cell<RequestHandle>,
) -> Result {
    let (engine, probed) = (engine()?, message.get().get()?);
    let comm = probed.map_or(MPI_COMM_NULL, |probed| probed.comm);
    let into = datatype.target(buf, count).map_err(|failure| failure.on(comm))?;
    message.replace(MPI_MESSAGE_NULL).free()?;
    new.set(match probed {
        Some(probed) => request::direct(engine.receive_claimed(probed.message, into)?, comm, probed.source),
        None => FROM_NOBODY,
    });
    Ok(())
}

pub fn mrecv(
    buf: Buffer,
    count: i64,
    datatype: DatatypeHandle,
    message: &Cell<MessageHandle>,
    status: Option<&Status>,
) -> Result {
    let request = Cell::new(MPI_REQUEST_NULL);
    imrecv(buf, count, datatype, message, &request)?;
    completion::wait(&request, status)
}
