//! Makes one list of hosts for the job out of what its programs say, since srun and Hydra take only one.

use super::flags::Parsed;
use super::handover::allocated_nodes;
use super::hosts::{append, count_nodes, deal, from_file, slots};
use super::job::{Host, Job, Program};
use super::plan::check_limit;

/// Each names a host file for a job that has no flag for hosts.
const HOST_FILES: [&str; 2] = ["HYDRA_HOST_FILE", "I_MPI_HYDRA_HOST_FILE"];

/// Sets the job's hosts and its ranks per node.
pub fn settle(job: &mut Job) -> Parsed {
    let (first, others) = job.programs.split_first().expect("a command line has a program");
    let has_gaps = job.programs.iter().any(|program| program.hosts.is_empty());
    let shared = match (&first.hosts[..], first.owns_hosts) {
        ([_, ..], false) => first.hosts.clone(),
        _ if has_gaps && job.seating.is_none() => from_environment()?,
        _ => Vec::new(),
    };
    let hosts = if first.hosts.is_empty() { &shared } else { &first.hosts };
    // With no other hosts to go to, or too few ranks for these, `-host` can only mean the whole job.
    let stays_apart = first.owns_hosts
        && count_nodes(hosts) <= first.ranks.unwrap_or(1)
        && (!shared.is_empty() || allocated_nodes() > 1);
    let agrees = |program: &Program| {
        (program.hosts == *hosts || program.hosts.is_empty() && !stays_apart)
            && program.ranks_per_node.is_none_or(|ranks| Some(ranks) == first.ranks_per_node)
    };
    if others.iter().all(agrees) {
        (job.hosts, job.ranks_per_node) = (hosts.clone(), first.ranks_per_node);
        return Ok(());
    }
    place_each(job, &shared)
}

fn from_environment() -> Parsed<Vec<Host>> {
    let file = |name| Some((name, std::env::var_os(name).filter(|path| !path.is_empty())?));
    let Some((name, path)) = HOST_FILES.into_iter().find_map(file) else { return Ok(Vec::new()) };
    from_file(path.as_ref()).map_err(|problem| format!("{name}: {problem}"))
}

/// Lists the hosts in the order of the ranks, each with just the slots that it fills.
fn place_each(job: &mut Job, shared: &[Host]) -> Parsed {
    let (common, mut size) = (job.programs[0].ranks_per_node.or(job.per_node()), 0);
    for program in &mut job.programs {
        let hosts = if program.hosts.is_empty() { shared } else { &program.hosts };
        if hosts.is_empty() {
            return Err(format!(
                "the programs differ in -host or -ppn, but {0} has no hosts. Write `-host LIST` before {0} too; or, \
                 to treat all programs alike, give -hosts and -ppn only before the first",
                program.command[0].display()
            ));
        }
        let each = program.ranks_per_node.or(common);
        let offered = each.map_or(slots(hosts), |each| each.saturating_mul(count_nodes(hosts)));
        let ranks = *program.ranks.get_or_insert(if program.hosts.is_empty() { 1 } else { offered });
        size += u64::from(ranks);
        check_limit(size)?;
        deal(hosts, ranks, each.or(job.is_cyclic.then_some(1))).for_each(|host| append(&mut job.hosts, host));
    }
    job.is_cyclic = false;
    if job.per_node().is_some() {
        (job.placement.ranks_per_part, job.placement.map_by) = (None, None);
    }
    Ok(())
}
