//! The copy kernels that follow a plan from any byte of its stream, in either direction.
//!
//! Seeking takes a division or a binary search for each level of the plan, so no state is kept between calls.
#![allow(unsafe_code)]

use std::ops::Range;
use std::ptr;

use super::plan::{Plan, Shape};
use crate::memory::copy::copy;

/// The place in the packed bytes that a copy has reached. It fills them if `PACK`, and otherwise reads them.
///
/// Every method needs what [`Cursor::items`] does.
pub(super) struct Cursor<const PACK: bool>(pub *mut u8);

impl<const PACK: bool> Cursor<PACK> {
    /// Copies the `range` of the stream of items that lie `stride` apart from `base`.
    ///
    /// # Safety
    /// The range's bytes in the items, and as many from the cursor, must be valid and must not overlap.
    pub unsafe fn items(&mut self, item: &Plan, base: *mut u8, stride: isize, range: Range<usize>) {
        let at = move |index: usize| base.wrapping_offset(stride.wrapping_mul(index.cast_signed()));
        // SAFETY: each call covers the next part of the caller's range.
        unsafe {
            if let Some(offset) = item.block_offset() {
                return self.blocks(item.size, range, move |index| at(index).wrapping_offset(offset));
            }
            let Cut { head, whole, tail } = Cut::new(range, item.size);
            if let Some((index, part)) = head {
                self.item(item, at(index), part);
            }
            match (whole.len() > 2).then(|| item.few_blocks()).flatten() {
                Some(fields) => self.records(item, &fields, whole.clone(), at),
                None => whole.clone().for_each(|index| self.item(item, at(index), 0..item.size)),
            }
            if tail > 0 {
                self.item(item, at(whole.end), 0..tail);
            }
        }
    }

    /// Copies whole items of a few blocks field by field, so that each loop has one width.
    #[inline(never)]
    unsafe fn records(
        &mut self,
        item: &Plan,
        fields: &[(isize, usize)],
        items: Range<usize>,
        at: impl Fn(usize) -> *mut u8 + Copy,
    ) {
        // Few enough that their cache lines are still there for the next field.
        const BATCH: usize = 64;
        for first in items.clone().step_by(BATCH) {
            let (batch, mut packed) = (first..items.end.min(first + BATCH), self.0);
            for &(offset, size) in fields {
                let field = move |index| at(index).wrapping_offset(offset.wrapping_add(item.offset));
                // SAFETY: the fields of the batch are the next part of the caller's range.
                unsafe { Self(packed).whole(size, item.size - size, batch.clone(), field) };
                packed = packed.wrapping_add(size);
            }
            self.0 = self.0.wrapping_add(batch.len() * item.size);
        }
    }

    /// Copies a `range` of one item's stream.
    #[inline]
    unsafe fn item(&mut self, plan: &Plan, base: *mut u8, range: Range<usize>) {
        let base = base.wrapping_offset(plan.offset);
        // SAFETY: each call covers the next part of the caller's range.
        unsafe {
            match &plan.shape {
                Shape::Block => self.block(base.wrapping_add(range.start), range.len()),
                Shape::Repeat { stride, item } => self.items(item, base, *stride, range),
                Shape::Scattered { block, offsets } => {
                    assert!(range.end <= block * offsets.len());
                    let offsets = offsets.as_ptr();
                    self.blocks(*block, range, move |index| base.wrapping_offset(*offsets.add(index)));
                }
                Shape::Sequence(parts) => self.sequence(parts, base, range),
            }
        }
    }

    unsafe fn sequence(&mut self, parts: &[(usize, Plan)], base: *mut u8, range: Range<usize>) {
        let mut done = range.start;
        let first = if done == 0 { 0 } else { parts.partition_point(|&(end, _)| end <= done) };
        for (end, part) in &parts[first..] {
            let (start, stop) = (end - part.size, range.end.min(*end));
            // SAFETY: this is the next part of the caller's range.
            unsafe { self.item(part, base, done - start..stop - start) };
            done = stop;
            if done == range.end {
                break;
            }
        }
    }

    /// Copies a `range` of the stream of blocks of `size`, which begin where `at` says.
    #[inline(never)]
    unsafe fn blocks(&mut self, size: usize, range: Range<usize>, at: impl Fn(usize) -> *mut u8 + Copy) {
        let Cut { head, whole, tail } = Cut::new(range, size);
        let after = whole.end;
        // SAFETY: each call covers the next part of the caller's range.
        unsafe {
            if let Some((index, part)) = head {
                self.block(at(index).wrapping_add(part.start), part.len());
            }
            #[cfg(target_arch = "x86_64")]
            let whole = if PACK && size == super::gather::GATHERED_BYTES && is_x86_feature_detected!("avx2") {
                let gathered = super::gather::gather(whole.clone(), at, self.0);
                self.0 = self.0.add(gathered * size);
                whole.start + gathered..whole.end
            } else {
                whole
            };
            self.whole(size, 0, whole, at);
            if tail > 0 {
                self.block(at(after), tail);
            }
        }
    }

