//! The collectives in which every rank has a block for every other, over messages.

use std::ops::Range;

use super::call::{Blocks, Cuts};
use super::cost;
use super::label::Label;
use super::schedule::{Schedule, Team, Writer};
use crate::base::Result;
use crate::datatype::{Reduction, Source, Target};

/// The most ranks that one deals with at once, which bounds its requests and busy connections.
const WINDOW: u32 = 32;

impl Team<'_> {
    pub(super) fn alltoall(self, data: Option<Blocks<Source>>, into: Blocks<Target>) -> Result<Schedule> {
        let (rank, size, even) = (self.rank, self.size(), into.even_bytes());
        if let Some(bytes) = even.filter(|&bytes| cost::prefers_relaying(size, bytes, 0.5)) {
            return self.bruck(&data.unwrap_or_else(|| into.clone().into_sources()), &into, bytes);
        }
        let mut writer = self.begin(if even.is_some() { Label::Alltoall } else { Label::Alltoallv });
        let data = match data {
            Some(data) => {
                writer.copy(data.get(rank), into.get(rank));
                data
            }
            None => {
                let cuts = Cuts::between((0..size).map(|other| into.get(other).bytes()));
                let saved = Blocks::Row(Target::scratch(cuts.offset(size))?, cuts);
                (0..size).for_each(|other| writer.copy(into.get(other).to_source(), saved.get(other)));
                saved.into_sources()
            }
        };
        if even.is_some() && cost::prefers_rounds(size) {
            writer.disseminate(|_, _| (Source::EMPTY, Target::EMPTY), |_, _| {});
        }
        writer.unless_diverged(|writer| writer.exchange(0..size, |to| data.get(to), |from| into.get(from)));
        Ok(writer.schedule)
    }

    /// Bruck's algorithm: a block takes a hop for each bit of the distance to its rank.
    fn bruck(self, data: &Blocks<Source>, into: &Blocks<Target>, bytes: usize) -> Result<Schedule> {
        let (rank, size, cuts) = (self.rank, self.size(), Cuts::Even(bytes));
        let room = |blocks| Target::scratch(cuts.offset(blocks));
        let (held, sent, received) = (room(size)?, room(size / 2)?, room(size / 2)?);
        let hopping = |bit: u32| (bit..size).step_by(2 * bit as usize).map(move |at| at..size.min(at + bit));
        // Each run of held blocks that hop by `bit`, with its place in a message.
        let runs = |bit: u32, message: &Target| -> Vec<(Target, Target)> {
            let place = |(run, at): (Range<u32>, u32)| {
                let packed = cuts.of(message, 0, at * bit..at * bit + run.len() as u32);
                (cuts.of(&held, 0, run), packed)
            };
            hopping(bit).zip(0..).map(place).collect()
        };
        let mut writer = self.begin(Label::SmallAlltoall);
        (0..size).for_each(|far| writer.copy(data.get((rank + far) % size), cuts.of(&held, 0, far..far + 1)));
        writer.disseminate(
            |writer, bit| {
                runs(bit, &sent).into_iter().for_each(|(run, packed)| writer.copy(run.to_source(), packed));
                let blocks = 0..hopping(bit).map(|run| run.len() as u32).sum();
                (cuts.of(&sent, 0, blocks.clone()).to_source(), cuts.of(&received, 0, blocks))
            },
            |writer, bit| {
                runs(bit, &received)
                    .into_iter()
                    .for_each(|(run, packed)| writer.copy(packed.to_source(), run))
            },
        );
        for far in 0..size {
            writer.copy(cuts.of(&held, 0, far..far + 1).to_source(), into.get((rank + size - far) % size));
        }
        Ok(writer.schedule)
    }

    /// Little data is reduced whole. Otherwise each rank gets all the values of its block, and combines them.
    pub(super) fn reduce_scatter(
        self,
        data: Source,
        cuts: Cuts,
        into: Target,
        reduction: Reduction,
    ) -> Result<Schedule> {
        let (rank, size) = (self.rank, self.size());
        if cost::prefers_relaying(size, data.bytes() / size as usize, 1.0) {
            let all = Target::scratch(data.bytes())?;
            let mut writer = self.begin_reduction(Label::SmallReduceScatter, reduction);
            writer.allreduce(Some(data), all.clone(), None)?;
            writer.wait();
            writer.copy(cuts.of(&all, 0, rank..rank + 1).to_source(), into);
            return Ok(writer.schedule);
        }
        let each = Cuts::Even(into.bytes());
        let (data, values) =
            (Blocks::Row(data, cuts), Blocks::Row(Target::scratch(each.offset(size))?, each));
        let mut writer = self.begin_reduction(Label::ReduceScatter, reduction);
        if cost::prefers_rounds(size) {
            writer.allreduce(None, Target::EMPTY, None)?;
        }
        writer.unless_diverged(|writer| {
            writer.exchange(0..size, |to| data.get(to), |from| values.get(from));
            let value = |from| if from == rank { data.get(rank) } else { values.get(from).to_source() };
            writer.combine((0..size).map(value), into);
        });
        Ok(writer.schedule)
    }
}

impl Writer<'_> {
    /// Pairwise exchange with the others among `ranks`. The blocks are numbered from the first of those.
    pub fn exchange(
        &mut self,
        ranks: Range<u32>,
        data: impl Fn(u32) -> Source,
        into: impl Fn(u32) -> Target,
    ) {
        let first = ranks.start;
        self.each(ranks, |writer, to, from| {
            writer.send(to, data(to - first));
            writer.receive(from, into(from - first));
        });
    }

    /// Visits the others among `ranks` at each distance above and below this one, so that no rank is everyone's
    /// first. Only a member of `ranks` waits on the way, since only then are its partners in step with it.
    pub fn each(&mut self, ranks: Range<u32>, mut visit: impl FnMut(&mut Self, u32, u32)) {
        let (size, is_member) = (ranks.len() as u32, ranks.contains(&self.team.rank));
        let place = if is_member { self.team.rank - ranks.start } else { self.team.rank % size };
        for distance in u32::from(is_member)..size {
            if is_member && distance.is_multiple_of(WINDOW) {
                self.wait();
            }
            visit(
                self,
                ranks.start + (place + distance) % size,
                ranks.start + (place + size - distance) % size,
            );
        }
    }
}
