//! The shares of `RLIMIT_MEMLOCK`, and the registrations of the program's own memory.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, Weak};

use tagrail_sys::verbs::{Access, Device, Keys};

use super::counters::Counters;
use crate::base::settings::Caching;
use crate::base::{Error, ErrorKind, LANES, lock};
use crate::memory::pool::{Pinned, pinned_bytes};
use crate::memory::{Cache, Chunk, Heap, Region, Watch};

/// A registration that several transfers may share.
pub struct Pin<D: Device> {
    pub keys: Keys,
    pub device: usize,
    access: Access,
    held: Mutex<Option<(Pinned<D>, Charge)>>,
}

impl<D: Device> Pin<D> {
    /// Kills the keys now. Every transfer that still needs them fails.
    pub fn revoke(&self) {
        *lock(&self.held) = None;
    }

    pub fn is_valid(&self) -> bool {
        lock(&self.held).is_some()
    }

    fn is_idle(self: &Arc<Self>) -> bool {
        Arc::strong_count(self) == 1
    }
}

/// Bytes taken from the transfers' share, until dropped.
struct Charge(Arc<AtomicUsize>, usize);

impl Drop for Charge {
    fn drop(&mut self) {
        self.0.fetch_add(self.1, Relaxed);
    }
}

struct PinnedChunk<D: Device> {
    chunk: Weak<Chunk>,
    pin: Arc<Pin<D>>,
}

impl<D: Device> PinnedChunk<D> {
    fn is_useful(&self) -> bool {
        self.chunk.strong_count() > 0 && self.pin.is_valid()
    }
}

/// A device to register with, its number, and where to count that.
pub struct Site<'a, D> {
    pub number: usize,
    pub device: &'a D,
    pub counters: &'a mut Counters,
}

/// The registrations that outlive their transfers.
struct Kept<D: Device> {
    chunks: Vec<PinnedChunk<D>>,
    cache: Cache<Arc<Pin<D>>>,
}

impl<D: Device> Kept<D> {
    /// Drops one that no transfer uses, and says whether there was one.
    fn evict(&mut self) -> bool {
        self.cache.evict(Pin::is_idle)
            || self.chunks.extract_if(.., |chunk| chunk.pin.is_idle()).next().is_some()
    }
}

/// Divides the limit: half for the lanes' buffers, three eighths for transfers, and the rest for
/// mailboxes and for the queues, which real adapters pin too.
pub struct Pins<D: Device> {
    limit: Option<usize>,
    spare_bytes: Arc<AtomicUsize>,
    heap: Arc<Heap>,
    caching: Caching,
    kept: Mutex<Kept<D>>,
}

impl<D: Device> Pins<D> {
    pub fn new(limit: Option<usize>, heap: Arc<Heap>, caching: Caching) -> Self {
        let kept = Mutex::new(Kept { chunks: Vec::new(), cache: Cache::new(Watch::get(caching).ok()) });
        let pins = Self { limit, spare_bytes: Arc::default(), heap, caching, kept };
        pins.spare_bytes.store(pins.transfer_bytes(), Relaxed);
        pins
    }

    fn fraction(&self, parts: usize) -> usize {
        self.limit.unwrap_or(usize::MAX) / parts
    }

    pub fn station_bytes(&self, devices: usize) -> usize {
        self.fraction(2 * LANES * devices)
    }

    pub fn transfer_bytes(&self) -> usize {
        self.fraction(8) * 3
    }

    pub fn mailbox_bytes(&self) -> usize {
        self.fraction(256)
    }

    /// The error for when `need` bytes, the least that will do, cannot be pinned.
    #[cold]
    pub fn shortage(&self, device: &str, need: usize) -> Error {
        let why = match self.limit {
            Some(limit) => {
                format!("the memlock limit is {} KiB in all; raise it with ulimit -l", limit >> 10)
            }
            None => {
                "the kernel refuses; check the node's free memory, and ulimit -l outside any container".into()
            }
        };
        let need = need.div_ceil(1024);
        Error::new(
            ErrorKind::NoMemory,
            format!("cannot pin {need} KiB of buffers, and queues, on {device}: {why}"),
        )
    }

