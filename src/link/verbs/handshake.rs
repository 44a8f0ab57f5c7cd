//! Opening a connection: hello and welcome over UD, repeated until heard, then a note on the connection.
//!
//! Each attempt has an epoch. A higher one replaces a lower; between equals, the lower rank's call wins.

use std::time::Duration;

use tagrail_sys::verbs::{Connect, Device, ReliablePair, Work};

use super::connection::{Connection, Held, Phase};
use super::contact::Track;
use super::lane::Verbs;
use super::pairing::Way;
use super::timer::backoff;
use super::wire::{Datagram, kind, note};
use crate::base::Peer;
use crate::link::{Key, Rail};

/// The first wait for an answer.
const REPEAT_AFTER: Duration = Duration::from_millis(50);
/// How many hellos try one way before the next has its turn.
const HELLOS_PER_WAY: u32 = 3;
/// How long a rail that is wanted may fail to connect before it is down. One that is down already holds
/// nobody up, so it gives a slow peer longer.
const PATIENCE: Duration = Duration::from_secs(1);
const PROBING_PATIENCE: Duration = Duration::from_secs(3);
const WELCOMES: u32 = 12;
/// How long a connection is safe from being closed for another's sake.
const RIPENING: Duration = Duration::from_millis(10);

/// The first packet sequence number. It keeps out late packets of an earlier connection between the same
/// two queue pair numbers.
fn sequence(epoch: u64) -> u32 {
    (epoch.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40) as u32
}

impl<D: Device> Verbs<D> {
    /// Sends a datagram about `epoch` of `rail` to the rank with the key `proof`.
    fn transmit(&self, proof: Key, way: Way, kind: u8, (rail, epoch): (u8, u64), pair: u32) {
        let adapter = &self.adapter;
        let datagram = Datagram {
            proof,
            key: adapter.key,
            rank: adapter.me.0,
            from: adapter.endpoints[usize::from(way.local)],
            to: way.remote.index,
            kind,
            lane: self.lane.index() as u8,
            rail,
            pair,
            epoch,
        };
        adapter.transmit(&way, datagram);
    }

    fn reply(&self, to: &Datagram, kind: u8, epoch: u64) {
        self.transmit(to.key, Way::of(to), kind, (to.rail, epoch), 0);
    }

    /// Tells the peer, by every rail, that no connection up to this one lives on here.
    pub(super) fn send_reset(&self, index: usize) {
        let Connection { track, epoch, .. } = self.connections[index];
        for contact in self.contacts.of(track.peer).filter(|contact| !contact.ways.is_empty()) {
            self.transmit(contact.key, contact.way(), kind::RESET, (track.rail.0, epoch), 0);
        }
    }

    /// Sends the hello or welcome of a connection.
    fn introduce(&self, index: usize, kind: u8) {
        let Connection { track, way, epoch, ref pair, .. } = self.connections[index];
        self.transmit(self.contacts[track].key, way, kind, (track.rail.0, epoch), pair.number());
    }

    /// Starts the call of a new connection, or repeats it.
    pub(super) fn call(&mut self, index: usize) {
        self.introduce(index, kind::HELLO);
        let contact = &self.contacts[self.connections[index].track];
        let ways = contact.ways.len() as u32;
        let rounds = contact.unanswered / if ways == 1 { 1 } else { ways * HELLOS_PER_WAY };
        self.set_timer(index, backoff(REPEAT_AFTER, rounds));
    }

    pub(super) fn call_again(&mut self, index: usize, waited: Duration) {
        let connection = &mut self.connections[index];
        connection.tries += 1;
        let (track, tries) = (connection.track, connection.tries);
        self.contacts[track].unanswered += 1;
        if self.loses_patience(track, waited) {
            return;
        }
        let contact = &mut self.contacts[track];
        if contact.ways.len() > 1 && tries >= HELLOS_PER_WAY {
            // A queue pair is tied to its port, so the next way needs a new one.
            contact.ways.rotate_left(1);
            self.hang_up(index);
        } else {
            self.call(index);
        }
    }

    /// Adds to the time for which a rail has been wanted in vain, and says whether that has taken it down.
    pub(super) fn loses_patience(&mut self, track: Track, waited: Duration) -> bool {
        let contact = &mut self.contacts[track];
        if !contact.needs_connection() {
            return false;
        }
        contact.trouble += waited;
        let is_over = contact.trouble >= if contact.is_down { PROBING_PATIENCE } else { PATIENCE };
        if is_over {
            let cause = self.adapter.route_failure(&contact.way()).or(contact.cause.take());
            self.take_down(track, &cause.as_deref().unwrap_or("it does not answer"));
        }
        is_over
    }

    /// Answers `hello` with a new connection.
    pub(super) fn answer(&mut self, index: usize, hello: &Datagram) {
        self.connections[index].phase = Phase::Answering;
        if self.connect(index, hello) {
            self.answer_again(index);
        }
    }

    pub(super) fn answer_again(&mut self, index: usize) {
        let tries = self.connections[index].tries;
        if tries == WELCOMES {
            return self.fail(index, &"it does not answer");
        }
        self.connections[index].tries += 1;
        self.introduce(index, kind::WELCOME);
        self.set_timer(index, backoff(2 * REPEAT_AFTER, tries));
    }

