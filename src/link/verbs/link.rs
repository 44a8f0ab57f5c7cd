//! The calls of [`Link`] on a lane.

use std::ops::Range;
use std::time::Duration;

use tagrail_sys::verbs::{CompletionQueue, Device, Work};

use super::connection::{Held, Phase};
use super::contact::Track;
use super::exposures::add_key;
use super::lane::{Verbs, station};
use super::pairing::{self, Way};
use super::wire::{Endpoint, family};
use crate::base::{Error, ErrorKind, Peer, Result};
use crate::link::{Card, Events, Grant, Link, Rail, Rating, Remote, Tier};
use crate::memory::Region;

impl<D: Device> Verbs<D> {
    fn rate(&self, rail: Rail, way: &Way) -> Rating {
        let (ours, theirs) = (&self.adapter.endpoints[usize::from(way.local)], &way.remote);
        let microseconds = match ours.family {
            _ if (ours.flags | theirs.flags) & Endpoint::IS_SOFTWARE != 0 => 10,
            family::INFINIBAND => 1,
            _ => 2,
        };
        Rating {
            rail,
            device: self.adapter.port_name(way),
            tier: Tier::Rdma,
            latency: Duration::from_micros(microseconds),
            megabits_per_second: ours.megabits_per_second.min(theirs.megabits_per_second),
        }
    }
}

impl<D: Device> Link for Verbs<D> {
    fn add_peer(&mut self, peer: Peer, card: &Card) -> Result<Vec<Rating>> {
        let garbled = || Error::new(ErrorKind::Protocol, format!("{peer} published a garbled RDMA address"));
        let theirs = Endpoint::decode_all(&card.verbs).ok_or_else(garbled)?;
        // Not by rank, which peers that were started apart need not agree on.
        let rails = pairing::rails(&self.adapter.endpoints, &theirs, self.adapter.key.0 < card.key.0);
        if rails.is_empty() {
            let why = match theirs.is_empty() {
                true => "it has no usable RDMA port",
                false => "no two ports share a link layer, RoCE version and IP version",
            };
            let message = format!("cannot reach {peer}: {why}; compare `tagrail info` on both nodes");
            return Err(Error::new(ErrorKind::Unreachable, message));
        }
        let rails = (0..).map(Rail).zip(rails).map(|(rail, ways)| {
            let contact = self.contacts.learn(Track { peer, rail }, card.key);
            // A peer that called first has shown a way that works.
            if contact.ways.is_empty() {
                contact.ways = ways;
            }
            let way = contact.way();
            self.rate(rail, &way)
        });
        Ok(rails.collect())
    }

    fn remove_peer(&mut self, peer: Peer) {
        self.forget(peer);
        self.hand_over();
    }

    #[inline]
    fn send(&mut self, peer: Peer, rail: Rail, packet: &[u8]) -> Result<bool> {
        let track = Track { peer, rail };
        let index = self.contacts[track].connection;
        let Some(index) = index.filter(|&index| self.connections[index].phase == Phase::Open) else {
            return self.want(track).map(|()| false);
        };
        let connection = &mut self.connections[index];
        let (station, counters) =
            (station(&mut self.stations, connection.device), &mut self.counters[connection.device]);
        if !connection.has_room() {
            return Ok(false);
        }
        let outcome = if packet.len() <= station.inline_bytes() as usize {
            connection.send(Work::Inline(packet), Held::Nothing, false, counters)
        } else {
            let Some(buffer) = station.free_sends.pop() else { return Ok(false) };
            let work = Work::Send(station.pool.fill(buffer, packet));
            connection.send(work, Held::Buffer(buffer), station.is_short_of_sends(), counters)
        };
        counters.sent.count(packet.len());
        self.uses += 1;
        connection.used = self.uses;
        if let Err(cause) = outcome {
            self.fail(index, &cause);
            self.hand_over();
        }
        Ok(true)
    }

    #[inline]
    fn is_loaded(&mut self, peer: Peer, rail: Rail) -> bool {
        let index = self.contacts.get(Track { peer, rail }).and_then(|contact| contact.connection);
        index.is_some_and(|index| self.connections[index].is_loaded())
    }

    fn reset(&mut self, peer: Peer, rail: Rail) {
        self.abandon(Track { peer, rail }, &"the other end found it dead");
        self.hand_over();
    }

    fn expose(&mut self, peer: Peer, rails: u64, region: Region) -> Option<Remote> {
        self.start_exposure(peer, rails, region)
    }

    fn conceal(&mut self, remote: Remote, revoke: bool) {
        self.exposures.end(remote, revoke);
    }

    fn read(
        &mut self,
        peer: Peer,
        rail: Rail,
        remote: Remote,
        region: Region,
        part: Range<usize>,
        token: u64,
    ) -> Result<bool> {
        self.queue_read(Track { peer, rail }, remote, region, part, token, false)
    }

    fn aim(&mut self, peer: Peer, grant: &Grant) -> Option<Remote> {
        let mut remote = Remote { address: grant.address, ..Remote::default() };
        for (rail, contact) in self.contacts.of(peer).enumerate() {
            let device = contact.ways.front().map(|way| usize::from(way.remote.device));
            if let Some(device) = device.filter(|device| grant.devices >> device & 1 != 0) {
                add_key(&mut remote, rail, device, grant.keys[device]);
            }
        }
        (remote.rails != 0).then_some(remote)
    }

    fn write(
        &mut self,
        peer: Peer,
        rail: Rail,
        remote: Remote,
        region: Region,
        part: Range<usize>,
        token: u64,
    ) -> Result<bool> {
        self.queue_read(Track { peer, rail }, remote, region, part, token, true)
    }

    fn disown(&mut self, peer: Peer, rail: Rail, epoch: u64) {
        self.hear_reset(Track { peer, rail }, epoch);
        self.hand_over();
    }

    #[inline]
    fn poll(&mut self, events: &mut impl Events) -> Result<bool> {
        let mut is_busy = false;
        if !self.connections.is_empty() {
            for device in 0..self.stations.len() {
                is_busy |= self.poll_station(device, events)?;
            }
        }
        if self.is_unsettled | self.adapter.has_letters(self.lane) {
            self.settle(events)?;
            is_busy = true;
        }
        if is_busy {
            self.hand_over();
        }
        Ok(is_busy)
    }

    fn tick(&mut self, now: Duration, events: &mut impl Events) -> Result<Option<Duration>> {
        if self.has_new_timers || self.next_due.is_some_and(|due| due <= now) {
            self.run_timers(now);
            self.settle(events)?;
            let timers = self.connections.iter_mut().filter_map(|(_, connection)| connection.timer.as_mut());
            let timers = timers.chain(self.pauses.iter_mut().map(|(_, timer)| timer));
            let due = timers.map(|timer| timer.due(now)).min();
            // The program's own tick may set a timer that the sleeping service thread must keep.
            if due.is_some() && due != self.next_due {
                self.adapter.summon(self.lane);
            }
            (self.next_due, self.has_new_timers) = (due, false);
        }
        if self.counters.iter().any(|counters| counters.registrations > 0) {
            self.adapter.pins.prune_chunks();
        }
        Ok(self.next_due)
    }

    fn arm(&mut self) -> Result<()> {
        for (device, station) in self.stations.iter_mut().enumerate() {
            let Some(station) = station else { continue };
            self.counters[device].arms += 1;
            if let Err(cause) = station.completions.arm() {
                self.adapter.lose(device, &cause);
            }
        }
        Ok(())
    }
}
