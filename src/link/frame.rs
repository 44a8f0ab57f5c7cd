//! Frames, the unit that the protocols exchange, and their form in a packet.

use std::mem::MaybeUninit;

use bytemuck::{Pod, Zeroable};

use super::shm::Run;
use crate::base::{Error, ErrorKind, Peer, Result};
use crate::datatype::Source;
use crate::memory::Region;

/// The longest payload that a frame may have on every link.
pub const FRAME_BYTES: usize = 8 << 10;

/// What a frame says besides its payload. The links give no meaning to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Head {
    /// Which kind of frame it is. The top bit is the links' own.
    pub label: u32,
    /// A word for that kind's use.
    pub tag: u64,
}

/// Takes a lane's frames, each peer's in order and exactly once.
pub trait Sink {
    /// Handles a frame. `false` asks the link to leave further frames for the next poll, if it can.
    fn frame(&mut self, peer: Peer, head: Head, payload: &[u8]) -> bool;

    /// May take the first frames of a run, faster than one by one. The result is as for [`frame`](Self::frame).
    fn skim(&mut self, _: Peer, _: Run<'_>) -> bool {
        true
    }

    /// See [`Events::read_ended`](super::Events::read_ended).
    fn read_ended(&mut self, token: u64, whole: bool);
}

/// Bytes that write themselves straight into a link's buffer.
pub trait Payload: Copy {
    /// How many there are.
    fn bytes(self) -> usize;

    /// Whether more of the same message follows.
    fn has_more(self) -> bool {
        false
    }

    /// The bytes, if they are the program's and lie in a row.
    fn plain(self) -> Option<Region> {
        None
    }

    /// Fills all of `out`, which is that long.
    fn write(self, out: &mut [MaybeUninit<u8>]);
}

impl Payload for &[u8] {
    #[inline]
    fn bytes(self) -> usize {
        self.len()
    }

    #[inline]
    fn write(self, out: &mut [MaybeUninit<u8>]) {
        out.write_copy_of_slice(self);
    }
}

impl Payload for Region {
    #[inline(always)]
    fn bytes(self) -> usize {
        Region::bytes(self)
    }

    #[inline(always)]
    fn plain(self) -> Option<Region> {
        Some(self)
    }

    #[inline(always)]
    fn write(self, out: &mut [MaybeUninit<u8>]) {
        self.read(0, out);
    }
}

/// A part of a message.
#[derive(Clone, Copy)]
pub struct Piece<'a> {
    /// The whole message.
    pub source: &'a Source,
    /// Where the part starts.
    pub offset: usize,
    /// Its length.
    pub bytes: usize,
}

impl Payload for Piece<'_> {
    #[inline(always)]
    fn bytes(self) -> usize {
        self.bytes
    }

    #[inline(always)]
    fn has_more(self) -> bool {
        self.offset + self.bytes < self.source.bytes()
    }

    #[inline(always)]
    fn plain(self) -> Option<Region> {
        Some(self.source.plain()?.part(self.offset, self.bytes))
    }

    #[inline(always)]
    fn write(self, out: &mut [MaybeUninit<u8>]) {
        self.source.pack(self.offset, out);
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Packed {
    label: u32,
    bytes: u32,
    tag: u64,
}

/// What a frame adds to a packet besides its payload.
pub const PACKED_HEAD_BYTES: usize = size_of::<Packed>();

/// Adds a frame to the end of a packet.
#[inline]
#[allow(unsafe_code)]
pub fn pack_frame(packet: &mut Vec<u8>, head: Head, payload: impl Payload) {
    let bytes = payload.bytes();
    packet.reserve(PACKED_HEAD_BYTES + bytes);
    packet.extend_from_slice(bytemuck::bytes_of(&Packed {
        label: head.label,
        bytes: bytes as u32,
        tag: head.tag,
    }));
    payload.write(&mut packet.spare_capacity_mut()[..bytes]);
    // SAFETY: both kinds of payload fill all that they are given.
    unsafe { packet.set_len(packet.len() + bytes) };
}

/// Gives each frame of a packet to `sink`.
pub fn unpack_frames(peer: Peer, mut packet: &[u8], sink: &mut impl Sink) -> Result<()> {
    while !packet.is_empty() {
        let frame = packet.split_at_checked(PACKED_HEAD_BYTES).and_then(|(packed, rest)| {
            let Packed { label, bytes, tag } = bytemuck::pod_read_unaligned(packed);
            Some((Head { label, tag }, rest.split_at_checked(bytes as usize)?))
        });
        let (head, (payload, rest)) =
            frame.ok_or_else(|| garbled(peer, "a frame that overruns its packet"))?;
        sink.frame(peer, head, payload);
        packet = rest;
    }
    Ok(())
}

/// The error for a peer that sent `what`.
#[cold]
pub fn garbled(peer: Peer, what: &str) -> Error {
    Error::new(ErrorKind::Protocol, format!("{peer} sent {what}; its memory may be corrupt"))
}
