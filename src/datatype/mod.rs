//! Layouts of data in memory, packing that can resume at any byte, and reduction kernels.

mod array;
mod build;
mod element;
mod external;
#[cfg(target_arch = "x86_64")]
mod gather;
mod kernels;
mod layout;
mod plan;
mod reduction;
mod regions;
mod sketch;
mod span;
mod walk;

pub use array::{Distribution, Order};
pub use element::Element;
pub use layout::{Contents, Datatype};
pub(crate) use reduction::Predefined;
pub use reduction::{Operation, Operator, Reduction, UserFunction};
pub use sketch::Footprint;
pub use span::{Source, Target};

#[cfg(test)]
mod tests;
