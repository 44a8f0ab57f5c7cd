//! What Rust programs see. Only `loan` is unsafe: the rest can be wrong, but not unsound.

mod collective;
mod communicator;
mod destination;
mod loan;
mod origin;
mod persistent;
mod request;
mod status;
mod topology;
mod waiting;
mod world;

pub use collective::{Number, Reduce};
pub use communicator::Communicator;
pub use destination::{Destination, Mode};
pub use loan::Scope;
pub use origin::{Message, Origin};
pub use persistent::Persistent;
pub use request::Request;
pub use status::Status;
pub use topology::Ranks;
pub use waiting::Pending;
pub use world::{Buffer, World, run};

use crate::base::{Error, ErrorKind, Result};

/// A vector of `count` zeros, or an error where `vec!` would end the process.
fn zeros<T: bytemuck::Zeroable>(count: usize) -> Result<Vec<T>> {
    bytemuck::try_zeroed_vec(count).map_err(|()| no_room_for::<T>(count))
}

fn no_room_for<T>(count: usize) -> Error {
    let name = std::any::type_name::<T>();
    Error::new(ErrorKind::NoMemory, format!("there is not enough memory for {count} values of {name}"))
}
