//! Operations whose requests the program has freed, for which the end of a communicator or a session must wait.

use std::sync::Mutex;

use tagrail::base::{ContextId, ErrorKind, LANES};
use tagrail::engine::{Engine, Request};

use super::lock;
use crate::abi::*;
use crate::failure::Result;

/// A list for each lane, so that a sweep stays out of other threads' lanes.
static LISTS: [Mutex<List>; LANES] = [const { Mutex::new(List { orphans: Vec::new(), sweep_at: 0 }) }; _];

struct List {
    orphans: Vec<Orphan>,
    /// At this length, those that have ended are dropped. It is about twice what the last sweep left.
    sweep_at: usize,
}

impl List {
    fn sweep(&mut self, engine: &Engine) {
        self.orphans.retain(|orphan| matches!(engine.take(orphan.request), Ok(None)));
        self.sweep_at = 2 * self.orphans.len() + 16;
    }
}

pub struct Orphan {
    request: Request,
    pub context: ContextId,
    /// Null in the world model.
    pub session: SessionHandle,
}

/// Takes over a request of `comm`. Nobody hears how it ends.
pub fn adopt(engine: &Engine, request: Request, comm: CommHandle) -> Result {
    match engine.take(request) {
        Ok(None) => {}
        Err(error) if error.kind() == ErrorKind::Request => return Err(error.into()),
        _ => return Ok(()),
    }
    // A window's access is waited for by its epoch.
    let Some(comm) = comm.legacy() else { return Ok(engine.release(request)?) };
    let mut list = lock(&LISTS[comm.context.lane().index()]);
    if list.orphans.len() >= list.sweep_at {
        list.sweep(engine);
    }
    list.orphans.push(Orphan { request, context: comm.context, session: comm.session });
    Ok(())
}

/// Drops those that have ended.
pub fn sweep(engine: &Engine) {
    LISTS.iter().for_each(|list| lock(list).sweep(engine));
}

/// Waits for those that `is_meant`.
pub fn wait(engine: &Engine, is_meant: impl Fn(&Orphan) -> bool) {
    remove(is_meant).for_each(|request| _ = engine.wait(request));
}

/// Leaves those that `is_meant` to the engine.
pub fn release(engine: &Engine, is_meant: impl Fn(&Orphan) -> bool) {
    remove(is_meant).for_each(|request| _ = engine.release(request));
}

/// No lock is held between its items.
fn remove(is_meant: impl Fn(&Orphan) -> bool) -> impl Iterator<Item = Request> {
    LISTS.iter().flat_map(move |list| -> Vec<_> {
        lock(list).orphans.extract_if(.., |orphan| is_meant(orphan)).map(|orphan| orphan.request).collect()
    })
}
