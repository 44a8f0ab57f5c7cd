//! The names of processes, lanes and communication contexts.

use std::fmt;

/// A process, named by its rank in the whole job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Peer(pub u32);

impl fmt::Display for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "rank {}", self.0)
    }
}

/// How many lanes each rank has. Part of the wire format.
pub const LANES: usize = 4;

/// One of a rank's independent copies of the protocol, each with its own lock, order and links.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct LaneId(u8);

impl LaneId {
    /// The lane of the predefined communicators, and of all others in a program without threads.
    pub const FIRST: Self = Self(0);

    /// The lane with this number, modulo [`LANES`].
    #[inline]
    pub const fn new(number: usize) -> Self {
        Self((number % LANES) as u8)
    }

    /// Every lane.
    pub fn all() -> impl Iterator<Item = Self> {
        (0..LANES).map(Self::new)
    }

    /// The lane's number, below [`LANES`].
    #[inline]
    pub const fn index(self) -> usize {
        self.0 as usize % LANES
    }
}

/// Keeps one communicator's messages apart from all others. It is never used twice in a job.
///
/// From the top: the creator's rank (22 bits), the lane (2), the creator's counter (39), and one bit that
/// parts collective traffic from the program's own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ContextId(pub u64);

impl ContextId {
    /// The context of all ranks.
    pub const WORLD: Self = Self(0);
    /// The context of each rank alone.
    pub const SELF: Self = Self(2);
    /// Where processes with no common communicator agree on a new one.
    pub const FOUNDING: Self = Self(4);
    /// Where the program's threads agree on checkpoints.
    pub const CHECKPOINT: Self = Self(6);
    /// Where the threads that write one do so.
    pub const WRITERS: Self = Self(8);
    /// Where the ranks wait for each other at the job's end.
    pub const LEAVING: Self = Self(12);
    /// The lowest counter that no predefined context uses.
    pub const FIRST_COUNTER: u64 = 7;
    /// Every counter is below this.
    pub const COUNTERS: u64 = 1 << (Self::LANE_SHIFT - 1);
    /// The most ranks that a job may have.
    pub const MAX_RANKS: u32 = 1 << 22;

    const LANE_SHIFT: u32 = 40;

    /// The context that `creator` makes with its `counter`.
    pub const fn new(creator: Peer, counter: u64, lane: LaneId) -> Self {
        const { assert!(LANES == 4) };
        Self(((creator.0 as u64) << 2 | lane.0 as u64) << Self::LANE_SHIFT | counter << 1)
    }

    /// The twin in which the same communicator's collectives travel.
    #[inline]
    pub const fn collective(self) -> Self {
        Self(self.0 | 1)
    }

    /// Whether only the engine talks in it.
    pub const fn is_internal(self) -> bool {
        let counter = (self.0 >> 1) % Self::COUNTERS;
        Self::FOUNDING.0 >> 1 <= counter && counter < Self::FIRST_COUNTER
    }

    /// Where the windows of `lane` get their orders. The data travels in its twin.
    pub const fn windows(lane: LaneId) -> Self {
        Self::new(Peer(0), 5, lane)
    }

    /// The lane that carries this context.
    #[inline]
    pub const fn lane(self) -> LaneId {
        LaneId::new((self.0 >> Self::LANE_SHIFT) as usize)
    }
}
