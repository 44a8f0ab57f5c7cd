//! A lane's share of one device: the completion queue, receive queue and buffers of all its connections.

use std::io;

use tagrail_sys::verbs::{CompletionQueue, Device, Limits, PairShape, ReceiveQueue};

use super::adapter::{Adapter, NamedDevice};
use super::counters::Counters;
use crate::base::{LaneId, Result, Settings};
use crate::link::PACKET_BYTES;
use crate::memory::pool::Pool;

/// Marks the id of a receive, whose other bits number its buffer.
pub const RECEIVE: u64 = 1 << 63;
/// With one queue pair, ranks that call each other in a circle would wait for ever.
pub const FEWEST_PAIRS: u32 = 2;

/// A fifth of the buffers send, and the rest receive.
const FEWEST_BUFFERS: u32 = 3;
const MOST_BUFFERS: u32 = 320;
const LEAST_DEPTH: u32 = 4;
const REFILL_BATCH: usize = 16;
/// To try in turn. With its header, each fills a work request of a power of two on common adapters.
const INLINE_BYTES: [u32; 5] = [220, 92, 60, 28, 0];

/// The sizes of a station.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Shape {
    pub receives: u32,
    pub sends: u32,
    pub pairs: u32,
    pub depth: u32,
}

impl Shape {
    fn new(limits: &Limits, settings: &Settings, buffers: u32, pairs: u32) -> Self {
        let sends = buffers.div_ceil(5);
        let receives = (buffers - sends).min(limits.shared_receives).min(limits.completions / 2);
        let room = limits.completions - receives;
        let depth = settings.send_queue_depth.min(limits.queue_depth).min(room / pairs).max(LEAST_DEPTH);
        Self { receives, sends, pairs: pairs.min(room / depth), depth }
    }

    /// A failure completes every work request, signalled or not, so each needs an entry.
    fn completions(&self) -> u32 {
        self.receives + self.pairs * self.depth
    }
}

pub struct Station<D: Device> {
    pub completions: D::CompletionQueue,
    receives: D::ReceiveQueue,
    pub pool: Pool<D>,
    pub shape: Shape,
    pub free_sends: Vec<u32>,
    /// Receive buffers that are to be posted again.
    pub spent: Vec<u32>,
    inline_choice: usize,
    /// How many of its connections have failed.
    pub failures: u32,
}

impl<D: Device> Station<D> {
    /// Makes the largest station that can be pinned, up to the lane's share.
    pub fn new(adapter: &Adapter<D>, device: usize, lane: LaneId) -> Result<Self> {
        let NamedDevice { name, device, .. } = &adapter.devices[device];
        let share = adapter.pins.station_bytes(adapter.devices.len()) / PACKET_BYTES;
        let mut buffers = share.clamp(FEWEST_BUFFERS as usize, MOST_BUFFERS as usize) as u32;
        let mut pairs = adapter.settings.max_queue_pairs.min(device.limits().queue_pairs).max(FEWEST_PAIRS);
        loop {
            let shape = Shape::new(device.limits(), &adapter.settings, buffers, pairs);
            let smaller = ((buffers / 2).max(FEWEST_BUFFERS), (pairs / 2).max(FEWEST_PAIRS));
            match Self::with_shape(device, shape, lane) {
                Ok(station) => return Ok(station),
                Err(cause) if cause.kind() == io::ErrorKind::OutOfMemory && smaller != (buffers, pairs) => {
                    (buffers, pairs) = smaller;
                }
                Err(cause) => return Err(adapter.refusal(name, "make queues", Self::least_bytes(), cause)),
            }
        }
    }

    /// What the buffers of the smallest station pin.
    pub fn least_bytes() -> usize {
        Pool::<D>::bytes(FEWEST_BUFFERS as usize, PACKET_BYTES)
    }

    fn with_shape(device: &D, shape: Shape, lane: LaneId) -> io::Result<Self> {
        let buffers = shape.receives + shape.sends;
        let mut station = Self {
            pool: Pool::new(device, buffers as usize, PACKET_BYTES)?,
            completions: device.completion_queue(shape.completions(), lane.index())?,
            receives: device.receive_queue(shape.receives, lane.index())?,
            shape,
            free_sends: (shape.receives..buffers).collect(),
            spent: (0..shape.receives).collect(),
            inline_choice: 0,
            failures: 0,
        };
        station.refill(&mut Counters::default())?;
        station.watch_receives();
        station.completions.arm()?;
        Ok(station)
    }

    /// Makes a queue pair, with the longest inline sends that the device allows.
    pub fn make_pair(&mut self, device: &D, port: u8, lane: LaneId) -> io::Result<D::ReliablePair> {
        loop {
            let shape = PairShape { port, depth: self.shape.depth, inline_bytes: self.inline_bytes() };
            match device.reliable_pair(&self.completions, &self.receives, shape, lane.index()) {
                Err(cause) if cause.kind() == io::ErrorKind::InvalidInput && shape.inline_bytes > 0 => {
                    self.inline_choice += 1;
                }
                outcome => return outcome,
            }
        }
    }

    #[inline]
    pub fn inline_bytes(&self) -> u32 {
        INLINE_BYTES[self.inline_choice]
    }

    /// Whether a send that takes a buffer now must be signalled. A quiet connection keeps the buffers of
    /// its unsignalled sends, so those may have only half of them.
    #[inline]
    pub fn is_short_of_sends(&self) -> bool {
        self.free_sends.len() * 2 < self.shape.sends as usize
    }

    #[inline]
    pub fn has_batch_to_refill(&self) -> bool {
        self.spent.len() > REFILL_BATCH.min(self.shape.receives as usize / 4)
    }

    pub fn refill(&mut self, counters: &mut Counters) -> io::Result<()> {
        counters.refills += 1;
        let buffers = self.spent.drain(..);
        self.receives
            .post(buffers.map(|buffer| (RECEIVE | u64::from(buffer), self.pool.piece(buffer, PACKET_BYTES))))
    }

    /// Asks to be woken when the receive queue runs low. Without it, senders only wait longer.
    pub fn watch_receives(&mut self) {
        let _ = self.receives.set_limit(self.shape.receives / 4);
    }

    /// Whether it must be replaced. rxe never gives back the buffer of a packet that a failure cut short.
    pub fn is_worn(&self) -> bool {
        self.failures >= self.shape.receives / 2
    }
}
