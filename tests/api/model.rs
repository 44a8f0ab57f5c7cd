//! Every collective in every form, against a naive model. All ranks draw the same cases from one seed.

use fastrand::Rng;
use tagrail::{
    Collective, Communicator, Intercommunicator, Operation, Reduce, Result, Root, Selection, World,
};

use crate::common::Job;

/// What `into` holds where nothing is to arrive.
const BLANK: u64 = 0xb1a2;
const KINDS: u32 = 10;
const ROOTED_KINDS: u32 = 4;

/// Composes two maps of the form `x * a + b`, which is associative but does not commute.
fn compose(left: u64, right: u64) -> u64 {
    let ([a, b], [c, d]) = ([(left >> 32) as u32, left as u32], [(right >> 32) as u32, right as u32]);
    u64::from((a | 1).wrapping_mul(c | 1)) << 32 | u64::from(b.wrapping_mul(c | 1).wrapping_add(d))
}

/// One rank's side of one collective.
struct Case {
    collective: Collective<u64>,
    data: Option<Vec<u64>>,
    into: Vec<u64>,
    /// What `into` must begin with in the end.
    result: Vec<u64>,
}

/// This rank among those of its own group. Blocks come from and go to `partners` ranks.
#[derive(Clone, Copy)]
struct Place {
    rank: usize,
    size: usize,
    partners: usize,
    /// On an intercommunicator, whether this is the group with the roots.
    side: Option<bool>,
}

impl Case {
    /// Blocks have up to `most` values.
    fn new(place: Place, kind: u32, root: usize, most: usize, rng: &mut Rng) -> Self {
        let Place { rank, size, partners, side } = place;
        let (seed, is_even, commutes, is_in_place) =
            (rng.u64(..), rng.bool(), rng.bool(), rng.bool() && side.is_none());
        let count = |from: usize, to: usize| match Rng::with_seed(seed ^ (from * to + from + to) as u64)
            .usize(..=2 * most)
        {
            _ if is_even => most,
            count => count.saturating_sub(most / 2).min(most),
        };
        let block = |from: usize, to: usize, count: usize| -> Vec<u64> {
            let first = seed ^ (from << 20 | to) as u64;
            (1..=count as u64).map(|at| (first ^ at << 40).wrapping_mul(0x9e37_79b9_7f4a_7c15)).collect()
        };
        let combined = |ranks: usize, count: usize| {
            let combine = if commutes { u64::wrapping_add } else { compose };
            let pairwise = |left: Vec<u64>, right: Vec<u64>| {
                left.iter().zip(right).map(|(&a, b)| combine(a, b)).collect()
            };
            (0..ranks).map(|from| block(from, 0, count)).reduce(pairwise).unwrap_or_default()
        };
        let operation = if commutes { Reduce::Sum.into() } else { Operation::from(compose) };
        let (is_root, has_own) = (rank == root && side != Some(false), side != Some(true));
        let root = match side {
            Some(true) if is_root => Root::Here,
            Some(true) => Root::Beside,
            _ => Root::Rank(root),
        };
        let only = |is_used: bool, values: Vec<u64>| if is_used { values } else { Vec::new() };
        let counts = |with: usize| (0..partners).map(|other| count(other, with)).collect::<Vec<_>>();
        let gathered = || (0..partners).flat_map(|from| block(from, 0, count(from, 0))).collect::<Vec<_>>();
        let (own, before) = (block(rank, 0, count(rank, 0)), (0..rank).map(|from| count(from, 0)).sum());
        let (whole, root_counts) = (block(rank, 0, most), if is_root { counts(0) } else { Vec::new() });
        // With what the rank gives and gets, where in `into` the former lies if it works in place.
        let (collective, data, result, at) = match kind {
            0 => {
                let (data, result) =
                    (only(is_root, block(0, 0, most)), only(is_root || has_own, block(0, 0, most)));
                let into = if is_root { data } else { vec![BLANK; result.len()] };
                return Self { collective: Collective::Broadcast(root), data: None, into, result };
            }
            1 => {
                let call = if is_even {
                    Collective::Gather(root)
                } else {
                    Collective::GatherVarying(root, root_counts)
                };
                (call, only(has_own, own), only(is_root, gathered()), if is_root { before } else { 0 })
            }
            2 => {
                let call = if is_even {
                    Collective::Scatter(root)
                } else {
                    Collective::ScatterVarying(root, root_counts)
                };
                let result = if is_root && is_in_place { gathered() } else { only(has_own, own) };
                (call, only(is_root, gathered()), result, 0)
            }
            3 => (
                Collective::Reduce(root, operation),
                only(has_own, whole),
                only(is_root, combined(partners, most)),
                0,
            ),
            4 if is_even => (Collective::Allgather, own, gathered(), before),
            4 => (Collective::AllgatherVarying(counts(0)), own, gathered(), before),
            5 => {
                let varying = Collective::AlltoallVarying { sent: counts(rank), received: counts(rank) };
                let data = (0..partners).flat_map(|to| block(rank, to, count(rank, to))).collect();
                let result = (0..partners).flat_map(|from| block(from, rank, count(from, rank))).collect();
                (if is_even { Collective::Alltoall } else { varying }, data, result, 0)
            }
            6 => (Collective::Allreduce(operation), whole, combined(partners, most), 0),
            7 => {
                // Two groups must reduce equally many values.
                let shares: Vec<_> =
                    (0..size).map(|to| side.map_or(count(to, 0), |_| most * partners)).collect();
                let (total, start) = (shares.iter().sum(), shares[..rank].iter().sum());
                let result = combined(partners, total)[start..][..shares[rank]].to_vec();
                let varying = Collective::ReduceScatterVarying(operation.clone(), shares);
                (
                    if is_even { Collective::ReduceScatter(operation) } else { varying },
                    block(rank, 0, total),
                    result,
                    0,
                )
            }
            8 => (Collective::Scan(operation), whole, combined(rank + 1, most), 0),
            _ => (Collective::Exscan(operation), whole, combined(rank, most), 0),
        };
        let mut into = vec![BLANK; if is_in_place { result.len().max(data.len()) } else { result.len() }];
        if is_in_place {
            into[at..][..data.len()].copy_from_slice(&data);
        }
        Self { collective, data: (!is_in_place).then_some(data), into, result }
    }

