//! The program's data as the protocols see it: a stream of bytes to read or to fill, at any offset.
#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::mem::MaybeUninit;
use std::sync::Arc;

use super::Datatype;
use super::plan::Plan;
use super::walk::Cursor;
use crate::base::{Error, ErrorKind, Result};
use crate::memory::Region;
use crate::memory::copy::shift;

/// Data to send.
#[derive(Clone, Debug)]
pub struct Source(Span);

/// Room for data to arrive in.
#[derive(Clone, Debug)]
pub struct Target(Span);

const _: () = assert!(size_of::<Source>() == 3 * size_of::<usize>());

#[derive(Clone, Debug)]
struct Span {
    /// The stream itself; for [`Backing::Items`], only their base and the stream's length.
    region: Region,
    backing: Option<Arc<Backing>>,
}

/// What a span needs besides its start and length.
#[derive(Debug)]
pub(super) enum Backing {
    /// The stream is that of items `extent` apart, without its first `skip` bytes.
    Items { plan: Plan, extent: isize, skip: usize },
    /// The stream lies in this memory.
    Owned(#[expect(dead_code, reason = "regions point into it")] Memory),
}

/// Aligned for every element, so that a user's reduction can work in it.
#[derive(Debug)]
pub(super) struct Memory(Vec<UnsafeCell<u128>>);

// SAFETY: it is reached only through regions, whose operations take turns as they do on the program's memory.
unsafe impl Sync for Memory {}

impl Span {
    const EMPTY: Self = Self { region: Region::EMPTY, backing: None };

    #[inline]
    unsafe fn contiguous(start: *mut u8, bytes: usize) -> Self {
        // SAFETY: the caller's promise.
        Self { region: unsafe { Region::new(start, bytes) }, backing: None }
    }

    #[inline]
    unsafe fn new(base: *mut u8, count: usize, datatype: &Datatype) -> Result<Self> {
        // SAFETY: the caller's promise.
        unsafe {
            match datatype.dense_size().and_then(|size| size.checked_mul(count)) {
                Some(bytes) if isize::try_from(bytes).is_ok() => Ok(Self::contiguous(base, bytes)),
                _ => Self::with_gaps(base, count, datatype),
            }
        }
    }

    #[inline(never)]
    unsafe fn with_gaps(base: *mut u8, count: usize, datatype: &Datatype) -> Result<Self> {
        let layout = datatype.layout();
        let (plan, extent) = (&layout.map.plan, layout.map.extent());
        if count == 0 || plan.size == 0 {
            return Ok(Self::EMPTY);
        }
        if isize::try_from(plan.size.max(extent.unsigned_abs()).saturating_mul(count)).is_err() {
            let message = format!("{count} items of this datatype do not fit the address space");
            return Err(Error::new(ErrorKind::Count, message));
        }
        let offset = plan.block_offset().filter(|_| count == 1 || extent == plan.size.cast_signed());
        // SAFETY: the caller's promise. With a backing, the region is never used as memory.
        let region = unsafe { Region::new(base.wrapping_offset(offset.unwrap_or(0)), plan.size * count) };
        Ok(Self { region, backing: offset.is_none().then(|| layout.backing.clone()) })
    }

    /// Memory of its own, whose bytes must be written before they are read.
    fn owned(bytes: usize) -> Result<Self> {
        let mut memory = Memory(Vec::new());
        memory.0.try_reserve_exact(bytes.div_ceil(size_of::<u128>())).map_err(|_| {
            Error::new(ErrorKind::NoMemory, format!("cannot allocate {bytes} bytes of working memory"))
        })?;
        // SAFETY: the vector's room does not move with it, and lives as long as any span of it.
        let region = unsafe { Region::new(memory.0.as_mut_ptr().cast(), bytes) };
        Ok(Self { region, backing: Some(Arc::new(Backing::Owned(memory))) })
    }

    #[inline]
    fn region(&self) -> Option<Region> {
        (!matches!(self.backing.as_deref(), Some(Backing::Items { .. }))).then_some(self.region)
    }

    #[inline(always)]
    fn plain(&self) -> Option<Region> {
        self.backing.is_none().then_some(self.region)
    }

