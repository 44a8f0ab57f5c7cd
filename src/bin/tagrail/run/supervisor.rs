//! Watches a running job: serves PMI, passes signals on, and ends it when a rank fails.

use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::process::{Pid, PidfdFlags, Signal, WaitOptions, WaitStatus};
use tagrail_sys::process::Signals;

use super::Failure;
use super::cause::{Cause, Deed};
use super::output::Output;
use super::rank::Rank;
use super::server::{Ending, Server, Stage};

/// The signals that [`Supervisor`] acts on. TTIN is only to be blocked, for [`super::input`].
pub const SIGNALS: &[Signal] = &[
    Signal::CHILD,
    Signal::INT,
    Signal::TERM,
    Signal::HUP,
    Signal::QUIT,
    Signal::USR1,
    Signal::USR2,
    Signal::URG,
    Signal::TSTP,
    Signal::CONT,
    Signal::TTIN,
];

/// After a failure, the other ranks have this long to print their own errors.
const LAST_WORDS: Duration = Duration::from_millis(200);
/// From our SIGTERM to our SIGKILL.
const TERMINATION_GRACE: Duration = Duration::from_millis(600);
/// From the user's signal to our SIGKILL.
const INTERRUPTION_GRACE: Duration = Duration::from_secs(3);
/// How long what the ranks left running, such as a `tee`, may go on writing.
const LEFTOVER_GRACE: Duration = Duration::from_secs(2);
/// How long after SIGKILL a process may still hold our pipes.
const DEATH_GRACE: Duration = Duration::from_millis(200);

// An event's data is a rank, shifted, and one of these.
const SOCKET: u64 = 0;
const SPEAKER: u64 = 1;
const SIGNAL: u64 = 2;
const OUTPUT_ENDED: u64 = 3;

/// The steps by which a job is ended, in order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Step {
    TimeOut,
    Terminate,
    Kill,
    CloseOutput,
    /// Only after a signal: stops waiting for whoever reads our output.
    GiveUp,
}

/// A running job.
pub struct Supervisor<'a> {
    ranks: Vec<Rank>,
    server: Server,
    signals: &'a Signals,
    events: OwnedFd,
    running: usize,
    /// The first rank that exited with status 0, and so will reach no barrier.
    departed: Option<usize>,
    cause: Option<Cause>,
    /// Whether ranks have been told to end, so that their deaths explain nothing.
    is_ending: bool,
    is_interrupted: bool,
    next_step: Option<(Step, Instant)>,
    /// Prints the last dump, so that a slow reader does not hold up the job's end.
    printer: Option<JoinHandle<()>>,
}

impl<'a> Supervisor<'a> {
    pub fn new(ranks: Vec<Rank>, server: Server, signals: &'a Signals) -> io::Result<Self> {
        let events = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        let running = ranks.len();
        let (departed, cause, next_step) = (None, None, None);
        Ok(Self {
            ranks,
            server,
            signals,
            events,
            running,
            departed,
            cause,
            is_ending: false,
            is_interrupted: false,
            next_step,
            printer: None,
        })
    }

