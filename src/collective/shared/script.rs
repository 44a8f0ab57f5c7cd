//! What a rank gives and takes in each round of each collective.

use std::range::Range;

use super::circle::{Block, Circle, Word};
use super::lending::{LENDING_BYTES, Loan};
use crate::base::Result;
use crate::collective::call::{Blocks, Collective, Stream};
use crate::collective::fold::Call;
use crate::collective::label::{Label, Stamp, wrong_size};
use crate::datatype::{Reduction, Source, Target};
use crate::link::shm::View;
use crate::memory::{Region, bypass};

/// From so many bytes read in vain, it pays to share out a reduction, at the price of one more round.
const SHARING_BYTES: usize = 16 << 10;
const LENGTH_BYTES: usize = size_of::<usize>();

/// How a giver's data lies in its note or block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Cells {
    /// One piece, for all to read.
    One,
    /// A piece for each other rank.
    Each,
    /// A share of the data for each other rank to reduce, and in the giver's own place the last that it reduced.
    Shares,
}

/// What follows from a rank's arguments.
#[derive(Clone, Copy, Debug)]
pub(super) struct Terms {
    pub stamp: Stamp,
    /// The longest stream that the rank gives; if all are to be even, also when it gives none.
    pub bytes: usize,
    pub is_even: bool,
    pub gives: bool,
    /// Whose notes it must wait for.
    pub needs: Range<u32>,
    /// How much of each stream a round moves.
    pub piece: usize,
    /// Rounds go on until so much has moved.
    pub span: usize,
    /// The rank's buffer, if others read it in place.
    pub loan: Option<Loan>,
    pub cells: Cells,
}

impl Terms {
    /// Those of a rank that has nothing to give but word of an earlier error.
    pub const FAILED: Self = Self {
        stamp: Label::Failed.at(0),
        bytes: 0,
        is_even: true,
        gives: false,
        needs: Range { start: 0, end: 0 },
        piece: 0,
        span: 0,
        loan: None,
        cells: Cells::One,
    };

    #[inline(always)]
    pub fn new(circle: &Circle, collective: &Collective) -> Self {
        let (rank, size, root) = (circle.rank, circle.size(), collective.root().unwrap_or(0));
        let (is_root, all, none) = (rank == root, 0..size, 0..0);
        let (from_root, at_root) = if is_root { (none.clone(), all.clone()) } else { (root..root + 1, none) };
        let given = || collective.given(rank, rank).bytes();
        let longest =
            || (0..size).filter(|&to| to != rank).map(|to| collective.given(rank, to).bytes()).max();
        let reducing = |bytes: usize| {
            if bytes.saturating_mul(size as usize - 2) < SHARING_BYTES { Cells::One } else { Cells::Shares }
        };
        let (label, cells, gives, needs, even) = match collective {
            Collective::Barrier => (Label::Barrier, Cells::One, false, all, Some(0)),
            Collective::Broadcast { .. } => (Label::Broadcast, Cells::One, is_root, from_root, Some(given())),
            Collective::Gather { into, .. } => match into.even_bytes() {
                Some(bytes) => (
                    Label::Gather,
                    Cells::One,
                    !is_root,
                    at_root,
                    Some(if is_root { bytes } else { given() }),
                ),
                // Only the notes tell how many rounds there will be.
                None => (Label::Gatherv, Cells::One, !is_root, all, None),
            },
            Collective::Scatter { data, into, .. } => match (data.even_bytes(), into) {
                (Some(_), Some(into)) if !is_root => {
                    (Label::Scatter, Cells::Each, false, from_root, Some(into.bytes()))
                }
                (None, _) => (Label::Scatterv, Cells::Each, is_root, from_root, None),
                (bytes, _) => (Label::Scatter, Cells::Each, true, from_root, bytes),
            },
            Collective::Allgather { into, .. } => match into.even_bytes() {
                Some(_) => (Label::Allgather, Cells::One, true, all, Some(given())),
                None => (Label::Allgatherv, Cells::One, true, all, None),
            },
            Collective::Alltoall { data, into } => {
                match data.as_ref().map_or(into.even_bytes(), Blocks::even_bytes) {
                    None => (Label::Alltoallv, Cells::Each, true, all, None),
                    bytes => (Label::Alltoall, Cells::Each, true, all, bytes),
                }
            }
            Collective::Reduce { .. } => match reducing(given()) {
                Cells::One => (Label::Reduce, Cells::One, !is_root, at_root, Some(given())),
                cells => (Label::Reduce, cells, true, all, Some(given())),
            },
            Collective::Allreduce { into, .. } => {
                (Label::Allreduce, reducing(into.bytes()), true, all, Some(into.bytes()))
            }
            Collective::ReduceScatter { cuts, .. } => {
                (Label::ReduceScatter, Cells::Each, true, all, Some(cuts.longest()))
            }
            Collective::Scan { is_inclusive, .. } => {
                let label = if *is_inclusive { Label::Scan } else { Label::Exscan };
                (label, Cells::One, rank + 1 < size, 0..rank, Some(given()))
            }
        };
        let bytes = match (even, cells) {
            (Some(bytes), _) => bytes,
            _ if !gives => 0,
            (_, Cells::One) => given(),
            _ => longest().unwrap_or(0),
        };
        let (stamp, is_even, needs) = (label.at(root), even.is_some(), needs.into());
        let mut terms =
            Self { stamp, bytes, is_even, gives, needs, piece: bytes, span: bytes, loan: None, cells };
        if !is_even || bytes > circle.single_round_bytes() {
            (terms.piece, terms.span) = terms.cut(circle, collective.reduction().map_or(1, Reduction::unit));
        }
        if is_even && bytes >= LENDING_BYTES {
            // Shares end with a round of results anyway.
            terms.span = terms.span.next_multiple_of(terms.piece) + usize::from(cells != Cells::Shares);
            terms.loan = gives.then(|| collective.loan(circle)).flatten();
        }
        terms
    }

