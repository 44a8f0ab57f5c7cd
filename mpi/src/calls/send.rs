//! Sends in every mode and form, and the calls that send and receive at once. A ready send is a standard one.

use std::sync::Arc;

use tagrail::datatype::{Source, Target};
use tagrail::engine::{Engine, Receipt, Request, Sending};
use tagrail::memory::Region;
use tagrail::tagged::{Envelope, Mode, Pattern};

use super::receive::{conclude, post, recv};
use super::*;
use crate::objects::communicator::Communicator;
use crate::objects::request;
use crate::objects::tracked::{Activity, Tracked};

const fn mode(synchronous: bool) -> Mode {
    if synchronous { Mode::Synchronous } else { Mode::Standard }
}

#[inline(always)]
fn start(engine: &Engine, to: Option<Envelope>, data: Source, mode: Mode) -> Result<Option<Request>> {
    Ok(to.map_or(Ok(None), |to| engine.start_send(to, data, mode))?)
}

/// A buffered send that has a request.
fn buffered(comm: Arc<Communicator>, to: Option<Envelope>, data: Source) -> Result<Activity> {
    let Some(to) = to else { return Ok(Activity::default()) };
    let ticket = comm.send_buffer().send(comm.engine, to, data)?;
    Ok(Activity::sent(move |engine| comm.send_buffer().recall(engine, ticket)))
}

/// The arguments of a send or a receive, if they are of the common kind: valid, and with no wildcard or gaps.
#[inline(always)]
pub(super) fn plainly(
    buf: Buffer,
    count: i64,
    datatype: DatatypeHandle,
    rank: c_int,
    tag: c_int,
    comm: CommHandle,
) -> Option<(&'static Engine, Envelope, Region)> {
    let comm = comm.shortcut()?;
    Some((comm.engine, comm.address(rank, tag)?, datatype.plain(buf, count)?))
}

#[inline(always)]
pub fn send<const SYNCHRONOUS: bool>(
    buf: Buffer,
    count: i64,
    datatype: DatatypeHandle,
    dest: c_int,
    tag: c_int,
    comm: CommHandle,
) -> Result {
    match plainly(buf, count, datatype, dest, tag, comm) {
        Some((engine, to, data)) if !SYNCHRONOUS && engine.send_directly(to, data) => Ok(()),
        _ => any_send::<SYNCHRONOUS>(buf, count, datatype, dest, tag, comm),
    }
}

#[inline(never)]
fn any_send<const SYNCHRONOUS: bool>(
    buf: Buffer,
    count: i64,
    datatype: DatatypeHandle,
    dest: c_int,
    tag: c_int,
    comm: CommHandle,
) -> Result {
    let comm = comm.get()?;
    let Some(to) = comm.envelope(dest, tag)? else { return datatype.source(buf, count).map(drop) };
    Ok(comm.engine.send(to, datatype.source(buf, count)?, mode(SYNCHRONOUS))?)
}

#[inline(always)]
pub fn isend<const SYNCHRONOUS: bool>(
    buf: Buffer,
    count: i64,
    datatype: DatatypeHandle,
    dest: c_int,
    tag: c_int,
    comm: CommHandle,
    new: &Cell<RequestHandle>,
) -> Result {
    match plainly(buf, count, datatype, dest, tag, comm) {
        Some((engine, to, data)) if !SYNCHRONOUS && let Some(receipt) = engine.start_directly(to, data) => {
            new.set(request::sending(Sending::Gone(receipt), comm));
            Ok(())
        }
        _ => any_isend::<SYNCHRONOUS>(buf, count, datatype, dest, tag, comm, new),
    }
}

#[inline(never)]
fn any_isend<const SYNCHRONOUS: bool>(
    buf: Buffer,
    count: i64,
    datatype: DatatypeHandle,
    dest: c_int,
    tag: c_int,
    comm: CommHandle,
    new: &Cell<RequestHandle>,
) -> Result {
    let comm = comm.get()?;
    let sending = match comm.envelope(dest, tag)? {
        Some(to) => comm.engine.start_recallable(to, datatype.source(buf, count)?, mode(SYNCHRONOUS))?,
        None => datatype.source(buf, count).map(|_| Sending::Gone(Receipt::VOID))?,
    };
    new.set(request::sending(sending, comm.handle));
    Ok(())
}

pub fn send_init<const SYNCHRONOUS: bool>(
    buf: Buffer,
    count: i64,
    datatype: DatatypeHandle,
    dest: c_int,
    tag: c_int,
    comm: CommHandle,
    new: &Cell<RequestHandle>,
) -> Result {
    let (to, data) = (comm.get()?.envelope(dest, tag)?, datatype.source(buf, count)?);
    new.set(Tracked::persistent(comm, move |engine| {
        let Some(to) = to else { return Ok(Activity::default()) };
        Ok(Activity::send(engine.start_recallable(to, data.clone(), mode(SYNCHRONOUS))?))
    })?);
    Ok(())
}

pub fn bsend(
    buf: Buffer,
    count: i64,
    datatype: DatatypeHandle,
    dest: c_int,
    tag: c_int,
    comm: CommHandle,
) -> Result {
    let comm = comm.get()?;
    let (to, data) = (comm.envelope(dest, tag)?, datatype.source(buf, count)?);
    to.map_or(Ok(()), |to| comm.send_buffer().send(comm.engine, to, data).map(drop))
}

