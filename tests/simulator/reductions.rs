//! Reductions over the ranks, and how the collectives grow with their number.

use std::sync::Arc;

use bytemuck::{Pod, cast_slice, pod_collect_to_vec};
use fastrand::Rng;
use tagrail::base::{Peer, Result, Traffic};
use tagrail::collective::{Collective, Schedule, Team};
use tagrail::comm::Comm;
use tagrail::datatype::{Datatype, Element, Operation, Operator, Reduction, Target};

use crate::buffer::{Buffer, noise};
use crate::cluster::{Allowance, Cluster, Rank};
use crate::collectives::{check, for_each_size};
use crate::fabric::Faults;

/// Enough items of 8 bytes for an allreduce to share out its work, and not evenly.
const MANY: usize = 8099;

/// Reduces each rank's `values` to `root` or to all, and checks that this gives `result`.
fn check_reduction<T: Pod>(
    job: (&mut Cluster, &[Comm]),
    rng: &mut Rng,
    (root, reduction): (Option<u32>, &Reduction),
    values: &[Vec<T>],
    result: &[T],
) {
    let is_in_place = rng.bool();
    check(job, rng, |team, buffers, rng| {
        let (own, gets_result) =
            (cast_slice(&values[team.rank as usize][..result.len()]), root.unwrap_or(team.rank) == team.rank);
        let data = (!gets_result || !is_in_place).then(|| buffers.source(rng, own));
        let start = if data.is_none() { own } else { &[] };
        let into = buffers.target(rng, start, if gets_result { cast_slice(result) } else { &[] });
        match root {
            Some(root) => {
                team.schedule(Collective::Reduce { root, data, into, reduction: reduction.clone() })
            }
            None => team.allreduce(data, into, reduction.clone()),
        }
    });
}

/// Composes two maps of the form `x * a + b`, which is associative but does not commute.
fn compose([a, b]: [u32; 2], [c, d]: [u32; 2]) -> [u32; 2] {
    [(a | 1).wrapping_mul(c | 1), b.wrapping_mul(c | 1).wrapping_add(d)]
}

#[allow(unsafe_code)]
fn composition() -> Reduction {
    let operation = Operation::User(Arc::new(|left, right, count| {
        let (left, right) = (left.cast::<[u32; 2]>(), right.cast::<[u32; 2]>());
        // SAFETY: both hold `count` items.
        (0..count).for_each(|at| unsafe { *right.add(at) = compose(*left.add(at), *right.add(at)) });
    }));
    Reduction::new(operation, &Datatype::contiguous(2, &Element::Uint32.into()).unwrap()).unwrap()
}

fn sum(element: Element) -> Reduction {
    Reduction::new(Operator::Sum, &element.into()).unwrap()
}

#[test]
fn an_operation_that_does_not_commute_is_applied_in_rank_order() {
    for_each_size(1, |cluster, comms, rng| {
        let values: Vec<Vec<[u32; 2]>> =
            comms.iter().map(|_| pod_collect_to_vec(noise(rng, 8 * MANY))).collect();
        let result: Vec<_> =
            (0..MANY).map(|at| values.iter().map(|own| own[at]).reduce(compose).unwrap()).collect();
        let rooted = (0..cluster.size()).map(|root| (Some(root), [3, 0, 1, MANY, 20][root as usize % 5]));
        for (root, count) in rooted.chain([0, 1, 700, MANY, MANY].map(|count| (None, count))) {
            check_reduction((cluster, comms), rng, (root, &composition()), &values, &result[..count]);
        }
    });
}

#[test]
fn a_sum_has_the_same_bits_on_every_rank_for_every_root_and_count() {
    /// Neighbours add up in pairs until a power of two is left, and then as a balanced tree.
    fn tree_sum(mut values: Vec<f64>) -> f64 {
        while values.len() > 1 {
            let pairs = values.len() - values.len().next_power_of_two() / 2;
            let sums = values[..2 * pairs].chunks(2).map(|pair| pair[0] + pair[1]);
            values = sums.chain(values[2 * pairs..].iter().copied()).collect();
        }
        values[0]
    }
    for_each_size(1, |cluster, comms, rng| {
        let mut value = || (rng.f64() - 0.5) * 2_f64.powi(rng.i32(-20..20));
        let values: Vec<Vec<f64>> = comms.iter().map(|_| (0..MANY).map(|_| value()).collect()).collect();
        let result: Vec<_> =
            (0..MANY).map(|at| tree_sum(values.iter().map(|own| own[at]).collect())).collect();
        let rooted = (0..cluster.size()).map(|root| (Some(root), 50));
        for (root, count) in rooted.chain([(None, 50), (None, MANY)]) {
            check_reduction((cluster, comms), rng, (root, &sum(Element::Double)), &values, &result[..count]);
        }
    });
}

