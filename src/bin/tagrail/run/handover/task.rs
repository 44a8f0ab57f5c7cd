//! One program of a job, as a command that needs nothing more of the launcher that starts it.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use crate::run::Failure;
use crate::run::environment::{Environment, resolve};
use crate::run::job::{Job, Program};

pub struct Task {
    /// `None` leaves it to the allocation.
    pub ranks: Option<u32>,
    /// The only variables that the launcher may pass on, parted by commas; `None` for all.
    pub inherits: Option<OsString>,
    /// Those that differ from ours. The launcher must not run with them, least of all with `LD_PRELOAD`.
    variables: Environment,
    directory: Option<PathBuf>,
    command: Vec<OsString>,
}

impl Task {
    pub fn new(
        job: &Job,
        program: &Program,
        ranks: Option<u32>,
        placement: Option<&Path>,
    ) -> Result<Self, Failure> {
        let (executable, mut environment) = resolve(job, program)?;
        environment.extend(placement.map(|file| ("TAGRAIL_PLACEMENT".into(), file.into())));
        let (kept, variables): (Environment, _) =
            environment.into_iter().partition(|(name, value)| std::env::var_os(name).as_ref() == Some(value));
        let inherits =
            job.inherited_by(program).map(|_| Vec::from_iter(kept.into_keys()).join(OsStr::new(",")));
        let command = [executable.into()].into_iter().chain(program.command[1..].iter().cloned()).collect();
        let directory = program.directory.as_deref().map(std::path::absolute).transpose()?;
        Ok(Self { ranks, inherits, variables, directory, command })
    }

    /// The command, with `extra` among its variables.
    pub fn words(&self, extra: Option<String>) -> Vec<OsString> {
        let mut words = Vec::from_iter(self.directory.iter().flat_map(|path| ["-C".into(), path.into()]));
        words.extend(self.variables.iter().map(|(name, value)| [&**name, value].join(OsStr::new("="))));
        words.extend(extra.map(OsString::from));
        if !words.is_empty() {
            words.insert(0, "/usr/bin/env".into());
            // It would take such a path for one more variable.
            if self.command[0].as_encoded_bytes().contains(&b'=') {
                words.extend(["/bin/sh", "-c", r#"exec "$0" "$@""#].map(OsString::from));
            }
        }
        words.extend(self.command.clone());
        words
    }
}
