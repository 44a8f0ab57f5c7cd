//! The accesses to a window.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::marker::PhantomData;

use bytemuck::Pod;

use crate::api::memory::{Data, Room};
use crate::api::{Number, Reduce, Selection};
use crate::base::{Error, ErrorKind, Result};
use crate::datatype::Element;
use crate::engine::{Engine, Place, Window};
use crate::window::{self, Access, Change};

/// What becomes of a value in a window, atomically.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Update {
    /// It is combined with the given one.
    Reduce(Reduce),
    /// It gives way to the given one.
    #[doc(alias = "MPI_REPLACE")]
    Replace,
    /// It stays, and is only read.
    #[doc(alias = "MPI_NO_OP")]
    Keep,
}

impl From<Reduce> for Update {
    fn from(reduce: Reduce) -> Self {
        Self::Reduce(reduce)
    }
}

impl Update {
    #[inline(always)]
    fn bind<T: Number>(self) -> Result<window::Update> {
        let change = match self {
            Self::Reduce(reduce) => Change::Reduce(reduce.operator()),
            Self::Replace => Change::Replace,
            Self::Keep => Change::Keep,
        };
        window::Update::new(change, T::ELEMENT)
    }
}

/// The stretch of a program in which it may access a [`Window`](super::Window). Each call names a rank and the index
/// of a value there.
///
/// Updates of one value are atomic, and those of one rank keep their order. Puts and gets are neither: they have
/// taken effect after a [`flush`](Self::flush) or the epoch's end, and those that conflict give unspecified values.
///
/// A slice that is given to a `start_` call stays borrowed until then:
/// ```compile_fail,E0503
/// # fn f(window: &mut tagrail::Window<u8>) -> tagrail::Result<u8> {
/// let mut room = [0];
/// window.lock_all(|epoch| {
///     epoch.start_get(1, 0, &mut room)?;
///     Ok(room[0])
/// })
/// # }
/// ```
pub struct Epoch<'e, 'env: 'e, T> {
    engine: &'e Engine,
    core: &'e Window,
    /// As in `std::thread::Scope`, but it stays on one thread.
    marks: PhantomData<(&'e mut &'e (), &'env mut &'env (), Cell<T>)>,
}

/// A rank that no window has stays one.
pub(super) fn narrow(rank: usize) -> u32 {
    rank.try_into().unwrap_or(u32::MAX)
}

impl<'e, T: Pod> Epoch<'e, '_, T> {
    pub(super) fn new(engine: &'e Engine, core: &'e Window) -> Self {
        Self { engine, core, marks: PhantomData }
    }

    /// Starts an access to values in a row, and if it `waits`, returns when its buffers are free.
    #[inline(always)]
    fn access(&self, rank: usize, index: usize, access: Access, waits: bool) -> Result<()> {
        let (rank, displacement) = (narrow(rank), index.try_into().unwrap_or(i64::MAX));
        match self.core.reach(rank, displacement, access.bytes()) {
            Some((control, room)) => access.apply(control, &room.into()),
            None => {
                let place =
                    Place { rank, displacement, count: access.bytes(), datatype: &Element::Byte.into() };
                self.engine.await_errand(self.engine.access(self.core, place, access, waits)?)
            }
        }
    }

    fn access_selected(&self, rank: usize, selection: &Selection<T>, access: Access) -> Result<()> {
        if access.bytes() != selection.datatype.size() {
            return Err(Error::new(ErrorKind::Count, "the slice must have as many values as are selected"));
        }
        let place = Place { rank: narrow(rank), displacement: 0, count: 1, datatype: &selection.datatype };
        self.engine.await_errand(self.engine.access(self.core, place, access, true)?)
    }

    /// Stores `data` from `index`, and returns once it is free again.
    #[doc(alias = "MPI_Put")]
    #[inline]
    pub fn put(&self, rank: usize, index: usize, data: &[T]) -> Result<()> {
        // SAFETY: the call waits for the buffer.
        self.access(rank, index, Access::Put(unsafe { data.source() }), true)
    }

    /// The same without waiting.
    #[doc(alias = "MPI_Rput")]
    #[inline]
    pub fn start_put(&'e self, rank: usize, index: usize, data: &'e [T]) -> Result<()> {
        // SAFETY: it is borrowed until the epoch's end, which waits for it.
        self.access(rank, index, Access::Put(unsafe { data.source() }), false)
    }

    /// Stores `data` in the selected places, and returns once it is free again.
    pub fn put_selected(&self, rank: usize, selection: &Selection<T>, data: &[T]) -> Result<()> {
        // SAFETY: the call waits for the buffer.
        self.access_selected(rank, selection, Access::Put(unsafe { data.source() }))
    }

    /// Fills `into` with the values from `index`.
    #[doc(alias = "MPI_Get")]
    #[inline]
    pub fn get(&self, rank: usize, index: usize, mut into: &mut [T]) -> Result<()> {
        // SAFETY: the call waits for the buffer.
        self.access(rank, index, Access::Get(unsafe { into.target() }), true)
    }

    /// The same without waiting.
    #[doc(alias = "MPI_Rget")]
    #[inline]
    pub fn start_get(&'e self, rank: usize, index: usize, mut into: &'e mut [T]) -> Result<()> {
        // SAFETY: it is borrowed until the epoch's end, which waits for it.
        self.access(rank, index, Access::Get(unsafe { into.target() }), false)
    }

    /// Fills `into` with the selected values.
    pub fn get_selected(&self, rank: usize, selection: &Selection<T>, mut into: &mut [T]) -> Result<()> {
        // SAFETY: the call waits for the buffer.
        self.access_selected(rank, selection, Access::Get(unsafe { into.target() }))
    }

    /// Waits until the accesses to `rank` so far have taken effect. It needs an epoch with locks.
    #[doc(alias = "MPI_Win_flush")]
    #[inline]
    pub fn flush(&self, rank: usize) -> Result<()> {
        self.engine.flush(self.core, Some(narrow(rank)), false)
    }

    /// The same for all ranks.
    #[doc(alias = "MPI_Win_flush_all")]
    pub fn flush_all(&self) -> Result<()> {
        self.engine.flush(self.core, None, false)
    }
}

