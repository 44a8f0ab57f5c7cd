//! Runs the collectives of one lane, over its tagged messages and in shared memory, without blocking.

use std::sync::Arc;

use super::fold::Call;
use super::label::wrong_size;
use super::port::Port;
use super::relay::Flow;
use super::schedule::{Operands, Schedule, Step};
use super::shared::{Circle, Pass, Posted};
use super::venue::{Home, Meeting, Venue};
use crate::base::{ContextId, Peer, Result};
use crate::link::Link;
use crate::tagged::{RequestId, Status, Tagged};

/// The collectives that are under way on one lane.
#[derive(Default)]
pub struct Runner {
    runs: Vec<Run>,
    calls: Vec<(RequestId, Call)>,
    home: Home,
}

impl Runner {
    /// That of a rank with this `home`.
    pub fn new(home: Home) -> Self {
        Self { home, ..Self::default() }
    }

    /// Whether no collective is under way.
    #[inline]
    pub fn is_idle(&self) -> bool {
        self.runs.is_empty()
    }

    /// Whether other ranks may need this one to go on with a collective. Shared memory brings no word of that.
    #[inline]
    pub fn is_needed(&self) -> bool {
        self.runs.iter().any(|run| run.turn.is_some() || !run.pass.as_ref().is_some_and(Pass::has_given_all))
    }

    /// Starts `schedule`, or goes on with it from a `pass`, and gives the request that ends with it.
    #[inline]
    pub fn start<L: Link>(
        &mut self,
        tagged: &mut Tagged<L>,
        schedule: Schedule,
        pass: Option<Pass>,
    ) -> RequestId {
        let (request, port) = (tagged.open(), Port::new(schedule.context, schedule.number, schedule.stamp));
        let ticket = schedule.deferred.as_ref().map_or(0, |(venue, _)| venue.take_ticket());
        let (flow, meeting, turn) = Default::default();
        let run =
            Run { schedule, request, port, next: 0, flow, pass, meeting, ticket, turn, is_calling: false };
        if self.runs.push_mut(run).advance(tagged, &mut self.calls, &self.home) {
            self.runs.truncate(self.runs.len() - 1);
        }
        request
    }

    /// Takes every collective as far as it can go, and says whether any moved.
    pub fn progress<L: Link>(&mut self, tagged: &mut Tagged<L>) -> bool {
        let mut moved = false;
        self.runs.retain_mut(|run| {
            let before = run.position();
            let has_ended = run.advance(tagged, &mut self.calls, &self.home);
            moved |= has_ended || run.position() != before;
            !has_ended
        });
        moved
    }

    /// A call that is due, and whose it is. One of the program's threads must run it, with the lane unlocked.
    #[inline]
    pub fn take_call(&mut self) -> Option<(RequestId, Call)> {
        self.calls.pop()
    }

    /// Lets the collective that waits for `call` go on.
    pub fn resume<L: Link>(&mut self, tagged: &mut Tagged<L>, call: &(RequestId, Call), outcome: Result<()>) {
        if let (Some(run), Ok(())) = (self.runs.iter_mut().find(|run| run.request == call.0), tagged.health())
        {
            run.is_calling = false;
            let outcome = outcome.map(|()| call.1.deliver());
            run.pass.iter_mut().for_each(|pass| pass.note(outcome.clone()));
            run.port.note(outcome);
            self.progress(tagged);
        }
    }

    /// The circles in which collectives are waiting, each with its context and the rank that it waits for.
    pub fn awaited(&self) -> impl Iterator<Item = (&Arc<Circle>, ContextId, Peer)> {
        self.runs.iter().filter_map(|run| {
            let circle = match (run.schedule.steps.get(run.next), &run.schedule.deferred) {
                (Some(Step::Shared(part)), _) => &part.0,
                (_, deferred) => {
                    deferred.as_ref().and_then(|(venue, collective)| venue.circle(collective))?
                }
            };
            Some((circle, run.schedule.context, run.pass.as_ref()?.awaited(circle)))
        })
    }
}

struct Run {
    schedule: Schedule,
    request: RequestId,
    port: Port,
    next: usize,
    flow: Flow,
    pass: Option<Pass>,
    meeting: Meeting,
    ticket: u64,
    /// The venue whose turn it keeps until its steps have ended.
    turn: Option<Arc<Venue>>,
    is_calling: bool,
}

impl Run {
    #[inline]
    fn position(&self) -> (usize, usize, Option<(usize, bool)>) {
        (self.next, self.schedule.steps.len(), self.pass.as_ref().map(Pass::position))
    }

