//! The frames of the tagged protocols. `docs/architecture.md` shows how they follow each other.

use bytemuck::{Pod, Zeroable};

use crate::base::ContextId;
use crate::link::{Head, Remote};

/// The low byte of a frame's label. The next byte is a context's slot, for the kinds that have a context.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Kind {
    /// A whole message: its tag and its data.
    Whole,
    /// A message's tag and its length. Its data follows as [`Kind::Data`] for [`BEGUN`].
    Begin,
    /// A message's tag and an [`Offer`]. Its data stays with the sender.
    Offer,
    /// The next piece of the receiver's transfer whose id is in the tag.
    Data,
    /// Asks for the data of the offered send whose id is in the tag, with an [`Accept`].
    Accept,
    /// The send whose id is in the tag is matched, and its data is not needed any more.
    Done,
    /// The sender of the next [`Kind::Whole`] waits for [`Kind::Done`] with the id in the tag.
    Confirm,
    /// Asks to drop a message, given its tag and its send's id, unless it is matched.
    Cancel,
    /// The send whose id is in the tag was dropped.
    Cancelled,
    /// The receiver has room for as many more bytes as the tag says.
    Credit,
    /// From now on, the label's slot stands for the context in the tag.
    Context,
    /// Asks to drop a message that went unasked, unless it is matched. The tag holds its serial number above the
    /// id of a send, which gets [`Kind::Cancelled`] or [`Kind::Done`].
    Recall,
    /// Asks for [`Kind::Done`] with the id in the tag, which shows that all frames before this one were handled.
    Drain,
}

/// In place of a transfer's id: that of the last [`Kind::Begin`].
pub const BEGUN: u64 = u64::MAX;

const CONTEXT_SLOTS: usize = 8;

impl Kind {
    /// The kind of a frame, if it is one.
    #[inline]
    pub fn of(head: Head) -> Option<Self> {
        use Kind::*;
        [Whole, Begin, Offer, Data, Accept, Done, Confirm, Cancel, Cancelled, Credit, Context, Recall, Drain]
            .get(usize::from(head.label as u8))
            .copied()
    }

    /// Whether a frame is of this kind.
    #[inline(always)]
    pub fn is(self, head: Head) -> bool {
        head.label as u8 == self as u8
    }

    /// The head of a frame that has no context.
    #[inline(always)]
    pub fn head(self, tag: u64) -> Head {
        Head { label: self as u32, tag }
    }

    /// The head of a frame in `context`.
    #[inline(always)]
    pub fn head_in(self, context: ContextId, tag: u64) -> Head {
        Head { label: self as u32 | (Contexts::slot(context) as u32) << 8, tag }
    }
}

/// Shortens contexts to three bits. Both ends of a channel keep the same table for each direction.
pub struct Contexts([ContextId; CONTEXT_SLOTS]);

impl Default for Contexts {
    /// Holds the predefined contexts.
    fn default() -> Self {
        Self(std::array::from_fn(|slot| ContextId(slot as u64)))
    }
}

impl Contexts {
    #[inline(always)]
    fn slot(context: ContextId) -> usize {
        context.0 as usize % CONTEXT_SLOTS
    }

    #[inline(always)]
    pub fn holds(&self, context: ContextId) -> bool {
        self.0[Self::slot(context)] == context
    }

    pub fn put(&mut self, context: ContextId) {
        self.0[Self::slot(context)] = context;
    }

    /// The context of a frame.
    #[inline(always)]
    pub fn of(&self, head: Head) -> ContextId {
        self.0[(head.label >> 8) as usize % CONTEXT_SLOTS]
    }
}

/// A message that waits to be asked for. If the receiver may read it in place, a [`Remote`] follows.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Offer {
    pub length: u64,
    pub send: u32,
    /// 1 if the sender only lacked credit, so that the receiver may take the data before the match.
    pub lacks_credit: u32,
}

/// An [`Offer`] that may be read in place.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct ExposedOffer {
    pub offer: Offer,
    pub remote: Remote,
}

/// Which transfer takes an offer's data, and how much of it.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Accept {
    pub transfer: u64,
    pub bytes: u64,
}

/// The payload as a `T`, if it has that size.
pub fn parse<T: Pod>(payload: &[u8]) -> Option<T> {
    bytemuck::try_pod_read_unaligned(payload).ok()
}
