//! Hands a job for other nodes to the site's launcher, or says what to run. It never lands on this one in silence.

mod hydra;
mod line;
mod process;
mod slurm;
mod task;

use std::path::PathBuf;
use std::time::Duration;

use line::Line;
pub use process::tether;
use slurm::Allocation;
use tagrail::boot::Origin;
use tagrail::hardware::Level;
use task::Task;

use super::environment::{is_loadable, mpich_libraries, on_path};
use super::flags::Parsed;
use super::hosts::{count_nodes, from_file, is_this_machine, slots};
use super::job::Job;
use super::plan::check_limit;
use super::seating::Seating;
use super::{Failure, tell};

/// Where PBS, LSF and Grid Engine list the nodes of an allocation.
const NODE_FILES: [&str; 3] = ["PBS_NODEFILE", "LSB_DJOB_HOSTFILE", "PE_HOSTFILE"];

/// Why a job is not for this node alone.
pub struct Reason {
    fact: String,
    /// How the user can keep it here all the same.
    way_back: &'static str,
    /// Whether only the batch system's variables say so, and not the command line.
    is_implied: bool,
}

/// A job, with all that either launcher needs to know of it.
struct Request<'a> {
    job: &'a Job,
    tasks: Vec<Task>,
    /// The full path of the `--placement` file.
    placement: Option<PathBuf>,
}

impl Request<'_> {
    /// How many ranks there are, unless that is left to the allocation.
    fn size(&self) -> Option<u32> {
        self.tasks.iter().map(|task| task.ranks).sum()
    }

    /// How many ranks each node gets in its turn, whatever its slots.
    fn turn(&self) -> Option<u32> {
        self.job.per_node().or(self.job.is_cyclic.then_some(1))
    }
}

/// Has the site's launcher run the job, or fails with the command for it.
pub fn hand_over(
    job: &Job,
    seating: Option<&Seating>,
    timeout: Option<Duration>,
    reason: Reason,
) -> Result<(), Failure> {
    let allocation = Allocation::find();
    let placement = job.seating.as_deref().map(std::path::absolute).transpose()?;
    let counts: Vec<_> = match seating {
        Some(seating) => seating.counts(job)?.into_iter().map(Some).collect(),
        None => count_ranks(job),
    };
    check_limit(counts.iter().flatten().map(|&ranks| u64::from(ranks)).sum())?;
    let prepare = |(program, ranks)| Task::new(job, program, ranks, placement.as_deref());
    let tasks = job.programs.iter().zip(counts).map(prepare).collect::<Result<_, _>>()?;
    let request = Request { job, tasks, placement };
    let mut line = match &allocation {
        Some(allocation) => slurm::translate(&request, allocation),
        None => hydra::translate(&request),
    };
    line.lacks_if(
        job.placement.ranks_per_part.is_some() && job.placement.map_by != Some(Level::Machine),
        "--map-by ppr",
    );
    line.merges_output = job.merge_output;

    let is_nested = !matches!(Origin::find(variable), Ok(Origin::Alone | Origin::Socket { size: 1, .. }));
    let launcher = check(job, &line, reason.is_implied && is_nested);
    line.save_file(launcher.is_err())?;
    let launcher = match launcher {
        Ok(launcher) => launcher,
        Err(obstacle) => {
            let Reason { fact, way_back, .. } = reason;
            let limit = timeout.map(|time| format!("timeout {} ", time.as_secs_f64())).unwrap_or_default();
            return Err(format!(
                "{fact}, but {obstacle}. The job for {} is:\n    {limit}{line}{way_back}",
                line.launcher
            )
            .into());
        }
    };
    tell(format_args!("{}; running {line}", reason.fact));
    process::run(&line, &launcher, job.restarts, timeout)
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok()
}

