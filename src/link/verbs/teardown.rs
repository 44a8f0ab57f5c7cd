//! Ending a connection, by goodbyes or by failure, and destroying its queue pair once that is safe.

use std::fmt::Display;
use std::time::Duration;

use tagrail_sys::verbs::{Completion, Device, ReliablePair, Status, Work};

use super::connection::{Connection, Held, Phase, Place};
use super::contact::Track;
use super::lane::{Notice, Verbs, station};
use super::timer::{Timer, backoff};
use super::wire::{Endpoint, note};
use crate::base::Peer;

/// The pause after a first failure.
const PAUSE: Duration = Duration::from_millis(5);
/// How long the other end may take to say goodbye.
const CLOSING: Duration = Duration::from_secs(5);
/// How often, and how far apart, a reset is repeated.
const RESETS: u32 = 5;
const RESET_AFTER: Duration = Duration::from_millis(50);
/// How long a dead queue pair waits for each sign that the device is done with it.
const DRAINING: Duration = Duration::from_secs(1);

impl<D: Device> Verbs<D> {
    /// Starts or joins an orderly close, which loses nothing.
    pub(super) fn close(&mut self, index: usize) {
        if self.connections[index].phase == Phase::Open {
            self.connections[index].phase = Phase::Closing;
            self.set_timer(index, CLOSING);
        }
        self.advance(index);
    }

    pub(super) fn continue_closing(&mut self, index: usize) {
        let connection = &mut self.connections[index];
        let counters = &mut self.counters[connection.device];
        if connection.said_goodbye {
            if connection.heard_goodbye && connection.posted.is_empty() {
                counters.closed += 1;
                let track = connection.track;
                self.halt(index);
                self.line_up(track);
            }
        // A send overtakes the data of earlier reads, and the peer must serve those to the end.
        } else if connection.reads_posted == 0 && connection.has_room() {
            connection.said_goodbye = true;
            if let Err(cause) = connection.post(Work::Note(note::GOODBYE), Held::Nothing, true, counters) {
                self.fail(index, &cause);
            }
        }
    }

    /// Gives up a call. Its queue pair was never connected, so nothing can be under way.
    pub(super) fn hang_up(&mut self, index: usize) {
        let track = self.connections[index].track;
        self.contacts[track].connection = None;
        self.bury(index);
        self.line_up(track);
    }

    /// Ends a connection whose other end may not know.
    #[cold]
    pub(super) fn fail(&mut self, index: usize, cause: &dyn Display) {
        let (is_dead, phase) = (self.connections[index].is_dead(), self.connections[index].phase);
        if !is_dead {
            self.abort(index, cause);
        }
        if !is_dead && phase != Phase::Calling {
            (self.connections[index].owes_reset, self.connections[index].tries) = (true, 0);
            self.send_reset(index);
        }
    }

    /// Gives a rail up until there is something new to do on it, and tells the link's user.
    #[cold]
    pub(super) fn take_down(&mut self, track: Track, cause: &dyn Display) {
        self.notify(Notice::Down(track, cause.to_string()));
        self.abandon(track, cause);
    }

    /// Ends a rail's connection and its reads.
    pub(super) fn abandon(&mut self, track: Track, cause: &dyn Display) {
        if let Some(index) = self.contacts[track].connection {
            self.fail(index, cause);
        }
        let contact = &mut self.contacts[track];
        (contact.is_down, contact.is_wanted) = (true, false);
        contact.recover();
        std::mem::take(&mut contact.reads).into_iter().for_each(|read| self.give_up(read));
        self.line_up(track);
    }

    /// Takes down the rails in use that start at an endpoint which `is_hit`.
    pub(super) fn take_down_all(&mut self, is_hit: impl Fn(&Endpoint) -> bool, cause: &dyn Display) {
        let in_use = self.contacts.iter().filter(|(_, contact)| {
            (contact.connection.is_some() || contact.is_pausing || contact.needs_connection())
                && is_hit(&self.adapter.endpoints[usize::from(contact.way().local)])
        });
        for track in in_use.map(|(track, _)| track).collect::<Vec<_>>() {
            self.take_down(track, cause);
        }
    }

    /// Lets go of all that is on a lost device, which will complete nothing more.
    pub(super) fn leave_device(&mut self, device: usize, cause: &dyn Display) {
        self.take_down_all(|endpoint| usize::from(endpoint.device) == device, cause);
        while let Some((index, connection)) =
            self.connections.iter().find(|(_, other)| other.device == device)
        {
            if connection.is_dead() { self.bury(index) } else { self.fail(index, cause) }
        }
        self.stations[device] = None;
    }

    /// Ends a live connection at once, with whatever is under way on it.
    pub(super) fn abort(&mut self, index: usize, cause: &dyn Display) {
        let Connection { track, device, phase, has_carried_data, .. } = self.connections[index];
        let was_open = matches!(phase, Phase::Open | Phase::Closing);
        self.counters[device].broken += u64::from(was_open);
        if has_carried_data {
            self.notify(Notice::Broken(track));
        }
        let contact = &mut self.contacts[track];
        // Only a failure to connect, or to carry data, counts against the peer.
        if was_open && !has_carried_data {
            contact.recover();
        }
        contact.cause = Some(cause.to_string());
        self.pause(track);
        if phase == Phase::Calling {
            return self.hang_up(index);
        }
        station(&mut self.stations, device).failures += 1;
        self.halt(index);
        self.line_up(track);
    }

