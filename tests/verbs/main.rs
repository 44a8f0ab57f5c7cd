//! The verbs link on a strict double: alone, and under the real protocols. `scripts/softroce-test` runs
//! it on real SoftRoCE.
#![allow(unsafe_code)]

mod cache;
mod cluster;
mod connecting;
mod double;
#[path = "../common/host.rs"]
mod host;
mod messages;
mod packets;
mod rails;
mod reads;
mod windows;
