//! What the user asked to run.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use tagrail::hardware::{Level, Policy};

/// Changes to the environment that ranks inherit.
#[derive(Clone, Debug, Default)]
pub struct Variables {
    /// The only names inherited; `None` for all.
    pub only: Option<Vec<OsString>>,
    /// Names and values to add.
    pub set: Vec<(OsString, OsString)>,
}

/// One of the parts of the command line that `:` separates.
#[derive(Clone, Debug, Default)]
pub struct Program {
    /// The executable and its arguments.
    pub command: Vec<OsString>,
    pub ranks: Option<u32>,
    /// What its own flags say of nodes. [`super::layout::settle`] makes the job's of that.
    pub hosts: Vec<Host>,
    pub ranks_per_node: Option<u32>,
    /// Whether the hosts come from `-host`, which Open MPI and Intel MPI apply to one program.
    pub owns_hosts: bool,
    pub variables: Variables,
    pub directory: Option<PathBuf>,
}

/// Who reads the launcher's standard input.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Reader {
    #[default]
    FirstRank,
    Rank(u32),
    Nobody,
}

/// A line of a host file, or an item of a host list.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Host {
    pub name: String,
    pub slots: Option<u32>,
}

/// A whole command line.
#[derive(Debug, Default)]
pub struct Job {
    pub programs: Vec<Program>,
    pub variables: Variables,
    pub hosts: Vec<Host>,
    pub ranks_per_node: Option<u32>,
    /// Whether ranks are dealt to the nodes one at a time.
    pub is_cyclic: bool,
    /// Whether the user allows more ranks than a batch allocation has CPUs.
    pub oversubscribe: bool,
    /// Flags and values that only Hydra needs, such as its remote shell.
    pub for_hydra: Vec<OsString>,
    pub placement: Policy,
    /// A file that places each rank, in place of the policy.
    pub seating: Option<PathBuf>,
    pub simulate_nodes: bool,
    pub report_bindings: bool,
    pub mpich_abi: bool,
    pub reader: Reader,
    pub tag_output: bool,
    pub merge_output: bool,
    pub timeout: Option<Duration>,
    /// How often the job starts again after a rank has failed.
    pub restarts: u32,
}

impl Job {
    /// The ranks on each node, from `-ppn` or `--map-by ppr:N:node`.
    pub fn per_node(&self) -> Option<u32> {
        let mapped = self.placement.ranks_per_part.filter(|_| self.placement.map_by == Some(Level::Machine));
        self.ranks_per_node.or(mapped)
    }

    /// The only names that `program` inherits; `None` for all.
    pub fn inherited_by<'a>(&'a self, program: &'a Program) -> Option<&'a Vec<OsString>> {
        program.variables.only.as_ref().or(self.variables.only.as_ref())
    }

    /// The program whose flags are being read.
    pub fn program(&mut self) -> &mut Program {
        self.programs.last_mut().expect("a program is added before its flags are read")
    }
}
