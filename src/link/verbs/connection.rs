//! One RC queue pair: what is in its send queue, and which work requests ask for a completion.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use tagrail_sys::verbs::{Device, ReliablePair, Work};

use super::contact::Track;
use super::counters::Counters;
use super::pairing::Way;
use super::pins::Pin;
use super::reads::Read;
use super::timer::Timer;
use crate::memory::Region;

/// After this many sends with no answer and no completion, frames start to share packets.
const BURST: u32 = 3;
/// The most work requests that one completion stands for.
const LONGEST_BATCH: u32 = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// It has sent a hello, and is not connected.
    Calling,
    /// It has sent a welcome, and can receive.
    Answering,
    Open,
    /// It takes no new work, and ends when both ends have said goodbye.
    Closing,
    /// It is in the error state, and waits for the event that it takes no more receives.
    Halted,
    /// It waits for the completion of a last work request, behind which it has no other.
    Flushing,
    /// It is quiet, and waits to hear that the other end is dead too.
    Confirming,
}

/// What a work request keeps until it is known to have ended.
pub enum Held<D: Device> {
    Nothing,
    Buffer(u32),
    /// A piece of a read or a write. The last has the token.
    Read {
        place: Place<D>,
        token: Option<u64>,
    },
}

/// This end's memory for such a piece.
pub enum Place<D: Device> {
    Pinned(#[expect(dead_code, reason = "only held")] Arc<Pin<D>>),
    /// A buffer, and where its bytes go afterwards.
    Pool(u32, Region),
}

pub struct Connection<D: Device> {
    // First, so that it stops before the memory in `posted` is released.
    pub pair: D::ReliablePair,
    pub track: Track,
    pub device: usize,
    pub way: Way,
    pub epoch: u64,
    pub phase: Phase,
    pub timer: Option<Timer>,
    /// How often the timer has run out in this phase.
    pub tries: u32,
    /// The lane's count of uses, at this connection's latest.
    pub used: u64,
    /// Whether it has been open long enough to be closed for another's sake.
    pub is_ripe: bool,
    /// Whether it is a new attempt after a failure, and has yet to complete any data.
    pub is_on_trial: bool,
    pub has_carried_data: bool,
    pub has_written: bool,
    pub said_goodbye: bool,
    pub heard_goodbye: bool,
    /// Whether it has failed, and the other end has yet to confirm that.
    pub owes_reset: bool,
    /// Whether its peer has been removed.
    pub is_orphan: bool,
    /// The rest of a read whose first pieces are posted.
    pub reading: Option<Read>,
    pub reads_posted: u32,
    pub posted: VecDeque<Held<D>>,
    /// The id of the next work request, and of the one after the last that was signalled.
    next_id: u64,
    signalled_until: u64,
    /// One less than the queue's depth: teardown needs the last place.
    room: u32,
    burst: u32,
}

impl<D: Device> Connection<D> {
    pub fn new(pair: D::ReliablePair, depth: u32, track: Track, device: usize, way: Way, epoch: u64) -> Self {
        Self {
            pair,
            track,
            device,
            way,
            epoch,
            phase: Phase::Calling,
            timer: None,
            tries: 0,
            used: 0,
            is_ripe: false,
            is_on_trial: false,
            has_carried_data: false,
            has_written: false,
            said_goodbye: false,
            heard_goodbye: false,
            owes_reset: false,
            is_orphan: false,
            reading: None,
            reads_posted: 0,
            posted: VecDeque::with_capacity(depth as usize),
            next_id: 0,
            signalled_until: 0,
            room: depth - 1,
            burst: 0,
        }
    }

    pub fn is_dead(&self) -> bool {
        matches!(self.phase, Phase::Halted | Phase::Flushing | Phase::Confirming)
    }

    #[inline]
    pub fn has_room(&self) -> bool {
        self.posted.len() < self.room as usize
    }

    #[inline]
    fn oldest_id(&self) -> u64 {
        self.next_id - self.posted.len() as u64
    }

    #[inline]
    fn awaits_completion(&self) -> bool {
        self.signalled_until > self.oldest_id()
    }

    #[inline]
    pub fn is_loaded(&self) -> bool {
        self.burst >= BURST && self.awaits_completion() && self.phase == Phase::Open
    }

    /// An exchange in which each send gets an answer is never loaded, and needs few completions.
    #[inline]
    pub fn note_answer(&mut self) {
        self.burst = 0;
    }

    /// Posts a packet, signalled only if something depends on its completion.
    #[inline]
    pub fn send(
        &mut self,
        work: Work<'_>,
        held: Held<D>,
        must_signal: bool,
        counters: &mut Counters,
    ) -> io::Result<()> {
        self.burst = self.burst.saturating_add(1);
        self.has_carried_data = true;
        let ends_batch =
            self.next_id + 1 - self.signalled_until >= LONGEST_BATCH.min(self.room.div_ceil(2)).into();
        let starts_packing = self.burst >= BURST && !self.awaits_completion();
        self.post(work, held, must_signal | ends_batch | starts_packing | self.is_on_trial, counters)
    }

    /// Posts any work request. Even if that fails, `held` stays here until the queue pair is gone.
    #[inline]
    pub fn post(
        &mut self,
        work: Work<'_>,
        held: Held<D>,
        signalled: bool,
        counters: &mut Counters,
    ) -> io::Result<()> {
        let id = self.next_id;
        self.next_id += 1;
        if signalled {
            self.signalled_until = self.next_id;
        }
        self.posted.push_back(held);
        counters.work_requests += 1;
        self.pair.post(id, work, signalled)
    }

    /// Takes the oldest work request, if the completion of `id` says that it has ended.
    #[inline]
    pub fn retire(&mut self, id: u64) -> Option<Held<D>> {
        if self.oldest_id() > id {
            self.burst = self.burst.min(self.posted.len() as u32);
            return None;
        }
        self.posted.pop_front()
    }

    pub fn is_last(&self, id: u64) -> bool {
        id + 1 == self.next_id
    }
}
