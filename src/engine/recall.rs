//! Sends that can be cancelled for as long as no receive has matched them, even once they have ended.

use super::{Engine, Request};
use crate::base::{LANES, LaneId, Result};
use crate::datatype::Source;
use crate::tagged::{self, Envelope, Mode};

/// Names a send that ended as it started, with a number below 2^26 - 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Receipt(pub u32);

impl Receipt {
    /// That of a send which cannot be cancelled.
    pub const VOID: Self = Self::new(LaneId::FIRST, tagged::Receipt::VOID);

    #[inline(always)]
    pub(super) const fn new(lane: LaneId, receipt: tagged::Receipt) -> Self {
        Self(receipt.0 * LANES as u32 + lane.index() as u32)
    }
}

/// A send that has started.
pub type Sending = tagged::Sending<Receipt, Request>;

impl Engine {
    /// Starts a send.
    #[inline(always)]
    pub fn start_recallable(&self, to: Envelope, data: Source, mode: Mode) -> Result<Sending> {
        if let (Some(data), Mode::Standard) = (data.plain(), mode)
            && let Some(receipt) = self.start_directly(to, data)
        {
            return Ok(Sending::Gone(receipt));
        }
        self.start_any_recallable(to, data, mode)
    }

    #[inline(never)]
    fn start_any_recallable(&self, to: Envelope, data: Source, mode: Mode) -> Result<Sending> {
        let id = to.context.lane();
        let (cell, mut lane) = self.core.enter(id)?;
        let sending = lane.tagged.send_recallable(to, data, mode);
        self.core.leave(cell, &mut lane);
        Ok(match sending {
            tagged::Sending::Gone(receipt) => Sending::Gone(Receipt::new(id, receipt)),
            tagged::Sending::Going(request) => Sending::Going(Request::new(id, request)),
        })
    }

    /// Sends in buffered mode: `data` is free on return, and a request ends when its copy is gone.
    pub fn send_copy(&self, to: Envelope, data: Source) -> Result<Sending> {
        let id = to.context.lane();
        match self.with_lane(id, |lane| lane.tagged.send_with_receipt(to, &data))? {
            Some(receipt) => Ok(Sending::Gone(Receipt::new(id, receipt))),
            None => self.start_recallable(to, data.try_to_owned_copy()?, Mode::Standard),
        }
    }

    /// As [`cancel`](Self::cancel), for a request that is no receive.
    pub fn cancel_send(&self, request: Request) -> Result<()> {
        let id = request.id();
        let outcome = self.with_full_lane(request.lane(), |lane| {
            lane.tagged.recall_ended(id);
            lane.tagged.cancel(id)?;
            // Programs expect to see at once what became of a send to their own rank.
            while lane.tagged.is_pending(id) && lane.progress(&self.core.started)? {}
            Ok(())
        })?;
        // Another thread may be waiting for it.
        self.wake();
        outcome
    }

    /// Cancels a send, waits for its end, and says whether that worked. The peer's program need not act.
    pub fn recall(&self, sending: Sending) -> Result<bool> {
        let request = match sending {
            Sending::Going(request) => self.cancel_send(request).map(|()| Some(request))?,
            Sending::Gone(Receipt(bits)) => {
                let (id, receipt) = (LaneId::new(bits as usize), tagged::Receipt(bits / LANES as u32));
                self.with_lane(id, |lane| lane.tagged.recall(receipt))?
                    .map(|request| Request::new(id, request))
            }
        };
        request.map_or(Ok(false), |request| Ok(self.wait(request)?.cancelled))
    }
}
