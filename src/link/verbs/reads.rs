//! Rendezvous: exposing memory to a peer, and reading a peer's in pieces that the device allows.

use std::sync::{Arc, Weak};

use foldhash::fast::FixedState;
use hashbrown::HashMap;
use tagrail_sys::verbs::{Access, Device, Piece, Work};

use super::adapter::Adapter;
use super::connection::{Held, Phase};
use super::contact::Way;
use super::counters::Counters;
use super::lane::{Notice, Verbs};
use super::pins::{Pin, Site};
use crate::base::{Peer, Result};
use crate::link::Remote;
use crate::memory::Region;

/// The longest piece. Each is registered while the one before it travels.
const PIECE_BYTES: usize = 1 << 20;
/// A memlock limit that allows only shorter pieces makes copies the faster way.
const SHORTEST_PIECE_BYTES: usize = 64 << 10;
/// The most pieces under way on a connection, whose packets wait behind them.
const PIECES: u8 = 8;

/// A [`Remote::key`], from the top: the exposure's serial number (24 bits), its device (8), its key (32).
fn remote_key(serial: u32, device: usize, key: u32) -> u64 {
    u64::from(serial) << 40 | (device as u64) << 32 | u64::from(key)
}

/// What is left of a read.
#[derive(Clone, Copy)]
pub struct Read {
    remote: Remote,
    region: Region,
    /// The receive's buffer, which is what a later transfer will use again.
    whole: Region,
    token: u64,
}

pub struct Exposures<D: Device> {
    by_key: HashMap<u64, (Peer, Arc<Pin<D>>), FixedState>,
    serial: u32,
    /// The latest registration, by device, start and length. One buffer often goes to many peers, and
    /// while an exposure keeps it on loan, its registration cannot be stale.
    latest: ((usize, usize, usize), Weak<Pin<D>>),
}

impl<D: Device> Default for Exposures<D> {
    fn default() -> Self {
        Self { by_key: HashMap::default(), serial: 0, latest: Default::default() }
    }
}

impl<D: Device> Exposures<D> {
    pub fn end(&mut self, remote: Remote, revoke: bool) {
        if let Some((_, pin)) = self.by_key.remove(&remote.key)
            && revoke
        {
            pin.revoke();
        }
    }

    pub fn end_all(&mut self, peer: Peer) {
        self.by_key.extract_if(|_, (other, _)| *other == peer).for_each(|(_, (_, pin))| pin.revoke());
    }
}

impl<D: Device> Adapter<D> {
    fn site<'a>(&'a self, number: usize, counters: &'a mut [Counters]) -> Site<'a, D> {
        Site { number, device: &self.devices[number].device, counters: &mut counters[number] }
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
    pub(super) fn start_exposure(&mut self, peer: Peer, region: Region) -> Option<Remote> {
        let way = self.contacts.get(peer)?.way();
        let (number, pins) = (self.adapter.device_of(&way), &self.adapter.pins);
        let site = &mut self.adapter.site(number, &mut self.counters);
        let Exposures { by_key, serial, latest } = &mut self.exposures;
        let place = (number, region.start().expose_provenance(), region.bytes());
        let shared = || latest.1.upgrade().filter(|pin| latest.0 == place && pin.is_valid());
        let pin = match shared().or_else(|| pins.lasting(site, region, Access::SOURCE)) {
            Some(pin) => pin,
            None => {
                let pin = pins.passing(site, region, Access::SOURCE)?;
                *latest = (place, Arc::downgrade(&pin));
                pin
            }
        };
        *serial = serial.wrapping_add(1);
        let key = remote_key(*serial, number, pin.keys.remote);
        by_key.try_insert(key, (peer, pin)).ok()?;
        Some(Remote { address: place.1 as u64, key, rails: 1, ..Remote::default() })
    }

    pub(super) fn queue_read(
        &mut self,
        peer: Peer,
        remote: Remote,
        region: Region,
        token: u64,
    ) -> Result<bool> {
        let contact = self.contacts.get_mut(peer).expect("a peer is known before it is used");
        if self.adapter.reads_allowed(&contact.way()) == 0
            || self.adapter.pins.transfer_bytes() / 4 < SHORTEST_PIECE_BYTES
        {
            return Ok(false);
        }
        contact.reads.push_back(Read { remote, region, whole: region, token });
        match contact.connection {
            Some(index) => self.post_reads(index),
            None => self.want(peer)?,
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
                connection.reading =
                    self.contacts.get_mut(connection.peer).and_then(|contact| contact.reads.pop_front());
            }
            let Some(read) = connection.reading.filter(|_| !connection.is_dead()) else { return };
            let is_full =
                connection.reads_posted >= self.adapter.reads_allowed(&connection.way).max(1).into();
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
        if bytes == 0
            || (read.remote.key >> 32) as u8 != way.remote.device
            || self.adapter.reads_allowed(way) == 0
        {
            return false;
        }
        let (piece, rest) =
            (read.region.part(0, bytes), read.region.part(bytes, read.region.bytes() - bytes));
        let pin = pins
            .lasting(site, read.whole, Access::TARGET)
            .or_else(|| pins.passing(site, piece, Access::TARGET));
        let Some(pin) = pin else { return false };
        let into = Piece {
            address: piece.start().expose_provenance() as u64,
            bytes: bytes as u32,
            key: pin.keys.local,
        };
        let work = Work::Read { into, address: read.remote.address, key: read.remote.key as u32 };
        let remote = Remote { address: read.remote.address.wrapping_add(bytes as u64), ..read.remote };
        connection.reading = (rest.bytes() > 0).then_some(Read { remote, region: rest, ..read });
        let token = connection.reading.is_none().then_some(read.token);
        self.uses += 1;
        (connection.used, connection.has_carried_data) = (self.uses, true);
        connection.reads_posted += 1;
        site.counters.read.count(bytes);
        if let Err(cause) = connection.post(work, Held::Read { pin, token }, true, site.counters) {
            self.fail(index, &cause);
        }
        true
    }
}
