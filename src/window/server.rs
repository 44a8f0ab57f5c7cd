//! The target's side: carries out a lane's orders, one after another, whichever thread is polling.
//!
//! An order may hold up the next while data travels, but never while a program has to act.
#![forbid(unsafe_code)]

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;

use super::order::{ANSWER_BYTES, Order, Verb};
use super::{Access, Home, Lock, Update};
use crate::base::{ContextId, Peer};
use crate::datatype::{Datatype, Element, Source, Target};
use crate::link::{Link, garbled};
use crate::tagged::{Envelope, Mode, Pattern, RequestId, Tagged};

/// The most orders that one poll serves, so that the lane's other work goes on.
const BURST: usize = 64;
/// An order of up to this length needs no memory of its own.
const INBOX_BYTES: usize = 2 << 10;

pub(super) struct Server {
    context: ContextId,
    homes: HashMap<u64, Arc<Home>, foldhash::fast::FixedState>,
    /// The lane's count of arrivals when it last had no order.
    seen: u64,
    inbox: Target,
    bytes: Vec<u8>,
    step: Option<Step>,
    /// The data of puts and gets that is under way, which a flush waits for.
    moving: VecDeque<(RequestId, u64)>,
    /// The origins of which an access was refused since their last flush, by window.
    refused: HashSet<(u64, Peer)>,
    /// Those that wait for a lock.
    queue: Vec<(Call, Lock)>,
}

/// An order, and where it came from.
struct Call {
    order: Order,
    peer: Peer,
    window: u64,
    home: Arc<Home>,
}

/// What the first order is waiting for.
enum Step {
    /// Its own end, under this window's tag.
    Order { request: RequestId, room: Target, peer: Peer, window: u64 },
    /// The data of an update's turn from `done`.
    Turn { request: RequestId, data: Target, done: usize, call: Call, update: Update, room: Option<Target> },
    /// The data that is moving, before a flush.
    Flush(Call, Option<Lock>),
}

impl Server {
    pub fn new(context: ContextId) -> Self {
        let (homes, bytes, moving, refused, queue) = Default::default();
        Self { context, homes, seen: 0, inbox: Target::EMPTY, bytes, step: None, moving, refused, queue }
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.homes.is_empty()
    }

    pub fn has_queue(&self) -> bool {
        !self.queue.is_empty()
    }

    pub fn add(&mut self, window: ContextId, home: Arc<Home>) {
        self.homes.insert(window.0, home);
    }

    pub fn remove(&mut self, window: ContextId) -> bool {
        let is_quiet = self.moving.iter().all(|&(_, owner)| owner != window.0);
        if is_quiet {
            self.homes.remove(&window.0);
            self.refused.retain(|&(owner, _)| owner != window.0);
        }
        is_quiet
    }

    #[inline]
    pub fn progress<L: Link>(&mut self, tagged: &mut Tagged<L>) -> bool {
        let is_idle = self.seen == tagged.arrivals()
            && self.step.is_none()
            && self.moving.is_empty()
            && !self.has_queue();
        !is_idle && self.serve(tagged)
    }

    fn serve<L: Link>(&mut self, tagged: &mut Tagged<L>) -> bool {
        let before = (self.moving.len(), self.queue.len());
        while self.moving.pop_front_if(|(request, _)| tagged.take(*request).is_some()).is_some() {}
        for (call, _) in self.queue.extract_if(.., |(call, lock)| call.home.control.try_lock(*lock)) {
            answer(tagged, call.order.replies(self.context, call.peer), true);
        }
        let mut has_moved = before != (self.moving.len(), self.queue.len());
        for _ in 0..BURST {
            let Some(step) = self.step.take().or_else(|| self.next_order(tagged)) else { break };
            let (peer, is_ready) = match &step {
                Step::Order { request, peer, .. } => (*peer, tagged.take(*request).is_some()),
                Step::Turn { request, call, .. } => (call.peer, tagged.take(*request).is_some()),
                Step::Flush(call, _) => (call.peer, self.moving.is_empty()),
            };
            if !is_ready {
                self.step = Some(step);
                break;
            }
            has_moved = true;
            if self.take_step(tagged, step).is_none() {
                tagged.rails().fail(garbled(peer, "an order for a window that makes no sense"));
                break;
            }
        }
        has_moved
    }

