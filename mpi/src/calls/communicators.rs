//! Making, freeing and asking about communicators.

use tagrail::comm::Comm;
use tagrail::engine::Sharing;
use tagrail::hardware::Resource;

use super::*;
use crate::objects::communicator::Communicator;
use crate::objects::info::Info;
use crate::objects::orphans;
use crate::objects::session::process_set;
use crate::objects::tracked::{Activity, Tracked};

type New<'a> = &'a Cell<CommHandle>;

pub fn comm_rank(comm: CommHandle, rank: &Cell<c_int>) -> Result {
    rank.set(comm.get()?.core.rank().cast_signed());
    Ok(())
}

pub fn comm_size(comm: CommHandle, size: &Cell<c_int>) -> Result {
    size.set(comm.get()?.core.size().cast_signed());
    Ok(())
}

pub fn comm_compare(one: CommHandle, other: CommHandle, result: &Cell<c_int>) -> Result {
    let if_identical = if one == other { MPI_IDENT } else { MPI_CONGRUENT };
    let (one, other) = (&one.get()?.core, &other.get()?.core);
    let likeness = one.group().compare(other.group()).max(one.addressees().compare(other.addressees()));
    result.set(groups::similarity(likeness, if_identical));
    Ok(())
}

/// Registers a duplicate of `old`, and copies the attributes to it.
fn adopt_duplicate(old: &Communicator, core: Comm, hints: &Info) -> Result<CommHandle> {
    let handle = old.adopt(Some(core))?.with_hints(hints)?;
    old.attributes.copy_to(&handle.get()?.attributes).inspect_err(|_| _ = handle.free())?;
    Ok(handle)
}

pub fn comm_dup(comm: CommHandle, new: New) -> Result {
    comm_dup_with_info(comm, MPI_INFO_NULL, new)
}

pub fn comm_dup_with_info(comm: CommHandle, info: InfoHandle, new: New) -> Result {
    let (old, hints) = (comm.share()?, info.hints()?);
    new.set(MPI_COMM_NULL);
    new.set(adopt_duplicate(&old, old.engine.dup(&old.core)?, &hints)?);
    Ok(())
}

pub fn comm_idup(comm: CommHandle, new: New, request: &Cell<RequestHandle>) -> Result {
    comm_idup_with_info(comm, MPI_INFO_NULL, new, request)
}

pub fn comm_idup_with_info(
    comm: CommHandle,
    info: InfoHandle,
    new: New,
    request: &Cell<RequestHandle>,
) -> Result {
    let (old, hints) = (comm.share()?, info.hints()?);
    new.set(MPI_COMM_NULL);
    let (agreeing, duplication) = old.engine.start_dup(&old.core)?;
    let handle = adopt_duplicate(&old, duplication.early(), &hints)
        .inspect_err(|_| _ = old.engine.release(agreeing))?;
    let duplicate = handle.share()?;
    handle.set_ready(false)?;
    let activity = Activity::until(move |engine| {
        let has_ended = engine.take(agreeing)?.is_some();
        if has_ended {
            duplication.complete(&duplicate.core);
            // It fails only if the program has freed the duplicate.
            _ = handle.set_ready(true);
        }
        Ok(has_ended)
    });
    request.set(Tracked::once(comm, activity)?);
    new.set(handle);
    Ok(())
}

pub fn comm_split(comm: CommHandle, color: c_int, key: c_int, new: New) -> Result {
    let comm = comm.get()?;
    ensure!(
        color >= 0 || color == MPI_UNDEFINED,
        MPI_ERR_ARG,
        "the color {color} is negative, and is not MPI_UNDEFINED"
    );
    new.set(comm.adopt(engine()?.split(&comm.core, color.try_into().ok(), key.into())?)?);
    Ok(())
}

