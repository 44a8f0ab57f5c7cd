//! A peer's links as one channel that delivers frames in order, exactly once.
//!
//! The rank itself is reached by a loop, a neighbour through shared memory, and any other peer through the
//! network. A peer is unknown until its card is asked for, which happens on the first send to it.
#![forbid(unsafe_code)]

mod channel;
mod correspondent;
mod host;
mod loopback;
mod network;
mod packet;
mod paths;
mod rate;
mod stripes;

use std::collections::BTreeSet;
use std::time::Duration;

pub use host::{Acquaintance, Change, Host};
use loopback::Loopback;
pub use network::Network;
pub use paths::Carried;

use crate::base::{Error, ErrorKind, Peer, Result};
use crate::link::shm::{self, Shm};
use crate::link::{Card, FRAME_BYTES, Grant, Head, Link, Payload, Rating, Remote, Sink};
use crate::memory::Region;

/// The way that a peer is reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Route {
    /// The peer is this rank.
    Loopback,
    /// Shared memory.
    Shm,
    /// The network link.
    Network,
}

impl Route {
    /// The longest message that is worth sending before the receiver asks for it.
    pub fn eager_bytes(self) -> usize {
        match self {
            Self::Loopback | Self::Network => 64 << 10,
            Self::Shm => 256 << 10,
        }
    }

    /// How to cut a message of `bytes`. In shared memory, the two ends copy different pieces at once:
    /// short ones let the receiver start sooner, and each costs it a wait for the first cache lines.
    pub fn piece_bytes(self, bytes: usize) -> usize {
        match self {
            Self::Loopback | Self::Network => FRAME_BYTES,
            Self::Shm => {
                let pieces =
                    bytes.div_ceil(shm::CHUNK_BYTES / 2).clamp(2, 8).max(bytes.div_ceil(shm::CHUNK_BYTES));
                bytes.div_ceil(pieces).next_multiple_of(64)
            }
        }
    }
}

/// One lane's channels to all peers.
pub struct Rails<L> {
    shm: Option<Shm>,
    network: Option<Network<L>>,
    loopback: Loopback,
    me: Peer,
    node: u64,
    wanted: BTreeSet<Peer>,
    failure: Option<Error>,
}

impl<L: Link> Rails<L> {
    /// The channels of rank `me` on `node`, over whichever links it has.
    pub fn new(me: Peer, node: u64, shm: Option<Shm>, network: Option<Network<L>>) -> Self {
        let loopback = Loopback::default();
        Self { shm, network, loopback, me, node, wanted: BTreeSet::new(), failure: None }
    }

    /// The network link.
    pub fn link(&mut self) -> Option<&mut L> {
        self.network.as_mut().map(|network| &mut network.link)
    }

    /// The link to the neighbours.
    #[inline(always)]
    pub fn shm(&mut self) -> Option<&mut Shm> {
        self.shm.as_mut()
    }

    /// A peer whose card is needed for [`add_peer`](Self::add_peer).
    pub fn wanted(&self) -> Option<Peer> {
        self.wanted.first().copied()
    }

    /// Chooses the link to `peer`. Both ends choose alike.
    pub fn add_peer(&mut self, peer: Peer, card: Card) -> Result<()> {
        self.wanted.remove(&peer);
        let is_neighbour = card.node == self.node;
        match (&mut self.shm, &mut self.network) {
            (Some(shm), _) if is_neighbour && card.door != 0 => {
                shm.add_peer(peer, card);
                Ok(())
            }
            (_, Some(network)) if !(card.verbs.is_empty() && card.tcp.is_empty()) => {
                network.add_peer(peer, &card)
            }
            (_, network) => {
                let place =
                    if is_neighbour { "TAGRAIL_LINKS leaves out shm" } else { "it is on another node" };
                let who = if network.is_some() { "it" } else { "this rank" };
                let message = format!("no link reaches {peer}: {place}, and {who} uses neither RDMA nor TCP");
                Err(Error::new(ErrorKind::Unreachable, message + "; see TAGRAIL_LINKS and `tagrail info`"))
            }
        }
    }

