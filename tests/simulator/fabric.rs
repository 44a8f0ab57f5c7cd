//! A network link that does all that [`Link`] allows it to, and panics at what its user must not do.

use std::cell::RefCell;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;
use tagrail::base::{Error, ErrorKind, Peer, Result};
use tagrail::link::{Card, Events, Link, PACKET_BYTES, Remote};
use tagrail::memory::Region;

/// Virtual microseconds.
pub type Time = u64;

/// How long a link tries to reach a dead peer.
const PEER_TIMEOUT: Time = 1_000_000;

/// How bad the network is. Each chance is one in so many, and 0 means never.
#[derive(Clone, Copy, Debug)]
pub struct Faults {
    /// Each packet takes any time up to this, so packets overtake each other.
    pub delay: Time,
    pub queue_depth: usize,
    pub break_chance: u32,
    /// Of an exposure or a read being refused, and of a read failing.
    pub refusal_chance: u32,
}

impl Faults {
    pub const NONE: Self = Self { delay: 1, queue_depth: 64, break_chance: 0, refusal_chance: 0 };

    pub fn random(rng: &mut Rng) -> Self {
        Self {
            delay: rng.choice([1, 20, 500, 30_000]).unwrap(),
            queue_depth: rng.choice([1, 4, 64]).unwrap(),
            break_chance: rng.choice([0, 300, 25]).unwrap(),
            refusal_chance: rng.choice([0, 0, 4, 1]).unwrap(),
        }
    }
}

enum Event {
    Connected(Peer),
    Packet(Peer, Vec<u8>),
    Sent(Peer),
    Broken(Peer),
    Read { owner: Peer, remote: Remote, region: Region, token: u64 },
    TimedOut(Peer),
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Health {
    #[default]
    Closed,
    Connecting,
    Good,
    /// It loses packets, and the sender has yet to hear of it.
    Breaking,
}

#[derive(Default)]
struct Connection {
    health: Health,
    under_way: usize,
}

enum Exposure {
    Open(Peer, Region),
    Revoked,
    Concealed,
}

#[derive(Default)]
pub struct Node {
    inbox: BTreeMap<(Time, u64), Event>,
    connections: BTreeMap<Peer, Connection>,
    exposures: Vec<Exposure>,
    is_dead: bool,
    /// How long after an event the rank is woken for it.
    pub drowsiness: Time,
}

impl Node {
    pub fn open_exposures(&self) -> usize {
        self.exposures.iter().filter(|exposure| matches!(exposure, Exposure::Open(..))).count()
    }
}

pub struct Fabric {
    pub now: Time,
    pub nodes: Vec<Node>,
    /// When each rank has a reason to look at its link. It looks at no other time, unless its program does.
    pub wakes: BinaryHeap<Reverse<(Time, Peer)>>,
    faults: Faults,
    rng: Rng,
    events: u64,
}

impl Fabric {
    pub fn new(ranks: u32, faults: Faults, rng: Rng) -> Self {
        let nodes = (0..ranks).map(|_| Node::default()).collect();
        Self { now: 0, nodes, wakes: BinaryHeap::new(), faults, rng, events: 0 }
    }

    pub fn node(&mut self, peer: Peer) -> &mut Node {
        &mut self.nodes[peer.0 as usize]
    }

    pub fn wake(&mut self, peer: Peer, at: Time) {
        let at = at.max(self.now) + self.node(peer).drowsiness;
        self.wakes.push(Reverse((at, peer)));
    }

    fn post(&mut self, to: Peer, event: Event) {
        let wait = if matches!(event, Event::TimedOut(_)) { PEER_TIMEOUT } else { 0 };
        let key = (self.now + wait + self.rng.u64(1..=self.faults.delay), self.events);
        self.events += 1;
        self.node(to).inbox.insert(key, event);
        self.wake(to, key.0);
    }

    fn connection(&mut self, from: Peer, to: Peer) -> &mut Connection {
        self.node(from).connections.get_mut(&to).unwrap_or_else(|| panic!("{from} has never heard of {to}"))
    }

    fn happens(&mut self, chance: u32) -> bool {
        chance != 0 && self.rng.u32(..chance) == 0
    }

    fn refuses(&mut self) -> bool {
        self.happens(self.faults.refusal_chance)
    }

