//! How a job starts and ends: the launcher, PMI, settings and placement.

mod arguments;
mod client;
#[path = "../common/mod.rs"]
mod common;
mod endings;
mod handover;
mod info;
mod jobs;
mod map;
mod placement;
mod pmi;
mod rig;
mod settings;
mod streams;
