//! The command line of another launcher, to run or to show.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::IntoRawFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::{env, fmt, process};

use rustix::fs::{MemfdFlags, memfd_create};

/// A longer list of hosts goes into a file. Nobody would read it, and the kernel refuses an argument of 128 KiB.
pub const LIST_BYTES: usize = 4096;

#[derive(Default)]
pub struct Line {
    pub launcher: &'static str,
    pub arguments: Vec<OsString>,
    /// The user's flags that it leaves out, since the launcher has nothing like them.
    pub lacks: Vec<&'static str>,
    /// Variables that would contradict the arguments.
    pub unset: Vec<&'static str>,
    /// A variable for the launcher itself.
    pub assignment: Option<&'static str>,
    pub merges_output: bool,
    pub has_no_input: bool,
    /// The argument that still lacks the path of a file, and that file's text.
    file: Option<(usize, String)>,
}

impl Line {
    pub fn new(launcher: &'static str) -> Self {
        Self { launcher, ..Self::default() }
    }

    pub fn add(&mut self, words: impl IntoIterator<Item = impl Into<OsString>>) {
        self.arguments.extend(words.into_iter().map(Into::into));
    }

    /// Has [`save_file`](Self::save_file) end the last argument with the path of a file of these `lines`.
    pub fn add_file(&mut self, lines: &[impl AsRef<str>]) {
        let text = lines.iter().flat_map(|line| [line.as_ref(), "\n"]).collect();
        self.file = Some((self.arguments.len() - 1, text));
    }

    /// Unless the file is `for_later`, it lives in memory for as long as this process or what replaces it.
    pub fn save_file(&mut self, for_later: bool) -> io::Result<()> {
        let Some((at, text)) = self.file.take() else { return Ok(()) };
        let path = if for_later {
            let path = env::temp_dir().join(format!("tagrail-hosts-{:08x}", fastrand::u32(..)));
            File::create_new(&path)?.write_all(text.as_bytes())?;
            path
        } else {
            let mut file = File::from(memfd_create("hosts", MemfdFlags::empty())?);
            file.write_all(text.as_bytes())?;
            format!("/proc/{}/fd/{}", process::id(), file.into_raw_fd()).into()
        };
        self.arguments[at].push(path);
        Ok(())
    }

    pub fn lacks_if(&mut self, is_asked_for: bool, flag: &'static str) {
        self.lacks.extend(is_asked_for.then_some(flag));
    }

    /// The whole command, with `launcher` as the launcher's name.
    pub fn words(&self, launcher: &OsStr) -> Vec<OsString> {
        let before = self.assignment.into_iter().flat_map(|variable| ["env".into(), variable.into()]);
        before.chain([launcher.into()]).chain(self.arguments.clone()).collect()
    }
}

impl fmt::Display for Line {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let input = if self.has_no_input { " </dev/null" } else { "" };
        let errors = if self.merges_output { " 2>&1" } else { "" };
        write!(f, "{}{input}{errors}", for_shell(&self.words(self.launcher.as_ref())).display())
    }
}

/// `words` as a shell reads them back. Unlike `shell_words`, it takes any bytes and leaves `--flag=value` bare.
pub fn for_shell(words: &[OsString]) -> OsString {
    let quote = |word: &OsString| {
        let bytes = word.as_bytes();
        if !bytes.is_empty()
            && bytes.iter().all(|byte| byte.is_ascii_alphanumeric() || b"_-+=:,./@".contains(byte))
        {
            return bytes.to_vec();
        }
        let parts: Vec<&[u8]> = bytes.split(|&byte| byte == b'\'').collect();
        [b"'", &parts.join(&br"'\''"[..])[..], b"'"].concat()
    };
    OsString::from_vec(words.iter().map(quote).collect::<Vec<_>>().join(&b' '))
}
