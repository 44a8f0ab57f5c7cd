//! Sends, receives, probes and their requests.

use std::sync::atomic::Ordering::Relaxed;

use super::Engine;
use crate::base::{LANES, LaneId, Result};
use crate::datatype::{Source, Target};
use crate::tagged::{Envelope, MessageId, Mode, Pattern, RequestId, Status};

/// An operation that has not been waited for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Request(u32);

impl Request {
    #[inline(always)]
    pub(super) fn new(lane: LaneId, id: RequestId) -> Self {
        Self(id.0 * LANES as u32 + lane.index() as u32)
    }

    #[inline(always)]
    pub(super) fn lane(self) -> LaneId {
        LaneId::new(self.0 as usize)
    }

    #[inline(always)]
    pub(super) fn id(self) -> RequestId {
        RequestId(self.0 / LANES as u32)
    }

    /// A number below 2^26 that stands for it.
    #[inline(always)]
    pub fn to_bits(self) -> u32 {
        self.0
    }

    /// The request with that number. Using one that does not exist is an error.
    #[inline(always)]
    pub fn from_bits(bits: u32) -> Self {
        Self(bits)
    }
}

/// A message that a matched probe has claimed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Message(LaneId, MessageId);

impl Engine {
    /// Starts a send. `None` means that it has ended already.
    #[inline(always)]
    pub fn start_send(&self, to: Envelope, data: Source, mode: Mode) -> Result<Option<Request>> {
        if self.send_plainly(to, &data, mode) { Ok(None) } else { self.start_any_send(to, data, mode) }
    }

    #[inline(always)]
    fn send_plainly(&self, to: Envelope, data: &Source, mode: Mode) -> bool {
        matches!(data.plain(), Some(data) if mode == Mode::Standard && self.send_directly(to, data))
    }

    #[inline(never)]
    fn start_any_send(&self, to: Envelope, data: Source, mode: Mode) -> Result<Option<Request>> {
        let id = to.context.lane();
        let (cell, mut lane) = self.core.enter(id)?;
        let is_gone = mode == Mode::Standard && lane.tagged.send_crossing(to, &data).is_some();
        let request = if is_gone { None } else { lane.tagged.send(to, data, mode) };
        self.core.leave(cell, &mut lane);
        Ok(request.map(|request| Request::new(id, request)))
    }

    /// Sends, and waits until `mode` lets the send end. After an error too, `data` is not used again.
    #[inline(always)]
    pub fn send(&self, to: Envelope, data: Source, mode: Mode) -> Result<()> {
        if self.send_plainly(to, &data, mode) { Ok(()) } else { self.send_any(to, data, mode) }
    }

    #[inline(never)]
    fn send_any(&self, to: Envelope, data: Source, mode: Mode) -> Result<()> {
        let (cell, mut lane) = self.core.enter(to.context.lane())?;
        match lane.tagged.send(to, data, mode) {
            None => {
                self.core.leave(cell, &mut lane);
                Ok(())
            }
            Some(id) => self.core.wait_for(cell, lane, id).map(drop),
        }
    }

    /// Starts a receive, with a request even if it ends at once.
    #[inline(always)]
    pub fn post_receive(&self, pattern: Pattern, into: Target) -> Result<Request> {
        if let Some(into) = into.plain()
            && let Some(request) = self.post_directly(pattern, into)
        {
            return Ok(request);
        }
        self.post_any_receive(pattern, into)
    }

    #[inline(never)]
    fn post_any_receive(&self, pattern: Pattern, into: Target) -> Result<Request> {
        let id = pattern.context.lane();
        let (cell, mut lane) = self.core.enter(id)?;
        let request = lane.tagged.post_receive(pattern, into);
        self.core.leave(cell, &mut lane);
        Ok(Request::new(id, request))
    }

    /// Receives. Truncation shows in [`Status::check`]. After an error too, `into` is not used again.
    #[inline(always)]
    pub fn receive(&self, pattern: Pattern, into: Target) -> Result<Status> {
        if let Some(into) = into.plain()
            && let Some(status) = self.receive_directly(pattern, into)
        {
            return Ok(status);
        }
        self.receive_any(pattern, into)
    }

