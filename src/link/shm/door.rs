//! The socket through which the ranks of a node exchange their memory files, on first use.
//!
//! A caller of the same user shows the key from the callee's card and hands over its own files. The
//! callee's service thread answers with its files, and both hang up. A call that says nothing is a nudge.
#![forbid(unsafe_code)]

use std::collections::{HashMap, VecDeque};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, Mutex, MutexGuard};

use bytemuck::{Pod, Zeroable};
use rustix::event::epoll;
use rustix::io::Errno;
use tagrail_sys::socket::Socket;

use super::area::{Leases, Pool};
use super::bell::Bell;
use super::contact::Contact;
use super::segment::{Header, Segment, Shared};
use crate::base::{Error, ErrorKind, Peer, Result, lock};
use crate::link::{Card, Key};
use crate::memory::Heap;

/// Bounds the descriptors that calls take, in each direction.
const MAX_CALLS: usize = 16;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
struct Hello {
    key: Key,
    rank: u32,
    door: u64,
}

/// What a rank's lanes share of the shared-memory link.
pub struct Door {
    pub(super) me: Peer,
    pub(super) segment: Arc<Segment>,
    pub(super) header: Shared<Header>,
    pub(super) heap: Arc<Heap>,
    ranks: u32,
    key: Key,
    name: u64,
    pub(super) file: OwnedFd,
    pub(super) pool: Pool,
    pub(super) leases: Mutex<Leases>,
    listener: Socket,
    events: OwnedFd,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    contacts: HashMap<Peer, Arc<Contact>>,
    /// Our calls that have no answer yet.
    calls: HashMap<Peer, (Socket, Card)>,
    /// Callers who have not spoken yet, oldest first.
    callers: VecDeque<Socket>,
}

fn socket_name(door: u64) -> String {
    format!("tagrail-{door:016x}")
}

impl Door {
    /// Makes the segment of rank `me` among `ranks`, and listens under `name`, a random number.
    pub fn open(me: Peer, ranks: u32, key: Key, name: u64, heap: Arc<Heap>) -> Result<Arc<Self>> {
        let open = || -> std::io::Result<_> {
            let file = Segment::create_file(ranks)?;
            let segment = Segment::map(&file, ranks)?;
            let listener = Socket::listen(&socket_name(name))?;
            let events = epoll::create(epoll::CreateFlags::CLOEXEC)?;
            let (header, state) = (segment.header(), Mutex::default());
            let (pool, leases) = (Pool::map(&file, ranks)?, Mutex::default());
            let door = Self {
                me,
                segment,
                header,
                heap,
                ranks,
                key,
                name,
                file,
                pool,
                leases,
                listener,
                events,
                state,
            };
            door.watch(&door.listener)?;
            Ok(Arc::new(door))
        };
        open().map_err(|cause| Error::system("set up shared memory", cause))
    }

    /// The word on which this rank's threads sleep.
    #[inline(always)]
    pub fn bell(&self) -> &Bell {
        &self.header.bell.0
    }

