//! The double's side of the verbs traits: what each call checks.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use tagrail_sys::verbs::*;

use super::{Completions, Data, Fabric, Model, Pair, Receives, Registration, Request, Stage, State};

pub struct Node {
    pub(super) fabric: Fabric,
    pub(super) devices: Range<usize>,
    pub(super) pin_limit: Option<usize>,
}

impl Driver for Node {
    type Device = Opened;

    fn names(&self) -> io::Result<Vec<String>> {
        Ok((0..self.devices.len()).map(|number| format!("double{number}")).collect())
    }

    fn open(&self, name: &str) -> io::Result<Opened> {
        let number = self.devices.start + self.names()?.iter().position(|other| other == name).unwrap();
        let device = &self.fabric.state().devices[number];
        Ok(Opened {
            fabric: self.fabric.clone(),
            number,
            model: device.model.clone(),
            bell: device.bell.clone(),
        })
    }

    fn pin_limit(&self) -> Option<usize> {
        self.pin_limit
    }
}

pub struct Opened {
    fabric: Fabric,
    number: usize,
    model: Model,
    bell: Arc<OwnedFd>,
}

/// Any object of a device. Like mlx5's, its queues are pinned too.
pub struct Object {
    fabric: Fabric,
    node: usize,
    pinned_bytes: usize,
    index: usize,
    destroy: fn(&mut State, usize),
}

impl Drop for Object {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            let mut state = self.fabric.state();
            state.nodes[self.node].pinned -= self.pinned_bytes;
            (self.destroy)(&mut state, self.index);
        }
    }
}

fn require(is_valid: bool) -> io::Result<()> {
    if is_valid { Ok(()) } else { Err(ErrorKind::InvalidInput.into()) }
}

impl Opened {
    fn make(
        &self,
        bytes: usize,
        make: impl FnOnce(&mut State) -> usize,
        destroy: fn(&mut State, usize),
    ) -> io::Result<Object> {
        let mut state = self.fabric.state();
        let (node, pinned_bytes) = (state.devices[self.number].node, bytes.next_multiple_of(4096));
        let memory = &mut state.nodes[node];
        if memory.limit.is_some_and(|limit| memory.pinned + pinned_bytes > limit) {
            return Err(ErrorKind::OutOfMemory.into());
        }
        memory.pinned += pinned_bytes;
        Ok(Object { fabric: self.fabric.clone(), node, pinned_bytes, index: make(&mut state), destroy })
    }

    fn pair(
        &self,
        completions: &Object,
        receives: Result<&Object, u32>,
        shape: PairShape,
        tag: usize,
    ) -> io::Result<Object> {
        require(shape.port == 1 && shape.depth <= self.model.limits.queue_depth)?;
        let make = |state: &mut State| {
            assert_eq!(state.completions[completions.index].device, self.number);
            let own = |capacity| {
                state.receives.insert(Receives { tag, capacity, limit: 0, buffers: VecDeque::new() })
            };
            let pair = Pair {
                device: self.number,
                tag,
                completions: completions.index,
                receives: receives.map_or_else(own, |shared| shared.index),
                is_reliable: receives.is_ok(),
                shape,
                stage: Stage::New,
                connect: None,
                queue: VecDeque::new(),
                posted: 0,
                ended: 0,
                polled: 0,
                unanswered_since: None,
            };
            let index = state.pairs.insert(pair);
            let here =
                state.pairs.iter().filter(|(_, pair)| pair.is_reliable && pair.device == self.number).count();
            state.seen.most_pairs_on_a_device = state.seen.most_pairs_on_a_device.max(here);
            index
        };
        self.make(shape.depth as usize * 128, make, destroy_pair)
    }
}

fn destroy_pair(state: &mut State, index: usize) {
    let pair = state.pairs.remove(index);
    let is_it = |event: &Event| matches!(*event, Event::LastReceive(_, n) | Event::PairFailed(_, n) if n == index as u32);
    state.devices[pair.device].events.retain(|event| !is_it(event));
    if !state.is_ending && !state.devices[pair.device].is_lost && pair.connect.is_some() {
        assert!(pair.stage == Stage::Drained, "a queue pair was destroyed before its last receive");
        let mut left = state.completions[pair.completions].entries.iter();
        assert!(left.all(|(entry, _)| entry.pair != index as u32), "a queue pair's completions outlived it");
    }
}

