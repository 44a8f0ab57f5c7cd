//! What a rank is doing. It travels with all that the rank sends, so that ranks notice when they disagree.

use crate::base::{Error, ErrorKind, Peer};

macro_rules! labels {
    ($($label:ident $text:literal,)*) => {
        /// A call and, where ranks with different sizes would part ways, its algorithm.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(super) enum Label {
            $($label,)*
        }

        /// Each completes "rank 3 ...".
        const TEXTS: &[&str] = &[$($text),*];
    };
}

labels! {
    Failed "has met an error",
    Meeting "is in its first collective on the communicator",
    Levels "is in a collective across nodes",
    Barrier "is in a barrier",
    Broadcast "is in a broadcast from rank",
    Gather "is in a gather to rank",
    Gatherv "is in a gatherv to rank",
    Scatter "is in a scatter from rank",
    Scatterv "is in a scatterv from rank",
    Reduce "is in a reduce to rank",
    Allgather "is in an allgather",
    Allgatherv "is in an allgatherv",
    Alltoall "is in an alltoall",
    SmallAlltoall "is in an alltoall of little data",
    Alltoallv "is in an alltoallv or alltoallw",
    Allreduce "is in an allreduce",
    SmallAllreduce "is in an allreduce of little data",
    ReduceScatter "is in a reduce_scatter",
    SmallReduceScatter "is in a reduce_scatter of little data",
    Scan "is in a scan",
    Exscan "is in an exscan",
    NeighbourAllgather "is in a neighbourhood allgather",
    NeighbourAlltoall "is in a neighbourhood alltoall",
}

/// A label, with the low bits of its root.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Stamp(pub u64);

impl Label {
    const BITS: u32 = 5;

    #[inline(always)]
    pub const fn at(self, root: u32) -> Stamp {
        Stamp::within((root as u64) << Self::BITS | self as u64)
    }
}

impl From<Label> for Stamp {
    #[inline(always)]
    fn from(label: Label) -> Self {
        label.at(0)
    }
}

impl Stamp {
    pub const BITS: u32 = Label::BITS + 12;

    /// The one in the low bits of `word`.
    #[inline(always)]
    pub const fn within(word: u64) -> Self {
        Self(word & ((1 << Self::BITS) - 1))
    }

    /// The error of a rank with this stamp that hears of `theirs` from `peer`.
    #[cold]
    pub fn clash(self, peer: Peer, theirs: Self) -> Error {
        let message = format!("this rank {self}, but {peer} {theirs}; all must make the same call");
        let is_root = (self.0 ^ theirs.0).trailing_zeros() >= Label::BITS;
        let [one, other] = [self, theirs].map(|stamp| stamp.to_string().replace(" of little data", ""));
        let kind = match () {
            _ if is_root => ErrorKind::Root,
            _ if one == other => ErrorKind::Count,
            _ => ErrorKind::State,
        };
        Error::new(kind, message)
    }
}

impl std::fmt::Display for Stamp {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let text = TEXTS.get(self.0 as usize % (1 << Label::BITS)).unwrap_or(&TEXTS[0]);
        if text.ends_with("rank") { write!(f, "{text} {}", self.0 >> Label::BITS) } else { f.write_str(text) }
    }
}

/// The error of a rank that expects another length than `sender` gives it.
#[cold]
pub(super) fn wrong_size(sender: impl std::fmt::Display, sent: usize, expected: usize) -> Error {
    let kind = if sent > expected { ErrorKind::Truncated } else { ErrorKind::Count };
    let cause = format!("{sender} gives {sent} bytes to a collective in which this rank expects {expected}");
    Error::new(kind, format!("{cause}; the counts and datatypes must agree"))
}
