//! One lane's [`Link`]: sending, reading and polling on its connections.

use std::mem::MaybeUninit;
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use rustix::event::Timespec;
use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::io::Errno;
use slab::Slab;

use super::addresses::Listing;
use super::calls::{Connection, Contact, Phase};
use super::haste::Haste;
use super::stream::{Ask, Exposures, Fault, SCRATCH_BYTES};
use super::{FIRST_RAIL, Switchboard};
use crate::base::{Error, ErrorKind, LaneId, Peer, PeerMap, Result};
use crate::link::{Card, Events, Link, Rail, Rating, Remote, garbled};
use crate::memory::Region;

/// A lane's only connection leaves the epoll set after so many polls with no sleep, since to be in it adds a
/// tenth to the time of a short message.
const UNLISTING_POLLS: u32 = 1024;

/// What the link's user has yet to be told.
pub enum Notice {
    Broken(Peer, Rail),
    Down(Peer, Rail, String),
    ReadFailed(u64),
}

/// What a lane needs once it has a connection.
pub struct Desk {
    pub epoll: OwnedFd,
    haste: Haste,
    scratch: Vec<u8>,
}

/// A lane's link over a [`Switchboard`]. It holds no descriptor until it is first used.
pub struct Tcp {
    pub(super) connections: Slab<Connection>,
    pub(super) contacts: PeerMap<Contact>,
    pub(super) notices: Vec<Notice>,
    /// Whether some connection is watched, and when those are next checked.
    pub(super) is_watching: bool,
    pub(super) next_check: Option<Duration>,
    pub(super) desk: Option<Desk>,
    /// Of its only connection, since it last had another or asked to be woken.
    pub(super) direct_polls: u32,
    exposures: Exposures,
    last_key: u64,
    pub(super) lane: LaneId,
    pub(super) switchboard: Arc<Switchboard>,
}

impl Tcp {
    /// The link of `lane`.
    pub fn new(switchboard: Arc<Switchboard>, lane: LaneId) -> Self {
        let (connections, contacts, notices, exposures) = Default::default();
        let (is_watching, next_check, desk, last_key) = (false, None, None, 0);
        Self {
            connections,
            contacts,
            notices,
            is_watching,
            next_check,
            desk,
            exposures,
            last_key,
            direct_polls: 0,
            lane,
            switchboard,
        }
    }

    pub(super) fn desk(&mut self) -> Result<&Desk, Errno> {
        if self.desk.is_none() {
            let (shared, epoll) = (&self.switchboard.epoll, epoll::create(epoll::CreateFlags::CLOEXEC)?);
            epoll::add(shared, &epoll, EventData::new_u64(self.lane.index() as u64), EventFlags::ONESHOT)?;
            self.desk = Some(Desk { epoll, haste: Haste::new(shared)?, scratch: vec![0; SCRATCH_BYTES] });
        }
        Ok(self.desk.as_ref().expect("it was just made"))
    }

    /// Puts the only connection back in the epoll set, if it has left.
    pub(super) fn relist(&mut self) -> Result<(), Errno> {
        let has_left = std::mem::take(&mut self.direct_polls) >= UNLISTING_POLLS;
        let Some((index, only)) = self.connections.iter().next().filter(|_| has_left) else { return Ok(()) };
        epoll::add(
            &desk(&mut self.desk).epoll,
            &only.stream.socket,
            EventData::new_u64(index as u64),
            EventFlags::IN,
        )
    }

    /// The rail's connection, in any phase.
    #[inline]
    pub(super) fn find(&self, peer: Peer, rail: Rail) -> Option<usize> {
        self.contacts.get(peer)?.lines.get(usize::from(rail.0 - FIRST_RAIL.0))?.connection
    }

    /// The same, after a call if there is none.
    #[inline]
    fn find_or_call(&mut self, peer: Peer, rail: Rail) -> Result<Option<usize>> {
        self.find(peer, rail).map_or_else(|| self.call(peer, rail), |index| Ok(Some(index)))
    }

