//! Communicators from groups, from hardware and from each other, and what is kept on them.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Waker};
use std::thread;

use fastrand::Rng;
use tagrail::{
    Attribute, Communicator, ErrorKind, Group, Intercommunicator, Resource, Result, Similarity, World,
};

use crate::common::{Job, announce, ranks, sleep_until};
use crate::kind;

fn members(world: &World, group: &Group) -> Vec<usize> {
    (0..group.size()).map(|rank| group.translate(rank, &world.group()).unwrap().unwrap()).collect()
}

/// The communicator has these ranks of the world, in its messages as well as in its group.
#[track_caller]
fn check(world: &World, comm: Option<&Communicator>, expected: &[usize]) -> Result<()> {
    assert_eq!(comm.map(Communicator::rank), expected.iter().position(|&rank| rank == world.rank()));
    let Some(comm) = comm else { return Ok(()) };
    assert_eq!(
        (members(world, &comm.group()), comm.allgather(&[world.rank()])?),
        (expected.into(), expected.into())
    );
    Ok(())
}

#[track_caller]
fn check_sides(
    world: &World,
    both: Option<&Intercommunicator>,
    own: &[usize],
    remote: &[usize],
) -> Result<()> {
    let rank = own.iter().position(|&rank| rank == world.rank()).filter(|_| !remote.is_empty());
    assert_eq!(both.map(Intercommunicator::rank), rank);
    let Some(both) = both else { return Ok(()) };
    assert_eq!(
        (members(world, &both.group()), members(world, &both.remote_group())),
        (own.into(), remote.into())
    );
    assert_eq!((both.size(), kind(both.to(remote.len()).send(&[0u8]))), (own.len(), ErrorKind::Rank));
    (0..remote.len()).try_for_each(|rank| both.to(rank).send(&[world.rank()]))?;
    for _ in remote {
        let (sender, status) = both.from_any().receive_value::<usize>()?;
        assert_eq!(sender, remote[status.source]);
    }
    both.barrier()
}

fn shuffled(world: &World, rng: &mut Rng) -> Vec<usize> {
    let mut all: Vec<_> = (0..world.size()).collect();
    rng.shuffle(&mut all);
    all
}

#[test]
fn any_group_makes_a_communicator_with_or_without_the_other_ranks() {
    ranks(7, |world| {
        for mut rng in (0..20).map(Rng::with_seed) {
            let chosen = &shuffled(world, &mut rng)[..rng.usize(..=world.size())];
            let group = world.group().include(chosen.iter().copied())?;
            check(world, world.create(&group)?.as_ref(), chosen)?;
            if group.rank().is_some() {
                check(world, world.create_group(&group, 3)?.as_ref(), chosen)?;
            }
            let rest = world.group().exclude(chosen.iter().copied())?;
            assert_eq!(rest.compare(&world.group().difference(&group)), Similarity::Identical);
            assert_eq!((rest.union(&group).size(), rest.intersection(&group).size()), (7, 0));
        }
        let all = world.group();
        for wrong in [all.include([1, 1]), all.include([1 << 32]), all.exclude(0..)] {
            assert_eq!(kind(wrong), ErrorKind::Rank);
        }
        assert_eq!(kind(world.alone()?.create_group(&all, 0)), ErrorKind::Group);
        Ok(())
    });
}

#[test]
fn intercommunicators_agree_with_a_model() {
    ranks(6, |world| {
        for mut rng in (0..20).map(Rng::with_seed) {
            let all = shuffled(world, &mut rng);
            let (first, last) = all.split_at(rng.usize(1..all.len()));
            let (leaders, is_last) =
                ([first, last].map(|side| rng.usize(..side.len())), last.contains(&world.rank()));
            let (own, remote) = if is_last { (last, first) } else { (first, last) };
            let group = |ranks: &[usize]| world.group().include(ranks.iter().copied());
            let local = world.create(&group(own)?)?.unwrap();
            let both = local.bridge(
                leaders[usize::from(is_last)],
                world,
                remote[leaders[usize::from(!is_last)]],
                0,
            )?;
            for same in [&both, &both.dup()?, &world.bridge_groups(&group(own)?, &group(remote)?, 0)?] {
                check_sides(world, Some(same), own, remote)?;
            }
            check(world, Some(&both.merge(is_last)?), &all)?;

            let wishes: Vec<_> = all.iter().map(|_| (rng.u32(..3).checked_sub(1), rng.i64(-1..2))).collect();
            let (color, key) = wishes[world.rank()];
            let part = |side: &[usize], keep: &dyn Fn(Option<u32>) -> bool| {
                let mut part: Vec<_> = side.iter().copied().filter(|&rank| keep(wishes[rank].0)).collect();
                part.sort_by_key(|&rank| wishes[rank].1);
                part
            };
            let [ours, theirs] =
                [own, remote].map(|side| part(side, &|other| other.is_some() && other == color));
            check_sides(world, both.split(color, key)?.as_ref(), &ours, &theirs)?;
            let [ours, theirs] = [own, remote].map(|side| part(side, &|other| other.is_some()));
            check_sides(world, both.create(&group(&ours)?)?.as_ref(), &ours, &theirs)?;
        }
        Ok(())
    });
}

