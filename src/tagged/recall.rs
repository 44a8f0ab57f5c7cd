//! Cancels sends that have ended here, but whose messages still wait for a receive.
//!
//! Both ends count a channel's messages, so a message is named by its place in that count, at no cost on the wire.

use super::peers::Job;
use super::requests::{RequestId, Status};
use super::sending::Send;
use super::wire::Kind;
use super::{Envelope, Mode, Tagged};
use crate::base::Peer;
use crate::datatype::Source;
use crate::link::{Head, Link};

/// How many of a lane's latest receipts are honoured.
const KEPT: usize = 256;

/// Names a send that ended as it started.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Receipt(pub u32);

impl Receipt {
    /// Follows the last number that fits a C handle, and names no send. Starting over could recall a wrong one.
    pub const VOID: Self = Self((1 << 24) - 2);
}

/// A send that has started.
#[derive(Clone, Copy, Debug)]
pub enum Sending<Gone, Going> {
    /// It has ended.
    Gone(Gone),
    /// It has a request.
    Going(Going),
}

/// The receiver and the serial number of the message of each receipt.
pub(super) struct Receipts {
    issued: u64,
    latest: [(Peer, u32); KEPT],
}

impl Default for Receipts {
    fn default() -> Self {
        Self { issued: 0, latest: [(Peer(0), 0); KEPT] }
    }
}

impl Receipts {
    #[inline(always)]
    pub fn issue(&mut self, peer: Peer, serial: u32) -> Receipt {
        let number = self.issued;
        self.latest[number as usize % KEPT] = (peer, serial);
        self.issued += 1;
        Receipt(number.min(Receipt::VOID.0.into()) as u32)
    }

    fn find(&self, receipt: Receipt) -> Option<(Peer, u32)> {
        let age = self.issued.checked_sub(receipt.0.into())?;
        (receipt != Receipt::VOID && (1..=KEPT as u64).contains(&age))
            .then(|| self.latest[receipt.0 as usize % KEPT])
    }
}

/// The frame that asks for the message with this `serial` number back, on behalf of the send `id`.
pub(super) fn recall(serial: u32, id: RequestId) -> Head {
    Kind::Recall.head(u64::from(serial) << 32 | u64::from(id.0))
}

impl Status {
    /// That of a send whose message went to `peer` unmatched, as the `serial`th; 0 if it has matched.
    pub(super) fn unasked(peer: Peer, serial: u64) -> Self {
        Self { source: peer, tag: serial, ..Self::EMPTY }
    }
}

impl<L: Link> Tagged<L> {
    /// Starts a send that can be cancelled even once it has ended.
    #[inline(always)]
    pub fn send_recallable(&mut self, to: Envelope, data: Source, mode: Mode) -> Sending<Receipt, RequestId> {
        if mode == Mode::Standard
            && let Some(receipt) = self.send_with_receipt(to, &data)
        {
            Sending::Gone(receipt)
        } else if mode == Mode::Standard
            && let Some(receipt) = self.send_crossing(to, &data)
        {
            Sending::Gone(receipt)
        } else {
            Sending::Going(self.open_send(to, data, mode))
        }
    }

    /// Sends a short message in standard mode, if nothing stands in the way.
    #[inline(always)]
    pub fn send_with_receipt(&mut self, to: Envelope, data: &Source) -> Option<Receipt> {
        let serial = self.send_numbered(to, data)?;
        Some(self.state.receipts.issue(to.peer, serial as u32))
    }

    /// Starts to cancel the send of a receipt, unless that is too old. The request's status tells if it worked.
    pub fn recall(&mut self, receipt: Receipt) -> Option<RequestId> {
        let (peer, serial) = self.state.receipts.find(receipt)?;
        let id = self.state.requests.open_send(Send::unanswered(peer));
        self.ask_back(peer, serial, id);
        Some(id)
    }

    /// If the request of a send has ended with no word of a match, takes it up again to cancel its message.
    pub fn recall_ended(&mut self, id: RequestId) {
        if let Some(Ok(Status { source: peer, tag: serial @ 1.., .. })) = self.peek(id) {
            self.state.requests.resume_send(id, Send::unanswered(peer));
            self.ask_back(peer, serial as u32, id);
        }
    }

    pub(super) fn ask_back(&mut self, peer: Peer, serial: u32, id: RequestId) {
        self.state.peers.push_job(peer, Job::Signal(recall(serial, id)));
        self.follow_up();
    }
}

#[test]
fn a_receipt_names_its_own_message_or_none() {
    let mut receipts = Receipts { issued: u64::from(Receipt::VOID.0) - 1000, ..Receipts::default() };
    let mut issued = Vec::new();
    for serial in 0..1500 {
        issued.push(receipts.issue(Peer(7), serial));
        for (earlier, &receipt) in (0..).zip(&issued) {
            let is_kept = earlier < 1000 && serial - earlier < KEPT as u32;
            assert_eq!(receipts.find(receipt), is_kept.then_some((Peer(7), earlier)));
        }
    }
}
