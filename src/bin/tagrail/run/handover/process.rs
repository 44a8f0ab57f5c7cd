//! Runs the other launcher: in place of this process, or as its child if the job has restarts or a timeout.

use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

use super::line::Line;
use crate::run::cause::Cause;
use crate::run::environment::from_our_launcher;
use crate::run::input::Input;
use crate::run::{Failure, restart};

const ENDING: [Signal; 2] = [Signal::INT, Signal::TERM];
const PASSING: [Signal; 2] = [Signal::USR1, Signal::USR2];
/// How long a launcher has to end its job once the time is up.
const GRACE: Duration = Duration::from_secs(10);
const WATCH_PERIOD: Duration = Duration::from_millis(50);

pub fn run(line: &Line, launcher: &Path, restarts: u32, timeout: Option<Duration>) -> Result<(), Failure> {
    let not_started = |cause| Failure::new(126, format!("cannot start {}: {cause}", launcher.display()));
    if restarts == 0 && timeout.is_none() {
        return Err(not_started(command(line, launcher).exec()));
    }
    // Unlike a blocked signal, a handler does not pass on to the launcher.
    let arrived = Arc::new(AtomicUsize::new(0));
    for number in ENDING.iter().chain(&PASSING).map(|signal| signal.as_raw()) {
        signal_hook::flag::register_usize(number, arrived.clone(), number as usize)?;
    }
    let started = Instant::now();
    restart::until_success(restarts, Input::new(None)?, |_| {
        let child = command(line, launcher).spawn().map_err(not_started)?;
        watch(child, line.launcher, &arrived, timeout.map(|time| (time, started + time)))
    })
}

/// Waits for the launcher, passes on the signals that arrive, and ends it at the timeout.
fn watch(
    mut child: Child,
    name: &str,
    arrived: &AtomicUsize,
    timeout: Option<(Duration, Instant)>,
) -> Result<(), Failure> {
    let (mut may_restart, mut expired) = (true, None);
    let status = loop {
        let status = child.try_wait()?;
        let mut signal = Signal::from_named_raw(arrived.swap(0, Relaxed) as i32);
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

fn command(line: &Line, launcher: &Path) -> Command {
    let words = line.words(launcher.as_os_str());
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
