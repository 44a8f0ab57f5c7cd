//! Processes outside the job, added and removed while it runs.
//!
//! Each is a job of two with an engine of its own, so its failure harms nothing else, and its removal
//! leaves nothing behind.
#![forbid(unsafe_code)]

use std::cell::Cell;
use std::fmt;
use std::rc::Rc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::ActiveMessages;
use super::active::{Naps, Way};
use crate::base::{Error, ErrorKind, Result};
use crate::comm::Comm;
use crate::engine::{Ends, Engine};
use crate::link::Card;

/// The tag of a peer's last message, beyond those of the handlers.
pub(super) const GOODBYE: u64 = 256;
/// How long a goodbye waits for its acknowledgement, which the peer cannot repeat, and how long if the peer
/// has said goodbye too.
const LINGER: Duration = Duration::from_secs(1);
const LAST_LINGER: Duration = Duration::from_millis(20);
/// The time between two looks at whether a peer on this node still runs.
const LOOK: Duration = Duration::from_millis(250);
const PREFIX: &str = "tagrail:";
/// Far more than any card takes.
const LONGEST_ADDRESS: usize = 32 << 10;

/// Whom an active message goes to, or came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Peer {
    /// A rank of the communicator.
    Rank(usize),
    /// A process that was added.
    Added(AddedPeer),
}

/// Names a process from [`ActiveMessages::add_peer`]. No name is used twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AddedPeer(pub(super) u64);

impl AddedPeer {
    pub(super) fn next(self) -> Self {
        Self(self.0 + 1)
    }

    pub(super) fn gone(self) -> Error {
        Error::new(ErrorKind::Unreachable, format!("{self} has left, or was removed"))
    }
}

impl From<usize> for Peer {
    fn from(rank: usize) -> Self {
        Self::Rank(rank)
    }
}

impl From<AddedPeer> for Peer {
    fn from(peer: AddedPeer) -> Self {
        Self::Added(peer)
    }
}

impl fmt::Display for AddedPeer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "added peer {}", self.0)
    }
}

impl fmt::Display for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Rank(rank) => write!(f, "rank {rank}"),
            Self::Added(peer) => peer.fmt(f),
        }
    }
}

/// This process's ends of every link, for one peer that is about to be added.
pub struct Invitation(Ends);

impl Invitation {
    /// Opens the links that the settings allow.
    pub fn new() -> Result<Self> {
        Ends::for_pair().map(Self)
    }

    /// One line of text for the peer's [`add_peer`](ActiveMessages::add_peer). It holds a key, so whoever
    /// reads it can take the peer's place.
    pub fn address(&self) -> String {
        let card = self.0.card.encode();
        format!("{PREFIX}{}{}", hex::encode(&card), hex::encode(checksum(&card)))
    }
}

impl fmt::Debug for Invitation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Invitation").finish_non_exhaustive()
    }
}

/// Shows an address that was cut short or mistyped.
fn checksum(card: &[u8]) -> [u8; 16] {
    crate::link::Key::default().sign(&[card]).0
}

fn parse(address: &str) -> Result<Card> {
    // As it comes out of a file, a shell or a mail.
    let is_noise = |c: char| c.is_whitespace() || matches!(c, '\u{feff}' | '"' | '\'');
    let text: String = address.chars().take(LONGEST_ADDRESS).filter(|&c| !is_noise(c)).collect();
    let bytes = text.to_ascii_lowercase().strip_prefix(PREFIX).and_then(|digits| hex::decode(digits).ok());
    match bytes.as_deref().and_then(<[u8]>::split_last_chunk) {
        Some((card, sum)) if checksum(card) == *sum => Card::decode(card),
        _ => Err(Error::new(
            ErrorKind::Argument,
            "the address is not the whole of what Invitation::address gave",
        )),
    }
}

pub(super) struct Added {
    pub id: AddedPeer,
    pub engine: Engine,
    pub comm: Comm,
    /// When it was last seen to run.
    seen: Cell<Instant>,
}