    /// The piece and the span, for data that may need more than one round.
    #[inline(never)]
    fn cut(self, circle: &Circle, unit: usize) -> (usize, usize) {
        let ranks = circle.size() as usize;
        let room = if self.cells == Cells::One { circle.block_bytes } else { circle.cell_bytes }
            - self.heading(circle);
        let wish = match self.cells {
            Cells::Shares => self.bytes.div_ceil(ranks),
            // All must cut alike, or a rank that works in place would overwrite what it has yet to give.
            _ if !self.is_even => return (if circle.is_pair() { room / 2 } else { room }, self.bytes),
            // Short pieces let the reader start sooner, and each costs it a wait for the first lines.
            _ if circle.is_pair() => self.bytes.div_ceil(self.bytes.div_ceil(room / 2).clamp(2, 8)),
            _ => self.bytes,
        };
        let piece = wish.next_multiple_of(64).next_multiple_of(unit).min(room / unit * unit);
        match self.cells {
            Cells::Shares => (piece, (self.bytes.div_ceil(piece * ranks) + 1) * piece),
            _ => (piece, self.bytes),
        }
    }

    /// Where one word cannot tell the lengths of all a rank's streams, each cell begins with its own.
    #[inline(always)]
    fn heading(&self, circle: &Circle) -> usize {
        if !self.is_even && self.cells == Cells::Each && !circle.is_pair() { LENGTH_BYTES } else { 0 }
    }

    /// The distance between the cells of a giver of `bytes`, and whether they all fit in its note.
    #[inline(always)]
    fn stride(&self, circle: &Circle, bytes: usize) -> (usize, bool) {
        let cell = self.heading(circle) + bytes.min(self.piece);
        let cells = if self.cells == Cells::One { 1 } else { circle.size() as usize - 1 };
        let (stride, fits) = circle.stride(cell, cells);
        (stride, fits && bytes <= self.piece && self.cells != Cells::Shares)
    }
}

impl Collective {
    /// All that `rank` gives for rank `to`.
    #[inline(always)]
    pub(super) fn given(&self, rank: u32, to: u32) -> Source {
        match self {
            Self::Barrier => Source::EMPTY,
            Self::Gather { data: Some(data), .. }
            | Self::Allgather { data: Some(data), .. }
            | Self::Reduce { data: Some(data), .. }
            | Self::Allreduce { data: Some(data), .. }
            | Self::Scan { data: Some(data), .. } => data.clone(),
            Self::Broadcast { data: into, .. }
            | Self::Reduce { into, .. }
            | Self::Allreduce { into, .. }
            | Self::Scan { into, .. } => into.to_source(),
            Self::Gather { into, .. } | Self::Allgather { into, .. } => into.get(rank).to_source(),
            Self::Scatter { data, .. } | Self::Alltoall { data: Some(data), .. } => data.get(to),
            Self::Alltoall { into, .. } => into.get(to).to_source(),
            Self::ReduceScatter { data, cuts, .. } => cuts.of(data, 0, to..to + 1),
        }
    }

    /// Where what `rank` gives itself goes, unless it is there already or is reduced.
    #[inline(always)]
    pub(super) fn kept(&self, rank: u32) -> Option<Target> {
        match self {
            Self::Gather { root, .. } | Self::Scatter { root, .. } if *root != rank => None,
            Self::Scatter { into, .. } => into.clone(),
            Self::Scan { is_inclusive: true, data: Some(_), into, .. } if rank == 0 => Some(into.clone()),
            Self::Gather { data: Some(_), into, .. }
            | Self::Allgather { data: Some(_), into }
            | Self::Alltoall { data: Some(_), into } => Some(into.get(rank)),
            _ => None,
        }
    }
}

