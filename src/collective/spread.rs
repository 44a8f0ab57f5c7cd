//! The barrier and the collectives that gather or scatter blocks, over messages.
//!
//! Among many ranks, a row of blocks follows the tree, in a logarithmic number of rounds.

use super::call::{Blocks, Cuts, Stream};
use super::cost;
use super::label::Label;
use super::schedule::{Schedule, Team, Writer};
use super::tree::{Branch, Tree};
use crate::base::Result;
use crate::datatype::{Source, Target};

impl Team<'_> {
    #[inline]
    pub(super) fn tree(self) -> Tree {
        Tree::new(self.rank, self.size())
    }

    /// Ends on no rank before all have started it.
    pub fn barrier(self) -> Schedule {
        let mut writer = self.begin(Label::Barrier);
        writer.disseminate(|_, _| (Source::EMPTY, Target::EMPTY), |_, _| {});
        writer.schedule
    }

    pub(super) fn gather(self, root: u32, data: Option<Source>, into: Blocks<Target>) -> Result<Schedule> {
        let label = if into.even_bytes().is_some() { Label::Gather } else { Label::Gatherv };
        let mut writer = self.begin(label.at(root));
        match into {
            Blocks::Row(into, cuts) if cost::prefers_rounds(self.size()) => {
                let Branch { parent, ranks, children } = self.tree().branch(root);
                let cuts = known_to_all(cuts, data.as_ref().filter(|_| parent.is_some()));
                let all = if parent.is_some() { Target::scratch(cuts.bytes(ranks))? } else { into };
                for fork in children {
                    writer.receive(fork.their_head(root), cuts.of(&all, ranks.start, fork.theirs));
                }
                if let Some(data) = data {
                    writer.copy(data, cuts.of(&all, ranks.start, self.rank..self.rank + 1));
                }
                if let Some(parent) = parent {
                    writer.wait();
                    writer.send(parent, all.to_source());
                }
            }
            _ if self.rank == root => {
                writer.each(0..self.size(), |writer, _, from| writer.receive(from, into.get(from)));
                data.into_iter().for_each(|data| writer.copy(data, into.get(root)));
            }
            _ => data.into_iter().for_each(|data| writer.send(root, data)),
        }
        Ok(writer.schedule)
    }

    pub(super) fn scatter(self, root: u32, data: Blocks<Source>, into: Option<Target>) -> Result<Schedule> {
        let label = if data.even_bytes().is_some() { Label::Scatter } else { Label::Scatterv };
        let mut writer = self.begin(label.at(root));
        match data {
            Blocks::Row(mut all, cuts) if cost::prefers_rounds(self.size()) => {
                let Branch { parent, ranks, children } = self.tree().branch(root);
                let cuts = known_to_all(cuts, into.as_ref().filter(|_| parent.is_some()));
                if let Some(parent) = parent {
                    let relayed = Target::scratch(cuts.bytes(ranks))?;
                    all = relayed.to_source();
                    writer.receive(parent, relayed);
                    writer.wait();
                }
                for fork in children.rev() {
                    writer.send(fork.their_head(root), cuts.of(&all, ranks.start, fork.theirs));
                }
                if let Some(into) = into {
                    writer.copy(cuts.of(&all, ranks.start, self.rank..self.rank + 1), into);
                }
            }
            _ if self.rank == root => {
                writer.each(0..self.size(), |writer, to, _| writer.send(to, data.get(to)));
                into.into_iter().for_each(|into| writer.copy(data.get(root), into));
            }
            _ => into.into_iter().for_each(|into| writer.receive(root, into)),
        }
        Ok(writer.schedule)
    }

    pub(super) fn allgather_blocks(self, data: Option<Source>, into: Blocks<Target>) -> Result<Schedule> {
        let mut writer =
            self.begin(if into.even_bytes().is_some() { Label::Allgather } else { Label::Allgatherv });
        let (own, size) = (into.get(self.rank), self.size());
        data.into_iter().for_each(|data| writer.copy(data, own.clone()));
        match &into {
            Blocks::Row(all, cuts) => writer.double(all, cuts),
            Blocks::Listed(blocks) if cost::prefers_rounds(size) => {
                let cuts = Cuts::between(blocks.iter().map(Target::bytes));
                let all = Target::scratch(cuts.offset(size))?;
                let packed = |rank: u32| cuts.of(&all, 0, rank..rank + 1);
                writer.copy(own.to_source(), packed(self.rank));
                writer.double(&all, &cuts);
                writer.wait();
                (0..size).for_each(|rank| writer.copy(packed(rank).to_source(), into.get(rank)));
            }
            Blocks::Listed(_) => writer.exchange(0..size, |_| own.to_source(), |from| into.get(from)),
        }
        Ok(writer.schedule)
    }
}

impl Writer<'_> {
    /// Rounds in which a rank sends twice as far up each time, and hears from as far down. Given the distance,
    /// `before` names a round's buffers and `after` uses what it brought.
    pub fn disseminate(
        &mut self,
        mut before: impl FnMut(&mut Self, u32) -> (Source, Target),
        mut after: impl FnMut(&mut Self, u32),
    ) {
        let (rank, size) = (self.team.rank, self.team.size());
        for distance in (0..size.next_power_of_two().ilog2()).map(|round| 1 << round) {
            let (data, into) = before(self, distance);
            self.send((rank + distance) % size, data);
            self.receive((rank + size - distance) % size, into);
            self.wait();
            after(self, distance);
        }
    }

    /// Recursive doubling: opposite ranks swap all the blocks that they have so far.
    fn double(&mut self, all: &Target, cuts: &Cuts) {
        let tree = self.team.tree();
        if let Some(pair) = tree.pair() {
            if !pair.is_left() {
                self.send(pair.opposite, cuts.of(all, 0, pair.ours).to_source());
                self.wait();
                return self.receive(pair.opposite, all.clone());
            }
            self.receive(pair.opposite, cuts.of(all, 0, pair.theirs));
        }
        for fork in tree.forks() {
            self.wait();
            self.send(fork.opposite, cuts.of(all, 0, fork.ours).to_source());
            self.receive(fork.opposite, cuts.of(all, 0, fork.theirs));
        }
        if let Some(pair) = tree.pair() {
            self.wait();
            self.send(pair.opposite, all.to_source());
        }
    }
}

/// A rank other than the root learns the length of even blocks from its `own`.
fn known_to_all(cuts: Cuts, own: Option<&impl Stream>) -> Cuts {
    match (cuts, own) {
        (Cuts::Even(_), Some(own)) => Cuts::Even(own.bytes()),
        (cuts, _) => cuts,
    }
}
