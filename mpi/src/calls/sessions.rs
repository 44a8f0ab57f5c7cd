//! Sessions, their process sets, and communicators that come from groups alone.

use super::*;
use crate::objects::communicator::Communicator;
use crate::objects::info::Info;
use crate::objects::library::THREAD_LEVELS;
use crate::objects::session::{PROCESS_SETS, process_set};

const THREAD_KEY: &str = "thread_level";

pub fn session_init(info: InfoHandle, handler: ErrhandlerHandle, new: &Cell<SessionHandle>) -> Result {
    let (hints, handler) = (info.hints()?, handler.get_for(MPI_SESSION_NULL)?);
    let asked = hints.text(THREAD_KEY).map(|name| {
        let level = THREAD_LEVELS.into_iter().find(|level| level.1.eq_ignore_ascii_case(name));
        level.ok_or_else(|| {
            failure!(MPI_ERR_INFO_VALUE, "the {THREAD_KEY} {name:?} is none of the MPI_THREAD_ levels")
        })
    });
    let (asked, [.., highest]) = (asked.transpose()?, THREAD_LEVELS);
    new.set(SessionHandle::open(asked.unwrap_or(highest).1, hints.granted_memory_kinds(), handler)?);
    if asked.is_none_or(|asked| asked == highest) {
        engine()?.declare_threads();
    }
    Ok(())
}

pub fn session_finalize(session: &Cell<SessionHandle>) -> Result {
    session.get().close().map_err(|failure| failure.on(session.get().cast()))?;
    session.set(MPI_SESSION_NULL);
    Ok(())
}

pub fn session_get_info(session: SessionHandle, used: &Cell<InfoHandle>) -> Result {
    let session = session.get()?;
    let info = Info::from_iter([(THREAD_KEY, session.thread_level)]);
    used.set(info.with_memory_kinds(Some(&session)).register()?);
    Ok(())
}

pub fn session_get_num_psets(session: SessionHandle, info: InfoHandle, count: &Cell<c_int>) -> Result {
    session.get().and_then(|_| info.check_hints())?;
    count.set(PROCESS_SETS.len() as c_int);
    Ok(())
}

pub fn session_get_nth_pset(
    session: SessionHandle,
    info: InfoHandle,
    n: c_int,
    room: &Cell<c_int>,
    name: Array<u8>,
) -> Result {
    session.get().and_then(|_| info.check_hints())?;
    let (found, count) = (PROCESS_SETS.get(n as usize), PROCESS_SETS.len());
    let found =
        found.ok_or_else(|| failure!(MPI_ERR_ARG, "there is no process set number {n} among {count}"))?;
    info::write_measured(found.as_bytes(), room, "pset_len", &name)
}

pub fn session_get_pset_info(session: SessionHandle, name: &[u8], new: &Cell<InfoHandle>) -> Result {
    let size = process_set(session.get()?.engine, name)?.size();
    new.set(Info::from_iter([("mpi_size", size.to_string())]).register()?);
    Ok(())
}

pub fn group_from_session_pset(session: SessionHandle, name: &[u8], new: &Cell<GroupHandle>) -> Result {
    let session = session.get()?;
    new.set(MPI_GROUP_NULL);
    new.set(GroupHandle::register(process_set(session.engine, name)?, Some(session))?);
    Ok(())
}

/// Checks what both constructors take, and registers the communicator that `make` gives.
fn from_group(
    group: GroupHandle,
    tag: &[u8],
    info: InfoHandle,
    handler: ErrhandlerHandle,
    make: impl FnOnce(&tagrail::engine::Engine) -> Result<Option<tagrail::comm::Comm>>,
) -> Result<CommHandle> {
    let (length, most) = (tag.len(), MPI_MAX_STRINGTAG_LEN as usize);
    ensure!(length <= most, MPI_ERR_ARG, "the string tag has {length} bytes; the limit is {most}");
    let (engine, hints, handler) = (engine()?, info.hints()?, handler.get_for(MPI_COMM_NULL)?);
    let session = group.session();
    session.as_ref().map_or_else(library::check_world, |session| session.handle.get().map(drop))?;
    let Some(core) = make(engine)? else { return Ok(MPI_COMM_NULL) };
    Communicator::register(engine, core, Some(handler), session)?.with_hints(&hints)
}

pub fn comm_create_from_group(
    group: GroupHandle,
    tag: &[u8],
    info: InfoHandle,
    handler: ErrhandlerHandle,
    new: &Cell<CommHandle>,
) -> Result {
    let members = group.get()?;
    new.set(match members.size() {
        0 => MPI_COMM_NULL,
        _ => from_group(group, tag, info, handler, |engine| Ok(engine.found(members, tag)?))?,
    });
    Ok(())
}

pub fn intercomm_create_from_groups(
    local: GroupHandle,
    leader: c_int,
    remote: GroupHandle,
    remote_leader: c_int,
    tag: &[u8],
    info: InfoHandle,
    handler: ErrhandlerHandle,
    new: &Cell<CommHandle>,
) -> Result {
    let members = local.get()?;
    let contact = || -> Result<_> { Ok((remote.get()?.peer(remote_leader.cast_unsigned())?, tag)) };
    new.set(match members.size() == 0 || remote == MPI_GROUP_EMPTY {
        true => MPI_COMM_NULL,
        false => from_group(local, tag, info, handler, |engine| {
            let own = engine.found(members, tag)?;
            own.map(|own| engine.bridge(&own, leader.cast_unsigned(), contact)).transpose()
        })?,
    });
    Ok(())
}
