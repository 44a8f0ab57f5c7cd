//! Who am I, and where are the others: PMI-1 or PMIx under a launcher, or a job of one rank without.
#![forbid(unsafe_code)]

mod client;
mod inspection;
mod launcher;
mod origin;
mod pmix;
pub mod wire;

use std::collections::BTreeMap;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

pub use client::Client;
pub use inspection::{INSPECT, Report};
pub use launcher::Launcher;
pub use origin::{Origin, PROGRAM_VARIABLE};
use pmix::Pmix;
pub use pmix::pmix_version;
use tagrail_sys::process;

use crate::base::{ContextId, Error, ErrorKind, Peer, Result, Settings, lock};

static KEEPS_LAUNCHER: AtomicBool = AtomicBool::new(false);
/// That of a process that has left its job and may come back.
static KEPT: Mutex<Option<Membership>> = Mutex::new(None);

/// The connection, the rank and the job's size.
type Membership = (Arc<dyn Launcher>, u32, u32);

/// Lets this process join its job again after it has left. It must call [`release_launcher`] as it exits.
pub fn keep_launcher() {
    KEEPS_LAUNCHER.store(true, Ordering::Relaxed);
}

/// Takes leave of a launcher that [`Boot::finalize`] has not told yet.
pub fn release_launcher() -> Result<()> {
    lock(&KEPT).take().filter(|kept| !kept.0.takes_back()).map_or(Ok(()), |kept| kept.0.finalize())
}

/// This process's place in its job.
#[derive(Debug)]
pub struct Boot {
    rank: Peer,
    size: u32,
    launcher: Option<Arc<dyn Launcher>>,
    /// The records that need no launcher: this rank's, and that of its partner in a pair.
    records: Mutex<BTreeMap<Peer, Vec<u8>>>,
}

impl Boot {
    /// Joins the job. Under a launcher a process can do so only once, unless it keeps the launcher.
    pub fn start() -> Result<Self> {
        static JOINED: AtomicBool = AtomicBool::new(false);
        let (launcher, rank, size): (Option<Arc<dyn Launcher>>, _, _) = match Origin::find(|name| {
            std::env::var(name).ok()
        })? {
            Origin::Alone => (None, 0, 1),
            _ if JOINED.swap(true, Ordering::Relaxed) => {
                let twice = || Error::new(ErrorKind::State, "this process has joined its job once already");
                let (client, rank, size) = lock(&KEPT).take().ok_or_else(twice)?;
                client.come_back()?;
                (Some(client), rank, size)
            }
            Origin::Socket { descriptor, rank, size } => {
                let socket = process::inherited_socket(descriptor).map_err(|cause| {
                    let message = format!(
                        "PMI_FD={descriptor} is not the launcher's socket: {cause}; a wrapper must leave it \
                         open, and a program that a rank starts needs PMI_FD and PMI_SIZE unset"
                    );
                    Error::new(ErrorKind::Launcher, message)
                })?;
                (Some(Arc::new(Client::over(socket)?)), rank, size)
            }
            Origin::Port { address, id } => {
                let (client, rank, size) = Client::dial(&address, id)?;
                (Some(Arc::new(client)), rank, size)
            }
            Origin::Pmix => {
                let (client, rank, size) = Pmix::connect()?;
                (Some(Arc::new(client)), rank, size)
            }
        };
        if rank >= size || size > ContextId::MAX_RANKS {
            let most = ContextId::MAX_RANKS;
            let message =
                format!("the launcher calls this rank {rank} of {size}; a job has 1 to {most} ranks");
            return Err(Error::new(ErrorKind::Launcher, message));
        }
        if launcher.is_some() {
            // Output goes to a pipe, where C would hold it back and lose it if the job is killed.
            process::buffer_c_output_by_line();
        }
        Ok(Self { rank: Peer(rank), size, launcher, records: Mutex::default() })
    }

    /// One of two processes that have exchanged their `records` by other means.
    pub fn pair(rank: Peer, records: [Vec<u8>; 2]) -> Self {
        Self { rank, size: 2, launcher: None, records: Mutex::new((0..).map(Peer).zip(records).collect()) }
    }

    /// This process's rank.
    pub fn rank(&self) -> Peer {
        self.rank
    }

    /// How many ranks the job has.
    pub fn size(&self) -> u32 {
        self.size
    }

    /// Which of the job's programs this rank runs; 0 if neither [`PROGRAM_VARIABLE`] nor the launcher says.
    pub fn program(&self) -> u32 {
        let given = std::env::var(PROGRAM_VARIABLE).ok().and_then(|number| number.trim().parse().ok());
        given.or_else(|| self.launcher.as_ref()?.program().ok()).unwrap_or(0)
    }

