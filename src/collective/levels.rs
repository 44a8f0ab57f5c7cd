//! Collectives in levels: up through the circles of each node, between the nodes' leaders, and back.
//!
//! All reductions follow the layout's one tree, whether its levels have shared memory or use messages.

use std::sync::atomic::AtomicU64;

use super::call::{Blocks, Collective, Cuts};
use super::label::Label;
use super::layout::{Layout, Level};
use super::schedule::{Schedule, Step, Team, Writer};
use crate::base::Result;
use crate::datatype::{Reduction, Source, Target};

/// A schedule that is being written in levels.
struct Climb<'a> {
    writer: Writer<'a>,
    layout: &'a Layout,
    rank: u32,
    /// The rank that speaks for this one at the top.
    head: u32,
}

impl Layout {
    /// The schedule of a `collective` of the `team` whose layout this is.
    pub(super) fn schedule(&self, team: Team, collective: Collective) -> Result<Schedule> {
        let is_ordered =
            self.keeps_order || collective.reduction().is_none_or(|reduction| !reduction.calls_program());
        let (is_spread, size) = (self.nodes.len() > 1, team.size());
        let mut climb = Climb { writer: team.begin(Label::Levels), layout: self, rank: team.rank, head: 0 };
        match (self.head.filter(|_| is_ordered).inspect(|&head| climb.head = head), collective) {
            (Some(_), Collective::Barrier) => climb.barrier()?,
            (Some(_), Collective::Broadcast { root, data }) => climb.broadcast(root, &data)?,
            (Some(_), Collective::Reduce { root, data, into, reduction }) => {
                climb.reduce(root, data, into, &reduction)?
            }
            (Some(_), Collective::Allreduce { data, into, reduction }) => {
                climb.allreduce(data, into, &reduction)?
            }
            (Some(_), Collective::ReduceScatter { data, cuts, into, reduction }) => {
                let all = if team.rank == 0 { Target::scratch(data.bytes())? } else { Target::EMPTY };
                climb.reduce(0, Some(data), all.clone(), &reduction)?;
                let scatter = Collective::Scatter {
                    root: 0,
                    data: Blocks::Row(all.to_source(), cuts),
                    into: Some(into),
                };
                climb.writer.nest(self.schedule(team, scatter)?);
            }
            (Some(_), Collective::Gather { root, data, into: Blocks::Row(all, Cuts::Even(bytes)) })
                if is_spread =>
            {
                let data = data.unwrap_or_else(|| Cuts::Even(bytes).of(&all, 0, root..root + 1).to_source());
                climb.gather(root, data, &Blocks::even(all, size))?
            }
            (Some(_), Collective::Scatter { root, data: Blocks::Row(all, Cuts::Even(bytes)), into })
                if is_spread =>
            {
                let into = into.map_or_else(|| Target::scratch(bytes), Ok)?;
                climb.scatter(root, &Blocks::even(all, size), into)?
            }
            (Some(_), Collective::Allgather { data, into }) if is_spread => climb.allgather(data, &into)?,
            (_, collective) => match self.node.as_ref().filter(|_| !is_spread) {
                Some(node) => climb.nest(node, collective)?,
                None => return team.schedule(collective),
            },
        }
        Ok(climb.writer.schedule)
    }
}

impl<'a> Climb<'a> {
    fn nest(&mut self, level: &Level, collective: Collective) -> Result<()> {
        match level.circle.as_ref().filter(|circle| circle.suits(&collective)) {
            Some(circle) => {
                self.writer.schedule.reduction =
                    self.writer.schedule.reduction.take().or(collective.reduction().cloned());
                self.writer.push(Step::Shared(Box::new((circle.clone(), collective))));
            }
            None => {
                let team = Team {
                    group: &level.group,
                    rank: level.rank,
                    sequence: &AtomicU64::new(0),
                    ..self.writer.team
                };
                self.writer.nest(team.schedule(collective)?);
            }
        }
        Ok(())
    }

    /// This rank's levels below the top of the tree, and the top if it is there.
    fn tiers(&self) -> (&'a [Level], Option<&'a Level>) {
        match self.layout.tiers.split_last() {
            Some((top, lower)) if self.head == self.rank => (lower, Some(top)),
            _ => (&self.layout.tiers, None),
        }
    }

