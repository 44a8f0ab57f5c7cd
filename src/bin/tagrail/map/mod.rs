//! `tagrail map`: finds a placement for a program that declares no topology.

mod cluster;
mod market;
mod metis;
mod picture;
mod report;
#[cfg(test)]
mod tests;
mod text;
mod workload;

use std::io::Write;
use std::path::{Path, PathBuf};

use cluster::{Cluster, Description};
use report::Report;
use tagrail::hardware::Placement;
use text::Parsed;
use workload::{Source, Workload};

/// The command line.
#[derive(clap::Args)]
pub struct Options {
    #[command(flatten, next_help_heading = "The traffic")]
    source: Source,
    #[command(flatten, next_help_heading = "The nodes")]
    nodes: Description,
    /// Write the placement, for `tagrail run --placement FILE` or Slurm's SLURM_HOSTFILE
    #[arg(long, short, value_name = "FILE", alias = "placement", help_heading = "Results")]
    output: Option<PathBuf>,
    /// Draw the traffic before and after
    #[arg(long, value_name = "FILE", help_heading = "Results")]
    svg: Option<PathBuf>,
}

/// Returns the exit status: 2 for bad input, as in the other subcommands, and 1 if a result cannot be written.
pub fn main(options: &Options) -> u8 {
    let fail = |status, problem| {
        eprintln!("tagrail: {problem}");
        status
    };
    let input = Workload::load(&options.source)
        .and_then(|workload| Ok((Cluster::new(&options.nodes, workload.traffic.ranks() as u32)?, workload)));
    match input {
        Ok((cluster, workload)) => {
            map(options, &workload, &cluster).map_or_else(|problem| fail(1, problem), |()| 0)
        }
        Err(problem) => fail(2, problem),
    }
}

fn map(options: &Options, workload: &Workload, cluster: &Cluster) -> Parsed<()> {
    let seats = workload.pattern().map(&cluster.locations);
    let report = Report::new(workload, cluster, &seats);
    if let Some(file) = &options.output {
        save(file, Placement(seats.iter().map(|&seat| cluster.seat(seat as usize)).collect()).to_string())?;
    }
    if let Some(file) = &options.svg {
        save(file, picture::draw(&report))?;
    }
    match std::io::stdout().write_all(report.table().as_bytes()) {
        Err(cause) if cause.kind() != std::io::ErrorKind::BrokenPipe => Err(format!("cannot print: {cause}")),
        _ => Ok(()),
    }
}

fn save(file: &Path, text: String) -> Parsed<()> {
    std::fs::write(file, text).map_err(|cause| format!("cannot write {}: {cause}", file.display()))
}
