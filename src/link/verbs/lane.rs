//! One lane's [`Link`]: sending packets, polling completions and running timers.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use foldhash::fast::FixedState;
use hashbrown::HashMap;
use slab::Slab;
use tagrail_sys::verbs::{Batch, Completion, CompletionQueue, Device, Event, Status, SystemDevice, Work};

use super::adapter::{Adapter, Letter};
use super::admission::Line;
use super::connection::{Connection, Held, Phase};
use super::contact::{Contact, Way};
use super::counters::Counters;
use super::device_error;
use super::reads::Exposures;
use super::station::{FEWEST_PAIRS, RECEIVE, Station};
use super::timer::Timer;
use super::wire::{Endpoint, note};
use crate::base::{Error, ErrorKind, LaneId, Peer, PeerMap, Result};
use crate::link::{Card, Events, Link, Rail, Rating, Remote, Tier};
use crate::memory::Region;

/// What the link's user has yet to be told.
pub enum Notice {
    Broken(Peer),
    ReadEnded { token: u64, whole: bool },
}

/// A lane's link over an [`Adapter`]. It holds nothing on any device until it is first used.
pub struct Verbs<D: Device = SystemDevice> {
    // Before the stations and exposures, so that the queue pairs stop before any memory is released.
    pub(super) connections: Slab<Connection<D>>,
    /// The connections by device and queue pair number.
    pub(super) numbers: HashMap<(usize, u32), usize, FixedState>,
    /// By device.
    pub(super) stations: Vec<Option<Station<D>>>,
    pub(super) counters: Vec<Counters>,
    pub(super) exposures: Exposures<D>,
    pub(super) contacts: PeerMap<Contact>,
    /// The peers that wait for a queue pair, by [`Line`], and the line that moved last.
    pub(super) lines: [VecDeque<Peer>; 2],
    pub(super) last_turn: Line,
    pub(super) pauses: Vec<(Peer, Timer)>,
    pub(super) notices: Vec<Notice>,
    pub(super) most_connections: usize,
    /// The highest epoch of any removed peer, which may still remember it.
    pub(super) forgotten_epoch: u64,
    pub(super) uses: u64,
    /// Whether there are notices, or the lines may be able to move.
    pub(super) is_unsettled: bool,
    pub(super) has_new_timers: bool,
    next_due: Option<Duration>,
    pub(super) lane: LaneId,
    pub(super) adapter: Arc<Adapter<D>>,
}

impl<D: Device> Verbs<D> {
    /// The link of `lane`.
    pub fn new(adapter: Arc<Adapter<D>>, lane: LaneId) -> Self {
        Self {
            connections: Slab::new(),
            numbers: HashMap::default(),
            stations: adapter.devices.iter().map(|_| None).collect(),
            counters: vec![Counters::default(); adapter.devices.len()],
            exposures: Exposures::default(),
            contacts: PeerMap::default(),
            lines: Default::default(),
            last_turn: Line::Call,
            pauses: Vec::new(),
            notices: Vec::new(),
            most_connections: adapter.settings.max_queue_pairs.max(FEWEST_PAIRS) as usize,
            forgotten_epoch: 0,
            uses: 0,
            is_unsettled: false,
            has_new_timers: false,
            next_due: None,
            lane,
            adapter,
        }
    }

    /// Each device on which the lane has had a connection, and what it has done there.
    pub fn counters(&self) -> impl Iterator<Item = (&str, &Counters)> {
        let names = self.adapter.devices.iter().map(|device| device.name.as_str());
        names.zip(&self.counters).filter(|(_, counters)| counters.opened > 0)
    }

    /// [`Self::counters`] as lines for `TAGRAIL_STATS`.
    pub fn report(&self) -> Vec<String> {
        self.counters()
            .map(|(name, counters)| format!("{name}, lane {}: {counters}", self.lane.index()))
            .collect()
    }

    pub(super) fn contact(&mut self, peer: Peer) -> &mut Contact {
        self.contacts.get_mut(peer).expect("a peer is known before it is used, and until it is removed")
    }

