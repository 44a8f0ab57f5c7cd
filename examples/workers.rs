//! Rank 0 hands out ranges of numbers to whichever rank is free, and gets back the primes in them.
//!
//! `cargo build --example workers && cargo run -- run -n 4 target/debug/examples/workers`

use std::error::Error;

use tagrail::{Result, World};

const LIMIT: u32 = 100_000;
const RANGE: u32 = 1000;
const WORK: u64 = 0;
const STOP: u64 = 1;

/// Runs one of at least two ranks.
pub fn main() -> Result<(), Box<dyn Error>> {
    tagrail::run(|world| match world.rank() {
        _ if world.size() == 1 => Err("start at least two ranks".into()),
        0 => Ok(manage(world)?),
        _ => Ok(work(world)?),
    })
}

fn manage(world: &World) -> Result<()> {
    let mut starts = (0..LIMIT).step_by(RANGE as usize);
    let (mut primes, mut workers) = (Vec::new(), world.size() - 1);
    while workers > 0 {
        let (found, status) = world.from_any().receive_vec::<u32>()?;
        primes.extend(found);
        let worker = world.to(status.source);
        if let Some(start) = starts.next() {
            worker.tag(WORK).send(&[start])?;
        } else {
            worker.tag(STOP).send(&[LIMIT])?;
            workers -= 1;
        }
    }
    println!("there are {} primes below {LIMIT}", primes.len());
    Ok(())
}

fn work(world: &World) -> Result<()> {
    let is_prime = |&number: &u32| number > 1 && (2..=number.isqrt()).all(|by| !number.is_multiple_of(by));
    let mut found = Vec::new();
    loop {
        world.to(0).send(&found)?;
        let (start, status) = world.from(0).any_tag().receive_value::<u32>()?;
        if status.tag == STOP {
            return Ok(());
        }
        found = (start..start + RANGE).filter(is_prime).collect();
    }
}
