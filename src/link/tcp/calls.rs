//! The life of a connection: the call, two calls that cross, the watch for a silent path, and the end.

use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::time::Duration;

use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::io::Errno;
use rustix::net::{Shutdown, sockopt};
use tagrail_sys::tcp::{self, Delivery};

use super::FIRST_RAIL;
use super::greeting::{Awaited, Call, Hello, Welcome, say};
use super::haste::Burst;
use super::lane::{Notice, Tcp, desk};
use super::stream::Stream;
use crate::base::{Error, Peer, Result};
use crate::link::{Key, Rail};

/// The time between two checks of the connections that wait for the other end.
const CHECK: Duration = Duration::from_millis(100);
/// Checks with no answer from the other kernel after which a rail is down: if there are others, and if not.
const SILENT_CHECKS: u32 = 8;
const LONELY_CHECKS: u32 = 30;
/// The same for a kernel that answers and a rank that does not, as on a crowded node.
const UNGREETED_CHECKS: u32 = 200;
/// A callee that is beset by strangers may hang up on a rank too.
const HANG_UPS: u32 = 8;

#[derive(Default)]
pub struct Contact {
    /// From its card, once that is known. The addresses go by rail.
    pub key: Key,
    pub addresses: Vec<SocketAddr>,
    pub lines: Vec<Line>,
}

/// A rail's state.
#[derive(Default)]
pub struct Line {
    pub connection: Option<usize>,
    /// The highest that either end has used.
    epoch: u64,
    hang_ups: u32,
}

pub enum Phase {
    Connecting(Call),
    Greeting(Call, Awaited<Welcome>),
    Open,
}

pub struct Connection {
    pub stream: Stream,
    pub phase: Phase,
    pub burst: Burst,
    /// Whether it may be waiting for the other end, and whether bytes have come since the last check.
    pub is_watched: bool,
    pub has_heard: bool,
    epoch: u64,
    awaits_room: bool,
    silent_checks: u32,
}

impl Connection {
    #[inline]
    pub fn is_open(&self) -> bool {
        matches!(self.phase, Phase::Open)
    }

    /// Sets whether room in the socket makes it ready.
    #[inline]
    pub fn await_room(&mut self, epoll: &OwnedFd, index: usize, awaits: bool) -> Result<(), Errno> {
        if std::mem::replace(&mut self.awaits_room, awaits) == awaits {
            return Ok(());
        }
        let events = if awaits { EventFlags::IN | EventFlags::OUT } else { EventFlags::IN };
        epoll::modify(epoll, &self.stream.socket, EventData::new_u64(index as u64), events)
    }
}

impl Tcp {
    fn line(&mut self, peer: Peer, rail: Rail) -> &mut Line {
        let lines = &mut self.contacts.get_or_insert_with(peer, Contact::default).lines;
        let number = usize::from(rail.0 - FIRST_RAIL.0);
        lines.resize_with(lines.len().max(number + 1), Line::default);
        &mut lines[number]
    }

    fn add(&mut self, stream: Stream, phase: Phase, epoch: u64) -> Result<usize> {
        let (peer, rail, index) = (stream.peer, stream.rail, self.connections.vacant_key());
        let name = EventData::new_u64(index as u64);
        self.relist()
            .and_then(|()| self.desk())
            .and_then(|desk| epoll::add(&desk.epoll, &stream.socket, name, EventFlags::IN))
            .map_err(|cause| Error::system(&format!("watch the connection to {peer}"), cause))?;
        let line = self.line(peer, rail);
        (line.connection, line.epoch) = (Some(index), line.epoch.max(epoch));
        self.is_watching = true;
        Ok(self.connections.insert(Connection {
            stream,
            phase,
            burst: Burst::default(),
            is_watched: true,
            has_heard: false,
            epoch,
            awaits_room: false,
            silent_checks: 0,
        }))
    }

    /// Starts a connection, unless the rail is down at once or the peer's address is unknown.
    #[cold]
    pub(super) fn call(&mut self, peer: Peer, rail: Rail) -> Result<Option<usize>> {
        let Some(address) = self.address(peer, rail) else { return Ok(None) };
        let call = Call {
            nonce: Key::random()?,
            epoch: self.line(peer, rail).epoch.saturating_add(1),
            rank: self.switchboard.me.0,
            lane: self.lane.index() as u16,
            rail: rail.0.into(),
        };
        let socket = tcp::socket(address).map_err(|cause| Error::system(&format!("call {peer}"), cause))?;
        let started = rustix::net::connect(&socket, &address);
        let index = self.add(Stream::new(socket, peer, rail), Phase::Connecting(call), call.epoch)?;
        let outcome = match started {
            Ok(()) | Err(Errno::INPROGRESS) => {
                self.connections[index].await_room(&desk(&mut self.desk).epoll, index, true)
            }
            failure => failure,
        };
        Ok(outcome.map(|()| index).map_err(|cause| self.lose(index, cause)).ok())
    }

    fn address(&self, peer: Peer, rail: Rail) -> Option<SocketAddr> {
        self.contacts.get(peer)?.addresses.get(usize::from(rail.0 - FIRST_RAIL.0)).copied()
    }

