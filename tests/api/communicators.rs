//! New communicators, and the collectives on them.

use tagrail::{Communicator, ErrorKind, Mode, Reduce, Result};

use crate::common::ranks;
use crate::{kind, memory_bytes, pattern};

fn numbers(rank: usize, count: usize) -> Vec<u32> {
    bytemuck::pod_collect_to_vec(&pattern(rank, 4 * count))
}

fn check_collectives(all: &Communicator) -> Result<()> {
    type Model = fn(u32, u32) -> u32;
    let operations: [(Reduce, Model); 7] = [
        (Reduce::Sum, u32::wrapping_add),
        (Reduce::Product, u32::wrapping_mul),
        (Reduce::Min, u32::min),
        (Reduce::Max, u32::max),
        (Reduce::BitAnd, |a, b| a & b),
        (Reduce::BitOr, |a, b| a | b),
        (Reduce::BitXor, |a, b| a ^ b),
    ];
    let counts = [0, 1, 2, 7, 1000, 1, 70_001];
    for (turn, (count, (operation, model))) in counts.into_iter().zip(operations).enumerate() {
        let (root, mine) = (turn % all.size(), numbers(all.rank(), count));
        let everyone: Vec<_> = (0..all.size()).map(|rank| numbers(rank, count)).collect();
        let reduced: Vec<_> =
            (0..count).flat_map(|at| everyone.iter().map(|one| one[at]).reduce(model)).collect();

        let mut data = mine.clone();
        all.reduce(root, &mut data, operation)?;
        assert!(data == *if all.rank() == root { &reduced } else { &mine }, "{operation:?}");
        let mut data = mine.clone();
        all.allreduce(&mut data, operation)?;
        assert!(data == reduced, "{operation:?}");
        let mut data = mine.clone();
        all.broadcast(root, &mut data)?;
        assert!(data == everyone[root]);
        assert!(all.gather(root, &mine)? == (all.rank() == root).then(|| everyone.concat()));
        assert!(all.allgather(&mine)? == everyone.concat());
    }
    Ok(())
}

#[test]
fn collectives_agree_with_a_model() {
    for size in [1, 2, 3, 7] {
        ranks(size, |world| check_collectives(world));
    }
}

#[test]
fn each_kind_of_number_has_its_own_arithmetic() {
    ranks(2, |world| {
        macro_rules! check {
            ($($number:ty),*) => {$(
                let mine = [<$number>::MAX, 1 as $number, <$number>::MIN];
                let mut least = [mine[world.rank()], mine[world.rank() + 1]];
                world.allreduce(&mut least, Reduce::Min)?;
                assert_eq!(least, mine[1..]);
            )*};
        }
        check!(i8, i16, i32, i64, i128, isize, u8, u16, u32, u64, usize, f32, f64);
        Ok(())
    });
}

#[test]
fn no_rank_leaves_a_barrier_before_all_have_come() {
    ranks(5, |world| {
        let now = || rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
        for late in 0..5 {
            std::thread::sleep(std::time::Duration::from_millis(if world.rank() == late { 30 } else { 0 }));
            let came = now();
            world.barrier()?;
            let left = now();
            let all_came = world.allgather(&[[came.tv_sec, came.tv_nsec]])?;
            assert!(all_came.iter().all(|&came| came <= [left.tv_sec, left.tv_nsec]));
        }
        Ok(())
    });
}

#[test]
fn a_split_orders_by_key_then_rank_and_its_messages_use_the_new_ranks() {
    ranks(7, |world| {
        let color = |rank: usize| (rank != 3).then_some(rank as u32 % 2);
        let key = |rank: usize| [5, -1, i64::MIN, 0, 5, -7, 0][rank];
        let Some(part) = world.split(color(world.rank()), key(world.rank()))? else {
            assert_eq!(world.rank(), 3);
            return Ok(());
        };
        let members: &[usize] = if color(world.rank()) == Some(0) { &[2, 6, 0, 4] } else { &[5, 1] };
        assert_eq!((members[part.rank()], part.size()), (world.rank(), members.len()));
        let mut sender = [0];
        let status = part.to((part.rank() + 1) % part.size()).exchange(
            &[world.rank()],
            part.from_any(),
            &mut sender,
        )?;
        assert_eq!((status.source + 1) % part.size(), part.rank());
        assert_eq!(sender, [members[status.source]]);
        check_collectives(&part)
    });
}

#[test]
fn communicators_never_see_each_others_messages() {
    ranks(2, |world| {
        let peer = 1 - world.rank();
        let listening = world.from_any().any_tag().start_owned(vec![0u8])?;
        let copies = (0..9).map(|_| world.dup()).collect::<Result<Vec<_>>>()?;
        for (index, copy) in copies.iter().enumerate() {
            copy.to(peer).mode(Mode::Buffered).send(&[index])?;
        }
        for (index, copy) in copies.iter().enumerate().rev() {
            assert_eq!(copy.from_any().any_tag().receive_value::<usize>()?.0, index);
        }
        assert_eq!(listening.cancel()?.1, None);
        Ok(())
    });
}

#[test]
fn communicators_that_come_and_go_leave_nothing() {
    ranks(2, |world| {
        let peer = 1 - world.rank();
        let churn = |rounds| {
            (0..rounds).try_for_each(|_| {
                let copy = world.dup()?;
                copy.to(peer).exchange(&[1u8], copy.from(peer), &mut [0u8]).map(drop)
            })
        };
        churn(2000)?;
        let before = memory_bytes("RssAnon");
        churn(30_000)?;
        assert!(memory_bytes("RssAnon") < before + (400 << 10));
        Ok(())
    });
}

#[test]
fn a_bad_root_or_operation_is_an_error_and_the_communicator_goes_on() {
    ranks(2, |world| {
        for bad in [2, 1 << 32, usize::MAX] {
            let kinds = [
                kind(world.broadcast(bad, &mut [0])),
                kind(world.reduce(bad, &mut [0], Reduce::Sum)),
                kind(world.gather(bad, &[0])),
            ];
            assert_eq!(kinds, [ErrorKind::Root; 3]);
        }
        assert_eq!(kind(world.allreduce(&mut [0.5], Reduce::BitOr)), ErrorKind::Operation);
        check_collectives(world)
    });
}
