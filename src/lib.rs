//! Tagged messages between the processes of an HPC job.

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
pub mod engine;

mod api;
