//! The rank's end of PMIx, as PRRTE and `srun --mpi=pmix` serve it.

use std::ffi::CString;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Mutex;

use tagrail_sys::pmix::{Library, SONAME, Session, WHOLE_JOB};

use super::launcher::{Launcher, await_kill, failure};
use crate::base::{Peer, Result, lock};

/// A connection to the launcher.
#[derive(Debug)]
pub struct Pmix {
    session: Session,
    size: u32,
    is_one_node: bool,
    round: Mutex<Round>,
}

#[derive(Debug, Default)]
struct Round {
    /// A key can be put only once, so each round has its own.
    number: u32,
    /// Those that this rank has raised.
    flags: Vec<String>,
    barriers: u32,
}

impl Pmix {
    /// Connects, and learns the rank and the job's size.
    pub fn connect() -> Result<(Self, u32, u32)> {
        let library = find_library()?;
        let version = library.version();
        let refused = |cause| {
            failure(format!(
                "cannot join the job through {version}: {cause}; put the launcher's own libpmix first on \
                 LD_LIBRARY_PATH, or unset PMIX_NAMESPACE if no launcher started this process"
            ))
        };
        let session = Session::start(library).map_err(refused)?;
        let (rank, size) = (session.rank(), session.number(WHOLE_JOB, "pmix.job.size").map_err(refused)?);
        let is_one_node = session.number(WHOLE_JOB, "pmix.local.size").is_ok_and(|here| here == size);
        Ok((Self { session, size, is_one_node, round: Mutex::default() }, rank, size))
    }

    fn record_key(&self) -> String {
        format!("tagrail{}-record", lock(&self.round).number)
    }

    fn flags_key(&self) -> String {
        let round = lock(&self.round);
        format!("tagrail{}-flags-{}", round.number, round.barriers)
    }
}

impl Launcher for Pmix {
    fn is_one_node(&self) -> bool {
        self.is_one_node
    }

    fn program(&self) -> Result<u32> {
        self.session.number(self.session.rank(), "pmix.appnum").map_err(failure)
    }

    fn publish(&self, _: Peer, record: &[u8]) -> Result<()> {
        self.session.put(&self.record_key(), record).map_err(failure)
    }

    fn fetch(&self, peer: Peer) -> Result<Vec<u8>> {
        self.session.bytes(peer.0, &self.record_key()).map_err(failure)
    }

    fn raise(&self, flag: &str) {
        lock(&self.round).flags.push(flag.into());
    }

    fn is_raised(&self, flag: &str) -> Result<bool> {
        let key = self.flags_key();
        for rank in 0..self.size {
            let flags = self.session.bytes(rank, &key).map_err(failure)?;
            if String::from_utf8_lossy(&flags).lines().any(|raised| raised == flag) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn barrier(&self) -> Result<()> {
        let flags = {
            let mut round = lock(&self.round);
            round.barriers += 1;
            round.flags.join("\n") + "\n"
        };
        // Every rank puts its list each time, even an empty one. A server may wait for a key that is absent,
        // and Slurm's fence with no data lets a node go on before the others have come.
        self.session.put(&self.flags_key(), flags.as_bytes()).map_err(failure)?;
        self.session.fence().map_err(|cause| failure(format!("a rank or the launcher is lost: {cause}")))
    }

    fn start_over(&self) {
        let mut round = lock(&self.round);
        *round = Round { number: round.number + 1, ..Round::default() };
    }

    fn finalize(&self) -> Result<()> {
        self.session.finalize().map_err(failure)
    }

    fn abort(&self, status: u8) -> Result<()> {
        // PRRTE may leave the ranks of other nodes running if this one exits before it is killed.
        self.session.abort(status).map(|()| await_kill()).map_err(failure)
    }
}

impl AsFd for Pmix {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.session.as_fd()
    }
}

/// The PMIx library that a rank would use, as it describes itself.
pub fn pmix_version() -> Result<String> {
    find_library().map(|library| library.version())
}

/// The loader's choice, or else the launcher's, since PRRTE often brings a copy that is on no search path.
fn find_library() -> Result<Library> {
    Library::open(SONAME).or_else(|cause| {
        launchers_library().and_then(|path| Library::open(&path).ok()).ok_or_else(|| {
            failure(format!(
                "cannot load PMIx: {cause}; add its directory to LD_LIBRARY_PATH, or start the job with \
                 `srun --mpi=pmi2` or `mpiexec.hydra`"
            ))
        })
    })
}

/// The path of the copy that the nearest ancestor has loaded, among those of this user.
fn launchers_library() -> Option<CString> {
    let read = |process: &str, file| std::fs::read_to_string(format!("/proc/{process}/{file}")).ok();
    let parent = |process: &String| {
        Some(read(process, "status")?.lines().find_map(|line| line.strip_prefix("PPid:"))?.trim().to_owned())
    };
    std::iter::successors(parent(&"self".into()), parent).find_map(|process| {
        let maps = read(&process, "maps")?;
        let line = maps.lines().find(|line| line.contains("/libpmix.so"))?;
        CString::new(&line[line.find('/')?..]).ok()
    })
}
