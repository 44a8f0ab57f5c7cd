//! The machine as hwloc sees it: which processors a rank gets, what it shares with others, and which adapter is nearest.
#![forbid(unsafe_code)]

mod described;
mod devices;
mod locality;
mod placement;
mod resources;
mod seats;

pub use devices::{nearest_devices, nearest_devices_in};
use hwlocality::Topology;
use hwlocality::cpu::binding::CpuBindingFlags;
use hwlocality::cpu::cpuset::CpuSet;
use hwlocality::topology::builder::TopologyBuilder;
pub use locality::{Binding, INNER_LEVELS, Parts};
pub use placement::{Level, Machine, Policy, cpu_list, union};
pub use resources::{Resource, own_parts};
pub use seats::{Placement, Seat, affinity};

use crate::base::{Error, ErrorKind, Result};

/// Loads this machine with the `filters` given, and finds the processors that this process may use.
fn discover(filters: impl FnOnce(TopologyBuilder) -> Result<TopologyBuilder>) -> Result<(Topology, CpuSet)> {
    // The x86 component visits every processor in turn, to learn what Linux has already told.
    let builder = Topology::builder().without_component("x86").unwrap_or_else(|_| Topology::builder());
    let topology = filters(builder)?.build().map_err(failure)?;
    let allowed = topology.cpu_binding(CpuBindingFlags::THREAD).map_err(failure)? & topology.cpuset();
    Ok((topology, allowed))
}

fn failure(cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::System, format!("hwloc cannot describe this machine: {cause}"))
}
