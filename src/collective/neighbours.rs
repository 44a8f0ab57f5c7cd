//! The collectives in which each rank sends only to its neighbours in a topology.

use super::call::{Blocks, Stream};
use super::label::Label;
use super::port::Port;
use super::schedule::{Schedule, Team};
use crate::base::{Error, ErrorKind, Result};
use crate::datatype::{Source, Target};
use crate::link::FRAME_BYTES;
use crate::tagged::{Envelope, Pattern, Status};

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

impl Exchange<'_> {
    /// Whether all that it receives is too short to wait for its receive, so that one at a time will do.
    #[inline(always)]
    pub fn is_brief(&self) -> bool {
        match &self.into {
            Blocks::Listed(blocks) => blocks.iter().all(|block| block.bytes() <= FRAME_BYTES),
            Blocks::Row(_, cuts) => cuts.longest() <= FRAME_BYTES,
        }
    }

    #[inline(always)]
    fn check(&self) -> Result<Label> {
        let [out, back] = self.routes;
        self.into.check(back.blocks)?;
        match &self.data {
            Gift::Same(_) => Ok(Label::NeighbourAllgather),
            Gift::Each(blocks) => blocks.check(out.blocks).map(|()| Label::NeighbourAlltoall),
        }
    }

    #[inline(always)]
    fn block(&self, number: u32) -> Source {
        match &self.data {
            Gift::Same(data) => data.clone(),
            Gift::Each(blocks) => blocks.get(number),
        }
    }
}

impl Team<'_> {
    /// The schedule of an exchange. All its transfers are under way at once, so no order of edges can deadlock.
    #[inline]
    pub fn exchange_with_neighbours(self, exchange: Exchange) -> Result<Schedule> {
        let ([out, back], mut writer) = (exchange.routes, self.begin(exchange.check()?));
        writer.schedule.steps.reserve(out.transfers.len() + back.transfers.len());
        // Others wait for the sends, so those go first; but one to this rank saves a copy if its receive is posted.
        let sends = |is_own| out.transfers.iter().filter(move |&&(_, rank)| (rank == self.rank) == is_own);
        sends(false).for_each(|&(number, rank)| writer.send(rank, exchange.block(number)));
        back.transfers.iter().for_each(|&(number, rank)| writer.receive(rank, exchange.into.get(number)));
        sends(true).for_each(|&(number, rank)| writer.send(rank, exchange.block(number)));
        Ok(writer.schedule)
    }

    /// Moves the same messages with no schedule: `start`s every send, and then has each `receive`d in turn.
    #[inline(always)]
    pub fn exchange_in_turn(
        self,
        exchange: &Exchange,
        mut start: impl FnMut(Envelope, Source) -> Result<()>,
        receive: impl Fn(Pattern, Target) -> Result<Status>,
    ) -> Result<()> {
        let ([out, back], stamp) = (exchange.routes, exchange.check()?.into());
        let mut port = Port::new(self.context.collective(), self.count(), stamp);
        for &(number, rank) in &out.transfers {
            start(port.envelope(self.peer(rank), 0), exchange.block(number))?;
        }
        for &(number, rank) in &back.transfers {
            let into = exchange.into.get(number);
            let bytes = into.bytes();
            port.check(receive(port.pattern(self.peer(rank)), into)?, bytes);
        }
        port.error.map_or(Ok(()), Err)
    }
}
