//! Who gets a queue pair next, and which connection closes to make room.
//!
//! Calls may hold only half of a lane's queue pairs, so ranks that all call at once can still answer.

use std::io;

use tagrail_sys::verbs::{Device, ReliablePair};

use super::adapter::NamedDevice;
use super::connection::{Connection, Phase};
use super::contact::Way;
use super::lane::Verbs;
use super::station::{FEWEST_PAIRS, Station};
use crate::base::{Peer, Result};

impl<D: Device> Verbs<D> {
    /// Sees to it that there will be an open connection to `peer`.
    #[cold]
    pub(super) fn want(&mut self, peer: Peer) -> Result<()> {
        if !std::mem::replace(&mut self.contact(peer).is_wanted, true) {
            self.line_up(peer);
            self.admit()?;
            self.hand_over();
        }
        Ok(())
    }

    /// Puts `peer` in the line that its state calls for, if any.
    pub(super) fn line_up(&mut self, peer: Peer) {
        let contact = self.contacts.get_mut(peer).expect("the caller has the contact");
        let line = match contact.knock {
            _ if contact.connection.is_some() => None,
            Some(_) => Some(Line::Answer),
            None => (contact.needs_connection() && !contact.is_pausing).then_some(Line::Call),
        };
        self.move_to(peer, line);
    }

    pub(super) fn move_to(&mut self, peer: Peer, line: Option<Line>) {
        let old = std::mem::replace(&mut self.contact(peer).line, line);
        if old != line {
            old.into_iter().for_each(|old| self.lines[old as usize].retain(|&other| other != peer));
            line.into_iter().for_each(|line| self.lines[line as usize].push_back(peer));
        }
        self.is_unsettled = true;
    }

    fn count(&self, is_counted: impl Fn(&Connection<D>) -> bool) -> usize {
        self.connections.iter().filter(|(_, connection)| is_counted(connection)).count()
    }

    /// How many in the line for calls could start now, if there were queue pairs.
    fn possible_calls(&self) -> usize {
        let calling = self.count(|connection| connection.phase == Phase::Calling);
        (self.most_connections / 2).saturating_sub(calling).min(self.lines[Line::Call as usize].len())
    }

    /// Moves the lines as far as they go.
    pub(super) fn admit(&mut self) -> Result<()> {
        if !self.replace_worn_stations() {
            return Ok(());
        }
        while self.connections.len() < self.most_connections {
            let turn = match (self.lines[Line::Answer as usize].is_empty(), self.possible_calls()) {
                (true, 0) => return Ok(()),
                (false, 1..) if self.last_turn == Line::Answer => Line::Call,
                (false, _) => Line::Answer,
                (true, _) => Line::Call,
            };
            self.last_turn = turn;
            self.start(self.lines[turn as usize][0])?;
        }
        let waiting = self.lines[Line::Answer as usize].len() + self.possible_calls();
        let leaving = self.count(|connection| connection.phase == Phase::Closing || connection.is_dead());
        for _ in leaving..waiting {
            let ripe =
                self.connections.iter().filter(|(_, other)| other.phase == Phase::Open && other.is_ripe);
            let Some((idlest, _)) = ripe.min_by_key(|(_, connection)| connection.used) else { break };
            self.close(idlest);
        }
        Ok(())
    }

    /// Empties and drops worn stations, and says whether none is left.
    fn replace_worn_stations(&mut self) -> bool {
        for device in 0..self.stations.len() {
            if !self.stations[device].as_ref().is_some_and(Station::is_worn) {
                continue;
            }
            let users = self.connections.iter().filter(|(_, connection)| connection.device == device);
            for (index, phase) in
                users.map(|(index, connection)| (index, connection.phase)).collect::<Vec<_>>()
            {
                match phase {
                    Phase::Calling => self.hang_up(index),
                    // With no buffers left, the peer's goodbye would never arrive.
                    _ => self.fail(index, &"its receive queue was replaced"),
                }
            }
            if self.count(|connection| connection.device == device) > 0 {
                return false;
            }
            self.stations[device] = None;
        }
        true
    }

    /// Gives `peer` a queue pair, or finds that the lane must do with fewer.
    fn start(&mut self, peer: Peer) -> Result<()> {
        let (adapter, forgotten) = (self.adapter.clone(), self.forgotten_epoch);
        let contact = self.contact(peer);
        let (way, epoch) = match &contact.knock {
            Some(hello) => (Way::of(hello), hello.epoch),
            None => (contact.way(), contact.epoch.max(forgotten) + 1),
        };
        let number = adapter.device_of(&way);
        let station = match &mut self.stations[number] {
            Some(station) => station,
            absent => absent.insert(Station::new(&adapter, number, self.lane)?),
        };
        let (NamedDevice { name, device }, held) = (&adapter.devices[number], self.connections.len());
        self.most_connections = self.most_connections.min(station.shape.pairs as usize);
        if held >= self.most_connections {
            return Ok(());
        }
        let pair = match station.make_pair(device, adapter.path(&way).port, self.lane) {
            Ok(pair) => pair,
            Err(cause) if cause.kind() == io::ErrorKind::OutOfMemory && held >= FEWEST_PAIRS as usize => {
                self.most_connections = held;
                return Ok(());
            }
            Err(cause) => {
                return Err(adapter.refusal(name, "make a queue pair", Station::<D>::least_bytes(), cause));
            }
        };
        let key = (number, pair.number());
        let index =
            self.connections.insert(Connection::new(pair, station.shape.depth, peer, number, way, epoch));
        self.numbers.insert(key, index);
        self.move_to(peer, None);
        let contact = self.contact(peer);
        (contact.epoch, contact.connection, contact.owes_reset) = (epoch, Some(index), false);
        match contact.knock.take() {
            Some(hello) => self.answer(index, &hello),
            None => self.call(index),
        }
        Ok(())
    }
}

/// What a peer waits for a queue pair for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Line {
    Call,
    Answer,
}
