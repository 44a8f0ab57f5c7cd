//! Runs the other launcher: in place of this process, or as its child if the job has restarts or a timeout.

use std::ffi::OsString;
use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, getppid, kill_process, set_parent_process_death_signal};

use super::line::Line;
use crate::run::cause::Cause;
use crate::run::environment::from_our_launcher;
use crate::run::input::Input;
use crate::run::{Failure, conclude, restart};

const ENDING: [Signal; 4] = [Signal::INT, Signal::TERM, Signal::HUP, Signal::QUIT];
const PASSING: [Signal; 2] = [Signal::USR1, Signal::USR2];
/// How long a launcher has to end its job once the time is up.
const GRACE: Duration = Duration::from_secs(10);
const WATCH_PERIOD: Duration = Duration::from_millis(50);

pub fn run(line: &Line, launcher: &Path, restarts: u32, timeout: Option<Duration>) -> Result<(), Failure> {
    let words = line.words(launcher.as_os_str());
    if restarts == 0 && timeout.is_none() {
        return Err(not_started(launcher, command(line, &words).exec()));
    }
    // Unlike a blocked signal, a handler does not pass on to the launcher. What `nohup` ignores stays ignored.
    let mut arrivals = Vec::new();
    for signal in
        ENDING.into_iter().chain(PASSING).filter(|&signal| signal != Signal::HUP || !ignores_hangup())
    {
        let (_, arrived) = arrivals.push_mut((signal, Arc::default()));
        signal_hook::flag::register(signal.as_raw(), Arc::clone(arrived))?;
    }
    let tether = ["/proc/self/exe", "tether", &std::process::id().to_string(), "--"].map(OsString::from);
    let (words, started) = ([&tether[..], &words].concat(), Instant::now());
    restart::until_success(restarts, Input::new(None)?, |_| {
        let child = command(line, &words).spawn().map_err(|cause| not_started(launcher, cause))?;
        watch(child, line.launcher, &arrivals, timeout.map(|time| (time, started + time)))
    })
}

/// Becomes the command in `words`, which gets SIGTERM when `parent` dies and so can still end its job.
pub fn tether(parent: i32, words: &[OsString]) -> u8 {
    conclude(Err(match set_parent_process_death_signal(Some(Signal::TERM)) {
        Err(cause) => io::Error::from(cause).into(),
        Ok(()) if getppid() != Pid::from_raw(parent) => Failure::new(1, "mpiexec has ended".into()),
        Ok(()) => not_started(words[0].as_ref(), Command::new(&words[0]).args(&words[1..]).exec()),
    }))
}

fn not_started(launcher: &Path, cause: io::Error) -> Failure {
    Failure::new(126, format!("cannot start {}: {cause}", launcher.display()))
}

fn ignores_hangup() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask =
        status.lines().find_map(|line| u128::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    mask.is_some_and(|mask| mask & 1 << (Signal::HUP.as_raw() - 1) != 0)
}

/// Waits for the launcher, passes on the signals that arrive, and ends it at the timeout.
fn watch(
    mut child: Child,
    name: &str,
    arrivals: &[(Signal, Arc<AtomicBool>)],
    timeout: Option<(Duration, Instant)>,
) -> Result<(), Failure> {
    let (mut may_restart, mut expired) = (true, None);
    let status = loop {
        let status = child.try_wait()?;
        let mut signal =
            arrivals.iter().find(|(_, arrived)| arrived.swap(false, Relaxed)).map(|arrival| arrival.0);
        may_restart &= !signal.is_some_and(|signal| ENDING.contains(&signal));
        if let Some(status) = status {
            break status;
        }
        match timeout {
            Some((_, due)) if Instant::now() > due + GRACE => signal = Some(Signal::KILL),
            Some((time, due)) if Instant::now() > due && expired.is_none() => {
                (signal, expired) = (Some(Signal::TERM), Some(time));
            }
            _ => {}
        }
        _ = signal.map(|signal| kill_process(Pid::from_child(&child), signal));
        std::thread::sleep(WATCH_PERIOD);
    };
    match (expired, status.code().or(status.signal().map(|number| 128 + number)).unwrap_or(1) as u8) {
        (Some(time), _) => Err(Cause::TimedOut(time).into()),
        (None, 0) => Ok(()),
        (None, status) => Err(Failure {
            may_restart,
            ..Failure::new(status, format!("{name} exited with status {status}"))
        }),
    }
}

fn command(line: &Line, words: &[OsString]) -> Command {
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]);
    for name in from_our_launcher().chain(["MPIEXEC_TIMEOUT"]).chain(line.unset.iter().copied()) {
        command.env_remove(name);
    }
    if line.merges_output {
        command.stderr(io::stdout());
    }
    if line.has_no_input {
        command.stdin(Stdio::null());
    }
    command
}
