//! Tagged messages in one lane: the matcher, and the protocols that bring a message to its receive.
//!
//! Nothing here blocks or reads a clock. Frames are handled while the links are being polled, so whatever
//! needs a link in turn is noted as a job or an errand, and done straight after.
#![forbid(unsafe_code)]

mod budget;
mod cut;
mod direct;
mod dump;
mod matcher;
mod peers;
mod queue;
mod recall;
mod receiving;
mod remote;
mod requests;
mod sending;
mod wire;

use std::sync::Arc;
use std::time::Duration;

pub use budget::Budget;
pub use dump::{Item, Unfinished};
pub use matcher::{Envelope, Matcher, Pattern};
use peers::Peers;
use recall::Receipts;
pub use recall::{Receipt, Sending};
use receiving::{Message, Transfer};
pub use requests::{MAX_REQUESTS, RequestId, Started, Status};
use requests::{Requests, Stage};
use slab::Slab;

use crate::base::{Error, ErrorKind, Peer, Result, Traffic};
use crate::datatype::Target;
use crate::link::{Link, Remote};
use crate::memory::Region;
use crate::rails::Rails;

/// When a send may end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Once its memory is free again.
    Standard,
    /// Once a receive has matched it, too.
    Synchronous,
}

/// A message that a matched probe has taken out of the matcher.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MessageId(pub u32);

/// What a lane holds at the moment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Census {
    /// Requests that have not been taken.
    pub requests: usize,
    /// Receives that no message has matched.
    pub posted: usize,
    /// Messages that no receive has matched.
    pub unexpected: usize,
    /// The data of those, as far as it is kept here.
    pub unexpected_bytes: usize,
    /// Messages whose data comes in pieces.
    pub transfers: usize,
}

/// One lane's messages, over its rails.
pub struct Tagged<L> {
    rails: Rails<L>,
    state: State,
}

struct State {
    peers: Peers,
    matcher: Matcher<RequestId, Message>,
    requests: Requests,
    transfers: Slab<Transfer>,
    claimed: Slab<(Envelope, Message)>,
    errands: Vec<Errand>,
    receipts: Receipts,
}

/// A call to the rails that a frame has made necessary.
enum Errand {
    Read(Peer, Remote, Region, u64),
    Conceal(Peer, Remote),
    Fail(Error),
}

impl<L: Link> Tagged<L> {
    /// A lane with no messages, which shares `budget` with the rank's other lanes.
    pub fn new(rails: Rails<L>, budget: Arc<Budget>) -> Self {
        let state = State {
            peers: Peers::new(budget),
            matcher: Matcher::default(),
            requests: Requests::default(),
            transfers: Slab::new(),
            claimed: Slab::new(),
            errands: Vec::new(),
            receipts: Receipts::default(),
        };
        Self { rails, state }
    }

    /// The layer below, which must be given the cards that it [wants](Rails::wanted).
    #[inline(always)]
    pub fn rails(&mut self) -> &mut Rails<L> {
        &mut self.rails
    }

    /// Whether another operation can start.
    #[inline(always)]
    pub fn check(&self) -> Result<()> {
        if self.rails.failure().is_some() || self.state.requests.is_full() {
            Err(self.refusal())
        } else {
            Ok(())
        }
    }

    /// What ended the lane, if anything has.
    #[inline(always)]
    pub fn health(&self) -> Result<()> {
        if self.rails.failure().is_some() { Err(self.refusal()) } else { Ok(()) }
    }

    #[cold]
    fn refusal(&self) -> Error {
        self.rails.failure().cloned().unwrap_or_else(|| {
            Error::new(
                ErrorKind::NoMemory,
                format!("{MAX_REQUESTS} requests are unfinished; wait for some of them"),
            )
        })
    }

    /// Starts a receive.
    #[inline(always)]
    pub fn receive(&mut self, pattern: Pattern, into: Target) -> Started {
        let id = self.post_receive(pattern, into);
        match self.state.requests.take(id) {
            Some(Ok(status)) => Started::Done(status),
            _ => Started::Pending(id),
        }
    }

    /// Starts a receive, with a request even if it ends at once.
    #[inline(always)]
    pub fn post_receive(&mut self, pattern: Pattern, into: Target) -> RequestId {
        let State { matcher, requests, .. } = &mut self.state;
        let found = matcher.find_message(&pattern);
        let id = requests.open_receive(
            into,
            #[inline(always)]
            |id| if found.is_none() { Stage::Posted(matcher.post(pattern, id)) } else { Stage::Running },
        );
        if let Some(place) = found {
            self.receive_found(place, id);
        }
        id
    }

    #[inline(never)]
    fn receive_found(&mut self, place: queue::Place, id: RequestId) {
        self.state.deliver_found(place, id);
        self.follow_up();
    }

    /// Describes the oldest waiting message that fits.
    pub fn probe(&mut self, pattern: Pattern) -> Option<Status> {
        let place = self.state.matcher.find_message(&pattern)?;
        let (from, message) = self.state.matcher.message(place);
        Some(Status::of(*from, message.length, message.length))
    }

    /// The same, and keeps that message for [`receive_claimed`](Self::receive_claimed) alone.
    pub fn claim(&mut self, pattern: Pattern) -> Option<(MessageId, Status)> {
        let place = self.state.matcher.find_message(&pattern)?;
        let (from, message) = self.state.matcher.take_message(place);
        let status = Status::of(from, message.length, message.length);
        Some((MessageId(self.state.claimed.insert((from, message)) as u32), status))
    }

