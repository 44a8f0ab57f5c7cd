//! The flags of `tagrail run`, under the names that Open MPI, MPICH and Intel MPI give them.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use tagrail::base::settings::{duration, items, nearest};
use tagrail::hardware::{Level, Policy};

use super::hosts;
use super::job::{Host, Job, Reader, Variables};

/// What is wrong with a flag's value.
pub type Parsed<T = ()> = Result<T, String>;

/// What follows a flag, and what it does to the job.
#[derive(Clone, Copy)]
pub enum Action {
    Switch(fn(&mut Job)),
    Text(&'static str, fn(&mut Job, &str) -> Parsed),
    /// A value that need not be UTF-8.
    Bytes(&'static str, fn(&mut Job, &OsStr) -> Parsed),
    /// Two words, or one with `=`.
    Pair(fn(&mut Job, &OsStr, &OsStr) -> Parsed),
    Help,
    Version,
}
use Action::{Bytes, Help, Pair, Switch, Text, Version};

impl Action {
    /// What stands for each of its values, such as `FILE`.
    pub fn values(self) -> Vec<&'static str> {
        match self {
            Text(value, _) | Bytes(value, _) => vec![value],
            Pair(_) => vec!["NAME", "VALUE"],
            Switch(_) | Help | Version => Vec::new(),
        }
    }
}

/// A flag's name as help shows it.
pub fn dashed(name: &str) -> String {
    format!("{}{name}", if name.len() <= 2 { "-" } else { "--" })
}

/// The names, parted by blanks and without dashes; the action; the help.
pub struct Flag(pub &'static str, pub Action, pub &'static str);

#[rustfmt::skip]
pub const FLAGS: &[Flag] = &[
    Flag("n np c", Text("N", |job, n| count(n).map(|n| job.program().ranks = Some(n))),
        "Start N ranks of the program; by default one per core"),
    Flag("ppn N npernode perhost", Text("N", |job, n| count(n).map(|n| job.program().ranks_per_node = Some(n))),
        "Ranks per node; without -n, each node gets that many"),
    Flag("host H", Text("LIST", own_hosts),
        "This program's hosts, such as a:4,n[01-08]:2; for other machines, srun or Hydra takes over"),
    Flag("hosts", Text("LIST", |job, list| hosts::from_list(list).map(|found| add_hosts(job, found))),
        "The same; before the first program, also for the others that name none"),
    Flag("hostfile f machinefile machine",
        Bytes("FILE", |job, file| hosts::from_file(file.as_ref()).map(|found| add_hosts(job, found))),
        "The same, one on each line"),
    Flag("abi", Text("standard|mpich", abi),
        "With mpich, run a program that was built for MPICH or Intel MPI"),
    Flag("x", Bytes("NAME[=VALUE]", export), "Set a variable for every program that does not set it itself"),
    Flag("env", Pair(|job, name, value| set(&mut job.program().variables, name, value)),
        "Set a variable for this program"),
    Flag("genv", Pair(|job, name, value| set(&mut job.variables, name, value)),
        "Set a variable for every program"),
    Flag("envlist", Text("NAMES", |job, names| inherit(&mut job.program().variables, names)),
        "This program inherits only these variables"),
    Flag("genvlist", Text("NAMES", |job, names| inherit(&mut job.variables, names)),
        "Every program inherits only these variables"),
    Flag("envnone", Switch(|job| job.program().variables.only = Some(Vec::new())),
        "This program inherits no variables"),
    Flag("genvnone", Switch(|job| job.variables.only = Some(Vec::new())), "No program inherits variables"),
    Flag("wdir wd gwdir", Bytes("DIRECTORY", directory), "Start this program and those after it there"),
    Flag("bind-to", Text("PART[:CORES]", |job, text| bind_to(&mut job.placement, text)),
        "Bind each rank to a hwthread, core, l2cache, l3cache, numa or package, or to none"),
    Flag("map-by", Text("[ppr:N:]PART[:PE=CORES]", map_by),
        "Deal ranks to such parts in turn, N at a time"),
    Flag("cores-per-rank cpus-per-rank cpus-per-proc",
        Text("N", |job, n| count(n).map(|n| job.placement.cores_per_rank = Some(n))),
        "Give each rank N cores, for its threads"),
    Flag("use-hwthread-cpus", Switch(|job| job.placement.count_threads = true),
        "Count hardware threads as cores"),
    Flag("placement", Bytes("FILE", |job, file| { job.seating = Some(file.into()); Ok(()) }),
        "Start and bind the ranks as a file from `tagrail map` says"),
    Flag("simulate-nodes", Switch(|job| job.simulate_nodes = true),
        "Let this machine stand for all the nodes of that file"),
    Flag("report-bindings print-rank-map display-map", Switch(|job| job.report_bindings = true),
        "Print each rank's CPUs"),
    Flag("stdin s", Text("RANK|none", reader), "The rank that reads standard input; by default 0"),
    Flag("tag-output l prepend-rank", Switch(|job| job.tag_output = true), "Start each line with [RANK]"),
    Flag("merge-stderr-to-stdout", Switch(|job| job.merge_output = true),
        "Send the ranks' errors to standard output"),
    Flag("timeout", Text("TIME", |job, time| duration(time).map(|time| job.timeout = Some(time))),
        "Show who waits for whom and end the job after this many seconds, or a time such as 5min"),
    Flag("restarts", Text("N", restarts), "Start the job again, up to N times, if a rank fails"),
    Flag("mca gmca omca prtemca pmixmca", Pair(parameter),
        "Ignored, but for Open MPI's binding and mapping policies and its remote shell"),
    Flag("oversubscribe", Switch(|job| job.oversubscribe = true),
        "Let srun start more ranks than the allocation has CPUs"),
    Flag("launcher bootstrap", Bytes("NAME", |job, name| for_hydra(job, "-launcher", name)),
        "How Hydra reaches other hosts, such as ssh"),
    Flag("launcher-exec bootstrap-exec", Bytes("PROGRAM", |job, path| for_hydra(job, "-launcher-exec", path)),
        "The program with which it does"),
    Flag("iface", Bytes("INTERFACE", |job, name| for_hydra(job, "-iface", name)),
        "The network of Hydra's own traffic"),
    Flag("allow-run-as-root genvall envall q quiet v verbose ordered-output \
          enable-x disable-x disable-hostname-propagation noprefix", Switch(|_| {}), "Ignored"),
    Flag("rmk demux prefix", Bytes("VALUE", |_, _| Ok(())), "Ignored"),
    Flag("help h", Help, "Print this help"),
    Flag("version V", Version, "Print the version"),
];

/// A number of ranks, slots or cores.
pub fn count(text: &str) -> Parsed<u32> {
    let number = text.trim().parse().ok().filter(|&number| number > 0);
    number.ok_or_else(|| format!("`{text}` is not a whole number from 1 to {}", u32::MAX))
}

/// The two sides of the first `=`.
pub fn split_assignment(word: &OsStr) -> Option<(&OsStr, &OsStr)> {
    let bytes = word.as_bytes();
    let at = bytes.iter().position(|&byte| byte == b'=')?;
    Some((OsStr::from_bytes(&bytes[..at]), OsStr::from_bytes(&bytes[at + 1..])))
}

fn choose<T: Copy>(word: &str, choices: &[(&str, T)]) -> Parsed<T> {
    let found = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(word.trim()));
    found.map(|&(_, value)| value).ok_or_else(|| {
        let names: Vec<&str> = choices.iter().map(|&(name, _)| name).collect();
        format!("`{word}` is none of {}; did you mean {}?", names.join(", "), nearest(word, names.clone()))
    })
}

