//! The collectives that move data, and new communicators, against what each rank should end up with.

use std::collections::HashSet;

use fastrand::Rng;
use tagrail::base::{ErrorKind, LANES, LaneId, Peer, Result};
use tagrail::collective::{Blocks, Collective, Schedule, Team};
use tagrail::comm::{Comm, Contexts};
use tagrail::datatype::{Source, Target};

use crate::buffer::{Buffer, noise};
use crate::cluster::Cluster;
use crate::for_each_seed;

/// One rank's buffers for one collective, each with what it must hold in the end.
#[derive(Default)]
pub struct Buffers(Vec<(Buffer, Vec<u8>)>);

impl Buffers {
    pub fn source(&mut self, rng: &mut Rng, data: &[u8]) -> Source {
        self.0.push_mut((Buffer::holding(rng, data), data.to_vec())).0.source()
    }

    /// Room for `result`, which begins with `start`.
    pub fn target(&mut self, rng: &mut Rng, start: &[u8], result: &[u8]) -> Target {
        let (buffer, _) = self.0.push_mut((Buffer::blank(rng, result.len()), result.to_vec()));
        buffer.fill(start);
        buffer.target()
    }

    /// Room for `blocks`, of which one may be in place.
    fn blocks(&mut self, rng: &mut Rng, blocks: &[&[u8]], in_place: Option<usize>) -> Target {
        let start = in_place.map(|own| [&vec![0; blocks[..own].concat().len()], blocks[own]].concat());
        self.target(rng, &start.unwrap_or_default(), &blocks.concat())
    }

    /// The same with a buffer for each.
    fn list(&mut self, rng: &mut Rng, blocks: &[&[u8]], in_place: Option<usize>) -> Vec<Target> {
        let start = |rank| if in_place == Some(rank) { blocks[rank] } else { &[] };
        (0..blocks.len()).map(|rank| self.target(rng, start(rank), blocks[rank])).collect()
    }

    pub fn check(&self) {
        assert!(self.0.iter().all(|(buffer, result)| buffer.data() == *result), "a buffer holds wrong data");
    }
}

/// Runs the collective that `plan` gives for each rank, and checks its buffers.
pub fn check(
    (cluster, comms): (&mut Cluster, &[Comm]),
    rng: &mut Rng,
    plan: impl Fn(Team, &mut Buffers, &mut Rng) -> Result<Schedule>,
) {
    let mut buffers = Buffers::default();
    let schedules: Vec<_> = comms.iter().map(|comm| plan(comm.team(), &mut buffers, rng).unwrap()).collect();
    cluster.run(schedules, rng).into_iter().for_each(Result::unwrap);
    buffers.check();
}

/// Calls `scenario` for each of 1 to 17 ranks, on communicators that have them in any order.
pub fn for_each_size(seeds: u64, scenario: fn(&mut Cluster, &[Comm], &mut Rng)) {
    for_each_seed(seeds, |rng| {
        for size in 1..=17 {
            let mut cluster = Cluster::random(size, rng);
            let (worlds, wishes) =
                (cluster.worlds(), (0..size).map(|_| (Some(0), rng.i64(..))).collect::<Vec<_>>());
            let comms: Vec<Comm> = split(&mut cluster, &worlds, &wishes, rng).into_iter().flatten().collect();
            scenario(&mut cluster, &comms, rng);
            cluster.assert_clean();
        }
    });
}

fn split(
    cluster: &mut Cluster,
    comms: &[Comm],
    wishes: &[(Option<u32>, i64)],
    rng: &mut Rng,
) -> Vec<Option<Comm>> {
    let plans = comms
        .iter()
        .zip(wishes)
        .map(|(comm, &(color, key))| comm.plan_split(&Contexts::default(), color, key));
    let (schedules, splits): (Vec<_>, Vec<_>) = plans.map(Result::unwrap).unzip();
    cluster.run(schedules, rng).into_iter().for_each(Result::unwrap);
    splits.into_iter().map(|split| split.finish()).collect()
}