    /// Starts the receive of a claimed message.
    pub fn receive_claimed(&mut self, message: MessageId, into: Target) -> Result<RequestId> {
        let unknown =
            || Error::new(ErrorKind::Request, "the message is unknown; it may have been received already");
        let (from, message) = self.state.claimed.try_remove(message.0 as usize).ok_or_else(unknown)?;
        let id = self.state.requests.open_receive(into, |_| Stage::Running);
        self.state.deliver(from, message, id);
        self.follow_up();
        Ok(id)
    }

    /// Makes a request that a higher layer will [`finish`](Self::finish).
    #[inline]
    pub fn open(&mut self) -> RequestId {
        self.state.requests.open(|_| Stage::Running)
    }

    /// Ends a request from [`open`](Self::open).
    #[inline]
    pub fn finish(&mut self, id: RequestId, outcome: Result<Status>) {
        match outcome {
            Ok(status) => self.state.requests.finish(id, status),
            Err(error) => self.state.requests.fail(id, error),
        }
    }

    /// Frees a request if it has ended, and says how it did.
    #[inline(always)]
    pub fn take(&mut self, id: RequestId) -> Option<Result<Status>> {
        self.state.requests.take(id)
    }

    /// Whether a request is known and has not ended.
    #[inline(always)]
    pub fn is_pending(&self, id: RequestId) -> bool {
        self.state.requests.is_pending(id)
    }

    /// How many receives the lane has ever posted, if this one is still without a message.
    pub fn receives_while_unmatched(&self, id: RequestId) -> Option<u64> {
        matches!(self.state.requests.stage(id), Ok(Stage::Posted(_))).then(|| self.state.matcher.posts())
    }

    /// Says how a request ended, if it has.
    pub fn peek(&self, id: RequestId) -> Option<Result<Status>> {
        self.state.requests.peek(id)
    }

    /// Lets an operation go on with nobody to wait for it.
    pub fn release(&mut self, id: RequestId) -> Result<()> {
        self.state.requests.release(id)
    }

    /// Whether a released send, or a released receive that has matched, is still under way.
    pub fn has_orphans(&self) -> bool {
        self.state.requests.has_orphans(|stage| matches!(stage, Stage::Sending | Stage::Running))
    }

    /// The same, but for sends, which may never match.
    pub fn has_matched_orphans(&self) -> bool {
        self.state.requests.has_orphans(|stage| matches!(stage, Stage::Running))
    }

    /// Cancels a send or a receive unless it is matched first. Its status tells which.
    pub fn cancel(&mut self, id: RequestId) -> Result<()> {
        match self.state.requests.stage(id)? {
            Stage::Posted(place) => {
                self.state.matcher.withdraw(place);
                self.state.requests.cancel_receive(id);
            }
            Stage::Sending => self.cancel_send(id),
            _ => {}
        }
        Ok(())
    }

    /// Handles what has arrived and sends what has waited. Says whether anything happened.
    ///
    /// An error is final: the lane's unfinished operations never end, and their memory is not used again.
    #[inline(always)]
    pub fn progress(&mut self) -> Result<bool> {
        let is_busy = self.poll_rails() | self.follow_up();
        self.health().map(|()| is_busy)
    }

    /// Sends what has waited, such as for a card.
    #[inline(never)]
    pub fn resume(&mut self) {
        self.follow_up();
    }

    #[inline(always)]
    fn poll_rails(&mut self) -> bool {
        self.rails.poll(&mut self.state).unwrap_or_else(|error| {
            self.rails.fail(error);
            false
        })
    }

    #[inline(always)]
    fn follow_up(&mut self) -> bool {
        !(self.state.errands.is_empty() && self.state.peers.pumped.is_empty())
            && (!self.state.errands.is_empty() && self.run_errands()) | self.pump()
    }

    #[inline(never)]
    fn run_errands(&mut self) -> bool {
        let mut errands = std::mem::take(&mut self.state.errands);
        let is_busy = !errands.is_empty();
        for errand in errands.drain(..) {
            match errand {
                Errand::Read(peer, remote, region, token) => {
                    self.rails.read(peer, remote, region, token, &mut self.state)
                }
                Errand::Conceal(peer, remote) => self.rails.conceal(peer, remote, false),
                Errand::Fail(error) => self.rails.fail(error),
            }
        }
        self.state.errands = errands;
        is_busy
    }

    /// Runs the timers, and says when they are next due. `now` counts from any fixed moment.
    pub fn tick(&mut self, now: Duration) -> Result<Option<Duration>> {
        let due = self.rails.tick(now, &mut self.state).inspect_err(|error| self.rails.fail(error.clone()));
        self.follow_up();
        due
    }

    /// Gets the neighbours that operations here are waiting for to act, even if they are computing.
    pub fn nudge(&mut self) {
        self.state.peers.nudge_awaited(|peer| self.rails.nudge(peer));
    }

    /// Whether frames are waiting for room, for a route or for a poll.
    #[inline(always)]
    pub fn has_output(&self) -> bool {
        !self.state.peers.pumped.is_empty() || self.rails.has_output()
    }

    /// Whether every frame so far has reached its peer.
    pub fn is_settled(&self) -> bool {
        self.state.peers.pumped.is_empty() && self.rails.is_settled()
    }

    /// Each peer in use, with what was sent to it and what was received from it.
    pub fn traffic(&self) -> Vec<(Peer, Traffic, Traffic)> {
        self.state.peers.states.iter().map(|(peer, state)| (peer, state.sent, state.received)).collect()
    }

    /// Counts what the lane holds, in time that grows with it.
    pub fn census(&self) -> Census {
        let (posted, unexpected) = self.state.matcher.depths();
        Census {
            requests: self.state.requests.in_use(),
            posted,
            unexpected: unexpected + self.state.claimed.len(),
            unexpected_bytes: self.state.held_bytes(),
            transfers: self.state.transfers.len(),
        }
    }
}
