//! Where a subcommand's results go: standard output, and the files that the user names.

use std::io::{self, Write};
use std::path::Path;

use rustix::fs::{Access, access};
use rustix::io::Errno;
use tagrail::{Error, Result};

/// Prints `text`. A reader who has seen enough and left, like `head`, is no failure.
pub fn print(text: &str) -> Result<()> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => Err(Error::system("print", cause)),
        _ => Ok(()),
    }
}

pub fn save(file: &Path, text: &str) -> Result<()> {
    std::fs::write(file, text).map_err(|cause| unwritable(file, cause))
}

/// Finds out before long work whether [`save`] will be allowed, and leaves the file as it is.
pub fn require_writable(file: &Path) -> Result<()> {
    let directory = file.parent().filter(|path| !path.is_empty()).unwrap_or(Path::new("."));
    let allowed = match access(file, Access::WRITE_OK) {
        _ if file.is_dir() || file.as_os_str().as_encoded_bytes().ends_with(b"/") => Err(Errno::ISDIR),
        Err(Errno::NOENT) => access(directory, Access::WRITE_OK),
        answer => answer,
    };
    allowed.map_err(|cause| unwritable(file, cause))
}

/// Whether two paths lead to one file, which need not exist yet.
pub fn is_same_file(one: &Path, other: &Path) -> bool {
    let resolve = |file: &Path| {
        let file = std::path::absolute(file).ok()?;
        file.canonicalize().ok().or_else(|| Some(file.parent()?.canonicalize().ok()?.join(file.file_name()?)))
    };
    resolve(one).is_some_and(|one| Some(one) == resolve(other))
}

/// A user's text on one line, without the characters that a terminal would obey or XML would refuse.
pub fn printable(text: &str) -> String {
    text.replace(|c: char| c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}'), " ")
}

fn unwritable(file: &Path, cause: impl Into<io::Error>) -> Error {
    Error::system(&format!("write {}", file.display()), cause)
}
