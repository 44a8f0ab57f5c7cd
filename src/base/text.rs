//! Text files as people save them.

use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use super::{Error, Result};

/// The text of a file of up to `most_bytes`.
pub fn read_text(path: &Path, most_bytes: u64) -> Result<String> {
    let load = || {
        let file = std::fs::File::open(path)?;
        let too_large = || io::Error::other(format!("it is larger than {} MiB", most_bytes >> 20));
        if file.metadata()?.len() > most_bytes {
            return Err(too_large());
        }
        let (mut reader, mut bytes) = (BufReader::new(file), Vec::new());
        if reader.fill_buf()?.contains(&0) {
            return Err(io::Error::other("it is not plain text; unpack it, or save it as UTF-8"));
        }
        reader.take(most_bytes + 1).read_to_end(&mut bytes)?;
        if bytes.len() as u64 > most_bytes { Err(too_large()) } else { Ok(bytes) }
    };
    load()
        .map(String::from_utf8_lossy_owned)
        .map_err(|cause| Error::system(&format!("read {}", path.display()), cause))
}

/// Each line with its number, whichever way lines end.
pub fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    (1..).zip(
        text.trim_start_matches('\u{feff}').lines().flat_map(|line| line.trim_end_matches('\r').split('\r')),
    )
}
