//! What every layer shares: errors, ids, settings and counters.
#![forbid(unsafe_code)]

mod counters;
mod error;
mod ids;
mod locking;
mod peer_map;
pub mod settings;
mod text;

pub use counters::Traffic;
pub use error::{Error, ErrorKind, Result};
pub use ids::{ContextId, LANES, LaneId, Peer};
pub use locking::lock;
pub use peer_map::PeerMap;
pub use settings::Settings;
pub use text::{lines, read_text};
