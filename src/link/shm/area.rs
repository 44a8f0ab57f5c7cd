//! The memory in which the ranks of a node meet for collectives.
//!
//! Each rank has a bounded pool behind its segment, in the same sparse file. It gives out *areas* of that to
//! groups that it leads, and takes one back when all have let go of it.

use std::io;
use std::ops::Range;
use std::os::fd::AsFd;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, Mutex};

use rustix::process::{Resource, getrlimit};
use tagrail_sys::mapping::Mapping;

use super::bell::Bell;
use super::door::Door;
use super::segment::Segment;
use crate::base::{Error, ErrorKind, Peer, Result, lock};
use crate::link::garbled;
use crate::memory::{Gaps, Region};

/// A rank's pool, as any rank maps it: only a page at first, since most pools are never used.
pub struct Pool {
    mapping: Mutex<Arc<Mapping>>,
    start: usize,
    bytes: usize,
}

/// What a rank has given out of its own pool.
#[derive(Default)]
pub struct Leases {
    gaps: Gaps,
    given: Vec<Range<usize>>,
    /// How much of the pool the file covers.
    end: usize,
}

/// One rank's hold on an area. It begins with a count of the holders, in a line of its own.
#[derive(Debug)]
pub struct Area {
    mapping: Arc<Mapping>,
    place: Range<usize>,
}

impl Pool {
    /// That in the segment's `file`, for a job of `ranks`.
    pub fn map(file: impl AsFd, ranks: u32) -> io::Result<Self> {
        let page = rustix::param::page_size();
        let (start, bytes) =
            (Segment::bytes(ranks).next_multiple_of(page), (ranks as usize * 8).clamp(16, 2048) << 20);
        Ok(Self { mapping: Mutex::new(Arc::new(Mapping::new(file, start as u64, page)?)), start, bytes })
    }

    fn whole(&self) -> io::Result<Arc<Mapping>> {
        super::contact::grown(&self.mapping, self.bytes)
    }
}

/// The word at `offset`.
fn word(mapping: &Mapping, offset: usize) -> &AtomicU64 {
    assert!(offset < mapping.bytes() && offset.is_multiple_of(Area::LINE_BYTES));
    // SAFETY: it is mapped and aligned, and all bits are valid.
    unsafe { mapping.start().add(offset).cast().as_ref() }
}

impl Door {
    /// Takes `bytes` for so many `holders`, clears the first `cleared`, and says where they are. `None` if the
    /// pool has no room; a `modest` taker leaves half of it to others.
    pub fn give_area(&self, bytes: usize, cleared: usize, holders: u32, is_modest: bool) -> Option<usize> {
        let (pool, mapping) = (&self.pool, self.pool.whole().ok()?);
        let bytes = (Area::LINE_BYTES + bytes).next_multiple_of(rustix::param::page_size());
        let Leases { gaps, given, end } = &mut *lock(&self.leases);
        given
            .extract_if(.., |area| word(&mapping, area.start).load(Acquire) == 0)
            .for_each(|area| gaps.give(area));
        let used: usize = given.iter().map(Range::len).sum();
        if used + bytes > pool.bytes >> u32::from(is_modest) {
            return None;
        }
        let start = gaps.take(bytes).or_else(|| {
            // Growing a file past this limit raises SIGXFSZ.
            let (grown, limit) = ((pool.start + *end + bytes) as u64, getrlimit(Resource::Fsize).current);
            let fits = *end + bytes <= pool.bytes && limit.is_none_or(|limit| grown <= limit);
            (fits && rustix::fs::ftruncate(&self.file, grown).is_ok())
                .then(|| std::mem::replace(end, *end + bytes))
        })?;
        // SAFETY: the file covers the stretch, and its last holders have let go of it.
        unsafe {
            mapping
                .start()
                .add(start + Area::LINE_BYTES)
                .write_bytes(0, cleared.min(bytes - Area::LINE_BYTES))
        };
        word(&mapping, start).store(holders.into(), Relaxed);
        given.push(start..start + bytes);
        Some(start)
    }

    /// Becomes one of the holders of the `bytes` that `host` gave out at `start`. It must have sent a message.
    pub fn hold_area(&self, host: Peer, start: usize, bytes: usize) -> Result<Area> {
        let mapping = match self.contact(host) {
            Some(contact) => contact.pool.whole(),
            None if host == self.me => self.pool.whole(),
            None => {
                return Err(Error::new(
                    ErrorKind::Unreachable,
                    format!("{host} shares no memory with this rank"),
                ));
            }
        };
        let mapping = mapping.map_err(|cause| Error::system(&format!("map the memory of {host}"), cause))?;
        let end = start.checked_add(Area::LINE_BYTES + bytes);
        let end = end.filter(|&end| end <= mapping.bytes() && start.is_multiple_of(Area::LINE_BYTES));
        Ok(Area { mapping, place: start..end.ok_or_else(|| garbled(host, "an area outside its pool"))? })
    }
}

impl Area {
    /// Keeps words apart even for a prefetcher that fetches lines in pairs.
    pub const LINE_BYTES: usize = 128;

    /// A bell and `flag_bytes` of flags from `offset`, which were cleared, and the bulk at `blocks`.
    pub fn board(self: &Arc<Self>, offset: usize, flag_bytes: usize, blocks: Range<usize>) -> Board {
        let start = self.mapping.start().as_ptr().wrapping_add(self.place.start + Self::LINE_BYTES);
        // SAFETY: the board keeps it mapped, and its ranks take turns by its flags.
        let all = unsafe { Region::new(start, self.place.len() - Self::LINE_BYTES) };
        assert!(offset.is_multiple_of(Self::LINE_BYTES));
        let (bell, flags) =
            (all.part(offset, Self::LINE_BYTES), all.part(offset + Self::LINE_BYTES, flag_bytes));
        Board { bell, flags, blocks: all.part(blocks.start, blocks.len()), _area: Arc::clone(self) }
    }
}

impl Drop for Area {
    fn drop(&mut self) {
        word(&self.mapping, self.place.start).fetch_sub(1, Release);
    }
}

/// The part of an area that one circle of ranks uses.
#[derive(Debug)]
pub struct Board {
    bell: Region,
    flags: Region,
    blocks: Region,
    _area: Arc<Area>,
}

impl Board {
    /// What its ranks sleep on.
    #[inline(always)]
    pub fn bell(&self) -> &Bell {
        // SAFETY: it is mapped and aligned, and all bits are valid.
        unsafe { &*self.bell.start().cast() }
    }

    /// The flag at the start of the `number`th stretch of `stride` bytes, and the rest of that stretch.
    #[inline(always)]
    pub fn flag(&self, number: usize, stride: usize) -> (&AtomicU64, Region) {
        let stride = stride & !7;
        let stretch = self.flags.part(number * stride, stride);
        let rest = stretch.part(8, stride.wrapping_sub(8));
        // SAFETY: as for the bell.
        (unsafe { &*stretch.start().cast() }, rest)
    }

    /// The room for bulk data.
    #[inline(always)]
    pub fn blocks(&self) -> Region {
        self.blocks
    }
}
