//! Large buffers from the pools, which the other ranks read in place.
//!
//! The rounds stay the same, so each rank decides for itself. A lender's notes say where its buffer is, and a
//! closing round tells it that all have finished reading.

use super::circle::{Circle, Word};
use super::script::Round;
use crate::base::Result;
use crate::collective::call::{Blocks, Collective};
use crate::datatype::Target;
use crate::link::shm::View;
use crate::memory::Region;

/// Less is not worth the closing round, which ranks take before they know whether any lends.
pub(super) const LENDING_BYTES: usize = 128 << 10;

/// The address of a buffer in its rank's heap, and its length.
pub(super) type Loan = [u64; 2];

impl Collective {
    /// All that this rank gives, if that is in its heap and nothing arrives in it.
    pub(super) fn loan(&self, circle: &Circle) -> Option<Loan> {
        let region = match self {
            Self::Scatter { data: Blocks::Row(all, _), .. }
            | Self::Alltoall { data: Some(Blocks::Row(all, _)), .. } => all.region()?,
            Self::ReduceScatter { data, into, .. } => {
                data.region().filter(|data| into.region().is_some_and(|into| into.start() != data.start()))?
            }
            Self::Broadcast { .. }
            | Self::Gather { .. }
            | Self::Allgather { .. }
            | Self::Reduce { data: Some(_), .. }
            | Self::Allreduce { data: Some(_), .. }
            | Self::Scan { data: Some(_), .. } => self.given(circle.rank, circle.rank).region()?,
            _ => return None,
        };
        Some([circle.memory.door.expose(region)?.address, region.bytes() as u64])
    }
}

impl Round<'_> {
    /// What each rank whose note this one needs has lent, by rank; empty if none has.
    #[inline(never)]
    pub fn borrow(&self) -> Result<Vec<Option<View>>> {
        let (circle, mut views) = (self.circle, Vec::new());
        for giver in self.terms.needs.into_iter().filter(|&giver| giver != circle.rank) {
            let (flag, beside) = circle.note(giver, self.number);
            if Word::seen(flag).block().is_lent() {
                let mut loan = Loan::default();
                Target::from(beside).to_source().copy_into(bytemuck::bytes_of_mut(&mut loan));
                views.resize_with(giver as usize, || None);
                views.push(Some(circle.memory.view(circle.peer(giver), loan[0], loan[1] as usize)?));
            }
        }
        Ok(views)
    }

    /// This rank's piece of a lent `buffer`, and what follows it.
    #[inline(never)]
    pub fn lent_piece(&self, buffer: Region) -> Region {
        let (rank, offset) = (self.circle.rank, self.offset);
        let start = match self.collective {
            Collective::ReduceScatter { cuts, .. } => cuts.offset(rank) + offset,
            Collective::Scatter { .. } | Collective::Alltoall { .. } => {
                rank as usize * self.terms.bytes + offset
            }
            _ => self.share_offset(offset, rank),
        };
        let start = start.min(buffer.bytes());
        buffer.part(start, buffer.bytes() - start)
    }
}
