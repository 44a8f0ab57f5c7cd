//! Collectives between the two groups of an intercommunicator. Each group works within itself, and its first
//! rank speaks for it; only blocks that are meant for one rank go straight.

use std::ops::Range;

use super::call::{Blocks, Collective, ROOT_BESIDE, ROOT_HERE};
use super::label::Label;
use super::schedule::{Schedule, Team, Writer};
use crate::base::Result;
use crate::datatype::{Reduction, Source, Target};

/// A schedule that is being written for one of two groups in a team.
struct Side<'a, Within> {
    writer: Writer<'a>,
    is_first: bool,
    other: u32,
    within: Within,
}

impl Team<'_> {
    /// A collective between the team's `own` ranks and the `others`. `within` plans one among the former.
    pub(super) fn between(
        self,
        (own, others): (Range<u32>, Range<u32>),
        collective: Collective,
        within: impl Fn(Collective) -> Result<Schedule>,
    ) -> Result<Schedule> {
        let (rank, size) = (self.rank - own.start, own.len() as u32);
        collective.check(rank, size, Some(others.len() as u32))?;
        let label = match collective {
            Collective::Barrier => return Ok(self.barrier()),
            Collective::Broadcast { .. } => Label::Broadcast,
            Collective::Gather { .. } => Label::Gather,
            Collective::Scatter { .. } => Label::Scatter,
            Collective::Allgather { .. } => Label::Allgather,
            Collective::Alltoall { .. } => Label::Alltoall,
            Collective::Reduce { .. } => Label::Reduce,
            Collective::Allreduce { .. } => Label::Allreduce,
            Collective::ReduceScatter { .. } | Collective::Scan { .. } => Label::ReduceScatter,
        };
        let root = collective.root().map_or(0, |root| if root == ROOT_HERE { rank } else { root });
        let (first, far_root) = (others.start, others.start.wrapping_add(root));
        let mut side = Side { writer: self.begin(label.at(root)), is_first: rank == 0, other: first, within };
        let writer = &mut side.writer;
        match collective {
            _ if root == ROOT_BESIDE => {}
            Collective::Broadcast { root: ROOT_HERE, data } => writer.send(first, data.to_source()),
            Collective::Broadcast { data, .. } => {
                if rank == 0 {
                    writer.receive(far_root, data.clone());
                }
                side.nest(Collective::Broadcast { root: 0, data })?;
            }
            Collective::Gather { root: ROOT_HERE, into, .. } => {
                writer.each(others, |writer, _, from| writer.receive(from, into.get(from - first)))
            }
            Collective::Gather { data: Some(data), .. } => writer.send(far_root, data),
            Collective::Scatter { root: ROOT_HERE, data, .. } => {
                writer.each(others, |writer, to, _| writer.send(to, data.get(to - first)))
            }
            Collective::Scatter { into: Some(into), .. } => writer.receive(far_root, into),
            Collective::Allgather { data: Some(data), into: Blocks::Row(into, super::Cuts::Even(_)) } => {
                let ours = side.room(data.bytes().saturating_mul(size as usize))?;
                side.nest(Collective::Gather {
                    root: 0,
                    data: Some(data),
                    into: Blocks::even(ours.clone(), size),
                })?;
                side.swap(&ours, &into);
                side.nest(Collective::Broadcast { root: 0, data: into })?;
            }
            Collective::Allgather { data: Some(data), into } => {
                writer.exchange(others, |_| data.clone(), |from| into.get(from))
            }
            Collective::Alltoall { data: Some(data), into } => {
                writer.exchange(others, |to| data.get(to), |from| into.get(from))
            }
            Collective::Reduce { root: ROOT_HERE, into, .. } => writer.receive(first, into),
            Collective::Reduce { data: Some(data), reduction, .. } => {
                let ours = side.reduce(data, reduction)?;
                if rank == 0 {
                    side.writer.send(far_root, ours.to_source());
                }
            }
            Collective::Allreduce { data: Some(data), into, reduction } => {
                let ours = side.reduce(data, reduction)?;
                side.swap(&ours, &into);
                side.nest(Collective::Broadcast { root: 0, data: into })?;
            }
            Collective::ReduceScatter { data, cuts, into, reduction } => {
                let (theirs, ours) = (side.room(data.bytes())?, side.reduce(data, reduction)?);
                side.swap(&ours, &theirs);
                let data = Blocks::Row(theirs.to_source(), cuts);
                side.nest(Collective::Scatter { root: 0, data, into: Some(into) })?;
            }
            _ => unreachable!("the check refuses scans and work in place"),
        }
        Ok(side.writer.schedule)
    }
}

impl<Within: Fn(Collective) -> Result<Schedule>> Side<'_, Within> {
    fn nest(&mut self, collective: Collective) -> Result<()> {
        (self.within)(collective).map(|part| self.writer.nest(part))
    }

    /// Working memory for the first rank.
    fn room(&self, bytes: usize) -> Result<Target> {
        if self.is_first { Target::scratch(bytes) } else { Ok(Target::EMPTY) }
    }

    /// The group's combination, which only the first rank gets.
    fn reduce(&mut self, data: Source, reduction: Reduction) -> Result<Target> {
        let ours = self.room(data.bytes())?;
        self.nest(Collective::Reduce { root: 0, data: Some(data), into: ours.clone(), reduction })?;
        Ok(ours)
    }

    fn swap(&mut self, ours: &Target, theirs: &Target) {
        if self.is_first {
            self.writer.send(self.other, ours.to_source());
            self.writer.receive(self.other, theirs.clone());
        }
    }
}
