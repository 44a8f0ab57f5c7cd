//! The ways to move bytes.
//!
//! Shared memory cannot lose or reorder, so it carries frames itself. A network [`Link`] carries packets
//! and may fail at any time; `rails` makes a reliable channel of it.

mod card;
mod frame;
mod network;
mod networks;
pub mod shm;
pub mod tcp;
pub mod verbs;

pub use card::{Card, Key};
pub use frame::{
    FRAME_BYTES, Head, PACKED_HEAD_BYTES, Payload, Piece, Sink, garbled, pack_frame, unpack_frames,
};
pub use network::{DEVICES, Events, Grant, Link, PACKET_BYTES, RAILS, Rail, Rating, Remote, Tier};
pub use networks::Networks;
