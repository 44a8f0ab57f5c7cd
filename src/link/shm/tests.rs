//! Many ranks' links in one thread, over real memory files and sockets.

use std::collections::VecDeque;

use tagrail_sys::socket::Socket;

use super::*;
use crate::link::Key;
use crate::memory::Heap;

struct Rank {
    door: Arc<Door>,
    link: Shm,
    card: Card,
    got: Got,
}

#[derive(Default)]
struct Got(Vec<(Peer, Head, Vec<u8>)>);

impl Sink for Got {
    fn frame(&mut self, peer: Peer, head: Head, payload: &[u8]) -> bool {
        self.0.push((peer, head, payload.to_vec()));
        !head.tag.is_multiple_of(7)
    }

    fn read_ended(&mut self, _: u64, _: bool) {}
}

fn job(ranks: u32) -> Vec<Rank> {
    let rank = |me| {
        let card =
            Card { key: Key(fastrand::u128(..).to_ne_bytes()), door: fastrand::u64(1..), ..Card::default() };
        let door = Door::open(Peer(me), ranks, card.key, card.door, Arc::new(Heap::new().unwrap())).unwrap();
        Rank { link: Shm::new(Arc::clone(&door), LaneId::FIRST), door, card, got: Got::default() }
    };
    (0..ranks).map(rank).collect()
}

fn call(ranks: &mut [Rank], from: usize, to: usize, card: Card) -> bool {
    let peer = Peer(to as u32);
    ranks[from].link.add_peer(peer, card);
    ranks[from].link.connect(peer).unwrap();
    ranks[to].door.answer().unwrap();
    ranks[from].link.connect(peer).unwrap();
    ranks[from].link.has_pair(peer)
}

fn send(ranks: &mut [Rank], from: usize, to: usize, head: Head, payload: &[u8]) -> bool {
    if !ranks[from].link.has_pair(Peer(to as u32)) {
        let card = ranks[to].card.clone();
        assert!(call(ranks, from, to, card));
    }
    ranks[from].link.pair(Peer(to as u32)).unwrap().send(head, payload)
}

fn poll(rank: &mut Rank) -> bool {
    rank.link.poll(&mut rank.got).unwrap()
}

#[test]
fn rings_follow_the_busy_peers_and_order_survives_each_move() {
    const RANKS: usize = 3 * RINGS + 1;
    for seed in 0..3 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut ranks = job(RANKS as u32);
        let mut in_flight = vec![vec![VecDeque::new(); RANKS]; RANKS];
        for phase in 0..4 {
            let busy: Vec<usize> =
                (0..RINGS / 2).map(|n| 1 + (phase * (RINGS - 1) + n) % (RANKS - 1)).collect();
            for tag in 0..12_000 {
                let other = if random.u8(..50) == 0 {
                    random.usize(1..RANKS)
                } else {
                    busy[random.usize(..busy.len())]
                };
                let (from, to) = if random.u8(..4) == 0 { (0, other) } else { (other, 0) };
                let longest = [17, 17, 300, 300, 300, CHUNK_BYTES + 1][random.usize(..6)];
                let (head, payload) = (Head { label: 5, tag }, vec![tag as u8; random.usize(..longest)]);
                if send(&mut ranks, from, to, head, &payload) {
                    in_flight[from][to].push_back((head, payload));
                }
                let last = tag == 11_999;
                for me in (0..RANKS).filter(|&me| last || random.usize(..if me == 0 { 20 } else { 60 }) == 0)
                {
                    while poll(&mut ranks[me]) && last {}
                    for (peer, head, payload) in ranks[me].got.0.drain(..) {
                        let sent = in_flight[peer.0 as usize][me].pop_front();
                        assert!(sent == Some((head, payload)), "seed {seed}: {peer} to rank {me}");
                    }
                }
            }
            assert!(in_flight.iter().flatten().all(VecDeque::is_empty), "seed {seed}");
            let loans = &ranks[0].link.lender.loans;
            assert!(loans.len() <= RINGS);
            assert!(
                busy.iter().all(|&peer| loans.iter().any(|loan| loan.peer.0 == peer as u32)),
                "seed {seed}"
            );
        }
    }
}

