//! A lane's peers on its network link, and which of them have work to do.

use std::sync::Arc;
use std::time::Duration;

use super::channel::Spares;
use super::correspondent::Correspondent;
use super::host::Host;
use super::packet::{
    ACKNOWLEDGEMENT, CARD, ECHO, FAREWELL, FRAMES, HEADER_BYTES, Header, PING, STRAY, probe,
};
use super::paths::Carried;
use super::stripes::peer_of;
use crate::base::{Peer, PeerMap, Result};
use crate::link::{
    Card, Events, Grant, Head, Link, Payload, Rail, Rating, Remote, Sink, garbled, unpack_frames,
};
use crate::memory::Region;

/// Reliable channels over a link.
pub struct Network<L> {
    pub(super) link: L,
    peers: Peers,
    /// Whether more frames are about to follow.
    is_corked: bool,
}

struct Peers {
    all: PeerMap<Correspondent>,
    spares: Spares,
    /// The peers with output that is waiting, and those whose timers may be running.
    flushing: Vec<Peer>,
    timing: Vec<Peer>,
    errands: Vec<(Peer, Errand)>,
    has_changed: bool,
    host: Arc<dyn Host>,
}

/// A call to the link that one of its events has made necessary.
enum Errand {
    Learn(Box<Card>),
    Farewell,
    Echo(Rail),
    Reset(Rail),
    Disown(Rail, u64),
    Deal,
}

struct Arrivals<'a, S> {
    peers: &'a mut Peers,
    sink: &'a mut S,
}

impl Peers {
    /// Changes a peer, if it is known, and then sees to what that leaves to do.
    fn change(&mut self, peer: Peer, change: impl FnOnce(&mut Correspondent, &dyn Host)) {
        if let Some(correspondent) = self.all.get_mut(peer) {
            change(correspondent, &*self.host);
            self.has_changed = true;
            correspondent.list(&mut self.flushing, &mut self.timing);
            if correspondent.stripes.has_waiting() {
                self.errands.push((peer, Errand::Deal));
            }
        }
    }

    /// Gives up the rails that the peer has found down, but for the one that brought the news.
    #[cold]
    fn follow(&mut self, peer: Peer, down: u16, by: Rail) {
        for rail in (0..u16::BITS as u8).map(Rail).filter(|&rail| down >> rail.0 & 1 != 0 && rail != by) {
            if self.all.get_mut(peer).is_some_and(|known| known.paths.get_mut(rail).is_some()) {
                self.change(peer, |known, host| known.fail(rail, "the other end found it so", host));
                self.errands.push((peer, Errand::Reset(rail)));
            }
        }
    }
}

impl<S: Sink> Events for Arrivals<'_, S> {
    #[inline]
    fn packet(&mut self, peer: Peer, rail: Rail, bytes: &[u8]) -> Result<()> {
        let Peers { all, spares, flushing, timing, errands, host, .. } = self.peers;
        let (header, body) =
            bytes.split_at_checked(HEADER_BYTES).ok_or_else(|| garbled(peer, "a short packet"))?;
        let header: Header = bytemuck::pod_read_unaligned(header);
        match header.kind {
            FRAMES | CARD | FAREWELL | STRAY | ACKNOWLEDGEMENT => {
                let known = all.get_or_insert_with(peer, || Correspondent::new(peer));
                known.channel.receive(peer, header, body, spares, |kind, body| {
                    let errand = match kind {
                        FRAMES => return unpack_frames(peer, body, self.sink),
                        CARD => Errand::Learn(Box::new(Card::decode(body)?.masked(&host.card().key))),
                        STRAY => match bytemuck::try_pod_read_unaligned::<[u64; 2]>(body) {
                            Ok([rail, epoch]) => Errand::Disown(Rail(rail as u8), epoch),
                            Err(_) => return Err(garbled(peer, "a notice of the wrong length")),
                        },
                        _ => Errand::Farewell,
                    };
                    errands.push((peer, errand));
                    Ok(())
                })?;
                known.list(flushing, timing);
                known.paths.tally(rail, |carried| carried.received.count(bytes.len()));
                let down = known.paths.hear(header.report);
                if down != 0 {
                    self.peers.follow(peer, down, rail);
                }
            }
            PING => errands.push((peer, Errand::Echo(rail))),
            ECHO => self.peers.change(peer, |known, host| known.restore(rail, host)),
            _ => return Err(garbled(peer, "a packet of no known kind")),
        }
        Ok(())
    }

    fn broken(&mut self, peer: Peer, rail: Rail) {
        self.peers.change(peer, |known, _| known.rewind(rail));
    }

    fn down(&mut self, peer: Peer, rail: Rail, cause: &str) {
        self.peers.change(peer, |known, host| known.fail(rail, cause, host));
    }

    fn stray(&mut self, peer: Peer, rail: Rail, epoch: u64) {
        let notice = [rail.0.into(), epoch];
        self.peers.change(peer, |known, _| known.channel.push_packet(STRAY, bytemuck::bytes_of(&notice)));
    }

    fn read_ended(&mut self, token: u64, whole: bool) {
        self.peers.change(peer_of(token), |known, host| {
            known.stripes.end(token, whole, &mut known.paths, host.now(), self.sink);
        });
    }
}

