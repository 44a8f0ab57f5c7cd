//! One rank's process and its PMI socket.

use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use rustix::net::SendFlags;
use rustix::process::{Pid, Rlimit, Signal};
use tagrail::boot::wire::Decoder;
use tagrail_sys::process::{self, Inheritance, Signals, Tether, WithSender};

use super::plan::Plan;
use super::streams::{self, Output};

/// The socket, two pipes of output, the tether and `speaker`.
pub const DESCRIPTORS_PER_RANK: u64 = 5;

/// A started rank. Dropping it kills what is left of its process group.
pub struct Rank {
    /// Leads the rank's process group; `None` once reaped, when the number may be another's.
    pub leader: Option<Pid>,
    pub socket: Option<UnixStream>,
    pub requests: Decoder,
    /// A pidfd of the process that joined the job, if that is a wrapper's child.
    pub speaker: Option<OwnedFd>,
    pub tether: Option<Tether>,
}

impl Rank {
    pub fn start(
        plan: &Plan<'_>,
        rank: usize,
        output: &mut Output,
        signals: &Signals,
        descriptor_limit: Rlimit,
    ) -> io::Result<Self> {
        let seat = &plan.seats[rank];
        let launch = &plan.launches[seat.launch];
        let (ours, theirs) = UnixStream::pair()?;
        rustix::net::sockopt::set_socket_passcred(&ours, true)?;
        let (stdout, stderr) = output.add(rank)?;
        let stdin = if plan.reader == Some(rank) { streams::input()? } else { Stdio::null() };

        let size = plan.seats.len();
        let identity = [
            ("PMI_FD", theirs.as_raw_fd() as usize),
            ("PMI_RANK", rank),
            ("PMI_SIZE", size),
            ("MPI_LOCALRANKID", rank),
            ("MPI_LOCALNRANKS", size),
        ];
        let mut command = Command::new(&launch.executable);
        command.arg0(&launch.program.command[0]).args(&launch.program.command[1..]);
        command.env_clear().envs(&launch.environment).envs(identity.map(|(name, n)| (name, n.to_string())));
        command.stdin(stdin).stdout(stdout).stderr(stderr);
        if let Some(directory) = &launch.program.directory {
            command.current_dir(directory).env("PWD", directory.canonicalize()?);
        }
        let inheritance =
            Inheritance { socket: theirs.into(), processors: seat.processors, descriptor_limit, signals };
        let (leader, tether) = process::spawn(command, inheritance)?;
        Ok(Self {
            leader: Some(leader),
            socket: Some(ours),
            requests: Decoder::default(),
            speaker: None,
            tether: Some(tether),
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
        let mut reader = WithSender { socket: socket.as_fd(), sender: None };
        if self.requests.fill(&mut reader)? {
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
