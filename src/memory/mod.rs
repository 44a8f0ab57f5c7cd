//! Memory that peers and adapters can reach: the rank's segment, its heap, and copies between them.
#![allow(unsafe_code)]

mod block;
pub mod bypass;
mod cache;
mod chunk;
pub mod copy;
mod gaps;
mod heap;
pub mod pool;
mod region;
mod sockets;
mod watch;
#[cfg(target_arch = "x86_64")]
mod x86;

pub use block::Block;
pub use cache::Cache;
pub use chunk::Chunk;
pub(crate) use gaps::Gaps;
pub use heap::{Heap, SharedMemory};
pub use region::Region;
pub use watch::Watch;