    /// Releases all that is held for `peer`, which has stopped sending for good.
    pub fn remove_peer(&mut self, peer: Peer) {
        self.wanted.remove(&peer);
        if let Some(shm) = &mut self.shm {
            shm.remove_peer(peer);
        }
        if let Some(network) = &mut self.network {
            network.remove_peer(peer);
        }
    }

    /// Tells `peer`, behind all frames so far, that the end of this rank's connections is no failure.
    pub fn bid_farewell(&mut self, peer: Peer) {
        self.network.iter_mut().for_each(|network| network.bid_farewell(peer));
    }

    /// Gives a quiet `peer` on the network something to acknowledge, so that its end would show.
    pub fn sound(&mut self, peer: Peer) {
        self.network.iter_mut().for_each(|network| network.sound(peer));
    }

    /// Each rail to `peer` on the network, the best first, and what it has carried.
    pub fn carried(&self, peer: Peer) -> impl Iterator<Item = (&Rating, Carried)> {
        self.network.iter().flat_map(move |network| network.carried(peer))
    }

    /// The way to `peer`, if there is one yet.
    #[inline]
    pub fn route(&self, peer: Peer) -> Option<Route> {
        if self.shm.as_ref().is_some_and(|shm| shm.has_pair(peer)) {
            Some(Route::Shm)
        } else if self.network.as_ref().is_some_and(|network| network.has_peer(peer)) {
            Some(Route::Network)
        } else {
            (peer == self.me && self.failure.is_none()).then_some(Route::Loopback)
        }
    }

    /// The way to `peer`. If there is none yet, takes the next step towards one.
    #[inline]
    pub fn reach(&mut self, peer: Peer) -> Option<Route> {
        self.route(peer).or_else(|| self.connect(peer))
    }

    #[cold]
    fn connect(&mut self, peer: Peer) -> Option<Route> {
        match self.shm.as_mut().map_or(Ok(false), |shm| shm.connect(peer)) {
            Ok(true) => {}
            Ok(false) => _ = self.wanted.insert(peer),
            Err(error) => self.fail(error),
        }
        self.route(peer)
    }

    /// Takes a frame, or says that there is no room or no route now. The payload is at most
    /// [`FRAME_BYTES`] or what [`Route::piece_bytes`] gives.
    #[inline(always)]
    pub fn send(&mut self, peer: Peer, head: Head, payload: impl Payload) -> bool {
        match self.shm.as_mut().and_then(|shm| shm.pair(peer)) {
            Some(pair) => pair.send(head, payload),
            None => self.send_further(peer, head, payload),
        }
    }

    #[inline(never)]
    fn send_further(&mut self, peer: Peer, head: Head, payload: impl Payload) -> bool {
        match &mut self.network {
            Some(network) if network.has_peer(peer) => {
                let outcome = network.send(peer, head, payload);
                self.or_fail(outcome)
            }
            _ => self.route(peer).is_some() && self.loopback.send(head, payload),
        }
    }

    /// Says that the next frames, to a peer on the network, come in a row and may leave together.
    pub fn cork(&mut self) {
        self.network.iter_mut().for_each(Network::cork);
    }

    /// Sends the frames to `peer` that have waited since [`cork`](Self::cork).
    pub fn uncork(&mut self, peer: Peer) {
        let outcome = self.network.as_mut().map_or(Ok(false), |network| network.uncork(peer));
        self.or_fail(outcome);
    }

    /// Gives what has arrived to `sink`, sends what has waited, and says whether anything happened.
    #[inline(always)]
    pub fn poll(&mut self, sink: &mut impl Sink) -> Result<bool> {
        let mut is_busy = false;
        if let Some(shm) = &mut self.shm {
            is_busy = shm.poll(sink)?;
        }
        if let Some(network) = &mut self.network {
            is_busy |= network.poll(sink)?;
        }
        if !self.loopback.is_empty() {
            is_busy = true;
            self.loopback.poll(self.me, sink)?;
        }
        Ok(is_busy)
    }