/// `None` if the job is for this node.
pub fn reason(job: &Job, seating: Option<&Seating>) -> Parsed<Option<Reason>> {
    let named =
        |host, way_back| Reason { fact: format!("{host} is another host"), way_back, is_implied: false };
    if let Some(seating) = seating {
        let way_back = "\nTo try the placement on this machine, add --simulate-nodes";
        return Ok(seating.other_host.as_ref().map(|host| named(host, way_back)));
    }
    if !job.hosts.is_empty() {
        return Ok(job
            .hosts
            .iter()
            .find(|host| !is_this_machine(&host.name))
            .map(|host| named(&host.name, "")));
    }
    let is_one_rank = matches!(&job.programs[..], [program] if program.ranks == Some(1));
    let way_back = "\nTo put all ranks on this node, add -host localhost";
    if let Some(parts) = slurm::components().filter(|_| !is_one_rank || variable("SLURMD_NODENAME").is_none())
    {
        return Err(format!(
            "this is a heterogeneous job, and only srun can span its {parts} components. Name a program for \
             each:\n    srun --mpi=pmi2 -K PROGRAM{}{way_back}",
            " : PROGRAM".repeat(parts as usize - 1)
        ));
    }
    let fact = match Allocation::find() {
        Some(allocation) if allocation.is_elsewhere => "this allocation is on other nodes",
        _ if is_one_rank => return Ok(None),
        Some(Allocation { nodes: 1, whole: whole @ 2.., .. }) => {
            tell(format_args!(
                "all ranks run on this node, since this step has 1 of the allocation's {whole} nodes; to use \
                 all, run mpiexec outside the step"
            ));
            return Ok(None);
        }
        _ if allocated_nodes() < 2 => return Ok(None),
        _ => "this allocation has several nodes",
    };
    Ok(Some(Reason { fact: fact.into(), way_back, is_implied: true }))
}

/// How many nodes any batch system has allocated.
pub fn allocated_nodes() -> u32 {
    Allocation::find().map_or_else(batch_nodes, |allocation| allocation.nodes)
}

/// How many nodes a batch system other than Slurm has allocated.
fn batch_nodes() -> u32 {
    let hosts = NODE_FILES.iter().filter_map(|name| from_file(std::env::var_os(name)?.as_ref()).ok());
    hosts.map(|hosts| count_nodes(&hosts)).max().unwrap_or(0)
}

/// The ranks of each program.
fn count_ranks(job: &Job) -> Vec<Option<u32>> {
    let [program] = &job.programs[..] else {
        return job.programs.iter().map(|program| program.ranks.or(Some(1))).collect();
    };
    let (nodes, slots) = match job.hosts[..] {
        [] => (allocated_nodes(), None),
        _ => (count_nodes(&job.hosts), Some(slots(&job.hosts))),
    };
    vec![program.ranks.or(job.per_node().map(|each| each.saturating_mul(nodes))).or(slots)]
}

/// The launcher's path, or why it is not to be run unasked.
fn check(job: &Job, line: &Line, is_unclear: bool) -> Parsed<PathBuf> {
    let name = line.launcher;
    if is_unclear {
        return Err("this is one of the tasks of another launcher, and each might start the whole job".into());
    }
    if !line.lacks.is_empty() {
        return Err(format!("{name} has nothing like {}", line.lacks.join(" or ")));
    }
    if job.mpich_abi && !is_loadable(&mpich_libraries()?) {
        return Err(
            "other nodes cannot preload a path with a blank, `:`, `;` or `$`; move Tagrail's tree".into()
        );
    }
    let source = if name == hydra::NAME { "; it comes with MPICH and Intel MPI" } else { "" };
    find_launcher(name).ok_or_else(|| format!("{name} is not on PATH{source}"))
}

/// The first `name` on `PATH` that is not this executable under another name.
pub fn find_launcher(name: &str) -> Option<PathBuf> {
    let (path, ours) = (std::env::var_os("PATH")?, std::env::current_exe().ok());
    on_path(&path, name.as_ref()).find(|file| file.is_file() && file.canonicalize().ok() != ours)
}
