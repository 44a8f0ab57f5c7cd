//! A job ends when a rank fails or a signal comes, says why, and leaves no process.

use rustix::process::Signal;

use crate::rig::{Running, eventually, ranks, shell};

/// Rank 1 does `deed`; the others ignore SIGTERM and would go on for minutes.
fn rank_one(before: &str, deed: &str) -> Running {
    Running::script(
        "-n 3",
        &format!("{before}\nif ((PMI_RANK == 1)); then {deed}; else trap '' TERM; sleep 300; fi"),
    )
}

#[test]
fn a_rank_that_fails_ends_the_job_with_its_status() {
    let joined = "join; ask barrier_in";
    let failures = [
        ("", "exit 3", 3, "rank 1 exited with status 3"),
        ("", "kill -KILL $$", 137, "rank 1 was killed by signal 9"),
        (joined, "exit 0", 1, "rank 1 exited without finalizing"),
        (joined, "ask abort exitcode=42", 42, "rank 1 aborted the job with code 42"),
        (joined, "ask abort exitcode=256", 1, "rank 1 aborted the job with code 256"),
        (joined, "ask abort exitcode=-1", 255, "rank 1 aborted the job with code -1"),
        (joined, "ask dance; sleep 300", 1, "rank 1 cannot be served"),
        (joined, "head -c 9000 /dev/zero >&$PMI_FD; sleep 300", 1, "longer than 4096 bytes"),
        ("((PMI_RANK == 1)) || { join; ask barrier_in; }", "exit 0", 1, "rank 1 exited while the other"),
    ];
    let jobs = failures.map(|(before, deed, status, saying)| (rank_one(before, deed), status, saying));
    for (job, status, saying) in jobs {
        job.end().failed(status, saying);
    }
}

#[test]
fn a_program_that_dies_under_a_wrapper_ends_the_job() {
    rank_one("", "(join; sleep 0.3); sleep 300").end().failed(1, "rank 1 ended without finalizing");
}

#[test]
fn a_failure_after_finalizing_sets_the_status_but_spares_the_others() {
    let job = ranks(
        "-n 2",
        "join; ask barrier_in; ask finalize; ((PMI_RANK == 0)) || exit 5; sleep 1.2; echo saved",
    );
    job.failed(5, "rank 1 exited with status 5");
    assert_eq!(job.stdout, "saved\n");
}

#[test]
fn a_timeout_ends_the_job() {
    Running::script("-n 2 --timeout 200ms", "sleep 300").end().failed(124, "timeout of 200ms");
    shell("MPIEXEC_TIMEOUT=0.2 run -n 1 sleep 300").failed(124, "timeout");
}

#[test]
fn a_stalled_reader_does_not_keep_a_failed_job_alive() {
    let script = "run -n 2 sh -c 'echo $$ >$PMI_RANK; [ $PMI_RANK = 1 ] || exec yes; sleep 0.3; exit 3' | {
        until [ -s 0 ]; do sleep 0.1; done; while kill -0 $(cat 0) 2>/dev/null; do sleep 0.1; done; }";
    shell(script).failed(0, "rank 1 exited with status 3");
}

#[test]
fn signals_reach_every_rank() {
    let script =
        "trap 'echo usr1' USR1; trap 'echo term; exit' TERM; echo up; while :; do sleep 300 & wait; done";
    let job = Running::script("-n 2", script);
    job.await_output("up", 2);
    job.signal(Signal::USR1);
    job.await_output("usr1", 2);
    job.signal(Signal::TERM);
    job.await_output("term\n", 2);
    job.end().failed(143, "ended by signal 15");
}

#[test]
fn ranks_that_ignore_an_interruption_are_killed() {
    let job = Running::script("-n 2", "trap '' INT; echo up; sleep 300");
    job.await_output("up", 2);
    job.signal(Signal::INT);
    job.end().failed(130, "ended by signal 2");
}

#[test]
fn suspending_the_launcher_suspends_the_job() {
    let job = Running::script("-n 2", "echo up; exec sleep 300");
    job.await_output("up", 2);
    let is_stopped = |pid: &_| std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap().contains(") T ");
    for (signal, stopped) in [(Signal::TSTP, 3), (Signal::CONT, 0)] {
        job.signal(signal);
        assert!(eventually(|| job.processes("").into_iter().filter(is_stopped).count() == stopped));
    }
}

#[test]
fn nohup_protects_the_job() {
    let job = shell("nohup $TAGRAIL run -n 1 sh -c 'kill -HUP $PPID; sleep 0.3; echo alive'");
    assert_eq!(job.lines(), ["alive"]);
}

#[test]
fn ranks_start_with_no_signal_blocked_or_newly_ignored() {
    let job =
        shell("grep -E 'Sig(Blk|Ign)' /proc/self/status; run -n 1 grep -E 'Sig(Blk|Ign)' /proc/self/status");
    let lines: Vec<&str> = job.stdout.lines().collect();
    assert_eq!(lines[..2], lines[2..]);
}

#[test]
fn killing_the_launcher_kills_what_wrappers_started() {
    let job = Running::script("-n 4", "sleep 300 & bash -c 'echo up; sleep 300; :'; :");
    job.await_output("up", 4);
    assert!(job.processes("PMI_RANK").len() >= 12);
    job.signal(Signal::KILL);
    job.end();
}

#[test]
fn killing_the_launcher_while_it_starts_ranks_leaves_nothing() {
    for delay in 0..20 {
        let job = Running::script("-n 16", "sleep 300; :");
        std::thread::sleep(std::time::Duration::from_millis(delay));
        job.signal(Signal::KILL);
        job.end();
    }
}

#[test]
fn a_job_that_succeeds_leaves_nothing_running() {
    Running::script("-n 2", "sleep 300 & echo done").end().failed(0, "done");
}

#[test]
fn a_failed_job_starts_again_as_often_as_asked_and_reads_its_file_again() {
    let job = |restarts| {
        let rank = "read -r word; echo $word >>log; [ $(wc -l <log) -ge 3 ] || kill -KILL $$";
        shell(&format!(
            "seq 7 9 >in; run -n 1 --restarts {restarts} sh -c '{rank}' <in; s=$?; cat log; exit $s"
        ))
    };
    let (short, enough) = (job(1), job(5));
    short.failed(137, "signal 9 (Killed); starting the job again (1 of 1)");
    enough.failed(0, "(2 of 5)");
    assert_eq!((&*short.stdout, &*enough.stdout), ("7\n7\n", "7\n7\n7\n"));
}

#[test]
fn a_job_that_the_user_or_its_timeout_ends_stays_ended() {
    let job = Running::script("-n 2 --restarts 3", "echo up; sleep 300");
    job.await_output("up", 2);
    job.signal(Signal::TERM);
    assert_eq!(job.end().stderr.matches("up").count(), 2);
    shell("run -n 1 --restarts 1000000 --timeout 500ms sh -c 'sleep 0.1; exit 1'").failed(124, "timeout");
}
