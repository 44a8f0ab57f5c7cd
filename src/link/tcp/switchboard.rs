//! What a rank's lanes share of TCP: the listening socket, the callers that have yet to prove the key, and
//! the one descriptor that the service thread sleeps on.

use std::collections::BTreeMap;
use std::mem::{MaybeUninit, take};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard};

use rustix::event::Timespec;
use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::io::Errno;
use tagrail_sys::tcp;

use super::FIRST_RAIL;
use super::addresses::{Listing, interfaces};
use super::greeting::{Awaited, Call, Hello, Welcome, say};
use crate::base::{Error, LANES, LaneId, Peer, Result, lock};
use crate::link::{Key, RAILS};

/// In the epoll set, a lane's sockets go by its number. Then come these, and the callers in their order.
pub const HELD_TOO_LONG: u64 = LANES as u64;
const LISTENER: u64 = HELD_TOO_LONG + 1;
/// Past this many callers that have not shown a signed hello, the oldest is hung up on. A rank calls again.
const MOST_STRANGERS: usize = 64;
/// The same for all callers, since a hello can be replayed.
const MOST_CALLERS: usize = 512;
/// Calls taken at once. Those who are waiting get to speak before they can be crowded out.
const ACCEPTS: usize = MOST_STRANGERS / 4;

/// From where a rank can be called.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    /// Only from its own machine, over loopback.
    Machine,
    /// From any node.
    Everywhere,
}

enum Step {
    Hello(Awaited<Hello>),
    Proof { call: Call, wanted: Key, shown: Awaited<Key> },
}

#[derive(Default)]
struct Lobby {
    /// By their names in the epoll set.
    callers: BTreeMap<u64, (OwnedFd, Step)>,
    calls: u64,
    admitted: [Vec<(Call, OwnedFd)>; LANES],
}

/// A rank's TCP port.
pub struct Switchboard {
    pub(super) me: Peer,
    pub(super) listing: Listing,
    /// The interface of each address.
    pub(super) names: Vec<String>,
    pub(super) epoll: OwnedFd,
    ranks: u32,
    key: Key,
    listener: OwnedFd,
    lobby: Mutex<Lobby>,
    has_admitted: [AtomicBool; LANES],
}

impl Switchboard {
    /// Listens as rank `me` among `ranks`. Those with the same `machine` call over loopback.
    pub fn open(me: Peer, ranks: u32, key: Key, machine: u64, reach: Reach) -> Result<Arc<Self>> {
        let mut interfaces = if reach == Reach::Everywhere { interfaces()? } else { Vec::new() };
        let mut open = || {
            let (listener, port) = match reach {
                Reach::Machine => tcp::listen((Ipv4Addr::LOCALHOST, 0).into()),
                Reach::Everywhere => tcp::listen((Ipv6Addr::UNSPECIFIED, 0).into()).or_else(|_| {
                    interfaces.retain(|found| Ipv6Addr::from(found.address.ip).to_ipv4_mapped().is_some());
                    tcp::listen(SocketAddr::from((Ipv4Addr::UNSPECIFIED, 0)))
                }),
            }?;
            let epoll = epoll::create(epoll::CreateFlags::CLOEXEC)?;
            epoll::add(&epoll, &listener, EventData::new_u64(LISTENER), EventFlags::IN)?;
            Ok::<_, Errno>((listener, port, epoll))
        };
        let (listener, port, epoll) = open().map_err(|cause| Error::system("listen on TCP", cause))?;
        let (names, addresses) = interfaces.into_iter().map(|found| (found.name, found.address)).unzip();
        let (listing, lobby) = (Listing { machine, port, addresses }, Mutex::default());
        let has_admitted = Default::default();
        Ok(Arc::new(Self { me, listing, names, epoll, ranks, key, listener, lobby, has_admitted }))
    }

    /// Changes this rank's number, before any lane uses it.
    pub fn set_rank(&mut self, me: Peer) {
        self.me = me;
    }

    /// What peers need in order to reach this rank.
    pub fn address(&self) -> Vec<u8> {
        self.listing.encode()
    }