    /// Whether the launcher says that all ranks are on this machine. `TAGRAIL_NODE` may still part them.
    pub fn is_one_node(&self) -> bool {
        self.size == 1 || self.launcher.as_ref().is_some_and(|launcher| launcher.is_one_node())
    }

    /// A socket that is only to be watched for `RDHUP`: before `finalize`, that means the launcher has died.
    pub fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.launcher.as_deref().map(AsFd::as_fd)
    }

    /// Becomes readable when the launcher wants a [`report`](Self::report).
    pub fn inspection(&self) -> Option<BorrowedFd<'_>> {
        self.launcher.as_ref()?.inspection()
    }

    /// Answers the launcher.
    pub fn report(&self, report: Report) {
        if let Some(socket) = self.inspection() {
            report.answer(socket);
        }
    }

    /// Whether this rank has another network namespace than its launcher, and so perhaps than other ranks.
    pub fn has_own_network(&self) -> bool {
        self.descriptor().is_some_and(tagrail_sys::socket::is_of_another_network)
    }

    /// Raises a flag, which all ranks see after the next barrier. Any number of them may raise it.
    pub fn raise(&self, flag: &str) {
        self.launcher.iter().for_each(|launcher| launcher.raise(flag));
    }

    /// Whether any rank has raised `flag`.
    pub fn is_raised(&self, flag: &str) -> Result<bool> {
        self.launcher.as_ref().map_or(Ok(false), |launcher| launcher.is_raised(flag))
    }

    /// Forgets all records and flags, so that new ones can be published. All ranks call it.
    pub fn start_over(&self) {
        self.launcher.iter().for_each(|launcher| launcher.start_over());
    }

    /// Publishes this rank's one record. Others can fetch it after the next barrier.
    pub fn publish(&self, record: &[u8]) -> Result<()> {
        lock(&self.records).insert(self.rank, record.to_vec());
        self.launcher.as_ref().map_or(Ok(()), |launcher| launcher.publish(self.rank, record))
    }

    /// Waits, asleep, until every rank has called it. Meanwhile `fetch` on another thread may wait too.
    pub fn barrier(&self) -> Result<()> {
        self.launcher.as_deref().map_or(Ok(()), Launcher::barrier)
    }

    /// The record that `peer` published.
    pub fn fetch(&self, peer: Peer) -> Result<Vec<u8>> {
        let known = lock(&self.records).get(&peer).cloned();
        match (known, &self.launcher) {
            (Some(record), _) => Ok(record),
            (_, Some(launcher)) if peer.0 < self.size => launcher.fetch(peer).map_err(|cause| {
                Error::new(cause.kind(), format!("cannot learn the address of {peer}: {cause}"))
            }),
            _ => Err(Error::new(ErrorKind::Rank, format!("{peer} has published no address"))),
        }
    }

    /// Tells the launcher that this rank may now exit.
    pub fn finalize(&self) -> Result<()> {
        let Some(launcher) = &self.launcher else { return Ok(()) };
        let keeps = KEEPS_LAUNCHER.load(Ordering::Relaxed);
        *lock(&KEPT) = keeps.then(|| (launcher.clone(), self.rank.0, self.size));
        if keeps && !launcher.takes_back() { Ok(()) } else { launcher.finalize() }
    }

    /// Ends the whole job, with `code` as its exit status.
    pub fn abort(&self, code: i32) -> ! {
        // Hydra drops the output that it has not read when it hears of the abort.
        process::flush_output();
        let status = exit_status(code);
        if let Some(launcher) = &self.launcher {
            // If the launcher is gone, there is no job left to end.
            _ = launcher.abort(status);
        }
        process::exit_now(status)
    }
}

/// The exit status for an abort with `code`: its low byte, unless that would turn a failure into success.
pub fn exit_status(code: i32) -> u8 {
    (code as u8).max(u8::from(code != 0))
}

/// Equal for the processes that can reach each other's abstract sockets, and so share memory: those of one
/// kernel boot, network namespace and `TAGRAIL_NODE`.
pub fn node_identity(settings: &Settings) -> Result<u64> {
    const BOOT: &str = "/proc/sys/kernel/random/boot_id";
    const NETWORK: &str = "/proc/self/ns/net";
    let boot = std::fs::read(BOOT).map_err(|cause| Error::system(&format!("read {BOOT}"), cause))?;
    let network =
        rustix::fs::stat(NETWORK).map_err(|cause| Error::system(&format!("read {NETWORK}"), cause))?;
    let name = settings.node.as_deref().unwrap_or_default();
    // FNV-1a, which unlike the standard hashers is the same for ranks from different compilers.
    let bytes = boot.into_iter().chain(network.st_ino.to_le_bytes()).chain(name.bytes());
    Ok(bytes.fold(0xcbf2_9ce4_8422_2325, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)))
}