    /// Copies whole blocks of `size`, with a `gap` after each in the packed bytes.
    #[inline(always)]
    unsafe fn whole(&mut self, size: usize, gap: usize, blocks: Range<usize>, at: impl Fn(usize) -> *mut u8) {
        // SAFETY: each arm's widths cover its sizes, and neither is longer.
        unsafe {
            match size {
                1 => self.each(1 + gap, blocks, at, |from, to| ends::<1, 0>(from, to, 1)),
                2 => self.each(2 + gap, blocks, at, |from, to| ends::<2, 0>(from, to, 2)),
                3 => self.each(3 + gap, blocks, at, |from, to| ends::<2, 1>(from, to, 3)),
                4 => self.each(4 + gap, blocks, at, |from, to| ends::<4, 0>(from, to, 4)),
                5..8 => self.each(size + gap, blocks, at, |from, to| ends::<4, 4>(from, to, size)),
                8 => self.each(8 + gap, blocks, at, |from, to| ends::<8, 0>(from, to, 8)),
                9..16 => self.each(size + gap, blocks, at, |from, to| ends::<8, 8>(from, to, size)),
                16 => self.each(16 + gap, blocks, at, |from, to| ends::<16, 0>(from, to, 16)),
                17..=24 => self.each(size + gap, blocks, at, |from, to| ends::<16, 8>(from, to, size)),
                25..=32 => self.each(size + gap, blocks, at, |from, to| ends::<16, 16>(from, to, size)),
                33..=64 => self.each(size + gap, blocks, at, |from, to| ends::<32, 32>(from, to, size)),
                65..=128 => self.each(size + gap, blocks, at, |from, to| ends::<64, 64>(from, to, size)),
                _ => self.each(size + gap, blocks, at, |from, to| ptr::copy_nonoverlapping(from, to, size)),
            }
        }
    }

    /// Gives `copy` the source and destination of each block, which are `step` apart in the packed bytes.
    #[inline(always)]
    fn each(
        &mut self,
        step: usize,
        blocks: Range<usize>,
        at: impl Fn(usize) -> *mut u8,
        copy: impl Fn(*const u8, *mut u8),
    ) {
        let mut packed = self.0;
        for index in blocks {
            if PACK {
                copy(at(index), packed)
            } else {
                copy(packed, at(index))
            }
            packed = packed.wrapping_add(step);
        }
        self.0 = packed;
    }

    #[inline(always)]
    unsafe fn block(&mut self, start: *mut u8, bytes: usize) {
        let (from, to) = if PACK { (start, self.0) } else { (self.0, start) };
        // SAFETY: the block is part of the caller's range.
        unsafe { copy(from, to, bytes) };
        self.0 = self.0.wrapping_add(bytes);
    }
}

/// Copies `size` bytes as their first `FRONT` and last `BACK`, which are moves of a fixed width.
#[inline(always)]
unsafe fn ends<const FRONT: usize, const BACK: usize>(from: *const u8, to: *mut u8, size: usize) {
    // SAFETY: the caller gives a block that is no shorter than either end.
    unsafe {
        ptr::copy_nonoverlapping(from, to, FRONT);
        ptr::copy_nonoverlapping(from.add(size - BACK), to.add(size - BACK), BACK);
    }
}

/// A range of a stream, cut where its equal units meet.
struct Cut {
    /// The unit that the range begins inside, and its part of that.
    head: Option<(usize, Range<usize>)>,
    whole: Range<usize>,
    /// The bytes of the unit after those.
    tail: usize,
}

impl Cut {
    #[inline(always)]
    fn new(Range { start, end }: Range<usize>, unit: usize) -> Self {
        let (first, skip) = if start == 0 { (0, 0) } else { (start / unit, start % unit) };
        let (last, tail) = (end / unit, end % unit);
        match skip {
            0 => Self { head: None, whole: first..last, tail },
            _ if first == last => Self { head: Some((first, skip..tail)), whole: last..last, tail: 0 },
            _ => Self { head: Some((first, skip..unit)), whole: first + 1..last, tail },
        }
    }
}
