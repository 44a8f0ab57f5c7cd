//! A network link that does all that [`Link`] allows it to, and panics at what its user must not do.

use std::cell::RefCell;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;
use tagrail::base::{Peer, Result};
use tagrail::link::{Card, Events, Link, PACKET_BYTES, Rail, Rating, Remote, Tier};
use tagrail::memory::Region;

/// Virtual microseconds.
pub type Time = u64;

/// How long a link takes to find that a rail is silent.
pub const NOTICING: Time = 1_000_000;

/// A peer, and a rail to it.
type Line = (Peer, Rail);

/// How bad the network is. Each chance is one in so many, and 0 means never.
#[derive(Clone, Copy, Debug)]
pub struct Faults {
    /// Each packet takes any time up to this, so packets overtake each other.
    pub delay: Time,
    pub queue_depth: usize,
    pub break_chance: u32,
    /// Of an exposure or a read being refused, and of a read failing.
    pub refusal_chance: u32,
    /// Between each two ranks. The last may be a last resort.
    pub rails: u8,
    pub has_tcp: bool,
    /// Each rail's bytes per microsecond; 0 is no limit.
    pub rates: [u64; 3],
    /// Of a rail falling silent for a while as it is used, in one direction or both.
    pub outage_chance: u32,
}

impl Faults {
    pub const NONE: Self = Self {
        delay: 1,
        queue_depth: 64,
        break_chance: 0,
        refusal_chance: 0,
        rails: 1,
        has_tcp: false,
        rates: [0; 3],
        outage_chance: 0,
    };

    pub fn random(rng: &mut Rng) -> Self {
        Self {
            delay: rng.choice([1, 20, 500, 30_000]).unwrap(),
            queue_depth: rng.choice([1, 4, 64]).unwrap(),
            break_chance: rng.choice([0, 300, 25]).unwrap(),
            refusal_chance: rng.choice([0, 0, 4, 1]).unwrap(),
            rails: rng.u8(1..=3),
            has_tcp: rng.bool(),
            rates: [(); 3].map(|()| rng.choice([0, 0, 100, 3000]).unwrap()),
            outage_chance: rng.choice([0, 400, 40]).unwrap(),
        }
    }
}

enum Event {
    Connected(Line),
    Packet(Line, Vec<u8>),
    Sent(Line),
    Ended { line: Line, is_down: bool },
    Read { read: Read, token: u64, is_lost: bool },
}

struct Read {
    line: Line,
    key: u64,
    offset: usize,
    into: Region,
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
    connections: BTreeMap<Line, Connection>,
    /// Until when nothing that it sends there arrives.
    silences: BTreeMap<Line, Time>,
    /// Until when each of its ports is busy sending, and the bytes that each has sent.
    busy: [Time; 3],
    pub carried: [usize; 3],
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

    fn post(&mut self, to: Peer, wait: Time, event: Event) {
        let key = (self.now + wait + self.rng.u64(1..=self.faults.delay), self.events);
        self.events += 1;
        self.node(to).inbox.insert(key, event);
        self.wake(to, key.0);
    }

    fn connection(&mut self, from: Peer, line: Line) -> &mut Connection {
        self.node(from)
            .connections
            .get_mut(&line)
            .unwrap_or_else(|| panic!("{from} has never heard of {line:?}"))
    }

    fn close(&mut self, from: Peer, line: Line) {
        self.connection(from, line).health = Health::Closed;
    }

    /// Makes a rail lose all that `from` sends on it for `time`.
    pub fn silence(&mut self, from: Peer, line: Line, time: Time) {
        let until = self.now.saturating_add(time);
        self.node(from).silences.insert(line, until);
    }

    /// Whether a rail loses all that `from` sends now. Only its use may start that.
    fn is_silent(&mut self, from: Peer, line @ (to, rail): Line, is_used: bool) -> bool {
        if is_used && self.happens(self.faults.outage_chance) {
            let time = self.rng.choice([10, 300_000, 5_000_000]).unwrap();
            self.silence(from, line, time);
            if self.rng.bool() {
                self.silence(to, (from, rail), time);
            }
        }
        let now = self.now;
        self.node(to).is_dead || self.node(from).silences.get(&line).is_some_and(|&until| now < until)
    }

    /// Gives a port `bytes` to send, and says how long they take to leave.
    fn carry(&mut self, from: Peer, Rail(port): Rail, bytes: usize) -> Time {
        let (now, rate, port) = (self.now, self.faults.rates[usize::from(port)], usize::from(port));
        let node = self.node(from);
        node.carried[port] += bytes;
        node.busy[port] = node.busy[port].max(now) + (bytes as u64).checked_div(rate).unwrap_or(0);
        node.busy[port] - now
    }

    fn happens(&mut self, chance: u32) -> bool {
        chance != 0 && self.rng.u32(..chance) == 0
    }

    fn refuses(&mut self) -> bool {
        self.happens(self.faults.refusal_chance)
    }

