//! The pool behind `MPI_Alloc_mem` and `Buffer`: memory that peers map and adapters register once.

use std::alloc::{AllocError, Allocator, Layout};
use std::collections::{BTreeMap, VecDeque};
use std::num::NonZero;
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::ptr::NonNull;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard};

use super::Region;
use super::chunk::{Chunk, File, refusal};
use super::gaps::Gaps;
use crate::base::{Error, ErrorKind, Result, lock};

/// Blocks start and end at multiples of this, so that no two share a cache line.
const GRAIN: usize = 64;
/// The size of the chunks that small blocks share: several fit under the usual memlock limit of 8 MiB.
const SHARED_CHUNK_BYTES: usize = 1 << 20;
/// A larger block gets a chunk of its own.
const SMALL_BYTES: usize = SHARED_CHUNK_BYTES / 8;
/// How much of the empty chunks is kept for reuse, with their registrations.
const SPARE_BYTES: usize = 32 << 20;

/// A rank's shareable memory.
#[derive(Debug)]
pub struct Heap {
    file: Arc<File>,
    state: Mutex<State>,
    /// With `highest`, the bounds of the chunks in use: they let `find` turn most memory away with no lock.
    lowest: AtomicUsize,
    highest: AtomicUsize,
}

#[derive(Debug, Default)]
struct State {
    /// The chunks in use, by address.
    chunks: BTreeMap<usize, Occupied>,
    /// What each block covers with its padding, by the address that was given out.
    blocks: BTreeMap<usize, Range<usize>>,
    /// The free addresses in shared chunks.
    gaps: Gaps,
    /// Empty chunks, oldest first.
    spares: VecDeque<Arc<Chunk>>,
}

#[derive(Debug)]
struct Occupied {
    chunk: Arc<Chunk>,
    blocks: usize,
}

impl Heap {
    /// An empty heap.
    pub fn new() -> Result<Self> {
        let (lowest, highest) = Default::default();
        Ok(Self { file: Arc::new(File::new()?), state: Mutex::default(), lowest, highest })
    }

