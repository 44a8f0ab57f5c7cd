//! Groups against plain lists of peers.

use fastrand::Rng;

use super::*;

/// A list of distinct peers below 40: evenly spaced, up or down, or in any order.
fn random_list(rng: &mut Rng) -> Vec<Peer> {
    let mut list: Vec<Peer> = (rng.u32(..20)..40).step_by(rng.usize(1..5)).map(Peer).collect();
    match rng.u8(..3) {
        0 => list.reverse(),
        1 => rng.shuffle(&mut list),
        _ => {}
    }
    list.truncate(rng.usize(..20));
    list
}

#[track_caller]
fn assert_lists(group: &Group, list: impl IntoIterator<Item = Peer>) {
    let list: Vec<Peer> = list.into_iter().collect();
    assert_eq!(group.size() as usize, list.len());
    for number in (0..45).chain([1 << 31, u32::MAX]) {
        assert_eq!(group.get(number), list.get(number as usize).copied());
        let rank = list.iter().position(|&peer| peer == Peer(number));
        assert_eq!(group.rank_of(Peer(number)), rank.map(|rank| rank as u32));
    }
}

#[test]
fn set_operations_agree_with_lists() {
    let mut rng = Rng::with_seed(1);
    for _ in 0..500 {
        let (a, b) = (random_list(&mut rng), random_list(&mut rng));
        let (left, right) = (Group::new(a.clone()), Group::new(b.clone()));
        assert_lists(&left, a.clone());
        assert_lists(&left.union(&right), a.iter().chain(b.iter().filter(|peer| !a.contains(peer))).copied());
        assert_lists(&left.intersection(&right), a.iter().copied().filter(|peer| b.contains(peer)));
        assert_lists(&left.difference(&right), a.iter().copied().filter(|peer| !b.contains(peer)));

        let ranks: Vec<u32> = b.iter().map(|peer| peer.0).filter(|&rank| rank < left.size()).collect();
        assert_lists(&left.include(ranks.clone()).unwrap(), ranks.iter().map(|&rank| a[rank as usize]));
        let others = (0..).zip(&a).filter(|(rank, _)| !ranks.contains(rank)).map(|(_, &peer)| peer);
        assert_lists(&left.exclude(ranks.clone()).unwrap(), others);
        for (rank, peer) in (0..).zip(&a) {
            let there = b.iter().position(|other| other == peer).map(|rank| rank as u32);
            assert_eq!(left.translate(rank, &right).unwrap(), there);
        }
    }
}

#[test]
fn comparison_tells_order_from_membership() {
    let [a, same, turned, other] =
        [[1, 2, 4], [1, 2, 4], [4, 1, 2], [1, 2, 3]].map(|list| Group::new(list.map(Peer)));
    assert_eq!(a.compare(&same), Similarity::Identical);
    assert_eq!(a.compare(&turned), Similarity::Similar);
    assert_eq!(a.compare(&other), Similarity::Unequal);
    assert_eq!(a.compare(&Group::world(5)), Similarity::Unequal);
}

#[test]
fn ranges_run_either_way_and_may_stop_short_of_their_bound() {
    let world = Group::world(10);
    assert_lists(
        &world.include_ranges(&[[9, 4, -2], [0, 3, 2], [1, 1, 7]]).unwrap(),
        [9, 7, 5, 0, 2, 1].map(Peer),
    );
    assert_lists(&world.exclude_ranges(&[[1, 10, 2]]).unwrap(), [0, 2, 4, 6, 8].map(Peer));
}

#[test]
fn evenly_spaced_groups_need_no_table() {
    assert!(Group::world(16_384).include_ranges(&[[16_383, 0, -3]]).unwrap().table.is_none());
}

#[test]
fn bad_ranks_and_ranges_are_refused() {
    let refusal = |range| Group::world(4).include_ranges(&[[0, 0, 1], range]).unwrap_err().kind();
    assert_eq!([[1, i32::MAX, 1], [-1, 2, 1], [2, 0, -1]].map(refusal), [ErrorKind::Rank; 3]);
    assert_eq!([[1, 2, 0], [1, 2, -1], [2, 1, 1]].map(refusal), [ErrorKind::Argument; 3]);
}
