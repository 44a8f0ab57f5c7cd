//! Which pairs of ports become the rails between two ranks. Both ends work that out alike from the two cards.

use std::cmp::Reverse;
use std::collections::VecDeque;

use super::wire::{Datagram, Endpoint, family};
use crate::link::RAILS;

/// A local endpoint, by its index, and a peer's that it may reach.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Way {
    pub local: u8,
    pub remote: Endpoint,
}

impl Way {
    /// The way back for an answer.
    pub fn of(datagram: &Datagram) -> Self {
        Self { local: datagram.to, remote: datagram.from }
    }
}

/// Two addresses of one family, those of the rank with the lower key first.
#[derive(Clone, Copy)]
struct Pair<'a> {
    ends: [&'a Endpoint; 2],
    /// The bytes that they share of a subnet's prefix, and whether that is all of them.
    shared: usize,
    is_near: bool,
}

impl<'a> Pair<'a> {
    fn new(ends @ [a, b]: [&'a Endpoint; 2]) -> Self {
        // A GID has no netmask, so take the usual ones: /24 for IPv4, and /64.
        let subnet_bytes = if a.family == family::ROCE_IPV4 { 15 } else { 8 };
        let shared = a.gid[..subnet_bytes].iter().zip(b.gid).take_while(|(a, b)| *a == b).count();
        Self { ends, shared, is_near: shared == subnet_bytes && is_telling(a.family) }
    }

    /// How many of its two ports `other` uses too.
    fn common_ports(&self, other: &Self) -> usize {
        (0..2).filter(|&end| self.ends[end].port() == other.ends[end].port()).count()
    }
}

/// Whether an address says where its port is. All link-local ones look alike.
fn is_telling(family: u8) -> bool {
    family < family::ROCE_LINK_LOCAL
}

/// The ways of each rail, likeliest first.
///
/// Ports on one subnet pair off, nearest first, and one that is left over shares a partner. Then those that
/// are left on both sides pair off through routers. Only a call shows whether two ports reach each other, so
/// a rail may also try either of its ports with another.
pub fn rails(ours: &[Endpoint], theirs: &[Endpoint], is_lower: bool) -> Vec<VecDeque<Way>> {
    let (lower, higher) = if is_lower { (ours, theirs) } else { (theirs, ours) };
    let pairs =
        lower.iter().flat_map(|a| higher.iter().filter(|b| a.family == b.family).map(move |b| [a, b]));
    let mut pairs: Vec<_> = pairs.map(Pair::new).collect();
    pairs.sort_by_key(|&Pair { ends: [a, b], shared, is_near }| {
        (!is_near, a.family, Reverse(shared), u16::from(a.index) + u16::from(b.index))
    });
    let is_blind = pairs.first().is_some_and(|pair| !is_telling(pair.ends[0].family));
    let mut chosen: Vec<Pair<'_>> = Vec::new();
    while chosen.len() < RAILS {
        let uses = |pair: &Pair<'_>| {
            [0, 1].map(|end| {
                chosen.iter().filter(|rail| rail.ends[end].port() == pair.ends[end].port()).count()
            })
        };
        let adds_a_port = |pair: &&Pair<'_>| match pair.is_near {
            true => uses(pair).contains(&0),
            false => uses(pair) == [0, 0] && (is_blind || is_telling(pair.ends[0].family)),
        };
        let candidates = pairs.iter().filter(adds_a_port);
        match candidates.min_by_key(|pair| (!pair.is_near, uses(pair).iter().sum::<usize>())) {
            Some(&next) => chosen.push(next),
            None => break,
        }
    }
    let ways = |rail: &Pair<'_>| {
        let same = pairs.iter().filter(|pair| pair.common_ports(rail) == 2);
        let detours =
            pairs.iter().filter(|pair| pair.common_ports(rail) == 1 && pair.is_near >= rail.is_near);
        let way = |pair: &Pair<'_>| Way {
            local: pair.ends[usize::from(!is_lower)].index,
            remote: *pair.ends[usize::from(is_lower)],
        };
        same.chain(detours).map(way).collect()
    };
    chosen.iter().map(ways).collect()
}