    fn pause(&mut self, track: Track) {
        let contact = &mut self.contacts[track];
        let wait = backoff(PAUSE, contact.failures);
        contact.failures += 1;
        if !std::mem::replace(&mut contact.is_pausing, true) {
            self.pauses.push((track, Timer::new(wait)));
            self.has_new_timers = true;
        }
    }

    /// Ends a pause, with a new call if one is needed.
    pub(super) fn resume(&mut self, track: Track, waited: Duration) {
        let contact = &mut self.contacts[track];
        contact.is_pausing = false;
        if contact.connection.is_some() || contact.knock.is_some() {
            return;
        }
        if !contact.needs_connection() {
            contact.recover();
        } else if !self.loses_patience(track, waited) {
            self.line_up(track);
        }
    }

    #[cold]
    pub(super) fn completed_badly(&mut self, index: usize, completion: &Completion) {
        let connection = &self.connections[index];
        if connection.phase == Phase::Flushing && connection.is_last(completion.id) {
            self.await_confirmation(index);
        } else if completion.status == Status::NO_ANSWER && !connection.is_dead() {
            self.take_down(connection.track, &completion.status);
        } else {
            self.fail(index, &completion.status);
        }
    }

    /// Keeps a flushed connection, and with it the end of its reads, until the other end is dead too.
    ///
    /// If no rail carries that word, the reads may still be repeated: only this end wrote for them. Writes are
    /// reported as astray.
    fn await_confirmation(&mut self, index: usize) {
        let connection = &mut self.connections[index];
        connection.phase = Phase::Confirming;
        if connection.owes_reset && !connection.is_orphan && connection.tries < RESETS {
            self.set_timer(index, RESET_AFTER);
        } else {
            self.bury(index);
        }
    }

    pub(super) fn reset_again(&mut self, index: usize) {
        self.connections[index].tries += 1;
        if !self.connections[index].is_orphan {
            self.send_reset(index);
        }
        self.await_confirmation(index);
    }

    /// Notes that the other ends of a rail's connections up to `epoch` are dead.
    pub(super) fn confirm(&mut self, track: Track, epoch: u64) {
        let is_it = |other: &Connection<D>| other.owes_reset && other.track == track && other.epoch <= epoch;
        while let Some((index, connection)) = self.connections.iter_mut().find(|(_, other)| is_it(other)) {
            connection.owes_reset = false;
            if connection.phase == Phase::Confirming {
                self.bury(index);
            }
        }
    }

    /// Stops a queue pair, and parts it from its contact.
    fn halt(&mut self, index: usize) {
        let connection = &mut self.connections[index];
        connection.phase = Phase::Halted;
        // If even this fails, the timers lead to its destruction.
        let _ = connection.pair.halt();
        let track = connection.track;
        self.contacts[track].connection = None;
        self.set_timer(index, DRAINING);
    }

    /// Posts a last work request, whose completion comes after every other of the queue pair.
    pub(super) fn flush(&mut self, index: usize) {
        let connection = &mut self.connections[index];
        connection.phase = Phase::Flushing;
        let counters = &mut self.counters[connection.device];
        let _ = connection.post(Work::Note(note::GOODBYE), Held::Nothing, true, counters);
        self.set_timer(index, DRAINING);
    }

    /// Destroys a queue pair, and then releases what its work requests held.
    pub(super) fn bury(&mut self, index: usize) {
        let Connection {
            pair, device, posted, reading, phase, heard_goodbye, has_written, track, epoch, ..
        } = self.connections.remove(index);
        self.numbers.remove(&(device, pair.number()));
        if phase == Phase::Confirming && !heard_goodbye {
            self.adapter.devices[device].device.discard(pair);
        } else {
            drop(pair);
        }
        if has_written && posted.iter().any(|held| matches!(held, Held::Read { .. })) {
            self.notify(Notice::Stray(track, epoch));
        }
        for held in posted {
            if let Held::Buffer(buffer) | Held::Read { place: Place::Pool(buffer, _), .. } = held {
                station(&mut self.stations, device).free_sends.push(buffer);
            }
            if let Held::Read { token: Some(token), .. } = held {
                self.notify(Notice::ReadEnded { token, whole: false });
            }
        }
        reading.into_iter().for_each(|read| self.give_up(read));
        self.is_unsettled = true;
    }

    /// Drops all that is held for `peer`.
    pub(super) fn forget(&mut self, peer: Peer) {
        for track in self.contacts.tracks(peer) {
            self.abandon(track, &"it was removed");
            self.move_to(track, None);
            self.forgotten_epoch = self.forgotten_epoch.max(self.contacts[track].epoch);
        }
        self.pauses.retain(|(track, _)| track.peer != peer);
        self.notices.retain(
            |notice| !matches!(notice, Notice::Broken(track) | Notice::Down(track, _) if track.peer == peer),
        );
        self.connections
            .iter_mut()
            .for_each(|(_, connection)| connection.is_orphan |= connection.track.peer == peer);
        self.exposures.end_all(peer);
        self.contacts.remove(peer);
    }
}
