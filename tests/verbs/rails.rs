//! Several rails to a peer: which ports pair off, and what a failure and a return cost.

use std::time::Duration;

use tagrail::base::{ErrorKind, Peer};
use tagrail::link::{Link, Rail};
use tagrail::tagged::Mode;

use crate::cluster::{Bare, Cluster, Plan, assert_mentions, pattern};
use crate::double::{Model, State};
use crate::messages::Stack;
use crate::reads::{connected, lend};

/// The numbers of the two devices of each rail, as each end has worked them out.
fn pairs(nodes: [Vec<Model>; 2]) -> Vec<String> {
    let mut cluster = Plan { nodes: nodes.into(), ..Plan::new(2, 1) }.start::<Bare>();
    let [ours, theirs] = [0, 1].map(|rank| {
        let card = cluster.cards[1 - rank].clone();
        cluster.user(rank).link.add_peer(Peer(1 - rank as u32), &card).unwrap()
    });
    assert_eq!(ours.len(), theirs.len());
    ours.iter()
        .zip(theirs)
        .map(|(ours, theirs)| format!("{}{}", ours.device, theirs.device).replace("double", ""))
        .collect()
}

#[test]
fn both_ends_pair_the_same_ports_however_many_each_has() {
    let one_fabric =
        |ours: u16, theirs: u16| pairs(Plan::with_ports(&[ours, theirs], 1).nodes.try_into().ok().unwrap());
    assert_eq!(one_fabric(2, 2), ["00", "11"]);
    assert_eq!(one_fabric(1, 2), ["00", "01"]);
    assert_eq!(one_fabric(4, 2), ["00", "11", "20", "31"]);
    assert_eq!(one_fabric(9, 9).len(), 8);

    let on =
        |host, subnets: &[u8]| subnets.iter().map(|&subnet| Model::roce(&[[10, 0, subnet, host]])).collect();
    assert_eq!(pairs([on(1, &[1, 2]), on(2, &[2, 1])]), ["01", "10"]);
    assert_eq!(pairs([on(1, &[1, 2, 3]), on(2, &[2])]), ["10"]);
    assert_eq!(pairs([on(1, &[1, 2]), on(2, &[3, 4])]), ["00", "11"]);
}

#[test]
fn messages_find_the_only_ports_that_reach_each_other() {
    let on = |network, lid| Model { network, ..Model::infiniband(lid) };
    let nodes = vec![vec![on(1, 1), on(2, 2)], vec![on(3, 3), on(4, 4), on(2, 5)]];
    let mut cluster = Plan { nodes, ..Plan::new(2, 1) }.start::<Stack>();
    exchange(&mut cluster);
    exchange(&mut cluster);
    assert!(cluster.ranks[0].bytes_read("double1").min(cluster.ranks[1].bytes_read("double2")) >= 2 << 20);
}

fn two_rails(seed: u64) -> Cluster<Stack> {
    let mut cluster = Plan::with_ports(&[2, 2], seed).start::<Stack>();
    assert!(exchange(&mut cluster).1.iter().all(|&bytes| bytes > 0));
    cluster
}

/// Posts messages of every protocol both ways.
fn post_all(cluster: &mut Cluster<Stack>) {
    for (number, bytes) in (0..).zip([8, 20_000, 1 << 20, 100, 20_000, 1 << 20, 8]) {
        (0..2).for_each(|from| cluster.post(from, 1 - from, number, bytes, Mode::Standard));
    }
    cluster.visit_all();
}

/// How long that takes, and how much rank 1 reads on each of its devices.
fn exchange(cluster: &mut Cluster<Stack>) -> (Duration, [u64; 2]) {
    let read =
        |cluster: &mut Cluster<Stack>| ["double0", "double1"].map(|name| cluster.ranks[1].bytes_read(name));
    let (start, before) = (cluster.now(), read(cluster));
    post_all(cluster);
    cluster.finish();
    let after = read(cluster);
    (cluster.now() - start, [0, 1].map(|device| after[device] - before[device]))
}

fn exchange_until_both_carry(cluster: &mut Cluster<Stack>) {
    let deadline = cluster.now() + Duration::from_secs(3);
    while exchange(cluster).1.contains(&0) {
        assert!(cluster.now() < deadline, "the rail is not used again");
    }
}

