//! One collective among all ranks, its timing, and the check of its result.

use std::time::{Duration, Instant};

use tagrail::{Collective, Error, ErrorKind, Reduce, Result, Root, World};

use super::figure::Figure;
use super::options::Memory;
use super::{Bytes, median_seconds, room};

/// The seconds that one call takes on the slowest rank. The whole of a rank's larger buffer has about `bytes`.
pub fn measure(world: &World, figure: Figure, bytes: usize, memory: Memory, budget: Duration) -> Result<f64> {
    let (rank, size) = (world.rank(), world.size());
    let share = bytes.div_ceil(size);
    let (given, taken) = match figure {
        Figure::Barrier => (0, 0),
        Figure::Gather | Figure::Allgather => (share, share * size),
        Figure::Scatter | Figure::ReduceScatter => (share * size, share),
        Figure::Alltoall => (share * size, share * size),
        _ => (bytes, bytes),
    };
    let (mut data, mut into) = (room(world, given, memory)?, room(world, taken, memory)?);
    // The root moves on with each call, so that none can run ahead.
    let calls: Vec<_> = (0..size).map(|root| call(figure, Root::Rank(root))).collect();
    let run = |root: usize, data: &Bytes, into: &mut Bytes| world.collect(&calls[root], Some(data), into);
    let seconds = median_seconds(budget, |rounds| {
        world.barrier()?;
        let start = Instant::now();
        (0..size).cycle().take(rounds as usize).try_for_each(|root| run(root, &data, &mut into))?;
        let mut seconds = [start.elapsed().as_secs_f64()];
        world.allreduce(&mut seconds, Reduce::Max).map(|()| seconds[0])
    })?;

    let value = |rank: usize, at: usize| (rank * 37 + at % 251 + 1) as u8;
    let sum = |ranks: usize, at: usize| (0..ranks).fold(0_u8, |sum, rank| sum.wrapping_add(value(rank, at)));
    data.iter_mut()
        .chain(into.iter_mut())
        .zip((0..given).chain(0..))
        .for_each(|(byte, at)| *byte = value(rank, at));
    run(0, &data, &mut into)?;
    let expected = |at: usize| match figure {
        Figure::Broadcast => value(0, at),
        Figure::Scatter => value(0, rank * share + at),
        Figure::Gather | Figure::Allgather => value(at / share, at % share),
        Figure::Alltoall => value(at / share, rank * share + at % share),
        Figure::ReduceScatter => sum(size, rank * share + at),
        Figure::Scan => sum(rank + 1, at),
        _ => sum(size, at),
    };
    if rank > 0 && matches!(figure, Figure::Gather | Figure::Reduce)
        || into.iter().copied().eq((0..taken).map(expected))
    {
        return Ok(seconds);
    }
    Err(Error::new(ErrorKind::Protocol, format!("{figure:?} of {bytes} bytes gave rank {rank} wrong data")))
}

fn call(figure: Figure, root: Root) -> Collective<u8> {
    let sum = Reduce::Sum.into();
    match figure {
        Figure::Broadcast => Collective::Broadcast(root),
        Figure::Gather => Collective::Gather(root),
        Figure::Scatter => Collective::Scatter(root),
        Figure::Allgather => Collective::Allgather,
        Figure::Alltoall => Collective::Alltoall,
        Figure::Reduce => Collective::Reduce(root, sum),
        Figure::Allreduce => Collective::Allreduce(sum),
        Figure::ReduceScatter => Collective::ReduceScatter(sum),
        Figure::Scan => Collective::Scan(sum),
        _ => Collective::Barrier,
    }
}
