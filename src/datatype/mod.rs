//! Layouts of data in memory, packing that can resume at any byte, and reduction kernels.

mod span;

pub use span::{Source, Target};
