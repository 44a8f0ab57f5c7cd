//! `--placement`: a file says where each rank runs.

use std::ffi::CString;

use hwlocality::cpu::cpuset::CpuSet;
use tagrail::base::{Peer, Result};
use tagrail::hardware::{Machine, Placement, Policy};

use super::environment::c_string;
use super::flags::Parsed;
use super::hosts::{SRUN, command_for, is_this_machine, quote};
use super::job::Job;

pub struct Seating {
    cores: Vec<Option<(u32, u32)>>,
    /// For each rank the variable that names its node, if nodes are simulated.
    pub nodes: Vec<CString>,
}

impl Seating {
    /// That of `job`, if it names a file.
    pub fn read(job: &Job) -> Parsed<Option<Self>> {
        let Some(file) = &job.seating else {
            return if job.simulate_nodes {
                Err("--simulate-nodes needs --placement".into())
            } else {
                Ok(None)
            };
        };
        if job.placement != Policy::default() || !job.hosts.is_empty() {
            return Err(
                "--placement says where each rank runs; leave out the flags for hosts and binding".into()
            );
        }
        let read = Placement::read(file, |Placement(seats)| {
            let (simulated, real) =
                if job.simulate_nodes { (&seats[..], &[][..]) } else { (&[][..], &seats[..]) };
            let nodes =
                simulated.iter().map(|seat| c_string(format!("TAGRAIL_NODE={}", seat.host))).collect();
            let other =
                real.iter().find(|seat| !is_this_machine(seat.host)).map(|seat| seat.host.to_string());
            Ok((Self { cores: seats.iter().map(|seat| seat.cores).collect(), nodes }, other))
        });
        let (seating, other) = read.map_err(|error| error.to_string())?;
        let Some(other) = other else { return Ok(Some(seating)) };
        let (name, size) = (quote(&file.to_string_lossy()), seating.cores.len());
        let launcher =
            format!("SLURM_HOSTFILE={name} TAGRAIL_PLACEMENT={name} {SRUN} -m arbitrary --cpu-bind=none");
        let has_count = job.programs.iter().any(|program| program.ranks.is_some());
        let command = command_for(job, if has_count { launcher } else { format!("{launcher} -n {size}") });
        Err(format!(
            "`tagrail run` starts ranks on one node, but {other} is another host. Run this instead:\n    {command}\n\
             To try the placement on this machine, add --simulate-nodes"
        ))
    }

    /// The number of ranks of each program.
    pub fn counts(&self, job: &Job) -> Parsed<Vec<u32>> {
        let size = self.cores.len() as u32;
        let default = if job.programs.len() == 1 { size } else { 1 };
        let counts: Vec<u32> = job.programs.iter().map(|program| program.ranks.unwrap_or(default)).collect();
        match counts.iter().fold(0, |sum: u32, &ranks| sum.saturating_add(ranks)) {
            sum if sum == size => Ok(counts),
            sum => Err(format!("--placement places {size} ranks, but the job has {sum}")),
        }
    }

    /// The processors of each rank.
    pub fn places(&self, machine: &Machine) -> Result<Vec<CpuSet>> {
        let place = |(rank, cores): (u32, &Option<_>)| {
            cores.map_or_else(|| Ok(machine.allowed().clone()), |cores| machine.cores(Peer(rank), cores))
        };
        (0..).zip(&self.cores).map(place).collect()
    }
}
