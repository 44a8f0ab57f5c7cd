//! Blocks that carry long payloads back and forth between two ranks.
//!
//! Memory that a core has just read is in its cache, so it is the cheapest place to write the next payload.
//! A frame therefore gives its block to the receiver, which uses the newest first. Each ring comes with a few
//! blocks, which start with its borrower and stay in use until it is recalled.

use bytemuck::{Pod, Zeroable};

use super::CHUNK_BYTES;
use super::cell::Bytes;
use super::ring::Apart;

const PER_RING: u8 = 4;
/// Shorter payloads gain less from a warm block than they lose by the detour.
pub const LEAST_BYTES: usize = 2 << 10;

/// The blocks of one ring.
pub type Shelf = [Apart<Bytes<CHUNK_BYTES>>; PER_RING as usize];

/// Which of a pair's two rings a block came with, as one end sees it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Borrowed,
    Lent,
}

/// One of a pair's blocks.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(transparent)]
pub struct Block(u8);

impl Block {
    #[inline]
    pub fn side(self) -> Side {
        if self.0 & PER_RING == 0 { Side::Borrowed } else { Side::Lent }
    }

    #[inline]
    pub fn on(self, shelf: &Shelf) -> &Bytes<CHUNK_BYTES> {
        &shelf[usize::from(self.0 % PER_RING)].0
    }

    /// The other end's name for it.
    #[inline]
    pub fn mirrored(self) -> Self {
        const { assert!(PER_RING.is_power_of_two()) };
        Self(self.0 ^ PER_RING)
    }
}

/// What travels in a slot in place of a payload that is in a block.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Ticket {
    pub label: u32,
    pub bytes: u16,
    /// By the receiver's name.
    pub block: Block,
    pub unused: u8,
}

/// The blocks that one end may write, the warmest last.
#[derive(Default)]
pub struct Hand {
    blocks: [Block; 2 * PER_RING as usize],
    count: usize,
}

impl Hand {
    #[inline]
    pub fn pop(&mut self) -> Option<Block> {
        self.count = self.count.checked_sub(1)?;
        self.blocks.get(self.count).copied()
    }

    #[inline]
    pub fn push(&mut self, block: Block) {
        if let Some(place) = self.blocks.get_mut(self.count) {
            *place = block;
            self.count += 1;
        }
    }

    /// Takes the blocks of a ring that was just borrowed.
    pub fn fill(&mut self) {
        (0..PER_RING).for_each(|number| self.push(Block(number)));
    }

    /// Gives up the blocks of one ring.
    pub fn discard(&mut self, side: Side) {
        let Self { blocks, count } = std::mem::take(self);
        blocks[..count].iter().filter(|block| block.side() != side).for_each(|&block| self.push(block));
    }
}
