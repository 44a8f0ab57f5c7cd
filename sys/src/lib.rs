//! Foreign calls behind small owning types.
#![allow(unsafe_code)]

pub mod areas;
pub mod biased;
pub mod clock;
pub mod mapping;
pub mod numa;
pub mod pmix;
pub mod process;
pub mod socket;
pub mod spawn;
pub mod tcp;
pub mod thread;
pub mod userfault;
pub mod verbs;
