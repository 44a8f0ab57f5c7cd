//! Memory that an adapter has pinned: a region on loan, or a pool of equal buffers.

use std::io;

use tagrail_sys::mapping::{Mapping, memory_file};
use tagrail_sys::verbs::{Access, Device, Keys, Piece};

use super::Region;

/// A registration. Outside a loan of its region, no work request may use it.
pub struct Pinned<D: Device> {
    _registration: D::Registration,
    keys: Keys,
}

impl<D: Device> Pinned<D> {
    /// Registers `region`, which must be on loan for writing if `access` allows that.
    pub fn new(device: &D, region: Region, access: Access) -> io::Result<Self> {
        // SAFETY: the device writes only into a receive that is on loan, or a window. A kept key lets peers only read.
        let (_registration, keys) = unsafe { device.register(region.start(), region.bytes(), access)? };
        Ok(Self { _registration, keys })
    }

    /// What opens it.
    #[inline]
    pub fn keys(&self) -> Keys {
        self.keys
    }
}

/// What registering `region` counts against `RLIMIT_MEMLOCK`: every page that it touches.
pub fn pinned_bytes(region: Region) -> usize {
    let page = rustix::param::page_size();
    (region.start().addr() % page + region.bytes()).next_multiple_of(page)
}

/// Numbered buffers in one registration that no peer can read or write.
///
/// A buffer belongs to the device from the post of its [`Pool::piece`] until the completion.
pub struct Pool<D: Device> {
    pinned: Pinned<D>,
    // Shared pages are never copied on write, so on any kernel they stay the parent's after a fork.
    mapping: Mapping,
    buffer_bytes: usize,
}

impl<D: Device> Pool<D> {
    /// What a pool of this shape pins.
    pub fn bytes(buffers: usize, buffer_bytes: usize) -> usize {
        (buffers * buffer_bytes).next_multiple_of(rustix::param::page_size())
    }

    /// Makes and registers `buffers` of `buffer_bytes` each.
    pub fn new(device: &D, buffers: usize, buffer_bytes: usize) -> io::Result<Self> {
        let bytes = Self::bytes(buffers, buffer_bytes);
        let mapping = Mapping::new(memory_file("tagrail-pool", bytes as u64)?, 0, bytes)?;
        // SAFETY: the mapping is the pool's own, and is dropped after the registration.
        let region = unsafe { Region::new(mapping.start().as_ptr(), bytes) };
        let pinned = Pinned::new(device, region, Access::TARGET)?;
        Ok(Self { pinned, mapping, buffer_bytes })
    }

    #[inline]
    fn region(&self, buffer: u32, bytes: usize) -> Region {
        assert!(bytes <= self.buffer_bytes);
        // SAFETY: the mapping is the pool's own, and the region does not outlive a borrow of the pool.
        let all = unsafe { Region::new(self.mapping.start().as_ptr(), self.mapping.bytes()) };
        all.part(buffer as usize * self.buffer_bytes, bytes)
    }

    /// The first `bytes` of a buffer, for a work request.
    #[inline]
    pub fn piece(&self, buffer: u32, bytes: usize) -> Piece {
        let address = self.region(buffer, bytes).start().expose_provenance() as u64;
        Piece { address, bytes: bytes as u32, key: self.pinned.keys.local }
    }

    /// Copies `bytes` into a buffer, for a send.
    #[inline]
    pub fn fill(&mut self, buffer: u32, bytes: &[u8]) -> Piece {
        self.region(buffer, bytes.len()).write(0, bytes);
        self.piece(buffer, bytes.len())
    }

    /// The same from a region on loan.
    pub fn fill_from(&mut self, buffer: u32, data: Region) -> Piece {
        self.region(buffer, data.bytes()).copy_from(data);
        self.piece(buffer, data.bytes())
    }

    /// The first `bytes` of a buffer whose receive has completed.
    #[inline]
    pub fn contents(&self, buffer: u32, bytes: usize) -> &[u8] {
        // SAFETY: the bytes are mapped and initialised, and the device is done with the buffer.
        unsafe { std::slice::from_raw_parts(self.region(buffer, bytes).start(), bytes) }
    }
}
