//! A rank's end of each link, before any lane uses it.

use std::sync::Arc;

use crate::base::{Error, ErrorKind, Peer, Result, Settings};
use crate::boot::node_identity;
use crate::hardware::Binding;
use crate::link::shm::Door;
use crate::link::tcp::{Reach, Switchboard};
use crate::link::verbs::Adapter;
use crate::link::{Card, Key};
use crate::memory::Heap;

/// What the lanes of a rank will share, and the card that leads peers to it. Nothing is connected yet.
pub struct Ends {
    /// How to reach them.
    pub card: Card,
    pub(super) settings: Settings,
    pub(super) heap: Arc<Heap>,
    pub(super) door: Arc<Door>,
    pub(super) adapter: Option<Arc<Adapter>>,
    /// Why there is no adapter, which matters only once a peer needs one.
    pub(super) adapter_failure: Option<Error>,
    pub(super) switchboard: Option<Arc<Switchboard>>,
    /// Whether all ranks have found that shared memory reaches them.
    pub(super) is_local: bool,
}

impl Ends {
    /// Those of rank `me` among `ranks`. With no `reach`, it has no network and listens on none.
    pub(super) fn open(settings: Settings, me: Peer, ranks: u32, reach: Option<Reach>) -> Result<Self> {
        let (key, door_name) = (Key::random()?, u128::from_ne_bytes(Key::random()?.0) as u64 | 1);
        let heap = Arc::new(Heap::new()?);
        let door = Door::open(me, ranks, key, door_name, Arc::clone(&heap))?;
        let opened = reach
            .filter(|_| settings.links.verbs)
            .map(|_| Adapter::open(&settings, me, key, Arc::clone(&heap)));
        let (adapter, adapter_failure) = match opened.unwrap_or(Ok(None)) {
            Ok(adapter) => (adapter, None),
            Err(error) if error.kind() == ErrorKind::Setting => return Err(error),
            Err(error) => (None, Some(error)),
        };
        let listen = |reach| Switchboard::open(me, ranks, key, node_identity(&Settings::default())?, reach);
        let switchboard = reach.filter(|_| settings.links.tcp).map(listen).transpose()?;
        let hostname = || rustix::system::uname().nodename().to_string_lossy().into();
        let card = Card {
            node: node_identity(&settings)?,
            binding: Binding::current(),
            key,
            door: if settings.links.shm { door_name } else { 0 },
            host: settings.node.clone().unwrap_or_else(hostname),
            verbs: adapter.as_deref().map(Adapter::address).unwrap_or_default(),
            tcp: switchboard.as_deref().map(Switchboard::address).unwrap_or_default(),
        };
        Ok(Self {
            card,
            settings,
            heap,
            door,
            adapter,
            adapter_failure,
            switchboard,
            is_local: reach.is_none(),
        })
    }

    /// Those for an [`Engine::pair`](super::Engine::pair).
    pub fn for_pair() -> Result<Self> {
        let mut ends = Self::open(Settings::from_env()?, Peer(0), 2, Some(Reach::Everywhere))?;
        // The processes of two users share no memory.
        ends.card.node ^= u64::from(rustix::process::geteuid().as_raw());
        Ok(ends)
    }

    pub(super) fn set_rank(&mut self, me: Peer) {
        fn own<T>(end: &mut Arc<T>) -> &mut T {
            Arc::get_mut(end).expect("no lane has it yet")
        }
        own(&mut self.door).set_rank(me);
        self.adapter.iter_mut().for_each(|adapter| own(adapter).set_rank(me));
        self.switchboard.iter_mut().for_each(|switchboard| own(switchboard).set_rank(me));
    }
}
