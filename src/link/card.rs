//! The one small record that a rank publishes, from which any peer can reach it.

use std::fmt;

use bytemuck::{Pod, Zeroable};

use crate::base::{Error, ErrorKind, Result};
use crate::hardware::Binding;

/// Changes whenever ranks of two builds could misread each other.
const WIRE_VERSION: u32 = 1;

/// A rank's random secret. Only the job can read its card, so a peer that shows the key belongs to it.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(transparent)]
pub struct Key(pub [u8; 16]);

impl Key {
    /// Compares in a time that tells nothing about where two keys differ.
    pub fn admits(&self, shown: &Self) -> bool {
        u128::from_ne_bytes(self.0) ^ u128::from_ne_bytes(shown.0) == 0
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Key(..)")
    }
}

/// How to reach a rank.
#[derive(Clone, Debug, Default)]
pub struct Card {
    /// Equal for ranks that can share memory.
    pub node: u64,
    /// Where on that node it started, for the mapper.
    pub binding: Binding,
    /// What a peer must show in order to connect.
    pub key: Key,
    /// Names the socket that hands out its shared memory; 0 if it has none.
    pub door: u64,
    /// Its addresses, in the network link's own format; empty if it has none.
    pub network: Vec<u8>,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
struct Fixed {
    version: u32,
    node: u64,
    binding: Binding,
    door: u64,
    key: Key,
}

impl Card {
    /// The bytes to publish.
    pub fn encode(&self) -> Vec<u8> {
        let Self { node, binding, door, key, .. } = *self;
        let fixed = Fixed { version: WIRE_VERSION, node, binding, door, key };
        [bytemuck::bytes_of(&fixed), &self.network].concat()
    }

    /// Reads what a peer published.
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let parts = bytes.split_at_checked(size_of::<Fixed>());
        match parts.map(|(fixed, network)| (bytemuck::pod_read_unaligned(fixed), network)) {
            Some((Fixed { version: WIRE_VERSION, node, binding, door, key }, network)) => {
                Ok(Self { node, binding, key, door, network: network.to_vec() })
            }
            _ => Err(Error::new(
                ErrorKind::Protocol,
                "it runs another version of Tagrail; start every rank from the same installation",
            )),
        }
    }
}
