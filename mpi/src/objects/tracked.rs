//! Requests that need an object: persistent ones, and those that are more than one request of the engine.

use std::sync::{Arc, Mutex};

use tagrail::engine::{Engine, Partitioned, Receipt, Request, Sending};
use tagrail::group::Group;

use super::communicator::rank_in;
use super::generalized::{Callbacks, Generalized};
use super::registry::Registry;
use super::request::{Report, State, Step};
use super::{lock, orphans};
use crate::abi::*;
use crate::failure::{Failure, Result, failure};

static TRACKED: Registry<Tracked, RequestHandle> =
    Registry::new("request", MPI_ERR_REQUEST, MPI_REQUEST_NULL);

type Start = Box<dyn Fn(&Engine) -> Result<Activity> + Send + Sync>;
type Condition = Box<dyn FnMut(&Engine) -> tagrail::base::Result<Option<Report>> + Send>;
type Recall = Box<dyn FnOnce(&Engine) -> tagrail::base::Result<bool> + Send>;

pub struct Tracked {
    pub comm: CommHandle,
    pub kind: Kind,
    /// Makes it persistent.
    start: Option<Start>,
    activity: Mutex<Option<Activity>>,
}

pub enum Kind {
    Plain,
    Partitioned(Arc<Partitioned>),
    /// It has no activity.
    Generalized(Generalized),
}

/// One run of a request. Each part goes once it has ended, and the run is complete when none is left.
#[derive(Default)]
pub struct Activity {
    send: Option<Request>,
    /// With the group that names its source, which so outlives the communicator.
    receive: Option<(Request, Group)>,
    condition: Option<Condition>,
    /// These two cancel a send that was complete from the start.
    receipt: Option<Receipt>,
    recall: Option<Recall>,
    report: Option<Report>,
    error: Option<tagrail::base::Error>,
}

impl Activity {
    pub fn and_send(self, send: Option<Request>) -> Self {
        Self { send, ..self }
    }

    pub fn send(sending: Sending) -> Self {
        match sending {
            Sending::Gone(receipt) => Self { receipt: Some(receipt), ..Self::default() },
            Sending::Going(request) => Self::default().and_send(Some(request)),
        }
    }

    /// A send that is complete, and that `recall` may yet cancel.
    pub fn sent(recall: impl FnOnce(&Engine) -> tagrail::base::Result<bool> + Send + 'static) -> Self {
        Self { recall: Some(Box::new(recall)), ..Self::default() }
    }

    /// With no request, a receive from `MPI_PROC_NULL`.
    pub fn receive(request: Option<Request>, group: &Group) -> Self {
        let receive = request.map(|request| (request, group.clone()));
        Self { receive, report: Some(Report::NOBODY), ..Self::default() }
    }

    pub fn until(mut condition: impl FnMut(&Engine) -> tagrail::base::Result<bool> + Send + 'static) -> Self {
        Self::reporting(move |engine| Ok(condition(engine)?.then_some(Report::EMPTY)))
    }

    /// Lasts until `condition` gives its status.
    pub fn reporting(
        condition: impl FnMut(&Engine) -> tagrail::base::Result<Option<Report>> + Send + 'static,
    ) -> Self {
        Self { condition: Some(Box::new(condition)), ..Self::default() }
    }

    fn cancel(&mut self, engine: &Engine) -> tagrail::base::Result<()> {
        // An exchange has one status, its receive's, so its send goes on.
        self.send.filter(|_| self.report.is_none()).map(|request| engine.cancel_send(request)).transpose()?;
        self.receive.as_ref().map(|(request, _)| engine.cancel(*request)).transpose()?;
        let recalled = self.receipt.take().map(|receipt| engine.recall(Sending::Gone(receipt)));
        if recalled.or_else(|| self.recall.take().map(|recall| recall(engine))).transpose()? == Some(true) {
            self.report = Some(Report { cancelled: true, ..Report::EMPTY });
        }
        Ok(())
    }

    fn requests(&self) -> impl Iterator<Item = Request> {
        self.send.into_iter().chain(self.receive.as_ref().map(|(request, _)| *request))
    }

    /// Collects the parts that have ended, and says whether all have.
    fn advance(&mut self, engine: &Engine, step: Step) -> bool {
        // A send that is only looked at keeps its request, by which it can still be cancelled.
        if let (Some(request), None, false) = (self.send, self.report, step.ends()) {
            match engine.peek(request) {
                Ok(Some(sent)) if !sent.cancelled => return true,
                Ok(None) => return false,
                _ => {}
            }
        }
        let mut note = |outcome: tagrail::base::Result<()>| self.error = self.error.take().or(outcome.err());
        if let Some(outcome) = self.send.and_then(|request| engine.take(request).transpose()) {
            self.send = None;
            note(outcome.map(|sent| self.report.get_or_insert(Report::EMPTY).cancelled |= sent.cancelled));
        }
        if let Some((request, group)) = &self.receive
            && let Some(outcome) = engine.take(*request).transpose()
        {
            note(outcome.and_then(|status| {
                self.report = Some(Report::new(rank_in(group, status.source), status));
                status.check().map(drop)
            }));
            self.receive = None;
        }
        if let Some(outcome) = self.condition.as_mut().map(|condition| condition(engine))
            && !matches!(outcome, Ok(None))
        {
            self.condition = None;
            note(outcome.map(|report| self.report = self.report.or(report)));
        }
        self.requests().next().is_none() && self.condition.is_none()
    }
}

