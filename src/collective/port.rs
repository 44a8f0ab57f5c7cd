//! The messages of one running collective: their tags, the transfers under way, and the first error.
//!
//! After an error a collective still makes every transfer, but sends only word of its failure. So the ranks
//! that depend on it get an error too, and none waits for ever.

use smallvec::SmallVec;

use super::label::{Label, Stamp, wrong_size};
use crate::base::{ContextId, Error, Peer, Result};
use crate::datatype::{Source, Target};
use crate::link::Link;
use crate::tagged::{Envelope, Mode, Pattern, RequestId, Started, Status, Tagged};

/// Above the stamp in a tag: the sender has no data to give.
const FAILED: u64 = 1 << Stamp::BITS;
/// It has also learned that some rank runs another algorithm.
const DIVERGED: u64 = FAILED << 1;
/// Two bits for the algorithm's own use.
const HINT_SHIFT: u32 = Stamp::BITS + 2;
/// The collective's number fills the rest, but for the top bit, which partitioned messages use.
pub(super) const NUMBER_SHIFT: u32 = HINT_SHIFT + 2;

#[derive(Debug)]
pub(super) struct Port {
    context: ContextId,
    number: u64,
    pub stamp: Stamp,
    trouble: u64,
    /// With a receive, the bytes that it expects.
    transfers: SmallVec<(RequestId, Option<usize>), 2>,
    pub error: Option<Error>,
}

impl Port {
    #[inline]
    pub fn new(context: ContextId, number: u64, stamp: Stamp) -> Self {
        let number = number << (NUMBER_SHIFT + 1) >> 1;
        Self { context, number, stamp, trouble: 0, transfers: SmallVec::new(), error: None }
    }

    pub fn has_failed(&self) -> bool {
        self.error.is_some()
    }

    pub fn has_diverged(&self) -> bool {
        self.trouble & DIVERGED != 0
    }

    pub fn pattern(&self, source: Peer) -> Pattern {
        Pattern { source: Some(source), context: self.context, tag: self.number, mask: !0 << NUMBER_SHIFT }
    }

    #[inline]
    pub fn envelope(&self, peer: Peer, hint: usize) -> Envelope {
        let tag = self.number | (hint as u64) << HINT_SHIFT | self.trouble | self.stamp.0;
        Envelope { peer, context: self.context, tag }
    }

    #[inline]
    pub fn send<L: Link>(&mut self, tagged: &mut Tagged<L>, peer: Peer, data: &Source, hint: usize) {
        let data = if self.has_failed() { Source::EMPTY } else { data.clone() };
        if let Some(request) = tagged.send(self.envelope(peer, hint), data, Mode::Standard) {
            self.transfers.push((request, None));
        }
    }

    #[inline]
    pub fn receive<L: Link>(&mut self, tagged: &mut Tagged<L>, peer: Peer, into: &Target) {
        match tagged.receive(self.pattern(peer), into.clone()) {
            Started::Done(status) => self.check(status, into.bytes()),
            Started::Pending(request) => self.transfers.push((request, Some(into.bytes()))),
        }
    }

    /// Takes in the transfers that have ended, and says whether none is left.
    #[inline]
    pub fn settle<L: Link>(&mut self, tagged: &mut Tagged<L>) -> bool {
        while let Some(&(request, expected)) = self.transfers.last() {
            match (tagged.take(request), expected) {
                (None, _) => return false,
                (Some(Ok(status)), Some(bytes)) => self.check(status, bytes),
                (Some(outcome), _) => self.note(outcome.map(drop)),
            }
            self.transfers.pop();
        }
        true
    }

    #[inline]
    pub fn check(&mut self, status: Status, bytes: usize) {
        self.heed(status);
        if status.length != bytes {
            self.note(Err(wrong_size(status.source, status.length, bytes)));
        }
    }

    /// Makes sure that a message's sender does as this rank does, and gives its hint.
    #[inline]
    pub fn heed(&mut self, Status { source, tag, .. }: Status) -> usize {
        let theirs = Stamp::within(tag);
        if theirs != self.stamp {
            self.note(Err(self.stamp.clash(source, theirs)));
            self.trouble |= DIVERGED;
            return 0;
        }
        if tag & FAILED != 0 {
            self.note(Err(self.stamp.clash(source, Label::Failed.into())));
            self.trouble |= tag & DIVERGED;
        }
        (tag >> HINT_SHIFT) as usize % 4
    }

    /// Keeps the first error.
    #[inline]
    pub fn note(&mut self, outcome: Result<()>) {
        if let (Err(error), None) = (outcome, &self.error) {
            (self.error, self.trouble) = (Some(error), self.trouble | FAILED);
        }
    }
}