    fn next_order<L: Link>(&mut self, tagged: &mut Tagged<L>) -> Option<Step> {
        let Some((message, status)) =
            tagged.claim(Pattern { source: None, context: self.context, tag: 0, mask: 0 })
        else {
            self.seen = tagged.arrivals();
            return None;
        };
        let mut receive = || {
            if !(status.length..=INBOX_BYTES).contains(&self.inbox.bytes()) {
                self.inbox = Target::scratch(status.length.max(INBOX_BYTES))?;
            }
            let room = self.inbox.part(0, status.length);
            let request = tagged.receive_claimed(message, room.clone())?;
            Ok(Step::Order { request, room, peer: status.source, window: status.tag })
        };
        receive().map_err(|error| tagged.rails().fail(error)).ok()
    }

    /// `None`: the protocol does not allow the order.
    fn take_step<L: Link>(&mut self, tagged: &mut Tagged<L>, step: Step) -> Option<()> {
        match step {
            Step::Order { room, peer, window, .. } => {
                let mut bytes = std::mem::take(&mut self.bytes);
                bytes.resize(room.bytes(), 0);
                room.to_source().copy_into(&mut bytes);
                let (order, rest) = bytes.split_at_checked(size_of::<Order>())?;
                let order: Order = bytemuck::pod_read_unaligned(order);
                let (sketch, data) =
                    rest.split_at_checked((order.sketch_words as usize).checked_mul(size_of::<isize>())?)?;
                let data = room.part(room.bytes() - data.len(), data.len()).to_source();
                // Word of an epoch that was never matched may outlive its window.
                if let Some(home) = self.homes.get(&window).cloned() {
                    self.obey(tagged, Call { order, peer, window, home }, sketch, data)?;
                }
                self.bytes = if bytes.len() <= INBOX_BYTES { bytes } else { Vec::new() };
            }
            Step::Turn { data, done, call, update, room, .. } => {
                self.turn(tagged, &call, &update, room.as_ref(), (done, data.bytes()), &data.to_source())?;
                self.await_turn(tagged, call, update, room, done + data.bytes(), data);
            }
            Step::Flush(Call { order, peer, window, home }, lock) => {
                lock.inspect(|&lock| home.control.unlock(lock));
                let is_well = self.refused.is_empty() || !self.refused.remove(&(window, peer));
                answer(tagged, order.replies(self.context, peer), is_well);
            }
        }
        Some(())
    }

    fn obey<L: Link>(
        &mut self,
        tagged: &mut Tagged<L>,
        call: Call,
        sketch: &[u8],
        data: Source,
    ) -> Option<()> {
        match call.order.verb()? {
            Verb::LockShared => self.queue.push((call, Lock::Shared)),
            Verb::LockExclusive => self.queue.push((call, Lock::Exclusive)),
            Verb::Flush => self.step = Some(Step::Flush(call, None)),
            Verb::UnlockShared => self.step = Some(Step::Flush(call, Some(Lock::Shared))),
            Verb::UnlockExclusive => self.step = Some(Step::Flush(call, Some(Lock::Exclusive))),
            Verb::Post => {
                call.home.control.knows(call.order.rank).then(|| call.home.control.post(call.order.rank))?
            }
            Verb::Complete => call.home.control.complete(),
            verb => {
                let (offset, bytes) = (call.order.offset as isize, call.order.bytes as usize);
                let room = match sketch {
                    [] => call.home.room(offset, bytes, &Element::Byte.into()),
                    _ => {
                        let items = Datatype::from_sketch(&bytemuck::pod_collect_to_vec(sketch))?;
                        (bytes <= items.size()).then_some(())?;
                        call.home.room(offset, 1, &items).map(|room| room.part(0, bytes))
                    }
                };
                if room.is_none() && matches!(verb, Verb::Put | Verb::Update) {
                    self.refused.insert((call.window, call.peer));
                }
                return self.access(tagged, verb, call, room, data);
            }
        }
        Some(())
    }