fn add_hosts(job: &mut Job, found: Vec<Host>) {
    found.into_iter().for_each(|host| hosts::append(&mut job.program().hosts, host));
}

fn own_hosts(job: &mut Job, list: &str) -> Parsed {
    job.program().owns_hosts = true;
    hosts::from_list(list).map(|found| add_hosts(job, found))
}

fn abi(job: &mut Job, name: &str) -> Parsed {
    job.mpich_abi = choose(name, &[("standard", false), ("mpich", true)])?;
    Ok(())
}

fn reader(job: &mut Job, who: &str) -> Parsed {
    job.reader = match who.parse() {
        Ok(rank) => Reader::Rank(rank),
        Err(_) if who.eq_ignore_ascii_case("none") => Reader::Nobody,
        Err(_) => return Err(format!("`{who}` is neither one rank nor `none`")),
    };
    Ok(())
}

fn restarts(job: &mut Job, text: &str) -> Parsed {
    job.restarts = text.parse().map_err(|_| format!("`{text}` is not a whole number from 0"))?;
    Ok(())
}

fn for_hydra(job: &mut Job, flag: &str, value: &OsStr) -> Parsed {
    job.for_hydra.extend([flag.into(), value.into()]);
    Ok(())
}

fn directory(job: &mut Job, path: &OsStr) -> Parsed {
    job.program().directory = Some(path.into());
    Ok(())
}

