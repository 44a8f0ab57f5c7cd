//! One file of a checkpoint: a header, an index in JSON, the data, and a checksum of all three.

use std::fs::File;
use std::hash::Hasher;
use std::io::{self, BufReader, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::Advice;
use rustix::process::{Resource, getrlimit};
use serde::Serialize;
use serde::de::DeserializeOwned;
use twox_hash::XxHash3_64;

use super::{cannot, fault};
use crate::base::{Error, ErrorKind, Result};

/// The newest format that this release reads, and the one that it writes.
pub const FORMAT: u64 = 1;
/// Data moves in pieces that stay in a core's cache between the copy, the checksum and the kernel.
pub const CHUNK_BYTES: usize = 256 << 10;

pub(super) const MAGIC: [u8; 8] = *b"TAGRAIL\n";
/// The magic, the format and the index's length.
const HEADER_BYTES: u64 = 24;
const CHECKSUM_BYTES: u64 = 8;
/// The disk is put to work after each stretch of this length, rather than only at the end.
const STRETCH_BYTES: u64 = 8 << 20;

/// A file that is being written.
pub struct Writer {
    file: File,
    path: PathBuf,
    checksum: XxHash3_64,
    written: u64,
    handed_over: u64,
}

impl Writer {
    /// Starts a new file, which `data_bytes` are to follow.
    pub fn create(path: PathBuf, index: &impl Serialize, data_bytes: u64) -> Result<Self> {
        let index = serde_json::to_vec(index).expect("an index has only numbers and strings");
        let bytes = HEADER_BYTES + index.len() as u64 + data_bytes + CHECKSUM_BYTES;
        // Past this limit the kernel would kill the process with SIGXFSZ.
        if getrlimit(Resource::Fsize).current.is_some_and(|limit| limit < bytes) {
            let cause = io::Error::other(format!("it has {bytes} bytes; raise the limit with ulimit -f"));
            return Err(cannot("write", &path)(cause));
        }
        let file = File::options().write(true).create_new(true).mode(0o600).open(&path).map_err(|cause| {
            let is_apart = cause.kind() == io::ErrorKind::NotFound;
            let advice = if is_apart { "; all ranks must see the same TAGRAIL_CHECKPOINT_DIR" } else { "" };
            fault(format!("{}{advice}", cannot("create", &path)(cause)))
        })?;
        let mut writer = Self { file, path, checksum: XxHash3_64::new(), written: 0, handed_over: 0 };
        writer.put(
            &[&MAGIC[..], &FORMAT.to_le_bytes(), &(index.len() as u64).to_le_bytes(), &index].concat(),
        )?;
        Ok(writer)
    }

    /// Adds data.
    pub fn put(&mut self, data: &[u8]) -> Result<()> {
        for chunk in data.chunks(CHUNK_BYTES) {
            self.checksum.write(chunk);
            self.file.write_all(chunk).map_err(cannot("write", &self.path))?;
            self.written += chunk.len() as u64;
            if self.written - self.handed_over >= STRETCH_BYTES {
                // Linux starts to write the range. Only the sync at the end counts, so this may fail.
                let length = (self.written - self.handed_over).try_into().ok();
                _ = rustix::fs::fadvise(&self.file, self.handed_over, length, Advice::DontNeed);
                self.handed_over = self.written;
            }
        }
        Ok(())
    }

    /// Makes the file whole and durable, and gives its length.
    pub fn finish(mut self) -> Result<u64> {
        self.put(&self.checksum.finish().to_le_bytes())?;
        self.file.sync_all().map_err(cannot("write", &self.path))?;
        Ok(self.written)
    }
}

/// A file whose checksum is right, at the start of its data.
#[derive(Debug)]
pub struct Reader {
    file: BufReader<File>,
    path: PathBuf,
    pub(super) data_bytes: u64,
}

impl Reader {
    /// Checks the whole file, and gives its index. A newer format is [`ErrorKind::Unsupported`].
    pub fn open<I: DeserializeOwned>(path: PathBuf) -> Result<(Self, I)> {
        let file = open_regular(&path).map_err(cannot("read", &path))?;
        let bytes = file.metadata().map_err(cannot("read", &path))?.len();
        let mut reader = Self { file: BufReader::new(file), path, data_bytes: 0 };
        let Some(body_bytes) = bytes.checked_sub(HEADER_BYTES + CHECKSUM_BYTES) else {
            return Err(reader.damaged("it is cut short"));
        };
        let (magic, format, index_bytes) = (reader.word()?, reader.word()?, reader.word()?);
        if magic.to_le_bytes() != MAGIC {
            return Err(reader.damaged("it does not start as a checkpoint's files do"));
        }
        // Every format starts and ends alike, so a flipped bit is never taken for a newer one.
        if reader.checksum(bytes - CHECKSUM_BYTES)? != reader.word()? {
            let claim =
                if format == FORMAT { String::new() } else { format!(", and claims format {format}") };
            return Err(reader.damaged(&format!("it does not match its checksum{claim}")));
        }
        if format > FORMAT {
            let path = reader.path.display();
            let message = format!(
                "{path} has format {format}, but this release reads up to {FORMAT}; use a newer Tagrail"
            );
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        let data_bytes = body_bytes.checked_sub(index_bytes).filter(|_| format == FORMAT);
        reader.data_bytes = data_bytes.ok_or_else(|| reader.damaged("its header makes no sense"))?;
        reader.seek(HEADER_BYTES)?;
        let index = serde_json::from_reader((&mut reader.file).take(index_bytes));
        let index = index.map_err(|cause| reader.damaged(&format!("its index makes no sense ({cause})")))?;
        Ok((reader, index))
    }

    /// Fills `room` with the next data.
    pub fn read(&mut self, room: &mut [u8]) -> Result<()> {
        self.file.read_exact(room).map_err(cannot("read", &self.path))
    }

    pub(super) fn damaged(&self, how: &str) -> Error {
        fault(format!("{} is damaged: {how}", self.path.display()))
    }

    fn word(&mut self) -> Result<u64> {
        let mut word = [0; 8];
        self.read(&mut word).map(|()| u64::from_le_bytes(word))
    }

    fn seek(&mut self, offset: u64) -> Result<()> {
        self.file.seek(SeekFrom::Start(offset)).map(drop).map_err(cannot("read", &self.path))
    }

    /// That of the file's first `bytes`.
    fn checksum(&mut self, bytes: u64) -> Result<u64> {
        let (mut checksum, mut chunk) = (XxHash3_64::new(), vec![0; CHUNK_BYTES.min(bytes as usize)]);
        self.seek(0)?;
        for offset in (0..bytes).step_by(CHUNK_BYTES) {
            let chunk = &mut chunk[..CHUNK_BYTES.min((bytes - offset) as usize)];
            self.read(chunk)?;
            checksum.write(chunk);
        }
        Ok(checksum.finish())
    }
}

/// Whether Tagrail wrote the file at `path`, or began to.
pub(super) fn is_own(path: &Path) -> bool {
    let mut start = Vec::new();
    !path.is_symlink()
        && open_regular(path).and_then(|file| file.take(MAGIC.len() as u64).read_to_end(&mut start)).is_ok()
        && MAGIC.starts_with(&start)
}

/// Does not wait for the writer of a named pipe.
fn open_regular(path: &Path) -> io::Result<File> {
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
    if file.metadata()?.is_file() { Ok(file) } else { Err(io::Error::other("it is not a regular file")) }
}
