//! Makes sure that a job which is meant for several nodes never lands on one in silence.

use std::net::{IpAddr, UdpSocket};
use std::path::Path;

use tagrail::base::settings::items;

use super::flags::{Parsed, count};
use super::job::{Host, Job};

/// Reads `NAME[:SLOTS],...`.
pub fn from_list(list: &str) -> Parsed<Vec<Host>> {
    some(items(list).map(host).collect::<Parsed<_>>()?)
}

/// Reads lines of Hydra's `NAME[:SLOTS]`, Open MPI's `NAME slots=N` or Grid Engine's `NAME N ...`.
pub fn from_file(path: &Path) -> Parsed<Vec<Host>> {
    let text = std::fs::read(path).map_err(|cause| format!("cannot read {}: {cause}", path.display()))?;
    let mut hosts = Vec::new();
    for line in String::from_utf8_lossy(&text).trim_start_matches('\u{feff}').split(['\n', '\r']) {
        let line = line.split('#').next().unwrap_or_default().to_lowercase().replace('=', " ");
        let words: Vec<&str> = line.split_whitespace().collect();
        let Some(name) = words.first() else { continue };
        let mut found = host(name)?;
        match words.iter().position(|&word| word == "slots") {
            Some(at) => found.slots = Some(count(words.get(at + 1).unwrap_or(&""))?),
            None => found.slots = found.slots.or_else(|| count(words.get(1)?).ok()),
        }
        hosts.push(found);
    }
    some(hosts)
}

fn some(hosts: Vec<Host>) -> Parsed<Vec<Host>> {
    if hosts.is_empty() { Err("it names no host".into()) } else { Ok(hosts) }
}

fn host(word: &str) -> Parsed<Host> {
    match word.split_once(':') {
        Some((name, slots)) if word.parse::<IpAddr>().is_err() => {
            Ok(Host { name: name.into(), slots: Some(count(slots)?) })
        }
        _ => Ok(Host { name: word.into(), slots: None }),
    }
}

/// This machine's name without its domain, as Slurm has it.
pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().split('.').next().unwrap_or_default().into()
}

/// Asks no name server, since that can take seconds.
pub fn is_this_machine(name: &str) -> bool {
    if let Ok(address) = name.parse::<IpAddr>() {
        return address.is_loopback() || UdpSocket::bind((address, 0)).is_ok();
    }
    let name = name.to_lowercase();
    let ours = rustix::system::uname().nodename().to_string_lossy().to_lowercase();
    let shortens = |long: &str, short: &str| long == short || long.split('.').next() == Some(short);
    shortens(&name, "localhost") || shortens(&name, &ours) || shortens(&ours, &name)
}

/// Refuses a job that names another host, or that runs in a batch allocation of several nodes and names
/// none. The error holds the command to run instead.
pub fn require_one_node(job: &Job) -> Parsed {
    let (problem, launcher, keep_here) = if !job.hosts.is_empty() {
        let Some(other) = job.hosts.iter().find(|host| !is_this_machine(&host.name)) else { return Ok(()) };
        let slots = |host: &Host| host.slots.map(|slots| format!(":{slots}")).unwrap_or_default();
        let list: Vec<String> = job.hosts.iter().map(|host| host.name.clone() + &slots(host)).collect();
        let launcher = format!("mpiexec.hydra -hosts {}", quote(&list.join(",")));
        (format!("{} is another host", other.name), launcher, "")
    } else if let [program] = &job.programs[..]
        && program.ranks == Some(1)
    {
        return Ok(());
    } else if let Some((variable, launcher)) = allocation_of_several_nodes() {
        let keep_here = "\nTo put all ranks on this node, add -host localhost";
        (format!("this allocation has several ({variable})"), launcher.into(), keep_here)
    } else {
        return Ok(());
    };
    let command = command_for(job, launcher);
    Err(format!(
        "`tagrail run` starts ranks on one node, but {problem}. Run this instead:\n    {command}{keep_here}"
    ))
}

/// The variable that tells of it, and the launcher that spans it.
fn allocation_of_several_nodes() -> Option<(&'static str, &'static str)> {
    let slurm = ["SLURM_JOB_NUM_NODES", "SLURM_NNODES"]
        .into_iter()
        .find(|name| std::env::var(name).is_ok_and(|nodes| count(&nodes).is_ok_and(|nodes| nodes > 1)));
    let lists_several = |name: &&str| {
        let hosts = std::env::var_os(name).and_then(|file| from_file(file.as_ref()).ok()).unwrap_or_default();
        hosts.iter().any(|host| host.name != hosts[0].name)
    };
    let mut files = ["PBS_NODEFILE", "LSB_DJOB_HOSTFILE", "PE_HOSTFILE"].into_iter();
    slurm.map(|name| (name, SRUN)).or_else(|| Some((files.find(lists_several)?, "mpiexec.hydra")))
}

pub const SRUN: &str = "srun --mpi=pmi2";

/// The job as a shell command for another launcher.
pub fn command_for(job: &Job, mut command: String) -> String {
    let is_slurm = command.contains(SRUN);
    if is_slurm && job.programs.len() > 1 {
        // Hydra takes `:` as we do, and finds Slurm's nodes by itself.
        return command_for(job, "mpiexec.hydra".into());
    }
    let per_part = job.placement.ranks_per_part;
    let per_node = per_part.filter(|_| job.placement.map_by == Some(tagrail::hardware::Level::Machine));
    if let Some(ranks) = job.ranks_per_node.or(per_node) {
        command += &format!(" {} {ranks}", if is_slurm { "--ntasks-per-node" } else { "-ppn" });
    }
    for (number, program) in job.programs.iter().enumerate() {
        let mut words = Vec::from_iter((number > 0).then(|| ":".to_string()));
        words.extend(program.ranks.map(|ranks| format!("-n {ranks}")));
        let change_to = if is_slurm { "--chdir" } else { "-wdir" };
        words.extend(
            program.directory.iter().map(|path| format!("{change_to} {}", quote(&path.to_string_lossy()))),
        );
        let mut variables = std::collections::BTreeMap::from_iter(job.variables.set.iter().cloned());
        variables.extend(program.variables.set.iter().cloned());
        if job.mpich_abi
            && let Ok(libraries) = super::environment::mpich_libraries()
        {
            super::environment::prefer_libraries(&mut variables, &libraries);
        }
        words.extend((!variables.is_empty()).then(|| "env".into()));
        words.extend(
            variables
                .iter()
                .map(|(name, value)| format!("{}={}", name.display(), quote(&value.to_string_lossy()))),
        );
        words.extend(program.command.iter().map(|word| quote(&word.to_string_lossy())));
        command = format!("{command} {}", words.join(" "));
    }
    command
}

pub fn quote(word: &str) -> String {
    shell_words::quote(word).into_owned()
}
