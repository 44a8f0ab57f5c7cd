//! Windows, inside a node and between nodes.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use tagrail::{ErrorKind, Lock, Reduce, Selection, State, Update, World};

use crate::common::{Job, announce, sleep_until};
use crate::{any_size, kind, memory_bytes};

/// Runs `body` on four ranks that are all on one node, and then two on each of two.
#[track_caller]
fn everywhere(body: impl Fn(&World) -> tagrail::Result<()>) {
    Job::new(4).run(&body);
    Job::on_nodes(&[0, 1, 0, 1]).run(&body);
}

#[test]
fn random_accesses_in_each_kind_of_epoch_do_what_they_do_to_a_vector() {
    const SHARE: usize = 40_000;
    everywhere(|world| {
        let (me, all) = (world.rank(), world.group());
        let mut window = world.window::<u32>(4 * SHARE)?;
        // Each origin has a share of each window, and all ranks follow all origins.
        let mut model = vec![vec![0_u32; 4 * SHARE]; 4];
        for round in 0..120 {
            let mut own = None;
            for origin in 0..4 {
                let random = &mut fastrand::Rng::with_seed(round * 4 + origin as u64);
                let (target, count, verb) = (random.usize(..4), any_size(random, 15), random.u8(..5));
                let index = origin * SHARE + random.usize(..=SHARE - count);
                let (data, held): (Vec<_>, _) =
                    ((0..count).map(|_| random.u32(..)).collect(), &mut model[target][index..][..count]);
                let before = held.to_vec();
                held.iter_mut().zip(&data).for_each(|(held, &new)| {
                    *held = [new, *held, held.wrapping_add(new), new.max(*held), new][verb as usize]
                });
                own = own.or((origin == me).then_some((target, index, verb, data, before)));
            }
            let (target, index, verb, data, before) = own.unwrap();
            let act = |epoch: &tagrail::Epoch<u32>| {
                let mut got = if verb % 2 == 0 && verb < 4 { before.clone() } else { vec![0; data.len()] };
                match verb {
                    0 => epoch.put(target, index, &data),
                    1 => epoch.get(target, index, &mut got),
                    2 => epoch.update(target, index, Reduce::Sum, &data),
                    3 => epoch.fetch_into(target, index, Reduce::Max, &data, &mut got),
                    _ => epoch.fetch_into(target, index, Update::Replace, &data, &mut got),
                }
                .map(|()| assert!(got == before, "round {round}"))
            };
            match round % 4 {
                0 => window.fence(|epoch| act(epoch)),
                1 => window.exchange(&all, &all, |epoch| act(epoch)),
                2 => window.lock(target, Lock::Exclusive, |epoch| act(epoch)).and_then(|()| world.barrier()),
                _ => window.lock_all(|epoch| act(epoch)).and_then(|()| world.barrier()),
            }?;
            assert!(window.local(|values| *values == model[me])?, "round {round}");
            world.barrier()?;
        }
        Ok(())
    });
}

#[test]
fn started_accesses_have_ended_with_their_epoch() {
    everywhere(|world| {
        let (mut window, next) = (world.window::<u8>(1 << 20)?, (world.rank() + 1) % 4);
        let (data, mut back) = (crate::pattern(world.rank(), 1 << 20), vec![0; 1 << 20]);
        window.fence(|epoch| epoch.start_put(next, 0, &data))?;
        window.lock_all(|epoch| epoch.start_get(next, 0, &mut back))?;
        assert!(back == data);
        Ok(())
    });
}

#[test]
fn tickets_are_unique_swaps_are_atomic_and_an_exclusive_lock_excludes() {
    const TURNS: u64 = 300;
    everywhere(|world| {
        let (mut window, mut tickets) = (world.window::<u64>(3)?, Vec::new());
        for _ in 0..TURNS {
            window.lock(1, Lock::Shared, |epoch| {
                tickets.push(epoch.fetch(1, 0, Reduce::Sum, 1)?);
                let mut seen = epoch.fetch(1, 1, Update::Keep, 0)?;
                while let held = epoch.compare_and_swap(1, 1, seen, seen + 1)?
                    && held != seen
                {
                    seen = held;
                }
                Ok(())
            })?;
            if world.rank() == 1 {
                window.local(|values| values[2] += 1)?;
            } else {
                window.lock(1, Lock::Exclusive, |epoch| {
                    let mut count = [0];
                    epoch.get(1, 2, &mut count).and_then(|()| epoch.put(1, 2, &[count[0] + 1]))
                })?;
            }
        }
        let mut all = world.allgather(&tickets)?;
        all.sort_unstable();
        assert!(all.into_iter().eq(0..4 * TURNS));
        assert_eq!(
            window.local(|values| values.to_vec())?,
            [if world.rank() == 1 { 4 * TURNS } else { 0 }; 3]
        );
        Ok(())
    });
}

#[test]
fn ranks_that_poll_under_locks_do_not_keep_a_writer_out() {
    everywhere(|world| {
        let (mut window, me) = (world.window::<u8>(1)?, world.rank());
        let slowly = |value: u8| {
            std::thread::sleep(Duration::from_micros(300));
            value
        };
        if me == 3 {
            window.lock(0, Lock::Shared, |_| world.barrier())?;
            window.lock(0, Lock::Exclusive, |epoch| epoch.put(0, 0, &[1]))?;
            world.barrier()?;
            return window.lock_all(|epoch| (0..3).try_for_each(|rank| epoch.put(rank, 0, &[2])));
        }
        window.lock(0, Lock::Shared, |_| world.barrier())?;
        while window.lock(0, Lock::Shared, |epoch| epoch.fetch(0, 0, Update::Keep, 0).map(slowly))? == 0 {}
        world.barrier()?;
        while window.local(|values| slowly(values[0]))? != 2 {}
        Ok(())
    });
}

