//! Joins a job, and puts a rank's parts together.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use super::checkpoints::Checkpoints;
use super::journal::Journal;
use super::lane::LaneCell;
use super::service::{Alarm, Service};
use super::{Core, Ends, Engine};
use crate::base::{LaneId, Result, Settings};
use crate::boot::Boot;
use crate::collective::{Home, Runner};
use crate::hardware::Placement;
use crate::link::Networks;
use crate::link::shm::{NodeMemory, Shm};
use crate::link::tcp::{Reach, Tcp};
use crate::link::verbs::Verbs;
use crate::rails::{Network, Rails};
use crate::tagged::{Budget, Tagged};

/// Raised in a job on one machine by a rank that shared memory may not reach, and by one that loopback may not.
const APART: &str = "apart";
const FAR: &str = "far";

impl Engine {
    /// Joins the job that the environment describes, or makes one of this process alone.
    pub fn start() -> Result<Self> {
        let (mut settings, boot) = (Settings::from_env()?, Arc::new(Boot::start()?));
        settings.placement.iter().try_for_each(|file| Placement::bind(file, boot.rank(), boot.size()))?;
        settings.traffic.iter_mut().try_for_each(|folder| super::record::prepare(folder, boot.rank()))?;
        super::checkpoints::prepare(&mut settings)?;
        let join = |reach| {
            // Before the barrier: the first rank to leave it may call this one at once.
            let engine =
                Self::assemble(boot.clone(), Ends::open(settings.clone(), boot.rank(), boot.size(), reach)?)?;
            boot.publish(&engine.core.journal.card.encode())?;
            boot.barrier().map(|()| engine)
        };
        if boot.size() == 1 || !boot.is_one_node() {
            return join((boot.size() > 1).then_some(Reach::Everywhere));
        }
        // Most such jobs need no network. If any rank finds that this one may, all start over with one.
        let is_far = boot.has_own_network();
        if is_far || settings.node.is_some() || !settings.links.shm {
            [APART].into_iter().chain(is_far.then_some(FAR)).for_each(|flag| boot.raise(flag));
            boot.barrier()?;
        } else {
            let engine = join(None)?;
            if !boot.is_raised(APART)? {
                return Ok(engine);
            }
        }
        let reach = if boot.is_raised(FAR)? { Reach::Everywhere } else { Reach::Machine };
        boot.start_over();
        join(Some(reach))
    }

    pub(super) fn assemble(boot: Arc<Boot>, ends: Ends) -> Result<Self> {
        let Ends { card, settings, heap, door, adapter, adapter_failure, switchboard, is_local } = ends;
        let (me, size, node, started) = (boot.rank(), boot.size(), card.node, Instant::now());
        let home = Home {
            node: if settings.links.shm { node } else { 0 },
            binding: card.binding,
            memory: Some(NodeMemory { door: Arc::clone(&door), boot: Arc::clone(&boot) }),
            has_whole_job: is_local,
        };
        let journal = Arc::new(Journal::new(me, card, settings.clone(), started, adapter_failure));
        let budget = Arc::new(Budget::new(settings.unexpected_bytes, size));
        let lanes = std::array::from_fn(|number| {
            let lane = LaneId::new(number);
            let shm = settings.links.shm.then(|| Shm::new(Arc::clone(&door), lane));
            let verbs = adapter.clone().map(|adapter| Verbs::new(adapter, lane));
            let tcp = switchboard.clone().map(|switchboard| Tcp::new(switchboard, lane));
            let network = (verbs.is_some() || tcp.is_some())
                .then(|| Network::new(Networks { verbs, tcp }, journal.clone()));
            let tagged = Tagged::new(Rails::new(me, node, shm, network), Arc::clone(&budget));
            LaneCell::new(lane, tagged, Runner::new(home.clone()))
        });
        let core = Arc::new(Core {
            lanes,
            used_lanes: 0.into(),
            is_crowded: true.into(),
            served_windows: 0.into(),
            waiters: 0.into(),
            has_callbacks: false.into(),
            is_local,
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
            rounds: Arc::default(),
            windows: Default::default(),
            checkpoints: Checkpoints::new(me, size),
        });
        let service = Mutex::new(Some(Service::start(Arc::clone(&core))?));
        Ok(Self { core, service, wakers: Default::default() })
    }
}
