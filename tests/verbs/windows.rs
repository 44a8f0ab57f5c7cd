//! Windows through the real protocols and the real link, on the double: RDMA, its keys, and failures under it.

use std::sync::Arc;
use std::time::Duration;

use tagrail::base::{ContextId, LaneId, Peer, Result};
use tagrail::datatype::{Element, Footprint, Operator};
use tagrail::link::verbs::Verbs;
use tagrail::link::{Card, Grant, Link, Rail};
use tagrail::memory::Block;
use tagrail::window::{Access, Address, Change, Control, Errand, Home, Runner, Update};

use crate::cluster::{Cluster, Plan, User, pattern};
use crate::double::Opened;
use crate::messages::Stack;
use crate::reads::{connected, lend, pinned};

struct Rank {
    stack: Stack,
    windows: Runner,
}

impl User for Rank {
    fn new(me: Peer, link: Verbs<Opened>, cards: &[Card]) -> Self {
        Self { stack: Stack::new(me, link, cards), windows: Runner::new(LaneId::FIRST) }
    }

    fn link(&mut self) -> &mut Verbs<Opened> {
        self.stack.link()
    }

    fn poll(&mut self) -> Result<bool> {
        Ok(self.stack.poll()? | self.windows.progress(&mut self.stack.tagged, Default::default))
    }

    fn tick(&mut self, now: Duration) -> Result<Option<Duration>> {
        self.stack.tick(now)
    }
}

const TARGET: Address = Address { window: ContextId::WORLD, rank: 0, peer: Peer(0), origin: 1 };

impl Cluster<Rank> {
    fn access(&mut self, access: Access, offset: usize, grant: &Grant) {
        let (Rank { stack, windows }, bytes) = (self.user(1), access.bytes());
        let footprint = &Footprint::new(bytes, &Element::Byte.into()).unwrap();
        let errand = Errand::Access { access, offset: offset as isize, footprint, grant: Some(grant) };
        windows.start(&mut stack.tagged, TARGET, errand, false);
    }

    fn flush(&mut self) {
        let Rank { stack, windows } = self.user(1);
        if let Some(request) = windows.start(&mut stack.tagged, TARGET, Errand::Flush, true) {
            self.visit(1);
            self.run(|cluster| cluster.user(1).stack.tagged.take(request).transpose().unwrap().is_some());
        }
    }
}

/// Rank 1 writes, reads and counts in the window of rank 0. Gives the bytes that RDMA wrote, and all that were put.
fn traffic(seed: u64, failures: f64) -> (u64, u64) {
    let (mut cluster, mut random) =
        (Plan::with_ports(&[2, 2], seed).start::<Rank>(), fastrand::Rng::with_seed(seed));
    let (mut memory, mut model, mut put) = (vec![0; 200_000], vec![0; 200_000], 0);
    let (grant, _keys) = cluster.ranks[0].adapter.grant(lend(&mut memory));
    let words = Block::new(&cluster.ranks[0].heap, Control::bytes(2), Control::ALIGNMENT).unwrap().zeroed();
    cluster.user(0).windows.add(TARGET.window, Arc::new(Home::new(words, Some(lend(&mut memory)), None)));
    cluster.fabric.state().faults.pairs = failures;
    for round in 0..40 {
        let bytes = random.choice([1, 100, 8000, 9000, 150_000]).unwrap();
        let place = random.usize(8..model.len() - bytes);
        let (mut data, mut one, mut before) = (pattern(round, bytes), 1_u64.to_ne_bytes(), [0; 8]);
        cluster.access(Access::Put(lend(&mut data).into()), place, &grant);
        let update = Update::new(Change::Reduce(Operator::Sum), Element::Uint64).unwrap();
        let add =
            Access::Update { update, data: lend(&mut one).into(), result: Some(lend(&mut before).into()) };
        cluster.access(add, 0, &grant);
        cluster.flush();
        model[place..][..bytes].copy_from_slice(&data);
        put += bytes as u64;
        assert!(u64::from_ne_bytes(before) == round && memory[8..] == model[8..], "round {round}");
        let place = random.usize(8..model.len() - bytes);
        cluster.access(Access::Get(lend(&mut data).into()), place, &grant);
        cluster.flush();
        assert!(data == model[place..][..bytes], "round {round}");
    }
    assert_eq!(cluster.total(|counters| counters.broken) > 0, failures > 0.0);
    (cluster.user(1).link().counters().map(|(_, counters)| counters.written.bytes).sum(), put)
}

#[test]
fn puts_are_rdma_writes() {
    let (written, put) = traffic(1, 0.0);
    assert_eq!(written, put);
}

#[test]
fn while_connections_break_each_put_lands_and_each_update_applies_once() {
    (0..20).for_each(|seed| assert!(traffic(seed, 0.03).0 > 0));
}

#[test]
fn a_grant_opens_its_window_alone_and_dies_with_it() {
    let mut cluster = connected(Plan::new(2, 1));
    let (card, before, mut memory) = (cluster.cards[0].clone(), pinned(&cluster), vec![0; 300]);
    cluster.user(1).link.add_peer(Peer(0), &card).unwrap();
    let (grant, keys) = cluster.ranks[0].adapter.grant(lend(&mut memory[100..200]));
    let write = |cluster: &mut Cluster<_>, offset: i64| {
        let user: &mut crate::cluster::Bare = cluster.user(1);
        let (mut remote, mut data) = (user.link.aim(Peer(0), &grant).unwrap(), [9; 100]);
        remote.address = remote.address.wrapping_add_signed(offset);
        assert!(user.link.write(Peer(0), Rail(0), remote, lend(&mut data), 0..100, 7).unwrap());
        cluster.run(|cluster| !cluster.user(1).heard.reads.is_empty());
        cluster.user(1).heard.reads.pop() == Some((7, true))
    };
    assert_eq!([-1, 0, 1].map(|offset| write(&mut cluster, offset)), [false, true, false]);
    assert_eq!(memory, [[0; 100], [9; 100], [0; 100]].concat());
    drop(keys);
    assert!(!write(&mut cluster, 0));
    assert!(pinned(&cluster)[0] <= before[0]);
}
