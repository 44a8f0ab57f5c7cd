//! Reductions over messages. Every element is combined along the same tree, with the lower ranks' value on the left, so
//! the result has the same bits whatever the algorithm, the root and the count.

use smallvec::SmallVec;

use super::cost;
use super::label::{Label, Stamp};
use super::schedule::{Schedule, Team, Writer};
use super::tree::{Branch, Fork};
use crate::base::Result;
use crate::datatype::{Reduction, Source, Target};

/// What a rank has reduced so far.
struct Partial {
    /// The rank's own data, until it has been combined into `out`.
    own: Option<Source>,
    out: Target,
    /// Where others' values arrive once `out` is taken; at least as long as any that will.
    spare: Target,
}

impl Partial {
    /// One that will absorb a value of each of these `lengths`.
    fn new(own: Option<Source>, out: Target, lengths: impl Iterator<Item = usize>) -> Result<Self> {
        let longest = lengths.skip(own.is_some().into()).max();
        Ok(Self { own, out, spare: longest.map_or(Ok(Target::EMPTY), Target::scratch)? })
    }

    fn value(&self, slice: Slice) -> Source {
        match &self.own {
            Some(own) => own.part(slice.offset, slice.bytes),
            None => slice.of(&self.out).to_source(),
        }
    }

    /// Combines a `slice` of it with the value of the other half of `fork`, which `from` sends.
    fn absorb(&mut self, writer: &mut Writer, fork: Fork, from: u32, slice: Slice) {
        let (ours, out) = (self.value(slice), slice.of(&self.out));
        let theirs = if self.own.take().is_some() { out.clone() } else { self.spare.part(0, slice.bytes) };
        writer.receive(from, theirs.clone());
        writer.combine(
            if fork.is_left() { [ours, theirs.to_source()] } else { [theirs.to_source(), ours] },
            out,
        );
    }

    /// Makes sure that `out` holds it, which takes a copy for a rank that is alone.
    fn settle(self, writer: &mut Writer) {
        if let Some(own) = self.own {
            writer.copy(own, self.out);
        }
    }
}

#[derive(Clone, Copy)]
struct Slice {
    offset: usize,
    bytes: usize,
}

impl Slice {
    fn of(self, all: &Target) -> Target {
        all.part(self.offset, self.bytes)
    }

    /// Our half and theirs, cut between two units.
    fn halve(self, fork: Fork, unit: usize) -> (Self, Self) {
        let lower = Self { bytes: self.bytes / unit / 2 * unit, ..self };
        let upper = Self { offset: self.offset + lower.bytes, bytes: self.bytes - lower.bytes };
        if fork.is_left() { (lower, upper) } else { (upper, lower) }
    }
}

impl<'a> Team<'a> {
    pub(super) fn reduce(
        self,
        root: u32,
        data: Option<Source>,
        into: Target,
        reduction: Reduction,
    ) -> Result<Schedule> {
        let Branch { parent, ranks, children } = self.tree().branch(root);
        let all = Slice { offset: 0, bytes: data.as_ref().map_or(into.bytes(), Source::bytes) };
        let out =
            if parent.is_some() && ranks.end - ranks.start > 1 { Target::scratch(all.bytes)? } else { into };
        let mut partial = Partial::new(data, out, children.clone().map(|_| all.bytes))?;
        let mut writer = self.begin_reduction(Label::Reduce.at(root), reduction);
        for fork in children {
            partial.absorb(&mut writer, fork, fork.their_head(root), all);
        }
        match parent {
            Some(parent) => writer.send(parent, partial.value(all)),
            None => partial.settle(&mut writer),
        }
        Ok(writer.schedule)
    }

