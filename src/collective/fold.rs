//! Combines many ranks' values in one place, in the order that the tree would.

use std::panic::{AssertUnwindSafe, catch_unwind};

use super::tree::Tree;
use crate::base::{Error, ErrorKind, Result};
use crate::datatype::{Reduction, Source, Target};

impl Reduction {
    /// As [`fold`](Self::fold). Given a place for a `call`, it leaves the program's own function to that.
    #[inline(always)]
    pub(super) fn fold_or_call(
        &self,
        count: u32,
        value: impl Fn(u32) -> Source,
        out: &Target,
        call: Option<&mut Option<Call>>,
    ) -> Result<()> {
        match call {
            _ if !self.calls_program() => self.fold(count, value, out),
            Some(call) if out.bytes() > 0 => {
                Call::new(self, count, value, out).map(|made| *call = Some(made))
            }
            _ => self.fold_caught(count, value, out),
        }
    }

    /// Sets `out` to the combination of `count` values as long as it. It may be one of them, or begin below one.
    #[inline(always)]
    pub(super) fn fold(&self, count: u32, value: impl Fn(u32) -> Source, out: &Target) -> Result<()> {
        if count == 2 {
            self.combine(&value(0), &value(1), out)
        } else {
            self.fold_slices(count, &value, out)
        }
    }

    /// A kernel takes the values a slice at a time, so that what it has so far stays in the nearest cache.
    #[inline(never)]
    fn fold_slices(&self, count: u32, value: &impl Fn(u32) -> Source, out: &Target) -> Result<()> {
        let (tree, bytes) = (Tree::new(0, count), out.bytes());
        let most =
            if self.calls_program() { bytes.max(1) } else { Target::STACK_BYTES / self.unit() * self.unit() };
        (0..bytes).step_by(most).try_for_each(|offset| {
            let bytes = most.min(bytes - offset);
            let slice = |at: u32| value(at).part(offset, bytes);
            self.fold_seats(tree, (0, tree.seats() as u32), &slice, &out.part(offset, bytes))
        })
    }

    /// Combines the values in so many `seats` from the `first`.
    fn fold_seats(
        &self,
        tree: Tree,
        (first, seats): (u32, u32),
        value: &impl Fn(u32) -> Source,
        out: &Target,
    ) -> Result<()> {
        let (start, middle, end) = (first, first + seats / 2, first + seats);
        let half = |seats: (u32, u32), room: &Target| {
            self.fold_seats(tree, seats, value, room).map(|()| room.to_source())
        };
        match (tree.first_rank(start), tree.first_rank(end) - tree.first_rank(start)) {
            (rank, 1) => out.copy_from(&value(rank)),
            (rank, 2) => self.combine(&value(rank), &value(rank + 1), out)?,
            _ => Target::briefly(out.bytes(), |left| {
                let left = half((start, seats / 2), left)?;
                Target::briefly(out.bytes(), |right| {
                    self.combine(&left, &half((middle, seats / 2), right)?, out)
                })
            })?,
        }
        Ok(())
    }

    /// As [`fold`](Self::fold), for the program's own function.
    #[inline(never)]
    fn fold_caught(&self, count: u32, value: impl Fn(u32) -> Source, out: &Target) -> Result<()> {
        let outcome = catch_unwind(AssertUnwindSafe(|| self.fold(count, value, out)));
        outcome.unwrap_or_else(|_| Err(Error::new(ErrorKind::Operation, "the reduction's function panicked")))
    }
}

/// A reduction by the program's own function, which a collective waits for.
///
/// The function may block, need its thread's state or call the library, so the runner never calls it. It
/// works on copies, because a lane that fails meanwhile gives the program its memory back.
#[derive(Debug)]
pub struct Call {
    reduction: Reduction,
    /// The last becomes the result.
    values: Vec<Target>,
    out: Target,
}

impl Call {
    #[inline(never)]
    fn new(reduction: &Reduction, count: u32, value: impl Fn(u32) -> Source, out: &Target) -> Result<Self> {
        let copy = |at| Target::scratch(out.bytes()).inspect(|copy| copy.copy_from(&value(at)));
        let values = (0..count).map(copy).collect::<Result<_>>()?;
        Ok(Self { reduction: reduction.clone(), values, out: out.clone() })
    }

    /// Calls the function. Give the outcome to [`Runner::resume`](super::Runner::resume).
    pub fn run(&self) -> Result<()> {
        let value = |at: u32| self.values[at as usize].to_source();
        self.reduction.fold_caught(self.values.len() as u32, value, self.result())
    }

    pub(super) fn deliver(&self) {
        self.out.copy_from(&self.result().to_source());
    }

    fn result(&self) -> &Target {
        self.values.last().expect("a reduction has a value")
    }
}