    /// Returns when the ranks are gone and their output is written, with the reason if the job failed.
    /// A `timeout` is the time that the user gave, and when it is over.
    pub fn supervise(
        mut self,
        output: Output,
        timeout: Option<(Duration, Instant)>,
    ) -> io::Result<Option<Failure>> {
        // Each end learns from the other's closing: the thread that it must stop, we that it has.
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        let forwarder = std::thread::Builder::new().spawn(move || output.forward(theirs))?;
        self.watch(&ours, 0, OUTPUT_ENDED, EventFlags::ONESHOT)?;
        self.watch(self.signals, 0, SIGNAL, EventFlags::empty())?;
        for (number, rank) in self.ranks.iter().enumerate() {
            rank.socket
                .iter()
                .try_for_each(|socket| self.watch(socket, number, SOCKET, EventFlags::empty()))?;
        }
        self.next_step = timeout.map(|(_, due)| (Step::TimeOut, due));

        let mut has_output = true;
        let mut events = Vec::with_capacity(64);
        while self.running > 0 || has_output {
            self.wait(&mut events)?;
            for event in events.drain(..) {
                let data = event.data.u64();
                match (data & 3, (data >> 2) as usize) {
                    (SOCKET, rank) => _ = self.serve(rank),
                    (SPEAKER, rank) => self.lose_speaker(rank),
                    (SIGNAL, _) => self.take_signals(),
                    _ => has_output = false,
                }
            }
            if let Some(rank) = self.departed.filter(|&rank| self.server.misses(rank)) {
                self.fail(rank, Deed::Absent);
            }
            match self.next_step.take_if(|(_, due)| *due <= Instant::now()).map(|(step, _)| step) {
                Some(Step::TimeOut) => {
                    self.print_dump();
                    self.cause.get_or_insert(Cause::TimedOut(timeout.unzip().0.unwrap_or_default()));
                    self.end(Signal::TERM, TERMINATION_GRACE);
                }
                Some(Step::Terminate) => self.end(Signal::TERM, TERMINATION_GRACE),
                Some(Step::Kill) => self.kill(),
                Some(Step::CloseOutput) => {
                    ours.shutdown(std::net::Shutdown::Write)?;
                    self.next_step =
                        self.is_interrupted.then(|| (Step::GiveUp, Instant::now() + DEATH_GRACE));
                }
                Some(Step::GiveUp) => return Ok(self.cause.map(Failure::from)),
                None => {}
            }
        }
        _ = self.printer.map(JoinHandle::join);
        let may_restart = !self.is_interrupted && matches!(self.cause, Some(Cause::Rank(..)));
        let failure = self.cause.map(|cause| Failure { may_restart, ..cause.into() });
        match forwarder.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)) {
            Ok(true) => Ok(failure.map(Failure::on_new_line)),
            Ok(false) => Ok(failure),
            Err(cause) => Ok(Some(Failure::new(1, format!("cannot write the ranks' output: {cause}")))),
        }
    }

    fn watch(&self, file: impl AsFd, rank: usize, kind: u64, flags: EventFlags) -> io::Result<()> {
        Ok(epoll::add(
            &self.events,
            file,
            EventData::new_u64((rank as u64) << 2 | kind),
            EventFlags::IN | flags,
        )?)
    }

    fn wait(&self, events: &mut Vec<epoll::Event>) -> io::Result<()> {
        let left = self.next_step.map(|(_, due)| due.saturating_duration_since(Instant::now()));
        // Longer waits need a system call that older kernels lack.
        let left = left.and_then(|left| left.min(Duration::from_secs(3600)).try_into().ok());
        match epoll::wait(&self.events, rustix::buffer::spare_capacity(events), left.as_ref()) {
            Ok(_) | Err(rustix::io::Errno::INTR) => Ok(()),
            Err(cause) => Err(cause.into()),
        }
    }

    /// Answers what one read brings. Returns whether there may be more.
    fn serve(&mut self, rank: usize) -> bool {
        let outcome = match self.ranks[rank].receive() {
            Ok(sender) => self.answer(rank, sender),
            Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => return false,
            Err(_) => {
                self.ranks[rank].socket = None;
                self.notice_silence(rank);
                return false;
            }
        };
        if let Err(ending) = outcome {
            self.fail(rank, Deed::Requested(ending));
            self.ranks[rank].socket = None;
        }
        while let Some((to, answers)) = self.server.take_answers() {
            if !self.ranks[to].send(&answers) {
                self.fail(to, Deed::Requested(Ending::Violation("it does not read its answers".into())));
            }
        }
        true
    }

    fn answer(&mut self, rank: usize, sender: Option<Pid>) -> Result<(), Ending> {
        while let Some(request) =
            self.ranks[rank].requests.take().map_err(|error| Ending::Violation(error.to_string()))?
        {
            self.server.handle(rank, &request)?;
            // A wrapper script outlives its program and keeps the socket open, so we watch the program too.
            if request.command() == "init" {
                let speaker = sender.filter(|_| sender != self.ranks[rank].leader);
                let speaker =
                    speaker.and_then(|pid| rustix::process::pidfd_open(pid, PidfdFlags::empty()).ok());
                self.ranks[rank].speaker =
                    speaker.filter(|speaker| self.watch(speaker, rank, SPEAKER, EventFlags::empty()).is_ok());
            }
        }
        Ok(())
    }

    fn lose_speaker(&mut self, rank: usize) {
        // The event may be stale: a wrapper's next program may have joined since.
        let has_died = |speaker: &mut OwnedFd| {
            let mut watched = [rustix::event::PollFd::new(speaker, rustix::event::PollFlags::IN)];
            rustix::event::poll(&mut watched, Some(&Default::default())) == Ok(1)
        };
        while self.serve(rank) {}
        if self.ranks[rank].speaker.take_if(has_died).is_some() {
            self.notice_silence(rank);
        }
    }

    fn notice_silence(&mut self, rank: usize) {
        if matches!(self.server.stage(rank), Stage::Joined | Stage::InBarrier) {
            self.fail(rank, Deed::Vanished);
        }
    }

    fn take_signals(&mut self) {
        while let Some(signal) = self.signals.take() {
            match signal {
                Signal::CHILD => self.reap(),
                Signal::TTIN => {}
                Signal::URG => self.print_dump(),
                Signal::USR1 | Signal::USR2 | Signal::CONT => self.signal_all(signal),
                Signal::TSTP => {
                    self.signal_all(Signal::STOP);
                    _ = rustix::process::kill_process(rustix::process::getpid(), Signal::STOP);
                }
                // Tools such as `timeout` send it twice, and a handler that runs twice may not finish.
                _ if self.is_interrupted => {}
                _ => {
                    if signal == Signal::QUIT {
                        self.print_dump();
                    }
                    self.is_interrupted = true;
                    self.cause.get_or_insert(Cause::Interrupted(signal));
                    self.end(signal, INTERRUPTION_GRACE);
                }
            }
        }
    }

    fn print_dump(&mut self) {
        let Some(text) = super::inspect::describe(&self.ranks, &self.server) else { return };
        let earlier = self.printer.take();
        let print = move || {
            _ = earlier.map(JoinHandle::join);
            _ = io::stderr().write_all(text.as_bytes());
        };
        self.printer = std::thread::Builder::new().spawn(print).ok();
    }

    fn reap(&mut self) {
        while let Ok(Some((pid, status))) = rustix::process::wait(WaitOptions::NOHANG | WaitOptions::UNTRACED)
        {
            // The shell that became this process may have left it other children.
            let Some(rank) = self.ranks.iter().position(|rank| rank.leader == Some(pid)) else { continue };
            match status.stopping_signal() {
                Some(libc::SIGTTIN | libc::SIGTTOU) => self.fail(rank, Deed::WantsTerminal),
                Some(_) => {}
                None => self.bury(rank, status),
            }
        }
    }

    fn bury(&mut self, rank: usize, status: WaitStatus) {
        while self.serve(rank) {}
        self.ranks[rank].leader = None;
        self.running -= 1;
        match (status.terminating_signal(), status.exit_status().unwrap_or(0) as u8, self.server.stage(rank))
        {
            (Some(signal), ..) => self.fail(rank, Deed::Killed(signal)),
            (None, 0, Stage::Joined | Stage::InBarrier) => self.fail(rank, Deed::Unfinalized),
            (None, 0, _) => _ = self.departed.get_or_insert(rank),
            // Nobody waits for a rank that has finalized, and the others may still be writing results.
            (None, status, Stage::Finalized) => {
                self.departed.get_or_insert(rank);
                self.cause.get_or_insert(Cause::Rank(rank, Deed::Exited(status)));
            }
            (None, status, _) => self.fail(rank, Deed::Exited(status)),
        }
        if self.running == 0 && !self.is_ending {
            let has_failed = self.next_step.is_some_and(|(step, _)| step == Step::Terminate);
            let grace = if has_failed { TERMINATION_GRACE } else { LEFTOVER_GRACE };
            self.is_ending = true;
            self.next_step = Some((Step::Kill, Instant::now() + grace));
        }
    }

    fn fail(&mut self, rank: usize, deed: Deed) {
        if self.is_ending {
            return;
        }
        let cause = Cause::Rank(rank, deed);
        if self.cause.as_ref().is_none_or(|earlier| cause.supersedes(earlier)) {
            self.cause = Some(cause);
        }
        if self.next_step.is_none_or(|(step, _)| step < Step::Terminate) {
            self.next_step = Some((Step::Terminate, Instant::now() + LAST_WORDS));
        }
    }

    fn end(&mut self, signal: Signal, grace: Duration) {
        self.is_ending = true;
        self.signal_all(signal);
        // A stopped rank acts on no signal.
        self.signal_all(Signal::CONT);
        if self.next_step.is_none_or(|(step, _)| step < Step::Kill) {
            self.next_step = Some((Step::Kill, Instant::now() + grace));
        }
    }

    fn kill(&mut self) {
        self.signal_all(Signal::KILL);
        for rank in &mut self.ranks {
            // A Tagrail rank that has left its process group exits when its socket closes.
            (rank.tether, rank.socket) = (None, None);
        }
        self.next_step = Some((Step::CloseOutput, Instant::now() + DEATH_GRACE));
    }

    fn signal_all(&self, signal: Signal) {
        self.ranks.iter().for_each(|rank| rank.signal(signal));
    }
}
