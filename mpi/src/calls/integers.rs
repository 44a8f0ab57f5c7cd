//! Handles and statuses as integers, for Fortran and other languages.

use super::*;

pub fn toint<const KIND: u32>(handle: Handle<KIND>) -> c_int {
    handle.bits() as c_int
}

pub fn fromint<const KIND: u32>(number: c_int) -> Handle<KIND> {
    Handle::new(number as u32)
}

pub fn file_toint(file: usize) -> c_int {
    file as c_int
}

pub fn file_fromint(number: c_int) -> usize {
    number as usize
}

/// Every language's status has the same layout.
#[cfg(mpich)]
pub fn copy_status(from: &Status, to: &Status) -> Result {
    to.source.set(from.source.get());
    to.tag.set(from.tag.get());
    to.error.set(from.error.get());
    to.set_length(from.bytes(), from.is_cancelled());
    Ok(())
}
