//! The collectives that move equal blocks in a logarithmic number of rounds.

use std::range::Range;

use super::schedule::{Label, Schedule, Step, Team};
use super::tree::{Branch, Tree};
use crate::base::Result;
use crate::datatype::{Source, Target};

/// A stream with one block for each rank from `first`.
#[derive(Clone, Copy)]
struct Blocks {
    first: u32,
    bytes: usize,
}

impl Blocks {
    /// The offset and length of the blocks of `ranks`.
    fn of(self, ranks: impl Into<Range<u32>>) -> (usize, usize) {
        let Range { start, end } = ranks.into();
        ((start - self.first) as usize * self.bytes, ((end - start) as usize).saturating_mul(self.bytes))
    }

    fn source(self, all: &Source, ranks: impl Into<Range<u32>>) -> Source {
        let (offset, bytes) = self.of(ranks);
        all.part(offset, bytes)
    }

    fn target(self, all: &Target, ranks: impl Into<Range<u32>>) -> Target {
        let (offset, bytes) = self.of(ranks);
        all.part(offset, bytes)
    }
}

impl Team<'_> {
    #[inline]
    pub(super) fn tree(self) -> Tree {
        Tree::new(self.rank, self.size())
    }

    /// Ends on no rank before all have started it. In each round a rank hears from twice as far away.
    #[inline]
    pub fn barrier(self) -> Schedule {
        let (mut writer, size) = (self.begin(Label::Barrier), self.size());
        let wrap = |rank: u32| if rank < size { rank } else { rank - size };
        for round in 0..size.next_power_of_two().ilog2() {
            writer.wait();
            writer.send(wrap(self.rank + (1 << round)), Source::EMPTY);
            writer.receive(wrap(self.rank + size - (1 << round)), Target::EMPTY);
        }
        writer.schedule
    }

    /// Fills every rank's `data` with that of `root`, which only reads its own.
    #[inline]
    pub fn broadcast(self, root: u32, data: Target) -> Result<Schedule> {
        self.check_root(root)?;
        let mut writer = self.begin(Label::Broadcast);
        let Branch { parent, children, .. } = self.tree().branch(root);
        if let Some(parent) = parent {
            writer.receive(parent, data.clone());
            writer.wait();
        }
        for fork in children.rev() {
            writer.send(fork.their_head(root), data.to_source());
        }
        Ok(writer.schedule)
    }

    /// Lines up every rank's `data` in the root's `into`. Without `data`, the root's is there already.
    pub fn gather(self, root: u32, data: Option<Source>, into: Target) -> Result<Schedule> {
        self.check_root(root)?;
        let Branch { parent, ranks, children } = self.tree().branch(root);
        let (blocks, all) = match (parent, &data) {
            (None, _) => (Blocks { first: 0, bytes: self.share(into.bytes())? }, into),
            (Some(_), None) => return Err(self.not_in_place(root)),
            (Some(parent), Some(data)) if ranks.end - ranks.start == 1 => {
                let mut writer = self.begin(Label::Gather);
                writer.send(parent, data.clone());
                return Ok(writer.schedule);
            }
            (Some(_), Some(data)) => relay(ranks, data.bytes())?,
        };
        let mut writer = self.begin(Label::Gather);
        for fork in children {
            writer.receive(fork.their_head(root), blocks.target(&all, fork.theirs));
        }
        if let Some(data) = data {
            writer.push(Step::Copy(data, blocks.target(&all, self.rank..self.rank + 1)));
        }
        if let Some(parent) = parent {
            writer.wait();
            writer.send(parent, all.to_source());
        }
        Ok(writer.schedule)
    }

    /// Deals the root's `data` to every rank's `into`. Without `into`, the root's share stays where it is.
    pub fn scatter(self, root: u32, data: Source, into: Option<Target>) -> Result<Schedule> {
        self.check_root(root)?;
        let Branch { parent, ranks, children } = self.tree().branch(root);
        let (mut writer, blocks, all) = match (parent, &into) {
            (None, _) => {
                let blocks = Blocks { first: 0, bytes: self.share(data.bytes())? };
                (self.begin(Label::Scatter), blocks, data)
            }
            (Some(_), None) => return Err(self.not_in_place(root)),
            (Some(parent), Some(into)) if ranks.end - ranks.start == 1 => {
                let mut writer = self.begin(Label::Scatter);
                writer.receive(parent, into.clone());
                return Ok(writer.schedule);
            }
            (Some(parent), Some(into)) => {
                let (blocks, all) = relay(ranks, into.bytes())?;
                let mut writer = self.begin(Label::Scatter);
                writer.receive(parent, all.clone());
                writer.wait();
                (writer, blocks, all.to_source())
            }
        };
        for fork in children.rev() {
            writer.send(fork.their_head(root), blocks.source(&all, fork.theirs));
        }
        if let Some(into) = into {
            writer.push(Step::Copy(blocks.source(&all, self.rank..self.rank + 1), into));
        }
        Ok(writer.schedule)
    }

    /// Lines up every rank's `data` in every rank's `into`. Without `data`, a rank's is there already.
    pub fn allgather(self, data: Option<Source>, into: Target) -> Result<Schedule> {
        let blocks = Blocks { first: 0, bytes: self.share(into.bytes())? };
        let (mut writer, tree, all) = (self.begin(Label::Allgather), self.tree(), into.to_source());
        if let Some(data) = data {
            writer.push(Step::Copy(data, blocks.target(&into, self.rank..self.rank + 1)));
        }
        if let Some(pair) = tree.pair() {
            if !pair.is_left() {
                writer.send(pair.opposite, blocks.source(&all, pair.ours));
                writer.wait();
                writer.receive(pair.opposite, into);
                return Ok(writer.schedule);
            }
            writer.receive(pair.opposite, blocks.target(&into, pair.theirs));
        }
        for fork in tree.forks() {
            writer.wait();
            writer.send(fork.opposite, blocks.source(&all, fork.ours));
            writer.receive(fork.opposite, blocks.target(&into, fork.theirs));
        }
        if let Some(pair) = tree.pair() {
            writer.wait();
            writer.send(pair.opposite, all);
        }
        Ok(writer.schedule)
    }
}

/// Room in which a rank holds the blocks of the `ranks` that it speaks for.
fn relay(ranks: Range<u32>, bytes: usize) -> Result<(Blocks, Target)> {
    let blocks = Blocks { first: ranks.start, bytes };
    Ok((blocks, Target::scratch(blocks.of(ranks).1)?))
}
