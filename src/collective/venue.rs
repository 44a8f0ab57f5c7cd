//! Where a communicator's collectives take place. Its ranks find that out together, in the first of them.
//!
//! They tell each other their sites, unless the launcher has put the job on one node. Then each node's first
//! rank takes an area from its pool, and tells its neighbours where that is, or that there is none.

use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, OnceLock};

use super::call::Collective;
use super::label::Label;
use super::layout::{FLAT_RANKS, Layout, Site};
use super::schedule::{Schedule, Team};
use super::shared::Circle;
use crate::base::{ContextId, Result};
use crate::datatype::Target;
use crate::group::Group;
use crate::hardware::Binding;
use crate::link::shm::NodeMemory;

/// What a rank knows of its own place.
#[derive(Clone, Default)]
pub struct Home {
    /// Equal for ranks that can share memory; 0 if this one shares none.
    pub node: u64,
    /// The processors that it started on.
    pub binding: Binding,
    /// Without it, the levels inside a node use messages.
    pub memory: Option<NodeMemory>,
    /// Whether all ranks of the job are known to share this node's memory.
    pub has_whole_job: bool,
}

/// The ranks of a communicator or of a persistent collective, and the order of their turns in shared memory.
#[derive(Debug)]
pub struct Venue {
    /// With an intercommunicator, the ranks of both groups.
    everyone: Group,
    seat: u32,
    context: ContextId,
    group: Group,
    sides: Option<(Range<u32>, Range<u32>)>,
    is_persistent: bool,
    layout: OnceLock<Layout>,
    /// The circle of all its ranks, if that can run every collective by itself.
    flat: OnceLock<Arc<Circle>>,
    /// How many collectives have come to a runner, and how many of those need the layout no more.
    begun: AtomicU64,
    ended: AtomicU64,
}

/// What the ranks are telling each other.
#[derive(Debug, Default)]
pub(super) enum Meeting {
    #[default]
    Ahead,
    Sites(Target),
    Area(Box<Layout>, Target),
}

const NO_AREA: usize = usize::MAX;

impl Venue {
    /// That of a `team` in which this rank's own `group` has one of two `sides`, or else is the whole.
    pub fn new(
        team: Team,
        group: &Group,
        sides: Option<(Range<u32>, Range<u32>)>,
        is_persistent: bool,
    ) -> Arc<Self> {
        let (everyone, group, (layout, flat, begun, ended)) =
            (team.group.clone(), group.clone(), Default::default());
        let (seat, context) = (team.rank, team.context);
        Arc::new(Self { everyone, seat, context, group, sides, is_persistent, layout, flat, begun, ended })
    }

    #[inline(always)]
    fn rank(&self) -> u32 {
        self.seat - self.sides.as_ref().map_or(0, |(own, _)| own.start)
    }

    /// The schedule of the `team`'s next collective. Its steps are written when its turn comes.
    #[inline]
    pub fn plan(self: Arc<Self>, team: Team, collective: Collective) -> Result<Schedule> {
        collective.check(
            self.rank(),
            self.group.size(),
            self.sides.as_ref().map(|(_, others)| others.len() as u32),
        )?;
        let mut schedule = team.begin(Label::Meeting).schedule;
        schedule.deferred = Some((self, collective));
        Ok(schedule)
    }

    /// The circle in which the `team`'s next collective can run here and now, with no schedule, if there is one
    /// that `is_fit`. The caller must then run it.
    #[inline(always)]
    pub fn admit(&self, team: Team, is_fit: impl FnOnce(&Circle) -> bool) -> Option<&Circle> {
        let circle = self.flat.get()?;
        (self.ended.load(Acquire) == self.begun.load(Relaxed) && is_fit(circle)).then_some(())?;
        team.count();
        Some(circle)
    }

    /// The rest of a collective that was admitted, for a runner to go on with.
    pub fn resume(self: Arc<Self>, collective: Collective) -> Schedule {
        let mut schedule = self.team(&0.into()).begin(Label::Meeting).schedule;
        schedule.deferred = Some((self, collective));
        schedule
    }

    #[inline(always)]
    pub(super) fn circle(&self, collective: &Collective) -> Option<&Arc<Circle>> {
        match self.flat.get() {
            Some(circle) if circle.suits(collective) => Some(circle),
            _ => None,
        }
    }