    /// Readable when [`answer`](Self::answer) has work.
    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.events.as_fd()
    }

    /// Answers the waiting callers, and says whether one of them was a nudge.
    pub fn answer(&self) -> Result<bool> {
        let mut state = self.state();
        let mut nudged = false;
        let mut callers = std::mem::take(&mut state.callers);
        loop {
            let caller = match callers.pop_front().map_or_else(|| self.listener.accept(), Ok) {
                Ok(caller) => caller,
                Err(Errno::AGAIN) => return Ok(nudged),
                Err(Errno::ACCESS | Errno::CONNABORTED) => continue,
                Err(cause) => return Err(Error::system("answer a rank on this node", cause)),
            };
            let mut hello = Hello::zeroed();
            match caller.receive(bytemuck::bytes_of_mut(&mut hello)) {
                Ok((0, _)) => nudged = true,
                Ok((bytes, files)) if bytes == size_of::<Hello>() => {
                    self.admit(&mut state, &caller, hello, files)?
                }
                Err(Errno::AGAIN) => {
                    match self.watch(&caller) {
                        Ok(()) | Err(Errno::EXIST) => state.callers.push_back(caller),
                        Err(cause) => return Err(Error::system("answer a rank on this node", cause)),
                    }
                    // A rank of the job that is hung up on calls again.
                    if state.callers.len() > MAX_CALLS {
                        self.hang_up(state.callers.pop_front());
                    }
                    continue;
                }
                Err(Errno::MFILE) => return Err(Error::system("answer a rank on this node", Errno::MFILE)),
                Ok(_) | Err(_) => {}
            }
            self.hang_up(Some(caller));
        }
    }

    fn watch(&self, socket: &Socket) -> Result<(), Errno> {
        epoll::add(&self.events, socket, epoll::EventData::new_u64(0), epoll::EventFlags::IN)
    }

    /// Closing is not enough to end the watch while a forked child has the descriptor too.
    fn hang_up(&self, caller: Option<Socket>) {
        if let Some(caller) = caller {
            let _ = epoll::delete(&self.events, caller);
        }
    }

    fn admit(&self, state: &mut State, caller: &Socket, hello: Hello, files: Vec<OwnedFd>) -> Result<()> {
        let peer = Peer(hello.rank);
        if self.key.admits(&hello.key) && peer.0 < self.ranks && peer != self.me {
            // First, so that the lanes know the peer by the time that it can send.
            self.meet(state, peer, hello.door, files)?;
            // If this fails, the caller sees the end of the call and tries again.
            let _ = caller.send(&[0], &self.files());
        }
        Ok(())
    }

    fn meet(&self, state: &mut State, peer: Peer, door: u64, files: Vec<OwnedFd>) -> Result<()> {
        state.calls.remove(&peer);
        if let (false, Ok(files)) = (state.contacts.contains_key(&peer), files.try_into()) {
            let contact = Contact::map(files, door, self.ranks);
            let contact =
                contact.map_err(|cause| Error::system(&format!("map the memory of {peer}"), cause))?;
            state.contacts.insert(peer, Arc::new(contact));
        }
        Ok(())
    }

    /// The peer's memory, if the files have been exchanged.
    pub(super) fn contact(&self, peer: Peer) -> Option<Arc<Contact>> {
        self.state().contacts.get(&peer).cloned()
    }

    /// The card of `peer`, if some lane's call to it is still open.
    pub(super) fn called(&self, peer: Peer) -> Option<Card> {
        self.state().calls.get(&peer).map(|(_, card)| card.clone())
    }

    /// Takes the next step of a call to `peer`. Repeat it until there is a [`contact`](Self::contact).
    pub(super) fn call(&self, peer: Peer, card: &Card) -> Result<()> {
        let mut state = self.state();
        let outcome = if let Some((call, _)) = state.calls.get(&peer) {
            match call.receive(&mut [0]) {
                Ok((_, files)) => return self.meet(&mut state, peer, card.door, files),
                Err(Errno::AGAIN) => return Ok(()),
                Err(cause) => Err(cause),
            }
        } else if state.calls.len() < MAX_CALLS && !state.contacts.contains_key(&peer) {
            let hello = Hello { key: card.key, rank: self.me.0, door: self.name };
            Socket::connect(&socket_name(card.door)).and_then(|call| {
                call.send(bytemuck::bytes_of(&hello), &self.files())?;
                state.calls.insert(peer, (call, card.clone()));
                Ok(())
            })
        } else {
            Ok(())
        };
        match outcome {
            Ok(()) => Ok(()),
            // A full backlog, too many of the user's descriptors in transit, or a callee that hung up.
            Err(Errno::AGAIN | Errno::TOOMANYREFS | Errno::PIPE | Errno::CONNRESET) => {
                state.calls.remove(&peer);
                Ok(())
            }
            Err(Errno::CONNREFUSED) => Err(Error::new(ErrorKind::Unreachable, format!("{peer} has ended"))),
            Err(cause) => Err(Error::system(&format!("call {peer} on this node"), cause)),
        }
    }

    /// Drops what is held of `peer`, once the lanes have done so.
    pub(super) fn forget(&self, peer: Peer) {
        let mut state = self.state();
        state.contacts.remove(&peer);
        state.calls.remove(&peer);
    }

    /// Makes the peer's service thread look at its lanes. `false`: try again later.
    pub(super) fn nudge(contact: &Contact) -> bool {
        !matches!(
            Socket::connect(&socket_name(contact.door)),
            Err(Errno::AGAIN | Errno::MFILE | Errno::NFILE)
        )
    }

    /// Whether the rank whose door has this name has ended.
    pub fn is_gone(name: u64) -> bool {
        matches!(Socket::connect(&socket_name(name)), Err(Errno::CONNREFUSED))
    }

    /// Changes this rank's number, before any lane uses the door.
    pub fn set_rank(&mut self, me: Peer) {
        self.me = me;
    }

    fn files(&self) -> [BorrowedFd<'_>; 2] {
        [self.file.as_fd(), self.heap.file()]
    }

    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }
}