    pub(super) fn notify(&mut self, notice: Notice) {
        self.notices.push(notice);
        self.is_unsettled = true;
    }

    pub(super) fn set_timer(&mut self, index: usize, wait: Duration) {
        self.connections[index].timer = Some(Timer::new(wait));
        self.has_new_timers = true;
    }

    #[cold]
    fn failure(&self, device: usize, what: &str, cause: std::io::Error) -> Error {
        device_error(&self.adapter.devices[device].name, what, cause)
    }

    #[inline]
    fn poll_station(&mut self, device: usize, events: &mut impl Events) -> Result<bool> {
        let Some(station) = &mut self.stations[device] else { return Ok(false) };
        let mut batch = Batch::new();
        station.completions.poll(&mut batch).map_err(|cause| self.failure(device, "poll", cause))?;
        for completion in &batch {
            let index = self.numbers.get(&(device, completion.pair)).copied();
            if completion.id & RECEIVE != 0 {
                self.received(device, index, completion, events)?;
            } else if let Some(index) = index {
                self.completed(index, completion, events);
            }
        }
        if batch.is_empty() {
            return Ok(false);
        }
        let station = self::station(&mut self.stations, device);
        if station.has_batch_to_refill() {
            station
                .refill(&mut self.counters[device])
                .map_err(|cause| self.failure(device, "receive", cause))?;
        }
        Ok(true)
    }

    #[inline]
    fn received(
        &mut self,
        device: usize,
        index: Option<usize>,
        completion: &Completion,
        events: &mut impl Events,
    ) -> Result<()> {
        let (station, counters) = (station(&mut self.stations, device), &mut self.counters[device]);
        station.spent.push(completion.id as u32);
        let Some(index) = index else { return Ok(()) };
        let connection = &mut self.connections[index];
        match (completion.status, completion.note) {
            (Status::SUCCESS, _) if connection.is_orphan => {}
            // Also from a dead connection: its other end may have seen the packet complete.
            (Status::SUCCESS, None) => {
                self.uses += 1;
                connection.used = self.uses;
                connection.note_answer();
                counters.received.count(completion.bytes as usize);
                events.packet(
                    connection.peer,
                    Rail(0),
                    station.pool.contents(completion.id as u32, completion.bytes as usize),
                )?;
            }
            (Status::SUCCESS, Some(note::READY)) if connection.phase == Phase::Answering => self.open(index),
            (Status::SUCCESS, Some(note::GOODBYE)) => {
                connection.heard_goodbye = true;
                self.close(index);
            }
            (Status::SUCCESS, Some(_)) => {}
            (status, _) => self.fail(index, &status),
        }
        Ok(())
    }

    #[inline]
    fn completed(&mut self, index: usize, completion: &Completion, events: &mut impl Events) {
        let connection = &mut self.connections[index];
        self.counters[connection.device].send_completions += 1;
        if completion.status != Status::SUCCESS || connection.is_dead() {
            return self.completed_badly(index, completion);
        }
        while let Some(held) = connection.retire(completion.id) {
            match held {
                Held::Nothing => {}
                Held::Buffer(buffer) => {
                    station(&mut self.stations, connection.device).free_sends.push(buffer)
                }
                Held::Read { pin, token } => {
                    drop(pin);
                    connection.reads_posted -= 1;
                    token.into_iter().for_each(|token| events.read_ended(token, true));
                }
            }
        }
        if connection.is_on_trial && connection.has_carried_data {
            connection.is_on_trial = false;
            let peer = connection.peer;
            self.contact(peer).recover();
        }
        self.advance(index);
    }

    /// Posts what was waiting for room in the send queue, or for the work ahead of it.
    pub(super) fn advance(&mut self, index: usize) {
        self.post_reads(index);
        if self.connections[index].phase == Phase::Closing {
            self.continue_closing(index);
        }
    }

