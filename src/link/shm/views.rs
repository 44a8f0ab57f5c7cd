//! Neighbours' heaps, for collectives that read buffers in place.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use tagrail_sys::mapping::Mapping;

use super::door::Door;
use super::segment::{Header, Shared};
use crate::base::{Error, Peer, Result};
use crate::boot::Boot;
use crate::link::{Card, Remote, garbled};
use crate::memory::Region;

/// The way to the memory of all ranks on this node.
#[derive(Clone)]
pub struct NodeMemory {
    /// This rank's.
    pub door: Arc<Door>,
    /// Tells where the others' are.
    pub boot: Arc<Boot>,
}

/// A buffer in a neighbour's heap.
pub struct View {
    region: Region,
    _mapping: Arc<Mapping>,
    owner: Shared<Header>,
}

impl Door {
    /// Lets neighbours read `region` in place, if it is in the heap.
    pub fn expose(&self, region: Region) -> Option<Remote> {
        let chunk = self.heap.find(region)?;
        self.header.heap_bytes.fetch_max(chunk.file_offset() + chunk.region().bytes() as u64, Release);
        let address = chunk.file_offset() + (region.start().addr() - chunk.region().start().addr()) as u64;
        Some(Remote { address, key: self.header.revocations.load(Relaxed), ..Remote::default() })
    }
}

impl NodeMemory {
    /// The `bytes` that `peer` has exposed at `address`. The first view of a stranger waits for its service thread.
    pub fn view(&self, peer: Peer, address: u64, bytes: usize) -> Result<View> {
        let mut card = None;
        let contact = loop {
            match (self.door.contact(peer), &card) {
                (Some(contact), _) => break contact,
                (None, None) => card = Some(Card::decode(&self.boot.fetch(peer)?)?),
                (None, Some(card)) => {
                    self.door.call(peer, card)?;
                    // This may be the service thread, and the peer's may be calling too.
                    self.door.answer()?;
                    std::thread::yield_now();
                }
            }
        };
        let heap_bytes = contact.segment.header().heap_bytes.load(Acquire);
        if address.checked_add(bytes as u64).is_none_or(|end| end > heap_bytes) {
            return Err(garbled(peer, "a buffer outside its heap"));
        }
        let mapping = contact.heap(heap_bytes as usize);
        let mapping = mapping.map_err(|cause| Error::system(&format!("map the memory of {peer}"), cause))?;
        // SAFETY: the view keeps the range mapped, and its owner leaves it alone until the readers are done.
        let region = unsafe { Region::new(mapping.start().as_ptr().add(address as usize), bytes) };
        Ok(View { region, _mapping: mapping, owner: contact.segment.header() })
    }
}

impl View {
    /// Its bytes, for as long as it lives.
    pub fn region(&self) -> Region {
        self.region
    }

    /// Wakes its owner, if that sleeps in a wait.
    pub fn ring(&self) {
        self.owner.bell.0.ring();
    }
}

impl std::fmt::Debug for View {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.region.fmt(f)
    }
}

impl std::fmt::Debug for NodeMemory {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("NodeMemory").finish_non_exhaustive()
    }
}
