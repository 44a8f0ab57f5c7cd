//! Senders that run far ahead of their receiver.

use std::thread::sleep;
use std::time::Duration;

use tagrail::Mode;

use crate::common::{Job, ranks};
use crate::{any_size, memory_bytes, pattern};

#[test]
fn a_receiver_far_behind_its_sender_keeps_its_memory_bounded() {
    const MESSAGES: u64 = 2_000_000;
    const STALLS: u64 = 4;
    // Holding even one stretch between two stalls would take over 100 MiB.
    Job::new(2).env("TAGRAIL_UNEXPECTED_BYTES", "8MiB").run(|world| {
        let before = memory_bytes("VmHWM");
        for number in 0..MESSAGES {
            if world.rank() == 0 {
                world.to(1).send(&[number; 25])?;
                continue;
            }
            if number.is_multiple_of(MESSAGES / STALLS) {
                // Looking for something else makes the library take in all that it is offered.
                for _ in 0..1_000_000 {
                    assert_eq!(world.from(0).tag(1).try_probe()?, None);
                }
            }
            assert_eq!(world.from(0).receive_value::<[u64; 25]>()?.0[24], number);
        }
        let growth = memory_bytes("VmHWM") - before;
        assert!(growth < 24 << 20, "rank {} grew by {growth} bytes", world.rank());
        Ok(())
    });
}

#[test]
fn very_many_nonblocking_sends_are_received_in_reverse() {
    // A scan for each would take 10^10 steps, and miss the deadline.
    const MESSAGES: u64 = 150_000;
    Job::new(2).env("TAGRAIL_UNEXPECTED_BYTES", "8MiB").run(|world| {
        for mode in [Mode::Standard, Mode::Synchronous] {
            if world.rank() == 0 {
                let data: Vec<_> = (0..MESSAGES).map(|tag| [tag; 16]).collect();
                world.scope(|scope| {
                    data.iter()
                        .try_for_each(|one| world.to(1).tag(one[0]).mode(mode).start(scope, one).map(drop))
                })?;
                continue;
            }
            for tag in (0..MESSAGES).rev() {
                let from = if tag.is_multiple_of(2) { world.from(0) } else { world.from_any() };
                assert_eq!(from.tag(tag).receive_value::<[u64; 16]>()?.0, [tag; 16]);
            }
        }
        Ok(())
    });
}

#[test]
fn very_many_posted_receives_are_met_in_reverse() {
    const MESSAGES: u64 = 150_000;
    ranks(2, |world| {
        if world.rank() == 0 {
            world.barrier()?;
            return (0..MESSAGES).rev().try_for_each(|tag| world.to(1).tag(tag).send(&[tag]));
        }
        let mut rooms = vec![!0; MESSAGES as usize];
        world.scope(|scope| {
            for (tag, room) in (0..).zip(rooms.chunks_mut(1)) {
                world.from(0).tag(tag).start(scope, room)?;
            }
            world.barrier()
        })?;
        assert!(rooms.into_iter().eq(0..MESSAGES));
        Ok(())
    });
}

#[test]
fn a_receiver_that_sleeps_under_seven_senders_gets_all_in_order() {
    const EACH: usize = 3000;
    let job = Job::new(8).env("TAGRAIL_UNEXPECTED_BYTES", "8MiB").env("TAGRAIL_SEND_QUEUE_DEPTH", "4");
    job.run(|world| {
        let mut scripts: Vec<_> = (0..8).map(|sender| (fastrand::Rng::with_seed(sender), 0)).collect();
        let mut next_of = |sender: usize| {
            let (random, sent) = &mut scripts[sender];
            *sent += 1;
            pattern(sender * EACH + *sent, any_size(random, 16))
        };
        if world.rank() != 0 {
            return (0..EACH).try_for_each(|_| world.to(0).send(&next_of(world.rank())));
        }
        let before = memory_bytes("VmHWM");
        sleep(Duration::from_secs(10));
        for _ in 0..7 * EACH {
            let (data, status) = world.from_any().receive_vec::<u8>()?;
            assert!(data == next_of(status.source));
        }
        let growth = memory_bytes("VmHWM") - before;
        assert!(growth < 32 << 20, "the receiver grew by {growth} bytes");
        Ok(())
    });
}
