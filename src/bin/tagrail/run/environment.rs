//! Works out what a program's ranks start with: their variables and their executable.

use std::collections::BTreeMap;
use std::ffi::{CString, OsStr, OsString};
use std::fs::File;
use std::os::fd::{IntoRawFd, RawFd};
use std::path::{Path, PathBuf};

use rustix::fs::Access;
use tagrail::base::Settings;
use tagrail::boot::PROGRAM_VARIABLE;

use super::Failure;
use super::flags::{Parsed, count};
use super::job::{Job, Program};

/// Variables by name.
pub type Environment = BTreeMap<OsString, OsString>;

const MPICH_LIBRARY: &str = "libmpi.so.12";
const IDENTITY: [&str; 5] = ["PMI_FD", "PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"];

/// The variables that tell a rank who it is.
pub fn identity(socket: RawFd, rank: usize, size: usize) -> Vec<CString> {
    let values = [socket as usize, rank, size, rank, size];
    IDENTITY.iter().zip(values).map(|(name, value)| c_string(format!("{name}={value}"))).collect()
}

/// The variables that a launcher which started us may have set, and that would mislead our ranks.
pub fn from_our_launcher() -> impl Iterator<Item = &'static str> {
    IDENTITY.into_iter().chain(["PMI_PORT", "PMI_ID", "PMI_JOBID", "PMI_SPAWNED", PROGRAM_VARIABLE])
}

/// Text that came from the command line, the environment or the file system, as a child takes it.
pub fn c_string(text: impl Into<OsString>) -> CString {
    CString::new(text.into().into_encoded_bytes()).expect("the kernel passes no NUL in these")
}

/// The executable of `program`, and the variables that all its ranks share. A bad setting is reported here, once
/// for the job.
pub fn resolve(job: &Job, program: &Program) -> Result<(PathBuf, Environment), Failure> {
    let mut environment = build(job, program)?;
    if let Some(directory) = &program.directory {
        let full = directory.canonicalize().ok().filter(|full| full.is_dir());
        let full = full.ok_or_else(|| format!("-wdir: {} is not a directory", directory.display()))?;
        environment.insert("PWD".into(), full.into());
    }
    let executable = find_executable(program, &environment).ok_or_else(|| {
        let name = program.command[0].display();
        Failure::new(127, format!("cannot find the program {name}, on PATH or in the working directory"))
    })?;
    Ok((executable, environment))
}

fn build(job: &Job, program: &Program) -> Parsed<Environment> {
    let only = job.inherited_by(program);
    let inherited = std::env::vars_os().filter(|(name, _)| only.is_none_or(|names| names.contains(name)));
    let added = job.variables.set.iter().chain(&program.variables.set).cloned();
    let mut environment: Environment = inherited.chain(added).collect();
    for name in from_our_launcher() {
        environment.remove(OsStr::new(name));
    }
    if job.seating.is_some() {
        environment.remove(OsStr::new("TAGRAIL_PLACEMENT"));
    }
    if job.simulate_nodes {
        environment.remove(OsStr::new("TAGRAIL_NODE"));
    }
    Settings::from_variables(&environment).map_err(|error| error.to_string())?;
    if job.mpich_abi {
        prefer_libraries(&mut environment, &loadable_name(mpich_libraries()?)?);
    }
    Ok(environment)
}

/// How many threads OpenMP will run in each rank, if the environment says.
pub fn threads(environment: &Environment) -> Option<u32> {
    let levels = environment.get(OsStr::new("OMP_NUM_THREADS"))?.to_str()?;
    levels.split(',').try_fold(1, |product: u32, level| product.checked_mul(count(level).ok()?))
}

/// `PREFIX/lib/mpich`, where this executable is in `PREFIX/bin`.
pub fn mpich_libraries() -> Parsed<PathBuf> {
    let executable =
        std::env::current_exe().map_err(|cause| format!("cannot find this executable: {cause}"))?;
    let directory = executable.ancestors().nth(2).unwrap_or(&executable).join("lib/mpich");
    let library = directory.join(MPICH_LIBRARY);
    if !library.is_file() {
        return Err(format!(
            "--abi mpich needs {}; run the `tagrail` that scripts/install made",
            library.display()
        ));
    }
    Ok(directory)
}

/// The loader cuts its lists at blanks and colons, and has no escape.
pub fn is_loadable(directory: &Path) -> bool {
    !directory.to_string_lossy().contains([' ', ':', ';', '$'])
}

/// A directory that is not loadable goes by the name of a descriptor that stays open until the launcher exits.
fn loadable_name(directory: PathBuf) -> Parsed<PathBuf> {
    if is_loadable(&directory) {
        return Ok(directory);
    }
    let open =
        File::open(&directory).map_err(|cause| format!("cannot open {}: {cause}", directory.display()))?;
    Ok(format!("/proc/{}/fd/{}", std::process::id(), open.into_raw_fd()).into())
}

/// Only a preload wins over a program's RPATH. The user's own preloads stay ahead, so that profilers work.
fn prefer_libraries(environment: &mut Environment, directory: &Path) {
    let mut extend = |name: &str, ours: &Path, at: usize| {
        let theirs = environment.remove(OsStr::new(name)).filter(|list| !list.is_empty());
        let mut list = Vec::from_iter(theirs);
        list.insert(at.min(list.len()), ours.into());
        environment.insert(name.into(), list.join(OsStr::new(":")));
    };
    for name in [MPICH_LIBRARY, "libmpich.so.12", "libmpifort.so.12", "libmpichfort.so.12"] {
        extend("LD_PRELOAD", &directory.join("preload").join(name), 1);
    }
    extend("LD_LIBRARY_PATH", directory, 0);
}

/// What may be run under `name` in the folders of `path`.
pub fn on_path(path: &OsStr, name: &Path) -> impl Iterator<Item = PathBuf> {
    let files = std::env::split_paths(path).map(move |folder| folder.join(name));
    files.filter(|file| rustix::fs::access(file, Access::EXEC_OK).is_ok())
}

/// Looks on the ranks' `PATH`, then in their directory, then in ours, as other launchers do.
fn find_executable(program: &Program, environment: &Environment) -> Option<PathBuf> {
    let name = Path::new(&program.command[0]);
    let is_bare = !name.as_os_str().as_encoded_bytes().contains(&b'/');
    let path = environment.get(OsStr::new("PATH")).cloned().or_else(|| std::env::var_os("PATH"));
    let runnable = path.iter().filter(|_| is_bare).flat_map(|path| on_path(path, name));
    let nearby = program.directory.iter().map(|directory| directory.join(name)).chain([name.into()]);
    std::path::absolute(runnable.chain(nearby).find(|file| file.is_file())?).ok()
}
