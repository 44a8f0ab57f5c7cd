//! A job in the words of Hydra, MPICH's launcher, which reads the allocations of PBS, LSF and Grid Engine itself.

use tagrail::hardware::Level;

use super::Request;
use super::line::{LIST_BYTES, Line};
use crate::run::job::{Host, Reader};

pub const NAME: &str = "mpiexec.hydra";

pub fn translate(request: &Request<'_>) -> Line {
    let (job, mut line) = (request.job, Line::new(NAME));
    line.add(&job.for_hydra);
    if let Some(file) = &request.placement {
        line.add(["-f".as_ref(), file.as_os_str()]);
    }
    if !job.hosts.is_empty() {
        let item =
            |host: &Host| host.slots.map_or(host.name.clone(), |slots| format!("{}:{slots}", host.name));
        let items: Vec<String> = job.hosts.iter().map(item).collect();
        let list = items.join(",");
        if list.len() <= LIST_BYTES {
            line.add(["-hosts", &list]);
        } else {
            line.add(["-f", ""]);
            line.add_file(&items);
        }
    }
    if let Some(ranks) = request.turn() {
        line.add(["-ppn", &ranks.to_string()]);
    }

    let policy = job.placement;
    let unit = if policy.count_threads { Level::Thread } else { Level::Core };
    match (policy.bind_to, policy.cores_per_rank) {
        (Some(level @ (Level::Thread | Level::Core)), Some(cores)) => {
            line.add(["-bind-to", &format!("{}:{cores}", part(level))]);
        }
        (None, Some(cores)) => line.add(["-bind-to", &format!("{}:{cores}", part(unit))]),
        (Some(level), _) => line.add(["-bind-to", part(level)]),
        (None, None) => {}
    }
    if let Some(level) = policy.map_by.filter(|&level| level > Level::Core && level != Level::Machine) {
        line.add(["-map-by", part(level)]);
    }
    line.assignment = job.report_bindings.then_some("HYDRA_TOPO_DEBUG=1");
    line.add(job.tag_output.then_some("-prepend-rank"));
    line.has_no_input = job.reader == Reader::Nobody;
    line.lacks_if(matches!(job.reader, Reader::Rank(1..)), "--stdin for a rank other than 0");

    for (number, task) in request.tasks.iter().enumerate() {
        line.add((number > 0).then_some(":"));
        line.add(task.ranks.into_iter().flat_map(|ranks| ["-n".into(), ranks.to_string()]));
        match &task.inherits {
            Some(names) if names.is_empty() => line.add(["-envnone"]),
            Some(names) => line.add(["-envlist".as_ref(), names.as_os_str()]),
            None => {}
        }
        line.add(task.words(None));
    }
    line
}

fn part(level: Level) -> &'static str {
    match level {
        Level::Thread => "hwthread",
        Level::Core => "core",
        Level::L2 => "l2cache",
        Level::L3 => "l3cache",
        Level::Numa => "numa",
        Level::Package => "socket",
        Level::Machine => "none",
    }
}
