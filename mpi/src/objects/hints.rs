//! The hints that MPI reserves for communicators. They are kept and reported, though matching needs none of them.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::info::Info;

const ASSERTIONS: [&str; 5] = [
    "mpi_assert_no_any_tag",
    "mpi_assert_no_any_source",
    "mpi_assert_exact_length",
    "mpi_assert_allow_overtaking",
    "mpi_assert_strict_persistent_collective_ordering",
];

#[derive(Default)]
pub struct Hints([AtomicBool; ASSERTIONS.len()]);

impl Hints {
    /// Takes what `info` says of each, and leaves the others as they are.
    pub fn update(&self, info: &Info) {
        for (key, place) in ASSERTIONS.iter().zip(&self.0) {
            if let Some(truth) = info.text(key).and_then(|text| text.to_ascii_lowercase().parse().ok()) {
                place.store(truth, Relaxed);
            }
        }
    }

    pub fn to_info(&self) -> Info {
        let values = self.0.iter().map(|place| place.load(Relaxed).to_string());
        ASSERTIONS.iter().zip(values).collect()
    }
}
