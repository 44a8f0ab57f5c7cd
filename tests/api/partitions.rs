//! Partitioned messages.

use tagrail::{Error, ErrorKind};

use crate::common::{announce, ranks, sleep_until};
use crate::{any_size, kind, pattern};

#[test]
fn partitions_that_are_ready_in_any_order_arrive_in_any_other_partitions() {
    ranks(2, |world| {
        let mut random = fastrand::Rng::with_seed(2);
        for case in 0..40 {
            let (sent, received) = (random.usize(1..20), random.usize(1..20));
            // Some end exactly where a segment does.
            let bytes = if case < 4 { case << 15 } else { any_size(&mut random, 12) * sent * received };
            let (sent, received) = if case < 4 { (4, 2) } else { (sent, received) };
            let mut order = fastrand::Rng::with_seed(case as u64);
            if world.rank() == 0 {
                let mut send = world.to(1).partitioned(vec![0u8; bytes], sent)?;
                for round in 0..3 {
                    let data = pattern(case + round, bytes);
                    send.round(|partitions| {
                        let mut partitions: Vec<_> = partitions.into_iter().enumerate().collect();
                        order.shuffle(&mut partitions);
                        partitions.into_iter().try_for_each(|(index, mut partition)| {
                            partition.copy_from_slice(&data[index * (bytes / sent)..][..bytes / sent]);
                            if order.bool() { partition.ready() } else { Ok(()) }
                        })
                    })?;
                }
                continue;
            }
            let mut receive = world.from(0).partitioned(vec![0u8; bytes], received)?;
            for round in 0..3 {
                let (data, index, length) =
                    (pattern(case + round, bytes), order.usize(..received), bytes / received);
                let (early, status) = receive.round(|arrivals| Ok(arrivals.wait(index)?.to_vec()))?;
                assert!(early == data[index * length..][..length] && receive.buffer() == data, "case {case}");
                assert_eq!(status.bytes, bytes);
            }
        }
        Ok(())
    });
}

#[test]
fn a_large_partition_arrives_before_the_others_are_ready_while_its_sender_sleeps() {
    ranks(2, |world| {
        let room = vec![0u8; 4 << 20];
        if world.rank() == 0 {
            return world.to(1).partitioned(room, 2)?.round(|mut partitions| {
                partitions[0].fill(5);
                partitions.remove(0).ready()?;
                sleep_until("first quarter seen");
                Ok(())
            });
        }
        world.from(0).partitioned(room, 4)?.round(|arrivals| {
            assert!(arrivals.wait(0)? == vec![5; 1 << 20] && arrivals.test(3)?.is_none());
            announce("first quarter seen");
            Ok(())
        })?;
        Ok(())
    });
}

#[test]
fn partners_pair_in_the_order_of_their_making_and_take_no_other_message() {
    ranks(1, |world| {
        let other = world.from_any().any_tag().start_owned(vec![0u8; 8])?;
        let mut sends = [1u8, 2].map(|value| world.to(0).tag(3).partitioned(vec![value; 4], 2).unwrap());
        let mut receives =
            [4, 1 << 20].map(|room| world.from(0).tag(3).partitioned(vec![0u8; room], 1).unwrap());
        sends.iter_mut().rev().try_for_each(|send| send.round(|_| Ok(())))?;
        for (value, receive) in (1..).zip(&mut receives) {
            assert_eq!(receive.round(|_| Ok(()))?.1.bytes, 4);
            assert_eq!(receive.buffer()[..4], [value; 4]);
        }
        assert_eq!(other.cancel()?.1, None);
        assert_eq!(world.dump().entries, []);
        Ok(())
    });
}

#[test]
fn misuse_of_partitions_is_an_error() {
    ranks(1, |world| {
        assert_eq!(kind(world.to(0).partitioned(vec![0u8; 5], 2)), ErrorKind::Count);
        assert_eq!(kind(world.to(0).tag(1 << 31).partitioned(vec![0u8], 1)), ErrorKind::Tag);
        assert_eq!(kind(world.from_any().partitioned(vec![0u8], 1)), ErrorKind::Argument);
        let mut send = world.to(0).partitioned(vec![0u8; 8], 2)?;
        let mut receive = world.from(0).partitioned(vec![0u8; 4], 2)?;
        send.round(|_| Ok(()))?;
        assert_eq!(kind(receive.round(|_| Ok(()))), ErrorKind::Truncated);
        assert_eq!(
            kind(send.round(|_| Err::<(), _>(Error::new(ErrorKind::State, "given up")))),
            ErrorKind::State
        );
        assert_eq!(kind(send.round(|_| Ok(()))), ErrorKind::Request);
        let mut unanswered = world.from(0).tag(1).partitioned(vec![0u8; 4], 2)?;
        assert_eq!(kind(unanswered.round(|arrivals| arrivals.test(2).map(drop))), ErrorKind::Argument);
        assert_eq!(world.dump().entries, []);
        Ok(())
    });
}
