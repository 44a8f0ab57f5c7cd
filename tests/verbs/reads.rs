//! Exposing memory and reading it: keys, pieces, and what is pinned for how long.

use std::alloc::Layout;
use std::time::Duration;

use tagrail::base::Peer;
use tagrail::link::{Link, Rail, Remote};
use tagrail::memory::Region;
use tagrail_sys::mapping::{Mapping, memory_file};

use crate::cluster::{Bare, Cluster, Plan, pattern};

pub fn lend(bytes: &mut [u8]) -> Region {
    // SAFETY: each test keeps its buffers until their transfers have ended.
    unsafe { Region::new(bytes.as_mut_ptr(), bytes.len()) }
}

pub fn connected(plan: Plan) -> Cluster<Bare> {
    let mut cluster = plan.start();
    cluster.deliver(0, 1, b"hello");
    cluster
}

/// Has rank 1 read from rank 0, and says whether that ended whole.
pub fn read(cluster: &mut Cluster<Bare>, remote: Remote, into: Region) -> bool {
    assert!(cluster.user(1).link.read(Peer(0), Rail(0), remote, into, 0..into.bytes(), 7).unwrap());
    cluster.run(|cluster| !cluster.user(1).heard.reads.is_empty());
    let [(7, whole)] = std::mem::take(&mut cluster.user(1).heard.reads)[..] else { panic!("it ended twice") };
    whole
}

pub fn pinned(cluster: &Cluster<Bare>) -> [usize; 2] {
    [0, 1].map(|node| cluster.fabric.state().pinned_bytes(node))
}

fn block(cluster: &Cluster<Bare>, rank: usize, bytes: usize) -> Region {
    let start = cluster.ranks[rank].heap.reserve(Layout::array::<u8>(bytes).unwrap()).unwrap();
    // SAFETY: the block lives until it is freed, or the cluster ends.
    unsafe { Region::new(start.as_ptr(), bytes) }
}

#[test]
fn a_read_of_any_length_is_cut_to_the_devices_limits_and_leaves_nothing_pinned() {
    let mut cluster = connected(Plan::new(2, 1));
    let before = pinned(&cluster);
    for bytes in [0, 1, 32 << 10, (32 << 10) + 1, 1_000_003] {
        let (mut source, mut target) = (pattern(1, bytes + 1), vec![0; bytes]);
        let remote = cluster.user(0).link.expose(Peer(1), 1, lend(&mut source)).unwrap();
        assert!(read(&mut cluster, remote, lend(&mut target)));
        cluster.user(0).link.conceal(remote, false);
        assert!(target == source[..bytes]);
        assert_eq!(pinned(&cluster), before);
    }
}

#[test]
fn a_read_past_two_and_four_gibibytes_puts_every_piece_in_its_place() {
    const MIB: usize = 1 << 20;
    let mut plan = Plan::new(2, 1);
    for node in &mut plan.nodes {
        (node[0].limits.registration_bytes, node[0].port.message_bytes) = (u64::MAX, 1 << 30);
    }
    let mut cluster = connected(plan);
    cluster.fabric.state().faults.abridges_reads = true;
    let bytes = (4 << 30) + MIB + 8;
    let mappings =
        [(); 2].map(|()| Mapping::new(memory_file("huge", bytes as u64).unwrap(), 0, bytes).unwrap());
    // SAFETY: the mappings outlive the read.
    let [source, target] = mappings.each_ref().map(|it| unsafe { Region::new(it.start().as_ptr(), bytes) });
    let places = || (0..bytes).step_by(MIB);
    places().for_each(|place| source.write(place, &(place + 1).to_ne_bytes()));
    let remote = cluster.user(0).link.expose(Peer(1), 1, source).unwrap();
    assert!(read(&mut cluster, remote, target));
    assert_eq!(cluster.ranks[1].counters().read.bytes, bytes as u64);
    // SAFETY: each place is inside the mapping, and aligned.
    assert!(places().all(|place| unsafe { target.start().add(place).cast::<usize>().read() } == place + 1));
}

#[test]
fn a_read_past_the_exposure_fails_and_the_link_goes_on() {
    let mut cluster = connected(Plan::new(2, 1));
    let (mut source, mut target) = (pattern(1, 200_000), vec![0; 200_000]);
    let remote = cluster.user(0).link.expose(Peer(1), 1, lend(&mut source[..100_000])).unwrap();
    assert!(!read(&mut cluster, remote, lend(&mut target)));
    assert!(target[100_000..].iter().all(|&byte| byte == 0));
    assert!(read(&mut cluster, remote, lend(&mut target[..100_000])));
}

