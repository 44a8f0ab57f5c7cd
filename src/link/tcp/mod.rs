//! The link over TCP, for nodes with no RDMA and as the last resort. `docs/rails.md` describes it.
//!
//! A rank has one [`Switchboard`], which listens and admits callers. Each lane has a [`Tcp`], which makes a
//! connection on a rail when it first has something to send there.
#![forbid(unsafe_code)]

mod addresses;
mod calls;
mod greeting;
mod haste;
mod lane;
mod stream;
mod switchboard;
#[cfg(test)]
mod tests;

pub use addresses::{Interface, interfaces};
pub use lane::Tcp;
pub use switchboard::{Reach, Switchboard};

use super::{RAILS, Rail};

/// TCP's rails follow those of verbs, so that a lane can have both.
pub const FIRST_RAIL: Rail = Rail(RAILS as u8);