#[test]
fn a_leaders_mistake_fails_its_whole_group() {
    ranks(3, |world| {
        let expected = if world.rank() == 1 { ErrorKind::Rank } else { ErrorKind::Communicator };
        for remote_leader in [3, 2] {
            assert_eq!(kind(world.bridge(1, world, remote_leader, 0)), expected);
        }
        assert_eq!(kind(world.bridge(3, world, 0, 0)), ErrorKind::Rank);
        check(world, Some(world), &[0, 1, 2])
    });
}

#[test]
fn threads_make_communicators_at_the_same_time() {
    ranks(3, |world| {
        let parents: Vec<_> = (0..4).map(|_| world.dup()).collect::<Result<_>>()?;
        let work = |number: usize, parent: &Communicator| -> Result<()> {
            for _ in 0..25 {
                let started = [parent.start_dup()?, parent.start_dup()?];
                let founded = world.create_group(&world.group(), number as u64)?.unwrap();
                parent.wait_all(&started)?;
                let [one, other] = started.map(|duplicate| duplicate.wait().unwrap());
                let made = [one, other, founded];
                for (index, comm) in made.iter().enumerate() {
                    comm.to((world.rank() + 1) % 3).send(&[[number, index]])?;
                }
                for (index, comm) in made.iter().enumerate().rev() {
                    assert_eq!(comm.from_any().receive_value::<[usize; 2]>()?.0, [number, index]);
                }
            }
            Ok(())
        };
        thread::scope(|threads| {
            for (number, parent) in parents.iter().enumerate() {
                threads.spawn(move || work(number, parent).unwrap());
            }
        });
        Ok(())
    });
}

#[test]
fn a_dup_ends_only_once_all_have_started_it_and_survives_a_drop() {
    ranks(2, |world| {
        if world.rank() == 0 {
            let duplicate = world.start_dup()?;
            assert!(!duplicate.test()?);
            drop(duplicate);
            let mut awaited = world.start_dup()?;
            assert!(Pin::new(&mut awaited).poll(&mut Context::from_waker(Waker::noop())).is_pending());
            announce("dropped");
            futures::executor::block_on(awaited)?.barrier()
        } else {
            sleep_until("dropped");
            assert_eq!(world.dup()?.size(), 2);
            world.dup()?.barrier()
        }
    });
}

#[test]
fn ranks_split_by_the_hardware_that_they_are_bound_to() {
    // Two sockets of one core: ranks 0 and 2 on the first, rank 1 on the second, and rank 3 on both.
    let cpus = crate::common::cpus();
    let (first, second) = (cpus[0], cpus[cpus.len() - 1]);
    let script = format!(
        "export HWLOC_THISSYSTEM=1 HWLOC_SYNTHETIC='pack:2 core:1 pu:1(indexes={first},{second})'
         case $PMI_RANK in 1) on={second};; 3) on={first},{second};; *) on={first};; esac
         exec taskset -c $on \"$@\""
    );
    Job::new(4).args(&["--bind-to", "none", "sh", "-c", &script, "sh"]).run(|world| {
        let expected: &[usize] = [&[2, 0][..], &[1], &[2, 0], &[]][world.rank()];
        let key = -(world.rank() as i64);
        check(world, world.split_by(Resource::Node, key)?.as_ref(), &[3, 2, 1, 0])?;
        check(world, world.split_by(Resource::Core, key)?.as_ref(), expected)?;
        assert!(world.split_by(Resource::L3, key)?.is_none());
        let (part, resource) = world.split_finer(key)?.unzip();
        check(world, part.as_ref(), expected)?;
        assert_eq!(resource, part.as_ref().map(|_| Resource::Package));
        assert!(part.is_none_or(|part| part.split_finer(0).unwrap().is_none()));
        Ok(())
    });
}

#[test]
fn attributes_pass_to_duplicates_as_their_types_say() {
    struct Generation(u32);
    impl Attribute for Generation {
        fn on_dup(self: Arc<Self>) -> Option<Arc<Self>> {
            Some(Arc::new(Self(self.0 + 1)))
        }
    }
    struct Private;
    impl Attribute for Private {}

    ranks(1, |world| {
        let parent = world.dup()?;
        parent.set_name("solver");
        assert!(parent.set_attribute(Generation(0)).is_none() && parent.set_attribute(Private).is_none());
        assert_eq!(parent.set_attribute(Generation(5)).unwrap().0, 0);
        let (child, private) = (parent.dup()?, Arc::downgrade(&parent.attribute::<Private>().unwrap()));
        assert!(child.attribute::<Private>().is_none());
        assert!(parent.split(Some(0), 0)?.unwrap().attribute::<Generation>().is_none());
        assert_eq!((parent.name(), child.name()), ("solver".into(), String::new()));
        assert_eq!(child.remove_attribute::<Generation>().unwrap().0, 6);
        assert!(child.attribute::<Generation>().is_none() && private.strong_count() == 1);
        let _posted = child.from_any().start_owned(vec![0u8])?;
        child.set_name("mesh");
        assert!(world.dump().to_string().contains("mesh"));
        drop(parent);
        assert_eq!(private.strong_count(), 0);
        Ok(())
    });
}
