//! Generalized requests: operations that the program carries out itself, and describes with callbacks.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

use tagrail::engine::Engine;

use super::request::{self, Report, State, Step};
use crate::abi::*;
use crate::failure::{Code, Failure, Result, ensure};

const COMPLETE: u8 = 1;
const FREED: u8 = 2;

/// The callbacks that a program gives, and its own word for them. No lock is held while one runs.
pub struct Callbacks {
    pub query: Option<GrequestQueryFunction>,
    pub free: Option<GrequestFreeFunction>,
    pub cancel: Option<GrequestCancelFunction>,
    pub extra_state: usize,
}

pub struct Generalized {
    callbacks: Callbacks,
    /// The object goes once it has both marks, which come in either order.
    marks: AtomicU8,
}

/// A callback that is absent succeeds.
fn outcome(name: &str, code: Option<c_int>) -> Result {
    match code {
        None | Some(MPI_SUCCESS) => Ok(()),
        Some(code) => Err(Failure::new(Code::Exact(code), format!("the request's {name} returned {code}"))),
    }
}

impl Generalized {
    pub fn new(callbacks: Callbacks) -> Self {
        Self { callbacks, marks: 0.into() }
    }

    fn is_complete(&self) -> bool {
        self.marks.load(Acquire) & COMPLETE != 0
    }

    /// Says whether the object is now due to go.
    pub fn mark_complete(&self, engine: &Engine) -> Result<bool> {
        let before = self.marks.fetch_or(COMPLETE, AcqRel);
        ensure!(before & COMPLETE == 0, MPI_ERR_REQUEST, "the request is complete already");
        engine.wake();
        Ok(before == FREED)
    }

    /// Says whether the object is now due to go.
    pub fn mark_freed(&self) -> Result<bool> {
        let before = self.marks.fetch_or(FREED, AcqRel);
        ensure!(before & FREED == 0, MPI_ERR_REQUEST, "the request has been freed");
        Ok(before == COMPLETE)
    }

    pub fn settle(&self, engine: &Engine, step: Step, status: Option<&Status>) -> State {
        if step == Step::Wait
            && let Err(error) = engine.wait_until(|| Ok(self.is_complete().then_some(())))
        {
            return State::Complete(Err(error.into()));
        }
        match step {
            _ if !self.is_complete() => State::Pending,
            Step::Look => State::Complete(Ok(())),
            _ => State::Complete(self.query(status)),
        }
    }

    /// The callback gets a status of its own, since the program's may be absent and keeps its error field.
    fn query(&self, status: Option<&Status>) -> Result {
        let mut own = Status::default();
        request::store_empty(Some(&own));
        // SAFETY: the program gave a function of this type, for this state.
        let code =
            self.callbacks.query.map(|query| unsafe { query(self.callbacks.extra_state, &raw mut own) });
        Report {
            source: own.source.get(),
            tag: own.tag.get(),
            bytes: own.bytes(),
            cancelled: own.is_cancelled(),
        }
        .store(status);
        outcome("query_fn", code)
    }

    pub fn cancel(&self) -> Result {
        let (Callbacks { cancel, extra_state, .. }, is_complete) = (&self.callbacks, self.is_complete());
        // SAFETY: as in `query`.
        outcome("cancel_fn", cancel.map(|cancel| unsafe { cancel(*extra_state, is_complete.into()) }))
    }

    /// The last call of a callback.
    pub fn free(&self) -> Result {
        // SAFETY: as in `query`.
        outcome("free_fn", self.callbacks.free.map(|free| unsafe { free(self.callbacks.extra_state) }))
    }
}