    /// Takes the next step of a call whose socket is ready.
    #[cold]
    pub(super) fn greet(&mut self, index: usize) {
        let connection = &mut self.connections[index];
        let Stream { ref socket, peer, rail, .. } = connection.stream;
        let key = &self.contacts.get(peer).expect("a connection has a contact").key;
        let outcome = match &mut connection.phase {
            &mut Phase::Connecting(call) => say(socket, &Hello::new(key, call)).and_then(|()| {
                (connection.phase, connection.silent_checks) = (Phase::Greeting(call, Awaited::new()), 0);
                connection.await_room(&desk(&mut self.desk).epoll, index, false)
            }),
            Phase::Greeting(call, welcome) => match welcome.read(socket) {
                Ok(welcome) if !welcome.is_signed(key, call) => {
                    return self.abort(index, Some(&"what answers there is not of this job"));
                }
                Ok(welcome) => {
                    say(socket, &welcome.proof(key, call)).map(|()| connection.phase = Phase::Open)
                }
                Err(cause) => Err(cause),
            },
            Phase::Open => Ok(()),
        };
        match outcome {
            Ok(()) if self.connections[index].is_open() => {
                self.line(peer, rail).hang_ups = 0;
                self.write(index);
            }
            Ok(()) | Err(Errno::AGAIN) => {}
            Err(cause) => self.lose(index, cause),
        }
    }

    /// Takes over the connections that the switchboard has admitted.
    #[cold]
    pub(super) fn adopt_callers(&mut self) -> Result<()> {
        for (call, socket) in self.switchboard.take_admitted(self.lane) {
            let (peer, rail) = (Peer(call.rank), Rail(call.rail as u8));
            if let Some(index) = self.find(peer, rail) {
                // The peer knows nothing of a call that is not open, so it will not drop its own for it.
                let ours = &self.connections[index];
                if ours.is_open() && (call.epoch, peer < self.switchboard.me) <= (ours.epoch, false) {
                    let _ = rustix::net::shutdown(socket, Shutdown::Both);
                    continue;
                }
                self.abort(index, None);
            }
            let index = self.add(Stream::new(socket, peer, rail), Phase::Open, call.epoch)?;
            self.write(index);
        }
        Ok(())
    }

    /// Ends a connection whose socket has failed. That the peer hung up says nothing against the rail.
    #[cold]
    pub(super) fn lose(&mut self, index: usize, cause: Errno) {
        let connection = &self.connections[index];
        let (Stream { peer, rail, .. }, is_open) = (&connection.stream, connection.is_open());
        let line = self.line(*peer, *rail);
        line.hang_ups += u32::from(!is_open);
        let is_harmless =
            matches!(cause, Errno::CONNRESET | Errno::PIPE) && (is_open || line.hang_ups < HANG_UPS);
        self.abort(index, (!is_harmless).then_some(&cause));
    }

    /// Ends a connection with whatever is under way. With a `cause`, its rail is down.
    pub(super) fn abort(&mut self, index: usize, cause: Option<&dyn std::fmt::Display>) {
        let Stream { ref socket, peer, rail, .. } = self.connections[index].stream;
        // Else the kernel would go on sending what the socket holds.
        let _ = sockopt::set_socket_linger(socket, Some(Duration::ZERO));
        self.notices.push(match (cause, self.address(peer, rail)) {
            (Some(cause), Some(address)) => Notice::Down(peer, rail, format!("TCP to {address}: {cause}")),
            (Some(cause), None) => Notice::Down(peer, rail, cause.to_string()),
            (None, _) => Notice::Broken(peer, rail),
        });
        self.close(index);
    }

    pub(super) fn close(&mut self, index: usize) {
        let Stream { socket, peer, rail, reads, .. } = self.connections.remove(index).stream;
        // Closing is not enough while a forked child has the descriptor too.
        let _ = epoll::delete(&desk(&mut self.desk).epoll, &socket);
        let _ = rustix::net::shutdown(&socket, Shutdown::Both);
        self.line(peer, rail).connection = None;
        self.direct_polls = 0;
        self.notices.extend(reads.into_iter().map(|(_, token)| Notice::ReadFailed(token)));
    }

    pub(super) fn check_if_due(&mut self, now: Duration) {
        if self.next_check.take_if(|due| *due <= now).is_some() {
            let watched = self.connections.iter().filter(|(_, connection)| connection.is_watched);
            for index in watched.map(|(index, _)| index).collect::<Vec<_>>() {
                self.check(index);
            }
            self.is_watching = self.connections.iter().any(|(_, connection)| connection.is_watched);
        }
        if self.is_watching {
            self.next_check.get_or_insert(now + CHECK);
        }
    }

    /// Left to itself, the kernel takes a quarter of an hour to give up on a silent path.
    fn check(&mut self, index: usize) {
        let connection = &mut self.connections[index];
        let rails = self.contacts.get(connection.stream.peer).map_or(0, |contact| contact.addresses.len());
        let patience = if rails > 1 { SILENT_CHECKS } else { LONELY_CHECKS };
        let has_heard = std::mem::take(&mut connection.has_heard);
        connection.silent_checks += 1;
        let most = match (&connection.phase, tcp::delivery(&connection.stream.socket)) {
            // Long enough for the second SYN, which leaves after a second.
            (Phase::Connecting(_), _) => patience + 3,
            (_, Delivery::Going(time)) if time >= CHECK => patience,
            (Phase::Greeting(..), _) => UNGREETED_CHECKS,
            (Phase::Open, delivery) => {
                let (stream, is_done) = (&mut connection.stream, delivery == Delivery::Done);
                connection.silent_checks = 0;
                connection.is_watched = !is_done || !stream.reads.is_empty();
                // A reader has nothing of its own under way by which to notice a silent path.
                if is_done && connection.is_watched && !has_heard {
                    stream.pulse();
                    self.write(index);
                }
                return;
            }
        };
        if connection.silent_checks >= most {
            self.abort(index, Some(&"it does not answer"));
        }
    }
}