#[test]
fn a_panic_gives_up_its_lock() {
    everywhere(|world| {
        let mut window = world.window::<u8>(1)?;
        let panics = || window.lock(0, Lock::Exclusive, |_| -> tagrail::Result<()> { panic!("on purpose") });
        assert!(catch_unwind(AssertUnwindSafe(panics)).is_err());
        window.lock(0, Lock::Exclusive, |epoch| epoch.update(0, 0, Reduce::Sum, &[1]))?;
        world.barrier()?;
        assert_eq!(window.local(|values| values[0])?, if world.rank() == 0 { 4 } else { 0 });
        Ok(())
    });
}

#[test]
fn a_target_that_sleeps_or_has_dropped_its_window_still_serves() {
    Job::on_nodes(&[0, 1, 0]).run(|world| {
        let mut window = world.window::<u8>(3 << 20)?;
        if world.rank() == 0 {
            drop(window);
            sleep_until("done");
        } else if world.rank() == 2 {
            // Only this neighbour knows when its lock is free again.
            window.lock(0, Lock::Exclusive, |epoch| {
                announce("locked");
                std::thread::sleep(Duration::from_millis(100));
                epoch.put(0, 0, &[5])
            })?;
            sleep_until("done");
        } else {
            let (data, mut back) = (crate::pattern(1, 1 << 20), vec![0; 1 << 20]);
            let every_third = Selection::strided(1, 1 << 20, 1, 3)?;
            sleep_until("locked");
            window.lock(0, Lock::Exclusive, |epoch| {
                assert_eq!(epoch.fetch(0, 0, Reduce::Sum, 1)?, 5);
                epoch.put_selected(0, &every_third, &data).and_then(|()| epoch.flush(0))?;
                epoch.get_selected(0, &every_third, &mut back)
            })?;
            assert!(back == data);
            announce("done");
        }
        Ok(())
    });
}

#[test]
fn an_access_outside_the_window_or_the_epoch_is_refused_and_touches_nothing() {
    everywhere(|world| {
        let (mut window, next) = (world.window::<u16>(10 + world.rank())?, (world.rank() + 1) % 4);
        let count = window.count(next)?;
        window.lock(next, Lock::Shared, |epoch| {
            assert_eq!(kind(epoch.put(next, count - 1, &[1, 1])), ErrorKind::Range);
            assert_eq!(kind(epoch.fetch(next, usize::MAX, Reduce::Sum, 1)), ErrorKind::Range);
            assert_eq!(
                kind(epoch.put_selected(next, &Selection::indexed(&[0, count], 1)?, &[1, 1])),
                ErrorKind::Range
            );
            assert_eq!(kind(epoch.put(world.rank(), 0, &[1])), ErrorKind::Epoch);
            assert_eq!(kind(epoch.put(4, 0, &[1])), ErrorKind::Rank);
            Ok(())
        })?;
        assert_eq!(kind(window.fence(|epoch| epoch.flush_all())), ErrorKind::Epoch);
        assert!(window.local(|values| values.iter().all(|&value| value == 0))?);
        assert_eq!(
            kind(world.window::<u64>(if world.rank() == 2 { 1 << 50 } else { 1 })),
            ErrorKind::NoMemory
        );
        Ok(())
    });
}

#[test]
fn dropped_windows_give_their_memory_back() {
    everywhere(|world| {
        let churn = |rounds| {
            (0..rounds).try_for_each(|_| world.window::<u8>(1 << 20)?.fence(|epoch| epoch.put(0, 0, &[1])))
        };
        churn(10)?;
        let before = memory_bytes("VmRSS");
        churn(100)?;
        assert!(memory_bytes("VmRSS") < before + (10 << 20));
        Ok(())
    });
}

#[test]
fn a_checkpoint_is_refused_only_while_an_epoch_is_open() {
    let saved = tempfile::tempdir().unwrap();
    Job::on_nodes(&[0, 1]).env("TAGRAIL_CHECKPOINT_DIR", saved.path().to_str().unwrap()).run(|world| {
        let refused = || {
            let error = world.checkpoint(State::new()).unwrap_err().to_string();
            assert!(error.contains("on rank 1") && error.contains("an epoch with a lock is open"), "{error}");
            Ok(())
        };
        let mut window = world.window::<u8>(1)?;
        if world.rank() == 1 { window.lock(0, Lock::Shared, |_| refused()) } else { refused() }?;
        window.fence(|epoch| epoch.put(0, 0, &[1]))?;
        world.checkpoint(State::new())?;
        drop(window);
        world.checkpoint(State::new())
    });
}

#[test]
fn bench_times_puts_gets_and_atomics() {
    let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_tagrail"));
    command.args("bench put,get,atomics -n 4 --sizes 0,1000 --time 2ms".split(' '));
    let outcome = crate::common::finish(command, Duration::from_secs(60));
    let headings: Vec<_> = outcome.output.split_whitespace().filter(|word| word.len() > 2).take(7).collect();
    assert_eq!(
        headings[headings.len() - 6..][..5],
        ["put", "get", "accumulate", "fetch", "swap"],
        "{outcome:?}"
    );
    assert!(outcome.status.success() && outcome.output.lines().count() == 3, "{outcome:?}");
}
