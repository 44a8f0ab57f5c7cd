//! A rank's own part of a window: its memory, or what is attached, and its control words.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::sync::Mutex;

use super::Control;
use crate::base::{Error, ErrorKind, Result, lock};
use crate::datatype::{Datatype, Footprint, Target};
use crate::memory::{Block, Region};

/// What a rank's lane needs in order to serve a window.
#[derive(Debug)]
pub struct Home {
    /// Its words.
    pub control: Control,
    /// `None` in a dynamic window.
    memory: Option<Region>,
    attached: Mutex<Attached>,
    _blocks: Vec<Block>,
}

#[derive(Debug, Default)]
struct Attached {
    /// The end of each region by its start.
    regions: BTreeMap<usize, usize>,
    /// The starts of those without bytes, which may repeat and lie anywhere.
    empty: Vec<usize>,
}

impl Attached {
    /// Regions may touch, and a block then lie in several.
    fn covers(&self, mut start: usize, bytes: usize) -> bool {
        let Some(end) = start.checked_add(bytes) else { return false };
        while start < end {
            match self.regions.range(..=start).next_back() {
                Some((_, &reach)) if reach > start => start = reach,
                _ => return false,
            }
        }
        true
    }
}

impl Home {
    /// One with the control words in `words`, which keeps the window's `own` memory if the library allocated that.
    pub fn new(words: Block, memory: Option<Region>, own: Option<Block>) -> Self {
        let control = Control::new(words.region());
        Self {
            control,
            memory,
            attached: Mutex::default(),
            _blocks: own.into_iter().chain([words]).collect(),
        }
    }

    /// Adds `region` to a dynamic window, to which it is on loan until it is detached.
    pub fn attach(&self, region: Region) -> Result<()> {
        let (start, attached) = (region.start().expose_provenance(), &mut *lock(&self.attached));
        let end = start.saturating_add(region.bytes());
        match attached.regions.range(..end).next_back() {
            _ if start == end => attached.empty.push(start),
            Some((other, _)) if attached.regions[other] > start => {
                let message = format!("the memory at {start:#x} overlaps what is attached at {other:#x}");
                return Err(Error::new(ErrorKind::Attachment, message));
            }
            _ => _ = attached.regions.insert(start, end),
        }
        Ok(())
    }

    /// Takes out the region that begins at `start`.
    pub fn detach(&self, start: usize) -> Result<()> {
        let attached = &mut *lock(&self.attached);
        let is_empty = attached.empty.extract_if(.., |other| *other == start).next().is_some();
        if is_empty || attached.regions.remove(&start).is_some() {
            return Ok(());
        }
        Err(Error::new(ErrorKind::Attachment, format!("nothing is attached at {start:#x}")))
    }

    /// The room for `count` items of `datatype` at `offset`, which in a dynamic window is an address.
    pub fn room(&self, offset: isize, count: usize, datatype: &Datatype) -> Option<Target> {
        if let Some(memory) = self.memory {
            return room_at(memory, offset, count, datatype);
        }
        let (attached, footprint) = (lock(&self.attached), Footprint::new(count, datatype).ok()?);
        let covers = |at: isize, bytes| attached.covers(offset.wrapping_add(at).cast_unsigned(), bytes);
        (covers(footprint.reach.start, footprint.reach.len()) || footprint.all_blocks(&covers))
            .then_some(())?;
        // SAFETY: every byte of the items is attached, and so on loan. MPI forbids a detach during an access.
        unsafe { Target::new(std::ptr::with_exposed_provenance_mut(offset.cast_unsigned()), count, datatype) }
            .ok()
    }
}

/// The room for `count` items of `datatype` at `offset` in a window's `memory`, if they lie inside.
pub fn room_at(memory: Region, offset: isize, count: usize, datatype: &Datatype) -> Option<Target> {
    let is_inside = Footprint::new(count, datatype).ok()?.lies_within(offset, memory.bytes());
    // SAFETY: the items lie in the window, which is on loan until it is freed.
    is_inside.then(|| unsafe { Target::new(memory.start().wrapping_offset(offset), count, datatype) }.ok())?
}
