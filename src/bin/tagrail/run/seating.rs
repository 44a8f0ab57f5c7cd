//! `--placement`: a file says where each rank runs.

use std::ffi::CString;

use hwlocality::cpu::cpuset::CpuSet;
use tagrail::base::{Peer, Result};
use tagrail::hardware::{Machine, Placement, Policy};

use super::environment::c_string;
use super::flags::Parsed;
use super::hosts::is_this_machine;
use super::job::Job;

pub struct Seating {
    cores: Vec<Option<(u32, u32)>>,
    /// For each rank the variable that names its node, if nodes are simulated.
    pub nodes: Vec<CString>,
    /// One that is not this machine, unless nodes are simulated.
    pub other_host: Option<String>,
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
            let other_host =
                real.iter().find(|seat| !is_this_machine(seat.host)).map(|seat| seat.host.to_string());
            Ok(Self { cores: seats.iter().map(|seat| seat.cores).collect(), nodes, other_host })
        });
        read.map(Some).map_err(|error| error.to_string())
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