/// A block for each of `ranks`: all of one length, or each of its own.
fn blocks(rng: &mut Rng, ranks: usize, is_even: bool) -> Vec<&'static [u8]> {
    let most = rng.choice([0, 9, 9, 300, 300, 100_000 / ranks]).unwrap();
    let mut block = || {
        let bytes = if is_even { most } else { rng.usize(..=most) * rng.usize(..2) };
        noise(rng, bytes)
    };
    (0..ranks).map(|_| block()).collect()
}

#[test]
fn nobody_leaves_a_barrier_before_the_last_has_entered() {
    for_each_size(1, |cluster, comms, _| {
        for last in 0..comms.len() {
            let mut requests = Vec::new();
            for rank in (1..=comms.len()).map(|step| (last + step) % comms.len()) {
                if rank == last {
                    cluster.settle();
                    assert!(
                        requests.iter().all(|&(rank, request)| cluster.enter(rank).peek(request).is_none())
                    );
                }
                let peer = Peer(rank as u32);
                requests.push((peer, cluster.start(peer, comms[rank].team().barrier())));
            }
            cluster.settle();
            requests.into_iter().for_each(|(rank, request)| cluster.outcome(rank, request).unwrap());
        }
    });
}

#[test]
fn broadcast_gather_and_scatter_work_from_every_root() {
    for_each_size(2, |cluster, comms, rng| {
        for root in 0..cluster.size() {
            let (is_even, is_in_place) = (rng.u8(..3) > 0, rng.bool());
            let blocks = blocks(rng, comms.len(), is_even);
            let (all, in_place) = (blocks.concat(), is_in_place.then_some(root as usize));
            let at_root = |team: Team| if team.rank == root { &blocks[..] } else { &[] };
            let own = |team: Team| (team.rank != root || !is_in_place).then_some(blocks[team.rank as usize]);
            check((cluster, comms), rng, |team, buffers, rng| {
                team.broadcast(root, buffers.target(rng, &at_root(team).concat(), &all))
            });
            check((cluster, comms), rng, |team, buffers, rng| {
                let data = own(team).map(|block| buffers.source(rng, block));
                let in_place = in_place.filter(|_| team.rank == root);
                let into = match is_even {
                    true => Blocks::even(buffers.blocks(rng, at_root(team), in_place), team.group.size()),
                    false => Blocks::Listed(buffers.list(rng, at_root(team), in_place)),
                };
                team.schedule(Collective::Gather { root, data, into })
            });
            check((cluster, comms), rng, |team, buffers, rng| {
                let into = own(team).map(|block| buffers.target(rng, &[], block));
                let list: Vec<_> = at_root(team).iter().map(|block| buffers.source(rng, block)).collect();
                let data = match is_even {
                    true => Blocks::even(buffers.source(rng, &at_root(team).concat()), team.group.size()),
                    false => Blocks::Listed(list),
                };
                team.schedule(Collective::Scatter { root, data, into })
            });
        }
    });
}

