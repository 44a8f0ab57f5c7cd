//! The link between the ranks of one node. It carries frames in order, and loses none.
#![allow(unsafe_code)]

mod area;
mod bell;
mod cell;
mod contact;
mod door;
mod lending;
mod pair;
mod ring;
mod segment;
mod shuttle;
#[cfg(test)]
mod tests;
mod views;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::fence;

pub use area::{Area, Board};
pub use bell::Bell;
pub use door::Door;
use lending::Lender;
pub use pair::Pair;
use ring::{Cursor, Frame, Queue};
use segment::Shared;
pub use views::{NodeMemory, View};

use super::{Card, Head, Payload, Remote, Sink, garbled};
use crate::base::{LaneId, Peer, PeerMap, Result};
use crate::memory::Region;

/// The rings that a lane can lend: enough for the neighbours in a three-dimensional grid.
const RINGS: usize = 8;
const RING_SLOTS: usize = 1024;
const QUEUE_SLOTS: usize = 256;
/// The room for longer payloads in each ring and queue.
const AREA_BYTES: usize = 256 << 10;
/// The longest payload of a frame.
pub const CHUNK_BYTES: usize = 32 << 10;
/// The most frames that one poll takes from one ring or queue.
const BURST: usize = 64;

/// Marks the labels of the link's own frames.
const OWN: u32 = 1 << 31;
const LEND: u32 = OWN;
const RECALL: u32 = OWN + 1;
const RETURN: u32 = OWN + 2;
/// A [`shuttle::Ticket`] for the real frame.
const TICKET: u32 = OWN + 3;

/// One lane's end of the link.
pub struct Shm {
    door: Arc<Door>,
    lane: LaneId,
    pairs: PeerMap<Pair>,
    /// The neighbours whose files have not arrived yet.
    calling: HashMap<Peer, Card>,
    queue: Shared<Queue>,
    cursor: Cursor,
    lender: Lender,
    /// The ring that the next poll starts with, so that each gets its turn when polls end early.
    first_loan: usize,
}

/// What to do after a frame.
enum Next {
    Continue,
    Stop,
    Heed(Head),
}

#[inline(always)]
fn deliver(peer: Peer, frame: Frame<'_>, sink: &mut impl Sink) -> Next {
    if frame.head.label & OWN != 0 {
        Next::Heed(frame.head)
    } else if sink.frame(peer, frame.head, frame.payload) {
        Next::Continue
    } else {
        Next::Stop
    }
}

/// Delivers a burst of the frames in a neighbour's ring.
#[inline(never)]
fn drain(peer: Peer, pair: &mut Pair, sink: &mut impl Sink) -> Next {
    let (mut left, mut may_skim) = (BURST, true);
    while left > 0 {
        match pair.receive(
            #[inline(always)]
            |frame| Some(deliver(peer, frame, sink)),
        ) {
            Some(Next::Continue) => left -= 1,
            Some(next) => return next,
            None => break,
        }
        if may_skim && pair.has_frame() {
            let before = left;
            if !sink.skim(peer, Run { pair, left: &mut left }) {
                return Next::Stop;
            }
            may_skim = left < before;
        }
    }
    Next::Continue
}

/// The frames that wait in a neighbour's ring, for [`Sink::skim`].
pub struct Run<'a> {
    pair: &'a mut Pair,
    left: &'a mut usize,
}

impl Run<'_> {
    /// Offers them to `take`, until it leaves one.
    #[inline(always)]
    pub fn take_while(self, take: impl FnMut(Head, &[u8]) -> bool) {
        *self.left -= self.pair.skim(*self.left, take);
    }
}

impl Shm {
    /// The link of `lane`. A door must have only one for each.
    pub fn new(door: Arc<Door>, lane: LaneId) -> Self {
        Self {
            queue: door.segment.queue(lane),
            door,
            lane,
            pairs: PeerMap::default(),
            calling: HashMap::new(),
            cursor: Cursor::default(),
            lender: Lender::default(),
            first_loan: 0,
        }
    }

    /// The way to `peer`, if it is a neighbour that is ready.
    #[inline(always)]
    pub fn pair(&mut self, peer: Peer) -> Option<&mut Pair> {
        self.pairs.get_mut(peer)
    }

    /// Offers `peer`'s next frame to `take`, if it comes by its ring within `polls` and the queue needs no poll.
    /// It stays for a poll if `take`, which has room for `bytes`, gives `None`.
    #[inline(always)]
    pub fn await_frame<T>(
        &mut self,
        peer: Peer,
        polls: u32,
        bytes: usize,
        take: impl FnOnce(Head, &[u8]) -> Option<T>,
    ) -> Option<T> {
        let pair = self.pairs.get_mut(peer).filter(|_| self.lender.notices.is_empty())?;
        pair.receive_within(
            polls,
            bytes,
            #[inline(always)]
            || self.queue.first_sender(&self.cursor).is_none(),
            #[inline(always)]
            |frame| if frame.head.label & OWN == 0 { take(frame.head, frame.payload) } else { None },
        )
    }

