//! Runs schedules over one lane's tagged messages, without blocking.
//!
//! After an error a schedule still makes every transfer, but sends only word of its failure. So the ranks
//! that depend on it get an error too, and none waits for ever.

use std::panic::{AssertUnwindSafe, catch_unwind};

use smallvec::SmallVec;

use super::schedule::{Label, Operands, Schedule, Step};
use crate::base::{Error, ErrorKind, Result};
use crate::datatype::{Reduction, Source, Target};
use crate::link::Link;
use crate::tagged::{Envelope, Mode, Pattern, RequestId, Started, Status, Tagged};

const LABEL_MASK: u64 = (1 << Label::BITS) - 1;

/// The collectives that are under way on one lane.
#[derive(Debug, Default)]
pub struct Runner {
    runs: Vec<Run>,
    calls: Vec<Call>,
}

/// A reduction by the program's own function, which a collective waits for.
///
/// The function may block, need its thread's state or call the library, so the runner never calls it. It
/// works on copies, because a lane that fails meanwhile gives the program its memory back.
#[derive(Debug)]
pub struct Call {
    request: RequestId,
    reduction: Reduction,
    left: Source,
    right: Target,
    out: Target,
}

impl Call {
    fn new(request: RequestId, reduction: &Reduction, operands: &Operands) -> Result<Self> {
        let (left, right) = (operands.left.try_to_owned_copy()?, Target::scratch(operands.right.bytes())?);
        right.copy_from(&operands.right);
        Ok(Self { request, reduction: reduction.clone(), left, right, out: operands.out.clone() })
    }

    /// Calls the function. Give the outcome to [`Runner::resume`].
    pub fn run(&self) -> Result<()> {
        let outcome = catch_unwind(AssertUnwindSafe(|| self.reduction.reduce_local(&self.left, &self.right)));
        outcome.unwrap_or_else(|_| Err(Error::new(ErrorKind::Operation, "the reduction's function panicked")))
    }
}

impl Runner {
    /// Whether no collective is under way.
    #[inline]
    pub fn is_idle(&self) -> bool {
        self.runs.is_empty()
    }

    /// Starts `schedule`, and gives the request that ends with it.
    #[inline]
    pub fn start<L: Link>(&mut self, tagged: &mut Tagged<L>, schedule: Schedule) -> RequestId {
        let request = tagged.open();
        let run = self.runs.push_mut(Run { state: State::new(request, schedule.label), schedule });
        if run.advance(tagged, &mut self.calls) {
            self.runs.truncate(self.runs.len() - 1);
        }
        request
    }

    /// Takes every collective as far as it can go, and says whether any moved.
    pub fn progress<L: Link>(&mut self, tagged: &mut Tagged<L>) -> bool {
        let mut moved = false;
        self.runs.retain_mut(|run| {
            let before = run.state.next;
            let has_ended = run.advance(tagged, &mut self.calls);
            moved |= has_ended || run.state.next != before;
            !has_ended
        });
        moved
    }

    /// A call that is due. One of the program's threads must run it, with the lane unlocked.
    #[inline]
    pub fn take_call(&mut self) -> Option<Call> {
        self.calls.pop()
    }

    /// Lets the collective that waits for `call` go on.
    pub fn resume<L: Link>(&mut self, tagged: &mut Tagged<L>, call: &Call, outcome: Result<()>) {
        let run = self.runs.iter_mut().find(|run| run.state.request == call.request);
        if let (Some(Run { state, .. }), Ok(())) = (run, tagged.health()) {
            state.is_calling = false;
            state.note(outcome.map(|()| call.out.copy_from(&call.right.to_source())));
            self.progress(tagged);
        }
    }
}

#[derive(Debug)]
struct Run {
    schedule: Schedule,
    state: State,
}

#[derive(Debug)]
struct State {
    request: RequestId,
    next: usize,
    /// The transfers under way; with a receive, the bytes that it expects.
    transfers: SmallVec<(RequestId, Option<usize>), 2>,
    is_calling: bool,
    /// What its messages say: the schedule's own label, until there is an error.
    label: Label,
    error: Option<Error>,
}

