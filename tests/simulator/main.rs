//! Many ranks of the real protocol code in one thread, over a faulty network in virtual time.
//!
//! A run depends only on its seed, which a failure prints. `SIMULATOR_SEEDS=17` repeats that run, and
//! `SIMULATOR_SEEDS=0..10000` tries more than the usual few.

mod buffer;
mod cluster;
mod collectives;
mod fabric;
mod garbage;
#[path = "../common/host.rs"]
mod host;
mod messages;
mod model;
mod program;
mod rails;
mod reductions;

use std::panic::{RefUnwindSafe, catch_unwind};

use fastrand::Rng;

/// Runs `scenario` for each chosen seed, by default the first `usual`.
fn for_each_seed(usual: u64, scenario: impl Fn(&mut Rng) + RefUnwindSafe) {
    let number = |text: &str| text.trim().parse::<u64>().expect("SIMULATOR_SEEDS is like 17 or 0..1000");
    let seeds = std::env::var("SIMULATOR_SEEDS").map_or(0..usual, |text| match text.split_once("..") {
        Some((start, end)) => number(start)..number(end),
        None => number(&text)..number(&text) + 1,
    });
    assert!(!seeds.is_empty(), "SIMULATOR_SEEDS chooses no seed");
    for seed in seeds {
        let outcome = catch_unwind(|| scenario(&mut Rng::with_seed(seed)));
        assert!(outcome.is_ok(), "repeat this run with SIMULATOR_SEEDS={seed}");
    }
}
