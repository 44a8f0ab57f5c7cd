//! Reductions over the ranks, and how the collectives grow with their number.

use std::sync::Arc;

use bytemuck::{Pod, cast_slice, pod_collect_to_vec};
use fastrand::Rng;
use tagrail::base::Result;
use tagrail::collective::{Collective, Schedule};
use tagrail::comm::Comm;
use tagrail::datatype::{Datatype, Element, Operation, Operator, Reduction};

use crate::buffer::{Buffer, noise};
use crate::cluster::{Allowance, Cluster};
use crate::collectives::{check, for_each_size};
use crate::fabric::Faults;
use crate::for_each_seed;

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

#[test]
fn thousands_of_ranks_each_send_a_logarithmic_number_of_messages() {
    for_each_seed(1, |rng| {
        let size = rng.u32(2049..2200);
        let rounds = u64::from(size.ilog2() + 1);
        let mut cluster = Cluster::new(size, Faults::NONE, Allowance { window: 500, pool: 1 << 20 }, rng);
        let (worlds, root, data) = (cluster.worlds(), rng.u32(..size), noise(rng, 100));
        let sent = |cluster: &Cluster| -> Vec<u64> {
            cluster
                .ranks
                .iter()
                .map(|rank| rank.tagged.traffic().iter().map(|(_, sent, _)| sent.messages).sum())
                .collect()
        };
        check((&mut cluster, &worlds), rng, |team, buffers, rng| {
            team.broadcast(root, buffers.target(rng, if team.rank == root { data } else { &[] }, data))
        });
        assert_eq!(sent(&cluster).iter().sum::<u64>(), u64::from(size) - 1);
        assert!(sent(&cluster).iter().all(|&messages| messages <= 3 * rounds.div_ceil(2)));

        check((&mut cluster, &worlds), rng, |team, _, _| Ok(team.barrier()));
        let values: Vec<Vec<u32>> = (0..size).map(|rank| vec![rank, 1]).collect();
        let result = [size * (size - 1) / 2, size];
        check_reduction((&mut cluster, &worlds), rng, (None, &sum(Element::Uint32)), &values, &result);
        assert!(sent(&cluster).iter().all(|&messages| messages <= 4 * rounds));
        assert!(cluster.ranks.iter().all(|rank| rank.tagged.traffic().len() as u64 <= 5 * rounds));
        cluster.assert_clean();
    });
}
