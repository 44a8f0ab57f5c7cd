//! What windows need besides messages: RDMA under a request, and word of news.

use super::{Envelope, Mode, RequestId, Tagged};
use crate::base::{Peer, Result};
use crate::datatype::Source;
use crate::link::{Grant, Link};
use crate::memory::Region;

/// Marks the token of a request, which would otherwise be that of a transfer.
const REQUEST: u64 = 1 << 63;

pub(super) fn request_of(token: u64) -> Option<RequestId> {
    (token & REQUEST != 0).then_some(RequestId(token as u32))
}

impl<L: Link> Tagged<L> {
    /// Starts to write `region` to what `peer` has granted, or to fill it from there, if RDMA can. The request ends
    /// as cancelled if that has failed. Messages that are sent afterwards arrive after all that it will ever write.
    pub fn access(
        &mut self,
        peer: Peer,
        grant: &Grant,
        offset: u64,
        region: Region,
        is_write: bool,
    ) -> Option<RequestId> {
        let remote = self.rails.aim(peer, grant, offset)?;
        let id = self.open();
        let token = REQUEST | u64::from(id.0);
        match is_write {
            true => self.rails.write(peer, remote, region, token, &mut self.state),
            false => self.rails.read(peer, remote, region, token, &mut self.state),
        }
        Some(id)
    }

    /// Sends `data`, from a copy if it cannot leave at once, with nobody to wait for it.
    pub fn send_and_forget(&mut self, to: Envelope, data: Source) -> Result<()> {
        if self.send_at_once(to, &data) {
            return Ok(());
        }
        self.send(to, data.try_to_owned_copy()?, Mode::Standard).map_or(Ok(()), |id| self.release(id))
    }

    /// Has the next [`nudge`](Self::nudge) include `peer`.
    pub fn await_action(&mut self, peer: Peer) {
        self.state.peers.await_action(peer);
    }

    /// Grows with each message that no receive was waiting for.
    #[inline(always)]
    pub fn arrivals(&self) -> u64 {
        self.state.matcher.arrivals()
    }
}
