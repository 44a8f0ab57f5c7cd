//! PMI-1's wire format, for both ends: lines of `key=value` words, the first of which is `cmd`.

use std::fmt;
use std::io::{self, Read};

use crate::base::{Error, ErrorKind, Result};

/// The longest request that the server accepts.
pub const MAX_LINE_BYTES: usize = 4096;
/// The longest answer. Slurm sends its process mapping whole, with some 12 bytes for each uneven run of ranks.
pub const MAX_ANSWER_BYTES: usize = 64 << 20;

/// Follows `server=` in the answer to `init`, along with `kvsname=`. Such a server has all ranks on one
/// node and takes several requests in one write.
pub const OWN_SERVER: &str = "tagrail";

/// One request or answer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Line(String);

impl Line {
    /// A line that holds only its command.
    pub fn new(command: &str) -> Self {
        Self(format!("cmd={command}"))
    }

    /// Adds a word. Only that of `value`, `msg` or `message` may hold blanks, and must then come last.
    #[must_use]
    pub fn with(self, key: &str, value: impl fmt::Display) -> Self {
        Self(format!("{} {key}={value}", self.0))
    }

    /// What the line asks or answers; empty if it does not say.
    pub fn command(&self) -> &str {
        self.get("cmd").unwrap_or_default()
    }

    /// The value of the first word with this key.
    pub fn get(&self, key: &str) -> Option<&str> {
        let mut rest = self.0.trim_start();
        while !rest.is_empty() {
            let (word, after) = rest.split_once(char::is_whitespace).unwrap_or((rest, ""));
            match word.split_once('=') {
                Some((found @ ("value" | "msg" | "message"), _)) if found == key => {
                    return Some(rest[key.len() + 1..].trim_end());
                }
                Some((found, value)) if found == key => return Some(value),
                _ => rest = after.trim_start(),
            }
        }
        None
    }

    /// The value of a word that must be there.
    pub fn parse<T: std::str::FromStr>(&self, key: &str) -> Result<T> {
        self.get(key).and_then(|value| value.parse().ok()).ok_or_else(|| {
            Error::new(ErrorKind::Launcher, format!("the PMI line `{self}` has no usable `{key}`"))
        })
    }

    /// Appends the line as it travels.
    pub fn encode(&self, into: &mut Vec<u8>) {
        into.extend_from_slice(self.0.as_bytes());
        into.push(b'\n');
    }
}

impl fmt::Display for Line {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Cuts a stream into lines, however its reads fall.
#[derive(Debug)]
pub struct Decoder {
    bytes: Vec<u8>,
    /// How many of them are known to hold no line's end.
    scanned: usize,
    longest: usize,
}

impl Decoder {
    /// One that refuses lines of more than the `longest` length.
    pub fn new(longest: usize) -> Self {
        Self { bytes: Vec::new(), scanned: 0, longest }
    }

    /// Reads once. Returns false at the end of the stream.
    pub fn fill(&mut self, mut stream: impl Read) -> io::Result<bool> {
        let mut bytes = [0; MAX_LINE_BYTES];
        let count = stream.read(&mut bytes)?;
        self.bytes.extend_from_slice(&bytes[..count]);
        Ok(count > 0)
    }

    /// The next line, if all of it has come.
    pub fn take(&mut self) -> Result<Option<Line>> {
        let allowed = self.bytes.len().min(self.longest + 1);
        match (self.scanned..allowed).find(|&at| self.bytes[at] == b'\n') {
            Some(end) => {
                let line = Line(String::from_utf8_lossy(&self.bytes[..end]).into_owned());
                self.bytes.drain(..=end);
                self.scanned = 0;
                Ok(Some(line))
            }
            None if self.bytes.len() <= self.longest => {
                self.scanned = allowed;
                Ok(None)
            }
            None => Err(Error::new(
                ErrorKind::Launcher,
                format!("a PMI line is longer than {} bytes", self.longest),
            )),
        }
    }
}
