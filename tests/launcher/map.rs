//! `tagrail map`, and jobs that start from its placements.

use tagrail::hardware::{Level, Machine, Parts, Policy};

use crate::common::Job;
use crate::common::cpus;
use crate::rig::{TAGRAIL, shell, shell_in};

/// Two sockets of four NUMA nodes, each with two dies of eight cores.
const EPYC: &str = "package:2 numa:4 l3:2 l2:8 core:1 pu:2";
/// Two sockets of 24 cores, whose one third-level cache spans two NUMA nodes.
const XEON: &str = "package:2 l3:1 numa:2 l2:12 core:1 pu:2";

/// The rows of the table that `tagrail map` prints.
#[track_caller]
fn table(flags: &str) -> Vec<String> {
    let ended = shell(&format!("\"$TAGRAIL\" map {flags}"));
    ended.lines();
    ended.stdout.lines().skip(3).map(|row| row.split_whitespace().collect::<Vec<_>>().join(" ")).collect()
}

#[test]
fn grids_are_tiled_at_every_level_of_real_machines() {
    let epyc = ["nodes 96 48 -50.0%", "packages 224 80 -64.3%", "NUMA nodes 496 208 -58.1%"];
    assert_eq!(table(&format!("--grid 16x32 --machine '{EPYC}'"))[..3], epyc);
    // Four blocks of 8 by 6.
    let xeon = ["nodes 36 28 -22.2%"];
    assert_eq!(table(&format!("--grid '16 X 12' --machine '{XEON}'"))[..1], xeon);
}

#[test]
fn bindings_lie_in_the_parts_that_hold_them() {
    let machine = Machine::from_synthetic(XEON).unwrap();
    let parts = Parts::of(&machine);
    let last = |level| {
        parts.holding(&machine.place(&Policy { bind_to: Some(level), ..Policy::default() }, 4, 1).unwrap()[3])
    };
    assert_eq!(
        [Level::Core, Level::Numa, Level::Package].map(last),
        [[0, 0, 0, 3], [1, 3, 1, !0], [1, !0, 1, !0]]
    );
}

#[test]
fn uneven_nodes_are_filled_and_a_machine_may_come_as_xml() {
    let xml =
        hwlocality::Topology::builder().from_synthetic("package:2 core:2 pu:1").unwrap().build().unwrap();
    let folder = tempfile::tempdir().unwrap();
    let text = xml.export_xml(Default::default()).unwrap().replace('\n', "\r\n");
    std::fs::write(folder.path().join("node.xml"), text).unwrap();
    let ended = shell_in(
        folder.path(),
        r#""$TAGRAIL" map --grid 3x3 --machine node.xml --hosts 'n[1-3]' --ranks-per-node 4,3,2 -o p --svg p.svg > table
        cut -d' ' -f1 p | sort | uniq -c | xargs; grep ^nodes table | xargs; grep -c 'After: mapped\|</svg>' p.svg"#,
    );
    assert_eq!(ended.lines(), ["2", "4 n1 3 n2 2 n3", "nodes 7 5 -28.6%"]);
}

