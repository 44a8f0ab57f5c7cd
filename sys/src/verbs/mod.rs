//! RDMA verbs as Tagrail uses them: a few traits, and [`System`], which implements them with libibverbs.
//!
//! The link is generic over these traits, so that tests can run it on a strict double. Only
//! [`Device::register`] is unsafe, since an adapter touches no memory without a key that covers it.

mod completions;
mod device;
mod handle;
mod library;
mod pairs;
mod values;

use std::io;
use std::os::fd::BorrowedFd;

pub use device::{System, SystemDevice};
pub use values::*;

/// A machine's RDMA devices.
pub trait Driver {
    /// What [`Driver::open`] gives.
    type Device: Device;

    /// Names every device.
    fn names(&self) -> io::Result<Vec<String>>;

    /// Opens a device, with a protection domain of its own.
    fn open(&self, name: &str) -> io::Result<Self::Device>;

    /// How many bytes this process may pin, if there is a limit.
    fn pin_limit(&self) -> Option<usize>;
}

/// An open device. What it makes is destroyed when dropped, in any order.
///
/// Each queue takes a `tag`, which comes back in its [`Event`]s.
pub trait Device: Send + Sync + 'static {
    /// Keeps memory pinned and its keys valid.
    type Registration: Send + Sync;
    /// See the trait.
    type CompletionQueue: CompletionQueue;
    /// See the trait.
    type ReceiveQueue: ReceiveQueue;
    /// See the trait.
    type ReliablePair: ReliablePair;
    /// See the trait.
    type DatagramPair: DatagramPair<Route = Self::Route>;
    /// An address handle. It must outlive the sends that use it.
    type Route: Send + Sync;

    /// What the device can do.
    fn limits(&self) -> &Limits;

    /// The present state of a port, counted from 1.
    fn port(&self, number: u8) -> io::Result<Port>;

    /// One of these is readable while [`Device::next_event`] has something to give.
    fn descriptors(&self) -> Vec<BorrowedFd<'_>>;

    /// Takes an event, without waiting.
    fn next_event(&self) -> io::Result<Option<Event>>;

    /// Pins `bytes` from `start`.
    ///
    /// # Safety
    /// While the registration lives, the device may read these bytes and, if `access` lets it, write them.
    unsafe fn register(
        &self,
        start: *mut u8,
        bytes: usize,
        access: Access,
    ) -> io::Result<(Self::Registration, Keys)>;

    /// Makes a queue with room for `entries` completions.
    fn completion_queue(&self, entries: u32, tag: usize) -> io::Result<Self::CompletionQueue>;

    /// Makes a shared receive queue with room for `entries` buffers.
    fn receive_queue(&self, entries: u32, tag: usize) -> io::Result<Self::ReceiveQueue>;

    /// Makes an RC queue pair, in the `INIT` state. No query tells the inline limit: past it, this fails.
    fn reliable_pair(
        &self,
        completions: &Self::CompletionQueue,
        receives: &Self::ReceiveQueue,
        shape: PairShape,
        tag: usize,
    ) -> io::Result<Self::ReliablePair>;

    /// Makes a UD queue pair, which carries nothing before [`DatagramPair::restart`].
    fn datagram_pair(
        &self,
        completions: &Self::CompletionQueue,
        port: u8,
        sends: u32,
        receives: u32,
        tag: usize,
    ) -> io::Result<Self::DatagramPair>;

    /// Destroys a flushed queue pair with no wait. rxe takes up to a minute while a dead link has its packets.
    fn discard(&self, pair: Self::ReliablePair);

    /// Resolves a path, and calls `then` now or on another thread. On Ethernet the kernel waits a second for
    /// a neighbour that does not answer, and the caller has other rails to serve.
    fn route(&self, path: Path, then: impl FnOnce(io::Result<Self::Route>) + Send + 'static);
}

/// Where work requests end.
pub trait CompletionQueue: Send {
    /// Takes completions, oldest first, until `batch` is full or none is left.
    fn poll(&mut self, batch: &mut Batch) -> io::Result<()>;

    /// Makes the next completion raise [`Event::Completed`].
    fn arm(&mut self) -> io::Result<()>;
}

/// Receive buffers that many queue pairs share.
pub trait ReceiveQueue: Send {
    /// Posts buffers, each with its id, in one call.
    fn post(&mut self, buffers: impl Iterator<Item = (u64, Piece)>) -> io::Result<()>;

    /// Raises [`Event::ReceivesLow`] once, when fewer than `buffers` are left.
    fn set_limit(&mut self, buffers: u32) -> io::Result<()>;
}

/// One end of a reliable connection.
pub trait ReliablePair: Send {
    /// What the other end and completions call it.
    fn number(&self) -> u32;

    /// Makes it ready to receive and to send.
    fn connect(&mut self, to: &Connect) -> io::Result<()>;

    /// Posts one work request. Its place in the queue is free once it, or a later one, has been polled.
    fn post(&mut self, id: u64, work: Work<'_>, signalled: bool) -> io::Result<()>;

    /// Puts it in the error state, which flushes its work and then raises [`Event::LastReceive`].
    fn halt(&mut self) -> io::Result<()>;
}

/// An endpoint for unreliable datagrams.
pub trait DatagramPair: Send {
    /// [`Device::Route`]
    type Route;

    /// What senders call it.
    fn number(&self) -> u32;

    /// Discards all posted work and makes it ready, from any state. It keeps its number.
    fn restart(&mut self) -> io::Result<()>;

    /// Posts a buffer. The datagram lands after [`DATAGRAM_HEADER_BYTES`].
    fn receive(&mut self, id: u64, buffer: Piece) -> io::Result<()>;

    /// Posts a signalled send to the queue pair `number` at the end of `route`.
    fn send(&mut self, id: u64, data: Piece, route: &Self::Route, number: u32) -> io::Result<()>;
}
