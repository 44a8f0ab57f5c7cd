//! The heap's file, and the mapped chunks that it is cut into.

use std::fmt::Display;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, Mutex, MutexGuard};

use rustix::fs::{FallocateFlags, fallocate};
use rustix::io::retry_on_intr;
use rustix::process::{Resource, getrlimit};
use tagrail_sys::mapping::{Mapping, memory_file};
use tagrail_sys::thread::without_signals;

use super::Region;
use super::gaps::Gaps;
use crate::base::{Error, ErrorKind, Result, lock};

/// One mapping of the heap's file: the unit that an adapter registers.
///
/// It keeps the same pages for as long as it lives. Its address and its offset may serve a later chunk, so
/// a registration holds exactly while its `Weak` to the chunk does.
#[derive(Debug)]
pub struct Chunk {
    mapping: Mapping,
    lease: Lease,
}

impl Chunk {
    /// Maps `bytes`, a multiple of the page size. The pages are taken now, or if it `is_lazy` at first use.
    pub(super) fn new(file: &Arc<File>, bytes: usize, is_lazy: bool) -> Result<Self> {
        if let Some(available) = available_bytes()
            && bytes > available
        {
            return Err(refusal(bytes, format_args!("the node has {available} bytes available")));
        }
        let offset = file.gaps().take(bytes).ok_or_else(|| refusal(bytes, "no file can be that long"))?;
        let lease = Lease { file: Arc::clone(file), offset, bytes };
        // Growing a file past this limit raises SIGXFSZ.
        if let Some(limit) = getrlimit(Resource::Fsize).current
            && (offset + bytes) as u64 > limit
        {
            return Err(refusal(
                bytes,
                format_args!("files may have {limit} bytes; raise that with ulimit -f"),
            ));
        }
        tagrail_sys::numa::keep_near(&file.descriptor, offset as u64, bytes);
        // The last page gives the file its length.
        let skipped = if is_lazy && overcommits() { bytes - 1 } else { 0 };
        lease.apply(FallocateFlags::empty(), skipped).map_err(|cause| refusal(bytes, cause))?;
        let mapping =
            Mapping::new(&file.descriptor, offset as u64, bytes).map_err(|cause| refusal(bytes, cause))?;
        Ok(Self { mapping, lease })
    }

    /// All of its memory.
    pub fn region(&self) -> Region {
        // SAFETY: the mapping lives as long as the chunk; operations touch only the parts lent to them.
        unsafe { Region::new(self.mapping.start().as_ptr(), self.mapping.bytes()) }
    }

    /// Where it starts in the heap's file.
    pub fn file_offset(&self) -> u64 {
        self.lease.offset as u64
    }

    pub(super) fn mapping(&self) -> &Mapping {
        &self.mapping
    }
}

/// A sparse file that only grows. Freed offsets are used again, so that peers' mappings of it stay short.
#[derive(Debug)]
pub(super) struct File {
    descriptor: OwnedFd,
    gaps: Mutex<Gaps>,
}

impl File {
    pub fn new() -> Result<Self> {
        let descriptor =
            memory_file("tagrail-heap", 0).map_err(|cause| Error::system("make the shared heap", cause))?;
        let mut gaps = Gaps::default();
        gaps.give(0..isize::MAX as usize);
        Ok(Self { descriptor, gaps: Mutex::new(gaps) })
    }

    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.descriptor.as_fd()
    }

    fn gaps(&self) -> MutexGuard<'_, Gaps> {
        lock(&self.gaps)
    }
}

/// A stretch of the file, whose pages go back to the system with it.
#[derive(Debug)]
struct Lease {
    file: Arc<File>,
    offset: usize,
    bytes: usize,
}

impl Lease {
    fn apply(&self, change: FallocateFlags, skipped: usize) -> rustix::io::Result<()> {
        let (offset, bytes) = (self.offset + skipped, self.bytes - skipped);
        // On older kernels a signal undoes all that the call has done, so a timer could keep it from ever ending.
        without_signals(|| {
            retry_on_intr(|| fallocate(&self.file.descriptor, change, offset as u64, bytes as u64))
        })
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        // Should this fail, the pages only stay until the stretch serves again.
        let _ = self.apply(FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE, 0);
        self.file.gaps().give(self.offset..self.offset + self.bytes);
    }
}

/// The kernel's estimate of what it can still give. It applies no such check to a memory file itself.
fn available_bytes() -> Option<usize> {
    let table = std::fs::read_to_string("/proc/meminfo").ok()?;
    let kib = |name| table.split_once(name)?.1.split_whitespace().next()?.parse::<usize>().ok();
    Some((kib("MemAvailable:")? + kib("SwapFree:")?) << 10)
}

/// Under strict accounting, a page that cannot be had at first use would be a SIGBUS.
fn overcommits() -> bool {
    std::fs::read_to_string("/proc/sys/vm/overcommit_memory").is_ok_and(|mode| mode.trim() != "2")
}

pub(super) fn refusal(bytes: usize, cause: impl Display) -> Error {
    Error::new(ErrorKind::NoMemory, format!("cannot allocate {bytes} bytes of shared memory: {cause}"))
}
