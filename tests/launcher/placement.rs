//! Binding, and the choice of an adapter, on machines that hwloc makes up.

use hwlocality::Topology;
use hwlocality::cpu::cpuset::CpuSet;
use hwlocality::topology::builder::TypeFilter;
use tagrail::hardware::{Level, Machine, Policy, cpu_list, nearest_devices_in};

/// Two sockets of four cores with two threads each: CPUs 0 and 1 share the first core.
const SERVER: &str = "package:2 numa:1 l3:2 core:2 pu:2";

fn cpus(list: impl IntoIterator<Item = usize>) -> CpuSet {
    list.into_iter().map(|cpu| hwlocality::bitmap::BitmapIndex::try_from(cpu).unwrap()).collect()
}

fn server(allowed: impl IntoIterator<Item = usize>) -> Machine {
    Machine::new(Topology::builder().from_synthetic(SERVER).unwrap().build().unwrap(), cpus(allowed))
}

fn place(machine: &Machine, policy: Policy, ranks: u32, threads: u32) -> String {
    machine.place(&policy, ranks, threads).unwrap().iter().map(cpu_list).collect::<Vec<_>>().join(" ")
}

#[test]
fn unasked_ranks_get_a_core_then_a_thread_then_no_binding() {
    let unasked = |allowed, ranks, threads| place(&server(0..allowed), Policy::default(), ranks, threads);
    assert_eq!(unasked(16, 3, 1), "0-1 2-3 4-5");
    assert_eq!(unasked(4, 3, 1), "0 1 2");
    assert_eq!(unasked(2, 3, 1), "0-1 0-1 0-1");
    assert_eq!(unasked(16, 1, 1), "0-15");
    assert_eq!(unasked(16, 2, 4), "0-7 8-15");
    assert_eq!(unasked(16, 2, 16), "0-15 0-15");
}

#[test]
fn a_cpuset_with_one_thread_of_each_core_uses_all_those_cores() {
    let machine = server((1..16).step_by(2));
    assert_eq!(machine.capacity(&Policy::default()), 8);
    assert_eq!(place(&machine, Policy::default(), 8, 1), "1 3 5 7 9 11 13 15");
}

#[test]
fn ranks_are_dealt_and_bound_as_asked() {
    use Level::{Core, L3, Numa, Package, Thread};
    let cases = [
        (Some(Core), Some(Package), None, None, "0-1 8-9 2-3"),
        (Some(Core), Some(Package), Some(2), None, "0-1 2-3 8-9"),
        (Some(Package), None, None, None, "0-7 8-15 0-7"),
        (Some(Numa), Some(Core), None, None, "0-7 0-7 0-7"),
        (None, Some(L3), None, None, "0-3 4-7 8-11"),
        (None, Some(Level::Machine), Some(3), None, "0-1 2-3 4-5"),
        (Some(Thread), None, None, None, "0 1 2"),
        (None, None, None, Some(2), "0-3 4-7 8-11"),
        (None, None, None, Some(4), "0-7 8-15 0-7"),
        (None, Some(Package), None, Some(3), "0-5 8-13 0-5"),
        (Some(Level::Machine), Some(Package), None, Some(99), "0-15 0-15 0-15"),
    ];
    for (bind_to, map_by, ranks_per_part, cores_per_rank, expected) in cases {
        let policy = Policy { bind_to, map_by, ranks_per_part, cores_per_rank, count_threads: false };
        assert_eq!(place(&server(0..16), policy, 3, 1), expected, "{policy:?}");
    }
}

#[test]
fn no_policy_leaves_the_cpuset_and_ranks_that_fit_share_no_cpu() {
    use Level::{Core, L2, L3, Numa, Package, Thread};
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..500 {
        let mask = random.u16(1..);
        let machine = server((0..16).filter(|cpu| mask >> cpu & 1 == 1));
        let mut level = || random.choice([Thread, Core, L2, L3, Numa, Package]).filter(|_| random.bool());
        let (bind_to, map_by) = (level(), level());
        let policy = Policy { bind_to, map_by, cores_per_rank: Some(random.u32(1..4)), ..Policy::default() };
        let ranks = random.u32(1..10);
        let Ok(places) = machine.place(&policy, ranks, 1) else {
            assert!(machine.parts(Core).len() < policy.cores_per_rank.unwrap() as usize);
            continue;
        };
        assert_eq!(places.len(), ranks as usize);
        assert!(places.iter().all(|place| !place.is_empty() && machine.allowed().includes(place)));
        if bind_to.is_none_or(|level| level == Thread) && ranks <= machine.capacity(&policy) {
            let overlaps = |place: &CpuSet| places.iter().filter(|&other| place.intersects(other)).count();
            assert!(places.iter().all(|place| overlaps(place) == 1), "{policy:?} in {mask:#x}: {places:?}");
        }
    }
}

#[test]
fn the_adapter_on_the_ranks_own_socket_comes_first() {
    let sets = |cpus: u8| {
        format!(
            r#"cpuset="{cpus:#x}" complete_cpuset="{cpus:#x}" nodeset="{cpus:#x}" complete_nodeset="{cpus:#x}""#
        )
    };
    let socket = |n: u8| {
        let sets = sets(1 << n);
        format!(
            r#"<object type="Package" os_index="{n}" {sets}>
            <object type="NUMANode" os_index="{n}" {sets}/><object type="PU" os_index="{n}" {sets}/>
            <object type="OSDev" name="mlx5_{n}" osdev_type="3"/></object>"#
        )
    };
    let (all, sockets) = (sets(3), socket(0) + &socket(1));
    let xml = format!(
        r#"<topology version="2.0"><object type="Machine" os_index="0" {all}>{sockets}</object></topology>"#
    );
    let builder =
        Topology::builder().from_xml(&xml).unwrap().with_io_type_filter(TypeFilter::KeepAll).unwrap();
    let topology = builder.build().unwrap();
    let order = |binding| nearest_devices_in(&topology, &cpus(binding), &["rxe0", "mlx5_0", "mlx5_1"]);
    assert_eq!([order(0..1), order(1..2), order(0..2)], [[1, 2, 0], [2, 1, 0], [1, 2, 0]]);
}