    fn descend(&mut self, levels: &[Level], data: &Target) -> Result<()> {
        levels
            .iter()
            .rev()
            .try_for_each(|level| self.nest(level, Collective::Broadcast { root: 0, data: data.clone() }))
    }

    fn barrier(&mut self) -> Result<()> {
        let (lower, top) = self.tiers();
        for level in lower {
            let into = Blocks::even(Target::EMPTY, 1);
            self.nest(level, Collective::Gather { root: 0, data: Some(Source::EMPTY), into })?;
        }
        top.map_or(Ok(()), |top| self.nest(top, Collective::Barrier))?;
        self.descend(lower, &Target::EMPTY)
    }

    /// The data climbs through the levels that speak for the root, and comes down through the rest.
    fn broadcast(&mut self, root: u32, data: &Target) -> Result<()> {
        let tiers = &self.layout.tiers;
        let (apart, above) =
            tiers.split_at(tiers.partition_point(|level| level.seats[root as usize].is_none()));
        for level in above {
            self.nest(level, Collective::Broadcast { root: level.seat(root), data: data.clone() })?;
        }
        self.descend(apart, data)
    }

    /// Reduces the `value` of each member of `level` into the `room` of `root`. No value stands for that in the room.
    fn reduce_in(
        &mut self,
        level: &Level,
        root: u32,
        value: Option<Source>,
        room: &Target,
        reduction: &Reduction,
    ) -> Result<()> {
        let data = value.or_else(|| (level.rank != root).then(|| room.to_source()));
        self.nest(level, Collective::Reduce { root, data, into: room.clone(), reduction: reduction.clone() })
    }

    fn allreduce(&mut self, mut data: Option<Source>, into: Target, reduction: &Reduction) -> Result<()> {
        let (lower, top) = self.tiers();
        lower.iter().try_for_each(|level| self.reduce_in(level, 0, data.take(), &into, reduction))?;
        if let Some(top) = top {
            self.nest(top, Collective::Allreduce { data, into: into.clone(), reduction: reduction.clone() })?;
        }
        self.descend(lower, &into)
    }

    fn reduce(
        &mut self,
        root: u32,
        mut data: Option<Source>,
        into: Target,
        reduction: &Reduction,
    ) -> Result<()> {
        let (lower, top) = self.tiers();
        let leads = self.heads(root) || lower.first().is_some_and(|level| level.rank == 0);
        let room = match &data {
            Some(data) if leads && self.rank != root => Target::scratch(data.bytes())?,
            _ => into,
        };
        lower.iter().try_for_each(|level| self.reduce_in(level, 0, data.take(), &room, reduction))?;
        top.map_or(Ok(()), |top| self.reduce_in(top, top.seat(root), data, &room, reduction))?;
        self.hand_down(root, &room);
        Ok(())
    }

    /// Whether this rank speaks for `root` at the top.
    fn heads(&self, root: u32) -> bool {
        self.tiers().1.is_some_and(|top| top.seat(root) == top.rank)
    }

    /// Moves `data` to the root from the rank that speaks for it.
    fn hand_down(&mut self, root: u32, data: &Target) {
        self.writer.wait();
        match (self.heads(root), self.rank == root) {
            (true, false) => self.writer.send(root, data.to_source()),
            (false, true) => self.writer.receive(self.head, data.clone()),
            _ => {}
        }
        self.writer.wait();
    }

    /// Room for blocks of these `lengths` in the order of the nodes, if this rank `needs_all`, and where each node's
    /// begin.
    fn by_node(&self, length: impl Fn(u32) -> usize, needs_all: bool) -> Result<(Target, Cuts)> {
        let nodes = &self.layout.nodes;
        let cuts = Cuts::between(nodes.iter().map(|node| node.iter().map(|&rank| length(rank)).sum()));
        Ok((if needs_all { Target::scratch(cuts.offset(nodes.len() as u32))? } else { Target::EMPTY }, cuts))
    }

    /// Each rank, with its part of room from [`by_node`](Self::by_node).
    fn places(&self, all: &Target, length: impl Fn(u32) -> usize) -> Vec<(u32, Target)> {
        let place = |end: &mut usize, &rank: &u32| {
            *end += length(rank);
            Some((rank, all.part(*end - length(rank), length(rank))))
        };
        self.layout.nodes.iter().flatten().scan(0, place).collect()
    }

