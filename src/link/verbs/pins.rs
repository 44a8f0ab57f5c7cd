//! The shares of `RLIMIT_MEMLOCK`, and the registrations of the program's own memory.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, Weak};

use tagrail_sys::verbs::{Access, Device, Keys};

use super::adapter::lock;
use super::counters::Counters;
use crate::base::{Error, ErrorKind, LANES};
use crate::memory::pool::{Pinned, pinned_bytes};
use crate::memory::{Chunk, Heap, Region};

/// A registration that several transfers may share.
pub struct Pin<D: Device> {
    pub keys: Keys,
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
    device: usize,
    pin: Arc<Pin<D>>,
}

/// Divides the limit: half for the lanes' buffers, three eighths for transfers, and the rest for
/// mailboxes and for the queues, which real adapters pin too.
pub struct Pins<D: Device> {
    limit: Option<usize>,
    spare_bytes: Arc<AtomicUsize>,
    heap: Arc<Heap>,
    chunks: Mutex<Vec<PinnedChunk<D>>>,
}

impl<D: Device> Pins<D> {
    pub fn new(limit: Option<usize>, heap: Arc<Heap>) -> Self {
        let pins = Self { limit, spare_bytes: Arc::default(), heap, chunks: Mutex::default() };
        pins.spare_bytes.store(pins.transfer_bytes(), Relaxed);
        pins
    }

    fn fraction(&self, parts: usize) -> usize {
        self.limit.unwrap_or(usize::MAX) / parts
    }

    pub fn station_bytes(&self) -> usize {
        self.fraction(2 * LANES)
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

    /// The registration of the heap's chunk that holds `region`, made on first use.
    pub fn of_chunk(
        &self,
        number: usize,
        device: &D,
        region: Region,
        counters: &mut Counters,
    ) -> Option<Arc<Pin<D>>> {
        let chunk = self.heap.find(region)?;
        self.prune();
        let mut chunks = lock(&self.chunks);
        let is_it =
            |other: &&PinnedChunk<D>| other.device == number && other.chunk.as_ptr() == Arc::as_ptr(&chunk);
        if let Some(known) = chunks.iter().find(is_it) {
            return Some(known.pin.clone());
        }
        let pin =
            self.register(device, chunk.region(), Access { local_write: true, remote_read: true }, counters)?;
        chunks.push(PinnedChunk { chunk: Arc::downgrade(&chunk), device: number, pin: pin.clone() });
        Some(pin)
    }

    /// A registration of `region` alone. Chunks that no transfer uses give way to it.
    pub fn of_region(
        &self,
        device: &D,
        region: Region,
        access: Access,
        counters: &mut Counters,
    ) -> Option<Arc<Pin<D>>> {
        if (self.spare_bytes.load(Relaxed) + 1..=self.transfer_bytes()).contains(&pinned_bytes(region)) {
            lock(&self.chunks).retain(|chunk| Arc::strong_count(&chunk.pin) > 1);
        }
        self.register(device, region, access, counters)
    }

    fn register(
        &self,
        device: &D,
        region: Region,
        access: Access,
        counters: &mut Counters,
    ) -> Option<Arc<Pin<D>>> {
        if region.bytes() as u64 > device.limits().registration_bytes {
            return None;
        }
        let bytes = pinned_bytes(region);
        self.spare_bytes.try_update(Relaxed, Relaxed, |spare| spare.checked_sub(bytes)).ok()?;
        let charge = Charge(self.spare_bytes.clone(), bytes);
        let pinned = Pinned::new(device, region, access).ok()?;
        counters.registrations += 1;
        Some(Arc::new(Pin { keys: pinned.keys(), held: Mutex::new(Some((pinned, charge))) }))
    }

    /// Lets go of the pages of chunks that the heap has given up.
    pub fn prune(&self) {
        lock(&self.chunks).retain(|pinned| pinned.chunk.strong_count() > 0 && pinned.pin.is_valid());
    }
}