    /// See [`Collective::Allreduce`](super::Collective::Allreduce).
    pub fn allreduce(self, data: Option<Source>, into: Target, reduction: Reduction) -> Result<Schedule> {
        let (unit, bytes) = (reduction.unit(), into.bytes());
        let is_large = cost::prefers_halving(self.size(), bytes) && bytes / unit >= self.tree().seats();
        let mut writer =
            self.begin_reduction(if is_large { Label::Allreduce } else { Label::SmallAllreduce }, reduction);
        writer.allreduce(data, into, is_large.then_some(unit))?;
        Ok(writer.schedule)
    }

    /// In each round a rank doubles the stretch of ranks up to itself that it has combined.
    pub(super) fn scan(
        self,
        is_inclusive: bool,
        data: Option<Source>,
        into: Target,
        reduction: Reduction,
    ) -> Result<Schedule> {
        let mut value = data.unwrap_or_else(|| into.to_source());
        let room =
            |is_needed: bool| if is_needed { Target::scratch(value.bytes()) } else { Ok(Target::EMPTY) };
        let below = room(self.rank > 0)?;
        let stretch = if is_inclusive { into.clone() } else { room(self.rank > 0)? };
        let mut writer =
            self.begin_reduction(if is_inclusive { Label::Scan } else { Label::Exscan }, reduction);
        if is_inclusive && self.rank == 0 {
            writer.copy(value.clone(), into.clone());
        }
        for distance in (0..self.size().next_power_of_two().ilog2()).map(|round| 1 << round) {
            if self.rank + distance < self.size() {
                writer.send(self.rank + distance, value.clone());
            }
            let Some(from) = self.rank.checked_sub(distance) else { continue };
            writer.receive(from, below.clone());
            writer.combine([below.to_source(), value], stretch.clone());
            value = stretch.to_source();
            match (is_inclusive, distance) {
                (true, _) => {}
                (false, 1) => writer.copy(below.to_source(), into.clone()),
                (false, _) => writer.combine([below.to_source(), into.to_source()], into.clone()),
            }
        }
        Ok(writer.schedule)
    }

    pub(super) fn begin_reduction(self, stamp: impl Into<Stamp>, reduction: Reduction) -> Writer<'a> {
        let mut writer = self.begin(stamp);
        writer.schedule.reduction = Some(reduction);
        writer
    }
}

impl Writer<'_> {
    /// At each fork, opposite ranks swap their data whole. Given a `unit` to cut it by, they halve it on the way
    /// up instead, each reducing its part, and put it together again on the way down.
    pub fn allreduce(&mut self, data: Option<Source>, into: Target, unit: Option<usize>) -> Result<()> {
        let (tree, all) = (self.team.tree(), Slice { offset: 0, bytes: into.bytes() });
        if let Some(pair) = tree.pair().filter(|pair| !pair.is_left()) {
            self.send(pair.opposite, data.unwrap_or_else(|| into.to_source()));
            self.wait();
            self.receive(pair.opposite, into);
            return Ok(());
        }
        let rounds = tree.forks().scan(all, |slice, fork| {
            let (kept, given) = unit.map_or((all, all), |unit| slice.halve(fork, unit));
            *slice = kept;
            Some((fork, kept, given))
        });
        let rounds: SmallVec<_, 4> = rounds.collect();
        let lengths = tree.pair().map(|_| all).into_iter().chain(rounds.iter().map(|&(_, kept, _)| kept));
        let mut partial = Partial::new(data, into, lengths.map(|slice| slice.bytes))?;
        if let Some(pair) = tree.pair() {
            partial.absorb(self, pair, pair.opposite, all);
        }
        for &(fork, kept, given) in &rounds {
            self.send(fork.opposite, partial.value(given));
            partial.absorb(self, fork, fork.opposite, kept);
        }
        if unit.is_some() {
            self.unless_diverged(|writer| {
                for &(fork, kept, given) in rounds.iter().rev() {
                    writer.send(fork.opposite, partial.value(kept));
                    writer.receive(fork.opposite, given.of(&partial.out));
                    writer.wait();
                }
            });
        }
        if let Some(pair) = tree.pair() {
            self.send(pair.opposite, partial.value(all));
        }
        partial.settle(self);
        Ok(())
    }
}
