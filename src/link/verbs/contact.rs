//! What a lane knows of each rail to a peer, with or without a connection: its ways, and how they have fared.

use std::collections::VecDeque;
use std::ops::{Index, IndexMut};
use std::time::Duration;

use super::admission::Line;
use super::pairing::Way;
use super::reads::Read;
use super::wire::Datagram;
use crate::base::{Peer, PeerMap};
use crate::link::{Key, Rail};

/// One rail to one peer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Track {
    pub peer: Peer,
    pub rail: Rail,
}

/// By peer and rail.
#[derive(Default)]
pub struct Contacts(PeerMap<Vec<Contact>>);

impl Contacts {
    /// The contact of `track`, made if need be for a peer with `key`.
    pub fn learn(&mut self, track: Track, key: Key) -> &mut Contact {
        let (rails, rail) = (self.0.get_or_insert_with(track.peer, Vec::new), usize::from(track.rail.0));
        rails.resize_with(rails.len().max(rail + 1), || Contact { key, ..Contact::default() });
        &mut rails[rail]
    }

    #[inline]
    pub fn get(&self, track: Track) -> Option<&Contact> {
        self.0.get(track.peer)?.get(usize::from(track.rail.0))
    }

    #[inline]
    pub fn get_mut(&mut self, track: Track) -> Option<&mut Contact> {
        self.0.get_mut(track.peer)?.get_mut(usize::from(track.rail.0))
    }

    /// A peer's contacts, from rail 0.
    pub fn of(&self, peer: Peer) -> impl Iterator<Item = &Contact> {
        self.0.get(peer).into_iter().flatten()
    }

    pub fn tracks(&self, peer: Peer) -> impl Iterator<Item = Track> + use<> {
        (0..self.of(peer).count() as u8).map(move |rail| Track { peer, rail: Rail(rail) })
    }

    pub fn iter(&self) -> impl Iterator<Item = (Track, &Contact)> {
        self.0.iter().flat_map(|(peer, rails)| self.tracks(peer).zip(rails))
    }

    pub fn remove(&mut self, peer: Peer) {
        self.0.remove(peer);
    }
}

const KNOWN: &str = "a rail is known before it is used, and until its peer is removed";

impl Index<Track> for Contacts {
    type Output = Contact;

    #[inline]
    fn index(&self, track: Track) -> &Contact {
        self.get(track).expect(KNOWN)
    }
}

impl IndexMut<Track> for Contacts {
    #[inline]
    fn index_mut(&mut self, track: Track) -> &mut Contact {
        self.get_mut(track).expect(KNOWN)
    }
}

#[derive(Default)]
pub struct Contact {
    pub key: Key,
    /// The first is in use, or the next to try. There is none before a hello or the peer's card.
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
    /// Whether it has been given up, and has not opened since.
    pub is_down: bool,
    /// Reads that have not started.
    pub reads: VecDeque<Read>,
    /// Since the rail was last known to be well: the failed connections, the hellos with no answer, the
    /// time spent on both, and what went wrong last.
    pub failures: u32,
    pub unanswered: u32,
    pub trouble: Duration,
    pub cause: Option<String>,
}

impl Contact {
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
