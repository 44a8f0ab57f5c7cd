//! The one small record that a rank publishes, from which any peer can reach it.

use std::fmt;
use std::hash::Hasher;

use bytemuck::{Pod, Zeroable};
use rustix::rand::{GetRandomFlags, getrandom};
use siphasher::sip128::{Hasher128, SipHasher24};

use crate::base::{Error, ErrorKind, Result};
use crate::hardware::Binding;

/// Changes whenever ranks of two builds could misread each other.
const WIRE_VERSION: u32 = 2;

/// A rank's random secret. Only the job can read its card, so a peer that knows the key belongs to it.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(transparent)]
pub struct Key(pub [u8; 16]);

impl Key {
    /// A new one.
    pub fn random() -> Result<Self> {
        let mut bytes = [0; 16];
        // The kernel never cuts short a request of up to 256 bytes.
        getrandom(&mut bytes, GetRandomFlags::empty()).map_err(|cause| Error::system("draw a key", cause))?;
        Ok(Self(bytes))
    }

    /// Compares in a time that tells nothing about where two keys differ.
    pub fn admits(&self, shown: &Self) -> bool {
        u128::from_ne_bytes(self.0) ^ u128::from_ne_bytes(shown.0) == 0
    }

    /// A signature of `parts`, which only holders of the key can make and which tells nothing of it.
    pub fn sign(&self, parts: &[&[u8]]) -> Self {
        let mut hasher = SipHasher24::new_with_key(&self.0);
        parts.iter().for_each(|part| hasher.write(part));
        Self(hasher.finish128().as_bytes())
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
    /// What a peer must know in order to connect.
    pub key: Key,
    /// Names the socket that hands out its shared memory; 0 if it has none.
    pub door: u64,
    /// The node's name, for messages.
    pub host: String,
    /// Its RDMA addresses, in that link's own format; empty if it has none.
    pub verbs: Vec<u8>,
    /// The same for TCP.
    pub tcp: Vec<u8>,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
struct Fixed {
    version: u32,
    node: u64,
    binding: Binding,
    door: u64,
    key: Key,
    host_bytes: u8,
    tcp_bytes: u16,
}

impl Card {
    /// The bytes to publish.
    pub fn encode(&self) -> Vec<u8> {
        let Self { node, binding, key, door, ref host, ref verbs, ref tcp } = *self;
        let host = &host[..host.floor_char_boundary(u8::MAX.into())];
        let (host_bytes, tcp_bytes) = (host.len() as u8, tcp.len() as u16);
        let fixed = Fixed { version: WIRE_VERSION, node, binding, door, key, host_bytes, tcp_bytes };
        [bytemuck::bytes_of(&fixed), host.as_bytes(), tcp, verbs].concat()
    }

    /// Reads what a peer published.
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let card = bytes.split_at_checked(size_of::<Fixed>()).and_then(|(fixed, rest)| {
            let Fixed { version, node, binding, door, key, host_bytes, tcp_bytes } =
                bytemuck::pod_read_unaligned(fixed);
            let (host, rest) =
                rest.split_at_checked(host_bytes.into()).filter(|_| version == WIRE_VERSION)?;
            let (tcp, verbs) = rest.split_at_checked(tcp_bytes.into())?;
            let host = str::from_utf8(host).ok()?.into();
            Some(Self { node, binding, key, door, host, verbs: verbs.into(), tcp: tcp.into() })
        });
        let other = "it runs another version of Tagrail; start every rank from the same installation";
        card.ok_or_else(|| Error::new(ErrorKind::Protocol, other))
    }

    /// Hides the card's key from all who lack `reader`, or brings it back.
    pub fn masked(mut self, reader: &Key) -> Self {
        let key = std::mem::take(&mut self.key);
        // No two ranks have the same addresses, so no mask serves for two keys.
        let mask = reader.sign(&[b"card", &self.encode()]);
        Self { key: Key(std::array::from_fn(|place| key.0[place] ^ mask.0[place])), ..self }
    }
}
