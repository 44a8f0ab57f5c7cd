//! One peer's packets: numbered, kept until acknowledged, and delivered once and in order.

use std::collections::VecDeque;
use std::time::Duration;

use smallvec::SmallVec;

use super::packet::{ACKNOWLEDGEMENT, FRAMES, HEADER_BYTES, Header};
use super::paths::{Path, Paths};
use crate::base::{Peer, Result};
use crate::link::{Head, Link, PACKED_HEAD_BYTES, PACKET_BYTES, Payload, Rail, garbled, pack_frame};

/// The credit of each peer: how many packets it may have unacknowledged.
const WINDOW: usize = u32::BITS as usize;
/// How long an acknowledgement waits for a packet to ride on.
const ACKNOWLEDGE_AFTER: Duration = Duration::from_millis(10);
/// Buffers that are kept for reuse.
const SPARE_PACKETS: usize = 2 * WINDOW;
/// The packets that may wait on a loaded rail that gathers them.
const GATHERED: usize = WINDOW / 4;
/// A longer packet takes the rail that is free soonest, and a shorter one the quickest.
const BULK_BYTES: usize = PACKET_BYTES / 2;

/// Empty packets.
pub type Spares = Vec<Vec<u8>>;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Place {
    Here,
    On(Rail),
    /// The peer holds it until its turn.
    There,
}

struct Packet {
    bytes: Vec<u8>,
    kind: u8,
    place: Place,
}

#[derive(Default)]
pub struct Channel {
    /// The unacknowledged packets, and the number of the first.
    log: VecDeque<Packet>,
    first: u32,
    /// The first of them that is still here, and how many have ever left.
    sent: usize,
    sealed: usize,
    /// The number of the next packet to deliver, the packets that came before their turn, and their bits.
    expected: u32,
    early: Vec<(Header, Vec<u8>)>,
    held: u32,
    /// Packets that the peer has not been told of.
    untold: usize,
    tell_by: Option<Duration>,
}

impl Channel {
    /// Adds a frame to the last packet if that has never been sent, else to a new one. `false`: no room.
    #[inline]
    pub fn push(&mut self, head: Head, payload: impl Payload, spares: &mut Spares) -> bool {
        let fits = |last: &Packet| {
            last.kind == FRAMES && last.bytes.len() + PACKED_HEAD_BYTES + payload.bytes() <= PACKET_BYTES
        };
        if self.log.len() == self.sealed || !self.log.back().is_some_and(fits) {
            if self.log.len() > WINDOW {
                return false;
            }
            let mut bytes = spares.pop().unwrap_or_default();
            bytes.resize(HEADER_BYTES, 0);
            self.log.push_back(Packet { bytes, kind: FRAMES, place: Place::Here });
        }
        pack_frame(&mut self.log.back_mut().expect("there is an open packet").bytes, head, payload);
        true
    }

    /// Adds a packet that holds no frames.
    pub fn push_packet(&mut self, kind: u8, body: &[u8]) {
        self.log.push_back(Packet { bytes: [&[0; HEADER_BYTES], body].concat(), kind, place: Place::Here });
    }

    /// Sends what the credit and the link allow, and says whether anything went. Under load, the last
    /// packets stay open for more frames.
    #[inline]
    pub fn flush(&mut self, peer: Peer, paths: &Paths, link: &mut impl Link) -> Result<bool> {
        let Some(quickest) = paths.quickest() else { return Ok(false) };
        let (rail, gathers, before) = (quickest.rating.rail, quickest.gathers(), self.sent);
        while self.sent < self.log.len().min(WINDOW) {
            let may_wait = self.log.len() - self.sent <= if gathers { GATHERED } else { 1 };
            if may_wait && self.sent == self.sealed && link.is_loaded(peer, rail) {
                break;
            }
            let has_sent = if paths.has_choice() && self.log[self.sent].bytes.len() > BULK_BYTES {
                self.spread(peer, paths, link)?
            } else {
                let most = if gathers && !paths.has_choice() { WINDOW } else { 1 };
                self.send(peer, rail, most, paths, link)?
            };
            if !has_sent {
                break;
            }
        }
        let acknowledges = self.must_acknowledge()
            && link.send(peer, rail, bytemuck::bytes_of(&self.header(0, ACKNOWLEDGEMENT, paths)))?;
        if acknowledges {
            (self.untold, self.tell_by) = (0, None);
        }
        Ok(acknowledges || self.sent > before)
    }

