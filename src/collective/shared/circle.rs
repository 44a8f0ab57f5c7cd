//! The ranks that share a board, and where on it their notes and blocks lie.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::base::Peer;
use crate::collective::call::Collective;
use crate::collective::label::Stamp;
use crate::group::Group;
use crate::link::shm::{Area, Bell, Board, NodeMemory};
use crate::memory::Region;
use crate::memory::bypass::Stores;

/// The word of a note. From the bottom: the stamp, the round's low bits, a block, and a length.
#[derive(Clone, Copy, Debug)]
pub(super) struct Word(pub u64);

impl Word {
    pub const STAMP: u64 = (1 << Stamp::BITS) - 1;
    pub const ROUND: u64 = 3 << Stamp::BITS;
    pub const BYTES: u64 = !0 << Self::BYTES_SHIFT;
    const BLOCK_SHIFT: u32 = Stamp::BITS + 2;
    const BYTES_SHIFT: u32 = Self::BLOCK_SHIFT + 6;
    pub const MOST_BYTES: usize = (Self::BYTES >> Self::BYTES_SHIFT) as usize;

    #[inline(always)]
    pub fn new(stamp: Stamp, round: u64, block: Block, bytes: usize) -> Self {
        let round = round << Stamp::BITS & Self::ROUND;
        Self(stamp.0 | round | u64::from(block.0) << Self::BLOCK_SHIFT | (bytes as u64) << Self::BYTES_SHIFT)
    }

    #[inline(always)]
    pub fn with_bytes(self, bytes: usize) -> Self {
        Self(self.0 & !Self::BYTES | (bytes as u64) << Self::BYTES_SHIFT)
    }

    /// The low bits of its round, below others.
    #[inline(always)]
    pub fn round(self) -> u64 {
        self.0 >> Stamp::BITS
    }

    /// That of a note which this rank has heard.
    #[inline(always)]
    pub fn seen(flag: &AtomicU64) -> Self {
        Self(flag.load(Relaxed))
    }

    #[inline(always)]
    pub fn block(self) -> Block {
        Block((self.0 >> Self::BLOCK_SHIFT) as u8 & 63)
    }

    #[inline(always)]
    pub fn bytes(self) -> usize {
        (self.0 >> Self::BYTES_SHIFT) as usize
    }
}

/// A block's number in four bits, whether it holds data, and whether the rank lends its buffer instead.
#[derive(Clone, Copy, Debug)]
pub(super) struct Block(u8);

impl Block {
    const FILLED: u8 = 16;
    const LENT: u8 = 32;

    pub fn lent(self) -> Self {
        Self(self.0 | Self::LENT)
    }

    pub fn is_lent(self) -> bool {
        self.0 & Self::LENT != 0
    }

    #[inline(always)]
    fn number(self) -> u64 {
        u64::from(self.0 % Self::FILLED)
    }
}

/// A rank fills one of its blocks while slower ranks may still read the two before.
const BLOCKS_PER_RANK: usize = 3;
const PAIR_BLOCKS: usize = 16;
/// Two ranks have both their notes in one cache line.
const PAIR_NOTE_BYTES: usize = 32;

/// One rank's place among those that share a board.
///
/// Two ranks swap memory rather than own it: each writes its note where it has just read the other's, and every
/// note hands over a block. So data is written into lines that the writer's cache holds already.
#[derive(Debug)]
pub struct Circle {
    board: Board,
    pub(super) memory: NodeMemory,
    group: Group,
    pub(super) rank: u32,
    pub(super) block_bytes: usize,
    /// A block's share for each rank.
    pub(super) cell_bytes: usize,
    // Only the one collective whose turn it is uses the rest.
    /// The last that this rank has posted.
    round: AtomicU64,
    /// This rank's last word, until it has seen all others of that round; then 0.
    unheard: AtomicU64,
    /// For a pair: the numbers of this rank's blocks from the warmest up, below a one.
    hand: AtomicU64,
    pub(super) stores: Stores,
}

/// A note that has not been posted yet.
#[derive(Clone, Copy, Debug)]
pub struct Awaited<'a> {
    flag: &'a AtomicU64,
    own: Word,
}

impl Awaited<'_> {
    /// Whether it has been by now.
    #[inline(always)]
    pub fn is_posted(self) -> bool {
        (self.flag.load(Relaxed) ^ self.own.0) & Word::ROUND == 0
    }
}

impl Circle {
    fn block_bytes(ranks: usize) -> usize {
        if ranks == 2 { 32 << 10 } else { ((16 << 20) / ranks).min(128 << 10).max(64 * ranks) & !63 }
    }

    /// The bytes of flags and of blocks that the board of so many `ranks` needs.
    pub(in crate::collective) fn needs(ranks: usize) -> (usize, usize) {
        match ranks {
            2 => (Area::LINE_BYTES, PAIR_BLOCKS * Self::block_bytes(ranks)),
            _ => (2 * ranks * Area::LINE_BYTES, BLOCKS_PER_RANK * ranks * Self::block_bytes(ranks)),
        }
    }

    pub(in crate::collective) fn new(board: Board, memory: NodeMemory, group: Group, rank: u32) -> Self {
        let ranks = group.size() as usize;
        let block_bytes = Self::block_bytes(ranks);
        let cell_bytes = if ranks == 2 { block_bytes } else { (block_bytes / ranks) & !63 };
        let hand = if rank == 0 { 0x1_7654_3210 } else { 0x1_fedc_ba98 }.into();
        let (round, unheard, stores) = Default::default();
        Self { board, memory, group, rank, block_bytes, cell_bytes, round, unheard, hand, stores }
    }

