//! Collective operations, as schedules of point-to-point steps.
//!
//! Each algorithm is a method of [`Team`] that writes one rank's [`Schedule`], and a [`Runner`] runs it. A
//! blocking call starts a schedule and waits; a persistent one keeps it and starts a clone each time.
#![forbid(unsafe_code)]

mod direct;
mod reduce;
mod runner;
mod schedule;
mod spread;
mod tree;

pub use runner::{Call, Runner};
pub use schedule::{Schedule, Team};
