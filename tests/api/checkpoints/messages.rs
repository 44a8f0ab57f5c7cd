//! Messages that are in flight at a checkpoint.

use tagrail::{Communicator, ErrorKind, Mode, Reduce, State, World};

use super::{Shelf, load, save, says};
use crate::common::Job;
use crate::{any_size, pattern};

const RANKS: usize = 3;

/// The receiver, the communicator, the mode and the length of each message of `sender`. Its place is its tag.
fn plan(sender: usize, seed: u64) -> Vec<(usize, usize, Mode, usize)> {
    let mut random = fastrand::Rng::with_seed(seed * 100 + sender as u64);
    let modes = [Mode::Standard, Mode::Standard, Mode::Synchronous, Mode::Buffered];
    let mut one = |bits| {
        (random.usize(..RANKS), random.usize(..3), modes[random.usize(..4)], any_size(&mut random, bits))
    };
    (0..400).map(|place| one(if place % 4 == 0 { 20 } else { 17 })).collect()
}

/// Runs `meanwhile` with all messages of `seed` sent, and then receives those of `expected` in that order.
fn exchange(
    world: &World,
    comms: [&Communicator; 3],
    seed: u64,
    expected: &[u64],
    meanwhile: impl FnOnce() -> tagrail::Result<()>,
) -> tagrail::Result<()> {
    let mut sends = Vec::new();
    for (tag, (to, comm, mode, bytes)) in (0..).zip(plan(world.rank(), seed)) {
        sends.push(comms[comm].to(to).tag(tag).mode(mode).start_owned(pattern(tag + seed, bytes))?);
    }
    meanwhile()?;
    for (&seed, sender) in expected.iter().flat_map(|seed| (0..RANKS).map(move |sender| (seed, sender))) {
        for (tag, (_, comm, _, bytes)) in (0..).zip(plan(sender, seed)).filter(|(_, it)| it.0 == world.rank())
        {
            let (data, status) = comms[comm].from(sender).any_tag().receive_vec::<u8>()?;
            assert!(status.tag == tag && data == pattern(tag + seed, bytes), "message {tag} of seed {seed}");
        }
    }
    sends.into_iter().try_for_each(|send| send.wait().map(drop))?;
    world.barrier()?;
    assert_eq!(
        world.dump().entries.iter().filter(|entry| entry.purpose != tagrail::Purpose::Collective).count(),
        0
    );
    Ok(())
}

#[test]
fn they_arrive_once_in_this_run_and_ahead_of_new_ones_in_later_runs_over_other_links() {
    let shelf = Shelf::new();
    // Little room, so that senders run out of credit.
    let job = |nodes: &[usize]| shelf.give(Job::on_nodes(nodes)).env("TAGRAIL_UNEXPECTED_BYTES", "8M");
    job(&[0, 0, 0]).run(|world| {
        let (first, _, second) = (world.dup()?, world.dup().map(drop)?, world.dup()?);
        exchange(world, [world, &first, &second], 1, &[1], || save(world, 1))
    });
    job(&[0, 1, 2]).run(|world| {
        let (first, second) = (world.dup()?, world.dup()?);
        exchange(world, [world, &first, &second], 2, &[1, 2], || {
            load(world).and_then(|_| world.start_checkpoint(State::new().value("step", &mut 2_u64)))
        })
    });
    job(&[0, 0, 1]).run(|world| {
        let (first, second) = (world.dup()?, world.dup()?);
        assert_eq!(load(world)?, Some(2));
        exchange(world, [world, &first, &second], 3, &[1, 2, 3], || Ok(()))
    });
}

