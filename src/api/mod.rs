//! What Rust programs see. Soundness rests on `checkpoint`, `collective`, `loan`, `memory`, `partitioned`, `plain` and `window`, and on the bounds that
//! `view` checks.

mod active;
mod attributes;
mod checkpoint;
mod collective;
mod communicator;
mod constructors;
mod destination;
mod group;
mod intercommunicator;
mod loan;
mod memory;
mod neighbours;
mod origin;
mod partitioned;
mod peers;
mod persistent;
mod plain;
mod request;
mod status;
mod topology;
mod view;
mod waiting;
mod window;
mod world;

pub use active::{ActiveMessage, ActiveMessages};
pub use attributes::Attribute;
#[doc(hidden)]
pub use bytemuck::Zeroable;
pub use checkpoint::State;
pub use collective::{Collective, Number, Operation, PersistentCollective, Reduce, Root, Started, Value};
pub use communicator::Communicator;
pub use constructors::Duplicate;
pub use destination::{Destination, Mode};
pub use group::Group;
pub use intercommunicator::Intercommunicator;
pub use loan::Scope;
pub use origin::{Message, Origin};
pub use partitioned::{Arrivals, Partition, PartitionedReceive, PartitionedSend};
pub use peers::{AddedPeer, Invitation, Peer};
pub use persistent::Persistent;
pub use plain::{Field, Receivable, Sendable};
pub use request::Request;
pub use status::Status;
pub use tagrail_derive::Plain;
pub use topology::Ranks;
pub use view::{Selection, View, ViewMut};
pub use waiting::Pending;
pub use window::{Epoch, Update, Window};
pub use world::{Buffer, World, run};

use crate::base::{Error, ErrorKind, Result};
pub use crate::engine::{Dump, Entry, Moment, Purpose};
pub use crate::tagged::Unfinished;
pub use crate::window::Lock;

/// A vector of `count` zeros, or an error where `vec!` would end the process.
fn zeros<T: bytemuck::Zeroable>(count: usize) -> Result<Vec<T>> {
    bytemuck::try_zeroed_vec(count).map_err(|()| no_room_for::<T>(count))
}

fn no_room_for<T>(count: usize) -> Error {
    let name = std::any::type_name::<T>();
    Error::new(ErrorKind::NoMemory, format!("there is not enough memory for {count} values of {name}"))
}
