//! Starting, cancelling and freeing requests, and the wait, test and get-status families.
//!
//! `KEEP` tells the last two families apart: get-status leaves a complete request as it is.

use tagrail::engine::Engine;

use super::*;
use crate::failure::{Code, Failure};
use crate::objects::codes;
use crate::objects::generalized::Callbacks;
use crate::objects::request::{self, State, Step, settle};
use crate::objects::tracked::Tracked;

type Requests = [Cell<RequestHandle>];

const fn step(keep: bool) -> Step {
    if keep { Step::Peek } else { Step::Take }
}

/// Looks, and if there is nothing yet, makes progress and looks again.
#[inline(always)]
pub(super) fn try_twice<T>(
    engine: &Engine,
    mut look: impl FnMut() -> Result<Option<T>>,
) -> Result<Option<T>> {
    if let Some(found) = look()? {
        return Ok(Some(found));
    }
    engine.poll()?;
    look()
}

fn block_on<T>(engine: &Engine, mut look: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    engine.wait_until(|| Ok(look().transpose()))?
}

#[inline]
fn list(requests: &Array<RequestHandle>, count: c_int) -> Result<&Requests> {
    requests.cells(argument::count(count, "count")?)
}

/// The outcome of one request, unless it is pending.
#[inline(always)]
fn one(
    engine: &Engine,
    request: &Cell<RequestHandle>,
    step: Step,
    status: Option<&Status>,
) -> Result<Option<Result>> {
    Ok(match settle(engine, request, step, status)? {
        State::Pending => None,
        State::Inactive => Some(Ok(())),
        State::Complete(outcome) => Some(outcome),
    })
}

/// Gathers the failures of a call that fills several statuses. It sets their error fields if there is one.
struct Failures<'a> {
    statuses: &'a [Status],
    first: Option<Failure>,
}

impl Failures<'_> {
    #[inline]
    fn note(&mut self, position: usize, outcome: Result) {
        if outcome.is_err() || self.first.is_some() {
            self.record(position, outcome);
        }
    }

    #[cold]
    #[inline(never)]
    fn record(&mut self, position: usize, outcome: Result) {
        let own = outcome.as_ref().err().map(|failure| codes::record("a request failed", failure));
        if let Some(status) = self.statuses.get(position) {
            status.error.set(own.unwrap_or(MPI_SUCCESS));
        }
        if let (None, Err(mut failure)) = (&self.first, outcome) {
            self.statuses.iter().take(position).for_each(|status| status.error.set(MPI_SUCCESS));
            // Programs compare with the class itself before they read statuses. Without any, the code names the cause.
            let code = if self.statuses.is_empty() { Code::Class } else { Code::Exact };
            (failure.0.code, failure.0.request_code) = (code(MPI_ERR_IN_STATUS), own);
            self.first = Some(failure);
        }
    }

    #[inline]
    fn finish(self) -> Result {
        self.first.map_or(Ok(()), Err)
    }
}

/// What is left after the leading requests that [`request::end_quietly`] ends.
#[inline(never)]
fn end_quietly<'a>(engine: &Engine, requests: &'a Requests) -> &'a Requests {
    let mut rest = requests;
    while let [request, others @ ..] = rest
        && request::end_quietly(engine, request)
    {
        rest = others;
    }
    rest
}

/// Settles all requests, none of which stays pending after `step`.
#[inline(always)]
fn all(engine: &Engine, requests: &Requests, step: Step, statuses: &[Status]) -> Result {
    // MPI asks for this only after a failure, but other libraries always do it, and programs rely on that.
    statuses.iter().for_each(|status| status.error.set(MPI_SUCCESS));
    let mut failures = Failures { statuses, first: None };
    let mut rest = requests;
    loop {
        if statuses.is_empty() && step.ends() {
            rest = end_quietly(engine, rest);
        }
        let [request, others @ ..] = rest else { break };
        let position = requests.len() - rest.len();
        failures.note(position, one(engine, request, step, statuses.get(position))?.unwrap_or(Ok(())));
        rest = others;
    }
    failures.finish()
}

/// The index and outcome of the first complete request; `MPI_UNDEFINED` if none is active.
fn any(
    engine: &Engine,
    requests: &Requests,
    step: Step,
    status: Option<&Status>,
) -> Result<Option<(c_int, Result)>> {
    let mut is_pending = false;
    for (index, request) in (0..).zip(requests) {
        // An inactive request must leave the status alone.
        match settle(engine, request, Step::Look, None)? {
            State::Inactive => {}
            State::Pending => is_pending = true,
            State::Complete(_) => {
                return Ok(one(engine, request, step, status)?.map(|outcome| (index, outcome)));
            }
        }
    }
    if !is_pending {
        request::store_empty(status);
    }
    Ok((!is_pending).then_some((MPI_UNDEFINED, Ok(()))))
}

/// How many requests are complete, and their outcome; `MPI_UNDEFINED` if none is active.
fn some(
    engine: &Engine,
    requests: &Requests,
    step: Step,
    indices: &[Cell<c_int>],
    statuses: &[Status],
) -> Result<Option<(c_int, Result)>> {
    let (mut failures, mut found, mut is_pending) = (Failures { statuses, first: None }, 0, false);
    for (index, request) in (0..).zip(requests) {
        match settle(engine, request, step, statuses.get(found))? {
            State::Inactive => {}
            State::Pending => is_pending = true,
            State::Complete(outcome) => {
                indices[found].set(index);
                failures.note(found, outcome);
                found += 1;
            }
        }
    }
    Ok(match found {
        0 if is_pending => None,
        0 => Some((MPI_UNDEFINED, Ok(()))),
        _ => Some((found as c_int, failures.finish())),
    })
}