impl Device for Opened {
    type Registration = Object;
    type CompletionQueue = Object;
    type ReceiveQueue = Object;
    type ReliablePair = Object;
    type DatagramPair = Object;
    type Route = Arc<Path>;

    fn limits(&self) -> &Limits {
        &self.model.limits
    }

    fn port(&self, number: u8) -> io::Result<Port> {
        require(number == 1).map(|()| self.fabric.state().devices[self.number].model.port.clone())
    }

    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        vec![self.bell.as_fd()]
    }

    fn next_event(&self) -> io::Result<Option<Event>> {
        let event = self.fabric.state().devices[self.number].events.pop_front();
        if event.is_none() {
            let _ = rustix::io::read(&self.bell, &mut [0; 8]);
        }
        Ok(event)
    }

    unsafe fn register(&self, start: *mut u8, bytes: usize, access: Access) -> io::Result<(Object, Keys)> {
        require((1..=self.model.limits.registration_bytes).contains(&(bytes as u64)))?;
        require(self.model.limits.pages_on_demand || !access.on_demand)?;
        require(access.local_write || !access.remote_write)?;
        let addresses = start as u64..start as u64 + bytes as u64;
        let make = |state: &mut State| {
            state.last_key += 2;
            state
                .registrations
                .insert(state.last_key, Registration { device: self.number, addresses, access });
            state.last_key as usize
        };
        let destroy = |state: &mut State, key| _ = state.registrations.remove(&(key as u32));
        let object =
            self.make(if access.on_demand { 0 } else { start.addr() % 4096 + bytes }, make, destroy)?;
        let local = object.index as u32;
        Ok((object, Keys { local, remote: local + 1 }))
    }

    fn completion_queue(&self, capacity: u32, tag: usize) -> io::Result<Object> {
        require(capacity <= self.model.limits.completions)?;
        let queue =
            Completions { device: self.number, tag, capacity, is_armed: false, entries: VecDeque::new() };
        self.make(
            capacity as usize * 64,
            |state| state.completions.insert(queue),
            |state, index| {
                assert!(
                    state.pairs.iter().all(|(_, pair)| pair.completions != index),
                    "a completion queue is in use"
                );
                state.completions.remove(index);
            },
        )
    }

    fn receive_queue(&self, capacity: u32, tag: usize) -> io::Result<Object> {
        require(capacity <= self.model.limits.shared_receives)?;
        let queue = Receives { tag, capacity, limit: 0, buffers: VecDeque::new() };
        self.make(
            capacity as usize * 32,
            |state| state.receives.insert(queue),
            |state, index| {
                state.receives.remove(index);
            },
        )
    }

    fn reliable_pair(
        &self,
        completions: &Object,
        receives: &Object,
        shape: PairShape,
        tag: usize,
    ) -> io::Result<Object> {
        require(shape.inline_bytes <= self.model.inline_bytes)?;
        self.pair(completions, Ok(receives), shape, tag)
    }

    fn datagram_pair(
        &self,
        completions: &Object,
        port: u8,
        sends: u32,
        receives: u32,
        tag: usize,
    ) -> io::Result<Object> {
        require(receives <= self.model.limits.queue_depth)?;
        self.pair(completions, Err(receives), PairShape { port, depth: sends, inline_bytes: 0 }, tag)
    }

    fn discard(&self, pair: Object) {
        drop(pair);
    }

    fn route(&self, path: Path, then: impl FnOnce(io::Result<Arc<Path>>) + Send + 'static) {
        // On Ethernet the kernel looks for the neighbour first.
        let is_found =
            self.fabric.state().destination(self.number, &path).is_some() || !self.model.port.ethernet;
        then(if is_found { Ok(Arc::new(path)) } else { Err(ErrorKind::NetworkUnreachable.into()) });
    }
}

impl CompletionQueue for Object {
    fn poll(&mut self, batch: &mut Batch) -> io::Result<()> {
        let state = &mut *self.fabric.state();
        while !batch.is_full()
            && let Some((completion, ended)) = state.completions[self.index].entries.pop_front()
        {
            if let Some(ended) = ended {
                state.pairs[completion.pair as usize].polled = ended;
            }
            batch.push(completion);
        }
        Ok(())
    }