    /// Whether it can run `collective`: an item to reduce must fit in a cell.
    #[inline(always)]
    pub(in crate::collective) fn suits(&self, collective: &Collective) -> bool {
        !matches!(collective.reduction(), Some(reduction) if reduction.calls_program() && reduction.unit() > self.cell_bytes)
    }

    /// Whether it can run a `collective` whose arguments have yet to be checked.
    pub fn takes(&self, collective: &Collective) -> bool {
        self.suits(collective) && collective.check(self.rank, self.size(), None).is_ok()
    }

    /// Rings whenever one of its ranks posts.
    pub fn bell(&self) -> &Bell {
        self.board.bell()
    }

    #[inline(always)]
    pub(super) fn size(&self) -> u32 {
        self.group.size()
    }

    #[inline(always)]
    pub(super) fn is_pair(&self) -> bool {
        self.size() == 2
    }

    pub(super) fn peer(&self, rank: u32) -> Peer {
        self.group.get(rank).expect("it is below the size")
    }

    #[inline(always)]
    pub(super) fn round(&self) -> u64 {
        self.round.load(Relaxed)
    }

    /// Blocks of up to this length are never cut or shared out.
    #[inline(always)]
    pub(super) fn single_round_bytes(&self) -> usize {
        match self.size() {
            2 => 8 << 10,
            ..=32 => 512,
            _ => 0,
        }
    }

    /// How much the blocks in a hand of a pair hold.
    #[inline(always)]
    pub(super) fn warm_bytes(&self) -> usize {
        PAIR_BLOCKS / 2 * self.block_bytes
    }

    /// The distance between so many `cells` of `bytes`, and whether they all fit beside a word.
    #[inline(always)]
    pub(super) fn stride(&self, bytes: usize, cells: usize) -> (usize, bool) {
        let stride = if cells == 1 { bytes } else { bytes.next_multiple_of(if bytes > 64 { 64 } else { 8 }) };
        let note_bytes = if self.is_pair() { PAIR_NOTE_BYTES } else { Area::LINE_BYTES };
        (stride, stride * cells <= note_bytes - size_of::<Word>())
    }

    #[inline(always)]
    pub(super) fn note(&self, rank: u32, round: u64) -> (&AtomicU64, Region) {
        match (rank as usize, round as usize % 2) {
            (rank, parity) if self.is_pair() => self.board.flag((rank + parity) % 2, PAIR_NOTE_BYTES),
            (rank, parity) => self.board.flag(2 * rank + parity, Area::LINE_BYTES),
        }
    }

    #[inline(always)]
    pub(super) fn block(&self, rank: u32, block: Block) -> Region {
        let first = if self.is_pair() { 0 } else { BLOCKS_PER_RANK * rank as usize };
        self.board.blocks().part((first + block.number() as usize) * self.block_bytes, self.block_bytes)
    }

    /// The block for this rank's note in `round`. Of a pair's, data gets the warmest and no data the coldest.
    #[inline(always)]
    pub(super) fn draw(&self, round: u64, is_filled: bool) -> Block {
        if !self.is_pair() {
            return Block(if is_filled { (round % BLOCKS_PER_RANK as u64) as u8 } else { 0 });
        }
        let hand = self.hand.load(Relaxed);
        let last = (hand | 16).ilog2() - 4;
        let (block, rest) = match is_filled {
            true => ((hand as u8 % 16) | Block::FILLED, hand >> 4),
            false => ((hand >> last) as u8 % 16, hand & ((1 << last) - 1) | 1 << last),
        };
        self.hand.store(rest, Relaxed);
        Block(block)
    }

    /// Takes a block into this rank's hand, if it is one of a pair.
    #[inline(always)]
    pub(super) fn gain(&self, block: Block) {
        let hand = self.hand.load(Relaxed);
        let hand = match block.0 & Block::FILLED {
            0 => hand ^ (block.number() ^ 0x11) << (hand | 1).ilog2(),
            _ => hand << 4 | block.number(),
        };
        self.hand.store(hand, Relaxed);
    }

    /// Posts this rank's note of the next round.
    #[inline(always)]
    pub(super) fn post(&self, round: u64, word: Word) {
        self.note(self.rank, round).0.store(word.0, Release);
        self.round.store(round, Relaxed);
        // One of the block's bits keeps it from being 0.
        self.unheard.store(word.0 | 1 << (Word::BYTES_SHIFT - 1), Relaxed);
        self.board.bell().ring();
    }

    /// The word of `rank` in the last round, in which this rank posted its `own`.
    #[inline(always)]
    pub(super) fn hear(&self, rank: u32, own: Word) -> Result<Word, Awaited<'_>> {
        let flag = self.note(rank, own.round()).0;
        let word = flag.load(Acquire);
        if (word ^ own.0) & Word::ROUND == 0 { Ok(Word(word)) } else { Err(Awaited { flag, own }) }
    }

    /// This rank's last word, if it has yet to see some of that round.
    #[inline(always)]
    pub(super) fn unheard(&self) -> Option<Word> {
        Some(Word(self.unheard.load(Relaxed))).filter(|word| word.0 != 0)
    }

    /// Keeps a disagreement in the last round from being reported again.
    pub(super) fn excuse(&self) {
        self.unheard.store(self.unheard.load(Relaxed) & !Word::STAMP, Relaxed);
    }

    /// Ends the round: this rank has seen all its words, the `last` of them last, and read what it needs.
    #[inline(always)]
    pub(super) fn close(&self, last: Word) {
        self.unheard.store(0, Relaxed);
        if self.is_pair() {
            self.gain(last.block());
        }
    }
}
