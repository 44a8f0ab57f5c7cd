//! Wakes the tasks that await requests. A thread waits for them as any other would, from the first such task on.

use std::collections::HashMap;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::task::Waker;
use std::thread::JoinHandle;

use super::{Engine, Request};
use crate::base::{Error, Result, lock};

/// The running thread, which ends when this is dropped.
pub(super) struct Wakers {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

struct Shared {
    engine: Engine,
    /// `None` tells the thread to end. An entry whose request is gone costs at most a needless wake-up.
    tasks: Mutex<Option<HashMap<Request, Waker>>>,
    has_work: Condvar,
}

impl Engine {
    /// Sees to it that `waker` is woken once `request` has ended, in place of any earlier one.
    pub fn wake_on_end(&self, request: Request, waker: &Waker) -> Result<()> {
        let shared = {
            let mut wakers = lock(&self.wakers);
            if wakers.is_none() {
                *wakers = Some(Wakers::start(self)?);
            }
            Arc::clone(&wakers.as_ref().expect("it was just started").shared)
        };
        // Wakers run the program's code as they are cloned and dropped, so no lock is held then.
        let waker = waker.clone();
        let _earlier = shared.tasks().as_mut().and_then(|tasks| tasks.insert(request, waker));
        shared.has_work.notify_one();
        self.wake();
        Ok(())
    }
}

impl Wakers {
    fn start(engine: &Engine) -> Result<Self> {
        let engine = engine.without_threads();
        let shared =
            Arc::new(Shared { engine, tasks: Mutex::new(Some(HashMap::new())), has_work: Condvar::new() });
        let own = Arc::clone(&shared);
        let thread = tagrail_sys::thread::spawn_without_signals("tagrail-wakers", move || own.serve());
        Ok(Self {
            shared,
            thread: Some(thread.map_err(|cause| Error::system("start the thread that wakes tasks", cause))?),
        })
    }
}

impl Drop for Wakers {
    fn drop(&mut self) {
        let _left = self.shared.tasks().take();
        self.shared.has_work.notify_one();
        self.shared.engine.wake();
        // A waker's panic has been printed.
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

impl Shared {
    fn tasks(&self) -> MutexGuard<'_, Option<HashMap<Request, Waker>>> {
        lock(&self.tasks)
    }

    fn serve(&self) {
        let is_idle = |tasks: &mut Option<HashMap<_, _>>| tasks.as_ref().is_some_and(HashMap::is_empty);
        while self
            .has_work
            .wait_while(self.tasks(), is_idle)
            .unwrap_or_else(PoisonError::into_inner)
            .is_some()
        {
            // Each task learns of a failure as it polls.
            let all = |_| self.tasks().iter_mut().flat_map(HashMap::drain).map(|(_, waker)| waker).collect();
            let due = self.engine.wait_until(|| Ok(self.take_due())).unwrap_or_else(all);
            due.into_iter().for_each(Waker::wake);
        }
    }

    /// The wakers of requests that have ended; `None` if the wait must go on.
    fn take_due(&self) -> Option<Vec<Waker>> {
        let mut tasks = self.tasks();
        let Some(tasks) = tasks.as_mut() else { return Some(Vec::new()) };
        let ended = tasks.extract_if(|&request, _| self.engine.has_ended(request));
        Some(ended.map(|(_, waker)| waker).collect::<Vec<_>>()).filter(|due| !due.is_empty())
    }
}
