//! The formats of a rank's published address and of the handshake. Numbers are little-endian.

use bytemuck::{Pod, Zeroable};

use crate::base::{ContextId, LANES};
use crate::link::{Key, RAILS};

const _: () = assert!(cfg!(target_endian = "little"));

/// The kinds of address, best first. Only ends of one kind can connect.
pub mod family {
    pub const INFINIBAND: u8 = 1;
    pub const ROCE_IPV4: u8 = 2;
    pub const ROCE_IPV6: u8 = 3;
    pub const ROCE_LINK_LOCAL: u8 = 4;
    pub const ROCE_V1: u8 = 5;
}

/// One address of one port's mailbox, and the port's limits. A rank publishes a list of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Endpoint {
    pub gid: [u8; 16],
    /// The number of the mailbox's queue pair.
    pub mailbox: u32,
    pub message_bytes: u32,
    pub megabits_per_second: u32,
    pub lid: u16,
    /// Its place in the rank's list.
    pub index: u8,
    /// Equal for the rank's endpoints that share memory keys.
    pub device: u8,
    pub family: u8,
    pub mtu_log2: u8,
    pub reads_served: u8,
    pub flags: u8,
}

impl Endpoint {
    /// The flag of a port that a LID alone does not reach.
    pub const NEEDS_GLOBAL_ROUTE: u8 = 1;
    /// The flag of a port whose work the kernel does.
    pub const IS_SOFTWARE: u8 = 2;
    /// The most devices of a rank.
    pub const DEVICES: usize = crate::link::DEVICES;

    /// Equal for the rank's endpoints on one port.
    pub fn port(&self) -> (u8, u32) {
        (self.device, self.mailbox)
    }

    /// Reads a published list.
    pub fn decode_all(bytes: &[u8]) -> Option<Vec<Self>> {
        let (records, []) = bytes.as_chunks::<{ size_of::<Self>() }>() else { return None };
        records.iter().map(|&record| Some(bytemuck::cast(record)).filter(Self::is_sound)).collect()
    }

    fn is_sound(&self) -> bool {
        (family::INFINIBAND..=family::ROCE_V1).contains(&self.family)
            && (8..=12).contains(&self.mtu_log2)
            && usize::from(self.device) < Self::DEVICES
            && self.mailbox < 1 << 24
            && self.message_bytes > 0
    }
}

/// What a datagram says about the connection of its epoch.
pub mod kind {
    /// I want it; here is my queue pair.
    pub const HELLO: u8 = 1;
    /// Mine is ready; here it is.
    pub const WELCOME: u8 = 2;
    /// I heard you, and will answer when I have a queue pair to spare.
    pub const BUSY: u8 = 3;
    /// My end of it, and of all earlier ones, is dead. Kill yours.
    pub const RESET: u8 = 4;
    /// I have.
    pub const GONE: u8 = 5;
}

/// What travels on a connection besides packets, as the immediate data of an empty send.
pub mod note {
    /// The caller's end can receive.
    pub const READY: u32 = 1;
    /// All my work is done, and I post no more.
    pub const GOODBYE: u32 = 2;
}

/// A step of the handshake. Each has all that an answer needs.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Datagram {
    /// The receiver's key.
    pub proof: Key,
    /// The sender's key, rank and endpoint.
    pub key: Key,
    pub rank: u32,
    pub from: Endpoint,
    /// The [`Endpoint::index`] that it was sent to.
    pub to: u8,
    pub kind: u8,
    pub lane: u8,
    /// The rail that it is about. A reset also travels by the others.
    pub rail: u8,
    /// The number of the sender's RC queue pair.
    pub pair: u32,
    /// Grows with each attempt to connect, by either end.
    pub epoch: u64,
}

// It must fit the smallest MTU, and a mailbox's buffer.
const _: () = assert!(size_of::<Datagram>() == 88 && size_of::<Endpoint>() == 36);

impl Datagram {
    /// Reads what came to the rank with `key` and `endpoints`, if it is sound and from the job.
    pub fn decode(bytes: &[u8], key: &Key, endpoints: &[Endpoint]) -> Option<Self> {
        let datagram: Self = bytemuck::try_pod_read_unaligned(bytes).ok()?;
        let is_sound = key.admits(&datagram.proof)
            && datagram.from.is_sound()
            && endpoints.get(usize::from(datagram.to))?.family == datagram.from.family
            && (kind::HELLO..=kind::GONE).contains(&datagram.kind)
            && datagram.rank < ContextId::MAX_RANKS
            && usize::from(datagram.lane) < LANES
            && usize::from(datagram.rail) < RAILS
            && (1..1 << 63).contains(&datagram.epoch)
            && datagram.pair < 1 << 24;
        is_sound.then_some(datagram)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEY: Key = Key([7; 16]);

    fn hello() -> Datagram {
        let from = Endpoint {
            family: family::ROCE_IPV4,
            mtu_log2: 10,
            message_bytes: 1 << 20,
            ..Endpoint::zeroed()
        };
        Datagram { proof: KEY, from, kind: kind::HELLO, epoch: 1, ..Datagram::zeroed() }
    }

    #[test]
    fn a_damaged_datagram_is_refused_or_stays_in_range() {
        let (mut random, endpoints) = (fastrand::Rng::with_seed(1), [hello().from]);
        let mut admitted = 0;
        for _ in 0..100_000 {
            let mut bytes = bytemuck::bytes_of(&hello()).to_vec();
            for _ in 0..random.usize(..4) {
                let place = random.usize(..bytes.len());
                bytes[place] = random.u8(..);
            }
            if random.u8(..8) == 0 {
                bytes.resize(random.usize(..200), 0);
            }
            if let Some(datagram) = Datagram::decode(&bytes, &KEY, &endpoints) {
                admitted += 1;
                assert!(bytes.len() == size_of::<Datagram>() && bytes.starts_with(&KEY.0));
                assert!(
                    datagram.to == 0 && datagram.lane < 4 && datagram.rail < 8 && datagram.rank < 1 << 22
                );
                assert!(matches!(1u32.checked_shl(datagram.from.mtu_log2.into()), Some(256..=4096)));
                assert!(datagram.pair <= 0xff_ffff && datagram.epoch.checked_add(1 << 62).is_some());
            }
        }
        assert!((10_000..90_000).contains(&admitted), "{admitted}");
    }

    #[test]
    fn an_address_is_whole_endpoints_or_nothing() {
        let endpoints = [hello().from; 3];
        let bytes: &[u8] = bytemuck::cast_slice(&endpoints);
        for length in 0..=bytes.len() {
            let expected = (length % 36 == 0).then(|| endpoints[..length / 36].to_vec());
            assert_eq!(Endpoint::decode_all(&bytes[..length]), expected);
        }
        assert_eq!(Endpoint::decode_all(&[0xff; 36]), None);
    }
}
