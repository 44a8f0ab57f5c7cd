//! Copies between streams and plain memory that other ranks share, and room that lasts for one call.
#![allow(unsafe_code)]

use std::mem::MaybeUninit;
use std::slice;

use super::{Source, Target};
use crate::base::Result;
use crate::memory::Region;
use crate::memory::bypass::{self, Stores};

impl Source {
    /// Packs all of it at the start of `room`.
    #[inline(always)]
    pub(crate) fn copy_to(&self, room: Region) {
        let room = room.part(0, self.bytes());
        // SAFETY: the region is on loan for writing.
        self.pack(0, unsafe { slice::from_raw_parts_mut(room.start().cast(), room.bytes()) });
    }

    /// The same, for one other rank that these `stores` write for.
    #[inline(always)]
    pub(crate) fn copy_by(&self, stores: &Stores, room: Region) {
        let Some(data) = self.plain().filter(|data| data.bytes() >= Stores::LEAST_BYTES) else {
            return self.copy_to(room);
        };
        let room = room.part(0, data.bytes());
        // SAFETY: the region is on loan for writing.
        stores.write(data, unsafe { slice::from_raw_parts_mut(room.start().cast(), room.bytes()) });
    }

    /// The same as [`copy_into`](Self::copy_into), past the caches if they could not hold it anyway.
    pub(crate) fn copy_away(&self, bytes: &mut [u8]) {
        match self.region().filter(|_| bytes.len() >= bypass::LEAST_BYTES) {
            // SAFETY: the copy stores only initialized bytes.
            Some(data) => data
                .read_through(unsafe { slice::from_raw_parts_mut(bytes.as_mut_ptr().cast(), bytes.len()) }),
            None => self.copy_into(bytes),
        }
    }

    /// Fills `bytes` from its start.
    #[inline(always)]
    pub(crate) fn copy_into(&self, bytes: &mut [u8]) {
        // SAFETY: packing stores only initialized bytes.
        self.pack(0, unsafe { slice::from_raw_parts_mut(bytes.as_mut_ptr().cast(), bytes.len()) });
    }
}

impl Target {
    /// The most that [`briefly`](Self::briefly) takes from the stack.
    pub(crate) const STACK_BYTES: usize = 2 << 10;

    /// Fills all of it from the start of `packed`.
    #[inline(always)]
    pub(crate) fn copy_out_of(&self, packed: Region) {
        let packed = packed.part(0, self.bytes());
        // SAFETY: the region is on loan, and its writer has finished with it.
        self.unpack(0, unsafe { slice::from_raw_parts(packed.start(), packed.bytes()) });
    }

    /// Lends `work` room for `bytes`, of which it must keep nothing.
    #[inline(always)]
    pub(crate) fn briefly(bytes: usize, work: impl FnOnce(&Self) -> Result<()>) -> Result<()> {
        #[repr(align(64))]
        struct Room(MaybeUninit<[u8; Target::STACK_BYTES]>);
        let mut room = Room(MaybeUninit::uninit());
        let room = match bytes {
            // SAFETY: the room outlives the work.
            ..=Self::STACK_BYTES => unsafe { Self::contiguous(room.0.as_mut_ptr().cast(), bytes) },
            _ => Self::scratch(bytes)?,
        };
        work(&room)
    }
}
