//! Ranks on the double that all sleep: one acts only when its descriptor or its timer says so, as under
//! the service thread. A lost wake-up is therefore a hang, and a hang is a failure.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tagrail::base::settings::Caching;
use tagrail::base::{Error, LaneId, Peer, Result, Settings};
use tagrail::link::verbs::{Adapter, Counters, Verbs};
use tagrail::link::{Card, Events, Key, Link, Rail};
use tagrail::memory::Heap;

use crate::double::{Fabric, Model, Opened};

pub const STEP: Duration = Duration::from_millis(1);

/// What uses a rank's link.
pub trait User {
    fn new(me: Peer, link: Verbs<Opened>, cards: &[Card]) -> Self;
    fn link(&mut self) -> &mut Verbs<Opened>;
    fn poll(&mut self) -> Result<bool>;
    fn tick(&mut self, now: Duration) -> Result<Option<Duration>>;
}

pub struct Rank<U> {
    pub user: U,
    pub adapter: Arc<Adapter<Opened>>,
    pub heap: Arc<Heap>,
    /// Not even its service thread runs.
    pub is_stopped: bool,
    due: Option<Duration>,
}

pub struct Cluster<U> {
    pub fabric: Fabric,
    pub ranks: Vec<Rank<U>>,
    pub cards: Vec<Card>,
    seed: u64,
}

/// How a cluster is made.
pub struct Plan {
    pub seed: u64,
    pub nodes: Vec<Vec<Model>>,
    pub settings: Settings,
    pub pin_limit: Option<usize>,
}

impl Plan {
    /// A rank on each of `ranks` InfiniBand nodes.
    pub fn new(ranks: u16, seed: u64) -> Self {
        let nodes = (1..=ranks).map(|lid| vec![Model::infiniband(lid)]).collect();
        // What `auto` does depends on the kernel.
        let settings = Settings { registration_cache: Caching::Off, ..Settings::default() };
        Self { seed, nodes, settings, pin_limit: None }
    }

    /// A rank on each InfiniBand node, with so many `ports` on one fabric.
    pub fn with_ports(ports: &[u16], seed: u64) -> Self {
        let node = |(number, &count): (u16, _)| {
            (1..=count).map(|port| Model::infiniband(10 * number + port)).collect()
        };
        Self { nodes: (0..).zip(ports).map(node).collect(), ..Self::new(0, seed) }
    }

    pub fn start<U: User>(self) -> Cluster<U> {
        self.try_start().unwrap()
    }

    pub fn try_start<U: User>(self) -> Result<Cluster<U>> {
        let fabric = Fabric::new(self.seed);
        let (mut parts, mut cards) = (Vec::new(), Vec::new());
        for (rank, models) in (0..).zip(self.nodes) {
            let (node, heap) = (fabric.add_node(models, self.pin_limit), Arc::new(Heap::new()?));
            let key = Key([rank as u8 + 1; 16]);
            let adapter =
                Adapter::open_with(&node, &self.settings, Peer(rank), key, heap.clone())?.expect("a port");
            cards.push(Card { node: rank.into(), key, verbs: adapter.address(), ..Card::default() });
            parts.push((Peer(rank), adapter, heap));
        }
        let ranks = parts.into_iter().map(|(me, adapter, heap)| {
            let user = U::new(me, Verbs::new(adapter.clone(), LaneId::FIRST), &cards);
            Rank { user, adapter, heap, is_stopped: false, due: None }
        });
        Ok(Cluster { fabric, ranks: ranks.collect(), cards, seed: self.seed })
    }
}

impl<U: User> Rank<U> {
    /// What the service thread does for a lane.
    pub fn visit(&mut self, now: Duration) -> Result<()> {
        loop {
            while self.user.poll()? {}
            self.due = self.user.tick(now)?;
            self.user.link().arm()?;
            if !self.user.poll()? {
                return Ok(());
            }
        }
    }

    fn wake(&mut self, now: Duration) -> Result<()> {
        let descriptor = self.adapter.descriptor();
        let is_readable =
            poll(&mut [PollFd::new(&descriptor, PollFlags::IN)], Some(&Timespec::default())) == Ok(1);
        let has_news = is_readable && self.adapter.service()?[0];
        if has_news || self.due.is_some_and(|due| due <= now) { self.visit(now) } else { Ok(()) }
    }

    pub fn counters(&mut self) -> Counters {
        self.user.link().counters().next().map(|(_, counters)| *counters).unwrap_or_default()
    }

    /// The bytes that it has read on a device.
    pub fn bytes_read(&mut self, device: &str) -> u64 {
        self.user
            .link()
            .counters()
            .find(|(name, _)| *name == device)
            .map_or(0, |(_, counters)| counters.read.bytes)
    }
}

impl<U: User> Cluster<U> {
    pub fn now(&self) -> Duration {
        self.fabric.state().now
    }

    pub fn user(&mut self, rank: usize) -> &mut U {
        &mut self.ranks[rank].user
    }

