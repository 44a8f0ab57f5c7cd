//! What `rails` asks of a network: packets, remote reads, and word of failures.

use std::time::Duration;

use bytemuck::{Pod, Zeroable};

use super::Card;
use crate::base::{Peer, Result};
use crate::memory::Region;

/// The longest packet: 8 KiB of payload and room for its headers. Part of the wire format.
pub const PACKET_BYTES: usize = (8 << 10) + 64;

/// Where a peer may read exposed memory. Only the link that made it knows what the words mean.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Remote {
    /// The first byte.
    pub address: u64,
    /// What allows the read.
    pub key: u64,
}

/// What a link tells its user.
pub trait Events {
    /// A whole packet arrived. The peer may be one that connected on its own and was never added.
    fn packet(&mut self, peer: Peer, bytes: &[u8]) -> Result<()>;

    /// Packets that were sent to `peer` so far may be lost. Later ones use a new connection.
    fn broken(&mut self, peer: Peer);

    /// A read has ended, and nothing will touch its region again. If not `whole`, its bytes are unknown.
    fn read_ended(&mut self, token: u64, whole: bool);
}

/// One lane's way to other nodes. No call blocks or reads a clock.
///
/// A packet arrives whole or not at all, and in any order. If one is lost, its sender hears
/// [`Events::broken`]. An error from any call is final for the lane. Once the link is dropped, nothing
/// touches a region that it was given.
pub trait Link {
    /// Learns how to reach `peer`, without connecting. A known peer stays as it is.
    fn add_peer(&mut self, peer: Peer, card: &Card) -> Result<()>;

    /// Releases all that is held for `peer`.
    fn remove_peer(&mut self, peer: Peer);

    /// Copies and sends a packet of at most [`PACKET_BYTES`], or gives `false` if there is no room or no
    /// connection yet. Then it sees to both, and a call after some later poll succeeds.
    fn send(&mut self, peer: Peer, packet: &[u8]) -> Result<bool>;

    /// Whether so many sends to `peer` are under way that the next frames had better share a packet. If
    /// so, a completion is due that will change the answer.
    fn is_loaded(&self, peer: Peer) -> bool;

    /// Lets `peer` read `region`, and nothing write it. `None` means that it must be copied instead.
    fn expose(&mut self, peer: Peer, region: Region) -> Option<Remote>;

    /// Ends an exposure. With `revoke` the peer may still be reading, and such a read must not end whole
    /// with bytes from after this call.
    fn conceal(&mut self, remote: Remote, revoke: bool);

    /// Starts to fill `region`, of any length, from `remote`; [`Events::read_ended`] follows with `token`.
    /// `false` means that it must be copied instead.
    fn read(&mut self, peer: Peer, remote: Remote, region: Region, token: u64) -> Result<bool>;

    /// Handles what has happened, and says whether anything had.
    fn poll(&mut self, events: &mut impl Events) -> Result<bool>;

    /// Runs timers, and says when they are next due. A timer starts at the first tick after its cause.
    /// `now` counts from any fixed moment.
    fn tick(&mut self, now: Duration, events: &mut impl Events) -> Result<Option<Duration>>;

    /// Makes the next completion wake whoever sleeps on the link's descriptors. Poll once more after it.
    fn arm(&mut self) -> Result<()>;
}