fn deliver((number, outcome): (c_int, Result), place: &Cell<c_int>) -> Result {
    place.set(number);
    outcome
}

pub fn wait(request: &Cell<RequestHandle>, status: Option<&Status>) -> Result {
    one(engine()?, request, Step::Wait, status)?.unwrap_or(Ok(()))
}

pub fn waitall(count: c_int, requests: Array<RequestHandle>, statuses: Array<Status>) -> Result {
    let (engine, requests) = (engine()?, list(&requests, count)?);
    all(engine, requests, Step::Wait, statuses.statuses(requests.len())?)
}

pub fn waitany(
    count: c_int,
    requests: Array<RequestHandle>,
    index: &Cell<c_int>,
    status: Option<&Status>,
) -> Result {
    let (engine, requests) = (engine()?, list(&requests, count)?);
    deliver(block_on(engine, || any(engine, requests, Step::Take, status))?, index)
}

pub fn waitsome(
    count: c_int,
    requests: Array<RequestHandle>,
    found: &Cell<c_int>,
    indices: Array<c_int>,
    statuses: Array<Status>,
) -> Result {
    let (engine, requests) = (engine()?, list(&requests, count)?);
    let (indices, statuses) = (indices.cells(requests.len())?, statuses.statuses(requests.len())?);
    // Requests that are complete already must not starve the others. The wait meets a failure again.
    _ = engine.step();
    deliver(block_on(engine, || some(engine, requests, Step::Take, indices, statuses))?, found)
}

pub fn test<const KEEP: bool>(request: &Cell<RequestHandle>, flag: &Flag, status: Option<&Status>) -> Result {
    let engine = engine()?;
    let outcome = try_twice(engine, || one(engine, request, step(KEEP), status))?;
    flag.set(outcome.is_some().into());
    outcome.unwrap_or(Ok(()))
}

pub fn request_get_status(request: RequestHandle, flag: &Flag, status: Option<&Status>) -> Result {
    test::<true>(&Cell::new(request), flag, status)
}

pub fn testall<const KEEP: bool>(
    count: c_int,
    requests: Array<RequestHandle>,
    flag: &Flag,
    statuses: Array<Status>,
) -> Result {
    let (engine, requests) = (engine()?, list(&requests, count)?);
    let (statuses, mut rest) = (statuses.statuses(requests.len())?, requests);
    let complete = try_twice(engine, || {
        while let [first, others @ ..] = rest
            && one(engine, first, Step::Look, None)?.is_some()
        {
            rest = others;
        }
        Ok(rest.is_empty().then_some(()))
    })?;
    flag.set(complete.is_some().into());
    complete.map_or(Ok(()), |()| all(engine, requests, step(KEEP), statuses))
}

pub fn testany<const KEEP: bool>(
    count: c_int,
    requests: Array<RequestHandle>,
    index: &Cell<c_int>,
    flag: &Flag,
    status: Option<&Status>,
) -> Result {
    let (engine, requests) = (engine()?, list(&requests, count)?);
    let found = try_twice(engine, || any(engine, requests, step(KEEP), status))?;
    flag.set(found.is_some().into());
    deliver(found.unwrap_or((MPI_UNDEFINED, Ok(()))), index)
}

pub fn testsome<const KEEP: bool>(
    count: c_int,
    requests: Array<RequestHandle>,
    found: &Cell<c_int>,
    indices: Array<c_int>,
    statuses: Array<Status>,
) -> Result {
    let (engine, requests) = (engine()?, list(&requests, count)?);
    let (indices, statuses) = (indices.cells(requests.len())?, statuses.statuses(requests.len())?);
    // As in `waitsome`.
    _ = engine.step();
    let outcome = try_twice(engine, || some(engine, requests, step(KEEP), indices, statuses))?;
    deliver(outcome.unwrap_or((0, Ok(()))), found)
}

pub fn start(request: &Cell<RequestHandle>) -> Result {
    request::start(engine()?, request.get())
}

pub fn startall(count: c_int, requests: Array<RequestHandle>) -> Result {
    engine()?;
    list(&requests, count)?.iter().try_for_each(start)
}

pub fn cancel(request: &Cell<RequestHandle>) -> Result {
    request::cancel(engine()?, request.get())
}

pub fn request_free(request: &Cell<RequestHandle>) -> Result {
    request::free(engine()?, request)
}

pub fn grequest_start(
    query: Option<GrequestQueryFunction>,
    free: Option<GrequestFreeFunction>,
    cancel: Option<GrequestCancelFunction>,
    extra_state: usize,
    new: &Cell<RequestHandle>,
) -> Result {
    engine()?;
    new.set(Tracked::generalized(Callbacks { query, free, cancel, extra_state })?);
    Ok(())
}

pub fn grequest_complete(request: RequestHandle) -> Result {
    request::tracked(request)?.ok_or_else(Tracked::not_generalized)?;
    Tracked::complete_generalized(engine()?, request)
}

pub fn dump() -> Result {
    // One write, so that the dumps of several ranks do not mix.
    _ = std::io::Write::write_all(&mut std::io::stderr(), engine()?.dump().to_string().as_bytes());
    Ok(())
}
