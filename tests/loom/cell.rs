//! loom's stand-ins for the shared memory of `src/link/shm/cell.rs`.

use std::cell::UnsafeCell;
use std::mem::MaybeUninit;

pub use loom::sync::atomic::AtomicU64;

const WORD_BYTES: usize = 8;

/// Real bytes, and for each word a cell through which loom checks that accesses are ordered.
pub struct Bytes<const N: usize> {
    bytes: UnsafeCell<[u8; N]>,
    watchers: Vec<loom::cell::UnsafeCell<()>>,
}

// SAFETY: loom runs one thread at a time, and fails the test on any race.
unsafe impl<const N: usize> Sync for Bytes<N> {}

impl<const N: usize> Bytes<N> {
    pub fn new() -> Self {
        Self { bytes: [0; N].into(), watchers: (0..N / WORD_BYTES).map(|_| ().into()).collect() }
    }

    fn watchers(&self, offset: usize, bytes: usize) -> &[loom::cell::UnsafeCell<()>] {
        &self.watchers[offset / WORD_BYTES..(offset + bytes).div_ceil(WORD_BYTES)]
    }

    pub fn prefetch<const TO_WRITE: bool>(&self, _: usize) {}

    pub unsafe fn read(&self, offset: usize, bytes: usize) -> &[u8] {
        self.watchers(offset, bytes).iter().for_each(|watcher| watcher.with(|_| ()));
        // SAFETY: the range was just checked.
        unsafe { std::slice::from_raw_parts(self.bytes.get().cast::<u8>().add(offset), bytes) }
    }

    #[expect(clippy::mut_from_ref, reason = "as in the real type")]
    pub unsafe fn write(&self, offset: usize, bytes: usize) -> &mut [MaybeUninit<u8>] {
        self.watchers(offset, bytes).iter().for_each(|watcher| watcher.with_mut(|_| ()));
        // SAFETY: the range was just checked.
        unsafe {
            std::slice::from_raw_parts_mut(self.bytes.get().cast::<MaybeUninit<u8>>().add(offset), bytes)
        }
    }
}
