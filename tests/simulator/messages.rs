//! Point-to-point messages under every fault.

use fastrand::Rng;
use tagrail::base::{ContextId, Error, ErrorKind, Peer};
use tagrail::datatype::Source;
use tagrail::tagged::{Envelope, Mode};

use crate::cluster::Cluster;
use crate::for_each_seed;
use crate::program::Programs;

fn busy_programs(ranks: u32, rng: &mut Rng) -> Programs {
    let mut programs = Programs::new(Cluster::random(ranks, rng), rng);
    (0..rng.usize(50..1200)).for_each(|_| programs.step());
    programs
}

fn killed() -> Error {
    Error::new(ErrorKind::System, "killed")
}

#[test]
fn every_message_is_received_once_and_in_order_or_is_cancelled() {
    for_each_seed(400, |rng| busy_programs(rng.choice([1, 2, 2, 3, 6]).unwrap(), rng).finish());
}

#[test]
fn ranks_that_need_a_dead_peer_get_an_error_and_their_memory_back() {
    for_each_seed(100, |rng| {
        let mut programs = busy_programs(rng.u32(2..5), rng);
        let (cluster, dead) = (&mut programs.cluster, Peer(0));
        cluster.enter(dead).rails().fail(killed());
        let survivors = (1..cluster.size()).map(Peer);
        for rank in survivors.clone() {
            let to = Envelope { peer: dead, context: ContextId::WORLD, tag: 0 };
            assert!(cluster.enter(rank).send(to, Source::EMPTY, Mode::Synchronous).is_some());
        }
        cluster.settle();
        for rank in survivors {
            let tagged = cluster.enter(rank);
            // A rank that is out of credit sends nothing, so only its launcher can tell it of the death.
            if tagged.health().is_ok() && tagged.has_output() {
                tagged.rails().fail(killed());
            } else {
                assert_eq!(tagged.health().unwrap_err().kind(), ErrorKind::Unreachable);
            }
        }
        programs.abandon();
    });
}
