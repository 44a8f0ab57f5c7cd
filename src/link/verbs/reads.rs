//! Exposing memory to a peer, and reading a peer's in pieces that the device allows. A write to a window is a read
//! the other way.

use std::ops::Range;
use std::sync::{Arc, Weak};

use foldhash::fast::FixedState;
use hashbrown::HashMap;
use smallvec::SmallVec;
use tagrail_sys::verbs::{Access, Device, Piece, Work};

use super::adapter::Adapter;
use super::connection::{Held, Phase, Place};
use super::contact::Track;
use super::counters::Counters;
use super::lane::{Notice, Verbs, station};
use super::pairing::Way;
use super::pins::{Pin, Pins, Site};
use super::wire::Endpoint;
use crate::base::{Peer, Result};
use crate::link::{Grant, PACKET_BYTES, RAILS, Rail, Remote};
use crate::memory::Region;

/// The longest piece. Each is registered while the one before it travels.
const PIECE_BYTES: usize = 1 << 20;
/// A memlock limit that allows only shorter pieces makes copies the faster way.
const SHORTEST_PIECE_BYTES: usize = 64 << 10;
/// The most pieces under way on a connection, whose packets wait behind them.
const PIECES: u8 = 8;

/// A [`Remote::key`] has the exposure's serial number on top, and below it the device of each rail's key.
const DEVICE_BITS: u32 = Endpoint::DEVICES.ilog2();

fn device_of_key(remote: &Remote, rail: Rail) -> u8 {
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

/// What is left of a read.
#[derive(Clone, Copy)]
pub struct Read {
    address: u64,
    key: u32,
    device: u8,
    region: Region,
    /// The receive's buffer, which is what a later transfer will use again.
    whole: Region,
    token: u64,
    is_write: bool,
}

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
    fn site<'a>(&'a self, number: usize, counters: &'a mut [Counters]) -> Site<'a, D> {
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

    /// How many reads may be under way along `way`.
    pub(super) fn reads_allowed(&self, way: &Way) -> u8 {
        self.devices[self.device_of(way)]
            .device
            .limits()
            .reads_started
            .min(way.remote.reads_served)
            .min(PIECES)
    }

    /// The longest piece along `way`.
    fn piece_bytes(&self, way: &Way) -> usize {
        let message_bytes =
            self.endpoints[usize::from(way.local)].message_bytes.min(way.remote.message_bytes);
        PIECE_BYTES.min(message_bytes as usize).min(self.pins.transfer_bytes() / 4)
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

    pub(super) fn queue_read(
        &mut self,
        track: Track,
        remote: Remote,
        whole: Region,
        part: Range<usize>,
        token: u64,
        is_write: bool,
    ) -> Result<bool> {
        let contact = &mut self.contacts[track];
        if self.adapter.reads_allowed(&contact.way()) == 0
            || self.adapter.pins.transfer_bytes() / 4 < SHORTEST_PIECE_BYTES
        {
            return Ok(false);
        }
        contact.reads.push_back(Read {
            address: remote.address.wrapping_add(part.start as u64),
            key: remote.rail_keys[usize::from(track.rail.0)],
            device: device_of_key(&remote, track.rail),
            region: whole.part(part.start, part.len()),
            whole,
            token,
            is_write,
        });
        match contact.connection {
            Some(index) => self.post_reads(index),
            None => self.want(track)?,
        }
        self.hand_over();
        Ok(true)
    }

    pub(super) fn give_up(&mut self, read: Read) {
        self.notify(Notice::ReadEnded { token: read.token, whole: false });
    }

    /// Posts as many pieces as the connection takes. One that is closing only ends the read that it began.
    pub(super) fn post_reads(&mut self, index: usize) {
        loop {
            let connection = &mut self.connections[index];
            if connection.reading.is_none() && connection.phase == Phase::Open {
                connection.reading = self.contacts[connection.track].reads.pop_front();
            }
            let Some(read) = connection.reading.filter(|_| !connection.is_dead()) else { return };
            // A short write takes nothing of the other end, and pins nothing.
            let is_full = !(read.is_write && read.region.bytes() <= PACKET_BYTES)
                && connection.reads_posted >= self.adapter.reads_allowed(&connection.way).max(1).into();
            if is_full || !connection.has_room() {
                return;
            }
            if !self.post_piece(index, read) {
                let connection = &mut self.connections[index];
                // The pieces under way will free memory to pin, and must end before the read can fail.
                if connection.reads_posted > 0 {
                    return;
                }
                connection.reading = None;
                self.notify(Notice::ReadEnded { token: read.token, whole: read.region.bytes() == 0 });
            }
        }
    }

    /// Posts the next piece of `read`, or says that it cannot.
    fn post_piece(&mut self, index: usize, read: Read) -> bool {
        let (connection, pins) = (&mut self.connections[index], &self.adapter.pins);
        let (number, way) = (connection.device, &connection.way);
        let site = &mut self.adapter.site(number, &mut self.counters);
        let bytes = read.region.bytes().min(self.adapter.piece_bytes(way));
        // A key means something else on another of the peer's devices.
        if bytes == 0 || read.device != way.remote.device || self.adapter.reads_allowed(way) == 0 {
            return false;
        }
        let (piece, rest) =
            (read.region.part(0, bytes), read.region.part(bytes, read.region.bytes() - bytes));
        let station = station(&mut self.stations, number);
        // A copy through the pool is much quicker than a registration.
        let buffer =
            (bytes <= PACKET_BYTES && !station.is_short_of_sends()).then(|| station.free_sends.pop());
        let (local, place) = match buffer.flatten() {
            Some(buffer) if read.is_write => {
                (station.pool.fill_from(buffer, piece), Place::Pool(buffer, Region::EMPTY))
            }
            Some(buffer) => (station.pool.piece(buffer, bytes), Place::Pool(buffer, piece)),
            None => {
                let access = Access { local_write: !read.is_write, ..Access::TARGET };
                let pin = pins
                    .lasting(site, read.whole, piece, access)
                    .or_else(|| pins.passing(site, piece, access));
                let Some(pin) = pin else { return false };
                let address = piece.start().expose_provenance() as u64;
                (Piece { address, bytes: bytes as u32, key: pin.keys.local }, Place::Pinned(pin))
            }
        };
        let (work, counter) = match read {
            Read { address, key, is_write: true, .. } => {
                (Work::Write { from: local, address, key }, &mut site.counters.written)
            }
            Read { address, key, .. } => (Work::Read { into: local, address, key }, &mut site.counters.read),
        };
        counter.count(bytes);
        let address = read.address.wrapping_add(bytes as u64);
        connection.reading = (rest.bytes() > 0).then_some(Read { address, region: rest, ..read });
        let token = connection.reading.is_none().then_some(read.token);
        self.uses += 1;
        (connection.used, connection.has_carried_data) = (self.uses, true);
        connection.reads_posted += 1;
        connection.has_written |= read.is_write;
        if let Err(cause) = connection.post(work, Held::Read { place, token }, true, site.counters) {
            self.fail(index, &cause);
        }
        true
    }
}
