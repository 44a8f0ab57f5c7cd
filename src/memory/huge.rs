//! Private memory in huge pages, which is much quicker to touch for the first time.

use rustix::mm::{Advice, madvise};

/// So many zeros, if there is memory for them.
pub fn huge_zeros(bytes: usize) -> Option<Vec<u8>> {
    let mut zeros = bytemuck::try_zeroed_vec::<u8>(bytes).ok()?;
    let page = rustix::param::page_size();
    if let Some(pages) =
        zeros.as_ptr().addr().wrapping_neg().checked_rem(page).and_then(|skip| zeros.get_mut(skip..))
    {
        // SAFETY: the pages lie in the vector, and the advice changes none of their bytes.
        _ = unsafe { madvise(pages.as_mut_ptr().cast(), pages.len() / page * page, Advice::LinuxHugepage) };
    }
    Some(zeros)
}
