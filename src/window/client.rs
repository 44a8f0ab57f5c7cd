//! The origin's side of what it cannot do in mapped memory: RDMA where that works, and otherwise orders.
#![forbid(unsafe_code)]

use std::collections::{BTreeMap, VecDeque};

use smallvec::SmallVec;

use super::order::{ANSWER_BYTES, Order, Verb};
use super::{Access, Lock};
use crate::base::{ContextId, Error, ErrorKind, Peer, Result};
use crate::datatype::{Footprint, Source, Target};
use crate::link::{Grant, Link};
use crate::tagged::{Envelope, Mode, RequestId, Status, Tagged};

/// One rank of one window.
#[derive(Clone, Copy, Debug)]
pub struct Address {
    /// The window's context.
    pub window: ContextId,
    /// The target's rank in the window.
    pub rank: u32,
    /// The target.
    pub peer: Peer,
    /// This process's rank in the window.
    pub origin: u32,
}

/// What a target is asked for.
#[derive(Debug)]
#[allow(missing_docs, reason = "an access is to the items of `footprint` at `offset`")]
pub enum Errand<'a> {
    /// An access of at least one byte.
    Access { access: Access, offset: isize, footprint: &'a Footprint, grant: Option<&'a Grant> },
    /// Nothing: it ends when the buffers of the earlier errands are free.
    Settle,
    /// It ends when the earlier errands have taken effect.
    Flush,
    /// It ends when the lock is held.
    Lock(Lock),
    /// A flush that gives up the lock. The earlier errands must have ended.
    Unlock(Lock),
    /// Word that the origin's window is exposed to it.
    Post,
    /// Word that the origin's accesses have taken effect.
    Complete,
}

pub(super) struct Client {
    context: ContextId,
    lines: BTreeMap<(u64, u32), Line>,
    /// The lines that have tasks.
    busy: Vec<(u64, u32)>,
    backlog: usize,
    tokens: u64,
}

/// The errands to one address, which end in their order.
struct Line {
    to: Address,
    tasks: VecDeque<Task>,
    /// Whether an order has gone whose effect no reply confirms.
    is_dirty: bool,
    /// Kept for the next errand that is awaited.
    error: Option<Error>,
}

#[derive(Default)]
struct Task {
    /// With a reply, its length.
    parts: SmallVec<(RequestId, Option<usize>), 2>,
    /// What to order if RDMA fails.
    retry: Option<(Access, isize)>,
    request: Option<RequestId>,
}

/// Turns one errand into messages.
struct Writer<'a, L> {
    tagged: &'a mut Tagged<L>,
    context: ContextId,
    tokens: &'a mut u64,
    to: Address,
    task: &'a mut Task,
}

impl Client {
    pub fn new(context: ContextId) -> Self {
        Self { context, lines: BTreeMap::new(), busy: Vec::new(), backlog: 0, tokens: 0 }
    }

    pub fn backlog(&self) -> usize {
        self.backlog
    }

    pub fn unsettled(&self, window: ContextId) -> Vec<u32> {
        let lines = self.lines.range((window.0, 0)..=(window.0, u32::MAX)).map(|(_, line)| line);
        lines
            .filter(|it| it.is_dirty || !it.tasks.is_empty() || it.error.is_some())
            .map(|line| line.to.rank)
            .collect()
    }

    pub fn remove(&mut self, window: ContextId) {
        self.lines
            .extract_if((window.0, 0)..=(window.0, u32::MAX), |_, line| line.tasks.is_empty())
            .for_each(drop);
    }

    pub fn start<L: Link>(
        &mut self,
        tagged: &mut Tagged<L>,
        to: Address,
        errand: Errand,
        is_awaited: bool,
    ) -> Option<RequestId> {
        let (key, mut task) = ((to.window.0, to.rank), Task::default());
        let line = self.lines.entry(key).or_insert_with(|| Line {
            to,
            tasks: VecDeque::new(),
            is_dirty: false,
            error: None,
        });
        let mut writer =
            Writer { tagged, context: self.context, tokens: &mut self.tokens, to, task: &mut task };
        match errand {
            Errand::Access { access, offset, footprint, grant } => {
                let (offset, sketch) = match footprint.is_block() {
                    true => (offset.wrapping_add(footprint.reach.start), Vec::new()),
                    false => (offset, footprint.sketch()),
                };
                if grant.is_some_and(|grant| sketch.is_empty() && writer.reach(&access, offset, grant)) {
                    task.retry = Some((access, offset));
                } else {
                    line.is_dirty |= writer.order(&access, offset, &sketch);
                }
            }
            Errand::Flush if std::mem::take(&mut line.is_dirty) => writer.ask(Verb::Flush),
            Errand::Settle | Errand::Flush => {}
            Errand::Lock(Lock::Shared) => writer.ask(Verb::LockShared),
            Errand::Lock(Lock::Exclusive) => writer.ask(Verb::LockExclusive),
            Errand::Unlock(lock) => {
                line.is_dirty = false;
                writer.ask(if lock == Lock::Shared { Verb::UnlockShared } else { Verb::UnlockExclusive });
            }
            Errand::Post => _ = writer.tell(Verb::Post),
            Errand::Complete => _ = writer.tell(Verb::Complete),
        }
        if task.parts.is_empty() && !(is_awaited && (line.error.is_some() || !line.tasks.is_empty())) {
            return None;
        }
        let request = is_awaited.then(|| tagged.open());
        if line.tasks.is_empty() {
            self.busy.push(key);
        }
        line.tasks.push_back(Task { request, ..task });
        self.backlog += 1;
        request
    }