#[test]
fn any_fault_on_either_rail_costs_under_two_seconds_and_the_rail_is_used_again() {
    let faults: [fn(&mut State, usize, bool); 3] = [
        |state, rail, is_well| state.faults.mute_devices = if is_well { 0 } else { 0b101 << rail },
        |state, rail, is_well| state.faults.mute_devices = if is_well { 0 } else { 0b100 << rail },
        |state, rail, is_well| state.set_port(rail, is_well),
    ];
    for (seed, fault) in (0..).zip(faults) {
        let mut cluster = two_rails(seed);
        for rail in [0, 1] {
            post_all(&mut cluster);
            cluster.run_for(Duration::from_millis(8));
            let start = cluster.now();
            fault(&mut cluster.fabric.state(), rail, false);
            exchange(&mut cluster);
            assert!(cluster.now() - start < Duration::from_millis(1500), "{:?}", cluster.now() - start);
            let (time, read) = exchange(&mut cluster);
            assert!(time < Duration::from_millis(300) && read[rail] == 0 && read[1 - rail] == 2 << 20);
            fault(&mut cluster.fabric.state(), rail, true);
            exchange_until_both_carry(&mut cluster);
            cluster.run_for(Duration::from_millis(1500));
            assert_eq!(
                cluster.user(0).host.take_changes(),
                ["down", "up"].map(|word| format!("double{rail} {word}"))
            );
        }
    }
}

#[test]
fn a_port_that_goes_down_is_left_at_once_and_twenty_flaps_leak_nothing() {
    let mut cluster = two_rails(1);
    let before = cluster.fabric.state().pinned_bytes(0);
    for _ in 0..20 {
        post_all(&mut cluster);
        let start = cluster.now();
        cluster.fabric.state().set_port(0, false);
        cluster.finish();
        assert!(cluster.now() - start < Duration::from_millis(500));
        cluster.fabric.state().set_port(0, true);
        exchange_until_both_carry(&mut cluster);
    }
    cluster.run_for(Duration::from_secs(1));
    assert_eq!(cluster.fabric.state().reliable_pairs(), 4);
    assert_eq!(cluster.fabric.state().pinned_bytes(0), before);
}

#[test]
fn a_lost_device_costs_its_rail_and_the_last_one_the_job() {
    let mut cluster = two_rails(1);
    post_all(&mut cluster);
    cluster.run_for(Duration::from_millis(8));
    cluster.fabric.state().lose(0);
    assert!(exchange(&mut cluster).0 < Duration::from_millis(1500));
    cluster.fabric.state().lose(1);
    cluster.post(0, 1, 0, 8, Mode::Standard);
    cluster.visit_all();
    let error = cluster.run_to_failure();
    assert_eq!(error.kind(), ErrorKind::Unreachable);
    assert_mentions(&error, &["rank 1", "double0 (the device is lost: it is on fire)", "double1"]);
}

#[test]
fn a_path_that_carries_only_short_packets_fails_at_the_timeout() {
    let mut cluster = Plan::new(2, 1).start::<Stack>();
    cluster.fabric.state().faults.longest_packet = Some(1000);
    cluster.post(0, 1, 0, 2000, Mode::Standard);
    cluster.visit_all();
    assert_mentions(&cluster.run_to_failure(), &["rank 1", "double0", "not acknowledged", "120s"]);
}

#[test]
fn a_read_fails_only_when_both_ends_are_dead() {
    for seed in 0..20 {
        let mut cluster = connected(Plan::with_ports(&[2, 2], seed));
        let (mut source, mut target, card) =
            (pattern(1, 1 << 20), vec![0; 1 << 20], cluster.cards[0].clone());
        let remote = cluster.user(0).link.expose(Peer(1), 0b11, lend(&mut source)).unwrap();
        let reader = &mut cluster.user(1).link;
        reader.add_peer(Peer(0), &card).unwrap();
        assert!(reader.read(Peer(0), Rail(0), remote, lend(&mut target), 0..1 << 20, 7).unwrap());
        // The reset has to take the other rail, and the first ones are lost.
        cluster.fabric.state().faults.is_black = true;
        cluster.run(|cluster| !cluster.user(1).heard.causes.is_empty());
        cluster.run_for(Duration::from_millis(60));
        (cluster.fabric.state().faults.is_black, cluster.fabric.state().faults.mute_devices) = (false, 0b101);
        assert_eq!(cluster.fabric.state().live_pairs(0), 1);
        cluster.run(|cluster| cluster.user(1).heard.reads == [(7, false)]);
        assert_eq!([0, 2].map(|device| cluster.fabric.state().live_pairs(device)), [0, 0]);
    }
}

#[test]
fn a_second_device_that_the_memlock_limit_has_no_room_for_is_done_without() {
    let mut cluster = Plan { pin_limit: Some(72 << 10), ..Plan::with_ports(&[2, 2], 1) }.start::<Stack>();
    exchange(&mut cluster);
    assert_eq!(cluster.user(0).host.take_changes(), ["double1 down"]);
}
