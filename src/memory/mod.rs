//! Memory that peers and adapters can reach: the rank's segment, its heap, and copies between them.
#![allow(unsafe_code)]

pub mod copy;
mod heap;
mod region;

pub use heap::{Chunk, Heap};
pub use region::Region;
