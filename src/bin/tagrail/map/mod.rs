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

use std::path::PathBuf;

use cluster::{Cluster, Description};
use report::Report;
use tagrail::hardware::Placement;
use tagrail::{Error, ErrorKind, Result};
use workload::{Source, Workload};

use crate::output;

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

/// Maps, and writes the results.
pub fn main(options: &Options) -> Result<()> {
    let bad_input = |problem| Error::new(ErrorKind::Argument, problem);
    let workload = Workload::load(&options.source).map_err(bad_input)?;
    let cluster = Cluster::new(&options.nodes, workload.traffic.ranks() as u32).map_err(bad_input)?;
    let seats = workload.pattern().map(&cluster.locations);
    let report = Report::new(&workload, &cluster, &seats);
    if let Some(file) = &options.output {
        let placement = Placement(seats.iter().map(|&seat| cluster.seat(seat as usize)).collect());
        output::save(file, &placement.to_string())?;
    }
    if let Some(file) = &options.svg {
        output::save(file, &picture::draw(&report))?;
    }
    output::print(&report.table())
}
