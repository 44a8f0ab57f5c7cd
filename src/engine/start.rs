//! Puts a rank's parts together.

use std::sync::Arc;
use std::time::Instant;

use super::Core;
use super::journal::Journal;
use super::lane::LaneCell;
use super::service::Alarm;
use crate::base::{ErrorKind, LaneId, Result, Settings};
use crate::boot::{Boot, node_identity};
use crate::link::shm::{Door, Shm};
use crate::link::tcp::{Reach, Switchboard, Tcp};
use crate::link::verbs::{Adapter, Verbs};
use crate::link::{Card, Key, Networks};
use crate::memory::Heap;
use crate::rails::{Network, Rails};
use crate::tagged::{Budget, Tagged};

impl Core {
    /// The parts. Nothing is connected yet.
    pub(super) fn new() -> Result<Self> {
        let settings = Settings::from_env()?;
        let boot = Boot::start()?;
        let (me, node) = (boot.rank(), node_identity(&settings)?);
        let (key, door_name) = (Key::random()?, u128::from_ne_bytes(Key::random()?.0) as u64 | 1);
        let heap = Arc::new(Heap::new()?);
        let door = Door::open(me, boot.size(), key, door_name, Arc::clone(&heap))?;

        let shm_reaches_all = settings.links.shm && boot.is_one_node() && settings.node.is_none();
        let needs_network = boot.size() > 1 && !shm_reaches_all;
        let needs_verbs = settings.links.verbs && needs_network;
        let opened =
            if needs_verbs { Adapter::open(&settings, me, key, Arc::clone(&heap)) } else { Ok(None) };
        let (adapter, adapter_failure) = match opened {
            Ok(adapter) => (adapter, None),
            Err(error) if error.kind() == ErrorKind::Setting => return Err(error),
            Err(error) => (None, Some(error)),
        };

        let reach = if boot.is_one_node() { Reach::Machine } else { Reach::Everywhere };
        let listen = || Switchboard::open(me, boot.size(), key, node_identity(&Settings::default())?, reach);
        let switchboard = (settings.links.tcp && needs_network).then(listen).transpose()?;
        let card = Card {
            node,
            binding: crate::hardware::Binding::current(),
            key,
            door: if settings.links.shm { door_name } else { 0 },
            host: settings
                .node
                .clone()
                .unwrap_or_else(|| rustix::system::uname().nodename().to_string_lossy().into()),
            verbs: adapter.as_deref().map(Adapter::address).unwrap_or_default(),
            tcp: switchboard.as_deref().map(Switchboard::address).unwrap_or_default(),
        };
        let started = Instant::now();
        let journal = Arc::new(Journal::new(me, card, settings.clone(), started, adapter_failure));

        let budget = Arc::new(Budget::new(settings.unexpected_bytes, boot.size()));
        let lanes = std::array::from_fn(|number| {
            let lane = LaneId::new(number);
            let shm = settings.links.shm.then(|| Shm::new(Arc::clone(&door), lane));
            let verbs = adapter.clone().map(|adapter| Verbs::new(adapter, lane));
            let tcp = switchboard.clone().map(|switchboard| Tcp::new(switchboard, lane));
            let network = (verbs.is_some() || tcp.is_some())
                .then(|| Network::new(Networks { verbs, tcp }, journal.clone()));
            LaneCell::new(lane, Tagged::new(Rails::new(me, node, shm, network), Arc::clone(&budget)))
        });
        Ok(Self {
            lanes,
            used_lanes: 0.into(),
            is_crowded: true.into(),
            has_callbacks: false.into(),
            contexts: Default::default(),
            door,
            adapter,
            switchboard,
            journal,
            alarm: Alarm::new()?,
            heap,
            boot,
            settings,
            started,
            notes: Default::default(),
        })
    }
}
