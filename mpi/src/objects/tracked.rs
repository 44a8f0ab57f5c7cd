//! Requests that need an object: persistent ones, and those that are more than one request of the engine.

use std::sync::Mutex;

use tagrail::engine::{Engine, Request};
use tagrail::group::Group;

use super::communicator::rank_in;
use super::lock;
use super::registry::Registry;
use super::request::{Report, State, Step};
use crate::abi::*;
use crate::failure::{Failure, Result, failure};

static TRACKED: Registry<Tracked, RequestHandle> =
    Registry::new("request", MPI_ERR_REQUEST, MPI_REQUEST_NULL);

type Start = Box<dyn Fn(&Engine) -> Result<Activity> + Send + Sync>;
type Condition = Box<dyn FnMut(&Engine) -> tagrail::base::Result<bool> + Send>;

pub struct Tracked {
    comm: CommHandle,
    /// Makes it persistent.
    start: Option<Start>,
    activity: Mutex<Option<Activity>>,
}

/// One run of a request. Each part goes once it has ended, and the run is complete when none is left.
#[derive(Default)]
pub struct Activity {
    send: Option<Request>,
    /// With the group that names its source, which so outlives the communicator.
    receive: Option<(Request, Group)>,
    condition: Option<Condition>,
    report: Option<Report>,
    error: Option<tagrail::base::Error>,
}

impl Activity {
    pub fn and_send(self, send: Option<Request>) -> Self {
        Self { send, ..self }
    }

    /// With no request, a receive from `MPI_PROC_NULL`.
    pub fn receive(request: Option<Request>, group: &Group) -> Self {
        let receive = request.map(|request| (request, group.clone()));
        Self { receive, report: Some(Report::NOBODY), ..Self::default() }
    }

    pub fn until(condition: impl FnMut(&Engine) -> tagrail::base::Result<bool> + Send + 'static) -> Self {
        Self { condition: Some(Box::new(condition)), ..Self::default() }
    }

    fn requests(&self) -> impl Iterator<Item = Request> {
        self.send.into_iter().chain(self.receive.as_ref().map(|(request, _)| *request))
    }

    /// Collects the parts that have ended, and says whether all have.
    fn advance(&mut self, engine: &Engine) -> bool {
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
            && !matches!(outcome, Ok(false))
        {
            self.condition = None;
            note(outcome.map(drop));
        }
        self.requests().next().is_none() && self.condition.is_none()
    }
}

impl Tracked {
    pub fn once(comm: CommHandle, activity: Activity) -> Result<RequestHandle> {
        TRACKED.insert(Self { comm, start: None, activity: Mutex::new(Some(activity)) })
    }

    pub fn persistent(
        comm: CommHandle,
        start: impl Fn(&Engine) -> Result<Activity> + Send + Sync + 'static,
    ) -> Result<RequestHandle> {
        TRACKED.insert(Self { comm, start: Some(Box::new(start)), activity: Mutex::new(None) })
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
        let look = || {
            let mut slot = lock(&self.activity);
            let Some(activity) = slot.as_mut() else { return Some(State::Inactive) };
            if !activity.advance(engine) {
                return None;
            }
            activity.report.unwrap_or(Report::EMPTY).store(status);
            let state = self.complete(activity.error.clone());
            slot.take_if(|_| step != Step::Peek);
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
        let activity = lock(&self.activity);
        Ok(activity.iter().flat_map(Activity::requests).try_for_each(|request| engine.cancel(request))?)
    }

    pub fn free(engine: &Engine, handle: RequestHandle) -> Result {
        let activity = lock(&TRACKED.remove(handle)?.activity).take();
        Ok(activity.iter().flat_map(Activity::requests).try_for_each(|request| engine.release(request))?)
    }
}
