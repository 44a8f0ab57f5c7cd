//! The target's side: carries out a lane's orders, one after another, whichever thread is polling.
//!
//! An order may hold up the next while data travels, but never while a program has to act.
#![forbid(unsafe_code)]

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use foldhash::fast::FixedState;

use super::order::{ANSWER_BYTES, Order, Verb};
use super::{Access, Home, Lock, Suitor, Update};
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
    homes: HashMap<u64, Arc<Home>, FixedState>,
    /// The lane's count of arrivals when it last had no order.
    seen: u64,
    inbox: Target,
    /// Room for the data of a turn, and for a reply. Making it anew each time would cost page faults.
    turn: Target,
    outbox: Target,
    bytes: Vec<u8>,
    step: Option<Step>,
    /// The data of puts and gets that is under way, by window and origin.
    moving: HashMap<(u64, Peer), VecDeque<RequestId>, FixedState>,
    /// The flushes that wait for it, each with the lock that it gives up.
    flushes: Vec<(Call, Option<Lock>)>,
    /// The origins of which an access was refused since their last flush, by window.
    refused: HashSet<(u64, Peer)>,
    /// Those that wait for a lock, and since when. A suitor drops before the call, whose home keeps its words.
    queue: Vec<(Suitor, Option<Duration>, Call)>,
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
}

impl Server {
    pub fn new(context: ContextId) -> Self {
        let (homes, bytes, moving, flushes, refused, queue) = Default::default();
        let [inbox, turn, outbox] = [Target::EMPTY; _];
        Self {
            context,
            homes,
            seen: 0,
            inbox,
            turn,
            outbox,
            bytes,
            step: None,
            moving,
            flushes,
            refused,
            queue,
        }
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
        let is_quiet = self.moving.keys().all(|&(owner, _)| owner != window.0);
        if is_quiet {
            self.homes.remove(&window.0);
            self.refused.retain(|&(owner, _)| owner != window.0);
        }
        is_quiet
    }

    #[inline]
    pub fn progress<L: Link>(&mut self, tagged: &mut Tagged<L>, now: impl Fn() -> Duration) -> bool {
        ((self.seen != tagged.arrivals() || self.step.is_some()) && self.serve(tagged))
            | ((!self.moving.is_empty() || !self.flushes.is_empty()) && self.flush(tagged))
            | (self.has_queue() && self.grant(tagged, now()))
    }

    /// Answers the flushes whose data has arrived.
    fn flush<L: Link>(&mut self, tagged: &mut Tagged<L>) -> bool {
        let Self { context, moving, flushes, refused, .. } = self;
        let mut has_moved = false;
        moving.retain(|_, requests| {
            while requests.pop_front_if(|request| tagged.take(*request).is_some()).is_some() {
                has_moved = true;
            }
            !requests.is_empty()
        });
        for (call, lock) in
            flushes.extract_if(.., |(call, _)| !moving.contains_key(&(call.window, call.peer)))
        {
            lock.inspect(|&lock| call.home.control.unlock(lock));
            let is_well = refused.is_empty() || !refused.remove(&(call.window, call.peer));
            answer(tagged, call.order.replies(*context, call.peer), is_well);
            has_moved = true;
        }
        has_moved
    }

    /// Hands out the locks that can be had.
    fn grant<L: Link>(&mut self, tagged: &mut Tagged<L>, now: Duration) -> bool {
        let before = self.queue.len();
        self.queue.retain_mut(|(suitor, since, call)| {
            let is_granted = suitor.try_lock(now.saturating_sub(*since.get_or_insert(now)));
            if is_granted {
                answer(tagged, call.order.replies(self.context, call.peer), true);
            }
            !is_granted
        });
        self.queue.len() != before
    }

    fn serve<L: Link>(&mut self, tagged: &mut Tagged<L>) -> bool {
        let mut has_moved = false;
        for _ in 0..BURST {
            let Some(step) = self.step.take().or_else(|| self.next_order(tagged)) else { break };
            let (Step::Order { request, peer, .. } | Step::Turn { request, call: Call { peer, .. }, .. }) =
                step;
            if tagged.take(request).is_none() {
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
        let suitor = |lock| Suitor::new(call.home.control, lock);
        match call.order.verb()? {
            Verb::LockShared => self.queue.push((suitor(Lock::Shared), None, call)),
            Verb::LockExclusive => self.queue.push((suitor(Lock::Exclusive), None, call)),
            Verb::Flush => self.flushes.push((call, None)),
            Verb::UnlockShared => self.flushes.push((call, Some(Lock::Shared))),
            Verb::UnlockExclusive => self.flushes.push((call, Some(Lock::Exclusive))),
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
                self.moving.entry((window, peer)).or_default().push_back(request);
            }
            Verb::Get => {
                let request =
                    tagged.send(replies, room.map_or(Source::EMPTY, |room| room.to_source()), Mode::Standard);
                request.inspect(|&request| self.moving.entry((window, peer)).or_default().push_back(request));
            }
            Verb::Swap => {
                inline(2).filter(|()| bytes <= size_of::<u128>())?;
                let (expected, data) = (data.part(bytes, bytes), data.part(0, bytes));
                self.reply(tagged, replies, room.as_ref(), |room, result| {
                    Access::Swap { data, expected, result: result.clone() }.apply(&home.control, room)
                })?;
            }
            _ => match order.update()? {
                update if update.has_data() && !order.is_inline() => {
                    let data = enlarged(&mut self.turn, bytes.min(update.turn_bytes()))?;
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
        &mut self,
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
        self.reply(tagged, to, room.as_ref(), |room, result| update.apply(control, data, Some(result), room))
    }

    /// Sends what `change` finds in `room`.
    fn reply<L: Link>(
        &mut self,
        tagged: &mut Tagged<L>,
        to: Envelope,
        room: Option<&Target>,
        change: impl FnOnce(&Target, &Target) -> crate::base::Result<()>,
    ) -> Option<()> {
        let result = enlarged(&mut self.outbox, room.map_or(0, Target::bytes))?;
        room.map_or(Ok(()), |room| change(room, &result)).ok()?;
        let Some(request) = tagged.send(to, result.to_source(), Mode::Standard) else { return Some(()) };
        self.outbox = Target::EMPTY;
        tagged.release(request).ok()
    }
}

/// The first `bytes` of a buffer, which is replaced if it is shorter.
fn enlarged(buffer: &mut Target, bytes: usize) -> Option<Target> {
    if buffer.bytes() < bytes {
        *buffer = Target::scratch(bytes).ok()?;
    }
    Some(buffer.part(0, bytes))
}

fn answer<L: Link>(tagged: &mut Tagged<L>, to: Envelope, is_well: bool) {
    let sent = Target::briefly(if is_well { ANSWER_BYTES } else { 0 }, |answer| {
        answer.unpack(0, &[0; ANSWER_BYTES][..answer.bytes()]);
        tagged.send_and_forget(to, answer.to_source())
    });
    sent.unwrap_or_else(|error| tagged.rails().fail(error));
}