    /// Room for the node's blocks of `bytes`, on its leader.
    fn node_room(&self, bytes: usize) -> Result<(Target, u32)> {
        let ranks = self.layout.node.as_ref().map_or(1, |node| node.group.size());
        Ok((
            if self.head == self.rank { Target::scratch(bytes * ranks as usize)? } else { Target::EMPTY },
            ranks,
        ))
    }

    fn nest_in_node(&mut self, collective: Collective) -> Result<()> {
        match &self.layout.node {
            Some(node) => self.nest(node, collective),
            None => {
                let (team, alone) = (self.writer.team, &crate::group::Group::world(1));
                let part = Team { group: alone, rank: 0, sequence: &AtomicU64::new(0), ..team }
                    .schedule(collective)?;
                self.writer.nest(part);
                Ok(())
            }
        }
    }

    fn gather(&mut self, root: u32, data: Source, into: &Blocks<Target>) -> Result<()> {
        let bytes = data.bytes();
        let (ours, ranks) = self.node_room(bytes)?;
        let (all, cuts) = self.by_node(|_| bytes, self.rank == root || self.heads(root))?;
        self.nest_in_node(Collective::Gather {
            root: 0,
            data: Some(data),
            into: Blocks::even(ours.clone(), ranks),
        })?;
        if let Some(top) = self.tiers().1 {
            let (data, into) = (Some(ours.to_source()), Blocks::Row(all.clone(), cuts));
            self.nest(top, Collective::Gather { root: top.seat(root), data, into })?;
        }
        self.hand_down(root, &all);
        if self.rank == root {
            for (rank, block) in self.places(&all, |_| bytes) {
                self.writer.copy(block.to_source(), into.get(rank));
            }
        }
        Ok(())
    }

    fn scatter(&mut self, root: u32, data: &Blocks<Source>, into: Target) -> Result<()> {
        let bytes = into.bytes();
        let (ours, ranks) = self.node_room(bytes)?;
        let (all, cuts) = self.by_node(|_| bytes, self.rank == root || self.heads(root))?;
        if self.rank == root {
            self.places(&all, |_| bytes)
                .into_iter()
                .for_each(|(rank, block)| self.writer.copy(data.get(rank), block));
        }
        match (self.heads(root), self.rank == root) {
            (true, false) => self.writer.receive(root, all.clone()),
            (false, true) => self.writer.send(self.head, all.to_source()),
            _ => {}
        }
        if let Some(top) = self.tiers().1 {
            let data = Blocks::Row(all.to_source(), cuts);
            self.nest(top, Collective::Scatter { root: top.seat(root), data, into: Some(ours.clone()) })?;
        }
        self.nest_in_node(Collective::Scatter {
            root: 0,
            data: Blocks::even(ours.to_source(), ranks),
            into: Some(into),
        })
    }

    fn allgather(&mut self, data: Option<Source>, into: &Blocks<Target>) -> Result<()> {
        let length = |rank| into.get(rank).bytes();
        let is_ordered = self.layout.keeps_order && matches!(into, Blocks::Row(..));
        let (all, cuts) = match (self.by_node(length, !is_ordered)?, into) {
            ((_, cuts), Blocks::Row(all, _)) if is_ordered => (all.clone(), cuts),
            (room, _) => room,
        };
        let node =
            self.layout.nodes.iter().position(|node| node[0] == self.head).expect("a head leads a node");
        let within = Cuts::between(self.layout.nodes[node].iter().map(|&rank| length(rank)));
        let ours = Blocks::Row(cuts.of(&all, 0, node as u32..node as u32 + 1), within);
        let data = Some(data.unwrap_or_else(|| into.get(self.rank).to_source()));
        self.nest_in_node(Collective::Gather { root: 0, data, into: ours })?;
        if let Some(top) = self.tiers().1 {
            self.nest(top, Collective::Allgather { data: None, into: Blocks::Row(all.clone(), cuts) })?;
        }
        self.nest_in_node(Collective::Broadcast { root: 0, data: all.clone() })?;
        if !is_ordered {
            for (rank, block) in self.places(&all, length) {
                self.writer.copy(block.to_source(), into.get(rank));
            }
        }
        Ok(())
    }
}

impl Level {
    fn seat(&self, rank: u32) -> u32 {
        self.seats[rank as usize].expect("the level speaks for the rank")
    }
}
