//! Request handles, and the one step that every wait and test is made of.
//!
//! A request is one of three things. One that was complete from the start is the engine's receipt for it. A plain operation
//! in flight is the engine's own name for it, and costs no allocation. The rest are [`Tracked`] objects.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::collections::BTreeSet;
use std::ffi::c_int;
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use boxcar::buckets::{Buckets, Index, MaybeZeroable, buckets_for_index_bits};
use tagrail::base::{Error, ErrorKind};
use tagrail::engine::{Engine, Receipt, Request, Sending};
use tagrail::tagged;

use super::tracked::Tracked;
use super::{lock, orphans};
use crate::abi::*;
use crate::failure::{Failure, Result};

/// A receive from `MPI_PROC_NULL`. The handles of its kind below it are receipts.
pub const FROM_NOBODY: RequestHandle = CompleteHandle::with_payload(RECEIPTS as u32).cast();
const RECEIPTS: usize = (1 << PAYLOAD_BITS) - 1;

/// The receipts whose sends were cancelled. A handle cannot say so, since the program may hold copies of it.
static RECALLED: Mutex<BTreeSet<u32>> = Mutex::new(BTreeSet::new());
static HAS_RECALLED: AtomicBool = AtomicBool::new(false);

/// What a status will say.
#[derive(Clone, Copy)]
pub struct Report {
    pub source: c_int,
    pub tag: c_int,
    pub bytes: usize,
    pub cancelled: bool,
}

impl Report {
    pub const EMPTY: Self = Self { source: MPI_ANY_SOURCE, tag: MPI_ANY_TAG, bytes: 0, cancelled: false };
    pub const NOBODY: Self = Self { source: MPI_PROC_NULL, ..Self::EMPTY };

    #[inline]
    pub fn new(source: c_int, status: tagged::Status) -> Self {
        Self { source, tag: status.tag as c_int, bytes: status.bytes, cancelled: status.cancelled }
    }

    #[inline]
    pub fn store(self, status: Option<&Status>) {
        if let Some(status) = status {
            status.source.set(self.source);
            status.tag.set(self.tag);
            status.set_length(self.bytes, self.cancelled);
        }
    }
}

/// What the engine does not know of a direct request: its communicator above its source's rank.
#[derive(Default)]
struct Note(AtomicU64);

// SAFETY: zero is a valid integer.
unsafe impl MaybeZeroable for Note {
    fn zeroable() -> bool {
        true
    }
}

/// Requests are numbered from 0, and the first ones' notes are quicker to reach.
static FIRST_NOTES: [Note; 4096] = [const { Note(AtomicU64::new(0)) }; _];
static NOTES: Buckets<Note, { buckets_for_index_bits(PAYLOAD_BITS + 1) }> = Buckets::new();

#[inline]
fn note_of(bits: u32) -> (CommHandle, c_int) {
    let note = FIRST_NOTES.get(bits as usize).or_else(|| NOTES.get(Index::new_saturating(bits as usize)));
    let note = note.map_or(0, |note| note.0.load(Relaxed));
    (Handle::new((note >> 32) as u32), note as c_int)
}

#[inline(never)]
fn later_note(bits: u32) -> &'static Note {
    NOTES.get_or_alloc(Index::new_saturating(bits as usize))
}

/// The handle for an operation in flight on `comm`. Its status will name `source`; for `MPI_ANY_SOURCE`,
/// the sender's rank in the job.
#[inline]
pub fn direct(request: Request, comm: CommHandle, source: c_int) -> RequestHandle {
    let note = FIRST_NOTES.get(request.to_bits() as usize).unwrap_or_else(|| later_note(request.to_bits()));
    note.0.store(u64::from(comm.bits()) << 32 | u64::from(source.cast_unsigned()), Relaxed);
    DirectHandle::with_payload(request.to_bits()).cast()
}

/// The handle for an operation whose status says nothing, and which may be complete already.
#[inline]
pub fn started(request: Option<Request>, comm: CommHandle) -> RequestHandle {
    sending(request.map_or(Sending::Gone(Receipt::VOID), Sending::Going), comm)
}

/// The handle for a send.
#[inline(always)]
pub fn sending(sending: Sending, comm: CommHandle) -> RequestHandle {
    match sending {
        Sending::Gone(receipt) => CompleteHandle::with_payload(receipt.0).cast(),
        Sending::Going(request) => direct(request, comm, MPI_UNDEFINED),
    }
}

/// How far [`settle`] goes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Step {
    /// Only finds out whether it is complete.
    Look,
    /// Also describes it, but changes nothing.
    Peek,
    /// Ends the request if it is complete.
    Take,
    /// Waits for the request, and ends it.
    Wait,
}

impl Step {
    #[inline(always)]
    pub fn ends(self) -> bool {
        matches!(self, Self::Take | Self::Wait)
    }
}

pub enum State {
    /// Null, or persistent and not started.
    Inactive,
    Pending,
    Complete(Result),
}

/// Ends a plain request that has ended well and whose status nobody reads, and says whether it did.
#[inline(always)]
pub fn end_quietly(engine: &Engine, handle: &Cell<RequestHandle>) -> bool {
    let is_ended = match direct_bits(handle.get()) {
        Some(bits) => engine.discard_directly(Request::from_bits(bits)),
        None => receipt(handle.get()).is_some() && !HAS_RECALLED.load(Relaxed),
    };
    if is_ended {
        handle.set(MPI_REQUEST_NULL);
    }
    is_ended
}