    /// Everything but packets: letters, the lines for queue pairs, and notices.
    #[cold]
    fn settle(&mut self, events: &mut impl Events) -> Result<()> {
        for letter in self.adapter.take_letters(self.lane) {
            match letter {
                Letter::Datagram(datagram) => self.hear(&datagram),
                Letter::Event { device, event } => self.handle(device, event),
            }
        }
        while std::mem::take(&mut self.is_unsettled) {
            self.admit()?;
            for notice in self.notices.drain(..) {
                match notice {
                    Notice::Broken(peer) => events.broken(peer, Rail(0)),
                    Notice::ReadEnded { token, whole } => events.read_ended(token, whole),
                }
            }
        }
        Ok(())
    }

    fn handle(&mut self, device: usize, event: Event) {
        match event {
            // The poll that comes with this letter refills the queue.
            Event::ReceivesLow(_) => self.stations[device].iter_mut().for_each(Station::watch_receives),
            Event::PairFailed(_, number) | Event::LastReceive(_, number) => {
                let Some(&index) = self.numbers.get(&(device, number)) else { return };
                if self.connections[index].phase != Phase::Calling {
                    self.fail(index, &Status::FLUSHED);
                }
                if matches!(event, Event::LastReceive(..)) && self.connections[index].phase == Phase::Halted {
                    self.flush(index);
                }
            }
            _ => {}
        }
    }

    /// Sees to it that what a call has left undone is done, even if the program never calls again.
    #[inline]
    pub(super) fn hand_over(&self) {
        if self.has_new_timers | self.is_unsettled {
            self.adapter.summon(self.lane);
        }
    }

    fn run_timers(&mut self, now: Duration) -> Result<()> {
        let is_over = |timer: &mut Timer| timer.due(now) <= now;
        let connections = self.connections.iter_mut();
        let over = connections
            .filter_map(|(index, connection)| Some((index, connection.timer.take_if(is_over)?.wait)));
        for (index, waited) in over.collect::<Vec<_>>() {
            match self.connections[index].phase {
                Phase::Calling => self.call_again(index, waited)?,
                Phase::Answering => self.answer_again(index),
                Phase::Open => (self.connections[index].is_ripe, self.is_unsettled) = (true, true),
                Phase::Closing => self.fail(index, &"it did not say goodbye"),
                // Before Linux 6.5, rxe raises no event for the last receive.
                Phase::Halted => self.flush(index),
                Phase::Flushing => self.bury(index),
            }
        }
        let over: Vec<_> = self.pauses.extract_if(.., |(_, timer)| is_over(timer)).collect();
        over.into_iter().try_for_each(|(peer, timer)| self.resume(peer, timer.wait))
    }
}

/// The station of a connection's device.
#[inline]
pub fn station<D: Device>(stations: &mut [Option<Station<D>>], device: usize) -> &mut Station<D> {
    stations[device].as_mut().expect("a station outlives its connections")
}

impl<D: Device> Link for Verbs<D> {
    fn add_peer(&mut self, peer: Peer, card: &Card) -> Result<Vec<Rating>> {
        let garbled = || Error::new(ErrorKind::Protocol, format!("{peer} published a garbled RDMA address"));
        let theirs = Endpoint::decode_all(&card.verbs).ok_or_else(garbled)?;
        let ways = Way::all(&self.adapter.endpoints, &theirs);
        if ways.is_empty() {
            let why = match theirs.is_empty() {
                true => "it has no usable RDMA port",
                false => "no two ports share a link layer, RoCE version and IP version",
            };
            let message = format!("cannot reach {peer}: {why}; compare `tagrail info` on both nodes");
            return Err(Error::new(ErrorKind::Unreachable, message));
        }
        // A peer that called first has shown only the way by which it came.
        let contact = self.contacts.get_or_insert_with(peer, || Contact::new(card.key));
        let new: Vec<_> = ways.into_iter().filter(|way| !contact.ways.contains(way)).collect();
        contact.ways.extend(new);
        let device = self.adapter.devices[self.adapter.device_of(&contact.way())].name.clone();
        let latency = Duration::from_micros(1);
        Ok(vec![Rating { rail: Rail(0), device, tier: Tier::Rdma, latency, megabits_per_second: 10_000 }])
    }