    #[track_caller]
    fn check(&self, into: &[u64]) {
        let (call, is_in_place) = (&self.collective, self.data.is_none());
        assert!(
            into.starts_with(&self.result),
            "{call:?} of {} values, in place: {is_in_place}",
            self.result.len()
        );
    }

    /// Runs it in one of the forms, from one kind of memory.
    fn run(mut self, world: &World, comm: &Communicator, form: u32) -> Result<()> {
        let into = match form {
            0 => comm.start_collective(&self.collective, self.data.clone(), self.into.clone())?.wait()?,
            1 => {
                let mut kept =
                    comm.persistent_collective(&self.collective, self.data.clone(), self.into.clone())?;
                kept.start().and_then(|()| kept.wait())?;
                self.check(kept.buffer()?);
                kept.buffer_mut()?.copy_from_slice(&self.into);
                kept.start().and_then(|()| kept.wait())?;
                kept.buffer()?.to_vec()
            }
            // Only some ranks have gaps in their buffers, or have them in the pool.
            2 if comm.rank() % 3 != 1 => {
                let spread =
                    |values: &[u64]| values.iter().flat_map(|&value| [value, BLANK]).collect::<Vec<_>>();
                let every_other = |values: &[u64]| Selection::strided(0, values.len(), 1, 2);
                let (given, taken) =
                    (every_other(self.data.as_deref().unwrap_or(&[]))?, every_other(&self.into)?);
                let (data, mut into) = (self.data.as_deref().map(spread), spread(&self.into));
                let data = data.as_deref().map(|data| given.of(data)).transpose()?;
                comm.collect_views(&self.collective, data, taken.of_mut(&mut into)?)?;
                into.chunks(2).inspect(|pair| assert_eq!(pair[1], BLANK)).map(|pair| pair[0]).collect()
            }
            3 if comm.rank() % 4 != 2 => {
                let pooled = |values: &[u64]| {
                    world.buffer(values.len()).map(|mut buffer| (buffer.copy_from_slice(values), buffer).1)
                };
                let (mut data, mut into) =
                    (self.data.as_deref().map(pooled).transpose()?, pooled(&self.into)?);
                comm.collect(&self.collective, data.as_deref(), &mut into)?;
                // No rank may still be reading them.
                data.iter_mut().for_each(|data| data.fill(BLANK));
                let result = into.to_vec();
                into.fill(BLANK);
                result
            }
            _ => {
                comm.collect(&self.collective, self.data.as_deref(), &mut self.into)?;
                self.into.clone()
            }
        };
        self.check(&into);
        Ok(())
    }
}

fn place(comm: &Communicator) -> Place {
    Place { rank: comm.rank(), size: comm.size(), partners: comm.size(), side: None }
}

