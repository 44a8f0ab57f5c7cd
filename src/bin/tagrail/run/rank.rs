//! One rank's process and its PMI socket.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use rustix::net::SendFlags;
use rustix::process::{Pid, Rlimit, Signal};
use tagrail::boot::wire::{Decoder, MAX_LINE_BYTES};
use tagrail_sys::process::{Signals, WithSender};
use tagrail_sys::spawn::{Child, Tether};

use super::environment;
use super::output::Output;
use super::plan::Plan;

/// The socket, two pipes of output, the tether, `speaker` and `inspection`.
pub const DESCRIPTORS_PER_RANK: u64 = 6;

/// A started rank. Dropping it kills what is left of its process group.
pub struct Rank {
    /// Leads the rank's process group; `None` once reaped, when the number may be another's.
    pub leader: Option<Pid>,
    pub socket: Option<UnixStream>,
    pub requests: Decoder,
    /// A pidfd of the process that joined the job, if that is a wrapper's child.
    pub speaker: Option<OwnedFd>,
    pub tether: Option<Tether>,
    /// Where a Tagrail program is asked for a [`Report`](tagrail::boot::Report).
    pub inspection: Option<OwnedFd>,
}

impl Rank {
    /// Starts `rank` with `input` as its standard input, or with ours.
    pub fn start(
        plan: &Plan,
        rank: usize,
        input: Option<BorrowedFd<'_>>,
        output: &mut Output,
        signals: &Signals,
        descriptor_limit: Rlimit,
    ) -> io::Result<Self> {
        let seat = &plan.seats[rank];
        let launch = &plan.launches[seat.launch];
        let (ours, theirs) = UnixStream::pair()?;
        rustix::net::sockopt::set_socket_passcred(&ours, true)?;
        let (stdout, stderr) = output.add(rank)?;
        let mut identity = environment::identity(theirs.as_raw_fd(), rank, plan.seats.len());
        identity.extend(seat.node.clone());
        let child = Child {
            executable: &launch.executable,
            arguments: &launch.arguments,
            variables: [&launch.variables, &identity],
            directory: launch.directory.as_deref(),
            input,
            output: stdout.as_fd(),
            errors: stderr.as_fd(),
            socket: theirs.as_fd(),
            processors: seat.processors.as_ref(),
            descriptor_limit,
            signals,
        };
        let (leader, tether) = child.spawn()?;
        Ok(Self {
            leader: Some(leader),
            socket: Some(ours),
            requests: Decoder::new(MAX_LINE_BYTES),
            speaker: None,
            tether: Some(tether),
            inspection: None,
        })
    }

    /// Signals the rank and whatever it has started.
    pub fn signal(&self, signal: Signal) {
        if let Some(leader) = self.leader {
            // A rank that has moved to another group still gets the signal itself.
            _ = rustix::process::kill_process_group(leader, signal)
                .or_else(|_| rustix::process::kill_process(leader, signal));
        }
    }

    /// Reads what has come, and says which process sent it. The socket's end is an error.
    pub fn receive(&mut self) -> io::Result<Option<Pid>> {
        let socket = self.socket.as_ref().ok_or(io::ErrorKind::NotConnected)?;
        let mut reader = WithSender { socket: socket.as_fd(), sender: None, passed: None };
        if self.requests.fill(&mut reader)? {
            self.inspection = reader.passed.or(self.inspection.take());
            Ok(reader.sender)
        } else {
            Err(io::ErrorKind::UnexpectedEof.into())
        }
    }

    /// Returns false if the rank has left so much unread that these answers do not fit.
    pub fn send(&self, answers: &[u8]) -> bool {
        let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
        match self.socket.as_ref().map(|socket| rustix::net::send(socket, answers, flags)) {
            Some(Ok(sent)) => sent == answers.len(),
            Some(Err(cause)) => cause != rustix::io::Errno::AGAIN,
            None => true,
        }
    }
}

impl Drop for Rank {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
    }
}
