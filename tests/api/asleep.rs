//! Every protocol with one side outside the library. A rank wakes only when its peer has finished.

use tagrail::{Mode, Result, World};

use crate::common::{Job, announce, ranks, sleep_until};
use crate::{SIZES, pattern};

/// Runs `case` for each link, size, mode and kind of memory, with the data and a name for its events.
fn each_protocol(case: impl Fn(&World, Mode, &[u8], &str) -> Result<()>) {
    let program = |world: &World| {
        // No barrier comes first, so the first case also has to connect to a sleeper.
        for bytes in SIZES.into_iter().rev() {
            let plain = pattern(bytes, bytes);
            let mut shared = Vec::new_in(world.allocator());
            shared.extend_from_slice(&plain);
            for mode in [Mode::Synchronous, Mode::Standard, Mode::Buffered] {
                case(world, mode, &plain, &format!("{bytes}-{mode:?}-plain"))?;
                case(world, mode, &shared, &format!("{bytes}-{mode:?}-shared"))?;
            }
        }
        Ok(())
    };
    ranks(2, program);
    Job::on_nodes(&[0, 1]).run(program);
}

#[test]
fn a_send_arrives_while_its_sender_sleeps() {
    each_protocol(|world, mode, data, done| {
        let sent = format!("sent-{done}");
        if world.rank() == 0 {
            return world.scope(|scope| {
                world.to(1).mode(mode).start(scope, data)?;
                announce(&sent);
                sleep_until(done);
                Ok(())
            });
        }
        sleep_until(&sent);
        assert!(world.from(0).receive_vec::<u8>()?.0 == data);
        announce(done);
        Ok(())
    });
}

#[test]
fn a_send_ends_while_its_posted_receiver_sleeps() {
    each_protocol(|world, mode, data, done| {
        let posted = format!("posted-{done}");
        if world.rank() == 0 {
            sleep_until(&posted);
            world.to(1).mode(mode).send(data)?;
            announce(done);
            return Ok(());
        }
        let receive = world.from(0).start_owned(vec![0u8; data.len()])?;
        announce(&posted);
        sleep_until(done);
        assert!(receive.wait()?.0 == data);
        Ok(())
    });
}

#[test]
fn a_cancel_is_answered_while_the_receiver_sleeps() {
    each_protocol(|world, mode, data, done| {
        if world.rank() == 0 {
            let status = world.scope(|scope| Ok(world.to(1).mode(mode).start(scope, data)?.cancel()?.1))?;
            assert!(mode != Mode::Synchronous || status.is_none());
            announce(done);
            world.to(1).tag(1).send(&[u8::from(status.is_some())])?;
        } else {
            sleep_until(done);
            if world.from(0).tag(1).receive_value::<u8>()?.0 == 1 {
                assert!(world.from(0).receive_vec::<u8>()?.0 == data);
            }
            assert_eq!(world.from(0).try_probe()?, None);
        }
        world.barrier()
    });
}

#[test]
fn more_sends_than_any_queue_holds_arrive_while_their_sender_sleeps() {
    const MESSAGES: u32 = 50_000;
    ranks(2, |world| {
        if world.rank() == 0 {
            let numbers: Vec<_> = (0..MESSAGES).collect();
            return world.scope(|scope| {
                numbers.chunks(1).try_for_each(|number| world.to(1).start(scope, number).map(drop))?;
                announce("sent");
                sleep_until("received");
                Ok(())
            });
        }
        sleep_until("sent");
        for number in 0..MESSAGES {
            assert_eq!(world.from(0).receive_value::<u32>()?.0, number);
        }
        announce("received");
        Ok(())
    });
}

#[test]
fn a_waiting_rank_sleeps_and_is_woken() {
    let processor_seconds = || {
        let time = rustix::time::clock_gettime(rustix::time::ClockId::ProcessCPUTime);
        time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
    };
    ranks(2, |world| {
        world.barrier()?;
        let before = processor_seconds();
        for (round, bytes) in SIZES.into_iter().enumerate() {
            if world.rank() == round % 2 {
                std::thread::sleep(std::time::Duration::from_millis(400));
            }
            let mut into = vec![0; bytes];
            let peer = 1 - world.rank();
            world.to(peer).exchange(&pattern(round, bytes), world.from(peer), &mut into)?;
            assert!(into == pattern(round, bytes));
        }
        let spent = processor_seconds() - before;
        assert!(spent < 0.6, "over a second of waiting took {spent} s of processor time");
        Ok(())
    });
}

#[test]
fn a_sleeper_answers_a_rank_that_a_third_keeps_busy() {
    ranks(3, |world| {
        world.barrier()?;
        match world.rank() {
            0 => {
                sleep_until("posted");
                world.to(1).mode(Mode::Synchronous).send(&[1_u8])?;
                announce("matched");
                world.to(2).send(&[0_u8])?;
                while world.from(2).receive_value::<u8>()?.0 == 1 {}
                Ok(())
            }
            1 => {
                let received = world.from(0).start_owned(vec![0_u8])?;
                announce("posted");
                sleep_until("matched");
                received.wait().map(drop)
            }
            _ => {
                while world.from(0).try_probe()?.is_none() {
                    world.to(0).send(&[1_u8])?;
                    std::thread::sleep(std::time::Duration::from_micros(200));
                }
                world.from(0).receive_value::<u8>()?;
                world.to(0).send(&[0_u8])
            }
        }
    });
}
