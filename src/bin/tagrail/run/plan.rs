//! Settles everything about a job that can be known before a process starts.

use std::path::PathBuf;

use rustix::thread::CpuSet;
use tagrail::base::ContextId;
use tagrail::hardware::{Level, Machine, cpu_list};

use super::environment::{self, Environment};
use super::flags::count;
use super::job::{Job, Program, Reader};
use super::{Failure, hosts, tell};

/// A program, ready to start.
pub struct Launch<'a> {
    pub program: &'a Program,
    pub executable: PathBuf,
    pub environment: Environment,
}

/// What one rank runs, and where.
pub struct Seat {
    /// An index into [`Plan::launches`].
    pub launch: usize,
    /// `None` if it is not bound.
    pub processors: Option<CpuSet>,
}

/// A job, ready to start.
pub struct Plan<'a> {
    pub launches: Vec<Launch<'a>>,
    pub seats: Vec<Seat>,
    /// The rank that gets standard input.
    pub reader: Option<usize>,
}

impl<'a> Plan<'a> {
    /// Refuses a job of more than `most_ranks`, for which descriptors would run out.
    pub fn new(job: &'a Job, most_ranks: u64) -> Result<Self, Failure> {
        hosts::require_one_node(job)?;
        let launches: Vec<_> =
            job.programs.iter().map(|program| prepare(job, program)).collect::<Result<_, _>>()?;
        let machine = Machine::this(&job.placement).map_err(|error| error.to_string())?;
        let counts = match &job.programs[..] {
            [only] => vec![only.ranks.unwrap_or_else(|| default_ranks(job, &machine))],
            several => several.iter().map(|program| program.ranks.unwrap_or(1)).collect(),
        };
        let size = check_size(job, counts.iter().map(|&ranks| u64::from(ranks)).sum(), most_ranks)?;
        let reader = match job.reader {
            Reader::FirstRank => Some(0),
            Reader::Rank(rank) if rank < size => Some(rank as usize),
            Reader::Rank(rank) => return Err(format!("--stdin {rank}: the last rank is {}", size - 1).into()),
            Reader::Nobody => None,
        };

        let threads = launches.iter().filter_map(|launch| environment::threads(&launch.environment)).max();
        let places =
            machine.place(&job.placement, size, threads.unwrap_or(1)).map_err(|error| error.to_string())?;
        let owners = counts.iter().enumerate().flat_map(|(launch, &ranks)| (0..ranks).map(move |_| launch));
        let mut seats = Vec::new();
        for (launch, place) in owners.zip(&places) {
            if job.report_bindings {
                tell(format_args!("rank {} runs on CPUs {}", seats.len(), cpu_list(place)));
            }
            let fits = place.last_set().is_some_and(|last| usize::from(last) < CpuSet::MAX_CPU);
            let processors = (fits && place != machine.allowed()).then(|| {
                let mut set = CpuSet::new();
                place.iter_set().for_each(|processor| set.set(processor.into()));
                set
            });
            seats.push(Seat { launch, processors });
        }
        Ok(Self { launches, seats, reader })
    }
}

fn prepare<'a>(job: &Job, program: &'a Program) -> Result<Launch<'a>, Failure> {
    if let Some(directory) = program.directory.as_ref().filter(|directory| !directory.is_dir()) {
        return Err(format!("-wdir: {} is not a directory", directory.display()).into());
    }
    let environment = environment::build(job, program)?;
    let executable = environment::find_executable(program, &environment).ok_or_else(|| {
        let name = program.command[0].display();
        Failure::new(127, format!("cannot find the program {name}, on PATH or in the working directory"))
    })?;
    Ok(Launch { program, executable, environment })
}

fn default_ranks(job: &Job, machine: &Machine) -> u32 {
    let has_slots = job.hosts.len() > 1 || job.hosts.iter().any(|host| host.slots.is_some());
    let slots = job.hosts.iter().map(|host| host.slots.unwrap_or(1)).fold(0, u32::saturating_add);
    let by_parts = job.placement.ranks_per_part.map(|_| machine.capacity(&job.placement));
    job.ranks_per_node
        .or(by_parts)
        .or(has_slots.then_some(slots))
        .or_else(|| count(&std::env::var("SLURM_NTASKS").ok()?).ok().filter(|_| job.hosts.is_empty()))
        .unwrap_or_else(|| machine.capacity(&job.placement))
}

fn check_size(job: &Job, size: u64, most_ranks: u64) -> Result<u32, String> {
    if size > ContextId::MAX_RANKS.into() {
        return Err(format!("a job has at most {} ranks, not {size}", ContextId::MAX_RANKS));
    }
    if size > most_ranks {
        return Err(format!(
            "the limit on open files allows {most_ranks} ranks, not {size}; raise it with ulimit -Hn"
        ));
    }
    let per_node = job.placement.ranks_per_part.filter(|_| job.placement.map_by == Some(Level::Machine));
    if let Some(per_node) = job.ranks_per_node.or(per_node).filter(|&per_node| size > per_node.into()) {
        tell(format_args!("all {size} ranks run on this node, though {per_node} per node were asked for"));
    }
    Ok(size as u32)
}
