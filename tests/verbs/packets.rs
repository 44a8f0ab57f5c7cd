//! The link's contract for packets: each arrives whole, or its sender hears that the connection broke.

use std::collections::HashSet;
use std::time::Duration;

use tagrail::base::Peer;
use tagrail::link::{Link, PACKET_BYTES, Rail};

use crate::cluster::{Bare, Cluster, Plan, pattern};

/// Sends packets of many lengths between random ranks, and gives them by sender and receiver.
fn chatter(cluster: &mut Cluster<Bare>, seed: u64, count: u64) -> HashSet<(usize, usize, Vec<u8>)> {
    let (mut random, ranks) = (fastrand::Rng::with_seed(seed), cluster.ranks.len());
    let send = |number| {
        let from = random.usize(..ranks);
        let to = (from + random.usize(1..ranks)) % ranks;
        let packet = pattern(number, random.choice([8, 60, 61, 300, PACKET_BYTES]).unwrap());
        cluster.send(from, to, &packet);
        if random.u8(..4) == 0 {
            cluster.step().unwrap();
        }
        (from, to, packet)
    };
    (0..count).map(send).collect()
}

fn arrived(cluster: &Cluster<Bare>) -> usize {
    cluster.ranks.iter().map(|rank| rank.user.heard.packets.len()).sum()
}

/// Takes what has arrived out of `sent`, where each must be once.
fn tick_off(cluster: &mut Cluster<Bare>, sent: &mut HashSet<(usize, usize, Vec<u8>)>) {
    for (to, rank) in cluster.ranks.iter_mut().enumerate() {
        for (from, packet) in rank.user.heard.packets.drain(..) {
            assert!(sent.remove(&(from.0 as usize, to, packet)), "a packet was doubled or damaged");
        }
    }
}

#[test]
fn with_few_queue_pairs_idle_connections_close_and_lose_nothing() {
    for seed in 0..12 {
        let mut plan = Plan::new(7, seed);
        let cap = 2 + seed as u32 % 3;
        (plan.settings.max_queue_pairs, plan.settings.send_queue_depth) = (cap, 4 << (seed % 2 * 3));
        let mut cluster = plan.start::<Bare>();
        let mut sent = chatter(&mut cluster, seed, 500);
        cluster.run(|cluster| arrived(cluster) == 500);
        tick_off(&mut cluster, &mut sent);
        assert_eq!(cluster.fabric.state().seen.most_pairs_on_a_device, cap as usize);
        assert!(cluster.total(|counters| counters.closed) > 20);
        assert_eq!(cluster.total(|counters| counters.broken), 0);
    }
}

#[test]
fn a_lost_packet_is_always_reported_to_its_sender() {
    let mut lost = 0;
    for seed in 0..20 {
        let mut cluster = Plan::new(4, seed).start::<Bare>();
        (cluster.fabric.state().faults.pairs, cluster.fabric.state().faults.datagrams) = (0.004, 0.2);
        let mut sent = chatter(&mut cluster, seed, 200);
        cluster.run(|cluster| {
            cluster.ranks.iter().all(|rank| rank.user.unsent.iter().all(|left| left.is_empty()))
        });
        cluster.run_for(Duration::from_millis(1200));
        tick_off(&mut cluster, &mut sent);
        lost += sent.len();
        assert!(
            sent.iter().all(|(from, to, _)| cluster.user(*from).heard.broken.contains(&Peer(*to as u32)))
        );
    }
    assert!(lost > 0);
}

#[test]
fn an_exchange_is_never_loaded_and_has_one_send_completion_per_batch() {
    let mut cluster = Plan::new(2, 1).start::<Bare>();
    for _ in 0..160 {
        cluster.deliver(0, 1, b"ping");
        assert!(!cluster.user(0).link.is_loaded(Peer(1), Rail(0)));
        cluster.deliver(1, 0, b"pong");
    }
    let counters = cluster.ranks[0].counters();
    assert_eq!(counters.work_requests, 161);
    assert!(counters.send_completions <= 161 / 2 && counters.refills <= 160 / 6, "{counters}");
}

#[test]
fn a_burst_is_loaded_until_a_completion_that_is_due() {
    let mut cluster = Plan::new(2, 1).start::<Bare>();
    cluster.deliver(0, 1, b"first");
    while !cluster.user(0).link.is_loaded(Peer(1), Rail(0)) {
        assert!(cluster.user(0).link.send(Peer(1), Rail(0), b"more").unwrap());
    }
    cluster.run(|cluster| !cluster.user(0).link.is_loaded(Peer(1), Rail(0)));
}

#[test]
fn quiet_connections_cannot_keep_all_the_send_buffers() {
    let mut cluster = Plan { pin_limit: Some(1 << 20), ..Plan::new(12, 1) }.start::<Bare>();
    for peer in 1..12 {
        cluster.deliver(0, peer, &pattern(1, 1000));
    }
}