    fn connect(&mut self, index: usize, other: &Datagram) -> bool {
        let connection = &mut self.connections[index];
        let (ours, theirs) =
            (&self.adapter.endpoints[usize::from(connection.way.local)], &connection.way.remote);
        let outcome = connection.pair.connect(&Connect {
            path: self.adapter.path(&connection.way),
            number: other.pair,
            sequence: sequence(connection.epoch),
            mtu_bytes: 1 << ours.mtu_log2.min(theirs.mtu_log2),
            reads_started: self.adapter.reads_allowed(&connection.way),
            reads_served: ours.reads_served,
        });
        outcome
            .map_err(|cause| self.fail(index, &format_args!("its queue pair does not connect: {cause}")))
            .is_ok()
    }

    /// Lets a connection carry data.
    pub(super) fn open(&mut self, index: usize) {
        let connection = &mut self.connections[index];
        let contact = &mut self.contacts[connection.track];
        (connection.phase, connection.used) = (Phase::Open, self.uses);
        (contact.is_wanted, contact.is_down, contact.unanswered) = (false, false, 0);
        // A rail that fails must come back on its own ports, not double another.
        contact.ways = [connection.way].into();
        // A path may carry handshakes and still lose every full packet.
        connection.is_on_trial = contact.failures > 0;
        if !connection.is_on_trial {
            contact.recover();
        }
        self.counters[connection.device].opened += 1;
        self.set_timer(index, RIPENING);
        self.advance(index);
    }

    pub(super) fn hear(&mut self, datagram: &Datagram) {
        let (track, epoch) = (Track { peer: Peer(datagram.rank), rail: Rail(datagram.rail) }, datagram.epoch);
        // An end speaks of a new connection only when its earlier ones are dead.
        self.confirm(
            track,
            if matches!(datagram.kind, kind::RESET | kind::GONE) { epoch } else { epoch - 1 },
        );
        let current = self.contacts.get(track).and_then(|contact| contact.connection);
        let same = current.filter(|&index| self.connections[index].epoch == epoch);
        let calling = same.filter(|&index| self.connections[index].phase == Phase::Calling);
        match (datagram.kind, calling) {
            (kind::HELLO, _) => self.hear_hello(track, datagram),
            (kind::WELCOME, Some(index)) => self.hear_welcome(index, datagram),
            (kind::WELCOME, None) if same.is_none() => self.reply(datagram, kind::RESET, epoch),
            (kind::BUSY, Some(index)) => {
                self.connections[index].tries = 0;
                // A probe must end, since it holds a queue pair that answers may need.
                if !self.contacts[track].is_down {
                    self.contacts[track].trouble = Duration::ZERO;
                }
            }
            (kind::RESET, _) => {
                self.hear_reset(track, epoch);
                self.reply(datagram, kind::GONE, epoch);
            }
            _ => {}
        }
    }

    fn hear_hello(&mut self, track: Track, hello: &Datagram) {
        let contact = self.contacts.learn(track, hello.key);
        let (known, current) = (contact.epoch, contact.connection);
        let same = current.filter(|&index| self.connections[index].epoch == hello.epoch);
        match same.map(|index| (index, self.connections[index].phase)) {
            Some((_, Phase::Calling)) if track.peer < self.adapter.me => {}
            Some((index, Phase::Answering)) => return self.introduce(index, kind::WELCOME),
            Some(_) => return,
            None if hello.epoch > known => {}
            None if hello.epoch == known && contact.knock.is_some() => {
                return self.reply(hello, kind::BUSY, known);
            }
            None if current.is_some() || contact.knock.is_some() => return,
            // The caller has not heard of later attempts, and must go past them.
            None => return self.reply(hello, kind::RESET, known),
        }
        (contact.epoch, contact.knock) = (hello.epoch, Some(*hello));
        contact.prefer(Way::of(hello));
        if let Some(index) = current {
            let connection = &self.connections[index];
            match connection.phase {
                Phase::Calling => self.hang_up(index),
                // The peer has closed in good order, and only the completion of our goodbye is to come.
                Phase::Closing if connection.said_goodbye && connection.heard_goodbye => {}
                _ => self.abort(index, &"it connected anew"),
            }
        }
        self.line_up(track);
    }

    fn hear_welcome(&mut self, index: usize, welcome: &Datagram) {
        self.connections[index].phase = Phase::Answering;
        if !self.connect(index, welcome) {
            return;
        }
        let connection = &mut self.connections[index];
        match connection.post(
            Work::Note(note::READY),
            Held::Nothing,
            false,
            &mut self.counters[connection.device],
        ) {
            Ok(()) => self.open(index),
            Err(cause) => self.fail(index, &cause),
        }
        self.is_unsettled = true;
    }

    pub(super) fn hear_reset(&mut self, track: Track, epoch: u64) {
        let Some(contact) = self.contacts.get_mut(track) else { return };
        contact.epoch = contact.epoch.max(epoch);
        contact.knock.take_if(|hello| hello.epoch <= epoch);
        if let Some(index) = contact.connection.filter(|&index| self.connections[index].epoch <= epoch) {
            self.abort(index, &"it reset the connection");
        }
        self.line_up(track);
    }
}