    /// Has a rank act on what its user was just given.
    pub fn visit(&mut self, rank: usize) {
        let now = self.now();
        self.ranks[rank].visit(now).unwrap();
    }

    pub fn step(&mut self) -> Result<()> {
        self.fabric.step(STEP);
        let now = self.now();
        self.ranks.iter_mut().filter(|rank| !rank.is_stopped).try_for_each(|rank| rank.wake(now))
    }

    pub fn run_for(&mut self, time: Duration) {
        (0..time.div_duration_f64(STEP) as u32).for_each(|_| self.step().unwrap());
    }

    pub fn try_run(&mut self, mut is_done: impl FnMut(&mut Self) -> bool) -> Result<()> {
        let deadline = self.now() + Duration::from_secs(100);
        while !is_done(self) {
            assert!(self.now() < deadline, "it hangs with seed {}", self.seed);
            self.step()?;
        }
        Ok(())
    }

    pub fn run(&mut self, is_done: impl FnMut(&mut Self) -> bool) {
        self.try_run(is_done).unwrap_or_else(|error| panic!("{error}, with seed {}", self.seed));
    }

    pub fn run_to_failure(&mut self) -> Error {
        self.fabric.state().is_ending = true;
        (0..200_000).try_for_each(|_| self.step()).unwrap_err()
    }

    pub fn total(&mut self, count: impl Fn(Counters) -> u64) -> u64 {
        self.ranks.iter_mut().map(|rank| count(rank.counters())).sum()
    }
}

impl<U> Drop for Cluster<U> {
    fn drop(&mut self) {
        self.fabric.state().is_ending = true;
        if std::thread::panicking() {
            eprintln!("the seed was {}", self.seed);
        }
    }
}

/// All that a link has said.
#[derive(Default)]
pub struct Heard {
    pub packets: Vec<(Peer, Vec<u8>)>,
    pub broken: Vec<Peer>,
    /// Why each rail went down.
    pub causes: Vec<String>,
    pub reads: Vec<(u64, bool)>,
}

impl Events for Heard {
    fn packet(&mut self, peer: Peer, _: Rail, bytes: &[u8]) -> Result<()> {
        self.packets.push((peer, bytes.to_vec()));
        Ok(())
    }

    fn broken(&mut self, peer: Peer, _: Rail) {
        self.broken.push(peer);
    }

    fn down(&mut self, peer: Peer, rail: Rail, cause: &str) {
        self.causes.push(cause.into());
        self.broken(peer, rail);
    }

    fn read_ended(&mut self, token: u64, whole: bool) {
        self.reads.push((token, whole));
    }
}

/// Sends each packet once, and notes what it hears.
pub struct Bare {
    pub link: Verbs<Opened>,
    pub heard: Heard,
    /// By peer.
    pub unsent: Vec<VecDeque<Vec<u8>>>,
}

impl User for Bare {
    fn new(_: Peer, link: Verbs<Opened>, cards: &[Card]) -> Self {
        Self { link, heard: Heard::default(), unsent: vec![VecDeque::new(); cards.len()] }
    }

    fn link(&mut self) -> &mut Verbs<Opened> {
        &mut self.link
    }

    fn poll(&mut self) -> Result<bool> {
        let is_busy = self.link.poll(&mut self.heard)?;
        for (peer, packets) in (0..).zip(&mut self.unsent) {
            while let Some(packet) = packets.front()
                && self.link.send(Peer(peer), Rail(0), packet)?
            {
                packets.pop_front();
            }
        }
        Ok(is_busy)
    }

    fn tick(&mut self, now: Duration) -> Result<Option<Duration>> {
        self.link.tick(now, &mut self.heard)
    }
}

impl Cluster<Bare> {
    /// Adds `to` as a peer of `from`, and gives it a packet for it.
    pub fn try_send(&mut self, from: usize, to: usize, packet: &[u8]) -> Result<()> {
        let user = &mut self.ranks[from].user;
        user.link.add_peer(Peer(to as u32), &self.cards[to])?;
        user.unsent[to].push_back(packet.to_vec());
        user.poll().map(drop)
    }

    pub fn send(&mut self, from: usize, to: usize, packet: &[u8]) {
        self.try_send(from, to, packet).unwrap();
    }

    /// Sends a packet, and runs until it has arrived.
    pub fn deliver(&mut self, from: usize, to: usize, packet: &[u8]) {
        self.send(from, to, packet);
        self.run(|cluster| !cluster.user(to).heard.packets.is_empty());
        assert_eq!(std::mem::take(&mut self.user(to).heard.packets), [(Peer(from as u32), packet.to_vec())]);
    }
}

/// Bytes that differ with the seed and the place.
pub fn pattern(seed: u64, bytes: usize) -> Vec<u8> {
    let mut data = vec![0; bytes];
    fastrand::Rng::with_seed(seed).fill(&mut data);
    data
}

#[track_caller]
pub fn assert_mentions(error: &Error, words: &[&str]) {
    assert!(words.iter().all(|word| error.to_string().contains(word)), "{words:?} are not all in: {error}");
}
