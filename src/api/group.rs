//! Ordered sets of processes.
#![forbid(unsafe_code)]

use crate::base::{Error, ErrorKind, Peer, Result};
use crate::group::{self, Similarity};

/// An ordered set of processes, from which communicators are made. No call on it involves another rank.
///
/// ```
/// # tagrail::run(|world| {
/// let even = world.group().include((0..world.size()).step_by(2))?;
/// assert_eq!(even.rank(), (world.rank() % 2 == 0).then_some(world.rank() / 2));
/// assert_eq!(world.create(&even)?.map(|even| even.rank()), even.rank());
/// # tagrail::Result::<()>::Ok(()) }).unwrap();
/// ```
#[doc(alias("MPI_Group", "MPI_Group_free"))]
#[derive(Clone, Debug)]
pub struct Group {
    pub(super) members: group::Group,
    pub(super) me: Peer,
}

impl Group {
    /// The number of members.
    #[doc(alias = "MPI_Group_size")]
    pub fn size(&self) -> usize {
        self.members.size() as usize
    }

    /// This process's place among them, if it is one.
    #[doc(alias = "MPI_Group_rank")]
    pub fn rank(&self) -> Option<usize> {
        self.members.rank_of(self.me).map(|rank| rank as usize)
    }

    /// The rank in `other` of the member that has `rank` here.
    #[doc(alias = "MPI_Group_translate_ranks")]
    pub fn translate(&self, rank: usize, other: &Self) -> Result<Option<usize>> {
        Ok(self.members.translate(narrow(rank)?, &other.members)?.map(|rank| rank as usize))
    }

    /// How alike the two are.
    #[doc(alias("MPI_Group_compare", "MPI_Comm_compare"))]
    pub fn compare(&self, other: &Self) -> Similarity {
        self.members.compare(&other.members)
    }

    /// The members with these `ranks`, in that order. No rank may come twice.
    #[doc(alias("MPI_Group_incl", "MPI_Group_range_incl"))]
    pub fn include(&self, ranks: impl IntoIterator<Item = usize>) -> Result<Self> {
        Ok(self.with(self.members.include(self.listed(ranks)?)?))
    }

    /// The members but those with these `ranks`. No rank may come twice.
    #[doc(alias("MPI_Group_excl", "MPI_Group_range_excl"))]
    pub fn exclude(&self, ranks: impl IntoIterator<Item = usize>) -> Result<Self> {
        Ok(self.with(self.members.exclude(self.listed(ranks)?)?))
    }

    /// These members, then those that only `other` has.
    #[doc(alias = "MPI_Group_union")]
    pub fn union(&self, other: &Self) -> Self {
        self.with(self.members.union(&other.members))
    }

    /// The members that `other` has too, in this group's order.
    #[doc(alias = "MPI_Group_intersection")]
    pub fn intersection(&self, other: &Self) -> Self {
        self.with(self.members.intersection(&other.members))
    }

    /// The members that `other` lacks.
    #[doc(alias = "MPI_Group_difference")]
    pub fn difference(&self, other: &Self) -> Self {
        self.with(self.members.difference(&other.members))
    }

    fn with(&self, members: group::Group) -> Self {
        Self { members, me: self.me }
    }

    /// A list that is longer than the group has a wrong rank early on, so an endless one ends too.
    fn listed(&self, ranks: impl IntoIterator<Item = usize>) -> Result<Vec<u32>> {
        ranks.into_iter().take(self.size() + 1).map(narrow).collect()
    }
}

/// `rank` as the engine takes it.
pub(super) fn narrow(rank: usize) -> Result<u32> {
    let outside = |_| Error::new(ErrorKind::Rank, format!("there is no rank {rank} in any job"));
    i32::try_from(rank).map(i32::cast_unsigned).map_err(outside)
}
