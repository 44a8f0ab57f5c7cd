//! The slots of operations that have not been waited for, and what they end with.

use super::Envelope;
use super::queue::Place;
use super::sending::Send;
use crate::base::{ContextId, Error, ErrorKind, Peer, Result};
use crate::datatype::Target;

/// The most requests that a lane holds at once. It keeps a request's number within a C handle.
pub const MAX_REQUESTS: usize = 1 << 24;

/// An operation in one lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RequestId(pub u32);

/// How an operation ended. Only `cancelled` has a meaning for a send.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status {
    /// The sender.
    pub source: Peer,
    /// The message's tag.
    pub tag: u64,
    /// How much of the message was stored.
    pub bytes: usize,
    /// How much was sent.
    pub length: usize,
    /// The operation was cancelled, and moved no data.
    pub cancelled: bool,
}

impl Status {
    /// That of an operation which received nothing.
    pub const EMPTY: Self = Self { source: Peer(0), tag: 0, bytes: 0, length: 0, cancelled: false };
    pub(super) const CANCELLED: Self = Self { cancelled: true, ..Self::EMPTY };

    #[inline(always)]
    pub(super) fn of(from: Envelope, length: usize, room: usize) -> Self {
        Self { source: from.peer, tag: from.tag, bytes: length.min(room), length, cancelled: false }
    }

    /// Makes an error of a message that did not fit.
    #[inline(always)]
    pub fn check(self) -> Result<Self> {
        if self.length > self.bytes { Err(truncated(self.source, self.length, self.bytes)) } else { Ok(self) }
    }
}

#[cold]
fn truncated(source: Peer, length: usize, bytes: usize) -> Error {
    let message =
        format!("the message from {source} has {length} bytes, but the buffer has room for {bytes}");
    Error::new(ErrorKind::Truncated, message)
}

/// An operation that may have ended in the call that started it.
#[derive(Clone, Copy, Debug)]
pub enum Started {
    /// It has.
    Done(Status),
    /// It goes on under this request.
    Pending(RequestId),
}

#[derive(Clone, Copy)]
pub(super) enum Stage {
    Free {
        next: u32,
    },
    /// A receive in the matcher.
    Posted(Place),
    /// The slot's `send` is under way.
    Sending,
    /// A matched receive, or a higher layer's operation.
    Running,
    Done,
    /// The same for a send.
    Sent,
    /// The slot's `error` says why.
    Failed,
}

pub(super) struct Slot {
    pub stage: Stage,
    /// Nobody will wait for it, so it is freed when it ends.
    is_released: bool,
    status: Status,
    /// The buffer of a receive, until it ends.
    into: Target,
    error: Option<Error>,
    send: Option<Send>,
}

const NONE: u32 = u32::MAX;

pub(super) struct Requests {
    slots: Vec<Slot>,
    free: u32,
    /// How many sends are under way.
    pub sending: usize,
}

impl Default for Requests {
    fn default() -> Self {
        Self { slots: Vec::new(), free: NONE, sending: 0 }
    }
}

impl Requests {
    #[inline(always)]
    pub fn is_full(&self) -> bool {
        self.free == NONE && self.slots.len() >= MAX_REQUESTS
    }

    /// Takes a slot, whose stage `start` gives.
    #[inline(always)]
    pub fn open(&mut self, start: impl FnOnce(RequestId) -> Stage) -> RequestId {
        self.open_receive(Target::EMPTY, start)
    }

    /// The same, for a receive.
    #[inline(always)]
    pub fn open_receive(&mut self, into: Target, start: impl FnOnce(RequestId) -> Stage) -> RequestId {
        if self.free == NONE {
            self.grow();
        }
        self.reuse(into, start).expect("a slot is free")
    }

    /// The same, if a slot is free.
    #[inline(always)]
    pub fn reuse(&mut self, into: Target, start: impl FnOnce(RequestId) -> Stage) -> Option<RequestId> {
        let id = RequestId(self.free);
        let slot = self.slots.get_mut(id.0 as usize)?;
        let Stage::Free { next } = slot.stage else { return None };
        self.free = next;
        // A free slot's target holds nothing that needs dropping.
        std::mem::forget(std::mem::replace(&mut slot.into, into));
        slot.stage = start(id);
        Some(id)
    }

