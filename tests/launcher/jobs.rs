//! Real ranks under tight limits, under other launchers, and when one of them dies.

use std::time::{Duration, Instant, SystemTime};

use rustix::process::{Signal, getpid, kill_process};
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};
use tagrail::{Result, World};

use crate::common::cpus;
use crate::common::{Job, Outcome};
use crate::rig::{TAGRAIL, eventually, marked_processes};

/// Runs `script` as root of new namespaces, with loopback as the only network. In it, `"$@"` is
/// `-n RANKS PROGRAM...`.
fn isolated(script: &str, ranks: usize) -> Job {
    let script = format!("set -e; PATH=$PATH:/usr/sbin; ip link set lo up; hostname localhost; {script}");
    Job::under(&["unshare", "-rimnu", "bash", "-c", &script, "bash"], ranks).env("TAGRAIL", TAGRAIL)
}

/// Every rank exchanges `words` with every other, and checks them.
fn exchange_with_all(world: &World, words: usize) -> Result<()> {
    let (rank, size) = (world.rank(), world.size());
    let message = |sender: usize| (0..words).map(|index| index * size + sender).collect::<Vec<_>>();
    let (ours, mut theirs) = (message(rank), vec![0_usize; words]);
    for step in 1..size {
        let sender = (rank + size - step) % size;
        world.to((rank + step) % size).exchange(&ours, world.from(sender), &mut theirs)?;
        assert!(theirs == message(sender));
    }
    Ok(())
}

#[track_caller]
fn assert_silent(outcome: &Outcome) {
    let is_harness = |line: &&str| ["", "running 1 test", "[rank finished]"].contains(line);
    assert_eq!(outcome.output.lines().find(|line| !is_harness(line)), None);
}

