//! Shares out the processors that a launcher may use among its ranks.

use hwlocality::Topology;
use hwlocality::bitmap::Bitmap;
use hwlocality::cpu::cpuset::CpuSet;
use hwlocality::object::types::ObjectType;
use hwlocality::topology::builder::TypeFilter;

use crate::base::{Error, ErrorKind, Result};

/// A kind of part of a machine, from small to large.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    /// A hardware thread.
    Thread,
    /// A core.
    Core,
    /// The cores that share a second-level cache.
    L2,
    /// The cores that share a third-level cache.
    L3,
    /// A NUMA node.
    Numa,
    /// A socket.
    Package,
    /// All of it. To bind to this is not to bind.
    Machine,
}

/// What the user asked for; the default is to ask for nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Policy {
    /// A rank may run anywhere in the part of this kind that holds its cores.
    pub bind_to: Option<Level>,
    /// Ranks are dealt to the parts of this kind in turn.
    pub map_by: Option<Level>,
    /// How many ranks a part gets at each turn.
    pub ranks_per_part: Option<u32>,
    /// How many cores each rank gets.
    pub cores_per_rank: Option<u32>,
    /// Hardware threads count as cores.
    pub count_threads: bool,
}

impl Policy {
    /// Whether [`Machine::place`] may bind `ranks` of `threads` threads each on so many `processors`. If not,
    /// the machine need not be loaded.
    ///
    /// Unless asked, it binds neither a lone rank nor ranks that would have to share a processor: the
    /// kernel can then move them to wherever there is room.
    pub fn binds(&self, ranks: u32, threads: u32, processors: u32) -> bool {
        if self.is_automatic() {
            return ranks > 1 && ranks.saturating_mul(threads) <= processors;
        }
        self.bind_to != Some(Level::Machine)
    }

    /// Whether ranks are bound only as far as that surely helps.
    fn is_automatic(&self) -> bool {
        self.bind_to.is_none()
            && self.map_by.is_none_or(|level| level == Level::Machine)
            && self.cores_per_rank.is_none()
    }

    fn unit(&self) -> Level {
        let threads = self.count_threads || [self.bind_to, self.map_by].contains(&Some(Level::Thread));
        if threads { Level::Thread } else { Level::Core }
    }
}

/// The part of a machine that a job may use.
#[derive(Debug)]
pub struct Machine {
    topology: Topology,
    allowed: CpuSet,
}

impl Machine {
    /// This machine, within the calling thread's affinity. Caches take long to find, and are left out
    /// unless `policy` names one.
    pub fn this(policy: &Policy) -> Result<Self> {
        let is_cache = |level| matches!(level, Some(Level::L2 | Level::L3));
        let caches = is_cache(policy.bind_to) || is_cache(policy.map_by);
        let filter = if caches { TypeFilter::KeepAll } else { TypeFilter::KeepNone };
        let (topology, allowed) =
            super::discover(|builder| builder.with_cpu_cache_type_filter(filter).map_err(super::failure))?;
        Ok(Self::new(topology, allowed))
    }

    /// The `allowed` processors of any machine.
    pub fn new(topology: Topology, allowed: CpuSet) -> Self {
        Self { topology, allowed }
    }

    /// All of any machine.
    pub fn whole(topology: Topology) -> Self {
        let allowed = topology.cpuset().clone_target();
        Self::new(topology, allowed)
    }

    /// The processors that the job may use.
    pub fn allowed(&self) -> &CpuSet {
        &self.allowed
    }

    /// What is allowed of each part of a kind. A machine that lacks the kind has the next best.
    pub fn parts(&self, level: Level) -> Vec<CpuSet> {
        let (kind, next_best) = match level {
            Level::Thread => (ObjectType::PU, Level::Machine),
            Level::Core => (ObjectType::Core, Level::Thread),
            Level::L2 => (ObjectType::L2Cache, Level::Core),
            Level::L3 => (ObjectType::L3Cache, Level::Package),
            Level::Numa => (ObjectType::NUMANode, Level::Machine),
            Level::Package => (ObjectType::Package, Level::Machine),
            Level::Machine => return vec![self.allowed.clone()],
        };
        // Two NUMA nodes may lie beside the same cores, as fast memory does.
        let mut left = self.allowed.clone();
        let mut parts = Vec::new();
        for processors in self.topology.objects_with_type(kind).filter_map(|part| part.cpuset()) {
            if left.intersects(processors) {
                parts.push(&left & processors);
                left -= processors;
            }
        }
        if parts.is_empty() { self.parts(next_best) } else { parts }
    }

