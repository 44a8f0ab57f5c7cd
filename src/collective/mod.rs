//! Collective operations: on shared memory inside a node, and as schedules of messages between nodes.
//!
//! A [`Collective`] holds a call's arguments, and its communicator's [`Venue`] knows where the ranks are. If they
//! form one [`Circle`], a [`Pass`] runs the call there. Otherwise it becomes a [`Schedule`] in levels, whose steps
//! are passes and the algorithms of a [`Team`]. A [`Runner`] takes care of whatever does not end at once.
#![forbid(unsafe_code)]

mod call;
mod cost;
mod fold;
mod inter;
mod label;
mod layout;
mod levels;
mod neighbours;
mod port;
mod reduce;
mod relay;
mod runner;
mod schedule;
mod shared;
mod spread;
mod transpose;
mod tree;
mod venue;

pub use call::{Blocks, Collective, Cuts, ROOT_BESIDE, ROOT_HERE, Stream};
pub use fold::Call;
pub use neighbours::{Exchange, Gift, Routes};
pub use runner::Runner;
pub use schedule::{Schedule, Team};
pub use shared::{Brief, Circle, Halt, Pass, Posted};
pub use venue::{Home, Venue};
