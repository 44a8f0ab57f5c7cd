//! MPI's operations on groups: comparison, translation, and new groups from old ones.

use super::Group;
use crate::base::{Error, ErrorKind, Result};

/// How alike two groups are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Similarity {
    /// The same members in the same order.
    Identical,
    /// The same members in another order.
    Similar,
    /// Other members.
    Unequal,
}

/// The first rank, the bound that no rank passes, and the stride, which may be negative.
pub type RankRange = [i32; 3];

impl Group {
    /// How alike the two are.
    pub fn compare(&self, other: &Self) -> Similarity {
        if self.size != other.size {
            Similarity::Unequal
        } else if self.peers().eq(other.peers()) {
            Similarity::Identical
        } else if self.is_subset(other) {
            Similarity::Similar
        } else {
            Similarity::Unequal
        }
    }

    /// Whether every member is also one of `other`.
    pub fn is_subset(&self, other: &Self) -> bool {
        self.peers().all(|peer| other.contains(peer))
    }

    /// The rank in `other` of the member that has `rank` here.
    pub fn translate(&self, rank: u32, other: &Self) -> Result<Option<u32>> {
        Ok(other.rank_of(self.peer(rank)?))
    }

    /// These members, then those that only `other` has.
    pub fn union(&self, other: &Self) -> Self {
        Self::new(self.peers().chain(other.peers().filter(|&peer| !self.contains(peer))))
    }

    /// The members that `other` has too, in this group's order.
    pub fn intersection(&self, other: &Self) -> Self {
        Self::new(self.peers().filter(|&peer| other.contains(peer)))
    }

    /// The members that `other` lacks.
    pub fn difference(&self, other: &Self) -> Self {
        Self::new(self.peers().filter(|&peer| !other.contains(peer)))
    }

    /// The members with these `ranks`, in the order given.
    pub fn include(&self, ranks: impl IntoIterator<Item = u32>) -> Result<Self> {
        let mut taken = vec![false; self.size as usize];
        let peers = ranks.into_iter().map(|rank| {
            let peer = self.peer(rank)?;
            if std::mem::replace(&mut taken[rank as usize], true) {
                return Err(Error::new(ErrorKind::Rank, format!("rank {rank} is listed twice")));
            }
            Ok(peer)
        });
        Ok(Self::new(peers.collect::<Result<Vec<_>>>()?))
    }

    /// The members without these `ranks`.
    pub fn exclude(&self, ranks: impl IntoIterator<Item = u32>) -> Result<Self> {
        Ok(self.difference(&self.include(ranks)?))
    }

    /// The members whose ranks lie in `ranges`, in the order given.
    pub fn include_ranges(&self, ranges: &[RankRange]) -> Result<Self> {
        let ranges = ranges.iter().map(|&range| ranks_in(range)).collect::<Result<Vec<_>>>()?;
        self.include(ranges.into_iter().flatten())
    }

    /// The members whose ranks lie outside `ranges`.
    pub fn exclude_ranges(&self, ranges: &[RankRange]) -> Result<Self> {
        Ok(self.difference(&self.include_ranges(ranges)?))
    }
}

fn ranks_in(range: RankRange) -> Result<impl Iterator<Item = u32>> {
    let [first, last, stride] = range.map(i64::from);
    if stride == 0 || (last - first).signum() * stride < 0 {
        let message = format!("a stride of {stride} does not lead from rank {first} to rank {last}");
        return Err(Error::new(ErrorKind::Argument, message));
    }
    Ok((0..=(last - first) / stride).map(move |step| (first + step * stride) as u32))
}