    #[inline(always)]
    fn part(&self, offset: usize, bytes: usize) -> Self {
        match self.backing {
            None => Self { region: self.region.part(offset, bytes), backing: None },
            Some(_) => self.backed_part(offset, bytes),
        }
    }

    #[inline(never)]
    fn backed_part(&self, offset: usize, bytes: usize) -> Self {
        let region = self.region.part(offset, bytes);
        let Some(Backing::Items { plan, extent, skip }) = self.backing.as_deref() else {
            return Self { region, backing: self.backing.clone() };
        };
        let (items, rest) = ((skip + offset) / plan.size, (skip + offset) % plan.size);
        let base = self.region.start().wrapping_offset(items.cast_signed() * extent);
        let moved = || Arc::new(Backing::Items { plan: plan.clone(), extent: *extent, skip: rest });
        let backing = if rest == *skip { self.backing.clone() } else { Some(moved()) };
        // SAFETY: these items are among those on loan.
        Self { region: unsafe { Region::new(base, bytes) }, backing }
    }

    /// Copies `bytes` between `packed` and the stream from `offset`, for a span with a backing.
    #[inline(never)]
    unsafe fn walk<const PACK: bool>(&self, offset: usize, packed: *mut u8, bytes: usize) {
        let start = self.region.part(offset, bytes).start();
        // SAFETY: the range was just checked to be on loan, and the caller lends `packed`.
        unsafe {
            match self.backing.as_deref() {
                Some(Backing::Items { plan, extent, skip }) => {
                    let range = skip + offset..skip + offset + bytes;
                    Cursor::<PACK>(packed).items(plan, self.region.start(), *extent, range);
                }
                _ if PACK => shift(start, packed, bytes),
                _ => shift(packed, start, bytes),
            }
        }
    }
}

impl Source {
    /// No data.
    pub const EMPTY: Self = Self(Span::EMPTY);

    /// The `bytes` from `start`.
    ///
    /// # Safety
    /// They must stay readable and unchanged until the operation that gets them ends.
    #[inline]
    pub unsafe fn contiguous(start: *const u8, bytes: usize) -> Self {
        // SAFETY: the caller's promise; a source never writes.
        Self(unsafe { Span::contiguous(start.cast_mut(), bytes) })
    }

    /// `count` items of `datatype` from `base`, which is null for a type of absolute addresses.
    ///
    /// # Safety
    /// As [`Self::contiguous`], for the bytes of their elements. The datatype itself may be dropped.
    #[inline]
    pub unsafe fn new(base: *const u8, count: usize, datatype: &Datatype) -> Result<Self> {
        // SAFETY: the caller's promise; a source never writes.
        unsafe { Span::new(base.cast_mut(), count, datatype) }.map(Self)
    }

    /// The length of the packed stream.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.0.region.bytes()
    }

    /// The memory itself, if it is the packed stream.
    #[inline]
    pub fn region(&self) -> Option<Region> {
        self.0.region()
    }

    /// As [`Target::plain`].
    #[inline(always)]
    pub fn plain(&self) -> Option<Region> {
        self.0.plain()
    }

    /// The `bytes` of the stream from `offset`, which must lie inside.
    #[inline(always)]
    pub fn part(&self, offset: usize, bytes: usize) -> Self {
        Self(self.0.part(offset, bytes))
    }

    /// Fills all of `out` with the stream from `offset`.
    #[inline(always)]
    pub fn pack(&self, offset: usize, out: &mut [MaybeUninit<u8>]) {
        match self.0.backing {
            None => self.0.region.read(offset, out),
            // SAFETY: `out` is exclusive.
            Some(_) => unsafe { self.0.walk::<true>(offset, out.as_mut_ptr().cast(), out.len()) },
        }
    }

    /// The same stream in memory of its own, which lives as long as the result or a clone of it.
    ///
    /// # Panics
    /// If there is no memory for it.
    pub fn to_owned_copy(&self) -> Self {
        self.try_to_owned_copy().expect("there is memory for a copy of the message")
    }

    /// As [`Self::to_owned_copy`], with a lack of memory as an error.
    pub fn try_to_owned_copy(&self) -> Result<Self> {
        let copy = Target::scratch(self.bytes())?;
        copy.copy_from(self);
        Ok(Self(copy.0))
    }