    /// Runs the network's timers, and says when they are next due.
    pub fn tick(&mut self, now: Duration, sink: &mut impl Sink) -> Result<Option<Duration>> {
        self.network.as_mut().map_or(Ok(None), |network| network.tick(now, sink))
    }

    /// Lets `peer` read `region` in place, if its link can.
    pub fn expose(&mut self, peer: Peer, region: Region) -> Option<Remote> {
        match self.route(peer)? {
            Route::Loopback => Some(self.loopback.expose(region)),
            Route::Shm => self.shm.as_ref()?.expose(region),
            Route::Network => self.network.as_mut()?.expose(peer, region),
        }
    }

    /// See [`Link::conceal`].
    pub fn conceal(&mut self, peer: Peer, remote: Remote, revoke: bool) {
        match (self.route(peer), &self.shm, &mut self.network) {
            (Some(Route::Loopback), ..) => self.loopback.conceal(remote),
            (Some(Route::Shm), Some(shm), _) if revoke => shm.revoke(),
            (Some(Route::Network), _, Some(network)) => network.link.conceal(remote, revoke),
            _ => {}
        }
    }

    /// Fills `region` from what `peer` exposed. [`Sink::read_ended`] follows, now or in a later poll.
    pub fn read(&mut self, peer: Peer, remote: Remote, region: Region, token: u64, sink: &mut impl Sink) {
        let whole = match (self.route(peer), &self.shm, &mut self.network) {
            (Some(Route::Loopback), ..) => self.loopback.read(remote, region),
            (Some(Route::Shm), Some(shm), _) => shm.read(peer, remote, region),
            (Some(Route::Network), _, Some(network)) => {
                let outcome = network.read(peer, remote, region, token, false, sink);
                if self.or_fail(outcome) {
                    return;
                }
                false
            }
            _ => false,
        };
        sink.read_ended(token, whole);
    }

    /// Where `offset` lies in what `peer` has granted, if RDMA reaches that now.
    pub fn aim(&mut self, peer: Peer, grant: &Grant, offset: u64) -> Option<Remote> {
        let remote = self.network.as_mut().filter(|_| grant.devices != 0)?.aim(peer, grant)?;
        Some(Remote { address: remote.address.wrapping_add(offset), ..remote })
    }

    /// As [`read`](Self::read), the other way, for what [`aim`](Self::aim) has just given.
    pub fn write(&mut self, peer: Peer, remote: Remote, region: Region, token: u64, sink: &mut impl Sink) {
        let outcome =
            self.network.as_mut().map_or(Ok(false), |it| it.read(peer, remote, region, token, true, sink));
        self.or_fail(outcome);
    }

    /// Gets a neighbour that is computing to look at its frames. `false`: try again later.
    pub fn nudge(&mut self, peer: Peer) -> bool {
        self.shm.as_mut().and_then(|shm| shm.pair(peer)).is_none_or(|pair| pair.nudge())
    }

    /// Whether there is a network link, which needs polls and ticks even when the program makes none.
    #[inline(always)]
    pub fn has_network(&self) -> bool {
        self.network.is_some()
    }

    /// Whether frames are waiting for a poll here.
    #[inline(always)]
    pub fn has_output(&self) -> bool {
        !self.loopback.is_empty() || self.network.as_ref().is_some_and(Network::has_output)
    }

    /// Whether every frame has reached its peer.
    pub fn is_settled(&self) -> bool {
        self.loopback.is_empty() && self.network.as_ref().is_none_or(Network::is_settled)
    }

    /// What ended the lane, if anything has.
    #[inline(always)]
    pub fn failure(&self) -> Option<&Error> {
        self.failure.as_ref()
    }

    /// Ends the lane. From now on, no link touches the program's memory.
    #[cold]
    pub fn fail(&mut self, error: Error) {
        if let Some(shm) = self.shm.take() {
            shm.revoke();
        }
        self.network = None;
        self.loopback = Loopback::default();
        self.failure.get_or_insert(error);
    }

    fn or_fail(&mut self, outcome: Result<bool>) -> bool {
        outcome.unwrap_or_else(|error| {
            self.fail(error);
            false
        })
    }
}