    /// The file that peers map. Its size covers every chunk.
    pub fn file(&self) -> BorrowedFd<'_> {
        self.file.descriptor()
    }

    /// The chunk that holds all of `region`.
    #[inline]
    pub fn find(&self, region: Region) -> Option<Arc<Chunk>> {
        // Whoever holds a block has seen the stores that covered it, and later ones cover it too.
        let start = region.start().addr();
        if start >= self.highest.load(Relaxed) || start < self.lowest.load(Relaxed) {
            return None;
        }
        self.look_up(start, region.bytes())
    }

    fn look_up(&self, start: usize, bytes: usize) -> Option<Arc<Chunk>> {
        let mut state = self.state();
        let chunk = &state.at_or_before(start)?.chunk;
        let end = addresses(chunk).end;
        (start < end && bytes <= end - start).then(|| Arc::clone(chunk))
    }

    /// A block that lives until [`Self::free`] or the end of the heap. An empty one has an address too.
    pub fn reserve(&self, layout: Layout) -> Result<NonNull<u8>> {
        let bytes = layout.size().max(1).next_multiple_of(GRAIN);
        let padded = |given: usize| {
            let padded = bytes.checked_add(layout.align().saturating_sub(given));
            padded.filter(|&padded| padded <= isize::MAX as usize).ok_or_else(|| refusal(bytes, "too large"))
        };
        let mut state = self.state();
        let extent = match padded(GRAIN)? {
            small @ ..=SMALL_BYTES => loop {
                if let Some(start) = state.gaps.take(small) {
                    break start..start + small;
                }
                // The last grain stays out, so that no gap joins one of the next chunk.
                let chunk = self.occupy(&mut state, SHARED_CHUNK_BYTES)?;
                state.gaps.give(chunk.start..chunk.end - GRAIN);
            },
            _ => {
                let page = rustix::param::page_size();
                self.occupy(&mut state, padded(page)?.next_multiple_of(page))?
            }
        };
        let address = extent.start.next_multiple_of(layout.align());
        state.blocks.insert(address, extent);
        let home = state.at_or_before(address).expect("a block lies in a chunk");
        home.blocks += 1;
        Ok(home.chunk.mapping().start().with_addr(NonZero::new(address).expect("a mapped address")))
    }

    /// Gives back the block that begins at `start`. Any other address is an error, and changes nothing.
    ///
    /// # Safety
    /// If `start` is a block, nothing may use it from now on.
    pub unsafe fn free(&self, start: *mut u8) -> Result<()> {
        let mut state = self.state();
        let extent = state.blocks.remove(&start.addr()).ok_or_else(|| {
            let cause = "it is not the start of a block from MPI_Alloc_mem, or it was freed before";
            Error::new(ErrorKind::Buffer, format!("cannot free {start:p}: {cause}"))
        })?;
        let home = state.at_or_before(extent.start).expect("a block lies in a chunk");
        home.blocks -= 1;
        let (empty, chunk) = (home.blocks == 0, addresses(&home.chunk));
        if extent != chunk {
            state.gaps.give(extent);
        }
        if empty {
            state.gaps.remove(chunk.start);
            let vacated = state.chunks.remove(&chunk.start).expect("it was just seen");
            state.keep(vacated.chunk);
            self.publish_bounds(&state);
        }
        Ok(())
    }

    /// Puts a chunk of at least `bytes` to use, and gives its addresses.
    fn occupy(&self, state: &mut State, bytes: usize) -> Result<Range<usize>> {
        let fits = |spare: &Arc<Chunk>| (bytes..=bytes + bytes / 4).contains(&spare.mapping().bytes());
        let chunk = match state.spares.iter().rposition(fits).and_then(|at| state.spares.remove(at)) {
            Some(spare) => spare,
            // One that is too long to be kept costs only the pages that the program uses, as with malloc.
            None => Arc::new(Chunk::new(&self.file, bytes, bytes > SPARE_BYTES)?),
        };
        let extent = addresses(&chunk);
        state.chunks.insert(extent.start, Occupied { chunk, blocks: 0 });
        self.publish_bounds(state);
        Ok(extent)
    }

    fn publish_bounds(&self, state: &State) {
        let mut chunks = state.chunks.values().map(|occupied| addresses(&occupied.chunk));
        let first = chunks.next().unwrap_or_default();
        self.lowest.store(first.start, Relaxed);
        self.highest.store(chunks.next_back().unwrap_or(first).end, Relaxed);
    }

    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }
}

impl State {
    fn at_or_before(&mut self, address: usize) -> Option<&mut Occupied> {
        Some(self.chunks.range_mut(..=address).next_back()?.1)
    }

    /// Keeps an empty chunk for reuse, at the cost of the oldest ones.
    fn keep(&mut self, chunk: Arc<Chunk>) {
        if chunk.mapping().bytes() <= SPARE_BYTES {
            self.spares.push_back(chunk);
        }
        while self.spares.iter().map(|spare| spare.mapping().bytes()).sum::<usize>() > SPARE_BYTES {
            self.spares.pop_front();
        }
    }
}

fn addresses(chunk: &Chunk) -> Range<usize> {
    let start = chunk.mapping().start().addr().get();
    start..start + chunk.mapping().bytes()
}

/// An [`Allocator`] whose memory peers on the node can read in place and adapters register only once.
#[derive(Clone, Debug)]
pub struct SharedMemory(Arc<Heap>);

impl SharedMemory {
    /// Allocates from `heap`, and keeps it alive.
    #[doc(hidden)]
    pub fn new(heap: Arc<Heap>) -> Self {
        Self(heap)
    }
}

// SAFETY: a block stays mapped and apart from all others until it is freed, and every clone holds the heap.
unsafe impl Allocator for SharedMemory {
    fn allocate(&self, layout: Layout) -> Result<NonNull<[u8]>, AllocError> {
        let start = self.0.reserve(layout).map_err(|_| AllocError)?;
        Ok(NonNull::slice_from_raw_parts(start, layout.size()))
    }

    unsafe fn deallocate(&self, start: NonNull<u8>, _: Layout) {
        // SAFETY: the caller gives up a block of this heap, which is also why this cannot fail.
        let _ = unsafe { self.0.free(start.as_ptr()) };
    }
}

#[cfg(test)]
mod tests;