impl Added {
    pub fn way(&self) -> Way<'_> {
        Way { engine: &self.engine, comm: &self.comm, rank: 1 - self.comm.rank() }
    }

    /// Whether it has ended on this node, which shared memory does not show.
    pub fn is_lost(&self) -> bool {
        let is_due = self.seen.get().elapsed() >= LOOK;
        let is_lost = is_due && self.engine.has_lost_partner();
        if is_due && !is_lost {
            self.seen.set(Instant::now());
        }
        is_lost
    }

    pub fn ended() -> Error {
        Error::new(ErrorKind::Unreachable, "it has ended")
    }

    /// Waits on this peer alone. After an error, its engine uses none of the program's memory.
    pub fn wait_until(&self, mut is_done: impl FnMut() -> bool) -> Result<()> {
        self.engine.wait_until(|| {
            let is_done = is_done();
            if !is_done && self.is_lost() {
                self.engine.sever(Self::ended());
                return Err(Self::ended());
            }
            Ok(is_done.then_some(()))
        })
    }

    /// Tells the peer that nothing more will come, and ends the engine.
    pub fn part(&self, mut has_heard_goodbye: bool) {
        let (naps, start) = (Naps::new(), Instant::now());
        let goodbye = || self.comm.pattern(None, GOODBYE, !0).and_then(|wanted| self.engine.probe(wanted));
        if self.way().send_copy(GOODBYE, &[]).and_then(|()| self.engine.bid_farewell()).is_ok() {
            while self.engine.poll().is_ok() && !self.engine.is_settled() {
                has_heard_goodbye |= goodbye().is_ok_and(|found| found.is_some());
                if start.elapsed() > if has_heard_goodbye { LAST_LINGER } else { LINGER } {
                    break;
                }
                naps.take();
            }
        }
        self.engine.sever(self.id.gone());
    }
}

impl ActiveMessages<'_> {
    /// Adds the process that has given `address`, and that does the same with the address of `invitation`.
    /// It may have been started apart, on any node. A send waits until it has added this one.
    ///
    /// ```
    /// # tagrail::run(|world| {
    /// # let mut other = world.active_messages()?;
    /// # let theirs = tagrail::Invitation::new()?;
    /// # let their_address = theirs.address();
    /// let mut active = world.active_messages()?;
    /// let invitation = tagrail::Invitation::new()?;
    /// let our_address = invitation.address();
    /// // Exchange the two addresses in any way, such as through files.
    /// let peer = active.add_peer(invitation, &their_address)?;
    /// # other.add_peer(theirs, &our_address)?;
    /// active.send(peer, 7, b"hello")?;
    /// active.remove_peer(peer)?;
    /// # tagrail::Result::<()>::Ok(()) }).unwrap();
    /// ```
    pub fn add_peer(&mut self, invitation: Invitation, address: &str) -> Result<AddedPeer> {
        static ADDED: AtomicU64 = AtomicU64::new(0);
        let engine = Engine::pair(invitation.0, parse(address)?)?;
        let (id, comm) = (AddedPeer(ADDED.fetch_add(1, Relaxed)), Comm::world(engine.me(), engine.size()));
        self.added.insert(id, Rc::new(Added { id, engine, comm, seen: Cell::new(Instant::now()) }));
        Ok(id)
    }

    /// Waits until all that was sent to `peer` has reached it, and releases all that is held for it. The peer
    /// does the same once it has handled those messages; what it sends meanwhile may be dropped. A peer that
    /// has left already is no error.
    pub fn remove_peer(&mut self, peer: AddedPeer) -> Result<()> {
        let Some(added) = self.added.get(&peer).cloned() else { return Ok(()) };
        self.serve_until(|this| !this.added.contains_key(&peer) || added.engine.is_settled())?;
        self.added.remove(&peer).inspect(|added| added.part(false));
        Ok(())
    }

    /// The added peers that have not left.
    pub fn added_peers(&self) -> impl Iterator<Item = AddedPeer> {
        self.added.keys().copied()
    }
}

/// Removes the added peers.
impl Drop for ActiveMessages<'_> {
    fn drop(&mut self) {
        while let Some(peer) = self.added.keys().next().copied().filter(|_| !std::thread::panicking())
            && self.remove_peer(peer).is_ok()
        {}
    }
}