    /// Readable when [`Self::service`] has something to do.
    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }

    /// Answers callers. Says whether a lane has held packets for too long, and which lanes have news.
    pub fn service(&self) -> Result<(bool, [bool; LANES])> {
        let mut ready = [MaybeUninit::uninit(); 64];
        // With no time to wait, no signal interrupts it.
        let (ready, _) = epoll::wait(&self.epoll, &mut ready, Some(&Timespec::default()))
            .map_err(|cause| Error::system("watch the TCP sockets", cause))?;
        let (mut is_urgent, mut lanes, lobby) = (false, [false; LANES], &mut *self.lobby());
        for event in ready {
            match event.data.u64() {
                lane @ ..HELD_TOO_LONG => lanes[lane as usize] = true,
                HELD_TOO_LONG => is_urgent = true,
                LISTENER => self.accept(lobby)?,
                caller => self.hear(lobby, caller)?,
            }
        }
        Ok((is_urgent, std::array::from_fn(|lane| lanes[lane] || !lobby.admitted[lane].is_empty())))
    }

    fn accept(&self, lobby: &mut Lobby) -> Result<()> {
        for _ in 0..ACCEPTS {
            let socket = match tcp::accept(&self.listener) {
                Ok(socket) => socket,
                Err(Errno::AGAIN) => break,
                Err(Errno::MFILE | Errno::NFILE) if self.turn_away(lobby, 0) => continue,
                Err(cause @ (Errno::MFILE | Errno::NFILE)) => {
                    return Err(Error::system("take a TCP call", cause));
                }
                // The others are that one connection's own.
                Err(_) => continue,
            };
            lobby.calls += 1;
            let name = LISTENER + lobby.calls;
            if epoll::add(&self.epoll, &socket, EventData::new_u64(name), EventFlags::IN).is_ok() {
                lobby.callers.insert(name, (socket, Step::Hello(Awaited::new())));
                self.hear(lobby, name)?;
                self.turn_away(lobby, MOST_STRANGERS);
            }
        }
        Ok(())
    }

    /// Hangs up on one caller if there are more than `most_strangers`, or too many in all.
    fn turn_away(&self, lobby: &mut Lobby, most_strangers: usize) -> bool {
        let strangers = || lobby.callers.iter().filter(|(_, (_, step))| matches!(step, Step::Hello(_)));
        let oldest = match strangers().count() > most_strangers {
            true => strangers().next(),
            false => lobby.callers.first_key_value().filter(|_| lobby.callers.len() > MOST_CALLERS),
        };
        oldest.map(|(&name, _)| name).map(|name| self.take_out(lobby, name)).is_some()
    }

    /// Closing is not enough to end the watch while a forked child has the descriptor too.
    fn take_out(&self, lobby: &mut Lobby, name: u64) -> OwnedFd {
        let (socket, _) = lobby.callers.remove(&name).expect("it was just seen");
        let _ = epoll::delete(&self.epoll, &socket);
        socket
    }

    fn hear(&self, lobby: &mut Lobby, name: u64) -> Result<()> {
        let Some((socket, step)) = lobby.callers.get_mut(&name) else { return Ok(()) };
        let refusal = match step {
            Step::Hello(hello) => match hello.read(&socket) {
                Ok(hello @ Hello { call, .. }) if hello.is_signed(&self.key) && self.may_call(&call) => {
                    let welcome = Welcome::new(&self.key, &call, Key::random()?);
                    *step =
                        Step::Proof { call, wanted: welcome.proof(&self.key, &call), shown: Awaited::new() };
                    say(&socket, &welcome).err().unwrap_or(Errno::AGAIN)
                }
                other => other.err().unwrap_or(Errno::ACCESS),
            },
            Step::Proof { call, wanted, shown } => match shown.read(&socket) {
                Ok(proof) if wanted.admits(&proof) => {
                    let (call, lane) = (*call, usize::from(call.lane));
                    let socket = self.take_out(lobby, name);
                    lobby.admitted[lane].push((call, socket));
                    self.has_admitted[lane].store(true, Relaxed);
                    return Ok(());
                }
                other => other.err().unwrap_or(Errno::ACCESS),
            },
        };
        if refusal != Errno::AGAIN {
            self.take_out(lobby, name);
        }
        Ok(())
    }

    fn may_call(&self, call: &Call) -> bool {
        let rail = usize::from(call.rail).wrapping_sub(FIRST_RAIL.0.into());
        call.rank < self.ranks && call.rank != self.me.0 && usize::from(call.lane) < LANES && rail < RAILS
    }

    #[inline]
    pub(super) fn has_admitted(&self, lane: LaneId) -> bool {
        self.has_admitted[lane.index()].load(Relaxed)
    }

    pub(super) fn take_admitted(&self, lane: LaneId) -> Vec<(Call, OwnedFd)> {
        let mut lobby = self.lobby();
        self.has_admitted[lane.index()].store(false, Relaxed);
        take(&mut lobby.admitted[lane.index()])
    }

    fn lobby(&self) -> MutexGuard<'_, Lobby> {
        lock(&self.lobby)
    }
}