    /// Goes as far as it can, and says whether it has ended.
    #[inline]
    fn advance<L: Link>(
        &mut self,
        tagged: &mut Tagged<L>,
        calls: &mut Vec<(RequestId, Call)>,
        home: &Home,
    ) -> bool {
        loop {
            if self.is_calling || !self.schedule.steps.is_empty() && !self.take_steps(tagged, calls) {
                return false;
            }
            let Some((venue, collective)) = &self.schedule.deferred else { break };
            if !venue.is_turn_of(self.ticket) {
                return false;
            } else if let Some(circle) = venue.circle(collective) {
                let pass = self.pass.get_or_insert_with(|| Pass::new(circle, collective, Posted::default()));
                let mut call = None;
                let Some(outcome) = pass.poll(circle, collective, &mut call) else {
                    self.is_calling = call.map(|call| calls.push((self.request, call))).is_some();
                    return false;
                };
                self.port.note(outcome);
            } else if !self.port.has_failed() {
                self.write_steps(home);
                continue;
            }
            venue.end_turn(self.ticket);
            break;
        }
        self.turn.iter().for_each(|venue| venue.end_turn(self.ticket));
        tagged.finish(self.request, self.port.error.take().map_or(Ok(Status::EMPTY), Err));
        true
    }

    /// Puts in place the next steps of the ranks' first meeting, or else those of the collective itself.
    #[inline(never)]
    fn write_steps(&mut self, home: &Home) {
        let written = match self.schedule.deferred.take_if(|(venue, _)| venue.has_met()) {
            Some((venue, collective)) => {
                let schedule = venue.expand(collective).map(Some);
                if venue.has_area() {
                    self.turn = Some(venue)
                } else {
                    venue.end_turn(self.ticket)
                }
                schedule
            }
            None => self
                .schedule
                .deferred
                .as_ref()
                .map_or(Ok(None), |(venue, _)| venue.meet(&mut self.meeting, home)),
        };
        self.schedule.steps.clear();
        self.next = 0;
        match written {
            Ok(Some(Schedule { stamp, steps, reduction, .. })) => {
                (self.port.stamp, self.schedule.steps, self.schedule.reduction) = (stamp, steps, reduction)
            }
            outcome => self.port.note(outcome.map(drop)),
        }
    }

    /// Takes the steps that can be taken, and says whether all have ended.
    #[inline(never)]
    fn take_steps<L: Link>(&mut self, tagged: &mut Tagged<L>, calls: &mut Vec<(RequestId, Call)>) -> bool {
        let Self { schedule, port, .. } = self;
        while let Some(step) = schedule.steps.get(self.next) {
            if step.waits() && !port.settle(tagged) {
                return false;
            }
            let (mut call, mut has_ended) = (None, true);
            match step {
                Step::Send(peer, data) => port.send(tagged, *peer, data, 0),
                Step::Receive(peer, into) => port.receive(tagged, *peer, into),
                Step::Relay(relay) => has_ended = relay.advance(&mut self.flow, port, tagged),
                Step::SkipIfDiverged(steps) if port.has_diverged() => self.next += steps,
                Step::Phase(stamp) => port.stamp = *stamp,
                Step::Wait | Step::SkipIfDiverged(_) => {}
                Step::Shared(part) => {
                    let (circle, collective) = &**part;
                    let begin = || {
                        if port.has_failed() {
                            Pass::failed()
                        } else {
                            Pass::new(circle, collective, Posted::default())
                        }
                    };
                    let outcome = self.pass.get_or_insert_with(begin).poll(circle, collective, &mut call);
                    has_ended = outcome.map(|outcome| port.note(outcome)).is_some();
                    self.pass.take_if(|_| has_ended);
                }
                Step::Copy(..) | Step::Combine(_) if port.has_failed() => {}
                Step::Copy(from, to) if from.bytes() == to.bytes() => to.copy_from(from),
                Step::Copy(from, to) => port.note(Err(wrong_size("this rank", from.bytes(), to.bytes()))),
                Step::Combine(Operands { values, out }) => {
                    let reduction = schedule.reduction.as_ref().expect("it is a reduction");
                    let value = |at: u32| values[at as usize].clone();
                    port.note(reduction.fold_or_call(values.len() as u32, value, out, Some(&mut call)));
                }
            }
            self.next += usize::from(has_ended);
            self.is_calling = call.map(|call| calls.push((self.request, call))).is_some();
            if self.is_calling || !has_ended {
                return false;
            }
        }
        port.settle(tagged)
    }
}
