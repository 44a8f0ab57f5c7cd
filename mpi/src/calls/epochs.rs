//! Opening and closing the epochs of a window, and flushing.

use tagrail::window::Lock;

use super::accesses::target;
use super::*;
use crate::objects::window::Window;

/// Whether `assertion` has `mode` among its bits. Programs give each call modes that are meant for another.
#[inline]
fn asserts(assertion: c_int, mode: c_int) -> Result<bool> {
    const MODES: c_int =
        MPI_MODE_NOCHECK | MPI_MODE_NOSTORE | MPI_MODE_NOPUT | MPI_MODE_NOPRECEDE | MPI_MODE_NOSUCCEED;
    ensure!(
        assertion & !MODES == 0,
        MPI_ERR_ASSERT,
        "the assertion {assertion:#x} is not made of MPI_MODE_ constants"
    );
    Ok(assertion & mode != 0)
}

#[inline]
fn is_checked(assertion: c_int) -> Result<bool> {
    asserts(assertion, MPI_MODE_NOCHECK).map(|is_promised| !is_promised)
}

pub fn fence(assertion: c_int, win: WinHandle) -> Result {
    let Window { engine, core, .. } = win.get()?;
    Ok(engine.fence(core, asserts(assertion, MPI_MODE_NOSUCCEED)?)?)
}

pub fn post(group: GroupHandle, assertion: c_int, win: WinHandle) -> Result {
    let Window { engine, core, .. } = win.get()?;
    Ok(engine.post(core, group.get()?, is_checked(assertion)?)?)
}

pub fn start(group: GroupHandle, assertion: c_int, win: WinHandle) -> Result {
    let Window { engine, core, .. } = win.get()?;
    Ok(engine.start_accesses(core, group.get()?, is_checked(assertion)?)?)
}

pub fn complete(win: WinHandle) -> Result {
    let Window { engine, core, .. } = win.get()?;
    Ok(engine.complete(core)?)
}

pub fn wait(win: WinHandle) -> Result {
    let Window { engine, core, .. } = win.get()?;
    Ok(engine.end_exposure(core, true).map(drop)?)
}

pub fn test(win: WinHandle, flag: &Flag) -> Result {
    let Window { engine, core, .. } = win.get()?;
    flag.set(engine.end_exposure(core, false)?.into());
    Ok(())
}

#[inline]
pub fn lock(kind: c_int, rank: c_int, assertion: c_int, win: WinHandle) -> Result {
    let Window { engine, core, .. } = win.get()?;
    let lock = match kind {
        MPI_LOCK_SHARED => Lock::Shared,
        MPI_LOCK_EXCLUSIVE => Lock::Exclusive,
        _ => {
            return Err(failure!(
                MPI_ERR_LOCKTYPE,
                "{kind} is neither MPI_LOCK_SHARED nor MPI_LOCK_EXCLUSIVE"
            ));
        }
    };
    let lock = is_checked(assertion)?.then_some(lock);
    if rank == MPI_PROC_NULL { Ok(()) } else { Ok(engine.lock(core, target(rank)?, lock)?) }
}

#[inline]
pub fn unlock(rank: c_int, win: WinHandle) -> Result {
    let Window { engine, core, .. } = win.get()?;
    if rank == MPI_PROC_NULL { Ok(()) } else { Ok(engine.unlock(core, target(rank)?)?) }
}

pub fn lock_all(assertion: c_int, win: WinHandle) -> Result {
    let Window { engine, core, .. } = win.get()?;
    Ok(engine.lock_all(core, is_checked(assertion)?)?)
}

pub fn unlock_all(win: WinHandle) -> Result {
    let Window { engine, core, .. } = win.get()?;
    Ok(engine.unlock_all(core)?)
}

#[inline(always)]
fn flush_as(rank: Option<c_int>, is_local: bool, win: WinHandle) -> Result {
    let Window { engine, core, .. } = win.get()?;
    if rank == Some(MPI_PROC_NULL) {
        Ok(())
    } else {
        Ok(engine.flush(core, rank.map(target).transpose()?, is_local)?)
    }
}

#[inline]
pub fn flush(rank: c_int, win: WinHandle) -> Result {
    flush_as(Some(rank), false, win)
}

#[inline]
pub fn flush_local(rank: c_int, win: WinHandle) -> Result {
    flush_as(Some(rank), true, win)
}

pub fn flush_all(win: WinHandle) -> Result {
    flush_as(None, false, win)
}

pub fn flush_local_all(win: WinHandle) -> Result {
    flush_as(None, true, win)
}

pub fn sync(win: WinHandle) -> Result {
    let Window { engine, core, .. } = win.get()?;
    Ok(engine.sync(core)?)
}