    #[inline]
    pub fn progress<L: Link>(&mut self, tagged: &mut Tagged<L>) -> bool {
        let Self { context, lines, busy, backlog, tokens } = self;
        let before = *backlog;
        busy.retain(|key| {
            let Line { to, tasks, error, .. } = lines.get_mut(key).expect("a line with tasks stays");
            while let Some(task) = tasks.front_mut() {
                if !(Writer { tagged, context: *context, tokens, to: *to, task }).settle(error) {
                    tagged.await_action(to.peer);
                    return true;
                }
                if let Some(request) = tasks.pop_front().and_then(|task| task.request) {
                    tagged.finish(request, error.take().map_or(Ok(Status::EMPTY), Err));
                }
                *backlog -= 1;
            }
            false
        });
        *backlog != before
    }
}

impl<L: Link> Writer<'_, L> {
    /// Starts RDMA for an access to one block, and says whether it did.
    fn reach(&mut self, access: &Access, offset: isize, grant: &Grant) -> bool {
        let (region, is_write) = match access {
            Access::Put(data) => (data.region(), true),
            Access::Get(into) => (into.region(), false),
            // An adapter's atomics do not mix with the processor's, and one that fails may have been applied.
            _ => return false,
        };
        let request = region
            .and_then(|region| self.tagged.access(self.to.peer, grant, offset as u64, region, is_write));
        request.map(|request| self.task.parts.push((request, None))).is_some()
    }

    /// Orders an access, and says whether no reply will confirm it.
    fn order(&mut self, access: &Access, offset: isize, sketch: &[isize]) -> bool {
        let (verb, data, result): (_, &[&Source], _) = match access {
            Access::Put(data) => (Verb::Put, &[data], None),
            Access::Get(into) => (Verb::Get, &[], Some(into)),
            Access::Update { update, result: Some(result), .. } if !update.has_data() => {
                (Verb::Fetch, &[], Some(result))
            }
            Access::Update { data, result: Some(result), .. } => (Verb::Fetch, &[data], Some(result)),
            Access::Update { data, .. } => (Verb::Update, &[data], None),
            Access::Swap { data, expected, result } => (Verb::Swap, &[data, expected], Some(result)),
        };
        let (mut order, bytes) = (self.next(verb), access.bytes());
        (order.offset, order.bytes, order.sketch_words) = (offset as i64, bytes as u64, sketch.len() as u64);
        let turns: SmallVec<_, 1> = match access {
            Access::Update { update, .. } => {
                order = order.with_update(update);
                update.turns(bytes).collect()
            }
            _ => [(0, bytes)].into(),
        };
        self.send_order(&order, sketch, if order.is_inline() { data } else { &[] });
        for (offset, bytes) in turns {
            if let Some(result) = result {
                self.expect(&order, result.part(offset, bytes), bytes);
            }
            if let (false, [data]) = (order.is_inline(), data) {
                self.send(order.data(self.context, self.to.peer), data.part(offset, bytes));
            }
        }
        result.is_none()
    }

    fn tell(&mut self, verb: Verb) -> Order {
        let order = self.next(verb);
        self.send_order(&order, &[], &[]);
        order
    }

    fn ask(&mut self, verb: Verb) {
        let order = self.tell(verb);
        self.expect(&order, Target::EMPTY, ANSWER_BYTES);
    }

    fn next(&mut self, verb: Verb) -> Order {
        *self.tokens += 1;
        Order::new(verb, self.to.origin, *self.tokens)
    }

    fn send_order(&mut self, order: &Order, sketch: &[isize], data: &[&Source]) {
        let to = Envelope { peer: self.to.peer, context: self.context, tag: self.to.window.0 };
        let mut end = size_of::<Order>() + size_of_val(sketch);
        let sent = Target::briefly(end + data.iter().map(|data| data.bytes()).sum::<usize>(), |room| {
            room.unpack(0, bytemuck::bytes_of(order));
            room.unpack(size_of::<Order>(), bytemuck::cast_slice(sketch));
            for data in data {
                room.part(end, data.bytes()).copy_from(data);
                end += data.bytes();
            }
            if !self.tagged.send_at_once(to, &room.to_source()) {
                self.send(to, room.to_source().try_to_owned_copy()?);
            }
            Ok(())
        });
        sent.unwrap_or_else(|error| self.tagged.rails().fail(error));
    }

    fn send(&mut self, to: Envelope, data: Source) {
        self.task.parts.extend(self.tagged.send(to, data, Mode::Standard).map(|request| (request, None)));
    }

    fn expect(&mut self, order: &Order, into: Target, bytes: usize) {
        let request = self.tagged.post_receive(order.replies(self.context, self.to.peer).into(), into);
        self.task.parts.push((request, Some(bytes)));
    }

    /// Takes in the parts that have ended, and says whether none is left.
    fn settle(&mut self, error: &mut Option<Error>) -> bool {
        while let Some(&(request, expected)) = self.task.parts.last() {
            let Some(outcome) = self.tagged.take(request) else { return false };
            self.task.parts.pop();
            match (outcome.and_then(|status| self.check(status, expected)), self.task.retry.take()) {
                // A flush may be waiting behind this task already, so it confirms itself.
                (Ok(status), Some((access, offset)))
                    if status.cancelled && self.order(&access, offset, &[]) =>
                {
                    self.ask(Verb::Flush)
                }
                (outcome, _) => *error = error.take().or(outcome.err()),
            }
        }
        true
    }

    fn check(&self, status: Status, expected: Option<usize>) -> Result<Status> {
        if expected.is_none_or(|bytes| status.length == bytes) {
            return Ok(status);
        }
        let message =
            format!("an access to rank {} of the window lay outside what is attached there", self.to.rank);
        Err(Error::new(ErrorKind::Range, message))
    }
}
