//! Which parts of the machine a rank is bound to, and so what it shares with others.

use std::sync::LazyLock;

use bytemuck::{Pod, Zeroable};
use hwlocality::cpu::cpuset::CpuSet;
use hwlocality::topology::builder::BuildFlags;

use super::{Level, Machine};

/// The levels inside a node that the mapper tells apart, from the top.
pub const INNER_LEVELS: [Level; 4] = [Level::Package, Level::Numa, Level::L3, Level::L2];

/// The first and the last processor of a binding: enough to tell what holds it, and known without hwloc.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Binding([u32; 2]);

impl Binding {
    /// The calling thread's.
    pub fn current() -> Self {
        let mask = rustix::thread::sched_getaffinity(None).unwrap_or_default();
        let mut allowed = (0..rustix::thread::CpuSet::MAX_CPU).filter(|&cpu| mask.is_set(cpu));
        let first = allowed.next().unwrap_or_default();
        Self([first as u32, allowed.next_back().unwrap_or(first) as u32])
    }

    /// What holds it on this machine; all zeros if hwloc fails, which only costs speed.
    pub fn parts(self) -> [u16; INNER_LEVELS.len()] {
        // All ranks must see one machine, though each may have a cgroup of its own.
        static PARTS: LazyLock<Option<Parts>> = LazyLock::new(|| {
            let whole = super::discover(|builder| {
                builder.with_flags(BuildFlags::INCLUDE_DISALLOWED).map_err(super::failure)
            });
            Some(Parts::of(&Machine::whole(whole.ok()?.0)))
        });
        let ends =
            self.0.into_iter().filter_map(|cpu| hwlocality::bitmap::BitmapIndex::try_from(cpu as usize).ok());
        PARTS.as_ref().map(|parts| parts.holding(&ends.collect())).unwrap_or_default()
    }
}

/// The parts of a machine at each of the [`INNER_LEVELS`].
pub struct Parts([Vec<CpuSet>; INNER_LEVELS.len()]);

impl Parts {
    /// Those of `machine`.
    pub fn of(machine: &Machine) -> Self {
        Self(INNER_LEVELS.map(|level| machine.parts(level)))
    }

    /// At each level, the number of the part that holds all these `processors`, or else `u16::MAX`.
    pub fn holding(&self, processors: &CpuSet) -> [u16; INNER_LEVELS.len()] {
        let number = |parts: &Vec<CpuSet>| parts.iter().position(|part| part.includes(processors));
        self.0.each_ref().map(|parts| number(parts).map_or(u16::MAX, |number| number as u16))
    }
}
