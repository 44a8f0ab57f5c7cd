//! Who works with whom: the levels of a communicator, from the places of its ranks.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};

use super::shared::Circle;
use crate::group::Group;
use crate::link::shm::{Area, NodeMemory};

/// The most ranks of a node that all read each other's notes in a barrier, a broadcast or a reduction.
pub(super) const FLAT_RANKS: usize = 32;
/// The most ranks in a circle of a larger node's tree.
const FAN: usize = 16;

/// Where a rank runs.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Site {
    /// Equal for ranks that can share memory; 0 for a rank that shares none.
    pub node: u64,
    /// The numbers of its package, its NUMA node and its two outer caches.
    pub parts: [u16; 4],
}

/// Some ranks that work together, as one of them sees them.
#[derive(Debug)]
pub(super) struct Level {
    pub group: Group,
    pub rank: u32,
    /// For each of the communicator's ranks, the member that speaks for it here, if one does.
    pub seats: Vec<Option<u32>>,
    /// Without one, the members exchange messages.
    pub circle: Option<Arc<Circle>>,
    /// Which of the node's boards it has.
    board: Option<usize>,
}

/// A communicator's levels, as one of its ranks sees them.
#[derive(Debug, Default)]
pub(super) struct Layout {
    /// All its ranks on this node, if there are several.
    pub node: Option<Level>,
    /// The levels of the tree that this rank is in, from the lowest. It leads each but the last.
    /// There is no tree if no node has several ranks, or if one small node has them all.
    pub tiers: Vec<Level>,
    /// The rank that speaks for this one at the top of the tree, if there is a tree.
    pub head: Option<u32>,
    /// Each node's ranks, if there is a tree.
    pub nodes: Vec<Vec<u32>>,
    /// Whether every level speaks for ranks that follow each other, as an operation that does not commute needs.
    pub keeps_order: bool,
    /// How many ranks each of the node's boards serves.
    boards: Vec<usize>,
}

/// The `ranks` with each key, in the order of their first.
fn partition<K: Hash + Eq>(ranks: impl Iterator<Item = u32>, key: impl Fn(u32) -> K) -> Vec<Vec<u32>> {
    let (mut parts, mut places) = (Vec::<Vec<u32>>::new(), HashMap::new());
    for rank in ranks {
        let place = *places.entry(key(rank)).or_insert(parts.len());
        parts.resize_with(parts.len().max(place + 1), Vec::new);
        parts[place].push(rank);
    }
    parts
}

impl Layout {
    /// That of a communicator whose ranks are few, and all on this node.
    pub fn flat(group: &Group, rank: u32) -> Self {
        let node = Level { group: group.clone(), rank, seats: Vec::new(), circle: None, board: Some(0) };
        Self { node: Some(node), boards: vec![group.size() as usize], ..Self::default() }
    }

