//! Runs the launcher as a user's shell would, and watches the processes of its job.

use std::fs;
use std::io::Read;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal};

pub const TAGRAIL: &str = env!("CARGO_BIN_EXE_tagrail");

/// Shell functions that make a script a PMI-1 rank.
const PMI: &str = r#"
ask() { echo "cmd=$*" >&"$PMI_FD"; read -r answer <&"$PMI_FD"; }
join() { ask init pmi_version=1 pmi_subversion=1; }
"#;

/// How a command ended.
#[derive(Debug)]
pub struct Ended {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Ended {
    /// The sorted lines of a job that must have succeeded in silence.
    #[track_caller]
    pub fn lines(&self) -> Vec<&str> {
        assert!(self.status == 0 && self.stderr.is_empty(), "{self:?}");
        let mut lines: Vec<&str> = self.stdout.lines().collect();
        lines.sort_unstable();
        lines
    }

    #[track_caller]
    pub fn failed(&self, status: i32, saying: &str) {
        assert!(
            self.status == status && self.stderr.contains(saying),
            "no {status} and `{saying}` in {self:?}"
        );
    }
}

/// Runs a bash script in an empty directory. `$TAGRAIL` is the command, and `run` is `tagrail run`.
pub fn shell(script: &str) -> Ended {
    shell_in(tempfile::tempdir().unwrap().path(), script)
}

pub fn shell_in(directory: &Path, script: &str) -> Ended {
    let script = format!("run() {{ \"$TAGRAIL\" run \"$@\"; }}\n{script}");
    let mut command = Command::new("timeout");
    command.args(["-k", "5", "60", "bash", "-c", &script]).current_dir(directory).env("TAGRAIL", TAGRAIL);
    let output = command.env_remove("OMP_NUM_THREADS").output().unwrap();
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|text| String::from_utf8_lossy(&text).into_owned());
    Ended { status: output.status.code().unwrap_or(-1), stdout, stderr }
}

/// Runs `script` as each rank, with `join` and `ask` for PMI.
pub fn ranks(flags: &str, script: &str) -> Ended {
    shell(&format!("run {flags} bash -c {}", shell_words::quote(&format!("{PMI}{script}"))))
}

/// A job that is still running, whose processes all bear a mark in their environment.
pub struct Running {
    pub launcher: Child,
    mark: String,
    log: tempfile::NamedTempFile,
}

impl Running {
    /// Starts `script` as each rank.
    pub fn script(flags: &str, script: &str) -> Self {
        let mut command = Command::new(TAGRAIL);
        command.arg("run").args(flags.split_whitespace()).args(["bash", "-c", &format!("{PMI}{script}")]);
        let log = tempfile::Builder::new().append(true).tempfile().unwrap();
        let mark = log.path().display().to_string();
        let copy = || log.as_file().try_clone().unwrap();
        command.env("JOB_MARK", &mark).stdin(Stdio::piped()).stdout(copy()).stderr(copy());
        Self { launcher: command.spawn().unwrap(), mark, log }
    }

    /// Standard output and standard error so far.
    pub fn output(&self) -> String {
        let mut bytes = Vec::new();
        self.log.reopen().unwrap().read_to_end(&mut bytes).unwrap();
        String::from_utf8_lossy(&bytes).into_owned()
    }

    #[track_caller]
    pub fn await_output(&self, text: &str, times: usize) {
        assert!(
            eventually(|| self.output().matches(text).count() >= times),
            "no `{text}` in {}",
            self.output()
        );
    }

    pub fn signal(&self, signal: Signal) {
        rustix::process::kill_process(Pid::from_child(&self.launcher), signal).unwrap();
    }

    /// The job's live processes that have `variable` in their environment.
    pub fn processes(&self, variable: &str) -> Vec<Pid> {
        marked_processes(&self.mark, variable)
    }

    /// Waits for the launcher and for every process of the job. All output counts as standard error.
    #[track_caller]
    pub fn end(mut self) -> Ended {
        assert!(eventually(|| self.launcher.try_wait().unwrap().is_some()), "it goes on: {}", self.output());
        assert!(eventually(|| self.processes("").is_empty()), "left behind: {:?}", self.processes(""));
        let status = self.launcher.wait().unwrap().code().unwrap_or(-1);
        Ended { status, stdout: String::new(), stderr: self.output() }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        _ = self.launcher.kill();
        _ = self.launcher.wait();
    }
}

/// The live processes whose environment holds `JOB_MARK=mark` and `variable`.
pub fn marked_processes(mark: &str, variable: &str) -> Vec<Pid> {
    let belongs = |entry: fs::DirEntry| {
        let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
        let variables = String::from_utf8_lossy(&fs::read(entry.path().join("environ")).ok()?).into_owned();
        (variables.contains(&format!("JOB_MARK={mark}\0")) && variables.contains(variable)).then_some(pid)
    };
    fs::read_dir("/proc").unwrap().flatten().filter_map(belongs).collect()
}

/// Whether `condition` comes true within a generous time.
pub fn eventually(mut condition: impl FnMut() -> bool) -> bool {
    let deadline = Instant::now() + Duration::from_secs(20);
    while !condition() {
        if Instant::now() > deadline {
            return false;
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    true
}