    /// The stream as a vector.
    pub fn to_vec(&self) -> Vec<u8> {
        let mut bytes = vec![0; self.bytes()];
        // SAFETY: the vector is exclusive and as long as the stream.
        unsafe { self.0.walk::<true>(0, bytes.as_mut_ptr(), bytes.len()) };
        bytes
    }
}

impl From<Region> for Source {
    #[inline(always)]
    fn from(region: Region) -> Self {
        Self(Span { region, backing: None })
    }
}

impl From<Region> for Target {
    /// For a region that is on loan for writing.
    #[inline(always)]
    fn from(region: Region) -> Self {
        Self(Span { region, backing: None })
    }
}

impl Target {
    /// No room.
    pub const EMPTY: Self = Self(Span::EMPTY);

    /// The `bytes` from `start`.
    ///
    /// # Safety
    /// They must stay writable, and nothing else may touch them, until the operation that gets them ends.
    /// As for a [`Region`], a window is the exception.
    #[inline]
    pub unsafe fn contiguous(start: *mut u8, bytes: usize) -> Self {
        // SAFETY: the caller's promise.
        Self(unsafe { Span::contiguous(start, bytes) })
    }

    /// `count` items of `datatype` from `base`, which is null for a type of absolute addresses.
    ///
    /// # Safety
    /// As [`Self::contiguous`], for the bytes of their elements. The datatype itself may be dropped.
    #[inline]
    pub unsafe fn new(base: *mut u8, count: usize, datatype: &Datatype) -> Result<Self> {
        // SAFETY: the caller's promise.
        unsafe { Span::new(base, count, datatype) }.map(Self)
    }

    /// The memory itself, if that is the packed stream and this value does not keep it alive.
    #[inline(always)]
    pub fn plain(&self) -> Option<Region> {
        self.0.plain()
    }

    /// Becomes empty if it keeps a datatype or memory alive.
    #[inline(always)]
    pub(crate) fn let_go(&mut self) {
        if self.0.backing.is_some() {
            *self = Self::EMPTY;
        }
    }

    /// Room of its own, which lives as long as any clone, part or source of it. Fill it before reading it.
    pub(crate) fn scratch(bytes: usize) -> Result<Self> {
        Span::owned(bytes).map(Self)
    }

    /// The length of the packed stream that fits.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.0.region.bytes()
    }

    /// The memory itself, if it is the packed stream.
    #[inline]
    pub fn region(&self) -> Option<Region> {
        self.0.region()
    }

    /// The room for `bytes` of the stream from `offset`, which must lie inside.
    #[inline(always)]
    pub fn part(&self, offset: usize, bytes: usize) -> Self {
        Self(self.0.part(offset, bytes))
    }

    /// The same memory as data to send, for an operation that reads and writes it in turn.
    #[inline(always)]
    pub fn to_source(&self) -> Source {
        Source(self.0.clone())
    }

    /// Stores the part of the stream that starts at `offset`. It must fit.
    #[inline(always)]
    pub fn unpack(&self, offset: usize, bytes: &[u8]) {
        match self.0.backing {
            None => self.0.region.write(offset, bytes),
            // SAFETY: unpacking only reads the packed bytes.
            Some(_) => unsafe { self.0.walk::<false>(offset, bytes.as_ptr().cast_mut(), bytes.len()) },
        }
    }

    /// Stores all of `source` at the start of the stream. It must fit.
    pub fn copy_from(&self, source: &Source) {
        const CHUNK_BYTES: usize = 4 << 10;
        let bytes = source.bytes();
        assert!(bytes <= self.bytes());
        // SAFETY: both are on loan for `bytes`, and each chunk is filled before it is read.
        unsafe {
            match (source.region(), self.region()) {
                _ if bytes == 0 => {}
                (Some(from), _) => self.0.walk::<false>(0, from.start(), bytes),
                (None, Some(to)) => source.0.walk::<true>(0, to.start(), bytes),
                (None, None) => {
                    let mut chunk = [MaybeUninit::uninit(); CHUNK_BYTES];
                    for offset in (0..bytes).step_by(CHUNK_BYTES) {
                        let chunk = &mut chunk[..CHUNK_BYTES.min(bytes - offset)];
                        source.pack(offset, chunk);
                        self.unpack(offset, chunk.assume_init_ref());
                    }
                }
            }
        }
    }
}