    #[cold]
    fn grow(&mut self) {
        self.free = self.slots.len() as u32;
        let stage = Stage::Free { next: NONE };
        self.slots.push(Slot {
            stage,
            is_released: false,
            status: Status::EMPTY,
            into: Target::EMPTY,
            error: None,
            send: None,
        });
    }

    /// The buffer of a receive.
    #[inline(always)]
    pub fn target(&self, id: RequestId) -> &Target {
        &self.slots[id.0 as usize].into
    }

    /// Stores as much of a piece of its message as a receive has room for.
    #[inline(always)]
    pub fn store(&self, id: RequestId, offset: usize, piece: &[u8]) {
        let into = self.target(id);
        if let Some(room) = into.bytes().checked_sub(offset) {
            into.unpack(offset, &piece[..piece.len().min(room)]);
        }
    }

    /// Stores a whole message, and ends its receive.
    #[inline(always)]
    pub fn fill(&mut self, id: RequestId, from: Envelope, data: &[u8]) {
        if !self.fill_plain(id, from, data) {
            self.fill_otherwise(id, from.peer, from.tag, data);
        }
    }

    /// The same if the buffer is plain and has room, and says whether it did.
    #[inline(always)]
    pub fn fill_plain(&mut self, id: RequestId, from: Envelope, data: &[u8]) -> bool {
        let Some(slot) = self.slots.get_mut(id.0 as usize).filter(|slot| !slot.is_released) else {
            return false;
        };
        let Some(into) = slot.into.plain().filter(|into| data.len() <= into.bytes()) else { return false };
        (slot.stage, slot.status) = (Stage::Done, Status::of(from, data.len(), data.len()));
        into.write(0, data);
        true
    }

    #[inline(never)]
    fn fill_otherwise(&mut self, id: RequestId, peer: Peer, tag: u64, data: &[u8]) {
        self.store(id, 0, data);
        self.finish_receive(id, Envelope { peer, context: ContextId::WORLD, tag }, data.len());
    }

    /// Ends a receive that has stored its message of `length` bytes.
    #[inline(always)]
    pub fn finish_receive(&mut self, id: RequestId, from: Envelope, length: usize) {
        let into = &mut self.slots[id.0 as usize].into;
        let status = Status::of(from, length, into.bytes());
        into.let_go();
        self.finish(id, status);
    }

    pub fn cancel_receive(&mut self, id: RequestId) {
        self.slots[id.0 as usize].into.let_go();
        self.finish(id, Status::CANCELLED);
    }

    pub fn open_send(&mut self, send: Send) -> RequestId {
        let id = self.open(|_| Stage::Sending);
        self.resume_send(id, send);
        id
    }

    /// Makes a send of a request that has ended.
    pub fn resume_send(&mut self, id: RequestId, send: Send) {
        let slot = &mut self.slots[id.0 as usize];
        (slot.stage, slot.send) = (Stage::Sending, Some(send));
        self.sending += 1;
    }

    /// The sends that are under way.
    pub fn sends(&self) -> impl Iterator<Item = (RequestId, &Send)> {
        (0..).map(RequestId).zip(&self.slots).filter_map(|(id, slot)| Some((id, slot.send.as_ref()?)))
    }

    /// How an operation other than a send has ended, if the program has yet to learn that of any.
    pub fn unclaimed(&self) -> Option<Status> {
        self.slots
            .iter()
            .find(|slot| matches!(slot.stage, Stage::Done | Stage::Failed))
            .map(|slot| slot.status)
    }

    /// The send that is under way in a slot.
    pub fn send(&mut self, id: RequestId) -> Option<&mut Send> {
        self.slots.get_mut(id.0 as usize)?.send.as_mut()
    }

    /// The stage of a request that a program names.
    #[inline(always)]
    pub fn stage(&self, id: RequestId) -> Result<Stage> {
        match self.slots.get(id.0 as usize) {
            None | Some(Slot { stage: Stage::Free { .. }, .. } | Slot { is_released: true, .. }) => {
                Err(unknown())
            }
            Some(slot) => Ok(slot.stage),
        }
    }

