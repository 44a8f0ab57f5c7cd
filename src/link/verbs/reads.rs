//! Reading a peer's memory in pieces that the device allows. A write to a window is a read the other way.

use std::ops::Range;

use tagrail_sys::verbs::{Access, Device, Piece, Work};

use super::adapter::Adapter;
use super::connection::{Held, Phase, Place};
use super::contact::Track;
use super::exposures::device_of_key;
use super::lane::{Notice, Verbs, station};
use super::pairing::Way;
use crate::base::Result;
use crate::link::{PACKET_BYTES, Remote};
use crate::memory::Region;

/// The longest piece. Each is registered while the one before it travels.
const PIECE_BYTES: usize = 1 << 20;
/// A memlock limit that allows only shorter pieces makes copies the faster way.
const SHORTEST_PIECE_BYTES: usize = 64 << 10;
/// The most pieces under way on a connection, whose packets wait behind them.
const PIECES: u8 = 8;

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

impl<D: Device> Adapter<D> {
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
