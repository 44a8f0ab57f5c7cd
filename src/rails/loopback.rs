//! The channel from a rank to itself.

use slab::Slab;

use crate::base::{Peer, Result};
use crate::link::{Head, Payload, Remote, Sink, pack_frame, unpack_frames};
use crate::memory::Region;

/// Past this, a sender waits for the next poll.
const BACKLOG_BYTES: usize = 64 << 10;

#[derive(Default)]
pub struct Loopback {
    frames: Vec<u8>,
    /// By `Remote::address`. The key tells a revoked exposure from a later one in its place.
    exposed: Slab<(u64, Region)>,
    exposures: u64,
}

impl Loopback {
    pub fn send(&mut self, head: Head, payload: impl Payload) -> bool {
        let has_room = self.frames.len() < BACKLOG_BYTES;
        if has_room {
            pack_frame(&mut self.frames, head, payload);
        }
        has_room
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.frames.is_empty()
    }

    #[inline(never)]
    pub fn poll(&mut self, me: Peer, sink: &mut impl Sink) -> Result<()> {
        unpack_frames(me, &self.frames, sink)?;
        self.frames.clear();
        Ok(())
    }

    pub fn expose(&mut self, region: Region) -> Remote {
        self.exposures += 1;
        let address = self.exposed.insert((self.exposures, region)) as u64;
        Remote { address, key: self.exposures, ..Remote::default() }
    }

    pub fn conceal(&mut self, remote: Remote) {
        self.exposed.try_remove(remote.address as usize);
    }

    pub fn read(&self, remote: Remote, region: Region) -> bool {
        let source = self.exposed.get(remote.address as usize).filter(|(key, _)| *key == remote.key);
        source.map(|&(_, source)| region.copy_from(source)).is_some()
    }
}
