//! One lane's state, and what drives it: completions, letters and timers.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use foldhash::fast::FixedState;
use hashbrown::HashMap;
use slab::Slab;
use tagrail_sys::verbs::{Batch, Completion, CompletionQueue, Device, Event, Status, SystemDevice};

use super::adapter::Adapter;
use super::admission::Line;
use super::connection::{Connection, Held, Phase, Place};
use super::contact::{Contacts, Track};
use super::counters::Counters;
use super::exposures::Exposures;
use super::post::Letter;
use super::station::{FEWEST_PAIRS, RECEIVE, Station};
use super::timer::Timer;
use super::wire::note;
use crate::base::{LaneId, Result};
use crate::link::Events;

/// What the link's user has yet to be told.
pub enum Notice {
    Broken(Track),
    Down(Track, String),
    Stray(Track, u64),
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
    pub(super) contacts: Contacts,
    /// The rails that wait for a queue pair, by [`Line`], and the line that moved last.
    pub(super) lines: [VecDeque<Track>; 3],
    pub(super) last_turn: Line,
    pub(super) pauses: Vec<(Track, Timer)>,
    pub(super) notices: Vec<Notice>,
    pub(super) most_connections: usize,
    /// The highest epoch of any removed peer, which may still remember it.
    pub(super) forgotten_epoch: u64,
    pub(super) uses: u64,
    /// Whether there are notices, or the lines may be able to move.
    pub(super) is_unsettled: bool,
    pub(super) has_new_timers: bool,
    pub(super) next_due: Option<Duration>,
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
            contacts: Contacts::default(),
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

    pub(super) fn notify(&mut self, notice: Notice) {
        self.notices.push(notice);
        self.is_unsettled = true;
    }

    pub(super) fn set_timer(&mut self, index: usize, wait: Duration) {
        self.connections[index].timer = Some(Timer::new(wait));
        self.has_new_timers = true;
    }

    #[inline]
    pub(super) fn poll_station(&mut self, device: usize, events: &mut impl Events) -> Result<bool> {
        let Some(station) = &mut self.stations[device] else { return Ok(false) };
        let mut batch = Batch::new();
        if let Err(cause) = station.completions.poll(&mut batch) {
            self.adapter.lose(device, &cause);
        }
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
        if station.has_batch_to_refill()
            && let Err(cause) = station.refill(&mut self.counters[device])
        {
            self.adapter.lose(device, &cause);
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
                    connection.track.peer,
                    connection.track.rail,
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
                Held::Read { place, token } => {
                    if let Place::Pool(buffer, into) = place {
                        let station = station(&mut self.stations, connection.device);
                        into.write(0, station.pool.contents(buffer, into.bytes()));
                        station.free_sends.push(buffer);
                    }
                    drop(place);
                    connection.reads_posted -= 1;
                    token.into_iter().for_each(|token| events.read_ended(token, true));
                }
            }
        }
        if connection.is_on_trial && connection.has_carried_data {
            connection.is_on_trial = false;
            self.contacts[connection.track].recover();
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
    pub(super) fn settle(&mut self, events: &mut impl Events) -> Result<()> {
        for letter in self.adapter.take_letters(self.lane) {
            match letter {
                Letter::Datagram(datagram) => self.hear(&datagram),
                Letter::Event { device, event } => self.handle(device, event),
                Letter::PortDown(port) => {
                    self.take_down_all(|endpoint| endpoint.port() == port, &"its port is down")
                }
                Letter::Lost { device, cause } => self.leave_device(device, &cause),
            }
        }
        while std::mem::take(&mut self.is_unsettled) {
            self.admit()?;
            for notice in self.notices.drain(..) {
                match notice {
                    Notice::Broken(Track { peer, rail }) => events.broken(peer, rail),
                    Notice::Down(Track { peer, rail }, cause) => events.down(peer, rail, &cause),
                    Notice::Stray(Track { peer, rail }, epoch) => events.stray(peer, rail, epoch),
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

    pub(super) fn run_timers(&mut self, now: Duration) {
        let is_over = |timer: &mut Timer| timer.due(now) <= now;
        let connections = self.connections.iter_mut();
        let over = connections
            .filter_map(|(index, connection)| Some((index, connection.timer.take_if(is_over)?.wait)));
        for (index, waited) in over.collect::<Vec<_>>() {
            let Connection { track, phase, .. } = self.connections[index];
            match phase {
                Phase::Calling => self.call_again(index, waited),
                Phase::Answering if self.loses_patience(track, waited) => {}
                Phase::Answering => self.answer_again(index),
                Phase::Open => (self.connections[index].is_ripe, self.is_unsettled) = (true, true),
                Phase::Closing => self.fail(index, &"it did not say goodbye"),
                // Before Linux 6.5, rxe raises no event for the last receive.
                Phase::Halted => self.flush(index),
                Phase::Flushing => self.bury(index),
                Phase::Confirming => self.reset_again(index),
            }
        }
        let over: Vec<_> = self.pauses.extract_if(.., |(_, timer)| is_over(timer)).collect();
        over.into_iter().for_each(|(track, timer)| self.resume(track, timer.wait));
    }
}

/// The station of a connection's device.
#[inline]
pub fn station<D: Device>(stations: &mut [Option<Station<D>>], device: usize) -> &mut Station<D> {
    stations[device].as_mut().expect("a station outlives its connections")
}
