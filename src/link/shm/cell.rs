//! The two kinds of shared memory that rings are made of. The loom test puts its own in their place.

use std::cell::UnsafeCell;
use std::mem::MaybeUninit;
pub use std::sync::atomic::AtomicU64;

/// Plain bytes that one process at a time has the use of.
#[repr(transparent)]
pub struct Bytes<const N: usize>(UnsafeCell<[u8; N]>);

// SAFETY: both ways in are unsafe, and leave exclusion to the caller.
unsafe impl<const N: usize> Sync for Bytes<N> {}

impl<const N: usize> Bytes<N> {
    /// # Safety
    /// The range lies inside, and nobody writes it while the result lives.
    #[inline(always)]
    pub unsafe fn read(&self, offset: usize, bytes: usize) -> &[u8] {
        // SAFETY: the caller's promise.
        unsafe { std::slice::from_raw_parts(self.0.get().cast::<u8>().add(offset), bytes) }
    }

    /// # Safety
    /// The range lies inside, and nobody else touches it while the result lives.
    #[inline(always)]
    #[expect(clippy::mut_from_ref, reason = "the ring's protocol gives exclusion")]
    pub unsafe fn write(&self, offset: usize, bytes: usize) -> &mut [MaybeUninit<u8>] {
        // SAFETY: the caller's promise.
        unsafe { std::slice::from_raw_parts_mut(self.0.get().cast::<MaybeUninit<u8>>().add(offset), bytes) }
    }
}

impl<const N: usize> Bytes<N> {
    /// Starts to fetch the line at `offset`, so that a later read or write need not wait for it.
    #[inline(always)]
    pub fn prefetch<const TO_WRITE: bool>(&self, offset: usize) {
        let line = self.0.get().cast::<u8>().wrapping_add(offset);
        // SAFETY: a prefetch changes nothing and never faults.
        unsafe {
            cfg_select! {
                target_arch = "x86_64" => {
                    if TO_WRITE {
                        std::arch::asm!("prefetchw [{}]", in(reg) line, options(nostack, readonly, preserves_flags));
                    } else {
                        std::arch::asm!("prefetcht0 [{}]", in(reg) line, options(nostack, readonly, preserves_flags));
                    }
                }
                _ => { std::hint::black_box(line.addr()); }
            }
        }
    }
}