    #[inline(never)]
    fn receive_any(&self, pattern: Pattern, into: Target) -> Result<Status> {
        if self.core.is_crowded.load(Relaxed)
            && let Some(status) = into.plain().and_then(|into| self.receive_in_crowd(pattern, into))
        {
            return Ok(status);
        }
        let (cell, mut lane) = self.core.enter(pattern.context.lane())?;
        if let Some(into) = into.plain()
            && let Some(status) = lane.tagged.receive_waiting(pattern, into)
        {
            self.core.leave(cell, &mut lane);
            return Ok(status);
        }
        let id = lane.tagged.post_receive(pattern, into);
        self.core.wait_for(cell, lane, id)
    }

    /// Waits for a request and frees it. After an error too, its memory is not used again.
    #[inline(always)]
    pub fn wait(&self, request: Request) -> Result<Status> {
        self.take_directly(request).map_or_else(|| self.wait_for_any(request), Ok)
    }

    #[inline(never)]
    fn wait_for_any(&self, request: Request) -> Result<Status> {
        let cell = &self.core.lanes[request.lane().index()];
        self.core.wait_for(cell, cell.lock(), request.id())
    }

    /// Frees a request if it has ended. It makes no progress.
    #[inline]
    pub fn take(&self, request: Request) -> Result<Option<Status>> {
        let mut lane = self.core.lanes[request.lane().index()].lock();
        lane.tagged
            .take(request.id())
            .map_or_else(|| lane.tagged.health().map(|()| None), |ended| ended.map(Some))
    }

    /// Says how a request ended, if it has. It makes no progress.
    pub fn peek(&self, request: Request) -> Result<Option<Status>> {
        let lane = self.core.lanes[request.lane().index()].lock();
        lane.tagged
            .peek(request.id())
            .map_or_else(|| lane.tagged.health().map(|()| None), |ended| ended.map(Some))
    }

    /// Whether a wait for it would return at once, if only with an error. It makes no progress.
    pub fn has_ended(&self, request: Request) -> bool {
        !matches!(self.peek(request), Ok(None))
    }

    /// Cancels a send or a receive unless it is matched first. It must still be waited for.
    pub fn cancel(&self, request: Request) -> Result<()> {
        let outcome = self.with_full_lane(request.lane(), |lane| lane.tagged.cancel(request.id()))?;
        // Another thread may be waiting for it.
        self.core.door.bell().ring();
        outcome
    }

    /// Makes waiting threads look again, after a change that the engine cannot see.
    pub fn wake(&self) {
        // Puts the change before the look at the bell, as a sleeper puts its notice before its last look.
        std::sync::atomic::fence(std::sync::atomic::Ordering::SeqCst);
        self.core.door.bell().ring();
    }

    /// Lets an operation go on with nobody to wait for it.
    pub fn release(&self, request: Request) -> Result<()> {
        self.core.lanes[request.lane().index()].lock().tagged.release(request.id())
    }

    /// Frees a send or a receive, and its memory: a send goes on from a copy, and a receive is cancelled
    /// or, if it is matched, finished. The peer's program need not act for that.
    pub fn abandon(&self, request: Request) {
        let id = request.id();
        let must_wait = self.with_full_lane(request.lane(), |lane| {
            if lane.tagged.copy_out(id) {
                lane.tagged.release(id).map(|()| false)
            } else {
                lane.tagged.cancel(id).map(|()| true)
            }
        });
        if !matches!(must_wait, Ok(Ok(false) | Err(_))) {
            // An error means that the lane has failed, which frees the memory too.
            let _ = self.wait(request);
        }
    }

    /// Describes the oldest waiting message that fits. It makes no progress.
    pub fn probe(&self, pattern: Pattern) -> Result<Option<Status>> {
        self.with_lane(pattern.context.lane(), |lane| lane.tagged.probe(pattern))
    }

    /// The same, and keeps the message for [`receive_claimed`](Self::receive_claimed) alone.
    pub fn claim(&self, pattern: Pattern) -> Result<Option<(Message, Status)>> {
        let id = pattern.context.lane();
        let claimed = self.with_lane(id, |lane| lane.tagged.claim(pattern))?;
        Ok(claimed.map(|(message, status)| (Message(id, message), status)))
    }

    /// Starts the receive of a claimed message.
    pub fn receive_claimed(&self, Message(id, message): Message, into: Target) -> Result<Request> {
        let request = self.with_lane(id, |lane| lane.tagged.receive_claimed(message, into))??;
        Ok(Request::new(id, request))
    }
}
