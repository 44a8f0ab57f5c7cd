//! Copies that store past the caches, for a message that could not stay in them anyway.

/// From this length, a message and its source crowd each other out of a 32 MiB cache. Few ranks have more to
/// themselves, and a shorter message is faster through the cache.
pub const LEAST_BYTES: usize = 14 << 20;

/// # Safety
/// As [`std::ptr::copy_nonoverlapping`].
pub unsafe fn copy(from: *const u8, to: *mut u8, bytes: usize) {
    // SAFETY: the caller's promise, and the processor has the feature.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        if std::arch::is_x86_feature_detected!("avx") {
            return copy_with_avx(from, to, bytes);
        }
        super::copy::copy(from, to, bytes);
    }
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx")]
unsafe fn copy_with_avx(from: *const u8, to: *mut u8, bytes: usize) {
    use std::arch::x86_64::{_mm_sfence, _mm256_loadu_si256, _mm256_stream_si256};
    const LINE_BYTES: usize = 64;

    let start = to.align_offset(LINE_BYTES).min(bytes);
    let end = bytes - (bytes - start) % LINE_BYTES;
    // SAFETY: the three parts cover `bytes`, and the middle one is whole lines of `to`. The fence orders its stores.
    unsafe {
        super::copy::copy(from, to, start);
        for offset in (start..end).step_by(LINE_BYTES / 2) {
            _mm256_stream_si256(to.add(offset).cast(), _mm256_loadu_si256(from.add(offset).cast()));
        }
        _mm_sfence();
        super::copy::copy(from.add(end), to.add(end), bytes - end);
    }
}

#[test]
fn every_length_and_alignment_is_copied_exactly() {
    let from: Vec<u8> = (1..=255).collect();
    for (offset, bytes) in (0..70).flat_map(|offset| (0..=255).map(move |bytes| (offset, bytes))) {
        let (mut to, mut expected) = ([0; 400], [0; 400]);
        expected[offset..][..bytes].copy_from_slice(&from[..bytes]);
        // SAFETY: both are long enough.
        unsafe { copy(from.as_ptr(), to[offset..].as_mut_ptr(), bytes) };
        assert_eq!(to, expected);
    }
}
