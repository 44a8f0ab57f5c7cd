//! Groups.

use tagrail::group::{Group, RankRange, Similarity};

use super::*;
use crate::objects::communicator::rank_in;

type New<'a> = &'a Cell<GroupHandle>;

/// Registers a group that was made from the `parents`.
fn register(group: Group, parents: &[GroupHandle], new: New) -> Result {
    new.set(GroupHandle::register(group, parents.iter().find_map(|parent| parent.session()))?);
    Ok(())
}

fn ranks(ranks: &Array<c_int>, count: c_int) -> Result<impl Iterator<Item = u32>> {
    Ok(ranks.values(argument::size(count, "n")?)?.map(c_int::cast_unsigned))
}

fn ranges(ranges: &Array<RankRange>, count: c_int) -> Result<Vec<RankRange>> {
    Ok(ranges.values(argument::size(count, "n")?)?.collect())
}

pub(super) fn similarity(similarity: Similarity, if_identical: c_int) -> c_int {
    match similarity {
        Similarity::Identical => if_identical,
        Similarity::Similar => MPI_SIMILAR,
        Similarity::Unequal => MPI_UNEQUAL,
    }
}

pub fn comm_group(comm: CommHandle, new: New) -> Result {
    let comm = comm.get()?;
    new.set(GroupHandle::register(comm.core.group().clone(), comm.session.clone())?);
    Ok(())
}

pub fn group_size(group: GroupHandle, size: &Cell<c_int>) -> Result {
    size.set(group.get()?.size().cast_signed());
    Ok(())
}

pub fn group_rank(group: GroupHandle, rank: &Cell<c_int>) -> Result {
    rank.set(rank_in(group.get()?, engine()?.me()));
    Ok(())
}

pub fn group_compare(one: GroupHandle, other: GroupHandle, result: &Cell<c_int>) -> Result {
    result.set(similarity(one.get()?.compare(other.get()?), MPI_IDENT));
    Ok(())
}

pub fn group_translate_ranks(
    from: GroupHandle,
    count: c_int,
    given: Array<c_int>,
    to: GroupHandle,
    found: Array<c_int>,
) -> Result {
    let (from, to) = (from.get()?, to.get()?);
    for (rank, place) in ranks(&given, count)?.zip(found.cells(count as usize)?) {
        place.set(if rank.cast_signed() == MPI_PROC_NULL {
            MPI_PROC_NULL
        } else {
            rank_in(to, from.peer(rank)?)
        });
    }
    Ok(())
}

pub fn group_union(one: GroupHandle, other: GroupHandle, new: New) -> Result {
    register(one.get()?.union(other.get()?), &[one, other], new)
}

pub fn group_intersection(one: GroupHandle, other: GroupHandle, new: New) -> Result {
    register(one.get()?.intersection(other.get()?), &[one, other], new)
}

pub fn group_difference(one: GroupHandle, other: GroupHandle, new: New) -> Result {
    register(one.get()?.difference(other.get()?), &[one, other], new)
}

pub fn group_incl(group: GroupHandle, count: c_int, listed: Array<c_int>, new: New) -> Result {
    register(group.get()?.include(ranks(&listed, count)?)?, &[group], new)
}

pub fn group_excl(group: GroupHandle, count: c_int, listed: Array<c_int>, new: New) -> Result {
    register(group.get()?.exclude(ranks(&listed, count)?)?, &[group], new)
}

pub fn group_range_incl(group: GroupHandle, count: c_int, listed: Array<RankRange>, new: New) -> Result {
    register(group.get()?.include_ranges(&ranges(&listed, count)?)?, &[group], new)
}

pub fn group_range_excl(group: GroupHandle, count: c_int, listed: Array<RankRange>, new: New) -> Result {
    register(group.get()?.exclude_ranges(&ranges(&listed, count)?)?, &[group], new)
}

pub fn group_free(group: &Cell<GroupHandle>) -> Result {
    group.get().free()?;
    group.set(MPI_GROUP_NULL);
    Ok(())
}
