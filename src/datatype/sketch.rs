//! Where items lie, as another rank needs to know it: their reach, their blocks, and a form for the wire.
#![forbid(unsafe_code)]

use std::ops::Range;

use super::build::MAX_DEPTH;
use super::layout::{Contents, Map};
use super::plan::{Plan, Shape};
use super::{Datatype, Element};
use crate::base::{Error, ErrorKind, Result};

// A plan is a word for its shape, one for its offset, and then the following.
/// Its length.
const BLOCK: isize = 0;
/// The count, the stride and the item.
const REPEAT: isize = 1;
/// The count, the length and the offsets.
const SCATTERED: isize = 2;
/// The count and the parts.
const SEQUENCE: isize = 3;

/// Bounds the recursion of a peer's sketch. A constructor adds at most one sequence, and a repeat doubles the size.
const DEEPEST: usize = MAX_DEPTH + usize::BITS as usize + 1;

/// The bytes that some items cover, relative to their base.
#[derive(Clone, Debug)]
pub struct Footprint {
    plan: Plan,
    /// From the lowest to the end of the highest.
    pub reach: Range<isize>,
}

impl Footprint {
    /// That of `count` items of `datatype`.
    pub fn new(count: usize, datatype: &Datatype) -> Result<Self> {
        let too_wide = || {
            Error::new(
                ErrorKind::Count,
                format!("{count} items of this datatype do not fit the address space"),
            )
        };
        let map = datatype.map().row(count).ok_or_else(too_wide)?;
        Ok(Self { reach: map.data.map_or(0..0, |data| data.lower..data.upper), plan: map.plan })
    }

    /// The length of their packed stream.
    pub fn bytes(&self) -> usize {
        self.plan.size
    }

    /// Whether the stream is all of the reach, in order.
    pub fn is_block(&self) -> bool {
        self.plan.block_offset().is_some()
    }

    /// Whether they lie in the first `bytes` of some memory, if their base is at `offset`.
    pub fn lies_within(&self, offset: isize, bytes: usize) -> bool {
        offset.saturating_add(self.reach.start) >= 0
            && offset.checked_add(self.reach.end).is_some_and(|end| end <= bytes.cast_signed())
    }

    /// Whether `test` holds for the offset and length of each block.
    pub fn all_blocks(&self, test: &impl Fn(isize, usize) -> bool) -> bool {
        self.plan.all_blocks(0, test)
    }

    /// What [`Datatype::from_sketch`] takes.
    pub fn sketch(&self) -> Vec<isize> {
        let mut words = Vec::new();
        self.plan.sketch(&mut words);
        words
    }
}

impl Plan {
    fn all_blocks(&self, base: isize, test: &impl Fn(isize, usize) -> bool) -> bool {
        let base = base.wrapping_add(self.offset);
        match &self.shape {
            Shape::Block => test(base, self.size),
            Shape::Repeat { stride, item } => (0..(self.size / item.size).cast_signed())
                .all(|index| item.all_blocks(base.wrapping_add(stride.wrapping_mul(index)), test)),
            Shape::Scattered { block, offsets } => {
                offsets.iter().all(|&at| test(base.wrapping_add(at), *block))
            }
            Shape::Sequence(parts) => parts.iter().all(|(_, part)| part.all_blocks(base, test)),
        }
    }

    fn sketch(&self, words: &mut Vec<isize>) {
        match &self.shape {
            Shape::Block => words.extend([BLOCK, self.offset, self.size.cast_signed()]),
            Shape::Repeat { stride, item } => {
                words.extend([REPEAT, self.offset, (self.size / item.size).cast_signed(), *stride]);
                item.sketch(words);
            }
            Shape::Scattered { block, offsets } => {
                words.extend([SCATTERED, self.offset, offsets.len().cast_signed(), block.cast_signed()]);
                words.extend_from_slice(offsets);
            }
            Shape::Sequence(parts) => {
                words.extend([SEQUENCE, self.offset, parts.len().cast_signed()]);
                parts.iter().for_each(|(_, part)| part.sketch(words));
            }
        }
    }
}

impl Datatype {
    /// A type of which one item covers what was sketched. The operations on maps check all that the words say.
    pub fn from_sketch(mut words: &[isize]) -> Option<Self> {
        let map = read(&mut words, DEEPEST).filter(|_| words.is_empty());
        Self::build(map, Contents::Dup { of: Element::Byte.into() }).ok()
    }
}

fn read(words: &mut &[isize], depth: usize) -> Option<Map> {
    let (block, depth) = (|length| Map::element(Element::Byte).row(length), depth.checked_sub(1)?);
    let &[shape, offset, count] = words.split_off(..3)? else { return None };
    let count = usize::try_from(count).ok()?;
    let unmoved = match shape {
        BLOCK => block(count),
        REPEAT => words.split_off_first().and_then(|&stride| read(words, depth)?.repeat(count, stride)),
        SCATTERED => {
            let block = block(usize::try_from(*words.split_off_first()?).ok()?)?;
            Map::join(words.split_off(..count)?.iter().map(|&at| Some((at, block.clone()))))
        }
        SEQUENCE => Map::join((0..count).map(|_| Some((0, read(words, depth)?)))),
        _ => None,
    };
    Map::join([Some((offset, unmoved?))]).filter(|map| map.checked_bounds().is_some())
}
