//! The common cases of a send and a receive, in few instructions. Each gives `None`, and changes nothing, where
//! the general way is needed.

use super::budget::cost;
use super::requests::{RequestId, Stage, Status};
use super::wire::Kind;
use super::{Envelope, Pattern, Receipt, State, Tagged};
use crate::base::{Peer, Traffic};
use crate::datatype::Source;
use crate::link::shm::Run;
use crate::link::{FRAME_BYTES, Link, Piece};
use crate::memory::Region;

/// A longer message would not stay in the core's cache between its two copies.
const CROSSING_BYTES: usize = 128 << 10;

/// Stores a message, if it fits.
#[inline(always)]
fn fill(into: Region, from: Envelope, data: &[u8]) -> Option<Status> {
    (data.len() <= into.bytes()).then_some(())?;
    into.write(0, data);
    Some(Status::of(from, data.len(), data.len()))
}

impl<L: Link> Tagged<L> {
    /// Sends a short message to a neighbour in standard mode, and gives its serial number.
    #[inline(always)]
    pub fn send_directly(&mut self, to: Envelope, data: Region) -> Option<u64> {
        let state =
            self.state.peers.states.get_mut(to.peer).filter(|state| state.may_send(to, data.bytes()))?;
        let pair = self.rails.shm()?.pair(to.peer)?;
        pair.send(Kind::Whole.head_in(to.context, to.tag), data).then(|| state.spend(data.bytes()))
    }

    /// The same, for a send that may be [recalled](Self::recall).
    #[inline(always)]
    pub fn start_directly(&mut self, to: Envelope, data: Region) -> Option<Receipt> {
        self.send_directly(to, data).map(|serial| self.state.receipts.issue(to.peer, serial as u32))
    }

    /// As [`send_long`](Self::send_long), if a receive is posted here.
    pub fn send_crossing(&mut self, to: Envelope, data: &Source) -> Option<Receipt> {
        (self.state.matcher.depths().0 > 0).then(|| self.send_long(to, data))?
    }

    /// Sends a longer message to a neighbour as one frame. In an exchange both ends are busy anyway, so pieces
    /// would let nothing overlap.
    pub fn send_long(&mut self, to: Envelope, data: &Source) -> Option<Receipt> {
        let bytes = Some(data.bytes()).filter(|bytes| (FRAME_BYTES + 1..=CROSSING_BYTES).contains(bytes))?;
        let state = self.state.peers.states.get_mut(to.peer)?;
        let pair = self.rails.shm()?.pair(to.peer).filter(|_| state.may_send_long(to, bytes))?;
        let whole = Piece { source: data, offset: 0, bytes };
        let serial =
            pair.send_long(Kind::Whole.head_in(to.context, to.tag), whole).then(|| state.spend(bytes))?;
        Some(self.state.receipts.issue(to.peer, serial as u32))
    }

    /// Starts a receive while no message is waiting.
    #[inline(always)]
    pub fn post_directly(&mut self, pattern: Pattern, into: Region) -> Option<RequestId> {
        let State { matcher, requests, .. } = &mut self.state;
        (matcher.depths().1 == 0 && matcher.has_room() && self.rails.failure().is_none()).then_some(())?;
        requests.reuse(
            into.into(),
            #[inline(always)]
            |id| Stage::Posted(matcher.post(pattern, id)),
        )
    }

    /// Takes a neighbour's next message with no request, if it comes whole within `polls` and fits. Only a lane
    /// with nothing else to do waits so.
    #[inline(always)]
    pub fn receive_directly(&mut self, pattern: Pattern, into: Region, polls: u32) -> Option<Status> {
        let peer = pattern.source.filter(|_| self.is_idle())?;
        let state = self.state.peers.states.get_mut(peer).filter(|state| state.confirm.is_none())?;
        let status = self.rails.shm()?.await_frame(
            peer,
            polls,
            into.bytes(),
            #[inline(always)]
            |head, payload| {
                let from = Envelope { peer, context: state.contexts_in.of(head), tag: head.tag };
                (Kind::Whole.is(head) && pattern.fits(&from)).then_some(())?;
                fill(into, from, payload)
            },
        )?;
        state.received.count(status.length);
        if state.owe(cost(status.length)) {
            self.state.peers.pay(peer);
            self.resume();
        }
        Some(status)
    }

    /// Takes a short message that is waiting, with no request.
    #[inline(always)]
    pub fn receive_waiting(&mut self, pattern: Pattern, into: Region) -> Option<Status> {
        let place = self.state.matcher.find_message(&pattern)?;
        let status = self.state.take_short(
            place,
            #[inline(always)]
            |_, from, data| fill(into, from, data),
        )?;
        self.follow_up();
        Some(status)
    }

    #[inline(always)]
    fn is_idle(&self) -> bool {
        let State { matcher, requests, transfers, .. } = &self.state;
        matcher.depths() == (0, 0) && requests.sending == 0 && transfers.is_empty() && !self.has_output()
    }

    /// Whether [`receive_directly`](Self::receive_directly) lacks only a frame from `peer`.
    pub fn awaits_only(&mut self, peer: Peer) -> bool {
        self.is_idle() && self.rails.shm().is_some_and(|shm| shm.awaits_only(peer))
    }

    /// Frees a request that has ended well, if its status passes `test`.
    #[inline(always)]
    pub fn take_directly(&mut self, id: RequestId, test: impl FnOnce(&Status) -> bool) -> Option<Status> {
        self.state.requests.take_done(id, test)
    }
}

impl State {
    /// Takes whole messages for as long as each is for the oldest receive, and fits its plain buffer.
    #[inline(never)]
    pub(super) fn take_in_order(&mut self, peer: Peer, run: Run<'_>) -> Option<()> {
        let State { peers, matcher, requests, .. } = self;
        let state = peers.states.get_mut(peer).filter(|state| state.confirm.is_none())?;
        let mut taken = Traffic::default();
        run.take_while(
            #[inline(always)]
            |head, payload| {
                let from = Envelope { peer, context: state.contexts_in.of(head), tag: head.tag };
                let is_taken = Kind::Whole.is(head)
                    && matcher.serve_oldest(
                        &from,
                        #[inline(always)]
                        |id| requests.fill_plain(id, from, payload),
                    );
                if is_taken {
                    taken.count(payload.len());
                }
                is_taken
            },
        );
        state.received += taken;
        if state.owe(taken.bytes as usize + taken.messages as usize * cost(0)) {
            peers.pay(peer);
        }
        Some(())
    }
}
