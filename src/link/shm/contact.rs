//! A neighbour's memory, as this rank has mapped it.

use std::os::fd::OwnedFd;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::fence;
use std::sync::{Arc, Mutex};

use tagrail_sys::mapping::Mapping;

use super::area::Pool;
use super::segment::Segment;
use crate::base::lock;
use crate::link::Remote;
use crate::memory::Region;

/// A rank on this node. It holds no descriptor.
pub struct Contact {
    pub segment: Arc<Segment>,
    /// Names its socket.
    pub door: u64,
    pub pool: Pool,
    heap: Mutex<Arc<Mapping>>,
}

impl Contact {
    /// Maps the files that a rank of a job of `ranks` handed over.
    pub fn map([segment, heap]: [OwnedFd; 2], door: u64, ranks: u32) -> std::io::Result<Self> {
        let heap = Mutex::new(Arc::new(Mapping::new(heap, 0, rustix::param::page_size())?));
        Ok(Self { pool: Pool::map(&segment, ranks)?, segment: Segment::map(segment, ranks)?, door, heap })
    }

    /// A mapping of at least `bytes` of the neighbour's heap.
    pub fn heap(&self, bytes: usize) -> std::io::Result<Arc<Mapping>> {
        grown(&self.heap, bytes)
    }

    /// Fills `region` from the neighbour's heap, and says whether the bytes can be trusted.
    pub fn read(&self, remote: Remote, region: Region) -> bool {
        let header = self.segment.header();
        let heap_bytes = header.heap_bytes.load(Acquire);
        if remote.address.checked_add(region.bytes() as u64).is_none_or(|end| end > heap_bytes) {
            return false;
        }
        let Ok(heap) = self.heap(heap_bytes as usize) else { return false };
        // SAFETY: the range is mapped. Its owner leaves it alone or revokes it.
        region.copy_from(unsafe {
            Region::new(heap.start().as_ptr().add(remote.address as usize), region.bytes())
        });
        // If the copy saw a store that followed a revocation, the next load sees the revocation.
        fence(Acquire);
        header.revocations.load(Relaxed) == remote.key
    }
}

/// The `mapping`, once it has at least `bytes`. Those who hold the old one keep that.
pub(super) fn grown(mapping: &Mutex<Arc<Mapping>>, bytes: usize) -> std::io::Result<Arc<Mapping>> {
    let mut mapping = lock(mapping);
    if mapping.bytes() < bytes {
        match Arc::get_mut(&mut mapping) {
            Some(unused) => unused.resize(bytes)?,
            None => *mapping = Arc::new(mapping.again(bytes)?),
        }
    }
    Ok(Arc::clone(&mapping))
}
