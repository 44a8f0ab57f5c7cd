//! The long copies of x86-64.

use std::arch::asm;
use std::arch::x86_64::{__cpuid, _mm_sfence, _mm256_loadu_si256, _mm256_store_si256, _mm256_stream_si256};
use std::ptr;
use std::sync::LazyLock;

const LINE_BYTES: usize = 64;

#[derive(Clone, Copy)]
enum Way {
    /// `rep movsb` can write whole cache lines without first fetching them from the core that read them last,
    /// which makes it up to three times as fast into a ring. Whether `memcpy` uses it depends on the C library.
    Block,
    Vectors,
    Library,
}

static WAY: LazyLock<Way> = LazyLock::new(|| {
    // On AMD's family 19h, Zen 3 and 4, `rep movsb` takes several times as long at some offsets between its ends.
    let is_erratic = __cpuid(0).ebx.to_le_bytes() == *b"Auth" && __cpuid(1).eax & 0x0ff0_0f00 == 0x00a0_0f00;
    match () {
        _ if is_erratic && is_x86_feature_detected!("avx") => Way::Vectors,
        _ if is_x86_feature_detected!("ermsb") => Way::Block,
        _ => Way::Library,
    }
});

/// # Safety
/// As [`ptr::copy_nonoverlapping`], for at least a line.
#[inline(never)]
pub unsafe fn copy(from: *const u8, to: *mut u8, bytes: usize) {
    // SAFETY: the caller's promise. The processor has the feature, and the ABI keeps the direction flag clear.
    unsafe {
        match *WAY {
            Way::Block => asm!(
                "rep movsb",
                inout("rsi") from => _,
                inout("rdi") to => _,
                inout("rcx") bytes => _,
                options(nostack, preserves_flags),
            ),
            Way::Vectors => copy_lines::<false>(from, to, bytes),
            Way::Library => ptr::copy_nonoverlapping(from, to, bytes),
        }
    }
}

/// # Safety
/// As [`ptr::copy_nonoverlapping`], and unless `PAST_CACHES` for at least a line.
#[target_feature(enable = "avx")]
pub unsafe fn copy_lines<const PAST_CACHES: bool>(from: *const u8, to: *mut u8, bytes: usize) {
    let start = to.align_offset(LINE_BYTES).min(bytes);
    let end = bytes - (bytes - start) % LINE_BYTES;
    // A whole line's length at either end needs no call, but would bring a line that is streamed into the cache.
    let (head, tail) = if PAST_CACHES { (start, bytes - end) } else { (LINE_BYTES, LINE_BYTES) };
    // SAFETY: the three parts cover `bytes`, and the middle one is whole lines of `to`. The fence orders its stores.
    unsafe {
        if start > 0 {
            ptr::copy_nonoverlapping(from, to, head);
        }
        for line in (start..end).step_by(LINE_BYTES) {
            for offset in [line, line + LINE_BYTES / 2] {
                let (place, vector) = (to.add(offset).cast(), _mm256_loadu_si256(from.add(offset).cast()));
                if PAST_CACHES {
                    _mm256_stream_si256(place, vector)
                } else {
                    _mm256_store_si256(place, vector)
                }
                // Keeps the compiler from making the loop a call of `memcpy`.
                asm!("", options(nostack, preserves_flags));
            }
        }
        if end < bytes {
            ptr::copy_nonoverlapping(from.add(bytes - tail), to.add(bytes - tail), tail);
        }
        if PAST_CACHES {
            _mm_sfence();
        }
    }
}
