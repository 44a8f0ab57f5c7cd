//! Buffers that carry long payloads back and forth between two ranks.
//!
//! Memory that a core has just read is in its cache, so it is the cheapest place to write the next payload.
//! The last frame of a message therefore gives its shuttle to the receiver. Each ring comes with one, which
//! starts with the borrower and stays in use until the ring is recalled.
#![forbid(unsafe_code)]

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::CHUNK_BYTES;
use super::cell::Bytes;

/// Shorter payloads gain less from warm memory than they lose by the detour.
pub const LEAST_BYTES: usize = 1 << 10;
/// Large buffers tend to start near the start of a page, and a copy is slower when both ends of it do.
const START: usize = 1 << 10;
const END: usize = 292 << 10;

#[repr(C, align(4096))]
pub struct Shuttle(pub Bytes<END>);

/// Which of a pair's two rings a shuttle came with, as one end sees it.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Side {
    #[default]
    Borrowed,
    Lent,
}

impl Side {
    #[inline]
    fn other(self) -> Self {
        if self == Self::Lent { Self::Borrowed } else { Self::Lent }
    }
}

/// What travels in a slot in place of a payload that is in a shuttle.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Ticket {
    pub label: u32,
    offset: u32,
    bytes: u32,
    /// Whether the sender borrowed the ring that the shuttle came with.
    is_borrowed: u16,
    /// Whether the shuttle changes hands.
    is_last: u16,
}

impl Ticket {
    /// The shuttle, as the sender sees it.
    #[inline]
    pub fn senders_side(self) -> Side {
        if self.is_borrowed != 0 { Side::Borrowed } else { Side::Lent }
    }

    #[inline]
    pub fn receivers_side(self) -> Side {
        self.senders_side().other()
    }

    /// Where the payload is, unless that is outside the shuttle.
    #[inline]
    pub fn range(self) -> Option<Range<usize>> {
        let end = self.offset as usize + self.bytes as usize;
        (end <= END).then_some(self.offset as usize..end)
    }
}

/// The shuttles that one end may write.
#[derive(Default)]
pub struct Hand {
    /// By side: where the next payload goes.
    offsets: [Option<usize>; 2],
    /// The one that is partly filled, or else the one that came last.
    first: Side,
}

impl Hand {
    /// Finds room for a payload, which more of its message may follow.
    #[inline]
    pub fn ticket(&self, label: u32, bytes: usize, has_more: bool) -> Option<Ticket> {
        let held = |side: Side| Some((side, self.offsets[side as usize]?));
        let (side, offset) = held(self.first).or_else(|| held(self.first.other()))?;
        let is_last = !has_more || offset + bytes.next_multiple_of(64) + CHUNK_BYTES > END;
        let (is_borrowed, is_last) = ((side == Side::Borrowed).into(), is_last.into());
        (offset + bytes <= END).then_some(Ticket {
            label,
            offset: offset as u32,
            bytes: bytes as u32,
            is_borrowed,
            is_last,
        })
    }

    #[inline]
    pub fn sent(&mut self, ticket: Ticket) {
        self.first = ticket.senders_side();
        let next = (ticket.offset + ticket.bytes.next_multiple_of(64)) as usize;
        self.offsets[self.first as usize] = (ticket.is_last == 0).then_some(next);
    }

    #[inline]
    pub fn received(&mut self, ticket: Ticket) {
        if ticket.is_last != 0 {
            self.take(ticket.receivers_side());
        }
    }

    #[inline]
    pub fn take(&mut self, side: Side) {
        if self.offsets[self.first as usize].is_none_or(|offset| offset == START) {
            self.first = side;
        }
        self.offsets[side as usize] = Some(START);
    }

    pub fn discard(&mut self, side: Side) {
        self.offsets[side as usize] = None;
    }
}
