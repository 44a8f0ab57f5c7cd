//! The shortest way through a collective of one round on plain memory.
//!
//! It posts the same note as a [`Pass`](super::Pass), so each rank chooses for itself, and leaves to a pass
//! whatever is unusual.

use std::range::Range;

use super::circle::{Awaited, Circle, Word};
use crate::collective::call::{Blocks, Collective, Cuts, Stream};
use crate::collective::label::{Label, Stamp};
use crate::datatype::{Predefined, Reduction, Source, Target};
use crate::memory::Region;

/// This rank's word in the current round, once it is posted.
#[derive(Clone, Copy, Debug, Default)]
pub struct Posted(pub(super) Option<Word>);

/// Why a brief collective has not ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Halt {
    /// This rank's note is missing.
    Waiting(u32),
    /// It is for a pass to go on.
    Unusual,
}

/// One rank's part.
#[derive(Clone, Copy)]
pub struct Brief {
    stamp: Stamp,
    /// The length of a block that it gives, and of one that it gets.
    bytes: usize,
    theirs: usize,
    /// Where those may differ: its own block, and where that goes.
    kept: Option<(Region, Region)>,
    /// One block, or with `is_each` one for each rank.
    data: Option<Region>,
    is_each: bool,
    gives: bool,
    needs: Range<u32>,
    /// One block, or with `is_row` one for each rank.
    into: Option<Region>,
    is_row: bool,
    /// With how many ranks' values it combines.
    reduction: Option<(Predefined, u32)>,
}

#[inline(always)]
fn row<S: Stream>(blocks: &Blocks<S>) -> Option<(Region, usize)> {
    if let Blocks::Row(all, Cuts::Even(bytes)) = blocks { Some((all.plain()?, *bytes)) } else { None }
}

/// A rank's own block, unless it is in place or has the wrong length.
#[inline(always)]
fn own<S: Stream>(stream: &Option<S>, bytes: usize) -> Option<Option<Region>> {
    match stream {
        Some(stream) if stream.bytes() == bytes => Some(Some(stream.plain()?)),
        Some(_) => None,
        None => Some(None),
    }
}

impl Brief {
    /// That of `rank` of `size`, if the `collective` is right and can be brief.
    #[inline(always)]
    pub fn checked(rank: u32, size: u32, collective: &Collective) -> Option<Self> {
        collective.check(rank, size, None).ok().and_then(
            #[inline(always)]
            |()| Self::new(rank, size, collective),
        )
    }

    /// Runs it in the circle that it was made for. `wait` says whether a note has come.
    #[inline(always)]
    pub fn run(
        self,
        circle: &Circle,
        posted: &mut Posted,
        wait: impl Fn(Awaited) -> bool,
    ) -> Result<(), Halt> {
        match circle.size() {
            _ if self.bytes.max(self.theirs) > circle.single_round_bytes() => Err(Halt::Unusual),
            2 => self.run_among(circle, 2, posted, wait),
            _ => Self::run_among_many((self, circle), posted, wait),
        }
    }

