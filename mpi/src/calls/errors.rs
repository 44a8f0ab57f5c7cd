//! Error handlers, classes, codes and strings.

use super::*;
use crate::failure::{Code, Failure};
use crate::objects::codes;
use crate::objects::errhandler::Errhandler;

pub fn comm_create_errhandler(
    function: Option<CommErrhandlerFunction>,
    new: &Cell<ErrhandlerHandle>,
) -> Result {
    let function =
        function.ok_or_else(|| failure!(MPI_ERR_ARG, "the handler's function is a null pointer"))?;
    new.set(Errhandler::new(function).lend()?);
    Ok(())
}

pub fn comm_set_errhandler(comm: CommHandle, handler: ErrhandlerHandle) -> Result {
    comm.get()?.set_handler(handler.get()?);
    Ok(())
}

pub fn comm_get_errhandler(comm: CommHandle, handler: &Cell<ErrhandlerHandle>) -> Result {
    handler.set(comm.get()?.handler().unwrap_or(Errhandler::FATAL).lend()?);
    Ok(())
}

pub fn comm_call_errhandler(comm: CommHandle, code: c_int) -> Result {
    comm.get()?;
    let text = codes::text(code).unwrap_or_default();
    let cause = format!("the program raised error {code}: {}", String::from_utf8_lossy(&text));
    Err(Failure::new(Code::Requested(code), cause))
}

pub fn errhandler_free(handler: &Cell<ErrhandlerHandle>) -> Result {
    handler.get().free()?;
    handler.set(MPI_ERRHANDLER_NULL);
    Ok(())
}

pub fn error_class(code: c_int, class: &Cell<c_int>) -> Result {
    class.set(codes::class(code)?);
    Ok(())
}

pub fn error_string(code: c_int, string: Array<u8>, length: &Cell<c_int>) -> Result {
    length.set(string.write(&codes::text(code)?, MPI_MAX_ERROR_STRING)?);
    Ok(())
}

pub fn add_error_class(class: &Cell<c_int>) -> Result {
    class.set(codes::add(None)?);
    Ok(())
}

pub fn add_error_code(class: c_int, code: &Cell<c_int>) -> Result {
    code.set(codes::add(Some(class))?);
    Ok(())
}

pub fn add_error_string(code: c_int, string: &[u8]) -> Result {
    let (length, most) = (string.len(), MPI_MAX_ERROR_STRING as usize - 1);
    ensure!(length <= most, MPI_ERR_ARG, "the string has {length} bytes; the limit is {most}");
    codes::replace_text(code, Some(string)).map(drop)
}

pub fn remove_error_class(class: c_int) -> Result {
    codes::remove(class, true)
}

pub fn remove_error_code(code: c_int) -> Result {
    codes::remove(code, false)
}

pub fn remove_error_string(code: c_int) -> Result {
    ensure!(codes::replace_text(code, None)?.is_some(), MPI_ERR_OTHER, "error code {code} has no string");
    Ok(())
}
