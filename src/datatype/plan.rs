//! Copy plans: a type map with its types forgotten and its neighbours merged.
//!
//! Nearly every type becomes one flat loop. Plans nest only where a flat one would outgrow the description.
//! Offsets wrap, since they may be absolute addresses; the type's bounds were checked for overflow.
#![forbid(unsafe_code)]

use std::sync::Arc;

use smallvec::SmallVec;

/// A plan with at most this many blocks is taken apart, in the plans that hold it and in long copies.
const FEW_BLOCKS: usize = 8;

/// Which bytes make up one item's packed stream.
#[derive(Clone, Debug)]
pub(super) struct Plan {
    /// The length of the stream.
    pub size: usize,
    /// Where the shape's own offsets count from.
    pub offset: isize,
    pub shape: Shape,
}

#[derive(Clone, Debug)]
pub(super) enum Shape {
    /// All the bytes in a row.
    Block,
    /// Copies of a plan that is not empty, each `stride` after the last.
    Repeat { stride: isize, item: Arc<Plan> },
    /// Blocks of one length.
    Scattered { block: usize, offsets: Arc<[isize]> },
    /// Any plans that are not empty, each with where its bytes end in the stream.
    Sequence(Arc<[(usize, Plan)]>),
}

impl Plan {
    pub const fn block(size: usize) -> Self {
        Self { size, offset: 0, shape: Shape::Block }
    }

    /// Where the bytes begin, if they are all in a row.
    pub fn block_offset(&self) -> Option<isize> {
        matches!(self.shape, Shape::Block).then_some(self.offset)
    }

    /// `count` copies, at least one, each `stride` after the last. Their size must not overflow.
    pub fn repeat(&self, count: usize, stride: isize) -> Self {
        if count == 1 || self.size == 0 {
            return self.clone();
        }
        let continues = |step: isize, steps: usize| step.checked_mul(steps.cast_signed()) == Some(stride);
        let shape = match &self.shape {
            Shape::Block if continues(1, self.size) => Shape::Block,
            Shape::Repeat { stride, item } if continues(*stride, self.size / item.size) => self.shape.clone(),
            _ => Shape::Repeat { stride, item: Arc::new(Self { offset: 0, ..self.clone() }) },
        };
        Self { size: self.size * count, offset: self.offset, shape }
    }

    /// Each block's offset from the plan's own and its length, if it is a list of only a few.
    pub fn few_blocks(&self) -> Option<SmallVec<(isize, usize), FEW_BLOCKS>> {
        match &self.shape {
            Shape::Scattered { block, offsets } if offsets.len() <= FEW_BLOCKS => {
                Some(offsets.iter().map(|&offset| (offset, *block)).collect())
            }
            Shape::Sequence(parts) if parts.len() <= FEW_BLOCKS => {
                parts.iter().map(|(_, part)| Some((part.block_offset()?, part.size))).collect()
            }
            _ => None,
        }
    }
}

/// Puts plans one after the other, and finds the simplest shape for the whole.
#[derive(Default)]
pub(super) struct Joiner {
    parts: Vec<Plan>,
    size: usize,
}

impl Joiner {
    /// Adds a plan that is not empty; `None` if the size overflows.
    pub fn push(&mut self, offset: isize, plan: Plan) -> Option<()> {
        self.size = self.size.checked_add(plan.size).filter(|&size| isize::try_from(size).is_ok())?;
        let offset = offset.wrapping_add(plan.offset);
        match plan.few_blocks() {
            None => self.parts.push(Plan { offset, ..plan }),
            Some(blocks) => self.parts.extend(
                blocks
                    .iter()
                    .map(|&(at, size)| Plan { offset: offset.wrapping_add(at), ..Plan::block(size) }),
            ),
        }
        Some(())
    }

    pub fn finish(self) -> Plan {
        let Self { mut parts, size } = self;
        let even = even_blocks(&parts);
        let listed = parts.len();
        parts.dedup_by(|next, last| {
            let end = last.block_offset().map(|offset| offset.wrapping_add_unsigned(last.size));
            let touches = end.is_some() && next.block_offset() == end;
            last.size += if touches { next.size } else { 0 };
            touches
        });
        if parts.len() <= 1 {
            return parts.pop().unwrap_or(Plan::block(0));
        }
        // Blocks of one length copy several times faster, so a few that touch are better left apart.
        even_blocks(&parts).or(even.filter(|_| listed < 4 * parts.len())).unwrap_or_else(|| {
            let ends = parts.into_iter().scan(0, |end, part| {
                *end += part.size;
                Some((*end, part))
            });
            Plan { size, offset: 0, shape: Shape::Sequence(ends.collect()) }
        })
    }
}

/// One plan for `parts`, if they are several blocks of one length.
fn even_blocks(parts: &[Plan]) -> Option<Plan> {
    let [first, second] = parts.first_chunk()?;
    let offsets = parts.iter().map(|part| part.block_offset().filter(|_| part.size == first.size));
    let offsets: Arc<[isize]> = offsets.collect::<Option<_>>()?;
    let stride = second.offset.wrapping_sub(first.offset);
    if offsets.array_windows().all(|[from, to]| to.wrapping_sub(*from) == stride) {
        return Some(first.repeat(parts.len(), stride));
    }
    Some(Plan {
        size: first.size * parts.len(),
        offset: 0,
        shape: Shape::Scattered { block: first.size, offsets },
    })
}
