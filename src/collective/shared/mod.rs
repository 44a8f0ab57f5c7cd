//! Collectives directly on shared memory, with no matching and no messages.
//!
//! The ranks of a [`Circle`] work in *rounds*. In each, every rank posts one note and reads the notes that it
//! needs. A note is a word that says what its rank is doing, with a few bytes beside it or a block elsewhere.
//! No rank posts before all have posted the round before, so nothing is ever acknowledged or cleared.

mod brief;
mod circle;
mod lending;
mod pass;
mod script;

pub use brief::{Brief, Halt, Posted};
pub use circle::Circle;
pub use pass::Pass;
