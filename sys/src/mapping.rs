//! Memory files, and shared mappings of them.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::ptr::{self, NonNull};

use rustix::fs::{self, MemfdFlags, SealFlags};
use rustix::mm::{self, MapFlags, MremapFlags, ProtFlags};
use rustix::process::{Resource, getrlimit};

/// Makes a sparse file with no name in any file system, which ends with its last user. Its pages come from this
/// rank's NUMA node.
///
/// It can grow but never shrink, so a mapping inside it cannot raise `SIGBUS`.
pub fn memory_file(name: &str, bytes: u64) -> io::Result<OwnedFd> {
    // Past this limit the kernel would kill the process with SIGXFSZ.
    if getrlimit(Resource::Fsize).current.is_some_and(|limit| limit < bytes) {
        let why =
            format!("it counts as a file of {} KiB; raise the limit with ulimit -f", bytes.div_ceil(1024));
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, why));
    }
    let file = fs::memfd_create(name, MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
    fs::ftruncate(&file, bytes)?;
    fs::fcntl_add_seals(&file, SealFlags::SHRINK)?;
    crate::numa::keep_near(&file, 0, bytes as usize);
    Ok(file)
}

/// A shared, writable mapping of part of a file.
#[derive(Debug)]
pub struct Mapping {
    start: NonNull<u8>,
    bytes: usize,
}

// SAFETY: a mapping belongs to the process, and this type gives out only raw pointers into it.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// Maps `bytes` of `file` from `offset`, a multiple of the page size.
    pub fn new(file: impl AsFd, offset: u64, bytes: usize) -> io::Result<Self> {
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel picks a free address, so nothing is replaced.
        let start = unsafe { mm::mmap(ptr::null_mut(), bytes, access, MapFlags::SHARED, file, offset)? };
        Ok(Self { start: NonNull::new(start.cast()).expect("mmap never picks address 0"), bytes })
    }

    /// Covers `bytes` of the file from now on. The mapping may move.
    pub fn resize(&mut self, bytes: usize) -> io::Result<()> {
        // SAFETY: the range is this mapping, and whoever uses pointers into it borrows `self`.
        let start =
            unsafe { mm::mremap(self.start.as_ptr().cast(), self.bytes, bytes, MremapFlags::MAYMOVE)? };
        self.start = NonNull::new(start.cast()).expect("mremap never picks address 0");
        self.bytes = bytes;
        Ok(())
    }

    /// Another mapping of `bytes` from the same offset, which needs no descriptor.
    pub fn again(&self, bytes: usize) -> io::Result<Self> {
        // SAFETY: with an old length of 0, the kernel leaves this mapping alone and picks a free address.
        let start = unsafe { mm::mremap(self.start.as_ptr().cast(), 0, bytes, MremapFlags::MAYMOVE)? };
        Ok(Self { start: NonNull::new(start.cast()).expect("mremap never picks address 0"), bytes })
    }

    /// The first byte.
    #[inline]
    pub fn start(&self) -> NonNull<u8> {
        self.start
    }

    /// The length in bytes.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.bytes
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the range is this mapping, which nothing borrows any more.
        let _ = unsafe { mm::munmap(self.start.as_ptr().cast(), self.bytes) };
    }
}
