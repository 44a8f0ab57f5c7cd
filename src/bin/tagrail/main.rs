//! The `tagrail` command, which is `tagrail run` when it is called `mpiexec` or `mpirun`.
#![forbid(unsafe_code)]

mod bench;
mod checkpoint;
mod info;
mod map;
mod run;

use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;

use clap::Parser;

/// Tagged messages for HPC jobs over RDMA verbs and shared memory.
#[derive(Parser)]
#[command(version)]
enum Command {
    /// Start the ranks of a job on this node
    #[command(disable_help_flag = true)]
    Run {
        /// See `tagrail run --help`
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        words: Vec<OsString>,
    },
    /// Show devices, limits and settings, and what would stop a job
    Info,
    /// Measure latency, bandwidth and message rate between pairs of ranks
    Bench(bench::Options),
    /// Find a placement of ranks that keeps their traffic inside nodes and sockets
    Map(map::Options),
    /// List and verify the checkpoints in a directory
    Checkpoint(checkpoint::Options),
}

fn main() -> ExitCode {
    let words: Vec<OsString> = std::env::args_os().collect();
    // The stem also covers the likes of `mpiexec.tagrail`.
    let is_launcher = |name: &OsString| {
        Path::new(name).file_stem().is_some_and(|stem| stem == "mpiexec" || stem == "mpirun")
    };
    let command = match &words[..] {
        [name, words @ ..] if is_launcher(name) => Command::Run { words: words.to_vec() },
        [_, first, words @ ..] if first == "run" => Command::Run { words: words.to_vec() },
        _ => Command::parse_from(words),
    };
    let outcome: tagrail::base::Result<u8> = match command {
        Command::Run { words } => Ok(run::main(&words)),
        Command::Map(options) => Ok(map::main(&options)),
        Command::Checkpoint(options) => checkpoint::main(&options),
        Command::Info => info::main(),
        Command::Bench(options) => bench::main(&options),
    };
    ExitCode::from(outcome.unwrap_or_else(|error| {
        eprintln!("tagrail: {error}");
        1
    }))
}