/// Each collective on `comm`, those with a root from each of `roots`.
fn check_all(
    world: &World,
    comm: &Communicator,
    roots: &[usize],
    lengths: &[usize],
    rng: &mut Rng,
) -> Result<()> {
    for kind in 0..KINDS {
        for &root in if kind < ROOTED_KINDS { roots } else { &[0; 3] } {
            let most = rng.choice(lengths).copied().unwrap();
            Case::new(place(comm), kind, root, most, rng).run(world, comm, rng.u32(..6))?;
        }
        comm.barrier()?;
    }
    Ok(())
}

/// Communicators of every size up to the job's, with their ranks in any order.
fn check_every_size(world: &World) -> Result<()> {
    let (mut rng, mut order) = (Rng::with_seed(4), Vec::from_iter(0..world.size()));
    for size in 0..=world.size() / 2 {
        rng.shuffle(&mut order);
        let key = order[world.rank()];
        let comm = world.split(Some((key < size).into()), key as i64)?.unwrap();
        check_all(world, &comm, &Vec::from_iter(0..comm.size()), &[0, 1, 2, 3, 9, 40, 300], &mut rng.fork())?;
    }
    Ok(())
}

/// Blocks that take many rounds or segments.
fn check_large(world: &World) -> Result<()> {
    let rng = &mut Rng::with_seed(5);
    for kind in 0..KINDS {
        for (most, form) in
            [(1100, 4), (5000, 2), (17_001, 3), (33_001, 3), (40_000 / world.size(), rng.u32(..2))]
        {
            Case::new(place(world), kind, rng.usize(..world.size()), most, rng).run(world, world, form)?;
        }
    }
    Ok(())
}

#[test]
fn one_to_seventeen_ranks_agree_with_the_model_on_one_node() {
    Job::new(17).run(check_every_size);
}

#[test]
fn one_to_nine_ranks_agree_with_the_model_on_uneven_nodes() {
    Job::on_nodes(&[0, 1, 1, 2, 0, 1, 3, 1, 0]).run(check_every_size);
}

#[test]
fn one_to_seven_ranks_agree_with_the_model_without_shared_memory() {
    Job::new(7).env("TAGRAIL_LINKS", "tcp").run(check_every_size);
}

#[test]
fn large_blocks_agree_with_the_model() {
    Job::new(2).run(check_large);
    Job::new(3).run(check_large);
    Job::on_nodes(&[0, 0, 1, 2]).run(check_large);
}

#[test]
fn a_large_node_agrees_with_the_model_in_its_tree() {
    Job::new(35).run(|world| check_all(world, world, &[0, 12, 34], &[0, 2, 100], &mut Rng::with_seed(6)));
}

#[test]
fn communicators_agree_with_the_model_once_the_pool_is_empty() {
    Job::on_nodes(&[0, 0, 0, 1, 1]).run(|world| {
        // Each takes over a MiB of the first node's 40, and half as much of the second's.
        let comms = (0..48).map(|_| world.dup().and_then(|comm| comm.barrier().map(|()| comm)));
        let (comms, rng) = (comms.collect::<Result<Vec<_>>>()?, &mut Rng::with_seed(7));
        comms.iter().step_by(15).try_for_each(|comm| check_all(world, comm, &[1, 4], &[0, 5, 700], rng))
    });
}

#[test]
fn two_groups_agree_with_the_model() {
    fn check(comm: &Intercommunicator, is_first: bool, rng: &mut Rng) -> Result<()> {
        for (kind, has_roots) in
            (0..KINDS - 2).flat_map(|kind| [(kind, is_first), (kind, !is_first)].repeat(2))
        {
            let (rank, size, partners) = (comm.rank(), comm.size(), comm.remote_size());
            let (root, most) =
                (rng.u32(..) as usize % if has_roots { size } else { partners }, rng.usize(..40));
            let mut case =
                Case::new(Place { rank, size, partners, side: Some(has_roots) }, kind, root, most, rng);
            let started = comm.start_collective(&case.collective, case.data.clone(), case.into.clone())?;
            comm.collect(&case.collective, case.data.as_deref(), &mut case.into)?;
            case.check(&case.into);
            case.check(&started.wait()?);
        }
        comm.barrier()
    }
    let body = |world: &World| {
        (1..world.size()).try_for_each(|cut| {
            let is_first = world.rank() < cut;
            let own = world.split(Some(is_first.into()), 0)?.unwrap();
            let comm = own.bridge(0, world, if is_first { cut } else { 0 }, 0)?;
            check(&comm, is_first, &mut Rng::with_seed(cut as u64))
        })
    };
    Job::new(5).run(body);
    Job::on_nodes(&[0, 1, 0, 0, 2, 1]).run(body);
}
