//! Orders RDMA devices by their distance from a rank.

use hwlocality::Topology;
use hwlocality::cpu::cpuset::CpuSet;
use hwlocality::topology::builder::TypeFilter;

/// Indices into `names`, the device nearest to this process's binding first. Equally near ones keep their
/// order, as all do if hwloc fails: a far adapter is slower, but works.
pub fn nearest_devices(names: &[&str]) -> Vec<usize> {
    let with_devices = || {
        super::discover(|builder| {
            builder.with_io_type_filter(TypeFilter::KeepImportant).map_err(super::failure)
        })
    };
    match (names.len() > 1).then(with_devices) {
        Some(Ok((topology, binding))) => nearest_devices_in(&topology, &binding, names),
        _ => (0..names.len()).collect(),
    }
}

/// [`nearest_devices`] on any machine. Devices that have no place in it, such as SoftRoCE's, come last.
pub fn nearest_devices_in(topology: &Topology, binding: &CpuSet, names: &[&str]) -> Vec<usize> {
    // Nearness is the depth of the smallest part of the machine that holds both the device and the rank,
    // and then how much of the binding lies beside the device.
    let nearness = |name: &str| {
        let device = topology
            .os_devices()
            .find(|device| device.name().is_some_and(|n| n.to_bytes() == name.as_bytes()))?;
        let home = device.first_non_io_ancestor()?;
        let shared = device.ancestors().find(|part| part.covers_cpuset(binding))?;
        Some((shared.ancestors().count(), (binding & home.cpuset()?).weight()))
    };
    let mut order: Vec<usize> = (0..names.len()).collect();
    order.sort_by_cached_key(|&index| std::cmp::Reverse(nearness(names[index])));
    order
}
