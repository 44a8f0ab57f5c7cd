//! What a lane knows of a peer, with or without a connection: the ways to it, and how they have fared.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::time::Duration;

use super::admission::Line;
use super::reads::Read;
use super::wire::{Datagram, Endpoint, family};
use crate::link::Key;

/// A local endpoint, by its index, and a peer's that it may reach.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Way {
    pub local: u8,
    pub remote: Endpoint,
}

impl Way {
    /// The way back for an answer.
    pub fn of(datagram: &Datagram) -> Self {
        Self { local: datagram.to, remote: datagram.from }
    }

    /// Every pair of one family, likeliest first: on one subnet, then from the nearest device.
    pub fn all(ours: &[Endpoint], theirs: &[Endpoint]) -> Vec<Self> {
        let pairs = ours.iter().flat_map(|local| theirs.iter().map(move |remote| (local, remote)));
        let mut pairs: Vec<_> = pairs.filter(|(local, remote)| local.family == remote.family).collect();
        pairs.sort_by_key(|(local, remote)| {
            // A GID has no netmask, so take the usual ones: /24 for IPv4, and /64.
            let subnet_bytes = if local.family == family::ROCE_IPV4 { 15 } else { 8 };
            let shared =
                local.gid[..subnet_bytes].iter().zip(remote.gid).take_while(|(a, b)| *a == b).count();
            (local.family, shared < subnet_bytes, local.device, Reverse(shared))
        });
        pairs.into_iter().map(|(local, &remote)| Self { local: local.index, remote }).collect()
    }
}

#[derive(Default)]
pub struct Contact {
    pub key: Key,
    /// The first is in use, or the next to try. There is always one.
    pub ways: VecDeque<Way>,
    /// The highest that either end has used.
    pub epoch: u64,
    pub connection: Option<usize>,
    /// A send has been refused for want of a connection.
    pub is_wanted: bool,
    /// The peer's hello, which waits for a queue pair.
    pub knock: Option<Datagram>,
    /// Where it waits for a queue pair.
    pub line: Option<Line>,
    /// Whether it waits out a failure.
    pub is_pausing: bool,
    /// Whether the peer has yet to confirm that the last connection is dead.
    pub owes_reset: bool,
    /// Reads that have not started.
    pub reads: VecDeque<Read>,
    /// Since the peer was last known to be well: the failed connections, the hellos with no answer, the
    /// time spent on both, and what went wrong last.
    pub failures: u32,
    pub unanswered: u32,
    pub trouble: Duration,
    pub cause: Option<String>,
}

impl Contact {
    pub fn new(key: Key) -> Self {
        Self { key, ..Self::default() }
    }

    pub fn way(&self) -> Way {
        self.ways[0]
    }

    /// Puts a way first, since a datagram came by it.
    pub fn prefer(&mut self, way: Way) {
        self.ways.retain(|other| *other != way);
        self.ways.push_front(way);
    }

    pub fn needs_connection(&self) -> bool {
        self.is_wanted || !self.reads.is_empty()
    }

    pub fn recover(&mut self) {
        (self.failures, self.unanswered, self.trouble, self.cause) = (0, 0, Duration::ZERO, None);
    }
}
