//! The records on one connection: packets, and reads, whose bytes go from the owner's memory to the socket
//! and from there to the reader's.
//!
//! A record starts with a word: its kind in the top byte, and a length. Reads are answered in order.

use std::collections::{HashMap, VecDeque};
use std::io::IoSlice;
use std::os::fd::OwnedFd;

use bytemuck::{Pod, Zeroable, bytes_of};
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendAncillaryBuffer, SendFlags};
use smallvec::SmallVec;

use crate::base::{Error, Peer};
use crate::link::{Events, PACKET_BYTES, Rail, garbled};
use crate::memory::Region;

const PACKET: u32 = 1;
/// Starts a read, with an [`Ask`].
const ASK: u32 = 2;
/// The next bytes of the oldest read.
const CHUNK: u32 = 3;
/// The two ends of the oldest read.
const WHOLE: u32 = 4;
const REFUSED: u32 = 5;
/// Says nothing, but has to be acknowledged by the other kernel.
const PULSE: u32 = 6;

const WORD_BYTES: usize = 4;
/// Packets can pass between the chunks of a read.
const CHUNK_BYTES: usize = 1 << 20;
/// Enough for the packets of the longest message that is sent unasked.
pub const SCRATCH_BYTES: usize = 128 << 10;
/// While a read is due, no more than the longest record is taken aside, since it may be the read's bytes.
const PEEK_BYTES: usize = WORD_BYTES + PACKET_BYTES;
/// Packets that may wait behind a chunk.
const BACKLOG_BYTES: usize = 32 << 10;
/// System calls in one turn of a connection, after which the others have theirs.
const TURN: usize = 4;
/// Far more reads than a rank starts on one rail.
const MOST_ASKS: usize = 4096;
const BATCH: usize = 32;

