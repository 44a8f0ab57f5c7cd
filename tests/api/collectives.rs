//! What collectives promise besides their results: repeatable bits, progress, errors, and bounded memory.

use std::time::Duration;

use fastrand::Rng;
use tagrail::{Collective, ErrorKind, Reduce, Result, Root, World};

use crate::common::{Job, announce, ranks, sleep_until};
use crate::kind;

/// A figure in KiB from a table under `/proc/self`.
fn kib(table: &str, name: &str) -> usize {
    let table = std::fs::read_to_string(format!("/proc/self/{table}")).unwrap();
    table.split_once(name).unwrap().1.split_whitespace().next().unwrap().parse().unwrap()
}

#[test]
fn a_sum_has_the_same_bits_on_every_rank_for_every_call_and_count() {
    fn body(world: &World) -> Result<()> {
        let mut rng = Rng::with_seed(world.rank() as u64);
        let values = Vec::from_iter((0..420 * 24).map(|_| (rng.f64() - 0.5) * 2_f64.powi(rng.i32(-20..20))));
        let (mut all, share) = (values.clone(), 420 / world.size());
        world.allreduce(&mut all, Reduce::Sum)?;
        assert!(world.allgather(&all[..420])?.chunks(420).all(|theirs| theirs == &all[..420]));
        // The last of these has no shared memory of its own.
        let comms = (0..12).map(|_| world.dup().and_then(|comm| comm.barrier().map(|()| comm)));
        let comms = comms.collect::<Result<Vec<_>>>()?;
        for comm in [&comms[0], &comms[11]] {
            for (root, count) in (0..world.size()).step_by(3).zip([1, 50, values.len()].into_iter().cycle()) {
                let (mut reduced, mut everywhere) = (values[..count].to_vec(), values[..count].to_vec());
                comm.reduce(root, &mut reduced, Reduce::Sum)?;
                comm.allreduce(&mut everywhere, Reduce::Sum)?;
                assert!(everywhere == all[..count] && (world.rank() != root || reduced == everywhere));
            }
            assert!(
                comm.reduce_scatter(&values[..420], Reduce::Sum)? == all[world.rank() * share..][..share]
            );
        }
        Ok(())
    }
    ranks(7, body);
    Job::on_nodes(&[0, 1, 0, 2, 0, 1, 0]).run(body);
}

#[test]
fn blocks_that_outgrow_the_caches_arrive_whole() {
    const BYTES: usize = tagrail::memory::bypass::LEAST_BYTES + 77;
    ranks(2, |world| {
        let own = crate::pattern(world.rank(), BYTES);
        let (all, other) = (world.allgather(&own)?, crate::pattern(1 - world.rank(), BYTES));
        assert!(
            all[world.rank() * BYTES..][..BYTES] == own
                && all[(1 - world.rank()) * BYTES..][..BYTES] == other
        );
        Ok(())
    });
}

#[test]
fn nobody_leaves_a_barrier_before_the_last_has_entered() {
    fn body(world: &World) -> Result<()> {
        for last in (0..world.size()).step_by(world.size().div_ceil(4)) {
            let event =
                std::path::Path::new(&std::env::var("TEST_JOB_DIRECTORY").unwrap()).join(last.to_string());
            if world.rank() == last {
                std::thread::sleep(Duration::from_millis(30));
                announce(&last.to_string());
            }
            world.barrier()?;
            assert!(event.exists());
        }
        Ok(())
    }
    ranks(2, body);
    ranks(34, body);
    Job::on_nodes(&[0, 0, 1, 2, 2]).run(body);
}

#[test]
fn ranks_that_disagree_get_errors_that_name_both_and_can_go_on() {
    for size in [2, 3] {
        ranks(size, |world| {
            let is_odd = world.rank() == 1;
            world.barrier()?;
            let error =
                if is_odd { world.barrier() } else { world.allreduce(&mut [1], Reduce::Sum) }.unwrap_err();
            let both = if is_odd {
                "a barrier, but rank 0 is in an allreduce"
            } else {
                "an allreduce, but rank 1 is in a barrier"
            };
            assert!(error.to_string().contains(both), "{error}");

            for (usual, unusual) in [(2, 3), (1, 100_000), (100_000, 100_001)] {
                let mut data = vec![7_u32; if is_odd { unusual } else { usual }];
                let expected = if is_odd { ErrorKind::Count } else { ErrorKind::Truncated };
                assert_eq!(kind(world.allreduce(&mut data, Reduce::Sum)), expected);
                assert!(data.iter().all(|&value| value == 7));
            }

            let error = world.gather(usize::from(is_odd), &[0_u8]).err().filter(|_| world.rank() < 2);
            assert_eq!(error.map(|error| error.kind()), (world.rank() < 2).then_some(ErrorKind::Root));
            assert_eq!(world.barrier().is_err(), world.rank() == 2);

            // Two roots wait for nobody, so they learn of each other in their next collective.
            let outcome = world.broadcast(world.rank(), &mut [0_u8]).and(world.barrier());
            assert!(
                outcome
                    .unwrap_err()
                    .to_string()
                    .contains("before this one, this rank is in a broadcast from rank")
            );

            let (sent, received) = (vec![if is_odd { 9000 } else { 1 }; size], vec![1; size]);
            let (data, mut into) = (vec![1_u64; sent.iter().sum()], vec![0; size]);
            let outcome =
                world.collect(&Collective::AlltoallVarying { sent, received }, Some(&data), &mut into);
            assert_eq!((kind(outcome), into[1]), (ErrorKind::Truncated, 0));

            assert_eq!(world.allgather(&[world.rank()])?, Vec::from_iter(0..size));
            Ok(())
        });
    }
}

