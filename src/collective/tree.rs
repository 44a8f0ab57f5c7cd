//! The one binary tree over a team's ranks, which every logarithmic algorithm follows.
//!
//! Its nodes are ranges of ranks, so reductions keep rank order and gathered data is always in one piece.
//! It has a power of two of *seats*. The first few hold a pair of ranks, and the others one.

use std::range::Range;

/// The tree as one rank sees it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Tree {
    rank: u32,
    seat: u32,
    /// How many seats hold two ranks.
    pairs: u32,
    height: u32,
}

/// A node above the rank, as its two halves.
#[derive(Clone, Copy, Debug)]
pub(super) struct Fork {
    /// The half with the rank in it.
    pub ours: Range<u32>,
    pub theirs: Range<u32>,
    /// The rank whose place in their half is like the rank's in ours.
    pub opposite: u32,
}

impl Fork {
    /// Whether our half has the lower ranks.
    pub fn is_left(self) -> bool {
        self.ours.start < self.theirs.start
    }

    /// Who speaks for their half on the way to and from `root`.
    pub fn their_head(self, root: u32) -> u32 {
        if self.theirs.contains(&root) { root } else { self.theirs.start }
    }
}

/// A rank's place in the tree when that hangs from a root: it speaks for a node, on behalf of its children.
pub(super) struct Branch<Children> {
    /// `None` for the root.
    pub parent: Option<u32>,
    /// The ranks that it speaks for.
    pub ranks: Range<u32>,
    /// The forks at which a child joins it, from the lowest.
    pub children: Children,
}

impl Tree {
    #[inline]
    pub fn new(rank: u32, size: u32) -> Self {
        let height = size.ilog2();
        let pairs = size - (1 << height);
        Self { rank, seat: if rank < 2 * pairs { rank / 2 } else { rank - pairs }, pairs, height }
    }

    pub fn seats(self) -> usize {
        1 << self.height
    }

    /// The fork inside the rank's seat, if it shares that. The left rank speaks for the seat.
    #[inline]
    pub fn pair(self) -> Option<Fork> {
        let (ours, opposite) = (self.rank, self.rank ^ 1);
        let [ours, theirs] = [ours, opposite].map(|start| Range { start, end: start + 1 });
        (self.seat < self.pairs).then_some(Fork { ours, theirs, opposite })
    }

    /// The forks above the rank's seat, from the lowest.
    #[inline]
    pub fn forks(self) -> impl DoubleEndedIterator<Item = Fork> + Clone {
        (0..self.height).map(move |level| self.fork(level))
    }

    #[inline]
    pub fn branch(self, root: u32) -> Branch<impl DoubleEndedIterator<Item = Fork> + Clone> {
        let all = self.pair().into_iter().chain(self.forks());
        let leads = |fork: &Fork| self.rank == root || fork.is_left() && !fork.theirs.contains(&root);
        let top = all.clone().find(|fork| !leads(fork));
        let ranks = top.map_or(Range { start: 0, end: self.first_rank(1 << self.height) }, |fork| fork.ours);
        let children = all.filter(move |fork| ranks.contains(&fork.opposite));
        Branch { parent: top.map(|fork| fork.their_head(root)), ranks, children }
    }

    #[inline]
    fn fork(self, level: u32) -> Fork {
        let half = |seat: u32| {
            let first = seat >> level << level;
            Range { start: self.first_rank(first), end: self.first_rank(first + (1 << level)) }
        };
        let opposite = self.seat ^ 1 << level;
        Fork { ours: half(self.seat), theirs: half(opposite), opposite: self.first_rank(opposite) }
    }

    #[inline]
    pub fn first_rank(self, seat: u32) -> u32 {
        seat + seat.min(self.pairs)
    }
}
