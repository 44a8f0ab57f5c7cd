//! Choosing ports and addresses, the handshake, and what happens when no connection can be had.

use std::time::Duration;

use tagrail::base::settings::DeviceChoice;
use tagrail::base::{ErrorKind, LaneId, Peer};
use tagrail::link::verbs::Verbs;
use tagrail::link::{Link, PACKET_BYTES, Rail};

use crate::cluster::{Bare, Cluster, Heard, Plan, assert_mentions, pattern};
use crate::double::Model;

fn two_nodes(first: Vec<Model>, second: Vec<Model>) -> Plan {
    Plan { nodes: vec![first, second], ..Plan::new(2, 1) }
}

fn talk(cluster: &mut Cluster<Bare>) {
    cluster.deliver(0, 1, &pattern(1, PACKET_BYTES));
    cluster.deliver(1, 0, b"back");
}

fn devices_used(cluster: &mut Cluster<Bare>, rank: usize) -> Vec<String> {
    cluster.user(rank).link.counters().map(|(name, _)| name.into()).collect()
}

#[test]
fn a_rank_that_was_called_answers_without_the_callers_card() {
    let mut cluster = Plan::new(2, 1).start::<Bare>();
    cluster.deliver(0, 1, b"there");
    assert!(cluster.user(1).link.send(Peer(0), Rail(0), b"back").unwrap());
    cluster.run(|cluster| cluster.user(0).heard.packets == [(Peer(1), b"back".to_vec())]);
}

#[test]
fn a_port_that_cannot_be_opened_costs_only_its_own_device() {
    let mut broken = Model::infiniband(1);
    broken.limits.registration_bytes = 1;
    let mut cluster =
        two_nodes(vec![broken, Model::infiniband(2)], vec![Model::infiniband(3)]).start::<Bare>();
    talk(&mut cluster);
    assert_eq!(devices_used(&mut cluster, 0).len(), 1);
}

#[test]
fn a_lane_that_is_not_used_holds_nothing() {
    let mut cluster = Plan::new(2, 1).start::<Bare>();
    let before = cluster.fabric.state().pinned_bytes(0);
    let mut lane = Verbs::new(cluster.ranks[0].adapter.clone(), LaneId::new(1));
    lane.add_peer(Peer(1), &cluster.cards[1]).unwrap();
    lane.arm().unwrap();
    assert!(!lane.poll(&mut Heard::default()).unwrap());
    assert_eq!(lane.tick(Duration::ZERO, &mut Heard::default()).unwrap(), None);
    assert_eq!(cluster.fabric.state().pinned_bytes(0), before);
    talk(&mut cluster);
    assert!(lane.report().is_empty() && !lane.poll(&mut Heard::default()).unwrap());
}

#[test]
fn calls_that_cross_make_one_connection_however_many_datagrams_are_lost() {
    for seed in 0..100 {
        let mut cluster = Plan::new(2, seed).start::<Bare>();
        cluster.fabric.state().faults.datagrams = (seed % 5) as f64 / 8.0;
        cluster.send(0, 1, b"up");
        cluster.send(1, 0, b"down");
        cluster.run(|cluster| (0..2).all(|rank| cluster.user(rank).heard.packets.len() == 1));
        cluster.run_for(Duration::from_millis(400));
        assert_eq!(cluster.total(|counters| counters.opened), 2);
        assert_eq!(cluster.fabric.state().reliable_pairs(), 2);
    }
}

#[test]
fn ends_with_other_addresses_and_mtus_connect_with_no_setting() {
    let mut narrow = Model::roce(&[[10, 9, 9, 9], [172, 17, 0, 1], [192, 0, 2, 2]]);
    narrow.port.mtu_bytes = 1024;
    let mut cluster = two_nodes(vec![Model::roce(&[[192, 0, 2, 1]])], vec![narrow]).start();
    talk(&mut cluster);
    assert!(cluster.now() < Duration::from_millis(50), "the first way tried was not the right one");
}

