//! The link over RDMA verbs, for InfiniBand and RoCE. `docs/verbs.md` describes its protocol.
//!
//! A rank has one [`Adapter`]: its open devices, and on each port a UD mailbox for handshakes. Each lane
//! has a [`Verbs`], which makes a station (queues and buffers) on a device when it first needs one, and an
//! RC connection on a rail to a peer when it first has something to do there.
#![forbid(unsafe_code)]

mod adapter;
mod admission;
mod connection;
mod contact;
mod counters;
mod exposures;
mod handshake;
mod lane;
mod link;
mod mailbox;
mod pairing;
mod pins;
mod ports;
mod post;
mod reads;
mod station;
mod teardown;
mod timer;
mod wire;

pub use adapter::Adapter;
pub use counters::Counters;
pub use exposures::Registered;
pub use lane::Verbs;
pub use ports::{DeviceSurvey, PortSurvey, Survey, survey};

use crate::base::{Error, ErrorKind};

/// The failure of a call to `device`, made in order to do `what`.
#[cold]
fn device_error(device: &str, what: &str, cause: std::io::Error) -> Error {
    Error::new(ErrorKind::Device, format!("cannot {what} on {device}: {cause}"))
}