#[test]
fn a_lane_hears_a_peer_whose_answer_to_another_lanes_call_is_unread() {
    let mut ranks = job(2);
    let [mut caller, mut callee] = [0, 1].map(|rank| Shm::new(Arc::clone(&ranks[rank].door), LaneId::new(1)));
    let card = ranks[1].card.clone();
    ranks[0].link.add_peer(Peer(1), card);
    ranks[0].link.connect(Peer(1)).unwrap();
    ranks[1].door.answer().unwrap();
    let (head, mut got) = (Head { label: 1, tag: 1 }, Got::default());
    assert!(callee.connect(Peer(0)).unwrap() && callee.pair(Peer(0)).unwrap().send(head, &[7][..]));
    caller.poll(&mut got).unwrap();
    assert!(got.0 == [(Peer(1), head, vec![7])]);
}

#[test]
fn a_stale_slot_is_not_mistaken_for_a_frame_when_sequence_numbers_wrap() {
    let mut ranks = job(2);
    // Bursts fill ring slots, and the long exchanges between them go through the mailbox alone.
    for tag in 0..40_000 {
        let head = Head { label: 1, tag };
        for (from, to) in [(0, 1), (1, 0)] {
            let burst = if tag % 17_000 == 20 { 200 } else { 1 };
            (0..burst).for_each(|_| assert!(send(&mut ranks, from, to, head, &[])));
            while poll(&mut ranks[to]) {}
            assert_eq!(std::mem::take(&mut ranks[to].got.0), vec![(Peer(from as u32), head, vec![]); burst]);
        }
    }
}

#[test]
fn a_caller_without_the_key_gets_no_memory() {
    let mut ranks = job(2);
    let card = ranks[1].card.clone();
    assert!(!call(&mut ranks, 0, 1, Card { key: Key::default(), ..card.clone() }));
    assert!(ranks[1].door.contact(Peer(0)).is_none());
    assert!(call(&mut ranks, 0, 1, card));
}

#[test]
fn silent_and_garbled_callers_keep_no_rank_out() {
    let mut ranks = job(2);
    let name = format!("tagrail-{:016x}", ranks[1].card.door);
    let strangers: Vec<_> = (0..100).map(|_| Socket::connect(&name).unwrap()).collect();
    for (length, stranger) in strangers.iter().enumerate().skip(1).step_by(3) {
        stranger.send(&vec![0xa5; length], &[]).unwrap();
    }
    assert!(send(&mut ranks, 0, 1, Head { label: 1, tag: 1 }, b"in"));
    assert!(poll(&mut ranks[1]));
    assert!(
        strangers
            .iter()
            .all(|stranger| !stranger.receive(&mut [0]).is_ok_and(|(_, files)| !files.is_empty()))
    );
}

#[test]
fn a_call_to_a_rank_that_has_ended_is_an_error() {
    let mut ranks = job(2);
    let card = ranks.pop().unwrap().card;
    ranks[0].link.add_peer(Peer(1), card);
    assert_eq!(ranks[0].link.connect(Peer(1)).unwrap_err().to_string(), "rank 1 has ended");
}

#[test]
fn heap_memory_is_read_in_place_until_it_is_revoked() {
    let mut ranks = job(2);
    assert!(send(&mut ranks, 1, 0, Head { label: 1, tag: 1 }, &[]));
    let heap = crate::memory::SharedMemory::new(Arc::clone(&ranks[0].door.heap));
    let (mut source, mut copy) = (Vec::new_in(heap), vec![0u8; 3 << 20]);
    source.extend((0..copy.len()).map(|index| (index % 251) as u8));
    // SAFETY: both vectors outlive the reads, and are not used meanwhile.
    let (from, into) =
        unsafe { (Region::new(source.as_mut_ptr(), copy.len()), Region::new(copy.as_mut_ptr(), copy.len())) };
    assert_eq!(ranks[0].link.expose(into), None);
    let remote = ranks[0].link.expose(from).unwrap();
    assert!(ranks[1].link.read(Peer(0), remote, into));
    assert!(copy == source);
    assert!(!ranks[1].link.read(Peer(0), Remote { address: 1 << 40, ..remote }, into));
    ranks[0].link.revoke();
    assert!(!ranks[1].link.read(Peer(0), remote, into));
}