#[test]
fn recorded_traffic_leads_to_a_placement_that_keeps_partners_together() {
    let folder = tempfile::tempdir().unwrap();
    let partners = |world: &tagrail::World| {
        let partner = (world.rank() + 3) % 6;
        world.scope(|scope| {
            world.to(partner).start(scope, &[0u8; 1000])?;
            world.from(partner).receive_vec::<u8>().map(drop)
        })
    };
    Job::new(6).env("TAGRAIL_TRAFFIC", folder.path().join("new/record").to_str().unwrap()).run(partners);
    let ended = shell_in(
        folder.path(),
        r#""$TAGRAIL" map --traffic new/record --machine core:2 -o p | grep ^nodes | xargs
        run --placement p --simulate-nodes sh -c 'echo $((PMI_RANK % 3)) $TAGRAIL_NODE' | sort -u | wc -l"#,
    );
    assert_eq!(ended.lines(), ["3", "nodes 6000 0 -100.0%"]);
    shell_in(folder.path(), "PATH=/none run --placement p /bin/true").failed(2, "add --simulate-nodes");
    shell_in(folder.path(), r#"rm new/record/4.mtx; "$TAGRAIL" map --traffic new/record"#).failed(2, "4.mtx");
}

#[test]
fn a_placement_binds_ranks_inside_the_cpuset() {
    let (folder, last) = (tempfile::tempdir().unwrap(), *cpus().last().unwrap());
    let show = "sh -c 'echo $PMI_RANK $(grep Cpus_allowed_list /proc/self/status)'";
    let script = format!(
        "taskset -pc {last} $$ >/dev/null; \"$TAGRAIL\" map --grid 2 --ranks-per-node 2 -o p >/dev/null; run --placement p {show}"
    );
    assert_eq!(
        shell_in(folder.path(), &script).lines(),
        [0, 1].map(|rank| format!("{rank} Cpus_allowed_list: {last}"))
    );
    for (file, flags, problem) in [
        ("localhost # rank 0 cores 0 1", "", "line 1: give a core or a range of cores"),
        ("localhost # rank=0 cores: 4096", "", "rank 0 is placed on core 4096"),
        ("localhost # rank 0 cores 4096", "", "rank 0 is placed on core 4096, but may use only cores 0 to"),
        ("localhost\n\nlocalhost # rank 2", "", "p: line 3: it says rank 2"),
        ("localhost", "-n 2", "places 1 ranks, but the job has 2"),
        ("localhost", "--bind-to core", "leave out"),
    ] {
        shell(&format!("echo '{file}' > p; run --placement p {flags} true")).failed(2, problem);
    }
}

#[test]
fn under_any_launcher_ranks_bind_themselves_and_keep_their_memory_near() {
    let cores = Machine::this(&Policy::default()).unwrap().parts(Level::Core);
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(
        &file,
        format!("\u{feff}a\t# Rank 0 Cores {}\r\n\r\n# note\r\nb # cores 0\r\n", cores.len() - 1),
    )
    .unwrap();
    let job = Job::under(&[TAGRAIL, "run", "--bind-to", "none"], 2)
        .env("TAGRAIL_PLACEMENT", file.path().to_str().unwrap());
    job.run(|world| {
        let core = if world.rank() == 0 { cores.last() } else { cores.first() };
        assert_eq!(cpus(), core.unwrap().iter_set().map(usize::from).collect::<Vec<_>>());
        let _buffer = world.buffer::<u8>(1 << 20)?;
        let regions = std::fs::read_to_string("/proc/self/numa_maps").unwrap();
        for name in ["tagrail-inbox", "tagrail-heap"] {
            assert!(
                regions.lines().any(|region| region.contains(name) && region.contains(" prefer:")),
                "{regions}"
            );
        }
        Ok(())
    });
}

#[test]
fn bad_input_is_refused_with_its_cause() {
    for (flags, problem) in [
        ("--grid 4x0", "`0` is not a whole number"),
        ("--grid 4xx4", "`` is not a whole number"),
        ("--grid 99999x99999", "at most 4194304 ranks"),
        ("--grid 4x4 --periodic 1,0,1", "the grid has 2 axes"),
        ("--grid 4x4 --machine core:2 --nodes 3", "add --ranks-per-node 6"),
        ("--grid 4x4 --ranks-per-node 7,8", "room for 15 of 16"),
        ("--grid 4 --machine 'package:9999 core:9999'", "at most 4096 hardware threads"),
        ("--grid 4 --machine socks:2", "write levels from the top"),
        ("--grid 4 --machine absent.xml", "cannot read absent.xml"),
        ("--graph /dev/zero", "not plain text"),
        ("--graph <(echo 2 1; echo x)", "line 2: a neighbour must be"),
    ] {
        shell(&format!("\"$TAGRAIL\" map {flags}")).failed(2, problem);
    }
}
