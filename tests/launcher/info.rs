//! What `tagrail info` tells.

use tagrail::base::settings::TABLE;

use crate::common::cpus;
use crate::rig::shell;

#[test]
fn it_shows_the_cpuset_the_limits_and_every_setting() {
    let cpu = cpus().pop().unwrap();
    let report = shell(&format!("ulimit -l 48 -n 152; TAGRAIL_NODE=left taskset -c {cpu} $TAGRAIL info"));
    let lines = report.lines().join("\n");
    let facts =
        [&format!("cpuset: {cpu}\n"), "(ulimit -l): 48", "start 20 ranks", "TAGRAIL_NODE: left", "libpmix: "];
    for fact in facts.into_iter().chain(TABLE.iter().map(|setting| setting.name)) {
        assert!(lines.contains(fact), "no `{fact}` in {report:?}");
    }
    assert!(report.stdout.contains("Obstacles to any job\n  none\n"));
}

#[test]
fn it_names_each_obstacle_and_fails_only_if_no_job_would_start() {
    let obstacles = [
        ("TAGRAIL_LINK=shm", 1, "did you mean TAGRAIL_LINKS?"),
        ("SLURM_STEP_NUM_TASKS=2", 1, "srun --mpi=pmi2"),
        ("ulimit -f 100;", 1, "raise the limit with ulimit -f"),
        ("TAGRAIL_LINKS=shm", 0, "leaves out verbs"),
        ("TAGRAIL_LINKS=shm", 0, "leaves out tcp"),
        ("unshare -rn", 0, "TCP reaches only this machine"),
        ("TAGRAIL_DEVICES=absent0", 0, "TAGRAIL_DEVICES names absent0"),
    ];
    for (variable, status, saying) in obstacles {
        let report = shell(&format!("{variable} $TAGRAIL info"));
        assert!(report.status == status && report.stdout.contains(saying), "{report:?}");
    }
}