    /// Says whether the read was whole.
    fn read(&mut self, reader: Peer, owner: Peer, remote: Remote, region: Region) -> bool {
        let fails = self.refuses() || self.node(owner).is_dead;
        match self.node(owner).exposures[remote.key as usize] {
            Exposure::Concealed => panic!("{owner} ended an exposure that {reader} was still to read"),
            Exposure::Open(allowed, source) if !fails => {
                assert_eq!(allowed, reader);
                region.copy_from(source);
                return true;
            }
            _ => region.write(0, &vec![0xbd; region.bytes()]),
        }
        false
    }
}

/// One rank's end of the fabric. Dropping it is that rank's death.
pub struct SimulatedLink {
    pub me: Peer,
    pub fabric: Rc<RefCell<Fabric>>,
}

impl Drop for SimulatedLink {
    fn drop(&mut self) {
        self.fabric.borrow_mut().node(self.me).is_dead = true;
    }
}

impl Link for SimulatedLink {
    fn add_peer(&mut self, peer: Peer, _: &Card) -> Result<()> {
        self.fabric.borrow_mut().node(self.me).connections.entry(peer).or_default();
        Ok(())
    }

    fn remove_peer(&mut self, peer: Peer) {
        self.fabric.borrow_mut().node(self.me).connections.remove(&peer);
    }

    fn send(&mut self, peer: Peer, packet: &[u8]) -> Result<bool> {
        assert!(packet.len() <= PACKET_BYTES);
        let (me, fabric) = (self.me, &mut *self.fabric.borrow_mut());
        let Faults { queue_depth, break_chance, .. } = fabric.faults;
        let Connection { mut health, under_way } = *fabric.connection(me, peer);
        if health == Health::Closed {
            fabric.connection(me, peer).health = Health::Connecting;
            fabric.post(me, Event::Connected(peer));
        }
        if matches!(health, Health::Closed | Health::Connecting) || under_way == queue_depth {
            return Ok(false);
        }
        if health == Health::Good && fabric.happens(break_chance) {
            health = Health::Breaking;
            fabric.post(me, Event::Broken(peer));
        }
        *fabric.connection(me, peer) = Connection { health, under_way: under_way + 1 };
        if fabric.node(peer).is_dead {
            fabric.post(me, Event::TimedOut(peer));
            return Ok(true);
        }
        // What gets through a breaking connection is sent again, and so arrives twice.
        if health == Health::Good || fabric.rng.bool() {
            fabric.post(peer, Event::Packet(me, packet.to_vec()));
        }
        fabric.post(me, Event::Sent(peer));
        Ok(true)
    }

    fn is_loaded(&self, peer: Peer) -> bool {
        let mut fabric = self.fabric.borrow_mut();
        fabric.connection(self.me, peer).under_way > fabric.faults.queue_depth / 4
    }

    fn expose(&mut self, peer: Peer, region: Region) -> Option<Remote> {
        let mut fabric = self.fabric.borrow_mut();
        (!fabric.refuses()).then(|| {
            let exposures = &mut fabric.node(self.me).exposures;
            exposures.push(Exposure::Open(peer, region));
            Remote { address: 0, key: exposures.len() as u64 - 1 }
        })
    }

    fn conceal(&mut self, remote: Remote, revoke: bool) {
        let mut fabric = self.fabric.borrow_mut();
        let exposure = &mut fabric.node(self.me).exposures[remote.key as usize];
        assert!(matches!(exposure, Exposure::Open(..)), "an exposure is ended twice");
        *exposure = if revoke { Exposure::Revoked } else { Exposure::Concealed };
    }

    fn read(&mut self, owner: Peer, remote: Remote, region: Region, token: u64) -> Result<bool> {
        let mut fabric = self.fabric.borrow_mut();
        let is_taken = !fabric.refuses();
        if is_taken {
            fabric.post(self.me, Event::Read { owner, remote, region, token });
        }
        Ok(is_taken)
    }

    fn poll(&mut self, events: &mut impl Events) -> Result<bool> {
        let (me, fabric) = (self.me, &mut *self.fabric.borrow_mut());
        let (now, batch) = (fabric.now, fabric.rng.usize(1..8));
        for handled in 0..batch {
            let Some(due) = fabric.node(me).inbox.first_entry().filter(|entry| entry.key().0 <= now) else {
                return Ok(handled > 0);
            };
            match due.remove() {
                Event::Connected(peer) => fabric.connection(me, peer).health = Health::Good,
                Event::Sent(peer) => fabric.connection(me, peer).under_way -= 1,
                Event::Packet(peer, bytes) => {
                    fabric.node(me).connections.entry(peer).or_default();
                    events.packet(peer, &bytes)?;
                }
                Event::Broken(peer) => {
                    fabric.connection(me, peer).health = Health::Closed;
                    events.broken(peer);
                }
                Event::Read { owner, remote, region, token } => {
                    events.read_ended(token, fabric.read(me, owner, remote, region));
                }
                Event::TimedOut(peer) => {
                    return Err(Error::new(ErrorKind::Unreachable, format!("{peer} does not answer")));
                }
            }
        }
        Ok(true)
    }

    fn tick(&mut self, _: Duration, _: &mut impl Events) -> Result<Option<Duration>> {
        Ok(None)
    }

    fn arm(&mut self) -> Result<()> {
        Ok(())
    }
}
