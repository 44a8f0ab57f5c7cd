//! Process groups: ordered sets of peers. Evenly spaced ones take no memory beyond their handle.
#![forbid(unsafe_code)]

mod sets;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use foldhash::fast::FixedState;
use hashbrown::HashMap;

use crate::base::{Error, ErrorKind, Peer, Result};

pub use sets::{RankRange, Similarity};

/// An ordered set of processes. A member's place in the order is its rank. Clones share their memory.
#[derive(Clone, Debug)]
pub struct Group {
    size: u32,
    first: u32,
    /// From each member to the next; 0 exactly if there is a table.
    stride: i32,
    table: Option<Arc<Table>>,
}

#[derive(Debug)]
struct Table {
    peers: Box<[Peer]>,
    ranks: HashMap<Peer, u32, FixedState>,
}

impl Group {
    /// No processes.
    pub const EMPTY: Self = Self::world(0);

    /// All the processes of a job of `size`.
    pub const fn world(size: u32) -> Self {
        Self { size, first: 0, stride: 1, table: None }
    }

    /// One process.
    pub const fn single(peer: Peer) -> Self {
        Self { size: 1, first: peer.0, stride: 1, table: None }
    }

    /// The `peers` in their order. None may come twice.
    pub fn new(peers: impl IntoIterator<Item = Peer>) -> Self {
        let peers: Box<[Peer]> = peers.into_iter().collect();
        let size = peers.len() as u32;
        let step = |[from, to]: &[Peer; 2]| to.0.wrapping_sub(from.0).cast_signed();
        let stride = peers.first_chunk().map_or(1, step);
        if stride != 0 && peers.array_windows().all(|pair| step(pair) == stride) {
            return Self { size, first: peers.first().map_or(0, |peer| peer.0), stride, table: None };
        }
        let ranks: HashMap<_, _, _> = peers.iter().copied().zip(0..).collect();
        assert_eq!(ranks.len(), peers.len(), "a group holds each process once");
        Self { size, first: 0, stride: 0, table: Some(Arc::new(Table { peers, ranks })) }
    }

    /// The number of members.
    #[inline]
    pub fn size(&self) -> u32 {
        self.size
    }

    /// The member with this rank, if there is one.
    #[inline]
    pub fn get(&self, rank: u32) -> Option<Peer> {
        (rank < self.size).then(|| match &self.table {
            None => Peer(self.first.wrapping_add(rank.wrapping_mul(self.stride.cast_unsigned()))),
            Some(table) => table.peers[rank as usize],
        })
    }

    /// The member with this rank, or an error of [`ErrorKind::Rank`].
    #[inline]
    pub fn peer(&self, rank: u32) -> Result<Peer> {
        self.get(rank).ok_or_else(|| self.outside(rank.cast_signed().into()))
    }

    /// The rank of `peer`, if it is a member.
    #[inline]
    pub fn rank_of(&self, peer: Peer) -> Option<u32> {
        let rank = if self.stride == 1 { peer.0.wrapping_sub(self.first) } else { self.search(peer)? };
        (rank < self.size).then_some(rank)
    }

    /// Whether `peer` is a member.
    pub fn contains(&self, peer: Peer) -> bool {
        self.rank_of(peer).is_some()
    }

    /// The members, by rank.
    pub fn peers(&self) -> impl Iterator<Item = Peer> {
        (0..self.size).filter_map(|rank| self.get(rank))
    }

    #[inline(never)]
    fn search(&self, peer: Peer) -> Option<u32> {
        if let Some(table) = &self.table {
            return table.ranks.get(&peer).copied();
        }
        let distance = peer.0.wrapping_sub(self.first).cast_signed();
        (distance.checked_rem(self.stride)? == 0).then(|| (distance / self.stride).cast_unsigned())
    }

    #[cold]
    fn outside(&self, rank: i64) -> Error {
        let message = match self.size {
            0 => format!("there is no rank {rank} in an empty group"),
            size => format!("there is no rank {rank}: the ranks run from 0 to {}", size - 1),
        };
        Error::new(ErrorKind::Rank, message)
    }
}
