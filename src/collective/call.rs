//! One rank's arguments to one collective, whichever form and algorithm will run it.

use std::ops::Range;

use crate::base::{Error, ErrorKind, Result};
use crate::datatype::{Reduction, Source, Target};
use crate::memory::Region;

/// On an intercommunicator, the `root` that the root itself gives.
#[doc(alias = "MPI_ROOT")]
pub const ROOT_HERE: u32 = u32::MAX;
/// On an intercommunicator, the `root` that the rest of the root's group give.
pub const ROOT_BESIDE: u32 = u32::MAX - 1;

/// A collective. A buffer given as `None` stands for `MPI_IN_PLACE`, and one that a rank does not use may be
/// empty. Buffers stay on loan until it ends; it cannot be cancelled.
#[derive(Clone, Debug)]
#[allow(missing_docs, reason = "a rank gives `data`, and gets its result in `into`")]
#[repr(u8)] // A tag in a field's niche would keep the compiler from seeing which one a call has made.
pub enum Collective {
    /// Ends on no rank before all have started it.
    Barrier,
    /// Fills every rank's `data` with that of `root`, which only reads its own.
    Broadcast { root: u32, data: Target },
    /// Gives the root a block from each rank.
    Gather { root: u32, data: Option<Source>, into: Blocks<Target> },
    /// Gives each rank a block from the root.
    Scatter { root: u32, data: Blocks<Source>, into: Option<Target> },
    /// Gives each rank a block from each rank.
    Allgather { data: Option<Source>, into: Blocks<Target> },
    /// Block `j` of rank `i`'s `data` becomes block `i` of rank `j`'s `into`.
    Alltoall { data: Option<Blocks<Source>>, into: Blocks<Target> },
    /// Gives the root the combination of all ranks' data.
    Reduce { root: u32, data: Option<Source>, into: Target, reduction: Reduction },
    /// Gives each rank the combination of all ranks' data.
    Allreduce { data: Option<Source>, into: Target, reduction: Reduction },
    /// Gives each rank its block of the combination. `into` may be the start of `data`.
    ReduceScatter { data: Source, cuts: Cuts, into: Target, reduction: Reduction },
    /// Gives each rank the combination of the ranks below it and, if `is_inclusive`, itself.
    Scan { is_inclusive: bool, data: Option<Source>, into: Target, reduction: Reduction },
}

/// Where a stream is cut into a block for each rank.
#[derive(Clone, Debug)]
pub enum Cuts {
    /// After every so many bytes.
    Even(usize),
    /// Each block's offset, and then the end of the last.
    At(Vec<usize>),
}

/// A block for each rank. All ranks of a collective must use the same variant, and the same one of [`Cuts`].
#[derive(Clone, Debug)]
pub enum Blocks<S> {
    /// One after another in a stream.
    Row(S, Cuts),
    /// Each with its own place and layout.
    Listed(Vec<S>),
}

/// What sources and targets have in common.
#[allow(missing_docs, reason = "both have methods of these names")]
pub trait Stream: Clone {
    fn bytes(&self) -> usize;
    fn part(&self, offset: usize, bytes: usize) -> Self;
    fn plain(&self) -> Option<Region>;
}

macro_rules! streams {
    ($($stream:ty),*) => {$(
        impl Stream for $stream {
            #[inline(always)]
            fn bytes(&self) -> usize {
                self.bytes()
            }

            #[inline(always)]
            fn part(&self, offset: usize, bytes: usize) -> Self {
                self.part(offset, bytes)
            }

            #[inline(always)]
            fn plain(&self) -> Option<Region> {
                self.plain()
            }
        }
    )*};
}

streams!(Source, Target);

impl Cuts {
    /// Those between blocks of these `lengths`.
    pub fn between(lengths: impl IntoIterator<Item = usize>) -> Self {
        let ends = lengths.into_iter().scan(0_usize, |end, length| {
            *end = end.saturating_add(length);
            Some(*end)
        });
        Self::At([0].into_iter().chain(ends).collect())
    }

    /// Where the block of `rank` begins.
    #[inline(always)]
    pub fn offset(&self, rank: u32) -> usize {
        match self {
            Self::Even(bytes) => bytes.saturating_mul(rank as usize),
            Self::At(offsets) => offsets[rank as usize],
        }
    }

    #[inline(always)]
    pub(super) fn longest(&self) -> usize {
        match self {
            Self::Even(bytes) => *bytes,
            Self::At(offsets) => offsets.array_windows().map(|[start, end]| end - start).max().unwrap_or(0),
        }
    }

    /// The length of the blocks of `ranks`.
    #[inline(always)]
    pub(super) fn bytes(&self, ranks: impl Into<Range<u32>>) -> usize {
        let ranks = ranks.into();
        self.offset(ranks.end) - self.offset(ranks.start)
    }

    /// The blocks of `ranks`, in a stream that begins with that of `first`.
    #[inline(always)]
    pub(super) fn of<S: Stream>(&self, stream: &S, first: u32, ranks: impl Into<Range<u32>>) -> S {
        let ranks = ranks.into();
        stream.part(self.bytes(first..ranks.start), self.bytes(ranks))
    }

    #[inline(always)]
    pub(crate) fn check(&self, ranks: u32, bytes: usize) -> Result<()> {
        if let Self::At(offsets) = self {
            check_blocks(ranks, offsets.len() - 1)?;
        }
        if self.offset(ranks) == bytes {
            return Ok(());
        }
        Err(refusal(
            ErrorKind::Count,
            format_args!("the blocks of {ranks} ranks do not add up to {bytes} bytes"),
        ))
    }
}