    /// A registration for `part` of `region` that later transfers will find again, if there can be one: that
    /// of its chunk of the heap, one with on-demand paging, or one from the cache. A new one covers `region`.
    pub fn lasting(
        &self,
        site: &mut Site<'_, D>,
        region: Region,
        part: Region,
        access: Access,
    ) -> Option<Arc<Pin<D>>> {
        let (kept, number) = (&mut *lock(&self.kept), site.number);
        if let Some(chunk) = self.heap.find(region) {
            return self.of_chunk(kept, site, &chunk);
        }
        let serves = |pin: &Arc<Pin<D>>| pin.device == number && pin.access.covers(access) && pin.is_valid();
        if let Some(pin) = kept.cache.find(part, serves) {
            return Some(pin);
        }
        let limits = *site.device.limits();
        let on_demand = (limits.pages_on_demand && self.caching != Caching::Off)
            .then(|| self.register(kept, site, region, Access { on_demand: true, ..access }));
        let pin = on_demand.flatten().or_else(|| {
            let may_keep = limits.copies_on_fork
                && pinned_bytes(region) <= self.transfer_bytes()
                && kept.cache.watch(region);
            may_keep.then(|| self.register(kept, site, region, Access::EITHER))?
        })?;
        let replaces = |other: &Arc<Pin<D>>| other.device == number && pin.access.covers(other.access);
        kept.cache.keep(region, !pin.access.on_demand, pin.clone(), replaces);
        Some(pin)
    }

    fn of_chunk(
        &self,
        kept: &mut Kept<D>,
        site: &mut Site<'_, D>,
        chunk: &Arc<Chunk>,
    ) -> Option<Arc<Pin<D>>> {
        kept.chunks.retain(PinnedChunk::is_useful);
        let is_it = |other: &&PinnedChunk<D>| {
            other.pin.device == site.number && other.chunk.as_ptr() == Arc::as_ptr(chunk)
        };
        if let Some(known) = kept.chunks.iter().find(is_it) {
            return Some(known.pin.clone());
        }
        let pin = self.register(kept, site, chunk.region(), Access::EITHER)?;
        kept.chunks.push(PinnedChunk { chunk: Arc::downgrade(chunk), pin: pin.clone() });
        Some(pin)
    }

    /// A registration of `region` for one transfer.
    pub fn passing(&self, site: &mut Site<'_, D>, region: Region, access: Access) -> Option<Arc<Pin<D>>> {
        // A fork could move this process off the private pages in which the bytes land.
        if access.local_write && !site.device.limits().copies_on_fork && self.heap.find(region).is_none() {
            return None;
        }
        self.register(&mut lock(&self.kept), site, region, access)
    }

    /// Kept registrations that no transfer uses give way to the new one.
    fn register(
        &self,
        kept: &mut Kept<D>,
        site: &mut Site<'_, D>,
        region: Region,
        access: Access,
    ) -> Option<Arc<Pin<D>>> {
        let bytes = if access.on_demand { 0 } else { pinned_bytes(region) };
        if region.bytes() as u64 > site.device.limits().registration_bytes || bytes > self.transfer_bytes() {
            return None;
        }
        while self.spare_bytes.try_update(Relaxed, Relaxed, |spare| spare.checked_sub(bytes)).is_err() {
            kept.evict().then_some(())?;
        }
        let charge = Charge(self.spare_bytes.clone(), bytes);
        // A real adapter's queues may pin more than their share.
        let pinned = loop {
            match Pinned::new(site.device, region, access) {
                Err(cause) if cause.kind() == std::io::ErrorKind::OutOfMemory && kept.evict() => {}
                outcome => break outcome.ok()?,
            }
        };
        site.counters.registrations += 1;
        let (keys, held) = (pinned.keys(), Mutex::new(Some((pinned, charge))));
        Some(Arc::new(Pin { keys, device: site.number, access, held }))
    }

    /// Lets go of the pages of chunks that the heap has given up. It waits for no other lane's registration.
    pub fn prune_chunks(&self) {
        if let Ok(mut kept) = self.kept.try_lock() {
            kept.chunks.retain(PinnedChunk::is_useful);
        }
    }

    /// Lets go of the pages of memory that the program has given up.
    pub fn prune_cache(&self) {
        lock(&self.kept).cache.prune();
    }
}
