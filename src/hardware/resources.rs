//! The parts of a machine that ranks can share, and which of them hold this rank.

use std::fmt;
use std::str::FromStr;

use hwlocality::Topology;
use hwlocality::cpu::cpuset::CpuSet;
use hwlocality::object::types::ObjectType;

use crate::base::{Error, ErrorKind, Result};

/// A kind of hardware that ranks can share. It prints as hwloc names it, and parses from that name in any case.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Resource {
    /// A whole machine, whose ranks can share memory.
    Node,
    /// A socket.
    Package,
    /// One chip of a socket.
    Die,
    /// A NUMA node.
    Numa,
    /// A third-level cache.
    L3,
    /// A second-level cache.
    L2,
    /// A first-level data cache.
    L1,
    /// A core.
    Core,
    /// A hardware thread.
    Thread,
}

/// In the order of [`Resource`]. The first name is hwloc's, and the others are those of other MPI libraries.
const KINDS: [(Resource, ObjectType, &[&str]); Resource::COUNT] = [
    (Resource::Node, ObjectType::Machine, &["Machine", "mpi_shared_memory", "node", "host"]),
    (Resource::Package, ObjectType::Package, &["Package", "socket"]),
    (Resource::Die, ObjectType::Die, &["Die"]),
    (Resource::Numa, ObjectType::NUMANode, &["NUMANode", "numa"]),
    (Resource::L3, ObjectType::L3Cache, &["L3Cache", "l3", "l3ucache", "l3dcache"]),
    (Resource::L2, ObjectType::L2Cache, &["L2Cache", "l2", "l2ucache", "l2dcache"]),
    (Resource::L1, ObjectType::L1Cache, &["L1Cache", "l1", "l1ucache", "l1dcache"]),
    (Resource::Core, ObjectType::Core, &["Core"]),
    (Resource::Thread, ObjectType::PU, &["PU", "hwthread"]),
];
const SCHEME: &str = "hwloc://";

impl Resource {
    pub(crate) const COUNT: usize = Self::Thread as usize + 1;

    /// From large to small.
    pub(crate) fn all() -> impl Iterator<Item = Self> {
        KINDS.iter().map(|kind| kind.0)
    }
}

impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{SCHEME}{}", KINDS[*self as usize].2[0])
    }
}

impl FromStr for Resource {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let name = text.trim().to_ascii_lowercase();
        let name = name.strip_prefix(SCHEME).unwrap_or(&name);
        let found = KINDS.iter().find(|kind| kind.2.iter().any(|known| known.eq_ignore_ascii_case(name)));
        found.map(|kind| kind.0).ok_or_else(|| {
            let known = KINDS.map(|kind| kind.2[0]).join(", ");
            Error::new(ErrorKind::Argument, format!("{text:?} is no kind of hardware; there are {known}"))
        })
    }
}

/// For each kind that this machine has, the number of the one part within which the calling thread is bound.
pub fn own_parts() -> Result<Vec<(Resource, Option<u32>)>> {
    let (topology, allowed) = super::discover(Ok)?;
    Ok(parts_around(&topology, &allowed))
}

fn parts_around(topology: &Topology, processors: &CpuSet) -> Vec<(Resource, Option<u32>)> {
    let present = KINDS.iter().filter(|kind| topology.objects_with_type(kind.1).len() > 0);
    let holder = |kind| {
        let mut parts = topology.objects_with_type(kind);
        parts.position(|part| part.cpuset().is_some_and(|own| own.includes(processors))).map(|at| at as u32)
    };
    present.map(|&(resource, kind, _)| (resource, holder(kind))).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::Resource::*;
    use super::*;

    #[test]
    fn a_binding_lies_in_a_part_only_if_all_its_processors_do() {
        let builder = Topology::builder().from_synthetic("pack:2 numa:2 l2:2 core:1 pu:2").unwrap();
        let topology = builder.build().unwrap();
        for (first, last) in (0..16).flat_map(|first| (first..16).map(move |last| (first, last))) {
            let (mut processors, widths) =
                (CpuSet::new(), [(Node, 16), (Package, 8), (Numa, 4), (L2, 2), (Core, 2), (Thread, 1)]);
            (first..=last).for_each(|processor| processors.set(processor as usize));
            let model =
                widths.map(|(kind, width)| (kind, (first / width == last / width).then_some(first / width)));
            assert_eq!(parts_around(&topology, &processors), model);
        }
    }

    proptest! {
        #[test]
        fn names_parse_as_people_type_them(kind in 0..Resource::COUNT, noise in "\\PC*") {
            let resource = KINDS[kind].0;
            for name in [resource.to_string(), format!(" {}\r\n", KINDS[kind].2[0].to_uppercase())] {
                prop_assert_eq!(name.parse::<Resource>().unwrap(), resource);
            }
            let unknown = format!("{noise}?").parse::<Resource>();
            prop_assert_eq!(unknown.unwrap_err().kind(), ErrorKind::Argument);
        }
    }
}
