//! Tagged messages between the processes of an HPC job, over RDMA verbs between nodes and through shared
//! memory inside one.
//!
//! ```
//! fn main() -> tagrail::Result<()> {
//!     tagrail::run(|world| {
//!         if world.rank() > 0 {
//!             return world.to(0).tag(7).send(b"hello");
//!         }
//!         for _ in 1..world.size() {
//!             let (text, status) = world.from_any().tag(7).receive_vec::<u8>()?;
//!             println!("{} from rank {}", text.escape_ascii(), status.source);
//!         }
//!         Ok(())
//!     })
//! }
//! ```
//!
//! Start it with `tagrail run -n 4 PROGRAM`. [`run`] gives each rank the [`World`], a [`Communicator`] whose
//! [`to`](Communicator::to) and [`from`](Communicator::from) lead to every way to send and to receive.
//! A search for an MPI name, such as `MPI_Isend`, finds its counterpart.

#[doc(hidden)]
pub mod base;
#[doc(hidden)]
pub mod boot;
#[doc(hidden)]
pub mod hardware;
#[doc(hidden)]
pub mod memory;

#[doc(hidden)]
pub mod datatype;
#[doc(hidden)]
pub mod link;
#[doc(hidden)]
pub mod rails;
#[doc(hidden)]
pub mod tagged;

#[doc(hidden)]
pub mod group;

#[doc(hidden)]
pub mod collective;
#[doc(hidden)]
pub mod comm;
#[doc(hidden)]
pub mod topology;

#[doc(hidden)]
pub mod window;

#[doc(hidden)]
pub mod checkpoint;

#[doc(hidden)]
pub mod engine;

mod api;

pub use api::*;
pub use base::{Error, ErrorKind, Result};
pub use group::Similarity;
pub use hardware::Resource;
pub use memory::SharedMemory;
pub use topology::{Axis, Graph, Grid, Neighbour, Neighbours, Topology, fill_extents};

/// Makes doctests of the manual's examples.
#[cfg(doctest)]
#[doc = include_str!("../README.md")]
#[doc = include_str!("../docs/checkpoints.md")]
#[doc = include_str!("../docs/collectives.md")]
#[doc = include_str!("../docs/rust.md")]
#[doc = include_str!("../docs/topology.md")]
#[doc = include_str!("../docs/windows.md")]
struct Manual;
