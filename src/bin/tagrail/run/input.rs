//! Gives our standard input to one rank, and an empty one to the others.
//!
//! A file or pipe is simply shared. A terminal is copied, since only its foreground process group may read it.

use std::fs::File;
use std::io::{self, IsTerminal, PipeReader, PipeWriter};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use rustix::io::Errno;

/// How often a job in the background tries the terminal again.
const RETRY_PERIOD: Duration = Duration::from_millis(100);

/// Every rank's standard input.
pub struct Input {
    reader: Option<usize>,
    empty: File,
    copy: Option<PipeReader>,
    /// The other end of that, until the copying starts.
    feed: Option<PipeWriter>,
    /// Where a file stood at first.
    start: Option<u64>,
}

impl Input {
    pub fn new(reader: Option<usize>) -> io::Result<Self> {
        let (copy, feed) =
            (reader.is_some() && io::stdin().is_terminal()).then(io::pipe).transpose()?.unzip();
        let start = rustix::fs::tell(io::stdin()).ok();
        Ok(Self { reader, empty: File::open("/dev/null")?, copy, feed, start })
    }

    /// What `rank` reads; `None` for our own input.
    pub fn of(&self, rank: usize) -> Option<BorrowedFd<'_>> {
        if self.reader == Some(rank) { self.copy.as_ref().map(AsFd::as_fd) } else { Some(self.empty.as_fd()) }
    }

    /// Lets a job that starts again read a file again.
    pub fn rewind(&self) -> io::Result<()> {
        self.start
            .map(|start| rustix::fs::seek(io::stdin(), rustix::fs::SeekFrom::Start(start)))
            .transpose()?;
        Ok(())
    }

    /// Call it after the ranks have started: with a second thread, the table of descriptors grows slowly.
    pub fn start_copying(&mut self) -> io::Result<()> {
        let Some(mut pipe) = self.feed.take() else { return Ok(()) };
        let copy = move || {
            // With SIGTTIN blocked, reading fails so for as long as we are in the background.
            let is_background = |cause: io::Error| Errno::from_io_error(&cause) == Some(Errno::IO);
            while io::copy(&mut io::stdin(), &mut pipe).is_err_and(is_background) {
                std::thread::sleep(RETRY_PERIOD);
            }
        };
        std::thread::Builder::new().spawn(copy).map(drop)
    }
}
