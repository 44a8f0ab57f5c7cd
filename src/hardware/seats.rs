//! Placement files: a line for each rank in turn, such as `node07 # rank 12 cores 4-5`.
//!
//! Slurm and Hydra read the host and skip the comment. Cores count from 0 among those that the job may use, so a
//! placement never leaves the cpuset, and does not depend on how the kernel numbers processors.

use std::fmt;
use std::path::Path;

use hwlocality::cpu::cpuset::CpuSet;

use super::{Level, Machine, Policy, cpu_list};
use crate::base::{Error, ErrorKind, Peer, Result, lines};

/// Far more than the largest job needs.
const MOST_BYTES: u64 = 1 << 29;

/// Where one rank runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Seat<'a> {
    /// Its node.
    pub host: &'a str,
    /// Its first and its last core, if it is bound.
    pub cores: Option<(u32, u32)>,
}

/// The seat of each rank.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Placement<'a>(pub Vec<Seat<'a>>);

fn mistake(message: String) -> Error {
    Error::new(ErrorKind::Setting, message)
}

impl<'a> Placement<'a> {
    /// Reads a file's `text`.
    pub fn parse(text: &'a str) -> Result<Self> {
        let mut seats = Vec::new();
        for (number, line) in lines(text) {
            let fault = |cause: &str| mistake(format!("line {number}: {cause}"));
            let (host, comment) = line.split_once('#').unwrap_or((line, ""));
            let (host, comment) = (host.trim(), comment.split('#').next().unwrap_or_default().to_lowercase());
            if host.is_empty() {
                continue;
            }
            if !host.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c)) {
                return Err(fault("it must name one host, as in `node07 # rank 12 cores 4-5`"));
            }
            let words: Vec<&str> = comment
                .split(|c: char| c.is_whitespace() || "=:".contains(c))
                .filter(|word| !word.is_empty())
                .collect();
            let cores = match words[..] {
                ["rank", rank, ..] if rank.parse().is_ok_and(|rank: usize| rank != seats.len()) => {
                    return Err(fault(&format!(
                        "it says rank {rank}, but is the line of rank {}",
                        seats.len()
                    )));
                }
                ["rank", _, "core" | "cores", ref range @ ..] | ["core" | "cores", ref range @ ..] => {
                    let range = range.join(" ");
                    let (first, last) = range.split_once('-').unwrap_or((&range, &range));
                    let cores = first
                        .trim()
                        .parse()
                        .ok()
                        .zip(last.trim().parse().ok())
                        .filter(|(first, last)| first <= last);
                    Some(cores.ok_or_else(|| fault("give a core or a range of cores, such as 4-5"))?)
                }
                _ => None,
            };
            seats.push(Seat { host, cores });
        }
        if seats.is_empty() { Err(mistake("it places no rank".into())) } else { Ok(Self(seats)) }
    }
}

impl Placement<'_> {
    /// Gives the placement in `file` to `visit`, and puts the file's name before any error.
    pub fn read<T>(file: &Path, visit: impl FnOnce(Placement<'_>) -> Result<T>) -> Result<T> {
        let text = crate::base::read_text(file, MOST_BYTES)?;
        Placement::parse(&text)
            .and_then(visit)
            .map_err(|error| mistake(format!("{}: {error}", file.display())))
    }

    /// Binds the calling thread, and those that it will start, as `file` says for rank `me` of `size`.
    pub fn bind(file: &Path, me: Peer, size: u32) -> Result<()> {
        let cores = Placement::read(file, |Placement(seats)| match seats.len() == size as usize {
            true => Ok(seats[me.0 as usize].cores),
            false => Err(mistake(format!("it places {} ranks, but the job has {size}", seats.len()))),
        })?;
        let Some(cores) = cores else { return Ok(()) };
        let remedy = |error| {
            mistake(format!(
                "{}: {error}; start the ranks unbound, as with srun --cpu-bind=none",
                file.display()
            ))
        };
        let processors = Machine::this(&Policy::default())?.cores(me, cores).map_err(remedy)?;
        let bind = |mask| {
            rustix::thread::sched_setaffinity(None, &mask)
                .map_err(|cause| Error::system("bind this rank", cause))
        };
        affinity(&processors).map_or(Ok(()), bind)
    }
}

impl fmt::Display for Placement<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().enumerate().try_for_each(|(rank, Seat { host, cores })| match cores {
            Some((first, last)) if first == last => writeln!(f, "{host} # rank {rank} cores {first}"),
            Some((first, last)) => writeln!(f, "{host} # rank {rank} cores {first}-{last}"),
            None => writeln!(f, "{host} # rank {rank}"),
        })
    }
}

impl Machine {
    /// The processors of the cores from `first` to `last`, for `rank`.
    pub fn cores(&self, rank: Peer, (first, last): (u32, u32)) -> Result<CpuSet> {
        let cores = self.parts(Level::Core);
        cores.get(first as usize..=last as usize).map(super::union).ok_or_else(|| {
            let (highest, allowed) = (cores.len() - 1, cpu_list(self.allowed()));
            mistake(format!(
                "{rank} is placed on core {last}, but may use only cores 0 to {highest} (CPUs {allowed})"
            ))
        })
    }
}

/// `processors` as the kernel's mask, if that has room for them.
pub fn affinity(processors: &CpuSet) -> Option<rustix::thread::CpuSet> {
    (usize::from(processors.last_set()?) < rustix::thread::CpuSet::MAX_CPU).then(|| {
        let mut mask = rustix::thread::CpuSet::new();
        processors.iter_set().for_each(|processor| mask.set(processor.into()));
        mask
    })
}