fn exchange(cluster: &mut Cluster, comms: &[Comm], rng: &mut Rng) {
    let size = comms.len();
    for (is_even, is_in_place) in [(true, true), (true, false), (false, true), (false, false)] {
        let list = blocks(rng, size, is_even);
        check((cluster, comms), rng, |team, buffers, rng| {
            let in_place = is_in_place.then_some(team.rank as usize);
            let data = (!is_in_place).then(|| buffers.source(rng, list[team.rank as usize]));
            match is_even {
                true => team.allgather(data, buffers.blocks(rng, &list, in_place)),
                false => team.schedule(Collective::Allgather {
                    data,
                    into: Blocks::Listed(buffers.list(rng, &list, in_place)),
                }),
            }
        });
        // In place, two ranks swap blocks of one length.
        let table = blocks(rng, size * size, is_even);
        let length =
            |from: usize, to: usize| table[to * size + from].len().min(table[from * size + to].len());
        let block = |from: usize, to: usize| match table[from * size + to] {
            block if is_in_place => &block[..length(from, to)],
            block => block,
        };
        check((cluster, comms), rng, |team, buffers, rng| {
            let me = team.rank as usize;
            let (sent, received): (Vec<_>, Vec<_>) =
                (0..size).map(|other| (block(me, other), block(other, me))).unzip();
            let mut pair = |sent: &[u8], received: &[u8]| {
                (
                    buffers.source(rng, sent),
                    buffers.target(rng, if is_in_place { sent } else { &[] }, received),
                )
            };
            if is_even {
                let (data, into) = pair(&sent.concat(), &received.concat());
                let (data, into) = (Blocks::even(data, size as u32), Blocks::even(into, size as u32));
                return team.schedule(Collective::Alltoall { data: (!is_in_place).then_some(data), into });
            }
            let (data, into): (Vec<_>, Vec<_>) =
                (0..size).map(|other| pair(sent[other], received[other])).unzip();
            team.schedule(Collective::Alltoall {
                data: (!is_in_place).then_some(Blocks::Listed(data)),
                into: Blocks::Listed(into),
            })
        });
    }
}

#[test]
fn allgather_and_alltoall_give_every_rank_its_blocks() {
    for_each_size(2, exchange);
    for_each_seed(1, |rng| {
        let mut cluster = Cluster::random(40, rng);
        let worlds = cluster.worlds();
        exchange(&mut cluster, &worlds, rng);
    });
}

#[test]
fn kept_schedules_run_again_and_together_in_any_order() {
    for_each_size(1, |cluster, comms, rng| {
        const BYTES: usize = 40;
        let roots: Vec<u32> = (0..6).map(|_| rng.u32(..cluster.size())).collect();
        let mut kept = Vec::new();
        for (peer, comm) in (0..).map(Peer).zip(comms) {
            for (number, &root) in roots.iter().enumerate() {
                let mut buffer = Buffer::blank(rng, BYTES);
                let schedule = comm.team().broadcast(root, buffer.target()).unwrap();
                kept.push((peer, number, comm.rank() == root, buffer, schedule));
            }
        }
        for _ in 0..3 {
            let data: Vec<_> = roots.iter().map(|_| noise(rng, BYTES)).collect();
            rng.shuffle(&mut kept);
            let start = kept.iter_mut().map(|(peer, number, is_root, buffer, schedule)| {
                buffer.fill(if *is_root { data[*number] } else { &[] });
                (*peer, cluster.start(*peer, schedule.clone()))
            });
            let requests: Vec<_> = start.collect();
            cluster.settle();
            requests.into_iter().for_each(|(peer, request)| cluster.outcome(peer, request).unwrap());
            assert!(kept.iter().all(|(_, number, _, buffer, _)| buffer.data() == data[*number]));
        }
    });
}

#[test]
fn a_rank_with_another_size_causes_errors_but_no_hang_and_no_overrun() {
    type Plan = fn(Team, Source, Target) -> Result<Schedule>;
    const PLANS: [Plan; 5] = [
        |team, _, all| team.broadcast(0, all),
        |team, one, all| {
            team.schedule(Collective::Gather {
                root: 0,
                data: Some(one),
                into: Blocks::even(all, team.group.size()),
            })
        },
        |team, one, all| {
            team.schedule(Collective::Scatter {
                root: 0,
                data: Blocks::even(all.to_source(), team.group.size()),
                into: Some(all.part(0, one.bytes())),
            })
        },
        |team, one, all| team.allgather(Some(one), all),
        |team, _, all| {
            team.schedule(Collective::Alltoall { data: None, into: Blocks::even(all, team.group.size()) })
        },
    ];
    for_each_size(1, |cluster, comms, rng| {
        for plan in PLANS.iter().filter(|_| comms.len() > 1) {
            let (odd, odd_bytes) = (rng.usize(..comms.len()), rng.choice([0, 7, 9, 9000]).unwrap());
            let mut buffers = Vec::new();
            let schedules = comms.iter().enumerate().map(|(place, comm)| {
                let bytes = if place == odd { odd_bytes } else { 8 };
                let [one, all] =
                    buffers.push_mut([bytes, bytes * comms.len()].map(|bytes| Buffer::blank(rng, bytes)));
                plan(comm.team(), one.source(), all.target()).unwrap()
            });
            let schedules: Vec<_> = schedules.collect();
            let errors: Vec<_> = cluster.run(schedules, rng).into_iter().filter_map(Result::err).collect();
            assert!(
                errors.iter().any(|error| matches!(error.kind(), ErrorKind::Truncated | ErrorKind::Count))
            );
            assert!(buffers.iter().flatten().all(Buffer::is_blank));
        }
    });
}

