//! Checkpoints on disk: their files, what those say, and the directory of generations.
//!
//! Nothing here talks to another rank. The engine brings the job to a standstill and agrees on each step.
//! `docs/checkpoint-format.md` describes the format.
#![forbid(unsafe_code)]

mod directory;
mod file;
mod generation;
mod index;
mod roll;
#[cfg(test)]
mod tests;

use std::path::Path;

pub use directory::Directory;
pub use file::{CHUNK_BYTES, FORMAT, Reader, Writer};
pub use generation::Generation;
pub use index::{Contents, Manifest, SavedComm, SavedMessage, SavedRegion, SavedSend};
pub use roll::Roll;

use crate::base::{Error, ErrorKind, Result};

/// The longest name of a region.
const NAME_BYTES: usize = 255;

/// Refuses what cannot be a region's name.
pub fn check_name(name: &[u8]) -> Result<&str> {
    str::from_utf8(name).ok().filter(|name| (1..=NAME_BYTES).contains(&name.len())).ok_or_else(|| {
        Error::new(ErrorKind::Argument, format!("a name must have 1 to {NAME_BYTES} bytes of UTF-8"))
    })
}

/// A checkpoint that cannot be written or used.
pub fn fault(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Checkpoint, message)
}

fn cannot(verb: &str, path: &Path) -> impl Fn(std::io::Error) -> Error {
    move |cause| fault(format!("cannot {verb} {}: {cause}", path.display()))
}