#[test]
fn an_address_that_both_nodes_have_does_not_mislead_them() {
    let node = |host| vec![Model::roce(&[[172, 17, 0, 1], [192, 0, 2, host]])];
    talk(&mut two_nodes(node(1), node(2)).start());
}

#[test]
fn the_devices_setting_chooses_a_device() {
    let mut plan = two_nodes([1, 2].map(Model::infiniband).into(), [3, 4].map(Model::infiniband).into());
    plan.settings.devices = vec![DeviceChoice { name: "Double1".into(), port: Some(1) }];
    let mut cluster = plan.start();
    talk(&mut cluster);
    assert_eq!(devices_used(&mut cluster, 0), ["double1"]);
}

#[test]
fn a_device_or_port_that_cannot_be_used_is_named() {
    let refusal = |name: &str, port, state| {
        let mut plan = Plan::new(1, 1);
        plan.nodes[0][0].port.state = state;
        plan.settings.devices = vec![DeviceChoice { name: name.into(), port }];
        plan.try_start::<Bare>().err().unwrap()
    };
    assert_mentions(&refusal("mlx5_7", None, "active"), &["TAGRAIL_DEVICES", "mlx5_7", "only double0"]);
    assert_mentions(&refusal("double0", Some(2), "active"), &["port 2 of double0"]);
    assert_mentions(&refusal("double0", None, "down"), &["double0:1", "down", "subnet manager"]);
}

#[test]
fn infiniband_does_not_reach_roce() {
    let mut cluster = two_nodes(vec![Model::infiniband(1)], vec![Model::roce(&[[192, 0, 2, 2]])]).start();
    assert_mentions(&cluster.try_send(0, 1, b"").unwrap_err(), &["rank 1", "link layer"]);
}

#[test]
fn a_caller_without_the_key_gets_no_queue_pair_and_its_rail_is_down_in_a_second() {
    let mut cluster = Plan::new(2, 1).start::<Bare>();
    cluster.cards[1].key.0[15] ^= 1;
    cluster.send(0, 1, b"let me in");
    cluster.user(0).unsent[1].clear();
    cluster.run(|cluster| cluster.user(0).heard.causes == ["it does not answer"]);
    assert!((1000..1200).contains(&cluster.now().as_millis()));
    assert_eq!(cluster.fabric.state().seen.most_pairs_on_a_device, 1);
    cluster.run_for(Duration::from_secs(5));
    assert_eq!(cluster.user(0).heard.causes.len(), 1);
    assert_eq!(cluster.fabric.state().reliable_pairs(), 0);
}

#[test]
fn a_removed_peer_holds_nothing_and_can_come_back() {
    for seed in 0..20 {
        let mut cluster = Plan::new(2, seed).start::<Bare>();
        for round in 0..5 {
            talk(&mut cluster);
            // In odd rounds the other end never hears of the removal.
            cluster.fabric.state().faults.is_black = round % 2 == 1;
            cluster.user(0).link.remove_peer(Peer(1));
            cluster.run_for(Duration::from_millis(100));
            assert_eq!(cluster.fabric.state().reliable_pairs(), round % 2);
            cluster.fabric.state().faults.is_black = false;
        }
    }
}

#[test]
fn pools_and_queues_shrink_to_fit_the_memlock_limit() {
    for kibibytes in [64, 100, 256, 1024] {
        talk(&mut Plan { pin_limit: Some(kibibytes << 10), ..Plan::new(2, 1) }.start());
    }
}

#[test]
fn a_memlock_limit_that_nothing_fits_is_one_error_with_the_limit_and_the_need() {
    let mut plan = Plan { pin_limit: Some(32 << 10), ..Plan::new(2, 1) };
    plan.settings.links.tcp = false;
    let mut cluster = plan.start();
    let error = cluster.try_send(0, 1, b"").unwrap_err();
    assert_eq!(error.kind(), ErrorKind::NoMemory);
    assert_mentions(&error, &["28 KiB", "limit is 32 KiB", "double0", "ulimit -l"]);
}