    fn arm(&mut self) -> io::Result<()> {
        self.fabric.state().completions[self.index].is_armed = true;
        Ok(())
    }
}

impl Receives {
    fn push(&mut self, id: u64, buffer: Piece) {
        assert!(self.buffers.len() < self.capacity as usize, "a receive queue overran");
        assert!(
            self.buffers.iter().all(|(_, other)| other.address != buffer.address),
            "a buffer was posted twice"
        );
        self.buffers.push_back((id, buffer));
    }
}

impl ReceiveQueue for Object {
    fn post(&mut self, buffers: impl Iterator<Item = (u64, Piece)>) -> io::Result<()> {
        let queue = &mut self.fabric.state().receives[self.index];
        buffers.for_each(|(id, buffer)| queue.push(id, buffer));
        Ok(())
    }

    fn set_limit(&mut self, buffers: u32) -> io::Result<()> {
        self.fabric.state().receives[self.index].limit = buffers;
        Ok(())
    }
}

impl Pair {
    fn push(&mut self, id: u64, data: Data, is_signalled: bool) {
        assert!(self.stage != Stage::New, "a queue pair is not ready to send");
        assert!(self.posted - self.polled < self.shape.depth.into(), "a send queue overran");
        self.posted += 1;
        self.queue.push_back(Request { id, data, is_signalled, is_delivered: false, is_acknowledged: false });
    }
}

impl ReliablePair for Object {
    fn number(&self) -> u32 {
        self.index as u32
    }

    fn connect(&mut self, to: &Connect) -> io::Result<()> {
        let state = &mut *self.fabric.state();
        let pair = &mut state.pairs[self.index];
        let Model { limits, port, .. } = &state.devices[pair.device].model;
        assert!(pair.stage == Stage::New && to.sequence < 1 << 24 && to.mtu_bytes <= port.mtu_bytes);
        assert!(to.reads_started <= limits.reads_started && to.reads_served <= limits.reads_served);
        (pair.stage, pair.connect) = (Stage::Ready, Some(*to));
        Ok(())
    }

    fn post(&mut self, id: u64, work: Work<'_>, is_signalled: bool) -> io::Result<()> {
        let pair = &mut self.fabric.state().pairs[self.index];
        let data = match work {
            Work::Inline(bytes) => {
                assert!(bytes.len() <= pair.shape.inline_bytes as usize, "an inline send is too long");
                Data::Inline(bytes.to_vec())
            }
            Work::Send(piece) => Data::Send(piece),
            Work::Note(note) => Data::Note(note),
            Work::Write { from, address, key } => Data::Write { from, address, key },
            Work::Read { into, address, key } => {
                let reads = pair.queue.iter().filter(|request| matches!(request.data, Data::Read { .. }));
                assert!(
                    reads.count() < usize::from(pair.connect.unwrap().reads_started),
                    "too many reads are in flight"
                );
                Data::Read { into, address, key }
            }
        };
        pair.push(id, data, is_signalled);
        Ok(())
    }

    fn halt(&mut self) -> io::Result<()> {
        let pair = &mut self.fabric.state().pairs[self.index];
        if pair.stage != Stage::Drained {
            pair.stage = Stage::Failed;
        }
        Ok(())
    }
}

impl DatagramPair for Object {
    type Route = Arc<Path>;

    fn number(&self) -> u32 {
        self.index as u32
    }

    fn restart(&mut self) -> io::Result<()> {
        let state = &mut *self.fabric.state();
        let pair = &mut state.pairs[self.index];
        pair.queue.clear();
        state.receives[pair.receives].buffers.clear();
        state.completions[pair.completions].entries.iter_mut().for_each(|(_, ended)| *ended = None);
        (pair.stage, pair.ended, pair.polled) = (Stage::Ready, pair.posted, pair.posted);
        Ok(())
    }

    fn receive(&mut self, id: u64, buffer: Piece) -> io::Result<()> {
        let state = &mut *self.fabric.state();
        state.receives[state.pairs[self.index].receives].push(id, buffer);
        Ok(())
    }

    fn send(&mut self, id: u64, data: Piece, route: &Arc<Path>, number: u32) -> io::Result<()> {
        let data = Data::Datagram { data, route: Arc::downgrade(route), number };
        self.fabric.state().pairs[self.index].push(id, data, true);
        Ok(())
    }
}