    /// Sends a packet on the rail with the shortest queue for its share. A rail that could take more empties
    /// its queue first, so the shares come to follow the rates.
    fn spread(&mut self, peer: Peer, paths: &Paths, link: &mut impl Link) -> Result<bool> {
        let wait = |path: &Path| {
            let queue = self.log.iter().filter(|packet| packet.place == Place::On(path.rating.rail));
            (queue.count() as f64 / path.meter.packets(), path.rating.rail)
        };
        let mut rails: SmallVec<_, 4> = paths.in_use().map(wait).collect();
        rails.sort_by(|a, b| a.0.total_cmp(&b.0));
        for (_, rail) in rails {
            if self.send(peer, rail, 1, paths, link)? {
                paths.in_use().for_each(|path| path.meter.count_packet(path.rating.rail == rail));
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Offers the link at `most` so many packets, and says whether it took them all.
    #[inline]
    fn send(
        &mut self,
        peer: Peer,
        rail: Rail,
        most: usize,
        paths: &Paths,
        link: &mut impl Link,
    ) -> Result<bool> {
        let mut header = self.header(self.first.wrapping_add(self.sent as u32), FRAMES, paths);
        let waiting = self.log.range_mut(self.sent..).take(most.min(WINDOW - self.sent));
        let mut batch = SmallVec::<&[u8], WINDOW>::new();
        for packet in waiting.take_while(|packet| packet.place == Place::Here) {
            header.kind = packet.kind;
            packet.bytes[..HEADER_BYTES].copy_from_slice(bytemuck::bytes_of(&header));
            header.number = header.number.wrapping_add(1);
            batch.push(&packet.bytes);
        }
        let (offered, count) = (batch.len(), link.send_all(peer, rail, &batch)?);
        batch[..count]
            .iter()
            .for_each(|packet| paths.tally(rail, |carried| carried.sent.count(packet.len())));
        drop(batch);
        if count > 0 {
            self.log
                .range_mut(self.sent..self.sent + count)
                .for_each(|packet| packet.place = Place::On(rail));
            self.sealed = self.sealed.max(self.sent + count);
            self.skip_sent();
            (self.untold, self.tell_by) = (0, None);
        }
        Ok(count == offered)
    }

    #[inline]
    fn skip_sent(&mut self) {
        self.sent += self.log.range(self.sent..).take_while(|packet| packet.place != Place::Here).count();
    }

    #[inline]
    fn header(&self, number: u32, kind: u8, paths: &Paths) -> Header {
        Header { number, acknowledged: self.expected, held: self.held, report: paths.report(), kind }
    }

    fn must_acknowledge(&self) -> bool {
        self.untold >= WINDOW / 2
    }

    pub fn hasten_acknowledgement(&mut self) {
        self.untold = WINDOW;
    }

    /// Whether [`flush`](Self::flush) has anything to try.
    pub fn has_output(&self) -> bool {
        self.sent < self.log.len() || self.must_acknowledge()
    }

    /// Whether the peer has acknowledged every frame.
    pub fn is_settled(&self) -> bool {
        self.log.is_empty()
    }

    /// Changes whenever a packet gets through, either way.
    pub fn progress(&self) -> u32 {
        self.first.wrapping_add(self.expected)
    }

    /// Runs the acknowledgement's timer, and says when it is due.
    pub fn tick(&mut self, now: Duration) -> Option<Duration> {
        if self.untold > 0 && *self.tell_by.get_or_insert(now + ACKNOWLEDGE_AFTER) <= now {
            self.hasten_acknowledgement();
            return None;
        }
        self.tell_by
    }

    /// Takes back the packets that `rail` may have lost. An acknowledgement may be lost too.
    pub fn rewind(&mut self, rail: Rail) {
        for packet in self.log.iter_mut().filter(|packet| packet.place == Place::On(rail)) {
            packet.place = Place::Here;
        }
        self.sent = 0;
        self.skip_sent();
        self.hasten_acknowledgement();
    }

    /// Handles a packet from the peer, and gives the kind and body of each whose turn has come to `deliver`.
    #[inline]
    pub fn receive(
        &mut self,
        peer: Peer,
        header: Header,
        body: &[u8],
        spares: &mut Spares,
        mut deliver: impl FnMut(u8, &[u8]) -> Result<()>,
    ) -> Result<()> {
        // A negative distance is old news, from a packet that was overtaken or sent twice.
        if let Ok(count) = usize::try_from(header.acknowledged.wrapping_sub(self.first) as i32) {
            if count + (u32::BITS - header.held.leading_zeros()) as usize > self.sealed {
                return Err(garbled(peer, "an acknowledgement of what it cannot have"));
            }
            let room = SPARE_PACKETS.saturating_sub(spares.len());
            spares.extend(self.log.drain(..count).take(room).map(|packet| packet.bytes));
            (self.first, self.sent, self.sealed) =
                (header.acknowledged, self.sent.saturating_sub(count), self.sealed - count);
            if header.held != 0 {
                let held = (0..WINDOW).filter(|bit| header.held >> bit & 1 != 0);
                held.for_each(|place| self.log[place].place = Place::There);
            }
            self.skip_sent();
        }
        if header.kind == ACKNOWLEDGEMENT {
            return Ok(());
        }
        match usize::try_from(header.number.wrapping_sub(self.expected) as i32) {
            Ok(0) => {
                self.advance();
                deliver(header.kind, body)?;
                while let Some(place) = self.early.iter().position(|(held, _)| held.number == self.expected) {
                    let (header, body) = self.early.swap_remove(place);
                    self.advance();
                    deliver(header.kind, &body)?;
                }
            }
            Ok(WINDOW..) => return Err(garbled(peer, "a packet beyond its credit")),
            Ok(distance) if self.held >> distance & 1 == 0 => {
                self.early.push((header, body.to_vec()));
                self.held |= 1 << distance;
                // The sooner the peer hears which rail is behind, the better it spreads its packets.
                self.untold += 2;
            }
            Ok(_) => {}
            Err(_) => self.hasten_acknowledgement(),
        }
        Ok(())
    }

    fn advance(&mut self) {
        (self.expected, self.held) = (self.expected.wrapping_add(1), self.held >> 1);
        self.untold += 1;
    }
}