    /// The same for a `collective` that is checked already.
    #[inline(always)]
    pub(super) fn new(rank: u32, size: u32, collective: &Collective) -> Option<Self> {
        let root = collective.root().unwrap_or(0);
        let (is_root, all, none) = (rank == root, Range { start: 0, end: size }, Range { start: 0, end: 0 });
        let from_root = if is_root { none } else { Range { start: root, end: root + 1 } };
        let blank = |label: Label, bytes: usize, gives: bool, needs: Range<u32>| {
            let (data, into, reduction) = (None, None, None);
            Self {
                stamp: label.at(root),
                bytes,
                theirs: bytes,
                kept: None,
                data,
                is_each: false,
                gives,
                needs,
                into,
                is_row: false,
                reduction,
            }
        };
        if collective.is_uneven() {
            // Among more ranks, one word does not tell each its length.
            let other = (size == 2).then_some(rank ^ 1)?;
            let (label, gives, needs, into) = match collective {
                Collective::Gather { into, .. } if is_root => (Label::Gatherv, false, all, into.get(other)),
                Collective::Gather { .. } => (Label::Gatherv, true, all, Target::EMPTY),
                Collective::Scatter { .. } if is_root => (Label::Scatterv, true, none, Target::EMPTY),
                Collective::Scatter { into, .. } => (Label::Scatterv, false, from_root, into.clone()?),
                Collective::Allgather { into, .. } => (Label::Allgatherv, true, all, into.get(other)),
                Collective::Alltoall { into, .. } => (Label::Alltoallv, true, all, into.get(other)),
                _ => return None,
            };
            let data = if gives { collective.given(rank, other).plain()? } else { Region::EMPTY };
            let kept = match collective.kept(rank) {
                Some(into) => (own(&Some(collective.given(rank, rank)), into.bytes())??, into.plain()?),
                None => (Region::EMPTY, Region::EMPTY),
            };
            let (theirs, brief) = (into.bytes(), blank(label, data.bytes(), gives, needs));
            return Some(Self {
                data: Some(data),
                into: Some(into.plain()?),
                theirs,
                kept: Some(kept),
                ..brief
            });
        }
        let (label, data, into, reduction, count, gives) = match collective {
            Collective::Barrier => return Some(blank(Label::Barrier, 0, false, all)),
            Collective::Broadcast { data, .. } => {
                let (region, brief) =
                    (Some(data.plain()?), blank(Label::Broadcast, data.bytes(), is_root, from_root));
                return Some(if is_root {
                    Self { data: region, ..brief }
                } else {
                    Self { into: region, ..brief }
                });
            }
            Collective::Gather { data: Some(data), into, .. } if !is_root => {
                row(into)?;
                return Some(Self {
                    data: Some(data.plain()?),
                    ..blank(Label::Gather, data.bytes(), true, none)
                });
            }
            Collective::Gather { data, into, .. } | Collective::Allgather { data, into } => {
                let ((into, bytes), is_all) = (row(into)?, collective.root().is_none());
                let data = Some(own(data, bytes)?.unwrap_or_else(|| into.part(rank as usize * bytes, bytes)));
                let label = if is_all { Label::Allgather } else { Label::Gather };
                return Some(Self {
                    data,
                    into: Some(into),
                    is_row: true,
                    ..blank(label, bytes, is_all, all)
                });
            }
            Collective::Scatter { data, into, .. } => {
                let (data, bytes) = row(data)?;
                let bytes = if is_root { bytes } else { into.as_ref()?.bytes() };
                let (data, into) = (is_root.then_some(data), own(into, bytes)?);
                return Some(Self {
                    data,
                    is_each: true,
                    into,
                    ..blank(Label::Scatter, bytes, is_root, from_root)
                });
            }
            Collective::Alltoall { data, into } => {
                let (into, bytes) = row(into)?;
                let (data, given) = match data {
                    Some(data) => row(data)?,
                    None => (into, bytes),
                };
                let (data, into, brief) = (Some(data), Some(into), blank(Label::Alltoall, bytes, true, all));
                return (given == bytes).then_some(Self { data, is_each: true, into, is_row: true, ..brief });
            }
            Collective::ReduceScatter { data, cuts: Cuts::Even(bytes), into, reduction } => {
                let (data, into, reduction) =
                    (Some(data.plain()?), Some(into.plain()?), Some((reduction.predefined()?, size)));
                return Some(Self {
                    data,
                    is_each: true,
                    into,
                    reduction,
                    ..blank(Label::ReduceScatter, *bytes, true, all)
                });
            }
            Collective::ReduceScatter { .. } => return None,
            Collective::Reduce { data, into, reduction, .. } => {
                (Label::Reduce, data, into, reduction, if is_root { size } else { 0 }, !is_root)
            }
            Collective::Allreduce { data, into, reduction } => {
                (Label::Allreduce, data, into, reduction, size, true)
            }
            Collective::Scan { is_inclusive, data, into, reduction } => {
                let label = if *is_inclusive { Label::Scan } else { Label::Exscan };
                (label, data, into, reduction, rank + u32::from(*is_inclusive), rank + 1 < size)
            }
        };
        let (into, reduction) = (into.plain()?, reduction.predefined()?);
        let data = match data {
            Some(data) => data.plain()?,
            None => into,
        };
        let brief = blank(label, data.bytes(), gives, Range { start: 0, end: count });
        Some(Self { data: Some(data), into: Some(into), reduction: Some((reduction, count)), ..brief })
    }

    /// What `giver` has posted for this rank in `round`.
    #[inline(always)]
    fn posted(self, circle: &Circle, giver: u32, (round, stride, is_in_note): (u64, usize, bool)) -> Region {
        let (flag, beside) = circle.note(giver, round);
        let room = if is_in_note { beside } else { circle.block(giver, Word::seen(flag).block()) };
        let cell = if self.is_each { circle.rank - u32::from(circle.rank > giver) } else { 0 };
        room.part(cell as usize * stride, self.theirs)
    }

