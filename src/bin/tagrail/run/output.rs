//! Carries the ranks' output to ours in whole lines.
//!
//! It runs on a thread of its own, so that a reader who stalls delays neither PMI nor the end of a job.

use std::io::{self, PipeReader, PipeWriter, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;

/// An unfinished line is shown after this long, since it may be a prompt.
const PROMPT_DELAY: Duration = Duration::from_millis(100);
/// Other ranks wait this long for a line that is partly shown, and then start a new one.
const LINE_PATIENCE: Duration = Duration::from_secs(1);
/// A stream with this much waiting is not read, which slows its rank to the reader's pace.
const MAX_PENDING_BYTES: usize = 1 << 20;
const READ_BYTES: usize = 1 << 16;

/// One of a rank's outputs.
struct Stream {
    rank: usize,
    /// An index into [`Output::sinks`].
    sink: usize,
    /// `None` after its end.
    pipe: Option<PipeReader>,
    pending: Vec<u8>,
    last_read: Instant,
}

/// One of our outputs.
struct Sink {
    descriptor: BorrowedFd<'static>,
    /// The rank whose line is partly written, and until when others wait for the rest.
    open_line: Option<(usize, Instant)>,
    failure: Option<Errno>,
}

/// Every rank's output.
pub struct Output {
    streams: Vec<Stream>,
    sinks: Vec<Sink>,
    tagged: bool,
}

impl Output {
    pub fn new(tagged: bool, merged: bool) -> Self {
        let ours = [rustix::stdio::stdout(), rustix::stdio::stderr()];
        let [output, errors] =
            ours.map(|file| rustix::fs::fstat(file).map(|stat| (stat.st_dev, stat.st_ino)));
        // When both go to one place, one pipe keeps a rank's lines in order.
        let count = if merged || output == errors { 1 } else { 2 };
        let sinks =
            ours[..count].iter().map(|&descriptor| Sink { descriptor, open_line: None, failure: None });
        Self { streams: Vec::new(), sinks: sinks.collect(), tagged }
    }

    /// Standard output and standard error for `rank`.
    pub fn add(&mut self, rank: usize) -> io::Result<(PipeWriter, PipeWriter)> {
        let is_merged = self.sinks.len() == 1;
        let mut open = |sink| {
            let (pipe, writer) = io::pipe()?;
            self.streams.push(Stream {
                rank,
                sink,
                pipe: Some(pipe),
                pending: Vec::new(),
                last_read: Instant::now(),
            });
            io::Result::Ok(writer)
        };
        let output = open(0)?;
        let errors = if is_merged { output.try_clone()? } else { open(1)? };
        Ok((output, errors))
    }

    /// Forwards until every stream has ended. Once `stop` is readable, each ends with what its pipe holds.
    /// Returns whether standard error is left in the middle of a line.
    pub fn forward(mut self, stop: impl AsFd) -> io::Result<bool> {
        while !self.streams.is_empty() {
            self.read(stop.as_fd())?;
            let now = Instant::now();
            for stream in &mut self.streams {
                stream.pass_on(&mut self.sinks[stream.sink], self.tagged, now);
            }
            // Dropping a pipe gives its rank the SIGPIPE that it would get without us.
            self.streams.retain(|stream| {
                self.sinks[stream.sink].failure.is_none()
                    && (stream.pipe.is_some() || !stream.pending.is_empty())
            });
        }
        match self.sinks.iter().filter_map(|sink| sink.failure).find(|&cause| cause != Errno::PIPE) {
            Some(cause) => Err(cause.into()),
            None => Ok(self.sinks.last().is_some_and(|sink| sink.open_line.is_some())),
        }
    }

    fn read(&mut self, stop: BorrowedFd<'_>) -> io::Result<()> {
        let has_room = |stream: &Stream| stream.pipe.is_some() && stream.pending.len() < MAX_PENDING_BYTES;
        let pipes =
            self.streams.iter().filter(|stream| has_room(stream)).filter_map(|stream| stream.pipe.as_ref());
        let mut watched: Vec<_> = pipes.map(|pipe| PollFd::new(pipe, PollFlags::IN)).collect();
        if self.streams.iter().any(|stream| stream.pipe.is_some()) {
            watched.push(PollFd::new(&stop, PollFlags::IN));
        }
        let is_waiting = self.streams.iter().any(|stream| !stream.pending.is_empty());
        let tick = rustix::event::Timespec { tv_sec: 0, tv_nsec: 10_000_000 };
        rustix::io::retry_on_intr(|| poll(&mut watched, is_waiting.then_some(&tick)))?;

        let mut ready: Vec<bool> = watched.iter().map(|file| !file.revents().is_empty()).collect();
        let is_stopping = ready.pop().unwrap_or_default();
        let mut ready = ready.into_iter();
        for stream in &mut self.streams {
            if has_room(stream) && ready.next() == Some(true) || is_stopping {
                stream.read(is_stopping)?;
            }
        }
        Ok(())
    }
}

impl Stream {
    fn read(&mut self, is_last: bool) -> io::Result<()> {
        let Some(pipe) = &self.pipe else { return Ok(()) };
        let held = rustix::io::ioctl_fionread(pipe)? as usize;
        if held > 0 {
            self.pending.reserve(if is_last { held } else { held.min(READ_BYTES) });
            rustix::io::read(pipe, rustix::buffer::spare_capacity(&mut self.pending))?;
            self.last_read = Instant::now();
        }
        if held == 0 || is_last {
            self.pipe = None;
        }
        Ok(())
    }

    fn pass_on(&mut self, sink: &mut Sink, tagged: bool, now: Instant) {
        let (is_ours, is_foreign) = match sink.open_line {
            Some((rank, _)) if rank == self.rank => (true, false),
            Some((_, until)) if now < until => return,
            line => (false, line.is_some()),
        };
        let is_due = self.pipe.is_none() || now >= self.last_read + PROMPT_DELAY;
        let bytes = match self.pending.iter().rposition(|&byte| byte == b'\n') {
            Some(last) if self.pipe.is_some() => last + 1,
            _ if is_ours || is_due || self.pending.len() >= MAX_PENDING_BYTES => self.pending.len(),
            _ => 0,
        };
        if let Some(&last) = self.pending[..bytes].last() {
            let mut text = Vec::from_iter(is_foreign.then_some(b'\n'));
            for (number, line) in self.pending[..bytes].split_inclusive(|&byte| byte == b'\n').enumerate() {
                if tagged && (number > 0 || !is_ours) {
                    _ = write!(text, "[{}] ", self.rank);
                }
                text.extend_from_slice(line);
            }
            sink.failure = sink.failure.or_else(|| write_all(sink.descriptor, &text).err());
            self.pending.drain(..bytes);
            // More of a line earns more patience only when it comes in bulk, so that dots starve no one.
            let renewed = (self.rank, Instant::now() + LINE_PATIENCE);
            let kept = sink.open_line.filter(|_| is_ours && bytes < rustix::pipe::PIPE_BUF);
            sink.open_line = (last != b'\n').then(|| kept.unwrap_or(renewed));
        }
        if self.pipe.is_none()
            && let Some((rank, until)) = &mut sink.open_line
            && *rank == self.rank
        {
            *until = now;
        }
    }
}

/// Writes also to a descriptor that whoever shares it has made nonblocking.
fn write_all(descriptor: BorrowedFd<'_>, mut bytes: &[u8]) -> Result<(), Errno> {
    while !bytes.is_empty() {
        match rustix::io::write(descriptor, bytes) {
            Ok(written) => bytes = &bytes[written..],
            Err(Errno::AGAIN | Errno::INTR) => {
                _ = poll(&mut [PollFd::new(&descriptor, PollFlags::OUT)], None)
            }
            Err(cause) => return Err(cause),
        }
    }
    Ok(())
}