impl<L: Link> Network<L> {
    /// The channels of one of `host`'s lanes.
    pub fn new(link: L, host: Arc<dyn Host>) -> Self {
        let (all, spares, flushing, timing, errands, has_changed) = Default::default();
        Self {
            link,
            peers: Peers { all, spares, flushing, timing, errands, has_changed, host },
            is_corked: false,
        }
    }

    /// Learns of a peer from the launcher, and so has to tell it this rank's card.
    pub(super) fn add_peer(&mut self, peer: Peer, card: &Card) -> Result<()> {
        if self.learn(peer, card)? {
            let ours = self.peers.host.card().clone().masked(&card.key).encode();
            self.peers.change(peer, |known, _| known.channel.push_packet(CARD, &ours));
        }
        Ok(())
    }

    /// Says whether the card is news.
    fn learn(&mut self, peer: Peer, card: &Card) -> Result<bool> {
        let is_new = self.peers.all.get(peer).is_none_or(|known| !known.paths.is_known());
        if is_new {
            let ratings = self.link.add_peer(peer, card)?;
            self.peers.all.get_or_insert_with(peer, || Correspondent::new(peer));
            self.peers.change(peer, |known, host| known.learn(card, ratings, host));
        }
        Ok(is_new)
    }

    pub(super) fn bid_farewell(&mut self, peer: Peer) {
        self.peers.change(peer, |known, _| known.channel.push_packet(FAREWELL, &[]));
    }

    pub(super) fn sound(&mut self, peer: Peer) {
        self.peers.change(peer, |known, _| {
            if known.channel.is_settled() {
                known.channel.push_packet(FRAMES, &[])
            }
        });
    }

    /// Each rail to `peer`, the best first, and what it has carried.
    pub(super) fn carried(&self, peer: Peer) -> impl Iterator<Item = (&Rating, Carried)> {
        let paths = self.peers.all.get(peer).into_iter().flat_map(|known| known.paths.all());
        paths.map(|path| (&path.rating, path.carried.get()))
    }

    pub(super) fn remove_peer(&mut self, peer: Peer) {
        if self.peers.all.remove(peer).is_some() {
            self.peers.flushing.retain(|&listed| listed != peer);
            self.peers.timing.retain(|&listed| listed != peer);
            self.peers.errands.retain(|(listed, _)| *listed != peer);
            self.link.remove_peer(peer);
        }
    }

    #[inline]
    pub(super) fn has_peer(&self, peer: Peer) -> bool {
        self.peers.all.get(peer).is_some()
    }

    /// Takes a frame for a peer that it has, or says that there is no room now.
    #[inline]
    pub(super) fn send(&mut self, peer: Peer, head: Head, payload: impl Payload) -> Result<bool> {
        let Peers { all, spares, flushing, timing, .. } = &mut self.peers;
        let known = all.get_mut(peer).expect("the caller checked");
        let is_taken = known.channel.push(head, payload, spares);
        if !(self.is_corked && is_taken && known.uses_tcp()) {
            known.channel.flush(peer, &known.paths, &mut self.link)?;
        }
        known.list(flushing, timing);
        Ok(is_taken)
    }

    pub(super) fn cork(&mut self) {
        self.is_corked = true;
    }

    pub(super) fn uncork(&mut self, peer: Peer) -> Result<bool> {
        self.is_corked = false;
        let Some(known) = self.peers.all.get_mut(peer).filter(|known| known.uses_tcp()) else {
            return Ok(false);
        };
        known.channel.flush(peer, &known.paths, &mut self.link)
    }

