//! One line on the terminal that says how far a sweep has come.
//!
//! It changes only between measurements, and has no thread or timer. Each change ends in a newline, since a
//! launcher holds back an unfinished line, and would wake for it in the middle of a timed loop.

use std::io::{self, IsTerminal, Write};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

/// A shorter sweep shows nothing.
const LONG: Duration = Duration::from_secs(1);
const REDRAW_INTERVAL: Duration = Duration::from_millis(250);
const BAR_CELLS: usize = 20;

/// The line, which goes when this is dropped.
pub struct Progress {
    steps: usize,
    done: usize,
    /// What a step is meant to take.
    budget: Duration,
    start: Instant,
    /// When the line that is on the screen was drawn.
    drawn: Option<Instant>,
}

impl Progress {
    /// `None` unless standard error ends on a terminal. A table that gets there by a way of its own, as
    /// through `tee`, would land on the line, so it also means `None`.
    pub fn on_terminal(steps: usize, budget: Duration, has_table: bool) -> Option<Self> {
        let ours = |descriptor| PathBuf::from(format!("/proc/self/fd/{descriptor}"));
        let is_pipe = |file: &Path| file.metadata().is_ok_and(|facts| facts.file_type().is_fifo());
        let is_terminal = |file: &Path| {
            let path = file.read_link().unwrap_or_default();
            path.starts_with("/dev/pts") || path.to_string_lossy().starts_with("/dev/tty")
        };
        // A rank's pipes lead to the launcher, its parent, which passes on what they carry.
        let parent = std::os::unix::process::parent_id();
        let [output, errors] = [1, 2].map(|descriptor| match is_pipe(&ours(descriptor)) {
            true => format!("/proc/{parent}/fd/{descriptor}").into(),
            false => ours(descriptor),
        });
        let [one, other] = [1, 2].map(|descriptor| ours(descriptor).metadata().ok().map(|facts| facts.ino()));
        let is_merged = one == other;
        let is_seen = io::stderr().is_terminal() || is_terminal(if is_merged { &output } else { &errors });
        let is_crossed = has_table && !is_merged && is_pipe(&output);
        let is_dumb = std::env::var_os("TERM").is_some_and(|name| name == "dumb");
        (is_seen && !is_crossed && !is_dumb).then(|| Self {
            steps,
            done: 0,
            budget,
            start: Instant::now(),
            drawn: None,
        })
    }

    /// The next step begins.
    pub fn step(&mut self, what: &str) {
        let (done, spent) = (self.done, self.start.elapsed());
        self.done += 1;
        let pace = if done == 0 { self.budget.as_secs_f64() } else { spent.as_secs_f64() / done as f64 };
        let is_long = pace * self.steps as f64 >= LONG.as_secs_f64();
        if !is_long || self.drawn.is_some_and(|then| then.elapsed() < REDRAW_INTERVAL) {
            return;
        }
        let left = Duration::from_secs((pace * (self.steps - done) as f64).ceil() as u64);
        let (bar, percent) = ("#".repeat(BAR_CELLS * done / self.steps), 100 * done / self.steps);
        draw(&format!("[{bar:BAR_CELLS$}] {percent:>2}%  {} left  {what}", humantime::format_duration(left)));
        self.drawn = Some(Instant::now());
    }

    /// Makes room for other output, until the next step.
    pub fn erase(&mut self) {
        if self.drawn.take().is_some() {
            draw("");
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.erase();
    }
}

/// Clears the cursor's line, writes `text` without wrapping, and steps up so that the newline leads back.
fn draw(text: &str) {
    _ = io::stderr().write_all(format!("\r\x1b[K\x1b[?7l{text}\x1b[?7h\x1bM\n").as_bytes());
}