/// Fills `status` unless the request is pending. An error means that the handle is not valid.
#[inline(always)]
pub fn settle(
    engine: &Engine,
    handle: &Cell<RequestHandle>,
    step: Step,
    status: Option<&Status>,
) -> Result<State> {
    let outcome = if let Some(receipt) = receipt(handle.get()) {
        let cancelled = HAS_RECALLED.load(Relaxed) && was_recalled(receipt, step);
        Report { cancelled, ..Report::EMPTY }.store(status);
        Ok(())
    } else if let Some(bits) = direct_bits(handle.get()) {
        // Once the request ends, another thread may get its slot and write its own note.
        let (request, note) = (Request::from_bits(bits), status.map(|_| note_of(bits)));
        let found = match step {
            Step::Look | Step::Peek => engine.peek(request),
            Step::Take => engine.take(request),
            Step::Wait => engine.wait(request).map(Some),
        };
        let checked = match found {
            Ok(None) => return Ok(State::Pending),
            Ok(Some(found)) => {
                if let Some((_, source)) = note {
                    let source = if source == MPI_ANY_SOURCE { found.source.0.cast_signed() } else { source };
                    Report::new(source, found).store(status);
                }
                found.check().map(drop)
            }
            Err(error) if error.kind() == ErrorKind::Request => return Err(error.into()),
            Err(error) => Err(error),
        };
        checked.map_err(|error| blame(error, bits, note))
    } else {
        return settle_rare(engine, handle, step, status);
    };
    if step.ends() {
        handle.set(MPI_REQUEST_NULL);
    }
    Ok(State::Complete(outcome))
}

#[inline(always)]
fn receipt(handle: RequestHandle) -> Option<Receipt> {
    let number = handle.word().wrapping_sub(CompleteHandle::with_payload(0).word());
    (number < RECEIPTS).then_some(Receipt(number as u32))
}

#[cold]
#[inline(never)]
fn was_recalled(receipt: Receipt, step: Step) -> bool {
    let mut recalled = lock(&RECALLED);
    let is_among = if step.ends() { recalled.remove(&receipt.0) } else { recalled.contains(&receipt.0) };
    HAS_RECALLED.store(!recalled.is_empty(), Relaxed);
    is_among
}

/// The request's object, if it has one.
pub fn tracked(handle: RequestHandle) -> Result<Option<&'static Tracked>> {
    let is_plain = direct_bits(handle).is_some() || CompleteHandle::payload(handle.cast()).is_some();
    (!is_plain).then(|| Tracked::get(handle)).transpose()
}

#[inline]
fn direct_bits(handle: RequestHandle) -> Option<u32> {
    DirectHandle::payload(handle.cast())
}

#[cold]
#[inline(never)]
fn blame(error: Error, bits: u32, note: Option<(CommHandle, c_int)>) -> Failure {
    Failure::from(error).on(note.unwrap_or_else(|| note_of(bits)).0)
}

#[inline(never)]
fn settle_rare(
    engine: &Engine,
    handle: &Cell<RequestHandle>,
    step: Step,
    status: Option<&Status>,
) -> Result<State> {
    let (state, is_spent) = match handle.get() {
        MPI_REQUEST_NULL => (State::Inactive, false),
        FROM_NOBODY => {
            Report::NOBODY.store(status);
            (State::Complete(Ok(())), true)
        }
        handle => {
            let tracked = Tracked::get(handle)?;
            (tracked.settle(engine, step, status), !tracked.is_persistent())
        }
    };
    match state {
        State::Complete(outcome) if is_spent && step.ends() => {
            Ok(State::Complete(free(engine, handle).and(outcome)))
        }
        State::Inactive => {
            store_empty(status);
            Ok(state)
        }
        _ => Ok(state),
    }
}

/// The status of no request at all.
pub fn store_empty(status: Option<&Status>) {
    Report::EMPTY.store(status);
    status.inspect(|status| status.error.set(MPI_SUCCESS));
}

pub fn cancel(engine: &Engine, handle: RequestHandle) -> Result {
    match (direct_bits(handle), receipt(handle)) {
        (Some(bits), _) if note_of(bits).1 == MPI_UNDEFINED => {
            engine.cancel_send(Request::from_bits(bits))?
        }
        (Some(bits), _) => engine.cancel(Request::from_bits(bits))?,
        (_, Some(receipt)) if engine.recall(Sending::Gone(receipt))? => {
            let mut recalled = lock(&RECALLED);
            recalled.insert(receipt.0);
            HAS_RECALLED.store(true, Relaxed);
        }
        _ => tracked(handle)?.map_or(Ok(()), |tracked| tracked.cancel(engine))?,
    }
    Ok(())
}

/// Forgets the request. Its operation goes on.
pub fn free(engine: &Engine, handle: &Cell<RequestHandle>) -> Result {
    if let Some(receipt) = receipt(handle.get()).filter(|_| HAS_RECALLED.load(Relaxed)) {
        was_recalled(receipt, Step::Take);
    }
    let outcome = match direct_bits(handle.get()) {
        Some(bits) => orphans::adopt(engine, Request::from_bits(bits), note_of(bits).0),
        None => tracked(handle.get())?.map_or(Ok(()), |_| Tracked::free(engine, handle.get())),
    };
    handle.set(MPI_REQUEST_NULL);
    outcome
}

pub fn start(engine: &Engine, handle: RequestHandle) -> Result {
    tracked(handle)?.ok_or_else(Tracked::not_persistent)?.start(engine)
}
