//! Lends the program's memory to the engine. There is one rule: memory goes
//! back to the program only once the engine has waited for its operation or abandoned it.
#![allow(unsafe_code)]

use std::alloc::Allocator;
use std::cell::RefCell;
use std::marker::PhantomData;
use std::mem::{ManuallyDrop, MaybeUninit};
use std::task::Waker;

use bytemuck::Pod;
use slab::Slab;

use super::memory::{Borrowed, Data, Room};
use super::{Mode, Receivable, Sendable};
use crate::base::{Error, Result};
use crate::collective::{Exchange, Gift};
use crate::comm::Comm;
use crate::datatype::Source;
use crate::engine::{Engine, Message, Request, Sending};
use crate::tagged::{self, Envelope, Pattern, Status};

/// The engine's mode, unless the send is buffered.
#[inline(always)]
fn protocol(mode: Mode) -> Option<tagged::Mode> {
    match mode {
        Mode::Standard | Mode::Ready => Some(tagged::Mode::Standard),
        Mode::Synchronous => Some(tagged::Mode::Synchronous),
        Mode::Buffered => None,
    }
}

fn send_copy(engine: &Engine, to: Envelope, data: Source) -> Result<()> {
    if let Sending::Going(copy) = engine.send_copy(to, data)? { engine.release(copy) } else { Ok(()) }
}

#[inline]
pub(super) fn send(engine: &Engine, to: Envelope, data: impl Data, mode: Mode) -> Result<()> {
    // SAFETY: the send ends in this call.
    let data = unsafe { data.source() };
    match protocol(mode) {
        Some(mode) => engine.send(to, data, mode),
        None => send_copy(engine, to, data),
    }
}

#[inline]
pub(super) fn receive(engine: &Engine, from: Pattern, mut into: impl Room) -> Result<Status> {
    // SAFETY: the receive ends in this call.
    engine.receive(from, unsafe { into.target() })
}

/// Runs a neighbourhood collective. If `is_same`, all neighbours get the one slice of `data`.
pub(super) fn exchange<T: Pod>(
    engine: &Engine,
    comm: &Comm,
    data: &[&[T]],
    into: &mut [&mut [T]],
    is_same: bool,
) -> Result<()> {
    let routes @ [out, back] = crate::topology::routes(comm)?;
    // SAFETY: the collective ends in this call.
    let (mut data, into) =
        unsafe { (data.iter().map(|data| data.source()), into.iter_mut().map(|into| into.target())) };
    let data = match is_same {
        true => Gift::Same(data.next().unwrap_or(Source::EMPTY)),
        false => Gift::Each(out.share(data, size_of::<T>())?),
    };
    engine.exchange(comm, Exchange { routes, data, into: back.share(into, size_of::<T>())? })
}

/// What a receive takes.
pub(super) enum Wanted {
    Matching(Pattern),
    Claimed(Message),
}

/// A buffer and the operation that uses it.
pub(super) struct Loan<'a, B> {
    engine: &'a Engine,
    /// `None` if the operation ended as it started.
    request: Option<Request>,
    /// Always there. The wrapper keeps a move from asserting that nothing else uses the memory.
    buffer: MaybeUninit<B>,
    /// For a slice, the scope's entry for the request.
    entry: Option<(&'a Ledger, usize)>,
}

// SAFETY: a vector's loan has no entry, and the engine serves any thread.
unsafe impl<T: Send, A: Allocator + Send> Send for Loan<'_, Vec<T, A>> {}
// SAFETY: a shared loan gives no way to its buffer or its entry.
unsafe impl<B> Sync for Loan<'_, B> {}