    /// Joins the queue. Only the lane's holder does so.
    #[inline]
    pub(super) fn take_ticket(&self) -> u64 {
        let ticket = self.begun.load(Relaxed);
        self.begun.store(ticket + 1, Relaxed);
        ticket
    }

    #[inline]
    pub(super) fn is_turn_of(&self, ticket: u64) -> bool {
        self.ended.load(Relaxed) == ticket
    }

    #[inline]
    pub(super) fn end_turn(&self, ticket: u64) {
        self.ended.store(ticket + 1, Release);
    }

    #[inline]
    pub(super) fn has_met(&self) -> bool {
        self.layout.get().is_some()
    }

    /// Whether its collectives use shared memory, and so must run one after another.
    pub(super) fn has_area(&self) -> bool {
        self.layout.get().and_then(|layout| layout.node.as_ref()).is_some_and(|node| node.circle.is_some())
    }

    fn team<'a>(&'a self, sequence: &'a AtomicU64) -> Team<'a> {
        Team { group: &self.group, rank: self.rank(), context: self.context, sequence }
    }

    /// The steps of a collective, once the ranks have met.
    pub(super) fn expand(&self, collective: Collective) -> Result<Schedule> {
        let (layout, sequence) = (self.layout.get().expect("they have met"), &AtomicU64::new(0));
        let within = |collective| layout.schedule(self.team(sequence), collective);
        let Some(sides) = self.sides.clone() else { return within(collective) };
        Team { group: &self.everyone, rank: self.seat, ..self.team(sequence) }
            .between(sides, collective, within)
    }

    /// The next steps of the `meeting`, whose last have ended well. After the last there are none.
    pub(super) fn meet(&self, meeting: &mut Meeting, home: &Home) -> Result<Option<Schedule>> {
        let (sequence, size) = (AtomicU64::new(0), self.group.size() as usize);
        let team = self.team(&sequence);
        let mut layout = match std::mem::take(meeting) {
            Meeting::Ahead if size == 1 => Layout::default(),
            Meeting::Ahead if home.has_whole_job && size <= FLAT_RANKS => {
                Layout::flat(&self.group, team.rank)
            }
            Meeting::Ahead => {
                // hwloc takes a while to load.
                let parts = if size > FLAT_RANKS { home.binding.parts() } else { [0; _] };
                let own = Target::holding(&[Site { node: home.node, parts }])?;
                let sites = Target::scratch(size * size_of::<Site>())?;
                *meeting = Meeting::Sites(sites.clone());
                return team.allgather(Some(own.to_source()), sites).map(Some);
            }
            Meeting::Sites(sites) => Layout::new(&self.group, team.rank, &sites.values()),
            Meeting::Area(mut layout, start) => {
                let host =
                    layout.node.as_ref().and_then(|node| node.group.get(0)).expect("it has neighbours");
                if let (Some(memory), start @ ..NO_AREA) = (&home.memory, start.values()[0]) {
                    layout.occupy(memory.door.hold_area(host, start, layout.area_bytes().1)?, memory);
                }
                self.settle(*layout);
                return Ok(None);
            }
        };
        let Some(node) = &mut layout.node else {
            self.settle(layout);
            return Ok(None);
        };
        let (group, rank) = (node.group.clone(), node.rank);
        let (cleared, bytes) = layout.area_bytes();
        let door = home.memory.as_ref().filter(|_| rank == 0).map(|memory| &memory.door);
        let start = door.and_then(|door| door.give_area(bytes, cleared, group.size(), self.is_persistent));
        let start = Target::holding(&[start.unwrap_or(NO_AREA)])?;
        // Straight from the host, since a message from a neighbour also brings its memory.
        let mut writer = Team { group: &group, rank, ..team }.begin(Label::Meeting);
        match rank {
            0 => (1..group.size()).for_each(|neighbour| writer.send(neighbour, start.to_source())),
            _ => writer.receive(0, start.clone()),
        }
        *meeting = Meeting::Area(Box::new(layout), start);
        Ok(Some(writer.schedule))
    }

    fn settle(&self, layout: Layout) {
        let is_flat = layout.head.is_none() && self.sides.is_none();
        if let Some(circle) = layout.node.as_ref().and_then(|node| node.circle.clone()).filter(|_| is_flat) {
            self.flat.get_or_init(|| circle);
        }
        self.layout.get_or_init(|| layout);
    }
}
