//! Puts a rank's parts together.

use std::sync::Arc;
use std::time::Instant;

use rustix::rand::{GetRandomFlags, getrandom};

use super::Core;
use super::lane::LaneCell;
use super::service::Alarm;
use crate::base::{Error, ErrorKind, LaneId, Result, Settings};
use crate::boot::{Boot, node_identity};
use crate::link::shm::{Door, Shm};
use crate::link::verbs::{Adapter, Verbs};
use crate::link::{Card, Key};
use crate::memory::Heap;
use crate::rails::Rails;
use crate::tagged::{Budget, Tagged};

impl Core {
    /// The parts, and the card that leads peers to them. Nothing is connected yet.
    pub(super) fn new() -> Result<(Self, Card)> {
        let settings = Settings::from_env()?;
        let boot = Boot::start()?;
        let (me, node) = (boot.rank(), node_identity(&settings)?);
        let (key, door_name) = (Key(random()?), u64::from_ne_bytes(random()?) | 1);
        let heap = Arc::new(Heap::new()?);
        let door = Door::open(me, boot.size(), key, door_name, Arc::clone(&heap))?;

        let shm_reaches_all = settings.links.shm && boot.is_one_node() && settings.node.is_none();
        let needs_verbs = settings.links.verbs && boot.size() > 1 && !shm_reaches_all;
        let opened =
            if needs_verbs { Adapter::open(&settings, me, key, Arc::clone(&heap)) } else { Ok(None) };
        let (adapter, adapter_failure) = match opened {
            Ok(adapter) => (adapter, None),
            Err(error) if error.kind() == ErrorKind::Setting => return Err(error),
            Err(error) => (None, Some(error)),
        };

        let budget = Arc::new(Budget::new(settings.unexpected_bytes, boot.size()));
        let lanes = std::array::from_fn(|number| {
            let lane = LaneId::new(number);
            let shm = settings.links.shm.then(|| Shm::new(Arc::clone(&door), lane));
            let verbs = adapter.clone().map(|adapter| Verbs::new(adapter, lane));
            LaneCell::new(lane, Tagged::new(Rails::new(me, node, shm, verbs), Arc::clone(&budget)))
        });
        let card = Card {
            node,
            binding: crate::hardware::Binding::current(),
            key,
            door: if settings.links.shm { door_name } else { 0 },
            network: adapter.as_ref().map(|adapter| adapter.address()).unwrap_or_default(),
        };
        let core = Self {
            lanes,
            used_lanes: 0.into(),
            is_crowded: true.into(),
            has_callbacks: false.into(),
            contexts: Default::default(),
            door,
            adapter,
            adapter_failure,
            alarm: Alarm::new()?,
            heap,
            boot,
            settings,
            started: Instant::now(),
        };
        Ok((core, card))
    }
}

fn random<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    // The kernel never cuts short a request of up to 256 bytes.
    getrandom(&mut bytes[..], GetRandomFlags::empty()).map_err(|cause| Error::system("draw a key", cause))?;
    Ok(bytes)
}
