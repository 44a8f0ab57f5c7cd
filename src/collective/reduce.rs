//! Reductions. Every element is combined along the same tree, with the lower ranks' value on the left, so
//! the result has the same bits whatever the algorithm, the root and the count.

use smallvec::SmallVec;

use super::schedule::{Label, Operands, Schedule, Step, Team, Writer};
use super::tree::{Branch, Fork};
use crate::base::{Error, ErrorKind, Result};
use crate::datatype::{Reduction, Source, Target};

/// From this size, sharing out the arithmetic saves more than twice the rounds cost.
const HALVING_BYTES: usize = 32 << 10;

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
        if let Some(own) = own.as_ref().filter(|own| own.bytes() != out.bytes()) {
            let message = format!("cannot reduce {} bytes into {}", own.bytes(), out.bytes());
            return Err(Error::new(ErrorKind::Count, message));
        }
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
        let (left, right) =
            if fork.is_left() { (ours, theirs.to_source()) } else { (theirs.to_source(), ours) };
        writer.push(Step::Combine(Operands { left, right, out }));
    }

    /// Makes sure that `out` holds it, which takes a copy for a rank that is alone.
    fn settle(self, writer: &mut Writer) {
        if let Some(own) = self.own {
            writer.push(Step::Copy(own, self.out));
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
    /// Reduces every rank's `data` into the root's `into`. Without `data`, the root's is in `into`.
    pub fn reduce(
        self,
        root: u32,
        data: Option<Source>,
        into: Target,
        reduction: Reduction,
    ) -> Result<Schedule> {
        self.check_root(root)?;
        let Branch { parent, ranks, children } = self.tree().branch(root);
        let out = match (parent, &data) {
            (None, _) => into,
            (Some(_), None) => return Err(self.not_in_place(root)),
            (Some(parent), Some(data)) if ranks.end - ranks.start == 1 => {
                let mut writer = self.begin(Label::Reduce);
                writer.send(parent, data.clone());
                return Ok(writer.schedule);
            }
            (Some(_), Some(data)) => Target::scratch(data.bytes())?,
        };
        let all = Slice { offset: 0, bytes: out.bytes() };
        let mut partial = Partial::new(data, out, children.clone().map(|_| all.bytes))?;
        let mut writer = self.begin_reduction(Label::Reduce, reduction);
        for fork in children {
            partial.absorb(&mut writer, fork, fork.their_head(root), all);
        }
        match parent {
            Some(parent) => writer.send(parent, partial.value(all)),
            None => partial.settle(&mut writer),
        }
        Ok(writer.schedule)
    }

    /// Reduces every rank's `data` into every rank's `into`. Without `data`, a rank's is in `into`.
    ///
    /// At each fork, opposite ranks swap little data whole. Much data they halve on the way up, each
    /// reducing its part, and put together again on the way down.
    pub fn allreduce(self, data: Option<Source>, into: Target, reduction: Reduction) -> Result<Schedule> {
        let (tree, unit, all) = (self.tree(), reduction.unit(), Slice { offset: 0, bytes: into.bytes() });
        let is_large = all.bytes >= HALVING_BYTES.max(tree.seats().saturating_mul(unit));
        let label = if is_large { Label::LargeAllreduce } else { Label::SmallAllreduce };
        if let Some(pair) = tree.pair().filter(|pair| !pair.is_left()) {
            let partial = Partial::new(data, into.clone(), [].into_iter())?;
            let mut writer = self.begin(label);
            writer.send(pair.opposite, partial.value(all));
            writer.wait();
            writer.receive(pair.opposite, into);
            return Ok(writer.schedule);
        }
        let rounds = tree.forks().scan(all, |slice, fork| {
            let (kept, given) = if is_large { slice.halve(fork, unit) } else { (all, all) };
            *slice = kept;
            Some((fork, kept, given))
        });
        let rounds: SmallVec<_, 4> = rounds.collect();
        let lengths = tree.pair().map(|_| all).into_iter().chain(rounds.iter().map(|&(_, kept, _)| kept));
        let mut partial = Partial::new(data, into, lengths.map(|slice| slice.bytes))?;

        let mut writer = self.begin_reduction(label, reduction);
        if let Some(pair) = tree.pair() {
            partial.absorb(&mut writer, pair, pair.opposite, all);
        }
        for &(fork, kept, given) in &rounds {
            writer.send(fork.opposite, partial.value(given));
            partial.absorb(&mut writer, fork, fork.opposite, kept);
        }
        if is_large {
            // Every rank has now heard from all others, so all know if some took their data for little.
            writer.push(Step::SkipIfDiverged(3 * rounds.len()));
            for &(fork, kept, given) in rounds.iter().rev() {
                writer.send(fork.opposite, partial.value(kept));
                writer.receive(fork.opposite, given.of(&partial.out));
                writer.push(Step::Wait);
            }
        }
        if let Some(pair) = tree.pair() {
            writer.send(pair.opposite, partial.value(all));
        }
        partial.settle(&mut writer);
        Ok(writer.schedule)
    }

    fn begin_reduction(self, label: Label, reduction: Reduction) -> Writer<'a> {
        let mut writer = self.begin(label);
        writer.schedule.reduction = Some(reduction);
        writer
    }
}
