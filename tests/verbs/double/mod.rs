//! A strict double of verbs: a fabric in virtual time that panics at what real adapters refuse and rxe
//! forgives. It moves data only in [`Fabric::step`], in a seeded order, and touches memory only then.

mod objects;
mod wire;

use std::collections::{BTreeMap, VecDeque};
use std::net::Ipv4Addr;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

pub use objects::{Node, Opened};
use rustix::event::{EventfdFlags, eventfd};
use slab::Slab;
use tagrail_sys::verbs::{Access, Completion, Connect, Event, Gid, Limits, PairShape, Path, Piece, Port};

/// A device with one port, plugged into one of the fabric's networks.
#[derive(Clone)]
pub struct Model {
    pub limits: Limits,
    pub inline_bytes: u32,
    pub port: Port,
    pub network: u8,
}

impl Model {
    /// A small InfiniBand adapter.
    pub fn infiniband(lid: u16) -> Self {
        let limits = Limits {
            infiniband_transport: true,
            copies_on_fork: true,
            pages_on_demand: false,
            is_software: false,
            ports: 1,
            queue_pairs: 64,
            queue_depth: 32,
            completions: 160,
            shared_receives: 24,
            reads_started: 4,
            reads_served: 2,
            registration_bytes: 4 << 20,
        };
        let gid = Gid { index: 0, bytes: (0xfe80 << 112 | u128::from(lid)).to_be_bytes(), roce_v2: false };
        let port = Port {
            state: Port::ACTIVE,
            ethernet: false,
            needs_global_route: false,
            lid,
            mtu_bytes: 2048,
            megabits_per_second: 100_000,
            message_bytes: 32 << 10,
            gids: vec![gid],
        };
        Self { limits, inline_bytes: 60, port, network: 0 }
    }

    /// The same over Ethernet, with a RoCE v1 and a v2 GID for each address, as mlx5 has.
    pub fn roce(addresses: &[[u8; 4]]) -> Self {
        let mapped = addresses.iter().map(|&address| Ipv4Addr::from(address).to_ipv6_mapped().octets());
        let entries = mapped.flat_map(|bytes| [(bytes, false), (bytes, true)]).zip(0..);
        let gids = entries.map(|((bytes, roce_v2), index)| Gid { index, bytes, roce_v2 }).collect();
        let mut model = Self::infiniband(0);
        (model.port.ethernet, model.port.gids) = (true, gids);
        model
    }
}

/// What goes wrong on the fabric. Chances are from 0 to 1.
#[derive(Clone, Copy, Default)]
pub struct Faults {
    /// That a datagram is lost, and that one arrives again much later.
    pub datagrams: f64,
    /// That a step of a queue pair fails it, costing the other end a receive buffer as on rxe.
    pub pairs: f64,
    /// Nothing gets through.
    pub is_black: bool,
    /// A bit for each device, counted through all nodes, whose packets are all lost.
    pub mute_devices: u32,
    /// No packet longer than this gets through, as behind a switch with a small MTU.
    pub longest_packet: Option<u32>,
    /// No queue pair reports its last receive, as on rxe before Linux 6.5.
    pub lacks_last_receive: bool,
    /// A read carries only its first 8 bytes, so that gigabytes need no memory.
    pub abridges_reads: bool,
}

/// What the fabric has seen.
#[derive(Clone, Copy, Default)]
pub struct Seen {
    pub receiver_not_ready: u64,
    pub most_pairs_on_a_device: usize,
}

#[derive(Clone)]
pub struct Fabric(Arc<Mutex<State>>);

pub struct State {
    pub now: Duration,
    pub faults: Faults,
    pub seen: Seen,
    /// Set when the ranks end, and may destroy whatever they have.
    pub is_ending: bool,
    random: fastrand::Rng,
    nodes: Vec<Memory>,
    devices: Vec<DeviceState>,
    registrations: BTreeMap<u32, Registration>,
    last_key: u32,
    completions: Slab<Completions>,
    receives: Slab<Receives>,
    /// By number, so numbers are reused at once.
    pairs: Slab<Pair>,
    /// Datagrams on their way: when they arrive, the device and queue pair, and the bytes.
    flying: Vec<(Duration, usize, usize, Vec<u8>)>,
}

struct Memory {
    limit: Option<usize>,
    pinned: usize,
}

struct DeviceState {
    node: usize,
    model: Model,
    events: VecDeque<Event>,
    bell: Arc<OwnedFd>,
    is_lost: bool,
}

