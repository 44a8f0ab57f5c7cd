//! Error handlers, classes, codes and strings.

use super::*;
use crate::failure::{Code, Failure};
use crate::objects::codes;
use crate::objects::errhandler::{Errhandler, Function};

type New<'a> = &'a Cell<ErrhandlerHandle>;

fn create<const KIND: u32>(function: Option<Function<Handle<KIND>>>, null: Handle<KIND>, new: New) -> Result {
    let function =
        function.ok_or_else(|| failure!(MPI_ERR_ARG, "the handler's function is a null pointer"))?;
    new.set(Errhandler::new(function, null).lend()?);
    Ok(())
}

fn requested(code: c_int) -> Failure {
    let text = codes::text(code).unwrap_or_default();
    let cause = format!("the program raised error {code}: {}", String::from_utf8_lossy(&text));
    Failure::new(Code::Requested(code), cause)
}

pub fn comm_create_errhandler(function: Option<CommErrhandlerFunction>, new: New) -> Result {
    create(function, MPI_COMM_NULL, new)
}

pub fn comm_set_errhandler(comm: CommHandle, handler: ErrhandlerHandle) -> Result {
    comm.local()?.set_handler(handler.get_for(MPI_COMM_NULL)?);
    Ok(())
}

pub fn comm_get_errhandler(comm: CommHandle, handler: New) -> Result {
    handler.set(comm.local()?.handler().unwrap_or(Errhandler::FATAL).lend()?);
    Ok(())
}

pub fn comm_call_errhandler(comm: CommHandle, code: c_int) -> Result {
    comm.local().and_then(|_| Err(requested(code)))
}

pub fn session_create_errhandler(function: Option<SessionErrhandlerFunction>, new: New) -> Result {
    create(function, MPI_SESSION_NULL, new)
}

pub fn session_set_errhandler(session: SessionHandle, handler: ErrhandlerHandle) -> Result {
    let session = session.get()?;
    *lock(&session.handler) = handler.get_for(MPI_SESSION_NULL)?;
    Ok(())
}

pub fn session_get_errhandler(session: SessionHandle, handler: New) -> Result {
    handler.set(lock(&session.get()?.handler).lend()?);
    Ok(())
}

pub fn session_call_errhandler(session: SessionHandle, code: c_int) -> Result {
    session.get().and_then(|_| Err(requested(code)))
}

pub fn win_create_errhandler(function: Option<WinErrhandlerFunction>, new: New) -> Result {
    create(function, MPI_WIN_NULL, new)
}

pub fn win_set_errhandler(win: WinHandle, handler: ErrhandlerHandle) -> Result {
    *lock(&win.get()?.handler) = handler.get_for(MPI_WIN_NULL)?;
    Ok(())
}

pub fn win_get_errhandler(win: WinHandle, handler: New) -> Result {
    handler.set(lock(&win.get()?.handler).lend()?);
    Ok(())
}

pub fn win_call_errhandler(win: WinHandle, code: c_int) -> Result {
    win.get().and_then(|_| Err(requested(code)))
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