    /// Says whether the read was whole.
    fn read(
        &mut self,
        reader: Peer,
        Read { line: (owner, _), key, offset, into: region }: Read,
        is_lost: bool,
    ) -> bool {
        let fails = is_lost || self.refuses() || self.node(owner).is_dead;
        match self.node(owner).exposures[key as usize] {
            Exposure::Concealed => panic!("{owner} ended an exposure that {reader} was still to read"),
            Exposure::Open(allowed, source) if !fails => {
                assert_eq!(allowed, reader);
                region.copy_from(source.part(offset, region.bytes()));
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
    fn add_peer(&mut self, peer: Peer, _: &Card) -> Result<Vec<Rating>> {
        let Faults { rails, has_tcp, .. } = self.fabric.borrow().faults;
        let rating = |number| {
            self.fabric.borrow_mut().node(self.me).connections.entry((peer, Rail(number))).or_default();
            Rating {
                rail: Rail(number),
                device: format!("port{number}"),
                tier: if has_tcp && number + 1 == rails { Tier::Tcp } else { Tier::Rdma },
                latency: Duration::ZERO,
                megabits_per_second: 1000,
            }
        };
        Ok((0..rails).map(rating).collect())
    }

    fn remove_peer(&mut self, peer: Peer) {
        self.fabric.borrow_mut().node(self.me).connections.retain(|(other, _), _| *other != peer);
    }

    fn send(&mut self, peer: Peer, rail: Rail, packet: &[u8]) -> Result<bool> {
        assert!(packet.len() <= PACKET_BYTES);
        let (me, fabric, line) = (self.me, &mut *self.fabric.borrow_mut(), (peer, rail));
        let Faults { queue_depth, break_chance, .. } = fabric.faults;
        let Connection { mut health, under_way, .. } = *fabric.connection(me, line);
        if health == Health::Closed {
            fabric.connection(me, line).health = Health::Connecting;
            fabric.post(me, 0, Event::Connected(line));
        }
        if matches!(health, Health::Closed | Health::Connecting) || under_way == queue_depth {
            return Ok(false);
        }
        let is_silent = fabric.is_silent(me, line, true);
        if health == Health::Good && (is_silent || fabric.happens(break_chance)) {
            health = Health::Breaking;
            fabric.post(me, if is_silent { NOTICING } else { 0 }, Event::Ended { line, is_down: is_silent });
        }
        let connection = fabric.connection(me, line);
        (connection.health, connection.under_way) = (health, under_way + 1);
        let wait = fabric.carry(me, rail, packet.len());
        // What gets through a breaking connection is sent again, and so arrives twice.
        if health == Health::Good || fabric.rng.bool() && !is_silent {
            fabric.post(peer, wait, Event::Packet((me, rail), packet.to_vec()));
        }
        fabric.post(me, wait, Event::Sent(line));
        Ok(true)
    }

    fn is_loaded(&mut self, peer: Peer, rail: Rail) -> bool {
        let mut fabric = self.fabric.borrow_mut();
        fabric.connection(self.me, (peer, rail)).under_way > fabric.faults.queue_depth / 4
    }

    fn reset(&mut self, peer: Peer, rail: Rail) {
        self.fabric.borrow_mut().close(self.me, (peer, rail));
    }

    fn expose(&mut self, peer: Peer, rails: u64, region: Region) -> Option<Remote> {
        let mut fabric = self.fabric.borrow_mut();
        (!fabric.refuses()).then(|| {
            let exposures = &mut fabric.node(self.me).exposures;
            exposures.push(Exposure::Open(peer, region));
            Remote { key: exposures.len() as u64 - 1, rails, ..Remote::default() }
        })
    }

    fn conceal(&mut self, remote: Remote, revoke: bool) {
        let mut fabric = self.fabric.borrow_mut();
        let exposure = &mut fabric.node(self.me).exposures[remote.key as usize];
        assert!(matches!(exposure, Exposure::Open(..)), "an exposure is ended twice");
        *exposure = if revoke { Exposure::Revoked } else { Exposure::Concealed };
    }

    fn read(
        &mut self,
        owner: Peer,
        rail: Rail,
        remote: Remote,
        region: Region,
        part: Range<usize>,
        token: u64,
    ) -> Result<bool> {
        assert!(remote.rails >> rail.0 & 1 != 0, "a read on a rail that has no key for it");
        let (me, fabric, line) = (self.me, &mut *self.fabric.borrow_mut(), (owner, rail));
        let is_taken = !fabric.refuses();
        if is_taken {
            let is_lost = fabric.is_silent(me, line, true);
            let wait = if is_lost { NOTICING } else { fabric.carry(owner, rail, part.len()) };
            let read =
                Read { line, key: remote.key, into: region.part(part.start, part.len()), offset: part.start };
            fabric.post(me, wait, Event::Read { read, token, is_lost });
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
                Event::Connected(line) if fabric.connection(me, line).health != Health::Connecting => {}
                Event::Connected(line) if fabric.is_silent(me, line, false) => {
                    fabric.post(me, NOTICING, Event::Ended { line, is_down: true });
                }
                Event::Connected(line) => fabric.connection(me, line).health = Health::Good,
                Event::Sent(line) => fabric.connection(me, line).under_way -= 1,
                Event::Packet(line @ (peer, rail), bytes) => {
                    fabric.node(me).connections.entry(line).or_default();
                    events.packet(peer, rail, &bytes)?;
                }
                Event::Ended { line: line @ (peer, rail), is_down } => {
                    fabric.close(me, line);
                    if is_down { events.down(peer, rail, "it is silent") } else { events.broken(peer, rail) }
                }
                Event::Read { read, token, is_lost } => {
                    if is_lost {
                        fabric.close(me, read.line);
                        events.down(read.line.0, read.line.1, "it is silent");
                    }
                    events.read_ended(token, fabric.read(me, read, is_lost));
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