impl Tracked {
    pub fn once(comm: CommHandle, activity: Activity) -> Result<RequestHandle> {
        TRACKED.insert(Self { comm, kind: Kind::Plain, start: None, activity: Mutex::new(Some(activity)) })
    }

    pub fn persistent(
        comm: CommHandle,
        start: impl Fn(&Engine) -> Result<Activity> + Send + Sync + 'static,
    ) -> Result<RequestHandle> {
        Self::persistent_of(Kind::Plain, comm, start)
    }

    pub fn persistent_of(
        kind: Kind,
        comm: CommHandle,
        start: impl Fn(&Engine) -> Result<Activity> + Send + Sync + 'static,
    ) -> Result<RequestHandle> {
        TRACKED.insert(Self { comm, kind, start: Some(Box::new(start)), activity: Mutex::new(None) })
    }

    pub fn generalized(callbacks: Callbacks) -> Result<RequestHandle> {
        let kind = Kind::Generalized(Generalized::new(callbacks));
        TRACKED.insert(Self { comm: MPI_COMM_NULL, kind, start: None, activity: Mutex::new(None) })
    }

    /// Once it is marked, a waiting thread may free the request under this call.
    pub fn complete_generalized(engine: &Engine, handle: RequestHandle) -> Result {
        match &TRACKED.share(handle)?.kind {
            Kind::Generalized(request) if request.mark_complete(engine)? => {
                TRACKED.remove(handle).and(request.free())
            }
            Kind::Generalized(_) => Ok(()),
            _ => Err(Self::not_generalized()),
        }
    }

    pub fn not_generalized() -> Failure {
        failure!(MPI_ERR_REQUEST, "the request is not from MPI_Grequest_start")
    }

    pub fn get(handle: RequestHandle) -> Result<&'static Self> {
        TRACKED.get(handle)
    }

    pub fn is_persistent(&self) -> bool {
        self.start.is_some()
    }

    pub fn not_persistent() -> Failure {
        failure!(MPI_ERR_REQUEST, "only a persistent request can be started")
    }

    pub fn start(&self, engine: &Engine) -> Result {
        let mut activity = lock(&self.activity);
        let started = match &self.start {
            None => Err(Self::not_persistent()),
            Some(_) if activity.is_some() => {
                Err(failure!(MPI_ERR_REQUEST, "the request is still active; wait for it first"))
            }
            Some(start) => start(engine),
        };
        *activity = Some(started.map_err(|failure| failure.on(self.comm))?);
        Ok(())
    }

    /// The lock is free between looks, so that another thread can cancel.
    pub fn settle(&self, engine: &Engine, step: Step, status: Option<&Status>) -> State {
        if let Kind::Generalized(request) = &self.kind {
            return request.settle(engine, step, status);
        }
        let look = || {
            let mut slot = lock(&self.activity);
            let Some(activity) = slot.as_mut() else { return Some(State::Inactive) };
            if !activity.advance(engine, step) {
                return None;
            }
            activity.report.unwrap_or(Report::EMPTY).store(status);
            let state = self.complete(activity.error.clone());
            slot.take_if(|_| step.ends());
            Some(state)
        };
        match step {
            Step::Wait => engine.wait_until(|| Ok(look())).unwrap_or_else(|error| self.complete(Some(error))),
            _ => look().unwrap_or(State::Pending),
        }
    }

    fn complete(&self, error: Option<tagrail::base::Error>) -> State {
        State::Complete(error.map_or(Ok(()), |error| Err(Failure::from(error).on(self.comm))))
    }

    pub fn cancel(&self, engine: &Engine) -> Result {
        match &self.kind {
            Kind::Generalized(request) => request.cancel(),
            _ => Ok(lock(&self.activity).as_mut().map_or(Ok(()), |activity| activity.cancel(engine))?),
        }
    }

    pub fn free(engine: &Engine, handle: RequestHandle) -> Result {
        if let Kind::Generalized(_) = Self::get(handle)?.kind
            && let Kind::Generalized(request) = &TRACKED.share(handle)?.kind
        {
            return if request.mark_freed()? { TRACKED.remove(handle).and(request.free()) } else { Ok(()) };
        }
        let tracked = TRACKED.remove(handle)?;
        if let Kind::Partitioned(operation) = &tracked.kind {
            operation.abandon(engine);
        }
        let Some(activity) = lock(&tracked.activity).take() else { return Ok(()) };
        activity.requests().try_for_each(|request| orphans::adopt(engine, request, tracked.comm))
    }
}