impl<'a, T, A: Allocator + 'static> Loan<'a, Vec<T, A>> {
    #[inline]
    pub fn send(engine: &'a Engine, to: Envelope, data: Vec<T, A>, mode: Mode) -> Result<Self>
    where
        T: Sendable,
    {
        // SAFETY: the items do not move with the vector, and are freed only by the loan's end or drop. If it
        // is forgotten, so is an allocator that borrows nothing.
        unsafe { Self::new(engine, data).sending(to, mode) }
    }

    #[inline]
    pub fn receive(engine: &'a Engine, wanted: Wanted, into: Vec<T, A>) -> Result<Self>
    where
        T: Receivable,
    {
        // SAFETY: as above.
        unsafe { Self::new(engine, into).receiving(wanted) }
    }

    /// Moves the vector and its operation to a new loan, and leaves an empty one that has ended.
    pub fn take(&mut self) -> Self
    where
        A: Clone,
    {
        // SAFETY: the buffer is there, and its allocator is no part of what is on loan.
        let allocator = unsafe { self.buffer.assume_init_ref() }.allocator().clone();
        std::mem::replace(self, Self::new(self.engine, Vec::new_in(allocator)))
    }
}

impl<'a, B> Loan<'a, B> {
    #[inline(always)]
    fn new(engine: &'a Engine, buffer: B) -> Self {
        Self { engine, request: None, buffer: MaybeUninit::new(buffer), entry: None }
    }

    /// # Safety
    /// The buffer's items must stay as they are until the request ends, even if the loan is forgotten.
    #[inline(always)]
    unsafe fn sending(mut self, to: Envelope, mode: Mode) -> Result<Self>
    where
        B: Data,
    {
        // SAFETY: the caller's promise, and the buffer is there.
        let data = unsafe { self.buffer.assume_init_ref().source() };
        match protocol(mode) {
            Some(mode) => self.request = self.engine.start_send(to, data, mode)?,
            None => send_copy(self.engine, to, data)?,
        }
        Ok(self)
    }

    /// # Safety
    /// Nothing may use the buffer's items until the request ends, even if the loan is forgotten.
    #[inline(always)]
    unsafe fn receiving(mut self, wanted: Wanted) -> Result<Self>
    where
        B: Room,
    {
        // SAFETY: the caller's promise, and the buffer is there.
        let into = unsafe { self.buffer.assume_init_mut().target() };
        self.request = Some(match wanted {
            Wanted::Matching(pattern) => self.engine.post_receive(pattern, into)?,
            Wanted::Claimed(message) => self.engine.receive_claimed(message, into)?,
        });
        Ok(self)
    }

    /// Whether `end` would return at once.
    #[inline]
    pub fn is_done(&self) -> bool {
        self.request.is_none_or(|request| self.engine.has_ended(request))
    }

    pub fn wake_on_end(&self, waker: &Waker) -> Result<()> {
        self.request.map_or(Ok(()), |request| self.engine.wake_on_end(request, waker))
    }

    pub fn cancel(&self) -> Result<()> {
        self.request.map_or(Ok(()), |request| self.engine.cancel(request))
    }

    /// Waits, and gives the buffer back.
    #[inline(always)]
    pub fn end(self) -> (B, Result<Status>) {
        let loan = ManuallyDrop::new(self);
        let outcome = loan.request.map_or(Ok(Status::EMPTY), |request| loan.engine.wait(request));
        if let Some((ledger, key)) = loan.entry {
            ledger.borrow_mut().remove(key);
        }
        // SAFETY: the buffer is there, the operation has ended, and the loan is not dropped.
        (unsafe { loan.buffer.assume_init_read() }, outcome.and_then(Status::check))
    }
}

impl<B> Drop for Loan<'_, B> {
    #[inline(always)]
    fn drop(&mut self) {
        if let (Some(request), None) = (self.request, self.entry) {
            self.engine.abandon(request);
        }
        // SAFETY: the buffer is there. A vector's operation was just abandoned, and a slice frees nothing.
        unsafe { self.buffer.assume_init_drop() }
    }
}

/// The requests that a scope still answers for.
type Ledger = RefCell<Slab<Request>>;

thread_local! {
    /// The empty ledgers of this thread's earlier scopes, so that a later one need not allocate.
    static SPARE_LEDGERS: RefCell<Vec<Slab<Request>>> = const { RefCell::new(Vec::new()) };
}

/// The stretch of a program in which requests may borrow slices; see
/// [`Communicator::scope`](super::Communicator::scope).
pub struct Scope<'s, 'env: 's> {
    engine: &'s Engine,
    ledger: Ledger,
    /// As in `std::thread::Scope`: neither lifetime can shrink, so a slice must outlive the whole scope.
    lifetimes: PhantomData<(&'s mut &'s (), &'env mut &'env ())>,
}

impl<'s, 'env> Scope<'s, 'env> {
    #[inline]
    pub(super) fn run<T, E: From<Error>>(
        engine: &'env Engine,
        body: impl for<'any> FnOnce(&'any Scope<'any, 'env>) -> Result<T, E>,
    ) -> Result<T, E> {
        let scope = Scope { engine, ledger: Ledger::default(), lifetimes: PhantomData };
        let _exit = Exit(engine, &scope.ledger);
        let value = body(&scope)?;
        let mut ledger = scope.ledger.borrow_mut();
        let mut key = 0;
        while !ledger.is_empty() {
            if let Some(&request) = ledger.get(key) {
                let outcome = engine.wait(request);
                ledger.remove(key);
                outcome?.check()?;
            }
            key += 1;
        }
        Ok(value)
    }

    #[inline]
    pub(super) fn send<B: Data + Borrowed<'s>>(
        &'s self,
        to: Envelope,
        data: B,
        mode: Mode,
    ) -> Result<Loan<'s, B>> {
        // SAFETY: `data` is borrowed until the scope's exit, which ends every request in the ledger.
        unsafe { Loan::new(self.engine, data).sending(to, mode) }.map(|loan| self.enter(loan))
    }

    #[inline]
    pub(super) fn receive<B: Room + Borrowed<'s>>(&'s self, wanted: Wanted, into: B) -> Result<Loan<'s, B>> {
        // SAFETY: as above.
        unsafe { Loan::new(self.engine, into).receiving(wanted) }.map(|loan| self.enter(loan))
    }

    #[inline(always)]
    fn enter<B>(&'s self, mut loan: Loan<'s, B>) -> Loan<'s, B> {
        if let Some(request) = loan.request {
            let mut ledger = self.ledger.borrow_mut();
            if ledger.capacity() == 0 {
                *ledger = SPARE_LEDGERS
                    .try_with(|spare| spare.borrow_mut().pop())
                    .ok()
                    .flatten()
                    .unwrap_or_default();
            }
            loan.entry = Some((&self.ledger, ledger.insert(request)));
        }
        loan
    }
}

/// Abandons what is left of a scope, however that is left.
struct Exit<'a>(&'a Engine, &'a Ledger);

impl Drop for Exit<'_> {
    #[inline]
    fn drop(&mut self) {
        let mut ledger = self.1.take();
        if ledger.capacity() > 0 {
            ledger.drain().for_each(|request| self.0.abandon(request));
            _ = SPARE_LEDGERS.try_with(|spare| spare.borrow_mut().push(ledger));
        }
    }
}
