//! Waiting, testing, cancelling and starting again.

use tagrail::{ErrorKind, Mode, Pending, Request};

use crate::common::{announce, ranks, sleep_until};
use crate::{SIZES, kind, pattern};

#[test]
fn the_wait_and_test_families_name_exactly_the_requests_that_have_ended() {
    ranks(2, |world| {
        let order = [3, 0, 5, 4, 1, 2];
        if world.rank() == 1 {
            for tag in order {
                world.barrier()?;
                world.to(0).tag(tag as u64).send(&[tag])?;
            }
            return Ok(());
        }
        let start = |tag| world.from(1).tag(tag).start_owned(vec![9usize]).map(Some);
        let mut requests = (0..6).map(start).collect::<Result<Vec<_>, _>>()?;
        for (step, tag) in order.into_iter().enumerate() {
            assert_eq!(world.test_any(&requests)?, None);
            assert!(world.test_some(&requests)?.is_empty() && !world.test_all(&requests)?);
            world.barrier()?;
            match step {
                0 => assert_eq!(world.wait_any(&requests)?, Some(tag)),
                1 => assert_eq!(world.wait_some(&requests)?, [tag]),
                2 => while world.test_any(&requests)?.is_none() {},
                3 => while world.test_some(&requests)?.is_empty() {},
                4 => while !requests[tag].as_ref().unwrap().test()? {},
                _ => world.wait_all(&requests)?,
            }
            assert_eq!(world.test_some(&requests)?, [tag]);
            assert_eq!(requests[tag].take().unwrap().wait()?.0, [tag]);
        }
        assert_eq!(world.wait_any(&requests)?, None);
        assert!(world.wait_some(&requests)?.is_empty() && world.test_all(&requests)?);
        Ok(())
    });
}

#[test]
fn a_request_that_has_ended_starves_no_other_of_a_wait_for_some() {
    ranks(2, |world| {
        if world.rank() == 1 {
            sleep_until("posted");
            return world.to(0).send(b"late");
        }
        let early = world.to(0).start_owned(vec![0u8])?;
        world.from(0).receive(&mut [0u8])?;
        let late = world.from(1).start_owned(vec![0u8; 4])?;
        announce("posted");
        while world.wait_some(&[&early, &late])? != [0, 1] {}
        assert_eq!(late.wait()?.0, b"late");
        Ok(())
    });
}

#[test]
fn requests_of_all_types_and_communicators_are_watched_together_and_keep_their_errors() {
    ranks(1, |world| {
        let (other, data, mut short) = (world.dup()?, [1u32, 2], [0u32]);
        world.scope(|scope| {
            let never = other.from(0).tag(1).start_owned(vec![0u8])?;
            let inactive = world.to(0).persistent(vec![0u8])?;
            let send = other.to(0).start(scope, &data)?;
            let truncated = other.from(0).start(scope, &mut short)?;
            let all: [&dyn Pending; 4] = [&never, &inactive, &send, &truncated];
            world.wait_all(&all[1..])?;
            assert_eq!(world.wait_some(&all)?, [2, 3]);
            assert_eq!(kind(truncated.wait()), ErrorKind::Truncated);
            Ok(())
        })
    });
}

#[test]
fn a_slice_that_a_request_gives_back_serves_again_in_its_scope() {
    ranks(2, |world| {
        let mut room = [0u32];
        world.scope(|scope| {
            let mut room = &mut room[..];
            for round in 0..100 {
                let receive = world.from_any().start(scope, room)?;
                world.to(1 - world.rank()).send(&[round])?;
                room = receive.wait()?.0;
                assert_eq!(room, [round]);
            }
            Ok(())
        })
    });
}

#[test]
fn a_persistent_request_runs_many_times_and_refuses_misuse() {
    ranks(2, |world| {
        let peer = 1 - world.rank();
        for bytes in SIZES {
            let mut send = world.to(peer).persistent(world.buffer::<u8>(bytes)?)?;
            let mut receive = world.from(peer).persistent(vec![0u8; bytes])?;
            assert_eq!([kind(receive.wait()), kind(receive.cancel())], [ErrorKind::Request; 2]);
            receive.start()?;
            assert_eq!([kind(receive.start()), kind(receive.buffer())], [ErrorKind::Request; 2]);
            assert!(!receive.test()?);
            assert_eq!(receive.cancel()?, None);
            world.barrier()?;
            for round in 0..5 {
                send.buffer_mut()?.copy_from_slice(&pattern(round, bytes));
                send.start()?;
                receive.start()?;
                assert_eq!([send.wait()?.bytes, receive.wait()?.bytes], [bytes; 2]);
                assert!(receive.buffer()? == pattern(round, bytes));
            }
        }
        let mut short = world.from(peer).persistent(vec![0u8])?;
        short.start()?;
        world.to(peer).send(b"long")?;
        assert_eq!(kind(short.wait()), ErrorKind::Truncated);
        assert_eq!(short.buffer()?, b"l");
        Ok(())
    });
}

#[test]
fn a_cancelled_send_never_arrives_and_later_ones_do() {
    ranks(2, |world| {
        for peer in [1 - world.rank(), world.rank()] {
            for bytes in SIZES {
                let send = world.to(peer).mode(Mode::Synchronous).start_owned(pattern(0, bytes))?;
                assert_eq!(send.cancel()?.1, None);
                world.barrier()?;
                let mut next = [0];
                world.to(peer).exchange(&[7u8], world.from(peer), &mut next)?;
                assert_eq!(next, [7]);
                world.barrier()?;
            }
        }
        Ok(())
    });
}

#[test]
fn a_cancel_that_races_with_the_match_cancels_or_delivers_never_both() {
    ranks(2, |world| {
        let mut random = fastrand::Rng::with_seed(4);
        for tag in 0..1500 {
            let bytes = SIZES[random.usize(..SIZES.len() - 1)];
            let mode = random.choice([Mode::Standard, Mode::Synchronous]).unwrap();
            let (data, polls) = (pattern(tag, bytes), [random.u8(..4), random.u8(..4)]);
            world.barrier()?;
            let request: Request<Vec<u8>> = match world.rank() {
                0 => world.to(1).tag(tag).mode(mode).start_owned(data.clone())?,
                _ => world.from(0).tag(tag).start_owned(vec![0; bytes])?,
            };
            for _ in 0..polls[world.rank()] {
                request.test()?;
            }
            let (mut buffer, status) = request.cancel()?;
            let ended = world.allgather(&[u8::from(status.is_some())])?;
            assert_ne!(ended, [0, 1], "a cancelled send arrived");
            if world.rank() == 1 {
                if ended[1] == 0 {
                    assert!(buffer == vec![0; bytes], "a cancelled receive was written");
                }
                if ended == [1, 0] {
                    world.from(0).tag(tag).receive(&mut buffer)?;
                }
                assert!(ended[0] == 0 || buffer == data);
                assert_eq!(world.from(0).tag(tag).try_probe()?, None);
            }
        }
        Ok(())
    });
}
