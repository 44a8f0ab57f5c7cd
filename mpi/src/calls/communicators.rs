//! Making, freeing and asking about communicators.

use super::*;
use crate::objects::info::Info;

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

pub fn comm_dup(comm: CommHandle, new: New) -> Result {
    let old = comm.share()?;
    new.set(MPI_COMM_NULL);
    let handle = old.adopt(Some(engine()?.dup(&old.core)?))?;
    old.attributes.copy_to(&handle.get()?.attributes).inspect_err(|_| _ = handle.free())?;
    new.set(handle);
    Ok(())
}

pub fn comm_dup_with_info(comm: CommHandle, info: InfoHandle, new: New) -> Result {
    info.check_hints()?;
    comm_dup(comm, new)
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
    comm.get().and_then(|_| info.check_hints())
}

/// No hint changes what a communicator does, so none is in use.
pub fn comm_get_info(comm: CommHandle, used: &Cell<InfoHandle>) -> Result {
    comm.get()?;
    used.set(Info::default().register()?);
    Ok(())
}

/// No call spawns a job.
pub fn comm_get_parent(parent: New) -> Result {
    engine()?;
    parent.set(MPI_COMM_NULL);
    Ok(())
}
