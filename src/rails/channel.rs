//! One peer's packets: numbered, kept until acknowledged, and delivered once and in order.
//!
//! A packet is a [`Header`] and then frames. One with no frames only acknowledges, and has no number.

use std::collections::VecDeque;
use std::time::Duration;

use bytemuck::{Pod, Zeroable};

use crate::base::{Peer, Result};
use crate::link::{FRAME_BYTES, Head, Link, PACKED_HEAD_BYTES, PACKET_BYTES, Payload, Sink};
use crate::link::{garbled, pack_frame, unpack_frames};

/// The credit of each peer: how many packets it may have unacknowledged.
const WINDOW: usize = 32;
/// How long an acknowledgement waits for a packet to ride on.
const ACKNOWLEDGE_AFTER: Duration = Duration::from_millis(10);
/// Buffers that are kept for reuse.
const SPARE_PACKETS: usize = 2 * WINDOW;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Header {
    number: u32,
    /// The number of the first packet that has not been delivered from the other end.
    acknowledged: u32,
}

const HEADER_BYTES: usize = size_of::<Header>();
const _: () = assert!(HEADER_BYTES + PACKED_HEAD_BYTES + FRAME_BYTES <= PACKET_BYTES);

/// Empty packets.
pub type Spares = Vec<Vec<u8>>;

#[derive(Default)]
pub struct Channel {
    /// The unacknowledged packets, and the number of the first.
    log: VecDeque<Vec<u8>>,
    first: u32,
    /// How many of them the present connection has carried, and how many any connection has.
    sent: usize,
    sealed: usize,
    /// The number of the next packet to deliver, and the packets that came before their turn.
    expected: u32,
    early: Vec<(u32, Vec<u8>)>,
    /// Packets that the peer has not been told of.
    untold: usize,
    tell_by: Option<Duration>,
}

impl Channel {
    /// Adds a frame to the last packet if that has never been sent, else to a new one. `false`: no room.
    #[inline]
    pub fn push(&mut self, head: Head, payload: impl Payload, spares: &mut Spares) -> bool {
        let fits = |packet: &Vec<u8>| packet.len() + PACKED_HEAD_BYTES + payload.bytes() <= PACKET_BYTES;
        if self.log.len() == self.sealed || !self.log.back().is_some_and(fits) {
            if self.log.len() > WINDOW {
                return false;
            }
            let mut packet = spares.pop().unwrap_or_default();
            packet.resize(HEADER_BYTES, 0);
            self.log.push_back(packet);
        }
        pack_frame(self.log.back_mut().expect("there is an open packet"), head, payload);
        true
    }

    /// Sends what the credit and the link allow. Under load, the last packet stays open for more frames.
    pub fn flush(&mut self, peer: Peer, link: &mut impl Link) -> Result<()> {
        while self.sent < self.log.len().min(WINDOW) {
            if self.sent + 1 == self.log.len() && self.sent == self.sealed && link.is_loaded(peer) {
                break;
            }
            let header = self.header(self.first.wrapping_add(self.sent as u32));
            let packet = &mut self.log[self.sent];
            packet[..HEADER_BYTES].copy_from_slice(bytemuck::bytes_of(&header));
            if !link.send(peer, packet)? {
                return Ok(());
            }
            self.sent += 1;
            self.sealed = self.sealed.max(self.sent);
            (self.untold, self.tell_by) = (0, None);
        }
        if self.must_acknowledge() && link.send(peer, bytemuck::bytes_of(&self.header(0)))? {
            (self.untold, self.tell_by) = (0, None);
        }
        Ok(())
    }

    fn header(&self, number: u32) -> Header {
        Header { number, acknowledged: self.expected }
    }

    fn must_acknowledge(&self) -> bool {
        self.untold >= WINDOW / 2
    }

    fn hasten_acknowledgement(&mut self) {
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

    /// Runs the acknowledgement's timer, and says when it is due.
    pub fn tick(&mut self, now: Duration) -> Option<Duration> {
        if self.untold > 0 && *self.tell_by.get_or_insert(now + ACKNOWLEDGE_AFTER) <= now {
            self.hasten_acknowledgement();
            return None;
        }
        self.tell_by
    }

    /// Starts again from the first unacknowledged packet. An acknowledgement may be lost too.
    pub fn rewind(&mut self) {
        self.sent = 0;
        self.hasten_acknowledgement();
    }

    /// Handles a packet from the peer.
    pub fn receive(
        &mut self,
        peer: Peer,
        packet: &[u8],
        spares: &mut Spares,
        sink: &mut impl Sink,
    ) -> Result<()> {
        let (header, frames) =
            packet.split_at_checked(HEADER_BYTES).ok_or_else(|| garbled(peer, "a short packet"))?;
        let Header { number, acknowledged } = bytemuck::pod_read_unaligned(header);
        // A negative distance is old news, from a packet that was overtaken or sent twice.
        if let Ok(count) = usize::try_from(acknowledged.wrapping_sub(self.first) as i32) {
            if count > self.sealed {
                return Err(garbled(peer, "an acknowledgement of what it cannot have"));
            }
            let room = SPARE_PACKETS.saturating_sub(spares.len());
            spares.extend(self.log.drain(..count).take(room));
            (self.first, self.sent, self.sealed) =
                (acknowledged, self.sent.saturating_sub(count), self.sealed - count);
        }
        if frames.is_empty() {
            return Ok(());
        }
        match usize::try_from(number.wrapping_sub(self.expected) as i32) {
            Ok(0) => {
                self.deliver(peer, frames, sink)?;
                while let Some(place) = self.early.iter().position(|(number, _)| *number == self.expected) {
                    let (_, frames) = self.early.swap_remove(place);
                    self.deliver(peer, &frames, sink)?;
                }
            }
            Ok(WINDOW..) => return Err(garbled(peer, "a packet beyond its credit")),
            Ok(_) if self.early.iter().all(|(held, _)| *held != number) => {
                self.early.push((number, frames.to_vec()))
            }
            Ok(_) => {}
            Err(_) => self.hasten_acknowledgement(),
        }
        Ok(())
    }

    fn deliver(&mut self, peer: Peer, frames: &[u8], sink: &mut impl Sink) -> Result<()> {
        self.expected = self.expected.wrapping_add(1);
        self.untold += 1;
        unpack_frames(peer, frames, sink)
    }
}
