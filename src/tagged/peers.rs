//! What the protocols keep for each peer, and the lists of peers that need something done.

use std::collections::VecDeque;
use std::sync::Arc;

use super::Envelope;
use super::budget::{Budget, cost};
use super::requests::RequestId;
use super::wire::{Accept, Contexts, Kind};
use crate::base::{ContextId, Peer, PeerMap, Traffic};
use crate::link::{FRAME_BYTES, Head};

/// Something to send that must keep its place among the messages.
pub enum Job {
    /// The start of a send, and its data if that goes unasked.
    Start(RequestId),
    /// A frame with no payload.
    Signal(Head),
    /// The answer to the offer of the peer's send with this id.
    Accept(u32, Accept),
    /// The request to drop the message of a send.
    Cancel { context: ContextId, tag: u64, send: RequestId },
}

#[derive(Default)]
pub struct PeerState {
    /// What may still be sent unasked.
    pub credit: usize,
    pub jobs: VecDeque<Job>,
    /// The accepted sends. Their data gives way to `jobs`.
    pub streams: VecDeque<RequestId>,
    pub contexts_out: Contexts,
    pub sent: Traffic,

    /// The peer's credit when it has no message here, and how much of that it is due to get back.
    pub window: usize,
    pub refund: usize,
    pub contexts_in: Contexts,
    pub received: Traffic,
    /// The transfer of the peer's last `Begin`, and the send of a `Confirm` whose message is next.
    pub begun: Option<usize>,
    pub confirm: Option<u32>,

    is_pumped: bool,
    is_awaited: bool,
}

impl PeerState {
    /// Whether a message of `bytes` may leave now, as one frame.
    #[inline(always)]
    pub fn may_send(&self, to: Envelope, bytes: usize) -> bool {
        bytes <= FRAME_BYTES && self.may_send_long(to, bytes)
    }

    /// The same, over a link that has a frame so long.
    #[inline(always)]
    pub fn may_send_long(&self, to: Envelope, bytes: usize) -> bool {
        self.credit >= cost(bytes) && self.jobs.is_empty() && self.contexts_out.holds(to.context)
    }

    /// Accounts for a message that left unasked, and gives its serial number.
    #[inline(always)]
    pub fn spend(&mut self, bytes: usize) -> u64 {
        self.credit -= cost(bytes);
        self.sent.count(bytes);
        self.sent.messages
    }

    /// Adds to the peer's refund, and says whether that is now worth a frame.
    #[inline(always)]
    pub fn owe(&mut self, cost: usize) -> bool {
        self.refund += cost;
        self.refund >= self.window / 4
    }
}

pub struct Peers {
    pub states: PeerMap<PeerState>,
    pub budget: Arc<Budget>,
    /// Those with jobs or streams.
    pub pumped: Vec<Peer>,
    /// Those that were asked for something since the last nudge.
    pub awaited: Vec<Peer>,
}

impl Peers {
    pub fn new(budget: Arc<Budget>) -> Self {
        Self { states: PeerMap::default(), budget, pumped: Vec::new(), awaited: Vec::new() }
    }

    #[inline(always)]
    pub fn state(&mut self, peer: Peer) -> &mut PeerState {
        self.states.get_or_insert_with(peer, || {
            let window = self.budget.opening_window();
            PeerState { credit: window, window, ..PeerState::default() }
        })
    }

    #[inline(never)]
    pub fn push_job(&mut self, peer: Peer, job: Job) {
        self.state(peer).jobs.push_back(job);
        self.pump_later(peer);
    }

    pub fn signal(&mut self, peer: Peer, kind: Kind, word: u64) {
        self.push_job(peer, Job::Signal(kind.head(word)));
    }

    pub fn pump_later(&mut self, peer: Peer) {
        if !std::mem::replace(&mut self.state(peer).is_pumped, true) {
            self.pumped.push(peer);
        }
    }

    pub fn unlist_pumped(&mut self, place: usize) {
        let peer = self.pumped.swap_remove(place);
        self.state(peer).is_pumped = false;
    }

    /// Notes that an operation here cannot end before `peer` acts.
    pub fn await_action(&mut self, peer: Peer) {
        if !std::mem::replace(&mut self.state(peer).is_awaited, true) {
            self.awaited.push(peer);
        }
    }

    /// Keeps as awaited the peers for which `nudge` fails.
    pub fn nudge_awaited(&mut self, mut nudge: impl FnMut(Peer) -> bool) {
        self.awaited.retain(|&peer| {
            self.states.get_mut(peer).is_some_and(|state| {
                state.is_awaited = !nudge(peer);
                state.is_awaited
            })
        });
    }

    /// Owes `peer` the credit of a message that is gone, and pays in batches.
    #[inline(always)]
    pub fn refund(&mut self, peer: Peer, cost: usize) {
        if self.state(peer).owe(cost) {
            self.pay(peer);
        }
    }

    /// Gives `peer` all the credit that it is owed.
    #[cold]
    pub fn pay(&mut self, peer: Peer) {
        let refund = std::mem::take(&mut self.state(peer).refund);
        if refund > 0 {
            self.signal(peer, Kind::Credit, refund as u64);
        }
    }
}