    /// Whether [`await_frame`](Self::await_frame) would wait for `peer`'s ring, which is empty.
    pub fn awaits_only(&self, peer: Peer) -> bool {
        self.lender.notices.is_empty()
            && self.queue.first_sender(&self.cursor).is_none()
            && self.pairs.get(peer).is_some_and(|pair| pair.has_loan() && !pair.has_frame())
    }

    /// Whether `peer` is a neighbour that is ready.
    pub fn has_pair(&self, peer: Peer) -> bool {
        self.pairs.get(peer).is_some()
    }

    /// Learns that `peer` is a neighbour.
    pub fn add_peer(&mut self, peer: Peer, card: Card) {
        self.calling.insert(peer, card);
    }

    /// Takes the next step towards a [`pair`](Self::pair). `false`: the peer is not known as a neighbour.
    pub fn connect(&mut self, peer: Peer) -> Result<bool> {
        if let Some(card) = self.calling.get(&peer) {
            self.door.call(peer, card)?;
        }
        let Some(contact) = self.door.contact(peer) else { return Ok(self.calling.contains_key(&peer)) };
        self.calling.remove(&peer);
        self.pairs.get_or_insert_with(peer, || Pair::new(&self.door, self.lane, peer, contact));
        Ok(true)
    }

    /// Releases all that is held for `peer`, which has stopped sending for good.
    pub fn remove_peer(&mut self, peer: Peer) {
        if let Some(mut pair) = self.pairs.remove(peer) {
            pair.lend(None);
        }
        self.lender.loans.retain(|loan| loan.peer != peer);
        self.calling.remove(&peer);
        self.door.forget(peer);
    }

    /// Gives the frames that have arrived to `sink`, and says whether there were any.
    #[inline(always)]
    pub fn poll(&mut self, sink: &mut impl Sink) -> Result<bool> {
        let mut is_busy = false;
        if self.queue.first_sender(&self.cursor).is_some() {
            is_busy = true;
            self.poll_queue(sink)?;
        }
        let loans = self.lender.loans.len();
        let mut place = self.first_loan;
        for _ in 0..loans {
            place = if place + 1 < loans { place + 1 } else { 0 };
            let peer = self.lender.loans[place].peer;
            let pair = self.pairs.get_mut(peer).expect("a loan ends with its pair");
            if pair.has_frame() {
                is_busy = true;
                match drain(peer, pair, sink) {
                    Next::Continue => continue,
                    Next::Stop => self.first_loan = place,
                    Next::Heed(head) => self.heed(peer, head)?,
                }
                break;
            }
        }
        if !self.lender.notices.is_empty() {
            self.send_notices();
        }
        Ok(is_busy)
    }

    #[inline(never)]
    fn poll_queue(&mut self, sink: &mut impl Sink) -> Result<()> {
        for _ in 0..BURST {
            let Some(peer) = self.queue.first_sender(&self.cursor).map(Peer) else { break };
            if !self.has_pair(peer) {
                // The peer may have answered another lane's call, which that lane has not seen yet.
                self.calling.extend(self.door.called(peer).map(|card| (peer, card)));
                if self.connect(peer)? && !self.has_pair(peer) {
                    break;
                }
            }
            let next = self.pairs.get_mut(peer).and_then(|pair| {
                // SAFETY: this lane alone reads its queue, and the pair is that of the first sender.
                unsafe {
                    pair.receive_queued(&self.queue, &mut self.cursor, |frame| deliver(peer, frame, sink))
                }
            });
            match next.ok_or_else(|| garbled(peer, "a frame out of order"))? {
                Next::Continue => self.count_queued(peer),
                Next::Stop => {
                    self.count_queued(peer);
                    break;
                }
                Next::Heed(head) => self.heed(peer, head)?,
            }
        }
        Ok(())
    }

    /// Lets neighbours read `region` in place, if it is in the heap.
    pub fn expose(&self, region: Region) -> Option<Remote> {
        self.door.expose(region)
    }

    /// Makes every read of what was exposed so far end in distrust.
    pub fn revoke(&self) {
        self.door.header.revocations.fetch_add(1, Relaxed);
        // Keeps the program's next stores to the memory behind the count.
        fence(SeqCst);
    }

    /// Fills `region` from what `peer` exposed, and says whether that worked.
    pub fn read(&self, peer: Peer, remote: Remote, region: Region) -> bool {
        self.pairs.get(peer).is_some_and(|pair| pair.contact.read(remote, region))
    }
}
