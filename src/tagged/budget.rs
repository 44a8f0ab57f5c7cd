//! The bound on the memory of unexpected messages.
//!
//! A sender spends credit on each message that it sends unasked, and gets it back once the message is
//! received. All start with a small window of it. The rest of the receiver's budget is a pool, which widens
//! the windows of busy senders and pays for messages that were offered for lack of credit. When the pool
//! is empty, such a message stays with its sender until it is matched.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::base::LANES;

/// The sum of a receiver's opening windows. Senders rely on it, so it is part of the wire format.
const OPENING_BYTES: usize = 4 << 20;
const WIDEST_WINDOW_BYTES: usize = 4 << 20;
/// What keeping a message takes besides its data.
const ENTRY_BYTES: usize = 256;

/// The credit that a message of `bytes` takes.
#[inline(always)]
pub fn cost(bytes: usize) -> usize {
    bytes.saturating_add(ENTRY_BYTES)
}

/// What one rank's lanes may spend on unexpected messages.
#[derive(Debug)]
pub struct Budget {
    opening_window: usize,
    pool_bytes: usize,
    free: AtomicUsize,
}

impl Budget {
    /// A budget of `bytes`, at least 4 MiB, in a job of `ranks`.
    pub fn new(bytes: usize, ranks: u32) -> Self {
        Self::with_parts(OPENING_BYTES / LANES / ranks as usize, bytes.saturating_sub(OPENING_BYTES))
    }

    /// A budget of a window for each peer and lane, which all ranks must agree on, and a pool.
    pub fn with_parts(opening_window: usize, pool_bytes: usize) -> Self {
        Self { opening_window, pool_bytes, free: AtomicUsize::new(pool_bytes) }
    }

    pub(super) fn opening_window(&self) -> usize {
        self.opening_window
    }

    /// Takes `bytes` from the pool, if it has them.
    pub(super) fn take(&self, bytes: usize) -> bool {
        self.take_leaving(bytes, 0)
    }

    /// How much to widen a `window` that was too narrow for `cost`. Windows get half of the pool at most.
    pub(super) fn widen(&self, window: usize, cost: usize) -> usize {
        let more = window.max(cost.saturating_mul(4)).min(WIDEST_WINDOW_BYTES.saturating_sub(window));
        if self.take_leaving(more, self.pool_bytes / 2) { more } else { 0 }
    }

    pub(super) fn give_back(&self, bytes: usize) {
        self.free.fetch_add(bytes, Relaxed);
    }

    fn take_leaving(&self, bytes: usize, reserve: usize) -> bool {
        self.free
            .try_update(Relaxed, Relaxed, |free| free.checked_sub(bytes).filter(|&left| left >= reserve))
            .is_ok()
    }
}