    /// How many ranks fill the machine.
    pub fn capacity(&self, policy: &Policy) -> u32 {
        match (policy.ranks_per_part, policy.map_by) {
            (Some(ranks), Some(level)) => ranks.saturating_mul(self.parts(level).len() as u32),
            _ => (self.parts(policy.unit()).len() as u32 / policy.cores_per_rank.unwrap_or(1)).max(1),
        }
    }

    /// The processors of each of `ranks`, whose programs say that they run `threads` threads.
    pub fn place(&self, policy: &Policy, ranks: u32, threads: u32) -> Result<Vec<CpuSet>> {
        let binds = policy.binds(ranks, threads, self.allowed.weight().unwrap_or_default() as u32);
        let ranks = ranks as usize;
        let unbound = || vec![self.allowed.clone(); ranks];
        if !binds {
            return Ok(unbound());
        }
        if policy.is_automatic() {
            let choices = [policy.unit(), Level::Thread].into_iter();
            let mut choices = choices.map(|unit| self.seats(unit, threads as usize, Level::Machine, 1));
            let fitting = choices.find(|seats| ranks <= seats.len());
            return Ok(fitting.map_or_else(unbound, |seats| seats[..ranks].to_vec()));
        }

        let width = policy.cores_per_rank.unwrap_or(1) as usize;
        let map_by = policy.map_by.or(policy.bind_to).unwrap_or(Level::Core);
        let run = policy.ranks_per_part.unwrap_or(1) as usize;
        let seats = self.seats(policy.unit(), width, map_by, run);
        if seats.is_empty() {
            let (cores, allowed) = (self.parts(policy.unit()).len(), cpu_list(&self.allowed));
            let message =
                format!("a rank cannot have {width} cores: this job may use {cores} (CPUs {allowed})");
            return Err(Error::new(ErrorKind::Argument, message));
        }
        let bind_to = match (policy.bind_to, policy.cores_per_rank) {
            (Some(level), _) => level,
            (None, Some(_)) => policy.unit(),
            (None, None) => map_by,
        };
        let parts = self.parts(bind_to);
        let widen = |seat: &CpuSet| union(parts.iter().filter(|part| part.intersects(seat)));
        Ok(seats.iter().cycle().take(ranks).map(widen).collect())
    }

    /// Disjoint sets of `width` units each, in the order in which ranks take them: `run` from each part in
    /// turn, then those that span parts.
    fn seats(&self, unit: Level, width: usize, map_by: Level, run: usize) -> Vec<CpuSet> {
        let units = self.parts(unit);
        let mut dealt = Vec::new();
        let mut spare = Vec::new();
        for (number, part) in self.parts(map_by).iter().enumerate() {
            let inside: Vec<&CpuSet> = units.iter().filter(|&unit| part.includes(unit)).collect();
            let groups = inside.chunks_exact(width);
            spare.extend(groups.remainder());
            dealt.extend(
                groups.enumerate().map(|(seat, group)| ((seat / run, number), union(group.to_vec()))),
            );
        }
        dealt.sort_by_key(|(turn, _)| *turn);
        let spanning = spare.chunks_exact(width).map(|group| union(group.to_vec()));
        dealt.into_iter().map(|(_, seat)| seat).chain(spanning).collect()
    }
}

/// Processors as Linux lists them, such as `0-3,8`.
pub fn cpu_list(processors: &CpuSet) -> String {
    AsRef::<Bitmap>::as_ref(processors).to_string()
}

/// The processors of all `sets`.
pub fn union<'a>(sets: impl IntoIterator<Item = &'a CpuSet>) -> CpuSet {
    sets.into_iter().fold(CpuSet::new(), |all, set| all | set)
}