    #[inline(always)]
    pub fn set_running(&mut self, id: RequestId) {
        self.slots[id.0 as usize].stage = Stage::Running;
    }

    #[inline(always)]
    pub fn finish(&mut self, id: RequestId, status: Status) {
        self.end(id, Stage::Done, status);
    }

    #[inline(always)]
    fn end(&mut self, id: RequestId, stage: Stage, status: Status) {
        let slot = &mut self.slots[id.0 as usize];
        (slot.stage, slot.status) = (stage, status);
        if slot.is_released {
            std::hint::cold_path();
            self.free(id);
        }
    }

    pub fn finish_send(&mut self, id: RequestId, status: Status) {
        self.slots[id.0 as usize].send = None;
        self.sending -= 1;
        self.end(id, Stage::Sent, status);
    }

    pub fn fail(&mut self, id: RequestId, error: Error) {
        self.finish(id, Status::EMPTY);
        if let slot @ Slot { stage: Stage::Done, .. } = &mut self.slots[id.0 as usize] {
            (slot.stage, slot.error) = (Stage::Failed, Some(error));
        }
    }

    /// How a request ended, if it has.
    pub fn peek(&self, id: RequestId) -> Option<Result<Status>> {
        match self.stage(id) {
            Ok(Stage::Done | Stage::Sent) => Some(Ok(self.slots[id.0 as usize].status)),
            Ok(Stage::Failed) => self.slots[id.0 as usize].error.clone().map(Err),
            Ok(_) => None,
            Err(error) => Some(Err(error)),
        }
    }

    /// Whether [`take`](Self::take) would give `None`.
    #[inline(always)]
    pub fn is_pending(&self, id: RequestId) -> bool {
        matches!(
            self.slots.get(id.0 as usize),
            Some(Slot { stage: Stage::Posted(_) | Stage::Sending | Stage::Running, is_released: false, .. })
        )
    }

    /// Frees a request that has ended, and says how it did.
    #[inline(always)]
    pub fn take(&mut self, id: RequestId) -> Option<Result<Status>> {
        match self.take_done(id, |_| true) {
            Some(status) => Some(Ok(status)),
            None => (!self.is_pending(id)).then(|| Err(self.take_error(id))),
        }
    }

    /// Frees a request that has ended well, if its status passes `test`.
    #[inline(always)]
    pub fn take_done(&mut self, id: RequestId, test: impl FnOnce(&Status) -> bool) -> Option<Status> {
        let slot = self
            .slots
            .get_mut(id.0 as usize)
            .filter(|slot| matches!(slot.stage, Stage::Done | Stage::Sent) && test(&slot.status))?;
        slot.stage = Stage::Free { next: std::mem::replace(&mut self.free, id.0) };
        Some(slot.status)
    }

    #[cold]
    fn take_error(&mut self, id: RequestId) -> Error {
        let error = self.slots.get_mut(id.0 as usize).and_then(|slot| slot.error.take());
        error.inspect(|_| self.free(id)).unwrap_or_else(unknown)
    }

    pub fn release(&mut self, id: RequestId) -> Result<()> {
        self.stage(id)?;
        if self.take(id).is_none() {
            self.slots[id.0 as usize].is_released = true;
        }
        Ok(())
    }

    pub fn has_orphans(&self, counts: impl Fn(Stage) -> bool) -> bool {
        self.slots.iter().any(|slot| slot.is_released && counts(slot.stage))
    }

    fn free(&mut self, id: RequestId) {
        let slot = &mut self.slots[id.0 as usize];
        (slot.stage, slot.is_released) =
            (Stage::Free { next: std::mem::replace(&mut self.free, id.0) }, false);
    }

    pub fn in_use(&self) -> usize {
        self.slots.iter().filter(|slot| !matches!(slot.stage, Stage::Free { .. })).count()
    }
}

#[cold]
fn unknown() -> Error {
    Error::new(ErrorKind::Request, "the request is unknown; it may have been completed or freed already")
}
