//! The common cases of [`Tagged`](crate::tagged::Tagged)'s operations, for a thread that has its lane's favour.
//! The general calls try them first.

use std::sync::atomic::Ordering::Relaxed;

use tagrail_sys::biased::Guard;

use super::{Engine, Lane, Receipt, Request};
use crate::base::LaneId;
use crate::memory::Region;
use crate::tagged::{Envelope, Pattern, Status};

/// For so many yields a receive on a crowded core looks only at its own sender.
const YIELDS: u32 = 32;

impl Engine {
    #[inline(always)]
    fn own_lane(&self, id: LaneId) -> Option<Guard<'_, Lane>> {
        self.core.lanes[id.index()].lane.lock_by_favour()
    }

    /// Sends in standard mode, and says whether it did.
    #[inline(always)]
    pub fn send_directly(&self, to: Envelope, data: Region) -> bool {
        self.own_lane(to.context.lane()).is_some_and(
            #[inline(always)]
            |mut lane| lane.tagged.send_directly(to, data).is_some(),
        )
    }

    /// The same, for a send that may be [recalled](Self::recall).
    #[inline(always)]
    pub fn start_directly(&self, to: Envelope, data: Region) -> Option<Receipt> {
        let id = to.context.lane();
        Some(Receipt::new(id, self.own_lane(id)?.tagged.start_directly(to, data)?))
    }

    /// Sends the first half of an exchange in standard mode, and says whether it did.
    #[inline(always)]
    pub fn send_across(&self, to: Envelope, data: Region) -> bool {
        self.send_directly(to, data)
            || self
                .own_lane(to.context.lane())
                .is_some_and(|mut lane| lane.tagged.send_long(to, &data.into()).is_some())
    }

    /// Starts a receive.
    #[inline(always)]
    pub fn post_directly(&self, pattern: Pattern, into: Region) -> Option<Request> {
        let id = pattern.context.lane();
        let mut lane = self.own_lane(id)?;
        let request = lane.tagged.post_directly(pattern, into)?;
        self.core.leave(&self.core.lanes[id.index()], &mut lane);
        Some(Request::new(id, request))
    }

    /// Receives a message that fits `into`, if it comes within a round of polls.
    #[inline(always)]
    pub fn receive_directly(&self, pattern: Pattern, into: Region) -> Option<Status> {
        let id = pattern.context.lane();
        let mut lane = self.own_lane(id).filter(|lane| lane.collectives.is_idle())?;
        let status = lane.tagged.receive_directly(pattern, into, self.core.polls_per_round())?;
        if lane.tagged.has_output() {
            self.core.leave(&self.core.lanes[id.index()], &mut lane);
        }
        Some(status)
    }

    /// The same on a crowded core, after each yield. Other neighbours' messages stay in their rings
    /// meanwhile, which saves each a copy.
    pub(super) fn receive_in_crowd(&self, pattern: Pattern, into: Region) -> Option<Status> {
        let peer = pattern.source.filter(|_| self.core.served_windows.load(Relaxed) == 0)?;
        for _ in 0..YIELDS {
            let is_alone =
                |mut lane: Guard<Lane>| lane.collectives.is_idle() && lane.tagged.awaits_only(peer);
            if !self.core.is_crowded.load(Relaxed)
                || !self.own_lane(pattern.context.lane()).is_some_and(is_alone)
            {
                break;
            }
            self.core.give_way();
            if let Some(status) = self.receive_directly(pattern, into) {
                return Some(status);
            }
        }
        None
    }

    /// Frees a request that has ended well with nothing cut off, and says whether it did.
    #[inline(always)]
    pub fn discard_directly(&self, request: Request) -> bool {
        self.own_lane(request.lane()).is_some_and(|mut lane| {
            lane.tagged.take_directly(request.id(), |status| status.length <= status.bytes).is_some()
        })
    }

    /// Frees a request that has ended well.
    #[inline(always)]
    pub fn take_directly(&self, request: Request) -> Option<Status> {
        self.own_lane(request.lane())?.tagged.take_directly(request.id(), |_| true)
    }
}
