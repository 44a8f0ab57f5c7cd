//! A port's UD queue pair, through which every lane's handshakes go. Any datagram may be lost.

use std::io;
use std::sync::Arc;

use tagrail_sys::verbs::{Batch, CompletionQueue, DATAGRAM_HEADER_BYTES, DatagramPair, Device, Status};

use super::wire::Datagram;
use crate::memory::pool::Pool;

const BUFFER_BYTES: usize = DATAGRAM_HEADER_BYTES + size_of::<Datagram>();
/// The bounds of the number of buffers: a quarter send, and the rest receive.
const FEWEST_BUFFERS: usize = 32;
const MOST_BUFFERS: usize = 512;

pub struct Mailbox<D: Device> {
    pair: D::DatagramPair,
    completions: D::CompletionQueue,
    pool: Pool<D>,
    /// For each send buffer in use, the route of its datagram. Receive buffers follow them in the pool.
    routes: Vec<Option<Arc<D::Route>>>,
    buffers: u32,
    is_failed: bool,
}

impl<D: Device> Mailbox<D> {
    /// What the smallest mailbox pins.
    pub fn least_bytes() -> usize {
        Pool::<D>::bytes(FEWEST_BUFFERS, BUFFER_BYTES)
    }

    /// Opens a mailbox that pins about `bytes`, or the least that it can.
    pub fn new(device: &D, port: u8, bytes: usize, tag: usize) -> io::Result<Self> {
        let limits = device.limits();
        let buffers = (bytes / BUFFER_BYTES).clamp(FEWEST_BUFFERS, MOST_BUFFERS) as u32;
        let buffers = buffers.min(limits.queue_depth).min(limits.completions);
        let sends = buffers / 4;
        let pool = Pool::new(device, buffers as usize, BUFFER_BYTES)?;
        let completions = device.completion_queue(buffers, tag)?;
        let pair = device.datagram_pair(&completions, port, sends, buffers - sends, tag)?;
        let routes = (0..sends).map(|_| None).collect();
        let mut mailbox = Self { pair, completions, pool, routes, buffers, is_failed: false };
        mailbox.restart()?;
        mailbox.completions.arm()?;
        Ok(mailbox)
    }

    pub fn number(&self) -> u32 {
        self.pair.number()
    }

    fn restart(&mut self) -> io::Result<()> {
        self.pair.restart()?;
        while !self.poll()?.is_empty() {}
        self.routes.fill_with(|| None);
        self.is_failed = false;
        (self.routes.len() as u32..self.buffers).try_for_each(|buffer| self.offer(buffer))
    }

    fn poll(&mut self) -> io::Result<Batch> {
        let mut batch = Batch::new();
        self.completions.poll(&mut batch).map(|()| batch)
    }

    fn offer(&mut self, buffer: u32) -> io::Result<()> {
        self.pair.receive(buffer.into(), self.pool.piece(buffer, BUFFER_BYTES))
    }

    pub fn has_room(&self) -> bool {
        self.routes.iter().any(Option::is_none)
    }

    /// Sends a datagram to the mailbox `number`, if there is room.
    pub fn send(&mut self, datagram: &Datagram, route: Arc<D::Route>, number: u32) {
        let Some(buffer) = self.routes.iter().position(Option::is_none) else { return };
        let piece = self.pool.fill(buffer as u32, bytemuck::bytes_of(datagram));
        self.is_failed |= self.pair.send(buffer as u64, piece, &route, number).is_err();
        self.routes[buffer] = Some(route);
    }

    /// Makes the next completion raise an event. Collect after it.
    pub fn arm(&mut self) -> io::Result<()> {
        self.completions.arm()
    }

    /// Hands over what has arrived, and frees the buffers of what has left.
    pub fn collect(&mut self, mut deliver: impl FnMut(&[u8])) -> io::Result<()> {
        loop {
            let batch = self.poll()?;
            for completion in &batch {
                let buffer = completion.id as u32;
                if completion.status != Status::SUCCESS {
                    self.is_failed = true;
                } else if let Some(route) = self.routes.get_mut(buffer as usize) {
                    *route = None;
                } else {
                    let bytes = self.pool.contents(buffer, completion.bytes as usize);
                    deliver(bytes.get(DATAGRAM_HEADER_BYTES..).unwrap_or_default());
                    self.is_failed |= self.offer(buffer).is_err();
                }
            }
            // One bad send or oversized datagram stops a UD queue pair, and its number is published.
            if self.is_failed {
                return self.restart();
            }
            if !batch.is_full() {
                return Ok(());
            }
        }
    }
}