#[test]
fn ranks_in_different_calls_are_told_of_both() {
    let rng = &mut Rng::with_seed(0);
    let mut cluster = Cluster::random(2, rng);
    let worlds = cluster.worlds();
    assert_eq!(
        worlds[0].plan(Collective::Broadcast { root: 2, data: Target::EMPTY }).unwrap_err().kind(),
        ErrorKind::Root
    );
    let schedules = [worlds[0].team().barrier(), worlds[1].team().allgather(None, Target::EMPTY).unwrap()];
    let error = cluster.run(schedules, rng).remove(0).unwrap_err().to_string();
    assert!(error.starts_with("this rank is in a barrier, but rank 1 is in an allgather"), "{error}");
}

#[test]
fn a_split_orders_each_color_by_key_and_then_by_rank() {
    for_each_size(2, |cluster, comms, rng| {
        let wishes: Vec<_> = comms.iter().map(|_| (rng.u32(..4).checked_sub(1), rng.i64(-2..2))).collect();
        let parts = split(cluster, comms, &wishes, rng);
        for (me, part) in parts.iter().enumerate() {
            assert_eq!(part.is_some(), wishes[me].0.is_some());
            let Some(part) = part else { continue };
            let mut members: Vec<usize> =
                (0..comms.len()).filter(|&other| wishes[other].0 == wishes[me].0).collect();
            members.sort_by_key(|&member| (wishes[member].1, comms[member].rank()));
            assert!(part.group().peers().eq(members.iter().map(|&member| Peer(member as u32))));
            assert_eq!(members[part.rank() as usize], me);
            for (other, theirs) in parts.iter().enumerate() {
                assert_eq!(
                    theirs.as_ref().map(Comm::context) == Some(part.context()),
                    members.contains(&other)
                );
            }
        }
    });
}

#[test]
fn duplicates_get_fresh_contexts_which_spread_over_the_lanes_only_for_threads() {
    let rng = &mut Rng::with_seed(0);
    let mut cluster = Cluster::random(5, rng);
    let (worlds, makers): (_, [Contexts; 5]) = (cluster.worlds(), Default::default());
    let mut seen = HashSet::from([worlds[0].context()]);
    let mut dup = || {
        let plans = worlds.iter().zip(&makers).map(|(world, maker)| world.plan_dup(maker).unwrap());
        let (schedules, duplications): (Vec<_>, Vec<_>) = plans.unzip();
        cluster.run(schedules, rng).into_iter().for_each(Result::unwrap);
        let contexts: Vec<_> = duplications.into_iter().map(|dup| dup.finish().context()).collect();
        assert!(contexts == [contexts[0]; 5] && seen.insert(contexts[0]));
        contexts[0].lane()
    };
    assert!((0..LANES).all(|_| dup() == LaneId::FIRST));
    makers.iter().for_each(Contexts::declare_threads);
    assert_eq!((0..LANES).map(|_| dup()).collect::<HashSet<_>>().len(), LANES);
}
