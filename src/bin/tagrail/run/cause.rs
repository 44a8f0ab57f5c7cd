//! Why a job failed: what the user is told, and the exit status.

use std::time::Duration;

use rustix::process::Signal;
use tagrail_sys::process::describe_signal;

use super::Failure;
use super::server::Ending;

/// What a rank did.
pub enum Deed {
    Killed(i32),
    Exited(u8),
    /// It exited with status 0 after joining.
    Unfinalized,
    /// It exited with status 0 while others wait for it to join.
    Absent,
    /// It joined and is gone, but its exit status is not known, or not yet.
    Vanished,
    WantsTerminal,
    Requested(Ending),
}

/// Why a job failed.
pub enum Cause {
    Rank(usize, Deed),
    Interrupted(Signal),
    TimedOut(Duration),
}

impl Cause {
    /// Whether this explains the failure better than `earlier`. A rank's peers may notice its death, and
    /// fail, before the kernel tells us of it.
    pub fn supersedes(&self, earlier: &Self) -> bool {
        match (self, earlier) {
            (_, Self::Rank(_, Deed::Killed(_) | Deed::Requested(Ending::Violation(_)))) => false,
            (Self::Rank(rank, _), Self::Rank(same, Deed::Vanished)) if rank == same => true,
            (Self::Rank(rank, Deed::Killed(_)), Self::Rank(other, _)) => rank != other,
            _ => false,
        }
    }
}

impl From<Cause> for Failure {
    fn from(cause: Cause) -> Self {
        let signal =
            |number: i32| (128 + number as u8, format!("signal {number} ({})", describe_signal(number)));
        let (rank, deed) = match cause {
            Cause::Rank(rank, deed) => (rank, deed),
            Cause::Interrupted(interruption) => {
                let (status, name) = signal(interruption.as_raw());
                return Self::new(status, format!("the job was ended by {name}"));
            }
            Cause::TimedOut(limit) => {
                let limit = humantime::format_duration(limit);
                return Self::new(124, format!("the job was ended by its timeout of {limit}"));
            }
        };
        let (status, what) = match deed {
            Deed::Killed(number) => {
                let (status, name) = signal(number);
                (status, format!("was killed by {name}"))
            }
            Deed::Exited(status) => (status, format!("exited with status {status}")),
            Deed::Unfinalized => (1, "exited without finalizing; call MPI_Finalize first".into()),
            Deed::Absent => (1, "exited while the other ranks wait for it to initialize".into()),
            Deed::Vanished => (1, "ended without finalizing".into()),
            Deed::WantsTerminal => {
                (1, "tried to use the terminal; ranks have only standard input and output".into())
            }
            Deed::Requested(Ending::Abort { code, status }) => {
                (status, format!("aborted the job with code {code}"))
            }
            Deed::Requested(Ending::Violation(why)) => (1, format!("cannot be served: {why}")),
        };
        Self::new(status, format!("rank {rank} {what}"))
    }
}
