//! Saving a job, and going on from there in a later run.
#![allow(unsafe_code)]

use std::alloc::Allocator;
use std::collections::BTreeMap;
use std::sync::Arc;

use super::memory::{Data, Room};
use super::plain::Form;
use super::{Moment, Value, World};
use crate::base::{Error, ErrorKind, Result};
use crate::checkpoint::{SavedRegion, check_name};
use crate::datatype::{Source, Target};
use crate::engine::Pace;

/// The values that a checkpoint saves or restores, each under a name. The same name again replaces it.
///
/// ```
/// # tagrail::run(|world| {
/// let (mut step, mut field, mut particles) = (0_u64, [0.0; 100], vec![[0.0_f32; 3]]);
/// let state = tagrail::State::new().value("step", &mut step).slice("field", &mut field).vec("particles", &mut particles);
/// if world.restore(state)? {
///     println!("going on from step {step}");
/// }
/// # tagrail::Result::<()>::Ok(()) }).unwrap();
/// ```
#[doc(alias = "MPIX_Checkpoint_protect")]
#[derive(Default)]
pub struct State<'a>(BTreeMap<String, Box<dyn Part + 'a>>);

trait Part {
    /// # Safety
    /// As [`Data::source`].
    unsafe fn data(&self) -> Source;

    /// Room for `bytes` if it can grow to that, and otherwise what it has.
    ///
    /// # Safety
    /// As [`Room::target`].
    unsafe fn room(&mut self, bytes: Option<usize>) -> Result<Target>;

    /// Ends a restore.
    fn settle(&mut self, _is_restored: bool) {}
}

impl<T: Value> Part for &mut [T] {
    unsafe fn data(&self) -> Source {
        // SAFETY: the caller's promise.
        unsafe { (&**self).source() }
    }

    unsafe fn room(&mut self, _: Option<usize>) -> Result<Target> {
        // SAFETY: the caller's promise.
        Ok(unsafe { self.target() })
    }
}

/// A vector, its length before a restore, and the saved one. It shrinks only once that has worked.
struct Growing<'a, T, A: Allocator>(&'a mut Vec<T, A>, usize, usize);

impl<T: Value, A: Allocator> Part for Growing<'_, T, A> {
    unsafe fn data(&self) -> Source {
        // SAFETY: the caller's promise.
        unsafe { self.0.source() }
    }

    unsafe fn room(&mut self, bytes: Option<usize>) -> Result<Target> {
        let Self(values, before, saved) = self;
        *saved = bytes.and_then(|bytes| bytes.checked_div(Form::received::<T>().bytes())).unwrap_or(*before);
        values
            .try_reserve_exact(saved.saturating_sub(*before))
            .map_err(|_| super::no_room_for::<T>(*saved))?;
        values.resize((*saved).max(*before), T::zeroed());
        // SAFETY: the caller's promise.
        Ok(unsafe { (&mut values[..*saved]).target() })
    }

    fn settle(&mut self, is_restored: bool) {
        self.0.truncate(if is_restored { self.2 } else { self.1 });
    }
}

impl<'a> State<'a> {
    /// No values.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds one value.
    pub fn value<T: Value>(self, name: &str, value: &'a mut T) -> Self {
        self.slice(name, std::slice::from_mut(value))
    }

    /// Adds values whose number is the same in every run.
    pub fn slice<T: Value>(self, name: &str, values: &'a mut [T]) -> Self {
        self.with(name, values)
    }

    /// Adds a vector, which a restore gives its saved length.
    pub fn vec<T: Value, A: Allocator>(self, name: &str, values: &'a mut Vec<T, A>) -> Self {
        let length = values.len();
        self.with(name, Growing(values, length, length))
    }

    fn with(mut self, name: &str, part: impl Part + 'a) -> Self {
        self.0.insert(name.into(), Box::new(part));
        self
    }
}

impl std::fmt::Debug for State<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}