fn word(kind: u32, bytes: usize) -> [u8; WORD_BYTES] {
    (kind << 24 | bytes as u32).to_le_bytes()
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Ask {
    pub key: u64,
    pub offset: u64,
    pub bytes: u64,
}

/// What peers may read, by key.
pub type Exposures = HashMap<u64, (Peer, Region)>;

/// Why a connection cannot go on.
pub enum Fault {
    Socket(Errno),
    /// It ends the lane too.
    Final(Error),
}

pub struct Stream {
    pub socket: OwnedFd,
    pub peer: Peer,
    pub rail: Rail,
    /// The output, in order: these bytes, the rest of a chunk, and records that wait behind it.
    first: Vec<u8>,
    chunk_out: usize,
    later: Vec<u8>,
    /// What is left of the peer's reads.
    asks: VecDeque<Ask>,
    /// What is left to fill of ours, and their tokens.
    pub reads: VecDeque<(Region, u64)>,
    chunk_in: usize,
    /// The start of a record whose rest has not come.
    partial: Vec<u8>,
}

impl Stream {
    pub fn new(socket: OwnedFd, peer: Peer, rail: Rail) -> Self {
        let (first, later, partial, asks, reads) = Default::default();
        Self { socket, peer, rail, first, chunk_out: 0, later, asks, reads, chunk_in: 0, partial }
    }

    /// Whether [`write`](Self::write) has anything to do.
    #[inline]
    pub fn has_output(&self) -> bool {
        !self.first.is_empty() || !self.asks.is_empty()
    }

    fn queue(&mut self, kind: u32, body: &[u8]) {
        let queue = if self.chunk_out > 0 { &mut self.later } else { &mut self.first };
        queue.extend(word(kind, body.len()));
        queue.extend_from_slice(body);
    }

    pub fn ask(&mut self, ask: Ask, into: Region, token: u64) {
        self.queue(ASK, bytes_of(&ask));
        self.reads.push_back((into, token));
    }

    pub fn pulse(&mut self) {
        self.queue(PULSE, &[]);
    }

    /// Takes as many packets as there is room for, in one system call, and counts them.
    #[inline]
    pub fn send(&mut self, packets: &[&[u8]]) -> Result<usize, Errno> {
        let mut count = 0;
        if self.has_output() {
            while count < packets.len() && self.first.len() + self.later.len() < BACKLOG_BYTES {
                self.queue(PACKET, packets[count]);
                count += 1;
            }
            return Ok(count);
        }
        // To copy one packet behind its word costs less than to have the kernel gather the two.
        if let [packet] = packets {
            self.queue(PACKET, packet);
            let written = or_none(rustix::net::send(&self.socket, &self.first, SendFlags::NOSIGNAL))?;
            self.first.drain(..written);
            return Ok(1);
        }
        let words: SmallVec<_, BATCH> = packets.iter().map(|packet| word(PACKET, packet.len())).collect();
        let parts: SmallVec<_, { 2 * BATCH }> = words
            .iter()
            .zip(packets)
            .flat_map(|(word, packet)| [&word[..], packet])
            .map(IoSlice::new)
            .collect();
        let control = &mut SendAncillaryBuffer::default();
        let mut written = or_none(rustix::net::sendmsg(&self.socket, &parts, control, SendFlags::NOSIGNAL))?;
        for packet in packets {
            count += 1;
            let Some(rest) = written.checked_sub(WORD_BYTES + packet.len()) else {
                self.queue(PACKET, packet);
                self.first.drain(..written);
                break;
            };
            written = rest;
        }
        Ok(count)
    }

    /// Writes what waits, for one turn.
    pub fn write(&mut self, exposures: &Exposures) -> Result<(), Errno> {
        for _ in 0..TURN {
            let (chunk, end) = self.next_chunk(exposures);
            let (before, after) = (self.first.len(), end.as_ref().map_or(&[][..], |end| end));
            let all = before + chunk.bytes() + after.len();
            if all == 0 {
                break;
            }
            let written = or_none(chunk.send_between(&self.socket, &self.first, after))?;
            self.first.drain(..written.min(before));
            let moved = written.saturating_sub(before).min(chunk.bytes());
            if let Some(ask) = self.asks.front_mut().filter(|_| moved > 0) {
                (ask.offset, ask.bytes) = (ask.offset + moved as u64, ask.bytes - moved as u64);
                self.chunk_out -= moved;
                if self.chunk_out == 0 {
                    self.first.extend_from_slice(&after[written - before - moved..]);
                    self.first.append(&mut self.later);
                    self.asks.pop_front_if(|ask| ask.bytes == 0);
                }
            }
            if written < all {
                break;
            }
        }
        Ok(())
    }

    /// The memory to send after `first`, and the word that follows if that ends its read.
    fn next_chunk(&mut self, exposures: &Exposures) -> (Region, Option<[u8; WORD_BYTES]>) {
        while let Some(&Ask { key, offset, bytes }) = self.asks.front() {
            let is_inside =
                |all: &Region| offset.checked_add(bytes).is_some_and(|end| end <= all.bytes() as u64);
            // Looked up anew for each write, so that no byte leaves after a revocation.
            let exposed = exposures.get(&key).filter(|(peer, all)| *peer == self.peer && is_inside(all));
            if let (Some((_, all)), 1..) = (exposed, bytes) {
                if self.chunk_out == 0 {
                    self.chunk_out = CHUNK_BYTES.min(bytes as usize);
                    self.first.extend(word(CHUNK, self.chunk_out));
                }
                let end = (self.chunk_out as u64 == bytes).then(|| word(WHOLE, 0));
                return (all.part(offset as usize, self.chunk_out), end);
            }
            self.first.resize(self.first.len() + std::mem::take(&mut self.chunk_out), 0);
            self.first.append(&mut self.later);
            self.queue(if exposed.is_some() { WHOLE } else { REFUSED }, &[]);
            self.asks.pop_front();
        }
        (Region::EMPTY, None)
    }

    /// Handles what has come, for one turn, and says whether anything had.
    #[inline]
    pub fn read(&mut self, scratch: &mut [u8], events: &mut impl Events) -> Result<bool, Fault> {
        for turn in 0..TURN {
            let kept = self.partial.len();
            let room = if self.reads.is_empty() { scratch.len() } else { kept + PEEK_BYTES };
            let (aside, chunk) = (&mut scratch[kept..room], self.chunk_in);
            let outcome = match self.reads.front().filter(|_| chunk > 0) {
                Some((into, _)) => into.part(0, chunk).receive_before(&self.socket, aside),
                None => rustix::net::recv(&self.socket, aside, RecvFlags::empty()).map(|(bytes, _)| bytes),
            };
            let bytes = match outcome {
                Ok(0) => return Err(Fault::Socket(Errno::CONNRESET)),
                Ok(bytes) => bytes,
                Err(Errno::AGAIN) => return Ok(turn > 0),
                Err(cause) => return Err(Fault::Socket(cause)),
            };
            self.fill(bytes.min(chunk));
            scratch[..kept].copy_from_slice(&self.partial);
            let rest = self.parse(&scratch[..kept + bytes.saturating_sub(chunk)], events)?;
            self.partial.clear();
            self.partial.extend_from_slice(rest);
            if bytes < chunk + room - kept {
                break;
            }
        }
        Ok(true)
    }

    /// Counts `bytes` of the chunk as stored, and says where they belong.
    fn fill(&mut self, bytes: usize) -> Region {
        let Some((into, _)) = self.reads.front_mut() else { return Region::EMPTY };
        self.chunk_in -= bytes;
        std::mem::replace(into, into.part(bytes, into.bytes() - bytes)).part(0, bytes)
    }

    /// Handles the whole records, and gives what is left.
    fn parse<'a>(&mut self, mut input: &'a [u8], events: &mut impl Events) -> Result<&'a [u8], Fault> {
        while let Some((word, rest)) = input.split_first_chunk() {
            let word = u32::from_le_bytes(*word);
            let (kind, bytes) = (word >> 24, word as usize & 0xff_ffff);
            let unfilled = self.reads.front().map(|(into, _)| into.bytes());
            let (body, after) = rest.split_at(bytes.min(rest.len()));
            match (kind, bytes) {
                (CHUNK, _) if unfilled.is_some_and(|unfilled| bytes <= unfilled) => {
                    self.chunk_in = bytes;
                    self.fill(body.len()).write(0, body);
                }
                (PACKET | ASK, ..=PACKET_BYTES) if body.len() < bytes => break,
                (PACKET, ..=PACKET_BYTES) => {
                    events.packet(self.peer, self.rail, body).map_err(Fault::Final)?
                }
                (ASK, _) if bytes == size_of::<Ask>() && self.asks.len() < MOST_ASKS => {
                    self.asks.push_back(bytemuck::pod_read_unaligned(body))
                }
                (WHOLE | REFUSED, 0) if unfilled.is_some_and(|unfilled| unfilled == 0 || kind == REFUSED) => {
                    let (_, token) = self.reads.pop_front().expect("it was just seen");
                    events.read_ended(token, kind == WHOLE);
                }
                (PULSE, 0) => {}
                _ => return Err(Fault::Final(garbled(self.peer, &format!("the TCP record {word:#x}")))),
            }
            input = after;
        }
        Ok(input)
    }
}

/// A full socket has taken no bytes.
fn or_none(written: Result<usize, Errno>) -> Result<usize, Errno> {
    written.or_else(|cause| if cause == Errno::AGAIN { Ok(0) } else { Err(cause) })
}
