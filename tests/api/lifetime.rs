//! How ranks end, and what they leave.

use std::fs;

use tagrail::{Error, ErrorKind, Mode, Result, World};

use crate::common::{Job, Outcome, ranks};
use crate::{SIZES, kind, pattern};

/// Rank 1 runs `end` while the others wait for it, and would then carry on as if nothing had happened.
fn job_where_one_rank(end: impl FnOnce(&World) -> Result<()>) -> Option<Outcome> {
    Job::new(3).launch(|| {
        let program = |world: &World| if world.rank() == 1 { end(world) } else { world.barrier() };
        _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| tagrail::run(program)));
        loop {
            std::thread::park();
        }
    })
}

#[track_caller]
fn assert_failed(outcome: Option<Outcome>, status: i32, words: &str) {
    if let Some(outcome) = outcome {
        assert_eq!(outcome.status.code(), Some(status), "{}", outcome.output);
        assert!(outcome.output.contains(words) && outcome.output.contains("rank 1"), "{}", outcome.output);
    }
}

#[test]
fn an_error_a_panic_or_an_abort_on_one_rank_fails_the_job() {
    assert_failed(job_where_one_rank(|_| Err(Error::new(ErrorKind::Argument, "no mesh"))), 1, "no mesh");
    assert_failed(job_where_one_rank(|_| panic!("no mesh")), 101, "no mesh");
    assert_failed(job_where_one_rank(|world| world.abort(42)), 42, "abort");
}

#[test]
fn a_rank_alone_gets_its_error_back_and_cannot_start_again() {
    let outcome = Job::new(1).launch(|| {
        assert_eq!(kind(tagrail::run(|world| world.to(1).send(&[0]))), ErrorKind::Rank);
        assert_eq!(kind(tagrail::run(|world| world.barrier())), ErrorKind::State);
        println!("both came back");
    });
    let outcome = outcome.unwrap();
    assert!(outcome.status.success() && outcome.output.contains("both came back"), "{}", outcome.output);
}

#[test]
fn a_bad_setting_is_an_error_that_names_it() {
    let job = Job::new(2).args(&["env", "TAGRAIL_LINKS=smh"]);
    let outcome = job.launch(|| tagrail::run(|world| world.barrier()).unwrap()).unwrap();
    assert!(!outcome.status.success() && outcome.output.contains("did you mean shm"), "{}", outcome.output);
}

#[test]
fn messages_arrive_although_their_sender_has_reached_its_end() {
    ranks(2, |world| {
        if world.rank() == 0 {
            return SIZES
                .iter()
                .try_for_each(|&bytes| world.to(1).mode(Mode::Buffered).send(&pattern(0, bytes)));
        }
        std::thread::sleep(std::time::Duration::from_millis(300));
        for bytes in SIZES {
            assert!(world.from(0).receive_vec::<u8>()?.0 == pattern(0, bytes));
        }
        Ok(())
    });
}

#[test]
fn messages_that_no_one_receives_do_not_hold_up_the_end() {
    ranks(3, |world| {
        for bytes in SIZES {
            for peer in 0..3 {
                world.to(peer).mode(Mode::Buffered).send(&pattern(0, bytes))?;
                drop(world.to(peer).mode(Mode::Synchronous).start_owned(pattern(0, bytes))?);
            }
        }
        std::mem::forget(world.from_any().tag(1).start_owned(vec![0u8])?);
        Ok(())
    });
}

#[test]
fn descriptors_mappings_and_threads_are_released_at_the_end() {
    let held = || {
        let count = |directory| fs::read_dir(directory).unwrap().count();
        let mappings = fs::read_to_string("/proc/self/maps").unwrap().matches("memfd:").count();
        // The launcher's socket may be closed or not.
        let launcher = fs::exists(format!("/proc/self/fd/{}", std::env::var("PMI_FD").unwrap())).unwrap();
        (count("/proc/self/fd") - usize::from(launcher), count("/proc/self/task"), mappings)
    };
    let outcome = Job::new(4).launch(|| {
        let before = held();
        let kept = tagrail::run(|world| {
            let (copy, mut data) = (world.dup()?, world.buffer::<u8>(1 << 20)?);
            data.fill(7);
            for shift in 1..4 {
                let (to, from) =
                    (copy.to((world.rank() + shift) % 4), copy.from((world.rank() + 4 - shift) % 4));
                to.exchange(&data, from, &mut vec![0u8; data.len()])?;
            }
            let during = held();
            assert!(during.0 > before.0 && during.1 > before.1 && during.2 > before.2);
            Result::<_>::Ok(data)
        });
        assert!(kept.unwrap() == [7; 1 << 20], "a buffer outlives its world");
        assert_eq!(held(), before);
    });
    outcome.unwrap().succeeded(4);
}
