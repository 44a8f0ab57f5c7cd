//! Packs 4-byte blocks a vector at a time, which doubles their speed while they are in cache.
//!
//! The vectors are put together from plain loads, since the gather instructions are slower than no vectors at all.
//! Longer blocks and unpacking gain nothing: they are bound by their cache lines, not by their stores.
#![allow(unsafe_code)]

use std::arch::x86_64::{__m256i, _mm256_setr_epi32};
use std::ops::Range;

/// The length of the blocks that it packs, and how many make a vector.
pub(super) const GATHERED_BYTES: usize = 4;
const LANES: usize = 8;

/// Packs as many of `blocks` as make whole vectors, and says how many that were. `at` says where each is.
///
/// # Safety
/// The blocks must be readable, and there must be room for them at `packed`.
#[target_feature(enable = "avx2")]
pub(super) unsafe fn gather(blocks: Range<usize>, at: impl Fn(usize) -> *mut u8, packed: *mut u8) -> usize {
    let vectors = blocks.len() / LANES;
    for vector in 0..vectors {
        // SAFETY: each vector holds whole blocks among the caller's.
        unsafe {
            let load = |lane| at(blocks.start + LANES * vector + lane).cast::<i32>().read_unaligned();
            let lanes =
                _mm256_setr_epi32(load(0), load(1), load(2), load(3), load(4), load(5), load(6), load(7));
            packed.cast::<__m256i>().add(vector).write_unaligned(lanes);
        }
    }
    vectors * LANES
}