pub fn ibsend(
    buf: Buffer,
    count: i64,
    datatype: DatatypeHandle,
    dest: c_int,
    tag: c_int,
    comm: CommHandle,
    new: &Cell<RequestHandle>,
) -> Result {
    let (to, data) = (comm.get()?.envelope(dest, tag)?, datatype.source(buf, count)?);
    new.set(Tracked::once(comm, buffered(comm.share()?, to, data)?)?);
    Ok(())
}

pub fn bsend_init(
    buf: Buffer,
    count: i64,
    datatype: DatatypeHandle,
    dest: c_int,
    tag: c_int,
    comm: CommHandle,
    new: &Cell<RequestHandle>,
) -> Result {
    let comm = comm.share()?;
    let (to, data) = (comm.envelope(dest, tag)?, datatype.source(buf, count)?);
    new.set(Tracked::persistent(comm.handle, move |_| buffered(comm.clone(), to, data.clone()))?);
    Ok(())
}

/// A send and a receive whose arguments have all been checked.
struct Exchange {
    comm: &'static Communicator,
    to: Option<Envelope>,
    data: Source,
    pattern: Option<Pattern>,
    into: Target,
}

impl Exchange {
    #[inline(always)]
    fn new(comm: CommHandle, send: (Source, c_int, c_int), receive: (Target, c_int, c_int)) -> Result<Self> {
        let (comm, (data, dest, send_tag), (into, source, receive_tag)) = (comm.get()?, send, receive);
        Ok(Self {
            comm,
            to: comm.envelope(dest, send_tag)?,
            data,
            pattern: comm.pattern(source, receive_tag)?,
            into,
        })
    }

    /// Sends from a copy, so that the receive may overwrite the data.
    fn replacing(comm: CommHandle, buffer: Target, to: (c_int, c_int), from: (c_int, c_int)) -> Result<Self> {
        let exchange = Self::new(comm, (buffer.to_source(), to.0, to.1), (buffer, from.0, from.1))?;
        Ok(Self { data: exchange.data.try_to_owned_copy()?, ..exchange })
    }

    /// The receive goes first, which tells the engine that the messages cross.
    #[inline(always)]
    fn begin(self) -> Result<(Option<Request>, Option<Request>)> {
        let engine = self.comm.engine;
        let receiving = post(engine, self.pattern, self.into)?;
        let sending = start(engine, self.to, self.data, Mode::Standard)
            .inspect_err(|_| receiving.into_iter().for_each(|request| engine.abandon(request)))?;
        Ok((receiving, sending))
    }

    #[inline(never)]
    fn run(self, status: Option<&Status>) -> Result {
        let (comm, (receiving, sending)) = (self.comm, self.begin()?);
        let received = receiving.map(|request| comm.engine.wait(request)).transpose();
        sending.map(|request| comm.engine.wait(request)).transpose()?;
        conclude(comm, received?, status)
    }

    fn start(self, new: &Cell<RequestHandle>) -> Result {
        let (comm, (receiving, sending)) = (self.comm, self.begin()?);
        let activity = Activity::receive(receiving, comm.core.addressees()).and_send(sending);
        new.set(Tracked::once(comm.handle, activity)?);
        Ok(())
    }
}

pub fn sendrecv(
    sendbuf: Buffer,
    sendcount: i64,
    sendtype: DatatypeHandle,
    dest: c_int,
    sendtag: c_int,
    recvbuf: Buffer,
    recvcount: i64,
    recvtype: DatatypeHandle,
    source: c_int,
    recvtag: c_int,
    comm: CommHandle,
    status: Option<&Status>,
) -> Result {
    if plainly(recvbuf, recvcount, recvtype, source, recvtag, comm).is_some()
        && let Some((engine, to, data)) = plainly(sendbuf, sendcount, sendtype, dest, sendtag, comm)
        && engine.send_across(to, data)
    {
        return recv(recvbuf, recvcount, recvtype, source, recvtag, comm, status);
    }
    let (data, into) = (sendtype.source(sendbuf, sendcount)?, recvtype.target(recvbuf, recvcount)?);
    Exchange::new(comm, (data, dest, sendtag), (into, source, recvtag))?.run(status)
}

pub fn isendrecv(
    sendbuf: Buffer,
    sendcount: i64,
    sendtype: DatatypeHandle,
    dest: c_int,
    sendtag: c_int,
    recvbuf: Buffer,
    recvcount: i64,
    recvtype: DatatypeHandle,
    source: c_int,
    recvtag: c_int,
    comm: CommHandle,
    new: &Cell<RequestHandle>,
) -> Result {
    let (data, into) = (sendtype.source(sendbuf, sendcount)?, recvtype.target(recvbuf, recvcount)?);
    Exchange::new(comm, (data, dest, sendtag), (into, source, recvtag))?.start(new)
}

pub fn sendrecv_replace(
    buf: Buffer,
    count: i64,
    datatype: DatatypeHandle,
    dest: c_int,
    sendtag: c_int,
    source: c_int,
    recvtag: c_int,
    comm: CommHandle,
    status: Option<&Status>,
) -> Result {
    Exchange::replacing(comm, datatype.target(buf, count)?, (dest, sendtag), (source, recvtag))?.run(status)
}

pub fn isendrecv_replace(
    buf: Buffer,
    count: i64,
    datatype: DatatypeHandle,
    dest: c_int,
    sendtag: c_int,
    source: c_int,
    recvtag: c_int,
    comm: CommHandle,
    new: &Cell<RequestHandle>,
) -> Result {
    Exchange::replacing(comm, datatype.target(buf, count)?, (dest, sendtag), (source, recvtag))?.start(new)
}