    fn remove_peer(&mut self, peer: Peer) {
        self.forget(peer);
        self.hand_over();
    }

    #[inline]
    fn send(&mut self, peer: Peer, _: Rail, packet: &[u8]) -> Result<bool> {
        let index = self.contact(peer).connection;
        let Some(index) = index.filter(|&index| self.connections[index].phase == Phase::Open) else {
            return self.want(peer).map(|()| false);
        };
        let connection = &mut self.connections[index];
        let (station, counters) =
            (station(&mut self.stations, connection.device), &mut self.counters[connection.device]);
        if !connection.has_room() {
            return Ok(false);
        }
        let outcome = if packet.len() <= station.inline_bytes() as usize {
            connection.send(Work::Inline(packet), Held::Nothing, false, counters)
        } else {
            let Some(buffer) = station.free_sends.pop() else { return Ok(false) };
            let work = Work::Send(station.pool.fill(buffer, packet));
            connection.send(work, Held::Buffer(buffer), station.is_short_of_sends(), counters)
        };
        counters.sent.count(packet.len());
        self.uses += 1;
        connection.used = self.uses;
        if let Err(cause) = outcome {
            self.fail(index, &cause);
            self.hand_over();
        }
        Ok(true)
    }

    #[inline]
    fn is_loaded(&mut self, peer: Peer, _: Rail) -> bool {
        let index = self.contacts.get(peer).and_then(|contact| contact.connection);
        index.is_some_and(|index| self.connections[index].is_loaded())
    }

    fn reset(&mut self, peer: Peer, _: Rail) {
        if let Some(index) = self.contact(peer).connection {
            self.fail(index, &"the other end found it dead");
            self.hand_over();
        }
    }

    fn expose(&mut self, peer: Peer, _rails: u64, region: Region) -> Option<Remote> {
        self.start_exposure(peer, region)
    }

    fn conceal(&mut self, remote: Remote, revoke: bool) {
        self.exposures.end(remote, revoke);
    }

    fn read(
        &mut self,
        peer: Peer,
        _: Rail,
        remote: Remote,
        region: Region,
        part: Range<usize>,
        token: u64,
    ) -> Result<bool> {
        let remote = Remote { address: remote.address.wrapping_add(part.start as u64), ..remote };
        self.queue_read(peer, remote, region.part(part.start, part.len()), token)
    }

    #[inline]
    fn poll(&mut self, events: &mut impl Events) -> Result<bool> {
        let mut is_busy = false;
        if !self.connections.is_empty() {
            for device in 0..self.stations.len() {
                is_busy |= self.poll_station(device, events)?;
            }
        }
        if self.is_unsettled | self.adapter.has_letters(self.lane) {
            self.settle(events)?;
            is_busy = true;
        }
        if is_busy {
            self.hand_over();
        }
        Ok(is_busy)
    }

    fn tick(&mut self, now: Duration, events: &mut impl Events) -> Result<Option<Duration>> {
        if self.has_new_timers || self.next_due.is_some_and(|due| due <= now) {
            self.run_timers(now)?;
            self.settle(events)?;
            let timers = self.connections.iter_mut().filter_map(|(_, connection)| connection.timer.as_mut());
            let timers = timers.chain(self.pauses.iter_mut().map(|(_, timer)| timer));
            let due = timers.map(|timer| timer.due(now)).min();
            // The program's own tick may set a timer that the sleeping service thread must keep.
            if due.is_some() && due != self.next_due {
                self.adapter.summon(self.lane);
            }
            (self.next_due, self.has_new_timers) = (due, false);
        }
        if self.counters.iter().any(|counters| counters.registrations > 0) {
            self.adapter.pins.prune_chunks();
        }
        Ok(self.next_due)
    }

    fn arm(&mut self) -> Result<()> {
        for device in 0..self.stations.len() {
            let Some(station) = &mut self.stations[device] else { continue };
            self.counters[device].arms += 1;
            station.completions.arm().map_err(|cause| self.failure(device, "ask for a wake-up", cause))?;
        }
        Ok(())
    }
}
