//! The files that `TAGRAIL_TRAFFIC` asks for: each rank's row of the traffic matrix, in Matrix Market format.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::Core;
use crate::base::{Error, ErrorKind, Peer, Result};

/// The file of `rank` in a `directory` of recorded traffic.
pub fn traffic_file(directory: &Path, rank: u32) -> PathBuf {
    directory.join(format!("{rank}.mtx"))
}

/// Makes `directory` and an empty file for `me`, so that a job fails before its work rather than after it, and
/// one that ends early leaves no older job's file. The path then holds wherever the program moves.
pub(super) fn prepare(directory: &mut PathBuf, me: Peer) -> Result<()> {
    let made =
        std::fs::create_dir_all(&directory).and_then(|()| std::fs::write(traffic_file(directory, me.0), ""));
    let refusal = |cause| format!("TAGRAIL_TRAFFIC={}: cannot write there: {cause}", directory.display());
    let whole = made.and_then(|()| std::path::absolute(&directory));
    *directory = whole.map_err(|cause| Error::new(ErrorKind::Setting, refusal(cause)))?;
    Ok(())
}

impl Core {
    pub(super) fn record_traffic(&self) -> Result<()> {
        let Some(directory) = &self.settings.traffic else { return Ok(()) };
        let file = &traffic_file(directory, self.boot.rank().0);
        let mut bytes = BTreeMap::<Peer, u64>::new();
        for cell in &self.lanes {
            for (peer, sent, _) in
                cell.lock().tagged.traffic().into_iter().filter(|(_, sent, _)| sent.bytes > 0)
            {
                *bytes.entry(peer).or_default() += sent.bytes;
            }
        }
        let (row, size) = (self.boot.rank().0 + 1, self.boot.size());
        let entries: String =
            bytes.iter().map(|(peer, bytes)| format!("{row} {} {bytes}\n", peer.0 + 1)).collect();
        let text = format!(
            "%%MatrixMarket matrix coordinate integer general\n{size} {size} {}\n{entries}",
            bytes.len()
        );
        std::fs::write(file, text).map_err(|cause| Error::system(&format!("write {}", file.display()), cause))
    }
}
