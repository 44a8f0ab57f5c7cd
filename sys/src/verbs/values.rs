//! The plain values that cross the verbs traits.

use std::fmt;
use std::time::Duration;

use rdma_mummy_sys::ibv_wc_status as status;

/// Room that every UD receive leaves for a global routing header.
pub const DATAGRAM_HEADER_BYTES: usize = 40;

/// What a device can do.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// Whether it speaks InfiniBand's transport, as RoCE does and iWARP does not.
    pub infiniband_transport: bool,
    /// Whether `fork` gives the child copies of pinned pages, so that the parent keeps its own.
    pub copies_on_fork: bool,
    /// Whether RDMA reads and writes work on memory that is registered for on-demand paging.
    pub pages_on_demand: bool,
    /// Whether the kernel's threads do its work, as on SoftRoCE.
    pub is_software: bool,
    /// Its ports.
    pub ports: u8,
    /// The most queue pairs.
    pub queue_pairs: u32,
    /// The most work requests in one queue.
    pub queue_depth: u32,
    /// The most entries in a completion queue.
    pub completions: u32,
    /// The most buffers in a shared receive queue; 0 if it has none.
    pub shared_receives: u32,
    /// The most reads that a queue pair may have under way.
    pub reads_started: u8,
    /// The most reads that a queue pair may serve at once.
    pub reads_served: u8,
    /// The longest registration.
    pub registration_bytes: u64,
}

/// A port's state.
#[derive(Clone, Debug)]
pub struct Port {
    /// `down`, `initializing`, `armed` or [`Port::ACTIVE`].
    pub state: &'static str,
    /// Whether its link layer is Ethernet rather than InfiniBand.
    pub ethernet: bool,
    /// Whether every packet needs a global routing header.
    pub needs_global_route: bool,
    /// Its local identifier on InfiniBand.
    pub lid: u16,
    /// Its active MTU.
    pub mtu_bytes: u32,
    /// The rate that it claims.
    pub megabits_per_second: u32,
    /// The longest message.
    pub message_bytes: u32,
    /// The filled entries of its GID table.
    pub gids: Vec<Gid>,
}

impl Port {
    /// The state in which a port carries data.
    pub const ACTIVE: &str = "active";
}

/// An entry of a GID table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gid {
    /// Its place, which means nothing to other ports.
    pub index: u8,
    /// Its value. On RoCE this is an IPv6 address, or an IPv4 address mapped to one.
    pub bytes: [u8; 16],
    /// Whether it travels in UDP.
    pub roce_v2: bool,
}

/// The way from a local port to a remote one.
#[derive(Clone, Copy, Debug)]
pub struct Path {
    /// The local port.
    pub port: u8,
    /// The remote LID; 0 on Ethernet.
    pub lid: u16,
    /// For a global route, the local GID's index and the remote GID.
    pub global: Option<(u8, [u8; 16])>,
    /// Its service level, below 16.
    pub service_level: u8,
    /// The traffic class of a global route.
    pub traffic_class: u8,
}

/// What may happen to registered memory besides local reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Access {
    /// Local receives and reads may land in it.
    pub local_write: bool,
    /// Peers may read it.
    pub remote_read: bool,
    /// Peers may write it.
    pub remote_write: bool,
    /// Nothing is pinned, and the device follows the page tables. It needs [`Limits::pages_on_demand`].
    pub on_demand: bool,
}

impl Access {
    /// What a sender needs.
    pub const SOURCE: Self = Self { local_write: false, ..Self::EITHER };
    /// What a receiver needs.
    pub const TARGET: Self = Self { remote_read: false, ..Self::EITHER };
    /// Both.
    pub const EITHER: Self = Self { remote_write: false, ..Self::WINDOW };
    /// What a window needs.
    pub const WINDOW: Self =
        Self { local_write: true, remote_read: true, remote_write: true, on_demand: false };

    /// Whether it allows all that `other` does.
    pub fn covers(self, other: Self) -> bool {
        self.local_write >= other.local_write
            && self.remote_read >= other.remote_read
            && self.remote_write >= other.remote_write
    }
}

/// What opens a registration.
#[derive(Clone, Copy, Debug)]
pub struct Keys {
    /// For local work requests.
    pub local: u32,
    /// For peers.
    pub remote: u32,
}

/// Registered bytes.
#[derive(Clone, Copy, Debug)]
pub struct Piece {
    /// The first of them.
    pub address: u64,
    /// How many.
    pub bytes: u32,
    /// [`Keys::local`]
    pub key: u32,
}

