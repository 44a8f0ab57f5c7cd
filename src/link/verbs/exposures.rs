//! The keys by which a peer reads a message in place, or reads and writes a window.

use std::sync::{Arc, Weak};

use foldhash::fast::FixedState;
use hashbrown::HashMap;
use smallvec::SmallVec;
use tagrail_sys::verbs::{Access, Device};

use super::adapter::Adapter;
use super::counters::Counters;
use super::lane::Verbs;
use super::pins::{Pin, Pins, Site};
use super::wire::Endpoint;
use crate::base::Peer;
use crate::link::{Grant, RAILS, Rail, Remote};
use crate::memory::Region;

/// A [`Remote::key`] has the exposure's serial number on top, and below it the device of each rail's key.
const DEVICE_BITS: u32 = Endpoint::DEVICES.ilog2();

pub fn device_of_key(remote: &Remote, rail: Rail) -> u8 {
    (remote.key >> (DEVICE_BITS * u32::from(rail.0))) as u8 % Endpoint::DEVICES as u8
}

/// Lets `rail` use the `key` of one of the owner's devices.
pub fn add_key(remote: &mut Remote, rail: usize, device: usize, key: u32) {
    remote.key |= (device as u64) << (DEVICE_BITS * rail as u32);
    remote.rails |= 1 << rail;
    remote.rail_keys[rail] = key;
}

/// Keeps the keys of a [`Grant`] alive.
pub struct Registered<D: Device = tagrail_sys::verbs::SystemDevice>(
    #[expect(dead_code, reason = "only held")] Registrations<D>,
);

/// A region's registration for each of some rails.
type Registrations<D> = SmallVec<Arc<Pin<D>>, 2>;

pub struct Exposures<D: Device> {
    by_key: HashMap<u64, (Peer, Registrations<D>), FixedState>,
    serial: u32,
    /// The latest registrations for one transfer, and their start and length. One buffer often goes to many
    /// peers, and while an exposure keeps it on loan, they cannot be stale.
    latest: ((usize, usize), Vec<Weak<Pin<D>>>),
}

impl<D: Device> Default for Exposures<D> {
    fn default() -> Self {
        Self { by_key: HashMap::default(), serial: 0, latest: Default::default() }
    }
}

impl<D: Device> Exposures<D> {
    fn pin(&mut self, pins: &Pins<D>, site: &mut Site<'_, D>, region: Region) -> Option<Arc<Pin<D>>> {
        let (place, latest) = &mut self.latest;
        latest.retain(|pin| pin.strong_count() > 0 && *place == (region.start().addr(), region.bytes()));
        let shared =
            latest.iter().filter_map(Weak::upgrade).find(|pin| pin.device == site.number && pin.is_valid());
        shared.or_else(|| pins.lasting(site, region, region, Access::SOURCE)).or_else(|| {
            let pin = pins.passing(site, region, Access::SOURCE)?;
            *place = (region.start().addr(), region.bytes());
            latest.push(Arc::downgrade(&pin));
            Some(pin)
        })
    }

    pub fn end(&mut self, remote: Remote, revoke: bool) {
        if let Some((_, pins)) = self.by_key.remove(&remote.key)
            && revoke
        {
            pins.iter().for_each(|pin| pin.revoke());
        }
    }

    pub fn end_all(&mut self, peer: Peer) {
        let ended = self.by_key.extract_if(|_, (other, _)| *other == peer);
        ended.flat_map(|(_, (_, pins))| pins).for_each(|pin| pin.revoke());
    }
}

impl<D: Device> Adapter<D> {
    pub(super) fn site<'a>(&'a self, number: usize, counters: &'a mut [Counters]) -> Site<'a, D> {
        Site { number, device: &self.devices[number].device, counters: &mut counters[number] }
    }

    /// Lets peers read and write exactly `region`, on each device that can pin it.
    pub fn grant(&self, region: Region) -> (Grant, Registered<D>) {
        let mut grant = Grant { address: region.start().expose_provenance() as u64, ..Grant::default() };
        let counters = &mut vec![Counters::default(); self.devices.len()];
        let register = |number| {
            let pin = self.pins.passing(&mut self.site(number, counters), region, Access::WINDOW)?;
            (grant.keys[number], grant.devices) = (pin.keys.remote, grant.devices | 1 << number);
            Some(pin)
        };
        let pins = (0..self.devices.len()).filter_map(register).collect();
        (grant, Registered(pins))
    }
}

impl<D: Device> Verbs<D> {
    pub(super) fn start_exposure(&mut self, peer: Peer, rails: u64, region: Region) -> Option<Remote> {
        self.exposures.serial = self.exposures.serial.wrapping_add(1);
        let (address, key) = (region.start().expose_provenance() as u64, u64::from(self.exposures.serial));
        let mut remote = Remote { address, key: key << (DEVICE_BITS * RAILS as u32), ..Remote::default() };
        let mut pins = Registrations::new();
        for (rail, contact) in self.contacts.of(peer).enumerate() {
            let Some(way) = contact.ways.front().filter(|_| rails >> rail & 1 != 0) else { continue };
            let site = &mut self.adapter.site(self.adapter.device_of(way), &mut self.counters);
            let Some(pin) = self.exposures.pin(&self.adapter.pins, site, region) else { continue };
            add_key(&mut remote, rail, site.number, pin.keys.remote);
            pins.push(pin);
        }
        (remote.rails != 0).then_some(())?;
        self.exposures.by_key.try_insert(remote.key, (peer, pins)).ok()?;
        Some(remote)
    }
}
