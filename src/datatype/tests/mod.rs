//! Datatypes and reductions against naive models.
#![allow(unsafe_code)]

mod layouts;
mod reductions;
mod type_map;

use super::{Datatype, Source, Target};

/// Memory that lives as long as any span of it, and holds `bytes`.
fn memory(bytes: &[u8]) -> Target {
    let memory = Target::scratch(bytes.len()).unwrap();
    memory.unpack(0, bytes);
    memory
}

/// Items whose displacements count from byte `origin` of `memory`, which must hold them and outlive them.
fn items(memory: &Target, origin: isize, count: usize, datatype: &Datatype) -> Target {
    let base = memory.region().unwrap().start().wrapping_offset(origin);
    // SAFETY: each test sizes its memory by the model, and keeps it to its end.
    unsafe { Target::new(base, count, datatype) }.unwrap()
}

fn read(source: &Source, offset: usize, bytes: usize) -> Vec<u8> {
    source.part(offset, bytes).to_vec()
}
