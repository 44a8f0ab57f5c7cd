//! Making windows, attaching memory to them, and asking about them.
#![allow(unsafe_code)]

use tagrail::base::{Error, ErrorKind};
use tagrail::engine::Flavor;
use tagrail::memory::Region;

use super::*;
use crate::objects::info::Info;
use crate::objects::window::{NONCONTIGUOUS, Window};

type New<'a> = &'a Cell<WinHandle>;

/// A rank with a bad argument takes part all the same, so that the others get an error and do not wait for ever.
fn make(
    comm: CommHandle,
    info: InfoHandle,
    kind: c_int,
    unit: i64,
    flavor: impl FnOnce(&Info) -> Result<Flavor>,
) -> Result<WinHandle> {
    let comm = comm.get()?.intra()?;
    let wish = info.hints().and_then(|hints| {
        ensure!(unit > 0, MPI_ERR_DISP, "the displacement unit is {unit}, but it must be positive");
        Ok((flavor(&hints)?, hints))
    });
    let told = wish.as_ref().map(|&(flavor, _)| (flavor, unit as usize));
    let core = comm
        .engine
        .make_window(&comm.core, told.map_err(|_| Error::new(ErrorKind::Argument, "a bad argument")));
    let (_, hints) = wish?;
    Window::register(comm, core?, kind, &hints)
}

fn length(size: i64) -> Result<usize> {
    size.try_into().map_err(|_| failure!(MPI_ERR_SIZE, "the size is {size}, but it cannot be negative"))
}

fn lend(base: Buffer, size: i64) -> Result<Region> {
    let bytes = length(size)?;
    ensure!(
        bytes == 0 || !base.0.is_null(),
        MPI_ERR_BASE,
        "the base is a null pointer, but the size is {size}"
    );
    // SAFETY: MPI lends the memory until it is detached, or its window is freed.
    Ok(unsafe { Region::new(base.0, bytes) })
}

pub fn create(
    base: Buffer,
    size: i64,
    unit: impl Integer,
    info: InfoHandle,
    comm: CommHandle,
    new: New,
) -> Result {
    new.set(make(comm, info, MPI_WIN_FLAVOR_CREATE, unit.into(), |_| lend(base, size).map(Flavor::Create))?);
    Ok(())
}

pub fn create_dynamic(info: InfoHandle, comm: CommHandle, new: New) -> Result {
    new.set(make(comm, info, MPI_WIN_FLAVOR_DYNAMIC, 1, |_| Ok(Flavor::Dynamic))?);
    Ok(())
}

fn allocate_as(
    kind: c_int,
    size: i64,
    unit: i64,
    info: InfoHandle,
    comm: CommHandle,
    base: &Cell<usize>,
    new: New,
) -> Result {
    let win = make(comm, info, kind, unit, |hints| {
        let (bytes, alignment, is_shared) = (length(size)?, hints.alignment(), kind == MPI_WIN_FLAVOR_SHARED);
        let may_part = hints.text(NONCONTIGUOUS).is_some_and(|text| text.eq_ignore_ascii_case("true"));
        Ok(if is_shared && !may_part {
            Flavor::Contiguous { bytes, alignment }
        } else {
            Flavor::Allocate { bytes, alignment, is_shared }
        })
    })?;
    base.set(win.get()?.base());
    new.set(win);
    Ok(())
}

pub fn allocate(
    size: i64,
    unit: impl Integer,
    info: InfoHandle,
    comm: CommHandle,
    base: &Cell<usize>,
    new: New,
) -> Result {
    allocate_as(MPI_WIN_FLAVOR_ALLOCATE, size, unit.into(), info, comm, base, new)
}

pub fn allocate_shared(
    size: i64,
    unit: impl Integer,
    info: InfoHandle,
    comm: CommHandle,
    base: &Cell<usize>,
    new: New,
) -> Result {
    allocate_as(MPI_WIN_FLAVOR_SHARED, size, unit.into(), info, comm, base, new)
}

pub fn free(win: New) -> Result {
    win.get().free().map_err(|failure| failure.on(win.get().cast()))?;
    win.set(MPI_WIN_NULL);
    Ok(())
}

fn dynamic(win: WinHandle) -> Result<&'static Window> {
    let window = win.get()?;
    ensure!(
        window.flavor == MPI_WIN_FLAVOR_DYNAMIC,
        MPI_ERR_RMA_FLAVOR,
        "only a dynamic window has attachments"
    );
    Ok(window)
}

pub fn attach(win: WinHandle, base: Buffer, size: i64) -> Result {
    Ok(dynamic(win)?.core.home().attach(lend(base, size)?)?)
}

pub fn detach(win: WinHandle, base: Buffer) -> Result {
    Ok(dynamic(win)?.core.home().detach(base.0.addr())?)
}

/// A part that this process does not map has no bytes, and one without bytes no address.
pub fn shared_query<N: Integer>(
    win: WinHandle,
    rank: c_int,
    size: &Cell<i64>,
    unit: &Cell<N>,
    base: &Cell<usize>,
) -> Result {
    let Window { core, flavor, .. } = win.get()?;
    ensure!(*flavor != MPI_WIN_FLAVOR_DYNAMIC, MPI_ERR_RMA_FLAVOR, "a dynamic window has no memory to share");
    let has_bytes = |rank: &u32| core.bytes(*rank).is_ok_and(|bytes| bytes > 0);
    let first = || (0..core.comm().size()).find(has_bytes).unwrap_or(0);
    let (memory, step) =
        core.part(if rank == MPI_PROC_NULL { first() } else { super::accesses::target(rank)? })?;
    unit.set(N::exactly(step)?);
    size.set(memory.map_or(0, |memory| memory.bytes() as i64));
    base.set(
        memory.filter(|memory| memory.bytes() > 0).map_or(0, |memory| memory.start().expose_provenance()),
    );
    Ok(())
}

pub fn get_group(win: WinHandle, group: &Cell<GroupHandle>) -> Result {
    let window = win.get()?;
    group.set(GroupHandle::register(window.core.comm().group().clone(), window.session.clone())?);
    Ok(())
}

pub fn set_name(win: WinHandle, name: &[u8]) -> Result {
    super::set_name(&win.get()?.name, name)
}

pub fn get_name(win: WinHandle, name: Array<u8>, length: &Cell<c_int>) -> Result {
    let text = if win == MPI_WIN_NULL { b"MPI_WIN_NULL".into() } else { lock(&win.get()?.name).clone() };
    length.set(name.write(&text, MPI_MAX_OBJECT_NAME)?);
    Ok(())
}

pub fn set_info(win: WinHandle, info: InfoHandle) -> Result {
    win.get()?.take_hints(&info.hints()?);
    Ok(())
}

pub fn get_info(win: WinHandle, used: &Cell<InfoHandle>) -> Result {
    used.set(lock(&win.get()?.hints).clone().register()?);
    Ok(())
}
