//! A job's hold on its directory of checkpoints: the lock, and beginning, completing and retiring generations.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use super::{Generation, Manifest, Writer, cannot, fault};
use crate::base::{ErrorKind, Result};

const LOCK: &str = "tagrail.lock";
/// A job that was killed a moment ago holds the lock until its last write ends.
const LOCK_PATIENCE: Duration = Duration::from_secs(3);

/// Only rank 0 has one.
#[derive(Debug)]
pub struct Directory {
    path: PathBuf,
    /// An error if the directory is read-only, which still lets a job restore.
    lock: Result<File>,
    /// The newest generation that is known to be whole.
    good: Option<Generation>,
    /// Deletes old generations, which can take as long as writing them.
    sweeper: Option<JoinHandle<()>>,
}

impl Directory {
    /// Makes the directory if need be, and keeps other jobs out of it.
    pub fn claim(path: &Path) -> Result<Self> {
        if !path.is_dir() {
            DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(cannot("create", path))?;
            // One that is not ours to read is not new either.
            path.ancestors().skip(1).for_each(|parent| _ = sync(parent));
        }
        let name = path.join(LOCK);
        let lock =
            File::options().write(true).create(true).mode(0o600).custom_flags(libc::O_NOFOLLOW).open(&name);
        let lock = lock.map_err(cannot("create", &name));
        let start = Instant::now();
        while let Ok(Err(refusal)) = lock.as_ref().map(File::try_lock) {
            match refusal {
                TryLockError::Error(cause) => return Err(cannot("lock", &name)(cause)),
                TryLockError::WouldBlock if start.elapsed() > LOCK_PATIENCE => {
                    let path = path.display();
                    return Err(fault(format!(
                        "another job is using {path}; give each its own TAGRAIL_CHECKPOINT_DIR"
                    )));
                }
                TryLockError::WouldBlock => std::thread::sleep(Duration::from_millis(20)),
            }
        }
        Ok(Self { path: path.into(), lock, good: None, sweeper: None })
    }

    /// Notes that every rank has found `generation` whole.
    pub fn trust(&mut self, generation: Generation) {
        self.good = Some(generation);
    }

    /// Makes the folder of the next generation for a job of `ranks`, unless that would push out another job's.
    pub fn begin(&mut self, ranks: u32) -> Result<Generation> {
        self.lock.as_ref().map_err(Clone::clone)?;
        self.await_sweep();
        let all = Generation::list(&self.path)?;
        for &generation in all.iter().filter(|generation| generation.is_complete) {
            match generation.manifest(&self.path) {
                Ok(manifest) => {
                    manifest
                        .check_ranks(ranks)
                        .map_err(|error| error.about(generation.path(&self.path).display()))?;
                    self.good.get_or_insert(generation);
                }
                Err(error) if error.kind() == ErrorKind::Unsupported => return Err(error),
                Err(_) => {}
            }
        }
        // A number above the unfinished ones too, in which a killed job's ranks may still be writing.
        let next =
            Generation { number: all.first().map_or(1, |newest| newest.number + 1), is_complete: false };
        let folder = next.path(&self.path);
        DirBuilder::new().mode(0o700).create(&folder).map_err(cannot("create", &folder))?;
        all.iter()
            .filter(|generation| !generation.is_complete)
            .for_each(|unfinished| unfinished.remove(&self.path));
        Ok(next)
    }

    /// Gives up a generation that has begun.
    pub fn abandon(&self, draft: Generation) {
        draft.remove(&self.path);
    }

    /// Completes a generation whose ranks' files are durable, and retires all but it and the last good one.
    pub fn complete(&mut self, draft: Generation, manifest: &Manifest) -> Result<()> {
        // Ranks whose directories differ may each have found a folder of this name.
        for file in (0..manifest.ranks).map(|rank| draft.rank_path(&self.path, rank)) {
            file.metadata().map_err(cannot("find", &file))?;
        }
        Writer::create(draft.manifest_path(&self.path), manifest, 0)?.finish()?;
        let (folder, done) = (draft.path(&self.path), Generation { is_complete: true, ..draft });
        sync(&folder)
            .and_then(|()| fs::rename(&folder, done.path(&self.path)))
            .and_then(|()| sync(&self.path))
            .map_err(cannot("complete", &folder))?;
        let kept = [self.good.replace(done), Some(done)];
        self.retire(Generation::list(&self.path)?.into_iter().filter(|&old| !kept.contains(&Some(old))));
        Ok(())
    }

    /// Renames each first, so that a job which is killed meanwhile leaves none that looks damaged.
    fn retire(&mut self, old: impl Iterator<Item = Generation>) {
        let path = self.path.clone();
        let rename = |old: Generation| {
            let retired = Generation { is_complete: false, ..old };
            old.own_files(&path).next()?;
            fs::rename(old.path(&path), retired.path(&path)).ok().map(|()| retired)
        };
        let retired: Vec<_> = old.filter_map(rename).collect();
        let sweep = move || retired.into_iter().for_each(|generation| generation.remove(&path));
        self.sweeper = tagrail_sys::thread::spawn_without_signals("tagrail-sweep", sweep).ok();
    }

    fn await_sweep(&mut self) {
        _ = self.sweeper.take().map(JoinHandle::join);
    }
}

impl Drop for Directory {
    fn drop(&mut self) {
        self.await_sweep();
    }
}

fn sync(folder: &Path) -> io::Result<()> {
    File::open(folder)?.sync_all()
}