#[test]
fn a_rank_in_a_collective_still_serves_its_messages() {
    ranks(2, |world| {
        world.barrier()?;
        if world.rank() == 0 {
            world.to(1).mode(tagrail::Mode::Synchronous).send(&vec![5_u8; 3 << 20])?;
            return world.barrier();
        }
        let receive = world.from(0).start_owned(vec![0_u8; 3 << 20])?;
        world.barrier()?;
        assert!(receive.wait()?.0.iter().all(|&byte| byte == 5));
        Ok(())
    });
}

#[test]
fn a_started_collective_goes_on_while_its_rank_computes() {
    ranks(3, |world| {
        let data = vec![world.rank() as u8 + 1; 1 << 20];
        let started = world.start_collective(&Collective::Broadcast(Root::Rank(0)), None, data)?;
        if world.rank() == 0 {
            sleep_until("arrived");
        }
        assert!(started.wait()? == vec![1; 1 << 20]);
        announce("arrived");
        Ok(())
    });
}

#[test]
fn a_rank_that_waits_long_in_a_collective_sleeps() {
    ranks(3, |world| {
        world.barrier()?;
        if world.rank() == 2 {
            std::thread::sleep(Duration::from_millis(700));
        }
        let before = kib("../thread-self/status", "\nvoluntary_ctxt_switches:");
        world.barrier()?;
        let naps = kib("../thread-self/status", "\nvoluntary_ctxt_switches:") - before;
        assert!(naps < 100, "{naps} naps");
        Ok(())
    });
}

#[test]
fn many_collectives_run_at_once_and_persistent_ones_in_any_order() {
    fn body(world: &World) -> Result<()> {
        let sum = Collective::Allreduce((|a: usize, b: usize| a + b).into());
        let kept = (0..6).map(|step| world.persistent_collective(&sum, Some(vec![step]), vec![0]));
        let mut kept = kept.collect::<Result<Vec<_>>>()?;
        for round in 0..3 {
            let started = (0..50).map(|step| world.start_collective(&sum, None, vec![step; 1 + step * 40]));
            let started = started.collect::<Result<Vec<_>>>()?;
            assert_eq!(kept[1].data_mut()?, [1]);
            let mut order = Vec::from_iter(0..kept.len());
            Rng::with_seed((world.rank() * 3 + round) as u64).shuffle(&mut order);
            order.iter().try_for_each(|&step| kept[step].start())?;
            assert_eq!(kind(kept[0].buffer()), ErrorKind::Request);
            world.barrier()?;
            for (step, started) in started.into_iter().enumerate().rev() {
                assert!(futures::executor::block_on(started)? == vec![step * world.size(); 1 + step * 40]);
            }
            for (step, kept) in kept.iter_mut().enumerate() {
                kept.wait()?;
                assert_eq!(kept.buffer()?, [step * world.size()]);
            }
        }
        Ok(())
    }
    ranks(3, body);
    Job::on_nodes(&[0, 0, 1]).run(body);
}

#[test]
fn collectives_on_one_node_send_no_messages_and_their_memory_is_reused() {
    let body = |world: &World| {
        let mut data = vec![1_u64; 40_000];
        for _ in 0..100 {
            world.dup()?.broadcast(0, &mut data)?;
        }
        assert!(kib("status", "RssShmem:") < 8 << 10);
        Ok(())
    };
    Job::new(3).env("TAGRAIL_STATS", "1").run_and_judge(body, |outcome| {
        let numbers = outcome.output.split_whitespace().filter_map(|word| word.parse::<usize>().ok());
        assert!(numbers.max().is_some_and(|bytes| (100..10_000).contains(&bytes)), "{}", outcome.output);
    });
}

#[test]
fn each_of_256_ranks_takes_under_4_mib_after_an_alltoall() {
    let before = kib("smaps_rollup", "Pss_Anon:");
    Job::new(256).deadline(Duration::from_secs(600)).run(|world| {
        let received = world.alltoall(&[[world.rank(); 64]; 256])?;
        assert!(received.iter().enumerate().all(|(rank, block)| block[63] == rank));
        // Shared pages count for each rank in proportion.
        let used = kib("smaps_rollup", "Pss_Anon:") - before + kib("smaps_rollup", "Pss_Shmem:");
        assert!(used < 4 << 10, "rank {} takes {used} KiB", world.rank());
        world.barrier()
    });
}

#[test]
fn an_operation_that_panics_in_one_share_fails_the_reduction_on_every_rank() {
    ranks(3, |world| {
        let add = |lower: u64, own: u64| lower.checked_add(own).expect("no overflow");
        for place in [0, 20_000, 39_999] {
            let mut data = vec![1_u64; 40_000];
            data[place] = u64::MAX;
            assert!(world.allreduce(&mut data, add).is_err());
            let mut data = vec![1_u64; 40_000];
            world.allreduce(&mut data, add)?;
            assert!(data.iter().all(|&sum| sum == 3));
        }
        Ok(())
    });
}
