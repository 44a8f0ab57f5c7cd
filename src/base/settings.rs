//! The `TAGRAIL_` settings, each declared once with its default and help.

use std::time::Duration;

use super::Result;

/// The links that a rank may use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Links {
    /// Shared memory inside a node.
    pub shm: bool,
    /// RDMA verbs.
    pub verbs: bool,
}

/// A device, or one of its ports.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeviceChoice {
    /// The name that verbs gives it, such as `mlx5_0`.
    pub name: String,
    /// The port, from 1; `None` allows each.
    pub port: Option<u8>,
}

/// Every setting's value.
#[derive(Clone, Debug)]
pub struct Settings {
    /// `TAGRAIL_LINKS`
    pub links: Links,
    /// `TAGRAIL_DEVICES`; empty allows all.
    pub devices: Vec<DeviceChoice>,
    /// `TAGRAIL_NODE`
    pub node: Option<String>,
    /// `TAGRAIL_STATS`
    pub stats: bool,
    /// `TAGRAIL_UNEXPECTED_BYTES`
    pub unexpected_bytes: usize,
    /// `TAGRAIL_SEND_QUEUE_DEPTH`
    pub send_queue_depth: u32,
    /// `TAGRAIL_MAX_QUEUE_PAIRS`
    pub max_queue_pairs: u32,
    /// `TAGRAIL_PEER_TIMEOUT`
    pub peer_timeout: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            links: Links { shm: true, verbs: true },
            devices: Vec::new(),
            node: None,
            stats: false,
            unexpected_bytes: 64 << 20,
            send_queue_depth: 64,
            max_queue_pairs: 256,
            peer_timeout: Duration::from_secs(120),
        }
    }
}

impl Settings {
    /// Reads the process's environment.
    pub fn from_env() -> Result<Self> {
        Ok(Self::default())
    }
}
