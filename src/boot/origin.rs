//! Tells from the environment what started this process.

use std::os::fd::RawFd;

use super::launcher::failure;
use crate::base::Result;

/// Slurm numbers its own steps, such as the batch script, from here on.
const FIRST_SPECIAL_STEP: u32 = 0xffff_fff0;

/// Gives a rank the number of its program, which `srun --multi-prog` does not.
pub const PROGRAM_VARIABLE: &str = "MPI_APPNUM";

/// How to reach the launcher.
#[derive(Debug, PartialEq, Eq)]
pub enum Origin {
    /// It handed down a connected socket.
    Socket {
        /// `PMI_FD`
        descriptor: RawFd,
        /// `PMI_RANK`
        rank: u32,
        /// `PMI_SIZE`
        size: u32,
    },
    /// It listens on a TCP port.
    Port {
        /// `PMI_PORT`
        address: String,
        /// `PMI_ID`
        id: u32,
    },
    /// It serves PMIx.
    Pmix,
    /// There is none, and the job has one rank.
    Alone,
}

impl Origin {
    /// Reads the environment through `variable`. One of several tasks that has no way to the others is an error,
    /// since each would run as a job of its own.
    pub fn find(variable: impl Fn(&str) -> Option<String>) -> Result<Self> {
        let number = |name: &str| variable(name).and_then(|value| value.trim().parse::<u32>().ok());
        let needed = |name: &str| {
            number(name).ok_or_else(|| {
                let value = variable(name).map_or("unset".into(), |value| format!("`{value}`"));
                failure(format!("the launcher must set {name} to a number, but it is {value}"))
            })
        };
        // Slurm hangs up once the first program in a shell from `srun --pty` has finalized.
        let is_slurms = ["SLURM_PTY_PORT", "PMI_JOBID"].into_iter().all(|name| variable(name).is_some());
        if is_slurms && number("PMI_SIZE") == Some(1) && variable("MPI_LOCALNRANKS").is_none() {
            return Ok(Self::Alone);
        }
        if variable("PMI_FD").is_some() {
            let descriptor = needed("PMI_FD")?.cast_signed();
            return Ok(Self::Socket { descriptor, rank: needed("PMI_RANK")?, size: needed("PMI_SIZE")? });
        }
        if let Some(address) = variable("PMI_PORT") {
            return Ok(Self::Port { address, id: needed("PMI_ID")? });
        }

        // A batch script has SLURM_NTASKS too, though it runs only once.
        let step = number("SLURM_STEP_ID").or_else(|| number("SLURM_STEPID"));
        let in_step = step.is_some_and(|step| step < FIRST_SPECIAL_STEP);
        let counts = ["OMPI_COMM_WORLD_SIZE", "MV2_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"];
        let mut counts = counts.into_iter().chain(in_step.then_some("SLURM_NTASKS"));
        match (variable("PMIX_NAMESPACE"), counts.find_map(|name| Some((name, number(name)?)))) {
            // It may be a shell from `srun --pty`, whose programs cannot all join as the one task.
            (Some(job), _) if job.starts_with("slurm.") && number("SLURM_STEP_NUM_TASKS") == Some(1) => {
                Ok(Self::Alone)
            }
            (Some(_), _) => Ok(Self::Pmix),
            (None, Some((name, tasks @ 2..))) => Err(failure(format!(
                "this is one of {tasks} tasks ({name}), but their launcher offers neither PMI-1 nor PMIx; start \
                 them with `srun --mpi=pmi2`, `srun --mpi=pmix`, `mpiexec` or `prterun`"
            ))),
            (None, _) => Ok(Self::Alone),
        }
    }
}
