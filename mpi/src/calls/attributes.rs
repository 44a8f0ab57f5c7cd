//! Attributes of communicators, datatypes and windows.

use super::*;
use crate::objects::attributes::{self, CopyFunction, DeleteFunction};

pub fn create_keyval<const KIND: u32>(
    copy: Option<CopyFunction<Handle<KIND>>>,
    delete: Option<DeleteFunction<Handle<KIND>>>,
    key: &Cell<c_int>,
    extra_state: usize,
) -> Result {
    key.set(attributes::create_key(copy, delete, extra_state)?);
    Ok(())
}

fn free_keyval<const KIND: u32>(like: Handle<KIND>, key: &Cell<c_int>) -> Result {
    attributes::free_key(like, key.get())?;
    key.set(MPI_KEYVAL_INVALID);
    Ok(())
}

fn report(found: Option<usize>, value: &Cell<usize>, flag: &Flag) -> Result {
    flag.set(found.is_some().into());
    found.inspect(|&found| value.set(found));
    Ok(())
}

/// `key`, unless it is predefined.
fn changeable(key: c_int) -> Result<c_int> {
    let predefined = library::predefined_attribute(key).is_some();
    ensure!(!predefined, MPI_ERR_KEYVAL, "the attribute key {key:#x} is predefined, so it cannot be changed");
    Ok(key)
}

pub fn comm_free_keyval(key: &Cell<c_int>) -> Result {
    changeable(key.get())?;
    free_keyval(MPI_COMM_NULL, key)
}

pub fn comm_get_attr(comm: CommHandle, key: c_int, value: &Cell<usize>, flag: &Flag) -> Result {
    let attributes = &comm.get()?.attributes;
    let found = match library::predefined_attribute(key) {
        Some(number) => Some(number.as_ptr().expose_provenance()),
        None => attributes.get(key)?,
    };
    report(found, value, flag)
}

pub fn comm_set_attr(comm: CommHandle, key: c_int, value: usize) -> Result {
    comm.share()?.attributes.set(changeable(key)?, value)
}

pub fn comm_delete_attr(comm: CommHandle, key: c_int) -> Result {
    comm.share()?.attributes.delete(changeable(key)?)
}

pub fn type_free_keyval(key: &Cell<c_int>) -> Result {
    free_keyval(MPI_DATATYPE_NULL, key)
}

pub fn type_get_attr(datatype: DatatypeHandle, key: c_int, value: &Cell<usize>, flag: &Flag) -> Result {
    report(datatype.get()?.attributes.get(key)?, value, flag)
}

pub fn type_set_attr(datatype: DatatypeHandle, key: c_int, value: usize) -> Result {
    datatype.share()?.attributes.set(key, value)
}

pub fn type_delete_attr(datatype: DatatypeHandle, key: c_int) -> Result {
    datatype.share()?.attributes.delete(key)
}

pub fn win_free_keyval(key: &Cell<c_int>) -> Result {
    free_keyval(MPI_WIN_NULL, key)
}

pub fn win_get_attr(win: WinHandle, key: c_int, value: &Cell<usize>, flag: &Flag) -> Result {
    let window = win.get()?;
    report(
        window
            .predefined_attribute(key)
            .map_or_else(|| window.attributes.get(key), |found| Ok(Some(found)))?,
        value,
        flag,
    )
}

pub fn win_set_attr(win: WinHandle, key: c_int, value: usize) -> Result {
    win.share()?.attributes.set(key, value)
}

pub fn win_delete_attr(win: WinHandle, key: c_int) -> Result {
    win.share()?.attributes.delete(key)
}

/// The copy function that passes a value on as it is.
#[cfg(mpich)]
pub fn dup_fn(
    _: CommHandle,
    _key: c_int,
    _extra: usize,
    value: usize,
    copy: &Cell<usize>,
    flag: &Flag,
) -> Result {
    report(Some(value), copy, flag)
}
