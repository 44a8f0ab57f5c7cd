//! Tagged messages through the real protocols and the real link, on the double.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tagrail::base::{ContextId, Peer, Result};
use tagrail::datatype::{Source, Target};
use tagrail::link::Card;
use tagrail::link::verbs::Verbs;
use tagrail::rails::{Network, Rails};
use tagrail::tagged::{Budget, Envelope, Mode, Pattern, RequestId, Tagged};

use crate::cluster::{Cluster, Plan, User, pattern};
use crate::double::{Faults, Opened};
use crate::host::VirtualHost;

/// A rank that checks each message against the one that was sent in its turn.
pub struct Stack {
    pub tagged: Tagged<Verbs<Opened>>,
    pub host: Arc<VirtualHost>,
    /// Each unfinished request, its buffer, and for a receive the seed of what must arrive.
    pending: Vec<(RequestId, Vec<u8>, Option<u64>)>,
}

impl User for Stack {
    fn new(me: Peer, link: Verbs<Opened>, cards: &[Card]) -> Self {
        let host = Arc::new(VirtualHost::new(cards[me.0 as usize].clone()));
        let mut rails = Rails::new(me, me.0.into(), None, Some(Network::new(link, host.clone())));
        for (peer, card) in (0..).map(Peer).zip(cards).filter(|(peer, _)| *peer != me) {
            rails.add_peer(peer, card.clone()).unwrap();
        }
        Self {
            tagged: Tagged::new(rails, Arc::new(Budget::new(4 << 20, cards.len() as u32))),
            host,
            pending: Vec::new(),
        }
    }

    fn link(&mut self) -> &mut Verbs<Opened> {
        self.tagged.rails().link().unwrap()
    }

    fn poll(&mut self) -> Result<bool> {
        let is_busy = self.tagged.progress()?;
        self.pending.retain(|(id, buffer, seed)| {
            let Some(ended) = self.tagged.take(*id) else { return true };
            let status = ended.unwrap();
            assert!(
                seed.is_none_or(
                    |seed| status.length == buffer.len() && *buffer == pattern(seed, buffer.len())
                )
            );
            false
        });
        Ok(is_busy)
    }

    fn tick(&mut self, now: Duration) -> Result<Option<Duration>> {
        self.host.set_time(now);
        self.tagged.tick(now)
    }
}

impl Cluster<Stack> {
    /// Posts both ends of a message. All have one tag, so any that is out of order has the wrong bytes.
    pub fn post(&mut self, from: usize, to: usize, seed: u64, bytes: usize, mode: Mode) {
        let (data, mut room) = (pattern(seed, bytes), vec![0; bytes]);
        // SAFETY: `pending` keeps both buffers until their requests end.
        let (source, target) = unsafe {
            (Source::contiguous(data.as_ptr(), bytes), Target::contiguous(room.as_mut_ptr(), bytes))
        };
        let (context, sender) = (ContextId::WORLD, self.user(from));
        if let Some(id) =
            sender.tagged.send(Envelope { peer: Peer(to as u32), context, tag: 0 }, source, mode)
        {
            sender.pending.push((id, data, None));
        }
        let receiver = self.user(to);
        let id = receiver
            .tagged
            .post_receive(Pattern { source: Some(Peer(from as u32)), context, tag: 0, mask: !0 }, target);
        receiver.pending.push((id, room, Some(seed)));
    }

    pub fn visit_all(&mut self) {
        (0..self.ranks.len()).for_each(|rank| self.visit(rank));
    }

    pub fn finish(&mut self) {
        self.visit_all();
        self.run(|cluster| {
            cluster.ranks.iter().all(|rank| rank.user.pending.is_empty() && rank.user.tagged.is_settled())
        });
    }