#[test]
fn hydra_starts_one_job_in_both_its_modes() {
    for mode in ["", "-pmi-port"] {
        // The harness checks the job's size on every rank.
        isolated(&format!(r#"mpiexec.hydra {mode} "$@""#), 3).run(|world| exchange_with_all(world, 1000));
    }
}

#[test]
fn an_abort_ends_the_job_with_its_code_under_either_launcher() {
    for launcher in ["$TAGRAIL run", "mpiexec.hydra"] {
        let outcome = isolated(&format!(r#"{launcher} "$@""#), 2).launch(|| {
            tagrail::run(|world| if world.rank() == 1 { world.abort(42) } else { world.barrier() }).unwrap();
        });
        assert!(outcome.as_ref().is_none_or(|outcome| outcome.status.code() == Some(42)), "{outcome:?}");
    }
}

#[test]
fn a_one_node_job_does_not_spend_time_on_loading_libibverbs() {
    Job::new(2).run(|world| {
        assert!(!std::fs::read_to_string("/proc/self/maps").unwrap().contains("libibverbs"));
        world.barrier()
    });
}

#[test]
fn a_tiny_dev_shm_is_enough_for_32_ranks() {
    isolated(r#"mount -t tmpfs -o size=1m none /dev/shm; $TAGRAIL run "$@""#, 32)
        .run_and_judge(|world| exchange_with_all(world, 10_000), |outcome| assert_silent(&outcome));
}

#[test]
fn a_one_node_job_does_not_mind_a_low_memlock_limit() {
    // The root of a user namespace is not exempt from it.
    isolated(r#"ulimit -l 64; $TAGRAIL run "$@""#, 2)
        .run_and_judge(|world| exchange_with_all(world, 1 << 20), |outcome| assert_silent(&outcome));
}

#[test]
fn large_messages_arrive_in_silence_where_processes_may_not_read_each_other() {
    for errno in [libc::EPERM, libc::ENOSYS, libc::EFAULT] {
        let outcome = Job::new(2).launch(|| {
            let calls =
                [libc::SYS_process_vm_readv, libc::SYS_process_vm_writev].map(|call| (call, Vec::new()));
            let (denial, processor) = (SeccompAction::Errno(errno as u32), std::env::consts::ARCH.try_into());
            let filter = SeccompFilter::new(calls.into(), SeccompAction::Allow, denial, processor.unwrap());
            seccompiler::apply_filter_all_threads(&BpfProgram::try_from(filter.unwrap()).unwrap()).unwrap();
            tagrail::run(|world| exchange_with_all(world, 1 << 20)).unwrap();
        });
        outcome.into_iter().for_each(|outcome| assert_silent(&outcome.succeeded(2)));
    }
}

#[test]
fn ranks_that_share_a_cpu_do_not_wait_for_time_slices() {
    let list = |cpus: &[usize]| cpus.iter().map(usize::to_string).collect::<Vec<_>>().join(",");
    for (ranks, count) in [(2, 1), (16, 2)] {
        let mask = list(&cpus().into_iter().rev().take(count).collect::<Vec<_>>());
        Job::under(&["taskset", "-c", &mask, TAGRAIL, "run"], ranks).env("MASK", &mask).run(|world| {
            assert_eq!(list(&cpus().into_iter().rev().collect::<Vec<_>>()), std::env::var("MASK").unwrap());
            pass_tokens(world)
        });
    }
}

/// Compares processor time, which other tests cannot stretch. A rank that spun through its time slice would
/// spend a millisecond or more on each round.
fn pass_tokens(world: &World) -> Result<()> {
    const ROUNDS: u32 = 300;
    let used =
        || Duration::try_from(rustix::time::clock_gettime(rustix::time::ClockId::ThreadCPUTime)).unwrap();
    let (rank, size) = (world.rank(), world.size());
    let (left, right) = (world.from((rank + size - 1) % size), world.to((rank + 1) % size));
    for spins_on_test in [false, true] {
        world.barrier()?;
        let start = used();
        for round in 0..ROUNDS {
            right.send(&[round])?;
            let request = left.start_owned(vec![0_u32])?;
            while spins_on_test && !request.test()? {}
            assert_eq!(request.wait()?.0, [round]);
        }
        let each = (used() - start) / ROUNDS;
        assert!(each < Duration::from_micros(500), "{each:?} a round, spinning on test: {spins_on_test}");
    }
    Ok(())
}

#[test]
fn a_rank_that_dies_or_just_exits_is_named_within_two_seconds() {
    let now = || SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs_f64();
    for (is_killed, status, saying) in [(true, 137, "was killed"), (false, 1, "exited without finalizing")] {
        let program = |world: &World| {
            exchange_with_all(world, 1)?;
            if world.rank() != 2 {
                return world.from(2).receive_value::<u8>().map(drop);
            }
            println!("dying at {} s", now());
            if is_killed {
                kill_process(getpid(), Signal::KILL).unwrap();
            }
            std::process::exit(0)
        };
        let Some(outcome) = Job::new(4).launch(|| tagrail::run(program).unwrap()) else { continue };
        let death = outcome.output.split("dying at ").nth(1).and_then(|rest| rest.split(' ').next());
        assert!(now() - death.unwrap().parse::<f64>().unwrap() < 2.0);
        assert_eq!(outcome.status.code(), Some(status));
        assert!(outcome.output.contains(&format!("tagrail: rank 2 {saying}")), "{}", outcome.output);
    }
}

#[test]
fn sigkill_during_start_up_or_traffic_leaves_no_process_file_or_segment() {
    // `setsid` takes ranks out of the process groups that the kernel kills for the launcher.
    let script = r#"mount -t tmpfs none /dev/shm; export TMPDIR=/dev/shm; cd /dev/shm; log=$TEST_JOB_DIRECTORY/log
        exec 2>/dev/null; for wrapper in env 'setsid -fw'; do for moment in 0 0.005 0.01 0.02 0.04 traffic; do
            $TAGRAIL run "$1" "$2" $wrapper "${@:3}" >"$log" & launcher=$!
            if [ $moment = traffic ]; then until grep -q talking "$log"; do sleep 0.01; done; else sleep $moment; fi
            ranks=$(pgrep -P $launcher | head -2); kill -KILL $launcher $ranks || true; wait; : >"$log"
        done; done
        find /dev/shm -mindepth 1; ipcs -m | grep ^0x || echo all killed"#;
    let mark = format!("sigkill-{}", std::process::id());
    let outcome = isolated(script, 4).env("JOB_MARK", &mark).launch(|| {
        let start = Instant::now();
        let talk = |world: &World| {
            exchange_with_all(world, 100_000)?;
            println!("talking");
            while start.elapsed() < Duration::from_secs(100) {
                exchange_with_all(world, 100_000)?;
            }
            Result::<()>::Ok(())
        };
        tagrail::run(talk).unwrap();
    });
    assert_eq!(outcome.unwrap().output, "all killed\n");
    assert!(eventually(|| marked_processes(&mark, "").is_empty()), "{:?}", marked_processes(&mark, ""));
}

#[test]
fn a_rank_whose_wrapper_closed_its_socket_says_so() {
    let outcome = Job::new(1).args(&["bash", "-c", r#"exec {PMI_FD}>&- "$@""#, "bash"]).launch(|| {
        let error = tagrail::run(|_| Result::<()>::Ok(())).unwrap_err();
        assert!(error.to_string().contains("is not the launcher's socket"), "{error}");
    });
    outcome.unwrap().succeeded(1);
}
