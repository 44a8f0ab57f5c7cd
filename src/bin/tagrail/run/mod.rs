//! `tagrail run`: starts a job's ranks on this node and serves them PMI-1, or hands it to srun or Hydra.

mod arguments;
mod cause;
mod environment;
mod flags;
mod handover;
pub mod hosts;
mod input;
mod inspect;
mod job;
mod layout;
mod output;
mod plan;
mod rank;
mod restart;
mod seating;
mod server;
mod supervisor;

use std::ffi::OsString;
use std::io::{self, Write};
use std::time::Instant;

use arguments::Wish;
pub use flags::{FLAGS, Flag, count, dashed};
pub use handover::{find_launcher, tether};
use input::Input;
use job::{Job, Program};
use output::Output;
use plan::Plan;
use rank::{DESCRIPTORS_PER_RANK, Rank};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use seating::Seating;
use server::Server;
use supervisor::{SIGNALS, Supervisor};
use tagrail::base::{Error, Result, settings};
use tagrail_sys::process::Signals;

/// Kept for what the launcher inherits and needs for itself.
const SPARE_DESCRIPTORS: u64 = 32;

/// Why a job did not start or did not succeed.
struct Failure {
    status: u8,
    message: String,
    /// Whether a rank has left an unfinished line where the message goes.
    needs_new_line: bool,
    /// Whether a rank failed, and the user has not asked for the job's end.
    may_restart: bool,
}

impl Failure {
    fn new(status: u8, message: String) -> Self {
        Self { status, message, needs_new_line: false, may_restart: false }
    }

    fn on_new_line(self) -> Self {
        Self { needs_new_line: true, ..self }
    }
}

/// A fault in the command line, which has status 2 as in the other subcommands.
impl From<String> for Failure {
    fn from(message: String) -> Self {
        Self::new(2, message)
    }
}

impl From<io::Error> for Failure {
    fn from(cause: io::Error) -> Self {
        Self::new(1, format!("cannot run the job: {cause}"))
    }
}

/// Runs the job that `words` describe, and returns the exit status.
pub fn main(words: &[OsString]) -> u8 {
    conclude(arguments::parse(words).map_err(Failure::from).and_then(|wish| match wish {
        Wish::Run(job) => launch(&job),
        Wish::Print(text) => Ok(io::stdout().write_all(text.as_bytes())?),
    }))
}

/// Runs this executable as `ranks` bound ranks on this node, and returns the job's exit status.
pub fn launch_self(ranks: u32, arguments: impl IntoIterator<Item = OsString>) -> Result<u8> {
    let executable = std::env::current_exe().map_err(|cause| Error::system("find this executable", cause))?;
    let command = std::iter::once(executable.into()).chain(arguments).collect();
    let programs = vec![Program { command, ranks: Some(ranks), ..Program::default() }];
    let hosts = vec![job::Host { name: "localhost".into(), slots: None }];
    Ok(conclude(launch(&Job { programs, hosts, ..Job::default() })))
}

/// How many ranks the hard limit on open files allows.
pub fn most_ranks() -> u64 {
    let limit = getrlimit(Resource::Nofile).maximum.unwrap_or(u64::MAX);
    limit.saturating_sub(SPARE_DESCRIPTORS) / DESCRIPTORS_PER_RANK
}

fn launch(job: &Job) -> Result<(), Failure> {
    let timeout = match (job.timeout, std::env::var("MPIEXEC_TIMEOUT")) {
        (None, Ok(time)) if !matches!(time.trim(), "" | "0" | "-1") => Some(
            settings::duration(time.trim())
                .map_err(|problem| format!("MPIEXEC_TIMEOUT={time}: {problem}"))?,
        ),
        (timeout, _) => timeout,
    };
    let seating = Seating::read(job)?;
    if let Some(reason) = handover::reason(job, seating.as_ref())? {
        return handover::hand_over(job, seating.as_ref(), timeout, reason);
    }
    let plan = Plan::new(job, seating, most_ranks())?;
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }).map_err(io::Error::from)?;
    let signals = Signals::divert(SIGNALS)?;
    let (input, timeout) = (Input::new(plan.reader)?, timeout.map(|time| (time, Instant::now() + time)));
    restart::until_success(job.restarts, input, |input| {
        let mut output = Output::new(job.tag_output, job.merge_output);
        let start = |rank| {
            Rank::start(&plan, rank, input.of(rank), &mut output, &signals, limit)
                .map_err(|cause| not_started(&plan, rank, &cause))
        };
        let ranks = (0..plan.seats.len()).map(start).collect::<Result<_, _>>()?;
        input.start_copying()?;
        let server = Server::new(plan.seats.iter().map(|seat| seat.launch));
        Supervisor::new(ranks, server, &signals)?.supervise(output, timeout)?.map_or(Ok(()), Err)
    })
}

fn not_started(plan: &Plan, rank: usize, cause: &io::Error) -> Failure {
    let (status, remedy) = match cause.kind() {
        io::ErrorKind::NotFound => {
            (127, "; the interpreter that it names is missing, or its #! line ends in CRLF")
        }
        io::ErrorKind::PermissionDenied => (126, "; make it executable with chmod +x"),
        io::ErrorKind::WouldBlock => (1, "; raise the limit on processes with ulimit -u"),
        _ => (126, ""),
    };
    let executable = plan.launches[plan.seats[rank].launch].executable.to_string_lossy();
    Failure::new(status, format!("cannot start {executable} as rank {rank}: {cause}{remedy}"))
}

fn conclude(outcome: Result<(), Failure>) -> u8 {
    let Err(failure) = outcome else { return 0 };
    if failure.needs_new_line {
        _ = writeln!(io::stderr());
    }
    tell(failure.message);
    failure.status
}

/// Prints one line, in one write, and does not mind if nobody reads it.
fn tell(message: impl std::fmt::Display) {
    _ = io::stderr().write_all(format!("tagrail: {message}\n").as_bytes());
}
