//! Opening a connection: hello and welcome over UD, repeated until heard, then a note on the connection.
//!
//! Each attempt has an epoch. A higher one replaces a lower; between equals, the lower rank's call wins.

use std::io;
use std::time::Duration;

use tagrail_sys::verbs::{Connect, Device, ReliablePair, Work};

use super::connection::{Held, Phase};
use super::contact::{Contact, Way};
use super::lane::Verbs;
use super::timer::backoff;
use super::wire::{Datagram, kind, note};
use crate::base::{Error, ErrorKind, Peer, Result};
use crate::link::Key;

/// The first wait for an answer.
const REPEAT_AFTER: Duration = Duration::from_millis(50);
/// How many hellos try one way before the next has its turn.
const HELLOS_PER_WAY: u32 = 3;
const WELCOMES: u32 = 12;
/// How long a connection is safe from being closed for another's sake.
const RIPENING: Duration = Duration::from_millis(10);

/// The first packet sequence number. It keeps out late packets of an earlier connection between the same
/// two queue pair numbers.
fn sequence(epoch: u64) -> u32 {
    (epoch.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40) as u32
}

impl<D: Device> Verbs<D> {
    /// Sends a datagram about `epoch` to the rank with the key `proof`.
    fn transmit(&self, proof: Key, way: Way, kind: u8, epoch: u64, pair: u32) -> io::Result<()> {
        let adapter = &self.adapter;
        let datagram = Datagram {
            proof,
            key: adapter.key,
            rank: adapter.me.0,
            from: adapter.endpoints[usize::from(way.local)],
            to: way.remote.index,
            kind,
            lane: self.lane.index() as u8,
            rail: 0,
            epoch,
            pair: pair.into(),
        };
        adapter.transmit(&way, &datagram)
    }

    fn reply(&self, to: &Datagram, kind: u8, epoch: u64) {
        let _ = self.transmit(to.key, Way::of(to), kind, epoch, 0);
    }

    /// Tells `peer` that no connection up to `epoch` lives on here.
    pub(super) fn send_reset(&mut self, peer: Peer, epoch: u64) {
        let (key, way) = (self.contact(peer).key, self.contact(peer).way());
        let _ = self.transmit(key, way, kind::RESET, epoch, 0);
    }

    /// Sends the hello or welcome of a connection.
    fn introduce(&mut self, index: usize, kind: u8) {
        let connection = &self.connections[index];
        let (peer, way, epoch, number) =
            (connection.peer, connection.way, connection.epoch, connection.pair.number());
        let key = self.contact(peer).key;
        if let Err(cause) = self.transmit(key, way, kind, epoch, number) {
            self.contact(peer).cause = Some(format!("there is no route to it: {cause}"));
        }
    }

    /// Starts the call of a new connection, or repeats it.
    pub(super) fn call(&mut self, index: usize) {
        self.introduce(index, kind::HELLO);
        let contact = self.contact(self.connections[index].peer);
        let ways = contact.ways.len() as u32;
        let rounds = contact.unanswered / if ways == 1 { 1 } else { ways * HELLOS_PER_WAY };
        self.set_timer(index, backoff(REPEAT_AFTER, rounds));
    }

    pub(super) fn call_again(&mut self, index: usize, waited: Duration) -> Result<()> {
        let connection = &mut self.connections[index];
        connection.tries += 1;
        let (peer, tries) = (connection.peer, connection.tries);
        self.contact(peer).unanswered += 1;
        self.count_trouble(peer, waited)?;
        let contact = self.contact(peer);
        if contact.ways.len() > 1 && tries >= HELLOS_PER_WAY {
            // A queue pair is tied to its port, so the next way needs a new one.
            contact.ways.rotate_left(1);
            self.hang_up(index);
        } else {
            self.call(index);
        }
        Ok(())
    }

    /// Adds to the time for which `peer` has been out of reach, which ends the lane at the limit.
    pub(super) fn count_trouble(&mut self, peer: Peer, waited: Duration) -> Result<()> {
        let (adapter, limit) = (self.adapter.clone(), self.adapter.settings.peer_timeout);
        let contact = self.contact(peer);
        contact.trouble += waited;
        if contact.trouble < limit {
            return Ok(());
        }
        let mut devices: Vec<_> =
            contact.ways.iter().map(|way| &*adapter.devices[adapter.device_of(way)].name).collect();
        devices.sort_unstable();
        devices.dedup();
        let (devices, cause) =
            (devices.join(" or "), contact.cause.as_deref().unwrap_or("it does not answer"));
        Err(Error::new(
            ErrorKind::Unreachable,
            format!(
                "cannot reach {peer} over {devices} for {limit:?}: {cause}; \
                 check that rank and the fabric, or raise TAGRAIL_PEER_TIMEOUT"
            ),
        ))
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
            number: other.pair as u32,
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
        let contact = self.contacts.get_mut(connection.peer).expect("a live connection has a contact");
        (connection.phase, connection.used) = (Phase::Open, self.uses);
        (contact.is_wanted, contact.unanswered) = (false, 0);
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
        let (peer, epoch) = (Peer(datagram.rank), datagram.epoch);
        let current = self.contacts.get(peer).and_then(|contact| contact.connection);
        let same = current.filter(|&index| self.connections[index].epoch == epoch);
        let calling = same.filter(|&index| self.connections[index].phase == Phase::Calling);
        match (datagram.kind, calling) {
            (kind::HELLO, _) => self.hear_hello(peer, datagram),
            (kind::WELCOME, Some(index)) => self.hear_welcome(index, datagram),
            (kind::WELCOME, None) if same.is_none() => self.reply(datagram, kind::RESET, epoch),
            (kind::BUSY, Some(index)) => {
                self.connections[index].tries = 0;
                self.contact(peer).trouble = Duration::ZERO;
            }
            (kind::RESET, _) => {
                self.hear_reset(peer, epoch);
                self.reply(datagram, kind::GONE, epoch);
            }
            (kind::GONE, _) => {
                if let Some(contact) = self.contacts.get_mut(peer) {
                    contact.owes_reset &= epoch < contact.epoch;
                }
            }
            _ => {}
        }
    }

    fn hear_hello(&mut self, peer: Peer, hello: &Datagram) {
        let contact = self.contacts.get_or_insert_with(peer, || Contact::new(hello.key));
        let (known, current) = (contact.epoch, contact.connection);
        let same = current.filter(|&index| self.connections[index].epoch == hello.epoch);
        match same.map(|index| (index, self.connections[index].phase)) {
            Some((_, Phase::Calling)) if peer < self.adapter.me => {}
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
        self.line_up(peer);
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

    fn hear_reset(&mut self, peer: Peer, epoch: u64) {
        let Some(contact) = self.contacts.get_mut(peer) else { return };
        contact.owes_reset &= epoch < contact.epoch;
        contact.epoch = contact.epoch.max(epoch);
        contact.knock.take_if(|hello| hello.epoch <= epoch);
        if let Some(index) = contact.connection.filter(|&index| self.connections[index].epoch <= epoch) {
            self.abort(index, &"it reset the connection");
        }
        self.line_up(peer);
    }
}
