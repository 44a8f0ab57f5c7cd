//! Slurm's allocation, and a job in the words of `srun`.

use std::ffi::{OsStr, OsString};

use tagrail::boot::PROGRAM_VARIABLE;
use tagrail::hardware::Level;

use super::line::{LIST_BYTES, Line, for_shell};
use super::task::Task;
use super::{Request, variable};
use crate::run::flags::count;
use crate::run::hosts::{self, host_name, is_this_machine};
use crate::run::job::{Host, Reader};

/// Takes the node list as the node of each rank in turn.
const ONE_BY_ONE: &str = "--distribution=arbitrary";

/// What Slurm has given to this script, shell or step.
pub struct Allocation {
    pub nodes: u32,
    /// The job's nodes, of which a step may have fewer.
    pub whole: u32,
    /// Whether Slurm has started nothing here, as on the login node after `salloc`.
    pub is_elsewhere: bool,
}

fn number(name: &str) -> Option<u32> {
    count(&variable(name)?).ok()
}

/// How many components the job has, if it is heterogeneous.
pub fn components() -> Option<u32> {
    number("SLURM_HET_SIZE").or_else(|| number("SLURM_PACK_SIZE")).filter(|&parts| parts > 1)
}

impl Allocation {
    pub fn find() -> Option<Self> {
        // In a step the first counts the step's nodes. SLURM_STEP_NUM_NODES may be left over from the shell that
        // submitted the job.
        let nodes = number("SLURM_NNODES").or_else(|| number("SLURM_JOB_NUM_NODES"))?;
        let lacks_us =
            |list: String| !hosts::from_list(&list).iter().flatten().any(|host| is_this_machine(&host.name));
        let is_elsewhere =
            variable("SLURMD_NODENAME").is_none() && variable("SLURM_JOB_NODELIST").is_some_and(lacks_us);
        Some(Self { nodes, whole: number("SLURM_JOB_NUM_NODES").unwrap_or(nodes), is_elsewhere })
    }
}

pub fn translate(request: &Request<'_>, allocation: &Allocation) -> Line {
    let (job, mut line) = (request.job, Line::new("srun"));
    // Every Slurm has pmi2, and it needs no library.
    let protocol = variable("SLURM_MPI_TYPE").filter(|name| name.starts_with("pmix"));
    line.add([format!("--mpi={}", protocol.as_deref().unwrap_or("pmi2"))]);
    // As under any mpiexec, a failed rank ends the job, and two jobs do not wait for each other.
    line.add(["--kill-on-bad-exit", "--overlap"]);
    line.add(job.oversubscribe.then_some("--overcommit"));
    line.add([match job.reader {
        Reader::FirstRank => "--input=0".into(),
        Reader::Rank(rank) => format!("--input={rank}"),
        Reader::Nobody => "--input=none".into(),
    }]);
    line.add(job.tag_output.then_some("--label"));

    // Steps would otherwise inherit the `--export=NONE` of sbatch.
    let inherits = &request.tasks[0].inherits;
    let names = inherits
        .as_deref()
        .map_or("ALL".as_ref(), |names| if names.is_empty() { "NONE".as_ref() } else { names });
    line.add([assignment("--export", names)]);
    line.lacks_if(request.tasks.iter().any(|task| task.inherits != *inherits), "-envlist for one program");

    distribute(&mut line, request, allocation);
    bind(&mut line, request);
    match &request.tasks[..] {
        [task] => line.add(task.words(None)),
        tasks => line.add(["/bin/sh".into(), "-c".into(), choice_by_rank(tasks)]),
    }
    line
}

fn assignment(flag: &str, value: &OsStr) -> OsString {
    [flag.as_ref(), value].join(OsStr::new("="))
}

/// Says how many ranks there are, and which node each gets.
fn distribute(line: &mut Line, request: &Request<'_>, allocation: &Allocation) {
    let (job, size, turn) = (request.job, request.size(), request.turn());
    line.add(size.map(|size| format!("--ntasks={size}")));
    let is_listed = request.placement.is_some() || !job.hosts.is_empty();
    if is_listed || turn.is_some() || size.is_some() && size != number("SLURM_NTASKS") {
        line.unset.push("SLURM_NTASKS_PER_NODE");
    }
    if let Some(file) = &request.placement {
        return line.add([ONE_BY_ONE.into(), assignment("--nodelist", file.as_ref())]);
    }
    if let Some(size) = size.filter(|_| is_listed) {
        return deal(line, &job.hosts, size, turn);
    }
    let needed = size.map(|size| size.div_ceil(turn.unwrap_or(1)));
    line.add(needed.filter(|&nodes| nodes < allocation.nodes).map(|nodes| format!("--nodes={nodes}")));
    match (turn, job.placement.map_by) {
        (Some(ranks), _) => line.add([format!("--distribution=plane={ranks}")]),
        (None, Some(Level::Thread | Level::Core)) => line.add(["--distribution=block:block"]),
        (None, Some(Level::Package)) => line.add(["--distribution=block:cyclic"]),
        (None, _) => {}
    }
}

