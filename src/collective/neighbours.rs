//! The collectives in which each rank sends only to its neighbours in a topology.

use super::call::{Blocks, Stream};
use super::label::Label;
use super::schedule::{Schedule, Team};
use crate::base::{Error, ErrorKind, Result};
use crate::datatype::{Source, Target};

/// Where the blocks of one buffer go, or come from.
#[derive(Debug)]
pub struct Routes {
    /// How many blocks the buffer has.
    pub blocks: u32,
    /// The blocks that travel, each with its rank. Between two ranks, the nth sent is the nth received.
    pub transfers: Box<[(u32, u32)]>,
}

impl Routes {
    /// The blocks of `slices`, whose values have `value_bytes`. A lone slice is cut into equal ones.
    #[inline]
    pub fn share<S: Stream>(
        &self,
        mut slices: impl ExactSizeIterator<Item = S>,
        value_bytes: usize,
    ) -> Result<Blocks<S>> {
        let Some(all) = (slices.len() == 1).then(|| slices.next()).flatten() else {
            return Ok(Blocks::Listed(slices.collect()));
        };
        if !all.bytes().is_multiple_of(self.blocks as usize * value_bytes) {
            let message = format!(
                "{} neighbours cannot share {} values evenly",
                self.blocks,
                all.bytes() / value_bytes
            );
            return Err(Error::new(ErrorKind::Count, message));
        }
        Ok(Blocks::even(all, self.blocks))
    }
}

/// What a rank gives its neighbours.
#[derive(Clone, Debug)]
pub enum Gift {
    /// The same to all.
    #[doc(alias = "MPI_Neighbor_allgather")]
    Same(Source),
    /// A block to each.
    #[doc(alias = "MPI_Neighbor_alltoall")]
    Each(Blocks<Source>),
}

/// One rank's arguments to a neighbourhood collective.
#[derive(Clone, Debug)]
pub struct Exchange<'a> {
    /// Those of `data`, and those of `into`.
    pub routes: &'a [Routes; 2],
    /// What it sends.
    pub data: Gift,
    /// A block from each source.
    pub into: Blocks<Target>,
}

impl Team<'_> {
    /// The schedule of an exchange. All its transfers are under way at once, so no order of edges can deadlock.
    #[inline]
    pub fn exchange_with_neighbours(self, exchange: Exchange) -> Result<Schedule> {
        let Exchange { routes: [out, back], data, into } = exchange;
        into.check(back.blocks)?;
        let label = match &data {
            Gift::Same(_) => Label::NeighbourAllgather,
            Gift::Each(blocks) => blocks.check(out.blocks).map(|()| Label::NeighbourAlltoall)?,
        };
        let block = |block| match &data {
            Gift::Same(data) => data.clone(),
            Gift::Each(blocks) => blocks.get(block),
        };
        let mut writer = self.begin(label);
        writer.schedule.steps.reserve(out.transfers.len() + back.transfers.len());
        // Others wait for the sends, so those go first; but one to this rank saves a copy if its receive is posted.
        let sends = |is_own| out.transfers.iter().filter(move |&&(_, rank)| (rank == self.rank) == is_own);
        sends(false).for_each(|&(number, rank)| writer.send(rank, block(number)));
        back.transfers.iter().for_each(|&(number, rank)| writer.receive(rank, into.get(number)));
        sends(true).for_each(|&(number, rank)| writer.send(rank, block(number)));
        Ok(writer.schedule)
    }
}
