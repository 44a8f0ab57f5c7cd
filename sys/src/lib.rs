//! Foreign calls behind small owning types.
#![allow(unsafe_code)]

pub mod mapping;
pub mod process;
pub mod verbs;
