//! Coordinated checkpoints: when one is due, the program's hooks, and whose turn it is to work on one.
//!
//! After each step that can fail, the ranks agree on its outcome, so all return the same error and can go on.

mod council;
mod cut;
mod restore;
mod save;

use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::Receiver;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard};
use std::time::Instant;

use council::Council;
pub use save::Pace;

use super::Engine;
use crate::base::{ContextId, Error, ErrorKind, Peer, Result, Settings, lock};
use crate::checkpoint::{Directory, Roll, fault};
use crate::comm::{Comm, Members};
use crate::datatype::Operator;
use crate::group::Group;

/// Whether the signal has come since the last checkpoint.
static IS_ASKED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

/// When a hook runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Moment {
    /// Before a checkpoint. An error calls it off on all ranks.
    Prepare,
    /// After a checkpoint, whether it was taken or not.
    Continue,
    /// After a checkpoint has been restored.
    Restart,
}

/// The program's code, which may communicate.
pub type Hook = Arc<dyn Fn(Moment) -> Result<()> + Send + Sync>;

pub(super) struct Checkpoints {
    /// All ranks, for the program's thread and for the thread that writes.
    everyone: Comm,
    writers: Comm,
    roll: Mutex<Roll>,
    hooks: Mutex<Vec<(String, Hook)>>,
    last: Mutex<Instant>,
    /// Held for the length of a call.
    turn: Mutex<Turn>,
    store: Mutex<Store>,
}

/// A checkpoint in the background.
#[derive(Default)]
struct Turn {
    writer: Option<Receiver<Result<()>>>,
    /// Its error, until the program learns of it.
    failure: Option<Error>,
}

impl Turn {
    fn report(&mut self) -> Result<()> {
        self.failure
            .take()
            .map_or(Ok(()), |error| Err(error.about("the earlier checkpoint in the background failed")))
    }
}

/// What lasts from one call to the next.
#[derive(Default)]
struct Store {
    directory: Option<Directory>,
    /// What a restore would load, once a question has made the ranks choose.
    chosen: Option<Option<restore::Chosen>>,
    /// Why the last restore failed. New checkpoints would push out those that it could not use.
    refusal: Option<Error>,
    /// Whether this run has saved or restored, and so has had the messages of a checkpoint.
    has_run: bool,
    /// Kept, since fresh pages take longer than the copy itself.
    copy: Option<memmap2::MmapMut>,
}

/// Fixes the directory, wherever the program moves later, and listens for the signal.
pub(super) fn prepare(settings: &mut Settings) -> Result<()> {
    let Some(directory) = &mut settings.checkpoint_directory else { return Ok(()) };
    *directory = std::path::absolute(&directory)
        .map_err(|cause| Error::system("find TAGRAIL_CHECKPOINT_DIR", cause))?;
    let listen = |signal| signal_hook::flag::register(signal, Arc::clone(&IS_ASKED));
    let listening = settings.checkpoint_signal.map(listen).transpose();
    listening.map(drop).map_err(|cause| Error::system("handle TAGRAIL_CHECKPOINT_SIGNAL", cause))
}

impl Checkpoints {
    pub fn new(me: Peer, ranks: u32) -> Self {
        let members = Members::within(Group::world(ranks), me).expect("a rank is in its job");
        let [everyone, writers] =
            [ContextId::CHECKPOINT, ContextId::WRITERS].map(|context| Comm::new(context, members.clone()));
        let (roll, hooks, turn, store) = Default::default();
        Self { everyone, writers, roll, hooks, last: Instant::now().into(), turn, store }
    }

    /// Starts a call, once the checkpoint before it has ended.
    fn take_turn(&self) -> Result<MutexGuard<'_, Turn>> {
        let busy = |_| Error::new(ErrorKind::State, "another thread is working on a checkpoint");
        let mut turn = self.turn.try_lock().map_err(busy)?;
        if let Some(writer) = turn.writer.take() {
            turn.failure = writer.recv().unwrap_or_else(|_| Err(fault("its thread panicked"))).err();
        }
        Ok(turn)
    }

    fn hooks(&self) -> Vec<(String, Hook)> {
        lock(&self.hooks).clone()
    }

    fn restart_interval(&self) {
        *lock(&self.last) = Instant::now();
    }
}

/// Runs all of them, even after an error: on other ranks they may be waiting for this one's.
fn run_hooks<'a>(hooks: impl Iterator<Item = &'a (String, Hook)>, moment: Moment) -> Result<()> {
    let failed =
        |name: &str, error: Error| error.about(format_args!("the hook `{name}` failed at {moment:?}"));
    hooks.map(|(name, hook)| hook(moment).map_err(|error| failed(name, error))).fold(Ok(()), Result::and)
}

impl Engine {
    /// Notes a communicator that the program is given, so that a later run finds the messages on it.
    pub fn enrol(&self, comm: &Comm) {
        if self.core.settings.checkpoint_directory.is_some() {
            lock(&self.core.checkpoints.roll).enrol(comm);
        }
    }

    /// Adds, replaces or removes the hook called `name`.
    pub fn set_hook(&self, name: &str, hook: Option<Hook>) {
        let mut hooks = lock(&self.core.checkpoints.hooks);
        let found = hooks.iter().position(|(known, _)| known == name);
        let places = found.map_or(hooks.len()..hooks.len(), |place| place..place + 1);
        hooks.splice(places, hook.map(|hook| (name.to_owned(), hook)));
    }

    /// Whether, on any rank, the interval has passed or the signal has come. All ranks call it.
    pub fn is_checkpoint_due(&self) -> Result<bool> {
        let settings = &self.core.settings;
        let is_due = settings.checkpoint_directory.is_some()
            && (IS_ASKED.load(Relaxed)
                || lock(&self.core.checkpoints.last).elapsed() >= settings.checkpoint_interval);
        Ok(Council::of_program(self).combine(Operator::Max, [is_due.into()])? != [0])
    }

    /// Waits until a checkpoint in the background is durable. Its error is given only once.
    pub fn await_checkpoint(&self) -> Result<()> {
        self.core.checkpoints.take_turn()?.report()
    }

    /// The same, and lets other jobs have the directory.
    pub(super) fn close_checkpoints(&self) -> Result<()> {
        let outcome = self.await_checkpoint();
        *lock(&self.core.checkpoints.store) = Store::default();
        outcome
    }

    fn checkpoint_path(&self) -> Result<&Path> {
        let unset =
            || Error::new(ErrorKind::Setting, "set TAGRAIL_CHECKPOINT_DIR to say where checkpoints go");
        self.core.settings.checkpoint_directory.as_deref().ok_or_else(unset)
    }

    /// For rank 0.
    fn claim_directory<'a>(&self, store: &'a mut Store) -> Result<&'a mut Directory> {
        let directory =
            store.directory.take().map_or_else(|| Directory::claim(self.checkpoint_path()?), Ok)?;
        Ok(store.directory.insert(directory))
    }
}
