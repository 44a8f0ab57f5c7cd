//! The layout of the memory file in which a rank receives. It is sparse: only what is used is resident.

use std::ops::Deref;
use std::os::fd::{AsFd, OwnedFd};
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use tagrail_sys::mapping::{Mapping, memory_file};

use super::RINGS;
use super::bell::Bell;
use super::ring::{Apart, Mailbox, Queue, Ring, Slot};
use super::shuttle::Shuttle;
use crate::base::{LANES, LaneId, Peer};

/// What peers need to know of the rank as a whole.
#[repr(C)]
pub struct Header {
    pub bell: Apart<Bell>,
    /// How much of its heap's file peers may read.
    pub heap_bytes: AtomicU64,
    /// How often it has taken back heap memory that a peer might have been reading.
    pub revocations: AtomicU64,
}

#[repr(C)]
struct Layout {
    header: Header,
    inboxes: [Inbox; LANES],
}

#[repr(C)]
struct Inbox {
    queue: Queue,
    rings: [Lendable; RINGS],
}

/// What a loan is of.
#[repr(C)]
pub struct Lendable {
    pub ring: Ring,
    pub shuttle: Shuttle,
}

/// After the [`Layout`], one of these for each rank of the job. A pair uses the lower rank's.
type Mailboxes = [Mailbox; LANES];

const _: () = assert!(size_of::<[Slot; 2]>() == 64, "a mailbox is one cache line");

/// A mapping of a rank's file.
pub struct Segment {
    mapping: Mapping,
}

/// A part of a segment, which keeps it mapped.
pub struct Shared<T> {
    part: NonNull<T>,
    _segment: Arc<Segment>,
}

// SAFETY: it acts as an `Arc<T>`.
unsafe impl<T: Sync> Send for Shared<T> {}
// SAFETY: as above.
unsafe impl<T: Sync> Sync for Shared<T> {}

impl<T> Deref for Shared<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: it was a reference into the segment, which is still mapped.
        unsafe { self.part.as_ref() }
    }
}

impl Segment {
    pub fn bytes(ranks: u32) -> usize {
        size_of::<Layout>() + ranks as usize * size_of::<Mailboxes>()
    }

    /// Makes the file of a rank in a job of `ranks`.
    pub fn create_file(ranks: u32) -> std::io::Result<OwnedFd> {
        memory_file("tagrail-inbox", Self::bytes(ranks) as u64)
    }

    /// Maps a file that [`create_file`](Self::create_file) made for as many `ranks`.
    pub fn map(file: impl AsFd, ranks: u32) -> std::io::Result<Arc<Self>> {
        if rustix::fs::fstat(&file)?.st_size < Self::bytes(ranks) as i64 {
            return Err(std::io::Error::other("it has the wrong size"));
        }
        Ok(Arc::new(Self { mapping: Mapping::new(file, 0, Self::bytes(ranks))? }))
    }

    fn layout(&self) -> &Layout {
        // SAFETY: the mapping is long enough and aligned to a page. The layout holds only atomics and
        // cells, for which all bits are valid.
        unsafe { self.mapping.start().cast().as_ref() }
    }

    fn mailboxes(&self) -> &[Mailboxes] {
        let count = (self.mapping.bytes() - size_of::<Layout>()) / size_of::<Mailboxes>();
        // SAFETY: as for the layout, whose size is a multiple of a mailbox's alignment.
        unsafe {
            NonNull::slice_from_raw_parts(self.mapping.start().add(size_of::<Layout>()).cast(), count)
                .as_ref()
        }
    }

    fn share<T>(self: &Arc<Self>, pick: impl FnOnce(&Self) -> &T) -> Shared<T> {
        Shared { part: pick(self).into(), _segment: Arc::clone(self) }
    }

    pub fn header(self: &Arc<Self>) -> Shared<Header> {
        self.share(|segment| &segment.layout().header)
    }

    pub fn queue(self: &Arc<Self>, lane: LaneId) -> Shared<Queue> {
        self.share(|segment| &segment.layout().inboxes[lane.index()].queue)
    }

    pub fn ring(self: &Arc<Self>, lane: LaneId, number: usize) -> Shared<Lendable> {
        self.share(|segment| &segment.layout().inboxes[lane.index()].rings[number])
    }

    /// The slot that `sender` writes in the mailbox of this segment's rank and the `higher` one.
    pub fn mail(self: &Arc<Self>, lane: LaneId, higher: Peer, sender: Peer) -> Shared<Slot> {
        self.share(|segment| {
            &segment.mailboxes()[higher.0 as usize][lane.index()].0[usize::from(sender == higher)]
        })
    }
}