/// The size and place of a reliable queue pair.
#[derive(Clone, Copy, Debug)]
pub struct PairShape {
    /// Its port.
    pub port: u8,
    /// The work requests that its send queue holds.
    pub depth: u32,
    /// The longest inline send.
    pub inline_bytes: u32,
}

/// What connects a reliable queue pair. It retries without end while the other end lacks buffers.
#[derive(Clone, Copy, Debug)]
pub struct Connect {
    /// The way to the other end.
    pub path: Path,
    /// The other end's number.
    pub number: u32,
    /// The first packet sequence number in both directions; 24 bits.
    pub sequence: u32,
    /// An MTU that both ports allow.
    pub mtu_bytes: u32,
    /// The reads that this end may have under way.
    pub reads_started: u8,
    /// The reads that it serves at once.
    pub reads_served: u8,
}

impl Connect {
    /// A packet is sent again after 4.096 µs times 2 to this power.
    pub(super) const TIMEOUT: u8 = 15;
    /// One below the maximum, with which rxe retries for ever.
    pub(super) const RETRIES: u8 = 6;
    /// The least time for which a queue pair retries before [`Status::NO_ANSWER`].
    pub const PATIENCE: Duration = Duration::from_nanos((4096 << Self::TIMEOUT) * (Self::RETRIES as u64 + 1));
}

/// A work request for a send queue.
#[derive(Clone, Copy, Debug)]
pub enum Work<'a> {
    /// Sends bytes that are copied during the call.
    Inline(&'a [u8]),
    /// Sends registered bytes.
    Send(Piece),
    /// Sends no bytes, only immediate data.
    Note(u32),
    /// Reads the other end's memory.
    Read {
        /// Where the bytes land.
        into: Piece,
        /// Where they come from.
        address: u64,
        /// The other end's [`Keys::remote`].
        key: u32,
    },
    /// Writes the other end's memory.
    Write {
        /// Where the bytes come from.
        from: Piece,
        /// Where they land.
        address: u64,
        /// The other end's [`Keys::remote`].
        key: u32,
    },
}

/// The end of a work request. After a failure only `id`, `pair` and `status` mean anything.
#[derive(Clone, Copy, Debug)]
pub struct Completion {
    /// The work request's id.
    pub id: u64,
    /// Its queue pair's number.
    pub pair: u32,
    /// How it ended.
    pub status: Status,
    /// How many bytes arrived.
    pub bytes: u32,
    /// What a [`Work::Note`] brought.
    pub note: Option<u32>,
}

/// The completions of one poll.
pub type Batch = arrayvec::ArrayVec<Completion, BATCH>;

pub(super) const BATCH: usize = 32;

/// How a work request ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status(pub(super) u32);

impl Status {
    /// It did its work.
    pub const SUCCESS: Self = Self(status::IBV_WC_SUCCESS);
    /// Its queue pair was in the error state.
    pub const FLUSHED: Self = Self(status::IBV_WC_WR_FLUSH_ERR);
    /// The other end acknowledged nothing.
    pub const NO_ANSWER: Self = Self(status::IBV_WC_RETRY_EXC_ERR);
    /// The local key does not cover the bytes.
    pub const LOCAL_KEY: Self = Self(status::IBV_WC_LOC_PROT_ERR);
    /// The remote key does not cover the bytes.
    pub const REMOTE_KEY: Self = Self(status::IBV_WC_REM_ACCESS_ERR);
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::SUCCESS => f.write_str("success"),
            Self::FLUSHED => f.write_str("the queue pair failed"),
            Self::NO_ANSWER => f.write_str("its packets were not acknowledged"),
            Self::LOCAL_KEY => f.write_str("a local memory key was refused"),
            Self::REMOTE_KEY => f.write_str("a remote memory key was refused"),
            Self(other) => write!(f, "a work request ended with ibv_wc_status {other}"),
        }
    }
}

/// What a device reports on its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// The armed completion queue with this tag has an entry.
    Completed(usize),
    /// The shared receive queue with this tag fell below its limit.
    ReceivesLow(usize),
    /// The queue pair with this tag and number went into the error state.
    PairFailed(usize, u32),
    /// The failed queue pair with this tag and number will take no more from its shared receive queue.
    LastReceive(usize, u32),
    /// A port's state or addresses changed. It may come twice.
    PortChanged,
    /// The device, or a queue that many connections share, is beyond use for this reason.
    Fatal(&'static str),
}
