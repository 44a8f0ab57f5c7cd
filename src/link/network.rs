//! What `rails` asks of a network: rails that carry packets and remote reads, and word of their failures.

use std::ops::Range;
use std::time::Duration;

use bytemuck::{Pod, Zeroable};

use super::Card;
use crate::base::{Peer, Result};
use crate::memory::Region;

/// The longest packet: 8 KiB of payload and room for its headers. Part of the wire format.
pub const PACKET_BYTES: usize = (8 << 10) + 64;
/// The most rails that one link has to a peer.
pub const RAILS: usize = 8;

/// A pair of ports, one here and one at a peer. Both ends give it the same number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Rail(pub u8);

/// Rails of a later tier are used only while all of the earlier ones are down.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tier {
    /// RDMA.
    Rdma,
    /// TCP inside a subnet.
    Tcp,
    /// TCP through a router, or over a much slower port.
    DistantTcp,
}

/// What is known of a rail before it is used.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rating {
    /// Which rail it is.
    pub rail: Rail,
    /// Its port at this end, such as `mlx5_0:1` or `eth0`.
    pub device: String,
    /// When it is used.
    pub tier: Tier,
    /// A rough time for a short packet. Only the order matters.
    pub latency: Duration,
    /// What its slower port claims.
    pub megabits_per_second: u32,
}

/// Where a peer may read exposed memory. Only the link that made it knows what the words mean.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Remote {
    /// The first byte.
    pub address: u64,
    /// Names the exposure.
    pub key: u64,
    /// What allows the read on each rail, where rails differ.
    pub rail_keys: [u32; RAILS],
    /// A bit for each rail that can read it.
    pub rails: u64,
}

/// The most RDMA devices that a rank uses.
pub const DEVICES: usize = 16;

/// What lets every peer read and write a window.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Grant {
    /// The first byte.
    pub address: u64,
    /// A bit for each of the owner's devices that has a key.
    pub devices: u64,
    /// By device.
    pub keys: [u32; DEVICES],
}

/// What a link tells its user.
pub trait Events {
    /// A whole packet arrived. The peer may be one that connected on its own and was never added.
    fn packet(&mut self, peer: Peer, rail: Rail, bytes: &[u8]) -> Result<()>;

    /// Packets that were sent on the rail so far may be lost. Later ones use a new connection.
    fn broken(&mut self, peer: Peer, rail: Rail);

    /// The same, and the link has given up: a port is down, or nothing got through for about a second.
    /// The rail's reads end, and the link tries again only when it is given something new to do there.
    fn down(&mut self, peer: Peer, rail: Rail, cause: &str);

    /// A read or a write has ended, and nothing will touch its region again. If not `whole`, the bytes that it
    /// was to fill are unknown.
    fn read_ended(&mut self, token: u64, whole: bool);

    /// Writes are about to end here that may still land, until the peer calls [`Link::disown`] with `epoch`.
    fn stray(&mut self, _peer: Peer, _rail: Rail, _epoch: u64) {}
}

/// One lane's way to other nodes. No call blocks.
///
/// A packet arrives whole or not at all, and in any order. If one is lost, its sender hears
/// [`Events::broken`] or [`Events::down`]. An error from any call is final for the lane, so a peer that is
/// out of reach is no error. Once the link is dropped, nothing touches a region that it was given.
pub trait Link {
    /// Learns how to reach `peer`, without connecting, and lists the rails: at least one. It is called once,
    /// perhaps after the peer has connected.
    fn add_peer(&mut self, peer: Peer, card: &Card) -> Result<Vec<Rating>>;

    /// Releases all that is held for `peer`.
    fn remove_peer(&mut self, peer: Peer);

    /// Copies and sends a packet of at most [`PACKET_BYTES`], or gives `false` if there is no room or no
    /// connection yet. Then it sees to both: a call after some later poll succeeds, or the rail goes down.
    /// Until the peer is added, only a rail on which a packet came is used.
    fn send(&mut self, peer: Peer, rail: Rail, packet: &[u8]) -> Result<bool>;

    /// Sends as many of `packets` as it can, from the first, and counts them.
    fn send_all(&mut self, peer: Peer, rail: Rail, packets: &[&[u8]]) -> Result<usize> {
        for (count, packet) in packets.iter().enumerate() {
            if !self.send(peer, rail, packet)? {
                return Ok(count);
            }
        }
        Ok(packets.len())
    }

    /// Whether so many sends are under way that the next frames had better share a packet. If so, an event
    /// is due that will change the answer.
    fn is_loaded(&mut self, peer: Peer, rail: Rail) -> bool;

    /// Drops the rail's connection, which the peer has found dead. Its reads end.
    fn reset(&mut self, peer: Peer, rail: Rail);

    /// Lets `peer` read `region` over as many as it can of `rails`, a bit for each, and lets nothing write
    /// it. `None` means that it must be copied instead.
    fn expose(&mut self, peer: Peer, rails: u64, region: Region) -> Option<Remote>;

    /// Ends an exposure. With `revoke` the peer may still be reading, and such a read must not end whole
    /// with bytes from after this call.
    fn conceal(&mut self, remote: Remote, revoke: bool);

    /// Starts to fill `part` of `region`, of any length, from the same part of `remote`.
    /// [`Events::read_ended`] follows with `token`. `false` means that this rail cannot do it.
    fn read(
        &mut self,
        peer: Peer,
        rail: Rail,
        remote: Remote,
        region: Region,
        part: Range<usize>,
        token: u64,
    ) -> Result<bool>;

    /// How to [`read`](Self::read) and [`write`](Self::write) what `peer` has granted, if any rail can.
    fn aim(&mut self, _peer: Peer, _grant: &Grant) -> Option<Remote> {
        None
    }

    /// As [`read`](Self::read), the other way.
    fn write(
        &mut self,
        _: Peer,
        _: Rail,
        _: Remote,
        _: Region,
        _part: Range<usize>,
        _token: u64,
    ) -> Result<bool> {
        Ok(false)
    }

    /// Makes sure that nothing lands any more of the writes that the peer has found [astray](Events::stray).
    fn disown(&mut self, _peer: Peer, _rail: Rail, _epoch: u64) {}

    /// Handles what has happened, and says whether anything had.
    fn poll(&mut self, events: &mut impl Events) -> Result<bool>;

    /// Runs timers, and says when they are next due. A timer starts at the first tick after its cause.
    /// `now` counts from any fixed moment.
    fn tick(&mut self, now: Duration, events: &mut impl Events) -> Result<Option<Duration>>;

    /// Makes the next completion wake whoever sleeps on the link's descriptors. Poll once more after it.
    fn arm(&mut self) -> Result<()>;
}
