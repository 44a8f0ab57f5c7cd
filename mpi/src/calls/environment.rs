//! Starting and ending, what a program may ask of its surroundings, the clock, and shared memory.

use std::alloc::Layout;
use std::time::Duration;

use rustix::time::{ClockId, clock_getres};

use super::*;
use crate::objects::info::Info;

type Argc<'a> = Option<&'a Cell<c_int>>;
type Argv<'a> = Option<&'a Cell<*mut *mut u8>>;

pub fn init(_: Argc, _: Argv) -> Result {
    library::initialize(MPI_THREAD_SINGLE)
}

/// The engine is thread-safe at no cost, so each level is granted as asked.
pub fn init_thread(_: Argc, _: Argv, required: c_int, provided: &Cell<c_int>) -> Result {
    library::initialize(required)?;
    provided.set(required);
    Ok(())
}

pub fn finalize() -> Result {
    library::finalize()
}

pub fn abort(_: CommHandle, code: c_int) -> Result {
    library::abort(code, &format!("MPI_Abort: the program ends the job with code {code}"))
}

pub fn initialized(flag: &Flag) -> Result {
    flag.set(library::is_initialized().into());
    Ok(())
}

pub fn finalized(flag: &Flag) -> Result {
    flag.set(library::is_finalized().into());
    Ok(())
}

pub fn query_thread(provided: &Cell<c_int>) -> Result {
    provided.set(library::threads()?.level);
    Ok(())
}

pub fn is_thread_main(flag: &Flag) -> Result {
    flag.set((library::threads()?.main == std::thread::current().id()).into());
    Ok(())
}

pub fn get_version(version: &Cell<c_int>, subversion: &Cell<c_int>) -> Result {
    version.set(MPI_VERSION);
    subversion.set(MPI_SUBVERSION);
    Ok(())
}

pub fn get_library_version(version: Array<u8>, length: &Cell<c_int>) -> Result {
    let abi = if cfg!(mpich) { "MPICH" } else { "standard" };
    let text = format!("Tagrail {} ({abi} ABI)", env!("CARGO_PKG_VERSION"));
    length.set(version.write(text.as_bytes(), MPI_MAX_LIBRARY_VERSION_STRING)?);
    Ok(())
}

pub fn abi_get_version(major: &Cell<c_int>, minor: &Cell<c_int>) -> Result {
    major.set(ABI_VERSION.0);
    minor.set(ABI_VERSION.1);
    Ok(())
}

pub fn abi_get_info(new: &Cell<InfoHandle>) -> Result {
    let info = Info::from_iter(["mpi_aint_size", "mpi_count_size", "mpi_offset_size"].map(|key| (key, "8")));
    new.set(if cfg!(mpich) { MPI_INFO_NULL } else { info.register()? });
    Ok(())
}

/// For each kind of hardware, whether this rank is bound within one part of it.
pub fn get_hw_resource_info(new: &Cell<InfoHandle>) -> Result {
    let parts = tagrail::hardware::own_parts()?.into_iter();
    new.set(
        parts
            .map(|(kind, part)| (kind.to_string(), part.is_some().to_string()))
            .collect::<Info>()
            .register()?,
    );
    Ok(())
}

pub fn get_processor_name(name: Array<u8>, length: &Cell<c_int>) -> Result {
    length.set(name.write(&library::host_name(), MPI_MAX_PROCESSOR_NAME)?);
    Ok(())
}

/// It is there for tools to replace.
pub fn pcontrol(_level: c_int) -> Result {
    Ok(())
}

/// Buffers in a GPU's memory are not supported.
pub fn no_gpu() -> c_int {
    0
}

#[cfg(mpich)]
pub fn gpu_query_support(_kind: c_int, supported: &Flag) -> Result {
    supported.set(no_gpu());
    Ok(())
}

#[inline]
pub fn wtime() -> f64 {
    tagrail_sys::clock::seconds()
}

pub fn wtick() -> f64 {
    Duration::try_from(clock_getres(ClockId::Monotonic)).unwrap_or_default().as_secs_f64()
}

pub fn alloc_mem(size: i64, info: InfoHandle, base: &Cell<usize>) -> Result {
    let (heap, size) = (engine()?.heap(), argument::size(size, "size")?);
    let layout = Layout::from_size_align(size, info.hints()?.alignment());
    let layout = layout.map_err(|_| failure!(MPI_ERR_NO_MEM, "{size} bytes do not fit the address space"))?;
    base.set(heap.reserve(layout)?.expose_provenance().get());
    Ok(())
}

#[allow(unsafe_code)]
pub fn free_mem(base: Buffer) -> Result {
    let heap = engine()?.heap();
    // SAFETY: the program says that it is done with the block, and the heap checks that it is one.
    let freed = if base.0.is_null() { Ok(()) } else { unsafe { heap.free(base.0) } };
    freed.map_err(|error| failure!(MPI_ERR_BASE, "{error}"))
}