#[test]
fn an_allreduce_of_different_counts_fails_on_every_rank() {
    for_each_size(1, |cluster, comms, rng| {
        let counts = [(3, 4), (3, 0), (MANY, MANY + 1), (2 * MANY, MANY), (4096, 2048), (2048, 4096)];
        for (usual, unusual) in counts.into_iter().filter(|_| comms.len() > 1) {
            let odd = rng.u32(..cluster.size());
            let bytes = |comm: &Comm| 8 * if comm.rank() == odd { unusual } else { usual };
            let mut buffers: Vec<_> = comms.iter().map(|comm| Buffer::blank(rng, bytes(comm))).collect();
            let plan = |(comm, buffer): (&Comm, &mut Buffer)| {
                comm.team().allreduce(None, buffer.target(), sum(Element::Int64))
            };
            let schedules: Result<Vec<Schedule>> = comms.iter().zip(&mut buffers).map(plan).collect();
            assert!(cluster.run(schedules.unwrap(), rng).iter().all(Result::is_err));
            buffers.iter().for_each(|buffer| _ = buffer.data());
        }
    });
}

/// The most that any rank has spent on one collective.
#[derive(Debug)]
struct Cost {
    /// Units of time. A message takes one, or three if it must wait for a call and its answer.
    hops: u64,
    messages: u64,
    bytes: u64,
    connections: u64,
}

/// Runs the collective that `plan` gives on `size` new ranks, with `bytes` of ones on each. Each must end with `result`.
fn cost(size: u32, bytes: usize, result: u8, plan: fn(Team, Target) -> Result<Schedule>) -> Cost {
    let rng = &mut Rng::with_seed(0);
    let mut cluster = Cluster::new(size, Faults::NONE, Allowance { window: 1 << 20, pool: 1 << 20 }, rng);
    let mut buffers: Vec<_> = (0..size).map(|_| Buffer::holding(rng, &vec![1; bytes])).collect();
    let schedules = cluster
        .worlds()
        .into_iter()
        .zip(&mut buffers)
        .map(|(comm, buffer)| plan(comm.team(), buffer.target()));
    let schedules: Vec<_> = schedules.map(Result::unwrap).collect();
    let requests: Vec<_> =
        (0..).map(Peer).zip(schedules).map(|(rank, it)| (rank, cluster.start(rank, it))).collect();
    let mut hops = 0;
    for &(rank, request) in &requests {
        while cluster.ranks[rank.0 as usize].tagged.is_pending(request) {
            cluster.pass(1);
            hops += 1;
        }
    }
    requests.into_iter().for_each(|(rank, request)| cluster.outcome(rank, request).unwrap());
    assert!(buffers.iter().all(|buffer| buffer.data() == vec![result; bytes]));
    let most = |figure: fn(Traffic) -> u64| {
        let sum = |rank: &Rank| rank.tagged.traffic().into_iter().map(|(_, sent, _)| figure(sent)).sum();
        cluster.ranks.iter().map(sum).max().unwrap()
    };
    Cost {
        hops,
        messages: most(|sent| sent.messages),
        bytes: most(|sent| sent.bytes),
        connections: most(|_| 1),
    }
}

fn assert_growth(size: u32) {
    #[track_caller]
    fn takes(cost: Cost, rounds: u64, messages: u64, bytes: u64, connections: u64) {
        assert!((rounds..=3 * rounds).contains(&cost.hops), "{cost:?} in {rounds} rounds");
        assert_eq!((cost.messages, cost.bytes, cost.connections), (messages, bytes, connections));
    }
    let log = u64::from(size.ilog2());
    // The farthest rank up is also the farthest down.
    takes(cost(size, 0, 0, |team, _| Ok(team.barrier())), log, log, 0, 2 * log - 1);

    // The root has three children on each level of its tree.
    let children = 3 * log / 2;
    takes(cost(size, 8, 1, |team, data| team.broadcast(5, data)), log / 2, children, 8 * children, children);

    let summed = cost(size, 8, size as u8, |team, data| team.allreduce(None, data, sum(Element::Uint8)));
    takes(summed, log, log, 8 * log, log);
}

#[test]
fn rounds_bytes_and_connections_grow_with_the_logarithm_of_the_ranks() {
    [16, 256].into_iter().for_each(assert_growth);
}

#[test]
fn they_still_do_with_16384_ranks() {
    assert_growth(16_384);
}

#[test]
fn a_rank_sends_much_data_at_most_twice_however_many_there_are() {
    const BYTES: usize = 2 << 20;
    for size in [8, 32] {
        let spread = cost(size, BYTES, 1, |team, data| team.broadcast(1, data));
        assert!(spread.bytes <= 2 * BYTES as u64 && spread.messages >= 8, "{spread:?}");
        let halved =
            cost(size, BYTES / 16, size as u8, |team, data| team.allreduce(None, data, sum(Element::Uint8)));
        let share = (BYTES / 16) as u64 / u64::from(size);
        assert_eq!(
            (halved.messages, halved.bytes),
            (2 * u64::from(size.ilog2()), 2 * share * u64::from(size - 1))
        );
    }
}