    /// Writes what waits on an open connection, and has the rest written when there is room.
    pub(super) fn write(&mut self, index: usize) {
        let outcome = self.connections[index].stream.write(&self.exposures);
        self.after_write(index, outcome);
    }

    #[inline]
    fn after_write(&mut self, index: usize, outcome: Result<(), Errno>) {
        let has_output = self.connections[index].stream.has_output();
        let outcome = outcome.and_then(|()| if has_output { self.relist() } else { Ok(()) });
        let (connection, desk) = (&mut self.connections[index], desk(&mut self.desk));
        (connection.is_watched, self.is_watching) = (true, true);
        desk.haste.stir();
        if let Err(cause) = outcome.and_then(|()| connection.await_room(&desk.epoll, index, has_output)) {
            self.lose(index, cause);
        }
    }

    /// Gives a connection its turn, and says whether anything happened.
    #[inline]
    fn serve(&mut self, index: usize, events: &mut impl Events) -> Result<bool> {
        let Some(connection) = self.connections.get_mut(index) else { return Ok(false) };
        if !connection.is_open() {
            self.greet(index);
            return Ok(true);
        }
        match connection.stream.read(&mut desk(&mut self.desk).scratch, events) {
            Ok(has_read) if !connection.stream.has_output() => {
                connection.has_heard |= has_read;
                return Ok(has_read);
            }
            Ok(_) => self.write(index),
            Err(Fault::Socket(cause)) => self.lose(index, cause),
            Err(Fault::Final(error)) => return Err(error),
        }
        Ok(true)
    }

    #[inline]
    fn serve_all(&mut self, events: &mut impl Events) -> Result<bool> {
        // Asking which socket is ready would double the system calls of a message.
        if let (1, Some((index, only))) = (self.connections.len(), self.connections.iter().next())
            && only.is_open()
            && !only.stream.has_output()
        {
            self.direct_polls = self.direct_polls.saturating_add(1);
            if self.direct_polls == UNLISTING_POLLS {
                let _ = epoll::delete(&desk(&mut self.desk).epoll, &only.stream.socket);
            }
            return self.serve(index, events);
        }
        let mut ready = [MaybeUninit::uninit(); 32];
        let (ready, _) = epoll::wait(&desk(&mut self.desk).epoll, &mut ready, Some(&Timespec::default()))
            .map_err(|cause| Error::system("watch the TCP sockets", cause))?;
        ready
            .iter()
            .try_fold(false, |is_busy, event| Ok(is_busy | self.serve(event.data.u64() as usize, events)?))
    }

    #[cold]
    fn tell(&mut self, events: &mut impl Events) {
        for notice in self.notices.drain(..) {
            match notice {
                Notice::Broken(peer, rail) => events.broken(peer, rail),
                Notice::Down(peer, rail, cause) => events.down(peer, rail, &cause),
                Notice::ReadFailed(token) => events.read_ended(token, false),
            }
        }
    }
}

#[inline]
pub fn desk(desk: &mut Option<Desk>) -> &mut Desk {
    desk.as_mut().expect("it is made before any connection")
}

impl Drop for Tcp {
    fn drop(&mut self) {
        while let Some(index) = self.connections.iter().next().map(|(index, _)| index) {
            self.close(index);
        }
    }
}

impl Link for Tcp {
    fn add_peer(&mut self, peer: Peer, card: &Card) -> Result<Vec<Rating>> {
        let Switchboard { me, listing, names, .. } = &*self.switchboard;
        let theirs = Listing::decode(&card.tcp).ok_or_else(|| garbled(peer, "an unreadable TCP address"))?;
        let (ratings, addresses): (Vec<_>, Vec<_>) =
            listing.rails(names, &theirs, *me < peer).into_iter().unzip();
        if ratings.is_empty() {
            let message = format!(
                "cannot reach {peer} on {}: the nodes have no IP addresses of one version; \
                 compare `tagrail info` on both",
                card.host
            );
            return Err(Error::new(ErrorKind::Unreachable, message));
        }
        let contact = self.contacts.get_or_insert_with(peer, Contact::default);
        (contact.key, contact.addresses) = (card.key, addresses);
        Ok(ratings)
    }