    /// Messages of every protocol between random ranks.
    pub fn chatter(&mut self, seed: u64, count: u64) {
        let (mut random, ranks) = (fastrand::Rng::with_seed(seed), self.ranks.len());
        for number in 0..count {
            let from = random.usize(..ranks);
            let to = (from + random.usize(1..ranks)) % ranks;
            let bytes = random.choice([0, 8, 8, 8, 100, 100, 5000, 20_000, 150_000]).unwrap();
            self.post(
                from,
                to,
                number,
                bytes,
                if random.u8(..8) == 0 { Mode::Synchronous } else { Mode::Standard },
            );
            if random.u8(..4) == 0 {
                self.visit_all();
                self.step().unwrap();
            }
        }
        self.finish();
    }
}

#[test]
fn messages_survive_churn_crossings_lost_datagrams_and_broken_connections() {
    let mut counts = HashMap::<&str, u64>::new();
    for seed in 0..48 {
        let mut random = fastrand::Rng::with_seed(seed);
        let ports: Vec<_> = (0..random.u16(2..7)).map(|_| random.u16(1..=1 + seed as u16 % 3)).collect();
        let mut plan = Plan::with_ports(&ports, seed);
        plan.settings.max_queue_pairs = random.choice([2, 3, 256]).unwrap();
        plan.settings.send_queue_depth = random.choice([4, 5, 64]).unwrap();
        plan.pin_limit = random.choice([None, None, Some(64 << 10 << (seed % 3)), Some(1 << 20)]).unwrap();
        let mut cluster = plan.start::<Stack>();
        cluster.fabric.state().faults = Faults {
            datagrams: random.choice([0.0, 0.3]).unwrap(),
            pairs: random.choice([0.0, 0.002, 0.01]).unwrap(),
            lacks_last_receive: seed % 16 == 0,
            ..Faults::default()
        };
        cluster.chatter(seed, 120);
        *counts.entry("closed").or_default() += cluster.total(|counters| counters.closed);
        *counts.entry("broken").or_default() += cluster.total(|counters| counters.broken);
        *counts.entry("read").or_default() += cluster.total(|counters| counters.read.messages);
    }
    assert!(counts.values().all(|&count| count > 100), "{counts:?}");
}

#[test]
fn a_receiver_that_stops_for_ten_seconds_under_seven_senders_gets_all_in_order() {
    let mut plan = Plan::new(8, 1);
    plan.settings.send_queue_depth = 4;
    let mut cluster = plan.start::<Stack>();
    (1..8).for_each(|from| cluster.post(from, 0, 0, 8, Mode::Standard));
    cluster.finish();
    (0..700).for_each(|number| cluster.post(1 + number as usize % 7, 0, number, 3000, Mode::Standard));
    cluster.ranks[0].is_stopped = true;
    (1..8).for_each(|rank| cluster.visit(rank));
    cluster.run_for(Duration::from_secs(10));
    cluster.ranks[0].is_stopped = false;
    cluster.finish();
    assert!(cluster.fabric.state().seen.receiver_not_ready > 0);
    assert_eq!(cluster.total(|counters| counters.broken), 0);
}

#[test]
fn a_fabric_that_is_black_for_five_seconds_costs_a_pause() {
    let mut cluster = Plan::new(3, 1).start::<Stack>();
    cluster.chatter(1, 30);
    (0..20).for_each(|number| cluster.post(0, 1, number, 10_000 * number as usize, Mode::Standard));
    cluster.fabric.state().faults.is_black = true;
    cluster.visit_all();
    cluster.run_for(Duration::from_secs(5));
    cluster.fabric.state().faults.is_black = false;
    cluster.finish();
    assert!(cluster.total(|counters| counters.broken) > 0 && cluster.now() < Duration::from_secs(7));
}

#[test]
fn a_burst_of_small_messages_shares_work_requests() {
    let mut cluster = Plan::new(2, 1).start::<Stack>();
    cluster.chatter(1, 10);
    let before = cluster.ranks[0].counters().work_requests;
    (0..1000).for_each(|number| cluster.post(0, 1, number, 8, Mode::Standard));
    cluster.finish();
    assert!(cluster.ranks[0].counters().work_requests - before < 20);
}
