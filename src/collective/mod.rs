//! Collective operations, as schedules of point-to-point steps.
//!
//! Each algorithm is a method of [`Team`] that writes one rank's [`Schedule`], and a [`Runner`] runs it. A
//! blocking call starts a schedule and waits; a persistent one keeps it and starts a clone each time.
#![forbid(unsafe_code)]

mod call;
mod cost;
mod fold;
mod inter;
mod label;
mod neighbours;
mod port;
mod reduce;
mod relay;
mod runner;
mod schedule;
mod spread;
mod transpose;
mod tree;

pub use call::{Blocks, Collective, Cuts, ROOT_BESIDE, ROOT_HERE};
pub use fold::Call;
pub use neighbours::{Exchange, Gift, Routes};
pub use runner::Runner;
pub use schedule::{Schedule, Team};