    fn remove_peer(&mut self, peer: Peer) {
        let lines = self.contacts.get(peer).into_iter().flat_map(|contact| &contact.lines);
        for index in lines.filter_map(|line| line.connection).collect::<Vec<_>>() {
            self.close(index);
        }
        self.contacts.remove(peer);
        self.exposures.retain(|_, (reader, _)| *reader != peer);
    }

    fn send(&mut self, peer: Peer, rail: Rail, packet: &[u8]) -> Result<bool> {
        self.send_all(peer, rail, &[packet]).map(|count| count > 0)
    }

    #[inline]
    fn send_all(&mut self, peer: Peer, rail: Rail, packets: &[&[u8]]) -> Result<usize> {
        let Some(index) = self.find_or_call(peer, rail)? else { return Ok(0) };
        let Connection { stream, burst, phase: Phase::Open, .. } = &mut self.connections[index] else {
            return Ok(0);
        };
        let outcome = stream.send(packets);
        desk(&mut self.desk).haste.wrote(burst);
        self.after_write(index, outcome.map(drop));
        Ok(outcome.unwrap_or(0))
    }

    #[inline]
    fn is_loaded(&mut self, peer: Peer, rail: Rail) -> bool {
        let connection = self.find(peer, rail).map(|index| &mut self.connections[index]);
        connection.is_some_and(|found| found.is_open() && desk(&mut self.desk).haste.holds(&mut found.burst))
    }

    fn reset(&mut self, peer: Peer, rail: Rail) {
        if let Some(index) = self.find(peer, rail) {
            self.abort(index, None);
        }
    }

    fn expose(&mut self, peer: Peer, rails: u64, region: Region) -> Option<Remote> {
        self.last_key += 1;
        self.exposures.insert(self.last_key, (peer, region));
        Some(Remote { key: self.last_key, rails: rails | u64::MAX << FIRST_RAIL.0, ..Remote::default() })
    }

    fn conceal(&mut self, remote: Remote, _revoke: bool) {
        self.exposures.remove(&remote.key);
    }

    fn read(
        &mut self,
        peer: Peer,
        rail: Rail,
        remote: Remote,
        region: Region,
        part: Range<usize>,
        token: u64,
    ) -> Result<bool> {
        let Some(index) = self.find_or_call(peer, rail)? else {
            self.notices.push(Notice::ReadFailed(token));
            return Ok(true);
        };
        let ask = Ask { key: remote.key, offset: part.start as u64, bytes: part.len() as u64 };
        self.connections[index].stream.ask(ask, region.part(part.start, part.len()), token);
        if self.connections[index].is_open() {
            self.write(index);
        }
        Ok(true)
    }

    #[inline]
    fn poll(&mut self, events: &mut impl Events) -> Result<bool> {
        let mut is_busy = self.switchboard.has_admitted(self.lane);
        if is_busy {
            self.adopt_callers()?;
        }
        // Before any packet of a new connection, and any read on it.
        if !self.notices.is_empty() {
            self.tell(events);
            is_busy = true;
        }
        if self.desk.as_mut().is_some_and(|desk| desk.haste.starts_poll())
            && !self.connections.is_empty()
            && self.serve_all(events)?
        {
            desk(&mut self.desk).haste.stir();
            is_busy = true;
        }
        Ok(is_busy)
    }

    fn tick(&mut self, now: Duration, events: &mut impl Events) -> Result<Option<Duration>> {
        self.check_if_due(now);
        self.tell(events);
        Ok(self.next_check)
    }

    fn arm(&mut self) -> Result<()> {
        let failure = |cause| Error::system("watch the TCP sockets", cause);
        self.relist().map_err(failure)?;
        let Some(desk) = &mut self.desk else { return Ok(()) };
        desk.haste.stir();
        let name = EventData::new_u64(self.lane.index() as u64);
        epoll::modify(&self.switchboard.epoll, &desk.epoll, name, EventFlags::IN | EventFlags::ONESHOT)
            .map_err(failure)
    }
}