fn set(variables: &mut Variables, name: &OsStr, value: &OsStr) -> Parsed {
    if name.is_empty() {
        return Err("a variable needs a name".into());
    }
    variables.set.push((name.into(), value.into()));
    Ok(())
}

fn export(job: &mut Job, word: &OsStr) -> Parsed {
    let inherited = std::env::var_os(word);
    let Some((name, value)) = split_assignment(word).or(inherited.as_deref().map(|value| (word, value)))
    else {
        return Ok(());
    };
    // Setting it for the job too, but only once, lets each program of `-x A=1 a : -x A=2 b` keep its own.
    if !job.variables.set.iter().any(|(known, _)| known == name) {
        set(&mut job.variables, name, value)?;
    }
    set(&mut job.program().variables, name, value)
}

fn inherit(variables: &mut Variables, names: &str) -> Parsed {
    variables.only.get_or_insert_default().extend(items(names).map(OsString::from));
    Ok(())
}

fn parameter(job: &mut Job, name: &OsStr, value: &OsStr) -> Parsed {
    let value = &*value.to_string_lossy();
    match &*name.to_string_lossy() {
        "hwloc_base_binding_policy" | "hwloc_default_binding_policy" => bind_to(&mut job.placement, value),
        "rmaps_base_mapping_policy" | "rmaps_default_mapping_policy" => map_by(job, value),
        "plm_rsh_agent" | "plm_ssh_agent" => for_hydra(job, "-launcher-exec", value.as_ref()),
        "mca_base_env_list" => Err("set each of these variables with -x".into()),
        _ => Ok(()),
    }
}

fn level(word: &str) -> Parsed<Level> {
    use Level::{Core, L2, L3, Machine, Numa, Package, Thread};
    #[rustfmt::skip]
    let levels = [
        ("none", Machine), ("hwthread", Thread), ("core", Core), ("l1cache", Core), ("l2cache", L2),
        ("l3cache", L3), ("numa", Numa), ("package", Package), ("socket", Package), ("board", Machine),
        ("node", Machine), ("slot", Machine),
    ];
    choose(word, &levels)
}

fn bind_to(policy: &mut Policy, text: &str) -> Parsed {
    let mut words = text.split([':', ',']);
    let part = level(words.next().unwrap_or_default())?;
    policy.bind_to = Some(part);
    for word in words {
        match count(word) {
            Ok(cores) if part <= Level::Core => policy.cores_per_rank = Some(cores),
            _ => choose(word, &[("overload-allowed", ()), ("if-supported", ())])?,
        }
    }
    Ok(())
}

fn map_by(job: &mut Job, text: &str) -> Parsed {
    let (policy, text) = (&mut job.placement, text.to_lowercase());
    job.is_cyclic = text.starts_with("node");
    job.oversubscribe |= text.contains("oversubscribe");
    let mut words = text.split([':', ',']);
    let mut next = || words.next().unwrap_or_default();
    match next() {
        "ppr" => (policy.ranks_per_part, policy.map_by) = (Some(count(next())?), Some(level(next())?)),
        "" => {}
        // On one node, mapping by node or by slot says nothing.
        word => policy.map_by = Some(level(word)?).filter(|&level| level != Level::Machine),
    }
    for word in words {
        let modifiers = [("pe=N", false), ("hwtcpus", true), ("oversubscribe", false), ("span", false)];
        match word.strip_prefix("pe=") {
            Some(cores) => policy.cores_per_rank = Some(count(cores)?),
            None => policy.count_threads |= choose(word, &modifiers)?,
        }
    }
    Ok(())
}
