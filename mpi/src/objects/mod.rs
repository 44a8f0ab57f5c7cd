//! What handles stand for, and the state of the library.

pub mod attributes;
pub mod buffer;
pub mod codes;
pub mod communicator;
pub mod datatype;
pub mod errhandler;
pub mod generalized;
pub mod group;
pub mod hints;
pub mod info;
pub mod library;
pub mod message;
pub mod op;
pub mod orphans;
mod registry;
pub mod request;
pub mod session;
pub mod tracked;
pub mod window;

pub use tagrail::base::lock;