/// Checkpoints in `TAGRAIL_CHECKPOINT_DIR`. All ranks make these calls in the same order, and get the same errors.
impl World<'_> {
    /// Saves `state` and every message that was sent and not yet received, and returns when that is durable.
    ///
    /// # Errors
    /// If any rank has a receive or a collective that it has not waited for, or cannot write. The job can go on,
    /// and the earlier checkpoints stay.
    #[doc(alias = "MPIX_Checkpoint")]
    pub fn checkpoint(&self, state: State) -> Result<()> {
        self.save(Pace::Durable, &state)
    }

    /// The same, but returns once the state is copied, and writes in the background.
    #[doc(alias = "MPIX_Checkpoint_start")]
    pub fn start_checkpoint(&self, state: State) -> Result<()> {
        self.save(Pace::Background, &state)
    }

    fn save(&self, pace: Pace, state: &State) -> Result<()> {
        let region = |(name, part): (&String, &dyn Part)| {
            // SAFETY: the engine has written or copied the values when it returns.
            Ok((check_name(name.as_bytes())?.into(), unsafe { part.data() }))
        };
        self.engine.checkpoint(pace, || state.0.iter().map(|(name, part)| region((name, &**part))).collect())
    }

    /// Waits until a checkpoint in the background is durable. The next checkpoint and the end of
    /// [`run`](crate::run) wait too, and whichever comes first gives its error.
    #[doc(alias = "MPIX_Checkpoint_wait")]
    pub fn await_checkpoint(&self) -> Result<()> {
        self.engine.await_checkpoint()
    }

    /// Loads the newest checkpoint that is whole on every rank, and says whether there was one. Its messages arrive
    /// ahead of all others, so make the communicators again first, in the same order.
    ///
    /// # Errors
    /// If there are checkpoints but none is whole, or the newest is of other regions or another number of ranks.
    /// `state` is then as it was.
    #[doc(alias = "MPIX_Checkpoint_restore")]
    pub fn restore(&self, mut state: State) -> Result<bool> {
        let outcome = self.engine.restore(|saved: &[SavedRegion]| {
            let bytes: BTreeMap<_, _> = saved.iter().map(|region| (&region.name, region.bytes)).collect();
            // SAFETY: the engine has filled the values when it returns.
            let rooms = state
                .0
                .iter_mut()
                .map(|(name, part)| Ok((name.clone(), unsafe { part.room(bytes.get(name).copied()) }?)));
            rooms.collect()
        });
        state.0.values_mut().for_each(|part| part.settle(outcome.is_ok()));
        Ok(outcome? && self.engine.announce_restart().map(|()| true)?)
    }

    /// The length of a region in the checkpoint that [`restore`](Self::restore) would load, if it has that.
    #[doc(alias = "MPIX_Checkpoint_size")]
    pub fn saved_bytes(&self, name: &str) -> Result<Option<usize>> {
        self.engine.saved_bytes(name)
    }

    /// Whether `TAGRAIL_CHECKPOINT_INTERVAL` has passed, or `TAGRAIL_CHECKPOINT_SIGNAL` has reached any rank.
    #[doc(alias = "MPIX_Checkpoint_due")]
    pub fn is_checkpoint_due(&self) -> Result<bool> {
        self.engine.is_checkpoint_due()
    }

    /// Runs `hook` on this rank around each checkpoint, and after a restore. The same name again replaces it.
    #[doc(alias = "MPIX_Checkpoint_hooks")]
    pub fn set_checkpoint_hook<E: std::fmt::Display>(
        &self,
        name: &str,
        hook: impl Fn(Moment) -> Result<(), E> + Send + Sync + 'static,
    ) {
        let hook =
            move |moment| hook(moment).map_err(|why| Error::new(ErrorKind::Checkpoint, why.to_string()));
        self.engine.set_hook(name, Some(Arc::new(hook)));
    }

    /// Removes the hook called `name`.
    pub fn remove_checkpoint_hook(&self, name: &str) {
        self.engine.set_hook(name, None);
    }
}