/// Adds the flags that place the ranks as [`hosts::deal`] does.
fn deal(line: &mut Line, listed: &[Host], size: u32, turn: Option<u32>) {
    let here = variable("SLURMD_NODENAME").unwrap_or_else(host_name);
    let name = |host: &Host| if is_this_machine(&host.name) { here.clone() } else { host.name.clone() };
    let hosts: Vec<_> =
        listed.iter().map(|host| Host { name: name(host), slots: turn.or(host.slots) }).collect();
    let each = hosts[0].slots.unwrap_or(1);
    // Slurm sorts the nodes, so only a sorted list can do without a name for each rank.
    let is_regular = hosts.array_windows().all(|[one, next]| {
        next.slots.unwrap_or(1) == each && (one.name.len(), &one.name) < (next.name.len(), &next.name)
    });
    let names: Vec<&str> = hosts.iter().take(size.div_ceil(each) as usize).map(|host| &*host.name).collect();
    let (nodes, list) = (names.len(), names.join(","));
    if is_regular && list.len() <= LIST_BYTES {
        return line.add([
            format!("--distribution=plane={each}"),
            format!("--nodes={nodes}"),
            format!("--nodelist={list}"),
        ]);
    }
    let repeat = |share: Host| std::iter::repeat_n(share.name, share.slots.unwrap_or(1) as usize);
    let ranks: Vec<String> = hosts::deal(&hosts, size, None).flat_map(repeat).collect();
    let list = ranks.join(",");
    if list.len() <= LIST_BYTES {
        line.add([ONE_BY_ONE.into(), format!("--nodelist={list}")]);
    } else {
        line.add([ONE_BY_ONE, "--nodelist="]);
        line.add_file(&ranks);
    }
}

fn bind(line: &mut Line, request: &Request<'_>) {
    let policy = request.job.placement;
    // Some versions of srun do not inherit it. With more ranks than were allocated, they share its CPUs out.
    let fits = request.size().zip(number("SLURM_NTASKS")).is_none_or(|(size, tasks)| size <= tasks);
    let allocated = number("SLURM_CPUS_PER_TASK").filter(|_| fits && request.placement.is_none());
    line.add(policy.cores_per_rank.or(allocated).map(|cpus| format!("--cpus-per-task={cpus}")));
    line.add((policy.cores_per_rank.is_some() && !policy.count_threads).then_some("--threads-per-core=1"));
    if !fits {
        line.unset.push("SLURM_CPUS_PER_TASK");
    }
    let part = match policy.bind_to.or(request.placement.as_ref().map(|_| Level::Machine)) {
        Some(Level::Thread) => Some("threads"),
        Some(Level::Core) => Some("cores"),
        Some(Level::Numa) => Some("ldoms"),
        Some(Level::Package) => Some("sockets"),
        Some(Level::Machine) => Some("none"),
        Some(Level::L2 | Level::L3) | None => None,
    };
    line.lacks_if(matches!(policy.bind_to, Some(Level::L2 | Level::L3)), "--bind-to a cache");
    line.lacks_if(
        matches!(policy.map_by, Some(Level::L2 | Level::L3 | Level::Numa)),
        "--map-by a cache or numa",
    );
    let options: Vec<&str> =
        request.job.report_bindings.then_some("verbose").into_iter().chain(part).collect();
    line.add((!options.is_empty()).then(|| format!("--cpu-bind={}", options.join(","))));
}

/// A script in which each rank becomes its program. `--multi-prog` would need a file, and cuts long commands.
fn choice_by_rank(tasks: &[Task]) -> OsString {
    let (mut script, mut end) = (OsString::new(), 0_u64);
    for (number, task) in tasks.iter().enumerate() {
        end += u64::from(task.ranks.unwrap_or(1));
        if number + 1 < tasks.len() {
            script.push(format!("[ $SLURM_PROCID -lt {end} ] && "));
        }
        script.push("exec ");
        script.push(for_shell(&task.words(Some(format!("{PROGRAM_VARIABLE}={number}")))));
        script.push(if number + 1 < tasks.len() { "; " } else { "" });
    }
    script
}
