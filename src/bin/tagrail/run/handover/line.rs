//! The command line of another launcher, to run or to show.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::os::unix::ffi::{OsStrExt, OsStringExt};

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
}

impl Line {
    pub fn new(launcher: &'static str) -> Self {
        Self { launcher, ..Self::default() }
    }

    pub fn add(&mut self, words: impl IntoIterator<Item = impl Into<OsString>>) {
        self.arguments.extend(words.into_iter().map(Into::into));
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