    /// The pair makes the caller build a copy in memory only when it calls this.
    #[inline(never)]
    fn run_among_many(
        (brief, circle): (Self, &Circle),
        posted: &mut Posted,
        wait: impl Fn(Awaited) -> bool,
    ) -> Result<(), Halt> {
        brief.run_among(circle, circle.size(), posted, wait)
    }

    #[inline(always)]
    fn run_among(
        self,
        circle: &Circle,
        size: u32,
        posted: &mut Posted,
        wait: impl Fn(Awaited) -> bool,
    ) -> Result<(), Halt> {
        let (rank, bytes) = (circle.rank, self.bytes);
        // Each other rank in turn, by its place among the others.
        let others = || (0..size - 1).map(move |place| (place as usize, place + u32::from(place >= rank)));
        let block = |all: Region, is_row: bool, rank: u32| {
            all.part(if is_row { rank as usize * bytes } else { 0 }, bytes)
        };
        let cells = if self.is_each { size as usize - 1 } else { 1 };
        let (stride, is_in_note) = circle.stride(bytes, cells);

        let own = match posted.0 {
            Some(own) => own,
            None => {
                if let Some(before) = circle.unheard() {
                    let mut last = before;
                    for (_, other) in others() {
                        last = hear(circle, other, before, Word::STAMP, &wait)?;
                    }
                    circle.close(last);
                }
                let number = circle.round() + 1;
                let drawn = circle.draw(number, self.gives && !is_in_note);
                if let Some(data) = self.data.filter(|_| self.gives) {
                    let room =
                        if is_in_note { circle.note(rank, number).1 } else { circle.block(rank, drawn) };
                    for (place, to) in others().take(if self.is_each { usize::MAX } else { 1 }) {
                        source(block(data, self.is_each, to)).copy_to(room.part(place * stride, bytes));
                    }
                }
                let own = *posted.0.insert(Word::new(self.stamp, number, drawn, bytes));
                circle.post(number, own);
                if let Some((data, into)) = self.kept {
                    into.copy_from(data);
                } else if let (Some(data), Some(into), None) = (self.data, self.into, self.reduction) {
                    block(into, self.is_row, rank).copy_from(block(data, self.is_each, rank));
                }
                own
            }
        };

        let (mut last, mut heard, expected) = (own, 0, own.with_bytes(self.theirs));
        for (_, giver) in others().filter(|(_, giver)| self.needs.contains(giver)) {
            (last, heard) = (hear(circle, giver, expected, Word::STAMP | Word::BYTES, &wait)?, heard + 1);
        }
        let (stride, is_in_note) = circle.stride(self.theirs, cells);
        let place = (own.round(), stride, is_in_note);
        match (self.into, self.reduction, self.data) {
            (Some(into), Some((_, 1)), Some(data)) => {
                into.copy_from(if rank == 0 { data } else { self.posted(circle, 0, place) })
            }
            (Some(into), Some((reduction, count @ 2..)), Some(data)) => {
                let own = block(data, self.is_each, rank);
                let value = std::convert::identity(
                    #[inline(always)]
                    move |giver| if giver == rank { own } else { self.posted(circle, giver, place) },
                );
                if !((size == 2 || count == 2) && reduction.combine(value(0), value(1), into)) {
                    let outcome = Reduction::from(reduction).fold(
                        count,
                        move |giver| source(value(giver)),
                        &into.into(),
                    );
                    outcome.map_err(|_| Halt::Unusual)?
                }
            }
            (Some(into), None, _) => {
                for (_, giver) in others().filter(|(_, giver)| self.needs.contains(giver)) {
                    Target::from(
                        into.part(if self.is_row { giver as usize * bytes } else { 0 }, self.theirs),
                    )
                    .copy_out_of(self.posted(circle, giver, place));
                }
            }
            _ => {}
        }
        if heard == size - 1 {
            circle.close(last);
        }
        Ok(())
    }
}

#[inline(always)]
fn source(region: Region) -> Source {
    Target::from(region).to_source()
}

/// The word of `rank`, if it equals this rank's `own` in the bits of `mask`.
#[inline(always)]
fn hear(
    circle: &Circle,
    rank: u32,
    own: Word,
    mask: u64,
    wait: &impl Fn(Awaited) -> bool,
) -> Result<Word, Halt> {
    loop {
        match circle.hear(rank, own) {
            Ok(word) => return if (word.0 ^ own.0) & mask == 0 { Ok(word) } else { Err(Halt::Unusual) },
            Err(note) if wait(note) => {}
            Err(_) => return Err(Halt::Waiting(rank)),
        }
    }
}