/// One rank's work on the piece at `offset` of every stream, in the round with this `number`.
#[derive(Clone, Copy)]
pub(super) struct Round<'a> {
    pub circle: &'a Circle,
    pub collective: &'a Collective,
    pub terms: &'a Terms,
    pub number: u64,
    pub offset: usize,
    /// What others have lent, by rank.
    pub views: &'a [Option<View>],
}

/// As much as `stream` has of the `bytes` from `offset`.
#[inline(always)]
fn clip<S: Stream>(stream: &S, offset: usize, bytes: usize) -> S {
    let offset = offset.min(stream.bytes());
    stream.part(offset, bytes.min(stream.bytes() - offset))
}

/// The memory of a `piece`, if its `whole` is too long for the caches.
#[inline(always)]
fn uncached(whole: &Target, piece: &Target) -> Option<Region> {
    piece.plain().filter(|_| whole.bytes() >= bypass::LEAST_BYTES)
}

impl Round<'_> {
    /// Where the piece begins that `rank` reads of a stream that is the same for all, in the round at `offset`.
    #[inline(always)]
    pub fn share_offset(&self, offset: usize, rank: u32) -> usize {
        match self.terms.cells {
            Cells::Shares => offset * self.circle.size() as usize + rank as usize * self.terms.piece,
            _ => offset,
        }
    }

    /// The share of `stream` that `rank` reduces in the round at `offset`.
    #[inline(always)]
    fn share<S: Stream>(&self, stream: &S, offset: usize, rank: u32) -> S {
        clip(stream, self.share_offset(offset, rank), self.terms.piece)
    }

    /// The number of the cell in which `giver` has the data for rank `to`.
    #[inline(always)]
    fn cell(&self, giver: u32, to: u32) -> usize {
        match self.terms.cells {
            Cells::One => 0,
            Cells::Each => (to - u32::from(to > giver)) as usize,
            Cells::Shares => to as usize,
        }
    }

    /// Writes what this rank gives, and says which block its note is to name.
    #[inline(always)]
    pub fn give(&self) -> Block {
        let Self { circle, collective, terms, number, offset, .. } = *self;
        let (rank, (stride, is_in_note)) = (circle.rank, terms.stride(circle, terms.bytes));
        let gives = terms.gives && (offset == 0 || offset < terms.span);
        let block = circle.draw(number, gives && !is_in_note);
        if !gives {
            return block;
        }
        if let Some(loan) = terms.loan {
            if offset == 0 {
                circle.note(rank, number).1.write(0, bytemuck::bytes_of(&loan));
            }
            return block.lent();
        }
        let room = if is_in_note { circle.note(rank, number).1 } else { circle.block(rank, block) };
        if terms.cells == Cells::One || circle.is_pair() {
            let piece = clip(&collective.given(rank, rank ^ 1), offset, terms.piece);
            // The first pieces go into blocks that this rank has read last.
            if circle.is_pair() && offset >= circle.warm_bytes() {
                piece.copy_by(&circle.stores, room)
            } else {
                piece.copy_to(room)
            }
            return block;
        }
        for to in (rank + 1..circle.size()).chain(0..rank) {
            let (stream, heading) = (collective.given(rank, to), terms.heading(circle));
            let cell = room.part(self.cell(rank, to) * stride, stride);
            cell.write(0, &stream.bytes().to_ne_bytes()[..heading]);
            let piece = if terms.cells == Cells::Each {
                clip(&stream, offset, terms.piece)
            } else {
                self.share(&stream, offset, to)
            };
            piece.copy_to(cell.part(heading, stride - heading));
        }
        block
    }

    /// Copies up to `bytes` from `offset` of what this rank gives itself.
    #[inline(always)]
    pub fn keep(&self, offset: usize, bytes: usize) -> Result<()> {
        let rank = self.circle.rank;
        let Some(into) = self.collective.kept(rank) else { return Ok(()) };
        let data = self.collective.given(rank, rank);
        if data.bytes() != into.bytes() {
            return Err(wrong_size("this rank", data.bytes(), into.bytes()));
        }
        let (room, data) = (clip(&into, offset, bytes), clip(&data, offset, bytes));
        match (uncached(&into, &room), data.plain()) {
            (Some(room), Some(data)) => room.copy_through(data),
            _ => room.copy_from(&data),
        }
        Ok(())
    }

    /// The cell in which `giver` has data for rank `to`, and the length of that whole stream.
    #[inline(always)]
    fn posted(&self, giver: u32, to: u32) -> (Region, usize) {
        let (circle, terms) = (self.circle, self.terms);
        if let Some(Some(view)) = self.views.get(giver as usize).filter(|_| giver != to) {
            return (self.lent_piece(view.region()), terms.bytes);
        }
        let (flag, beside) = circle.note(giver, self.number);
        let word = Word::seen(flag);
        let bytes = if terms.is_even { terms.bytes } else { word.bytes() };
        let ((stride, is_in_note), heading) = (terms.stride(circle, bytes), terms.heading(circle));
        let room = if is_in_note { beside } else { circle.block(giver, word.block()) };
        let cell = room.part(self.cell(giver, to) * stride, stride);
        if heading == 0 || self.offset > 0 && self.offset >= bytes {
            return (cell, if heading == 0 { bytes } else { 0 });
        }
        let mut length = [0; LENGTH_BYTES];
        Target::from(cell).to_source().copy_into(&mut length);
        (cell.part(heading, stride - heading), usize::from_ne_bytes(length))
    }

    #[inline(always)]
    fn receive(&self, giver: u32, into: &Target) -> Result<()> {
        match self.posted(giver, self.circle.rank) {
            (cell, sent) if sent == into.bytes() => {
                let room = clip(into, self.offset, self.terms.piece);
                uncached(into, &room).map_or_else(|| room.copy_out_of(cell), |room| room.copy_through(cell))
            }
            (_, sent) if self.offset == 0 => {
                return Err(wrong_size(self.circle.peer(giver), sent, into.bytes()));
            }
            _ => {}
        }
        Ok(())
    }

    /// Reads what this rank needs of the others' notes, which must all be there.
    #[inline(always)]
    pub fn take(&self, call: Option<&mut Option<Call>>) -> Result<()> {
        let Self { circle, collective, terms, offset, .. } = *self;
        let (rank, size) = (circle.rank, circle.size());
        let (count, into, reduction) = match collective {
            Collective::Broadcast { root, data: into }
            | Collective::Scatter { root, into: Some(into), .. }
                if *root != rank =>
            {
                return self.receive(*root, into);
            }
            Collective::Gather { root, .. } if *root != rank => return Ok(()),
            Collective::Gather { into, .. }
            | Collective::Allgather { into, .. }
            | Collective::Alltoall { into, .. } => {
                let mut outcome = Ok(());
                for step in 1..size {
                    let giver = if rank >= step { rank - step } else { rank + size - step };
                    outcome = outcome.and(self.receive(giver, &into.get(giver)));
                }
                return outcome;
            }
            Collective::Barrier | Collective::Broadcast { .. } | Collective::Scatter { .. } => return Ok(()),
            Collective::Reduce { root, into, reduction, .. } => {
                (if *root == rank { size } else { 0 }, into, reduction)
            }
            Collective::Allreduce { into, reduction, .. }
            | Collective::ReduceScatter { into, reduction, .. } => (size, into, reduction),
            Collective::Scan { .. } if rank == 0 => return Ok(()),
            Collective::Scan { is_inclusive, into, reduction, .. } => {
                (rank + u32::from(*is_inclusive), into, reduction)
            }
        };
        let (count, own, out) = match terms.cells {
            Cells::Shares => self.take_shares((count > 0).then_some(into)),
            _ if count == 0 => return Ok(()),
            _ => (
                count,
                clip(&collective.given(rank, rank), offset, terms.piece),
                clip(into, offset, terms.piece),
            ),
        };
        reduction.fold_or_call(
            count,
            #[inline(always)]
            |giver| match giver == rank {
                true => own.clone(),
                false => Target::from(self.posted(giver, rank).0.part(0, own.bytes())).to_source(),
            },
            &out,
            call,
        )
    }

    /// Collects the shares that were reduced in the round before. Gives how many values this rank has to reduce
    /// now, its own one, and the place in its next block for the result.
    #[inline(never)]
    fn take_shares(&self, into: Option<&Target>) -> (u32, Source, Target) {
        let Self { circle, collective, terms, number, offset, .. } = *self;
        if let (Some(into), Some(before)) = (into, offset.checked_sub(terms.piece)) {
            for giver in (circle.rank..circle.size()).chain(0..circle.rank) {
                self.share(into, before, giver).copy_out_of(self.posted(giver, giver).0);
            }
        }
        let own = self.share(&collective.given(circle.rank, circle.rank), offset, circle.rank);
        let next = circle.block(circle.rank, circle.draw(number + 1, true));
        let out = next.part(circle.rank as usize * terms.stride(circle, terms.bytes).0, own.bytes());
        (circle.size(), own, out.into())
    }
}
