//! What an origin sends to a target's lane.
//!
//! An order is a message whose tag names the window: these fields, a sketch of the target's datatype unless that is
//! one block, and short data. Longer data and replies are messages of their own, under the order's token.
#![forbid(unsafe_code)]

use bytemuck::{Pod, Zeroable};

use super::{Change, Update};
use crate::base::{ContextId, Peer};
use crate::datatype::{Element, Operator};
use crate::tagged::Envelope;

/// Data up to this length travels in its order.
pub const INLINE_BYTES: usize = 1 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    Put,
    Get,
    Update,
    /// An update with a reply for each turn.
    Fetch,
    /// Its data is the new element and then the expected one.
    Swap,
    /// Each is answered once the lock is held.
    LockShared,
    LockExclusive,
    /// Answered once all earlier orders have taken effect. The unlocks do the same first.
    Flush,
    UnlockShared,
    UnlockExclusive,
    Post,
    Complete,
}

/// The length of the answer to a lock or a flush. Any reply is empty if an access lay outside the window.
pub const ANSWER_BYTES: usize = 1;

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Order {
    verb: u8,
    change: u8,
    element: u16,
    /// The origin's, in the window.
    pub rank: u32,
    pub token: u64,
    /// Where the items' base lies in the window.
    pub offset: i64,
    /// The length of the access.
    pub bytes: u64,
    pub sketch_words: u64,
}

impl Order {
    pub fn new(verb: Verb, rank: u32, token: u64) -> Self {
        Self { verb: verb as u8, rank, token, ..Self::zeroed() }
    }

    pub fn with_update(self, update: &Update) -> Self {
        let change = match update.change {
            Change::Keep => 0,
            Change::Replace => 1,
            Change::Reduce(operator) => 2 + operator as u8,
        };
        Self { change, element: update.element as u16, ..self }
    }

    pub fn verb(&self) -> Option<Verb> {
        use Verb::*;
        [
            Put,
            Get,
            Update,
            Fetch,
            Swap,
            LockShared,
            LockExclusive,
            Flush,
            UnlockShared,
            UnlockExclusive,
            Post,
            Complete,
        ]
        .get(usize::from(self.verb))
        .copied()
    }

    /// Its update, if that makes sense.
    pub fn update(&self) -> Option<Update> {
        let change = match self.change {
            0 => Change::Keep,
            1 => Change::Replace,
            number => Change::Reduce(*Operator::ALL.get(usize::from(number - 2))?),
        };
        let element = Element::ALL.get(usize::from(self.element))?;
        Update::new(change, *element).ok().filter(|_| self.bytes.is_multiple_of(element.size() as u64))
    }

    pub fn is_inline(&self) -> bool {
        self.bytes <= INLINE_BYTES as u64
    }

    /// Where its data travels, given the `context` of orders and the other end.
    pub fn data(&self, context: ContextId, peer: Peer) -> Envelope {
        Envelope { peer, context: context.collective(), tag: self.token << 1 }
    }

    /// The same for its replies.
    pub fn replies(&self, context: ContextId, peer: Peer) -> Envelope {
        Envelope { tag: self.token << 1 | 1, ..self.data(context, peer) }
    }
}