impl<T: Number> Epoch<'_, '_, T> {
    /// Updates each value from `index` with one of `data`, and returns once that is free again.
    #[doc(alias = "MPI_Accumulate")]
    #[inline]
    pub fn update(&self, rank: usize, index: usize, update: impl Into<Update>, data: &[T]) -> Result<()> {
        let update = update.into();
        // SAFETY: the call waits for the buffer.
        let data = unsafe { if update == Update::Keep { &[] } else { data }.source() };
        self.access(rank, index, Access::Update { update: update.bind::<T>()?, data, result: None }, true)
    }

    /// The same, and fills `before`, which is as long as `data`, with what the values were.
    #[doc(alias = "MPI_Get_accumulate")]
    #[inline]
    pub fn fetch_into(
        &self,
        rank: usize,
        index: usize,
        update: impl Into<Update>,
        data: &[T],
        mut before: &mut [T],
    ) -> Result<()> {
        if data.len() != before.len() {
            return Err(Error::new(ErrorKind::Count, "both slices must be equally long"));
        }
        // SAFETY: the call waits for the buffers.
        let (data, result) = unsafe { (data.source(), Some(before.target())) };
        self.access(rank, index, Access::Update { update: update.into().bind::<T>()?, data, result }, true)?;
        self.engine.keep_up(self.core)
    }

    /// Updates one value, and gives what it was.
    #[doc(alias = "MPI_Fetch_and_op")]
    #[inline]
    pub fn fetch(&self, rank: usize, index: usize, update: impl Into<Update>, value: T) -> Result<T> {
        let mut before = [value];
        self.fetch_into(rank, index, update, &[value], &mut before).map(|()| before[0])
    }

    /// Stores `value` if the window holds the bits of `expected`, and gives what it held.
    #[doc(alias = "MPI_Compare_and_swap")]
    #[inline]
    pub fn compare_and_swap(&self, rank: usize, index: usize, expected: T, value: T) -> Result<T> {
        let (given, mut before) = ([value, expected], [value]);
        // SAFETY: the call waits for the buffers.
        let (data, expected, result) =
            unsafe { ((&given[..1]).source(), (&given[1..]).source(), (&mut before[..]).target()) };
        self.access(rank, index, Access::Swap { data, expected, result }, true)?;
        self.engine.keep_up(self.core).map(|()| before[0])
    }
}

impl<T> std::fmt::Debug for Epoch<'_, '_, T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Epoch").finish_non_exhaustive()
    }
}
