//! How the double carries work: addressing, keys and bounds, retries, failures and flushes.

use std::ptr;
use std::time::Duration;

use tagrail_sys::verbs::{Completion, Connect, DATAGRAM_HEADER_BYTES, Event, Path, Piece, Port, Status};

use super::{Data, Fabric, Stage, State};

impl Fabric {
    /// Lets `elapsed` pass, in which each queue pair does a little of its work.
    pub fn step(&self, elapsed: Duration) {
        let state = &mut *self.state();
        state.now += elapsed;
        let mut pairs: Vec<usize> = state.pairs.iter().map(|(index, _)| index).collect();
        state.random.shuffle(&mut pairs);
        for index in pairs {
            for _ in 0..state.random.u8(..6) {
                state.work(index);
            }
        }
        let now = state.now;
        for (_, device, number, bytes) in
            state.flying.extract_if(.., |(due, ..)| *due <= now).collect::<Vec<_>>()
        {
            state.land(device, number, &bytes);
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Use {
    Send,
    Fill,
    Serve,
    Land,
}

impl State {
    fn happens(&mut self, chance: f64) -> bool {
        self.random.f64() < chance
    }

    /// The device at the end of `path`. InfiniBand goes by LID, and RoCE by GID inside a /24.
    pub(super) fn destination(&self, from: usize, path: &Path) -> Option<usize> {
        let ours = &self.devices[from].model;
        assert_eq!(path.global.is_some(), ours.port.ethernet, "only Ethernet needs a global route here");
        self.devices.iter().map(|device| &device.model).position(|theirs| {
            let is_named = path.global.map_or(theirs.port.lid == path.lid, |(index, gid)| {
                let source =
                    ours.port.gids.iter().find(|gid| gid.index == index).expect("an empty GID entry");
                let mut gids = theirs.port.gids.iter().filter(|other| other.roce_v2 == source.roce_v2);
                source.bytes[..15] == gid[..15] && gids.any(|other| other.bytes == gid)
            });
            is_named && theirs.network == ours.network && theirs.port.ethernet == ours.port.ethernet
        })
    }

    /// Whether a packet gets from one device to another.
    fn passes(&self, from: usize, to: usize) -> bool {
        let is_up = |device: usize| {
            !self.devices[device].is_lost && self.devices[device].model.port.state == Port::ACTIVE
        };
        !self.faults.is_black && self.faults.mute_devices >> from & 1 == 0 && is_up(from) && is_up(to)
    }

    /// The memory behind a key, if the key allows this use of it.
    fn memory(&self, device: usize, Piece { address, bytes, key }: Piece, purpose: Use) -> Option<*mut u8> {
        let registration =
            self.registrations.get(&(key ^ u32::from(matches!(purpose, Use::Serve | Use::Land))))?;
        let is_allowed = match purpose {
            Use::Send => true,
            Use::Fill => registration.access.local_write,
            Use::Serve => registration.access.remote_read,
            Use::Land => registration.access.remote_write,
        };
        let is_inside = registration.addresses.start <= address
            && address + u64::from(bytes) <= registration.addresses.end;
        (is_allowed && is_inside && registration.device == device).then_some(address as *mut u8)
    }

    fn gather(&self, device: usize, piece: Piece) -> Vec<u8> {
        let start = self.memory(device, piece, Use::Send).expect("a send's key does not cover it");
        // SAFETY: the bytes are registered.
        unsafe { std::slice::from_raw_parts(start, piece.bytes as usize) }.to_vec()
    }

    /// Fills the next receive buffer of a queue pair, if it has one.
    fn scatter(&mut self, index: usize, bytes: &[u8], note: Option<u32>) -> bool {
        let pair = &self.pairs[index];
        let (device, completions, queue) = (pair.device, pair.completions, &mut self.receives[pair.receives]);
        let Some((id, buffer)) = queue.buffers.pop_front() else { return false };
        if queue.buffers.len() < queue.limit as usize {
            queue.limit = 0;
            let tag = queue.tag;
            self.raise(device, Event::ReceivesLow(tag));
        }
        assert!(bytes.len() <= buffer.bytes as usize, "a receive buffer is too short");
        let start = self.memory(device, buffer, Use::Fill).expect("a receive's key does not cover it");
        // SAFETY: the buffer is registered for writing, and long enough.
        unsafe { ptr::copy(bytes.as_ptr(), start, bytes.len()) };
        let completion =
            Completion { id, pair: index as u32, status: Status::SUCCESS, bytes: bytes.len() as u32, note };
        self.complete(completions, completion, None);
        true
    }

    /// Ends the oldest work request. A failure completes even if it was not signalled.
    fn end(&mut self, index: usize, status: Status) {
        let pair = &mut self.pairs[index];
        let Some(request) = pair.queue.pop_front() else { return };
        (pair.ended, pair.unanswered_since) = (pair.ended + 1, None);
        if status != Status::SUCCESS && pair.stage == Stage::Ready {
            pair.stage = Stage::Failed;
        }
        if request.is_signalled || status != Status::SUCCESS {
            let (queue, ended) = (pair.completions, pair.ended);
            self.complete(
                queue,
                Completion { id: request.id, pair: index as u32, status, bytes: 0, note: None },
                Some(ended),
            );
        }
    }

    fn work(&mut self, index: usize) {
        let pair = &mut self.pairs[index];
        match pair.stage {
            _ if self.devices[pair.device].is_lost => {}
            Stage::Failed if pair.is_reliable && self.random.bool() => {
                pair.stage = Stage::Drained;
                let (device, tag) = (pair.device, pair.tag);
                if !self.faults.lacks_last_receive {
                    self.raise(device, Event::LastReceive(tag, index as u32));
                }
            }
            Stage::Failed | Stage::Drained => self.end(index, Status::FLUSHED),
            _ if pair.queue.is_empty() => {}
            _ if pair.is_reliable => self.carry(index),
            _ => self.launch(index),
        }
    }

    /// The other end of a connection, if it is listening.
    fn other_end(&self, index: usize) -> Option<usize> {
        let pair = &self.pairs[index];
        let ours = pair.connect?;
        let other = self.pairs.get(ours.number as usize).filter(|other| other.stage == Stage::Ready)?;
        let theirs = other
            .connect
            .filter(|theirs| theirs.number == index as u32 && theirs.sequence == ours.sequence)?;
        assert!(ours.mtu_bytes == theirs.mtu_bytes, "the two ends differ in MTU");
        assert!(ours.reads_started <= theirs.reads_served, "an end starts more reads than the other serves");
        let is_joined = self.destination(pair.device, &ours.path) == Some(other.device)
            && self.destination(other.device, &theirs.path) == Some(pair.device);
        (is_joined && self.passes(pair.device, other.device)).then_some(ours.number as usize)
    }

    /// Delivers a send, which may overtake the data of reads, or ends the oldest work request.
    fn carry(&mut self, index: usize) {
        let other = self.other_end(index);
        if self.happens(self.faults.pairs) {
            other
                .into_iter()
                .for_each(|other| _ = self.receives[self.pairs[other].receives].buffers.pop_front());
            let status = if self.random.bool() { Status::NO_ANSWER } else { Status::FLUSHED };
            return self.end(index, status);
        }
        let pair = &self.pairs[index];
        let next = pair
            .queue
            .iter()
            .position(|request| !request.is_delivered && !matches!(request.data, Data::Read { .. }));
        let place = next.filter(|&place| place == 0 || self.random.bool()).unwrap_or(0);
        let (request, device) = (&pair.queue[place], pair.device);
        let is_heard = other.is_some_and(|other| self.passes(self.pairs[other].device, device));
        if request.is_delivered && (is_heard || request.is_acknowledged) {
            return self.end(index, Status::SUCCESS);
        }
        let needs_answer = request.is_delivered || matches!(request.data, Data::Read { .. });
        let (bytes, note) = match request.data {
            Data::Inline(ref bytes) => (bytes.clone(), None),
            Data::Send(piece) => (self.gather(device, piece), None),
            Data::Note(note) => (Vec::new(), Some(note)),
            _ => (Vec::new(), None),
        };
        let fits = self.faults.longest_packet.is_none_or(|longest| bytes.len() <= longest as usize);
        match (other.filter(|_| fits && (is_heard || !needs_answer)), &request.data) {
            (Some(other), &Data::Read { into, address, key }) => {
                self.read(index, other, into, Piece { address, key, ..into })
            }
            (Some(other), &Data::Write { from, address, key }) => {
                match self.memory(self.pairs[other].device, Piece { address, key, ..from }, Use::Land) {
                    Some(target) => {
                        let bytes = self.gather(device, from);
                        // SAFETY: it is registered for this use.
                        unsafe { ptr::copy(bytes.as_ptr(), target, bytes.len()) };
                        let request = &mut self.pairs[index].queue[place];
                        (request.is_delivered, request.is_acknowledged) = (true, is_heard);
                    }
                    None if place == 0 => self.refuse(index, other),
                    None => {}
                }
            }
            (Some(other), _) => {
                let is_delivered = self.scatter(other, &bytes, note);
                let request = &mut self.pairs[index].queue[place];
                (request.is_delivered, request.is_acknowledged) = (is_delivered, is_delivered && is_heard);
                self.seen.receiver_not_ready += u64::from(!is_delivered);
            }
            (None, _) => {
                if self.now - *self.pairs[index].unanswered_since.get_or_insert(self.now) > Connect::PATIENCE
                {
                    self.end(index, Status::NO_ANSWER);
                }
            }
        }
    }

    fn read(&mut self, index: usize, other: usize, into: Piece, from: Piece) {
        let devices = [index, other].map(|pair| self.pairs[pair].device);
        assert!(devices.iter().all(|&device| into.bytes <= self.devices[device].model.port.message_bytes));
        match (self.memory(devices[0], into, Use::Fill), self.memory(devices[1], from, Use::Serve)) {
            (Some(target), Some(source)) => {
                let bytes = if self.faults.abridges_reads { into.bytes.min(8) } else { into.bytes };
                // SAFETY: both are registered for this use.
                unsafe { ptr::copy(source, target, bytes as usize) };
                self.end(index, Status::SUCCESS);
            }
            (None, _) => self.end(index, Status::LOCAL_KEY),
            (_, None) => self.refuse(index, other),
        }
    }

    /// A key that does not cover an access fails both ends.
    fn refuse(&mut self, index: usize, other: usize) {
        self.pairs[other].stage = Stage::Failed;
        self.raise(self.pairs[other].device, Event::PairFailed(self.pairs[other].tag, other as u32));
        self.end(index, Status::REMOTE_KEY);
    }

    fn launch(&mut self, index: usize) {
        if self.happens(self.faults.pairs) {
            return self.end(index, Status::FLUSHED);
        }
        let pair = &self.pairs[index];
        let Data::Datagram { data, route, number } = &pair.queue[0].data else { unreachable!() };
        let path = route.upgrade().expect("an address handle was destroyed under its send");
        let (bytes, number) = (self.gather(pair.device, *data), *number as usize);
        if let Some(device) = self.destination(pair.device, &path).filter(|&to| self.passes(pair.device, to))
        {
            if self.happens(self.faults.datagrams) {
                self.flying.push((
                    self.now + Duration::from_millis(self.random.u64(..300)),
                    device,
                    number,
                    bytes.clone(),
                ));
            }
            if !self.happens(self.faults.datagrams) {
                self.flying.push((self.now, device, number, bytes));
            }
        }
        self.end(index, Status::SUCCESS);
    }

    fn land(&mut self, device: usize, number: usize, bytes: &[u8]) {
        let pair = self.pairs.get(number);
        if pair.is_some_and(|pair| pair.device == device && !pair.is_reliable && pair.stage == Stage::Ready) {
            self.scatter(number, &[&[0xee; DATAGRAM_HEADER_BYTES], bytes].concat(), None);
        }
    }
}
