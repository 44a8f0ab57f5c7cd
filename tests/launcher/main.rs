//! How a job starts and ends: the launcher, PMI, settings and placement.

mod arguments;
mod client;
mod endings;
mod info;
mod placement;
mod pmi;
mod rig;
mod settings;
mod streams;
