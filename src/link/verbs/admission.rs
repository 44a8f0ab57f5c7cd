//! Who gets a queue pair next, and which connection closes to make room.
//!
//! Calls may hold only half of a lane's queue pairs, so ranks that all call at once can still answer. Calls
//! on rails that are down may hold an eighth, so that they do not keep the others waiting.

use std::io;

use tagrail_sys::verbs::{Device, ReliablePair};

use super::adapter::NamedDevice;
use super::connection::{Connection, Phase};
use super::contact::Track;
use super::lane::Verbs;
use super::pairing::Way;
use super::station::{FEWEST_PAIRS, Station};
use crate::base::{Error, ErrorKind, Result};

impl<D: Device> Verbs<D> {
    /// Sees to it that there will be an open connection to `track`.
    #[cold]
    pub(super) fn want(&mut self, track: Track) -> Result<()> {
        if !std::mem::replace(&mut self.contacts[track].is_wanted, true) {
            self.line_up(track);
            self.admit()?;
            self.hand_over();
        }
        Ok(())
    }

    /// Puts `track` in the line that its state calls for, if any.
    pub(super) fn line_up(&mut self, track: Track) {
        let contact = &self.contacts[track];
        let line = match contact.knock {
            _ if contact.connection.is_some() => None,
            Some(_) => Some(Line::Answer),
            None if contact.is_pausing || !contact.needs_connection() => None,
            None => Some(if contact.is_down { Line::Probe } else { Line::Call }),
        };
        self.move_to(track, line);
    }

    pub(super) fn move_to(&mut self, track: Track, line: Option<Line>) {
        let old = std::mem::replace(&mut self.contacts[track].line, line);
        if old != line {
            old.into_iter().for_each(|old| self.lines[old as usize].retain(|&other| other != track));
            line.into_iter().for_each(|line| self.lines[line as usize].push_back(track));
        }
        self.is_unsettled = true;
    }

    fn count(&self, is_counted: impl Fn(&Connection<D>) -> bool) -> usize {
        self.connections.iter().filter(|(_, connection)| is_counted(connection)).count()
    }

    /// How many in `line` could start now, if there were queue pairs.
    fn ready(&self, line: Line) -> usize {
        let waiting = self.lines[line as usize].len();
        if waiting == 0 || line == Line::Answer {
            return waiting;
        }
        let is_probe = line == Line::Probe;
        let calling = self
            .count(|other| other.phase == Phase::Calling && self.contacts[other.track].is_down == is_probe);
        let share = if is_probe { self.most_connections.div_ceil(8) } else { self.most_connections / 2 };
        share.saturating_sub(calling).min(waiting)
    }

    /// Moves the lines as far as they go.
    pub(super) fn admit(&mut self) -> Result<()> {
        if !self.replace_worn_stations() {
            return Ok(());
        }
        while self.connections.len() < self.most_connections {
            let mut turns =
                Line::ALL.into_iter().cycle().skip(self.last_turn as usize + 1).take(Line::ALL.len());
            let Some(turn) = turns.find(|&line| self.ready(line) > 0) else { return Ok(()) };
            self.last_turn = turn;
            let track = self.lines[turn as usize][0];
            self.start(track).or_else(|error| self.do_without(track, error))?;
        }
        let waiting = Line::ALL.map(|line| self.ready(line)).into_iter().sum();
        let leaving = self.count(|connection| connection.phase == Phase::Closing || connection.is_dead());
        for _ in leaving..waiting {
            let ripe =
                self.connections.iter().filter(|(_, other)| other.phase == Phase::Open && other.is_ripe);
            let Some((idlest, _)) = ripe.min_by_key(|(_, connection)| connection.used) else { break };
            self.close(idlest);
        }
        Ok(())
    }

    /// Takes down a rail that can have no queue pair. No wait cures a memlock limit that allows none at all,
    /// so that is an error unless TCP can stand in.
    fn do_without(&mut self, track: Track, error: Error) -> Result<()> {
        if error.kind() == ErrorKind::NoMemory
            && !self.adapter.settings.links.tcp
            && self.counters.iter().all(|counters| counters.opened == 0)
            && self.connections.is_empty()
        {
            return Err(error);
        }
        self.contacts[track].knock = None;
        self.take_down(track, &error);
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

    /// Gives `track` a queue pair, or finds that the lane must do with fewer.
    fn start(&mut self, track: Track) -> Result<()> {
        let (adapter, forgotten) = (self.adapter.clone(), self.forgotten_epoch);
        let contact = &mut self.contacts[track];
        let (way, epoch) = match &contact.knock {
            Some(hello) => (Way::of(hello), hello.epoch),
            None => (contact.way(), contact.epoch.max(forgotten) + 1),
        };
        let number = adapter.device_of(&way);
        let NamedDevice { name, device, loss } = &adapter.devices[number];
        if let Some(loss) = loss.get() {
            return Err(Error::new(ErrorKind::Device, loss.clone()));
        }
        let station = match &mut self.stations[number] {
            Some(station) => station,
            absent => absent.insert(Station::new(&adapter, number, self.lane)?),
        };
        let held = self.connections.len();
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
            self.connections.insert(Connection::new(pair, station.shape.depth, track, number, way, epoch));
        self.numbers.insert(key, index);
        self.move_to(track, None);
        let contact = &mut self.contacts[track];
        (contact.epoch, contact.connection) = (epoch, Some(index));
        match contact.knock.take() {
            Some(hello) => self.answer(index, &hello),
            None => self.call(index),
        }
        Ok(())
    }
}

/// What a rail waits for a queue pair for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Line {
    Call,
    Answer,
    /// A call on a rail that is down.
    Probe,
}

impl Line {
    const ALL: [Self; 3] = [Self::Call, Self::Answer, Self::Probe];
}