#[test]
fn a_revoked_exposure_cannot_be_read_even_from_the_heap() {
    let mut cluster = connected(Plan::new(2, 1));
    let (mut own, mut target) = (pattern(1, 100_000), vec![0; 100_000]);
    for source in [lend(&mut own), block(&cluster, 0, 100_000)] {
        let remote = cluster.user(0).link.expose(Peer(1), 1, source).unwrap();
        cluster.user(0).link.conceal(remote, true);
        assert!(!read(&mut cluster, remote, lend(&mut target)));
        let remote = cluster.user(0).link.expose(Peer(1), 1, source).unwrap();
        assert!(read(&mut cluster, remote, lend(&mut target)));
    }
}

#[test]
fn the_heap_is_registered_once_per_chunk_and_let_go_with_it() {
    let mut plan = Plan::new(2, 1);
    plan.nodes.iter_mut().for_each(|node| node[0].limits.registration_bytes = 1 << 30);
    let mut cluster = connected(plan);
    let before = pinned(&cluster);
    let blocks = [0, 1].map(|rank| block(&cluster, rank, 40 << 20));
    for offset in [0, 1 << 20, 30 << 20] {
        let remote = cluster.user(0).link.expose(Peer(1), 1, blocks[0].part(offset, 100_000)).unwrap();
        assert!(read(&mut cluster, remote, blocks[1].part(offset, 100_000)));
        cluster.user(0).link.conceal(remote, false);
    }
    assert_eq!(cluster.total(|counters| counters.registrations), 2);
    for (rank, block) in blocks.into_iter().enumerate() {
        // SAFETY: its transfers have ended.
        unsafe { cluster.ranks[rank].heap.free(block.start()) }.unwrap();
        cluster.visit(rank);
    }
    assert_eq!(pinned(&cluster), before);
}

#[test]
fn a_buffer_that_goes_to_many_peers_is_registered_once_and_never_after_its_loan() {
    let mut cluster = Plan::new(4, 1).start::<Bare>();
    (1..4).for_each(|peer| cluster.deliver(0, peer, b"hello"));
    let mut source = pattern(1, 100_000);
    for round in 1..=2 {
        let link = &mut cluster.user(0).link;
        let remotes = [1, 2, 3].map(|peer| link.expose(Peer(peer), 1, lend(&mut source)).unwrap());
        remotes.into_iter().for_each(|remote| link.conceal(remote, false));
        assert_eq!(cluster.ranks[0].counters().registrations, round);
    }
}

#[test]
fn what_the_memlock_limit_cannot_hold_is_left_to_copies() {
    let mut cluster = connected(Plan { pin_limit: Some(1 << 20), ..Plan::new(2, 1) });
    let mut source = pattern(1, 1 << 20);
    assert_eq!(cluster.user(0).link.expose(Peer(1), 1, lend(&mut source)), None);
    assert!(cluster.user(0).link.expose(Peer(1), 1, lend(&mut source[..300_000])).is_some());
    let mut cluster = connected(Plan { pin_limit: Some(64 << 10), ..Plan::new(2, 1) });
    assert!(
        !cluster.user(1).link.read(Peer(0), Rail(0), Remote::default(), lend(&mut source), 0..1, 7).unwrap()
    );
}

#[test]
fn where_a_fork_would_move_private_pages_only_the_heap_is_read_into() {
    let mut plan = Plan::new(2, 1);
    plan.nodes[1][0].limits.copies_on_fork = false;
    let mut cluster = connected(plan);
    let (mut source, mut own) = (pattern(1, 100_000), vec![0; 100_000]);
    let remote = cluster.user(0).link.expose(Peer(1), 1, lend(&mut source)).unwrap();
    assert!(!read(&mut cluster, remote, lend(&mut own)));
    let shared = block(&cluster, 1, 100_000);
    assert!(read(&mut cluster, remote, shared));
}

#[test]
fn nothing_touches_a_region_after_its_read_has_failed() {
    for seed in 0..20 {
        let mut cluster = connected(Plan::new(2, seed));
        let (mut source, mut target) = (pattern(1, 500_000), vec![0; 500_000]);
        let remote = cluster.user(0).link.expose(Peer(1), 1, lend(&mut source)).unwrap();
        cluster.fabric.state().faults.pairs = 0.05;
        assert!(!read(&mut cluster, remote, lend(&mut target)) || target == source);
        target.fill(0);
        cluster.run_for(Duration::from_millis(100));
        assert!(target == vec![0; 500_000]);
    }
}
