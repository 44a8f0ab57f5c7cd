//! One checkpoint: a folder with a file for each rank and a manifest. It gets its final name once it is whole.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::{fmt, fs, io};

use serde::{Deserialize, Serialize};

use super::file::is_own;
use super::{Contents, Manifest, Reader, cannot};
use crate::base::Result;

const MANIFEST: &str = "manifest";

/// The name of a checkpoint in its directory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Generation {
    /// Higher for a newer one.
    pub number: u64,
    /// False while it is being written or removed.
    pub is_complete: bool,
}

impl fmt::Display for Generation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "tagrail-{:08}{}", self.number, if self.is_complete { "" } else { ".part" })
    }
}

impl Generation {
    /// Those in `directory`, newest first.
    pub fn list(directory: &Path) -> Result<Vec<Self>> {
        let names = fs::read_dir(directory)
            .and_then(|entries| entries.map(|entry| Ok(entry?.file_name())).collect::<io::Result<Vec<_>>>());
        let names = names.map_err(cannot("list", directory))?;
        let mut all: Vec<_> = names.iter().filter_map(|name| Self::named(name.to_str()?)).collect();
        all.sort_by(|one, other| other.cmp(one));
        Ok(all)
    }

    fn named(name: &str) -> Option<Self> {
        let digits = name.strip_prefix("tagrail-")?.trim_end_matches(".part");
        let number = digits.parse::<i64>().ok()?.try_into().ok()?;
        Some(Self { number, is_complete: !name.ends_with(".part") }).filter(|found| found.to_string() == name)
    }

    /// Its folder.
    pub fn path(self, directory: &Path) -> PathBuf {
        directory.join(self.to_string())
    }

    /// The file of `rank`.
    pub fn rank_path(self, directory: &Path, rank: u32) -> PathBuf {
        self.path(directory).join(format!("rank-{rank}"))
    }

    pub(super) fn manifest_path(self, directory: &Path) -> PathBuf {
        self.path(directory).join(MANIFEST)
    }

    /// Reads its manifest.
    pub fn manifest(self, directory: &Path) -> Result<Manifest> {
        match Reader::open::<Manifest>(self.manifest_path(directory))? {
            (reader, Manifest { ranks: 0, .. }) => Err(reader.damaged("it counts no rank")),
            (_, manifest) => Ok(manifest),
        }
    }

    /// Checks all of the file of `rank`.
    pub fn open(self, directory: &Path, manifest: &Manifest, rank: u32) -> Result<(Reader, Contents)> {
        let (reader, contents) = Reader::open::<Contents>(self.rank_path(directory, rank))?;
        let sources = contents.messages.iter().map(|message| message.source);
        let mut peers = sources.chain(contents.sends.iter().map(|send| send.destination));
        let mut names = HashSet::new();
        if (contents.id, contents.rank) != (manifest.id, rank) {
            Err(reader.damaged("it belongs to another rank or another checkpoint"))
        } else if contents.data_bytes() != Some(reader.data_bytes)
            || peers.any(|peer| peer >= manifest.ranks)
            || !contents.regions.iter().all(|region| names.insert(&region.name))
        {
            Err(reader.damaged("its index contradicts itself"))
        } else {
            Ok((reader, contents))
        }
    }

    /// The files in its folder that have both Tagrail's names and its mark. A link leads to none.
    pub(super) fn own_files(self, directory: &Path) -> impl Iterator<Item = PathBuf> {
        let folder = Some(self.path(directory)).filter(|folder| !folder.is_symlink());
        let entries = folder.into_iter().flat_map(fs::read_dir).flatten().flatten();
        entries.map(|entry| entry.path()).filter(move |path| {
            let rank = path.file_name().and_then(|name| name.to_str()?.strip_prefix("rank-")?.parse().ok());
            let known = rank.map_or(self.manifest_path(directory), |rank| self.rank_path(directory, rank));
            *path == known && is_own(path)
        })
    }

    /// Deletes those, and the folder if that leaves it empty. What stays is tried again with the next checkpoint.
    pub(super) fn remove(self, directory: &Path) {
        self.own_files(directory).for_each(|path| _ = fs::remove_file(path));
        _ = fs::remove_dir(self.path(directory));
    }
}
