//! Runs part of a test as the ranks of a real job.
//!
//! The test's process starts `tagrail run` on its own binary, with the test's name as the filter. Each rank
//! so enters the same test function, runs the body of the job that it was started for, and exits.
#![allow(dead_code, reason = "each test binary uses its own share")]

use std::cell::Cell;
use std::io::{Read, Seek};
use std::path::PathBuf;
use std::process::{Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use tagrail::World;

/// Tells a rank which of its test's jobs it belongs to.
const JOB_NUMBER: &str = "TEST_JOB_NUMBER";
/// Names a directory that the ranks of one job share.
const JOB_DIRECTORY: &str = "TEST_JOB_DIRECTORY";
/// Printed by each rank that gets to the end, so that a job which ran nothing cannot pass.
const FINISHED: &str = "[rank finished]";

/// Runs `body` on `count` ranks, and fails the test unless all succeed.
#[track_caller]
pub fn ranks(count: usize, body: impl FnOnce(&World) -> tagrail::Result<()>) {
    Job::new(count).run(body);
}

/// Tells the job's other ranks, without using the library, that `event` has happened.
pub fn announce(event: &str) {
    fs::write(event_file(event), []).unwrap();
}

/// Stays out of the library until a rank has announced `event`.
pub fn sleep_until(event: &str) {
    while !event_file(event).exists() {
        thread::sleep(Duration::from_millis(1));
    }
}

fn event_file(event: &str) -> PathBuf {
    PathBuf::from(env::var_os(JOB_DIRECTORY).expect("only ranks have events")).join(event)
}

/// A job that has not started.
pub struct Job {
    ranks: usize,
    launcher: Command,
    wrapper: Vec<String>,
    is_dealt: bool,
    deadline: Duration,
}

/// How a job ended.
#[derive(Debug)]
pub struct Outcome {
    /// The launcher's.
    pub status: ExitStatus,
    /// Standard output and standard error together.
    pub output: String,
    /// From start to end.
    pub elapsed: Duration,
}

impl Job {
    /// A job of `ranks` processes, with two minutes to run.
    pub fn new(ranks: usize) -> Self {
        Self::under(&[env!("CARGO_BIN_EXE_tagrail"), "run"], ranks)
    }

    /// The same on simulated nodes, which talk over TCP on loopback. `nodes` gives each rank's, so that
    /// `[0, 1, 0]` puts rank 1 alone.
    pub fn on_nodes(nodes: &[usize]) -> Self {
        let mut job = Self { is_dealt: true, ..Self::new(nodes.len()) };
        job.launcher.envs(
            nodes.iter().enumerate().map(|(rank, node)| (format!("TEST_NODE_{rank}"), format!("node{node}"))),
        );
        job
    }

    /// The same under another `command`, which is given `-n RANKS PROGRAM...`.
    pub fn under(command: &[&str], ranks: usize) -> Self {
        let mut launcher = Command::new(command[0]);
        launcher.args(&command[1..]).args(["-n", &ranks.to_string()]);
        Self { ranks, launcher, wrapper: Vec::new(), is_dealt: false, deadline: Duration::from_secs(120) }
    }

    /// Sets a variable for the launcher and the ranks.
    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.launcher.env(name, value);
        self
    }

    /// Adds words between `tagrail run -n N` and the program: flags, then perhaps a command such as `prlimit`.
    pub fn args(mut self, words: &[&str]) -> Self {
        self.wrapper.extend(words.iter().map(|&word| word.to_owned()));
        self
    }

    /// Fails the test if the job takes longer than this.
    pub fn deadline(self, deadline: Duration) -> Self {
        Self { deadline, ..self }
    }

    /// Runs `body` on every rank, and fails the test unless all succeed.
    #[track_caller]
    pub fn run(self, body: impl FnOnce(&World) -> tagrail::Result<()>) {
        self.run_and_judge(body, |_| {});
    }

    /// Like [`Self::run`]; `judge` then looks at the outcome in the test's own process.
    #[track_caller]
    pub fn run_and_judge(
        self,
        body: impl FnOnce(&World) -> tagrail::Result<()>,
        judge: impl FnOnce(Outcome),
    ) {
        let ranks = self.ranks;
        let program = |world: &World| {
            assert_eq!(world.size(), ranks);
            body(world)
        };
        if let Some(outcome) = self.launch(|| tagrail::run(program).unwrap()) {
            judge(outcome.succeeded(ranks));
        }
    }

    /// Runs `main` as each rank's whole program. The outcome may be a failure. It is `None` inside the ranks
    /// of the same test's later jobs, which only pass through here.
    #[track_caller]
    pub fn launch(mut self, main: impl FnOnce()) -> Option<Outcome> {
        thread_local!(static JOBS: Cell<u32> = const { Cell::new(0) });
        let number = JOBS.replace(JOBS.get() + 1).to_string();
        if let Ok(wanted) = env::var(JOB_NUMBER) {
            if wanted != number {
                return None;
            }
            main();
            println!("{FINISHED}");
            std::process::exit(0);
        }
        let test = thread::current().name().expect("a test's own thread bears its name").to_owned();
        let directory = tempfile::tempdir().unwrap();
        self.launcher.env(JOB_NUMBER, number).env(JOB_DIRECTORY, directory.path());
        self.launcher.args(self.wrapper);
        if self.is_dealt {
            self.launcher.args([
                "sh",
                "-c",
                r#"eval export TAGRAIL_NODE=\$TEST_NODE_$PMI_RANK; exec "$@""#,
                "sh",
            ]);
        }
        self.launcher.arg(env::current_exe().unwrap());
        self.launcher.args([&test, "--exact", "--include-ignored", "--no-capture", "--quiet"]);
        Some(finish(self.launcher, self.deadline))
    }
}

impl Outcome {
    /// Fails the test unless the job succeeded and `ranks` ranks got to their end.
    #[track_caller]
    pub fn succeeded(self, ranks: usize) -> Self {
        assert!(self.status.success(), "the job failed ({}):\n{}", self.status, self.output);
        assert_eq!(self.output.matches(FINISHED).count(), ranks, "finished ranks in:\n{}", self.output);
        self
    }
}

/// Runs `command` to its end, and fails the test if that takes longer than `deadline`.
#[track_caller]
pub fn finish(mut command: Command, deadline: Duration) -> Outcome {
    let mut log = tempfile::Builder::new().append(true).tempfile().unwrap().into_file();
    command.stdin(Stdio::null()).stdout(log.try_clone().unwrap()).stderr(log.try_clone().unwrap());
    let start = Instant::now();
    let mut child = command.spawn().unwrap();
    while child.try_wait().unwrap().is_none() && start.elapsed() < deadline {
        thread::sleep(Duration::from_millis(5));
    }
    let late = child.try_wait().unwrap().is_none();
    if late {
        // The ranks die with their launcher.
        child.kill().unwrap();
    }
    let (status, elapsed) = (child.wait().unwrap(), start.elapsed());
    let mut bytes = Vec::new();
    log.rewind().and_then(|()| log.read_to_end(&mut bytes)).unwrap();
    let output = String::from_utf8_lossy(&bytes).into_owned();
    assert!(!late, "{command:?} was still running after {deadline:?}:\n{output}");
    Outcome { status, output, elapsed }
}

/// The CPUs that this test may use.
pub fn cpus() -> Vec<usize> {
    let allowed = rustix::thread::sched_getaffinity(None).unwrap();
    (0..rustix::thread::CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).collect()
}
