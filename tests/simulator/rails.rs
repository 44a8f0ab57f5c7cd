//! Striping, failover and recovery between two ranks, in virtual time.

use fastrand::Rng;
use tagrail::base::{ContextId, ErrorKind, Peer};
use tagrail::datatype::Source;
use tagrail::link::Rail;
use tagrail::tagged::{Envelope, Mode};

use crate::buffer::{Buffer, noise};
use crate::cluster::{Allowance, Cluster};
use crate::fabric::{Faults, NOTICING, Time};
use crate::host::PATIENCE;

const FOR_EVER: Time = Time::MAX;
const LARGE: usize = 2 << 20;

fn pair(faults: Faults) -> Cluster {
    Cluster::new(2, faults, Allowance { window: 1 << 20, pool: 0 }, &mut Rng::with_seed(0))
}

fn to(peer: u32) -> Envelope {
    Envelope { peer: Peer(peer), context: ContextId::WORLD, tag: 0 }
}

impl Cluster {
    fn now(&self) -> Time {
        self.fabric.borrow().now
    }

    fn silence(&self, rail: u8, time: Time) {
        (0..2).for_each(|from| {
            self.fabric.borrow_mut().silence(Peer(from), (Peer(1 - from), Rail(rail)), time)
        });
    }

    /// Sends from rank 0 to rank 1. Says how long that took, and the bytes that each of rank 0's ports sent.
    fn transfer(&mut self, bytes: usize) -> (Time, [usize; 3]) {
        let (data, start) = (noise(&mut Rng::with_seed(self.now()), bytes), self.now());
        self.fabric.borrow_mut().nodes[0].carried = [0; 3];
        let (mut from, mut into) = (Buffer::plain(bytes), Buffer::plain(bytes));
        from.fill(data);
        let receive = self.enter(Peer(1)).post_receive(to(0).into(), into.target());
        let send = self.enter(Peer(0)).send(to(1), from.source(), Mode::Synchronous).unwrap();
        while self.ranks[0].tagged.is_pending(send) || self.ranks[1].tagged.is_pending(receive) {
            assert!(self.now() - start < 100 * NOTICING, "it hangs");
            self.pass(10 + (self.now() - start) / 200);
        }
        self.outcome(Peer(0), send).and_then(|()| self.outcome(Peer(1), receive)).unwrap();
        assert!(into.data() == data);
        (self.now() - start, self.fabric.borrow().nodes[0].carried)
    }

    /// Keeps the channel in use for long enough that a rail's return is noticed.
    fn chat(&mut self) {
        for _ in 0..40 {
            self.transfer(8);
            self.pass(NOTICING / 10);
        }
    }

    #[track_caller]
    fn assert_changes(&self, expected: &[&str]) {
        self.ranks.iter().for_each(|rank| assert_eq!(rank.host.take_changes(), expected));
    }
}

#[test]
fn rails_that_claim_one_speed_share_large_messages_by_their_true_rates() {
    for rates in [[100, 100, 100], [100, 300, 1], [300, 100, 40]] {
        // Read in place, and copied.
        for refusal_chance in [0, 1] {
            let mut cluster = pair(Faults { rails: 3, rates, refusal_chance, ..Faults::NONE });
            // Packets are delivered in order, so they cannot make up for one so slow.
            if refusal_chance == 1 && rates[2] == 1 {
                cluster.silence(2, FOR_EVER);
                cluster.chat();
            }
            let (time, _) = [LARGE; 4].map(|bytes| cluster.transfer(bytes))[3];
            let best = LARGE as u64 / rates.iter().sum::<u64>();
            assert!(time * 9 <= best * 10, "{rates:?}, {refusal_chance}: {time} us where {best} would do");
        }
    }
}

#[test]
fn small_messages_keep_to_the_quickest_rail_and_nothing_takes_the_last_resort() {
    let mut cluster = pair(Faults { rails: 3, has_tcp: true, rates: [100; 3], ..Faults::NONE });
    assert_eq!(cluster.transfer(1000).1.map(|bytes| bytes > 0), [true, false, false]);
    assert_eq!(cluster.transfer(LARGE).1.map(|bytes| bytes > 0), [true, true, false]);
}

#[test]
fn a_silent_rail_costs_one_pause_and_is_used_again_however_often_it_flaps() {
    let mut cluster = pair(Faults { rails: 2, rates: [100; 3], ..Faults::NONE });
    cluster.transfer(LARGE);
    for rail in [0, 1].repeat(10) {
        cluster.silence(rail, 3 * NOTICING);
        assert!(cluster.transfer(LARGE / 4).0 < NOTICING * 11 / 10);
        cluster.pass(2 * NOTICING);
        cluster.chat();
        cluster.assert_changes(&[&format!("port{rail} down"), &format!("port{rail} up")]);
    }
    assert!(cluster.transfer(LARGE).1[..2].iter().all(|&bytes| bytes > LARGE / 3));
    cluster.assert_clean();
}

#[test]
fn the_last_resort_serves_only_while_all_other_rails_are_down() {
    let mut cluster = pair(Faults { rails: 2, has_tcp: true, ..Faults::NONE });
    cluster.transfer(8);
    cluster.silence(0, 3 * NOTICING);
    assert!(cluster.transfer(LARGE).1[1] >= LARGE);
    cluster.chat();
    cluster.assert_changes(&["port0 down", "tcp", "port0 up"]);
    assert_eq!(cluster.transfer(LARGE).1[1], 0);
}

#[test]
fn with_no_rail_left_a_rank_waits_for_the_stated_time_and_then_names_rank_host_and_devices() {
    let mut cluster = pair(Faults { rails: 2, ..Faults::NONE });
    cluster.transfer(8);
    let patience = PATIENCE.as_micros() as Time;
    for outage in [patience * 3 / 4, patience * 3 / 4, FOR_EVER] {
        (0..2).for_each(|rail| cluster.silence(rail, outage));
        assert!(cluster.enter(Peer(0)).send(to(1), Source::EMPTY, Mode::Standard).is_none());
        cluster.pass(patience);
        cluster.ranks[0].tagged.health().unwrap();
        assert_eq!(cluster.ranks[0].tagged.is_settled(), outage != FOR_EVER);
    }
    cluster.pass(3 * NOTICING);
    let error = cluster.ranks[0].tagged.health().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unreachable);
    let start = "cannot reach rank 1 on node1 over port0 (it is silent) or port1 (it is silent) for 120s";
    assert!(error.to_string().starts_with(start), "{error}");
}

#[test]
fn a_quiet_peer_that_has_died_shows_once_it_is_sounded() {
    let mut cluster = pair(Faults::NONE);
    cluster.transfer(8);
    for outage in [0, FOR_EVER] {
        cluster.pass(NOTICING);
        cluster.silence(0, outage);
        cluster.enter(Peer(0)).rails().sound(Peer(1));
        (0..3).for_each(|_| cluster.pass(PATIENCE.as_micros() as Time / 2));
        assert_eq!(cluster.ranks[0].tagged.health().is_ok(), outage == 0);
    }
}
