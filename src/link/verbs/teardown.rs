//! Ending a connection, by goodbyes or by failure, and destroying its queue pair once that is safe.

use std::fmt::Display;
use std::time::Duration;

use tagrail_sys::verbs::{Completion, Connect, Device, ReliablePair, Status, Work};

use super::connection::{Connection, Held, Phase};
use super::lane::{Notice, Verbs, station};
use super::timer::{Timer, backoff};
use super::wire::note;
use crate::base::{Peer, Result};

/// The pause after a first failure.
const PAUSE: Duration = Duration::from_millis(5);
/// How long a dead queue pair waits for each sign that the device is done with it.
const DRAINING: Duration = Duration::from_secs(1);

impl<D: Device> Verbs<D> {
    /// Starts or joins an orderly close, which loses nothing.
    pub(super) fn close(&mut self, index: usize) {
        if self.connections[index].phase == Phase::Open {
            self.connections[index].phase = Phase::Closing;
            self.set_timer(index, self.adapter.settings.peer_timeout);
        }
        self.advance(index);
    }

    pub(super) fn continue_closing(&mut self, index: usize) {
        let connection = &mut self.connections[index];
        let counters = &mut self.counters[connection.device];
        if connection.said_goodbye {
            if connection.heard_goodbye && connection.posted.is_empty() {
                counters.closed += 1;
                let peer = connection.peer;
                self.halt(index);
                self.line_up(peer);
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
        let peer = self.connections[index].peer;
        self.contact(peer).connection = None;
        self.bury(index);
        self.line_up(peer);
    }

    /// Ends a connection whose other end may not know.
    #[cold]
    pub(super) fn fail(&mut self, index: usize, cause: &dyn Display) {
        let Connection { peer, epoch, .. } = self.connections[index];
        if !self.connections[index].is_dead() {
            self.abort(index, cause);
            self.contact(peer).owes_reset = true;
            self.send_reset(peer, epoch);
        }
    }

    /// Ends a live connection at once, with whatever is under way on it.
    pub(super) fn abort(&mut self, index: usize, cause: &dyn Display) {
        let Connection { peer, device, phase, has_carried_data, .. } = self.connections[index];
        let was_open = matches!(phase, Phase::Open | Phase::Closing);
        self.counters[device].broken += u64::from(was_open);
        if has_carried_data {
            self.notify(Notice::Broken(peer));
        }
        let contact = self.contact(peer);
        // Only a failure to connect, or to carry data, counts against the peer.
        if was_open && !has_carried_data {
            contact.recover();
        }
        contact.cause = Some(cause.to_string());
        self.pause(peer);
        if phase == Phase::Calling {
            return self.hang_up(index);
        }
        station(&mut self.stations, device).failures += 1;
        self.halt(index);
        self.line_up(peer);
    }

    fn pause(&mut self, peer: Peer) {
        let contact = self.contact(peer);
        let wait = backoff(PAUSE, contact.failures);
        contact.failures += 1;
        if !std::mem::replace(&mut contact.is_pausing, true) {
            self.pauses.push((peer, Timer::new(wait)));
            self.has_new_timers = true;
        }
    }

    /// Ends a pause: with a new call if one is needed, or else by repeating the reset.
    pub(super) fn resume(&mut self, peer: Peer, waited: Duration) -> Result<()> {
        let limit = self.adapter.settings.peer_timeout;
        let contact = self.contact(peer);
        contact.is_pausing = false;
        if contact.connection.is_some() || contact.knock.is_some() {
            return Ok(());
        }
        if contact.needs_connection() {
            self.count_trouble(peer, waited)?;
            self.line_up(peer);
        } else if contact.owes_reset && contact.trouble < limit {
            contact.trouble += waited;
            contact.ways.rotate_left(1);
            let epoch = contact.epoch;
            self.send_reset(peer, epoch);
            self.pause(peer);
        } else {
            contact.recover();
        }
        Ok(())
    }

    #[cold]
    pub(super) fn completed_badly(&mut self, index: usize, completion: &Completion) {
        let connection = &self.connections[index];
        if connection.phase == Phase::Flushing && connection.is_last(completion.id) {
            return self.bury(index);
        }
        if completion.status == Status::NO_ANSWER && !connection.is_dead() {
            self.contact(connection.peer).trouble += Connect::PATIENCE;
        }
        self.fail(index, &completion.status);
    }

    /// Stops a queue pair, and parts it from its contact.
    fn halt(&mut self, index: usize) {
        let connection = &mut self.connections[index];
        connection.phase = Phase::Halted;
        // If even this fails, the timers lead to its destruction.
        let _ = connection.pair.halt();
        let peer = connection.peer;
        self.contact(peer).connection = None;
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
        let Connection { pair, device, posted, reading, .. } = self.connections.remove(index);
        self.numbers.remove(&(device, pair.number()));
        drop(pair);
        for held in posted {
            match held {
                Held::Buffer(buffer) => station(&mut self.stations, device).free_sends.push(buffer),
                Held::Read { token: Some(token), .. } => {
                    self.notify(Notice::ReadEnded { token, whole: false })
                }
                _ => {}
            }
        }
        reading.into_iter().for_each(|read| self.give_up(read));
        self.is_unsettled = true;
    }

    /// Drops all that is held for `peer`.
    pub(super) fn forget(&mut self, peer: Peer) {
        let Some(contact) = self.contacts.get(peer) else { return };
        if let Some(index) = contact.connection {
            self.fail(index, &"it was removed");
        }
        self.move_to(peer, None);
        self.pauses.retain(|(other, _)| *other != peer);
        self.notices.retain(|notice| !matches!(notice, Notice::Broken(other) if *other == peer));
        self.connections
            .iter_mut()
            .for_each(|(_, connection)| connection.is_orphan |= connection.peer == peer);
        self.exposures.end_all(peer);
        let contact = self.contacts.remove(peer).expect("it was just seen");
        self.forgotten_epoch = self.forgotten_epoch.max(contact.epoch);
        contact.reads.into_iter().for_each(|read| self.give_up(read));
    }
}