    pub fn new(group: &Group, rank: u32, sites: &[Site]) -> Self {
        let place = |rank: u32, depth: usize| {
            let Site { node, parts } = &sites[rank as usize];
            (*node, (*node == 0).then_some(rank), &parts[..depth])
        };
        let nodes = partition(0..group.size(), |rank| place(rank, 0));
        let local = nodes.iter().find(|node| node.contains(&rank)).expect("every rank has a node").clone();
        if nodes.len() == sites.len() {
            return Self::default();
        } else if nodes.len() == 1 && local.len() <= FLAT_RANKS {
            return Self::flat(group, rank);
        }
        let level = |members: &[u32], speakers: &[u32], board| {
            let seat = |speaker| members.binary_search(speaker).ok().map(|seat| seat as u32);
            let own = seat(&rank).filter(|_| members.len() > 1)?;
            let group = Group::new(members.iter().filter_map(|&member| group.get(member)));
            Some(Level { group, rank: own, seats: speakers.iter().map(seat).collect(), circle: None, board })
        };
        // Who speaks for each rank at the level reached so far.
        let mut speakers: Vec<u32> = (0..group.size()).collect();
        let mut layout =
            Self { node: level(&local, &speakers, Some(0)), boards: vec![local.len()], ..Self::default() };
        let mut members = local.clone();
        // Ranks that share a last cache come together first, then those of a NUMA node, then of a package.
        for depth in [3, 2, 1].into_iter().chain(std::iter::repeat(0)) {
            let is_last = members.len() <= FAN || local.len() <= FLAT_RANKS;
            let parts =
                partition(members.iter().copied(), |rank| place(rank, if is_last { 0 } else { depth }));
            let most = |part: &[u32]| {
                if is_last { part.len() } else { part.len().div_ceil(part.len().div_ceil(FAN)) }
            };
            let circles: Vec<&[u32]> = parts.iter().flat_map(|part| part.chunks(most(part))).collect();
            for circle in circles.iter().filter(|circle| circle.len() > 1) {
                layout.tiers.extend(level(circle, &speakers, Some(layout.boards.len())));
                layout.boards.push(circle.len());
            }
            layout.head = Some(speakers[rank as usize]);
            for &rank in &local {
                let speaker = &mut speakers[rank as usize];
                *speaker = circles
                    .iter()
                    .find(|circle| circle.contains(speaker))
                    .map_or(*speaker, |circle| circle[0]);
            }
            members = circles.iter().map(|circle| circle[0]).collect();
            members.sort_unstable();
            if members.len() == 1 {
                break;
            }
        }
        if nodes.len() > 1 {
            nodes.iter().for_each(|node| node.iter().for_each(|&rank| speakers[rank as usize] = node[0]));
            layout.tiers.extend(level(
                &nodes.iter().map(|node| node[0]).collect::<Vec<_>>(),
                &speakers,
                None,
            ));
            layout.head = Some(local[0]);
        }
        let depths = if nodes.iter().any(|node| node.len() > FLAT_RANKS) { 0..=3 } else { 0..=0 };
        let mut parts = depths.flat_map(|depth| partition(0..group.size(), |rank| place(rank, depth)));
        let keeps_order = parts.all(|part| (part[part.len() - 1] - part[0]) as usize + 1 == part.len());
        Self { nodes, keeps_order, ..layout }
    }

    /// Where the flags and the blocks of `board` begin among those of their kind. One past the last gives the sums.
    fn before(&self, board: usize) -> (usize, usize) {
        let needs = self.boards[..board].iter().map(|&ranks| Circle::needs(ranks));
        needs.fold((0, 0), |sum, (flags, blocks)| (sum.0 + Area::LINE_BYTES + flags, sum.1 + blocks))
    }

    /// The bytes of the node's area that hold flags, which come first, and all its bytes.
    pub fn area_bytes(&self) -> (usize, usize) {
        let (flags, blocks) = self.before(self.boards.len());
        (flags, flags + blocks)
    }

    /// Gives the levels inside the node their places in `area`.
    pub fn occupy(&mut self, area: Area, memory: &NodeMemory) {
        let (area, (all_flags, _)) = (Arc::new(area), self.area_bytes());
        let (mut node, mut tiers) = (self.node.take(), std::mem::take(&mut self.tiers));
        for level in node.iter_mut().chain(&mut tiers) {
            level.circle = level.board.map(|board| {
                let ((flags, blocks), (flag_bytes, block_bytes)) =
                    (self.before(board), Circle::needs(self.boards[board]));
                let board =
                    area.board(flags, flag_bytes, all_flags + blocks..all_flags + blocks + block_bytes);
                Arc::new(Circle::new(board, memory.clone(), level.group.clone(), level.rank))
            });
        }
        (self.node, self.tiers) = (node, tiers);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_nodes_tree_follows_its_caches_and_then_its_numa_nodes() {
        // Ranks are dealt round 32 caches, of which each four share a NUMA node.
        let site = |rank: u16| Site { node: 1, parts: [rank % 32 / 16, rank % 32 / 4, rank % 32, rank] };
        let sites = Vec::from_iter((0..96).map(site));
        let tiers = |rank| -> Vec<Vec<u32>> {
            let layout = Layout::new(&Group::world(96), rank, &sites);
            assert!(!layout.keeps_order && layout.head == Some(rank % 32 / 4 * 4));
            layout.tiers.iter().map(|tier| tier.group.peers().map(|peer| peer.0).collect()).collect()
        };
        assert_eq!(tiers(4), [vec![4, 36, 68], vec![4, 5, 6, 7], Vec::from_iter((0..32).step_by(4))]);
        assert_eq!(tiers(6), [vec![6, 38, 70], vec![4, 5, 6, 7]]);
        assert_eq!(tiers(70), [vec![6, 38, 70]]);
    }
}
