//! Tagrail's MPI library: argument checks and translation over the engine. It is compiled once per ABI.
//!
//! A call goes down the modules in this order: `entries` (generated from the table), `calls` (the bodies),
//! `objects` (what handles stand for), and then the engine.
#![deny(unsafe_code)]

mod abi;
mod argument;
mod calls;
mod entries;
mod failure;
mod objects;