/// Its local key is even, and its remote key one more.
struct Registration {
    device: usize,
    addresses: std::ops::Range<u64>,
    access: Access,
}

struct Completions {
    device: usize,
    tag: usize,
    capacity: u32,
    is_armed: bool,
    /// For a send queue's completion, how many of its work requests have ended with it.
    entries: VecDeque<(Completion, Option<u64>)>,
}

struct Receives {
    tag: usize,
    capacity: u32,
    limit: u32,
    buffers: VecDeque<(u64, Piece)>,
}

enum Data {
    Inline(Vec<u8>),
    Send(Piece),
    Note(u32),
    Read { into: Piece, address: u64, key: u32 },
    Write { from: Piece, address: u64, key: u32 },
    Datagram { data: Piece, route: Weak<Path>, number: u32 },
}

struct Request {
    id: u64,
    data: Data,
    is_signalled: bool,
    is_delivered: bool,
    is_acknowledged: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    New,
    Ready,
    Failed,
    /// It has failed, and raised the event for its last receive.
    Drained,
}

struct Pair {
    device: usize,
    tag: usize,
    completions: usize,
    receives: usize,
    is_reliable: bool,
    shape: PairShape,
    stage: Stage,
    connect: Option<Connect>,
    queue: VecDeque<Request>,
    /// Counts of work requests: posted, ended, and known by a poll to have ended.
    posted: u64,
    ended: u64,
    polled: u64,
    unanswered_since: Option<Duration>,
}

impl Fabric {
    pub fn new(seed: u64) -> Self {
        Self(Arc::new(Mutex::new(State {
            now: Duration::ZERO,
            faults: Faults::default(),
            seen: Seen::default(),
            is_ending: false,
            random: fastrand::Rng::with_seed(seed),
            nodes: Vec::new(),
            devices: Vec::new(),
            registrations: BTreeMap::new(),
            last_key: 0,
            completions: Slab::new(),
            receives: Slab::new(),
            pairs: Slab::new(),
            flying: Vec::new(),
        })))
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Adds a node, whose devices are `double0`, `double1` and so on.
    pub fn add_node(&self, models: Vec<Model>, pin_limit: Option<usize>) -> Node {
        let mut state = self.state();
        let (node, first) = (state.nodes.len(), state.devices.len());
        state.nodes.push(Memory { limit: pin_limit, pinned: 0 });
        for model in models {
            let bell = Arc::new(eventfd(0, EventfdFlags::NONBLOCK).unwrap());
            state.devices.push(DeviceState { node, model, events: VecDeque::new(), bell, is_lost: false });
        }
        Node { fabric: self.clone(), devices: first..state.devices.len(), pin_limit }
    }
}

impl State {
    pub fn pinned_bytes(&self, node: usize) -> usize {
        self.nodes[node].pinned
    }

    pub fn registrations(&self) -> usize {
        self.registrations.len()
    }

    /// Takes a device's port down or up, with the event.
    pub fn set_port(&mut self, device: usize, is_up: bool) {
        self.devices[device].model.port.state = if is_up { Port::ACTIVE } else { "down" };
        self.raise(device, Event::PortChanged);
    }

    /// Kills a device, which completes nothing more.
    pub fn lose(&mut self, device: usize) {
        self.devices[device].is_lost = true;
        self.raise(device, Event::Fatal("it is on fire"));
    }

    /// How many connected queue pairs of a device are alive.
    pub fn live_pairs(&self, device: usize) -> usize {
        let is_live = |pair: &Pair| pair.device == device && pair.is_reliable && pair.stage == Stage::Ready;
        self.pairs.iter().filter(|(_, pair)| is_live(pair)).count()
    }

    pub fn reliable_pairs(&self) -> usize {
        self.pairs.iter().filter(|(_, pair)| pair.is_reliable).count()
    }

    fn raise(&mut self, device: usize, event: Event) {
        self.devices[device].events.push_back(event);
        rustix::io::write(&self.devices[device].bell, &1u64.to_ne_bytes()).unwrap();
    }

    fn complete(&mut self, queue: usize, completion: Completion, ended: Option<u64>) {
        let queue = &mut self.completions[queue];
        assert!(queue.entries.len() < queue.capacity as usize, "a completion queue overran");
        queue.entries.push_back((completion, ended));
        if std::mem::take(&mut queue.is_armed) {
            let (device, tag) = (queue.device, queue.tag);
            self.raise(device, Event::Completed(tag));
        }
    }
}
