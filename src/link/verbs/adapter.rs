//! What a rank's lanes share: its devices, and the one descriptor that the service thread sleeps on.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, OnceLock};

use rustix::event::{EventfdFlags, Timespec, epoll, eventfd};
use tagrail_sys::verbs::{Device, Driver, Path, System, SystemDevice};

use super::device_error;
use super::mailbox::Mailbox;
use super::pairing::Way;
use super::pins::Pins;
use super::ports::{self, PortSurvey};
use super::post::{MAILBOX_TAG, Post};
use super::wire::{Endpoint, family};
use crate::base::{Error, ErrorKind, LANES, LaneId, Peer, Result, Settings, lock};
use crate::hardware::nearest_devices;
use crate::link::Key;
use crate::memory::{Heap, Watch};

/// In the epoll set, a device's descriptors go by its number, and the others by these.
const BELL: u64 = u64::MAX;
const MEMORY_WATCH: u64 = BELL - 1;

pub struct NamedDevice<D> {
    pub name: String,
    pub device: D,
    /// Why it is beyond use, once it is.
    pub loss: OnceLock<String>,
}

/// Where an [`Endpoint`] is on this node.
pub struct Place {
    pub port: u8,
    pub mailbox: usize,
}

/// A rank's RDMA ports.
pub struct Adapter<D: Device = SystemDevice> {
    pub(super) me: Peer,
    pub(super) key: Key,
    pub(super) settings: Settings,
    pub(super) devices: Vec<NamedDevice<D>>,
    /// Those of the nearest device first.
    pub(super) endpoints: Vec<Endpoint>,
    pub(super) pins: Pins<D>,
    pub(super) places: Vec<Place>,
    pub(super) post: Mutex<Post<D>>,
    pub(super) has_letters: [AtomicBool; LANES],
    is_summoned: [AtomicBool; LANES],
    bell: OwnedFd,
    pub(super) epoll: OwnedFd,
}

impl Adapter {
    /// Opens every usable port that the settings allow; `None` if there is none.
    pub fn open(settings: &Settings, me: Peer, key: Key, heap: Arc<Heap>) -> Result<Option<Arc<Self>>> {
        Self::open_with(&System, settings, me, key, heap)
    }
}

impl<D: Device> Adapter<D> {
    /// [`Adapter::open`] on the devices of any driver.
    pub fn open_with(
        driver: &impl Driver<Device = D>,
        settings: &Settings,
        me: Peer,
        key: Key,
        heap: Arc<Heap>,
    ) -> Result<Option<Arc<Self>>> {
        let names = ports::names(driver, settings)?;
        let names: Vec<&str> =
            names.iter().map(String::as_str).filter(|name| ports::is_allowed(settings, name, None)).collect();
        if names.is_empty() {
            return Ok(None);
        }
        let system = |cause: io::Error| Error::system("watch the RDMA devices", cause);
        let pins = Pins::new(driver.pin_limit(), heap, settings.registration_cache);
        let mut adapter = Self::empty(settings, me, key, pins).map_err(system)?;
        let (mut obstacles, mut failure) = (Vec::new(), None);
        for nearest in nearest_devices(&names) {
            let (survey, device) = ports::examine(driver, settings, names[nearest].into());
            ports::check_ports(settings, &survey)?;
            obstacles.extend(survey.obstacles());
            let usable: Vec<_> = survey.ports.iter().filter(|port| port.obstacle.is_none()).collect();
            let Some(device) =
                device.filter(|_| !usable.is_empty() && adapter.devices.len() < Endpoint::DEVICES)
            else {
                continue;
            };
            let (number, endpoints) = (adapter.devices.len(), adapter.endpoints.len());
            adapter.devices.push(NamedDevice { name: survey.name.clone(), device, loss: OnceLock::new() });
            for port in usable {
                failure = failure.or(adapter.add_port(port).err());
            }
            if adapter.endpoints.len() == endpoints {
                adapter.devices.pop();
                continue;
            }
            for descriptor in adapter.devices[number].device.descriptors() {
                adapter.watch(descriptor, number as u64).map_err(system)?;
            }
        }
        if let Some(error) = failure.filter(|_| adapter.endpoints.is_empty()) {
            return Err(error);
        }
        if adapter.endpoints.is_empty() && !settings.devices.is_empty() {
            let message = format!("TAGRAIL_DEVICES allows no usable port ({})", obstacles.join("; "));
            return Err(Error::new(ErrorKind::Device, message));
        }
        Ok((!adapter.endpoints.is_empty()).then(|| Arc::new(adapter)))
    }

    fn empty(settings: &Settings, me: Peer, key: Key, pins: Pins<D>) -> io::Result<Self> {
        let adapter = Self {
            me,
            key,
            settings: settings.clone(),
            devices: Vec::new(),
            endpoints: Vec::new(),
            pins,
            places: Vec::new(),
            post: Mutex::new(Post::new()),
            has_letters: Default::default(),
            is_summoned: Default::default(),
            bell: eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?,
            epoll: epoll::create(epoll::CreateFlags::CLOEXEC)?,
        };
        adapter.watch(adapter.bell.as_fd(), BELL)?;
        if let Ok(watch) = Watch::get(settings.registration_cache) {
            let (name, edges) = (epoll::EventData::new_u64(MEMORY_WATCH), epoll::EventFlags::ET);
            epoll::add(&adapter.epoll, watch.descriptor(), name, epoll::EventFlags::IN | edges)?;
        }
        Ok(adapter)
    }

