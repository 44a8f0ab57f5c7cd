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
            for index in whole.clone() {
                self.item(item, at(index), 0..item.size);
            }
            if tail > 0 {
                self.item(item, at(whole.end), 0..tail);
            }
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
            match size {
                1 => self.short::<1, 0>(1, whole, at),
                2 => self.short::<2, 0>(2, whole, at),
                3 => self.short::<2, 1>(3, whole, at),
                4 => self.short::<4, 0>(4, whole, at),
                5..8 => self.short::<4, 4>(size, whole, at),
                8 => self.short::<8, 0>(8, whole, at),
                9..16 => self.short::<8, 8>(size, whole, at),
                16 => self.short::<16, 0>(16, whole, at),
                17..=24 => self.short::<16, 8>(size, whole, at),
                25..=32 => self.short::<16, 16>(size, whole, at),
                33..=64 => self.short::<32, 32>(size, whole, at),
                65..=128 => self.short::<64, 64>(size, whole, at),
                _ => whole.for_each(|index| self.block(at(index), size)),
            }
            if tail > 0 {
                self.block(at(after), tail);
            }
        }
    }

    /// Copies whole blocks as their first `FRONT` and last `BACK` bytes, which are moves of a fixed width.
    #[inline(always)]
    unsafe fn short<const FRONT: usize, const BACK: usize>(
        &mut self,
        size: usize,
        blocks: Range<usize>,
        at: impl Fn(usize) -> *mut u8,
    ) {
        let mut packed = self.0;
        for index in blocks {
            let (from, to) = if PACK { (at(index), packed) } else { (packed, at(index)) };
            // SAFETY: neither end is longer than the block, which is part of the caller's range.
            unsafe {
                ptr::copy_nonoverlapping(from, to, FRONT);
                ptr::copy_nonoverlapping(from.add(size - BACK), to.add(size - BACK), BACK);
                packed = packed.add(size);
            }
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
