//! A block of the heap that the library itself owns.

use std::alloc::Layout;
use std::sync::Arc;

use super::chunk::refusal;
use super::{Heap, Region};
use crate::base::Result;

/// Bytes that neighbours can map, until it is dropped.
#[derive(Debug)]
pub struct Block {
    region: Region,
    heap: Arc<Heap>,
}

impl Block {
    /// `bytes` with any values, at a multiple of `alignment`, which is a power of two.
    pub fn new(heap: &Arc<Heap>, bytes: usize, alignment: usize) -> Result<Self> {
        let start = heap
            .reserve(Layout::from_size_align(bytes, alignment).map_err(|_| refusal(bytes, "too large"))?)?;
        // SAFETY: the block lives as long as this value, which is what `region` promises.
        Ok(Self { region: unsafe { Region::new(start.as_ptr(), bytes) }, heap: Arc::clone(heap) })
    }

    /// Sets its bytes to 0, before anything else uses them.
    pub fn zeroed(self) -> Self {
        // SAFETY: the bytes are the block's own.
        unsafe { self.region.start().write_bytes(0, self.region.bytes()) };
        self
    }

    /// Its bytes, for as long as it lives.
    pub fn region(&self) -> Region {
        self.region
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        // SAFETY: it is a block of this heap, which is also why this cannot fail.
        _ = unsafe { self.heap.free(self.region.start()) };
    }
}
