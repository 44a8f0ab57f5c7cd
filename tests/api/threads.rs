//! Several threads of a rank in the library at once.

use std::thread;

use fastrand::Rng;
use tagrail::{Communicator, Reduce, Result};

use crate::common::ranks;
use crate::{any_size, pattern};

const THREADS: usize = 6;

fn in_threads<T: Send>(work: impl Fn(usize) -> Result<T> + Sync) -> Vec<T> {
    thread::scope(|scope| {
        let work = &work;
        let threads: Vec<_> = (0..THREADS).map(|index| scope.spawn(move || work(index).unwrap())).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

fn converse(communicator: &Communicator, tag: u64) -> Result<()> {
    let (peer, mut random) = (1 - communicator.rank(), Rng::with_seed(tag));
    for _ in 0..400 {
        let data = pattern(random.u64(..), any_size(&mut random, 19));
        let mut into = vec![0; data.len()];
        communicator.to(peer).tag(tag).exchange(&data, communicator.from(peer).tag(tag), &mut into)?;
        assert!(into == data);
    }
    Ok(())
}

#[test]
fn threads_share_one_communicator() {
    ranks(2, |world| {
        in_threads(|index| converse(world, index as u64));
        Ok(())
    });
}

#[test]
fn threads_use_and_make_communicators_of_their_own() {
    ranks(2, |world| {
        let own = (0..THREADS).map(|_| world.dup()).collect::<Result<Vec<_>>>()?;
        in_threads(|index| {
            converse(&own[index], 0)?;
            for round in 0..50 {
                let mut sum = [index + round];
                own[index].dup()?.allreduce(&mut sum, Reduce::Sum)?;
                assert_eq!(sum, [2 * (index + round)]);
            }
            Ok(())
        });
        Ok(())
    });
}

#[test]
fn a_thread_that_is_blocked_holds_up_no_other_and_is_woken_by_one() {
    ranks(2, |world| {
        thread::scope(|scope| {
            let blocked = scope.spawn(|| world.from_any().tag(99).receive_value::<u8>());
            converse(world, 0)?;
            converse(&world.dup()?, 0)?;
            thread::sleep(std::time::Duration::from_millis(100));
            world.to(world.rank()).tag(99).send(&[5u8])?;
            assert_eq!(blocked.join().unwrap()?.0, 5);
            Ok(())
        })
    });
}

#[test]
fn threads_that_claim_from_one_stream_get_each_message_once() {
    const EACH: usize = 500;
    ranks(2, |world| {
        if world.rank() == 0 {
            return (0..THREADS * EACH)
                .try_for_each(|number| world.to(1).send(&vec![number; 1 + number * 3]));
        }
        let take = |_| world.from_any().receive_vec::<usize>().map(|(data, _)| (data[0], data.len()));
        let mut all = in_threads(|_| (0..EACH).map(take).collect::<Result<Vec<_>>>()).concat();
        all.sort_unstable();
        assert!(all.into_iter().eq((0..THREADS * EACH).map(|number| (number, 1 + number * 3))));
        Ok(())
    });
}

#[test]
fn a_request_ends_on_another_thread_than_it_began_on() {
    ranks(2, |world| {
        let (peer, data) = (1 - world.rank(), pattern(0, 1 << 20));
        let receives = in_threads(|_| world.from(peer).start_owned(vec![0u8; data.len()]));
        in_threads(|_| world.to(peer).send(&data));
        for receive in receives {
            assert!(receive.wait()?.0 == data);
        }
        Ok(())
    });
}