pub fn comm_split_type(comm: CommHandle, kind: c_int, key: c_int, info: InfoHandle, new: New) -> Result {
    const RESOURCE_KEY: &str = "mpi_hw_resource_type";
    let (comm, hints) = (comm.get()?, info.hints()?);
    let resource = hints.text(RESOURCE_KEY).and_then(|name| name.parse().ok());
    let sharing = match (kind, hints.get(b"mpi_pset_name")) {
        (MPI_UNDEFINED, _) => Sharing::Nothing,
        (MPI_COMM_TYPE_SHARED, _) => Sharing::One(Resource::Node),
        (MPI_COMM_TYPE_HW_UNGUIDED, _) => Sharing::Finer,
        (MPI_COMM_TYPE_RESOURCE_GUIDED, Some(name)) if resource.is_none() => {
            let first = process_set(comm.engine, name).ok().and_then(|set| set.get(0));
            first.map_or(Sharing::Nothing, |peer| Sharing::Color(peer.0))
        }
        (MPI_COMM_TYPE_HW_GUIDED | MPI_COMM_TYPE_RESOURCE_GUIDED, _) => {
            resource.map_or(Sharing::Nothing, Sharing::One)
        }
        _ => {
            return Err(failure!(
                MPI_ERR_ARG,
                "{kind} is none of the MPI_COMM_TYPE_ constants, nor MPI_UNDEFINED"
            ));
        }
    };
    let (part, shared) = comm.engine.split_by(&comm.core, sharing, key.into())?;
    if let (Sharing::Finer, Some(shared), true) = (sharing, shared, info != MPI_INFO_NULL) {
        info.get()?.set(RESOURCE_KEY.as_bytes(), shared.to_string().as_bytes());
    }
    new.set(comm.adopt(part)?.with_hints(&hints)?);
    Ok(())
}

pub fn comm_create(comm: CommHandle, group: GroupHandle, new: New) -> Result {
    let comm = comm.get()?;
    new.set(comm.adopt(engine()?.create(&comm.core, group.get()?)?)?);
    Ok(())
}

pub fn comm_create_group(comm: CommHandle, group: GroupHandle, tag: c_int, new: New) -> Result {
    let comm = comm.get()?.intra()?;
    new.set(comm.adopt(comm.engine.create_group(&comm.core, group.get()?, checked_tag(tag)?)?)?);
    Ok(())
}

pub(super) fn checked_tag(tag: c_int) -> Result<u64> {
    tag.try_into()
        .map_err(|_| failure!(MPI_ERR_TAG, "the tag must lie between 0 and MPI_TAG_UB, but it is {tag}"))
}

pub fn comm_free(comm: &Cell<CommHandle>) -> Result {
    comm.get().free()?;
    comm.set(MPI_COMM_NULL);
    Ok(())
}

/// No rank returns before all have stopped using the communicator.
pub fn comm_disconnect(comm: &Cell<CommHandle>) -> Result {
    let old = comm.get().share()?;
    comm_free(comm)?;
    orphans::wait(old.engine, |orphan| orphan.context == old.core.context());
    old.engine.wait(old.engine.start_collective(old.core.team().barrier())?)?;
    Ok(())
}

pub fn comm_set_name(comm: CommHandle, name: &[u8]) -> Result {
    set_name(&comm.get()?.core.name, name)
}

pub fn comm_get_name(comm: CommHandle, name: Array<u8>, length: &Cell<c_int>) -> Result {
    let text =
        if comm == MPI_COMM_NULL { b"MPI_COMM_NULL".into() } else { lock(&comm.get()?.core.name).clone() };
    length.set(name.write(&text, MPI_MAX_OBJECT_NAME)?);
    Ok(())
}

pub fn comm_set_info(comm: CommHandle, info: InfoHandle) -> Result {
    comm.get()?.hints.update(&info.hints()?);
    Ok(())
}

pub fn comm_get_info(comm: CommHandle, used: &Cell<InfoHandle>) -> Result {
    let comm = comm.get()?;
    used.set(comm.hints.to_info().with_memory_kinds(comm.session.as_deref()).register()?);
    Ok(())
}

/// No call spawns a job.
pub fn comm_get_parent(parent: New) -> Result {
    engine()?;
    parent.set(MPI_COMM_NULL);
    Ok(())
}