    pub(super) fn expose(&mut self, peer: Peer, region: Region) -> Option<Remote> {
        let rails = self.peers.all.get(peer)?.paths.tier();
        self.link.expose(peer, (rails != 0).then_some(rails)?, region)
    }

    /// The way to what `peer` has granted, while RDMA carries its traffic.
    pub(super) fn aim(&mut self, peer: Peer, grant: &Grant) -> Option<Remote> {
        self.peers.all.get(peer).filter(|known| known.paths.is_known() && !known.uses_tcp())?;
        self.link.aim(peer, grant)
    }

    pub(super) fn read(
        &mut self,
        peer: Peer,
        remote: Remote,
        region: Region,
        token: u64,
        is_write: bool,
        sink: &mut impl Sink,
    ) -> Result<bool> {
        self.peers.change(peer, |known, _| {
            known.paths.meters().for_each(|meter| meter.age());
            known.stripes.add(remote, region, token, is_write);
        });
        self.run_errands(sink).map(|()| true)
    }

    #[inline(never)]
    pub(super) fn poll(&mut self, sink: &mut impl Sink) -> Result<bool> {
        let is_busy = self.link.poll(&mut Arrivals { peers: &mut self.peers, sink })?;
        Ok(is_busy | self.follow_up(sink)?)
    }

    /// Says whether any packet went.
    #[inline]
    fn follow_up(&mut self, sink: &mut impl Sink) -> Result<bool> {
        if !self.peers.errands.is_empty() {
            self.run_errands(sink)?;
        }
        let Peers { all, flushing, .. } = &mut self.peers;
        let mut outcome = Ok(false);
        flushing.retain(|&peer| {
            let known = all.get_mut(peer).expect("a peer leaves the lists when it is removed");
            if let Ok(has_sent) = outcome {
                outcome = known.channel.flush(peer, &known.paths, &mut self.link).map(|went| went | has_sent);
            }
            known.stays_flushing()
        });
        outcome
    }

    fn run_errands(&mut self, sink: &mut impl Sink) -> Result<()> {
        while let Some((peer, errand)) = self.peers.errands.pop() {
            match errand {
                Errand::Learn(card) => _ = self.learn(peer, &card)?,
                // If it finds no room, the ping is repeated.
                Errand::Echo(rail) => _ = self.link.send(peer, rail, &probe(ECHO))?,
                Errand::Farewell => self.peers.change(peer, |known, _| known.hear_farewell()),
                Errand::Reset(rail) => self.link.reset(peer, rail),
                Errand::Disown(rail, epoch) => self.link.disown(peer, rail, epoch),
                Errand::Deal => {
                    let known = self.peers.all.get_mut(peer).expect("its errands go when it is removed");
                    known.stripes.deal(
                        peer,
                        &mut known.paths,
                        self.peers.host.now(),
                        &mut self.link,
                        sink,
                    )?;
                }
            }
        }
        Ok(())
    }

    pub(super) fn tick(&mut self, now: Duration, sink: &mut impl Sink) -> Result<Option<Duration>> {
        // The peers' timers may start the link's, and those may take a rail down, which starts a peer's.
        loop {
            let Peers { all, flushing, timing, host, .. } = &mut self.peers;
            let mut due = None;
            for place in (0..timing.len()).rev() {
                let known = all.get_mut(timing[place]).expect("a peer leaves the lists when it is removed");
                let own_due = known.tick(now, &mut self.link, &**host)?;
                known.list(flushing, timing);
                due = due.into_iter().chain(own_due).min();
                if own_due.is_none() {
                    known.is_timing = false;
                    timing.swap_remove(place);
                }
            }
            self.follow_up(sink)?;
            self.peers.has_changed = false;
            let link_due = self.link.tick(now, &mut Arrivals { peers: &mut self.peers, sink })?;
            if !self.peers.has_changed {
                return Ok(due.into_iter().chain(link_due).min());
            }
        }
    }

    /// Whether packets or acknowledgements are waiting to leave.
    pub(super) fn has_output(&self) -> bool {
        !self.peers.flushing.is_empty()
    }

    /// Whether every peer has acknowledged every frame.
    pub(super) fn is_settled(&self) -> bool {
        self.peers.all.iter().all(|(_, known)| known.channel.is_settled())
    }
}