#[test]
fn they_keep_their_order_among_senders_and_fill_a_receive_that_is_posted() {
    let shelf = Shelf::new();
    shelf.job(3).run(|world| {
        for (tag, sender) in (0..).zip([2, 1, 1, 0, 2]) {
            if world.rank() == sender {
                world.to(0).tag(tag).mode(Mode::Buffered).send(&vec![1_u8; (tag as usize % 2) << 20])?;
            }
            if world.rank() == 0 {
                world.from(sender).tag(tag).probe()?;
            }
            world.barrier()?;
        }
        save(world, 1)
    });
    shelf.job(3).run(|world| {
        let early = (world.rank() == 0)
            .then(|| world.from_any().tag(3).start_owned(vec![0_u8; 1 << 20]))
            .transpose()?;
        load(world)?;
        let Some(early) = early else { return Ok(()) };
        assert!(early.wait()?.0 == vec![1; 1 << 20]);
        for tag in [0, 1, 2, 4] {
            assert_eq!(world.from_any().any_tag().receive_vec::<u8>()?.1.tag, tag);
        }
        Ok(())
    });
}

#[test]
fn they_need_their_communicator_and_find_it_beside_one_that_was_freed_later() {
    let shelf = Shelf::new();
    shelf.job(2).run(|world| {
        let (passing, kept) = (world.dup()?, world.dup()?);
        passing.to(1 - world.rank()).mode(Mode::Buffered).send(&vec![0_u8; 1 << 20])?;
        kept.to(1 - world.rank()).send(&[5_u8])?;
        drop(passing);
        save(world, 1)
    });
    shelf.job(2).run(|world| {
        says(load(world), ErrorKind::Checkpoint, "make them again");
        let passing = world.split(Some(0), -(world.rank() as i64))?.unwrap();
        says(load(world), ErrorKind::Checkpoint, "with the same ranks");
        let kept = world.dup()?;
        load(world)?;
        assert_eq!(kept.from_any().receive_value::<u8>()?.0, 5);
        assert!(passing.from_any().try_probe()?.is_none());
        Ok(())
    });
}

#[test]
fn they_find_their_communicator_whatever_was_made_and_freed_around_the_restore() {
    for keeps_helper in [false, true] {
        let shelf = Shelf::new();
        for is_first in [true, false] {
            shelf.job(2).run(|world| {
                // Either only the first run makes it, or both have it until they have restored.
                let helper =
                    (is_first || keeps_helper).then(|| world.dup()).transpose()?.filter(|_| keeps_helper);
                let (used, _other) = (world.dup()?, world.dup()?);
                assert_eq!(load(world)?.is_none(), is_first);
                drop(helper);
                let _younger = world.dup()?;
                if is_first {
                    used.to(1 - world.rank()).send(&[5_u8])?;
                    save(world, 1)?;
                }
                says(load(world), ErrorKind::State, "only a new run");
                assert!(used.from_any().try_probe()?.is_some());
                Ok(())
            });
        }
    }
}

#[test]
fn what_cannot_be_carried_over_is_named_on_every_rank_and_the_job_goes_on() {
    Shelf::new().give(Job::on_nodes(&[0, 0, 1])).run(|world| {
        let (me, refused) = (world.rank(), |words| says(save(world, 0), ErrorKind::State, words));
        let receive = (me == 1).then(|| world.from(2).tag(9).start_owned(vec![0_u32])).transpose()?;
        refused("on rank 1: a checkpoint cannot hold a pending operation on the world (posted receive from rank 2, tag 9");
        if me == 2 {
            world.to(1).tag(9).send(&[3_u32])?;
            world.to(0).send(&[4_u32])?;
        }
        refused("pending receive from rank 2, tag 9, which has its message");
        assert!(receive.is_none_or(|receive| receive.wait().unwrap().0 == [3]));

        let claimed = (me == 0).then(|| world.from(2).claim()).transpose()?;
        refused("probed message from rank 2");
        claimed.map(|message| message.receive_vec::<u32>()).transpose()?;

        let start = || world.start_collective(&tagrail::Collective::Allreduce(Reduce::Sum.into()), None, vec![1_u32]);
        let early = (me == 2).then(start).transpose()?;
        refused("unfinished collective");
        let sum = early.map_or_else(start, Ok)?;
        refused("unfinished collective");
        assert_eq!(sum.wait()?, [3]);

        assert_eq!(load(world)?, None);
        save(world, 1)
    });
}
