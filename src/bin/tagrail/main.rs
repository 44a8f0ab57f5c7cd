//! The `tagrail` command, which is `tagrail run` when it is called `mpiexec` or `mpirun`.
#![forbid(unsafe_code)]

mod bench;
mod checkpoint;
mod help;
mod info;
mod map;
mod output;
mod run;
mod svg;

use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::process::ExitCode;

use clap::Parser;
use tagrail::ErrorKind;

/// Tagged messages for HPC jobs over RDMA verbs and shared memory.
#[derive(Parser)]
#[command(version)]
enum Command {
    /// Start a job, here or through srun or Hydra
    #[command(disable_help_flag = true)]
    Run {
        /// See `tagrail run --help`
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        words: Vec<OsString>,
    },
    /// Show devices, limits and settings, and what would stop a job
    Info,
    /// Measure latency, bandwidth, message rate and collectives, and draw or compare the results
    Bench(bench::Options),
    /// Find a placement of ranks that keeps their traffic inside nodes and sockets
    Map(map::Options),
    /// List and verify the checkpoints in a directory
    Checkpoint(checkpoint::Options),
    /// Print the script that completes `tagrail`, `mpiexec` and `mpirun` in a shell
    Completions {
        /// The shell that will load the script
        #[arg(ignore_case = true)]
        shell: help::Shell,
    },
    /// Print the manual page; to read it: tagrail manual | man -l -
    Manual,
    /// Answer the scripts of `completions`
    #[command(hide = true)]
    Suggest {
        #[arg(last = true)]
        words: Vec<OsString>,
    },
    /// Become a command that ends with its parent
    #[command(hide = true)]
    Tether {
        parent: i32,
        #[arg(last = true, required = true)]
        words: Vec<OsString>,
    },
}

/// The stem also covers the likes of `mpiexec.tagrail`.
fn is_launcher(name: impl AsRef<OsStr>) -> bool {
    Path::new(&name).file_stem().is_some_and(|stem| stem == "mpiexec" || stem == "mpirun")
}

fn main() -> ExitCode {
    let words: Vec<OsString> = std::env::args_os().collect();
    let command = match &words[..] {
        [name, words @ ..] if is_launcher(name) => Command::Run { words: words.to_vec() },
        [_, first, words @ ..] if first == "run" => Command::Run { words: words.to_vec() },
        _ => Command::parse_from(words),
    };
    let outcome: tagrail::base::Result<u8> = match command {
        Command::Run { words } => Ok(run::main(&words)),
        Command::Tether { parent, words } => Ok(run::tether(parent, &words)),
        Command::Map(options) => map::main(&options).map(|()| 0),
        Command::Checkpoint(options) => checkpoint::main(&options),
        Command::Info => info::main(),
        Command::Bench(options) => bench::main(&options),
        Command::Completions { shell } => output::print(shell.script()).map(|()| 0),
        Command::Manual => output::print(&help::manual()).map(|()| 0),
        Command::Suggest { words } => output::print(&help::suggest(&words)).map(|()| 0),
    };
    ExitCode::from(outcome.unwrap_or_else(|error| {
        eprintln!("tagrail: {error}");
        if error.kind() == ErrorKind::Argument { 2 } else { 1 }
    }))
}
