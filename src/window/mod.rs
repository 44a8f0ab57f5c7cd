//! One-sided access: another rank's memory, reached by loads and stores, by RDMA, or by orders to its lane.
//!
//! A rank's [`Home`] is its memory and its [`Control`] words. Neighbours map both if they can, and carry out an
//! [`Access`] themselves. Otherwise the origin's [`Runner`] uses RDMA or sends an order, and the target's serves it.

mod access;
mod client;
mod control;
mod epochs;
mod home;
mod order;
mod server;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

pub use access::{Access, Change, Update};
pub use client::{Address, Errand};
pub use control::{Control, Lock, Suitor};
pub use epochs::{Epoch, Epochs};
pub use home::{Home, room_at};

use crate::base::{ContextId, LaneId};
use crate::link::Link;
use crate::tagged::{RequestId, Tagged};

/// The windows of one lane.
pub struct Runner {
    client: client::Client,
    server: server::Server,
}

impl Runner {
    /// That of `lane`.
    pub fn new(lane: LaneId) -> Self {
        let context = ContextId::windows(lane);
        Self { client: client::Client::new(context), server: server::Server::new(context) }
    }

    /// Whether no window needs messages.
    #[inline(always)]
    pub fn is_idle(&self) -> bool {
        self.server.is_empty()
    }

    /// Whether a rank waits for a lock here. A neighbour gives that up with no word.
    pub fn is_needed(&self) -> bool {
        self.server.has_queue()
    }

    /// Starts to serve the window with this context.
    pub fn add(&mut self, window: ContextId, home: Arc<Home>) {
        self.server.add(window, home);
    }

    /// Forgets a window that no rank uses any more, and says whether nothing is left that touches its memory.
    pub fn remove(&mut self, window: ContextId) -> bool {
        self.client.remove(window);
        self.server.remove(window)
    }

    /// Starts an errand. The request, if it `is_awaited` and does not end at once, ends with all earlier errands to
    /// that address.
    pub fn start<L: Link>(
        &mut self,
        tagged: &mut Tagged<L>,
        to: Address,
        errand: Errand,
        is_awaited: bool,
    ) -> Option<RequestId> {
        self.client.start(tagged, to, errand, is_awaited)
    }

    /// The ranks of a window that have errands under way, or changes that they have not confirmed.
    pub fn unsettled(&self, window: ContextId) -> Vec<u32> {
        self.client.unsettled(window)
    }

    /// How many errands are under way.
    pub fn backlog(&self) -> usize {
        self.client.backlog()
    }

    /// Takes everything as far as it can go, and says whether anything moved. Only a wait for a lock asks for the time.
    #[inline(never)]
    pub fn progress<L: Link>(&mut self, tagged: &mut Tagged<L>, now: impl Fn() -> Duration) -> bool {
        self.server.progress(tagged, now) | self.client.progress(tagged)
    }
}