impl Run {
    /// Takes the steps that can be taken, and says whether it has ended.
    fn advance<L: Link>(&mut self, tagged: &mut Tagged<L>, calls: &mut Vec<Call>) -> bool {
        let Self { schedule, state } = self;
        if !state.settle(tagged, schedule.label) {
            return false;
        }
        let (context, tag) = (schedule.context, schedule.number << Label::BITS);
        while let Some(step) = schedule.steps.get(state.next) {
            let waits = matches!(step, Step::Wait | Step::Combine(_) | Step::SkipIfDiverged(_));
            if waits && !state.settle(tagged, schedule.label) {
                return false;
            }
            state.next += 1;
            match step {
                Step::Send(peer, data) => {
                    let data = if state.error.is_none() { data.clone() } else { Source::EMPTY };
                    let to = Envelope { peer: *peer, context, tag: tag | state.label as u64 };
                    if let Some(request) = tagged.send(to, data, Mode::Standard) {
                        state.transfers.push((request, None));
                    }
                }
                Step::Receive(peer, into) => {
                    let pattern = Pattern { source: Some(*peer), context, tag, mask: !LABEL_MASK };
                    match tagged.receive(pattern, into.clone()) {
                        Started::Done(status) => state.check(status, schedule.label, into.bytes()),
                        Started::Pending(request) => state.transfers.push((request, Some(into.bytes()))),
                    }
                }
                Step::SkipIfDiverged(steps) if state.label == Label::Diverged => state.next += steps,
                Step::Wait | Step::SkipIfDiverged(_) => {}
                Step::Copy(..) | Step::Combine(_) if state.error.is_some() => {}
                Step::Copy(from, to) if from.bytes() == to.bytes() => to.copy_from(from),
                Step::Copy(from, to) => state.note(Err(wrong_size("this rank", from.bytes(), to.bytes()))),
                Step::Combine(operands) => {
                    let reduction = schedule.reduction.as_ref().expect("it is a reduction");
                    if !reduction.calls_program() {
                        state.note(reduction.combine(&operands.left, &operands.right, &operands.out));
                        continue;
                    }
                    match Call::new(state.request, reduction, operands) {
                        Ok(call) => {
                            calls.push(call);
                            state.is_calling = true;
                            return false;
                        }
                        Err(error) => state.note(Err(error)),
                    }
                }
            }
        }
        let has_ended = state.settle(tagged, schedule.label);
        if has_ended {
            tagged.finish(state.request, state.error.take().map_or(Ok(Status::EMPTY), Err));
        }
        has_ended
    }
}

impl State {
    #[inline]
    fn new(request: RequestId, label: Label) -> Self {
        Self { request, next: 0, transfers: SmallVec::new(), is_calling: false, label, error: None }
    }

    /// Takes in the transfers that have ended, and says whether nothing is left to wait for.
    #[inline]
    fn settle<L: Link>(&mut self, tagged: &mut Tagged<L>, own: Label) -> bool {
        while let Some(&(request, expected)) = self.transfers.last() {
            match (tagged.take(request), expected) {
                (None, _) => return false,
                (Some(Ok(status)), Some(bytes)) => self.check(status, own, bytes),
                (Some(outcome), _) => self.note(outcome.map(drop)),
            }
            self.transfers.pop();
        }
        !self.is_calling
    }

    /// Makes sure that a message is the one that the schedule expects.
    #[inline]
    fn check(&mut self, status: Status, own: Label, bytes: usize) {
        if status.tag & LABEL_MASK != own as u64 || status.length != bytes {
            self.disagree(status, own, bytes);
        }
    }

    #[cold]
    fn disagree(&mut self, Status { source, tag, length, .. }: Status, own: Label, bytes: usize) {
        let label = tag & LABEL_MASK;
        if label == own as u64 {
            return self.note(Err(wrong_size(&source.to_string(), length, bytes)));
        }
        let (ours, theirs) = (Label::describe(own as u64), Label::describe(label));
        let message = format!("this rank {ours}, but {source} {theirs}; all must make the same call");
        self.note(Err(Error::new(ErrorKind::State, message)));
        if label != Label::Failed as u64 {
            self.label = Label::Diverged;
        }
    }

    /// Keeps the first error.
    #[inline]
    fn note(&mut self, outcome: Result<()>) {
        if let (Err(error), None) = (outcome, &self.error) {
            (self.error, self.label) = (Some(error), Label::Failed);
        }
    }
}

#[cold]
fn wrong_size(sender: &str, sent: usize, expected: usize) -> Error {
    let kind = if sent > expected { ErrorKind::Truncated } else { ErrorKind::Count };
    let cause = format!("{sender} gives {sent} bytes to a collective in which this rank expects {expected}");
    Error::new(kind, format!("{cause}; the counts and datatypes must agree"))
}
