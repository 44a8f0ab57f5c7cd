//! Foreign calls behind small owning types.
#![allow(unsafe_code)]

pub mod biased;
pub mod mapping;
pub mod process;
pub mod socket;
pub mod spawn;
pub mod thread;
pub mod verbs;
