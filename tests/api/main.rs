//! The Rust API, and the engine under it, in real jobs.

#[path = "../common/mod.rs"]
mod common;

mod active;
mod allocation;
mod asleep;
mod checkpoints;
mod collectives;
mod communicators;
mod constructors;
mod crowd;
mod faults;
mod flow;
mod futures;
mod inspection;
mod layouts;
mod lifetime;
mod matching;
mod messages;
mod model;
mod nodes;
mod partitions;
mod programs;
mod requests;
mod soundness;
mod threads;
mod topologies;
mod windows;

use std::fmt::Debug;

use tagrail::ErrorKind;

/// One size for each way in which a message can travel.
const SIZES: [usize; 7] = [0, 8, 100, 3000, 40_000, 700_001, 5 << 20];

/// Bytes that tell one message from another.
fn pattern(seed: impl TryInto<u64, Error: Debug>, bytes: usize) -> Vec<u8> {
    // A block of prime length shows misplaced pieces, and repeating it is quick in a debug build.
    let mut block = vec![0; bytes.clamp(1, 8191)];
    fastrand::Rng::with_seed(seed.try_into().unwrap()).fill(&mut block);
    let mut all = block.repeat(bytes.div_ceil(block.len()));
    all.truncate(bytes);
    all
}

/// A size from 0 to `1 << bits`, with all magnitudes equally likely.
fn any_size(random: &mut fastrand::Rng, bits: u32) -> usize {
    let limit = 1 << random.u32(..=bits);
    random.usize(..=limit)
}

#[track_caller]
fn kind<T>(result: tagrail::Result<T>) -> ErrorKind {
    result.err().expect("an error").kind()
}

/// A figure in KiB from `/proc/self/status`, as bytes.
fn memory_bytes(name: &str) -> usize {
    let table = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = table.lines().find(|line| line.starts_with(name)).unwrap();
    line.split_whitespace().nth(1).unwrap().parse::<usize>().unwrap() << 10
}
