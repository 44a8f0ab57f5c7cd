//! What the network layer needs from whoever runs it.

use std::time::Duration;

use crate::base::Peer;
use crate::link::{Card, Rating};

/// The rank that a lane belongs to.
pub trait Host: Send + Sync {
    /// Its card.
    fn card(&self) -> &Card;

    /// How long a peer may have no rail up before that is an error.
    fn patience(&self) -> Duration;

    /// The time, as it is given to ticks.
    fn now(&self) -> Duration;

    /// Hears of a change in the way to a peer. Each lane tells what it finds itself.
    fn hear(&self, peer: &Acquaintance, change: Change<'_>);
}

/// What is kept of a peer's card.
#[derive(Clone, Debug)]
pub struct Acquaintance {
    /// Its rank.
    pub peer: Peer,
    /// Its node's name.
    pub host: String,
    /// Whether it has an RDMA port in use.
    pub has_rdma: bool,
}

/// What has changed.
#[derive(Clone, Copy, Debug)]
pub enum Change<'a> {
    /// A rail is down.
    Down {
        /// The rail.
        rail: &'a Rating,
        /// Why.
        cause: &'a str,
        /// The quickest of those that are left.
        next: Option<&'a Rating>,
    },
    /// A rail has returned.
    Up(&'a Rating),
    /// TCP carries the peer's traffic: since these RDMA rails failed, or if that is empty, since it has none.
    Tcp(&'a str),
}
