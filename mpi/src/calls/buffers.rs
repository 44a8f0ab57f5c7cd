//! Attaching, flushing and detaching the buffers of buffered sends: the process's, a communicator's, a session's.

use super::*;
use crate::objects::buffer::{PROCESS, SendBuffer};
use crate::objects::tracked::{Activity, Tracked};

fn attach(to: &SendBuffer, buffer: Buffer, size: i64) -> Result {
    let size = if buffer.is(MPI_BUFFER_AUTOMATIC) { 0 } else { argument::size(size, "size")? };
    ensure!(
        size == 0 || !buffer.0.is_null(),
        MPI_ERR_BUFFER,
        "the buffer is a null pointer, but its size is {size}"
    );
    to.attach(buffer.0.expose_provenance(), size)
}

fn detach<N: Integer>(from: &SendBuffer, address: &Cell<usize>, size: &Cell<N>) -> Result {
    let attached = from.detach(engine()?)?;
    address.set(attached.0);
    size.set(N::or_undefined(Some(attached.1)));
    Ok(())
}

pub fn buffer_attach(buffer: Buffer, size: i64) -> Result {
    engine()?;
    attach(&PROCESS, buffer, size)
}

pub fn buffer_detach(address: &Cell<usize>, size: &Cell<impl Integer>) -> Result {
    detach(&PROCESS, address, size)
}

pub fn buffer_flush() -> Result {
    PROCESS.flush(engine()?)
}

pub fn buffer_iflush(new: &Cell<RequestHandle>) -> Result {
    engine()?;
    let mark = PROCESS.mark();
    new.set(Tracked::once(MPI_COMM_NULL, Activity::until(move |engine| PROCESS.is_flushed(engine, mark)))?);
    Ok(())
}

pub fn comm_attach_buffer(comm: CommHandle, buffer: Buffer, size: i64) -> Result {
    attach(&comm.get()?.buffer, buffer, size)
}

pub fn comm_detach_buffer(comm: CommHandle, address: &Cell<usize>, size: &Cell<impl Integer>) -> Result {
    detach(&comm.get()?.buffer, address, size)
}

pub fn comm_flush_buffer(comm: CommHandle) -> Result {
    comm.get()?.buffer.flush(engine()?)
}

pub fn comm_iflush_buffer(handle: CommHandle, new: &Cell<RequestHandle>) -> Result {
    let comm = handle.share()?;
    let mark = comm.buffer.mark();
    new.set(Tracked::once(handle, Activity::until(move |engine| comm.buffer.is_flushed(engine, mark)))?);
    Ok(())
}

pub fn session_attach_buffer(session: SessionHandle, buffer: Buffer, size: i64) -> Result {
    attach(&session.get()?.buffer, buffer, size)
}

pub fn session_detach_buffer(
    session: SessionHandle,
    address: &Cell<usize>,
    size: &Cell<impl Integer>,
) -> Result {
    detach(&session.get()?.buffer, address, size)
}

pub fn session_flush_buffer(session: SessionHandle) -> Result {
    session.get()?.buffer.flush(engine()?)
}

pub fn session_iflush_buffer(handle: SessionHandle, new: &Cell<RequestHandle>) -> Result {
    let session = handle.get()?;
    let mark = session.buffer.mark();
    new.set(Tracked::once(
        handle.cast(),
        Activity::until(move |engine| session.buffer.is_flushed(engine, mark)),
    )?);
    Ok(())
}
