//! Who gets a lane's few rings.
//!
//! A neighbour that keeps using the queue is lent a free ring. When none is free, rings that are far
//! quieter than the queue's users are recalled; the borrower stops and says so through the queue.
#![forbid(unsafe_code)]

use super::{LEND, RECALL, RETURN, RINGS, Shm};
use crate::base::{Peer, Result};
use crate::link::{Head, garbled};

/// Frames through the queue, in one period, that earn a ring.
const FRAMES_FOR_A_RING: u64 = 8;
/// Frames through the queue that make a period. A prime, so that no cycle of senders hides one of them.
const PERIOD_FRAMES: u64 = 509;

#[derive(Clone, Copy)]
pub(super) struct Loan {
    pub peer: Peer,
    ring: usize,
}

#[derive(Default)]
pub(super) struct Lender {
    pub loans: Vec<Loan>,
    queued_frames: u64,
    /// The link's own frames that wait for room.
    pub notices: Vec<(Peer, Head)>,
}

impl Shm {
    /// Weighs a frame that `peer` sent through the queue.
    pub(super) fn count_queued(&mut self, peer: Peer) {
        let Some(pair) = self.pairs.get_mut(peer) else { return };
        self.lender.queued_frames += 1;
        let period = self.lender.queued_frames / PERIOD_FRAMES;
        let frames = pair.received() - pair.heard.1;
        let was_heard_lately = pair.heard.0 + 1 >= period;
        let starts_period = self.lender.queued_frames.is_multiple_of(PERIOD_FRAMES);
        if pair.heard.0 != period {
            pair.heard = (period, pair.received());
        }
        if pair.has_loan() || !was_heard_lately || frames < FRAMES_FOR_A_RING {
            return;
        }
        if let Some(ring) = (0..RINGS).find(|&ring| self.lender.loans.iter().all(|loan| loan.ring != ring)) {
            pair.lend(Some(self.door.segment.ring(self.lane, ring)));
            self.lender.loans.push(Loan { peer, ring });
            self.lender.notices.push((peer, Head { label: LEND, tag: ring as u64 }));
        } else if starts_period && self.lender.notices.is_empty() {
            self.recall_quieter_than(frames / 4, period);
        }
    }

    fn recall_quieter_than(&mut self, frames: u64, period: u64) {
        for loan in &self.lender.loans {
            let pair = self.pairs.get_mut(loan.peer).expect("a loan ends with its pair");
            let (since, before) = pair.heard;
            pair.heard = (period, pair.received());
            let per_period = (pair.received() - before) / (period - since).max(1);
            if per_period < frames && pair.recall() {
                self.lender.notices.push((loan.peer, Head { label: RECALL, tag: 0 }));
            }
        }
    }

    /// Acts on one of the link's own frames.
    #[cold]
    pub(super) fn heed(&mut self, peer: Peer, head: Head) -> Result<()> {
        let pair = self.pairs.get_mut(peer).expect("the frame came through it");
        match head.label {
            LEND if head.tag < RINGS as u64 => {
                pair.borrow(Some(pair.contact.segment.ring(self.lane, head.tag as usize)))
            }
            RECALL => {
                pair.borrow(None);
                self.lender.notices.push((peer, Head { label: RETURN, tag: 0 }));
            }
            RETURN => {
                pair.lend(None);
                self.lender.loans.retain(|loan| loan.peer != peer);
            }
            _ => return Err(garbled(peer, "an unknown notice")),
        }
        Ok(())
    }

    #[cold]
    pub(super) fn send_notices(&mut self) {
        let pairs = &mut self.pairs;
        self.lender
            .notices
            .retain(|&(peer, head)| pairs.get_mut(peer).is_some_and(|pair| !pair.send(head, &[][..])));
    }
}
