//! Making, merging and asking about intercommunicators.

use super::communicators::checked_tag;
use super::*;

type New<'a> = &'a Cell<CommHandle>;

pub fn comm_test_inter(comm: CommHandle, flag: &Flag) -> Result {
    flag.set(comm.get()?.core.remote().is_some().into());
    Ok(())
}

pub fn comm_remote_size(comm: CommHandle, size: &Cell<c_int>) -> Result {
    size.set(comm.get()?.remote()?.size().cast_signed());
    Ok(())
}

pub fn comm_remote_group(comm: CommHandle, new: &Cell<GroupHandle>) -> Result {
    let comm = comm.get()?;
    new.set(GroupHandle::register(comm.remote()?.clone(), comm.session.clone())?);
    Ok(())
}

pub fn intercomm_create(
    local: CommHandle,
    leader: c_int,
    common: CommHandle,
    remote_leader: c_int,
    tag: c_int,
    new: New,
) -> Result {
    let local = local.get()?.intra()?;
    let contact = || -> Result<_> {
        let common = &common.get()?.core;
        Ok((common.addressees().peer(remote_leader.cast_unsigned())?, (common.context(), checked_tag(tag)?)))
    };
    new.set(local.adopt(Some(local.engine.bridge(&local.core, leader.cast_unsigned(), contact)?))?);
    Ok(())
}

pub fn intercomm_merge(comm: CommHandle, is_high: bool, new: New) -> Result {
    let comm = comm.get()?;
    comm.remote()?;
    new.set(comm.adopt(Some(comm.engine.merge(&comm.core, is_high)?))?);
    Ok(())
}
