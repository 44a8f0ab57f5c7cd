//! The free stretches of a space of addresses or offsets: best fit, with neighbours joined.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

/// Free stretches, none of which touches another.
#[derive(Debug, Default)]
pub(crate) struct Gaps {
    end_by_start: BTreeMap<usize, usize>,
    by_length: BTreeSet<(usize, usize)>,
}

impl Gaps {
    /// Takes `length` from the front of the shortest gap that has it, and gives its start.
    pub fn take(&mut self, length: usize) -> Option<usize> {
        let &(_, start) = self.by_length.range((length, 0)..).next()?;
        let end = self.remove(start)?;
        self.insert(start + length..end);
        Some(start)
    }

    /// Frees `stretch`.
    pub fn give(&mut self, stretch: Range<usize>) {
        let Range { mut start, end } = stretch;
        if let Some((&before, &its_end)) = self.end_by_start.range(..start).next_back()
            && its_end == start
        {
            self.remove(before);
            start = before;
        }
        let end = self.remove(end).unwrap_or(end);
        self.insert(start..end);
    }

    /// Forgets the gap that begins at `start`, and gives its end.
    pub fn remove(&mut self, start: usize) -> Option<usize> {
        let end = self.end_by_start.remove(&start)?;
        self.by_length.remove(&(end - start, start));
        Some(end)
    }

    fn insert(&mut self, gap: Range<usize>) {
        if !gap.is_empty() {
            self.end_by_start.insert(gap.start, gap.end);
            self.by_length.insert((gap.len(), gap.start));
        }
    }
}
