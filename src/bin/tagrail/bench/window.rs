//! One-sided accesses from the first rank of a pair to the second, their timing, and the check of their effect.

use std::time::{Duration, Instant};

use tagrail::{Epoch, Error, ErrorKind, Lock, Number, Reduce, Result, World};

use super::figure::Figure;
use super::median_seconds;

/// The seconds that one access takes in the slowest pair, until it has taken effect.
pub fn measure(world: &World, figure: Figure, bytes: usize, budget: Duration) -> Result<f64> {
    let data: Vec<_> = (0..bytes).map(|at| (at % 251 + 1) as u8).collect();
    let zeros = vec![0; bytes];
    match figure {
        Figure::Put => time(
            world,
            budget,
            &zeros,
            |epoch, peer, _, _| epoch.put(peer, 0, &data).and(epoch.flush(peer)),
            |_| data.clone(),
        ),
        Figure::Get => {
            time(world, budget, &data, |epoch, peer, _, into| epoch.get(peer, 0, into), |_| data.clone())
        }
        Figure::Accumulate => time(
            world,
            budget,
            &zeros,
            |epoch, peer, _, _| epoch.update(peer, 0, Reduce::Sum, &data).and(epoch.flush(peer)),
            |calls| data.iter().map(|byte| byte.wrapping_mul(calls as u8)).collect(),
        ),
        Figure::Fetch => time(
            world,
            budget,
            &[0],
            |epoch, peer, _, _| epoch.fetch(peer, 0, Reduce::Sum, 1).map(drop),
            |calls| vec![calls],
        ),
        _ => time(
            world,
            budget,
            &[0],
            |epoch, peer, calls, _| epoch.compare_and_swap(peer, 0, calls, calls + 1).map(drop),
            |calls| vec![calls],
        ),
    }
}

/// Times `access`, which gets the partner, the number of calls so far and room for a result. The window starts as
/// `first`, and must end as `last` says for the number of all calls.
fn time<T: Number + PartialEq>(
    world: &World,
    budget: Duration,
    first: &[T],
    access: impl Fn(&Epoch<T>, usize, u64, &mut [T]) -> Result<()>,
    last: impl FnOnce(u64) -> Vec<T>,
) -> Result<f64> {
    let peer = world.rank() + world.size() / 2;
    let (mut window, mut room, mut calls) = (world.window(first.len())?, first.to_vec(), 0);
    window.local(|values| values.copy_from_slice(first))?;
    world.barrier()?;
    let seconds = median_seconds(budget, |rounds| {
        let mut run = |epoch: &Epoch<T>| {
            let start = Instant::now();
            (calls..calls + rounds).try_for_each(|calls| access(epoch, peer, calls, &mut room))?;
            Ok(start.elapsed().as_secs_f64())
        };
        let mut seconds =
            [if peer < world.size() { window.lock(peer, Lock::Shared, |epoch| run(epoch))? } else { 0.0 }];
        calls += rounds;
        world.allreduce(&mut seconds, Reduce::Max).map(|()| seconds[0])
    })?;
    if peer < world.size() {
        room.fill(T::zeroed());
        window.lock(peer, Lock::Shared, |epoch| epoch.get(peer, 0, &mut room))?;
        if room != last(calls) {
            return Err(Error::new(
                ErrorKind::Protocol,
                format!("the window of rank {peer} holds wrong data"),
            ));
        }
    }
    world.barrier().map(|()| seconds)
}
