//! Sends that can be cancelled for as long as no receive has matched them, even once they have ended.

use super::{Engine, Request};
use crate::base::{LANES, LaneId, Result};
use crate::datatype::Source;
use crate::tagged::{self, Envelope, Mode};

/// Names a send that ended as it started, with a number below 2^26.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Receipt(pub u32);

/// A send that has started.
pub type Sending = tagged::Sending<Receipt, Request>;

impl Engine {
    /// Starts a send.
    #[inline(always)]
    pub fn start_recallable(&self, to: Envelope, data: Source, mode: Mode) -> Result<Sending> {
        let id = to.context.lane();
        let (cell, mut lane) = self.core.enter(id)?;
        let sending = lane.tagged.send_recallable(to, data, mode);
        self.core.leave(cell, &mut lane);
        Ok(match sending {
            tagged::Sending::Gone(receipt) => {
                Sending::Gone(Receipt(receipt.0 * LANES as u32 + id.index() as u32))
            }
            tagged::Sending::Going(request) => Sending::Going(Request::new(id, request)),
        })
    }

    /// As [`cancel`](Self::cancel), for a request that is no receive.
    pub fn cancel_send(&self, request: Request) -> Result<()> {
        self.with_lane(request.lane(), |lane| lane.tagged.recall_ended(request.id()))?;
        self.cancel(request)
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
