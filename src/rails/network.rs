//! A lane's channels over its network link, and which of them have work to do.

use std::time::Duration;

use super::channel::{Channel, Spares};
use crate::base::{Peer, PeerMap, Result};
use crate::link::{Card, Events, Head, Link, Payload, Sink};

pub struct Network<L> {
    pub link: L,
    channels: Channels,
}

#[derive(Default)]
struct Channels {
    by_peer: PeerMap<Listed>,
    spares: Spares,
    /// The peers with output that is waiting, and those whose timers may be running.
    flushing: Vec<Peer>,
    timing: Vec<Peer>,
}

#[derive(Default)]
struct Listed {
    channel: Channel,
    is_flushing: bool,
    is_timing: bool,
}

impl Listed {
    #[inline]
    fn list_output(&mut self, peer: Peer, flushing: &mut Vec<Peer>) {
        if !self.is_flushing && self.channel.has_output() {
            self.is_flushing = true;
            flushing.push(peer);
        }
    }
}

struct Arrivals<'a, S> {
    channels: &'a mut Channels,
    sink: &'a mut S,
}

impl<S: Sink> Events for Arrivals<'_, S> {
    fn packet(&mut self, peer: Peer, bytes: &[u8]) -> Result<()> {
        let Channels { by_peer, spares, flushing, timing } = self.channels;
        let listed = by_peer.get_or_insert_with(peer, Listed::default);
        listed.channel.receive(peer, bytes, spares, self.sink)?;
        listed.list_output(peer, flushing);
        if !std::mem::replace(&mut listed.is_timing, true) {
            timing.push(peer);
        }
        Ok(())
    }

    fn broken(&mut self, peer: Peer) {
        if let Some(listed) = self.channels.by_peer.get_mut(peer) {
            listed.channel.rewind();
            listed.list_output(peer, &mut self.channels.flushing);
        }
    }

    fn read_ended(&mut self, token: u64, whole: bool) {
        self.sink.read_ended(token, whole);
    }
}

impl<L: Link> Network<L> {
    pub fn new(link: L) -> Self {
        Self { link, channels: Channels::default() }
    }

    pub fn add_peer(&mut self, peer: Peer, card: &Card) -> Result<()> {
        self.link.add_peer(peer, card)?;
        self.channels.by_peer.get_or_insert_with(peer, Listed::default);
        Ok(())
    }

    pub fn remove_peer(&mut self, peer: Peer) {
        if self.channels.by_peer.remove(peer).is_some() {
            self.channels.flushing.retain(|&listed| listed != peer);
            self.channels.timing.retain(|&listed| listed != peer);
            self.link.remove_peer(peer);
        }
    }

    #[inline]
    pub fn has_peer(&self, peer: Peer) -> bool {
        self.channels.by_peer.get(peer).is_some()
    }

    /// Takes a frame for a peer that it has, or says that there is no room now.
    #[inline]
    pub fn send(&mut self, peer: Peer, head: Head, payload: impl Payload) -> Result<bool> {
        let listed = self.channels.by_peer.get_mut(peer).expect("the caller checked");
        let is_taken = listed.channel.push(head, payload, &mut self.channels.spares);
        listed.channel.flush(peer, &mut self.link)?;
        listed.list_output(peer, &mut self.channels.flushing);
        Ok(is_taken)
    }

    #[inline(never)]
    pub fn poll(&mut self, sink: &mut impl Sink) -> Result<bool> {
        let is_busy = self.link.poll(&mut Arrivals { channels: &mut self.channels, sink })?;
        self.flush()?;
        Ok(is_busy)
    }

    fn flush(&mut self) -> Result<()> {
        let Channels { by_peer, flushing, .. } = &mut self.channels;
        let mut outcome = Ok(());
        flushing.retain(|&peer| {
            let listed = by_peer.get_mut(peer).expect("a peer leaves the lists when it is removed");
            if outcome.is_ok() {
                outcome = listed.channel.flush(peer, &mut self.link);
            }
            listed.is_flushing = listed.channel.has_output();
            listed.is_flushing
        });
        outcome
    }

    pub fn tick(&mut self, now: Duration, sink: &mut impl Sink) -> Result<Option<Duration>> {
        let Channels { by_peer, flushing, timing, .. } = &mut self.channels;
        let mut due = None;
        timing.retain(|&peer| {
            let listed = by_peer.get_mut(peer).expect("a peer leaves the lists when it is removed");
            let channel_due = listed.channel.tick(now);
            listed.list_output(peer, flushing);
            due = due.into_iter().chain(channel_due).min();
            listed.is_timing = channel_due.is_some();
            listed.is_timing
        });
        // Before the link's tick, so that the timers of a connection that this starts are counted.
        self.flush()?;
        let link_due = self.link.tick(now, &mut Arrivals { channels: &mut self.channels, sink })?;
        Ok(due.into_iter().chain(link_due).min())
    }

    /// Whether packets or acknowledgements are waiting to leave.
    pub fn has_output(&self) -> bool {
        !self.channels.flushing.is_empty()
    }

    /// Whether every peer has acknowledged every frame.
    pub fn is_settled(&self) -> bool {
        self.channels.by_peer.iter().all(|(_, listed)| listed.channel.is_settled())
    }
}
