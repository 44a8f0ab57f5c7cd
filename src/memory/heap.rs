//! The pool behind `MPI_Alloc_mem` and `Buffer`: memory that peers map and adapters register once.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use super::Region;
use crate::base::{Error, Result};

/// One mapping of the heap's file: the unit that an adapter registers.
#[derive(Debug)]
pub struct Chunk {
    region: Region,
    file_offset: u64,
}

impl Chunk {
    /// All of its memory.
    pub fn region(&self) -> Region {
        self.region
    }

    /// Where it starts in the heap's file.
    pub fn file_offset(&self) -> u64 {
        self.file_offset
    }
}

/// A rank's shareable memory.
#[derive(Debug)]
pub struct Heap {
    file: OwnedFd,
}

impl Heap {
    /// An empty heap.
    pub fn new() -> Result<Self> {
        let file = tagrail_sys::mapping::memory_file("tagrail-heap", 0);
        Ok(Self { file: file.map_err(|cause| Error::system("make the shared heap", cause))? })
    }

    /// The file that peers map.
    pub fn file(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }

    /// The chunk that holds all of `region`.
    pub fn find(&self, _region: Region) -> Option<Arc<Chunk>> {
        None
    }
}