    /// With no `room` the access is refused: its data is dropped, and its replies are empty.
    fn access<L: Link>(
        &mut self,
        tagged: &mut Tagged<L>,
        verb: Verb,
        call: Call,
        room: Option<Target>,
        data: Source,
    ) -> Option<()> {
        let Call { order, peer, window, ref home } = call;
        let (bytes, replies) = (order.bytes as usize, order.replies(self.context, peer));
        let inline = |parts: usize| (order.is_inline() && data.bytes() == parts * bytes).then_some(());
        match verb {
            Verb::Put if order.is_inline() => {
                inline(1).map(|()| room.iter().for_each(|room| room.copy_from(&data)))?
            }
            Verb::Put => {
                let request =
                    tagged.post_receive(order.data(self.context, peer).into(), room.unwrap_or(Target::EMPTY));
                self.moving.push_back((request, window));
            }
            Verb::Get => {
                let request =
                    tagged.send(replies, room.map_or(Source::EMPTY, |room| room.to_source()), Mode::Standard);
                self.moving.extend(request.map(|request| (request, window)));
            }
            Verb::Swap => {
                inline(2).filter(|()| bytes <= size_of::<u128>())?;
                let (expected, data) = (data.part(bytes, bytes), data.part(0, bytes));
                reply(tagged, replies, room.as_ref(), |room, result| {
                    Access::Swap { data, expected, result: result.clone() }.apply(&home.control, room)
                })?;
            }
            _ => match order.update()? {
                update if update.has_data() && !order.is_inline() => {
                    let data = Target::scratch(bytes.min(update.turn_bytes())).ok()?;
                    self.await_turn(tagged, call, update, room, 0, data);
                }
                update => {
                    if update.has_data() {
                        inline(1)?;
                    }
                    let mut turns = update.turns(bytes);
                    turns
                        .try_for_each(|turn| self.turn(tagged, &call, &update, room.as_ref(), turn, &data))?;
                }
            },
        }
        Some(())
    }

    fn await_turn<L: Link>(
        &mut self,
        tagged: &mut Tagged<L>,
        call: Call,
        update: Update,
        room: Option<Target>,
        done: usize,
        data: Target,
    ) {
        let data = data.part(0, data.bytes().min(call.order.bytes as usize - done));
        if data.bytes() > 0 {
            let request = tagged.post_receive(call.order.data(self.context, call.peer).into(), data.clone());
            self.step = Some(Step::Turn { request, data, done, call, update, room });
        }
    }

    /// Changes the part of `room` that a turn's offset and length give.
    fn turn<L: Link>(
        &self,
        tagged: &mut Tagged<L>,
        call: &Call,
        update: &Update,
        room: Option<&Target>,
        (offset, bytes): (usize, usize),
        data: &Source,
    ) -> Option<()> {
        let (room, control) = (room.map(|room| room.part(offset, bytes)), &call.home.control);
        if call.order.verb() == Some(Verb::Update) {
            return room.map_or(Some(()), |room| update.apply(control, data, None, &room).ok());
        }
        let to = call.order.replies(self.context, call.peer);
        reply(tagged, to, room.as_ref(), |room, result| update.apply(control, data, Some(result), room))
    }
}

/// Sends what `change` finds in `room`.
fn reply<L: Link>(
    tagged: &mut Tagged<L>,
    to: Envelope,
    room: Option<&Target>,
    change: impl FnOnce(&Target, &Target) -> crate::base::Result<()>,
) -> Option<()> {
    let sent = Target::briefly(room.map_or(0, Target::bytes), |result| {
        room.map_or(Ok(()), |room| change(room, result))?;
        tagged.send_and_forget(to, result.to_source())
    });
    sent.ok()
}

fn answer<L: Link>(tagged: &mut Tagged<L>, to: Envelope, is_well: bool) {
    let sent = Target::briefly(if is_well { ANSWER_BYTES } else { 0 }, |answer| {
        answer.unpack(0, &[0; ANSWER_BYTES][..answer.bytes()]);
        tagged.send_and_forget(to, answer.to_source())
    });
    sent.unwrap_or_else(|error| tagged.rails().fail(error));
}
