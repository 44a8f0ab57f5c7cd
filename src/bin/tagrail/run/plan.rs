//! Settles everything about a job that can be known before a process starts.

use std::cell::LazyCell;
use std::ffi::{CString, OsStr};

use rustix::thread::CpuSet;
use tagrail::base::ContextId;
use tagrail::hardware::{Machine, affinity, cpu_list};

use super::environment::{self, c_string};
use super::flags::{Parsed, count};
use super::job::{Job, Program, Reader};
use super::seating::Seating;
use super::{Failure, hosts, tell};

/// A program, ready to start.
pub struct Launch {
    pub executable: CString,
    pub arguments: Vec<CString>,
    pub variables: Vec<CString>,
    pub directory: Option<CString>,
    threads: Option<u32>,
}

/// What one rank runs, and where.
pub struct Seat {
    /// An index into [`Plan::launches`].
    pub launch: usize,
    /// `None` if it is not bound.
    pub processors: Option<CpuSet>,
    /// The variable that names its simulated node.
    pub node: Option<CString>,
}

/// A job, ready to start.
pub struct Plan {
    pub launches: Vec<Launch>,
    pub seats: Vec<Seat>,
    /// The rank that gets standard input.
    pub reader: Option<usize>,
}

impl Plan {
    /// Refuses a job of more than `most_ranks`, for which descriptors would run out.
    pub fn new(job: &Job, seating: Option<Seating>, most_ranks: u64) -> Result<Self, Failure> {
        let launches: Vec<_> =
            job.programs.iter().map(|program| prepare(job, program)).collect::<Result<_, _>>()?;
        let machine = LazyCell::new(|| Machine::this(&job.placement).map_err(|error| error.to_string()));
        let counts = match &seating {
            Some(seating) => seating.counts(job)?,
            None => count_ranks(job, || Ok(machine.as_ref()?.capacity(&job.placement)))?,
        };
        let size = check_size(job, counts.iter().map(|&ranks| u64::from(ranks)).sum(), most_ranks)?;
        let reader = match job.reader {
            Reader::FirstRank => Some(0),
            Reader::Rank(rank) if rank < size => Some(rank as usize),
            Reader::Rank(rank) => return Err(format!("--stdin {rank}: the last rank is {}", size - 1).into()),
            Reader::Nobody => None,
        };

        let threads = launches.iter().filter_map(|launch| launch.threads).max().unwrap_or(1);
        let usable = rustix::thread::sched_getaffinity(None).map_or(u32::MAX, |mask| mask.count());
        let fixed = seating.as_ref().filter(|_| !job.simulate_nodes);
        let sets = if fixed.is_some() || job.report_bindings || job.placement.binds(size, threads, usable) {
            bind(job, fixed, machine.as_ref().map_err(String::clone)?, size, threads)?
        } else {
            vec![None; size as usize]
        };
        let owners = counts.iter().enumerate().flat_map(|(launch, &ranks)| (0..ranks).map(move |_| launch));
        let mut nodes = seating.into_iter().flat_map(|seating| seating.nodes);
        let seats = owners
            .zip(sets)
            .map(|(launch, processors)| Seat { launch, processors, node: nodes.next() })
            .collect();
        Ok(Self { launches, seats, reader })
    }
}

fn prepare(job: &Job, program: &Program) -> Result<Launch, Failure> {
    let (executable, environment) = environment::resolve(job, program)?;
    Ok(Launch {
        executable: c_string(executable),
        arguments: program.command.iter().map(c_string).collect(),
        threads: environment::threads(&environment),
        variables: environment
            .into_iter()
            .map(|pair| c_string(<[_; 2]>::from(pair).join(OsStr::new("="))))
            .collect(),
        directory: program.directory.as_ref().map(c_string),
    })
}

/// The number of ranks of each program.
fn count_ranks(job: &Job, capacity: impl FnOnce() -> Parsed<u32>) -> Parsed<Vec<u32>> {
    let [program] = &job.programs[..] else {
        return Ok(job.programs.iter().map(|program| program.ranks.unwrap_or(1)).collect());
    };
    let has_slots = job.hosts.len() > 1 || job.hosts.iter().any(|host| host.slots.is_some());
    let tasks = || count(&std::env::var("SLURM_NTASKS").ok()?).ok().filter(|_| job.hosts.is_empty());
    let offered = has_slots
        .then(|| hosts::slots(&job.hosts))
        .or_else(tasks)
        .filter(|_| job.placement.ranks_per_part.is_none());
    Ok(vec![program.ranks.or(job.ranks_per_node).or(offered).map_or_else(capacity, Ok)?])
}

/// The processors of each rank.
fn bind(
    job: &Job,
    fixed: Option<&Seating>,
    machine: &Machine,
    ranks: u32,
    threads: u32,
) -> Parsed<Vec<Option<CpuSet>>> {
    let places = fixed
        .map_or_else(|| machine.place(&job.placement, ranks, threads), |seating| seating.places(machine));
    let places = places.map_err(|error| error.to_string())?;
    let mut sets = Vec::new();
    for (rank, place) in places.iter().enumerate() {
        if job.report_bindings {
            tell(format_args!("rank {rank} runs on CPUs {}", cpu_list(place)));
        }
        sets.push(affinity(place).filter(|_| place != machine.allowed()));
    }
    Ok(sets)
}

/// Refuses more ranks than any job can have.
pub fn check_limit(size: u64) -> Parsed {
    if size > ContextId::MAX_RANKS.into() {
        return Err(format!("a job has at most {} ranks, not {size}", ContextId::MAX_RANKS));
    }
    Ok(())
}

fn check_size(job: &Job, size: u64, most_ranks: u64) -> Result<u32, String> {
    check_limit(size)?;
    if size > most_ranks {
        return Err(format!(
            "the limit on open files allows {most_ranks} ranks, not {size}; raise it with ulimit -Hn"
        ));
    }
    if let Some(per_node) = job.per_node().filter(|&per_node| size > per_node.into()) {
        tell(format_args!("all {size} ranks run on this node, though {per_node} per node were asked for"));
    }
    Ok(size as u32)
}