    fn watch(&self, descriptor: BorrowedFd<'_>, name: u64) -> io::Result<()> {
        Ok(epoll::add(&self.epoll, descriptor, epoll::EventData::new_u64(name), epoll::EventFlags::IN)?)
    }

    /// Gives a port of the last device a mailbox, and lists its addresses.
    fn add_port(&mut self, survey: &PortSurvey) -> Result<()> {
        let (PortSurvey { number, port, chosen, .. }, last) = (survey, self.devices.len() - 1);
        let NamedDevice { name, device, .. } = &self.devices[last];
        let mailbox = Mailbox::new(device, *number, self.pins.mailbox_bytes(), MAILBOX_TAG)
            .map_err(|cause| self.refusal(name, "open a port", Mailbox::<D>::least_bytes(), cause))?;
        let (mut post, flag) = (lock(&self.post), |is_set: bool, flag: u8| if is_set { flag } else { 0 });
        for (index, gid) in (self.endpoints.len()..=u8::MAX.into()).zip(chosen) {
            self.endpoints.push(Endpoint {
                gid: gid.bytes,
                mailbox: mailbox.number(),
                message_bytes: port.message_bytes,
                megabits_per_second: port.megabits_per_second,
                lid: port.lid,
                index: index as u8,
                device: last as u8,
                family: ports::family(port, gid),
                mtu_log2: port.mtu_bytes.ilog2() as u8,
                reads_served: device.limits().reads_served,
                flags: flag(port.needs_global_route, Endpoint::NEEDS_GLOBAL_ROUTE)
                    | flag(device.limits().is_software, Endpoint::IS_SOFTWARE),
            });
            self.places.push(Place { port: *number, mailbox: post.mailboxes.len() });
            post.gid_indexes.push(gid.index);
        }
        post.mailboxes.push(mailbox);
        Ok(())
    }

    /// Explains the failure to make something that pins at least `need` bytes.
    pub(super) fn refusal(&self, device: &str, what: &str, need: usize, cause: io::Error) -> Error {
        match cause.kind() {
            // With a limit of 0 the kernel says that pinning is not permitted.
            io::ErrorKind::OutOfMemory | io::ErrorKind::PermissionDenied => self.pins.shortage(device, need),
            _ => device_error(device, what, cause),
        }
    }

    /// Changes this rank's number, before any lane uses it.
    pub fn set_rank(&mut self, me: Peer) {
        self.me = me;
    }

    /// What peers need in order to reach this rank.
    pub fn address(&self) -> Vec<u8> {
        bytemuck::cast_slice(&self.endpoints).to_vec()
    }

    /// Readable when [`Self::service`] has something to do.
    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }

    /// Takes what the devices have to say, and tells which lanes to poll and tick.
    pub fn service(&self) -> Result<[bool; LANES]> {
        let mut ready = [MaybeUninit::uninit(); 16];
        // With no time to wait, no signal interrupts it.
        let (ready, _) = epoll::wait(&self.epoll, &mut ready, Some(&Timespec::default()))
            .map_err(|cause| Error::system("watch the RDMA devices", cause))?;
        let mut lanes = [false; LANES];
        for event in ready {
            match event.data.u64() {
                BELL => drop(rustix::io::read(&self.bell, &mut [0; 8])),
                MEMORY_WATCH => self.pins.prune_cache(),
                device => {
                    if let Err(cause) = self.take_events(device as usize, &mut lanes) {
                        self.lose(device as usize, &cause);
                    }
                }
            }
        }
        Ok(std::array::from_fn(|lane| {
            lanes[lane] | self.is_summoned[lane].swap(false, Relaxed) | self.has_letters[lane].load(Relaxed)
        }))
    }

    /// Has the service thread visit `lane`, whose timers must run even if the program goes off to compute.
    pub(super) fn summon(&self, lane: LaneId) {
        if !self.is_summoned[lane.index()].swap(true, Relaxed) {
            // It fails only when the count is full, and then the descriptor is readable.
            let _ = rustix::io::write(&self.bell, &1u64.to_ne_bytes());
        }
    }

    pub(super) fn device_of(&self, way: &Way) -> usize {
        self.endpoints[usize::from(way.local)].device.into()
    }

    pub(super) fn path(&self, way: &Way) -> Path {
        let local = usize::from(way.local);
        let (ours, theirs) = (&self.endpoints[local], &way.remote);
        let is_global = ours.family != family::INFINIBAND
            || ours.gid[..8] != theirs.gid[..8]
            || (ours.flags | theirs.flags) & Endpoint::NEEDS_GLOBAL_ROUTE != 0;
        let global = is_global.then(|| (lock(&self.post).gid_indexes[local], theirs.gid));
        let (service_level, traffic_class) =
            (self.settings.service_level as u8, self.settings.traffic_class as u8);
        Path { port: self.places[local].port, lid: theirs.lid, global, service_level, traffic_class }
    }

    /// The name of the port at which `way` starts.
    pub(super) fn port_name(&self, way: &Way) -> String {
        let NamedDevice { name, device, .. } = &self.devices[self.device_of(way)];
        match device.limits().ports {
            1 => name.clone(),
            _ => format!("{name}:{}", self.places[usize::from(way.local)].port),
        }
    }

    /// Whether the kernel's threads carry this rank's data, and so need its core.
    pub fn needs_the_core(&self) -> bool {
        self.devices.iter().any(|named| named.device.limits().is_software)
    }
}