impl<S: Stream> Blocks<S> {
    /// Equal shares of `all` for so many `ranks`.
    #[inline(always)]
    pub fn even(all: S, ranks: u32) -> Self {
        let bytes = all.bytes() / ranks.max(1) as usize;
        Self::Row(all, Cuts::Even(bytes))
    }

    /// The block of `rank`.
    #[inline(always)]
    pub fn get(&self, rank: u32) -> S {
        match self {
            Self::Row(all, cuts) => cuts.of(all, 0, rank..rank + 1),
            Self::Listed(blocks) => blocks[rank as usize].clone(),
        }
    }

    /// The length of every block, if the call says that they have one.
    #[inline(always)]
    pub(super) fn even_bytes(&self) -> Option<usize> {
        if let Self::Row(_, Cuts::Even(bytes)) = self { Some(*bytes) } else { None }
    }

    #[inline(always)]
    pub(crate) fn check(&self, ranks: u32) -> Result<()> {
        match self {
            Self::Row(all, cuts) => cuts.check(ranks, all.bytes()),
            Self::Listed(blocks) => check_blocks(ranks, blocks.len()),
        }
    }
}

impl Blocks<Target> {
    /// The same memory as data to send.
    #[inline(always)]
    pub fn into_sources(self) -> Blocks<Source> {
        match self {
            Self::Row(all, cuts) => Blocks::Row(all.to_source(), cuts),
            Self::Listed(blocks) => Blocks::Listed(blocks.into_iter().map(|it| it.to_source()).collect()),
        }
    }
}

impl Collective {
    #[inline(always)]
    pub(super) fn reduction(&self) -> Option<&Reduction> {
        match self {
            Self::Reduce { reduction, .. }
            | Self::Allreduce { reduction, .. }
            | Self::ReduceScatter { reduction, .. }
            | Self::Scan { reduction, .. } => Some(reduction),
            _ => None,
        }
    }

    #[inline(always)]
    pub(super) fn root(&self) -> Option<u32> {
        match self {
            Self::Broadcast { root, .. }
            | Self::Gather { root, .. }
            | Self::Scatter { root, .. }
            | Self::Reduce { root, .. } => Some(*root),
            _ => None,
        }
    }

    /// Whether it is a `v` or `w` form of one that only moves data.
    #[inline(always)]
    pub fn is_uneven(&self) -> bool {
        match self {
            Self::Scatter { data, .. } | Self::Alltoall { data: Some(data), .. } => {
                data.even_bytes().is_none()
            }
            Self::Gather { into, .. } | Self::Allgather { into, .. } | Self::Alltoall { into, .. } => {
                into.even_bytes().is_none()
            }
            _ => false,
        }
    }

    #[inline(always)]
    fn is_in_place(&self) -> bool {
        matches!(
            self,
            Self::Gather { data: None, .. }
                | Self::Scatter { into: None, .. }
                | Self::Allgather { data: None, .. }
                | Self::Alltoall { data: None, .. }
                | Self::Reduce { data: None, .. }
                | Self::Allreduce { data: None, .. }
        )
    }

    /// Refuses what `rank` of `size` cannot ask for. An intercommunicator has the size of its `remote` group too.
    #[inline(always)]
    pub(super) fn check(&self, rank: u32, size: u32, remote: Option<u32>) -> Result<()> {
        let (partners, here) = remote.map_or((size, rank), |remote| (remote, ROOT_HERE));
        let has_all = self.root().is_none_or(|root| root == here);
        if let Some(root) =
            self.root().filter(|&root| root >= partners && (remote.is_none() || root < ROOT_BESIDE))
        {
            let (root, last) = (root.cast_signed(), partners - 1);
            return Err(refusal(
                ErrorKind::Root,
                format_args!("the root is {root}, but ranks run from 0 to {last}"),
            ));
        }
        if self.is_in_place() && (remote.is_some() || !has_all) {
            let who = if remote.is_some() { "no rank of an intercommunicator" } else { "only the root" };
            return Err(refusal(ErrorKind::Buffer, format_args!("{who} may work in place")));
        }
        match self {
            _ if !has_all => Ok(()),
            Self::Gather { into, .. } | Self::Allgather { into, .. } => into.check(partners),
            Self::Scatter { data, .. } => data.check(partners),
            Self::Alltoall { data, into } => {
                if let Some(data) = data {
                    data.check(partners)?;
                }
                into.check(partners)
            }
            Self::ReduceScatter { data, cuts, into, .. } => {
                cuts.check(size, data.bytes())?;
                check_lengths(cuts.bytes(rank..rank + 1), into)
            }
            Self::Scan { .. } if remote.is_some() => {
                Err(refusal(ErrorKind::Communicator, format_args!("an intercommunicator has no scans")))
            }
            Self::Reduce { .. } if remote.is_some() => Ok(()),
            Self::Scan { is_inclusive: false, .. } if rank == 0 => Ok(()),
            Self::Reduce { data: Some(data), into, .. }
            | Self::Allreduce { data: Some(data), into, .. }
            | Self::Scan { data: Some(data), into, .. } => check_lengths(data.bytes(), into),
            _ => Ok(()),
        }
    }
}

#[inline(always)]
fn check_blocks(ranks: u32, blocks: usize) -> Result<()> {
    if blocks == ranks as usize {
        return Ok(());
    }
    Err(refusal(ErrorKind::Count, format_args!("{ranks} ranks need a block each, not {blocks}")))
}

#[inline(always)]
fn check_lengths(bytes: usize, into: &Target) -> Result<()> {
    let room = into.bytes();
    if bytes == room {
        return Ok(());
    }
    Err(refusal(ErrorKind::Count, format_args!("cannot reduce {bytes} bytes into {room}")))
}

#[cold]
#[inline(never)]
fn refusal(kind: ErrorKind, message: std::fmt::Arguments) -> Error {
    Error::new(kind, message.to_string())
}
