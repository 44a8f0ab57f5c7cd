//! The header that starts every packet.

use bytemuck::{Pod, Zeroable};

use crate::link::{FRAME_BYTES, PACKED_HEAD_BYTES, PACKET_BYTES};

/// Frames follow. This kind and the next two are numbered.
pub const FRAMES: u8 = 0;
/// The sender's card follows, so that a rank that is called learns all the rails without the launcher.
pub const CARD: u8 = 1;
/// The sender is leaving, so the end of its connections is no failure.
pub const FAREWELL: u8 = 2;
/// Nothing follows.
pub const ACKNOWLEDGEMENT: u8 = 3;
/// Tests a rail that is down. It has the full length, since a path may lose only long packets.
pub const PING: u8 = 4;
/// Answers a ping on the same rail, at the same length.
pub const ECHO: u8 = 5;
/// A rail and an epoch follow, whose writes must not land after the next frames. It is numbered.
pub const STRAY: u8 = 6;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Header {
    pub number: u32,
    /// The number of the first packet that has not been delivered from the other end.
    pub acknowledged: u32,
    /// A bit for each packet from that one on which has come before its turn.
    pub held: u32,
    pub report: Report,
    pub kind: u8,
}

/// The sender's view of the rails, which spares the receiver a wait of its own.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C, packed)]
pub struct Report {
    /// A bit for each rail that is down.
    pub down: u16,
    /// Counts the changes, since packets overtake each other.
    pub changes: u8,
}

pub const HEADER_BYTES: usize = size_of::<Header>();
const _: () = assert!(HEADER_BYTES + PACKED_HEAD_BYTES + FRAME_BYTES <= PACKET_BYTES);

/// A ping or an echo.
pub fn probe(kind: u8) -> Vec<u8> {
    let mut packet = bytemuck::bytes_of(&Header { kind, ..Header::zeroed() }).to_vec();
    packet.resize(PACKET_BYTES, 0);
    packet
}
