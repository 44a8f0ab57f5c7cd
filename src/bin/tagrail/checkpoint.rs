//! `tagrail checkpoint`: lists and verifies a directory of checkpoints.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use tagrail::base::{Error, ErrorKind, Result, Settings};
use tagrail::checkpoint::{Contents, Generation, fault};

use crate::output;

/// The most damaged files that are named for one generation.
const FAULTS_SHOWN: usize = 8;
/// The last second that a date of four digits has.
const LATEST_SECONDS: u64 = 253_402_300_799;

/// The command line.
#[derive(clap::Args)]
pub struct Options {
    /// The directory; by default TAGRAIL_CHECKPOINT_DIR
    directory: Option<PathBuf>,
    /// Read only the manifests, and not the ranks' files
    #[arg(long, short)]
    list: bool,
    /// Show each rank's regions and messages
    #[arg(long, short, conflicts_with = "list")]
    verbose: bool,
}

/// Returns the exit status: 0 if there is a checkpoint and none is damaged.
pub fn main(options: &Options) -> Result<u8> {
    let unset = || Error::new(ErrorKind::Setting, "name a directory, or set TAGRAIL_CHECKPOINT_DIR");
    let directory = match &options.directory {
        Some(directory) => directory.clone(),
        None => Settings::from_env()?.checkpoint_directory.ok_or_else(unset)?,
    };
    let (all, mut status) = (Generation::list(&directory)?, 0);
    for &generation in &all {
        let text = describe(options, &directory, generation).unwrap_or_else(|error| {
            status = 1;
            error.to_string()
        });
        output::print(&format!("{generation}  {text}\n"))?;
    }
    let has_any = all.iter().any(|generation| generation.is_complete);
    has_any.then_some(status).ok_or_else(|| fault(format!("{} holds no checkpoint", directory.display())))
}

fn describe(options: &Options, directory: &Path, generation: Generation) -> Result<String> {
    if !generation.is_complete {
        return Ok("not complete; no job restores it".into());
    }
    let manifest = generation.manifest(directory)?;
    let time = SystemTime::UNIX_EPOCH + Duration::from_secs(manifest.time.min(LATEST_SECONDS));
    let heading = format!(
        "{}  {} ranks  {} bytes",
        humantime::format_rfc3339_seconds(time),
        manifest.ranks,
        manifest.bytes
    );
    if options.list {
        return Ok(heading);
    }
    let (mut lines, mut faults, mut messages, mut balance) = (String::new(), 0, 0, 0_u64);
    for rank in 0..manifest.ranks {
        match generation.open(directory, &manifest, rank) {
            Ok((_, contents)) => {
                (messages, balance) =
                    (messages + contents.messages.len(), balance.wrapping_add(contents.balance()));
                lines.extend(options.verbose.then(|| detail(&contents)));
            }
            Err(_) if faults == FAULTS_SHOWN => {
                return Err(fault(format!("{heading}  NOT WHOLE{lines}\n  and more")));
            }
            Err(error) => (lines, faults) = (format!("{lines}\n  {error}"), faults + 1),
        }
    }
    match (faults, balance) {
        (0, 0) => Ok(format!("{heading}  {messages} messages  whole{lines}")),
        (0, _) => Err(fault(format!("{heading}  NOT WHOLE\n  its files disagree about their messages"))),
        _ => Err(fault(format!("{heading}  NOT WHOLE{lines}"))),
    }
}

fn detail(Contents { rank, regions, messages, .. }: &Contents) -> String {
    let regions: String =
        regions.iter().map(|region| format!("{:?} {} bytes, ", region.name, region.bytes)).collect();
    format!("\n  rank {rank}: {regions}{} messages", messages.len())
}
