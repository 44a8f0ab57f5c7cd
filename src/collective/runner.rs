//! Runs schedules over one lane's tagged messages, without blocking.

use super::fold::Call;
use super::label::wrong_size;
use super::port::Port;
use super::relay::Flow;
use super::schedule::{Operands, Schedule, Step};
use crate::base::Result;
use crate::link::Link;
use crate::tagged::{RequestId, Status, Tagged};

/// The collectives that are under way on one lane.
#[derive(Debug, Default)]
pub struct Runner {
    runs: Vec<Run>,
    calls: Vec<(RequestId, Call)>,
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
        let (request, port) = (tagged.open(), Port::new(schedule.context, schedule.number, schedule.stamp));
        let run = Run { schedule, request, port, next: 0, flow: Flow::default(), is_calling: false };
        if self.runs.push_mut(run).advance(tagged, &mut self.calls) {
            self.runs.truncate(self.runs.len() - 1);
        }
        request
    }

    /// Takes every collective as far as it can go, and says whether any moved.
    pub fn progress<L: Link>(&mut self, tagged: &mut Tagged<L>) -> bool {
        let mut moved = false;
        self.runs.retain_mut(|run| {
            let before = run.next;
            let has_ended = run.advance(tagged, &mut self.calls);
            moved |= has_ended || run.next != before;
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
            run.port.note(outcome.map(|()| call.1.deliver()));
            self.progress(tagged);
        }
    }
}

#[derive(Debug)]
struct Run {
    schedule: Schedule,
    request: RequestId,
    port: Port,
    next: usize,
    flow: Flow,
    is_calling: bool,
}

impl Run {
    /// Takes the steps that can be taken, and says whether it has ended.
    fn advance<L: Link>(&mut self, tagged: &mut Tagged<L>, calls: &mut Vec<(RequestId, Call)>) -> bool {
        let Self { schedule, port, .. } = self;
        while let Some(step) = schedule.steps.get(self.next) {
            if self.is_calling || step.waits() && !port.settle(tagged) {
                return false;
            }
            match step {
                Step::Send(peer, data) => port.send(tagged, *peer, data, 0),
                Step::Receive(peer, into) => port.receive(tagged, *peer, into),
                Step::Relay(relay) if !relay.advance(&mut self.flow, port, tagged) => return false,
                Step::SkipIfDiverged(steps) if port.has_diverged() => self.next += steps,
                Step::Phase(stamp) => port.stamp = *stamp,
                Step::Wait | Step::SkipIfDiverged(_) | Step::Relay(_) => {}
                Step::Copy(..) | Step::Combine(_) if port.has_failed() => {}
                Step::Copy(from, to) if from.bytes() == to.bytes() => to.copy_from(from),
                Step::Copy(from, to) => port.note(Err(wrong_size("this rank", from.bytes(), to.bytes()))),
                Step::Combine(Operands { values, out }) => {
                    let reduction = schedule.reduction.as_ref().expect("it is a reduction");
                    let (count, value) = (values.len() as u32, |at: u32| values[at as usize].clone());
                    if reduction.calls_program() && out.bytes() > 0 {
                        let call = Call::new(reduction, count, value, out);
                        self.is_calling = call.is_ok();
                        port.note(call.map(|call| calls.push((self.request, call))));
                    } else {
                        port.note(reduction.fold(count, value, out));
                    }
                }
            }
            self.next += 1;
        }
        let has_ended = !self.is_calling && port.settle(tagged);
        if has_ended {
            tagged.finish(self.request, port.error.take().map_or(Ok(Status::EMPTY), Err));
        }
        has_ended
    }
}
